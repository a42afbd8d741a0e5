"""Reads who waits for whom from an nsys export."""

from pathlib import Path

import numpy as np

from tracefold.core.columns import NONE, is_in, lookup, pick
from tracefold.traces.model import THREAD_BITS, Waits
from tracefold.traces.nsys.database import column_names, connect, read_integers

SYNCS, EVENTS = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "CUPTI_ACTIVITY_KIND_CUDA_EVENT"
# The kinds after these wait for a whole device.
HOST_FOR_EVENT, STREAM_FOR_EVENT, HOST_FOR_STREAM = 1, 2, 3


def read_waits(path: Path) -> Waits:
    with connect(path) as database:
        has = {table: column_names(database, table) for table in (SYNCS, EVENTS)}
    if not has[SYNCS]:
        return Waits.from_rows([])
    # Older exports lack the id of an event's recording, and so tell only of the other waits.
    is_linked = all("eventSyncId" in columns for columns in has.values())
    key = f"globalPid >> {THREAD_BITS} << 32 | ifnull(eventSyncId, 0)" if is_linked else "0"
    common = f"globalPid >> {THREAD_BITS}, ifnull(correlationId, 0), streamId, {key}"
    process, correlation, stream, event, kind = read_integers(
        path, f"SELECT {common}, syncType FROM {SYNCS}"
    )
    recorded_by = recorded_on = np.full(len(kind), NONE)
    if is_linked:
        _, by, on, recording = read_integers(
            path, f"SELECT {common} FROM {EVENTS} WHERE eventSyncId > 0"
        )
        found = lookup(recording, event)
        recorded_by, recorded_on = pick(by, found), pick(on, found)
    for_event = is_in(kind, (HOST_FOR_EVENT, STREAM_FOR_EVENT))
    waits = Waits(
        process,
        correlation,
        np.where(kind == STREAM_FOR_EVENT, stream, NONE),
        np.select([for_event, kind == HOST_FOR_STREAM], [recorded_on, stream], NONE),
        np.where(for_event, recorded_by, correlation),
    )
    return waits[np.where(for_event, recorded_by != NONE, kind >= HOST_FOR_STREAM)]
