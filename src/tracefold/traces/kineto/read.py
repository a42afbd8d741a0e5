"""Reads a PyTorch profiler (Kineto) trace, from NVIDIA or AMD GPUs."""

import math
import re
from collections.abc import Callable, Hashable
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tracefold.core.columns import NONE, Array, encode, is_in, lookup, numbering
from tracefold.core.errors import NoRank
from tracefold.traces.api_calls import what_they_do
from tracefold.traces.kineto import nccl
from tracefold.traces.kineto.file import BLANKS, Distributed, JsonDevice, not_whole
from tracefold.traces.kineto.gloo import read_gloo
from tracefold.traces.kineto.kinds import GPU_NAMES, Is, SpanKind
from tracefold.traces.kineto.spans import Gathered, GpuArguments, Spans, gather
from tracefold.traces.model import (
    MEMCPY,
    Copies,
    Does,
    Frames,
    Gpu,
    GpuEvents,
    GraphNodes,
    HostCalls,
    LaunchShape,
    MemoryEvents,
    Overheads,
    Ranges,
    Role,
    Trace,
    Waits,
    Way,
    date_of,
)

# A damaged record must still fit the columns.
FAR_NS = 2**61
_name = attrgetter("name")


def read_kineto(path: Path, workers: int = 1) -> Trace:
    try:
        return _read(path, gather(path, workers))
    except (msgspec.DecodeError, RecursionError, OverflowError) as error:
        raise not_whole(path, error) from error


class _Columns:
    """Turns spans into the model's columns."""

    def __init__(self, found: Gathered) -> None:
        self.kinds = found.kinds
        # Microseconds since 1970 leave a float no digits for nanoseconds.
        self.origin_us = math.floor(found.earliest_us) if found.earliest_us < math.inf else 0
        tracks = numbering()
        self._thread = lambda k: 0 if str(k.pid) == str(k.tid) else tracks[k.pid, k.tid] + 1
        for kind in self.kinds:  # Threads are numbered in the order of the file.
            if kind.what in (Is.CALL, Is.RANGE):
                self._thread(kind)

    def numbers(self, spans: Spans, of_kind: Callable[[SpanKind], int]) -> Array:
        values, codes = self.encoded(spans, of_kind)
        return np.array(values, np.int64)[codes]

    def encoded(
        self, spans: Spans, of_kind: Callable[[SpanKind], Hashable]
    ) -> tuple[list[Any], Array]:
        used, code = np.flatnonzero(np.bincount(spans.kind)), np.zeros(len(self.kinds), np.int64)
        values, code[used] = encode(of_kind(self.kinds[kind]) for kind in used.tolist())
        return values, code[spans.kind]

    def times(self, spans: Spans) -> tuple[Array, Array]:
        with np.errstate(over="ignore"):
            start_ns, duration_ns = (
                np.rint(time_us * 1000).clip(-far_ns, far_ns).astype(np.int64)
                for time_us, far_ns in (
                    (spans.start_us - float(self.origin_us), FAR_NS),
                    (spans.duration_us, 2 * FAR_NS),
                )
            )
        return start_ns, (start_ns + duration_ns).clip(-FAR_NS, FAR_NS)

    def on_host(self, spans: Spans) -> tuple[Array, Array, Array]:
        """Starts, ends and threads."""
        start_ns, end_ns = self.times(spans)
        return start_ns, np.maximum(start_ns, end_ns), self.numbers(spans, self._thread)


def _read(path: Path, found: Gathered) -> Trace:
    columns, about = _Columns(found), found.about
    calls, call_names = _calls(path, found, columns)
    events, kernel_names, copies = _events(found, columns)
    place = about.distributed_info or Distributed()
    ranges, texts, payloads = _ranges(found, columns, calls, place.rank)
    shapes = [LaunchShape(grid, block) if grid else None for grid, block in found.shapes]
    python = found.take(Is.FRAME)
    lines, line = columns.encoded(python, _name)
    exchanges, exchange_calls = read_gloo(ranges, texts, payloads, place)
    return Trace(
        path=path,
        events=events,
        calls=calls,
        copies=copies,
        ranges=ranges,
        nodes=GraphNodes.from_rows([]),
        kernel_names=kernel_names,
        call_names=call_names,
        range_texts=texts,
        payloads=payloads,
        shapes=shapes,
        waits=Waits(*np.concatenate(found.waits).T.copy()),
        gpus=_gpus(about.device_properties or [], events),
        host=about.host_name,
        tool="PyTorch profiler",
        rank=place.rank,
        world_size=place.world_size,
        date=date_of((about.base_time_nanoseconds or 0) / 1e9 + columns.origin_us / 1e6),
        zero_ns=max(-columns.origin_us * 1000, -FAR_NS),
        records_graph_nodes=False,
        frames=Frames(*columns.on_host(python), line),
        frame_lines=lines,
        overheads=_overheads(found, columns),
        recorded_kernels=_recorded_kernels(found.launched, calls, events),
        exchanges=exchanges,
        exchange_calls=exchange_calls,
        memory=_memory(found, columns),
    )


def _memory(found: Gathered, columns: _Columns) -> MemoryEvents:
    rows = np.concatenate([np.empty((0, 4)), *found.memory])
    time_ns, _ = columns.times(Spans(*rows.T))
    return MemoryEvents(time_ns, *rows[:, 1:].clip(NONE, FAR_NS).astype(np.int64).T)


def _calls(path: Path, found: Gathered, columns: _Columns) -> tuple[HostCalls, list[str]]:
    spans = found.take(Is.CALL)
    every = Spans.concatenate([spans, found.take(Is.TRIVIAL_CALL)])
    processes, process = columns.encoded(every, lambda kind: str(kind.pid))
    if processes[1:] and every.detail[process[lookup(every.detail, every.detail)] != process].any():
        raise NoRank(
            f"{path}: merges several processes' traces, and does not say which of them "
            "launched each kernel. Give tracefold the files that it was merged from."
        )
    names, name = columns.encoded(spans, _name)
    return HostCalls(*columns.on_host(spans), spans.detail, name, what_they_do(names)[name]), names


def _overheads(found: Gathered, columns: _Columns) -> Overheads:
    """They lie on a track of their own, which does not tell whose thread they held up."""
    start_ns, end_ns = columns.times(found.take(Is.OVERHEAD))
    return Overheads(start_ns, end_ns - start_ns, 0 * start_ns, np.full(len(start_ns), NONE))


def _events(found: Gathered, columns: _Columns) -> tuple[GpuEvents, list[str], Copies]:
    spans, given = found.take(Is.GPU), GpuArguments.concatenate(found.gpu_arguments)
    names, name = columns.encoded(
        spans, lambda kind: GPU_NAMES[kind.category.lower()] or kind.name or "(unnamed)"
    )
    on_track = columns.numbers(spans, lambda kind: kind.pid if isinstance(kind.pid, int) else 0)
    named = numbering()
    streams = [named[each] if isinstance(each, str) else each for each in found.streams]
    events = GpuEvents(
        *columns.times(spans),
        np.zeros(len(spans), np.int64),
        np.where(given.device == NONE, on_track, given.device),
        np.array(streams, np.int64)[given.stream],
        spans.detail,
        given.node,
        name,
        given.shape,
        np.zeros(len(spans), np.int8),
    )
    copy = np.flatnonzero(np.array([each == MEMCPY for each in names], bool)[name])
    ways, way = columns.encoded(spans[copy], lambda kind: _way_and_pageable(kind.name))
    way, is_pageable = np.array(ways, np.int64).reshape(-1, 2)[way].T
    events.way[copy] = way
    host_bytes = given.bytes[copy] * (way != Way.OTHER)
    copies = Copies(events.process[copy], spans.detail[copy], is_pageable, host_bytes)
    return events, names, copies


def _ranges(
    found: Gathered, columns: _Columns, calls: HostCalls, rank: int | None
) -> tuple[Ranges, list[str], list[str]]:
    spans = found.take(Is.RANGE)
    texts, text = columns.encoded(spans, _name)
    role = columns.numbers(spans, attrgetter("role"))
    payloads = [payload.translate(BLANKS).decode() for payload in found.payloads]
    rows, index = [], {each: at for at, each in enumerate(texts)}
    asked = _nccl_launches(found, calls), _around_nccl(found, columns)
    described = numbering()
    for *where, operation, payload in nccl.nccl_ranges(*asked, rank):
        name = index.setdefault(operation, len(index))
        rows.append((*where, Role.NCCL, name, len(payloads) + described[payload]))
    payloads += described
    own = Ranges(*columns.on_host(spans), role, text, spans.detail)
    return Ranges.concatenate([own, Ranges.from_rows(rows)]), list(index), payloads


def _nccl_launches(found: Gathered, calls: HostCalls) -> list[nccl.Asked]:
    calls = calls[is_in(calls.correlation, list(found.collectives))]
    calls = calls[(calls.does != Does.LAUNCH_GRAPH) & (calls.correlation != 0)]
    rows = np.column_stack([calls.start_ns, calls.thread, calls.correlation]).tolist()
    return [
        nccl.Asked(start, start + 1, thread, "", arguments)
        for start, thread, correlation in rows
        if (arguments := found.collectives.pop(correlation, None))
    ]


def _around_nccl(found: Gathered, columns: _Columns) -> list[nccl.Asked]:
    if not found.around_nccl:
        return []
    kind, start_us, duration_us, arguments = zip(*found.around_nccl, strict=True)
    spans = Spans(*map(np.array, (kind, start_us, duration_us, kind)))
    where = (column.tolist() for column in columns.on_host(spans))
    return list(map(nccl.Asked, *where, [found.kinds[each].name for each in kind], arguments))


def _way_and_pageable(name: str) -> tuple[Way, bool]:
    """Of `Memcpy HtoD (Pageable -> Device)`, or ROCm's `CopyHostToDevice`."""
    to_gpu, to_host = re.search("HtoD|HostToDevice", name), re.search("DtoH|DeviceToHost", name)
    return Way.TO_GPU if to_gpu else Way.TO_HOST if to_host else Way.OTHER, "Pageable" in name


def _recorded_kernels(launched: dict[int, str], calls: HostCalls, ran: GpuEvents) -> dict[int, str]:
    if not (calls.does == Does.END_RECORDING).any():
        return {}
    known = set(ran.correlation.tolist())
    return {call: kernel for call, kernel in launched.items() if call not in known}


def _gpus(listed: list[JsonDevice], events: GpuEvents) -> dict[tuple[int, int], Gpu]:
    gpus = {(0, gpu.id): Gpu(gpu.name or None, gpu.total_global_mem) for gpu in listed}
    # ROCm may number events by HSA agent, which counts the CPUs too.
    if len(models := set(gpus.values())) == 1:
        gpus |= dict.fromkeys(((0, device) for device in set(events.device.tolist())), *models)
    return gpus
