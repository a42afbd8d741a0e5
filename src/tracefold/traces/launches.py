"""Joins one process's GPU events to the calls that launched them and recorded their graphs."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from tracefold.core.columns import (
    NONE,
    Array,
    Columns,
    distinct_values,
    is_in,
    lookup,
    pick,
    slices_of,
)
from tracefold.traces.lost_threads import lost_turns
from tracefold.traces.model import Does, GpuEvents, GraphNodes, HostCalls
from tracefold.traces.recording import recording_of

GRAPH_BITS = 32
LAUNCHES = (Does.LAUNCH, Does.LAUNCH_GRAPH, Does.COPY)
_SIDES: Final = ("left", "right")

# How far before its launch a kernel may seem to start.
CLOCK_ERROR_NS = 100_000


@dataclass(frozen=True)
class Origins(Columns):
    """Per GPU event. A time means nothing where its thread is NONE."""

    launch_ns: Array
    launch_thread: Array
    launch_id: Array
    in_graph: Array
    recorded_ns: Array
    recorded_thread: Array


def find_origins(
    events: GpuEvents, calls: HostCalls, nodes: GraphNodes
) -> tuple[Origins, HostCalls]:
    """Also the launches of which the trace holds no GPU work."""
    # Some nsys versions list one call twice, under two names. The outer one starts first.
    calls = calls.reordered(np.argsort(calls.start_ns, kind="stable"))
    launch = np.where(events.correlation == 0, NONE, lookup(calls.correlation, events.correlation))
    _pair_repeated_ids(events, calls, launch)
    _pair_graph_executions(events, calls, launch)
    _pair_kernels_without_id(events, calls, launch)
    original, replayed = np.full(len(events), NONE), events.node != 0
    original[replayed] = pick(_originals(nodes), lookup(nodes.node, events.node[replayed]))
    origins = Origins(
        launch_ns=pick(calls.start_ns, launch, 0),
        launch_thread=pick(calls.thread, launch),
        launch_id=pick(calls.correlation, launch, 0),
        in_graph=replayed | (pick(calls.does, launch, 0) == Does.LAUNCH_GRAPH),
        recorded_ns=pick(nodes.created_ns, original, 0),
        recorded_thread=pick(nodes.thread, original),
    )
    lost = _unanswered(calls, launch, Does.LAUNCH, Does.LAUNCH_GRAPH)
    lost = np.append(lost, _half_answered(events, launch))
    return origins, HostCalls.concatenate([calls[lost], lost_turns(calls)])


def _half_answered(events: GpuEvents, launch: Array) -> Array:
    """The launches of a graph that have fewer of its nodes than most others."""
    replayed = (events.node != 0) & (launch != NONE)
    launches, first, nodes = np.unique(launch[replayed], return_index=True, return_counts=True)
    graph = events.node[replayed][first] >> GRAPH_BITS
    order = np.lexsort((nodes, graph))
    for own in (order[each] for each in slices_of(graph[order])):
        nodes[own] -= nodes[own[(len(own) - 1) // 2]]
    return launches[(nodes < 0) & (graph != 0)]


def _unanswered(calls: HostCalls, launch: Array, *kinds: Does) -> Array:
    """The calls of these kinds that should have started GPU work, and are no event's launch."""
    is_free = np.append(is_in(calls.does, kinds), False)
    is_free[launch] = False
    free = np.flatnonzero(is_free)
    if len(free):
        free = free[recording_of(calls)[free] == NONE]
    if not len(free):
        return free
    ids = calls.correlation[free]
    is_new = (lookup(ids, ids) == np.arange(len(free))) & ~is_in(
        ids, calls.correlation[launch[launch != NONE]]
    )
    return free[(ids == 0) | is_new]


def _pair_repeated_ids(events: GpuEvents, calls: HostCalls, launch: Array) -> None:
    """Correct `launch` where several launches have one id, as in traces that were joined.

    If as many events have it, they pair up in order. Otherwise each takes the last before it.
    """
    own = np.flatnonzero(is_in(calls.does, LAUNCHES) & (calls.correlation != 0))
    if (np.diff(calls.correlation[own]) > 0).all():
        return
    own = own[np.argsort(calls.correlation[own], kind="stable")]
    is_again = np.diff(calls.correlation[own], prepend=0) == 0
    is_listed_twice = is_again & (calls.start_ns[own] < np.roll(calls.end_ns[own], 1))
    if not (is_again & ~is_listed_twice).any():
        return
    own = own[~is_listed_twice]
    order = np.lexsort((events.start_ns, events.correlation))
    ids, asked = calls.correlation[own], events.correlation[order]
    first, stop, first_event, stop_event = (
        np.searchsorted(among, asked, side) for among in (ids, asked) for side in _SIDES
    )
    times_ns = np.append(calls.start_ns[own], events.start_ns[order] + CLOCK_ERROR_NS)
    merged = np.lexsort((times_ns, np.append(ids, asked)))
    last_before = np.maximum(np.cumsum(merged < len(own))[merged >= len(own)] - 1, first)
    in_order = first + np.arange(len(order)) - first_event
    partner = np.where(stop - first == stop_event - first_event, in_order, last_before)
    launch[order[stop - first > 1]] = own[partner[stop - first > 1]]


def _pair_kernels_without_id(events: GpuEvents, calls: HostCalls, launch: Array) -> None:
    """Fill in `launch` for kernels whose launch id is 0, as RCCL's are under some ROCm versions.

    They take the unanswered launches in order, but only if the two counts agree.
    """
    orphans = np.flatnonzero((launch == NONE) & (events.correlation == 0) & (events.node == 0))
    if len(orphans) and len(free := _unanswered(calls, launch, Does.LAUNCH)) == len(orphans):
        orphans = orphans[np.argsort(events.start_ns[orphans], kind="stable")]
        if (calls.start_ns[free] < events.start_ns[orphans] + CLOCK_ERROR_NS).all():
            launch[orphans] = free


def _originals(nodes: GraphNodes) -> Array:
    """For each node, the row of the first in its line of clones, or NONE if that is not there."""
    clones = np.flatnonzero((nodes.original != 0) & (nodes.original != nodes.node))
    # A clone has two rows: one for its creation, and one that names its original.
    clone_row = pick(clones, lookup(nodes.node[clones], nodes.node))
    parent = lookup(nodes.node, np.where(clone_row == NONE, nodes.node, nodes.original[clone_row]))
    for _ in range(len(nodes).bit_length()):  # each pass doubles the steps taken
        parent = pick(parent, parent)
    return parent


def _pair_graph_executions(events: GpuEvents, calls: HostCalls, launch: Array) -> None:
    """Fill in `launch` for graph kernels that nsys recorded without a launch id.

    Launches run far ahead of the GPU, so time does not tell which is whose, but order does.
    """
    is_orphan = (launch == NONE) & (events.node != 0)
    if not is_orphan.any():
        return
    free = _unanswered(calls, launch, Does.LAUNCH_GRAPH)

    graph = events.node >> GRAPH_BITS
    kin = np.flatnonzero((events.node != 0) & is_in(graph, distinct_values(graph[is_orphan])))
    kin = kin[np.lexsort((events.start_ns[kin], graph[kin]))]
    executions = []
    for of_graph in slices_of(graph[kin]):
        for execution in _executions(events.node[kin[of_graph]]):
            members = kin[of_graph][execution]
            # One event that kept its id, such as a copy, names the launch of them all.
            if (known := launch[members].max()) != NONE:
                launch[members[is_orphan[members]]] = known
            else:
                executions.append(members)
    executions.sort(key=lambda members: events.start_ns[members[0]])
    # Surplus executions were launched before the capture opened; surplus launches outlasted it.
    starts_ns = [events.start_ns[members[0]] for members in executions]
    first_launch_ns = calls.start_ns[free].min(initial=2**62)
    too_early = int(np.searchsorted(starts_ns, first_launch_ns - CLOCK_ERROR_NS))
    for members, call in zip(
        executions[max(too_early, len(executions) - len(free)) :], free, strict=False
    ):
        launch[members] = call


def _executions(node: Array) -> list[slice]:
    """Cut one graph's kernels, in start order, wherever a node comes round again."""
    forward = _cuts(node)
    backward = [len(node) - cut for cut in reversed(_cuts(node[::-1]))]
    # They differ if the capture opened or closed mid-graph. Whole executions start at low nodes.
    cuts = min(forward, backward, key=lambda cuts: int(node[cuts[1:-1]].min(initial=node.max())))
    return list(map(slice, cuts, cuts[1:]))


def _cuts(node: Array) -> list[int]:
    order = np.argsort(node, kind="stable")
    again = np.full(len(node), len(node))
    repeats = node[order[1:]] == node[order[:-1]]
    again[order[:-1][repeats]] = order[1:][repeats]
    first_repeat = np.minimum.accumulate(again[::-1])[::-1]
    cuts = [0]
    while cuts[-1] < len(node):
        cuts.append(int(first_repeat[cuts[-1]]))
    return cuts
