"""Findings on torch.compile's graph breaks and recompilations, as a capture wrote them down."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import numpy as np

from tracefold.core.columns import NONE, pick
from tracefold.core.findings import Finding, counted, duration
from tracefold.layers.annotations import starting_with
from tracefold.layers.stacks import open_among
from tracefold.rank.folded import MOST_NAMED, Folded

COMPILATION = "tracefold compilation "
CALL, GRAPH = "tracefold compiled call", "tracefold compiled graph"


class Compilation(msgspec.Struct):
    """What scripts/capture/tracefold_auto/compilations.py writes."""

    kind: str
    line: str
    reason: str
    seconds: float = 0
    step: int = 0
    is_traced: bool = False
    gave_up: bool = False


def graph_breaks(folded: Folded) -> Iterator[Finding]:
    if not (breaks := _of_kind(folded, "break")):
        return
    places = "; ".join(f"{each.line} ({each.reason})" for each in breaks[:MOST_NAMED])
    more = f"; and {len(breaks) - MOST_NAMED} more" * (len(breaks) > MOST_NAMED)
    yield Finding(
        "graph_breaks",
        "info",
        f"torch.compile breaks its graph at {counted(len(breaks), 'line')}: {places}{more}."
        f"{_cost_of_breaks(folded)} Move such lines out of the compiled code.",
    )


def recompilations(folded: Folded) -> Iterator[Finding]:
    by_line = defaultdict(list)
    for each in _of_kind(folded, "recompilation"):
        # Within the first step, that is the price of compiling at all.
        if each.step or each.gave_up:
            by_line[each.line].append(each)
    costliest = sorted(by_line.values(), key=lambda own: -sum(each.seconds for each in own))
    for own in costliest[:MOST_NAMED]:
        last, took_us = own[-1], 1e6 * sum(each.seconds for each in own)
        gave_up = any(each.gave_up for each in own)
        yield Finding(
            "recompilations",
            "warning" if gave_up or last.is_traced else "info",
            f"torch.compile compiled {last.line} again, {counted(len(own), 'time')} up to step "
            f"{last.step}, which took {duration(took_us)}."
            + f" The last cause was: {last.reason}." * bool(last.reason)
            + " It then reached its limit, and runs new cases uncompiled." * gave_up
            + " Pad what varies, or mark it with torch._dynamo.mark_dynamic."
            * ("size mismatch" in last.reason),
            case=last.line,
        )


def _of_kind(folded: Folded, kind: str) -> list[Compilation]:
    ranges, texts, found = folded.rank.unit.ranges, folded.rank.trace.range_texts, []
    marks = ranges[starting_with(COMPILATION, ranges, texts)]
    for text in marks.text[np.argsort(marks.start_ns)].tolist():
        with suppress(msgspec.DecodeError):
            found.append(msgspec.json.decode(texts[text][len(COMPILATION) :], type=Compilation))
    return [each for each in found if each.kind == kind]


def _cost_of_breaks(folded: Folded) -> str:
    """Within calls of compiled code: the kernels of no graph, and the gaps that no graph holds."""
    rank, chosen = folded.rank, np.flatnonzero(folded.tabulated)
    chosen = chosen[np.argsort(rank.unit.events.start_ns[chosen], kind="stable")]
    ranges, events, origins = rank.unit.ranges, rank.unit.events[chosen], rank.unit.origins[chosen]
    kinds = [starting_with(text, ranges, rank.trace.range_texts) for text in (CALL, GRAPH)]
    call, graph = (
        open_among(ranges, kind, origins.launch_thread, origins.launch_ns).innermost(kind)
        for kind in kinds
    )
    if (call == NONE).all() or (graph == NONE).all():
        return ""
    is_eager = (call != NONE) & (graph == NONE) & ~origins.in_graph
    before = np.arange(len(chosen)) - 1
    is_between = (call != NONE) & (call == pick(call, before))
    is_between &= is_eager | (graph != pick(graph, before))
    idle_ns = (events.start_ns - pick(np.maximum.accumulate(events.end_ns), before)).clip(0)
    per_step = 1000 * len(np.unique(rank.places.step[chosen]))
    eager_us = (events.end_ns - events.start_ns)[is_eager].sum() / per_step
    return (
        f" Between the graphs, the GPU waits {duration(idle_ns[is_between].sum() / per_step)} "
        f"a step, and runs uncompiled kernels for {duration(eager_us)}."
    )


FINDERS = [graph_breaks, recompilations]
