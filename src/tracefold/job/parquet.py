"""Writes kernels.parquet and runs.parquet, a batch of ranks at a time."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from tracefold.core.arrow import appending, arrow_lists, arrow_numbers, arrow_paths, arrow_texts
from tracefold.core.columns import NONE, Array, pick
from tracefold.rank.bounds import BOUNDS, bounds_of, own_counters
from tracefold.rank.record import Rank
from tracefold.rank.summary import RATES, Caller, Summary

KERNELS_SCHEMA = pa.schema(
    {
        "world_size": pa.int64(),
        "rank": pa.int64(),
        "problem": pa.string(),
        "row": pa.int64(),
        "path": pa.list_(pa.string()),
        "kernel": pa.string(),
        "name": pa.string(),
        "family": pa.string(),
        "runs": pa.int64(),
        "calls": pa.int64(),
        "mean_us": pa.float64(),
        "std_us": pa.float64(),
        "launch_shape": pa.string(),
        "own_us": pa.float64(),
        "samples_us": pa.list_(pa.float32()),
        "critical_us": pa.float64(),
        **dict.fromkeys((*RATES, "clock_mhz"), pa.float64()),
        "bound": pa.string(),
        **dict.fromkeys(Caller.__struct_fields__, pa.string()),
        "point": pa.int64(),
    }
)
STEP_TIMES = (
    "step_us",
    "total_us",
    "kernels_us",
    "idle_us",
    "compute_us",
    "exposed_us",
    "host_transfer_us",
)
STEPS_SCHEMA = pa.schema(
    {"world_size": pa.int64(), "rank": pa.int64(), "problem": pa.string(), "run": pa.int64()}
    | dict.fromkeys(STEP_TIMES, pa.float64())
)


RankColumns = tuple[list[Array], list[Array]]
"""Of a rank's kernels and of its steps. Texts and paths are objects, and samples a matrix."""


def columns_of(rank: Rank, summary: Summary, points: Array | None) -> RankColumns:
    """`points` has the point in roofline.csv of each entry of its work, if the rank is there."""
    steps = [summary.steps[column] for column in ("position", *STEP_TIMES)]
    return _kernels(rank, summary, points), [*_place(rank, summary, summary.steps), *steps]


def batches_of(ranks: Sequence[RankColumns]) -> list[pa.RecordBatch]:
    """Each call into Arrow takes as long as a small rank's rows, so ranks go together."""
    return [
        pa.RecordBatch.from_arrays(
            list(map(_column, schema, zip(*own, strict=True))), schema=schema
        )
        for schema, own in zip(
            (KERNELS_SCHEMA, STEPS_SCHEMA), zip(*ranks, strict=True), strict=True
        )
    ]


def write_parquet(
    kernels_path: Path, steps_path: Path, batches: Iterable[list[pa.RecordBatch]]
) -> None:
    with (
        appending(kernels_path, KERNELS_SCHEMA) as kernels,
        appending(steps_path, STEPS_SCHEMA) as steps,
    ):
        for own_kernels, own_steps in batches:
            kernels(own_kernels)
            steps(own_steps)


def _column(field: pa.Field, parts: Sequence[Array]) -> pa.Array:
    if field.name == "samples_us":
        lengths = np.concatenate([(part == part).sum(axis=1) for part in parts])
        return arrow_lists(lengths, arrow_numbers(np.concatenate([p[p == p] for p in parts])))
    values = np.concatenate(parts)
    if values.dtype == object:
        return (arrow_paths if field.name == "path" else arrow_texts)(values.tolist())
    return arrow_numbers(values, values != NONE if field.name == "point" else True)


def _at(index: Array, values: Iterable[object]) -> Array:
    return np.fromiter(values, object)[index]


def _place(rank: Rank, summary: Summary, table: Array) -> list[Array]:
    title = _at(table["workload"], (each.title for each in summary.info.workloads))
    return [np.full(len(table), rank.world_size), np.full(len(table), rank.rank), title]


def _kernels(rank: Rank, summary: Summary, points: Array | None) -> list[Array]:
    rows, names, counters = summary.rows, summary.names, summary.counters
    return [
        *_place(rank, summary, rows),
        rows["row"],
        _at(rows["path"], names.paths),
        *(
            _at(rows["kernel"], map(attrgetter(c), names.kernels))
            for c in ("label", "name", "family")
        ),
        np.array([each.steps_kept for each in summary.info.workloads])[rows["workload"]],
        rows["calls"],
        rows["mean_us"],
        rows["std_us"],
        _at(rows["shape"], names.shapes),
        rows["own_us"],
        summary.samples_us,
        rows["critical_us"],
        *(own_counters(counters, len(rows), c) for c in (*RATES, "clock_mhz")),
        _at(bounds_of(counters) if len(counters) else 0 * rows["row"], BOUNDS),
        *(_at(rows["caller"], map(attrgetter(c), names.callers)) for c in Caller.__struct_fields__),
        np.full(len(rows), NONE) if points is None else pick(points, rows["work"]),
    ]
