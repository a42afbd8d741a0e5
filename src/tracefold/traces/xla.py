"""Reads the `trace.json.gz` of JAX's profiler, which is XLA's.

Its ranges are given the texts that XLA writes under nsys, so that both get the same paths.
"""

import re
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tracefold.core.columns import NONE, Array, Columns, codes_in, encode, lookup, numbering, pick
from tracefold.traces.api_calls import IS_TRIVIAL, what_they_do
from tracefold.traces.kineto.file import not_whole, read_pieces
from tracefold.traces.model import (
    MEMCPY,
    MEMSET,
    Copies,
    Does,
    GpuEvents,
    GraphNodes,
    HostCalls,
    LaunchShape,
    Ranges,
    Role,
    Trace,
    Waits,
    Way,
    refuse_too_many,
)

TOOL = "JAX profiler"
PROCESS = re.compile(rb'"args"\s*:\s*\{\s*"name"\s*:\s*"[^"]*/(?:device:[A-Z]+:\d+|host:CPU)\b')
GPU = re.compile(r"/device:GPU:(\d+)")
# A GPU's other tracks repeat its kernels, by operator, module or scope.
STREAM = re.compile(r"Stream #(\d+)")
API_CALL = re.compile(r"(?:cu|cuda|hip)[A-Z]\w*?(?=_v\d|_pt|$| \()")
COPY_OR_FILL = re.compile(r"Mem(?:cpy|set)")
MODULE = re.compile(r"(.+):XLA GPU module")
# These and all inside them are the runtime's, and no ranges of the program's.
RUNTIME = re.compile(
    r"\w::\w|^(?:PjitFunction|JaxCompiledFunction|PJRT_|(?i:pjrt|xla_?)[A-Z_]|Wait for \w+ holds)"
)
# As CUDA's and ROCm's are named.
COPY = re.compile(r"Memcpy|Copy(?:Host|Device)To(?:Host|Device)$")
WAYS = dict.fromkeys(("MemcpyH2D", "CopyHostToDevice"), Way.TO_GPU)
WAYS |= dict.fromkeys(("MemcpyD2H", "CopyDeviceToHost"), Way.TO_HOST)


class _Details(msgspec.Struct, frozen=True, gc=False):
    """The arguments that many events have in common."""

    name: str = ""  # the operator's scope, or a track's name
    hlo_op: str = ""
    kernel_details: str = ""
    memcpy_details: str = ""
    step_num: int | str | None = None


class _Ids(msgspec.Struct, gc=False):
    correlation_id: int = 0
    cuda_graph_node_id: int = 0


_details = msgspec.json.Decoder(_Details, strict=False).decode
_ids = msgspec.json.Decoder(_Ids, strict=False).decode


@dataclass(frozen=True)
class _Spans(Columns):
    start_ns: Array
    end_ns: Array
    track: Array
    name: Array
    details: Array
    correlation: Array
    node: Array


@dataclass
class _File:
    """What the columns of its spans index."""

    tracks: dict[tuple[Any, Any], int] = field(default_factory=numbering)  # (process, thread)
    names: dict[str, int] = field(default_factory=numbering)
    details: dict[_Details, int] = field(default_factory=numbering)
    titles: dict[tuple[Any, Any], str] = field(default_factory=dict)  # a process's thread is None

    def numbers_in(self, pattern: re.Pattern[str], of_thread: bool) -> Array:
        """Per track, the number in its title or its process's, or NONE."""
        titles = (self.titles.get((p, t if of_thread else None), "") for p, t in self.tracks)
        return np.array([int(m[1]) if m else NONE for m in map(pattern.search, titles)], np.int64)


def is_of_xla(head: bytes) -> bool:
    """Such a file names its processes near its start."""
    return (b"/device:" in head or b"/host:" in head) and bool(PROCESS.search(head))


def read_xla(path: Path) -> Trace:
    try:
        file, spans = _gather(path)
    except (msgspec.DecodeError, OverflowError) as error:
        raise not_whole(path, error) from error
    device, stream = file.numbers_in(GPU, False), file.numbers_in(STREAM, True)
    on_gpu = spans[((device != NONE) & (stream != NONE))[spans.track]]
    events, copies, kernel_names, shapes = _events(file, on_gpu, device, stream)
    on_host = [file.titles.get((p, None), "").endswith("/host:CPU") for p, _ in file.tracks]
    spans = spans[np.array(on_host, bool)[spans.track]]
    # Python's thread is the main one, whose number is 0.
    is_other = [not file.titles.get(track, "").startswith("python") for track in file.tracks]
    thread = np.argsort(np.argsort(is_other, kind="stable"))
    calls, call_names, is_call = _calls(file, spans, thread, kernel_names)
    ranges, texts = _ranges(file, spans[~is_call], thread, calls, on_gpu)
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
        payloads=[],
        shapes=shapes,
        waits=Waits.from_rows([]),
        gpus={},
        host=path.name.partition(".trace.json")[0] if ".trace.json" in path.name else None,
        tool=TOOL,
        rank=None,
        world_size=None,
        records_graph_nodes=False,
    )


def _gather(path: Path) -> tuple[_File, _Spans]:
    file, parts, total = _File(), [], 0
    for piece in read_pieces(path):
        for event in piece.trace_events:
            if event.ph == "M" and event.name in ("process_name", "thread_name"):
                thread = event.tid if event.name == "thread_name" else None
                file.titles[event.pid, thread] = _details(event.args).name
        # Python's calls start with `$`. Their files have no folder, so any may be a library's.
        events = [e for e in piece.trace_events if e.ph == "X" and not e.name.startswith("$")]
        refuse_too_many(path, total := total + len(events), "events")
        times_us = np.array([(e.ts, e.dur) for e in events], float).reshape(-1, 2)
        start_ns, duration_ns = np.rint(times_us.clip(-1e15, 1e15) * 1000).astype(np.int64).T
        arguments = [event.args for event in events]
        ids = [(each.correlation_id, each.cuda_graph_node_id) for each in map(_ids, arguments)]
        codes = (
            codes_in(file.tracks, map(attrgetter("pid", "tid"), events)),
            codes_in(file.names, map(attrgetter("name"), events)),
            codes_in(file.details, map(_details, arguments)),
        )
        numbers = np.array(ids, np.int64).reshape(-1, 2).T
        parts.append(_Spans(start_ns, start_ns + duration_ns, *codes, *numbers))
    return file, _Spans.concatenate(parts)


def _events(
    file: _File, spans: _Spans, device: Array, stream: Array
) -> tuple[GpuEvents, Copies, list[str], list[LaunchShape | None]]:
    written, details = list(file.names), list(file.details)
    used, which = np.unique(spans.name, return_inverse=True)
    names, name = encode(
        MEMCPY if COPY.match(each) else MEMSET if each.startswith(MEMSET) else each
        for each in map(written.__getitem__, used.tolist())
    )
    way = np.array([WAYS.get(written[at], Way.OTHER) for at in used.tolist()], np.int8)[which]
    shapes, shape = encode(_shape(each.kernel_details) for each in details)
    process, where = 0 * spans.track, (device[spans.track], stream[spans.track])
    events = GpuEvents(
        *(spans.start_ns, spans.end_ns, process, *where, spans.correlation, spans.node),
        *(name[which], shape[spans.details], way),
    )
    sizes = (re.search(r"\b(?:size|num_bytes):(\d{1,18})", each.memcpy_details) for each in details)
    size = np.array([int(found[1]) if found else 0 for found in sizes], np.int64)
    is_pageable = np.array(["pageable" in each.memcpy_details for each in details], np.int64)
    host_bytes = size[spans.details] * (way != Way.OTHER)
    copies = Copies(process, spans.correlation, is_pageable[spans.details], host_bytes)
    is_copy = np.array([each == MEMCPY for each in names], bool)[events.name]
    return events, copies[is_copy], names, shapes


def _shape(details: str) -> LaunchShape | None:
    found = re.search(r"grid:(\d+,\d+,\d+)\s+block:(\d+,\d+,\d+)", details)
    return LaunchShape(*(tuple(map(int, n.split(","))) for n in found.groups())) if found else None


def _calls(
    file: _File, spans: _Spans, thread: Array, kernel_names: list[str]
) -> tuple[HostCalls, list[str], Array]:
    """Also which spans are calls, of any kind. A launch bears the name of its kernel."""
    kernels = set(kernel_names) - {MEMCPY, MEMSET}

    def call(name: str) -> str:
        found = name not in kernels and (API_CALL.match(name) or COPY_OR_FILL.match(name))
        return found[0] if found else "LaunchKernel"

    names, code = encode(map(call, file.names))
    name = code[spans.name]
    is_named = np.array([each != "LaunchKernel" for each in names], bool)[name]
    is_call = is_named | (spans.correlation != 0)
    counts = is_call & np.array([not IS_TRIVIAL.search(each) for each in names], bool)[name]
    end_ns, does = np.maximum(spans.start_ns, spans.end_ns), what_they_do(names)[name]
    calls = HostCalls(spans.start_ns, end_ns, thread[spans.track], spans.correlation, name, does)
    return calls[counts], names, is_call


def _ranges(
    file: _File, spans: _Spans, thread: Array, calls: HostCalls, on_gpu: _Spans
) -> tuple[Ranges, list[str]]:
    """The program's annotations, the compiled modules, and an operator around each launch."""
    names, details, texts = list(file.names), list(file.details), numbering()
    is_module = np.array([bool(MODULE.fullmatch(name)) for name in names], bool)[spans.name]
    is_runtime = np.array([bool(RUNTIME.search(name)) for name in names], bool)[spans.name]
    is_python = np.array([file.titles.get(t, "").startswith("python") for t in file.tracks], bool)
    on_python = is_python[spans.track]
    outer = _outermost(spans, (is_runtime | is_module) & on_python)
    # With several GPUs, a pool of threads runs the module. Python's one call stands for them all.
    pooled = np.flatnonzero(is_module & ~on_python)
    call = _around(spans[outer], spans.start_ns[pooled])
    standing = spans[outer[call[call != NONE]]]
    standing.name[:] = spans.name[pooled[call != NONE]]
    is_module[pooled[call != NONE]] = False
    is_users = on_python & ~is_runtime & (_around(spans[outer], spans.start_ns) == NONE)
    first = np.unique(standing.start_ns, return_index=True)[1]
    own = _Spans.concatenate([spans[is_module | is_users], standing[first]])

    def text(name: str, step: int | str | None) -> str:
        module = MODULE.fullmatch(name)
        numbered = name if step is None else f"{name} {step}"
        return f"XlaModule:#hlo_module={module[1]}#" if module else numbered

    pairs = zip(own.name.tolist(), own.details.tolist(), strict=True)
    marked = codes_in(texts, (text(names[n], details[d].step_num) for n, d in pairs))

    # A graph's one launch has many operators.
    calls = calls[(calls.correlation != 0) & (calls.does != Does.LAUNCH_GRAPH)]
    thunks = (f"Thunk:#name={d.name},hlo_op={d.hlo_op}#" if d.hlo_op else "" for d in details)
    thunk = np.array([texts[each] if each else NONE for each in thunks], np.int64)
    launched = pick(thunk[on_gpu.details], lookup(on_gpu.correlation, calls.correlation))
    calls, launched = calls[launched != NONE], launched[launched != NONE]
    start_ns = np.append(own.start_ns, calls.start_ns)
    end_ns = np.append(np.maximum(own.start_ns, own.end_ns), calls.end_ns + 1)
    threads, none = np.append(thread[own.track], calls.thread), np.full(len(start_ns), NONE)
    role = np.full(len(start_ns), Role.RANGE)
    return Ranges(start_ns, end_ns, threads, role, np.append(marked, launched), none), list(texts)


def _outermost(spans: _Spans, chosen: Array) -> Array:
    """Those of the chosen spans that start in no other, by start."""
    own = np.flatnonzero(chosen)
    own = own[np.lexsort((-spans.end_ns[own], spans.start_ns[own]))]
    reach_ns = np.maximum.accumulate(np.append(NONE, spans.end_ns[own]))
    return own[spans.start_ns[own] >= reach_ns[:-1]]


def _around(spans: _Spans, time_ns: Array) -> Array:
    """Among spans that follow each other, the one that holds each moment, or NONE."""
    latest = np.searchsorted(spans.start_ns, time_ns, "right") - 1
    return np.where(time_ns < pick(spans.end_ns, latest), latest, NONE)
