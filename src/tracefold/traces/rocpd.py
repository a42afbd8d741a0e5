"""Reads rocprofv3's database, through its views: the tables under them differ between versions."""

import json
import sqlite3
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tracefold.core.columns import NONE, Array, codes_in, distinct_rows, numbered, numbering
from tracefold.core.errors import InputError
from tracefold.traces.api_calls import IS_TRIVIAL, what_they_do
from tracefold.traces.launches import GRAPH_BITS
from tracefold.traces.model import (
    MEMCPY,
    THREAD_BITS,
    Copies,
    Gpu,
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
from tracefold.traces.nsys.database import column_names, connect
from tracefold.traces.nsys.metadata import place_in

# Ids are unique only together with the guid, of which a merged file has several.
PROCESS = "guid || ' ' || pid"
THREAD = f"tid % {1 << THREAD_BITS}"
ROWS_AT_ONCE = 2**14

Codes = dict[Any, int]


def is_rocpd(database: sqlite3.Connection) -> bool:
    return bool(column_names(database, "rocpd_info_agent") and column_names(database, "kernels"))


def read_rocpd(path: Path) -> Trace:
    try:
        with connect(path) as database:
            if is_rocpd(database):
                return _read(path, database)
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{path}: not a whole database of rocprofv3's ({error}). If it was cut short, copy or "
            "capture it again."
        ) from error
    raise InputError(
        f"{path}: no database of rocprofv3's. If it is an nsys export, rename it to .sqlite. Those "
        "of rocprof and rpd are not read: capture with `rocprofv3 --runtime-trace`, or with "
        "torch.profiler."
    )


def _read(path: Path, database: sqlite3.Connection) -> Trace:
    processes: Codes = numbering()
    events, copies, kernel_names, shapes = _events(path, database, processes)
    calls, call_names = _calls(path, database, processes)
    ranges, texts = _ranges(path, database, processes)
    query = "SELECT guid, type_index, product_name FROM rocpd_info_agent WHERE type = 'GPU'"
    agents = database.execute(query).fetchall()
    (host,) = database.execute("SELECT min(hostname) FROM processes").fetchone()
    # A thread is the main one if its number is its process's.
    number = np.array(
        [
            at << THREAD_BITS | int(key.split()[-1]) % (1 << THREAD_BITS)
            for key, at in processes.items()
        ],
        np.int64,
    )
    for column in (events.process, copies.process):
        column[:] = number[column]
    for column in (calls.thread, ranges.thread):
        column[:] = number[column >> THREAD_BITS] << THREAD_BITS | column % (1 << THREAD_BITS)
    rank, world_size = _place(database)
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
        gpus={
            (int(number[at]), device): Gpu(name or None)
            for key, at in processes.items()
            for guid, device, name in agents
            if key.rpartition(" ")[0] == guid
        },
        host=host,
        tool="rocprofv3",
        rank=rank,
        world_size=world_size,
        records_graph_nodes=False,
    )


def _columns(path: Path, database: sqlite3.Connection, query: str, *codes: Codes) -> list[Array]:
    """The first columns are numbered in `codes`, and the others hold integers."""
    cursor, total = database.execute(query), 0
    parts = [np.zeros((len(cursor.description), 0), np.int64)]
    while rows := cursor.fetchmany(ROWS_AT_ONCE):
        refuse_too_many(path, total := total + len(rows), "events")
        columns: list[tuple[Hashable, ...]] = list(zip(*rows, strict=True))
        coded = map(codes_in, codes, columns)
        try:
            parts.append(np.array([*coded, *columns[len(codes) :]], np.int64))
        except (TypeError, ValueError, OverflowError) as error:
            raise sqlite3.DatabaseError("a time or an id is no number") from error
    return list(np.hstack(parts))


def _events(
    path: Path, database: sqlite3.Connection, processes: Codes
) -> tuple[GpuEvents, Copies, list[str], list[LaunchShape | None]]:
    in_graphs = {"graph_exec_id", "graph_node_id"} <= column_names(database, "kernels")
    graph = f"iif(graph_exec_id, graph_exec_id << {GRAPH_BITS} | graph_node_id + 1, 0)"
    ids = "start, end, ifnull(stack_id, 0), ifnull(stream_id, 0), ifnull(queue_id, 0)"
    sizes = ", ".join(f"{of}_{axis}" for of in ("grid", "workgroup") for axis in "xyz")
    to_gpu, to_host = (f"(name GLOB '*{way}')" for way in ("HOST_TO_DEVICE", "DEVICE_TO_HOST"))
    # The grid counts work items. A copy's GPU is the one that it leaves, if it leaves one.
    query = (
        f"SELECT {PROCESS}, ifnull(name, '(unnamed)'), {ids}, agent_type_index, "
        f"{graph if in_graphs else 0}, 0, {NONE}, {sizes} FROM kernels UNION ALL "
        f"SELECT {PROCESS}, '{MEMCPY}', {ids}, "
        "iif(src_agent_type = 'GPU', src_agent_type_index, dst_agent_type_index), 0, "
        f"{to_gpu} * {Way.TO_GPU} + {to_host} * {Way.TO_HOST}, size, 0, 0, 0, 0, 0, 0 "
        "FROM memory_copies WHERE 'GPU' IN (src_agent_type, dst_agent_type)"
    )
    names: Codes = numbering()
    columns = _columns(path, database, query, processes, names)
    process, name, start, end, correlation, stream, queue, device, node, way, size = columns[:11]
    # Without HIP's calls, all work seems to be on one stream.
    if not stream.any() and len(np.unique(queue[size == NONE])) > len(np.unique(device)):
        stream = queue
    shape = 0 * name
    for column in columns[11:]:
        first, shape = distinct_rows(shape, numbered(column)[1])
    shapes = [
        LaunchShape(
            tuple(-(-n // m) for n, m in zip(row[:3], row[3:], strict=True)), tuple(row[3:])
        )
        if all(row)
        else None
        for row in np.column_stack([column[first] for column in columns[11:]]).tolist()
    ]
    events = GpuEvents(
        start, end, process, device, stream, correlation, node, name, shape, way.astype(np.int8)
    )
    copies = Copies(process, correlation, 0 * way, size * (way != Way.OTHER))[size != NONE]
    return events, copies, list(names), shapes


def _calls(
    path: Path, database: sqlite3.Connection, processes: Codes
) -> tuple[HostCalls, list[str]]:
    """A kernel has its launch's `stack_id`. The column that is named for correlations is 0."""
    query = (
        f"SELECT {PROCESS}, name, start, max(start, end), {THREAD}, ifnull(stack_id, 0) "
        "FROM regions WHERE category GLOB 'HIP_RUNTIME*'"
    )
    codes: Codes = numbering()
    process, name, start, end, thread, stack = _columns(path, database, query, processes, codes)
    names = list(map(str, codes))
    does = what_they_do(names)[name]
    calls = HostCalls(start, end, process << THREAD_BITS | thread, stack, name, does)
    is_trivial = [IS_TRIVIAL.search(each) or each.endswith("AtLastError") for each in names]
    return calls[~np.array(is_trivial, bool)[name]], names


def _ranges(path: Path, database: sqlite3.Connection, processes: Codes) -> tuple[Ranges, list[str]]:
    """Those of roctx. Their `name` is that of its function, and the text is in `extdata`."""
    message = "iif(json_valid(extdata), json_extract(extdata, '$.message'), NULL)"
    query = (
        f"SELECT {PROCESS}, ifnull({message}, name), start, max(start, end), {THREAD} "
        "FROM regions_and_samples WHERE category GLOB 'MARKER_CORE*'"
    )
    texts: Codes = numbering()
    process, text, start, end, thread = _columns(path, database, query, processes, texts)
    role, none = np.where(start == end, Role.MARK, Role.RANGE), np.full(len(text), NONE)
    ranges = Ranges(start, end, process << THREAD_BITS | thread, role, text, none)
    return ranges, list(map(str, texts))


def _place(database: sqlite3.Connection) -> tuple[int | None, int | None]:
    """From the launcher's variables. Nothing else of the environment leaves this function."""
    with suppress(ValueError, TypeError, AttributeError, sqlite3.OperationalError):
        ((text,),) = database.execute("SELECT environment FROM rocpd_info_process")
        return place_in(f"{name}={value}" for name, value in json.loads(text).items())
    return None, None
