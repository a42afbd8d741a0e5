"""The `compare` and `check_comparison` rules."""

import sys
from pathlib import Path

from tracefold.diff.compare import compare
from tracefold.diff.gate import exit_status_of, judge, read_outcome
from tracefold.diff.output import PAGE, write_comparison
from tracefold.diff.sides import stored_side
from tracefold.errors import exit_status
from tracefold.export.reports import Cache
from tracefold.pipeline import exclusive
from tracefold.workflow.comparisons import CompareJob


def write(job_json: str) -> int:
    job = CompareJob.from_json(job_json)
    comparison = compare(*(stored_side(name, folder) for name, folder in job.sides))
    with exclusive(Cache(job.results)):
        print(write_comparison(job.results, comparison, judge(comparison, job.fail_above)), end="")
    return 0


def check(outcome: str) -> int:
    folder = Path(outcome).parent
    print(f"Comparison: {folder.absolute() / PAGE}", flush=True)
    return exit_status_of(read_outcome(folder))


if __name__ == "__main__":
    sys.exit(exit_status(lambda: {"write": write, "check": check}[sys.argv[1]](sys.argv[2])))
