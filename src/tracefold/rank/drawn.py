"""The steps that timelines draw. A stall, or one that is asked for, need not be a kept step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracefold.core.columns import NONE, Array, encode, is_in, numbered, slices_of
from tracefold.core.settings import Settings
from tracefold.kernels.model import KernelName, communicates
from tracefold.rank.attribute import Attributed
from tracefold.rank.kept import Kept, keep
from tracefold.rank.spans import measure_spans
from tracefold.rank.step_time import Windows, measure_steps, step_windows
from tracefold.rank.summary import (
    DRAWN,
    MAX_TIMELINE_EVENTS,
    STEPS,
    TIMELINE,
    DrawnAs,
    Names,
    WorkloadInfo,
)

# Any closer, and the slowest step is the typical one again.
SLOWER = 1.05


@dataclass(frozen=True)
class Drawing:
    """The arrays are per drawn step."""

    table: Array  # DRAWN
    windows: Windows
    step: Array  # as the rank numbers them
    kept_step: Array  # NONE: it is left out
    left_out: Kept | None  # those that may be drawn

    def with_times(self, steps: Array) -> Array:
        """The table, with the times that the kept steps have by now."""
        own, table = self.kept_step != NONE, self.table.copy()
        for column in STEPS.names or ():
            table[column][own] = steps[column][self.kept_step[own]]
        return table


def choose_drawn(
    rank: Attributed,
    kept: Kept,
    kernels: Sequence[KernelName],
    settings: Settings,
    infos: Sequence[WorkloadInfo],
    steps: Array,
    windows: Windows,
) -> Drawing:
    """`steps` and `windows` are the kept steps'."""
    asked, count = settings.timeline_step, len(steps)
    number = [workload.kept for workload in kept.workloads]
    if left_out := _left_out(rank, kept, kernels, settings):
        more, more_windows = _measured(rank, left_out, kernels)
        titles = [workload.title for workload in kept.workloads]
        index = np.array([titles.index(workload.title) for workload in left_out.workloads])
        more["workload"] = index[left_out.workload_of_step]
        steps, windows = np.append(steps, more), Windows.concatenate([windows, more_windows])
        number += [workload.kept for workload in left_out.workloads]
    why, order = np.zeros(len(steps), np.int8), np.argsort(steps["workload"], kind="stable")
    for info, each, at in zip(
        infos, kept.workloads, slices_of(steps["workload"][order]), strict=True
    ):
        why[info.typical_step] |= DrawnAs.TYPICAL
        why[info.middle_step] |= DrawnAs.SIDE_BY_SIDE
        own = order[at]
        if each.stalled or len(own) > len(each.kept):
            own = own[(own < count) | is_in(steps["position"][own], each.stalled)]
        slowest = own[np.nanargmax(steps["step_us"][own])]
        if steps["step_us"][slowest] > SLOWER * steps["step_us"][info.typical_step]:
            why[slowest] |= DrawnAs.SLOWEST
    why[steps["position"] == asked] |= DrawnAs.ASKED
    chosen = order[why[order] != 0]
    table = np.zeros(len(chosen), DRAWN)
    for column in STEPS.names or ():
        table[column] = steps[column][chosen]
    table["why"], table["is_kept"] = why[chosen], chosen < count
    kept_step = np.where(chosen < count, chosen, NONE)
    return Drawing(table, windows[chosen], np.concatenate(number)[chosen], kept_step, left_out)


def _left_out(
    rank: Attributed, kept: Kept, kernels: Sequence[KernelName], settings: Settings
) -> Kept | None:
    """The stalls and the step asked for, as if no others were kept."""
    asked, titles = settings.timeline_step, {workload.title for workload in kept.workloads}
    if asked is None and not any(workload.stalled for workload in kept.workloads):
        return None
    workloads = []
    for each in rank.steps.workloads:
        every = set(range(len(each.steps)))
        wanted = ({*each.stalled, asked} & every) - set(each.kept_positions.tolist())
        wanted = wanted if each.title in titles else set()
        lost, others = tuple(set(each.lost) - wanted), tuple(every - wanted)
        workloads.append(
            replace(each, warmup=0, cut=lost, damaged=(), counted=(), short=(), stalled=others)
        )
    if not any(len(each.kept) for each in workloads):
        return None
    rank = replace(rank, steps=replace(rank.steps, workloads=workloads))
    return keep(rank, kernels, settings.module)


def _measured(rank: Attributed, own: Kept, kernels: Sequence[KernelName]) -> tuple[Array, Windows]:
    events = rank.unit.events
    times_ns = events.start_ns[own.chosen], events.end_ns[own.chosen]
    steps = measure_spans(own.step, *times_ns, len(own.workload_of_step))
    windows = step_windows(steps, rank, own)
    measure_steps(steps, rank, own, windows, communicates(kernels)[events.name])
    steps["position"] = np.concatenate([workload.kept_positions for workload in own.workloads])
    return steps, windows


def drawn_events(
    rank: Attributed,
    kept: Kept,
    kernels: Sequence[KernelName],
    drawing: Drawing,
    rows: Array,
    entry: Array,
    names: Names,
) -> Array:
    """A TIMELINE table. `names` grows by what the steps that are left out launch."""
    events, parts = rank.unit.events, []
    for drawn, at in enumerate(drawing.kept_step.tolist()):
        among = kept
        if at == NONE and drawing.left_out:
            among = drawing.left_out
            numbers = np.concatenate([workload.kept for workload in among.workloads])
            at = int(np.flatnonzero(numbers == drawing.step[drawn])[0])
        first, last = np.searchsorted(among.step, [at, at + 1])
        own = slice(first, min(last, first + MAX_TIMELINE_EVENTS))
        chosen, part = among.chosen[own], np.zeros(own.stop - own.start, TIMELINE)
        origin_ns = events.start_ns[among.chosen[first:last]].min(initial=2**62)
        part["drawn"], part["stream"] = drawn, events.stream[chosen]
        part["start_ns"] = events.start_ns[chosen] - origin_ns
        part["duration_ns"] = events.end_ns[chosen] - events.start_ns[chosen]
        if among is kept:
            part["entry"] = entry[own]
            for column in ("path", "kernel", "shape", "shared_depth"):
                part[column] = rows[column][entry[own]]
        else:
            part["entry"], part["shared_depth"] = NONE, among.shared_depth[own]
            paths, path = numbered(rank.places.path[chosen])
            used, kernel = numbered(events.name[chosen])
            shapes, shape = encode(rank.trace.launch_shapes(events.shape[chosen]))
            part["path"], part["kernel"] = len(names.paths) + path, len(names.kernels) + kernel
            part["shape"] = len(names.shapes) + shape
            names.paths += [rank.paths[index] for index in paths.tolist()]
            names.kernels += [kernels[index] for index in used.tolist()]
            names.shapes += [str(each or "") for each in shapes]
        parts.append(part)
    return np.concatenate(parts)
