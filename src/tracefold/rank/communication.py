"""Says what each communication kernel was asked to do: operation, communicator and size."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType, field
from msgspec.structs import replace

from tracefold.core.columns import NONE, Array, distinct_rows, encode, is_in, numbered
from tracefold.kernels.model import KernelName, communicates
from tracefold.rank.attribute import Attributed
from tracefold.traces.model import (
    COMMUNICATOR,
    COMMUNICATOR_RANK,
    COMMUNICATOR_SIZE,
    MESSAGE_BYTES,
    OWN,
    PEER,
    POINT_TO_POINT,
    Call,
    Message,
    Ranges,
    Role,
)

OPERATIONS = {
    POINT_TO_POINT: "send|recv|p2p",
    "AllReduce": "all_?reduce|cross_device_reduce",
    "AllGather": "all_?gather",
    "ReduceScatter": "reduce_?scatter",
    "AllToAll": "all_?to_?all",
    "Broadcast": "broadcast|bcast",
    "Reduce": "^(nccl)?_?reduce$|kernel_reduce_",
}
NCCL_KERNEL = re.compile("[nr]ccl|msccl", re.IGNORECASE)
COMMS_OPERATOR = "record_param_comms"


class _Arguments(msgspec.Struct):
    values: list[str] = field(default_factory=list, name="Concrete Inputs")


class _Payload(msgspec.Struct):
    communicator: int | str | UnsetType | None = field(default=UNSET, name=COMMUNICATOR)
    size_bytes: int | UnsetType | None = field(default=UNSET, name=MESSAGE_BYTES)
    ranks: int | UnsetType | None = field(default=UNSET, name=COMMUNICATOR_SIZE)
    peer: int | UnsetType | None = field(default=UNSET, name=PEER)
    own: int | UnsetType | None = field(default=UNSET, name=OWN)
    rank: int | UnsetType = field(default=UNSET, name=COMMUNICATOR_RANK)


def nccl_payloads(ranges: Ranges, payloads: list[str]) -> tuple[Ranges, dict[int, dict[str, Any]]]:
    """NCCL's ranges that say something, in start order, and their payloads by index."""
    ranges = ranges[(ranges.role == Role.NCCL) & (ranges.payload != NONE)]
    parsed = {}
    for index in np.unique(ranges.payload).tolist():
        try:
            fields = msgspec.json.decode(payloads[index], type=_Payload, strict=False)
            parsed[index] = msgspec.to_builtins(fields)
        except msgspec.DecodeError:
            parsed[index] = {}
    return ranges[np.argsort(ranges.start_ns, kind="stable")], parsed


def rank_in_largest_communicator(ranges: Ranges, payloads: list[str]) -> tuple[int, int] | None:
    """(rank, size), if the trace holds the creation of a communicator of several ranks."""
    created = [
        (payload[COMMUNICATOR_RANK], payload[COMMUNICATOR_SIZE])
        for payload in nccl_payloads(ranges, payloads)[1].values()
        if 0 <= payload.get(COMMUNICATOR_RANK, NONE) < (payload.get(COMMUNICATOR_SIZE) or 0) > 1
    ]
    return max(created, key=lambda pair: pair[1], default=None)


class CallDescriber:
    """What is slow is done once for a rank, and only if it communicates."""

    def __init__(self, rank: Attributed, kernels: Sequence[KernelName]) -> None:
        self.rank, self.kernels = rank, kernels

    def of(self, chosen: Array) -> tuple[list[Call], Array]:
        """The distinct calls, and that of each chosen event."""
        if not len(chosen):
            return [], chosen
        events, (described, case) = self.rank.unit.events, self._described
        used, case = numbered(case[chosen])
        calls, call = encode(described[at] for at in used.tolist())
        return _completed(calls, call[case], events.stream[chosen])

    @cached_property
    def _described(self) -> tuple[list[Call], Array]:
        return _describe_all(self.rank, self.kernels)


def _describe_all(rank: Attributed, kernels: Sequence[KernelName]) -> tuple[list[Call], Array]:
    """Calls, of which some are equal, and that of each event that communicates."""
    events, texts = rank.unit.events, rank.trace.range_texts
    chosen = np.flatnonzero(communicates(kernels)[events.name])
    ranges, payloads = nccl_payloads(rank.unit.ranges, rank.trace.payloads)
    sizes = {
        p.get(COMMUNICATOR): p[COMMUNICATOR_SIZE]
        for p in payloads.values()
        if p.get(COMMUNICATOR_SIZE)
    }
    if {p.get(COMMUNICATOR) for p in payloads.values()} - {None, *sizes}:
        sizes = _sizes_by_operator(rank, ranges, payloads) | sizes
    numbers = {
        p.get(COMMUNICATOR): own
        for p in payloads.values()
        if (own := p.get(OWN, p.get(COMMUNICATOR_RANK))) is not None
    }
    ranges = ranges[is_in(ranges.payload, [i for i, p in payloads.items() if MESSAGE_BYTES in p])]
    ranges = ranges[np.argsort(ranges.thread, kind="stable")]
    since, until = _served_calls(rank, kernels, ranges, chosen).T
    asked = list(zip(ranges.text.tolist(), ranges.payload.tolist(), strict=True))

    # Only a group's kernel needs a look at its own calls; the others share theirs by payload.
    alike = encode(asked)[1]
    first_alike = np.append(np.unique(alike, return_index=True)[1][alike], 0)
    start = np.where(until - since == 1, first_alike[since], np.where(until > since, since, 0))
    hints, hint = encode(map(_asked_by_range, rank.paths))
    columns = [events.name[chosen], hint[rank.places.path[chosen]], start, until - since]
    first, case = distinct_rows(*columns[:3], numbered(columns[3])[1])

    @cache
    def describe(name: int, hinted: int, own: tuple[tuple[int, int], ...]) -> Call:
        told = [(texts[text], payloads[payload]) for text, payload in own]
        return _describe(kernels[name], hints[hinted], told, sizes, numbers)

    cases = zip(*(column[first].tolist() for column in columns), strict=True)
    calls = [describe(name, hinted, tuple(asked[at : at + n])) for name, hinted, at, n in cases]
    of_event = np.full(len(events), NONE, np.int32)
    of_event[chosen] = case
    return calls, of_event


def _sizes_by_operator(
    rank: Attributed, calls: Ranges, payloads: dict[int, dict[str, Any]]
) -> dict[Any, int]:
    """NCCL tells a communicator's size only when it makes it, which a capture may begin after.

    PyTorch's operator around a collective has it too. That around a send has its process group's,
    although the two ranks may have a communicator of their own.
    """
    texts, ranges = rank.trace.range_texts, rank.unit.ranges
    if COMMS_OPERATOR not in texts:
        return {}
    found: dict[Any, set[int | None]] = defaultdict(set)
    operators = ranges[(ranges.text == texts.index(COMMS_OPERATOR)) & (ranges.payload != NONE)]
    firsts, stops = np.searchsorted(calls.start_ns, [operators.start_ns, operators.end_ns])
    for at in np.flatnonzero(stops > firsts).tolist():
        size = _group_size(rank.trace.payloads[operators.payload[at]])
        for call in range(firsts[at], stops[at]):
            is_collective = _operation(texts[calls.text[call]]) not in (None, POINT_TO_POINT)
            if is_collective and calls.thread[call] == operators.thread[at]:
                found[payloads[calls.payload[call]].get(COMMUNICATOR)].add(size)
    found.pop(None, None)
    return {name: size for name, (size, *others) in found.items() if size and not others}


def _group_size(arguments: str) -> int | None:
    """It is the operator's last number."""
    try:
        inputs = msgspec.json.decode(arguments, type=_Arguments).values
    except msgspec.DecodeError:
        return None
    numbers = [int(text) for text in inputs if re.fullmatch(r"-?\d{1,9}", text)]
    return numbers[-1] if numbers and numbers[-1] > 0 else None


def _asked_by_range(path: tuple[str, ...]) -> str | None:
    """PyTorch's own range around a call, such as `nccl:all_to_all`."""
    return next((_operation(name[5:]) for name in path[::-1] if name.startswith("nccl:")), None)


def _completed(calls: list[Call], call: Array, stream: Array) -> tuple[list[Call], Array]:
    """A collective that lacks its group is like the others on its stream, if they agree."""
    if all(each.communicator for each in calls) or not any(each.communicator for each in calls):
        return calls, call
    pairs, pair = np.unique(np.column_stack([call, stream]), axis=0, return_inverse=True)
    known: dict[int, set[Call]] = defaultdict(set)
    for index, on in pairs.tolist():
        known[on] |= {calls[index]} if calls[index].communicator else set()

    def completed(own: Call, others: set[Call]) -> Call:
        if own.communicator or not own.collective or len({c.communicator for c in others}) != 1:
            return own
        alike = [other for other in others if other.operation == own.operation]
        size = own.bytes or (alike[0].bytes if len(alike) == 1 else None)
        other = next(iter(others))
        return replace(
            own, communicator=other.communicator, ranks=other.ranks, bytes=size, own=other.own
        )

    calls, code = encode(completed(calls[index], known[on]) for index, on in pairs.tolist())
    return calls, code[pair]


def _served_calls(
    rank: Attributed, kernels: Sequence[KernelName], ranges: Ranges, chosen: Array
) -> Array:
    """Per chosen event, the start and stop of its calls in `ranges`, which are by thread and time.

    A kernel serves the calls on its thread since NCCL's previous kernel: the one that encloses
    its launch, or those of a group, which end before the group's kernel is launched.
    """
    name, origins = rank.unit.events.name[chosen], rank.unit.origins[chosen]
    thread = np.where(origins.in_graph, origins.recorded_thread, origins.launch_thread)
    time_ns = np.where(origins.in_graph, origins.recorded_ns, origins.launch_ns)
    is_nccl = np.array(
        [k.family == "communication" and bool(NCCL_KERNEL.search(k.name)) for k in kernels]
    )[name]
    served = np.zeros((len(chosen), 2), np.int64)
    for each in np.unique(ranges.thread):
        low, high = np.searchsorted(ranges.thread, [each, each + 1])
        own = np.flatnonzero(is_nccl & (thread == each))
        moments, moment = np.unique(time_ns[own], return_inverse=True)
        until = low + np.searchsorted(ranges.start_ns[low:high], moments, side="right")
        since = np.append(low, until[:-1])
        # An enclosing call stands alone, whatever earlier calls launched no kernel.
        enclosed = (until > low) & (ranges.end_ns[until - 1] > moments)
        served[own] = np.column_stack([np.where(enclosed, until - 1, since), until])[moment]
    return served


@lru_cache(4096)
def _operation(text: str) -> str | None:
    found = (
        name for name, pattern in OPERATIONS.items() if re.search(pattern, text, re.IGNORECASE)
    )
    return next(found, None)


def _describe(
    kernel: KernelName,
    by_range: str | None,
    asked: list[tuple[str, dict[str, Any]]],
    sizes: dict[Any, int],
    numbers: dict[Any, int],
) -> Call:
    by_kernel = (
        _operation(re.split("[<(]", kernel.name)[0]) or _operation(kernel.label) or kernel.label
    )
    # NCCL reuses one kernel for several operations, so the call knows better than its name.
    operations = {_operation(text) for text, _ in asked}
    operation = (operations.pop() if len(operations) == 1 else None) or by_range or by_kernel
    if operation == POINT_TO_POINT and by_range == "AllToAll":  # which NCCL runs as sends
        operation, asked = by_range, [(text, p | {MESSAGE_BYTES: None}) for text, p in asked]
    is_pairwise = operation == POINT_TO_POINT
    communicators = {payload.get(COMMUNICATOR) for _, payload in asked}
    messages = tuple(
        Message(
            "recv" not in text.lower(), _name(p.get(COMMUNICATOR)), p.get(PEER), p[MESSAGE_BYTES]
        )
        for text, p in asked
        if is_pairwise and _operation(text) == POINT_TO_POINT
    )
    if len(communicators) != 1:
        return Call(operation, not is_pairwise, messages=messages)
    communicator = communicators.pop()
    # Sends and receives go both ways at once, so the size is that of the fuller direction.
    parts = [("recv" in text.lower(), payload[MESSAGE_BYTES]) for text, payload in asked]
    size_bytes = None
    if all(size is not None for _, size in parts):
        size_bytes = max(sum(size for way, size in parts if way == each) for each in (False, True))
    ranks, own = sizes.get(communicator), numbers.get(communicator)
    return Call(operation, not is_pairwise, _name(communicator), ranks, size_bytes, messages, own)


def _name(communicator: int | str | None) -> str | None:
    return None if communicator is None else str(communicator)
