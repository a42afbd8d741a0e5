"""The table of docs/performance.md: `tracefold report` on large inputs, against its peers."""

import argparse
import gzip
import shutil
import sys
import tempfile
from pathlib import Path

from inputs import PROFILE, export_command, large_export, long_profile, repeat, stats_command
from measure import TRACEFOLD, Cost, apart, measure, medians, on_a_copy, print_header, print_row
from ranks import planted, slow_rank_job
from synthetic import many_streams

HERE = Path(__file__).absolute().parent


def report(trace: Path) -> list[object]:
    return [*TRACEFOLD, "report", trace, "-o", "results"]


def once(trace: Path) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        return measure(report(trace), Path(folder))


def show(name: str, cost: Cost, other: Cost | None = None, of: str = "") -> None:
    ratio = f"{cost.seconds / other.seconds:.2f} of {of}" if other else ""
    print_row(name, f"{cost.seconds:.1f}", ratio, f"{cost.memory_mb:,.0f}")


def one_export(export: Path, rounds: int) -> tuple[Cost, Cost]:
    """What tracefold takes, and what `nsys stats` does."""
    commands = {
        "`nsys stats -r nvtx_kern_sum`": stats_command,
        "the export": report,
        "the floor: Python reads its columns": lambda t: [sys.executable, HERE / "floor.py", t],
    }
    costs = medians({name: on_a_copy(export, each) for name, each in commands.items()}, rounds)
    peer, ours, _ = costs.values()
    for name, cost in costs.items():
        show(name, cost, None if cost is peer else peer, "`nsys stats`")
    return ours, peer


def one_report(trace: Path, nsys_ai: Path, rounds: int) -> None:
    # From a .sqlite, nsys-ai would first download an extension of DuckDB.
    skill = [nsys_ai.absolute(), "skill", "run", "nvtx_layer_breakdown"]
    commands = {
        "`nsys export`": lambda t: export_command(t, Path("out.sqlite")),
        "`nsys-ai skill run nvtx_layer_breakdown`": lambda t: [*skill, t],
        "the `.nsys-rep`": report,
    }
    costs = medians({name: on_a_copy(trace, each) for name, each in commands.items()}, rounds)
    peer = costs["`nsys export`"]
    for name, cost in costs.items():
        show(name, cost, None if cost is peer else peer, "`nsys export`")


def streams(folder: Path) -> None:
    few, many = (once(apart(many_streams, folder / f"{n}.sqlite", n)) for n in (40_000, 160_000))
    show("40,000 kernels on 200 streams", few)
    show("160,000 kernels on 800 streams", many, few, "that")


def pytorch(folder: Path, hta: Path | None, rounds: int) -> None:
    (folder / "profile").mkdir()
    trace = apart(long_profile, PROFILE, folder / "profile/rank0.json", 200 * 10**6)
    with trace.open("rb") as plain, gzip.open(packed := folder / "rank0.json.gz", "wb", 1) as file:
        shutil.copyfileobj(plain, file)
    if peer := hta and measure([hta, HERE / "hta_breakdowns.py", trace.parent]):
        show("HolisticTraceAnalysis (HTA)", peer)
    cases = {"a PyTorch trace of 200 MB": lambda: once(trace), "gzipped": lambda: once(packed)}
    for name, cost in medians(cases, rounds).items():
        show(name, cost, peer, "HTA")


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", nargs="?", type=Path, help="default: a synthetic one")
    parser.add_argument("--hta", type=Path, help="a Python that has HolisticTraceAnalysis")
    parser.add_argument("--nsys-ai", type=Path, help="the nsys-ai program, to time on a .nsys-rep")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the results")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    export = large_export(arguments.trace, folder)
    # This also compiles the modules.
    measure([*TRACEFOLD, "report", export, "-o", (arguments.keep or folder) / "large"])
    print_header("peer, or input of `tracefold report`", "seconds", "ratio", "MB")
    ours, stats = one_export(export, arguments.rounds)
    ten = repeat(export, folder / "ten.sqlite", 10)
    show("the export, repeated ten times", once(ten), ours, "one")
    ten.unlink()
    apart(planted, folder / "ranks", slow_rank_job(1024))
    show("1,024 ranks", once(folder / "ranks"), stats, "`nsys stats`")
    streams(folder)
    pytorch(folder, arguments.hta, arguments.rounds)
    if arguments.nsys_ai and arguments.trace and arguments.trace.suffix == ".nsys-rep":
        original = Path(shutil.copy(arguments.trace, folder / "original.nsys-rep"))
        one_report(original, arguments.nsys_ai, arguments.rounds)
    print()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
