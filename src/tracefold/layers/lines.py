"""Gives every step of a capture the source lines that were marked in its counted step.

Calls pair up in order, among those of one name under one range. If the two steps have not as many
of them, and they come from several lines, they get none.
"""

from dataclasses import replace

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_rows, encode, is_in, lookup, numbered, pick
from tracefold.layers.annotations import RANGE, STEP, kind_of_step, starting_with
from tracefold.layers.stacks import open_among
from tracefold.traces.model import STILL_OPEN, THREAD_BITS, Frames, Ranges, Trace

LINE = "tracefold line "
UNKNOWN = 0  # among the lines


def with_source_lines(trace: Trace) -> Trace:
    """The marks become a frame around each call of CUDA, and the recording of each graph node."""
    texts = trace.range_texts
    if LINE not in texts:
        return trace
    is_mark = starting_with(LINE, trace.ranges, texts)
    marks, ranges, calls = trace.ranges[is_mark], trace.ranges[~is_mark], trace.calls
    lines, line_of_text = encode(
        ["", *(text.removeprefix(LINE) if text.startswith(LINE) else "" for text in texts)]
    )
    marks = replace(marks, text=line_of_text[1:][marks.text])
    calls = calls[np.argsort(calls.start_ns, kind="stable")]

    # A step belongs to the whole process.
    steps = ranges[starting_with(STEP, ranges, texts)]
    of_processes = replace(steps, thread=steps.thread >> THREAD_BITS)
    step = _innermost(of_processes, calls.thread >> THREAD_BITS, calls.start_ns)
    calls, step = calls[step != NONE], step[step != NONE]
    layers = ranges[starting_with(RANGE, ranges, texts)]
    layer = pick(layers.text, _innermost(layers, calls.thread, calls.start_ns))
    is_beside = calls.thread != steps.thread[step]

    # A gradient has the line that called its module.
    called = _marked(marks, layers.thread, layers.start_ns)
    known = np.flatnonzero(called != UNKNOWN)

    def calling(layer: Array) -> Array:
        return pick(called[known], lookup(layers.text[known], layer), UNKNOWN)

    owners = _marked(marks, steps.thread[step], calls.start_ns)
    owners = _or(calling(layer), owners) * (owners != UNKNOWN)
    line = _or(_marked(marks, calls.thread, calls.start_ns), owners)

    made_ns, maker = trace.nodes.created_ns, trace.nodes.thread
    of_module = calling(pick(layers.text, _innermost(layers, maker, made_ns)))
    recorded = Frames(made_ns, made_ns + 1, maker, _or(_marked(marks, maker, made_ns), of_module))

    kind = encode(kind_of_step(texts[text]) for text in steps.text.tolist())[1]
    process = numbered(of_processes.thread)[1]
    key = distinct_rows(process[step], kind[step], is_beside, layer, calls.name)[1]
    line = _carried_over(line, step, key)
    end_ns = np.maximum(calls.end_ns, calls.start_ns + 1)
    frames = Frames.concatenate([Frames(calls.start_ns, end_ns, calls.thread, line), recorded])
    return replace(trace, ranges=ranges, frames=frames[frames.line != UNKNOWN], frame_lines=lines)


def _or(line: Array, other: Array) -> Array:
    return np.where(line == UNKNOWN, other, line)


def _innermost(ranges: Ranges, thread: Array, time_ns: Array) -> Array:
    every = np.ones(len(ranges), bool)
    return open_among(ranges, every, thread, time_ns).innermost(every)


def _marked(marks: Ranges, thread: Array, time_ns: Array) -> Array:
    marks = marks[np.lexsort((marks.start_ns, marks.thread))]
    is_last = np.append(marks.thread[1:] != marks.thread[:-1], True)
    spans = replace(marks, end_ns=np.where(is_last, STILL_OPEN, np.roll(marks.start_ns, -1)))
    spans = spans[spans.text != UNKNOWN]
    return pick(spans.text, _innermost(spans, thread, time_ns), UNKNOWN)


def _carried_over(line: Array, step: Array, key: Array) -> Array:
    """Per call, in order of time."""
    group = distinct_rows(step, key)[1]
    order, count = np.argsort(group, kind="stable"), np.bincount(group)
    turn = np.empty_like(group)
    turn[order] = np.arange(len(group)) - (np.cumsum(count) - count)[group[order]]
    place = distinct_rows(key, count[group], turn)[1]
    counted = np.flatnonzero(is_in(step, step[line != UNKNOWN]))
    by_place, by_key = (
        pick(line[counted], lookup(each[counted], each), UNKNOWN) for each in (place, key)
    )
    has_several = is_in(key, key[counted][line[counted] != by_key[counted]])
    return np.where(has_several, by_place, by_key)
