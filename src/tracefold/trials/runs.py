"""What all runs so far say of a set of changes, and of the noise between runs."""

from dataclasses import dataclass, field
from itertools import permutations

import msgspec
import numpy as np

from tracefold.rank.stalls import STALL
from tracefold.trials.judge import (
    WARMUP_STEPS,
    drift,
    finite,
    is_settled,
    standard_error_us,
    steady_us,
)
from tracefold.trials.records import Kinds, Measurement, Rung, Trial, TrialOrder

# Other work on a machine only ever slows a run. One that is so much slower than its like had some.
DISTURBED = 1.1
# However far apart the unchanged runs are, a step of under 40% of theirs is no chance.
MOST_NOISE = 0.3
STEPS_PER_CHORE = 10


@dataclass
class Runs:
    steps: int
    trials: dict[TrialOrder, Trial] = field(default_factory=dict)

    def of(self, changes: Kinds) -> list[Measurement]:
        runs = (trial.measured for order, trial in self.trials.items() if order.changes == changes)
        return [run for run in runs if run and len(run.steps_us) >= self.steps]

    def calm(self, changes: Kinds) -> list[Measurement]:
        fastest_us = min(map(self.pace_us, runs := self.of(changes)))
        return [run for run in runs if self.pace_us(run) <= DISTURBED * fastest_us]

    def pace_us(self, run: Measurement) -> float:
        """Its mean step, but for the chores."""
        return float(steady_us(self._without_chores(run), self.steps).mean())

    def calm_pace_us(self, changes: Kinds) -> float:
        return float(np.mean([self.pace_us(run) for run in self.calm(changes)]))

    def noise_us(self, changes: Kinds, base: Kinds) -> float:
        """In the difference of their paces: that between runs, or between steps if it is more."""
        first_us, second_us = sorted(map(self.pace_us, self.of(())))[:2]
        share = min(2 * (second_us - first_us) / (second_us + first_us), MOST_NOISE)
        one, other = (self._without_chores(self.calm(each)[0]) for each in (changes, base))
        return max(share * self.calm_pace_us(base), standard_error_us(one, other, self.steps))

    def timed(self, rung: Rung) -> Rung:
        runs = self.calm(rung.changes)
        each_us = np.concatenate([steady_us(run, self.steps) for run in runs])
        return msgspec.structs.replace(
            rung,
            step_us=float(each_us.mean()),
            spread_us=float(each_us.std(ddof=1)),
            peak_memory_bytes=runs[-1].peak_memory_bytes,
            is_settled=not runs[0].loader_workers or is_settled(runs[0], self.steps),
        )

    def drift(self, run: Measurement, other: Measurement) -> float | None:
        first = self.of(())[0]
        passes = max(round(len(first.losses) / len(first.steps_us)), 1)
        return drift(run.losses, other.losses, passes)

    def drift_by_chance(self) -> float:
        """The widest between any two runs of the unchanged program."""
        return max(finite(self.drift(*pair)) for pair in permutations(self.of(()), 2))

    def _without_chores(self, run: Measurement) -> Measurement:
        """A chore, such as a save, stalls the same few steps of each run, by very unlike times."""
        unchanged = np.array([each.steps_us[: self.steps] for each in self.of(())])
        stalls = (unchanged > STALL * np.median(unchanged, axis=1, keepdims=True)).all(axis=0)
        chores = {at for at in range(WARMUP_STEPS, self.steps) if stalls[at]}
        # The wait for each round of a loader's workers is none.
        if len(chores) * max(STEPS_PER_CHORE, 2 * self.of(())[0].loader_workers) > self.steps:
            return run
        usual_us = float(np.median(run.steps_us))
        steps_us = [usual_us if at in chores else us for at, us in enumerate(run.steps_us)]
        return msgspec.structs.replace(run, steps_us=steps_us)
