"""Analyses trace files into per-rank summaries, reusing those that are still right."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import TYPE_CHECKING

from tracefold.core.errors import NoRank
from tracefold.core.files import from_builtins
from tracefold.core.memo import recall, remember
from tracefold.core.memory import return_freed_memory
from tracefold.core.parallel import KILLED, map_with_progress
from tracefold.core.settings import Settings
from tracefold.core.stamps import analysis_version, digest, sha256, short_hash
from tracefold.kernels.rules import load_rules
from tracefold.rank.record import Record, failed_record
from tracefold.rank.stalls import Place
from tracefold.steps.labels import load_labels
from tracefold.traces.cache import Cache, content_id
from tracefold.traces.discover import find_traces
from tracefold.traces.formats import read_trace
from tracefold.traces.needs import fitting_workers, needs_of
from tracefold.traces.receipt import FILE_NAME

if TYPE_CHECKING:
    from tracefold.cuda_graphs.sources import LabelledStep
    from tracefold.pipeline.one_trace import Save

ANALYSIS = "tracefold.pipeline.one_trace"  # It is slow to import, and a re-run needs none of it.
SLOW_READ_BYTES = 100 * 2**20
WORTH_A_WORKER_S = 0.2
MOST_PATIENCE_S = 5  # A worker that is killed never says that it has read its trace.

Agreed = Mapping[str, Mapping[int, Mapping[str, Sequence[Place]]]]
"""The steps to leave out as stalls: by trace, part and workload. Any other rank decides alone."""


@dataclass(frozen=True)
class _Job:
    settings: Settings
    cache: Cache
    sources: list[LabelledStep]
    recipe: str  # all that a summary depends on, but for its trace
    workers: int  # that one trace may keep busy
    has_read: Event  # Reading takes several cores, and the rest one.
    agreed: Agreed
    save: Save | None


def analyze_traces(
    traces: Sequence[Path],
    settings: Settings,
    cache: Cache,
    jobs: int,
    meanwhile: Sequence[Callable[[], object]] = (),
    agreed: Agreed | None = None,
    save: Save | None = None,
) -> list[Record]:
    """A record per trace. A bad trace gets a record with an error; bad settings raise one.

    `meanwhile` are chores for this process, once the first trace has been read. `save` writes
    what is kept of each rank. A cache serves only one such function.
    """
    load_rules(settings.rule_files())
    load_labels(settings.label_files())
    sources, source_content = [], None
    if source := labelled_trace(settings):
        from tracefold.pipeline.one_trace import read_sources

        sources, source_content = read_sources(source, settings, cache), content_id(source, cache)
    if traces[1:]:
        import_module(ANALYSIS)  # once for all workers
    rules = [digest(path) for path in settings.files()]
    recipe = short_hash(analysis_version(), settings, rules, source_content)
    workers = fitting_workers(traces, jobs)
    has_read = get_context("fork").Event()
    threads = max(1, jobs // workers)
    job = _Job(settings, cache, sources, recipe, threads, has_read, agreed or {}, save)
    if meanwhile:
        meanwhile = [partial(job.has_read.wait, MOST_PATIENCE_S), *meanwhile]
    analyze = partial(_analyze_or_reuse, job=job)
    if len(traces) == 1 and needs_of(traces).seconds < WORTH_A_WORKER_S:
        return [analyze(traces[0])]
    return map_with_progress(analyze, traces, workers, "analysing traces", _killed, meanwhile)


def with_agreed_stalls(
    records: Sequence[Record], settings: Settings, cache: Cache, jobs: int, save: Save | None = None
) -> list[Record]:
    """Ranks wait for each other, and so nearly always see a stall alike. The others are redone."""
    from tracefold.job.stalls import to_redo

    redo = to_redo(records)
    agreed = {
        record.source: own
        for record in records
        if (own := {i: redo[p.summary] for i, p in enumerate(record.parts) if p.summary in redo})
    }
    if not agreed:
        return list(records)
    again = analyze_traces(list(map(Path, agreed)), settings, cache, jobs, agreed=agreed, save=save)
    redone = dict(zip(agreed, again, strict=True))
    return [redone.get(record.source, record) for record in records]


def _killed(path: Path) -> Record:
    remedy = "Run again with more memory, or capture fewer steps."
    return Record(str(path), error=f"{path}: the worker that read it {KILLED}. {remedy}")


def labelled_trace(settings: Settings) -> Path | None:
    """The trace that lends its ranges: of a folder, the first."""
    return None if settings.labels_from is None else find_traces([Path(settings.labels_from)])[0]


def with_labelled_trace(traces: Sequence[Path], settings: Settings) -> list[Path]:
    return [*traces, *filter(None, [labelled_trace(settings)])]


def _analyze_or_reuse(path: Path, job: _Job) -> Record:
    folder, agreed = job.cache.of(path), job.agreed.get(str(path))
    stored = folder / ("record.agreed" if agreed else "record")
    try:
        has_receipt = path.with_name(FILE_NAME).exists()
        content = content_id(path, job.cache)
        version = short_hash(job.recipe, str(path), str(folder), content, has_receipt, agreed)
        if memo := recall(stored, version):
            return from_builtins(memo.value, Record)
        if not agreed:  # Otherwise the first analysis is still in use.
            job.cache.forget_analysis(path)
        if path.stat().st_size > SLOW_READ_BYTES:
            print(f"analysing {path}", file=sys.stderr)
        checksum = sha256(path) if has_receipt else None
        record = _analyze(path, job, folder / version, checksum)
    except NoRank as error:  # which is kept: a merged trace is slow to read
        record = failed_record(path, error)
    except Exception as error:
        return failed_record(path, error)
    finally:
        job.has_read.set()
    if not record.failed:
        remember(stored, version, record, [part.summary for part in record.parts])
    return record


def _analyze(path: Path, job: _Job, prefix: Path, checksum: str | None) -> Record:
    with ThreadPoolExecutor(1) as pool:
        if ANALYSIS not in sys.modules:
            pool.submit(import_module, ANALYSIS)
        read = [read_trace(path, job.cache, job.workers)]
    job.has_read.set()
    if path.stat().st_size > SLOW_READ_BYTES:
        return_freed_memory()
    from tracefold.pipeline.one_trace import analyze_trace

    # The trace is handed over, so that its columns can be freed on the way.
    agreed = job.agreed.get(str(path), {})
    return analyze_trace(read.pop(), job.settings, job.sources, agreed, job.save, prefix, checksum)
