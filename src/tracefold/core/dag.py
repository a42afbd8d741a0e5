"""The longest paths through a graph whose edges come in an order that respects it."""

from dataclasses import dataclass

import numpy as np

from tracefold.core.columns import NONE, Array, slices_of

# A call into NumPy takes as long as this many edges do one by one.
EDGES_PER_LEVEL = 50
ROUNDING = 0.01  # of sums of nanoseconds


def finish_times(source: Array, target: Array, weight: Array, nodes: int) -> Array:
    """When each node is reached at the earliest. A node's edges in precede its edges out."""
    times = np.zeros(nodes)
    at = times.data  # far quicker than the array, one item at a time
    columns = (np.ascontiguousarray(column).data for column in (source, target, weight))
    for before, after, length in zip(*columns, strict=True):
        if (time := at[before] + length) > at[after]:
            at[after] = time
    return times


@dataclass(frozen=True)
class Levels:
    """The edges of a wide graph, in groups of which each needs only the earlier ones."""

    order: Array
    source: Array  # in that order, as are the targets
    target: Array
    groups: list[slice]
    nodes: int

    def finish_times(self, weight: Array) -> Array:
        times, weight = np.zeros(self.nodes), weight[self.order]
        for own in self.groups:
            np.fmax.at(times, self.target[own], times[self.source[own]] + weight[own])
        return times


def levels_of(source: Array, target: Array, nodes: int) -> Levels | None:
    """None if the graph is too narrow to gain, or an edge comes before one that leads to it."""
    index, last_in = np.arange(len(source)), np.full(nodes, NONE)
    np.maximum.at(last_in, target, index)
    if (last_in[source] > index).any():
        return None
    level = finish_times(source, target, np.ones(len(source)), nodes)[source]
    if level.max() * EDGES_PER_LEVEL > len(source):
        return None
    order = np.argsort(level, kind="stable")
    return Levels(order, source[order], target[order], slices_of(level[order]), nodes)


class Evaluator:
    """For a graph that is evaluated with many weights.

    Half of the nodes lie in runs that have one way in. A run's times are sums, and only the other
    edges are followed.
    """

    def __init__(self, source: Array, target: Array, nodes: int, may_be_wide: bool) -> None:
        self.source, self.target, self.nodes = source, target, nodes
        only = np.flatnonzero(np.bincount(target, minlength=nodes)[target] == 1)
        only = only[np.argsort(target[only], kind="stable")]
        is_inner = np.zeros(nodes, bool)
        is_inner[target[only]] = True
        # No run branches off another.
        self.inner = only[~(self._begins(only) & is_inner[source[only]])]
        begins = self._begins(self.inner)
        self.first = np.flatnonzero(begins)[np.cumsum(begins) - 1]
        self.root = np.arange(nodes)
        self.root[target[self.inner]] = source[self.inner][self.first]
        self.rest = np.flatnonzero(self.root[target] == target)
        self.ends = self.root[source[self.rest]], target[self.rest]
        self.levels = levels_of(*self.ends, nodes) if may_be_wide and len(self.rest) else None

    def _begins(self, edges: Array) -> Array:
        return np.asarray(self.source[edges] != np.append(NONE, self.target[edges])[:-1])

    def finish_times(self, weight: Array) -> Array:
        if not ((own := weight[self.inner]) >= 0).all():  # No node is reached before 0.
            return finish_times(self.source, self.target, weight, self.nodes)
        sums, since_root = np.cumsum(own), np.zeros(self.nodes)
        since_root[self.target[self.inner]] = sums - (sums - own)[self.first]
        weight = weight[self.rest] + since_root[self.source[self.rest]]
        if self.levels:
            return np.asarray(self.levels.finish_times(weight)[self.root] + since_root)
        return np.asarray(finish_times(*self.ends, weight, self.nodes)[self.root] + since_root)


def binding_edges(source: Array, target: Array, weight: Array, times: Array) -> Array:
    """Per node, the edge that sets its time, or NONE. Of equals, the last."""
    binding = np.full(len(times), NONE)
    tight = np.flatnonzero(times[source] + weight >= times[target] - ROUNDING)
    binding[target[tight]] = tight
    return binding


def path_back(node: int, since: float, source: Array, binding: Array, times: Array) -> Array:
    """The binding edges that lead to the node from that time on, in order."""
    path = []
    time_of, edge_into, source_of = times.data, binding.data, source.data  # quicker one by one
    while time_of[node] > since and (edge := edge_into[node]) != NONE:
        path.append(edge)
        node = source_of[edge]
    return np.array(path[::-1], np.int64)
