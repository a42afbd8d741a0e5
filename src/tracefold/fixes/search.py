"""What the kinds of fix share: locating edges of the graph, and the gain of a change to them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracefold.core.columns import NONE, Array, encode
from tracefold.core.repeats import unnumbered
from tracefold.efficiency.roofline.roofs import RoofOptions
from tracefold.fixes.opportunity import Opportunity
from tracefold.fixes.traced import Operations
from tracefold.job.breakdown import step_us
from tracefold.job.replay.graph import JobGraph
from tracefold.job.replay.peers import Peers
from tracefold.job.replay.scenario import Scenario, ratio
from tracefold.job.world import Workload, World
from tracefold.layers.names import common_path
from tracefold.timeline.model import Site

# Less of the step than this is no gain, and neither is less than the replay's own error.
LEAST_GAIN = 0.01
MOST_PLACES = 3
# A rank is named where it has at least one part in so many of the worst rank's weight.
NAMED_FROM = 10


@dataclass(frozen=True)
class Saving:
    """What the roofline says of a layer."""

    path: str
    share: float  # of its time, that reaching the roof would save
    bound: str
    time_us: float  # that it would save


class Located(NamedTuple):
    sites: tuple[Site, ...]
    ranks: tuple[int, ...]  # empty: all
    calls: float  # per step and rank, as is the sum of the weights
    weight: float


class Search:
    """One workload's job, in which each kind of fix looks for its cause and replays its change."""

    def __init__(
        self,
        job: JobGraph,
        baseline_ns: float,
        world: World,
        workload: Workload,
        savings: Sequence[Saving],
        options: RoofOptions,
    ) -> None:
        self.job, self.edges, self.baseline_ns = job, job.edges, baseline_ns
        self.world, self.workload, self.savings, self.options = world, workload, savings, options
        self.least_ns = max(LEAST_GAIN * baseline_ns, abs(baseline_ns - job.observed_ns))
        idle_share = workload.program_times["idle_us"].max() / step_us(workload)
        self.is_idle = idle_share * baseline_ns > self.least_ns
        self.has_true_waits = bool(job.routes) and not world.shares_a_gpu
        self.stragglers = workload.stragglers  # until the replay has cleared some
        self.costs: dict[int, tuple[float, str]] = {}  # by rank to blame, ns a step and the kind
        self.cause = np.ascontiguousarray(job.edges["cause"])
        # Repeated layers count as one place, and without a range its line of source tells it.
        paths = unnumbered([site.path for site in job.sites])
        self.places, place = encode(
            (path, "", ()) if path else (path, site.source, site.between)
            for path, site in zip(paths, job.sites, strict=True)
        )
        self.place_of_site = np.append(place, NONE).astype(np.int32)
        self.place = self.place_of_site[job.edges["site"]]
        self._blamed: list[tuple[Array, Array, Array]] = []  # edges, and factors of work and lag
        self._blameless_ns: float | None = None

    @cached_property
    def peers(self) -> Peers:
        return Peers(self.job, self.workload)

    @cached_property
    def operations(self) -> Operations:
        return Operations(self.job, self.options)

    def scenario(self) -> Scenario:
        return Scenario(self.job)

    def at_sites(self, holds: Callable[[Site], object]) -> Array:
        """Per edge."""
        return np.array([bool(holds(site)) for site in self.job.sites])[self.edges["site"]]

    def is_worth_telling(self, found: Opportunity) -> bool:
        return found.gain_ns > max(self.least_ns, found.least_share * self.baseline_ns)

    def measured(self, chosen: Array) -> Array:
        """A step that leads in may be a warm-up, and says nothing of the others."""
        counted = chosen & (self.edges["position"] != NONE)
        return counted if counted.any() else chosen

    def per_step(self, chosen: Array, values: Array) -> Array:
        """What each chosen edge's value adds to a mean step."""
        return values[chosen] * self.job.weights[self.edges["position"][chosen]]

    def once(self, chosen: Array) -> Array:
        """Of a kernel's or a call's several edges, one."""
        edges, first = np.flatnonzero(chosen), np.zeros(len(chosen), bool)
        first[edges[np.unique(self.edges["target"][edges], return_index=True)[1]]] = True
        return first

    def count(self, chosen: Array) -> float:
        """Per step, over all ranks."""
        return float(self.per_step(once := self.once(chosen), once).sum())

    def gain_ns(self, scenario: Scenario) -> float:
        """Without what the change gains only by hiding a culprit."""
        gain_ns = self.baseline_ns - scenario.step_ns()
        if self._blameless_ns is not None and gain_ns > self.least_ns:
            return min(
                gain_ns, self._blameless_ns - self._without_culprits(scenario.copy()).step_ns()
            )
        return gain_ns

    def blame(self, fixed: Scenario) -> None:
        """Once the culprits are set aside, what this change gains is its culprit's alone."""
        pairs = [(fixed.work_ns, self.edges["work_ns"]), (fixed.lag_ns, self.edges["lag_ns"])]
        at = np.flatnonzero(np.logical_or(*(now != before for now, before in pairs)))
        work, lag = (ratio(now[at], before[at]) for now, before in pairs)
        self._blamed.append((at, work, lag))

    def set_culprits_aside(self) -> None:
        if self._blamed:
            self._blameless_ns = self._without_culprits(self.scenario()).step_ns()

    def _without_culprits(self, scenario: Scenario) -> Scenario:
        for at, work, lag in self._blamed:
            scenario.work_ns[at] *= work
            scenario.lag_ns[at] = np.minimum(scenario.lag_ns[at], scenario.lag_ns[at].clip(0) * lag)
        return scenario

    def locate(self, chosen: Array, weight: Array) -> Located:
        """`weight` is per edge, and ranks the chosen edges' sites."""
        chosen = self.measured(chosen).copy()
        by_site, by_rank = (
            np.bincount(each[chosen], self.per_step(chosen, weight).clip(1e-9))
            for each in (self.edges["site"], self.job.owner)
        )
        by_place = np.bincount(self.place_of_site[: len(by_site)], by_site)
        shown = []
        for place in np.argsort(-by_place, kind="stable")[: np.count_nonzero(by_place)][
            :MOST_PLACES
        ]:
            own = np.flatnonzero((self.place_of_site[: len(by_site)] == place) & (by_site > 0))
            site = self.job.sites[own[by_site[own].argmax()]]
            paths = {self.job.sites[index].path for index in own.tolist()}
            shown.append(
                Site(common_path(paths), site.label, source=site.source, between=site.between)
            )
        is_named = by_rank > by_rank.max() / NAMED_FROM
        chosen[chosen] = is_named[self.job.owner[chosen]]
        ranks = self.job.ranks[np.flatnonzero(is_named)].tolist()
        return Located(
            tuple(shown),
            () if len(ranks) == len(self.job.ranks) else tuple(ranks),
            self.count(chosen) / len(ranks),
            float(self.per_step(chosen, weight).sum()) / len(ranks),
        )

    def leading_places(self, chosen: Array, weight: Array, least_ns: float) -> Iterator[Array]:
        """The chosen edges of each place that has most of the weight, on any one rank."""
        own = self.measured(chosen)
        key = self.job.owner[own].astype(np.int64) * len(self.places) + self.place[own]
        keys, which = np.unique(key, return_inverse=True)
        most = np.zeros(len(self.places))
        np.maximum.at(most, keys % len(self.places), np.bincount(which, self.per_step(own, weight)))
        for place in np.argsort(-most, kind="stable")[:MOST_PLACES]:
            if most[place] > least_ns:
                yield chosen & (self.place == place)
