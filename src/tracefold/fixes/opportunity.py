"""What every kind of fix tells: where it applies, what it gains, and what to do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from msgspec import structs

from tracefold.core.findings import (
    Impact,
    duration,
    rank_list,
    short_path_text,
)
from tracefold.core.text import elided
from tracefold.fixes.operations import Operation
from tracefold.job.breakdown import impact_of
from tracefold.job.replay.scenario import Edit
from tracefold.job.world import Workload
from tracefold.layers.names import BACKWARD
from tracefold.timeline.model import Site

NAME_WIDTH = 40
NOWHERE = "outside named ranges"
SURE_ENOUGH = 0.2  # the width of a range, as a share of the gain


class Advice(NamedTuple):
    cause: str  # one sentence, which starts in lower case
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"

    @property
    def headline(self) -> str:
        return self.cause[0].upper() + self.cause[1:]

    @property
    def sentences(self) -> str:
        return f"{self.headline} {self.remedy}"


@dataclass(frozen=True)
class Opportunity(ABC):
    """Each kind adds the facts that its advice quotes. Times and counts are per step and rank."""

    kind: ClassVar[str]  # as in opportunities.csv
    is_bound: ClassVar[bool] = False  # the gain is the most that can be had
    least_share: ClassVar[float] = 0  # of the step, for what every job has a little of
    shortens_only_host: ClassVar[bool] = False  # so it gains no more than the GPU waits
    is_named: ClassVar[bool] = True  # it tells a cause, and not just where the time goes
    changes_numerics: ClassVar[bool] = False
    needs_memory: ClassVar[bool] = False

    gain_ns: float
    sites: tuple[Site, ...]  # the most important first
    ranks: tuple[int, ...]  # empty: all
    is_under_profiler: bool = field(default=False, kw_only=True)
    range_ns: tuple[float, float] | None = field(default=None, kw_only=True)  # of the gain
    edit: Edit | None = field(default=None, kw_only=True)  # to the graph, until the plan is made

    @abstractmethod
    def advice(self) -> Advice: ...

    @property
    def change(self) -> str | None:
        """The line to write, where there is one."""
        return None

    @property
    def fits_memory(self) -> bool | None:
        """Null where it needs none, or that is unknown."""
        return None

    @property
    def name(self) -> str:
        """Tells it from the other fixes of its workload."""
        if not self.sites or not (path := self.sites[0].path):
            return self.kind
        in_pass = f" ({BACKWARD})" * (BACKWARD in path[:-1])
        return f'{self.kind} in "{elided(path[-1], NAME_WIDTH)}"{in_pass}'

    @property
    def operations(self) -> Sequence[Operation]:
        """Those that it is about, where it is about kernels."""
        return ()

    @property
    def can_be_planned(self) -> bool:
        """Whether it can be replayed together with others."""
        return self.edit is not None

    @property
    def gain_us(self) -> float:
        return float(self.gain_ns) / 1000

    @property
    def is_at_most(self) -> bool:
        """Without the profiler there is less of the host's time to gain."""
        return self.is_bound or (self.is_under_profiler and self.shortens_only_host)

    @property
    def gain_text(self) -> str:
        return "up to " * self.is_at_most + duration(self.gain_us)

    @property
    def range_text(self) -> str:
        """Empty where the model is sure enough."""
        low_ns, high_ns = self.range_ns or (0, 0)
        low = time_text(max(low_ns, 0))
        if self.range_ns and self.is_at_most:
            return f"perhaps only {low}" * bool(low_ns < (1 - SURE_ENOUGH) * self.gain_ns)
        return f"{low} to {time_text(high_ns)}" * (high_ns - low_ns > SURE_ENOUGH * self.gain_ns)

    @property
    def fault(self) -> tuple[object, ...]:
        """Equal where workloads need the same fix."""
        return type(self), self.ranks, tuple(site.path for site in self.sites)

    def impact(self, workload: Workload) -> Impact:
        """An unsure gain counts as at most twice the low end of its range."""
        gain_ns = min(self.gain_ns, 2 * self.range_ns[0]) if self.range_ns else self.gain_ns
        impact = impact_of(workload, float(gain_ns) / 1000, self.is_bound)
        return structs.replace(impact, is_named=self.is_named)

    def where(self, most: int | None = None) -> str:
        *others, last = map(place_text, self.sites[:most])
        places = f"{', '.join(others)} and {last}" if others else last
        return f"{places} on {rank_list(self.ranks, 4)}" if self.ranks else places

    @property
    def first_site(self) -> str:
        """Its call or kernel, and where that is."""
        return f"{self.sites[0].label} {place_text(self.sites[0])}"


class AcrossRanks(Opportunity):
    """Some ranks hold the others up. Those that it names are to blame."""

    @property
    def name(self) -> str:
        return self.kind


def place_text(site: Site) -> str:
    line = f"at {site.source}" if site.source else site.origin
    if not site.source and len(set(site.between)) == 1:
        line = f"between two calls of {site.between[0]}"
    under = f'under "{short_path_text(site.path)}"' if site.path else "" if line else NOWHERE
    return " ".join(filter(None, [under, line]))


def time_text(time_ns: float) -> str:
    return duration(time_ns / 1000)


def rate_text(per_step: float) -> str:
    return f"{per_step:,.0f}" if per_step >= 10 else f"{per_step:.2g}"
