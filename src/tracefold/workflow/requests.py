"""What a run asks of its GPU jobs, and of Slurm.

A GPU job is too dear for Snakemake's reasons to run it again, such as a new rule text. So a
receipt that holds is an input as it lies (`before_update`), with no job behind it. For any other,
planning writes a request, and that new input starts the job. It holds the config's keys, so that
an edit does not change a job that waits in the queue.
"""

import atexit
import os
import shutil
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from tracefold.config.model import Config
from tracefold.core.files import atomic
from tracefold.core.memory import Needs
from tracefold.scheduling.admission import check_with_plugin
from tracefold.scheduling.resources import NO_RESOURCES, USUAL_NEEDS, cpu_resources
from tracefold.workflow.engine import Engine
from tracefold.workflow.jobs import STATE
from tracefold.workflow.slurm_plugin import patch_plugin_if_used
from tracefold.workflow.withdraw import planning

RUN_VARIABLE = "TRACEFOLD_RUN"

Request = TypeVar("Request")


def request_file(engine: Engine, name: str, make: Callable[[], Any]) -> Path:
    """It may hold secrets, so it is private, and lasts only as long as the run."""
    patch_plugin_if_used(engine)
    run = _new_run() if engine.plans_the_run else os.environ.get(RUN_VARIABLE, "")
    path = STATE / run / name / "request.json"  # in a folder of its own, as `Job.checksums` is
    if engine.plans_the_run and not path.exists():
        request = make()
        with atomic(path) as scratch:
            scratch.touch(mode=0o600)
            scratch.write_bytes(TypeAdapter(type(request)).dump_json(request))
    return path


def read_request(path: str, kind: type[Request]) -> Request:
    return TypeAdapter(kind).validate_json(Path(path).read_bytes())


@cache
def _new_run() -> str:
    """Its jobs learn it from their environment. In a shared folder, two runs would mix requests."""
    name = os.environ[RUN_VARIABLE] = f"run-{os.urandom(4).hex()}"
    atexit.register(shutil.rmtree, (STATE / name).absolute(), ignore_errors=True)
    return name


def _submittable(engine: Engine, resources: dict[str, Any]) -> dict[str, Any]:
    if engine.on_slurm:
        check_with_plugin(NO_RESOURCES | resources)
    return NO_RESOURCES | resources


def resources_by_name(
    engine: Engine, config: Config, of_job: Callable[[Any], dict[str, Any]]
) -> dict[str, Callable[[Any], Any]]:
    """For `resources: **...`, from one function of wildcards."""

    def resource(name: str, wildcards: Any) -> Any:
        if engine.in_submitted_job:
            # Inside the job only `mpi` still matters: it keeps the plugin from adding an srun.
            return "" if name == "mpi" else NO_RESOURCES[name]
        return of_wildcards(tuple(wildcards), wildcards)[name]

    def of_wildcards(key: tuple[str, ...], wildcards: Any) -> dict[str, Any]:
        if key not in known:
            with planning(config, engine):
                known[key] = _submittable(engine, of_job(wildcards))
        return known[key]

    known: dict[tuple[str, ...], dict[str, Any]] = {}
    return {name: partial(resource, name) for name in NO_RESOURCES}


def analysis_resources(
    engine: Engine, config: Config, needs: Callable[[Any], Needs] = lambda _: USUAL_NEEDS
) -> dict[str, Any]:
    """For `resources: **...` of a CPU job.

    Snakemake asks again just before it submits the job, by when a capture has made its traces.
    """

    def resource(name: str, wildcards: Any) -> Any:
        if engine.in_submitted_job:
            return NO_RESOURCES[name]
        with planning(config, engine):
            asked = cpu_resources(config, engine.on_slurm, needs(wildcards))
            return _submittable(engine, asked)[name]

    return cpu_resources(config) | {name: partial(resource, name) for name in ("mem_mb", "runtime")}
