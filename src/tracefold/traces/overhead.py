"""Takes the stalls that a profiler marks as its own out of a trace's time.

While the profiler holds up the thread that the GPU is waiting for, neither the program nor its GPU
does anything. Without those stretches, every duration on the GPU stays as it was.
"""

import re
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tracefold.core.columns import NONE, Array, Columns, distinct_values, is_in, lookup, pick
from tracefold.traces.model import STILL_OPEN, THREAD_BITS, Overheads, Trace

# Profilers file more under overhead, such as loading a module or a full launch queue, which the
# program meets without them too.
OWN = re.compile(r"(?i)buffer (request|flush)|instrumentation|profiling|(chunk|tls) allocation")
# Shorter ones drown in the cost of recording each call, which no trace marks.
LEAST_NS = 100_000

Table = TypeVar("Table", bound=Columns)


def without_stalls(trace: Trace) -> Trace:
    """Afterwards `overheads` holds those that were taken out, each where it now lies."""
    marked = trace.overheads[trace.overheads.duration_ns >= LEAST_NS]
    taken = [marked[:0]]
    for process in distinct_values(marked.process).tolist():
        if len(stalls := _stalls(trace, marked[marked.process == process], process)):
            trace = _without(trace, stalls, process)
            taken.append(replace(stalls, start_ns=_earlier(stalls, stalls.start_ns)))
    return replace(trace, overheads=Overheads.concatenate(taken))


def _stalls(trace: Trace, marked: Overheads, process: int) -> Overheads:
    """The parts of these in which the GPU waits for a launch that follows them, in time order."""
    events = trace.events.where(trace.events.process == process)
    calls = trace.calls.where(trace.calls.thread >> THREAD_BITS == process)
    order = np.argsort(events.start_ns)
    end_ns = marked.start_ns + marked.duration_ns
    following = np.searchsorted(events.start_ns[order], end_ns)
    launch = lookup(calls.correlation, pick(events.correlation, pick(order, following)))
    idle_since_ns = pick(np.maximum.accumulate(events.end_ns[order]), following - 1, STILL_OPEN)
    holds = (launch != NONE) & (pick(calls.end_ns, launch) >= end_ns)
    # Where the thread is not recorded, the launch itself must have been held up.
    holds &= np.where(
        marked.thread == NONE,
        pick(calls.start_ns, launch) <= marked.start_ns,
        pick(calls.thread, launch) == marked.thread,
    )
    start_ns = np.maximum(marked.start_ns, idle_since_ns)
    stalls = replace(marked, start_ns=start_ns, duration_ns=end_ns - start_ns)
    stalls = stalls[holds & (stalls.duration_ns >= LEAST_NS)]
    stalls = stalls[np.argsort(stalls.start_ns)]
    # One may lie inside another.
    end_ns = np.maximum.accumulate(stalls.start_ns + stalls.duration_ns)
    start_ns = np.maximum(stalls.start_ns, np.append(stalls.start_ns[:1], end_ns[:-1]))
    return replace(stalls, start_ns=start_ns, duration_ns=end_ns - start_ns)[end_ns > start_ns]


def _earlier(stalls: Overheads, time_ns: Array) -> Array:
    last = np.searchsorted(stalls.start_ns, time_ns, "right") - 1
    to_come_ns = (pick(stalls.start_ns + stalls.duration_ns, last, -STILL_OPEN) - time_ns).clip(0)
    passed_ns = pick(np.cumsum(stalls.duration_ns), last, 0) - to_come_ns
    return np.where(time_ns == STILL_OPEN, time_ns, time_ns - passed_ns)


def _without(trace: Trace, stalls: Overheads, process: int) -> Trace:
    def moved(table: Table, is_own: Any, *columns: str) -> Table:
        times = {column: getattr(table, column) for column in columns}
        return replace(
            table, **{c: np.where(is_own, _earlier(stalls, ns), ns) for c, ns in times.items()}
        )

    def on_host(table: Any, *columns: str) -> Any:
        return moved(table, table.thread >> THREAD_BITS == process, *columns)

    span = "start_ns", "end_ns"
    return replace(
        trace,
        events=moved(trace.events, trace.events.process == process, *span),
        calls=on_host(trace.calls, *span),
        ranges=on_host(trace.ranges, *span),
        exchanges=on_host(trace.exchanges, *span),
        frames=on_host(trace.frames, *span),
        nodes=on_host(trace.nodes, "created_ns"),
        samples={
            gpu: _samples_outside(stalls, own) if gpu[0] == process else own
            for gpu, own in trace.samples.items()
        },
    )


def _samples_outside(stalls: Overheads, samples: Any) -> Any:
    time_ns = _earlier(stalls, samples.time_ns)
    return replace(samples, time_ns=time_ns)[~is_in(time_ns, _earlier(stalls, stalls.start_ns))]
