"""Merges the ranks of one world size. Each summary is read once, and not kept."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from tracefold.core.columns import NONE, Array, codes_in, distinct_values, numbering
from tracefold.core.errors import InputError
from tracefold.core.frameworks import Framework
from tracefold.core.workloads import without_world_size
from tracefold.job.collectives import Collective, RankSplit, WorkloadCalls, calls_of
from tracefold.job.groups import Group, RankRows, RowKey, group_ranks, ranks_by_model
from tracefold.job.matching import Lags
from tracefold.job.shape import JobShape, Traffic, role_of, shape_of, traffic_of, ways_of
from tracefold.job.stragglers import Straggler, find_stragglers, not_judged
from tracefold.job.untraced import Untraced, untraced_of, without_profiler
from tracefold.rank.record import Rank
from tracefold.rank.summary import RankInfo, Summary, load_summary
from tracefold.timeline.model import IDLE, HostSide, Site, host_side, host_sides
from tracefold.traces.receipt import FILE_NAME, CaptureReceipt

Reader = Callable[[Rank, Summary, int], None]
"""Takes what a later stage needs from a summary. It is told how many ranks its world size has."""

MOST_IDLE_ROWS = 2000

RANK_TIMES = np.dtype(
    [
        ("rank", "i8"),
        ("group", "i8"),
        ("runs", "i8"),
        ("kernels_us", "f8"),
        ("overlap_us", "f8"),
        ("space_us", "f8"),
        ("idle_us", "f8"),
        ("total_us", "f8"),
        ("total_std_us", "f8"),  # NaN with a single step
        ("steps", "i8"),  # the steps that have a step time, and so idle, exposed and hidden time
        ("step_us", "f8"),
        ("step_std_us", "f8"),
        ("between_us", "f8"),  # the step time beyond Total. Below 0 where steps overlap
        ("typical_step_us", "f8"),  # of the step with the median step time
        ("typical_idle_us", "f8"),
        ("compute_us", "f8"),
        ("wait_us", "f8"),  # NaN, like transfer_us, if none of its communication is matched
        ("transfer_us", "f8"),
        ("unmatched_us", "f8"),
        ("exposed_us", "f8"),
        ("hidden_us", "f8"),
        ("host_transfer_us", "f8"),
        ("host_bytes", "f8"),
        ("host_gbps", "f8"),  # while any copy between host and GPU runs
        ("offset_ns", "i8"),  # these two are RankSplit's
        ("tied_to", "i8"),
    ]
)
"""A row per rank, with means over its kept steps."""


@dataclass(frozen=True)
class Spread:
    """A row that every kept step of a rank launches."""

    rank: int
    row: RowKey
    mean_us: float
    std_us: float


@dataclass(frozen=True)
class Workload:
    title: str
    spec: dict[str, Any]
    framework: Framework
    times: Array  # RANK_TIMES
    groups: list[Group]
    collectives: list[Collective]
    stragglers: list[Straggler]
    not_judged: dict[int, str]  # by rank, why it is neither a straggler nor none
    shape: JobShape
    widest_spread: Spread | None  # among the rows that do not communicate
    by_step_key: bool  # else the ranks' steps pair up by position
    idle: dict[int, Array]  # IDLE by rank. Past MOST_IDLE_ROWS, sums by cause with no site
    idle_sites: list[Site]
    untraced: Untraced
    lags: Lags

    @cached_property
    def program_times(self) -> Array:
        """`times` without what the profiler adds, where that is known."""
        return without_profiler(self.times, self.untraced)

    @property
    def name_without_world_size(self) -> str:
        return without_world_size(self.title)

    @property
    def is_lone(self) -> bool:
        return bool(self.times["runs"].max() == 1)

    @property
    def all_steps_us(self) -> float:
        return float(self.times["step_us"].max() * self.times["runs"].max())


@dataclass(frozen=True)
class World:
    world_size: int
    ranks: list[Rank]
    infos: dict[int, RankInfo]  # by rank
    workloads: list[Workload]
    receipt: CaptureReceipt | None  # if tracefold captured it

    @cached_property
    def time_shares(self) -> dict[str, float]:
        """By title, of all kept steps. A benchmark has none: it chooses how often each one runs."""
        if any(info.steps_found_by == "markers" for info in self.infos.values()):
            return {}
        total_us = sum(workload.all_steps_us for workload in self.workloads) or 1
        return {workload.title: workload.all_steps_us / total_us for workload in self.workloads}

    @cached_property
    def shares_a_gpu(self) -> bool:
        return _share_a_gpu(self.infos, self.receipt)


@dataclass
class _WorkloadRanks:
    """What is kept of one workload."""

    spec: dict[str, Any]
    framework: Framework
    rows: list[RankRows] = field(default_factory=list)
    steps: dict[int, Array] = field(default_factory=dict)
    typical_steps: list[Array] = field(default_factory=list)  # in the order of `steps`
    spreads: list[Spread] = field(default_factory=list)
    traffic: dict[int, Traffic] = field(default_factory=dict)
    calls: WorkloadCalls = field(default_factory=WorkloadCalls)
    idle: dict[int, Array] = field(default_factory=dict)
    idle_sites: dict[Site, int] = field(default_factory=numbering)


def merge_world(ranks: Sequence[Rank], whole_model: bool, readers: Sequence[Reader]) -> World:
    """`whole_model` is false if the summaries cover one module only."""
    world_size = ranks[0].world_size
    infos: dict[int, RankInfo] = {}
    keys: dict[RowKey, int] = {}
    sequences: dict[bytes, int] = {}
    gathered: dict[str, _WorkloadRanks] = {}
    for rank, summary, index, side in _each_workload(ranks, readers):
        infos[rank], title = summary.info, summary.info.workloads[index].title
        info = summary.info.workloads[index]
        own = gathered.setdefault(title, _WorkloadRanks(info.spec, info.framework))
        rows = summary.rows[summary.rows["workload"] == index]
        distinct, key = _row_keys(summary, rows)
        sequence = np.array([keys.setdefault(k, len(keys)) for k in distinct], np.int64)[key]
        which, communicates = (
            sequences.setdefault(each.tobytes(), len(sequences))
            for each in (sequence, np.sort(sequence[_rows_that_communicate(summary, index)]))
        )
        most_calls = rows["calls"].max(initial=0) / info.steps_kept
        own.rows.append(RankRows(rank, which, communicates, rows["own_us"].copy(), most_calls))
        own.steps[rank] = summary.steps[summary.steps["workload"] == index]
        own.typical_steps.append(summary.steps[info.typical_step].copy())
        calls = calls_of(summary, index)
        own.traffic[rank] = traffic_of(summary, index, calls)
        own.idle[rank] = _largest_idle(side, own.idle_sites)
        own.calls.add(rank, summary, index, sequence)
        if spread := _widest_spread(rank, rows, distinct, key, len(own.steps[rank])):
            own.spreads.append(spread)

    workloads, row_keys, receipt = [], list(keys), _receipt(infos, world_size)
    distinct_sequences = [np.frombuffer(sequence, np.int64) for sequence in sequences]
    for title, own in gathered.items():
        if not (by_step_key := _share_a_step_key(own.steps)):
            for steps in own.steps.values():
                steps["key"] = np.arange(len(steps))
        communication = own.calls.split(row_keys, by_step_key, world_size)
        own.calls.ranks.clear()
        for rank, call in communication.openings.items():
            own.traffic[rank] = replace(own.traffic[rank], opens=ways_of(call))
        splits, shape = communication.splits, shape_of(own.traffic, communication.channels)
        roles = {rank: role_of(rank, traffic, shape) for rank, traffic in own.traffic.items()}
        groups = [
            group
            for alike in map(set, ranks_by_model(infos).values())
            if (on_model := [each for each in own.rows if each.rank in alike])
            for group in group_ranks(on_model, roles, distinct_sequences, row_keys)
        ]
        groups.sort(key=lambda group: group.ranks[0])
        own.rows.clear()
        # A rank may come late to one module because it waited in another.
        wait_group = shape.wait_group if whole_model else {}
        times = _rank_times(groups, own.steps, own.typical_steps, splits)
        workloads.append(
            Workload(
                title,
                own.spec,
                own.framework,
                times,
                groups,
                communication.collectives,
                [
                    s
                    for group in groups
                    for s in find_stragglers(group, own.steps, splits, wait_group)
                ],
                {rank: why for group in groups for rank, why in not_judged(group).items()},
                shape,
                max(own.spreads, key=lambda spread: spread.std_us, default=None),
                by_step_key,
                own.idle,
                list(own.idle_sites),
                untraced_of(receipt, title, times, own.steps)
                if whole_model
                else Untraced(why_unknown="--module keeps only a part of the step"),
                communication.lags,
            )
        )
    return World(world_size, list(ranks), infos, workloads, receipt)


def _rows_that_communicate(summary: Summary, workload: int) -> Array:
    """The communication among the workload's rows, in the step that has the most.

    The table itself has a collective twice where its place differs from step to step.
    """
    calls = calls_of(summary, workload)
    entries = calls["entry"][calls["step"] == np.bincount(calls["step"], minlength=1).argmax()]
    return distinct_values(entries) - np.searchsorted(summary.rows["workload"], workload)


def _widest_spread(
    rank: int, rows: Array, distinct: list[RowKey], key: Array, steps: int
) -> Spread | None:
    computes = np.array([k.family != "communication" for k in distinct], bool)[key]
    steady = np.flatnonzero(computes & (rows["present"] == steps) & (rows["std_us"] > 0))
    if not len(steady):
        return None
    widest = steady[rows["std_us"][steady].argmax()]
    return Spread(rank, distinct[key[widest]], *rows[["mean_us", "std_us"]][widest].tolist())


def share_a_gpu(ranks: Sequence[Rank]) -> bool:
    """As their `World` will say, once they are merged."""
    infos = {rank.rank: load_summary(rank.summary).info for rank in ranks}
    return _share_a_gpu(infos, _receipt(infos, ranks[0].world_size))


def _share_a_gpu(infos: dict[int, RankInfo], receipt: CaptureReceipt | None) -> bool:
    counts = Counter(info.gpu.uuid for info in infos.values() if info.gpu.uuid)
    return bool(receipt and receipt.shared_gpus) or any(count > 1 for count in counts.values())


def _receipt(infos: dict[int, RankInfo], world_size: int) -> CaptureReceipt | None:
    folder = Path(next(iter(infos.values())).source).parent
    try:
        receipt = CaptureReceipt.read(folder / FILE_NAME)
    except (OSError, InputError):  # most traces have none, and a file of that name may be anyone's
        return None
    is_theirs = all(receipt.describes(Path(i.source), i.sha256, i.date) for i in infos.values())
    return receipt if is_theirs and receipt.world_size == world_size else None


def _each_workload(
    ranks: Sequence[Rank], readers: Sequence[Reader]
) -> Iterator[tuple[int, Summary, int, HostSide]]:
    for rank in tqdm(ranks, desc="merging ranks", delay=2, mininterval=1):
        summary = load_summary(rank.summary)
        for read in readers:
            read(rank, summary, len(ranks))
        for index, packed in enumerate(host_sides(summary.host)):
            yield rank.rank, summary, index, host_side(packed)


def _largest_idle(side: HostSide, sites: dict[Site, int]) -> Array:
    rows, rest = np.split(side.idle_rows(), [MOST_IDLE_ROWS])
    by_cause = enumerate(np.bincount(rest["cause"], rest["idle_us"]).tolist())
    kept = np.append(rows, np.array([(cause, NONE, us) for cause, us in by_cause if us], IDLE))
    kept["site"][: len(rows)] = codes_in(sites, (side.sites[at] for at in rows["site"].tolist()))
    return kept


def _row_keys(summary: Summary, rows: Array) -> tuple[list[RowKey], Array]:
    paths, kernels = summary.names.paths, summary.names.kernels
    pairs, pair = np.unique(
        rows["path"].astype(np.int64) * len(kernels) + rows["kernel"], return_inverse=True
    )
    named = ((paths[p // len(kernels)], kernels[p % len(kernels)]) for p in pairs.tolist())
    return [RowKey(path, kernel.label, kernel.family) for path, kernel in named], pair


def _share_a_step_key(steps: dict[int, Array]) -> bool:
    """False where steps' names differ between ranks, as when they hold the rank's number."""
    counts = Counter(key for own in steps.values() for key in own["key"].tolist())
    return max(counts.values()) > 1


def _rank_times(
    groups: list[Group], steps: dict[int, Array], typical: list[Array], splits: dict[int, RankSplit]
) -> Array:
    group_of = {rank: index for index, group in enumerate(groups) for rank in group.ranks.tolist()}
    times = np.zeros(len(steps), RANK_TIMES)
    times["rank"] = list(steps)
    times["group"] = [group_of[rank] for rank in steps]
    times["runs"] = [len(own) for own in steps.values()]
    timed = [own[~np.isnan(own["step_us"])] for own in steps.values()]
    times["steps"] = [len(own) for own in timed]
    for column in ("kernels_us", "overlap_us", "space_us", "total_us", "compute_us"):
        times[column] = [own[column].mean() for own in steps.values()]
    for column in (
        "step_us",
        "idle_us",
        "exposed_us",
        "hidden_us",
        "host_transfer_us",
        "host_bytes",
    ):
        times[column] = [own[column].mean() for own in timed]
    times["host_gbps"] = times["host_bytes"] / [
        1000 * own["host_copying_us"].mean() or np.nan for own in timed
    ]
    times["between_us"] = [(own["step_us"] - own["total_us"]).mean() for own in timed]
    for column in ("wait_us", "transfer_us", "unmatched_us", "offset_ns", "tied_to"):
        times[column] = [getattr(splits[rank], column) for rank in steps]
    times["total_std_us"] = [_deviation(own["total_us"]) for own in steps.values()]
    times["step_std_us"] = [_deviation(own["step_us"]) for own in timed]
    for column in ("step_us", "idle_us"):
        times[f"typical_{column}"] = [step[column] for step in typical]
    unknown = (times["unmatched_us"] > 0) & (times["transfer_us"] == 0)
    times["wait_us"][unknown] = times["transfer_us"][unknown] = np.nan
    return times


def _deviation(values: Array) -> float:
    return values.std(ddof=1) if len(values) > 1 else np.nan
