"""Of two proposals that nest, tells which one's steps are the loop's iterations."""

import numpy as np

from tracefold.core.columns import Array, is_in
from tracefold.steps.proposals import Proposal, Source
from tracefold.steps.sequence import PASS_KERNELS, SAME_WORK, Launches, common, likeness, surplus
from tracefold.steps.work import Cue

# With more passes than this, the few kernels between them are an epoch's, not an iteration's.
MOST_PASSES = 16
# A model is called this often in an iteration at most, unless it trains.
MOST_CALLS = 3
MOST_LAYERS = 128


def loser(inner: Proposal, outer: Proposal) -> Proposal | None:
    """None unless the first one's steps lie in the second one's."""
    ends = [outer.typical.start, outer.typical.stop]
    first, last = inner.starts.searchsorted(ends).tolist()
    if not len(own := np.arange(first, min(last, len(inner.contents)))):
        return None
    part, whole = inner.launches[inner.usual_among(own)], outer.template
    updates_once = _between(outer.launches.updates, *ends) == 1
    if last - first == 1:
        if updates_once and Cue.UPDATES not in part.cue and inner.source != Source.CAPTURE:
            return inner
        if likeness(part, whole) >= SAME_WORK and 0.5 < len(part) / len(whole) < 2:
            has_more = inner.source == Source.CAPTURE and len(inner.starts) > len(outer.starts) + 1
            return outer if has_more else inner if inner.source < outer.source else None
        has_siblings = inner.source in (Source.EPOCH, Source.RANGE) and len(part) < len(whole)
        return inner if has_siblings else None
    spanned = _between(inner.starts, outer.starts[0] - len(whole), outer.stops[-1])
    if outer.source == Source.PERIOD and 2 * spanned <= len(inner.starts):
        return outer
    is_part = _is_part(inner, own, part, outer, updates_once)
    return inner if is_part or _holds_together(outer, inner, part) else outer


def _between(positions: Array, start: int, stop: int) -> int:
    return int(positions.searchsorted(stop) - positions.searchsorted(start))


def _is_part(
    inner: Proposal, own: Array, part: Launches, outer: Proposal, updates_once: bool
) -> bool:
    """Whether the `own` inner steps, of which `part` is one, are layers or micro-batches."""
    if inner.kinds is not None and len(set(inner.kinds[own].tolist())) > 1:
        return False  # Each kind is a workload.
    if inner.source != Source.CAPTURE and (updates_once or inner.is_declared):
        return updates_once
    whole, trains = outer.template, bool(part.is_backward.any())
    rest = surplus(whole.token, part.token, round(whole.weight.sum() / part.weight.sum()))
    is_few = outer.is_exact and len(own) <= (MOST_PASSES if len(outer.starts) > 2 else 4)
    # A few light kernels after every so many passes update something, unless they only log.
    updates = rest[whole.computes].sum() >= 2 - trains and rest[whole.is_heavy].sum() < PASS_KERNELS
    # Training logs every 5 or 10 steps, and accumulates 4 or 8.
    logs = len(own) % 5 == 0 if trains else len(own) > MOST_CALLS
    logs &= bool(rest[whole.cue == Cue.TO_HOST].any())
    if is_few and updates and not (logs or part.is_closed):
        return True
    # One that attends twice may be a small model, unless a head lies beside it.
    beside = whole.computes if part.attentions < 2 else whole.is_heavy & outer.is_exact
    is_a_layer = rest[beside].any() and not part.is_a_pass
    take_turns = is_few and 1 < len(own) == len(set(inner.contents[own].tolist())) <= MOST_CALLS
    return inner.source != Source.CAPTURE and bool(is_a_layer or take_turns)


def _holds_together(outer: Proposal, inner: Proposal, part: Launches) -> bool:
    """Whether a range is the step, although what it holds repeats."""
    if outer.source <= Source.CAPTURE:
        return outer.source == Source.CAPTURE
    updates = Cue.UPDATES in part.cue and part.is_closed
    if len(outer.starts) == 1:  # as when the profiler is never told of a step
        return not (updates or inner.is_declared or part.has_layers)
    return not (updates or inner.source == Source.CAPTURE or inner.is_declared > outer.is_declared)


def is_in_one_step(proposal: Proposal) -> bool:
    """Whether these are the layers or the micro-batches of a trace that has only one step."""
    launches, own, starts = proposal.launches, proposal.template, proposal.starts
    if proposal.source != Source.PERIOD:
        return False
    if len(launches.updates) == 1 and launches.updates[0] > starts[-1]:
        return True
    if own.is_a_pass:
        return False
    if launches.is_backward.any() and not (
        own.is_backward.any() and launches.is_backward[: starts[1]].any()
    ):
        return True  # They lie in its forward pass, or in its backward pass.
    gemms = np.count_nonzero(own.cue == Cue.MULTIPLIES)
    if own.repeats > 1.5 or gemms < 1 + proposal.is_exact or len(starts) > MOST_LAYERS:
        return False
    if own.is_one_layer and not is_in(own.cue, (Cue.TO_GPU, Cue.UPDATES)).any():
        return True
    # Beside layers lies a head or a stem. Beside steps lie only parts of steps.
    cuts = launches.heavy_before[starts[[0, 1, -2, -1]]]
    head, first, _, last, tail = np.split(launches.name[launches.is_heavy], cuts)
    repeated = common(head[::-1], first[::-1]) + common(tail, last)
    shortest, longest = sorted((len(first), len(last)))
    return not shortest <= repeated == len(head) + len(tail) <= longest
