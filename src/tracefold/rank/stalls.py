"""Which slow steps are stalls, and which of those happen once. One rule for a rank and a job."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import msgspec
import numpy as np

from tracefold.core.columns import Array, is_in

# A stall takes this many times the median step.
STALL = 3
# Two steps are alike if one loses no more than this many times what the other does.
ALIKE = 2
# So a step that is like a stall takes at least this many times the median.
SLOW = 1 + (STALL - 1) / ALIKE


class Why(Enum):
    STALL = auto()
    GAP = auto()  # a lone step has no median, but may have a stall at its edge
    WORK = auto()  # it has that much more to do
    SLOW = auto()  # but not enough for a stall
    WARMUP = auto()  # or the first step, which has no step time
    PEER = auto()  # it stalls on another rank


class Filler(msgspec.Struct, frozen=True):
    """What takes up a stall. All is empty for host work under no range."""

    name: str = ""  # of a range, a call or a kernel
    inside: str = ""  # the range around that
    waits: bool = False  # for other ranks


class SlowStep(msgspec.Struct):
    position: int  # among its workload's steps
    key: int  # as in STEPS
    why: Why
    time_us: float
    usual_us: float  # the median step. For a gap, the rest of its step
    filler: Filler | None = None  # only of the longest few
    filled_us: float = 0
    between: tuple[str, ...] = ()  # the kernels around the longest gap
    is_left_out: bool = False

    @property
    def lost_us(self) -> float:
        return self.time_us - self.usual_us * (self.why != Why.GAP)


Place = tuple[int, int]
"""A step's key and position. The position counts where ranks name their steps differently."""


@dataclass(frozen=True)
class Stall:
    steps: dict[int, SlowStep]  # by rank
    rank: int  # the one that shows the cause best
    is_once: bool

    @property
    def step(self) -> SlowStep:
        return self.steps[self.rank]


def slow_steps(step_us: Array, load: Array) -> Iterator[tuple[int, Why]]:
    """`load` is each step's work, as a multiple of the usual. A longer prompt is no stall."""
    usual_us = np.median(step_us)
    for at in np.flatnonzero(step_us > SLOW * (usual_us or np.inf)).tolist():
        times = step_us[at] / usual_us / max(load[at], 1)
        yield at, Why.STALL if times > STALL else Why.SLOW if times > SLOW else Why.WORK


def stalls_of(slow: Mapping[int, Sequence[SlowStep]]) -> list[Stall]:
    """From one workload's slow steps by rank, in order of time."""
    moments = [own for own in _moments(slow) if not _is_work(own)]
    causes = [_cause(own) for own in moments]
    steps = [own[rank] for own, rank in zip(moments, causes, strict=True)]
    return [
        Stall(own, rank, not _recurs(own[rank], steps))
        for own, rank in zip(moments, causes, strict=True)
        # Where only some ranks have the gap, the others wait for them, inside their step.
        if own[rank].why == Why.STALL or (own[rank].why == Why.GAP and len(own) == len(slow))
    ]


def places_to_leave_out(slow: Mapping[int, Sequence[SlowStep]]) -> list[Place]:
    once = (stall for stall in stalls_of(slow) if stall.is_once)
    return sorted({(step.key, step.position) for stall in once for step in stall.steps.values()})


def without_lone_stalls(steps_us: Mapping[int, Array]) -> dict[int, Array]:
    """For steps, by rank, of which only the times are known."""
    slow = {
        rank: [
            SlowStep(at, at, why, own[at], float(np.median(own)), Filler())
            for at, why in slow_steps(own, np.ones(len(own)))
        ]
        for rank, own in steps_us.items()
    }
    left_out = [position for _, position in places_to_leave_out(slow)]
    return {rank: own[~is_in(range(len(own)), left_out)] for rank, own in steps_us.items()}


def _moments(slow: Mapping[int, Sequence[SlowStep]]) -> list[dict[int, SlowStep]]:
    """Each by rank. One hold-up may end a step on one rank, and begin the next on another."""
    by_position: dict[int, dict[int, SlowStep]] = {}
    position_of: dict[int, int] = {}
    for rank, own in slow.items():
        for step in (step for step in own if step.why != Why.PEER):
            by_position.setdefault(position_of.setdefault(step.key, step.position), {})[rank] = step
    moments: list[dict[int, SlowStep]] = []
    for position, steps in sorted(by_position.items()):
        if position - 1 in by_position and moments[-1].keys().isdisjoint(steps):
            moments[-1] |= steps
        else:
            moments.append(dict(steps))
    return moments


def _is_work(moment: dict[int, SlowStep]) -> bool:
    """Whether some rank has more to do, for about as long as any other is held up."""
    most_us = max(step.lost_us for step in moment.values())
    return any(s.why == Why.WORK and ALIKE * s.lost_us >= most_us for s in moment.values())


def _cause(moment: dict[int, SlowStep]) -> int:
    def order(rank: int) -> tuple[bool, bool, float]:
        step = moment[rank]
        is_own = step.filler is not None and not step.filler.waits
        return step.why in (Why.STALL, Why.GAP), is_own, step.lost_us

    return max(moment, key=order)


def _recurs(stall: SlowStep, others: Sequence[SlowStep]) -> bool:
    """A pause of the garbage collector strikes anywhere, and a loader's has any length."""

    def is_like(other: SlowStep) -> bool:
        as_long = 1 / ALIKE <= other.lost_us / stall.lost_us <= ALIKE
        same_cause = other.filler == stall.filler
        if other.why == Why.WARMUP:  # which is slow for reasons of its own
            return as_long and same_cause and stall.filler != Filler()
        return as_long or (same_cause and other.why == Why.STALL)

    return stall.filler is None or any(is_like(other) for other in others if other is not stall)
