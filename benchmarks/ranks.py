"""`tracefold report` on thousands of synthetic ranks, of which one is slow."""

import argparse
import csv
import re
import subprocess
import tempfile
from pathlib import Path

from inputs import large_export, many_ranks, stats_command
from measure import TRACEFOLD, measure, print_header, print_row


def stragglers(results: Path) -> list[int]:
    with (results / "ranks.csv").open() as table:
        return [int(row["rank"]) for row in csv.DictReader(table) if row["straggler"] == "true"]


def through_the_workflow(traces: Path) -> None:
    folder = traces.parent
    (folder / "config.yaml").write_text(f"experiments: {{many: {{traces: {traces.name}}}}}")

    def run() -> tuple[str, set[tuple[Path, int]]]:
        command = [*TRACEFOLD, "run", "--configfile", "config.yaml"]
        log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
        summaries = {(path, path.stat().st_mtime_ns) for path in folder.glob("results/**/*.npz")}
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
    parser.add_argument("trace", nargs="?", type=Path, help="what `nsys stats` is timed on")
    parser.add_argument("--world-sizes", type=int, nargs="+", default=[1024, 10240])
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the results")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        peer = measure(stats_command(large_export(arguments.trace, folder)))
        print_header(
            "ranks", "seconds", f"of `nsys stats` ({peer.seconds:.2f} s)", "MB", "planted", "found"
        )
        for world_size in arguments.world_sizes:
            planted = world_size * 2 // 3
            traces = many_ranks(folder / f"np{world_size}", world_size, planted)
            results = (arguments.keep or folder) / f"ranks_{world_size}"
            if results.exists():
                parser.error(f"{results} exists, and its cache would flatter the time")
            cost = measure([*TRACEFOLD, "report", traces, "-o", results])
            figures = (
                f"{cost.seconds:.1f}",
                f"{cost.seconds / peer.seconds:.1f}",
                f"{cost.memory_mb:,.0f}",
            )
            print_row(f"{world_size:,}", *figures, planted, stragglers(results))
        through_the_workflow(folder / f"np{arguments.world_sizes[0]}")


if __name__ == "__main__":
    main()
