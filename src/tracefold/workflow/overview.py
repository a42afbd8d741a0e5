"""The top page: the overview of a workflow's experiments, and how each of its results fared."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from tracefold.overview.output import Overview, read_all, write_overview
from tracefold.overview.page import status_of
from tracefold.overview.rows import SHARED_GPU, read_findings
from tracefold.overview.sweeps import sweeps_of
from tracefold.render.budget import shown_findings
from tracefold.results.manifest import MANIFEST
from tracefold.results.outputs import OVERVIEW, PAGE
from tracefold.workflow.jobs import Job

if TYPE_CHECKING:  # slow to import, and the job needs none
    from tracefold.config.model import Config

FINDINGS_EACH = 3
EXPERIMENTS = "Experiments"


class Entry(msgspec.Struct, frozen=True):
    """One results folder."""

    name: str
    section: str
    failed: list[tuple[str, str]] = []  # what each failed job was doing, and its log
    is_current: bool = True  # or else its folder may hold an earlier run's results
    is_withdrawn: bool = False  # its page only says that there is no result
    out_of_memory: list[tuple[int, str]] = []  # a world size, and the link to its report


class OverviewJob(Job, frozen=True):
    sections: dict[str, str]  # by the name of each results folder

    def reads(self) -> Iterable[Path]:
        files = (MANIFEST, "findings.json", "totals.csv", "efficiency.csv", "opportunities.csv")
        return [self.output.parent / name / file for name in self.sections for file in files]

    def run(self, threads: int) -> Iterable[Path]:
        write_top_page(self.output.parent, [Entry(*each) for each in self.sections.items()])
        print(f"All results: {self.output.absolute()}")
        return [self.output.with_name(name) for name in OVERVIEW.always]


def overview_job(config: "Config", experiments: Iterable[str]) -> OverviewJob:
    names = {
        EXPERIMENTS: experiments,
        "Comparisons": config.comparisons,
        "Benchmarks": config.benchmarks,
        "Rooflines": config.rooflines,
    }
    sections = {name: section for section, own in names.items() for name in own}
    return OverviewJob(config.results / PAGE, sections)


def write_top_page(folder: Path, entries: Sequence[Entry], error: str = "") -> None:
    """`error` is what kept a run from starting."""
    current = {
        e.name: folder / e.name for e in entries if e.section == EXPERIMENTS and e.is_current
    }
    rows, failures = read_all(current)
    sections: dict[str, list[dict[str, Any]]] = {}
    for entry in entries:
        if entry.failed or entry.name not in current:
            sections.setdefault(entry.section, []).append(_card(folder / entry.name, entry))
    run = {"sections": sections, "failed": [e.name for e in entries if e.failed], "error": error}
    write_overview(folder, Overview(rows, sweeps_of(rows), [], failures), run)


def _card(folder: Path, entry: Entry) -> dict[str, Any]:
    findings = read_findings(folder) if entry.is_current else []
    # The caveat on all of the times must not be among the findings left out.
    shown = [f for n, f in enumerate(findings) if n < FINDINGS_EACH or f.kind == SHARED_GPU]
    status = status_of(findings) if entry.is_current else ("info", "not run")
    return {
        "entry": entry,
        "has_page": (folder / PAGE).exists() and not entry.is_withdrawn,
        "findings": shown_findings(shown),
        "more": len(findings) - len(shown),
        "status": ("error", "failed") if entry.failed else status,
    }
