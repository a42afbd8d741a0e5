"""What launched each row of a rank's table: its operator, with the arguments, and its function."""

import json
from contextlib import suppress

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_rows, encode, lookup, pick
from tracefold.core.dtypes import ELEMENT_BYTES, known_dtype
from tracefold.efficiency.operators.calls import Evidence, Operator, Work
from tracefold.efficiency.operators.gather import OperatorCalls
from tracefold.layers.annotations import FUSED, starting_with
from tracefold.layers.sources import sources_at
from tracefold.layers.stacks import Stacks
from tracefold.rank.attribute import Attributed
from tracefold.rank.summary import Caller
from tracefold.traces.model import Role

_NO_TENSORS = ("", "Scalar", "ScalarList", "TensorList", "GenericList", "None")
_SPELLINGS = {"long int": "int64", "long": "int64", "int": "int32", "unsigned char": "uint8"}


def callers_of(
    rank: Attributed, event: Array, launched: OperatorCalls | None
) -> tuple[list[Caller], Array]:
    """The distinct callers of these events, and each one's."""
    operators, evidence = [Operator()], [Evidence()]
    operator = told = np.full(len(event), NONE)
    if launched:
        at, of_call = lookup(launched.events, event), _main_of(launched)
        operators, evidence = [*launched.operators, *operators], [*launched.evidence, *evidence]
        operator = pick(launched.operator, at)
        told = pick(launched.told[of_call], pick(launched.call, at))
    elif (rank.unit.ranges.role == Role.OPERATOR).any():  # recorded without their shapes
        from tracefold.efficiency.operators.shapes import operators_by_shapes  # slow to import

        stacks = Stacks(rank.stacks.ranges, rank.stacks.of[event])
        operators, operator, _ = operators_by_shapes(rank.trace, rank.unit.ranges, stacks)
    lines, line = [*rank.trace.frame_lines, ""], _sources(rank, event)
    texts, fused = [*rank.trace.range_texts, ""], _fused(rank, event)
    first, case = distinct_rows(operator, told, line, fused)
    cases = np.column_stack([each[first] for each in (operator, told, line, fused)]).tolist()
    callers, code = encode(
        _caller(operators[o], evidence[e], lines[s], texts[f].removeprefix(FUSED))
        for o, e, s, f in cases
    )
    return callers, code[case]


def work_of(event: Array, workload: Array, launched: OperatorCalls | None, work: Work) -> Array:
    """For each event, the entry of `work.calls` that holds its time, or NONE."""
    if not launched:
        return np.full(len(event), NONE)
    index = {(c.workload, c.layer, c.operator, c.evidence): i for i, c in enumerate(work.calls)}
    at = lookup(launched.events, event)
    call = _main_of(launched)[launched.call[at]]
    main = launched.main[call]
    keys = [workload, launched.layer[main], launched.operator[main], launched.told[call]]
    found = [index.get(key, NONE) for key in zip(*(c.tolist() for c in keys), strict=True)]
    return np.where(at == NONE, NONE, np.array(found, np.int64))


def _main_of(launched: OperatorCalls) -> Array:
    """Per call, its place in `main`."""
    return np.argsort(launched.call[launched.main])


def _fused(rank: Attributed, event: Array) -> Array:
    ranges, stacks = rank.unit.ranges, Stacks(rank.stacks.ranges, rank.stacks.of[event])
    return pick(ranges.text, stacks.innermost(starting_with(FUSED, ranges, rank.trace.range_texts)))


def _sources(rank: Attributed, event: Array) -> Array:
    """A gradient has that of its forward operator."""
    if not len(rank.trace.frames):
        return np.full(len(event), NONE)
    origins, ranges = rank.unit.origins[event], rank.unit.ranges
    thread, time_ns = origins.launch_thread, origins.launch_ns
    if backward := rank.naming.backward:
        stacks = Stacks(rank.stacks.ranges, rank.stacks.of[event])
        maker = pick(backward.nodes.maker, stacks.innermost(backward.nodes.is_node))
        thread = np.where(maker == NONE, thread, ranges.thread[maker])
        time_ns = np.where(maker == NONE, time_ns, ranges.start_ns[maker])
    owner = np.where(rank.on_side_thread[event], thread, rank.steps.owner[rank.places.step[event]])
    line = sources_at(rank.trace, thread, time_ns, owner)
    if (origins.recorded_thread == NONE).all():
        return line
    thread = origins.recorded_thread
    recorded = sources_at(rank.trace, thread, origins.recorded_ns, thread)
    return np.where(recorded == NONE, line, recorded)


def _caller(operator: Operator, evidence: Evidence, source: str, modules: str) -> Caller:
    if not operator.name:
        return Caller(source=source, modules=modules)
    shapes, types = "", []
    with suppress(ValueError, TypeError):  # Arguments are as a profiler wrote them.
        shapes = json.dumps(json.loads(operator.sizes)) if operator.sizes else ""
        types = [t for t in map(str, json.loads(operator.types or "[]")) if t not in _NO_TENSORS]
        if operator.counts:
            types = [str(dict(json.loads(operator.counts)).get("dtype", ""))]
    # An index or a mask may come first.
    dtype = next(filter(None, map(known_dtype, types)), None)
    if not types and evidence.dtype in ELEMENT_BYTES:
        dtype = evidence.dtype
    if (dtype, evidence.dtype) == ("fp32", "tf32"):
        dtype = "tf32"
    other = "".join(types[:1]).lower().removeprefix("torch.").removeprefix("c10::")
    return Caller(operator.name, shapes, dtype or _SPELLINGS.get(other, other), source, modules)
