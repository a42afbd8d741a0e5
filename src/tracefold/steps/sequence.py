"""A rank's launches as a sequence, whose order alone decides where it is cut.

That is why ranks that run the same program cut alike.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracefold.core.columns import NONE, Array, Columns, bounds_by, distinct_rows, is_in, numbered
from tracefold.steps.threads import MIN_OWN_SHARE
from tracefold.steps.work import Cue, Launched

# What a library's small kernel counts for, beside a GEMM or a kernel of the program's own.
LIGHT = 0.02
# A pass through a model has at least this many heavy kernels. A head or a stem has fewer.
PASS_KERNELS = 3
# In a pass through layers, the usual few launches in a row recur this often.
LAYER_REPEATS = 2.5
IN_A_ROW = 4
# Two steps are the same work if they have this share of it in common.
SAME_WORK = 0.9
# What a launch before the first step counts for, since tuning may launch far more than the steps.
SET_UP = 0.1
# Fewer periods than this may be chance, unless each has as many kernels.
FEWEST = 5


@dataclass(frozen=True)
class Launches(Columns):
    """In launch order, without those of side threads."""

    launch_ns: Array
    event: Array  # index into the rank's work
    token: Array  # the kernel, together with its layer and its part where ranges tell them
    name: Array
    label: Array
    cue: Array
    computes: Array
    communicates: Array
    is_backward: Array
    is_heavy: Array  # a GEMM, a convolution or attention; where those are rare, any kernel
    weight: Array
    duration_ns: Array  # only to keep a costly loop from being set-up

    @cached_property
    def updates(self) -> Array:
        """The last launch of each of the optimizer's turns. Turns in a row make one."""
        own = np.flatnonzero(self.cue == Cue.UPDATES)
        heavy_so_far = np.cumsum(self.is_heavy)[own]
        return own[(np.diff(heavy_so_far, append=-1) != 0) & (heavy_so_far > 0)]

    @cached_property
    def weight_before(self) -> Array:
        return np.append(0, np.cumsum(self.weight))

    def to_explain(self, first: int) -> float:
        """The weight that steps should explain, if they begin at that position."""
        return float(self.weight_before[-1] - (1 - SET_UP) * self.weight_before[first])

    @cached_property
    def heavy_before(self) -> Array:
        return np.append(0, np.cumsum(self.is_heavy))

    @cached_property
    def hash_before(self) -> Array:
        """Its difference is equal for stretches that launch the same kernels."""
        codes = np.random.default_rng(0).integers(2**32, size=self.token.max() + 1)
        return np.append(0, np.cumsum(codes[self.token] * self.computes))

    @cached_property
    def attentions(self) -> int:
        return int(np.bincount(self.name[self.cue == Cue.ATTENDS]).max(initial=0))

    @cached_property
    def is_one_layer(self) -> bool:
        return self.attentions == 1 and Cue.MULTIPLIES in self.cue

    @cached_property
    def repeats(self) -> float:
        """How often a few launches in a row recur, on average."""
        rows = in_a_row(self.name[self.computes])
        return 1 if self.is_one_layer else len(rows) / max(len(np.unique(rows)), 1)

    @property
    def has_layers(self) -> bool:
        return self.repeats > LAYER_REPEATS or Cue.GRAPH in self.cue

    @cached_property
    def meets_the_host(self) -> bool:
        return not self.is_one_layer and bool(is_in(self.cue, (Cue.TO_GPU, Cue.TO_HOST)).any())

    @property
    def is_large(self) -> bool:
        """Whether it has more than a library's small kernels."""
        return bool(self.weight.max(initial=0) >= 1)

    @property
    def is_a_pass(self) -> bool:
        return self.has_layers or self.meets_the_host or self.is_closed

    @property
    def is_closed(self) -> bool:
        """Whether it needs nothing more to be an iteration, as a backward pass needs an update."""
        if Cue.UPDATES in self.cue:
            return not self.is_one_layer
        return self.meets_the_host and not self.is_backward.any()


def in_a_row(tokens: Array) -> Array:
    """A hash of each token with the few that follow it."""
    joined = np.zeros(max(len(tokens) - IN_A_ROW + 1, 0), np.uint64)
    for offset in range(IN_A_ROW):
        joined *= np.uint64(0x9E3779B97F4A7C15)
        joined += tokens[offset:][: len(joined)].astype(np.uint64)
    return joined


def common(a: Array, b: Array) -> int:
    """With how many items they begin alike."""
    size = min(len(a), len(b))
    return int(np.logical_and.accumulate(a[:size] == b[:size]).sum())


def surplus(a: Array, b: Array, times: int = 1) -> Array:
    """Per item of the first sequence, the part of it that the second, so many times over, lacks."""
    size = max(a.max(initial=0), b.max(initial=0)) + 1
    own, other = (np.bincount(each, minlength=size) for each in (a, b))
    return ((own - times * other).clip(min=0) / own.clip(min=1))[a]


def likeness(a: Launches, b: Launches, column: str = "label") -> float:
    """The share of the larger one's weight that both have."""
    size = max(getattr(each, column).max(initial=0) for each in (a, b)) + 1
    return float(overlap(*(np.bincount(getattr(e, column), e.weight, size) for e in (a, b))))


def overlap(a: Array, b: Array) -> Array:
    """Of weights per kernel, or of rows of them."""
    return np.minimum(a, b).sum(axis=-1) / np.maximum(a.sum(axis=-1), b.sum(axis=-1)).clip(1e-9)


def launches_of(work: Launched, place: Array, in_optimizer: Array, left_out: Array) -> Launches:
    """The arrays are per event. `place` tells apart the layers that launch the same kernel."""
    cue, usable = work.cue.copy(), (work.thread != NONE) & ~left_out
    if in_optimizer.any():
        cue[cue == Cue.UPDATES] = Cue.OPTIMIZES
        cue[in_optimizer & work.computes] = Cue.UPDATES
    elif Cue.UPDATES not in cue:
        cue[cue == Cue.OPTIMIZES] = Cue.UPDATES
    is_heavy = is_in(cue, (Cue.MULTIPLIES, Cue.ATTENDS, Cue.GRAPH))
    is_large = is_heavy | (cue == Cue.UNKNOWN)
    weight = np.select([cue == Cue.GRAPH, is_large, work.computes], [1 / LIGHT, 1, LIGHT], LIGHT**2)
    if is_heavy.sum() < max(LIGHT * work.computes.sum(), 2):
        is_heavy = work.computes & ~is_in(cue, (Cue.OPTIMIZES, Cue.UPDATES))
    thread = numbered(work.thread)[1]
    of_thread = np.bincount(thread, is_heavy & usable)
    own = np.flatnonzero(usable & (of_thread >= MIN_OWN_SHARE * of_thread.max())[thread])
    own = own[np.lexsort((work.start_ns[own], work.launch_ns[own]))]
    is_heavy[own] |= _loop_apart(work.name[own], cue[own], is_heavy[own])
    token = distinct_rows(numbered(place[own])[1], work.name[own], cue[own])[1]
    columns = work.name, work.label, cue, work.computes, work.communicates, work.is_backward
    return Launches(
        work.launch_ns[own],
        own,
        token,
        *(c[own] for c in (*columns, is_heavy, weight, work.duration_ns)),
    )


def _loop_apart(name: Array, cue: Array, is_heavy: Array) -> Array:
    """The program's own kernels that repeat with no GEMM between, as beside cuBLAS in a sweep."""
    own = np.flatnonzero(cue == Cue.UNKNOWN)
    gap, size = np.cumsum(is_heavy)[own], name.max() + 1
    first, last = bounds_by(name[own], gap, gap, size)
    return ((first == last) & (np.bincount(name[own], minlength=size) >= FEWEST))[name]
