"""Reads the SQLite export of an Nsight Systems report. Any optional table may be absent."""

import json
import re
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_rows, encode, is_in, lookup, numbered, pick
from tracefold.core.errors import InputError
from tracefold.traces import model, overhead
from tracefold.traces.api_calls import IS_TRIVIAL, what_they_do
from tracefold.traces.model import (
    MEMCPY,
    MEMSET,
    STILL_OPEN,
    THREAD_BITS,
    WHOLE_GRAPH,
    Copies,
    Does,
    GpuEvents,
    GraphNodes,
    HostCalls,
    LaunchShape,
    Overheads,
    Ranges,
    Role,
    Trace,
    Way,
    refuse_too_many,
)
from tracefold.traces.nsys import metadata
from tracefold.traces.nsys.after_steps import without_tail
from tracefold.traces.nsys.counters import read_samples
from tracefold.traces.nsys.database import (
    column_names,
    connect,
    most_rows,
    or_default,
    read_integers,
    table_names,
)
from tracefold.traces.nsys.mpi import read_mpi
from tracefold.traces.nsys.observed import with_observed_operators
from tracefold.traces.nsys.tapes import with_taped_ranges
from tracefold.traces.nsys.waits import read_waits

MOST_COMPARED = 16
KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
COPIES = "CUPTI_ACTIVITY_KIND_MEMCPY"
NVTX = "NVTX_EVENTS"
OVERHEADS = "PROFILER_OVERHEAD"
WHOLE_GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
# Tables whose events have no name of their own take a string id that nsys never gives.
UNNAMED = {
    COPIES: (-2, MEMCPY),
    "CUPTI_ACTIVITY_KIND_MEMSET": (-3, MEMSET),
    WHOLE_GRAPHS: (-4, WHOLE_GRAPH),
}
# Older exports keep graph nodes in the second.
NODE_TABLES = ("CUDA_GRAPH_NODE_EVENTS", "CUDA_GRAPH_EVENTS")

# NVTX event types, which are the same in exports that lack ENUM_NSYS_EVENT_TYPE.
MARK, PUSH_POP, START_END, DOMAIN = 34, 59, 60, 75

MAX_PATH_BYTES = 504
_CLOSING = re.compile("META_DATA|^ENUM_")


def read_nsys(path: Path, shown: Path, calls: Path | None = None) -> Trace:
    """Read the export at `path`. Messages name `shown`, the file that the user knows.

    `calls` has the table CALLS, where that was exported apart.
    """
    try:
        with connect(path) as database, ThreadPoolExecutor(2) as pool:
            return _read(path, shown, database, pool, calls or path)
    except sqlite3.DatabaseError as error:
        if len(bytes(path.resolve())) > MAX_PATH_BYTES:
            raise InputError(
                f"{shown}: SQLite opens no path of over {MAX_PATH_BYTES} bytes. Move the file."
            ) from error
        raise InputError(
            f"{shown}: not a whole nsys export ({error}). If it was cut short, copy it again, or "
            "give tracefold the .nsys-rep."
        ) from error


def _read(
    path: Path, shown: Path, database: sqlite3.Connection, pool: ThreadPoolExecutor, calls: Path
) -> Trace:
    tables = table_names(database)
    if "StringIds" not in tables:
        raise InputError(
            f"{shown}: holds no nsys trace. nsys leaves such a file when an export fails, as for "
            "a report from a newer nsys. Delete it, and give tracefold the .nsys-rep."
        )
    # nsys starts with the first, and writes its enums and metadata when all events are in.
    if "ANALYSIS_DETAILS" in tables and not any(map(_CLOSING.search, tables)):
        raise InputError(
            f"{shown}: nsys did not finish this export, so events are missing and names may be "
            "wrong. Delete it, and give tracefold the .nsys-rep."
        )
    gpu_tables = [table for table in (KERNELS, *UNNAMED) if table in tables]
    _refuse_too_many(shown, database, gpu_tables, "GPU events")
    _refuse_too_many(shown, database, [NVTX] * (NVTX in tables), "ranges")

    queries = [_events_query(database, table) for table in gpu_tables]
    on_gpu = pool.submit(_events, path, queries, most_rows(database, *gpu_tables))
    called = pool.submit(_calls, calls)
    ranges, range_texts, payloads = _ranges(path, database)
    nodes, waits = _nodes(path, database), read_waits(path)
    ranges, range_texts = with_taped_ranges(ranges, range_texts, nodes)
    ranges, range_texts, payloads = with_observed_operators(ranges, range_texts, payloads)
    events, name_ids, shapes = on_gpu.result()
    host_calls, call_names, failed = called.result()
    rank, world_size = metadata.rank_and_world_size(database)
    gpus = metadata.gpus(database, events)
    exchanges, exchange_calls = read_mpi(database)
    trace = Trace(
        path=shown,
        events=events,
        calls=host_calls,
        copies=_copies(path, database),
        ranges=ranges,
        nodes=nodes,
        kernel_names=_strings(database, name_ids),
        call_names=call_names,
        range_texts=range_texts,
        payloads=payloads,
        shapes=shapes,
        waits=waits,
        samples={gpu: found for gpu in gpus if (found := read_samples(path, *gpu)) is not None},
        gpus=gpus,
        host=metadata.host(database),
        tool=metadata.tool(database),
        rank=rank,
        world_size=world_size,
        date=metadata.date(database),
        losses=metadata.losses(database),
        overheads=_overheads(database),
        failed_launches=failed,
        exchanges=exchanges,
        exchange_calls=exchange_calls,
    )
    return without_tail(trace)


def _refuse_too_many(
    shown: Path, database: sqlite3.Connection, tables: list[str], what: str
) -> None:
    if most_rows(database, *tables) > model.MAX_EVENTS:
        counts = (database.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in tables)
        refuse_too_many(shown, sum(counts), what)


def _events_query(database: sqlite3.Connection, table: str) -> str:
    optional = partial(or_default, database, table)
    named = optional("demangledName", optional("shortName", NONE))
    name = named if table == KERNELS else UNNAMED[table][0]
    grid, block = (
        f"{optional(f'{of}X', 0)} << 32 | ({optional(f'{of}Y', 0)} << 16) | {optional(f'{of}Z', 0)}"
        for of in ("grid", "block")
    )
    # A graph traced as a whole is its own only node, with an id that no recorded node has.
    node = (
        f"{optional('graphId', 0)} << 32 | 0xFFFFFFFF"
        if table == WHOLE_GRAPHS
        else optional("graphNodeId", 0)
    )
    way = _way(database) if table == COPIES else int(Way.OTHER)
    return (
        f"SELECT start, end, {optional('globalPid', 0)} >> {THREAD_BITS}, "
        f"{optional('deviceId', 0)}, {optional('streamId', 0)}, {optional('correlationId', 0)}, "
        f"{node}, {name}, {grid}, {block}, {way} FROM {table}"
    )


def _events(
    path: Path, queries: list[str], rows: int
) -> tuple[GpuEvents, Array, list[LaunchShape | None]]:
    """Also the ids of their names, and their shapes."""
    columns = [np.empty(0, np.int64)] * 11
    if queries:
        columns = read_integers(path, " UNION ALL ".join(queries), rows)
    (name_ids, name), (grids, grid), (blocks, block) = map(numbered, columns[7:10])
    first, shape = distinct_rows(grid, block)
    columns[7:] = name, shape, columns[10].astype(np.int8)
    shapes = [
        LaunchShape(*((each >> 32, each >> 16 & 0xFFFF, each & 0xFFFF) for each in sizes))
        if any(sizes)
        else None
        for sizes in np.column_stack([grids[grid[first]], blocks[block[first]]]).tolist()
    ]
    return GpuEvents(*columns), name_ids, shapes


def _calls(path: Path) -> tuple[HostCalls, list[str], tuple[int, int] | None]:
    """Also their names, and `Trace.failed_launches`."""
    with connect(path) as database:
        if not column_names(database, CALLS):
            return HostCalls.from_rows([]), [], None
        query, rows = _calls_query(database), most_rows(database, CALLS)
        start, end, thread, correlation, ids, error = read_integers(path, query, rows)
        known, name = numbered(ids)
        names = [each.split("_v")[0] for each in _strings(database, known)]
    calls = HostCalls(start, end, thread, correlation, name, what_they_do(names)[name])
    errors = Counter(
        error[(error != 0) & is_in(calls.does, (Does.LAUNCH, Does.LAUNCH_GRAPH))].tolist()
    )
    return calls, names, (errors.total(), errors.most_common()[0][0]) if errors else None


def _calls_query(database: sqlite3.Connection) -> str:
    names = database.execute("SELECT id, value FROM StringIds WHERE value GLOB 'cu*'").fetchall()
    trivial = [int(id_) for id_, name in names if IS_TRIVIAL.search(name)]
    optional = partial(or_default, database, CALLS)
    # SQLite compares with a few numbers faster than it searches them.
    kept = [f"nameId != {id_}" for id_ in trivial[:MOST_COMPARED]]
    kept += [f"nameId NOT IN ({','.join(map(str, trivial[MOST_COMPARED:]))})"]
    return (
        f"SELECT start, {optional('end', 'start')}, globalTid, {optional('correlationId', 0)}, "
        f"nameId, {optional('returnValue', 0)} FROM {CALLS} "
        f"WHERE {' AND '.join(kept)} AND globalTid IS NOT NULL AND nameId IS NOT NULL"
    )


def _copies(path: Path, database: sqlite3.Connection) -> Copies:
    if not column_names(database, COPIES):
        return Copies.from_rows([])
    optional = partial(or_default, database, COPIES)
    query = (
        f"SELECT {optional('globalPid', 0)} >> {THREAD_BITS}, {optional('correlationId', 0)}, "
        f"0 IN ({optional('srcKind', 1)}, {optional('dstKind', 1)}), "
        f"{optional('bytes', 0)} * ({_way(database)} != {Way.OTHER}) FROM {COPIES}"
    )  # Memory of kind 0 is pageable.
    return Copies(*read_integers(path, query))


def _way(database: sqlite3.Connection) -> str:
    """CUPTI's kinds 1 and 2 are plain copies, and 11 and 12 those of unified memory."""
    kind = or_default(database, COPIES, "copyKind", 0)
    return f"({kind} IN (1, 11)) * {Way.TO_GPU} + ({kind} IN (2, 12)) * {Way.TO_HOST}"


def _overheads(database: sqlite3.Connection) -> Overheads:
    if not {"nameId", "globalTid"} <= set(column_names(database, OVERHEADS)):
        return Overheads.from_rows([])
    query = (
        f"SELECT value, start, end - start, globalTid >> {THREAD_BITS}, globalTid FROM {OVERHEADS} "
        f"JOIN StringIds ON id = nameId WHERE end - start >= {overhead.LEAST_NS} AND globalTid > 0"
    )
    rows = database.execute(query)
    return Overheads.from_rows([row for name, *row in rows if overhead.OWN.search(str(name))])


def _strings(database: sqlite3.Connection, ids: Array) -> list[str]:
    query = "SELECT id, value FROM StringIds WHERE id IN (SELECT value FROM json_each(?))"
    found = dict(database.execute(query, [json.dumps(ids.tolist())])) | dict(UNNAMED.values())
    return [found.get(id_) or "(unnamed)" for id_ in ids.tolist()]


def _ranges(path: Path, database: sqlite3.Connection) -> tuple[Ranges, list[str], list[str]]:
    if not column_names(database, NVTX):
        return Ranges.from_rows([]), [], []
    optional = partial(or_default, database, NVTX)
    wanted = f"eventType IN ({MARK}, {PUSH_POP}, {START_END}, {DOMAIN}) AND globalTid IS NOT NULL"
    row, start, end, thread, kind, domain, text_id = read_integers(
        path,
        f"SELECT rowid, start, ifnull(end, {STILL_OPEN}), globalTid, eventType, "
        f"{optional('domainId', 0)}, {optional('textId', NONE)} FROM {NVTX} WHERE {wanted}",
        most_rows(database, NVTX),
    )

    def texts_in(column: str) -> tuple[list[str], Array]:
        query = f"SELECT rowid, {column} FROM {NVTX} WHERE {column} != '' AND {wanted}"
        found = database.execute(query).fetchall()
        texts, codes = encode(str(text) for _, text in found)
        return texts, pick(codes, lookup(np.array([at for at, _ in found], np.int64), row))

    inline_texts, inline = texts_in(optional("text", "''"))
    ids, registered = numbered(text_id)
    texts, codes = encode(inline_texts + _strings(database, ids))
    text = codes[np.where(inline == NONE, len(inline_texts) + registered, inline)]
    payloads, payload = texts_in(optional("jsonText", "''"))

    role = np.where(kind == MARK, Role.MARK, Role.RANGE)
    is_nccl = np.array([name == "NCCL" for name in texts], bool)[text]
    for created in np.flatnonzero((kind == DOMAIN) & is_nccl & (domain != 0)):
        same_process = thread >> THREAD_BITS == thread[created] >> THREAD_BITS
        role[same_process & (domain == domain[created])] = Role.NCCL
    end = np.where(kind == MARK, start, np.maximum(start, end))
    return Ranges(start, end, thread, role, text, payload)[kind != DOMAIN], texts, payloads


def _nodes(path: Path, database: sqlite3.Connection) -> GraphNodes:
    for table in NODE_TABLES:
        if "graphNodeId" in column_names(database, table):
            original = or_default(database, table, "originalGraphNodeId", 0)
            query = (
                f"SELECT start, globalTid, graphNodeId, {original} FROM {table} "
                "WHERE graphNodeId IS NOT NULL AND globalTid IS NOT NULL"
            )
            return GraphNodes(*read_integers(path, query))
    return GraphNodes.from_rows([])
