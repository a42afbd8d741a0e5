"""Finds a rank's slow steps, and leaves out those that stall once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tracefold.core.columns import NONE, Array, is_in, slices_of
from tracefold.kernels.model import KernelName, communicates
from tracefold.rank.attribute import Attributed
from tracefold.rank.kept import Kept
from tracefold.rank.spans import measure_spans
from tracefold.rank.stalls import (
    SLOW,
    STALL,
    Place,
    SlowStep,
    Why,
    places_to_leave_out,
    slow_steps,
)
from tracefold.rank.step_time import Windows, step_keys, step_windows
from tracefold.steps.keep import WorkloadSteps
from tracefold.timeline.filler import with_filler
from tracefold.traces.model import MEMCPY, MEMSET

MOST_EXAMINED = 8  # of a workload's stalls, and of its warm-up steps
TINY = 0.01  # of a lone step's GPU time


def without_single_stalls(
    rank: Attributed,
    kept: Kept,
    kernels: Sequence[KernelName],
    agreed: Mapping[str, Sequence[Place]] | None,
) -> tuple[Attributed, dict[str, list[SlowStep]]]:
    """Also each workload's slow steps. With `agreed`, the job has said which ones to leave out."""
    events, spans = rank.unit.events, None
    if is_marked := rank.steps.found_by == "markers":
        times = events.start_ns[kept.chosen], events.end_ns[kept.chosen]
        spans = measure_spans(kept.step, *times, len(kept.workload_of_step))
    windows = step_windows(np.empty(0) if spans is None else spans, rank, kept)
    search, slow, changed = _Search(rank, kernels), {}, {}
    step_of_event = rank.places.step
    for workload, at in zip(kept.workloads, slices_of(kept.workload_of_step), strict=True):
        own, title = windows[at], workload.title
        if len(own) == 1 and own.is_span[0] and not is_marked:
            slow[title], beyond = search.gap(workload)
            if slow[title] and (agreed is None or agreed.get(title)):
                slow[title][0].is_left_out, step_of_event = True, step_of_event.copy()
                step_of_event[beyond] = NONE
            continue
        slow[title] = search.slow(workload, own)
        places = places_to_leave_out({0: slow[title]}) if agreed is None else agreed.get(title, ())
        if stalled := search.leave_out(workload, own, slow[title], places):
            changed[title] = replace(workload, stalled=stalled)
    if changed or step_of_event is not rank.places.step:
        steps = replace(
            rank.steps, workloads=[changed.get(w.title, w) for w in rank.steps.workloads]
        )
        rank = replace(rank, steps=steps, places=replace(rank.places, step=step_of_event))
    return rank, slow


@dataclass(frozen=True)
class _Search:
    rank: Attributed
    kernels: Sequence[KernelName]

    @cached_property
    def keys(self) -> Array:
        return step_keys(self.rank.steps)

    @cached_property
    def work(self) -> Array:
        """Per step, its kernels that compute: their number, and their time."""
        events, step = self.rank.unit.events, self.rank.places.step
        is_copy = np.array([kernel.name in (MEMCPY, MEMSET) for kernel in self.kernels], bool)
        computes = (~is_copy & ~communicates(self.kernels))[events.name]
        own = (step != NONE) & (computes | ~computes.any())
        weights = None, (events.end_ns - events.start_ns)[own]
        return np.array([np.bincount(step[own], w, len(self.rank.steps.names)) for w in weights])

    def slow(self, workload: WorkloadSteps, windows: Windows) -> list[SlowStep]:
        positions, timed = workload.kept_positions[windows.is_timed], windows[windows.is_timed]
        step_us = (timed.until_ns - timed.since_ns) / 1000
        if step_us.max() <= SLOW * (usual_us := float(np.median(step_us))):
            return []
        steps, longest = workload.steps[positions], np.argsort(-step_us)[:MOST_EXAMINED].tolist()
        work = self.work[:, steps].astype(float)
        usual = np.median(work, axis=1, keepdims=True).clip(1)
        for at in longest:
            if step_us[at] > STALL * usual_us and work[1, at] > SLOW * usual[1, 0]:
                work[1, at] -= self._stuck_ns(steps[at])
        slow = []
        for at, why in slow_steps(step_us, (work / usual).max(axis=0)):
            step = self._step(workload, positions[at], why, step_us[at], usual_us)
            if why == Why.STALL and at in longest:
                step = self._filled(step, timed.since_ns[at], timed.until_ns[at])
            slow.append(step)
        if any(step.why == Why.STALL for step in slow):
            warmup = self._slow_warmup(workload, positions[0], usual_us)
            # Slow steps from the first kept one on are warm-up that the user has asked to keep.
            reached = {step.position for step in warmup if step.position >= workload.warmup}
            for step in (step for step in slow if step.position - 1 in reached):
                step.why = Why.WARMUP
                reached.add(step.position)
            slow += warmup
        return slow

    def gap(self, workload: WorkloadSteps) -> tuple[list[SlowStep], Array]:
        """A gap that sets a lone step's first or last tiny kernels apart, and those kernels."""
        events = self.rank.unit.events
        own = np.flatnonzero(self.rank.places.step == workload.kept[0])
        own = own[np.argsort(events.start_ns[own], kind="stable")]
        if len(own) < 2:
            return [], own
        start_ns, end_ns = events.start_ns[own], events.end_ns[own]
        free_ns = np.maximum.accumulate(end_ns)
        after = int((start_ns[1:] - free_ns[:-1]).argmax()) + 1
        since_ns, until_ns = free_ns[after - 1], start_ns[after]
        before_ns, after_ns = map(np.sum, np.split(end_ns - start_ns, [after]))
        beyond, rest_ns = own[:after], free_ns[-1] - until_ns
        if before_ns > after_ns:
            beyond, rest_ns = own[after:], since_ns - start_ns[0]
        if (
            until_ns - since_ns <= STALL * (free_ns[-1] - start_ns[0] - (until_ns - since_ns))
            or min(before_ns, after_ns) >= TINY * (before_ns + after_ns)
            or communicates(self.kernels)[events.name[beyond]].any()  # which other ranks match
        ):
            return [], beyond
        times_us = (until_ns - since_ns) / 1000, rest_ns / 1000
        step = self._step(workload, workload.kept_positions[0], Why.GAP, *times_us)
        return [self._filled(step, since_ns, until_ns)], beyond

    def leave_out(
        self,
        workload: WorkloadSteps,
        windows: Windows,
        slow: list[SlowStep],
        places: Sequence[Place],
    ) -> tuple[int, ...]:
        """Marks them in `slow`, and gives their positions."""
        if not places:
            return ()
        by_key = {key: at for at, key in enumerate(self.keys[workload.steps].tolist())}
        kept = workload.kept_positions
        is_out = is_in(kept, [by_key.get(key, position) for key, position in places])
        if is_out[windows.is_timed].all():
            return ()
        step_us = (windows.until_ns - windows.since_ns) / 1000 * windows.is_timed
        usual_us, known = np.median(step_us[windows.is_timed]), {s.position for s in slow}
        slow += (
            self._step(workload, position, Why.PEER, time_us, usual_us)
            for position, time_us in zip(kept[is_out], step_us[is_out], strict=True)
            if position not in known
        )
        for step in slow:
            step.is_left_out = step.position in kept[is_out].tolist()
        return tuple(kept[is_out].tolist())

    def _stuck_ns(self, step: int) -> int:
        """How much longer a step's longest kernel takes than its next longest launch there.

        More work stretches every layer's launch of a kernel, and not one alone.
        """
        events = self.rank.unit.events[self.rank.places.step == step]
        time_ns = (events.end_ns - events.start_ns) * ~communicates(self.kernels)[events.name]
        name = events.name[time_ns.argmax()]
        alike = np.sort(time_ns[events.name == name])
        is_kernel = self.kernels[name].name not in (MEMCPY, MEMSET)
        return int(alike[-1] - alike[-2]) if is_kernel and len(alike) > 1 else 0

    def _slow_warmup(self, workload: WorkloadSteps, first: int, usual_us: float) -> list[SlowStep]:
        """A stall that comes every so often may have come here too."""
        slow, events = [], self.rank.unit.events
        for position in range(first)[-MOST_EXAMINED:]:
            step = workload.steps[position]
            if len(end_ns := events.end_ns[self.rank.places.step == step]):
                since_ns = self.rank.steps.start_ns[step]
                if step:
                    before_ns = events.end_ns[self.rank.places.step == step - 1]
                    since_ns = before_ns.max() if len(before_ns) else since_ns
                if (time_us := (end_ns.max() - since_ns) / 1000) > SLOW * usual_us:
                    found = self._step(workload, position, Why.WARMUP, time_us, usual_us)
                    slow.append(self._filled(found, since_ns, end_ns.max()))
        return slow

    def _step(
        self, workload: WorkloadSteps, position: int, why: Why, time_us: float, usual_us: float
    ) -> SlowStep:
        key = int(self.keys[workload.steps[position]])
        return SlowStep(int(position), key, why, float(time_us), float(usual_us))

    def _filled(self, step: SlowStep, since_ns: int, until_ns: int) -> SlowStep:
        return with_filler(step, self.rank, self.kernels, int(since_ns), int(until_ns))
