"""The cases of a block-sparse sweep: grids, star neighbourhoods and reasons to skip."""

import itertools
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from gpu_sweep.request import Case, Refusal

DENSE = "dense_dense_mm"
OPS = (
    DENSE,
    "torch_matmul",
    "linear",
    "bsr_dense_mm",
    "bsr_dense_mm_with_meta",
    "bsr_scatter_mm6",
    "bsr_scatter_mm2",
    "bsr_scatter_mm",
)
# For each tunable op, torch's name of a parameter and the setting that lists its values.
TUNING = {
    "bsr_dense_mm_with_meta": {
        "GROUP_SIZE_ROW": "group_size",
        "num_stages": "num_stages",
        "num_warps": "num_warps",
    },
    "bsr_scatter_mm6": {
        "SPLIT_N": "split_n",
        "TILE_M": "tile_m",
        "TILE_N": "tile_n",
        "GROUP_SIZE": "group_size",
        "num_stages": "num_stages",
        "num_warps": "num_warps",
    },
}
MAX_CASES = 100_000

Defaults = Callable[[str, Case], dict[str, int]]
"""Torch's own tuning parameters for an op and a problem."""


def kept_blocks(sparsity: float, blocks: int) -> int:
    """Round down, in decimal: in floating point, (1 - 0.92) * 100 falls short of 8."""
    return math.floor((1 - Fraction(str(sparsity))) * blocks)


def star_values(name: str, default: int) -> list[int]:
    if name in ("GROUP_SIZE", "GROUP_SIZE_ROW", "num_stages"):
        low, high = default - 1, default + 1
    else:
        low, high = default // 2, default * 2
    floor = 16 if name.startswith("TILE") else 1
    return [low, default, high] if low >= floor else [default, high]


def cases(settings: dict[str, Any], defaults: Defaults) -> list[Case]:
    """Every case once. A shape's dense baseline comes before the cases compared with it."""
    if settings["star"]:
        _check_star(settings)
    distinct: dict[str, Case] = {}
    for count, case in enumerate(_expand(settings, defaults)):
        if count == MAX_CASES:
            raise Refusal(f"the grid has over {MAX_CASES:,} cases: shorten its lists")
        distinct.setdefault(repr(case), case)
    return list(distinct.values())


def _check_star(settings: dict[str, Any]) -> None:
    if not TUNING.keys() & set(settings["ops"]):
        raise Refusal(f"star search needs one of the ops {' and '.join(TUNING)}")
    if several := [key for key in ("m", "k", "n", "bm", "bk") if len(set(settings[key])) > 1]:
        raise Refusal(f"star search takes one shape: give one value of {' and '.join(several)}")


def _expand(settings: dict[str, Any], defaults: Defaults) -> Iterator[Case]:
    sparse_ops = [op for op in settings["ops"] if op != DENSE]
    for batch, m, k, n in _product(settings, "batch", "m", "k", "n"):
        shape = {"batch": batch, "m": m, "k": k or m, "n": n or m, "dtype": settings["dtype"]}
        if DENSE in settings["ops"]:
            yield from _repeats({"op": DENSE, "tuning": {}, **shape}, settings["repeat"])
        for problem in _problems(shape, settings):
            for op in sparse_ops:
                for case in _tuned(op, problem, settings, defaults):
                    yield from _repeats(case, settings["repeat"])


def _product(settings: dict[str, Any], *keys: str) -> Iterator[tuple[int, ...]]:
    return itertools.product(*(settings[key] or [0] for key in keys))


def _repeats(case: Case, repeat: int) -> Iterator[Case]:
    if "skip" in case:
        yield case
    else:
        yield from ({**case, "repeat": number} for number in range(1, repeat + 1))


def _problems(shape: Case, settings: dict[str, Any]) -> Iterator[Case]:
    m, k = shape["m"], shape["k"]
    for bm, bk in _product(settings, "bm", "bk"):
        bk = bk or bm
        blocked = {**shape, "bm": bm, "bk": bk}
        if bm > m:
            yield {**blocked, "skip": f"bm = {bm} exceeds m = {m}"}
        elif bk > k:
            yield {**blocked, "skip": f"bk = {bk} exceeds k = {k}"}
        elif m % bm or k % bk:
            yield {**blocked, "skip": f"{bm}x{bk} blocks do not divide the {m}x{k} matrix"}
        else:
            yield from ({**blocked, **fill} for fill in _fills(settings, (m // bm) * (k // bk)))


def _fills(settings: dict[str, Any], blocks: int) -> Iterator[Case]:
    for sparsity in settings["sparsity"] or ([] if settings["nnz"] else [0.5]):
        if 0 <= sparsity <= 1:
            yield {"nnz": kept_blocks(sparsity, blocks)}
        else:
            yield {"skip": f"sparsity {sparsity:g} is outside [0, 1]; a count of blocks is nnz"}
    for nnz in settings["nnz"]:
        if nnz <= blocks:
            yield {"nnz": nnz}
        else:
            yield {"skip": f"nnz = {nnz} exceeds the matrix's {blocks} blocks"}


def _tuned(op: str, problem: Case, settings: dict[str, Any], defaults: Defaults) -> Iterator[Case]:
    case = {"op": op, "tuning": {}, **problem}
    if "skip" not in case and problem["batch"] and "scatter" in op:
        case["skip"] = "scatter ops take no batch of sparse matrices"
    if "skip" in case or op not in TUNING:
        yield case
        return
    values = {name: settings[key] for name, key in TUNING[op].items()}
    if settings["star"]:
        centre = defaults(op, problem)
        values = {
            name: [value or centre[name] for value in given] or star_values(name, centre[name])
            for name, given in values.items()
        }
    for combination in _product(values, *values):
        tuning = {name: value for name, value in zip(values, combination, strict=True) if value}
        reason = _tuning_fault(tuning, problem)
        yield {**case, "tuning": tuning, **({"skip": reason} if reason else {})}


def _tuning_fault(tuning: dict[str, int], problem: Case) -> str | None:
    n, split = problem["n"], tuning.get("SPLIT_N", 1)
    if tuning.get("TILE_M", 0) > problem["bm"]:
        return f"TILE_M = {tuning['TILE_M']} exceeds bm = {problem['bm']}"
    if n % split:
        return f"SPLIT_N = {split} does not divide n = {n}"
    if tuning.get("TILE_N", 0) > n // split:
        return f"TILE_N = {tuning['TILE_N']} exceeds n / SPLIT_N = {n // split}"
    return None
