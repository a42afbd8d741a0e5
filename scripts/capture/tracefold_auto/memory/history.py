"""Turns the allocator's snapshot into blocks, each with its life and its owner. Knows no torch.

Moments are positions among the allocations and frees. A block that is older than the history has
no `born`, and one that outlives it no `freed`: -1.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracefold_auto.memory.owners import Found

    Mark = tuple[int, str | None, int, bool]  # time in ns, name or None to end it, key, is a call

SIZE, BORN, FREED, STREAM, OWNER = range(5)


def blocks_of(
    segments: list[dict[str, Any]],
    entries: list[dict[str, Any]],
    marks: Iterable[Mark],
    sightings: list[tuple[float, Found]],
) -> dict[str, Any]:
    """Each of the `sightings` has its time in ns."""
    events = [entry for entry in entries if entry["action"] in ("alloc", "free_requested")]
    times_ns = list(accumulate((1000 * event["time_us"] + 500 for event in events), max))
    at_address: dict[int, list[list[int]]] = {}
    streams: dict[int, int] = {}

    def block_at(address: int, size: int, stream: int, born: int) -> list[int]:
        own = at_address.setdefault(address, [])
        if born >= 0 or not own:
            own.append([size, born, -1, streams.setdefault(stream, len(streams)), -1])
        return own[-1]

    for position, event in enumerate(events):
        if event["action"] == "alloc":
            block_at(event["addr"], event["size"], event["stream"], position)
        else:
            block_at(event["addr"], event["size"], event["stream"], -1)[FREED] = position
    rounding = 0
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                block_at(address, block["requested_size"], segment["stream"], -1)
                rounding += block["size"] - block["requested_size"]
            address += block["size"]

    owners: dict[Any, int] = {}
    for time_ns, found in sightings:
        now = bisect_left(times_ns, time_ns)
        for address, owner in found.items():
            for own in at_address.get(address, ()):
                if own[OWNER] < 0 and own[BORN] < now and not 0 <= own[FREED] < now:
                    own[OWNER] = owners.setdefault(owner, len(owners))

    blocks = [block for own in at_address.values() for block in own]
    older = sum(block[SIZE] for block in blocks if block[BORN] < 0)
    changes = (event["size"] * (1 if event["action"] == "alloc" else -1) for event in events)
    return {
        "blocks": blocks,
        "owners": list(owners),
        "ranges": _ranges(marks, times_ns),
        "moments": len(events),
        "requested_bytes": max(accumulate(changes, initial=older)),
        "rounding_bytes": rounding,
        "reserved_bytes": sum(segment["total_size"] for segment in segments),
        "is_expandable": any(segment.get("is_expandable") for segment in segments),
    }


def _ranges(marks: Iterable[Mark], times_ns: list[int]) -> list[list[Any]]:
    """Each as its name, its first position, its end or -1, and whether a module is called."""
    ranges: list[list[Any]] = []
    still_open: dict[int, list[Any]] = {}
    for time_ns, name, key, is_call in marks:
        position = bisect_left(times_ns, time_ns)
        if name is not None:
            ranges.append(still_open.setdefault(key, [name, position, -1, is_call]))
        elif key in still_open:
            still_open.pop(key)[2] = position
    return [each for each in ranges if each[1] != each[2]]
