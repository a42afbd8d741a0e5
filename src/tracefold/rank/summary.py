"""A rank's summary: all that the merge reads of it.

Summaries are a cache, keyed by the code that wrote them, so their format may change freely.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from enum import IntFlag
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tracefold.core.columns import Array
from tracefold.core.errors import InputError
from tracefold.core.findings import Finding
from tracefold.core.frameworks import Framework
from tracefold.core.memo import read_checked, write_checked
from tracefold.core.workloads import Identity
from tracefold.kernels.model import KernelName
from tracefold.rank.stalls import SlowStep
from tracefold.traces.model import Call, Gpu

ROWS = np.dtype(
    [
        ("workload", "i4"),
        ("row", "i4"),  # in the table that aligns the rank's workloads
        ("path", "i4"),  # index into Names.paths
        ("kernel", "i4"),  # index into Names.kernels
        ("shape", "i4"),  # index into Names.shapes
        ("caller", "i4"),  # index into Names.callers
        ("work", "i4"),  # index into the calls of Summary.work, or NONE
        ("shared_depth", "i2"),  # how many ranges it shares with the workload's previous row
        ("present", "i4"),  # the kept steps that launch it
        ("calls", "i8"),
        ("mean_us", "f8"),
        ("std_us", "f8"),  # NaN with a single step
        ("own_us", "f8"),  # the mean without the wait for the kernel before it on its stream
        ("end_us", "f8"),  # the mean of its ends, from the start of its step's first launched event
        ("critical_us", "f8"),  # its time on the rank's critical path. NaN without a replay
    ]
)
"""A row per workload and place in the table, by workload and then by row. None where absent."""

RATES = ("tensor_percent", "dram_percent", "issue_percent")
COUNTERS = np.dtype(
    [
        *((column, "f4") for column in (*RATES, "clock_mhz")),
        ("is_own", "?"),  # otherwise they hold only for a pool of such rows
        ("launched_before", "i8"),  # kernels of its function's name, in the trace
    ]
)
"""A row for each of ROWS where hardware counters were sampled, and otherwise none."""

STEPS = np.dtype(
    [
        ("workload", "i4"),
        ("position", "i4"),  # among all of its workload's steps
        ("key", "u8"),  # equal for the same step on other ranks
        ("kernels_us", "f8"),
        ("overlap_us", "f8"),
        ("space_us", "f8"),
        ("total_us", "f8"),
        ("start_ns", "i8"),
        ("compute_us", "f8"),  # the own time of all but communication
        ("exchanging_us", "f8"),  # the part of exposed_us in which the host communicates
        # These are NaN for a step with none before it.
        ("step_us", "f8"),
        ("idle_us", "f8"),  # the part of the step in which the GPU runs nothing, unless exposed
        ("exposed_us", "f8"),  # with communication, and nothing else on the GPU
        ("hidden_us", "f8"),  # with both
        ("host_transfer_us", "f8"),  # with copies between host and GPU, and no compute
        ("host_copying_us", "f8"),  # with such copies, hidden or not
        ("host_bytes", "f8"),  # that they move
    ]
)
"""A row per kept step."""

MAX_SAMPLES = 32


def step_or_span_us(steps: Array) -> Array:
    """For comparing single steps, of which the first has no step time."""
    return np.where(np.isnan(steps["step_us"]), steps["total_us"], steps["step_us"])


CALLS = np.dtype(
    [
        ("step", "i4"),  # index into the steps
        ("entry", "i4"),  # index into the rows
        ("call", "i4"),  # index into Names.calls
        ("duration_ns", "i8"),
        ("end_ns", "i8"),  # from the step's first start
    ]
)
"""A row per communication kernel of the kept steps, in launch order."""

EXCHANGES = np.dtype(
    [
        ("step", "i4"),
        ("path", "i4"),
        ("call", "i4"),
        ("duration_ns", "i8"),
        ("end_ns", "i8"),  # from the step's first start on the GPU
    ]
)
"""Likewise, a row per call of MPI or Gloo. They take no time on the GPU, and so have no entry."""


class DrawnAs(IntFlag):
    TYPICAL = 1
    SLOWEST = 2  # stalls too, but no warm-up
    ASKED = 4
    SIDE_BY_SIDE = 8  # `WorkloadInfo.middle_step`


DRAWN = np.dtype([*STEPS.descr, ("why", "i1"), ("is_kept", "?")])
"""A row per step that timelines draw, by workload."""

TIMELINE = np.dtype(
    [
        ("drawn", "i4"),
        ("entry", "i4"),  # NONE in a step that is left out
        *((column, ROWS[column]) for column in ("path", "kernel", "shape", "shared_depth")),
        ("stream", "i8"),
        ("start_ns", "i8"),  # from the step's first start
        ("duration_ns", "i8"),
    ]
)
"""The events of the drawn steps, in launch order."""

MAX_TIMELINE_EVENTS = 20_000


class Caller(msgspec.Struct, array_like=True, frozen=True):
    """Of a row's first launch. What the trace does not tell is empty."""

    operator: str = ""
    shapes: str = ""  # of its arguments, as JSON
    dtype: str = ""
    source: str = ""  # `file(line): function`
    modules: str = ""  # those whose work torch.compile fused into the kernel


class Names(msgspec.Struct):
    paths: list[tuple[str, ...]]
    kernels: list[KernelName]
    shapes: list[str]
    calls: list[Call]
    callers: list[Caller]


class Sampling(msgspec.Struct):
    period_us: float
    clock_mhz: float | None  # while its kernels compute


class Allocated(msgspec.Struct):
    """GPU memory over a workload's fullest step."""

    sizes_bytes: list[int]
    is_backward: list[bool]
    reserved_bytes: int  # these two are at the peak
    place: tuple[str, ...]


class WorkloadInfo(msgspec.Struct):
    title: str
    identity: Identity
    spec: dict[str, Any]
    steps_found: int
    steps_kept: int
    warmup: int
    typical_step: int  # index into the steps: the one with the median step time
    middle_step: int  # the same step on every rank: the one asked for, or that halfway through
    framework: Framework
    decoded: float | None  # sequences in a mean step of decoding. 0: unknown. None: other steps
    sampled: Sampling | None = None  # of the hardware counters
    slow_steps: list[SlowStep] = []
    allocated: Allocated | None = None


class Coverage(msgspec.Struct):
    events: int
    gpu_ns: int
    tabulated_ns: int
    warmup_ns: int
    outside_ns: int
    impossible_events: int  # among the events, and without a time
    lost_launches: int  # whose GPU work the trace lacks
    attributed_ns: dict[str, int]  # the tabulated time, by how it got its ranges


class RankInfo(msgspec.Struct):
    source: str
    tool: str | None
    host: str | None
    date: str | None
    gpu: Gpu
    arguments: dict[str, Any]
    steps_found_by: str
    workloads: list[WorkloadInfo]
    coverage: Coverage
    unknown_ns: dict[str, int]  # tabulated time per kernel name that no rule knows
    findings: list[Finding]  # on this trace alone
    work_rows: int = 0  # in Summary.work; none without shapes or counts
    unmatched: dict[str, str] = {}  # as in Kept
    sha256: str | None = None  # of the trace, if a receipt lies beside it


@dataclass(frozen=True)
class Summary:
    info: RankInfo
    names: Names
    rows: Array
    samples_us: (
        Array  # per row, its time in each kept step, or MAX_SAMPLES means of steps; then NaN
    )
    steps: Array
    calls: Array
    drawn: Array
    timeline: Array
    host: Array  # each workload's idle time and graph, packed
    work: Array = field(default_factory=lambda: np.empty(0, np.uint8))  # the roofline's, packed
    counters: Array = field(default_factory=lambda: np.zeros(0, COUNTERS))
    exchanges: Array = field(default_factory=lambda: np.zeros(0, EXCHANGES))

    def keys(self, rows: Array) -> list[tuple[tuple[str, ...], str]]:
        """The (path, label) of each row, by which rows align."""
        paths, kernels = self.names.paths, self.names.kernels
        return [(paths[p], kernels[k].label) for p, k in rows[["path", "kernel"]].tolist()]

    def drawn_as(self, workload: int, why: DrawnAs) -> int | None:
        """The index of such a step among the drawn ones."""
        first, stop = np.searchsorted(self.drawn["workload"], [workload, workload + 1])
        found = np.flatnonzero(self.drawn["why"][first:stop] & why)
        return int(first + found[0]) if len(found) else None

    def side_by_side(self, workload: int) -> int:
        """Every workload has such a step."""
        return self.drawn_as(workload, DrawnAs.SIDE_BY_SIDE) or 0

    def events_of(self, drawn: int) -> Array:
        column = self.timeline["drawn"]
        return self.timeline[bisect_left(column, drawn) : bisect_right(column, drawn)]

    def range_names(self, workload: int) -> list[str]:
        """The ranges that hold a workload's work, in order of appearance."""
        paths = dict.fromkeys(self.rows["path"][self.rows["workload"] == workload].tolist())
        return list(dict.fromkeys(name for path in paths for name in self.names.paths[path]))


TABLES: dict[str, np.dtype[Any]] = {
    "rows": ROWS,
    "steps": STEPS,
    "calls": CALLS,
    "timeline": TIMELINE,
    "counters": COUNTERS,
    "exchanges": EXCHANGES,
    "drawn": DRAWN,
    "host": np.dtype("u1"),
    "work": np.dtype("u1"),
}


class _Stored(msgspec.Struct):
    info: bytes
    names: bytes
    tables: dict[str, bytearray]
    samples_us: tuple[str, tuple[int, ...], bytearray]


def save_summary(summary: Summary, path: Path) -> None:
    samples = summary.samples_us
    stored = _Stored(
        msgspec.json.encode(summary.info),
        msgspec.json.encode(summary.names),
        {n: bytearray(np.asarray(getattr(summary, n), t).tobytes()) for n, t in TABLES.items()},
        (samples.dtype.str, samples.shape, bytearray(samples.tobytes())),
    )
    write_checked(path, msgspec.msgpack.encode(stored))


def load_summary(path: Path) -> Summary:
    if (content := read_checked(path)) is None:
        raise InputError(f"{path}: lost or damaged while it was in use. Run again.")
    stored = msgspec.msgpack.decode(content, type=_Stored)
    dtype, shape, samples = stored.samples_us
    return Summary(
        msgspec.json.decode(stored.info, type=RankInfo),
        msgspec.json.decode(stored.names, type=Names),
        samples_us=np.frombuffer(samples, dtype).reshape(shape),
        **{name: np.frombuffer(raw, TABLES[name]) for name, raw in stored.tables.items()},
    )
