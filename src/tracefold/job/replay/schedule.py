"""Orders the ranks' edges so that a match comes after the arrival of all its members."""

from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from tracefold.core.columns import Array, slices_of
from tracefold.job.replay.ranks import RankGraph
from tracefold.job.transfers import Members


def schedule(
    graphs: Sequence[RankGraph], members: Members, graph: Array, edge: Array
) -> list[tuple[int, int, int]]:
    """An order of evaluation, as (graph, start, stop) of its edges, or (-1, match, 0).

    `graph` and `edge` are those of each member's kernel.
    Each rank runs until a kernel's match lacks a member. Where all are stuck, as when a send
    ended before its receive began, one goes on without the rest.
    """
    stops: list[list[tuple[int, int]]] = [[] for _ in graphs]
    arrivals: list[list[tuple[int, int]]] = [[] for _ in graphs]
    by_graph = np.argsort(graph, kind="stable")
    for part in slices_of(graph[by_graph]):
        own, own_edge = members[by_graph[part]], edge[by_graph[part]]
        edges = graphs[index := int(graph[by_graph[part.start]])].edges
        reached = np.zeros(len(graphs[index].at_ns), np.int64)
        reached[edges["target"]] = np.arange(1, len(edges) + 1)
        arrived = reached[edges["source"][own_edge]]
        for lists, at, chosen in ((stops, own_edge, own.waits), (arrivals, arrived, slice(None))):
            pairs = zip(at[chosen].tolist(), own.match[chosen].tolist(), strict=True)
            lists[index] = sorted(pairs, reverse=True)
    missing = np.bincount(members.match).tolist()
    waiting: dict[int, list[int]] = defaultdict(list)
    order, done, ready = [], [0] * len(graphs), deque(range(len(graphs)))

    def complete(match: int) -> None:
        missing[match] = 0
        order.append((-1, match, 0))
        ready.extend(waiting.pop(match, ()))

    while ready or waiting:
        if not ready:
            complete(next(iter(waiting)))
        index = ready.popleft()
        stop_at, arrive_at = stops[index], arrivals[index]
        while stop_at and missing[stop_at[-1][1]] <= 0:
            stop_at.pop()
        stop = stop_at[-1][0] if stop_at else len(graphs[index].edges)
        order.append((index, done[index], stop))
        done[index] = stop
        if stop_at:
            waiting[stop_at[-1][1]].append(index)
        while arrive_at and arrive_at[-1][0] <= stop:
            match = arrive_at.pop()[1]
            missing[match] -= 1
            if not missing[match]:
                complete(match)
    return order
