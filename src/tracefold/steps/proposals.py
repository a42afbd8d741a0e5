"""Ways to cut a sequence of launches, as its ranges, its optimizer and its repeats suggest them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import compress
from operator import itemgetter

import numpy as np

from tracefold.core.columns import Array
from tracefold.steps.sequence import Launches, in_a_row

# Periods within this factor of each other are those of one loop.
SAME_LOOP = 1.3


class Source(IntEnum):
    """Of two that propose the same steps, the later one gives them their edges and names."""

    PERIOD = 0
    OPTIMIZER = 1
    EPOCH = 2  # a range of that name
    CAPTURE = 3
    RANGE = 4
    NAMED = 5  # a range that calls itself a step
    PROFILER = 6


@dataclass(frozen=True, eq=False)
class Proposal:
    """Without ranges, a step runs from one mark to the next, wherever in the loop the mark lies."""

    source: Source
    launches: Launches
    starts: Array  # positions among the launches
    stops: Array
    ranges: Array | None = None  # indices among the trace's, with those that launch nothing
    kinds: Array | None = None  # per step, a code for its range's name
    marks: list[Array] = field(default_factory=list)  # all that recur as `starts` does

    @property
    def is_declared(self) -> bool:
        return self.source in (Source.CAPTURE, Source.NAMED, Source.PROFILER)

    @cached_property
    def contents(self) -> Array:
        """Per step that has an end, a hash of its kernels. No mark ends the last."""
        before = self.launches.hash_before
        return (before[self.stops] - before[self.starts])[: -1 if self.ranges is None else None]

    @cached_property
    def is_exact(self) -> bool:
        """Whether most steps have an exact copy."""
        return len(set(self.contents.tolist())) <= (len(self.contents) + 1) / 2

    @cached_property
    def typical(self) -> slice:
        """Most of the launches lie in steps of its length."""
        lengths = (self.stops - self.starts)[: len(self.contents)]
        is_usual = is_regular(lengths)
        usual = np.sort(lengths[is_usual] if is_usual.any() else lengths)
        middle = usual[np.searchsorted(np.cumsum(usual), usual.sum() / 2)]
        return self.usual_among(np.flatnonzero(is_near(lengths, middle)))

    @cached_property
    def template(self) -> Launches:
        return self.launches[self.typical]

    def usual_among(self, steps: Array) -> slice:
        """One with the most frequent content, and of those a short one from the middle."""
        if len(steps) > 1:
            known = np.sort(own := self.contents[steps])
            copies = known.searchsorted(own, "right") - known.searchsorted(own)
            steps = steps[copies == copies.max()]
            steps = steps[(self.stops[steps] - self.starts[steps]).argsort(kind="stable")]
        step = steps[(len(steps) - 1) // 2]
        return slice(int(self.starts[step]), int(self.stops[step]))


def is_near(a: Array, b: Array | int) -> Array:
    return (a <= b * SAME_LOOP) & (b <= a * SAME_LOOP)


def is_regular(lengths: Array) -> Array:
    """Whether each is about as long as one of its neighbours."""
    near = is_near(lengths[1:], lengths[:-1])
    return np.append(near, False) | np.append(False, near)


def from_launches(launches: Launches) -> Iterator[Proposal]:
    for source, marks in [(Source.OPTIMIZER, [launches.updates]), *_periods(launches)]:
        if len(starts := marks[0]) > 1:
            last = min(2 * starts[-1] - starts[-2], len(launches))
            yield Proposal(source, launches, starts, np.append(starts[1:], last), marks=marks)


def _periods(launches: Launches) -> Iterator[tuple[Source, list[Array]]]:
    """Per length of period, the marks that recur most regularly: one kernel, or a few in a row."""
    single, kernels = np.flatnonzero(~launches.communicates), np.flatnonzero(launches.computes)
    found: dict[int, list[tuple[float, Array]]] = {}
    for at, keys in (
        (single, launches.token[single]),
        (kernels, in_a_row(launches.token[kernels])),
    ):
        if len(keys) < 2:
            continue
        order = np.argsort(keys, kind="stable")
        keys, at = keys[order], at[order]
        is_period = keys[1:] == keys[:-1]
        edges = np.flatnonzero(np.concatenate([[True], ~is_period, [True]]))
        mark = np.cumsum(~is_period)
        lengths = np.where(is_period, np.diff(at), -1)
        is_usual = is_period & (is_regular(lengths) | (np.diff(edges) == 2)[mark])
        # Periods of just the same length count double.
        weights = np.diff(launches.weight_before[at]) * (1 + (np.diff(lengths, append=0) == 0))
        periods, usual, length, weight = (
            np.bincount(mark, each)
            for each in (is_period, is_usual, lengths * is_usual, weights * is_usual)
        )
        for own in np.flatnonzero(2 * usual > periods).tolist():
            size = int(np.log(length[own] / usual[own]) / np.log(SAME_LOOP))
            # The last mark has a step too, and irregular periods count against it.
            merit = weight[own] * (usual[own] + 1) / periods[own]
            found.setdefault(size, []).append((merit, at[edges[own] : edges[own + 1]]))
    for rest in found.values():
        # The longest loop, and then the one that leaves least unexplained, as a sweep's last does.
        for worth in (itemgetter(0), lambda each: each[0] / launches.to_explain(each[1][0])):
            if rest:
                rest.sort(key=worth, reverse=True)
                best = rest[0][1]
                is_kin = [
                    len(at) == len(best) and at[0] < best[1] and best[0] < at[1] for _, at in rest
                ]
                yield Source.PERIOD, [at for _, at in compress(rest, is_kin)]
                rest = [each for each, kin in zip(rest, is_kin, strict=True) if not kin]
