"""Divides the time of matched kernels into wait and transfer.

A match's data starts moving when its last member arrives, so the shortest of its kernels is the
transfer. No two clocks need to agree.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracefold.core.columns import Array, Columns, bounds_by, distinct_rows, encode
from tracefold.traces.model import POINT_TO_POINT, Call

# Their root, or a leaf, hands its data off and waits for no one.
ROOTED = ("Broadcast", "Reduce", "Gather", "Gatherv", "Scatter", "Scatterv")
# What it has handed off arrives within this time and at this rate, even over a slow network. The
# others' time beyond that is their wait for it.
IN_FLIGHT_NS, IN_FLIGHT_GBPS = 200_000, 1
# MPI buffers a send of up to about this size, and returns without waiting for the receiver.
EAGER_BYTES = 65_536
# Of a rank in a pipeline or a ring. A batch of messages with more peers is an all-to-all.
NEIGHBOURS = 2


@dataclass(frozen=True)
class Members(Columns):
    """A row per match and kernel, by match. A kernel that serves several messages has several."""

    match: Array
    kernel: Array  # index into the CommKernels
    transfer_ns: Array
    waits: Array  # for the other members
    is_message: Array
    route: Array  # index into the routes


class Route(NamedTuple):
    """What the ranks of a communicator or a link do there again and again."""

    ranks: tuple[int, ...]
    operation: str
    size: int  # 0 where it is not known


class Channel(NamedTuple):
    """Ranks that are matched with each other."""

    communicator: str | None
    is_link: bool  # they are the two ends of messages
    ranks: tuple[int, ...]


def members_of(
    sequences: list[Array],
    channels: list[Channel],
    lane_step: Array,
    calls: list[Call],
    call: Array,
    times_ns: Array,
) -> tuple[Members, list[Route]]:
    """Each sequence has a channel, a number for its lane and step, and kernels by match and rank.

    Those have a call and a time.
    """
    lengths, widths = np.array([at.shape for at in sequences], np.int64).reshape(-1, 2).T
    sequence = np.repeat(np.arange(len(sequences)), lengths)
    match = np.repeat(np.arange(len(sequence)), widths[sequence])
    kernel = np.concatenate([np.empty(0, np.int64), *(at.ravel() for at in sequences)])
    call, duration_ns = call[kernel], times_ns[kernel]
    size, peers = np.array([(c.size, c.peers) for c in calls], np.int64).reshape(-1, 2)[call].T

    operations, operation = encode(c.operation if c.collective else POINT_TO_POINT for c in calls)
    operation = operation[call[np.cumsum(widths[sequence]) - widths[sequence]]]
    # Either end of a message may batch it with others.
    is_link = np.array([channel.is_link for channel in channels], bool)[sequence]
    sizes, size = np.unique(
        np.where(is_link, *bounds_by(match, size, size, len(sequence))), return_inverse=True
    )
    ranks, between = encode(channel.ranks for channel in channels)
    example, route = distinct_rows(between[sequence], operation, size)
    routes = [
        Route(ranks[between[sequence[at]]], operations[operation[at]], int(sizes[size[at]]))
        for at in example.tolist()
    ]

    is_rooted = np.array([each in ROOTED for each in operations], bool)[operation]
    shortest = np.flatnonzero(is_rooted[match] & (duration_ns == _least(match, duration_ns)))
    waits = np.ones(len(match), bool)
    waits[shortest[np.unique(match[shortest], return_index=True)[1]]] = False

    alike = distinct_rows(lane_step[sequence], route)[1][match]
    transfer_ns = duration_ns.copy()
    transfer_ns[waits] = _transfers_ns(
        *(column[waits] for column in (match, kernel, alike, peers, duration_ns))
    )
    size = sizes[size[match]]
    most_ns = _least(match, duration_ns) + IN_FLIGHT_NS + size // IN_FLIGHT_GBPS
    np.minimum(transfer_ns, most_ns, out=transfer_ns, where=is_rooted[match] & (size > 0))
    is_eager = np.array(list(map(_is_eager, calls)), bool)[call]
    waits[is_eager], transfer_ns[is_eager] = False, duration_ns[is_eager]
    return Members(match, kernel, transfer_ns, waits, is_link[match], route[match]), routes


def _is_eager(call: Call) -> bool:
    return bool(call.host_call and call.messages) and all(
        message.sends and (message.bytes or 0) <= EAGER_BYTES for message in call.messages
    )


def _transfers_ns(
    match: Array, kernel: Array, alike: Array, peers: Array, duration_ns: Array
) -> Array:
    """A kernel's messages to one peer go at once, and take as long as the shortest of them.

    A kernel with several peers ends with the slowest, so it tells of no one message. Between
    neighbours, its messages take as long as the shortest `alike` one: of that size, link and step.
    With more peers it is an all-to-all, and takes as long as the shortest of their kernels.
    """
    most_peers, shortest_ns = -_least(match, -peers), _least(kernel, _least(match, duration_ns))
    several_ns = np.where(
        most_peers > NEIGHBOURS, _least(match, shortest_ns), _least(alike, duration_ns)
    )
    return np.where(most_peers > 1, several_ns, shortest_ns)


def _least(group: Array, values: Array) -> Array:
    """For each value, the least of its group."""
    return bounds_by(group, values, values, group.max(initial=0) + 1)[0][group]
