"""Cuts launches into the steps of the chosen loop, and looks for other loops in what that leaves.

Steps are rows of two positions: that of the first launch, and that after the last.
"""

import numpy as np

from tracefold.core.columns import Array, is_in
from tracefold.steps.edges import Edges
from tracefold.steps.proposals import SAME_LOOP, Proposal, from_launches, is_near, is_regular
from tracefold.steps.score import best_of
from tracefold.steps.sequence import FEWEST, PASS_KERNELS, SET_UP, Launches, common
from tracefold.steps.work import Cue

MOST_LOOPS = 24
# Steps of two kinds differ by this share of the heavy kernels, as a backward pass adds its own.
OTHER_KERNELS = 0.3
NO_STEPS = np.empty((0, 2), np.int64)


def cut(proposal: Proposal, depth: int = 0) -> Array:
    gaps, launches = Edges(proposal), proposal.launches
    own = gaps.steps()
    steps = gaps.positions(own)
    left, sizes, is_pass = _left_over(gaps, own)
    others = _steps_in(launches, left[is_pass], gaps.usual, depth)
    if not (others[:, 0] < steps[0, 0]).any():
        steps[0, 0] = gaps.opening(own[0, 0])
    if own[-1, 1] < gaps.last and not _is_a_model(proposal.template):
        steps[-1, 1] = gaps.closing(own[-1, 1])
    first = others[:, 0].min(initial=steps[0, 0])
    before = loop_before(proposal, first, depth)
    if len(before) and launches[slice(*before[-1])].is_large > proposal.template.is_large:
        return before  # The later loop only checks its result.

    # All else is surplus work of the step beside it, as when the first step tunes.
    is_copy = np.array_equal(gaps.heavy.name[slice(*own[0])], gaps.usual.name)
    tunes = not is_copy and (len(launches.updates) > 1 or own[0, 1] < SAME_LOOP * gaps.period)
    surplus = 0 if len(others) else sizes[1:-1].max(initial=0)
    opens = first == steps[0, 0] and not len(before)
    if opens and (tunes or sizes[0] <= surplus * gaps.ends_at_mark):
        steps[0, 0] = left[0, 0]
    if 0 < sizes[-1] <= surplus and not gaps.ends_at_mark:
        steps[-1, 1] = len(launches)
    is_own = np.arange(len(steps) + len(others)) < len(steps)
    steps = np.concatenate([steps, others])
    steps, is_own = (each[np.argsort(steps[:, 0])] for each in (steps, is_own))
    # But what lies between a sweep's loops prepares the next.
    at = np.flatnonzero(is_own[1:] & is_own[:-1] | _is_a_model(proposal.template))
    steps[at + 1, 0] = steps[at, 1] = steps[at, 1] if gaps.ends_at_mark else steps[at + 1, 0]
    return np.concatenate([before, steps])


def _left_over(gaps: Edges, own: Array) -> tuple[Array, Array, Array]:
    """Before each step and after the last: the launches, the heavy ones, and if they are steps."""
    left, names = np.concatenate([[0], own.ravel(), [gaps.last]]).reshape(-1, 2), gaps.heavy.name
    sizes = np.diff(left).ravel()
    is_pass = sizes >= PASS_KERNELS
    is_pass[-1] &= common(names[left[-1, 0] :], gaps.usual.name) < sizes[-1]  # Or else it is cut.
    # At the start it is set-up, but for the like of what is also left later, or of a step.
    later = names[slice(*left[1 + is_pass[1:].argmax()])] if is_pass[1:].any() else names[:0]
    if 0 < len(later) == common(names[: sizes[0]][::-1], later[::-1]):
        left[0, 0] = sizes[0] - len(later)
    elif sizes[0] < gaps.period or not is_near(np.append(sizes[1:], gaps.period), sizes[0]).any():
        is_pass[0] = False
    opening, left = gaps.opening(left[0, 0]), gaps.positions(left)
    left[0, 0], left[-1, 1] = opening, len(gaps.launches)
    return left, sizes, is_pass


def loop_before(later: Proposal, stop: int, depth: int = 0) -> Array:
    """The steps of a loop in the first `stop` launches, as of a sweep's earlier kernels.

    A model's set-up repeats too: it prepares each layer, and tries out its steps' kernels.
    """
    set_up, step = later.launches[:stop], later.template
    if not (found := _other_loop(set_up, step, depth)):
        return NO_STEPS
    own, weight = found.template, later.launches.weight_before
    is_own_work = Cue.MULTIPLIES not in own.cue and weight[stop] >= SET_UP * weight[-1]
    is_apart = is_in(set_up.name, np.setdiff1d(own.name[own.computes], step.name))
    all_ns = later.launches.duration_ns[~later.launches.communicates].sum()
    is_own_work |= 2 * set_up.duration_ns[is_apart].sum() > all_ns
    trains = own.is_backward.any() and not step.is_backward.any()
    if _is_a_model(step) and not (own.has_layers or trains or (is_own_work and _lacks(own, step))):
        return NO_STEPS
    steps = cut(found, depth + 1)
    return steps if _is_a_loop(steps) and (trains or len(steps) >= FEWEST) else NO_STEPS


def _is_a_model(step: Launches) -> bool:
    return step.has_layers or bool(step.is_backward.any())


def _steps_in(launches: Launches, spans: Array, step: Launches, depth: int) -> Array:
    """Those of another kind: a loop, such as evaluation, or single passes, such as prefills."""
    at = np.concatenate([NO_STEPS[:, 0], *(np.arange(*span) for span in spans)])
    if (found := _other_loop(launches[at], step, depth)) and len(found.starts) > len(spans):
        steps = cut(found, depth + 1)
        starts, lasts = at[steps[:, 0]], at[steps[:, 1] - 1]
        in_one_span = lasts - starts == np.diff(steps).ravel() - 1
        if _is_a_loop(steps) and np.diff(steps).sum() > 0.75 * len(at):
            return np.column_stack([starts, lasts + 1])[in_one_span]
    each = (launches[start:stop] for start, stop in spans.tolist())
    return spans[
        [own.has_layers and not own.is_backward.any() and _lacks(step, own) for own in each]
    ]


def _other_loop(launches: Launches, step: Launches, depth: int) -> Proposal | None:
    found = best_of(from_launches(launches)) if len(launches) and depth < MOST_LOOPS else None
    if not found or (own := found.template).is_one_layer:
        return None
    is_work = own.is_large or not (step.is_large or (own.cue[own.computes] == Cue.FILLS).all())
    return found if is_work and (_lacks(step, own) or _lacks(own, step)) else None


def _is_a_loop(steps: Array) -> bool:
    """Rather than the stray repeats of tuning."""
    return bool(is_regular(np.diff(steps).ravel()).mean() > 0.75)


def _lacks(own: Launches, other: Launches) -> bool:
    """Whether much of the first is kernels that the second never launches."""
    return bool(own.weight[~is_in(own.name, other.name)].sum() >= OTHER_KERNELS * own.weight.sum())
