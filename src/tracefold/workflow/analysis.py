"""The inputs and params of the rules from `export` to `check`, as functions of wildcards."""

import os
from pathlib import Path
from typing import Any

from tracefold.capture.plan import PlannedCapture
from tracefold.config.model import Config
from tracefold.core.memory import Needs
from tracefold.efficiency.roofline.options import roof_files
from tracefold.resources import ONE_MACHINE
from tracefold.results.outputs import PAGE
from tracefold.scheduling.resources import USUAL_NEEDS
from tracefold.traces.cache import Cache
from tracefold.traces.discover import REPORT, find_traces, format_of
from tracefold.traces.needs import needs_of
from tracefold.workflow.jobs import one_of
from tracefold.workflow.plan import Planned, Shard, plan_experiments
from tracefold.workflow.stages import AnalyzeJob, CheckJob, ExportJob, ReportJob

MAX_THREADS = 4
MERGED_RANK = Needs(100_000, 0.02)
LABELS = "labels"
"""The shard that exports the trace of `labels_from`."""


class AnalysisJobs:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.experiments = plan_experiments(config)
        self.names = one_of(self.experiments)
        self.label_sources = {
            name: self._label_source(planned) for name, planned in self.experiments.items()
        }

    def threads(self, wildcards: Any) -> int:
        return min(MAX_THREADS, len(self._shard(wildcards).traces))

    def needs(self, wildcards: Any) -> Needs:
        """Of a shard's job, which also reads the trace of `labels_from`."""
        traces = self._shard(wildcards).traces + self.label_sources[wildcards.experiment].traces
        return needs_of(traces, MAX_THREADS)

    def report_needs(self, wildcards: Any) -> Needs:
        """The merge reads summaries, which take less than their traces did."""
        shards = self.experiments[wildcards.experiment].shards.values()
        traces = [trace for shard in shards for trace in shard.traces]
        own = needs_of(traces)
        return Needs(
            max(own.memory_bytes, USUAL_NEEDS.memory_bytes)
            + MERGED_RANK.memory_bytes * len(traces),
            own.seconds / MAX_THREADS + MERGED_RANK.seconds * len(traces),
        )

    def captures(self, wildcards: Any) -> list[PlannedCapture]:
        return list(filter(None, [self._shard(wildcards).capture]))

    def export_files(self, wildcards: Any) -> list[Path]:
        shard = self._shard(wildcards)
        return [] if shard.capture else shard.reports

    def export_job(self, wildcards: Any) -> ExportJob:
        planned = self.experiments[wildcards.experiment]
        return ExportJob(
            planned.records("export", wildcards.shard),
            Cache(planned.results, self.config.nsys),
            self._shard(wildcards).reports,
            wildcards.shard == LABELS,
        )

    def exports(self, wildcards: Any) -> list[Path]:
        if ONE_MACHINE in os.environ:
            return []
        planned = self.experiments[wildcards.experiment]
        shards = {
            wildcards.shard: self._shard(wildcards),
            LABELS: self.label_sources[planned.results.name],
        }
        return [planned.records("export", name) for name, own in shards.items() if own.reports]

    def analyze_files(self, wildcards: Any) -> list[Path]:
        shards = self._shard(wildcards), self.label_sources[wildcards.experiment]
        traces = [trace for shard in shards if not shard.capture for trace in shard.traces]
        return traces + self.experiments[wildcards.experiment].settings.files()

    def analyze_job(self, wildcards: Any) -> AnalyzeJob:
        planned = self.experiments[wildcards.experiment]
        return AnalyzeJob(
            planned.records("analyze", wildcards.shard),
            Cache(planned.results, self.config.nsys),
            self._shard(wildcards).traces,
            planned.settings,
            self.label_sources[wildcards.experiment].traces,
            self.exports(wildcards),
        )

    def shards(self, wildcards: Any) -> list[Path]:
        return self.report_job(wildcards).shards

    def roof_files(self, wildcards: Any) -> list[Path]:
        return roof_files(self.config.roof, self.experiments[wildcards.experiment].keys.roof)

    def report_job(self, wildcards: Any) -> ReportJob:
        return self.report_job_of(self.experiments[wildcards.experiment])

    def check_job(self, wildcards: Any) -> CheckJob:
        planned = self.experiments[wildcards.experiment]
        checked = planned.results / ".tracefold/checked"
        return CheckJob(checked, planned.results, planned.keys.error_on_unknown_kernel)

    def report_job_of(self, planned: Planned) -> ReportJob:
        keys, comparisons = planned.keys, self.config.comparisons.items()
        return ReportJob(
            planned.results / PAGE,
            [planned.records("analyze", shard) for shard in planned.shards],
            planned.settings,
            keys.scaling,
            keys.query,
            planned.roof,
            [
                name
                for name, sides in comparisons
                if {planned.results.name, planned.variant.name} & {*sides.base, *sides.new}
            ],
            keys.ranks,
            keys.whatif.changes() if keys.whatif else None,
            planned.variant,
            bool(keys.tries or planned.stored_trials) and planned.variant.repeat in (None, 1),
        )

    def _shard(self, wildcards: Any) -> Shard:
        if wildcards.shard == LABELS:
            return self.label_sources[wildcards.experiment]
        return self.experiments[wildcards.experiment].shards[wildcards.shard]

    def _label_source(self, planned: Planned) -> Shard:
        """The trace of `labels_from`, which may be another experiment's capture."""
        if planned.settings.labels_from is None:
            return Shard([], None)
        path = Path(planned.settings.labels_from)
        for other in self.experiments.values():
            for capture in filter(None, (shard.capture for shard in other.shards.values())):
                if path.absolute().is_relative_to(capture.folder.absolute()):
                    return Shard(
                        [path] if format_of(path) == REPORT else capture.traces[:1], capture
                    )
        # One that is absent fails this experiment's jobs, and no other's.
        return Shard(find_traces([path])[:1] if path.exists() else [path], None)
