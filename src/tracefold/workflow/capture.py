"""The `record_capture` rule: deciding which captures get a job, and running one.

Snakemake would redo a job for a change in its rule, its environment or its own records. A capture
is too dear for that, so the rule's one input is a request, which exists only for a capture that
is due. For any other, Snakemake finds the rule unusable and takes the receipt as it lies.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from tracefold.capture import store
from tracefold.capture.plan import PlannedCapture, planned_captures
from tracefold.capture.record import Conditions, record
from tracefold.capture.resources import DEFAULT_TIME_S, NO_RESOURCES, gpu_resources
from tracefold.config.capture import duration_s
from tracefold.config.model import Config
from tracefold.errors import InputError, exit_status
from tracefold.files import atomic

REQUESTS = Path(".snakemake/tracefold")
RULES = {"capture", "record_capture"}

# Snakemake sets these to the job's threads, over whatever the user had set.
THREAD_VARIABLES = (
    *(f"{library}_NUM_THREADS" for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")),
    "VECLIB_MAXIMUM_THREADS",
)


@dataclass(frozen=True)
class Request:
    """A file rather than params, which Snakemake prints and stores: it may hold secrets."""

    capture: PlannedCapture
    conditions: Conditions
    replaces: str | None
    thread_variables: dict[str, str]
    asked_ns: int
    """Makes each request differ from the one behind the last capture."""


class CaptureJobs:
    """The functions of wildcards that the rule needs. `workflow` is Snakemake's."""

    def __init__(self, config: Config, workflow: Any) -> None:
        self.config, self.workflow = config, workflow
        self.captures = {capture.name: capture for capture in planned_captures(config)}
        self.receipts = [str(capture.receipt) for capture in self.captures.values()]
        # Jobs read the Snakefile again, and must leave the deciding to the run that made them.
        deciding = self.captures if workflow.is_main_process else {}
        self.reasons = {name: store.settle(capture) for name, capture in deciding.items()}
        self.requested: set[str] = set()

    def request(self, wildcards: Any) -> str:
        capture = self.captures[wildcards.capture]
        path = REQUESTS / f"{capture.name}.json"
        if self.workflow.is_main_process and capture.name not in self.requested:
            if not (self.reasons[capture.name] or self._forced(capture)):
                return f"{capture.folder} is up to date: redo it with --forcerun"
            self._write_request(capture, path)
            self.requested.add(capture.name)
            self.workflow.dag.forcefiles.add(str(capture.receipt))
            if self.workflow.execution_settings:
                # One failed world size must not cost the others, whatever the profile.
                self.workflow.execution_settings.keep_going = True
        return str(path)

    def reason(self, wildcards: Any) -> str:
        return self.reasons.get(wildcards.capture, "it is due") or "it was asked for"

    def shape(self, wildcards: Any) -> dict[str, Any]:
        return _shape(self.captures[wildcards.capture])

    def conda_env(self, wildcards: Any, default: Path) -> str:
        return str((self.captures[wildcards.capture].keys.conda_env or default).absolute())

    def _forced(self, capture: PlannedCapture) -> bool:
        dag = self.workflow.dag
        rules = {rule.name for rule in dag.forcerules}
        return bool(RULES & rules) or str(capture.receipt) in dag.forcefiles

    def _write_request(self, capture: PlannedCapture, path: Path) -> None:
        cluster, submitted = self.config.cluster, on_slurm(self.workflow)
        limit = capture.keys.time or cluster.time
        conditions = Conditions(
            launcher=capture.keys.launcher or cluster.launcher,
            limit_s=duration_s(limit) if limit else DEFAULT_TIME_S,
            nsys=self.config.nsys,
            submitted=submitted,
            cpus_per_rank=gpu_resources(self.config, submitted, **_shape(capture))["cpus_per_task"],
        )
        last = store.stored_receipt(capture)
        threads = {name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ}
        if capture.world_size > 1:
            threads.setdefault("OMP_NUM_THREADS", "1")  # as torchrun does
        replaces = last.started if last else None
        request = Request(capture, conditions, replaces, threads, time.time_ns())
        with atomic(path) as scratch:
            scratch.touch(mode=0o600)
            scratch.write_bytes(TypeAdapter(Request).dump_json(request))


def gpu_job_resources(
    config: Config, workflow: Any, shape: Callable[[Any], dict[str, Any]] = lambda _: {}
) -> dict[str, Callable[[Any], Any]]:
    """For `resources: **...`. `shape` turns wildcards into arguments of `gpu_resources`."""

    def resource(name: str, wildcards: Any) -> Any:
        if workflow.remote_exec:
            # Inside the job only `mpi` still matters: it keeps the plugin from adding an srun.
            return "" if name == "mpi" else NO_RESOURCES[name]
        return gpu_resources(config, on_slurm(workflow), **shape(wildcards))[name]

    return {name: partial(resource, name) for name in NO_RESOURCES}


def _shape(capture: PlannedCapture) -> dict[str, Any]:
    keys = capture.keys
    return {
        "world_size": capture.world_size,
        "gpus_per_rank": keys.gpus_per_rank,
        "time": keys.time,
    }


def on_slurm(workflow: Any) -> bool:
    return hasattr(workflow.executor_settings, "status_command")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("request", type=Path)
    parser.add_argument("log", type=Path)
    arguments = parser.parse_args()
    request = TypeAdapter(Request).validate_json(arguments.request.read_bytes())
    capture = request.capture
    for name in THREAD_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(request.thread_variables)
    try:
        receipt = record(capture, request.conditions, request.replaces)
    except (InputError, OSError) as error:
        with suppress(OSError):
            arguments.log.write_text(f"{error}\n")
        raise
    arguments.log.write_text(
        f"Captured {len(receipt.reports)} of {capture.world_size} ranks in {receipt.duration_s} s. "
        f"Reports and logs are in {capture.folder}.\n"
    )
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(main))
