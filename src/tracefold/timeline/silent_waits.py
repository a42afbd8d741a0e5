"""Finds where the host waits for the GPU in no call of CUDA's, as JAX does for a callback.

One gap that ends just after the GPU runs dry may be chance. A wait does so step after step.
"""

from dataclasses import replace

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_rows, pick
from tracefold.traces.model import STILL_OPEN, Does, GpuEvents, HostCalls

NAME = "a wait outside CUDA"
# Waking a thread through a callback takes up to this long, and a small part of the wait.
WAKING_NS, WAKING_SHARE = 600_000, 0.3
FEWEST_WAITS, MOST_GAPS = 4, 0.8


def silent_waits(
    calls: HostCalls, events: GpuEvents, range_edges_ns: Array, least_ns: int, name: int
) -> HostCalls:
    """As calls of this name. `calls` are in start order, and a wait lasts at least `least_ns`."""
    since_ns = np.maximum.accumulate(calls.end_ns)[:-1]
    gap = np.flatnonzero(calls.start_ns[1:] - since_ns > least_ns)
    if len(gap) < FEWEST_WAITS:
        return calls[:0]
    since_ns, until_ns = since_ns[gap], calls.start_ns[gap + 1]
    order = np.argsort(events.start_ns, kind="stable")
    last = np.searchsorted(events.start_ns[order], until_ns) - 1
    waking_ns = until_ns - pick(np.maximum.accumulate(events.end_ns[order]), last, 0)
    fits = (waking_ns > 0) & (
        waking_ns < np.minimum(WAKING_NS, WAKING_SHARE * (until_ns - since_ns))
    )
    fits &= pick(events.correlation, pick(order, last)) <= calls.correlation[gap]
    _, place = distinct_rows(calls.name[gap], calls.name[gap + 1], _kernel(events, calls, gap))
    fitting = np.bincount(place, fits)
    is_wait = (
        fits & ((fitting >= FEWEST_WAITS) & (fitting >= MOST_GAPS * np.bincount(place)))[place]
    )
    waits = calls[gap[is_wait]]
    # The wait is no longer than the range in which the GPU runs dry.
    edge = np.searchsorted(range_edges_ns, (until_ns - waking_ns)[is_wait])
    return replace(
        waits,
        start_ns=np.maximum(since_ns[is_wait], pick(range_edges_ns, edge - 1, -STILL_OPEN)),
        end_ns=np.minimum(until_ns[is_wait], pick(range_edges_ns, edge, STILL_OPEN)),
        correlation=np.zeros_like(waits.correlation),
        name=np.full_like(waits.name, name),
        does=np.full_like(waits.does, Does.WAIT),
    )


def _kernel(events: GpuEvents, calls: HostCalls, gap: Array) -> Array:
    """The name of the one that was launched last before each gap, which tells the gap's place."""
    order = np.argsort(events.correlation, kind="stable")
    last = np.searchsorted(events.correlation[order], calls.correlation[gap], "right") - 1
    return pick(events.name, pick(order, last), NONE)
