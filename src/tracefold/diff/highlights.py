"""The changes worth reading first, for the summary and the page."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tracefold.core.findings import memory_size, path_text
from tracefold.core.repeats import launches_under, unnumbered
from tracefold.diff.compare import DTYPES, Comparison
from tracefold.diff.findings import rows_align
from tracefold.diff.sides import ROLES
from tracefold.diff.significance import LEAST_CHANGE_US
from tracefold.kernels.model import family_name

WORKLOAD = ["world_size", "problem"]
LEAST_SHARE = 0.001  # of the step


@dataclass(frozen=True)
class Change:
    """One row of a table, or the sum of its repeats."""

    world_size: int
    problem: str
    path: str
    name: str
    detail: str
    count: int
    base_us: float
    new_us: float
    change_us: float
    change_percent: float  # NaN where base has no time
    verdict: str
    is_notable: bool


@dataclass(frozen=True)
class ChangeTable:
    """One of the comparison's tables, with repeats summed."""

    title: str
    file: str
    changes: pd.DataFrame


class Highlights(NamedTuple):
    families: ChangeTable
    kernels: ChangeTable
    ranges: ChangeTable

    def is_aligned(self, total: Any) -> bool:
        return rows_align(of_workload(self.kernels.changes, total))


class Rate(NamedTuple):
    """A figure beside the step time, as text."""

    name: str
    base: str
    new: str
    change: str


def rates_of(total: Any, with_kernels: bool) -> Iterator[Rate]:
    """Of a row of `totals`: those that either side has."""
    figures: list[tuple[str, str, Callable[[float], str]]] = [
        ("Kernel µs", "compute_us", "{:,.1f}".format),
        ("Tokens/s", "tokens_per_s", "{:,.0f}".format),
        ("MFU", "mfu", "{:.1%}".format),
        ("Peak memory", "peak_memory_bytes", memory_size),
    ]
    for name, column, form in figures[not with_kernels :]:
        base, new = (getattr(total, f"{role}_{column}") for role in ROLES)
        if base > 0 or new > 0:
            texts = (form(value) if value > 0 else "unknown" for value in (base, new))
            change = ""
            if base > 0 and new > 0:  # An MFU is a percentage itself.
                change = (
                    f"{100 * (new - base):+z.1f} points"
                    if column == "mfu"
                    else f"{new / base - 1:+z.1%}"
                )
            yield Rate(name, next(texts), next(texts), change)


def of_workload(table: pd.DataFrame, total: Any) -> pd.DataFrame:
    return table[(table["world_size"] == total.world_size) & (table["problem"] == total.problem)]


def highlights_of(comparison: Comparison) -> Highlights:
    return Highlights(
        ChangeTable("Families", "diff_families.csv", _family_changes(comparison)),
        ChangeTable("Kernels", "diff.csv", _kernel_changes(comparison)),
        ChangeTable("Ranges", "diff_ranges.csv", _range_changes(comparison)),
    )


def _retyped(table: pd.DataFrame) -> pd.Series:
    """Null unless both are known, and differ. Other families' names give any argument's dtype."""
    before, after = (table[column].astype("string") for column in DTYPES)
    differs = (before != after).fillna(False) & table["family"].isin(["gemm", "conv", "attention"])
    return (before + " → " + after).where(differs).fillna("").astype(object)


def _kernel_changes(comparison: Comparison) -> pd.DataFrame:
    table = comparison.kernels
    other = table["status"].eq("same") & table["new_name"].notna()
    detail = table["status"].replace({"same": "", "renamed": ""}).mask(other, "another kernel")
    detail = detail.mask((retyped := _retyped(table)) != "", retyped)
    return _folded(table.assign(name=table["label"], detail=detail), comparison)


def _range_changes(comparison: Comparison) -> pd.DataFrame:
    """Without the ranges that hold all of their parent's work, and would only repeat it."""
    table = comparison.ranges
    figures = table[[*WORKLOAD, "base_us", "new_us"]]
    paths = table["path"].tolist()
    inside = [path.startswith(f"{above} / ") for above, path in pairwise(["", *paths])]
    repeats = figures.eq(figures.shift()).all(axis=1) & np.array(inside, bool)
    return _folded(table[~repeats].assign(name="", detail="", status="", family=""), comparison)


def _family_changes(comparison: Comparison) -> pd.DataFrame:
    table = comparison.families
    names, detail = table["family"].map(family_name), _retyped(table)
    return _folded(table.assign(path="", name=names, detail=detail, status=""), comparison)


def largest(changes: pd.DataFrame, most: int) -> list[Change]:
    """Significant changes come first, each kind by its share of its workload's step time."""
    ordered = changes.sort_values(["is_significant", "share"], ascending=False, kind="stable")
    rows = ordered.head(most)[list(Change.__annotations__)]
    return [Change(*row) for row in rows.itertuples(index=False)]


def notable(changes: pd.DataFrame) -> pd.DataFrame:
    """The significant changes and those that cannot be judged, if they are large enough."""
    return changes[changes["is_notable"]]


def _names(path: str) -> tuple[str, ...]:
    return tuple(path.split(" / "))


def _folded(table: pd.DataFrame, comparison: Comparison) -> pd.DataFrame:
    """Sum the rows that are alike, but for a layer's number, and have the same verdict."""
    totals, rows = comparison.totals, comparison.kernels[["path", "kernel"]].drop_duplicates()
    launches = launches_under((_names(path), kernel) for path, kernel in rows.to_numpy())
    max_change_us = table["new_max_us"] - table["base_max_us"]
    # The mean over many ranks hides what happened to one.
    hidden = (max_change_us.abs() > 1.5 * table["change_us"].abs()) & ~table["communicates"]
    hidden |= (max_change_us * table["change_us"] < 0) & ~table["communicates"]
    uneven = (
        hidden
        & (max_change_us.abs() >= LEAST_CHANGE_US)
        & (
            table["verdict"].eq("unknown")
            | table["verdict"].eq(np.where(max_change_us > 0, "slower", "faster"))
        )
    )
    table = table.assign(
        pattern=list(map(path_text, unnumbered(list(map(_names, table["path"])), launches))),
        max_change_us=max_change_us,
        rank=table["slowest_rank"].where(uneven, -1),
    )
    sums = {name: (name, "sum") for name in ("base_us", "new_us", "change_us", "max_change_us")}
    sums |= {name: (name, "first") for name in ("communicates", "family", "status")}
    folded = table.groupby(
        [*WORKLOAD, "pattern", "name", "detail", "verdict", "rank"], sort=False, as_index=False
    ).agg(path=("path", "first"), paths=("path", "nunique"), count=("path", "size"), **sums)
    on_rank = folded["rank"] >= 0
    total_us = folded[WORKLOAD].merge(totals, how="left")[["base_us", "new_us"]].max(axis=1)
    details = [
        ", ".join(
            filter(None, [detail, f"{time_us:+,.1f} µs on slowest rank {rank}" * (rank >= 0)])
        )
        for detail, time_us, rank in folded[["detail", "max_change_us", "rank"]].to_numpy(object)
    ]
    share = folded["change_us"].mask(on_rank, folded["max_change_us"]).abs() / total_us
    return folded.assign(
        is_notable=folded["verdict"].ne("within spread") & (share >= LEAST_SHARE),
        path=folded["path"].where(folded["paths"] == 1, folded["pattern"]),
        detail=details,
        change_percent=100 * folded["change_us"] / folded["base_us"].replace(0, np.nan),
        is_significant=folded["verdict"].isin(["slower", "faster"]),
        share=share.astype(float),
    )
