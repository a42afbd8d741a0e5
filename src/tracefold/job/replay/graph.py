"""The graph of all ranks of a workload, and the step time that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xxhash import xxh3_128_intdigest

from tracefold.core.columns import NONE, Array
from tracefold.core.dag import Evaluator
from tracefold.core.records import as_bytes, copied, joined
from tracefold.job.clocks import Ends, align_clocks
from tracefold.job.matching import Lags, Matcher, RankCalls
from tracefold.job.replay.ranks import RankGraph
from tracefold.job.replay.schedule import schedule
from tracefold.job.transfers import Route
from tracefold.timeline.graph import new_edges
from tracefold.timeline.model import EDGES, Cause, Site

# From this many on, the graph may be wide enough to be evaluated a level at a time.
MANY_RANKS = 32


@dataclass(frozen=True)
class JobGraph:
    ranks: Array
    sites: list[Site]
    edges: Array  # in an order of evaluation
    owner: Array  # per edge, as an index into `ranks`
    nodes: int
    steps: Array
    step_owner: Array
    inferred_waits: int
    routes: list[Route]
    weights: Array  # by an edge's position, what it counts in a mean step. The last is 0

    def lengths_ns(self) -> Array:
        return self.edges["lag_ns"] + self.edges["work_ns"]

    @cached_property
    def _evaluator(self) -> Evaluator:
        ends = self.edges["source"].copy(), self.edges["target"].copy()
        return Evaluator(*ends, self.nodes, len(self.ranks) >= MANY_RANKS)

    def times_ns(self, lengths_ns: Array) -> Array:
        return self._evaluator.finish_times(lengths_ns)

    def step_ns(self, lengths_ns: Array) -> float:
        """Several fixes may come to the same lengths."""
        if (key := xxh3_128_intdigest(lengths_ns.data)) not in self._known_ns:
            self._known_ns[key] = self.step_at(self.times_ns(lengths_ns))
        return self._known_ns[key]

    @cached_property
    def _known_ns(self) -> dict[int, float]:
        return {}

    def step_at(self, times_ns: Array) -> float:
        return self._slowest(times_ns[self.steps["until"]] - times_ns[self.steps["since"]])

    @property
    def observed_ns(self) -> float:
        return self._slowest(self.steps["observed_ns"])

    def _slowest(self, each_ns: Array) -> float:
        return float(np.bincount(self.step_owner, each_ns * self.steps["weight"]).max())


def join_ranks(graphs: Sequence[RankGraph], sites: list[Site], lags: Lags) -> JobGraph:
    """A match is a node, which its members' kernels lead to and, where they wait, go on from."""
    matches = Matcher(list(map(_calls, graphs)), lags).whole()
    members, routes = matches.members, matches.routes
    of_graph = matches.kernels.owner[members.kernel]
    edge = np.concatenate([graph.comm_kernels["edge"] for graph in graphs])
    is_at_edge = matches.kernels.is_at_edge
    open_graph, open_edge = matches.kernels.owner[is_at_edge], edge[is_at_edge]
    edge = edge[members.kernel]
    end_ns = np.concatenate(
        [g.at_ns[g.edges["target"][g.comm_kernels["edge"]]] - g.at_ns[0] for g in graphs]
    )[members.kernel]
    ends = Ends(members.match, of_graph, end_ns, members.is_message)
    offset_ns, _ = align_clocks(ends.where(members.waits), len(graphs))
    del matches, end_ns, ends
    first_node = np.cumsum([1, *(len(graph.at_ns) for graph in graphs)])  # node 0 is time 0
    first_edge = np.cumsum([0, *(len(graph.edges) for graph in graphs)])
    # By match, first the arrivals and then the departures.
    of_match = np.append(members.match, members.match[members.waits])
    by_match = np.argsort(of_match, kind="stable")
    first_shared = first_edge[-1] + np.append(0, np.cumsum(np.bincount(of_match)))
    place = _places(schedule(graphs, members, of_graph, edge), first_edge, first_shared) + np.int32(
        len(graphs)
    )
    edges = np.empty(len(graphs) + len(place), EDGES)
    owner = np.empty(len(edges), np.int32)
    edges[: len(graphs)] = new_edges(
        np.zeros(len(graphs)),
        first_node[:-1],
        lag_ns=offset_ns,
        cause=Cause.QUEUE,
        site=NONE,
    )
    owner[: len(graphs)] = np.arange(len(graphs))
    for index, graph in enumerate(graphs):
        own, at = copied(graph.edges), place[first_edge[index] : first_edge[index + 1]]
        for column in ("source", "target"):
            own[column] += np.int32(first_node[index])
        as_bytes(edges)[at], owner[at] = as_bytes(own), index

    kernel, match = place[first_edge[of_graph] + edge], first_node[-1] + members.match
    # A kernel in several matches is on the route of the longest.
    by_length = np.argsort(members.transfer_ns, kind="stable")
    edges["work_ns"][kernel[by_length]] = members.transfer_ns[by_length]
    edges["route"][kernel[by_length]] = members.route[by_length]
    arrivals = new_edges(edges["source"][kernel], match, cause=Cause.QUEUE, site=NONE)
    departures = edges.take(kernel)
    departures["source"], departures["work_ns"] = match, members.transfer_ns
    departures["route"] = members.route
    shared = place[first_edge[-1] :]
    both = joined([arrivals, departures.compress(members.waits)])
    as_bytes(edges)[shared] = as_bytes(both)[by_match]
    owner[shared] = np.append(of_graph, of_graph[members.waits])[by_match]

    steps = [graph.steps for graph in graphs]
    step_owner = np.repeat(np.arange(len(graphs)), list(map(len, steps)))
    all_steps = np.concatenate(steps)
    for column in ("since", "until"):
        all_steps[column] += first_node[step_owner].astype(np.int32)
    job = JobGraph(
        ranks=np.array([graph.rank for graph in graphs]),
        sites=sites,
        edges=edges,
        owner=owner,
        nodes=int(first_node[-1]) + len(first_shared),
        steps=all_steps,
        step_owner=step_owner,
        routes=routes,
        inferred_waits=sum(graph.inferred_waits for graph in graphs),
        weights=np.append(np.bincount(all_steps["position"], all_steps["weight"]) / len(graphs), 0),
    )
    _leave_out_open_steps(job, place[first_edge[open_graph] + open_edge])
    return job


def _leave_out_open_steps(job: JobGraph, at_edge: Array) -> None:
    """A rank that lags ends its last step in a wait for work that is not replayed, and that no
    change would shorten. The step is measured on the ranks that no such wait holds up."""
    at_edge = at_edge[job.edges["position"][at_edge] != NONE]
    if len(at_edge):
        lengths = np.zeros(len(job.edges))
        lengths[at_edge] = 1
        is_held_up = np.bincount(job.step_owner, job.times_ns(lengths)[job.steps["until"]]) > 0
        if not is_held_up.all():
            job.steps["weight"][is_held_up[job.step_owner]] = 0


def _calls(graph: RankGraph) -> RankCalls:
    kernels = graph.comm_kernels
    position, first, step = np.unique(kernels["position"], return_index=True, return_inverse=True)
    follows = np.diff(position, prepend=position[:1]) == 1
    duration_ns = graph.edges["work_ns"][graph.comm_kernels["edge"]]
    return RankCalls(
        graph.rank, graph.calls, kernels["key"][first], follows, step, kernels["call"], duration_ns
    )


def _places(parts: list[tuple[int, int, int]], first_edge: Array, first_shared: Array) -> Array:
    """Where the schedule puts each of the ranks' edges, and then each of the matches'."""
    graph, start, stop = np.array(parts, np.int64).T
    at = np.where(graph < 0, start, 0)
    first = np.where(graph < 0, first_shared[at], first_edge[graph] + start)
    counts = np.where(graph < 0, np.diff(first_shared, append=0)[at], stop - start)
    by_first = np.argsort(first, kind="stable")
    moved_by = (np.cumsum(counts) - counts - first)[by_first].astype(np.int32)
    return np.arange(counts.sum(), dtype=np.int32) + np.repeat(moved_by, counts[by_first])
