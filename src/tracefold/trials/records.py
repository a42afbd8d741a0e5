"""What trials measure, what is made of that, and the receipt that keeps both."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import ClassVar

import msgspec

from tracefold.core.versioned import Receipt
from tracefold.traces.receipt import FILE_NAME, CaptureReceipt

Kinds = tuple[str, ...]
"""A set of changes, in the order of `KINDS`. Empty for the program as it is."""


# A capture that took so much longer than the program does in trials ran under other conditions.
MOST_SLOWER = 1.3


class Predictions(msgspec.Struct, frozen=True):
    step_us: float = 0
    """In the capture that they rest on."""
    gains_us: dict[str, float] = {}
    """By kinds joined by `+`."""

    def holding_for(self, step_us: float) -> dict[str, float]:
        """Of a shorter step they are the same share."""
        slower = max(self.step_us / step_us, 1)
        return {name: us / slower for name, us in self.gains_us.items() if slower <= MOST_SLOWER}


class TrialVerdict(StrEnum):
    KEPT = "kept"
    NO_GAIN = "no_gain"
    UNCONFIRMED = "unconfirmed"
    DRIFTED = "drifted"
    NO_LOSSES = "no_losses"
    FAILED = "failed"
    OUT_OF_MEMORY = "out_of_memory"
    TIMED_OUT = "timed_out"
    # Those that were not run.
    DOES_NOT_APPLY = "does_not_apply"
    NOT_WORTH_IT = "not_worth_it"
    NOT_REACHED = "not_reached"


class TrialOrder(msgspec.Struct, frozen=True):
    changes: Kinds
    steps: int
    repeat: int = 1
    reseeds: bool = False
    """Its random draws differ from the first step on."""

    @property
    def name(self) -> str:
        changes = "+".join(self.changes) or ("reseeded" if self.reseeds else "unchanged")
        return changes + f"-{self.repeat}" * (self.repeat > 1)


class Measurement(msgspec.Struct, frozen=True):
    """Of one process, or of a job: its slowest steps, its largest peak, its first rank's losses."""

    steps_us: list[float]
    losses: list[list[float | None]]
    """Some values of each backward pass's loss, or else of each output. None is not finite."""
    edits: dict[str, list[str]] = {}
    """For each change that was or could be made, the lines that make it."""
    peak_memory_bytes: int | None = None
    loader_workers: int = 0
    batches_ahead: int = 0
    rank: int = 0
    processes: int = 1


class Trial(msgspec.Struct, frozen=True):
    order: TrialOrder
    duration_s: float
    limit_s: int
    measured: Measurement | None = None
    failure: TrialVerdict | None = None
    cause: str = ""
    replaced: list[str] = []
    """The user's files that changed while it ran, in spite of the guard."""
    left: list[str] = []
    """Likewise, new ones."""


class Rung(msgspec.Struct, frozen=True):
    """A set of changes, which adds one to those kept before it."""

    changes: Kinds
    verdict: TrialVerdict
    step_us: float | None = None
    spread_us: float | None = None
    noise_us: float | None = None
    peak_memory_bytes: int | None = None
    drift: float | None = None
    drift_limit: float | None = None
    is_settled: bool = True
    """Or else its steps were too few to outlast the batches that were loaded ahead."""
    cause: str = ""


class Ladder(msgspec.Struct, frozen=True):
    rungs: list[Rung]
    """As they were tried. The first is the program as it is."""
    edits: list[str]
    """The lines for all that was kept."""
    is_out_of_budget: bool = False
    unguarded: list[str] = []
    """The files that the program replaced run after run, for which the trials were stopped."""

    @property
    def best(self) -> Rung:
        return [rung for rung in self.rungs if rung.verdict == TrialVerdict.KEPT][-1]


@dataclass(frozen=True)
class TrialPlan:
    kinds: Kinds
    is_auto: bool
    budget_s: int
    may_write: tuple[str, ...] = ()


class TrialsReceipt(Receipt, frozen=True, kw_only=True):
    newest_format: ClassVar[int] = 1

    format: int = 1
    world_size: int
    capture_started: str
    """The trials are of the program as that capture found it."""
    shared_gpus: bool
    asked: TrialPlan
    trials: list[Trial]
    ladder: Ladder | None
    """None while the search goes on."""


def trials_folder(capture: Path) -> Path:
    return capture.parent / f"{capture.name}.trials"


def stored_trials(capture: Path) -> TrialsReceipt | None:
    """Of the capture in that folder. None also for those of an earlier capture."""
    stored = TrialsReceipt.find(trials_folder(capture) / FILE_NAME)
    of_capture = stored and CaptureReceipt.find(capture / FILE_NAME)
    return (
        stored if stored and of_capture and stored.capture_started == of_capture.started else None
    )
