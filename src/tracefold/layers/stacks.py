"""Which ranges are open on a thread at a moment. They need not nest."""

from dataclasses import dataclass

import numpy as np

from tracefold.core.columns import NONE, Array, pick, slices_of, spread
from tracefold.core.errors import InputError
from tracefold.traces.model import STILL_OPEN, Frames, Ranges

MAX_NESTING = 256


@dataclass(frozen=True)
class Stacks:
    ranges: Array
    """A row per distinct stack: indices of ranges, outermost first, with NONE as filling."""
    of: Array
    """The row of each moment that was asked for."""

    def any(self, chosen: Array) -> Array:
        """Per moment, whether a chosen range is open."""
        return np.asarray(np.append(chosen, False)[self.ranges].any(axis=1))[self.of]

    def only(self, chosen: Array) -> "Stacks":
        """Without the other ranges."""
        return self.where(np.append(chosen, False)[self.ranges])

    def where(self, stays: Array) -> "Stacks":
        """`stays` has a cell for each of `ranges`."""
        depth = stays.sum(axis=1)
        matrix = np.full((len(stays), depth.max(initial=0)), NONE, np.int32)
        matrix[np.arange(matrix.shape[1]) < depth[:, None]] = self.ranges[stays]
        return Stacks(matrix, self.of)

    def joined(self, *parts: Array) -> "Stacks":
        """With each row made of these parts' rows, less their filling."""
        matrix = np.hstack(parts)
        return Stacks(matrix, self.of).where(matrix != NONE)

    def last(self, chosen: Array) -> Array:
        """Per row, the column of the last chosen cell, or NONE."""
        return np.where(chosen, np.arange(chosen.shape[1]), NONE).max(axis=1, initial=NONE)

    def innermost(self, chosen: Array) -> Array:
        """Per moment, the innermost chosen range, or NONE."""
        found = np.full(len(self.ranges), NONE)
        is_chosen = np.append(chosen, False)
        for level in self.ranges.T:
            found = np.where(is_chosen[level], level, found)
        return found[self.of]

    def outermost(self, chosen: Array) -> Array:
        return Stacks(self.ranges[:, ::-1], self.of).innermost(chosen)


def open_ranges(ranges: Ranges, thread: Array, time_ns: Array, owner: Array) -> Stacks:
    """The ranges open on each thread, below those open at that moment on its owner thread."""
    other = np.flatnonzero((owner != thread) & (thread != NONE))
    if not len(other):
        return on_one_thread(ranges, thread, time_ns)
    both = on_one_thread(
        ranges, np.append(thread, owner[other]), np.append(time_ns, time_ns[other])
    )
    of = both.of[: len(thread)]
    pairs, pair = np.unique(
        both.of[len(thread) :] * len(both.ranges) + of[other], return_inverse=True
    )
    above, below = np.divmod(pairs, len(both.ranges))
    of[other] = len(both.ranges) + pair
    alone = np.hstack([both.ranges, np.full_like(both.ranges, NONE)])
    return Stacks(np.vstack([alone, np.hstack([both.ranges[above], both.ranges[below]])]), of)


def open_among(ranges: Ranges, chosen: Array, thread: Array, time_ns: Array) -> Stacks:
    """The chosen ranges that are open on each thread."""
    index = np.flatnonzero(chosen).astype(np.int32)
    among = on_one_thread(ranges[index], thread, time_ns)
    return Stacks(pick(index, among.ranges), among.of)


def enclosing(ranges: Ranges, chosen: Array, asked: Array | None = None) -> Array:
    """Per chosen or asked range, the innermost other chosen one around it. Otherwise NONE.

    It goes by a range's middle, since a profiler's neighbours may overlap slightly.
    """
    index = np.flatnonzero(chosen if asked is None else asked)
    own = ranges[index]
    length_ns = np.where(own.end_ns == STILL_OPEN, 0, own.end_ns - own.start_ns)
    stacks = open_among(ranges, chosen, own.thread, own.start_ns + length_ns // 2)
    found, is_past = np.full(len(index), NONE), np.zeros(len(index), bool)
    for level in stacks.ranges.T:
        other = level[stacks.of]
        is_past |= (other == index) | (other == NONE) | (ranges.start_ns[other] > own.start_ns)
        found = np.where(is_past, found, other)
    around = np.full(len(ranges), NONE)
    around[index] = found
    return around


def holding(ranges: Ranges, chosen: Array, inner: Array) -> Array:
    """Per range, whether it is a chosen one in which an inner one starts."""
    holds = np.zeros(len(ranges) + 1, bool)
    holds[open_among(ranges, chosen, ranges.thread[inner], ranges.start_ns[inner]).ranges] = True
    return holds[:-1]


def on_one_thread(ranges: Ranges | Frames, thread: Array, time_ns: Array) -> Stacks:
    # With the moments by thread and time, each range holds a stretch of them.
    order = np.lexsort((time_ns, thread))
    thread, time_ns = thread[order], time_ns[order]
    near = np.flatnonzero(
        (ranges.start_ns <= time_ns.max(initial=-STILL_OPEN))
        & (ranges.end_ns > time_ns.min(initial=STILL_OPEN))
    )
    near = near[np.argsort(ranges.thread[near], kind="stable")]
    held = np.array([ranges.start_ns[near], ranges.end_ns[near]])
    for own in slices_of(lanes := ranges.thread[near]):
        low, high = thread.searchsorted(lanes[own.start] + np.arange(2))
        held[:, own] = low + time_ns[low:high].searchsorted(held[:, own])
    del thread, time_ns
    holds = held[0] < held[1]
    near, held = near[holds], held[:, holds]

    # A new stack begins wherever such a stretch begins or ends.
    is_new = np.zeros(len(order) + 1, bool)
    is_new[held] = is_new[-1] = True
    is_new[0] = False
    stack_at = np.cumsum(is_new)
    (first, last), stacks = stack_at[held], int(stack_at[-1])
    of = np.empty_like(order)
    of[order] = stack_at[:-1]
    del order, stack_at
    depth = np.cumsum(
        np.bincount(first, minlength=stacks + 1) - np.bincount(last, minlength=stacks + 1)
    )
    if depth.max() > MAX_NESTING:
        raise InputError(
            f"{depth.max():,} ranges are open at once, past the limit of {MAX_NESTING}. Does the "
            "program push ranges that it never pops?"
        )

    outermost_first = np.lexsort((-ranges.end_ns[near], ranges.start_ns[near]))
    member, stack = spread(first[outermost_first], (last - first)[outermost_first])
    member = near[outermost_first].astype(np.int32)[member]
    matrix = np.full((stacks, depth.max()), NONE, np.int32)
    matrix[np.arange(depth.max()) < depth[:stacks, None]] = member[np.argsort(stack, kind="stable")]
    return Stacks(matrix, of)
