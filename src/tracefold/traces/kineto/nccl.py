"""What a PyTorch trace says of its communication, as the payloads that NCCL's own ranges have."""

import json
import math
import re
from bisect import bisect
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from tracefold.core.dtypes import element_bytes
from tracefold.traces.model import COMMUNICATOR, COMMUNICATOR_SIZE, MESSAGE_BYTES, OWN, PEER

OPERATOR, RANGE = "record_param_comms", "nccl:"
LAUNCHES_NOTHING = re.compile("wait|init|coalesced|.*_coalescing")


class Asked(NamedTuple):
    """A kernel's launch, or an operator or a range around some."""

    start_ns: int
    end_ns: int
    thread: int
    name: str
    arguments: msgspec.Raw


class _Comms(msgspec.Struct, gc=False):
    collective: str = msgspec.field(default="", name="Collective name")
    group: str | int = msgspec.field(default="", name="Process Group Name")
    group_ranks: Any = msgspec.field(default="", name="Process Group Ranks")
    group_size: int | None = msgspec.field(default=None, name="Group size")
    elements_in: int | None = msgspec.field(default=None, name="In msg nelems")
    elements_out: int | None = msgspec.field(default=None, name="Out msg nelems")
    dtype: str = ""
    source: int | None = msgspec.field(default=None, name="Src Rank")
    destination: int | None = msgspec.field(default=None, name="Dst Rank")
    shapes: Any = msgspec.field(default=None, name="Input Dims")
    types: Any = msgspec.field(default=None, name="Input type")


_decode = msgspec.json.Decoder(_Comms, strict=False).decode


def nccl_ranges(
    kernels: list[Asked], around: list[Asked], rank: int | None
) -> Iterator[tuple[int, int, int, str, str]]:
    """(start, end, thread, operation, payload), by the most telling source that each call has.

    A batch's kernel has no arguments of its own, and follows the operators that it serves.
    """
    told: list[tuple[int, int, int]] = []
    payloads: dict[tuple[str, bytes], str] = {}  # Most calls are like an earlier one.
    ranges = [each for each in around if each.name != OPERATOR]
    for source in (kernels, [each for each in around if each.name == OPERATOR], ranges):
        known = sorted(told)
        for each in source:
            call = _decode(each.arguments)
            operation = each.name.removeprefix(RANGE) if source is ranges else call.collective
            at = bisect(known, (each.thread, each.end_ns)) - 1
            is_told = at >= 0 and known[at][0] == each.thread and known[at][2] > each.start_ns
            if operation and not is_told and not LAUNCHES_NOTHING.fullmatch(operation):
                told.append((each.thread, each.start_ns, each.end_ns))
                if (key := (operation, msgspec.json.encode(call))) not in payloads:
                    payloads[key] = _payload(call, operation, rank)
                yield *each[:3], operation, payloads[key]


def _payload(call: _Comms, operation: str, rank: int | None) -> str:
    """PyTorch names global ranks, and lists a group's unless they are many."""
    members = [int(number) for number in re.findall(r"\d+", str(call.group_ranks))]
    numbers = {member: n for n, member in enumerate(members) if len(members) == call.group_size}
    peer = call.source if call.destination is None else call.destination
    return json.dumps(
        {
            COMMUNICATOR: f"{call.group} {call.group_ranks}".strip() or None,
            MESSAGE_BYTES: _size(call, operation),
            COMMUNICATOR_SIZE: call.group_size,
            PEER: None if peer is None else numbers.get(peer),
            OWN: None if rank is None else numbers.get(rank),
        }
    )


def _size(call: _Comms, operation: str) -> int | None:
    """NCCL gives sizes per rank: the smaller buffer, or for an all-to-all one peer's part of it."""
    counts, dtype = [count for count in (call.elements_in, call.elements_out) if count], call.dtype
    match call.shapes, call.types:
        case [list(shape), *_], [str(dtype), *_] if (
            not call.collective and "reduce_" not in operation
        ):
            counts = [math.prod(shape)] if all(isinstance(size, int) for size in shape) else []
        case _:
            dtype = call.dtype
    width = int(element_bytes(dtype) or 0)
    parts = call.group_size if re.search("all_?to_?all", operation) else 1
    return min(counts) * width // parts if counts and width and parts else None
