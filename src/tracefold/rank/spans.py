"""Each step's time on the GPU: its span, with the overlap and the gaps in that."""

import numpy as np

from tracefold.core.columns import Array, bounds_by, slices_of, sum_by
from tracefold.rank.summary import STEPS
from tracefold.traces.model import GpuEvents


def measure_spans(step: Array, start_ns: Array, end_ns: Array, steps: int) -> Array:
    """A STEPS table with the parts of Total. A step without events takes no time."""
    lasts = end_ns > start_ns
    if not lasts.all():
        step, start_ns, end_ns = (column[lasts] for column in (step, start_ns, end_ns))
    first, last = bounds_by(step, start_ns, end_ns, steps)
    span, summed = last - first, sum_by(step, end_ns - start_ns, steps)
    # Steps may overlap on the GPU. Laid end to end, one sweep serves them all.
    start = start_ns + (np.cumsum(span) - span - first)[step]
    order = np.argsort(start, kind="stable")
    start = start[order]
    uncovered_ns = _uncovered_ns(start, start + (end_ns - start_ns)[order])
    busy = sum_by(step[order], uncovered_ns, steps)
    table = np.zeros(steps, STEPS)
    table["kernels_us"] = summed / 1000
    table["overlap_us"] = (busy - summed) / 1000
    table["space_us"] = (span - busy) / 1000
    table["start_ns"] = first
    table["total_us"] = span / 1000
    return table


def own_times_ns(events: GpuEvents) -> Array:
    """Per event, its time after the earlier work of its stream has ended.

    With programmatic dependent launch a kernel starts early, and then waits for its predecessor.
    """
    own_ns = np.empty(len(events), np.int64)
    order = np.lexsort((events.start_ns, events.stream))
    for stream in slices_of(events.stream[order]):
        own = order[stream]
        own_ns[own] = _uncovered_ns(events.start_ns[own], events.end_ns[own])
    return own_ns


def busy_ns(start_ns: Array, end_ns: Array, since_ns: Array, until_ns: Array) -> Array:
    """Per window, the time in which any of the events runs. They come in start order."""
    if not len(start_ns):
        return np.zeros(len(since_ns), np.int64)
    covered_ns, reach_ns = np.cumsum(_uncovered_ns(start_ns, end_ns)), np.maximum.accumulate(end_ns)

    def before(time_ns: Array) -> Array:
        last = np.searchsorted(start_ns, time_ns, side="right") - 1
        return np.where(last < 0, 0, covered_ns[last] - np.maximum(reach_ns[last] - time_ns, 0))

    return before(until_ns) - before(since_ns)


def _uncovered_ns(start_ns: Array, end_ns: Array) -> Array:
    """Of events in start order, the time of each that no earlier one covers."""
    covered_until = np.concatenate([start_ns[:1], end_ns])
    np.maximum.accumulate(covered_until, out=covered_until)
    since_ns = np.maximum(covered_until[:-1], start_ns)
    return np.subtract(covered_until[1:], since_ns, out=since_ns)
