"""Finds the calls of a thread whose last records are lost, as when its buffer was never written.

Its kernels are lost with them, so nothing is left unanswered. But every call takes a correlation
id, and where the thread would have had its turn, as many ids are missing as a turn of its takes.
"""

import numpy as np

from tracefold.core.columns import Array, distinct_values, is_in
from tracefold.traces.model import Does, HostCalls

# Calls that are not read take ids too, so only long turns stand out.
FEWEST_LAUNCHES = 20
# How much a turn's ids may differ from the thread's usual number, as a share of that.
ALIKE = 0.25


def lost_turns(calls: HostCalls) -> HostCalls:
    """A launch for each that those turns usually have. `calls` are one process's."""
    lost = [calls[:0]]
    if len(threads := distinct_values(calls.thread[calls.does == Does.LAUNCH])) < 2:
        return lost[0]
    calls = calls[is_in(calls.thread, threads) & (calls.correlation > 0)]
    calls = calls[np.argsort(calls.correlation, kind="stable")]
    missing = np.diff(calls.correlation)
    first = np.flatnonzero(np.diff(calls.thread, prepend=-1))
    last = np.append(first[1:], len(calls)) - 1
    launches = np.add.reduceat(calls.does == Does.LAUNCH, first, dtype=np.int64)
    is_long = (launches >= FEWEST_LAUNCHES) & (first > 0) & (last < len(calls) - 1)
    for thread in np.unique(calls.thread[first[is_long]]).tolist():
        turns = is_long & (calls.thread[first] == thread)
        ids = _middle(calls.correlation[last[turns] + 1] - calls.correlation[first[turns] - 1])
        holes = np.flatnonzero(abs(missing - ids) <= ALIKE * ids)
        # Such a hole among the thread's own turns shows that the program makes them by itself.
        if len(holes) and holes[0] > np.flatnonzero(calls.thread == thread)[-1]:
            lost.append(calls[np.repeat(holes, _middle(launches[turns]))])
    return HostCalls.concatenate(lost)


def _middle(values: Array) -> int:
    return int(np.median(values))
