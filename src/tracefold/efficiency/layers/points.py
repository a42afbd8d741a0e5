"""A rank's calls as points: one per layer and product, and one for the rest of each layer."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache

from tracefold.core.columns import Array, codes_in
from tracefold.core.findings import path_text
from tracefold.efficiency.formulas.arguments import Cost
from tracefold.efficiency.operators.calls import (
    UNCOUNTED,
    Calls,
    Evidence,
    Operator,
    Work,
)
from tracefold.efficiency.operators.cost import cost_of
from tracefold.efficiency.roofline.points import Point, join_notes
from tracefold.efficiency.roofline.roofs import Assumed, RoofOptions

_NAMED_OPERATORS = 6

CostOf = Callable[[Operator, Evidence, Assumed, str | None, str | None], tuple[str, Cost]]


@dataclass
class _Sum:
    first: Cost
    source: str
    flops: float = 0
    bytes: float = 0
    calls: float = 0
    time_us: float = 0
    time_by_name: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    time_by_note: defaultdict[tuple[str, str], float] = field(
        default_factory=lambda: defaultdict(float)
    )
    time_by_kernel: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    dtypes: set[str | None] = field(default_factory=set)


def remembered_costs() -> CostOf:
    """Ranks mostly run the same operators."""
    return cache(cost_of)


def costed(work: Work, options: RoofOptions, costs: CostOf) -> Iterator[tuple[Calls, str, Cost]]:
    """With the operator's short name, and the cost of one call."""
    half = only_half(work.evidence)
    assumed = [assumed_for(layer, options) for layer in work.layers]
    for calls in work.calls:
        operator, evidence = work.operators[calls.operator], work.evidence[calls.evidence]
        yield calls, *costs(operator, evidence, assumed[calls.layer], options.dtype, half)


def layer_points(
    work: Work, workloads: Sequence[str], options: RoofOptions, costs: CostOf = cost_of
) -> tuple[list[Point], Array]:
    """Work, traffic and time are per step. Every kernel but communication is in one point.

    Also the point of each of the work's calls. Points are numbered within their workload.
    """
    default_source = "counted" if any(map(_is_counted, work.operators)) else "shapes"
    sums: dict[tuple[int, int, object], _Sum] = {}
    keys = []
    for calls, name, cost in costed(work, options, costs):
        operator = work.operators[calls.operator]
        # Outside every range there is no layer to gather light operators in.
        apart = name if cost.shape or not work.layers[calls.layer] else ""
        variant = (cost.shape, cost.flops, cost.dtype) if cost.shape else None
        key = (cost.kind, cost.bytes is None, apart, variant)
        source = "shapes" if operator.name and not _is_counted(operator) else default_source
        keys.append((calls.workload, calls.layer, key))
        total = sums.setdefault(keys[-1], _Sum(cost, source))
        total.flops += (cost.flops or 0) * calls.calls
        total.bytes += (cost.bytes or 0) * calls.calls
        total.calls += calls.calls if name else 0
        total.time_us += calls.time_us
        total.time_by_name[name] += calls.time_us
        total.time_by_note[name if cost.kind == UNCOUNTED else "", cost.note] += calls.time_us
        for label, share in calls.kernels.items():
            total.time_by_kernel[label] += share * calls.time_us
        total.dtypes.add(cost.dtype)
    in_layer = Counter(key[:2] for key in sums)
    points, number, counts = [], {}, Counter[int]()
    for place, total in sums.items():
        workload, layer, _ = place
        alone = in_layer[workload, layer] == 1
        points.append(_point(total, workloads[workload], work.layers[layer], alone))
        number[place] = points[-1].extra["point"] = counts[workload]
        counts[workload] += 1
    return points, codes_in(number, keys)


def _is_counted(operator: Operator) -> bool:
    return bool(operator.counts or operator.written)


def only_half(evidence: Iterable[Evidence]) -> str | None:
    halves = {found.dtype for found in evidence} & {"fp16", "bf16"}
    return halves.pop() if len(halves) == 1 else None


def assumed_for(layer: tuple[str, ...], options: RoofOptions) -> Assumed:
    """What the user says of the layer's ranges. An inner range's word counts over an outer's."""
    result = Assumed()
    for given in (options.assume[name] for name in layer if name in options.assume):
        said = {
            f.name: value for f in fields(given) if (value := getattr(given, f.name)) is not None
        }
        result = replace(result, **said)
    return result


def _longest_first(times: dict[str, float]) -> list[str]:
    return sorted(filter(None, times), key=lambda text: -times[text])


def _kernels(total: _Sum) -> str:
    """As `torchMul 60%, torchAdd 40%`."""
    labels, time_us = _longest_first(total.time_by_kernel), total.time_us
    if not labels[1:] or not time_us:
        return "".join(labels[:1])
    shares = {each: total.time_by_kernel[each] / time_us for each in labels[:_NAMED_OPERATORS]}
    listed = [f"{each} {share:.0%}" for each, share in shares.items() if share >= 0.005]
    return ", ".join(listed + ["…"] * (len(listed) < len(labels)))


def label_of(layer: tuple[str, ...], part: str) -> str:
    return f"{layer[-1]}: {part}" if part else layer[-1]


def _point(total: _Sum, workload: str, layer: tuple[str, ...], alone: bool) -> Point:
    cost = total.first
    names = _longest_first(total.time_by_name)
    listed = ", ".join(names[:_NAMED_OPERATORS]) + (", …" if len(names) > _NAMED_OPERATORS else "")
    operation = f"{listed} {cost.shape}".strip()
    brief = {"attention": "attention", UNCOUNTED: UNCOUNTED}.get(cost.kind, operation)
    if cost.kind == "light" and len(names) > 1:
        brief = "elementwise"
    part = brief if layer and not alone else ""
    notes = sorted(filter(any, total.time_by_note), key=lambda note: -total.time_by_note[note])
    return Point(
        label_of(layer, part) if layer else operation or UNCOUNTED,
        None if cost.flops is None else round(total.flops),
        None if cost.bytes is None else round(total.bytes),
        total.time_us,
        total.source,
        dtype=cost.dtype if len(total.dtypes) == 1 else None,
        series=workload,
        nominal=cost.kind == "light",
        status="ok" if cost.bytes is not None else "unknown",
        note=join_notes(*(": ".join(filter(None, each)) for each in notes[:_NAMED_OPERATORS])),
        layer=layer,
        part=part,
        uncounted=notes[0] if notes else ("", ""),
        extra={
            "problem": workload,
            "path": path_text(layer),
            "kind": cost.kind,
            "operation": operation,
            "calls": round(total.calls, 6) if total.calls % 1 else int(total.calls) or None,
            "kernels": _kernels(total),
        },
    )
