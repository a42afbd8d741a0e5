"""Decides which steps are kept: not warm-up, and not those that the trace holds only in part."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np

from tracefold.core.columns import NONE, Array, bounds_by
from tracefold.core.errors import InputError
from tracefold.core.workloads import Identity
from tracefold.steps.work import Launched
from tracefold.traces.model import STILL_OPEN, Ranges

# A last step with less than this share of any earlier step's events is no whole step. One earlier
# step alone says less of what is usual.
FRAGMENT, FRAGMENT_OF_ONE = 0.5, 0.1


# First steps that take this many times the median compile or tune.
WARMUP_FACTOR = 3
MOST_SLOW_STEPS = 3
# Those after the first may still be settling, as caches fill. They then take this many times the
# slowest later step, of which there must be so many.
SETTLING_FACTOR, FEWEST_SETTLED = 1.25, 5


class Warmup(Enum):
    """Why first steps are left out."""

    ASKED = auto()
    SLOW = auto()
    SETTLES = auto()
    TUNES = auto()  # it launches far more heavy kernels than any other
    NAMED = auto()  # by a range around them


@dataclass(frozen=True)
class WorkloadSteps:
    title: str
    steps: Array  # all of them, as indices into Steps
    spec: dict[str, Any] = field(default_factory=dict)
    identity: Identity = field(kw_only=True)
    decoded: tuple[int, ...] = ()  # per step of decoding, its sequences. 0: unknown
    announced: int | None = None
    warmup: int = 0
    why_warmup: Warmup = Warmup.ASKED
    # The positions of the steps that would lower the means: those that the trace begins after or
    # ends before, and those among the rest with a lost or impossible record.
    cut: tuple[int, ...] = ()
    damaged: tuple[int, ...] = ()
    counted: tuple[int, ...] = ()  # slowed by the capture's counting of their work
    short: tuple[int, ...] = ()  # a last one that the program itself broke off
    stalled: tuple[int, ...] = ()  # once. They are whole, so the next step has a step time

    @property
    def lost(self) -> list[int]:
        return sorted(self.cut + self.damaged + self.counted + self.short)

    @cached_property
    def kept_positions(self) -> Array:
        is_kept = np.arange(len(self.steps)) >= self.warmup
        is_kept[[*self.lost, *self.stalled]] = False
        return np.flatnonzero(is_kept)

    @property
    def kept(self) -> Array:
        return self.steps[self.kept_positions]

    @property
    def middle(self) -> int:
        """Among the kept steps. What only some ranks leave out does not move it."""
        asked = self.warmup * (self.why_warmup == Warmup.ASKED)
        return int(np.searchsorted(self.kept_positions[:-1], (asked + len(self.steps)) // 2))


def choose_kept(
    workloads: list[WorkloadSteps],
    steps: Ranges,
    of_event: Array,
    work: Launched,
    losses: Array,
    warmup: int | None,
    found_warmup: tuple[int, Warmup],
    is_counted: Array,
    latest_ns: int,
) -> list[WorkloadSteps]:
    """`losses` counts each step's lost records. With no `warmup` given, the steps' times tell it.

    `latest_ns` is when the trace's last launch or range begins.
    """
    is_partial = _partial_steps(workloads, steps, of_event, work)
    is_short = np.zeros(len(steps), bool)
    is_short[-1] = steps.end_ns[-1] <= latest_ns and not losses[-1] and len(steps) - 1 in of_event
    took_ns = _took_ns(steps, of_event, work, is_counted) if warmup is None else None
    chosen = []
    for workload in workloads:
        cut, lost = is_partial[workload.steps], losses[workload.steps]
        # A program may end in its counted step, which the means leave out anyway.
        if (~cut & ~is_counted[workload.steps]).any():
            cut = cut & ~is_counted[workload.steps]
        # Where every step has lost something, the better half is all that there is to go by.
        candidates = lost[warmup:][~cut[warmup:]]
        damaged = ~cut & (
            lost > (np.median(candidates) if candidates.all() and len(candidates) else 0)
        )
        counted = is_counted[workload.steps] & ~cut & ~damaged
        whole = np.flatnonzero(~cut & ~damaged & ~counted)
        count, why = warmup or 0, Warmup.ASKED
        if took_ns is not None:
            count, why = int(np.searchsorted(workload.steps, found_warmup[0])), found_warmup[1]
            slow, reason = _warming_up(took_ns[workload.steps[whole]])
            if slow and whole[slow - 1] + 1 >= count:
                count, why = int(whole[slow - 1]) + 1, reason
        chosen.append(
            replace(
                workload,
                warmup=count,
                why_warmup=why,
                cut=tuple(np.flatnonzero(cut & ~is_short[workload.steps]).tolist()),
                short=tuple(np.flatnonzero(cut & is_short[workload.steps]).tolist()),
                damaged=tuple(np.flatnonzero(damaged).tolist()),
                counted=tuple(np.flatnonzero(counted).tolist()),
            )
        )
    if not any(len(workload.kept) for workload in chosen):  # Their kernels' times are still right.
        chosen = [replace(workload, counted=()) for workload in chosen]
    return chosen


def _took_ns(steps: Ranges, of_event: Array, work: Launched, is_counted: Array) -> Array:
    """Per step, the longer of its span on the GPU and the time since the previous step's end."""
    inside = of_event != NONE
    first, last = bounds_by(
        of_event[inside],
        work.start_ns[inside],
        (work.start_ns + work.duration_ns)[inside],
        len(steps),
    )
    since_previous = np.where((last > first)[:-1] & ~is_counted[:-1], np.diff(last), 0)
    return np.maximum(last - first, np.append(0, since_previous))


def _warming_up(times: Array) -> tuple[int, Warmup]:
    """The first step has no step time to lift the mean, and so stays unless it is very slow."""
    slow = slow_at_start(times, WARMUP_FACTOR)
    for count in range(min(MOST_SLOW_STEPS, len(times) - FEWEST_SETTLED), max(slow, 1), -1):
        own, steady = times[max(slow, 1) : count], times[count:]
        usual = np.median(steady)
        # One that is slower still is a stall, which is named with what fills it.
        if SETTLING_FACTOR * steady.max() < own.min() and own.max() <= WARMUP_FACTOR * usual:
            return count, Warmup.SETTLES
    return slow, Warmup.SLOW


def slow_at_start(times: Array, factor: float, each: bool = True) -> int:
    """How many first steps take `factor` times the median, and more than nearly all the rest.

    torch.compile, for one, compiles in the first step and records its graphs in the second.
    Unless `each` must be that slow, the last of them is enough.
    """
    for count in range(min(len(times) // 2, MOST_SLOW_STEPS), 0, -1):
        first = times[:count].min() if each else times[count - 1]
        if first > factor * times[count:].min():  # which is quick to see
            median, high = np.quantile(times[count:], [0.5, 0.9])
            if first > max(factor * median, np.sqrt(factor) * high) > 0:
                return count
    return 0


def _partial_steps(
    workloads: list[WorkloadSteps], steps: Ranges, of_event: Array, work: Launched
) -> Array:
    """Per step, whether the trace lacks some or all of its work.

    The record of the GPU may begin later or end sooner than that of the ranges, as when a program
    is killed before CUPTI's buffers are flushed.
    """
    counts = np.bincount(of_event[of_event != NONE], minlength=len(steps))
    if not counts.any():
        return np.zeros(len(steps), bool)
    first, last = np.flatnonzero(counts)[[0, -1]].tolist()
    opening, closing = (next(p for p in workloads if step in p.steps) for step in (first, last))
    later = opening.steps[(opening.steps > first) & (opening.steps < last)]
    if first > 0 and len(later) and counts[first] < counts[later].min():
        first += 1
    earlier = closing.steps[(closing.steps >= first) & (closing.steps < last)]
    if len(earlier) and counts[last] < (fewest := counts[earlier].min()):
        is_fragment = counts[last] < (FRAGMENT if len(earlier) > 1 else FRAGMENT_OF_ONE) * fewest
        lacks_steps = last < len(steps) - 1 or len(closing.steps) < (closing.announced or 0)
        is_open = steps.end_ns[last] == STILL_OPEN
        if is_fragment or lacks_steps or is_open or _is_cut_copy(last, earlier[-1], of_event, work):
            last -= 1
    # An empty step in between is truly empty, unless its launches may be among the missing ones.
    is_lost = (counts == 0) & (work.thread == NONE).any()
    is_lost[:first] = is_lost[last + 1 :] = True
    return is_lost


def _is_cut_copy(last: int, previous: int, of_event: Array, work: Launched) -> bool:
    """Whether a step is the GPU's last work, and just the start of the previous step.

    nsys closes the ranges that are open when a capture stops, so only the work can tell.
    """

    def names(step: int, *by: Array) -> Array:
        own = np.flatnonzero(of_event == step)
        return work.name[own[np.lexsort([key[own] for key in by])]]

    def begins_alike(*by: Array) -> bool:
        start = names(last, *by)
        return np.array_equal(start, names(previous, *by)[: len(start)])

    is_last_work = work.launch_ns[of_event == last].max() == work.launch_ns.max()
    # Either the launches stopped, or the record of the GPU did.
    return is_last_work and (
        begins_alike(work.start_ns, work.launch_ns) or begins_alike(work.start_ns)
    )


def refuse_all_warmup(workloads: list[WorkloadSteps], is_asked_for: bool) -> None:
    """A program that died in one workload's warm-up costs only that one, as does a rare kind."""
    any_kept = any(len(workload.kept) for workload in workloads)
    for workload in workloads:
        died = max(len(workload.steps), workload.warmup) < (workload.announced or 0)
        if not len(workload.kept) and not (
            any_kept
            and (died or not is_asked_for or max(workload.lost, default=-1) >= workload.warmup)
        ):
            raise InputError(
                f"more warm-up than runs: {workload.title!r} has {len(workload.steps)}, and "
                f"{workload.warmup} are dropped as warm-up. Lower --warmup-times (`warmup_times` "
                "in the config)."
            )
