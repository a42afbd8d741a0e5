"""Which trials to run, and which changes to keep. It runs nothing itself.

It adds one change at a time to those kept so far. One that gained nothing is tried again once the
step has become shorter, since something else may have set the pace. One that did harm is not.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from tracefold.config.trials import KINDS
from tracefold.core.findings import duration
from tracefold.trials.files import not_among
from tracefold.trials.judge import FEWEST_TIMED, drift, finite
from tracefold.trials.records import (
    Kinds,
    Ladder,
    Measurement,
    Predictions,
    Rung,
    Trial,
    TrialOrder,
    TrialPlan,
    TrialVerdict,
)
from tracefold.trials.runs import Runs

# These come last, since every trial that has one compiles.
COMPILING = ("compile", "graphs")
# These hand out random numbers differently, to dropout and to augmentation.
REDRAWING = {"compile", "graphs", "loader"}
HARMLESS = {TrialVerdict.KEPT, TrialVerdict.NO_GAIN, TrialVerdict.UNCONFIRMED}
# A smaller gain is not worth an edit, however exact the clock.
LEAST_GAIN = 0.02
# A gain counts beyond so many times the noise. Below the second, it has to show again.
NOISES, CLEAR_NOISES = 2, 10
# The unchanged program runs until two of its times agree.
MOST_UNCHANGED = 4
# A step this much shorter may have another bottleneck than when a change was tried, or predicted.
SHORTER = 0.9
# bf16 rounds to 0.4%, and moves a healthy loss by about that.
LEAST_DRIFT_LIMIT, OWN_DRIFTS = 0.02, 2
# Runs under other seeds, and the factor by which further ones may yet raise the limit.
MOST_RESEEDED, MOST_RISE = 4, 4
# In 25 steps of a GAN, bf16 drifts twice as far as other seeds do at the median.
MEDIAN_DRIFTS = 3
# A trial hangs if it takes so much longer than the unchanged program. Compiling gets a share more.
HANGS_AFTER, PATIENCE_S, COMPILING_SHARE = 3, 30, 0.25
# The steps after a trial's timed ones, in which its processes agree to end: alone, and with peers.
LAST_STEPS = 2, 3

Measure = Callable[[TrialOrder, int], Trial]
"""Takes a time limit in seconds."""


class NoBaseline(Exception):
    """The unchanged program could not be measured."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial


class Halt(Exception):
    """No further trial may run."""


def search(asked: TrialPlan, steps: int, predictions: Predictions, measure: Measure) -> Ladder:
    return Climb(asked, Runs(steps), predictions, measure).run()


@dataclass
class Climb:
    asked: TrialPlan
    runs: Runs
    predictions: Predictions
    measure: Measure
    rungs: list[Rung] = field(default_factory=list)
    tried_at_us: dict[str, float] = field(default_factory=dict)  # the best step then
    harmful: set[str] = field(default_factory=set)
    is_out_of_budget: bool = False

    @property
    def best_at(self) -> int:
        return max(at for at, rung in enumerate(self.rungs) if rung.verdict == TrialVerdict.KEPT)

    @property
    def best(self) -> Kinds:
        return self.rungs[self.best_at].changes

    @property
    def best_us(self) -> float:
        return self.runs.calm_us(self.best)

    @property
    def gains_us(self) -> dict[str, float]:
        """Of the kinds whose gain could be predicted."""
        return self.predictions.holding_for(self.rungs[0].step_us or 0)

    def run(self) -> Ladder:
        try:
            self._measure_unchanged()
            while kind := self._next():
                rung = self._try(self._with(kind))
                self.tried_at_us[kind] = self.best_us
                self.rungs.append(rung)
                if rung.verdict not in HARMLESS:
                    self.harmful |= {kind, *COMPILING[1:] * (kind == "compile")}
        except Halt:
            pass
        # A change may go unseen once another is made, as inside compiled code.
        kept = [
            self._measured(r.changes).edits for r in self.rungs if r.verdict == TrialVerdict.KEPT
        ]
        edits = {kind: own[kind] for own in kept for kind in own if kind in self.best}
        if "graphs" in edits:
            edits.pop("compile", None)
        return Ladder(
            self.rungs + self._untried(),
            [lines for own in edits.values() for lines in own],
            self.is_out_of_budget,
            self._unguarded(),
        )

    def _measure_unchanged(self) -> None:
        """The first run also finds where the program ends. No later one gets there."""
        runs = self.runs
        first = self._run(TrialOrder((), runs.steps + LAST_STEPS[1]))
        if one := first.measured:
            runs.steps = min(runs.steps, len(one.steps_us) - LAST_STEPS[one.processes > 1])
        if not one or runs.steps <= FEWEST_TIMED:
            raise NoBaseline(first)
        second = self._run(TrialOrder((), runs.steps, 2))
        if len(both := runs.of(())) < 2:
            raise NoBaseline(second)
        self.unchanged_s = second.duration_s
        cause = ""
        if chores_us := min(runs.chores_us(())):
            cause = f"Stalls that recur, such as saves, are {duration(chores_us)} of its step."
        rung = Rung((), TrialVerdict.KEPT, drift=runs.drift(both[1], one), cause=cause)
        self.rungs.append(runs.timed(rung))
        for _ in range(MOST_UNCHANGED - 2):
            if len(runs.calm(())) < 2:
                self._again(())

    def _next(self) -> str | None:
        def promise(kind: str) -> tuple[int, float]:
            turn = 1 + COMPILING.index(kind) if kind in COMPILING else 0
            return turn, -self.gains_us.get(kind, 0)

        return min(filter(self._is_open, self.asked.kinds), key=promise, default=None)

    def _is_open(self, kind: str) -> bool:
        is_new = self.best_us < SHORTER * self.tried_at_us.get(kind, math.inf)
        is_new &= all(rung.changes != self._with(kind) for rung in self.rungs)
        is_left = kind not in self.best and kind not in self.harmful
        return is_left and is_new and self._applies(kind) and self._is_worth_it(kind)

    def _applies(self, kind: str) -> bool:
        return kind in self._measured(self.best).edits

    def _is_worth_it(self, kind: str) -> bool:
        """A prediction is rough, so half of the least gain will do."""
        is_outdated = self.best_us < SHORTER * self.runs.calm_us(())
        gain_us = self.gains_us.get(kind, math.inf)
        if kind == "compile":  # It launches less too, where graphs may be impossible.
            gain_us = max(gain_us, self.gains_us.get("graphs", 0))
        return not self.asked.is_auto or is_outdated or gain_us > LEAST_GAIN / 2 * self.best_us

    def _with(self, kind: str) -> Kinds:
        added = COMPILING if kind == "graphs" else (kind,)
        return tuple(each for each in KINDS if each in self.best or each in added)

    def _try(self, changes: Kinds) -> Rung:
        runs = self.runs
        trial = self._run(TrialOrder(changes, runs.steps))
        if not (measured := trial.measured):
            return Rung(changes, trial.failure or TrialVerdict.FAILED, cause=trial.cause)
        if len(measured.steps_us) < runs.steps:
            cause = f"Only {len(measured.steps_us)} of {runs.steps} steps could be timed."
            return Rung(changes, TrialVerdict.FAILED, cause=cause)
        noise_us = runs.noise_us(changes, self.best)
        least_us = max(NOISES * noise_us, LEAST_GAIN * self.best_us)
        gain_us = self._gain_us(changes)
        has_same_chores = runs.chores_us(changes)[0] == runs.chores_us(self.best)[0]
        is_clear = gain_us >= CLEAR_NOISES * noise_us and has_same_chores
        found, limit = self._drift(changes, measured, gain_us > least_us)
        verdict = TrialVerdict.KEPT if gain_us > least_us else TrialVerdict.NO_GAIN
        if found is None:
            verdict = TrialVerdict.NO_LOSSES
        elif limit is not None and found > limit:
            verdict, found = TrialVerdict.DRIFTED, found if math.isfinite(found) else None
        elif gain_us > least_us and not is_clear:
            # The machine may have become faster meanwhile, or the trial may have been lucky.
            again_us = self._again(self.best) - self._again(changes)
            if not (again_us > least_us and self._gain_us(changes) > least_us):
                verdict = TrialVerdict.UNCONFIRMED
        return runs.timed(Rung(changes, verdict, noise_us=least_us, drift=found, drift_limit=limit))

    def _gain_us(self, changes: Kinds) -> float:
        return self.best_us - self.runs.calm_us(changes)

    def _again(self, changes: Kinds) -> float:
        """The step of one more run, or NaN if that fails."""
        repeat = 1 + sum(o.changes == changes and not o.reseeds for o in self.runs.trials)
        before = len(self.runs.of(changes))
        self._run(TrialOrder(changes, self.runs.steps, repeat))
        return next(iter(self.runs.steps_us(changes)[before:]), math.nan)

    def _drift(
        self, changes: Kinds, measured: Measurement, gains: bool
    ) -> tuple[float | None, float | None]:
        """The drift and its limit. Other random draws move the losses too, and do no harm.

        That excuses a change that draws differently, and one that starts out alike, after which
        unstable training blows up any rounding. Further runs tell how far other draws lead:
        one alone may stay close by luck.
        """
        reference = self._measured(())
        found = self.runs.drift(measured, reference)
        limit = max(LEAST_DRIFT_LIMIT, OWN_DRIFTS * finite(self.rungs[0].drift))
        if found is None or not limit < found < math.inf:
            return found, limit
        starts_alike = finite(drift(measured.losses[:1], reference.losses)) < LEAST_DRIFT_LIMIT
        if starts_alike or REDRAWING.intersection(changes):
            if not gains and REDRAWING.intersection(set(changes) - set(self.best)):
                return found, None  # which is not worth that run
            self._run(TrialOrder((), self.runs.steps, reseeds=True))
            limit = max(limit, self._limit_by_chance())
            if limit < found < MOST_RISE * limit:
                if not gains:
                    return found, None
                for repeat in range(2, MOST_RESEEDED + 1):
                    self._run(TrialOrder((), self.runs.steps, repeat, reseeds=True))
                limit = max(limit, self._limit_by_chance())
        return found, limit

    def _limit_by_chance(self) -> float:
        has_several = len(self.runs.of((), reseeded=True)) > 1
        return (MEDIAN_DRIFTS if has_several else OWN_DRIFTS) * self.runs.drift_by_chance()

    def _run(self, order: TrialOrder) -> Trial:
        if order in self.runs.trials:
            return self.runs.trials[order]
        left_s = self.asked.budget_s - sum(trial.duration_s for trial in self.runs.trials.values())
        limit_s = left_s
        if self.rungs:
            self.is_out_of_budget = left_s < self.unchanged_s and not self._unguarded()
            if self.is_out_of_budget or self._unguarded():
                raise Halt
            limit_s = HANGS_AFTER * self.unchanged_s + PATIENCE_S
            limit_s += COMPILING_SHARE * self.asked.budget_s * ("compile" in order.changes)
        trial = self.runs.trials[order] = self.measure(order, max(1, int(min(limit_s, left_s))))
        if self.rungs and trial.failure == TrialVerdict.TIMED_OUT and left_s < limit_s:
            self.is_out_of_budget = True
            raise Halt
        if self.rungs and order.changes == self.best:
            self.rungs[self.best_at] = self.runs.timed(self.rungs[self.best_at])
        return trial

    def _unguarded(self) -> list[str]:
        """What changed only once may be the user's own doing."""
        counts = Counter(path for trial in self.runs.trials.values() for path in trial.replaced)
        return not_among(sorted(p for p in counts if counts[p] > 1), self.asked.may_write)

    def _measured(self, changes: Kinds) -> Measurement:
        return self.runs.of(changes)[0]

    def _untried(self) -> list[Rung]:
        def why(kind: str) -> TrialVerdict | None:
            if not self._applies(kind):
                return None if self.asked.is_auto else TrialVerdict.DOES_NOT_APPLY
            return (
                TrialVerdict.NOT_REACHED if self._is_worth_it(kind) else TrialVerdict.NOT_WORTH_IT
            )

        done = {*self.best, *self.tried_at_us, *self.harmful}
        untried = ((kind, why(kind)) for kind in self.asked.kinds if kind not in done)
        return [Rung(self._with(kind), verdict) for kind, verdict in untried if verdict]
