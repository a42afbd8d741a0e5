"""The `measure_benchmark` rule: which benchmarks get a GPU job, and running one."""

import argparse
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tracefold.benchmark.measure import measure
from tracefold.benchmark.plan import digest_of, planned_receipt
from tracefold.capture.resources import cpu_resources
from tracefold.config.benchmarks import Benchmark
from tracefold.config.model import Config
from tracefold.config.roofline import RoofKeys
from tracefold.errors import exit_status
from tracefold.files import atomic
from tracefold.workflow.capture import REQUESTS, gpu_job_resources, on_slurm

RULE = "measure_benchmark"


class Job(BaseModel):
    """A file rather than params, which Snakemake prints and stores: a prefix may hold secrets."""

    benchmark: Benchmark
    again: bool = False
    roof: RoofKeys = RoofKeys()


class BenchmarkJobs:
    """The functions of wildcards that the rules need. `workflow` is Snakemake's."""

    def __init__(self, config: Config, workflow: Any) -> None:
        self.config, self.workflow = config, workflow
        # Raises here, where the Snakefile turns bad input into one message.
        self.receipts = {
            (name, again): planned_receipt(config, name, on_slurm(workflow), again)
            for name in (config.benchmarks if workflow.is_main_process else ())
            for again in (False, True)
        }

    def names(self, *kinds: str) -> str:
        """A wildcard constraint for the benchmarks of these kinds."""
        chosen = [name for name, keys in self.config.benchmarks.items() if keys.kind in kinds]
        return "|".join(map(re.escape, chosen)) or "(?!)"

    def receipt(self, wildcards: Any) -> str:
        return str(self.receipts[wildcards.name, self._forced()])

    def measure_job(self, wildcards: Any) -> str:
        """A file that does not exist for a finished receipt, which makes the rule unusable."""
        path = REQUESTS / "benchmarks" / wildcards.name / f"{wildcards.attempt}.json"
        # A submitted job reads the Snakefile again, and must run what was asked for at the time.
        if not self.workflow.is_main_process:
            return str(path)
        receipt = Path(self.receipt(wildcards))
        if receipt.exists() or receipt.stem != wildcards.attempt:
            return f"{receipt} is up to date: redo it with --forcerun {RULE}"
        if self.workflow.execution_settings:
            # One benchmark that cannot start must not cost the others.
            self.workflow.execution_settings.keep_going = True
        job = Job(benchmark=self.config.benchmarks[wildcards.name], again=self._forced())
        return _written(path, job)

    def report_job(self, wildcards: Any) -> str:
        """Named for its content, so that a changed setting draws again."""
        job = Job(benchmark=self.config.benchmarks[wildcards.name], roof=self.config.roof)
        name = f"report-{digest_of(job.model_dump(mode='json'))}.json"
        return _written(REQUESTS / "benchmarks" / wildcards.name / name, job)

    def resources(self) -> dict[str, Callable[[Any], Any]]:
        benchmarks = self.config.benchmarks
        for_gpu = gpu_job_resources(
            self.config, self.workflow, lambda wildcards: {"time": benchmarks[wildcards.name].time}
        )

        def resource(key: str, wildcards: Any) -> Any:
            if benchmarks[wildcards.name].device == "cpu":
                return cpu_resources(self.config).get(key)
            return for_gpu[key](wildcards)

        return {key: partial(resource, key) for key in for_gpu}

    def _forced(self) -> bool:
        return RULE in {rule.name for rule in self.workflow.dag.forcerules}


def _written(path: Path, job: Job) -> str:
    content = job.model_dump_json().encode()
    if not path.exists() or path.read_bytes() != content:
        with atomic(path) as scratch:
            scratch.touch(mode=0o600)
            scratch.write_bytes(content)
    return str(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("receipt", type=Path)
    arguments = parser.parse_args()
    job = Job.model_validate_json(arguments.job.read_bytes())
    return measure(job.benchmark, arguments.receipt, job.again)


if __name__ == "__main__":
    sys.exit(exit_status(main))
