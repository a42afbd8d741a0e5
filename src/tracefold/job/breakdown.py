"""Where a step's time goes: the figures that the first screen and the findings share."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from tracefold.core.findings import Impact
from tracefold.core.repeats import launches_under, unnumbered
from tracefold.job.groups import RowKey
from tracefold.job.world import MOST_IDLE_ROWS, Workload
from tracefold.timeline.model import Cause

MOST_RANKS_READ = 32
# A mean step time this many times the typical step's speaks of a few slow steps, not of each.
SKEWED = 1.1
# The host sets the pace where the GPU waits for it this much of the step.
HOST_BOUND_SHARE = 0.1

IDLE_CAUSES = {
    Cause.HOST: "host work outside CUDA",
    Cause.LAUNCH: "launching kernels",
    Cause.SYNC: "synchronising",
    Cause.COPY: "blocking copies",
    Cause.ALLOCATOR: "allocating memory",
    Cause.QUEUE: "gaps between queued kernels",
}

Path = tuple[str, ...]
Key = TypeVar("Key")


class Gap(NamedTuple):
    cause: Cause
    path: Path  # repeats together
    source: str  # where there is no path


@dataclass(frozen=True)
class Idle:
    """Per step, as a mean over the ranks. The largest come first."""

    causes_us: dict[Cause, float]
    gaps_us: dict[Gap, float]
    ranks_read: int  # an even sample, which divides the idle time of all


@dataclass(frozen=True)
class Kernels:
    """The own times per step on one rank, with repeats summed. The largest come first."""

    rank: int
    rows_us: dict[RowKey, float]

    @property
    def total_us(self) -> float:
        return sum(self.rows_us.values())


def impact_of(workload: Workload, time_us: float, is_bound: bool) -> Impact:
    """Of losing this much time in each step."""
    share = time_us / (step_us(workload) or np.inf)
    return Impact(float(share), float(time_us * workload.times["steps"].max()), is_bound)


def step_us(workload: Workload) -> float:
    """A step ends with its slowest rank."""
    return float(workload.program_times["step_us"].max())


def mean_us(workload: Workload, column: str) -> float:
    """Over the ranks, which pass their waiting around."""
    return float(workload.program_times[column].mean())


def is_under_profiler(workload: Workload) -> bool:
    """Whether a host that the profiler has slowed, by an unknown amount, sets the pace."""
    if workload.untraced.steps_us:
        return False
    queued_us = sum(
        own["idle_us"][own["cause"] == Cause.QUEUE].sum() for own in workload.idle.values()
    )
    waits_us = mean_us(workload, "idle_us") - queued_us / len(workload.times)
    return bool(waits_us > HOST_BOUND_SHARE * step_us(workload))


def is_skewed(workload: Workload) -> bool:
    return mean_us(workload, "step_us") > SKEWED * mean_us(workload, "typical_step_us")


def families_us(workload: Workload) -> dict[str, float]:
    """Own times, as means over the ranks. Without communication and copies to or from the host."""
    times = workload.times
    sums_us = [
        (row.family, time_us / len(times))
        for group in workload.groups
        for row, time_us in zip(group.rows, group.mean_us.sum(axis=0).tolist(), strict=True)
        if row.family != "communication"
    ]
    moving_us = np.nan_to_num(times["host_bytes"] / 1000 / times["host_gbps"].clip(1e-9))
    copies_us = float(np.maximum(moving_us, times["host_transfer_us"]).mean())
    return {name: us for name, us in _summed([*sums_us, ("memory", -copies_us)]).items() if us > 0}


def median_rank(workload: Workload) -> int:
    """By compute."""
    order = np.argsort(workload.times["compute_us"], kind="stable")
    return int(workload.times["rank"][order[len(order) // 2]])


def kernels_of(workload: Workload) -> Kernels:
    """On the median rank, whose table can show each figure."""
    rank = median_rank(workload)
    group = next(group for group in workload.groups if rank in group.ranks)
    times_us = group.mean_us[group.ranks.tolist().index(rank)].tolist()
    rows_us = _summed(
        ((row.path, row.kernel, row.family), time_us)
        for row, time_us in zip(group.rows, times_us, strict=True)
        if time_us
    )
    launches = launches_under(key[:2] for key in rows_us)
    plain = zip(
        unnumbered([path for path, _, _ in rows_us], launches), rows_us.items(), strict=True
    )
    together_us = _summed(((path, *key[1:]), time_us) for path, (key, time_us) in plain)
    return Kernels(rank, {RowKey(*key): time_us for key, time_us in together_us.items()})


def idle_of(workload: Workload) -> Idle:
    sample = list(workload.idle.values())[:: -(-len(workload.idle) // MOST_RANKS_READ)]
    causes_us = sum(np.bincount(rows["cause"], rows["idle_us"], len(Cause)) for rows in sample)
    scale = mean_us(workload, "idle_us") / (sum(by_cause := np.array(causes_us).tolist()) or 1)
    rows = np.concatenate([own[:MOST_IDLE_ROWS] for own in sample])
    sites, causes = [workload.idle_sites[at] for at in rows["site"].tolist()], list(Cause)
    gaps = zip(rows.tolist(), sites, unnumbered([site.path for site in sites]), strict=True)
    return Idle(
        _summed((Cause(cause), scale * us) for cause, us in enumerate(by_cause) if us),
        _summed(
            (Gap(causes[cause], path, "" if site.path else site.origin), scale * us)
            for (cause, _, us), site, path in gaps
        ),
        len(sample),
    )


def _summed(times_us: Iterable[tuple[Key, float]]) -> dict[Key, float]:
    """By key, the largest first."""
    sums_us: dict[Key, float] = defaultdict(float)
    for key, time_us in times_us:
        sums_us[key] += time_us
    return dict(sorted(sums_us.items(), key=lambda item: -item[1]))
