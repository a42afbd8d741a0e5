"""Reads the ranges of CUDA graphs that a capture kept from before nsys started.

They go back to when they were open, before time 0, where nsys has the making of each graph's nodes.
"""

from collections import defaultdict

import msgspec
import numpy as np

from tracefold.core.columns import NONE, Array, encode, is_in, slices_of
from tracefold.traces.launches import GRAPH_BITS
from tracefold.traces.model import THREAD_BITS, GraphNodes, Ranges, Role

TAPE = "tracefold tape "
VERSION = 1
# Two clocks that agree less well over a recording were not read at the same two moments.
CLOCK_ERROR_NS, CLOCK_DRIFT = 20_000, 1e-3


class _Tape(msgspec.Struct):
    """What scripts/capture/tracefold_auto/tape.py writes."""

    version: int
    clocks: list[tuple[int, list[tuple[int, int]]]]  # a graph's number, the times around its nodes
    events: list[tuple[str, int, int, int | None]]  # text, thread, start, end


def with_taped_ranges(
    ranges: Ranges, texts: list[str], nodes: GraphNodes
) -> tuple[Ranges, list[str]]:
    is_tape = np.array([text.startswith(TAPE) for text in texts], bool)
    if not is_tape.any():
        return ranges, texts
    marks, pieces = ranges[is_tape[ranges.text]], defaultdict(list)
    marks = marks[np.argsort(marks.start_ns, kind="stable")]
    for thread, text in zip(marks.thread.tolist(), marks.text.tolist(), strict=True):
        number, _, piece = texts[text].removeprefix(TAPE).partition(" ")
        pieces[thread >> THREAD_BITS, number].append(piece[:-1])
    tables = [ranges[~is_tape[ranges.text]]]
    names = [TAPE if own else text for text, own in zip(texts, is_tape, strict=True)]
    clocks = {p: _clock_graphs(nodes[nodes.thread >> THREAD_BITS == p]) for p, _ in pieces}
    for (process, _), own in pieces.items():
        try:
            tape = msgspec.json.decode("".join(own), type=_Tape)
            tables.append(_ranges(tape, clocks[process], process, names))
        except (ValueError, IndexError, OverflowError, msgspec.DecodeError):
            continue  # The graph stays without ranges, and a finding says so.
    distinct, code = encode(names)
    joined = Ranges.concatenate(tables)
    joined.text[:] = code[joined.text]
    return joined, distinct


def _clock_graphs(nodes: GraphNodes) -> list[Array]:
    """The times of the nodes of each graph that was never instantiated, in order."""
    is_clone = nodes.original != 0
    used = np.append(nodes.node[is_clone], nodes.original[is_clone]) >> GRAPH_BITS
    nodes = nodes[~is_in(nodes.node >> GRAPH_BITS, used)]
    nodes = nodes[np.argsort(nodes.node)]
    return [nodes.created_ns[own] for own in slices_of(nodes.node >> GRAPH_BITS)]


def _ranges(tape: _Tape, graphs: list[Array], process: int, names: list[str]) -> Ranges:
    """Appends to `names`."""
    if tape.version > VERSION:
        raise ValueError("from a newer tracefold")
    taped_ns, traced_ns = [], []
    for number, around_ns in tape.clocks:
        made_ns = [each for each in graphs if len(each) == len(around_ns)][number]
        tightest = np.ptp(around_ns, axis=1).argmin()
        taped_ns.append(sum(around_ns[tightest]) // 2)
        traced_ns.append(int(made_ns[tightest]))
    (first_ns, last_ns), span_ns = taped_ns, traced_ns[1] - traced_ns[0]
    if abs(last_ns - first_ns - span_ns) > CLOCK_ERROR_NS + CLOCK_DRIFT * span_ns:
        raise ValueError("these are other graphs")
    rows = [(start, end or start, thread, end is None) for _, thread, start, end in tape.events]
    start_ns, end_ns, thread, is_mark = np.array(rows, np.int64).reshape(-1, 4).T
    start_ns, end_ns = (
        np.rint((each - first_ns) * (span_ns / (last_ns - first_ns))).astype(np.int64)
        + traced_ns[0]
        for each in (start_ns, end_ns)
    )
    thread = process << THREAD_BITS | thread % (1 << THREAD_BITS)
    text = len(names) + np.arange(len(rows))
    names += [event[0] for event in tape.events]
    role = np.where(is_mark, Role.MARK, Role.RANGE)
    return Ranges(start_ns, end_ns, thread, role, text, np.full(len(rows), NONE))
