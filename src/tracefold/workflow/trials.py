"""The rules `predict_changes`, `run_trials` and `report_ladder`. The second is a GPU job."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tracefold.capture.dry_run import command_lines
from tracefold.capture.plan import PlannedCapture
from tracefold.config.trials import KINDS
from tracefold.core.errors import InputError, exit_status
from tracefold.core.files import from_private_json, private_json, write_text
from tracefold.core.text import printable
from tracefold.results.outputs import TRIALS
from tracefold.traces.receipt import FILE_NAME
from tracefold.trials.records import Kinds, Predictions, TrialPlan, TrialsReceipt, trials_folder
from tracefold.trials.runner import are_done, asked_for, receipt_copy, run_trials
from tracefold.trials.words import budget_line
from tracefold.workflow.analysis import AnalysisJobs
from tracefold.workflow.jobs import Job, one_of
from tracefold.workflow.record_capture import CaptureJobs, CaptureRequest, use_thread_variables
from tracefold.workflow.requests import read_request, request_file
from tracefold.workflow.stages import ReportJob, read_records

# For a Slurm job to start, and to end its last trial.
MARGIN_S = 120


@dataclass(frozen=True)
class TrialsRequest:
    launch: CaptureRequest
    asked: TrialPlan
    predictions: Path
    is_forced: bool


class TrialJobs:
    """The functions of wildcards that the rules need."""

    def __init__(self, captures: CaptureJobs, analysis: AnalysisJobs) -> None:
        self.of_captures, self.analysis = captures, analysis
        self.config, self.engine = captures.config, captures.engine
        self.captures = {
            name: capture
            for name, capture in captures.captures.items()
            if self.config.experiments[capture.experiment].tries
            and not (capture.repeat and capture.repeat[1] > 1)
        }
        self.variants = list(dict.fromkeys(each.variant for each in self.captures.values()))
        self.variants += [name for name, own in analysis.experiments.items() if own.stored_trials]
        self.names = one_of(self.captures)
        self.requests: dict[str, TrialsRequest] = {}

    def prepare(self) -> None:
        """Trials of a program that has changed must not lie beside its new report."""
        for variant in self.variants:
            TRIALS.refuse_foreign(self.config.results / variant)
        for name, reason in self.of_captures.reasons.items():
            folder = self.config.results / self.of_captures.captures[name].variant
            if reason and not self.engine.is_dry_run:
                for own in TRIALS.own(folder, TRIALS.always):
                    (folder / own).unlink()

    def is_due(self, capture: PlannedCapture) -> bool:
        if not self.engine.plans_the_run:
            return False
        is_new = capture.name in self.of_captures.due or self._is_forced(capture)
        return is_new or not are_done(capture, self._asked(capture))

    def receipt(self, capture: PlannedCapture) -> Path:
        is_there = self.is_due(capture) or receipt_copy(capture).exists()
        return receipt_copy(capture) if is_there else trials_folder(capture.folder) / FILE_NAME

    def of_variant(self, wildcards: Any) -> list[PlannedCapture]:
        return [each for each in self.captures.values() if each.variant == wildcards.experiment]

    def predictions(self, wildcards: Any) -> Path:
        return self._predictions(self.captures[wildcards.capture].variant)

    def doing(self, wildcards: Any) -> str:
        capture = self.captures[wildcards.capture]
        shown = command_lines(capture, is_traced=False) if self.engine.is_dry_run else []
        return "\n".join([f"{budget_line(self._asked(capture))}, on {capture.name}", *shown])

    def request(self, wildcards: Any) -> Path:
        name = wildcards.capture
        return request_file(self.engine, f"trials/{name}", lambda: self._request(name))

    def resources(self, wildcards: Any) -> dict[str, Any]:
        return self.of_captures.resources_for(self._request(wildcards.capture).launch)

    def predict_job(self, wildcards: Any) -> PredictJob:
        return PredictJob(
            self._predictions(wildcards.experiment), self.analysis.report_job(wildcards)
        )

    def ladder_job(self, wildcards: Any) -> LadderJob:
        return LadderJob(
            self.config.results / wildcards.experiment / TRIALS.always[0],
            self.analysis.report_job(wildcards),
            [trials_folder(capture.folder) / FILE_NAME for capture in self.of_variant(wildcards)]
            or self.analysis.experiments[wildcards.experiment].stored_trials,
        )

    def _predictions(self, variant: str) -> Path:
        return self.config.results / variant / ".tracefold/predictions.json"

    def _asked(self, capture: PlannedCapture) -> TrialPlan:
        return asked_for(self.config.experiments[capture.experiment])

    def _is_forced(self, capture: PlannedCapture) -> bool:
        return self.engine.is_forced({"trials", "run_trials"}, receipt_copy(capture))

    def _request(self, name: str) -> TrialsRequest:
        if name not in self.requests:
            capture, asked = self.captures[name], self._asked(self.captures[name])
            keys = capture.keys.model_copy(update={"time": f"{asked.budget_s + MARGIN_S}s"})
            launch = self.of_captures.launch(replace(capture, keys=keys))
            predictions = self._predictions(capture.variant)
            self.requests[name] = TrialsRequest(
                launch, asked, predictions, self._is_forced(capture)
            )
        return self.requests[name]


class PredictJob(Job, frozen=True):
    """What each change alone would gain. It goes on without a report, since trials can."""

    of_report: ReportJob

    def reads(self) -> Iterable[Path]:
        return self.of_report.reads()

    def run(self, threads: int) -> Iterable[Path]:
        gains = _predicted(self.of_report, [(kind,) for kind in KINDS])
        write_text(self.output, private_json(gains))
        return [self.output]


class LadderJob(Job, frozen=True):
    of_report: ReportJob
    receipts: list[Path]

    def reads(self) -> Iterable[Path]:
        return [*self.of_report.reads(), *self.receipts]

    def run(self, threads: int) -> Iterable[Path]:
        from tracefold.trials.output import Tried, trials_text, write_trials

        done = [
            (each, each.ladder) for each in map(TrialsReceipt.read, self.receipts) if each.ladder
        ]
        gains = _predicted(self.of_report, {r.changes for _, own in done for r in own.rungs[1:]})
        worlds = [Tried(each, own, gains.get(each.world_size, Predictions())) for each, own in done]
        print(trials_text(worlds))
        return write_trials(self.output.parent, worlds, has_report=bool(gains))


def _predicted(job: ReportJob, wanted: Collection[Kinds]) -> dict[int, Predictions]:
    from tracefold.job.context import Context
    from tracefold.trials.predict import predict

    records = [record for shard in job.shards for record in read_records(shard)]
    context = Context(job.output.parent.name, job.settings, ranks=job.ranks)
    return predict(records, context, job.roof, wanted)


def main(request_path: str, log_file: str) -> int:
    request = read_request(request_path, TrialsRequest)
    launch = request.launch
    by_size = from_private_json(request.predictions.read_bytes(), dict[str, Predictions])
    gains = by_size.get(str(launch.capture.world_size), Predictions())
    with Path(log_file).open("w", buffering=1) as log:

        def say(line: str) -> None:
            for file in (log, sys.stderr):
                print(printable(line), file=file, flush=True)

        try:
            if launch.refusal or not launch.conditions:
                raise InputError(launch.refusal)
            use_thread_variables(launch)
            say(f"{budget_line(request.asked)}:")
            run_trials(
                launch.capture, launch.conditions, request.asked, gains, say, request.is_forced
            )
        except (InputError, OSError) as error:
            print(f"tracefold: error: {error}", file=log)
            raise
    return 0


if __name__ == "__main__":
    sys.exit(exit_status(lambda: main(*sys.argv[1:])))
