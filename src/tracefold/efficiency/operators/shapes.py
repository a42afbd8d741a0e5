"""Finds the operator that launched each event, in `emit_nvtx` ranges and PyTorch profiles."""

import re
from functools import partial

import msgspec
import numpy as np

from tracefold.core.columns import NONE, Array, distinct_rows, encode, pick
from tracefold.efficiency.formulas.custom import FORWARD
from tracefold.efficiency.formulas.lookup import Tier, short_name, tier_of
from tracefold.efficiency.operators.calls import Operator
from tracefold.efficiency.operators.functions import tie_passes
from tracefold.layers.autograd import EVALUATE, IN_TEXT, NUMBER
from tracefold.layers.stacks import Stacks
from tracefold.traces.model import Ranges, Role, Trace

_SIZES = re.compile(r", sizes = (\[[][\d, ]*\])")
_EMPTY = msgspec.Raw(b"")


class _Recorded(msgspec.Struct):
    sizes: msgspec.Raw = msgspec.field(default=_EMPTY, name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=_EMPTY, name="Input type")
    values: msgspec.Raw = msgspec.field(default=_EMPTY, name="Concrete Inputs")
    strides: msgspec.Raw = msgspec.field(default=_EMPTY, name="Input Strides")


def operators_by_shapes(
    trace: Trace, ranges: Ranges, stacks: Stacks
) -> tuple[list[Operator], Array, Array]:
    """The distinct operators, each moment's among them, and the range of its call, or NONE.

    Operators nest (linear, matmul, mm), so one is picked: the outermost of the highest tier.
    """
    names = [text.partition(", ")[0] for text in trace.range_texts]
    tier_of_text = np.array([tier_of(name) for name in names], np.int8)
    shaped = np.array([", sizes = " in text for text in trace.range_texts], bool)
    shaped &= (tier_of_text > Tier.CUSTOM) | np.array(["::" in name for name in names], bool)
    is_operator = (ranges.role == Role.OPERATOR) | shaped[ranges.text]
    tier = np.append(np.where(is_operator, tier_of_text[ranges.text], 0), 0)

    rows, row = np.unique(stacks.of, return_inverse=True)
    levels = np.hstack([stacks.ranges[rows], np.full((len(rows), 1), NONE)])
    tier[_called_again(trace, ranges, levels, tier, encode(names)[1])] = Tier.BUILT_IN
    of_row = levels[np.arange(len(rows)), tier[levels].argmax(axis=1)]
    of_row = np.where(tier[of_row] > 0, of_row, NONE)
    used, example, place = np.unique(of_row, return_index=True, return_inverse=True)
    first, alike = distinct_rows(pick(ranges.text, used), pick(ranges.payload, used))
    distinct = [_operator(trace, ranges, index) for index in used[first].tolist()]
    found = [distinct[at] for at in alike.tolist()]
    if len(experts := np.flatnonzero(tier[used] == Tier.EXPERTS)):
        for at, inner in zip(experts, _inner_sizes(trace, ranges, used[experts]), strict=True):
            found[at] = msgspec.structs.replace(found[at], told=inner)
    tie_passes(trace, ranges, names, used, found, partial(_operator, trace, ranges))
    products = np.flatnonzero(tier[used] >= Tier.EXPERTS).tolist()
    _mark_recomputed(trace, ranges, found, {at: levels[example[at]] for at in products})
    operators, code = encode(found)
    return operators, code[place][row], of_row[row].astype(np.int64)


def _called_again(trace: Trace, ranges: Ranges, levels: Array, tier: Array, name: Array) -> Array:
    """The calls that repeat inside themselves with other tensors, which are then the true ones:
    on this rank's part of a DTensor, or on what autocast has converted."""
    of_level = np.where(tier[levels] >= Tier.LIGHT, pick(name[ranges.text], levels), NONE)
    outer = [np.zeros(0, np.int64)]

    def tensors(index: int) -> tuple[str, str]:
        operator = _operator(trace, ranges, index)
        return operator.sizes.partition("]")[0], operator.types

    for depth in np.flatnonzero((of_level != NONE).any(axis=0)).tolist():
        again = of_level[:, depth + 1 :] == of_level[:, depth, None]
        rows = np.flatnonzero(again.any(axis=1) & (of_level[:, depth] != NONE))
        inner = levels[rows, depth + 1 + again[rows].argmax(axis=1)] if len(rows) else rows
        for row, index in zip(rows.tolist(), inner.tolist(), strict=True):
            if tensors(levels[row, depth]) != tensors(index):
                above = levels[row, : depth + 1]
                outer.append(above[tier[above] == tier[index]])
    return np.concatenate(outer)


def _operator(trace: Trace, ranges: Ranges, index: int) -> Operator:
    if index == NONE:
        return Operator()
    text, payload = trace.range_texts[ranges.text[index]], ranges.payload[index]
    name = text.partition(", ")[0]
    if sizes := _SIZES.search(text):
        return Operator(name, sizes[1])
    try:
        recorded = msgspec.json.decode(
            trace.payloads[payload] if payload != NONE else "{}", type=_Recorded
        )
    except msgspec.DecodeError:
        return Operator(name)
    dims, types, values, strides = (bytes(r).decode() for r in msgspec.structs.astuple(recorded))
    return Operator(name, dims, types, values, strides)


def _inner_sizes(trace: Trace, ranges: Ranges, outer: Array) -> list[str]:
    """The sizes that the operators inside each of these are given, as a JSON list."""
    order = np.argsort(ranges.start_ns, kind="stable")
    edges = np.searchsorted(ranges.start_ns[order], [ranges.start_ns[outer], ranges.end_ns[outer]])
    texts = []
    for index, first, last in zip(outer.tolist(), *edges.tolist(), strict=True):
        inside = order[first:last][ranges.thread[order[first:last]] == ranges.thread[index]]
        sizes = dict.fromkeys(_operator(trace, ranges, each).sizes for each in inside.tolist())
        texts.append(f"[{','.join(filter(None, sizes))}]")
    return texts


def _mark_recomputed(
    trace: Trace, ranges: Ranges, operators: list[Operator], stacks: dict[int, Array]
) -> None:
    """A product is recomputed if a backward node repeats a call of the forward pass.

    A gradient's own product may look the same, but autograd does not track it, and so gives it no
    sequence number. Compiled code has none at all: there only `bmm` is in doubt, by its strides.
    """
    texts, payloads = trace.range_texts, trace.payloads
    is_node = np.array([text.startswith(EVALUATE) for text in texts], bool)[ranges.text]
    is_node = np.append(is_node, False)  # for NONE

    def is_tracked(index: int) -> bool:
        text, payload = texts[ranges.text[index]], ranges.payload[index]
        numbered = IN_TEXT.search(text) or (payload != NONE and NUMBER.search(payloads[payload]))
        return text.startswith("aten::") and bool(numbered)

    nodes = {at: is_node[stack].nonzero()[0] for at, stack in stacks.items()}
    forward = {operators[at] for at in stacks if not len(nodes[at])}
    for at, stack in stacks.items():
        if len(nodes[at]) and operators[at].name in FORWARD:
            operators[at] = msgspec.structs.replace(operators[at], recomputed=True)
        elif len(nodes[at]) and (operator := operators[at]) in forward:
            node, *below = (each for each in stack[nodes[at][-1] :].tolist() if each != NONE)
            is_compiled = "CompiledFunctionBackward" in texts[ranges.text[node]]
            is_sure = is_compiled and operator.strides and short_name(operator.name) != "bmm"
            if is_sure or any(map(is_tracked, below)):
                operators[at] = msgspec.structs.replace(operator, recomputed=True)
