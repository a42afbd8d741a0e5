"""Joins a workload's blocks into its graph, and finds the critical path of its steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracefold.core.columns import NONE, Array
from tracefold.core.dag import binding_edges, finish_times, path_back
from tracefold.core.records import joined
from tracefold.timeline.graph import Block, new_edges
from tracefold.timeline.model import SPANS, Cause


@dataclass(frozen=True)
class Replayed:
    edges: Array
    event_of_edge: Array
    at_ns: Array
    bounds: dict[int, tuple[int, int]]  # by step, the nodes at which its step begins and ends


def join_blocks(
    blocks: Sequence[Block], step_of_event: Array, ends_a_step: Array, leads_in: bool
) -> Replayed:
    """`ends_a_step` tells the events that count for a step's time."""
    edges, events, at_ns, bounds = [], [], [], {}
    nodes = 0
    for block in blocks:
        own, times = [block.edges], [block.at_ns]
        counted = np.flatnonzero(ends_a_step[block.events])
        node, since = len(block.at_ns), NONE
        for step in np.unique(step_of_event[block.events[counted]]).tolist():
            members = counted[step_of_event[block.events[counted]] == step]
            last = _without_successor(block, block.ends[members])
            if not leads_in:
                since = int(block.starts[members][block.at_ns[block.starts[members]].argmin()])
            elif since != NONE:
                last = np.append(last, since)
            times.append(np.concatenate(times)[last].max(keepdims=True))
            own.append(new_edges(last, np.full(len(last), node), cause=Cause.QUEUE, site=NONE))
            if since != NONE:
                bounds[step] = (nodes + since, nodes + node)
            since, node = node, node + 1
        edges.append(joined(own))
        edges[-1]["source"] += nodes
        edges[-1]["target"] += nodes
        events += [block.event_of_edge, np.full(len(edges[-1]) - len(block.edges), NONE)]
        at_ns += times
        nodes += node
    return Replayed(joined(edges), np.concatenate(events), np.concatenate(at_ns), bounds)


def _without_successor(block: Block, nodes: Array) -> Array:
    is_member = np.zeros(len(block.at_ns), bool)
    is_member[nodes] = True
    is_member[block.edges["source"][is_member[block.edges["target"]]]] = False
    return np.flatnonzero(is_member)


class CriticalPaths:
    """A step's critical path leads back from its end, until the time at which the step began."""

    def __init__(self, graph: Replayed) -> None:
        self.graph, edges = graph, graph.edges
        self.source, weight = edges["source"].copy(), edges["lag_ns"] + edges["work_ns"]
        self.times = finish_times(self.source, edges["target"], weight, len(graph.at_ns))
        self.binding = binding_edges(self.source, edges["target"], weight, self.times)
        self.found: dict[int, Array] = {}

    def order_of_arrival(self) -> Array:
        """Of the edges, by when the rank gets to their targets. No edge leads back in that time."""
        edges, times = self.graph.edges, self.times
        if ((length := edges["lag_ns"] + edges["work_ns"]) < 0).any():
            times = finish_times(self.source, edges["target"], length.clip(0), len(times))
        return np.argsort(times[edges["target"]], kind="stable")

    def of(self, step: int) -> Array:
        if step not in self.found:
            since, until = self.graph.bounds[step]
            path = path_back(until, self.times[since], self.source, self.binding, self.times)
            self.found[step] = path
        return self.found[step]

    def work_ns(self, step: int) -> tuple[Array, Array]:
        """The events on it, and the time that each spends there."""
        path = self.of(step)
        path = path[self.graph.event_of_edge[path] != NONE]
        edges = self.graph.edges.take(path)
        in_step_ns = self.times[edges["target"]] - self.times[self.graph.bounds[step][0]]
        return self.graph.event_of_edge[path], np.minimum(edges["work_ns"], in_step_ns)

    def spans(self, step: int) -> Array:
        """Its work, where the trace saw it."""
        edges = self.graph.edges.take(self.of(step) if step in self.graph.bounds else [])
        edges = edges.compress(edges["work_ns"] > 0)
        spans = np.zeros(len(edges), SPANS)
        spans["end_ns"] = self.graph.at_ns[edges["target"]]
        spans["start_ns"] = spans["end_ns"] - edges["work_ns"].astype(np.int64)
        spans["cause"], spans["site"] = edges["cause"], edges["site"]
        return spans
