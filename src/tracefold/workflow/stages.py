"""An experiment's jobs, from `export` to `check`. Each imports only what it needs, when it runs.

Snakemake deletes a job's outputs before it runs it again, so the per-rank files are no outputs.
They stay in the cache, and the job skips those that are still right.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tracefold.core.changes import Changes
from tracefold.core.errors import verdict
from tracefold.core.files import from_private_json, private_json, write_text
from tracefold.core.parallel import map_with_progress
from tracefold.core.settings import Settings
from tracefold.core.stamps import analysis_version, export_version
from tracefold.efficiency.roofline.ceilings import ceilings_in
from tracefold.efficiency.roofline.roofs import RoofOptions
from tracefold.rank.record import Record, failed_record
from tracefold.results.manifest import MANIFEST, Variant, read_manifest
from tracefold.results.outputs import PAGE
from tracefold.traces.cache import Cache, exclusive
from tracefold.traces.receipt import FILE_NAME
from tracefold.workflow.jobs import Job

if TYPE_CHECKING:
    from tracefold.job.identity import Failure
    from tracefold.report.contents import Report


def read_records(path: Path) -> list[Record]:
    return from_private_json(path.read_bytes(), list[Record])


class ExportJob(Job, frozen=True):
    """A shard's reports into the cache. Its output lists those that failed."""

    cache: Cache
    reports: list[Path]
    is_label_source: bool  # then a failure ends the job, since no rank can do without

    def reads(self) -> Iterable[Path]:
        return self.reports

    def version(self) -> str:
        return export_version()

    def run(self, threads: int) -> Iterable[Path] | None:
        from tracefold.traces.needs import fitting_workers

        workers = fitting_workers(self.reports, threads)
        export = partial(self._export, workers=threads // workers)
        done = map_with_progress(export, self.reports, workers, "exporting")
        failed = [each for each in done if isinstance(each, Record)]
        write_text(self.output, private_json(failed))
        exports = [each for each in done if isinstance(each, Path)]
        return None if any(record.failed for record in failed) else [self.output, *exports]

    def _export(self, report: Path, workers: int) -> Path | Record:
        from tracefold.traces.nsys.export import export_of

        try:
            return export_of(report, self.cache, workers)
        except Exception as error:
            if self.is_label_source:
                raise
            record = failed_record(report, error)
            print(record.error, file=sys.stderr)
            return record


class AnalyzeJob(Job, frozen=True):
    """A shard's traces to per-rank summaries. Its output has a record for each."""

    cache: Cache
    traces: list[Path]
    settings: Settings
    labels_from: list[Path]
    exports: list[Path]

    def reads(self) -> Iterable[Path]:
        receipts = sorted({trace.with_name(FILE_NAME) for trace in self.traces})
        return [*self.traces, *self.labels_from, *self.settings.files(), *receipts, *self.exports]

    def version(self) -> str:
        return analysis_version()

    def run(self, threads: int) -> Iterable[Path] | None:
        from tracefold.pipeline.analyze import analyze_traces

        # This job may have no nsys with which to find out again why an export failed.
        records = {record.source: record for path in self.exports for record in read_records(path)}
        rest = [trace for trace in self.traces if str(trace) not in records]
        done = analyze_traces(rest, self.settings, self.cache, threads)
        records |= zip(map(str, rest), done, strict=True)
        write_text(self.output, private_json([records[str(trace)] for trace in self.traces]))
        if any(record.failed for record in records.values()):
            return None
        return [self.output, *(Path(part.summary) for record in done for part in record.parts)]


class ReportJob(Job, frozen=True):
    """All shards' summaries to an experiment's results."""

    shards: list[Path]
    settings: Settings
    scaling: str
    query: list[str]
    roof: RoofOptions
    comparisons: list[str]
    ranks: list[int] | None
    changes: Changes | None
    variant: Variant
    has_trials: bool

    def reads(self) -> Iterable[Path]:
        return [*self.shards, *self.roof.gpus, *ceilings_in(self.roof.ceilings)]

    def run(self, threads: int) -> Iterable[Path]:
        from tracefold.pipeline.analyze import with_labelled_trace

        folder = self.output.parent
        records = [record for shard in self.shards for record in read_records(shard)]
        report = self.report(records, [], threads)
        Cache(folder).keep_only(
            with_labelled_trace([Path(r.source) for r in records], self.settings)
        )
        from tracefold.report.predictions import predictions_text
        from tracefold.report.terminal import report_text

        print(report_text(report, self.query))
        if self.changes:
            print(predictions_text(report.replays))
        return [folder / name for name in (MANIFEST, *read_manifest(folder).files)]

    def report(self, records: Sequence[Record], lost: Sequence[Failure], threads: int) -> Report:
        from tracefold.job.context import Context
        from tracefold.pipeline.chain import report_records
        from tracefold.render.pages import under_top_page

        folder = self.output.parent
        context = Context(
            folder.name,
            self.settings,
            self.scaling,
            lost,
            self.comparisons,
            self.ranks,
            self.changes,
            self.variant,
            has_trials=self.has_trials,
        )
        # A link leads to a folder that has no top page above it, as under `tracefold profile`.
        with exclusive(Cache(folder)), under_top_page(not folder.is_symlink()):
            return report_records(records, folder, context, threads, self.roof)


class CheckJob(Job, frozen=True):
    """Fails the run if a report lacks a trace, or the kernel gate is shut."""

    results: Path
    error_on_unknown_kernel: bool

    def reads(self) -> Iterable[Path]:
        return [self.results / MANIFEST]

    def run(self, threads: int) -> Iterable[Path]:
        found = read_manifest(self.results)
        print(f"Report: {self.results.absolute() / PAGE}")
        if status := verdict(found.failures, found.unknown_kernels, self.error_on_unknown_kernel):
            sys.exit(status)
        return ()
