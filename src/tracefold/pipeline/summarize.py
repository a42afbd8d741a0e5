"""Folds one rank's attributed events into its summary."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tracefold.core.columns import NONE, Array, encode, slices_of, sum_by
from tracefold.core.findings import Finding
from tracefold.core.frameworks import Framework
from tracefold.core.settings import Settings
from tracefold.cuda_graphs import findings as graph_findings
from tracefold.efficiency.operators.callers import callers_of, work_of
from tracefold.efficiency.operators.calls import Work, pack
from tracefold.efficiency.operators.gather import find_calls, gather_work
from tracefold.kernels.model import KernelName, communicates
from tracefold.rank import compilations, losses
from tracefold.rank import findings as step_findings
from tracefold.rank.allocated import allocated_in
from tracefold.rank.analysed import Analysed
from tracefold.rank.attribute import Attributed, How, Unit, in_warmup
from tracefold.rank.backward_without_layers import undivided_backward
from tracefold.rank.communication import CallDescriber
from tracefold.rank.counters import counters_of
from tracefold.rank.drawn import choose_drawn, drawn_events
from tracefold.rank.exchanges import tabulate_exchanges
from tracefold.rank.folded import Folded
from tracefold.rank.frameworks import frameworks_of
from tracefold.rank.kept import Kept
from tracefold.rank.rows import align_steps, sample_rows, shares_rows, time_rows
from tracefold.rank.spans import measure_spans, own_times_ns
from tracefold.rank.step_time import measure_steps, step_keys, step_windows
from tracefold.rank.summary import (
    CALLS,
    Coverage,
    Names,
    RankInfo,
    Summary,
    WorkloadInfo,
    save_summary,
)
from tracefold.steps.keep import WorkloadSteps
from tracefold.timeline.model import pack_host
from tracefold.timeline.summarize import fold_host
from tracefold.traces.model import Gpu

FINDERS = [*losses.FINDERS, *step_findings.FINDERS, *graph_findings.FINDERS, undivided_backward]
FINDERS += compilations.FINDERS


def summarize(analysed: Analysed, path: Path) -> None:
    rank, kept, kernels = analysed.rank, analysed.kept, analysed.kernels
    summary = fold_rank(rank, kept, kernels, analysed.settings)
    for workload, own in zip(summary.info.workloads, allocated_in(rank, kept), strict=True):
        workload.allocated = own
        workload.slow_steps = analysed.slow_steps[workload.title]
    summary.info.unmatched = kept.unmatched
    summary.info.sha256 = analysed.sha256
    if analysed.strays:
        _count_strays(summary, analysed.strays)
    save_summary(summary, path)


def fold_rank(
    rank: Attributed, kept: Kept, kernels: Sequence[KernelName], settings: Settings
) -> Summary:
    """`kernels` classifies each of the trace's kernel names."""
    workloads, workload_of_step, chosen, step = (
        kept.workloads,
        kept.workload_of_step,
        kept.chosen,
        kept.step,
    )
    events = rank.unit.events
    name, path = events.name[chosen], rank.places.path[chosen]

    labels, label = encode(kernel.label for kernel in kernels)
    key = (path * len(labels) + label[name]) * 2 + rank.on_side_thread[chosen]
    share_repeats, kept_steps = shares_rows(rank), np.bincount(workload_of_step)
    lane = np.where(rank.on_side_thread[chosen], NONE, events.stream[chosen])
    rows, entry = align_steps(key, lane, step, workload_of_step, share_repeats)
    del key, lane
    own_ns = own_times_ns(events)[chosen]
    start_ns, end_ns = events.start_ns[chosen], events.end_ns[chosen]
    duration_ns = end_ns - start_ns
    time_rows(rows, entry, duration_ns, own_ns, kept_steps)
    ends_ns = end_ns - start_ns[np.searchsorted(step, step)]
    rows["end_us"] = np.bincount(entry, ends_ns, len(rows)) / rows["calls"] / 1000
    del ends_ns
    samples_us = sample_rows(rows, entry, step, duration_ns, kept_steps)
    example = np.full(len(rows), len(entry))
    np.minimum.at(example, entry, np.arange(len(entry)))
    used_paths, rows["path"] = np.unique(path[example], return_inverse=True)
    used_kernels, rows["kernel"] = np.unique(name[example], return_inverse=True)
    shapes, rows["shape"] = encode(rank.trace.launch_shapes(events.shape[chosen[example]]))
    rows["shared_depth"] = np.iinfo(np.int16).max if share_repeats else kept.shared_depth[example]

    del path
    is_call = communicates(kernels)[name]
    steps = measure_spans(step, start_ns, end_ns, len(workload_of_step))
    steps["compute_us"] = sum_by(step, own_ns * ~is_call, len(steps)) / 1000
    steps["position"] = np.concatenate([workload.kept_positions for workload in workloads])
    steps["workload"] = workload_of_step
    steps["key"] = step_keys(rank.steps)[np.concatenate([workload.kept for workload in workloads])]

    calls = np.zeros(is_call.sum(), CALLS)
    describer = CallDescriber(rank, kernels)
    distinct_calls, calls["call"] = describer.of(chosen[is_call])
    calls["step"], calls["entry"] = step[is_call], entry[is_call]
    calls["duration_ns"] = duration_ns[is_call]
    calls["end_ns"] = end_ns[is_call] - steps["start_ns"][calls["step"]]
    time_by_kernel = sum_by(name, duration_ns, len(kernels)).tolist()
    del name, start_ns, end_ns, duration_ns, own_ns  # What follows takes the most memory.

    windows = step_windows(steps, rank, kept)
    measure_steps(steps, rank, kept, windows, communicates(kernels)[events.name])
    described = workloads, slices_of(workload_of_step), frameworks_of(rank, kept, kernels)
    infos = [
        _describe(steps, settings.timeline_step, *each) for each in zip(*described, strict=True)
    ]
    launched = find_calls(rank, kernels, kept)
    drawing = choose_drawn(rank, kept, kernels, settings, infos, steps, windows)
    sides, critical_ns, is_replayed = fold_host(
        rank, kept, kernels, windows, infos, steps, launched, drawing, describer
    )
    work = gather_work(rank, kernels, kept, launched, steps) if launched else Work()
    callers, rows["caller"] = callers_of(rank, chosen[example], launched)
    rows["work"] = work_of(chosen[example], rows["workload"], launched, work)
    critical_us = np.bincount(entry, critical_ns[chosen], len(rows)) / 1000
    rows["critical_us"] = np.where(is_replayed[rows["workload"]], critical_us, np.nan)
    folded = Folded(rank, settings, kept.tabulated, infos, rows, steps)
    info = RankInfo(
        source=str(rank.trace.path),
        tool=rank.trace.tool,
        host=rank.trace.host,
        date=rank.trace.date,
        gpu=rank.trace.gpus.get((rank.unit.process, rank.unit.device), Gpu()),
        arguments=rank.markers.arguments,
        steps_found_by=rank.steps.found_by,
        workloads=infos,
        coverage=_coverage(rank, kept.tabulated),
        unknown_ns={
            k.name: ns for k, ns in zip(kernels, time_by_kernel, strict=True) if ns and not k.known
        },
        work_rows=len(work.calls),
        findings=[finding for find in FINDERS for finding in find(folded)],
    )
    names = Names(
        [rank.paths[index] for index in used_paths.tolist()],
        [kernels[index] for index in used_kernels.tolist()],
        [str(shape or "") for shape in shapes],
        distinct_calls,
        callers,
    )
    drawn = (
        drawing.with_times(steps),
        drawn_events(rank, kept, kernels, drawing, rows, entry, names),
    )
    summary = Summary(info, names, rows, samples_us, steps, calls, *drawn, pack_host(sides))
    return replace(
        summary,
        work=pack(work),
        counters=counters_of(rank, kept, entry, summary, kernels),
        exchanges=tabulate_exchanges(rank, kept, steps["start_ns"], names),
    )


def _describe(
    steps: Array, asked: int | None, workload: WorkloadSteps, own: slice, framework: Framework
) -> WorkloadInfo:
    decoded = np.take(workload.decoded, workload.kept_positions) if workload.decoded else None
    by_step = np.argsort(steps["step_us"][own], kind="stable")  # NaN comes last
    timed = np.count_nonzero(~np.isnan(steps["step_us"][own]))
    middle = [*np.flatnonzero(steps["position"][own] == asked).tolist(), workload.middle][0]
    return WorkloadInfo(
        title=workload.title,
        identity=workload.identity,
        spec=workload.spec,
        steps_found=len(workload.steps),
        steps_kept=len(workload.kept),
        warmup=workload.warmup,
        typical_step=own.start + int(by_step[timed // 2]),
        middle_step=own.start + middle,
        framework=framework,
        decoded=None if decoded is None else float(decoded.mean()),
    )


def _coverage(rank: Attributed, tabulated: Array) -> Coverage:
    duration_ns = rank.unit.events.end_ns - rank.unit.events.start_ns
    warmup = in_warmup(rank)
    by_how = sum_by(rank.places.how[tabulated], duration_ns[tabulated], len(How))
    impossible = int(rank.unit.lost.is_impossible.sum())
    return Coverage(
        events=len(duration_ns) + impossible,
        gpu_ns=int(duration_ns.sum()),
        tabulated_ns=int(duration_ns[tabulated].sum()),
        warmup_ns=int(duration_ns[warmup].sum()),
        outside_ns=int(duration_ns[~tabulated & ~warmup].sum()),
        impossible_events=impossible,
        lost_launches=len(rank.unit.lost) - impossible,
        attributed_ns={how.name.lower(): int(by_how[how]) for how in How},
    )


def _count_strays(summary: Summary, strays: list[Unit]) -> None:
    events, gpu_ns = sum(len(unit.events) for unit in strays), sum(map(Unit.gpu_ns, strays))
    coverage = summary.info.coverage
    impossible = sum(int(unit.lost.is_impossible.sum()) for unit in strays)
    coverage.impossible_events += impossible
    coverage.events += events + impossible
    coverage.gpu_ns += gpu_ns
    coverage.outside_ns += gpu_ns
    text = (
        f"{events:,} GPU events ({gpu_ns / 1000:,.1f} µs) ran in another process or on another GPU "
        "than the rank's own. They count as outside the table."
    )
    summary.info.findings.append(Finding("stray_work", "info", text))
