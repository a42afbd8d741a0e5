"""From version 2.28, NCCL may move a collective's data with copies, and launch no kernel."""

from dataclasses import replace

import numpy as np

from tracefold.core.columns import is_in
from tracefold.traces.model import MEMCPY, THREAD_BITS, Does, Role, Trace

NCCL_COPY = "ncclCopyEngine"
MOVES_DATA = ("all", "broadcast", "gather", "scatter", "send", "recv", "groupend")


def with_nccl_copies(trace: Trace) -> Trace:
    """Names the copies that such a call launches, if it launches no kernel."""
    ranges, calls = trace.ranges, trace.calls
    if MEMCPY not in trace.kernel_names or Role.NCCL not in ranges.role or trace.world_size == 1:
        return trace
    moves = [
        t.lower().removeprefix("nccl").lstrip("_").startswith(MOVES_DATA) for t in trace.range_texts
    ]
    ranges = ranges[(ranges.role == Role.NCCL) & np.array(moves)[ranges.text]]
    chosen = [np.empty(0, np.int64)]
    for thread in np.unique(ranges.thread).tolist():
        own, around = calls[calls.thread == thread], ranges[ranges.thread == thread]
        own = own[np.argsort(own.start_ns, kind="stable")]
        first, last = (np.searchsorted(own.start_ns, ns) for ns in (around.start_ns, around.end_ns))
        launches = np.append(0, np.cumsum(own.does == Does.LAUNCH))
        only_copies = launches[first] == launches[last]
        opened, closed = (
            np.bincount(at[only_copies], minlength=len(own) + 1) for at in (first, last)
        )
        inside = (np.cumsum(opened - closed)[:-1] > 0) & (own.does == Does.COPY)
        chosen.append(thread >> THREAD_BITS << 32 | own.correlation[inside])
    events, ids = trace.events, np.concatenate(chosen)
    if not len(ids):
        return trace
    is_own = is_in(events.process << 32 | events.correlation, ids)
    is_own &= events.name == trace.kernel_names.index(MEMCPY)
    name = np.where(is_own, len(trace.kernel_names), events.name)
    names = [*trace.kernel_names, NCCL_COPY]
    return replace(
        trace, events=replace(events, name=name, way=events.way * ~is_own), kernel_names=names
    )
