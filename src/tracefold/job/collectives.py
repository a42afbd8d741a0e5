"""Splits the ranks' communication into wait and transfer, and sums it up by place and by size."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from tracefold.core.columns import (
    NONE,
    Array,
    codes_in,
    distinct_rows,
    lookup,
    numbering,
    pick,
    slices_of,
    sum_by,
)
from tracefold.job.clocks import Ends, align_clocks
from tracefold.job.groups import RowKey
from tracefold.job.matching import (
    AT_EDGE,
    MATCHED,
    WHY_UNMATCHED,
    Lags,
    Matcher,
    Matches,
    RankCalls,
    Window,
)
from tracefold.job.transfers import Channel
from tracefold.rank.summary import Summary
from tracefold.traces.model import Call

# Lags are learnt around the middle step: from this many calls on either side, in 1 to 4 steps.
TIMED_CALLS, TIMED_STEPS = 128, 4
# So many of the middle step's calls set the ranks on a common time axis.
MOST_TIES = 4096


@dataclass(frozen=True)
class Collective:
    """A row of collectives.csv. Times are per launch, averaged over steps and ranks."""

    row: RowKey
    operation: str
    communicator: str | None
    ranks: int | None  # the communicator's size
    bytes: int | None
    launches: int
    duration_us: float
    transfer_us: float | None
    unmatched: str | None
    algorithm_gbps: float | None
    bus_gbps: float | None
    launched_on: list[int]  # the traced ranks that have it
    is_on_host: bool = False
    completes: bool = False  # as in Call, so its time tells no bandwidth


@dataclass(frozen=True)
class RankSplit:
    """A rank's communication in one workload. Times are per step."""

    wait_us: float
    transfer_us: float
    unmatched_us: float
    awaited_at: RowKey | None  # where the others wait for it most
    has_ids: bool  # else its communicator is inferred, and may lump independent ones together
    offset_ns: int  # of its middle step's first start, on the axis of the ranks that it is tied to
    tied_to: int  # equal for those


@dataclass(frozen=True)
class Communication:
    splits: dict[int, RankSplit]  # by rank
    collectives: list[Collective]
    channels: list[Channel]
    lags: Lags
    openings: dict[int, Call]  # by rank, a step's first message where it comes before that step


@dataclass(frozen=True)
class _Rank:
    calls: RankCalls
    site: Array  # per kernel, an index into `sites`
    sites: Array  # the numbers of its rows and calls in `WorkloadCalls.sites`
    middle: Array  # the first kernels of its middle step
    middle_ends_ns: Array
    window: Window


class WorkloadCalls:
    """Collects a workload's communication, a rank at a time, in about 8 bytes a kernel."""

    def __init__(self) -> None:
        self.ranks: list[_Rank] = []
        self.sites: dict[tuple[int, Call], int] = numbering()
        """A row's number, and what it is asked to do with whichever peer."""
        self.host_rows: dict[RowKey, int] = numbering()
        """Calls on the host are in no table. In `sites`, their numbers count down from -1."""

    def add(self, rank: int, summary: Summary, workload: int, row_key: Array) -> None:
        """`row_key` numbers the workload's rows alike on all ranks."""
        calls, steps = calls_of(summary, workload), summary.steps["workload"]
        exchanges, names = exchanges_of(summary, workload), summary.names
        rows, middle = summary.rows[calls["entry"]], summary.info.workloads[workload].middle_step
        step, call, duration_ns, end_ns = (
            np.append(calls[column], exchanges[column])
            for column in ("step", "call", "duration_ns", "end_ns")
        )
        used, call = np.unique(call, return_inverse=True)
        described = [names.calls[at] for at in used]
        to_anyone = [msgspec.structs.replace(each, messages=(), own=None) for each in described]
        path = np.append(rows["path"], exchanges["path"])
        kernel = np.append(rows["kernel"], np.full(len(exchanges), NONE))
        first, site = distinct_rows(path, kernel, call)
        entry = calls["entry"] - np.searchsorted(summary.rows["workload"], workload)

        def row_of(at: int) -> int:
            if name := described[call[at]].host_call:
                return ~self.host_rows[RowKey(names.paths[path[at]], name, "communication")]
            return int(row_key[entry[at]])

        sites = ((row_of(at), to_anyone[call[at]]) for at in first.tolist())
        first_step, own_steps = (
            int(np.searchsorted(steps, workload)),
            summary.steps[steps == workload],
        )
        step, follows = step - first_step, _follows(own_steps)
        columns = step, call, duration_ns
        timed = _timed_steps(follows, middle - first_step, len(step))
        is_timed = (step >= timed.start) & (step < timed.stop)
        ties = np.flatnonzero(step == middle - first_step)[:MOST_TIES]
        self.ranks.append(
            _Rank(
                RankCalls(
                    rank, described, own_steps["key"].copy(), follows, *map(_narrow, columns)
                ),
                _narrow(site),
                _narrow(codes_in(self.sites, sites)),
                _narrow(ties),
                end_ns[ties],
                Window(timed, end_ns[is_timed] + own_steps["start_ns"][step[is_timed]]),
            )
        )

    def split(self, keys: Sequence[RowKey], by_step_key: bool, world_size: int) -> Communication:
        """`keys` are the rows by their numbers. Steps pair up `by_step_key`, or by position."""
        each, keys = [own.calls for own in self.ranks], [*keys, *reversed(self.host_rows)]
        if not self.sites:  # as in the thousands of workloads of a sweep on one GPU
            alone = {c.rank: RankSplit(0, 0, 0, None, True, 0, at) for at, c in enumerate(each)}
            return Communication(alone, [], [], {}, {})
        matcher = Matcher(
            each if by_step_key else [replace(c, steps=np.arange(len(c.steps))) for c in each], {}
        )
        matcher.learn_lags([own.window for own in self.ranks])
        at_edge: list[list[int]] = []  # each one's owner, site and duration
        channels: list[Channel] = []
        ends, matched = [Ends.from_rows([])], 0
        by_site: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(3, np.int64))
        by_rank_ns = np.zeros((len(each), 3), np.int64)
        leads_ns = [np.zeros(len(own.sites)) for own in self.ranks]
        for matches in matcher.in_batches():
            kernels, members = matches.kernels, matches.members
            # A kernel that serves several messages ends with the slowest.
            transfer_ns, lead_ns = kernels.duration_ns * kernels.is_local, _leads_ns(matches)
            np.maximum.at(transfer_ns, members.kernel, members.transfer_ns)
            hosts = np.flatnonzero(~kernels.is_guest) if matcher.lags else slice(None)
            kernels, transfer_ns, lead_ns = kernels[hosts], transfer_ns[hosts], lead_ns[hosts]
            unmatched_ns = kernels.duration_ns * (kernels.unmatched != MATCHED)
            parts_ns = kernels.duration_ns - transfer_ns - unmatched_ns, transfer_ns, unmatched_ns
            by_rank_ns += np.array([sum_by(kernels.owner, ns, len(each)) for ns in parts_ns]).T
            site, end_ns = np.zeros((2, len(kernels)), np.int64)
            for part in slices_of(kernels.owner):
                own, index = self.ranks[owner := kernels.owner[part.start]], kernels.index[part]
                site[part] = own.sites[own.site[index]]
                leads_ns[owner] += np.bincount(own.site[index], lead_ns[part], len(own.sites))
                end_ns[part] = pick(own.middle_ends_ns, lookup(own.middle, index))
            _, first, case = np.unique(
                site * len(WHY_UNMATCHED) + kernels.unmatched,
                return_index=True,
                return_inverse=True,
            )
            columns = np.ones(len(case), np.int64), kernels.duration_ns, transfer_ns
            sums = np.array([sum_by(case, column, len(first)) for column in columns]).T
            for at in np.argsort(kernels.owner[first], kind="stable"):
                by_site[site[first[at]], kernels.unmatched[first[at]]] += sums[at]
            edge = kernels.unmatched == AT_EDGE
            at_edge += np.c_[kernels.owner[edge], site[edge], kernels.duration_ns[edge]].tolist()
            all_ends_ns = np.full(len(matches.kernels), NONE)
            all_ends_ns[hosts] = end_ns
            tie = members[members.waits & (all_ends_ns[members.kernel] != NONE)]
            owner_and_end = matches.kernels.owner[tie.kernel], all_ends_ns[tie.kernel]
            ends.append(Ends(matched + tie.match, *owner_and_end, tie.is_message))
            matched += members.match.max(initial=NONE) + 1
            channels += matches.channels

        _split_as_usual(at_edge, by_site, by_rank_ns)
        sites, splits = list(self.sites), {}
        channels = list(dict.fromkeys(channels))
        in_a_match = {rank for channel in channels for rank in channel.ranks}
        row_of_site = np.array([row for row, _ in sites], np.int64)
        offset_ns, tied_to = align_clocks(Ends.concatenate(ends), len(each))
        for at, own in enumerate(self.ranks):
            rows, row = np.unique(row_of_site[own.sites], return_inverse=True)
            by_row_ns = np.bincount(row, leads_ns[at])[row]
            wait_us, transfer_us, unmatched_us = by_rank_ns[at] / 1000 / len(own.calls.steps)
            if unmatched_us and own.calls.rank not in in_a_match:  # Only its local calls are known.
                transfer_us, unmatched_us = 0.0, unmatched_us + transfer_us
            splits[own.calls.rank] = RankSplit(
                *(wait_us, transfer_us, unmatched_us),
                awaited_at=keys[rows[row[by_row_ns.argmax()]]] if len(row) else None,
                has_ids=all(call.communicator for call in own.calls.calls if call.collective),
                offset_ns=int(offset_ns[at]),
                tied_to=int(tied_to[at]),
            )
        counted = matcher.communicators if len(each) == world_size else {}
        on = defaultdict(list)
        for own in self.ranks:
            for at in set(own.sites.tolist()):
                on[at].append(own.calls.rank)
        collectives = [
            _collective(keys[sites[at][0]], sites[at][1], WHY_UNMATCHED[why], sums, counted, on[at])
            for (at, why), sums in sorted(by_site.items(), key=lambda item: item[0])
        ]
        lagging = {rank for lane, lags in matcher.lags.items() if lane[1] for rank in lags}
        openings = {
            own.calls.rank: call
            for own in self.ranks
            if own.calls.rank in lagging
            and (call := matcher.opening(own.calls, own.window.steps[0]))
        }
        return Communication(splits, collectives, channels, matcher.lags, openings)


def _follows(steps: Array) -> Array:
    """A step has no time of its own if the trace lacks the one before."""
    return np.append(False, np.diff(steps["position"]) == 1) & ~np.isnan(steps["step_us"])


def _timed_steps(follows: Array, middle: int, calls: int) -> range:
    reach = min(max(TIMED_CALLS * len(follows) // max(calls, 1), 1), TIMED_STEPS)
    stretch = np.cumsum(~follows)
    first, stop = np.searchsorted(stretch, [stretch[middle], stretch[middle] + 1]).tolist()
    return range(max(first, middle - reach), min(stop, middle + reach + 1))


def _split_as_usual(
    at_edge: list[list[int]], by_site: dict[tuple[int, int], Array], by_rank_ns: Array
) -> None:
    """A kernel whose partner is in no kept step transfers as long as it does in the other steps."""
    usual = {site: by_site.get((site, MATCHED)) for _, site, _ in at_edge}
    usual_ns = {site: sums[2] // sums[0] for site, sums in usual.items() if sums is not None}
    for owner, site, duration_ns in at_edge:
        if site in usual_ns:
            transfer_ns = min(usual_ns[site], duration_ns)
            by_rank_ns[owner] += duration_ns - transfer_ns, transfer_ns, -duration_ns
            by_site[site, MATCHED] += 1, duration_ns, transfer_ns
            by_site.pop((site, AT_EDGE), None)


def calls_of(summary: Summary, workload: int) -> Array:
    return summary.calls[summary.steps["workload"][summary.calls["step"]] == workload]


def exchanges_of(summary: Summary, workload: int) -> Array:
    return summary.exchanges[summary.steps["workload"][summary.exchanges["step"]] == workload]


def _narrow(values: Array) -> Array:
    """None of them is negative."""
    return values.astype(np.min_scalar_type(values.max(initial=0)))


def _leads_ns(matches: Matches) -> Array:
    """Per kernel, how much longer the other members' took, where all wait for each other."""
    match, kernel = matches.members.match, matches.members.kernel
    own_ns, others = matches.kernels.duration_ns[kernel], np.bincount(match)[match] - 1
    lead_ns = (np.bincount(match, own_ns)[match] - own_ns) / others - own_ns
    all_wait = np.bincount(match, ~matches.members.waits)[match] == 0
    return np.bincount(kernel, lead_ns * all_wait, len(matches.kernels))


def _collective(
    row: RowKey,
    call: Call,
    unmatched: str | None,
    sums: Array,
    whole: dict[str | None, list[int]],
    on: list[int],
) -> Collective:
    """`whole` has the ranks of the communicators that are known in full."""
    launches, duration_ns, transfer_ns = sums.tolist()
    ranks = call.ranks
    if ranks is None and whole and call.communicator and call.operation != "SendRecv":
        ranks = len(whole.get(call.communicator, ()))
    duration_us = duration_ns / launches / 1000
    transfer_us = None if unmatched else transfer_ns / launches / 1000
    size_bytes = None if call.completes else call.bytes
    return Collective(
        *(row, call.operation, call.communicator, ranks, call.bytes),
        *(launches, duration_us, transfer_us, unmatched),
        *bandwidths_gbps(call.operation, size_bytes, ranks, transfer_us or duration_us),
        launched_on=on,
        is_on_host=bool(call.host_call),
        completes=call.completes,
    )


def bandwidths_gbps(
    operation: str, size_bytes: int | None, ranks: int | None, time_us: float
) -> tuple[float | None, float | None]:
    """Algorithm and bus bandwidth, as nccl-tests defines them."""
    size_is_per_rank = operation in ("AllGather", "ReduceScatter", "AllToAll")
    if size_bytes is None or not time_us or (size_is_per_rank and not ranks):
        return None, None
    algorithm = size_bytes * (ranks if ranks and size_is_per_rank else 1) / time_us / 1000
    if operation in ("Broadcast", "Reduce", "SendRecv"):
        return algorithm, algorithm
    passes = {"AllReduce": 2, "AllGather": 1, "ReduceScatter": 1, "AllToAll": 1}.get(operation)
    return algorithm, algorithm * passes * (ranks - 1) / ranks if passes and ranks else None


def bandwidths_by_size(
    collectives: Iterable[Collective], all_ranks_traced: bool
) -> Iterator[tuple[Any, ...]]:
    """Where a kernel's wait is not known, it counts as transfer, and the rate is a lower bound."""
    alike: dict[tuple[str | None, str, int | None, int], list[Collective]] = defaultdict(list)
    for each in collectives:
        if each.bytes and not each.completes:
            alike[each.communicator, each.operation, each.ranks, each.bytes].append(each)
    for key in sorted(alike, key=lambda key: (key[0] or "", key[1], key[3])):
        matched = [each for each in alike[key] if not each.unmatched]
        own, (_, operation, ranks, size) = matched or alike[key], key
        launches = sum(each.launches for each in own)
        time_us = sum((e.transfer_us or e.duration_us) * e.launches for e in own) / launches
        rates = bandwidths_gbps(operation, size, ranks, time_us)
        yield *key, launches, time_us, *rates, not (matched and all_ranks_traced)
