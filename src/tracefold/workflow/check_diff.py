"""The `check_diff` rule: fails the run if a comparison's gate fails, or cannot be judged."""

from pathlib import Path

from tracefold.diff.gate import exit_status_of, read_outcome
from tracefold.diff.output import PAGE
from tracefold.workflow.jobs import run_job


def main(outcome: str) -> int:
    folder = Path(outcome).parent
    print(f"Comparison: {folder.absolute() / PAGE}", flush=True)
    return exit_status_of(read_outcome(folder))


if __name__ == "__main__":
    run_job(main)
