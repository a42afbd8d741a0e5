"""Runs the trials of one capture, as its ranks were run, and keeps each as it ends.

np8.trials/receipt.json   every trial, and at last the ladder
np8.trials/bf16/          a trial's logs
np8.trials.json           a copy of the receipt, which is all that Snakemake may delete
"""

import os
import shlex
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from tracefold.capture import store
from tracefold.capture.fingerprint import setting_texts
from tracefold.capture.launch import Interruption, Placement, place
from tracefold.capture.outcome import RankStatus, explain_failure
from tracefold.capture.plan import PlannedCapture
from tracefold.capture.record import Conditions, run_job
from tracefold.config.capture import NsysOptions, StepWindow, duration_s
from tracefold.config.trials import KINDS, TrialKeys
from tracefold.core.errors import InputError
from tracefold.core.secrets.redact_output import redact_log, redact_output, secrets_in
from tracefold.core.text import elided
from tracefold.traces.receipt import FILE_NAME, CaptureReceipt
from tracefold.trials.files import GuardedFiles
from tracefold.trials.records import (
    Ladder,
    Measurement,
    Predictions,
    Trial,
    TrialOrder,
    TrialPlan,
    TrialsReceipt,
    TrialVerdict,
    stored_trials,
    trials_folder,
)
from tracefold.trials.search import NoBaseline, search
from tracefold.trials.words import trial_line

# Enough to outlast what eight workers load ahead, unless that would take long.
FEWEST_STEPS, MOST_STEPS, STEPS_S = 12, 40, 30
# A trial is no experiment to publish, and adds to no cache of the user's.
VARIABLES = {
    "WANDB_MODE": "disabled",
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_BUNDLED_AUTOTUNE_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",  # They go to the default cache.
}
CAUSE_LENGTH = 300


def asked_for(keys: TrialKeys) -> TrialPlan:
    kinds = KINDS if keys.tries == "auto" else tuple(keys.tries)
    return TrialPlan(
        kinds, keys.tries == "auto", duration_s(keys.try_budget), tuple(keys.try_may_write)
    )


def receipt_copy(capture: PlannedCapture) -> Path:
    return capture.folder.with_suffix(".trials.json")


def are_done(capture: PlannedCapture, asked: TrialPlan) -> bool:
    stored = stored_trials(capture.folder)
    return bool(stored and stored.ladder and stored.asked == asked)


def run_trials(
    capture: PlannedCapture,
    conditions: Conditions,
    asked: TrialPlan,
    predictions: Predictions,
    say: Callable[[str], None],
    is_forced: bool = False,
) -> None:
    folder = trials_folder(capture.folder)
    with store.exclusive(capture):
        if is_forced or not (stored := stored_trials(capture.folder)):
            shutil.rmtree(folder, ignore_errors=True)
            stored = None
        if not are_done(capture, asked):
            launch = conditions.launcher, conditions.submitted, conditions.cpus_per_rank
            kept = {trial.order: trial for trial in stored.trials} if stored else {}
            with place(capture, *launch) as placement, _compile_cache(folder.absolute()) as cache:
                runner = Runner(capture, conditions, placement, asked, Path(cache), kept, say)
                runner.search(predictions)
        shutil.copy2(folder / FILE_NAME, receipt_copy(capture))


def _compile_cache(folder: Path) -> AbstractContextManager[str]:
    """Where all nodes see it, unless that path needs quotes: Inductor cannot build there."""
    folder.mkdir(exist_ok=True)
    is_plain = shlex.quote(str(folder)) == str(folder)
    return tempfile.TemporaryDirectory("", "cache-", folder if is_plain else None, True)


@dataclass
class Runner:
    capture: PlannedCapture
    conditions: Conditions
    placement: Placement
    asked: TrialPlan
    cache: Path
    trials: dict[TrialOrder, Trial]
    say: Callable[[str], None]

    @property
    def folder(self) -> Path:
        return trials_folder(self.capture.folder).absolute()

    def search(self, predictions: Predictions) -> None:
        self.of_capture = CaptureReceipt.read(self.capture.folder / FILE_NAME)
        try:
            self._store(search(self.asked, _steps(self.of_capture), predictions, self._measure))
        except NoBaseline as error:
            trial = self.trials.pop(error.trial.order)
            self._store(None)
            raise InputError(
                f"the trials of {self.capture.name} failed, since the unchanged program could not "
                f"be timed. {trial.cause or 'It has too few steps.'}\n"
                f"Its logs are in {trials_folder(self.capture.folder) / trial.order.name}."
            ) from None

    def _measure(self, order: TrialOrder, limit_s: int) -> Trial:
        if (trial := self.trials.get(order)) and trial.failure == TrialVerdict.TIMED_OUT:
            trial = trial if trial.limit_s >= limit_s else None
        if not trial:
            if reason := store.why_due(self.capture):
                raise InputError(f"the trials of {self.capture.name} stopped: {reason}. Run again.")
            self.say(f"Trying {order.name} ...")
            trial = self.trials[order] = self.run(order, limit_s)
            self._store(None)
            self.say(trial_line(trial))
        return trial

    def _store(self, ladder: Ladder | None) -> None:
        TrialsReceipt(
            slurm_job=self.placement.slurm_job,
            world_size=self.capture.world_size,
            capture_started=self.of_capture.started,
            shared_gpus=self.placement.shared_gpus,
            asked=self.asked,
            trials=list(self.trials.values()),
            ladder=ladder,
        ).write(self.folder / FILE_NAME)

    def run(self, order: TrialOrder, limit_s: int) -> Trial:
        shutil.rmtree(folder := self.folder / order.name, ignore_errors=True)
        folder.mkdir(mode=0o700, parents=True)
        start_s, files = time.monotonic(), GuardedFiles(self.capture, folder / "guard")
        guard = {"folder": str(files.folder), "exempt": [str(folder), str(self.cache)]}
        reseeding = order.repeat if order.reseeds else 0
        ordered = {"changes": order.changes, "reseeding": reseeding, "guard": guard}
        texts, labels = setting_texts(self.capture.keys).values(), self.capture.parameters.values()
        secrets = secrets_in(texts, os.environ, labels)
        conditions = replace(self.conditions, limit_s=limit_s)
        try:
            ranks, cut = run_job(self._as_trial(order), conditions, self.placement, folder, ordered)
        finally:
            replaced, left = ([redact_output(p, secrets) for p in each] for each in files.clear())
            for log in folder.glob("*.log"):
                redact_log(log, secrets)
            for status in folder.glob("rank*.json"):
                status.unlink()
            folder.chmod(self.folder.stat().st_mode)
        took_s = round(time.monotonic() - start_s, 1)
        if cut and cut.from_outside and not cut.is_time_limit:
            raise InputError(f"the trials of {self.capture.name} were {cut.cause}.")
        failure, cause = _failure(folder, self.capture.world_size, ranks, cut)
        if failure == TrialVerdict.TIMED_OUT:
            cause = f"It was ended after {limit_s} s. A larger budget may help."
        measured = None if failure else _merged(ranks)
        if not (failure or measured):
            failure, cause = TrialVerdict.FAILED, "No step could be timed."
        cause = elided(redact_output(cause, secrets), CAUSE_LENGTH)
        return Trial(order, took_s, limit_s, measured, failure, cause, replaced, left)

    def _as_trial(self, order: TrialOrder) -> PlannedCapture:
        """A capture times the steps that it skips, and ends after those that it takes."""
        keys = self.capture.keys
        steps = StepWindow(skip=order.steps, take=1, kind=keys.steps.kind if keys.steps else "any")
        cache = {"TRACEFOLD_CACHE": str(self.cache).replace("$", "$$") + "/rank$RANK"}
        own: dict[str, object] = {
            "steps": steps,
            "environment": keys.environment | VARIABLES | cache,
            "ranks": None,
        }
        own |= {"nsys": NsysOptions(), "count_work": False, "watch_imports": False}
        return replace(self.capture, keys=keys.model_copy(update=own))


def _steps(receipt: CaptureReceipt) -> int:
    timed = [rank.untraced.steps_us for rank in receipt.ranks if rank.untraced]
    each_us = [time_us for kinds in timed for own in kinds.values() for time_us in own]
    fitting = STEPS_S * 1e6 / max(statistics.median(each_us or [0]), 1)
    return int(min(max(fitting, FEWEST_STEPS), MOST_STEPS))


def _failure(
    folder: Path, size: int, ranks: dict[int, RankStatus], cut: Interruption | None
) -> tuple[TrialVerdict | None, str]:
    if cut and cut.is_time_limit:
        return TrialVerdict.TIMED_OUT, ""
    if not (failure := explain_failure(folder, size, ranks, cut)):
        return None, ""
    # One rank's death breaks the others' collectives, so the first to fail is the cause.
    failed = (status for status in ranks.values() if status.state == "failed")
    if not ((first := min(failed, key=lambda s: s.ended or 0, default=None)) and first.errors):
        return TrialVerdict.FAILED, failure.splitlines()[0]
    is_memory = any(error["is_out_of_memory"] for error in first.errors)
    return TrialVerdict.OUT_OF_MEMORY if is_memory else TrialVerdict.FAILED, first.errors[0]["text"]


def _merged(ranks: dict[int, RankStatus]) -> Measurement | None:
    each = msgspec.convert([one for s in ranks.values() for one in s.trial], list[Measurement])
    # Not a parent that has only tried its model once.
    longest = max((len(one.steps_us) for one in each), default=0)
    if not (each := [one for one in each if 2 * len(one.steps_us) > longest]):
        return None
    steps = min(len(one.steps_us) for one in each)
    slowest = max(each, key=lambda one: sum(one.steps_us[steps // 2 : steps]))
    return msgspec.structs.replace(
        min(each, key=lambda one: (not one.losses, one.rank)),
        steps_us=slowest.steps_us[:steps],
        peak_memory_bytes=max(one.peak_memory_bytes or 0 for one in each) or None,
        processes=len(each),
    )
