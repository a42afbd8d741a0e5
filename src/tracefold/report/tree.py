"""One rank's table as a tree: a line per range and per row, a column per workload."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tracefold.core.columns import Array, slices_of
from tracefold.core.files import spreadsheet_text, text_file
from tracefold.rank.summary import Summary

INDENT = "|--"
CLOSING_ROWS = {"Overlap": "overlap_us", "Space": "space_us", "Total": "total_us"}
CORRECTION = "First-step correction"


@dataclass(frozen=True)
class TreeLine:
    depth: int
    name: str
    times_us: dict[int, float] | None  # by workload, for those that have the row. None for a range


def step_rows(summary: Summary) -> dict[str, Array]:
    """Per workload, the rows that lead from Total to the step time. None where that is Total."""
    steps = summary.steps
    timed = steps[~np.isnan(steps["step_us"])]
    if np.array_equal(steps["step_us"], steps["total_us"]):
        return {}
    step_us, their_total_us = (_means(timed, column) for column in ("step_us", "total_us"))
    rows = {
        "Between steps": step_us - their_total_us,
        CORRECTION: their_total_us - _means(steps, "total_us"),
        "Step time": step_us,
    }
    return {name: us for name, us in rows.items() if name != CORRECTION or us.round(1).any()}


def closing_rows(summary: Summary) -> dict[str, Array]:
    return {name: _means(summary.steps, column) for name, column in CLOSING_ROWS.items()}


def _means(steps: Array, column: str) -> Array:
    return np.bincount(steps["workload"], steps[column]) / np.bincount(steps["workload"])


def tree_lines(summary: Summary) -> Iterator[TreeLine]:
    rows = summary.rows[np.argsort(summary.rows["row"], kind="stable")]
    cells, by_row = rows[["workload", "mean_us"]].tolist(), slices_of(rows["row"])
    keys = summary.keys(rows[[own.start for own in by_row]])
    above: tuple[str, ...] = ()
    for (path, label), own in zip(keys, by_row, strict=True):
        for depth, name in enumerate(path if path != above else ()):
            if path[: depth + 1] != above[: depth + 1]:
                yield TreeLine(depth, name, None)
        yield TreeLine(len(path), label, dict(cells[own]))
        above = path
    for name, closing_us in closing_rows(summary).items():
        yield TreeLine(0, name, by_workload(closing_us))


def by_workload(times_us: Array) -> dict[int, float]:
    return dict(enumerate(times_us.tolist()))


def _text(time_us: float) -> str:
    return f"{time_us:z.1f}"


def _cells(times_us: Mapping[int, float], zeros: list[str]) -> list[str]:
    """A text per workload, as wide as its zero. With thousands of them, nearly all are zero."""
    cells = zeros.copy()
    for workload, time_us in times_us.items():
        cells[workload] = _text(time_us).rjust(len(zeros[workload]))
    return cells


def aligned(lines: Sequence[tuple[str, Mapping[int, float] | None]], workloads: int) -> list[str]:
    """Names with their times, in a column per workload."""
    zeros = [_text(0)] * workloads
    for _, times_us in lines:
        for workload, time_us in (times_us or {}).items():
            zeros[workload] = zeros[workload].rjust(len(_text(time_us)))
    width = max((len(name) for name, times_us in lines if times_us), default=0)
    return [
        " ".join([name.ljust(width), *_cells(times_us, zeros)]) if times_us else name
        for name, times_us in lines
    ]


def write_tree_csv(path: Path, summary: Summary) -> None:
    titles = [workload.title for workload in summary.info.workloads]
    zeros, blanks = [_text(0)] * len(titles), "," * (len(titles) - 1)
    # Only texts go through the writer, which is slow per cell. Numbers need no quotes.
    quoted = csv.writer(SimpleNamespace(write=str), lineterminator="\n").writerow
    with text_file(path) as file:
        file.write(quoted(["", *map(spreadsheet_text, titles)]))
        for line in tree_lines(summary):
            start = quoted([spreadsheet_text(INDENT * line.depth + line.name), ""])[:-1]
            rest = ",".join(_cells(line.times_us, zeros)) if line.times_us else blanks
            file.write(f"{start}{rest}\n")
