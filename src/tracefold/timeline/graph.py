"""Builds the dependency graph of a block of steps.

The host's nodes are the edges of its pieces, and each GPU event has one for its end. A kernel
starts after its launch, its stream's previous work and the events that its stream waits for. A
blocking call returns once its GPU work has ended. Whichever of these came last keeps its measured
lag, and the others get the usual one.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np

from tracefold.core.columns import NONE, Array, bounds_by, is_in, lookup, pick
from tracefold.core.records import joined
from tracefold.core.yamlfile import read_yaml
from tracefold.resources import ROOT
from tracefold.timeline.exchanges import serve_exchanges
from tracefold.timeline.lane import LONG_GAP_NS, Lane, Pieces
from tracefold.timeline.model import EDGES, Cause, Trait
from tracefold.timeline.waits import (
    MOST_INFERRED_NS,
    Stretch,
    blocking_calls,
    previous_on_stream,
    waits_between_streams,
)
from tracefold.traces.model import Copies, Does, Gpu, Waits, Way

USUAL_GAP_NS, USUAL_LATENCY_NS = 1_000, 5_000
# A host that waits for a kernel goes on about this long after its end.
WAKING_NS = 15_000
# CUDA queues about this many launches, and holds the next call until one has run.
QUEUE_DEPTH = 1024
# A call that takes this many times what it can, behind this many events, was blocked so.
QUEUE_FULL_FACTOR, QUEUE_FULL_BEHIND = 4, 200

Table = TypeVar("Table", Waits, Copies)


@dataclass(frozen=True)
class Shared:
    """What the blocks of a rank share."""

    lane: Lane
    waits: Waits  # by correlation, as are the copies
    copies: Copies
    gpu: Gpu
    communicates: Array  # per event, as are the next two
    launch_ns: Array  # or its start, where the launch is not in the trace
    by_launch: Array  # the events in that order
    launches_ns: Array  # sorted, as are the ends
    ends_ns: Array
    reach_ns: Array  # in launch order, the latest end so far
    without_launch: Array  # the events


@dataclass(frozen=True)
class Block:
    edges: Array  # EDGES
    event_of_edge: Array  # the event whose work it is, or NONE
    at_ns: Array  # per node
    events: Array  # as the rank numbers them
    starts: Array  # each one's node, where it has one for its start
    ends: Array
    inferred_waits: int


def build_block(
    shared: Shared,
    pieces: Pieces,
    sites: Array,
    events: Array,
    event_sites: Array,
    needs_start: Array,
    is_cold: bool,
) -> Block:
    """A cold block starts with an idle GPU. `sites` are the pieces'."""
    lane, unit = shared.lane, shared.lane.rank.unit
    host_ns = np.append(pieces.start_ns, pieces.end_ns[-1])
    first, last = np.searchsorted(lane.calls.start_ns, host_ns[[0, -1]])
    call = lane.call_of_event[events]
    call = np.where((first <= call) & (call < last), call - first, NONE)
    calls, own = lane.calls[first:last], unit.events[events]
    launched_ns = np.where(call == NONE, shared.launch_ns[events], pick(calls.end_ns, call))
    ids = np.append(own.correlation, calls.correlation)
    waits, copies = _among(shared.waits, ids[ids > 0]), _among(shared.copies, own.correlation)
    stretch = Stretch(calls, own, call, launched_ns, waits, copies)
    asked_ns = np.where(call == NONE, shared.launch_ns[events], pick(calls.start_ns, call))
    # What MPI itself launches moves with the end of its call, whose wait may come first.
    asked_ns = np.where(pick(calls.does, call) == Does.EXCHANGE, launched_ns, asked_ns)
    slot = np.maximum.accumulate(np.searchsorted(host_ns, asked_ns, side="right") - 1).clip(0)

    # Each event's nodes follow that of its launch.
    nodes_before = np.append(0, np.cumsum(1 + needs_start))
    host = np.arange(len(host_ns)) + nodes_before[np.searchsorted(slot, np.arange(len(host_ns)))]
    ends = slot + nodes_before[1:]
    starts = ends - needs_start
    at_ns = np.empty(len(host) + nodes_before[-1], np.int64)
    at_ns[host], at_ns[starts], at_ns[ends] = host_ns, own.start_ns, own.end_ns

    earlier = np.searchsorted(shared.launches_ns, host_ns[0])
    backlog_ns = shared.reach_ns[:earlier][-1:].max(initial=host_ns[0])
    gpu = _Gpu(shared, stretch, events, event_sites, starts, ends)
    parts = gpu.edges(host[slot], host_ns[slot], backlog_ns if is_cold else None)
    parts += _host_edges(shared, gpu, pieces, sites, first, host, backlog_ns)
    edges, event_of_edge = (joined(each) for each in zip(*parts, strict=True))
    stalled = np.flatnonzero(edges["lag_ns"] > LONG_GAP_NS)
    middle_ns = (
        at_ns[edges["target"][stalled]] - edges["work_ns"][stalled] - edges["lag_ns"][stalled] / 2
    )
    piece = np.searchsorted(host_ns, middle_ns) - 1
    is_blocked = is_in(pick(pieces.cause, piece.clip(max=len(pieces))), (Cause.SYNC, Cause.COPY))
    edges["beside"][stalled[is_blocked]] = sites[piece[is_blocked]]
    order = np.flatnonzero(edges["source"] < edges["target"])
    order = order[np.argsort(edges["target"][order], kind="stable")]
    return Block(edges.take(order), event_of_edge[order], at_ns, events, starts, ends, gpu.inferred)


def _among(table: Table, ids: Array) -> Table:
    """Its rows from the least of these correlations to the greatest."""
    edges = [ids.min(), ids.max() + 1] if len(ids) else [0, 0]
    return table[slice(*np.searchsorted(table.correlation, edges))]


def new_edges(source: Array, target: Array, **columns: Any) -> Array:
    edges = np.zeros(len(source), EDGES)
    edges["source"], edges["target"] = source, target
    edges["beside"] = edges["position"] = edges["route"] = NONE
    for column, values in columns.items():
        edges[column] = values
    return edges


class _Gpu:
    def __init__(
        self,
        shared: Shared,
        stretch: Stretch,
        events: Array,
        sites: Array,
        starts: Array,
        ends: Array,
    ) -> None:
        self.shared, self.stretch, self.events = shared, stretch, events
        self.sites, self.starts, self.ends, self.inferred = sites, starts, ends, 0
        copies = stretch.copies
        copy = lookup(copies.correlation, stretch.events.correlation)
        self.in_graph = shared.lane.rank.unit.origins.in_graph[events]
        # Reading a few bytes waits for the GPU wherever they go.
        is_large = pick(copies.host_bytes, copy, 0) > 65_536
        self.is_pageable = (pick(copies.is_pageable, copy, 0) != 0) & is_large & ~self.in_graph
        self.stages = serve_exchanges(stretch.calls)
        way = stretch.events.way * (is_large & ~pick(self.stages, stretch.call_of_event, False))
        self.traits = self.is_pageable * Trait.PAGEABLE | _direction(way)
        self.pinned_ns = pick(copies.host_bytes, copy, 0) / _host_link_gbps(shared.gpu.name or "")

    def edges(
        self, launch: Array, launch_ns: Array, backlog_ns: int | None
    ) -> list[tuple[Array, Array]]:
        own, index = self.stretch.events, np.arange(len(self.events))
        previous = previous_on_stream(own)
        (awaited, waiting), self.inferred = waits_between_streams(self.stretch, previous)
        # A kernel that starts early waits for the one before it, and only then works.
        start_ns = np.maximum(own.start_ns, pick(own.end_ns, previous, -(2**62))).clip(
            max=own.end_ns
        )
        follows = np.flatnonzero(previous != NONE)
        launched = np.flatnonzero(pick(launch, previous) != launch)
        before, after = np.append(previous[follows], awaited), np.append(follows, waiting)
        event = np.append(launched, after)
        lag_ns = start_ns[event] - np.append(launch_ns[launched], own.end_ns[before])
        usual_ns = np.repeat([USUAL_LATENCY_NS, USUAL_GAP_NS], [len(launched), len(after)])
        slack_ns, least_ns = lag_ns - usual_ns, np.full(len(index), 2**62)
        np.minimum.at(least_ns, event, slack_ns)
        is_last = slack_ns == least_ns[event]
        if backlog_ns is not None:  # It waited for work that is not in the block.
            is_last &= (start_ns[event] > backlog_ns + MOST_INFERRED_NS) | (
                lag_ns < MOST_INFERRED_NS
            )
            of_launch, since_backlog_ns = lag_ns[: len(launched)], start_ns[launched] - backlog_ns
            np.minimum(
                of_launch,
                since_backlog_ns,
                out=of_launch,
                where=since_backlog_ns > MOST_INFERRED_NS,
            )

        is_call = self.shared.communicates[self.events]
        work = new_edges(
            self.starts,
            self.ends,
            work_ns=own.end_ns - start_ns,
            pinned_ns=self.pinned_ns,
            cause=np.where(is_call, Cause.COMMUNICATION, Cause.GPU),
            traits=self.traits,
            site=self.sites,
            shared_depth=self.shared.lane.rank.places.shared_depth[self.events],
        )
        apart = self.starts != self.ends
        edges = work.take(event)
        edges["source"], edges["target"] = (
            np.append(launch[launched], self.ends[before]),
            self.starts[event],
        )
        edges["lag_ns"] = np.where(is_last, lag_ns, np.minimum(lag_ns, usual_ns))
        edges["work_ns"][apart[event]], edges["cause"][apart[event]] = 0, Cause.QUEUE
        edges["traits"][len(launched) :] |= (~self.in_graph[after] * Trait.QUEUED).astype(np.int8)
        return [
            (edges, np.where(apart[event], NONE, self.events[event])),
            (work.compress(apart), self.events[apart]),
        ]


def _host_edges(
    shared: Shared,
    gpu: _Gpu,
    pieces: Pieces,
    sites: Array,
    first_call: int,
    host: Array,
    backlog_ns: int,
) -> list[tuple[Array, Array]]:
    stretch, calls = gpu.stretch, gpu.stretch.calls
    awaited, blocked = blocking_calls(shared.lane, stretch)
    last_piece = np.searchsorted(pieces.start_ns, calls.end_ns) - 1
    end_ns = np.minimum(calls.end_ns, pieces.end_ns[-1])

    # A call's own time is what follows its wait.
    waited_ns = np.where(calls.does == Does.WAIT, np.minimum(backlog_ns, end_ns), calls.start_ns)
    np.maximum.at(waited_ns, blocked, stretch.events.end_ns[awaited])
    own_ns = end_ns - waited_ns.clip(calls.start_ns, end_ns)
    is_blocked, usual_ns = _blocked_by_full_queue(shared, stretch, blocked)
    own_ns[is_blocked] = usual_ns[is_blocked]
    call = np.where(pieces.call >= first_call, pieces.call - first_call, NONE)
    is_waiting = pick(own_ns < end_ns - calls.start_ns, call, False)
    work_ns = np.where(is_waiting, 0, pieces.end_ns - pieces.start_ns)
    waits = np.flatnonzero(own_ns < end_ns - calls.start_ns)
    work_ns[last_piece[waits]] = own_ns[waits]
    # An exchange is one edge, whatever ranges lie inside it.
    inner = np.flatnonzero((pieces.cause == Cause.COMMUNICATION) & (call != NONE))
    inner_ns, work_ns[inner] = work_ns[inner], 0
    np.add.at(work_ns, last_piece[call[inner]], inner_ns)

    # PyTorch follows a blocking copy with a wait for its stream.
    way, of_copy = stretch.events.way, np.zeros(len(calls) + 1, np.int64)
    own = gpu.is_pageable * Trait.PAGEABLE | _direction(way * ~gpu.in_graph)
    np.bitwise_or.at(of_copy, stretch.call_of_event[own != 0], own[own != 0])
    of_copy[-1] = 0
    of_copy[1:-1] |= of_copy[:-2] * (calls.does[1:] == Does.WAIT)
    polls, polled = _polling(gpu, pieces)
    work_ns[polls] = pieces.end_ns[polls] - stretch.events.end_ns[polled]
    traits = pieces.is_long * Trait.LONG | of_copy[call]
    traits |= pick(gpu.stages, call, False) * Trait.STAGES
    traits[polls] = 0
    lane = new_edges(
        host[:-1], host[1:], work_ns=work_ns, cause=pieces.cause, traits=traits, site=sites
    )

    blocks = lane.take(np.append(last_piece[blocked], polls))
    blocks["source"] = gpu.ends[np.append(awaited, polled)]
    blocks["lag_ns"][: len(blocked)] = (end_ns[blocked] - stretch.events.end_ns[awaited]).clip(
        max=0
    )
    blocks["traits"] |= np.int8(Trait.BLOCKS)

    eager = np.flatnonzero(~gpu.in_graph & (stretch.call_of_event != NONE))
    ended = np.searchsorted(np.sort(stretch.events.end_ns[eager]), stretch.launched_ns[eager])
    depth = max(QUEUE_DEPTH, (np.arange(len(eager)) - ended).max(initial=0) + 1)
    blocked_piece = last_piece[stretch.call_of_event[eager[depth:]]]
    queue = new_edges(
        gpu.ends[eager[: len(blocked_piece)]],
        host[blocked_piece + 1],
        cause=Cause.QUEUE,
        site=sites[blocked_piece],
    )
    return [(edges, np.full(len(edges), NONE)) for edges in (lane, blocks, queue)]


def _direction(way: Array) -> Array:
    return (way == Way.TO_GPU) * Trait.TO_GPU | (way == Way.TO_HOST) * Trait.TO_HOST


def _polling(gpu: _Gpu, pieces: Pieces) -> tuple[Array, Array]:
    """The long gaps that end with the collective launched just before them, and its event.

    The host waits for it there, although in no call of CUDA's.
    """
    gaps, launched_ns = np.flatnonzero(pieces.is_long), gpu.stretch.launched_ns
    order = np.argsort(launched_ns, kind="stable")
    last = pick(order, np.searchsorted(launched_ns[order], pieces.start_ns[gaps], "right") - 1)
    end_ns = pick(gpu.stretch.events.end_ns, last, -(2**62))
    is_wait = (end_ns > pieces.start_ns[gaps]) & (
        abs(pieces.end_ns[gaps] - end_ns - WAKING_NS) <= WAKING_NS
    )
    is_wait &= pick(gpu.shared.communicates[gpu.events], last, False)
    return gaps[is_wait], last[is_wait]


def _blocked_by_full_queue(shared: Shared, stretch: Stretch, blocked: Array) -> tuple[Array, Array]:
    """Per call, whether it was, and the time that its kind takes otherwise."""
    calls = stretch.calls
    took_ns = calls.end_ns - calls.start_ns
    least_ns, _ = bounds_by(calls.name, took_ns, took_ns, calls.name.max(initial=0) + 1)
    usual_ns = 2 * least_ns[calls.name]
    launched = np.searchsorted(shared.launches_ns, calls.start_ns)
    is_blocked = launched - np.searchsorted(shared.ends_ns, calls.end_ns) >= QUEUE_FULL_BEHIND
    is_blocked &= is_in(calls.does, (Does.LAUNCH, Does.LAUNCH_GRAPH, Does.COPY))
    is_blocked[blocked] = False
    return is_blocked & (took_ns > QUEUE_FULL_FACTOR * usual_ns), usual_ns


@cache
def _host_link_gbps(gpu: str) -> float:
    """That is bytes per nanosecond."""
    links = read_yaml(ROOT / "config/links.yaml")
    return float(next(link["gbps"] for link in links if re.search(link["gpus"], gpu)))
