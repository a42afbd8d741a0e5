"""Analyses trace files into per-rank summaries, reusing those that are still right."""

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from multiprocessing import get_context
from multiprocessing.synchronize import Event
from pathlib import Path

from tracefold.core.errors import InputError, NoRank
from tracefold.core.files import from_builtins, legible
from tracefold.core.memo import recall, remember
from tracefold.core.parallel import KILLED, map_with_progress
from tracefold.core.settings import Settings
from tracefold.core.stamps import analysis_version, digest, sha256, short_hash
from tracefold.cuda_graphs.match import label_graphs
from tracefold.cuda_graphs.sources import LabelledStep, recorded_sources, sources_of
from tracefold.job.identity import canonical_place
from tracefold.kernels.classify import classify
from tracefold.kernels.model import KernelName
from tracefold.kernels.rules import load_rules
from tracefold.layers.lines import with_source_lines
from tracefold.pipeline.summarize import summarize
from tracefold.rank.analysed import Analysed
from tracefold.rank.attribute import Unit, attribute, split_units
from tracefold.rank.communication import rank_in_largest_communicator
from tracefold.rank.kept import keep
from tracefold.rank.record import Part, Record, failed_record
from tracefold.rank.stalls import Place
from tracefold.steps.labels import load_labels
from tracefold.timeline.stalls import without_single_stalls
from tracefold.traces.cache import Cache, content_id
from tracefold.traces.discover import find_traces
from tracefold.traces.formats import place_of, read_trace
from tracefold.traces.model import THREAD_BITS, GpuEvents, HostCalls, Trace
from tracefold.traces.needs import fitting_workers, needs_of
from tracefold.traces.receipt import FILE_NAME

# Beside a rank's own work, so little on another GPU is no rank: every context starts on GPU 0.
STRAY_SHARE = 0.01
SLOW_READ_BYTES = 100 * 2**20
WORTH_A_WORKER_S = 0.2
MOST_PATIENCE_S = 5  # A worker that is killed never says that it has read its trace.

Agreed = Mapping[str, Mapping[int, Mapping[str, Sequence[Place]]]]
"""The steps to leave out as stalls: by trace, part and workload. Any other rank decides alone."""

Save = Callable[[Analysed, Path], None]


@dataclass(frozen=True)
class _Job:
    settings: Settings
    cache: Cache
    sources: list[LabelledStep]
    recipe: str  # all that a summary depends on, but for its trace
    workers: int  # that one trace may keep busy
    has_read: Event  # Reading takes several cores, and the rest one.
    agreed: Agreed
    save: Save


def analyze_traces(
    traces: Sequence[Path],
    settings: Settings,
    cache: Cache,
    jobs: int,
    meanwhile: Sequence[Callable[[], object]] = (),
    agreed: Agreed | None = None,
    save: Save = summarize,
) -> list[Record]:
    """A record per trace. A bad trace gets a record with an error; bad settings raise one.

    `meanwhile` are chores for this process, once the first trace has been read. `save` writes
    what is kept of each rank. A cache serves only one such function.
    """
    load_rules(settings.rule_files())
    load_labels(settings.label_files())
    sources, source_content = [], None
    if source := labelled_trace(settings):
        sources, source_content = _read_sources(source, settings, cache), content_id(source, cache)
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
    records: Sequence[Record], settings: Settings, cache: Cache, jobs: int, save: Save = summarize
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
        record = _analyze(path, _read(path, job), job, folder / version, checksum)
    except NoRank as error:  # which is kept: a merged trace is slow to read
        record = failed_record(path, error)
    except Exception as error:
        return failed_record(path, error)
    finally:
        job.has_read.set()
    if not record.failed:
        remember(stored, version, record, [part.summary for part in record.parts])
    return record


def _read(path: Path, job: _Job) -> Trace:
    trace = read_trace(path, job.cache, job.workers)
    job.has_read.set()
    return with_source_lines(trace)


def _analyze(path: Path, trace: Trace, job: _Job, prefix: Path, checksum: str | None) -> Record:
    place = place_of(trace)
    work = len(trace.events), int((trace.events.end_ns - trace.events.start_ns).sum())
    is_one_rank = (canonical_place(trace.path) or place or (0, 1))[1] > 1
    units = _units_with_strays(trace, is_one_rank)
    kernels = _classify(trace, job.settings)
    # Each stage copies the events. Letting go of the earlier copies saves a quarter of the memory.
    trace = replace(trace, events=GpuEvents.from_rows([]), calls=HostCalls.from_rows([]))
    trace = replace(trace, path=Path(legible(str(path))))  # as the summary shows it
    parts, several = [], len(units) > 1
    for index in range(len(units)):
        unit, strays = units[0]
        part = Part(place=rank_in_largest_communicator(unit.ranges, trace.payloads))
        parts.append(part)
        which = f" (process {unit.process % (1 << THREAD_BITS)}, GPU {unit.device})"
        del unit
        try:
            attributed = attribute(trace, units.pop(0)[0], kernels, job.settings)
        except InputError as error:
            part.error = f"{trace.path}{which * several}: {error}"
            continue
        if job.sources:
            attributed = label_graphs(attributed, _labeller(job.settings), job.sources)
        kept = keep(attributed, kernels, job.settings.module)
        agreed = job.agreed.get(str(path), {}).get(index)
        rank, part.slow_steps = without_single_stalls(attributed, kept, kernels, agreed)
        if rank is not attributed:
            kept = keep(rank, kernels, job.settings.module)
        part.summary = f"{prefix}-{index}.npz"
        analysed = Analysed(rank, kept, kernels, strays, part.slow_steps, job.settings, checksum)
        job.save(analysed, Path(part.summary))
        del analysed, rank, kept
    return Record(str(path), parts, place, work=work)


def _units_with_strays(trace: Trace, is_one_rank: bool) -> list[tuple[Unit, list[Unit]]]:
    """The ranks, each with the crumbs of work that it left on another GPU or in another process."""
    families: dict[int | None, list[Unit]] = defaultdict(list)
    for unit in split_units(trace):
        families[None if is_one_rank else unit.process].append(unit)
    ranks = []
    for family in families.values():
        largest, *others = sorted(family, key=Unit.gpu_ns, reverse=True)
        least_ns = STRAY_SHARE * largest.gpu_ns()
        ranks.append((largest, [unit for unit in others if unit.gpu_ns() < least_ns]))
        ranks += [(unit, []) for unit in others if unit.gpu_ns() >= least_ns]
    return sorted(ranks, key=lambda rank: (rank[0].device, rank[0].process))


def _classify(trace: Trace, settings: Settings) -> list[KernelName]:
    rules = load_rules(settings.rule_files())
    return [classify(name, rules) for name in trace.kernel_names]


def _labeller(settings: Settings) -> Callable[[str], str]:
    rules = load_rules(settings.rule_files())
    return lru_cache(None)(lambda name: classify(name, rules).label)


def _read_sources(path: Path, settings: Settings, cache: Cache) -> list[LabelledStep]:
    trace = read_trace(path, cache, for_labels=True)
    from tracefold.cuda_graphs.source_shapes import shapes_in, shapes_of

    sources = recorded_sources(trace, shapes_in)
    if unit := max(split_units(trace), key=Unit.gpu_ns, default=None):
        kernels = _classify(trace, settings)
        plain = Settings(warmup_times=0, step_labels=settings.step_labels)
        try:
            labelled = attribute(trace, unit, kernels, plain)
            sources += sources_of(labelled, shapes_of(labelled, kernels))
        except InputError as error:
            if not sources:  # A recording needs no kernel that ran.
                raise InputError(f"{path}: {error}") from error
    if sources:
        return sources
    raise InputError(
        f"{path}: no range covers its kernels, so it has no labels to lend. Give --labels-from a "
        "trace that was captured without graphs, or from before they were recorded. The PyTorch "
        "profiler records modules only with with_stack=True."
    )
