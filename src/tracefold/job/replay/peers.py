"""Changes that make ranks, stages or links like their peers."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_rows, encode, is_in, pick, slices_of
from tracefold.job.replay.graph import JobGraph
from tracefold.job.replay.scenario import Scenario, has, on_host, ratio
from tracefold.job.stragglers import median_of_others
from tracefold.job.world import Workload
from tracefold.timeline.idle import LATENCY_NS
from tracefold.timeline.model import Cause, Trait


class Peers:
    """Its arrays have an item for each of the job's ranks."""

    def __init__(self, job: JobGraph, workload: Workload) -> None:
        times = workload.times[np.searchsorted(workload.times["rank"], job.ranks)]
        self.job, self.group, self.compute_us = job, times["group"], times["compute_us"]
        order = np.argsort(self.group, kind="stable")
        self.groups = [order[own] for own in slices_of(self.group[order])]
        self.computes = job.edges["cause"] == Cause.GPU

    def scaled(self, scenario: Scenario, factor: Array) -> Scenario:
        return scenario.scale(self.computes, np.nan_to_num(factor, nan=1, posinf=1)[self.job.owner])

    def to_the_median(self, chosen: Array) -> Array:
        """The factors that give the chosen ranks the compute of their peers' median."""
        usual_us = self.compute_us.copy()
        for own in self.groups:
            if len(own) > 1:
                usual_us[own] = median_of_others(self.compute_us[own])
        # Of two peers, the faster is the measure.
        return np.where(chosen, ratio(np.minimum(usual_us, self.compute_us), self.compute_us), 1)

    def by_stage(self, stage: Array) -> Array:
        """Each rank's stage's compute. The lower median is a healthy rank's, on the faster GPU."""
        usual_us = np.empty(len(stage))
        for each in np.unique(stage):
            usual_us[stage == each] = np.quantile(
                self.compute_us[stage == each], 0.5, method="lower"
            )
        return usual_us

    def compute_by_step_ns(self) -> tuple[Array, Array]:
        """By rank and position: its compute, and the lower median among its peers."""
        edges, steps = self.job.edges, len(self.job.weights)
        chosen = np.flatnonzero(self.computes)
        chosen = chosen[np.unique(edges["target"][chosen], return_index=True)[1]]
        cell = self.job.owner[chosen].astype(np.int64) * steps + edges["position"][chosen] % steps
        sums_ns = np.bincount(cell, edges["work_ns"][chosen], len(self.group) * steps).reshape(
            -1, steps
        )
        usual_ns = np.empty(sums_ns.shape)
        for own in self.groups:
            usual_ns[own] = np.quantile(sums_ns[own], 0.5, axis=0, method="lower")
        return sums_ns, usual_ns

    def steadied(self, scenario: Scenario) -> Scenario:
        """Over all steps, each rank of a group computes as long as the others."""
        mean_us = np.empty(len(self.group))
        for own in self.groups:
            mean_us[own] = self.compute_us[own].mean()
        return self.scaled(scenario, ratio(mean_us, self.compute_us))

    def evened(self, scenario: Scenario) -> Scenario:
        """In each step, peers compute equally long, and so do all launches of a kernel."""
        edges, owner = self.job.edges, self.job.owner[self.computes]
        position, site = edges["position"][self.computes], edges["site"][self.computes]
        _, once = np.unique(edges["target"][self.computes], return_index=True)
        # Peers may run a kernel in other shapes.
        _, kernel = encode((each.path, each.name) for each in self.job.sites)
        _, cell = distinct_rows(self.group[owner], position, kernel[site])
        work_ns = _means(cell[once], scenario.work_ns[self.computes][once])[cell]
        # Ranks may launch a kernel more or less often, as for their experts.
        first, step = distinct_rows(owner, position)
        _, alike = distinct_rows(self.group[owner[first]], position[first])
        sums_ns = np.bincount(step[once], work_ns[once]) * (position[first] != NONE)
        scenario.work_ns[self.computes] = (
            work_ns * ratio(_means(alike, sums_ns)[alike], sums_ns)[step]
        )
        return scenario

    def hosts_as_quick(self, scenario: Scenario, chosen: Array) -> Scenario:
        """Under each path, the chosen ranks' hosts take no longer than their peers'."""
        edges = self.job.edges
        paths, path = encode(site.path for site in self.job.sites)
        counted = on_host(edges) & ~has(edges, Trait.BLOCKS)
        # A kernel that starts long after all that it waits for was held up from outside.
        is_delayed = (edges["lag_ns"] > LATENCY_NS) & (edges["site"] != NONE)
        for own in (own for own in self.groups if chosen[own].any() and len(own) > 1):
            row = np.full(len(self.group), NONE)
            row[own] = np.arange(len(own))
            for times_ns, among in ((scenario.work_ns, counted), (scenario.lag_ns, is_delayed)):
                taken = among & (row[self.job.owner] != NONE)
                cell = row[self.job.owner[taken]] * len(paths) + path[edges["site"][taken]]
                sums_ns = np.bincount(cell, times_ns[taken], len(own) * len(paths))
                sums_ns = sums_ns.reshape(len(own), -1)
                usual_ns = np.quantile(sums_ns, 0.5, axis=0, method="lower")
                factor = np.where(chosen[own, None], ratio(usual_ns, sums_ns).clip(max=1), 1)
                times_ns[taken] *= factor.ravel()[cell]
        return scenario

    def slowness_of_routes(self) -> Array:
        """Per route, its median transfer over that between other ranks of the same roles."""
        edges, routes = self.job.edges, self.job.routes
        on_route = edges[["route", "work_ns"]][edges["route"] != NONE]
        on_route = on_route[np.lexsort((on_route["work_ns"], on_route["route"]))]
        transfer_ns = np.ones(len(routes))
        for own in slices_of(on_route["route"]):
            route, middle_ns = on_route[(own.start + own.stop - 1) // 2]
            transfer_ns[route] = middle_ns
        group_of = dict(zip(self.job.ranks.tolist(), self.group.tolist(), strict=True))
        alike = defaultdict(list)
        for index, (ranks, operation, size) in enumerate(routes):
            if size or operation != "AllToAll":  # whose sizes may differ from rank to rank
                alike[operation, size, *sorted(group_of[rank] for rank in ranks)].append(index)
        slowness = np.ones(len(routes))
        for members in alike.values():
            usual_ns = np.quantile(transfer_ns[members], 0.5, method="lower")
            slowness[members] = ratio(transfer_ns[members], usual_ns)
        return slowness

    def among(self, ranks: Sequence[int]) -> Array:
        return is_in(self.job.ranks, ranks)

    def of_routes(self, values: Array, otherwise: float) -> Array:
        return pick(values, self.job.edges["route"], otherwise)


def _means(cell: Array, values: Array) -> Array:
    return np.bincount(cell, values) / np.bincount(cell)
