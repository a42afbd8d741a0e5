"""Gives every idle nanosecond of a step a cause.

Until the call that launches the next kernel returns, the GPU waits for whatever the host is doing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracefold.core.columns import NONE, Array, Columns, distinct_rows, pick, spread
from tracefold.rank.spans import busy_ns
from tracefold.rank.step_time import Windows
from tracefold.timeline.lane import Lane, Pieces
from tracefold.timeline.model import IDLE, Cause
from tracefold.timeline.sites import Sites

# A kernel that starts later than this after its launch was held up by something else.
LATENCY_NS = 50_000
# Gaps are explained in batches, which bounds the memory. Each batch also takes a pass over the
# ranges, so their number is bounded too.
GAPS_AT_ONCE, MOST_BATCHES = 40_000, 32


@dataclass(frozen=True)
class Gaps(Columns):
    """The host's part of a gap ends at `launched_ns`. The rest has `cause`."""

    step: Array  # among the kept ones
    workload: Array
    since_ns: Array
    launched_ns: Array
    until_ns: Array
    event: Array  # the one that ends the gap
    cause: Array

    @property
    def is_late(self) -> Array:
        return self.launched_ns > self.since_ns

    @property
    def is_stall(self) -> Array:
        return self.until_ns - self.launched_ns > LATENCY_NS

    def intervals(self) -> tuple[Array, Array]:
        """The host's parts of the gaps, and then the stalls."""
        is_late, is_stall = self.is_late, self.is_stall
        return (
            np.concatenate([self.since_ns[is_late], self.launched_ns[is_stall]]),
            np.concatenate([self.launched_ns[is_late], self.until_ns[is_stall]]),
        )


@dataclass(frozen=True)
class IdleTimes(Columns):
    """Summed over a workload's steps."""

    workload: Array
    site: Array
    cause: Array
    idle_ns: Array

    def summed(self) -> "IdleTimes":
        first, case = distinct_rows(self.workload, self.site, self.cause)
        return replace(self[first], idle_ns=np.bincount(case, self.idle_ns))


def find_gaps(lane: Lane, windows: Windows, workload: Array) -> Iterator[Gaps]:
    """Those within the timed steps, in at least one batch. `workload` is each kept step's."""
    events, timed = lane.rank.unit.events, np.flatnonzero(windows.is_timed)
    event = np.argsort(events.start_ns, kind="stable")
    event, free_ns = event[1:], np.maximum.accumulate(events.end_ns[event])[:-1]
    is_gap = events.start_ns[event] > free_ns
    event, free_ns = event[is_gap].astype(np.int32), free_ns[is_gap]
    first = np.searchsorted(free_ns, windows.since_ns[timed])
    step, gap = spread(first, np.searchsorted(free_ns, windows.until_ns[timed]) - first)
    columns = timed.astype(np.int32)[step], event[gap], free_ns[gap]
    size = max(GAPS_AT_ONCE, len(gap) // MOST_BATCHES + 1)
    batches = (slice(at, at + size) for at in range(0, max(len(gap), 1), size))
    return (_gaps(lane, workload, *(column[own] for column in columns)) for own in batches)


def _gaps(lane: Lane, workload: Array, step: Array, event: Array, free_ns: Array) -> Gaps:
    origins, start_ns = lane.rank.unit.origins, lane.rank.unit.events.start_ns[event]
    call = lane.call_of_event[event]
    asked_ns = np.where(call == NONE, origins.launch_ns[event], pick(lane.calls.end_ns, call))
    is_late = (origins.launch_thread[event] != NONE) & (asked_ns > free_ns)
    launched_ns = np.where(is_late, np.minimum(asked_ns, start_ns), free_ns)
    is_latency = is_late & (start_ns - launched_ns <= LATENCY_NS)
    cause = np.where(is_latency, pick(lane.cause, call, Cause.LAUNCH), Cause.QUEUE)
    cause[cause == Cause.COMMUNICATION] = Cause.LAUNCH  # MPI's call has returned by then
    return Gaps(step, workload[step], free_ns, launched_ns, start_ns, event, cause)


def exchanging_ns(gaps: Gaps, pieces: Pieces, steps: int) -> Array:
    """Per step, the time in which the GPU waits for a host that communicates.

    `pieces` are those of the gaps' intervals.
    """
    step = gaps.step[gaps.is_late]
    own = pieces[(pieces.interval < len(step)) & (pieces.cause == Cause.COMMUNICATION)]
    return np.bincount(step[own.interval], own.end_ns - own.start_ns, steps)


def move_to_exposed(steps: Array, lane: Lane, windows: Windows, exposed_us: Array) -> None:
    """In a STEPS table, a gap in which the host communicates is no idle time."""
    every = lane.exchanges[np.argsort(lane.exchanges.start_ns, kind="stable")]
    all_us = busy_ns(every.start_ns, every.end_ns, windows.since_ns, windows.until_ns) / 1000
    steps["exchanging_us"] = exposed_us
    steps["idle_us"] -= exposed_us
    steps["exposed_us"] += exposed_us
    steps["hidden_us"] += all_us - exposed_us


def explain(gaps: Gaps, pieces: Pieces, site: Array, sites: Sites) -> IdleTimes:
    """`pieces` are those of the gaps' intervals.

    Any other rest of a gap is short, and has the path of the kernel that ends it.
    """
    is_late, is_stall = gaps.is_late, gaps.is_stall
    short = gaps.where(~is_stall)
    path = sites.lane.rank.places.path[short.event]
    first, case = distinct_rows(short.workload, path, short.cause)
    site = np.append(site, sites.of_events(short.event[first], named=False))
    of_interval = np.append(gaps.workload[is_late], gaps.workload[is_stall])
    workload = np.append(of_interval[pieces.interval], short.workload[first])
    cause = np.where(pieces.interval < np.count_nonzero(is_late), pieces.cause, Cause.QUEUE)
    cause = np.append(cause, short.cause[first])
    rest_ns = np.bincount(case, short.until_ns - short.launched_ns)
    idle_ns = np.append(pieces.end_ns - pieces.start_ns, rest_ns)
    return IdleTimes(workload, site, cause, idle_ns).summed()


def idle_rows(batches: Sequence[IdleTimes], workloads: int) -> list[Array]:
    """Per workload, the largest first."""
    idle = IdleTimes.concatenate(batches).summed() if batches[1:] else batches[0]
    rows = np.zeros(len(idle), IDLE)
    rows["cause"], rows["site"], rows["idle_us"] = idle.cause, idle.site, idle.idle_ns / 1000
    each = np.split(rows, np.searchsorted(idle.workload, np.arange(1, workloads)))
    each = [own[(own["idle_us"] > 0) & (own["cause"] != Cause.COMMUNICATION)] for own in each]
    return [own[np.argsort(-own["idle_us"], kind="stable")] for own in each]
