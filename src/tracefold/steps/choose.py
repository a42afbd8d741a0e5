"""Chooses a trace's steps: those that it is told, or else the proposal with the best score."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_values, is_in, pick
from tracefold.core.errors import InputError
from tracefold.core.settings import Settings
from tracefold.layers.annotations import as_shown, kind_of_step
from tracefold.layers.names import titles_of
from tracefold.steps.edges import edges_in
from tracefold.steps.evidence import RangeEvidence
from tracefold.steps.keep import Warmup
from tracefold.steps.labels import Kind, annotated, by_groups, labelled
from tracefold.steps.loops import cut, loop_before
from tracefold.steps.markers import STEP_MARKER
from tracefold.steps.proposals import SAME_LOOP, Proposal, Source, from_launches
from tracefold.steps.ranges import outermost, step_of, steps_among
from tracefold.steps.score import best_of
from tracefold.steps.sequence import PASS_KERNELS
from tracefold.traces.model import STILL_OPEN, Ranges, Role

# The likes of `290 to 300` and `3/100`.
SPAN = re.compile(r"(?<=\d) ?(?:to|of|/) ?\d+")


@dataclass(frozen=True)
class Chosen:
    found_by: str
    steps: Ranges  # by start. Where `text` is NONE, no range of the trace is the step
    kinds: list[Kind]
    is_step_range: Array  # per range of the trace
    warmup: tuple[int, Warmup] = (0, Warmup.NAMED)  # how many first steps are, and why


def choose_steps(trace: RangeEvidence, settings: Settings) -> Chosen:
    marked = trace.is_shown & trace.where([bool(STEP_MARKER.match(text)) for text in trace.texts])
    if settings.step is not None:
        chosen = _by_pattern(trace, re.compile(settings.step))
    elif marked.any():
        own = steps_among(trace.ranges, np.flatnonzero(marked), trace.work)
        chosen = _of_ranges(trace, "markers", own, list(map(Kind, trace.of(own, trace.texts))))
    else:
        chosen = _by_labels(trace) or _by_score(trace)
    return replace(chosen, is_step_range=chosen.is_step_range | marked)


def _of_ranges(trace: RangeEvidence, found_by: str, own: Array, kinds: list[Kind]) -> Chosen:
    return Chosen(found_by, trace.ranges[own], kinds, is_in(np.arange(len(trace.ranges)), own))


def _titles(trace: RangeEvidence, own: Array) -> list[str]:
    return titles_of([SPAN.sub("", name) for name in trace.of(own, trace.names)])


def _holding_work(trace: RangeEvidence, candidates: Array) -> Array:
    own = steps_among(trace.ranges, np.flatnonzero(candidates), trace.work)
    step = step_of(trace.ranges[own], trace.work)
    return own[distinct_values(step[step != NONE])]


def _by_pattern(trace: RangeEvidence, pattern: re.Pattern[str]) -> Chosen:
    shown = [as_shown(text) for text in trace.texts]
    matches = trace.where([bool(pattern.search(text)) for text in shown])
    matches &= trace.is_shown | (trace.ranges.role == Role.MODULE)
    if not len(_holding_work(trace, matches)):
        counts = Counter(trace.of(trace.is_shown, trace.names))
        frequent = ", ".join(repr(name) for name, _ in counts.most_common(8)) or "none"
        raise InputError(
            f"no range that holds GPU work matches the step pattern {pattern.pattern!r}. "
            f"Frequent ranges: {frequent}."
        )
    own = steps_among(trace.ranges, np.flatnonzero(matches), trace.work)
    kinds = by_groups(pattern, trace.of(own, shown), _titles(trace, own))
    return _of_ranges(trace, "step setting", own, kinds)


def _by_labels(trace: RangeEvidence) -> Chosen | None:
    used = distinct_values(trace.ranges.text[trace.is_shown]).tolist()
    kinds = {text: kind for text in used if (kind := labelled(trace.texts[text], trace.labels))}
    is_label = trace.is_shown & is_in(trace.ranges.text, list(kinds))
    if not kinds or not len(own := _holding_work(trace, is_label)):
        return None
    steps = trace.ranges[own]
    if len(distinct_values(steps.thread)) == 1:
        steps = _with_tails(trace, _with_unlabelled(trace, steps))
    texts = steps.text.tolist()
    titles = titles_of(["unlabelled" if text == NONE else trace.names[text] for text in texts])
    of_steps = [kinds.get(text) or Kind(title) for text, title in zip(texts, titles, strict=True)]
    is_label |= is_in(trace.ranges.text, steps.text) | trace.named("step")
    return Chosen("labels", steps, of_steps, is_label)


def _with_unlabelled(trace: RangeEvidence, steps: Ranges) -> Ranges:
    """A pass through a model between labelled steps, such as a draft model's, is a step too."""
    heavy_ns = trace.launches.launch_ns[trace.launches.is_heavy]
    since_ns = np.append(-STILL_OPEN, steps.end_ns[:-1])
    first, last = np.searchsorted(heavy_ns, [since_ns, steps.start_ns])
    is_pass = last - first >= PASS_KERNELS
    is_pass[0] &= (last - first)[0] in (last - first)[1:]  # Otherwise it is set-up.
    if not is_pass.any() or not (trace.launches.weight[trace.launches.is_heavy] == 1).all():
        return steps
    found = _made(trace, heavy_ns[first[is_pass]], heavy_ns[last[is_pass] - 1] + 1)
    ranges = trace.ranges
    gap = np.searchsorted(steps.start_ns, ranges.start_ns, "right")
    is_between = trace.is_own & (ranges.end_ns <= pick(steps.start_ns, gap.clip(max=len(steps))))
    is_between &= (ranges.start_ns >= pick(since_ns, gap)) & (ranges.thread == steps.thread[0])
    own = ranges[outermost(ranges, np.flatnonzero(is_between))]
    around = np.searchsorted(own.start_ns, found.start_ns, "right") - 1
    is_named = pick(own.end_ns, around) >= found.end_ns
    steps = Ranges.concatenate([steps, own[around[is_named]], found[~is_named]])
    return steps[np.argsort(steps.start_ns, kind="stable")]


def _with_tails(trace: RangeEvidence, steps: Ranges) -> Ranges:
    """A server labels a step's forward pass. Its sampling follows, and its input comes before."""
    times_ns = trace.launches.launch_ns
    starts, stops = np.searchsorted(times_ns, [steps.start_ns, steps.end_ns])
    ends = stops[:-1].clip(max=starts[1:])
    edges = edges_in(trace.launches, ends, starts[1:], starts[1:] - ends)
    edges_ns = np.minimum(np.append(times_ns, STILL_OPEN)[edges], steps.start_ns[1:])
    last = stops[-1] + int(np.median(edges - ends) if len(edges) else 0)
    ends_ns = np.append(edges_ns, times_ns[:last].max(initial=0) + 1)
    start_ns = np.append(steps.start_ns[0], edges_ns)
    return replace(steps, start_ns=start_ns, end_ns=np.maximum(ends_ns, steps.end_ns))


def _by_score(trace: RangeEvidence) -> Chosen:
    of_ranges = list(trace.proposals())
    best = best_of([*of_ranges, *from_launches(trace.launches)])
    none = _of_ranges(trace, "none", np.empty(0, np.int64), [])
    if best is None:
        return none
    if best.ranges is not None:
        chosen = _as_proposed(trace, best)
        updates, has_backward = trace.launches.updates, best.template.is_backward.any()
        updates_last = len(updates) == 1 and updates[0] >= best.starts[-1] > best.starts[0]
        if best.source == Source.PROFILER and has_backward and updates_last:  # micro-batches
            return _joined(trace, best, np.array([[0, best.stops[-1]]])) or chosen
        if best.is_declared:
            return chosen
        if not len(before := loop_before(best, best.starts[0])):
            return chosen
        more = _of_launches(trace, before)
        both = Ranges.concatenate([more.steps, chosen.steps])
        return replace(chosen, steps=both, kinds=more.kinds + chosen.kinds)
    steps = cut(best)
    if best.source == Source.PERIOD and len(steps) < 2:
        return none
    declared = [each for each in of_ranges if each.is_declared and len(each.starts) > len(steps)]
    for finer in declared:
        if joined := _joined(trace, finer, steps):
            return joined
    return _of_launches(trace, steps)


def _as_proposed(trace: RangeEvidence, proposal: Proposal) -> Chosen:
    assert proposal.ranges is not None
    own = proposal.ranges
    if proposal.source == Source.CAPTURE:
        kinds = [annotated(kind_of_step(text)) for text in trace.of(own, trace.texts)]
        return _of_ranges(trace, "annotation", own, kinds)
    return _of_ranges(trace, "repetition", own, list(map(Kind, _titles(trace, own))))


def _joined(trace: RangeEvidence, finer: Proposal, steps: Array) -> Chosen | None:
    """Where ranges mark each micro-batch or each call of the model, several make a step."""
    chosen, times_ns = _as_proposed(trace, finer), trace.launches.launch_ns
    own = chosen.steps
    starts, stops = np.searchsorted(times_ns, [own.start_ns, own.end_ns])
    first, last = np.searchsorted((starts + stops) // 2, steps.T)
    if (first == last).any():
        return None
    # The optimizer may lie outside them.
    last_ns = times_ns[np.minimum(steps[:, 1], np.append(starts, len(times_ns))[last]) - 1]
    joined = replace(own[first], end_ns=np.maximum(own.end_ns[last - 1], last_ns + 1))
    return replace(chosen, steps=joined, kinds=[chosen.kinds[i] for i in first.tolist()])


def _of_launches(trace: RangeEvidence, steps: Array) -> Chosen:
    ranges, times_ns = trace.ranges, trace.launches.launch_ns
    # A range around whole steps is a phase of the program, and no part of their paths.
    first = np.searchsorted(times_ns[steps[:, 0]], ranges.start_ns)
    last = np.searchsorted(times_ns[steps[:, 1] - 1], ranges.end_ns)
    is_phase = trace.is_own & (first < last)
    is_phase &= 2 * np.count_nonzero(is_phase) <= len(steps) + 1
    heavy = np.diff(trace.launches.heavy_before[steps]).ravel()
    warmup = int(len(steps) > 1 and heavy[0] > SAME_LOOP * heavy[1:].max()), Warmup.TUNES
    if 0 < (named := last[is_phase & trace.named("warm_up")].max(initial=0)) < len(steps):
        warmup = int(named), Warmup.NAMED

    # An edge inside a shorter range moves to that range's nearer end.
    edges_ns, parts = np.append(times_ns, STILL_OPEN - 1)[steps], trace.parts
    part = np.searchsorted(parts.start_ns, edges_ns, side="right") - 1
    sides_ns = [pick(side, part) for side in (parts.start_ns, parts.end_ns)]
    start, stop = np.searchsorted(times_ns, sides_ns)
    is_inside = (edges_ns < sides_ns[1]) & (stop - start < np.median(np.diff(steps)))
    edges_ns = np.where(is_inside, np.choose(steps - start > stop - steps, sides_ns), edges_ns)
    return Chosen(
        "launches", _made(trace, *edges_ns.T), [Kind("step")] * len(steps), is_phase, warmup
    )


def _made(trace: RangeEvidence, start_ns: Array, end_ns: Array) -> Ranges:
    filled = (np.full(len(start_ns), value) for value in (trace.owner, Role.RANGE, NONE, NONE))
    return Ranges(start_ns, end_ns, *filled)
