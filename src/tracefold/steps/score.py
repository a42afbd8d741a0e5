"""The one score by which a proposal is chosen.

It is the share of the launches that the proposal's steps explain, by aligning to two templates.
Loops nest, though, and layers, micro-batches, steps and epochs explain a trace equally well. So of
two proposals that nest, only the one whose steps are the loop's iterations scores.
"""

from collections.abc import Iterable
from dataclasses import fields
from functools import lru_cache

import numpy as np
from xxhash import xxh3_128_digest

from tracefold.core.columns import Array
from tracefold.steps.nesting import is_in_one_step, loser
from tracefold.steps.proposals import Proposal, Source
from tracefold.steps.sequence import FEWEST, SAME_WORK, SET_UP, common, overlap

# With no score above this, the trace is one step.
LEAST_SCORE = 0.3
# What a step counts for that needs a second template.
FURTHER_TEMPLATE = 0.8
MOST_SAMPLED = 24
CONTEXT = 16  # launches


_winners: dict[bytes, int | None] = {}


def best_of(proposals: Iterable[Proposal]) -> Proposal | None:
    """They are of one rank. Times play no part, so ranks of one program share the answer."""
    if not (given := list(proposals)):
        return None
    if (key := _fingerprint(given)) not in _winners:
        best = _best_of(given)
        _winners[key] = None if best is None else given.index(best)
    return None if (winner := _winners[key]) is None else given[winner]


def _fingerprint(proposals: list[Proposal]) -> bytes:
    every = proposals[0].launches
    names = (each.name for each in fields(every))
    columns = [getattr(every, name) for name in names if name != "event" and name[-3:] != "_ns"]
    for each in proposals:
        about = np.array([each.source, len(each.starts), each.ranges is None, each.kinds is None])
        columns += [about, each.starts, each.stops, about if each.kinds is None else each.kinds]
    return b"".join(xxh3_128_digest(np.ascontiguousarray(column).data) for column in columns)


def _best_of(proposals: list[Proposal]) -> Proposal | None:
    scores = {each: score for each in proposals if (score := _explained(each)) >= LEAST_SCORE}
    beaten = {lost for inner in scores for lost in _beaten(inner, scores)}
    left = [each for each in scores if each not in beaten]
    return max(left, key=lambda each: scores[each] * (1 + each.source / 10), default=None)


def _beaten(inner: Proposal, proposals: Iterable[Proposal]) -> list[Proposal | None]:
    """Itself, if its steps are parts of another's. Otherwise those around it that lose to it."""
    if is_in_one_step(inner):
        return [inner]
    losers = []
    for outer in proposals:
        if outer is not inner:
            if (lost := loser(inner, outer)) is inner:
                return [inner]
            losers.append(lost)
    return losers


def _explained(proposal: Proposal) -> float:
    if proposal.ranges is None and not proposal.template.is_heavy.any():
        return 0
    before = proposal.launches.weight_before
    first, weights = before[proposal.starts[0]], before[proposal.stops] - before[proposal.starts]
    inside = weights.sum()
    if proposal.ranges is None:  # The first step began before its mark.
        lead = min(first, max(proposal.template.weight.sum() - weights[-1], 0))
        first, inside = first - lead, inside + lead
    share = min(inside / (before[-1] - first + SET_UP * first), 1)
    if proposal.source in (Source.CAPTURE, Source.PROFILER):
        return max(share, LEAST_SCORE)
    if proposal.is_declared or share < LEAST_SCORE:
        return share
    if proposal.source == Source.PERIOD:
        return share * _aligned(proposal) * _repeats(proposal)
    # A range or an optimizer vouches for steps that differ.
    return share * (1 + _aligned(proposal)) / 2


def _aligned(proposal: Proposal) -> float:
    """The share of a sample of the steps that is like one of the templates."""
    sample = _sample(len(proposal.contents))
    spans = [proposal.typical, *map(slice, proposal.starts[sample], proposal.stops[sample])]
    label, weight = proposal.launches.label, proposal.launches.weight
    size = max(label[own].max() for own in spans) + 1
    rows = np.array([np.bincount(label[own], weight[own], size) for own in spans])
    steps, weights, best = rows[1:], rows[1:].sum(axis=1), overlap(rows[1:], rows[0])
    alike = overlap(steps, steps[(weights * (1 - best)).argmax()])
    if np.count_nonzero(alike >= SAME_WORK) > 1:
        best = np.maximum(best, FURTHER_TEMPLATE * alike)
    # By number too, or a mark that also recurs in tuning would cost nothing.
    return float(weights @ best / weights.sum() + best.mean()) / 2


@lru_cache(256)
def _sample(steps: int) -> Array:
    return np.random.default_rng(0).permutation(steps)[:MOST_SAMPLED].copy()


def _repeats(proposal: Proposal) -> bool:
    """Whether its periods are more than chance."""
    starts, own, every = proposal.starts, proposal.template, proposal.launches
    # By chance a few launches recur, but not with the same ones before or after them.
    near = every.label.take(starts[:MOST_SAMPLED, None] + np.arange(-CONTEXT, CONTEXT), mode="clip")
    sides = (near[1:] == near[:-1]).reshape(-1, 2, CONTEXT).mean(axis=(0, 2))
    if len(own) > CONTEXT and sides.max() < 0.6:
        return False
    if own.computes.sum() < FEWEST:  # The last mark has a step too.
        copies = np.count_nonzero(np.diff(proposal.contents) == 0) + 2
        return bool(copies >= FEWEST or min(copies, own.computes.sum()) >= 3)
    if len(starts) > 2:
        return True
    after = common(own.token, every.token[starts[1] :])
    return after + common(own.token[::-1], every.token[: starts[0]][::-1]) >= SAME_WORK * len(own)
