"""Findings on what the profiler and the capture did not record."""

from collections.abc import Iterator

import numpy as np

from tracefold.core.columns import NONE, is_in
from tracefold.core.findings import Finding, counted, duration
from tracefold.layers.annotations import NOTE
from tracefold.rank.folded import MOST_NAMED, NOTABLE_SHARE, Folded
from tracefold.traces.api_calls import failed_launches

VISIBLE_SHARE = 0.005


def lost_events(folded: Folded) -> Iterator[Finding]:
    if losses := folded.rank.trace.losses:
        yield Finding(
            "lost_events",
            "warning",
            f'nsys says "{losses[0]}", so kernels or ranges may be missing from the trace, and '
            "times too low. Capture fewer steps, or with a newer nsys.",
        )


def lost_records(folded: Folded) -> Iterator[Finding]:
    lost, steps = folded.rank.unit.lost, folded.rank.steps
    cut = np.concatenate([workload.steps[list(workload.cut)] for workload in steps.workloads])
    untrue = int(lost.is_impossible.sum())
    missing = int(
        (~lost.is_impossible & (steps.of_loss != NONE) & ~is_in(steps.of_loss, cut)).sum()
    )
    if not untrue and not missing:
        return
    causes = [
        f"lacks the GPU work of {counted(missing, 'launch', 'launches')}" * bool(missing),
        f"gives {counted(untrue, 'GPU event')} impossible times" * bool(untrue),
    ]
    text = f"The trace {' and '.join(filter(None, causes))}."
    for workload in [workload for workload in steps.workloads if workload.damaged][:MOST_NAMED]:
        text += (
            f" That leaves out {len(workload.damaged)} of the {len(workload.steps)} steps of "
            f'"{workload.title}".'
        )
    if is_in(steps.of_loss, np.concatenate([workload.kept for workload in steps.workloads])).any():
        text += " No step is whole, so times are too low by that work, and idle time too high."
    yield Finding("lost_records", "warning", text)


def launch_errors(folded: Folded) -> Iterator[Finding]:
    if failed := folded.rank.trace.failed_launches:
        yield Finding("failed_launches", "warning", failed_launches(*failed))


def profiler_stalls(folded: Folded) -> Iterator[Finding]:
    stalls, unit = folded.rank.trace.overheads, folded.rank.unit
    if not len(stalls) or not len(start_ns := unit.events.start_ns[folded.tabulated]):
        return
    is_among = (start_ns.min() < stalls.start_ns) & (stalls.start_ns < start_ns.max())
    time_ns = stalls.duration_ns[is_among & (stalls.process == unit.process)]
    if time_ns.sum() > VISIBLE_SHARE * np.ptp(start_ns):
        yield Finding(
            "profiler_stalls",
            "info",
            f"The profiler held the program up {counted(len(time_ns), 'time')}, for "
            f"{duration(time_ns.sum() / 1000)} in all. That is taken out of every figure.",
        )


def missing_launches(folded: Folded) -> Iterator[Finding]:
    unlaunched = folded.rank.unit.origins.launch_thread == NONE
    if unlaunched.any():
        yield Finding(
            "missing_launches",
            "warning" if folded.share(unlaunched) > NOTABLE_SHARE else "info",
            f"{unlaunched.sum():,} of {len(unlaunched):,} GPU events, with "
            f"{folded.share(unlaunched):.1%} of the time, have no launch in the trace, and so no "
            f"ranges from it. {(unlaunched & folded.tabulated).sum():,} of them are in the "
            "table.",
        )


def capture_notes(folded: Folded) -> Iterator[Finding]:
    texts = folded.rank.trace.range_texts
    for text in (texts[index] for index in np.unique(folded.rank.unit.ranges.text).tolist()):
        if text.startswith(NOTE):
            note = text.removeprefix(NOTE)
            yield Finding("annotation", "info", note, case=note)


FINDERS = [
    lost_events,
    launch_errors,
    lost_records,
    profiler_stalls,
    missing_launches,
    capture_notes,
]
