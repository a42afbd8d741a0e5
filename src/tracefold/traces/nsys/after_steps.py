"""Cuts off what nsys recorded after a process's `steps`, while its peers finished theirs."""

from dataclasses import replace

import numpy as np

from tracefold.core.columns import Array, is_in
from tracefold.traces.model import (
    THREAD_BITS,
    Copies,
    Exchanges,
    GpuEvents,
    HostCalls,
    Ranges,
    Trace,
    Waits,
)

AFTER_STEPS = "tracefold after steps"


def without_tail(trace: Trace) -> Trace:
    if AFTER_STEPS not in trace.range_texts:
        return trace
    marks = trace.ranges[trace.ranges.text == trace.range_texts.index(AFTER_STEPS)]
    for process, end_ns in zip(marks.thread >> THREAD_BITS, marks.start_ns, strict=True):
        trace = _cut(trace, process, end_ns)
    return trace


def _cut(trace: Trace, process: int, end_ns: int) -> Trace:
    def is_late(table: HostCalls | Ranges | Exchanges) -> Array:
        return (table.thread >> THREAD_BITS == process) & (table.start_ns >= end_ns)

    def was_asked_before(table: GpuEvents | Copies | Waits) -> Array:
        return (table.process != process) | ~is_in(table.correlation, late_calls)

    late_calls, ranges = trace.calls.correlation[is_late(trace.calls)], trace.ranges
    is_own = ranges.thread >> THREAD_BITS == process
    ends_ns = np.where(is_own, np.minimum(ranges.end_ns, end_ns), ranges.end_ns)
    return replace(
        trace,
        events=trace.events.where(was_asked_before(trace.events)),
        copies=trace.copies.where(was_asked_before(trace.copies)),
        waits=trace.waits.where(was_asked_before(trace.waits)),
        calls=trace.calls.where(~is_late(trace.calls)),
        exchanges=trace.exchanges.where(~is_late(trace.exchanges)),
        ranges=replace(ranges, end_ns=ends_ns).where(~is_late(ranges)),
    )
