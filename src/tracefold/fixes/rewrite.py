"""What the fixes share that change which kernels run."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from tracefold.core.frameworks import Framework
from tracefold.fixes.operations import Operation, total_ns
from tracefold.fixes.opportunity import Opportunity, time_text
from tracefold.fixes.rates import Rates

MOSTLY_HOST = 1.25


@dataclass(frozen=True)
class Rewrite(Opportunity):
    """A subclass says how the step's operations change, and words that from those that did."""

    lines: ClassVar[Mapping[Framework, str | None]]  # whom it is for, and what they write
    touched: tuple[Operation, ...]  # as traced, from the one that gains most
    traced: Sequence[Operation]  # all of the step
    rates: Rates
    framework: Framework
    gpu_saved_ns: float  # the kernels' own time, whether or not the step waits for them

    @staticmethod
    @abstractmethod
    def rewrite(operations: Sequence[Operation], rates: Rates) -> Sequence[Operation]:
        """In the same order, with the same object for each one that stays as it is."""

    @property
    def change(self) -> str | None:
        return self.lines[self.framework]

    @property
    def name(self) -> str:
        return self.kind

    @property
    def operations(self) -> Sequence[Operation]:
        return self.touched

    @property
    def can_be_planned(self) -> bool:
        return True

    @property
    def is_at_most(self) -> bool:
        """What it gains beyond its kernels' time is the host's, which a profiler stretches."""
        return self.is_under_profiler and self.is_mostly_host

    @property
    def is_mostly_host(self) -> bool:
        return bool(self.gain_ns > MOSTLY_HOST * self.gpu_saved_ns)

    @property
    def fault(self) -> tuple[object, ...]:
        return (type(self),)

    @property
    def place(self) -> str:
        """Where it gains most, after a space. Empty in a trace without ranges."""
        return f" {self.where(1)}" * bool(self.sites[0].path)

    def those(self, *kinds: str) -> list[Operation]:
        return [each for each in self.touched if each.kind in kinds]


def where(
    operations: Sequence[Operation],
    applies: Callable[[Operation], object],
    changed: Callable[[Operation], Operation],
) -> list[Operation]:
    return [changed(each) if applies(each) else each for each in operations]


def if_faster(old: Operation, new: Operation) -> Operation:
    """A library or a compiler keeps the kernel that it has where the other is slower."""
    return new if new.time_ns < old.time_ns else old


def taken(operations: Iterable[Operation]) -> str:
    return f"{time_text(total_ns(operations))} a step"
