"""memory.csv, and the memory's columns of totals.csv."""

from collections.abc import Iterable

from tracefold.core.findings import path_text
from tracefold.job.tables import Rows
from tracefold.memory.merge import Memories
from tracefold.memory.peak import Peak

MEMORY = "memory.csv"


def memory_rows(peaks: Iterable[tuple[int, int, str, Peak]]) -> Rows:
    """Each with its world size, rank and workload."""
    yield ["world_size", "rank", "problem", "kind", "path", "bytes", "kind_peak_bytes"]
    for *place, peak in sorted(peaks, key=lambda each: each[:2]):
        yield from ([*place, kind, path_text(path), *sizes] for kind, path, *sizes in peak.shares)


def memory_table(memories: Memories) -> Rows:
    return memory_rows(
        (size, rank, title, peak)
        for (size, title), memory in memories.items()
        for rank, peak in memory.peaks.items()
    )


def with_memory(totals: Rows, memories: Memories) -> Rows:
    """The rows of totals.csv, which start with their place."""
    columns = ["peak_memory_bytes", "memory_limit_bytes", "run_peak_memory_bytes"]
    yield [*next(totals), *columns, "batch", "largest_batch", "batch_factor", "memory_note"]
    for row in totals:
        memory = memories[row[0], row[2]]
        peak, batch = memory.peaks.get(row[1]), memory.batch
        yield [
            *row,
            *([peak.size_bytes, peak.limit_bytes] if peak else [None] * 2),
            memory.run_bytes.get(row[1]),
            *([batch.now, batch.largest, batch.factor] if batch else [None] * 3),
            "" if peak else memory.why_unknown,
        ]
