"""The launches with which a program records CUDA graphs. They run nothing."""

import numpy as np

from tracefold.core.columns import NONE, Array, is_in
from tracefold.traces.model import Does, HostCalls, Trace

# SGLang runs a model twice before it records it.
RECORDED_SHARE = 0.2


def recording_of(calls: HostCalls) -> Array:
    """Per call, in start order: the number of the graph that was being recorded, or NONE.

    The trace may begin inside a recording.
    """
    begins, ends = calls.does == Does.BEGIN_RECORDING, calls.does == Does.END_RECORDING
    depth = np.cumsum(begins.astype(np.int64) - ends)
    return np.where(depth > depth.min(initial=0), np.cumsum(begins), NONE)


def recorded_launches(trace: Trace) -> tuple[HostCalls, Array]:
    """The calls that became a graph's kernels, copies and fills, in order, and each one's graph."""
    calls = trace.calls
    if not (calls.does == Does.END_RECORDING).any():
        return calls[:0], calls.does[:0]
    calls = calls[np.lexsort((calls.correlation, calls.start_ns))]
    graph = recording_of(calls)
    chosen = (graph != NONE) & is_in(calls.does, [Does.LAUNCH, Does.COPY])
    chosen &= ~is_in(calls.correlation, trace.events.correlation)
    # A call of the runtime may be listed with the driver's call that it makes.
    chosen[1:] &= (calls.end_ns[1:] >= calls.end_ns[:-1]) | (calls.thread[1:] != calls.thread[:-1])
    return calls[chosen], graph[chosen]


def only_records(trace: Trace) -> bool:
    """Whether this is a trace of a server's start, which records graphs and replays none."""
    if trace.records_graph_nodes or (trace.calls.does == Does.LAUNCH_GRAPH).any():
        return False
    recorded = len(recorded_launches(trace)[0])
    return recorded > RECORDED_SHARE * (recorded + len(trace.events))
