"""`tracefold report` on thousands of synthetic ranks in eight stages, of which one is slow."""

import argparse
import csv
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from inputs import many_ranks
from measure import TRACEFOLD, apart, measure, print_header, print_row

from tracefold.resources import ROOT

sys.path.append(str(ROOT / "tests"))
from support.jobs import Job, save_job, simulate, step_us

WORKFLOW_RANKS = 1024
STAGES, MICROBATCHES, STEPS = 8, 8, 5


def slow_rank_job(world_size: int) -> Job:
    shape = {"stages": STAGES, "replicas": world_size // STAGES, "steps": STEPS}
    fault = {"fault": "slow_rank", "at": world_size * 2 // 3, "factor": 1.5}
    return Job(**shape, microbatches=MICROBATCHES, **fault)


def planted(folder: Path, job: Job) -> float:
    """Writes the job's traces, and gives what its fault costs a step, in µs."""
    return save_job(folder, job) - step_us(simulate(job.mended()))


def blamed(results: Path) -> dict[int, float]:
    with (results / "ranks.csv").open() as table:
        rows = [row for row in csv.DictReader(table) if row["straggler"] == "true"]
    return {int(row["rank"]): round(float(row["cost_us"] or "nan") / 1000, 1) for row in rows}


def through_the_workflow(traces: Path) -> None:
    folder = traces.parent
    (folder / "config.yaml").write_text(f"experiments: {{many: {{traces: {traces.name}}}}}")

    def run() -> tuple[str, set[tuple[Path, int]]]:
        command = [*TRACEFOLD, "run", "--configfile", "config.yaml"]
        log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
        summaries = {
            (path, path.stat().st_mtime_ns) for path in folder.glob("results/**/*.summary")
        }
        return re.findall(r"^total +(\d+)", log, re.MULTILINE)[0], summaries

    jobs, before = run()
    (changed,), (other,) = traces.glob("*_rank0.sqlite"), traces.glob("*_rank1.sqlite")
    changed.write_bytes(other.read_bytes())
    jobs_again, after = run()
    print(
        f"\nThrough the workflow, {len(before):,} ranks took {jobs} jobs. After one trace changed, "
        f"{jobs_again} jobs ran and analysed {len(after - before)} of the ranks again."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--world-sizes", type=int, nargs="+", default=[1024, 10240])
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the results")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print_header("ranks", "seconds", "MB", "planted rank: ms", "found")
        for world_size in arguments.world_sizes:
            results = (arguments.keep or folder) / f"ranks_{world_size}"
            if results.exists():
                parser.error(f"{results} exists, and its cache would flatter the time")
            job, traces = slow_rank_job(world_size), folder / f"np{world_size}"
            cost_us = apart(planted, traces, job)
            cost = measure([*TRACEFOLD, "report", traces, "-o", results])
            print_row(
                f"{world_size:,}",
                f"{cost.seconds:.1f}",
                f"{cost.memory_mb:,.0f}",
                {job.at: round(cost_us / 1000, 1)},
                blamed(results),
            )
        through_the_workflow(many_ranks(folder / "many" / "traces", WORKFLOW_RANKS, 0))


if __name__ == "__main__":
    main()
