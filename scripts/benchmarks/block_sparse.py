"""Time block-sparse matrix products X·Y against the dense product.

X is m by k, in blocks of bm by bk, and Y is k by n. The flags are those of PyTorch's
benchmarks/sparse/triton_ops.py. Sizes, sparsities and tuning parameters take lists, as in
--m 1024,2048, and every combination runs.
"""

import argparse
import contextlib
import csv
import io
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from gpu_sweep import sparse_grid, sparse_table
from gpu_sweep.request import Refusal, Request
from gpu_sweep.sweep import Sweep, exit_status

TUNING_FLAGS = ("tile_m", "tile_n", "split_n", "group_size", "num_warps", "num_stages")
DTYPES = {
    **{name: short for short, name in sparse_table.TORCH_NAMES.items()},
    **{short: short for short in sparse_table.TORCH_NAMES},
    **{"half": "fp16", "float": "fp32", "double": "fp64"},
}


def integers(least: int) -> Callable[[str], list[int]]:
    def list_of_integers(text: str) -> list[int]:
        values: list[int] = []
        for item in text.split(","):
            bounds = [int(bound) for bound in item.split(":", 2)]
            values += range(*bounds)[: sparse_grid.MAX_CASES + 1] if len(bounds) > 1 else bounds
        if not values or min(values) < least:
            raise argparse.ArgumentTypeError(f"'{text}' must list integers of {least} or more")
        return values

    return list_of_integers


def list_of_fractions(text: str) -> list[float]:
    if ":" in text:
        raise argparse.ArgumentTypeError(f"'{text}' counts blocks: give it to --nnz")
    return [float(item) for item in text.split(",")]


def list_of_ops(text: str) -> list[str]:
    ops = [op.strip() for op in text.split(",")]
    if unknown := [op for op in ops if op not in sparse_grid.OPS]:
        raise argparse.ArgumentTypeError(f"no op '{unknown[0]}': use {', '.join(sparse_grid.OPS)}")
    return ops


def above_zero(number_type: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < number_type(text) < 1e6:
            raise argparse.ArgumentTypeError(f"'{text}' must be above 0 and under a million")
        return number_type(text)

    return number


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ops", type=list_of_ops, default="dense_dense_mm,bsr_dense_mm,bsr_scatter_mm6",
        help=f"any of {', '.join(sparse_grid.OPS)} (default: %(default)s)")  # fmt: skip
    add("--b", dest="batch", type=integers(0), default=[0], help="batch of X (default: 0, none)")
    add("--m", type=integers(1), default=[1024], help="default: 1024")
    add("--k", type=integers(1), default=[], help="default: m")
    add("--n", type=integers(1), default=[], help="default: m")
    add("--bm", type=integers(1), default=[16], help="default: 16")
    add("--bk", type=integers(1), default=[], help="default: bm")
    for flag in TUNING_FLAGS:
        add(f"--{flag}", type=integers(0), default=[], help="0 is torch's default")
    add(
        "--sparsity", type=list_of_fractions, default=[], help="share of zero blocks (default: 0.5)"
    )
    add("--nnz", type=integers(0), default=[], help="counts of kept blocks, or a range a:b[:step]")
    add("--dtype", choices=DTYPES, default="float16", help="default: float16")
    add("--device", default="cuda", help="cuda (the default), cuda:N or cpu")
    add("--repeat", type=above_zero(int), default=1, help="measure each case so often, and average")
    add("--star", action="store_true", help="search around torch's default tuning parameters")
    add("--outfile", default="stdout", help="a file to append to, stdout (the default) or stderr")
    add("--format", choices=("text", "csv"), help="default: csv for a .csv file, else text")
    add("--store", type=Path, help="a folder that keeps rows, so that the same command resumes")
    add("--retry_failed", action="store_true", help="run the store's failed cases again")
    for flag in ("warmup_ms", "rep_ms", "case_timeout_s"):
        default = getattr(Request, flag)
        add(f"--{flag}", type=above_zero(float), default=default, help=f"default: {default}")
    return parser.parse_args()


@contextlib.contextmanager
def opened(outfile: str) -> Iterator[tuple[TextIO, list[str]]]:
    """The stream to append to, and the lines that it has already."""
    if outfile in ("stdout", "stderr"):
        yield getattr(sys, outfile), []
        return
    path = Path(outfile)
    earlier = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    with path.open("a", encoding="utf-8", newline="") as file:
        file.write("" if earlier[-1:] in ("", "\n") else "\n")
        yield file, earlier.splitlines()


def as_csv(line: sparse_table.Line) -> str:
    text = io.StringIO()
    csv.DictWriter(text, sparse_table.COLUMNS, lineterminator="").writerow(line)
    return text.getvalue()


def main() -> None:
    settings = vars(parse_arguments())
    outfile, form, store = (settings.pop(key) for key in ("outfile", "format", "store"))
    is_csv = form == "csv" if form else outfile.lower().endswith(".csv")
    shared = ("device", "warmup_ms", "rep_ms", "case_timeout_s", "retry_failed")
    settings["dtype"] = DTYPES[settings["dtype"]]
    request = Request("block_sparse", settings, **{key: settings.pop(key) for key in shared})
    table, header = sparse_table.Table(settings["repeat"]), ",".join(sparse_table.COLUMNS)
    with opened(outfile) as (file, earlier):
        if is_csv and earlier and earlier[0] != header:
            raise Refusal(f"{outfile}: has other columns than this benchmark's; name another file")
        written = set(earlier) if store else set()
        with Sweep(request, store) as sweep:
            if is_csv and not earlier:
                print(header, file=file)
            try:
                for line in itertools.chain.from_iterable(map(table.add, sweep.rows())):
                    text = as_csv(line) if is_csv else sparse_table.as_text(line)
                    if text not in written:
                        print(text, file=file, flush=True)
            finally:
                keep_apart = is_csv and file is sys.stdout
                sparse_table.print_top_ten(table, sys.stderr if keep_apart else sys.stdout)


if __name__ == "__main__":
    sys.exit(exit_status(main))
