"""What a run does besides its jobs: as it starts, when it is told to stop, and as it ends."""

import os
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tracefold.capture import store
from tracefold.config.model import Config
from tracefold.core.errors import InputError, explain
from tracefold.core.ownership import is_page
from tracefold.rank.record import Record
from tracefold.results.outputs import PAGE
from tracefold.workflow.analysis import AnalysisJobs
from tracefold.workflow.comparisons import ComparisonJobs
from tracefold.workflow.engine import Engine, FailedJob, Progress
from tracefold.workflow.overview import Entry, overview_job, write_top_page
from tracefold.workflow.plan import Planned
from tracefold.workflow.stages import read_records
from tracefold.workflow.withdraw import has_comparison, mark_outdated, withdraw

FAILURES_REPEATED = 3
MAX_FAILURES_EACH = 10
MOST_PAGES = 5
UNFINISHED = "A later run changes what it rests on, and has not made it again."


@dataclass
class Hooks:
    config: Config
    engine: Engine
    analysis: AnalysisJobs
    comparisons: ComparisonJobs
    is_stopping: bool = False

    def stop_on_sigterm(self) -> None:
        """Snakemake would wait for its jobs to end. On Ctrl-C it cancels them, so this is one."""

        def stop(*_: object) -> None:
            if not self.is_stopping:
                self.is_stopping = True
                threading.Thread(target=_stop_local_jobs, daemon=True).start()
                raise KeyboardInterrupt

        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, stop)

    def on_start(self) -> None:
        """Withdraw now what is to be replaced: a run that is killed has no last word."""
        self.stop_on_sigterm()  # again, since Snakemake has just set its own handler
        progress = self.engine.progress()
        if self.engine.is_dry_run or not (outdated := self._outdated(progress)):
            return
        for name in outdated:
            if name not in self.config.comparisons:
                mark_outdated(self.config.results / name / PAGE)
            elif has_comparison(self.config, name):
                withdraw(self.config, name, UNFINISHED)
        if is_page(self.config.results / PAGE):
            self._write_top_page(progress)

    def on_success(self) -> None:
        """A run with a narrower target than `all` has no job for the top page."""
        progress, top = self.engine.progress(), self.config.results / PAGE
        has_results = any(path.name == PAGE for path in progress.planned)
        if has_results and top not in progress.planned and is_page(top):
            self._write_top_page(progress)

    def on_error(self) -> None:
        """Say why, report what finished, and write the top page."""
        progress = self.engine.progress()
        _repeat_capture_failures(progress)
        outdated = self._outdated(progress)
        in_part = [
            name
            for name, planned in self.analysis.experiments.items()
            if name in outdated and not self.is_stopping and self._report_in_part(progress, planned)
        ]
        for entry in self._entries(progress, in_part):
            # Even for the first time, since experiments link to a comparison's page.
            if entry.name in self.config.comparisons and entry.name in outdated:
                causes = [f"Failed: {doing}. See {log}." for doing, log in entry.failed]
                withdraw(self.config, entry.name, "\n".join(causes) or UNFINISHED)
        self._write_top_page(progress, in_part)
        print(f"All results: {self.config.results.absolute() / PAGE}", file=sys.stderr)

    def say_what_to_open(self) -> None:
        """The last line of a run that succeeded, or had nothing to do."""
        outputs, top = self.engine.finished_outputs(), self.config.results / PAGE
        pages = sorted({self.config.results / name / PAGE for name in self._sections} & outputs)
        if top in outputs and len(pages) != 1:
            pages = [top]
        for page in filter(Path.exists, pages[:MOST_PAGES]):
            print(f"Open {page.absolute()}", file=sys.stderr)

    @property
    def _sections(self) -> dict[str, str]:
        return overview_job(self.config, self.analysis.experiments).sections

    def _outdated(self, progress: Progress) -> set[str]:
        """The results that this run has yet to make, and the comparisons of those."""
        names = {n for n in self._sections if self.config.results / n / PAGE in progress.unmade}
        compared = self.comparisons.captures
        return names | {name for name in self.config.comparisons if names & set(compared(name))}

    def _entries(self, progress: Progress, in_part: Collection[str]) -> list[Entry]:
        results = self.config.results
        causes: dict[str, set[FailedJob]] = defaultdict(set)
        for output, failed in progress.causes.items():
            if output.is_relative_to(results):
                causes[output.relative_to(results).parts[0]] |= failed
        entries, made, outdated = [], progress.planned - progress.unmade, self._outdated(progress)
        for name, section in self._sections.items():
            told = [(job.doing, ", ".join(job.logs)) for job in sorted(causes[name])]
            if rest := told[MAX_FAILURES_EACH:]:
                told = [*told[:MAX_FAILURES_EACH], (f"{len(rest)} more jobs", "")]
            is_current = name in in_part or results / name / PAGE in made
            is_withdrawn = name in self.config.comparisons and name in outdated
            pages = self._out_of_memory(name) if told else []
            entries.append(Entry(name, section, told, is_current, is_withdrawn, pages))
        return entries

    def _out_of_memory(self, name: str) -> list[tuple[int, str]]:
        planned = self.analysis.experiments.get(name)
        captures = (shard.capture for shard in planned.shards.values()) if planned else ()
        pages = {own.world_size: store.failed_folder(own) / PAGE for own in captures if own}
        return [
            (size, os.path.relpath(page.resolve(), self.config.results.resolve()))
            for size, page in pages.items()
            if page.exists()
        ]

    def _write_top_page(self, progress: Progress, in_part: Collection[str] = ()) -> None:
        try:
            write_top_page(self.config.results, self._entries(progress, in_part))
        except (InputError, OSError) as error:
            explain(InputError(f"{self.config.results}: no top page: {error}"))

    def _report_in_part(self, progress: Progress, planned: Planned) -> bool:
        """Report an experiment that lost only some of its jobs. What those had finished is kept."""
        from tracefold.job.identity import Failure

        records: list[Record] = []
        lost = []
        for name, shard in planned.shards.items():
            analysed, capture = planned.records("analyze", name), shard.capture
            # One that this run made counts, even if an input has been edited since.
            if capture and capture.receipt in progress.unmade and not store.is_current(capture):
                log = f"logs/capture/{capture.name}.log"
                lost.append(f"world size {capture.world_size}, whose capture failed. See {log}.")
            elif analysed not in progress.unmade:
                records += read_records(analysed)
            else:
                traces = f"{len(shard.traces)} traces from {shard.traces[0]} on"
                rule = "export" if planned.records("export", name) in progress.unmade else "analyze"
                log = f"logs/{rule}/{planned.results.name}/{name}.log"
                lost.append(f"{traces}, whose job did not finish. See {log}.")
        if not (records and lost):
            return False
        try:
            failures = list(map(Failure, dict.fromkeys(lost)))
            self.analysis.report_job_of(planned).report(records, failures, 1)
        except (InputError, OSError) as error:
            explain(error)
            return False
        print(f"Report of what succeeded: {planned.results.absolute() / PAGE}", file=sys.stderr)
        return True


def _repeat_capture_failures(progress: Progress) -> None:
    """By the end of a run, a cause lies hundreds of lines back."""
    logs = [Path(log) for job in progress.failed for log in job.logs]
    logs = sorted(log for log in logs if log.is_relative_to("logs/capture"))
    for log in logs[:FAILURES_REPEATED]:
        cause = log.read_text().strip() if log.exists() else ""
        cause = cause or "The job ended before the capture began. See .snakemake/slurm_logs."
        explain(InputError(f"{log}: {cause}"))
    if rest := logs[FAILURES_REPEATED:]:
        explain(InputError(f"{len(rest)} more captures failed: see logs/capture."))


def _stop_local_jobs() -> None:
    """Each ends its own workers and ranks, while its shell waits. One may be only just starting."""
    told: set[psutil.Process] = set()
    while True:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                is_job = any(word.startswith("tracefold.workflow") for word in process.cmdline())
                if is_job and told.isdisjoint([process, *process.parents()]):
                    told.add(process)
                    process.terminate()
        time.sleep(0.2)
