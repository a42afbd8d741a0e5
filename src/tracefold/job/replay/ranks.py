"""Reads the graphs of a workload's ranks, and lays them side by side."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from tracefold.core.columns import NONE, Array, is_in
from tracefold.core.records import copied
from tracefold.rank.record import Rank
from tracefold.rank.summary import Summary
from tracefold.timeline.model import (
    COMM_KERNELS,
    EDGES,
    STEPS,
    HostSide,
    Site,
    host_side,
    host_sides,
)
from tracefold.traces.model import Call

# Of all ranks together. Fewer steps are replayed to stay below the first.
EDGES_TO_REPLAY, MOST_EDGES = 1_000_000, 30_000_000


@dataclass(frozen=True)
class RankGraph:
    """Its sites are the job's, and its nodes its own."""

    rank: int
    edges: Array  # in the order in which the rank got to their targets
    at_ns: Array
    steps: Array
    comm_kernels: Array
    calls: list[Call]
    inferred_waits: int


class RankGraphs:
    """Takes each rank's graphs from its summary, cut to the steps that will be replayed."""

    def __init__(self) -> None:
        # These are by world size and workload.
        self._graphs: dict[tuple[int, str], list[RankGraph]] = defaultdict(list)
        self._sites: dict[tuple[int, str], dict[Site, int]] = defaultdict(dict)
        self._declined: dict[tuple[int, str], str] = {}
        self._edges: Counter[int] = Counter()  # by world size

    def read(self, rank: Rank, summary: Summary, traced: int) -> None:
        size, workloads = rank.world_size, summary.info.workloads
        share = 1 / traced / min(len(workloads), 64)
        for info, packed in zip(workloads, host_sides(summary.host), strict=True):
            if (key := (size, info.title)) in self._declined:
                continue
            if (side := host_side(packed)).graph and self._edges[size] <= MOST_EDGES:
                self._graphs[key].append(_rank_graph(rank.rank, side, self._sites[key], share))
                self._edges[size] += len(self._graphs[key][-1].edges)
                continue
            self._declined[key] = (
                f"the ranks' graphs have over {MOST_EDGES:,} edges"
                if side.graph
                else side.no_graph + f" on rank {rank.rank}" * (size > 1)
            )
            self._edges[size] -= sum(len(graph.edges) for graph in self._graphs.pop(key, ()))

    def sites(self) -> list[Site]:
        """Of all the graphs that have not been taken."""
        return list({site: None for sites in self._sites.values() for site in sites})

    def take(
        self, world_size: int, title: str, by_step_key: bool
    ) -> tuple[list[RankGraph], list[Site]] | str:
        """A workload's graphs, which it then forgets, and their sites. Or why there are none."""
        if (key := (world_size, title)) in self._declined:
            return self._declined[key]
        if not _keep_common_steps(graphs := self._graphs.pop(key), by_step_key):
            return "the ranks' traces cover too different steps"
        return graphs, list(self._sites.pop(key))


def _rank_graph(rank: int, side: HostSide, sites: dict[Site, int], share: float) -> RankGraph:
    """`share` is the rank's of EDGES_TO_REPLAY. `sites` grows."""
    assert side.graph
    stored = side.graph
    edges, steps = copied(np.frombuffer(stored.edges, EDGES)), np.frombuffer(stored.steps, STEPS)
    comm_kernels, at_ns = (
        np.frombuffer(stored.comm_kernels, COMM_KERNELS).copy(),
        np.frombuffer(stored.at_ns, np.int64),
    )
    code = np.array([*(sites.setdefault(site, len(sites)) for site in side.sites), NONE])
    edges["site"], edges["beside"] = code[edges["site"]], code[edges["beside"]]
    graph = RankGraph(rank, edges, at_ns, steps, comm_kernels, stored.calls, stored.inferred_waits)
    most = max(1, int(len(steps) * EDGES_TO_REPLAY * share / len(edges)))
    return _until(graph, int(steps["is_long"].argmin()) + most)


def _keep_common_steps(graphs: list[RankGraph], by_step_key: bool) -> bool:
    """A step that only some ranks replay would have its waits taken for transfers.

    From here on, a step has the same key on all ranks, and the measured ones count from 0.
    False if the ranks communicate, and have none in common.
    """
    column = "key" if by_step_key else "position"
    counts = Counter(key for graph in graphs for key in graph.steps[column].tolist())
    common = np.array([key for key, count in counts.items() if count == len(graphs)], np.uint64)
    if not len(common) and all(len(graph.comm_kernels) for graph in graphs):
        return False
    # The host's exchanges of a step that leads in may follow its last kernel, and so would take
    # the ranks' different starts into the next step.
    if len(common) > 2 and any(call.host_call for graph in graphs for call in graph.calls):
        usual = graphs[0].steps[column][~graphs[0].steps["is_long"]].astype(np.uint64)
        common = np.setdiff1d(common, usual[is_in(usual, common)][:-1][:1])
    for at, graph in enumerate(graphs):
        is_common = is_in(graph.steps[column].astype(np.uint64), common) | (not len(common))
        graph = _until(graph, np.flatnonzero(is_common)[-1] + 1)
        steps = _reweighed(graph.steps, is_common[: len(graph.steps)])
        number = np.full(max(graph.edges["position"].max(), steps["position"].max()) + 2, NONE)
        number[steps["position"]] = np.arange(len(steps))
        steps["position"] = np.arange(len(steps))
        graph.edges["position"], graph.comm_kernels["key"] = (
            number[graph.edges["position"]],
            graph.comm_kernels[column],
        )
        graphs[at] = replace(graph, steps=steps)
    return True


def _reweighed(steps: Array, is_kept: Array) -> Array:
    """Those that are kept also stand for the others of their kind."""
    kept = steps[is_kept]
    whole, part = (np.bincount(each["is_long"], each["weight"], 2) for each in (steps, kept))
    kept["weight"] *= whole[kept["is_long"] * 1] / part[kept["is_long"] * 1]
    kept["weight"] /= kept["weight"].sum()
    return kept


def _until(graph: RankGraph, count: int) -> RankGraph:
    """Without what follows that many steps."""
    if count >= len(graph.steps):
        return graph
    edges, comm_kernels, steps = (
        graph.edges,
        graph.comm_kernels,
        _reweighed(graph.steps, np.arange(len(graph.steps)) < count),
    )
    is_kept = graph.at_ns <= graph.at_ns[steps["until"][-1]]
    keeps = is_kept[edges["source"]] & is_kept[edges["target"]]
    node, edges = np.cumsum(is_kept) - 1, edges.compress(keeps)
    comm_kernels = comm_kernels[
        keeps[comm_kernels["edge"]] & (comm_kernels["position"] <= steps["position"][-1])
    ]
    comm_kernels["edge"] = (np.cumsum(keeps) - 1)[comm_kernels["edge"]]
    for table, columns in ((edges, ("source", "target")), (steps, ("since", "until"))):
        for column in columns:
            table[column] = node[table[column]]
    return replace(
        graph, edges=edges, comm_kernels=comm_kernels, at_ns=graph.at_ns[is_kept], steps=steps
    )
