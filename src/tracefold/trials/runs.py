"""What all runs so far say of a set of changes, and of the noise between runs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations

import msgspec
import numpy as np

from tracefold.core.columns import Array
from tracefold.rank.stalls import STALL
from tracefold.trials.judge import (
    drift,
    finite,
    is_settled,
    standard_error_us,
    steady_us,
    warmup_steps,
)
from tracefold.trials.records import Kinds, Measurement, Rung, Trial, TrialOrder

# Other work on a machine only ever slows a run. One that is so much slower than its like had some.
DISTURBED = 1.1
# However far apart the unchanged runs are, a step of under 40% of theirs is no chance.
MOST_NOISE = 0.3
# A chore comes at most this often, and may take so many times as long in one run as in another.
STEPS_PER_CHORE, CHORES_VARY = 10, 1.5


@dataclass
class Runs:
    steps: int
    trials: dict[TrialOrder, Trial] = field(default_factory=dict)

    def of(self, changes: Kinds, reseeded: bool = False) -> list[Measurement]:
        orders = (o for o in self.trials if (o.changes, o.reseeds) == (changes, reseeded))
        runs = (self.trials[order].measured for order in orders)
        return [run for run in runs if run and len(run.steps_us) >= self.steps]

    def steps_us(self, changes: Kinds) -> list[float]:
        """The mean of each run."""
        return [float(steady_us(run, self.steps).mean()) for run in self._evened(changes)]

    def calm(self, changes: Kinds) -> list[Measurement]:
        each_us = self.steps_us(changes)
        runs = zip(self._evened(changes), each_us, strict=True)
        return [run for run, step_us in runs if step_us <= DISTURBED * min(each_us)]

    def calm_us(self, changes: Kinds) -> float:
        return float(np.mean([steady_us(run, self.steps).mean() for run in self.calm(changes)]))

    def noise_us(self, changes: Kinds, base: Kinds) -> float:
        """In the difference of their steps: that between runs, or between steps if it is more."""
        first_us, second_us = sorted(self.steps_us(()))[:2]
        share = min(2 * (second_us - first_us) / (second_us + first_us), MOST_NOISE)
        error_us = standard_error_us(self.calm(changes)[0], self.calm(base)[0], self.steps)
        return max(share * self.calm_us(base), error_us)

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
        """The median between two runs of the unchanged program under different seeds."""
        pairs = combinations([*self.of((), reseeded=True), self.of(())[0]], 2)
        return float(np.median([finite(self.drift(*pair)) for pair in pairs] or [0]))

    def chores_us(self, changes: Kinds) -> list[float]:
        """What they add to a step, in each run.

        A chore, such as a save, stalls the same few steps of each run, by unlike times. That would
        hide a gain, or pass for one. So it counts as in the first two runs, unless it differs by
        more than chance. One alone is a stall, and is left out.
        """
        is_chore, usual_us = self._chores()
        runs = np.array([run.steps_us[: self.steps] for run in self.of(changes)])
        own_us = (runs - np.median(runs, axis=1, keepdims=True))[:, is_chore].clip(0)
        if "compile" in changes:  # The first evaluation compiles too.
            own_us[:, :1] = np.minimum(own_us[:, :1], usual_us[:1])
        is_usual = (own_us < CHORES_VARY * usual_us) & (usual_us < CHORES_VARY * own_us)
        sums_us = np.where(is_usual, usual_us, own_us).sum(axis=1) * (len(usual_us) > 1)
        return [float(us) / (self.steps - warmup_steps(self.steps)) for us in sums_us]

    def _evened(self, changes: Kinds) -> Iterator[Measurement]:
        """With the chores spread over all steps, since some runs time fewer."""
        is_chore, _ = self._chores()
        for run, chores_us in zip(self.of(changes), self.chores_us(changes), strict=True):
            own_us = np.array(run.steps_us[: self.steps])
            own_us = np.where(is_chore, np.median(own_us), own_us) + chores_us
            yield msgspec.structs.replace(run, steps_us=own_us.tolist())

    def _chores(self) -> tuple[Array, Array]:
        """Which steps have one, and what each takes."""
        first = self.of(())[:2]
        each_us = np.array([run.steps_us[: self.steps] for run in first])
        median_us = np.median(each_us, axis=1, keepdims=True)
        is_chore = (each_us > STALL * median_us).all(axis=0)
        is_chore[: warmup_steps(self.steps)] = False
        # The wait for each round of a loader's workers is none.
        is_chore &= is_chore.sum() * max(STEPS_PER_CHORE, 2 * first[0].loader_workers) <= self.steps
        return is_chore, (each_us - median_us)[:, is_chore].mean(axis=0)
