"""Folds the host's side of a rank into each workload's idle time and graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracefold.core.columns import NONE, Array, is_in, lookup, pick, slices_of
from tracefold.efficiency.operators.gather import OperatorCalls
from tracefold.kernels.model import KernelName, communicates
from tracefold.rank.attribute import Attributed
from tracefold.rank.communication import CallDescriber
from tracefold.rank.drawn import Drawing
from tracefold.rank.exchanges import steps_of
from tracefold.rank.kept import Kept
from tracefold.rank.step_time import Windows, step_keys
from tracefold.rank.summary import WorkloadInfo
from tracefold.timeline.critical_path import CriticalPaths, Replayed, join_blocks
from tracefold.timeline.graph import Block, Shared, build_block
from tracefold.timeline.idle import exchanging_ns, explain, find_gaps, idle_rows, move_to_exposed
from tracefold.timeline.lane import Lane, Pieces
from tracefold.timeline.model import (
    COMM_KERNELS,
    SPANS,
    STEPS,
    Cause,
    HostSide,
    StoredGraph,
)
from tracefold.timeline.sample import EVENTS_TO_REPLAY, Sample, choose_sample, why_not
from tracefold.timeline.sites import Sites
from tracefold.traces.model import Call, Gpu

MOST_SPANS = 20_000


@dataclass(frozen=True)
class _Workload:
    steps: slice  # among the kept ones
    sample: Sample | None
    no_graph: str


def fold_host(
    rank: Attributed,
    kept: Kept,
    kernels: Sequence[KernelName],
    windows: Windows,
    infos: Sequence[WorkloadInfo],
    steps: Array,
    launched: OperatorCalls | None,
    drawing: Drawing,
    describer: CallDescriber,
) -> tuple[list[HostSide], Array, Array]:
    """Also each event's time on the critical path per step, and whether each workload has one.

    In `steps`, the host's communication moves from idle time to exposed.
    """
    lane, drawn, first_ns = Lane(rank), drawing.windows, drawing.table["start_ns"]
    sites, workloads = Sites(lane, kernels, launched), _workloads(rank, kept, windows, infos)
    blocks = [block for p in workloads if p.sample for block in p.sample.blocks]
    last_ns = max(lane.reach_ns.max(initial=0), _launch_ns(rank).max()) + 1
    edges_ns = np.append(rank.steps.start_ns, last_ns)
    first, last = np.array(blocks, np.int64).reshape(-1, 2).T
    since_ns = np.append(drawn.since_ns, edges_ns[first])
    until_ns = np.append(drawn.until_ns, np.maximum(edges_ns[last + 1], edges_ns[first] + 1))
    idle, hosts = _explain_gaps(sites, kept, windows, steps, since_ns, until_ns)
    of_drawn, of_blocks = hosts[: len(drawn)], iter(hosts[len(drawn) :])

    del lane.edges_ns  # Nothing more is cut.
    shared = _shared(lane, kernels)
    sides, critical_ns = [], np.zeros(len(rank.unit.events))
    keys = step_keys(rank.steps)
    graphs: list[tuple[Replayed, CriticalPaths, int] | None] = []
    counts = {leads_in: _counting(rank, kept, leads_in) for leads_in in (False, True)}
    for workload in workloads:
        graph = None
        if sample := workload.sample:
            own = [next(of_blocks) for _ in sample.blocks]
            graph = _graph(shared, sites, counts[sample.leads_in], sample, own)
            for step, weight in zip(sample.measured.tolist(), sample.weight, strict=True):
                if step in graph[0].bounds:
                    events, time_ns = graph[1].work_ns(step)
                    critical_ns[events] += time_ns * weight
        graphs.append(graph)
    all_sites = list(sites.index)
    for workload, rows, graph, shown in zip(
        workloads, idle, graphs, slices_of(drawing.table["workload"]), strict=True
    ):
        rows["idle_us"] /= np.count_nonzero(windows.is_timed[workload.steps])
        lanes = [_spans(*host) for host in of_drawn[shown]]
        paths = [graph[1].spans(step) for step in drawing.step[shown].tolist()] if graph else []
        for spans, step in zip(lanes + paths, [*range(shown.start, shown.stop)] * 2, strict=False):
            spans["start_ns"] -= first_ns[step]
            spans["end_ns"] -= first_ns[step]
        columns = [table["site"] for table in (rows, *lanes, *paths)]
        columns += [graph[0].edges["site"], graph[0].edges["beside"]] if graph else []
        is_used = np.zeros(len(all_sites) + 1, bool)
        is_used[np.concatenate(columns)] = True
        used, renumbered = (
            np.flatnonzero(is_used[:-1]),
            np.append(np.cumsum(is_used[:-1]) - 1, NONE),
        )
        for column in columns:
            column[:] = renumbered[column]
        stored = None
        if graph and workload.sample:
            stored = _stored(lane, describer, graph[1], workload.sample, keys, graph[2])
        sides.append(
            HostSide(
                [all_sites[index] for index in used.tolist()],
                rows.tobytes(),
                stored,
                workload.no_graph or ("" if stored else "its steps have no work with a duration"),
                [spans[:MOST_SPANS].tobytes() for spans in lanes],
                [spans[:MOST_SPANS].tobytes() for spans in paths],
            )
        )
    return sides, critical_ns, np.array([side.graph is not None for side in sides])


def _explain_gaps(
    sites: Sites, kept: Kept, windows: Windows, steps: Array, since_ns: Array, until_ns: Array
) -> tuple[list[Array], list[tuple[Pieces, Array]]]:
    """Each workload's IDLE rows. Also the pieces of the given intervals, with their sites.

    Those are named with the first batch of gaps, which spares a small rank a second pass.
    """
    lane, explained, hosts = sites.lane, [], []
    exposed_ns = np.zeros(len(steps))
    for gaps in find_gaps(lane, windows, kept.workload_of_step):
        own = gaps.intervals()
        pieces = lane.cut(np.append(own[0], since_ns), np.append(own[1], until_ns))
        site = sites.of_pieces(pieces)
        bounds = np.searchsorted(pieces.interval, len(own[0]) + np.arange(len(since_ns) + 1))
        hosts += [(pieces[at], site[at]) for at in map(np.arange, bounds, bounds[1:])]
        since_ns = until_ns = since_ns[:0]
        explained.append(explain(gaps, pieces[: bounds[0]], site[: bounds[0]], sites))
        if len(lane.exchanges):
            exposed_ns += exchanging_ns(gaps, pieces, len(steps))
    if len(lane.exchanges):
        move_to_exposed(steps, lane, windows, exposed_ns / 1000)
    return idle_rows(explained, len(kept.workloads)), hosts


def _launch_ns(rank: Attributed) -> Array:
    """Or an event's start, where its launch is not in the trace."""
    origins = rank.unit.origins
    if not (is_unknown := origins.launch_thread == NONE).any():
        return origins.launch_ns
    return np.where(is_unknown, rank.unit.events.start_ns, origins.launch_ns)


def _shared(lane: Lane, kernels: Sequence[KernelName]) -> Shared:
    trace, unit = lane.rank.trace, lane.rank.unit
    events, origins, waits, copies = unit.events, unit.origins, trace.waits, trace.copies
    launch_ns = _launch_ns(lane.rank)
    by_launch = np.argsort(launch_ns, kind="stable")
    waits, copies = waits[waits.process == unit.process], copies[copies.process == unit.process]
    return Shared(
        lane,
        waits[np.argsort(waits.correlation, kind="stable")],
        copies[np.argsort(copies.correlation, kind="stable")],
        trace.gpus.get((unit.process, unit.device), Gpu()),
        communicates(kernels)[events.name],
        launch_ns,
        by_launch,
        launch_ns[by_launch],
        np.sort(events.end_ns),
        np.maximum.accumulate(events.end_ns[by_launch]),
        np.flatnonzero(origins.launch_thread == NONE),
    )


def _workloads(
    rank: Attributed, kept: Kept, windows: Windows, infos: Sequence[WorkloadInfo]
) -> list[_Workload]:
    time_ns = np.bincount(
        kept.workload_of_step, (windows.until_ns - windows.since_ns) * windows.is_timed
    )
    places = np.argsort(np.argsort(-time_ns, kind="stable")).tolist()
    workloads = []
    for steps, own, info, place in zip(
        slices_of(kept.workload_of_step), kept.workloads, infos, places, strict=True
    ):
        drawn, sample = [info.typical_step, steps.start + own.middle], None
        events = kept.chosen[slice(*np.searchsorted(kept.step, [drawn[0], drawn[0] + 1]))]
        if not (no_graph := why_not(rank, events, place)):
            shown = own.kept[np.array(drawn) - steps.start].tolist()
            most = EVENTS_TO_REPLAY // len(infos) // len(events)
            sample = choose_sample(own.kept, windows[steps], shown, most)
        workloads.append(_Workload(steps, sample, no_graph))
    return workloads


def _counting(rank: Attributed, kept: Kept, leads_in: bool) -> Array:
    """The events that count for a step's time."""
    events, by_markers = rank.unit.events, rank.steps.found_by == "markers"
    lasts = (rank.places.step != NONE) & (events.end_ns > events.start_ns)
    return lasts & (kept.tabulated if by_markers else ~rank.on_side_thread | (not leads_in))


def _graph(
    shared: Shared, sites: Sites, counts: Array, sample: Sample, hosts: list[tuple[Pieces, Array]]
) -> tuple[Replayed, CriticalPaths, int]:
    rank, blocks = shared.lane.rank, []
    all_events, step = rank.unit.events, rank.places.step
    launch_thread = rank.unit.origins.launch_thread
    for (first, last), (pieces, site) in zip(sample.blocks, hosts, strict=True):
        launched = slice(
            *np.searchsorted(shared.launches_ns, [pieces.start_ns[0], pieces.end_ns[-1]])
        )
        events = shared.by_launch[launched]
        # An event without a launch may start after the host has gone on to later steps.
        others = shared.without_launch
        others = others[(first <= step[others]) & (step[others] <= last)]
        events = np.append(events[(launch_thread[events] != NONE) | (step[events] == NONE)], others)
        events = events[np.lexsort((all_events.start_ns[events], _order_ns(shared, events)))]
        needs_start = shared.communicates[events]
        if not sample.leads_in and (own := np.flatnonzero(counts[events])).size:
            needs_start[own[all_events.start_ns[events[own]].argmin()]] = True
        named = sites.of_events(events)
        blocks.append(
            build_block(shared, pieces, site, events, named, needs_start, sample.leads_in)
        )
        _mark_measured(blocks[-1], rank, sample)
    graph = join_blocks(blocks, step, counts, sample.leads_in)
    return graph, CriticalPaths(graph), sum(block.inferred_waits for block in blocks)


def _mark_measured(block: Block, rank: Attributed, sample: Sample) -> None:
    """The host's time counts for the step that it launches next."""
    of_event, launch_ns = rank.places.step[block.events], rank.unit.origins.launch_ns[block.events]
    order = np.flatnonzero(of_event != NONE)[np.argsort(launch_ns[of_event != NONE], kind="stable")]
    step = np.append(of_event[order], NONE)[np.searchsorted(launch_ns[order], block.at_ns)]
    if not sample.leads_in and len(order):  # The step is its span, from its first kernel on.
        step[block.at_ns < rank.unit.events.start_ns[block.events[order]].min()] = NONE
    step[block.starts] = step[block.ends] = of_event
    block.edges["position"] = np.where(is_in(step, sample.measured), step, NONE)[
        block.edges["target"]
    ]


def _order_ns(shared: Shared, events: Array) -> Array:
    """An event without a launch follows the one that started last before it."""
    start_ns, order_ns = shared.lane.rank.unit.events.start_ns[events], shared.launch_ns[events]
    has_launch = shared.lane.rank.unit.origins.launch_thread[events] != NONE
    known = np.flatnonzero(has_launch)
    if len(known) < len(events):
        known = known[np.argsort(start_ns[known], kind="stable")]
        latest = pick(known, np.searchsorted(start_ns[known], start_ns, side="right") - 1)
        order_ns = np.where(has_launch, order_ns, pick(order_ns, latest, 0))
    return order_ns


def _stored(
    lane: Lane,
    describer: CallDescriber,
    paths: CriticalPaths,
    sample: Sample,
    keys: Array,
    inferred_waits: int,
) -> StoredGraph | None:
    rank, graph, position = lane.rank, paths.graph, np.zeros(len(keys), np.int64)
    for workload in rank.steps.workloads:
        position[workload.steps] = np.arange(len(workload.steps))
    has_work = is_in(sample.measured, list(graph.bounds))
    if not (measured := sample.measured[has_work].tolist()):
        return None
    steps = np.zeros(len(measured), STEPS)
    steps["since"], steps["until"] = np.array([graph.bounds[step] for step in measured]).T
    steps["observed_ns"] = graph.at_ns[steps["until"]] - graph.at_ns[steps["since"]]
    steps["position"], steps["key"] = position[measured], keys[measured]
    steps["weight"], steps["is_long"] = sample.weight[has_work], sample.is_long[has_work]
    graph.edges["position"] = pick(position, graph.edges["position"])
    calls, edge, call, step = _communication(lane, describer, graph)
    edges, comm_kernels = graph.edges, np.zeros(len(edge), COMM_KERNELS)
    if len(edge):
        order = paths.order_of_arrival()
        edges, edge = edges.take(order), np.argsort(order)[edge]
    comm_kernels["edge"], comm_kernels["call"] = edge, call
    comm_kernels["key"], comm_kernels["position"] = keys[step], position[step]
    return StoredGraph(
        edges=edges.tobytes(),
        steps=steps.tobytes(),
        comm_kernels=comm_kernels.tobytes(),
        at_ns=graph.at_ns.tobytes(),
        calls=calls,
        inferred_waits=inferred_waits,
    )


def _communication(
    lane: Lane, describer: CallDescriber, graph: Replayed
) -> tuple[list[Call], Array, Array, Array]:
    """The distinct calls, and each communicating edge with its call and its step."""
    rank, edge = lane.rank, np.flatnonzero(graph.edges["cause"] == Cause.COMMUNICATION)
    on_host = edge[(graph.event_of_edge[edge] == NONE) & (graph.edges["work_ns"][edge] > 0)]
    step = pick(rank.places.step, graph.event_of_edge[edge])
    edge, step = edge[step != NONE], step[step != NONE]
    calls, call = describer.of(graph.event_of_edge[edge])
    if not len(on_host):
        return calls, edge, call, step
    exchange = lookup(lane.exchanges.end_ns, graph.at_ns[graph.edges["target"][on_host]])
    host_step = pick(steps_of(rank, lane.exchanges.call, lane.asked_ns), exchange)
    own = np.flatnonzero(host_step != NONE)
    own = own[np.argsort(exchange[own], kind="stable")]
    return (
        [*calls, *rank.trace.exchange_calls],
        np.append(edge, on_host[own]),
        np.append(call, len(calls) + lane.exchanges.call[exchange[own]]),
        np.append(step, host_step[own]),
    )


def _spans(pieces: Pieces, site: Array) -> Array:
    spans = np.zeros(len(pieces), SPANS)
    spans["start_ns"], spans["end_ns"] = pieces.start_ns, pieces.end_ns
    spans["cause"], spans["site"] = pieces.cause, site
    return spans
