"""From a trace to the saved analysis of each of its ranks."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from tracefold.core.errors import InputError
from tracefold.core.files import legible
from tracefold.core.settings import Settings
from tracefold.cuda_graphs.match import label_graphs
from tracefold.cuda_graphs.sources import LabelledStep, recorded_sources, sources_of
from tracefold.job.identity import canonical_place
from tracefold.kernels.classify import classify
from tracefold.kernels.model import KernelName
from tracefold.kernels.rules import Rules, load_rules
from tracefold.layers.lines import with_source_lines
from tracefold.pipeline.summarize import summarize
from tracefold.rank.analysed import Analysed
from tracefold.rank.attribute import Unit, attribute, split_units
from tracefold.rank.communication import rank_in_largest_communicator
from tracefold.rank.kept import keep
from tracefold.rank.record import Part, Record
from tracefold.rank.stalls import Place
from tracefold.timeline.stalls import without_single_stalls
from tracefold.traces.cache import Cache
from tracefold.traces.formats import place_of, read_trace
from tracefold.traces.model import THREAD_BITS, GpuEvents, HostCalls, Trace

# Beside a rank's own work, so little on another GPU is no rank: every context starts on GPU 0.
STRAY_SHARE = 0.01

Save = Callable[[Analysed, Path], None]


def analyze_trace(
    trace: Trace,
    settings: Settings,
    sources: list[LabelledStep],
    agreed: Mapping[int, Mapping[str, Sequence[Place]]],
    save: Save | None,
    prefix: Path,
    checksum: str | None,
) -> Record:
    """`agreed` has the stalls to leave out, by part and workload. `save` summarizes by default."""
    path = trace.path
    trace = with_source_lines(trace)
    place = place_of(trace)
    work = len(trace.events), int((trace.events.end_ns - trace.events.start_ns).sum())
    is_one_rank = (canonical_place(trace.path) or place or (0, 1))[1] > 1
    units = _units_with_strays(trace, is_one_rank)
    kernels = _classify(trace, settings)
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
            attributed = attribute(trace, units.pop(0)[0], kernels, settings)
        except InputError as error:
            part.error = f"{trace.path}{which * several}: {error}"
            continue
        if sources:
            attributed = label_graphs(attributed, _labeller(settings), sources)
        kept = keep(attributed, kernels, settings.module)
        rank, part.slow_steps = without_single_stalls(attributed, kept, kernels, agreed.get(index))
        if rank is not attributed:
            kept = keep(rank, kernels, settings.module)
        part.summary = f"{prefix}-{index}.summary"
        analysed = Analysed(rank, kept, kernels, strays, part.slow_steps, settings, checksum)
        (save or summarize)(analysed, Path(part.summary))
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
    return list(map(_classifier(load_rules(settings.rule_files())), trace.kernel_names))


def _labeller(settings: Settings) -> Callable[[str], str]:
    classified = _classifier(load_rules(settings.rule_files()))
    return lambda name: classified(name).label


@lru_cache(1)
def _classifier(rules: Rules) -> Callable[[str], KernelName]:
    """A job's ranks launch the same kernels."""
    return lru_cache(None)(lambda name: classify(name, rules))


def read_sources(path: Path, settings: Settings, cache: Cache) -> list[LabelledStep]:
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
