"""Reads the hardware counters that nsys sampled with --gpu-metrics-devices."""

import sqlite3
from pathlib import Path

import numpy as np

from tracefold.core.columns import Array, is_in
from tracefold.traces.model import THREAD_BITS, Samples
from tracefold.traces.nsys.database import column_names, connect, read_integers
from tracefold.traces.nsys.metadata import METRICS, SAMPLES, metric_ids, visible_gpus

GPU_BITS = 0xFF  # of a typeId


def read_samples(path: Path, process: int, device: int) -> Samples | None:
    """Those of the GPU that a process knows by this number."""
    try:
        with connect(path) as database:
            if not column_names(database, SAMPLES):
                return None
            gpu = visible_gpus(database).get((process % (1 << THREAD_BITS), device), device)
            ids = metric_ids(database)
        sources = {source for source, _ in ids}
        own = [source for source in sources if source & GPU_BITS == gpu]
        if not own:
            return None
        wanted = {metric: what for (source, metric), what in ids.items() if source == own[0]}
        time_ns, metric, value = read_integers(
            path,
            f"SELECT timestamp, metricId, value FROM {SAMPLES} "
            f"WHERE typeId = {own[0]} AND metricId IN ({', '.join(map(str, wanted))})",
        )
    except sqlite3.DatabaseError:  # The times are worth a report without them.
        return None
    times_ns, sample = np.unique(time_ns, return_inverse=True)
    columns = {}
    for what in METRICS:
        chosen = is_in(metric, [each for each in wanted if wanted[each] == what])
        total = np.bincount(sample[chosen], _in_units(what, value[chosen]), len(times_ns))
        columns[what] = total if chosen.any() else np.full(len(times_ns), np.nan)
    return Samples(times_ns, **columns) if len(times_ns) > 1 else None


def _in_units(what: str, values: Array) -> Array:
    """The clock is in Hz, whatever its name says, and overflows 32 signed bits at 2,147 MHz."""
    if what != "clock_mhz":
        return values
    return values % 2**32 / (1e6 if np.abs(values).max(initial=0) > 1e5 else 1)
