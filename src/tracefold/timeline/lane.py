"""The threads that do a rank's steps, as one lane of calls.

Autograd's thread works while the main one waits for it, so they take turns.
"""

from dataclasses import dataclass, replace

import numpy as np

from tracefold.core.columns import (
    NONE,
    Array,
    Columns,
    distinct_rows,
    distinct_values,
    is_in,
    numbered,
    pick,
    slices_of,
    spread,
)
from tracefold.layers.sources import sources_at
from tracefold.rank.attribute import Attributed
from tracefold.rank.exchanges import exchanges_of
from tracefold.steps.ranges import outermost
from tracefold.timeline import silent_waits
from tracefold.timeline.exchanges import as_calls, waits_for
from tracefold.timeline.model import Cause
from tracefold.traces.model import Does, HostCalls

# Python takes up to a few hundred microseconds from one launch to the next.
LONG_GAP_NS = 500_000
CAUSE_OF_CALL = {Does.COPY: Cause.COPY, Does.WAIT: Cause.SYNC, Does.ALLOCATE: Cause.ALLOCATOR}
CAUSE_OF_CALL[Does.EXCHANGE] = Cause.COMMUNICATION


@dataclass(frozen=True)
class Pieces(Columns):
    """Stretches of time in which the host's call and its ranges stay the same."""

    interval: Array  # which of those that were asked for
    start_ns: Array
    end_ns: Array
    call: Array  # NONE: outside CUDA
    cause: Array
    thread: Array  # the call's, or the next call's
    is_long: Array


def _with(calls: HostCalls, more: HostCalls) -> HostCalls:
    if not len(more):
        return calls
    calls = HostCalls.concatenate([calls, more])
    return calls[np.argsort(calls.start_ns, kind="stable")]


class Lane:
    def __init__(self, rank: Attributed) -> None:
        self.rank = rank
        origins, calls, ranges = rank.unit.origins, rank.unit.calls, rank.naming.ranges
        threads = np.append(
            distinct_values(origins.launch_thread[~rank.on_side_thread]), rank.steps.owner
        )
        self.call_names = [*rank.trace.call_names, silent_waits.NAME]
        self.exchanges, self.asked_ns = exchanges_of(rank)
        exchanges = as_calls(self.exchanges, len(self.call_names))
        self.call_names += [call.host_call for call in rank.trace.exchange_calls]
        is_beside = (self.exchanges.is_queued != 0) | ~is_in(exchanges.thread, threads)
        if len(exchanges):
            calls = HostCalls.concatenate([calls, exchanges[~is_beside]])
        # A call of the runtime may hold one of the driver, and a call of MPI may hold both.
        calls = calls.reordered(outermost(calls, np.flatnonzero(is_in(calls.thread, threads))))
        if (calls.end_ns <= calls.start_ns).any():
            calls = replace(calls, end_ns=np.maximum(calls.end_ns, calls.start_ns + 1))
        shown = ranges[
            (rank.naming.gives_a_path | rank.steps.is_step_range) & is_in(ranges.thread, threads)
        ]
        self.range_edges_ns = np.sort(np.append(shown.start_ns, shown.end_ns))
        if is_beside.any():
            beside = exchanges[is_beside], self.asked_ns[is_beside]
            calls = _with(calls, waits_for(*beside, calls, self.range_edges_ns, LONG_GAP_NS))
        waits = silent_waits.silent_waits(
            calls, rank.unit.events, self.range_edges_ns, LONG_GAP_NS, len(rank.trace.call_names)
        )
        calls = _with(calls, waits)
        self.calls = calls
        self.cause = np.full(len(calls), Cause.LAUNCH, np.int8)
        for does, cause in CAUSE_OF_CALL.items():
            self.cause[calls.does == does] = cause
        self.reach_ns = np.maximum.accumulate(calls.end_ns)
        index = np.arange(len(calls), dtype=np.int32)
        self.reaching = np.maximum.accumulate(index * (calls.end_ns == self.reach_ns))
        # Per latest call, and last for the time before any: is the time until the next one long?
        self.is_long = np.zeros(len(calls) + 1, bool)
        self.is_long[:-2] = calls.start_ns[1:] - self.reach_ns[:-1] > LONG_GAP_NS
        self.is_long[-1] = (calls.start_ns[:1] > LONG_GAP_NS).any()
        self.call_of_event = self._calls_at(origins.launch_thread, origins.launch_ns)
        edges_ns = np.concatenate([calls.start_ns, calls.end_ns, self.range_edges_ns])
        edges_ns.sort(kind="stable")  # which merges the three
        self.edges_ns = edges_ns[np.append(edges_ns[1:] != edges_ns[:-1], True)[: len(edges_ns)]]

    def _calls_at(self, thread: Array, time_ns: Array) -> Array:
        found = np.full(len(thread), NONE, np.int32)
        by_thread = np.argsort(self.calls.thread, kind="stable")
        for own in (by_thread[each] for each in slices_of(self.calls.thread[by_thread])):
            asked = thread == self.calls.thread[own[0]]
            latest = np.searchsorted(self.calls.start_ns[own], time_ns[asked], side="right") - 1
            found[asked] = pick(own, latest)
        return found

    def cut(self, since_ns: Array, until_ns: Array) -> Pieces:
        first = np.searchsorted(self.edges_ns, since_ns, side="right")
        counts = np.where(
            until_ns > since_ns, np.searchsorted(self.edges_ns, until_ns) - first + 1, 0
        )
        interval, edge = spread(first, counts)
        opening = np.cumsum(counts) - counts
        start_ns, end_ns = pick(self.edges_ns, edge - 1), pick(self.edges_ns, edge)
        some = counts > 0
        start_ns[opening[some]] = since_ns[some]
        end_ns[(opening + counts - 1)[some]] = until_ns[some]

        calls = self.calls
        latest = np.searchsorted(calls.start_ns, start_ns, side="right") - 1
        call = np.where(pick(calls.end_ns, latest) > start_ns, latest, pick(self.reaching, latest))
        is_outside = pick(self.reach_ns, latest, -(2**62)) <= start_ns
        call[is_outside] = NONE
        following = np.minimum(latest + 1, len(calls) - 1)
        return Pieces(
            interval,
            start_ns,
            end_ns,
            call.astype(np.int32),
            pick(self.cause, call, Cause.HOST),
            pick(calls.thread, np.where(is_outside, following, call)),
            is_outside & self.is_long[latest],
        )

    def paths(self, pieces: Pieces) -> tuple[list[tuple[str, ...]], Array]:
        """The distinct paths that are open on the host, and each piece's."""
        steps = self.rank.steps
        thread = numbered(pieces.thread)[1]
        segment = np.searchsorted(self.range_edges_ns, pieces.start_ns, side="right")
        first, of = distinct_rows(segment - segment.min(initial=len(self.range_edges_ns)), thread)
        time_ns = pieces.start_ns[first]
        step = (np.searchsorted(steps.start_ns, time_ns, side="right") - 1).clip(0)
        paths = self.rank.naming.paths_at(pieces.thread[first], time_ns, steps.owner[step])
        return paths.distinct, paths.of[of]

    def sources(self, pieces: Pieces) -> tuple[list[str], Array]:
        """The innermost line of the program's own at each piece's middle, or NONE."""
        trace = self.rank.trace
        if not len(trace.frames):
            return [], np.full(len(pieces), NONE)
        middle_ns = (pieces.start_ns + pieces.end_ns) // 2
        step = (np.searchsorted(self.rank.steps.start_ns, middle_ns, side="right") - 1).clip(0)
        owner = self.rank.steps.owner[step]
        return list(trace.frame_lines), sources_at(trace, owner, middle_ns, owner)
