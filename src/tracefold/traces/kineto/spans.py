"""Gathers a PyTorch trace's events into columns, a piece of the file at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from sys import intern
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, field

from tracefold.core.columns import NONE, Array, Columns, codes_in, numbering
from tracefold.core.errors import InputError
from tracefold.core.parallel import map_with_progress
from tracefold.traces.kineto import nccl
from tracefold.traces.kineto.file import (
    WHOLE,
    FilePart,
    JsonEvent,
    JsonTrace,
    TooLarge,
    parts_of,
    read_pieces,
    too_dense,
)
from tracefold.traces.kineto.kinds import Is, SpanKind
from tracefold.traces.model import Role, refuse_too_many

SPARE_EVENTS = 200_000
KEPT = (Is.GPU, Is.CALL, Is.TRIVIAL_CALL, Is.RANGE, Is.FRAME, Is.OVERHEAD)


@dataclass(frozen=True)
class Spans(Columns):
    kind: Array
    start_us: Array
    duration_us: Array
    detail: Array  # a correlation, an operator's payload, or NONE


@dataclass(frozen=True)
class GpuArguments(Columns):
    device: Array  # NONE: the event's track tells
    stream: Array  # index into the streams
    node: Array
    bytes: Array
    shape: Array  # index into the shapes


class _Work(msgspec.Struct, gc=False):
    correlation: int = 0
    device: int | None = None
    stream: int | str = 0
    bytes: int = 0
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    node: int = field(default=0, name="graph node id")
    collective: str = field(default="", name="Collective name")


class _Call(msgspec.Struct, gc=False):
    correlation: int = 0
    kernel: str = ""


class _Wait(msgspec.Struct, gc=False):
    correlation: int = 0
    stream: int | str = 0
    wait_on_stream: int = NONE
    recorded_by: int = field(default=NONE, name="wait_on_cuda_event_record_corr_id")


class _Allocation(msgspec.Struct, gc=False):
    kind: int = field(default=0, name="Device Type")
    device: int = field(default=0, name="Device Id")
    allocated: int = field(default=NONE, name="Total Allocated")  # from PyTorch 1.10
    reserved: int = field(default=0, name="Total Reserved")


_allocation = msgspec.json.Decoder(_Allocation, strict=False).decode
GPU_TYPES = (1, 6)  # CUDA and HIP
_ABSENT = Raw(b"")


class _Operator(msgspec.Struct, gc=False, omit_defaults=True):
    """What is read of its arguments. Without the ids among the others, most calls are alike."""

    number: Raw = field(default=_ABSENT, name="Sequence number")
    counter: Raw = field(default=_ABSENT, name="Fwd thread id")
    sizes: Raw = field(default=_ABSENT, name="Input Dims")
    types: Raw = field(default=_ABSENT, name="Input type")
    values: Raw = field(default=_ABSENT, name="Concrete Inputs")
    strides: Raw = field(default=_ABSENT, name="Input Strides")


_work, _call, _wait, _operator = (
    msgspec.json.Decoder(kind, strict=False).decode
    for kind in (_Work, _Call, _Wait, _Operator | None)
)


class Gathered(msgspec.Struct):
    """Of a file, or a part of one. The lists that columns index may repeat themselves."""

    about: JsonTrace  # without events
    earliest_us: float = math.inf
    kinds: list[SpanKind] = []
    streams: list[int | str] = []
    shapes: list[tuple[tuple[int, ...], tuple[int, ...]]] = []
    payloads: list[bytes] = []
    spans: dict[Is, list[Spans]] = field(default_factory=lambda: {each: [] for each in KEPT})
    gpu_arguments: list[GpuArguments] = []
    waits: list[Array] = []
    collectives: dict[int, Raw] = {}  # a kernel's arguments, by its correlation
    launched: dict[int, str] = {}  # the kernels that ROCm's launches name
    around_nccl: list[tuple[int, float, float, Raw]] = []  # as Spans, with arguments
    memory: list[Array] = []  # rows of a time in µs, and the rest of MemoryEvents

    def take(self, what: Is) -> Spans:
        return Spans.concatenate(self.spans.pop(what))

    def learn(self, about: JsonTrace) -> None:
        for key in about.__struct_fields__[1:]:
            setattr(self.about, key, getattr(about, key) or getattr(self.about, key))

    def extend(self, later: "Gathered") -> None:
        self.learn(later.about)
        self.earliest_us = min(self.earliest_us, later.earliest_us)
        for what, tables in later.spans.items():
            for spans in tables:
                spans.kind[:] += len(self.kinds)
                if what == Is.RANGE:
                    spans.detail[spans.detail != NONE] += len(self.payloads)
            self.spans[what] += tables
        for arguments in later.gpu_arguments:
            arguments.stream[:] += len(self.streams)
            arguments.shape[:] += len(self.shapes)
        self.around_nccl += [(row[0] + len(self.kinds), *row[1:]) for row in later.around_nccl]
        for key in ("kinds", "streams", "shapes", "payloads", "gpu_arguments", "waits"):
            getattr(self, key).extend(getattr(later, key))
        self.memory += later.memory
        self.collectives |= later.collectives
        self.launched |= later.launched


def gather(path: Path, workers: int) -> Gathered:
    parts = parts_of(path, workers)
    if parts[1:]:
        try:
            whole, *others = map_with_progress(partial(_gather_part, path), parts, workers, "")
        except TooLarge:
            raise
        except InputError:
            pass  # Only the whole file tells a fault's line, or that a cut fell inside an event.
        else:
            for other in others:
                whole.extend(other)
            return whole
    return _gather_part(path, WHOLE)


def _gather_part(path: Path, part: FilePart) -> Gathered:
    gatherer, total = _Gatherer(), 0
    most = SPARE_EVENTS + path.stat().st_size  # Its times alone take a real event several bytes.
    for piece in read_pieces(path, part):
        events = [event for event in piece.trace_events if event.ph == "X"]
        refuse_too_many(path, total := total + len(events), "events")
        if total > most:
            raise too_dense(path)
        gatherer.add(events)
        gatherer.found.learn(piece)
        if rows := [
            (event.ts, own.device, own.allocated, own.reserved)
            for event in piece.trace_events
            if event.name == "[memory]"
            if (own := _allocation(event.args)).kind in GPU_TYPES and own.allocated >= 0
        ]:
            gatherer.found.memory.append(np.array(rows, float))
    return gatherer.finished()


class _Gatherer:
    def __init__(self) -> None:
        self.found = Gathered(JsonTrace([]))
        self._streams, self._shapes, self._payloads, self._kinds = (numbering() for _ in range(4))
        self._traits = bytearray()  # per kind: what it is, has a payload, and is around NCCL
        self._spans: list[Spans] = []

    def finished(self) -> Gathered:
        found, spans = self.found, Spans.concatenate(self._spans)
        self._spans.clear()
        found.earliest_us = spans.start_us.min(initial=math.inf, where=spans.start_us > 0)
        what = self._traits_of(spans.kind)[0]
        found.spans = {each: [spans[what == each]] for each in KEPT}
        found.streams, found.shapes = list(self._streams), list(self._shapes)
        found.payloads = list(self._payloads)
        return found

    def add(self, events: list[JsonEvent]) -> None:
        kind = codes_in(self._kinds, map(attrgetter("cat", "name", "pid", "tid"), events))
        what, has_payload, is_around_nccl = self._traits_of(kind)
        start_us, duration_us = (_column(events, key, float) for key in ("ts", "dur"))
        spans = Spans(kind.astype(np.int32), start_us, duration_us, np.full(len(kind), NONE))

        def arguments(chosen: Array) -> list[Raw]:
            return [events[at].args for at in np.flatnonzero(chosen).tolist()]

        spans.detail[what == Is.GPU] = self._add_work(arguments(what == Is.GPU))
        is_call = (what == Is.CALL) | (what == Is.TRIVIAL_CALL)
        calls = list(map(_call, arguments(is_call)))
        spans.detail[is_call] = _column(calls, "correlation")
        self.found.launched |= {c.correlation: intern(c.kernel) for c in calls if c.kernel}
        operators = map(_operator, arguments(has_payload))
        spans.detail[has_payload] = codes_in(self._payloads, map(msgspec.json.encode, operators))
        names = (self.found.kinds[each].name for each in kind[what == Is.WAIT].tolist())
        rows = list(_waits(names, map(_wait, arguments(what == Is.WAIT))))
        self.found.waits.append(np.array(rows, np.int64).reshape(-1, 5))
        for at in np.flatnonzero(is_around_nccl).tolist():
            event = events[at]
            self.found.around_nccl.append((int(kind[at]), event.ts, event.dur, event.args.copy()))
        self._spans.append(spans)

    def _traits_of(self, kind: Array) -> tuple[Array, Array, Array]:
        new = list(islice(reversed(self._kinds), len(self._kinds) - len(self.found.kinds)))
        for each in map(SpanKind._make, reversed(new)):
            self.found.kinds.append(each)
            is_range = (what := each.what) == Is.RANGE
            is_around_nccl = is_range and each.name.startswith((nccl.OPERATOR, nccl.RANGE))
            self._traits.extend([what, is_range and each.role == Role.OPERATOR, is_around_nccl])
        what, has_payload, around = np.frombuffer(self._traits, np.int8).reshape(-1, 3)[kind].T
        return what, has_payload != 0, around != 0

    def _add_work(self, arguments: list[Raw]) -> Array:
        """Returns the correlations."""
        work = list(map(_work, arguments))
        columns = GpuArguments(
            np.array([NONE if each.device is None else each.device for each in work], np.int64),
            codes_in(self._streams, map(attrgetter("stream"), work)),
            _column(work, "node"),
            _column(work, "bytes"),
            codes_in(self._shapes, map(attrgetter("grid", "block"), work)),
        )
        self.found.gpu_arguments.append(columns)
        for each, raw in zip(work, arguments, strict=True):
            if each.collective:
                self.found.collectives[each.correlation] = raw.copy()
        return _column(work, "correlation")


def _column(rows: list[Any], key: str, dtype: type = np.int64) -> Array:
    return np.fromiter(map(attrgetter(key), rows), dtype, len(rows))


def _waits(names: Iterable[str], records: Iterable[_Wait]) -> Iterator[tuple[int, ...]]:
    """As rows of `Waits`."""
    for name, args in zip(names, records, strict=True):
        stream = args.stream if isinstance(args.stream, int) else NONE
        if name in ("Stream Sync", "Context Sync"):
            awaited = stream if name == "Stream Sync" else NONE
            yield 0, args.correlation, NONE, awaited, args.correlation
        elif args.recorded_by != NONE:
            waiting = stream if name == "Stream Wait Event" else NONE
            yield 0, args.correlation, waiting, args.wait_on_stream, args.recorded_by
