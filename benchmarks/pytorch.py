"""`tracefold report` on large traces of the PyTorch profiler, and on gzip bombs."""

import argparse
import gzip
import tempfile
from pathlib import Path

from inputs import PROFILE, long_profile
from measure import TRACEFOLD, Cost, measure, print_header, print_row

MB = 10**6
CAP_BYTES = 2000 * MB
# What each repeats, and for how many MB.
BOMBS = {
    "empty events": (b"{},", 200),
    "blanks": (b" ", 4000),
    "kernels with nothing to them": (b'{"ph":"X","cat":"kernel"},', 2000),
}


def report(trace: Path, **options: int) -> Cost:
    with tempfile.TemporaryDirectory(dir=trace.parent.parent) as results:
        return measure([*TRACEFOLD, "report", trace, "-o", results], **options)


def large_traces(arguments: argparse.Namespace, trace: Path) -> None:
    print_header("PyTorch trace", "seconds", "MB")

    def row(name: str) -> None:
        cost = report(trace)
        print_row(name, f"{cost.seconds:.1f}", f"{cost.memory_mb:,.0f}")

    for size in arguments.sizes:
        long_profile(arguments.source, trace, size * MB)
        row(f"{size:,} MB")
    with trace.open("r+b") as file:
        file.seek(file.read(MB).index(b'"aten::') + 1)
        file.write("\N{ROCKET}".encode())
    row("the same, with an emoji in a name")


def bombs(trace: Path) -> None:
    print_header("refused under a cap of 2 GB", "kB", "unpacked MB", "seconds", "MB")
    for name, (unit, size) in BOMBS.items():
        # Members of a gzip file unpack as one.
        ten_mb = gzip.compress(unit * (10 * MB // len(unit)))
        start, end = map(gzip.compress, (b'{"traceEvents":[', b"{}]}"))
        trace.write_bytes(start + ten_mb * (size // 10) + end)
        cost = report(trace, status=2, cap_bytes=CAP_BYTES)
        stored = f"{trace.stat().st_size / 1000:,.0f}"
        print_row(name, stored, f"{size:,}", f"{cost.seconds:.1f}", f"{cost.memory_mb:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", type=Path, default=PROFILE, help="a trace to repeat")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 500], metavar="MB")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "trace")).mkdir()
        large_traces(arguments, folder / "rank0.json")
        print()
        bombs(folder / "bomb.json.gz")
        print()


if __name__ == "__main__":
    main()
