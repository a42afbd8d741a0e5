"""The kinds of results: the files that each always has, and how its earlier files are known."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import msgspec

from tracefold.core.errors import InputError
from tracefold.core.ownership import Output, is_page
from tracefold.core.settings import Settings
from tracefold.core.versioned import NewerFormat
from tracefold.results.manifest import MANIFEST, Manifest, read_manifest

PAGE = "index.html"
SUMMARY = "summary.md"
OVERVIEW_TABLE, OVERVIEW_START = "overview.csv", ("name", "commit", "date", "world_size", "problem")
WHATIF = "whatif.csv"
UNKNOWN_KERNELS_FILE = "unknown_kernels.yaml"
EVENTS_MARK = b"tracefold_events_format"
"""A key of the tables' metadata."""


def _fields(path: Path) -> dict[str, Any]:
    """Of a JSON object, left unread. Empty for any other file."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])
    except (OSError, ValueError):
        return {}


def _tables(folder: Path, names: Collection[str]) -> list[str]:
    """A rank's CSV file has no room for a mark, so the page of the same name speaks for it."""
    return [name for name in names if is_page((folder / name).with_suffix(".html"))]


def earlier_manifest(folder: Path) -> Manifest | None:
    """None if it is absent, or is known to be ours and has been damaged."""
    try:
        return read_manifest(folder) if (folder / MANIFEST).exists() else None
    except InputError as error:
        if isinstance(error, NewerFormat) or folder / MANIFEST not in REPORT.files(folder):
            raise
        return None


def _of_report(folder: Path, names: Collection[str]) -> Iterable[str]:
    tables = _tables(folder, [name for name in names if name.startswith("report_np")])
    if not (manifest := earlier_manifest(folder)):
        return tables
    # A run lists most of its files only when it ends.
    if not manifest.complete and not REPORT.list_in(folder).exists():
        return names
    return [MANIFEST, *manifest.files, *tables]


def _of_comparison(folder: Path, names: Collection[str]) -> Iterable[str]:
    return names if {"tracefold_version", "gate"} <= set(_fields(folder / "diff.json")) else ()


def _of_roofline(folder: Path, names: Collection[str]) -> Iterable[str]:
    fields = _fields(folder / "roofline.json")
    if not {"points", "roofs", "figures"} <= set(fields) or (folder / MANIFEST).exists():
        return ()
    # roofline.json lists neither the sweeps nor the files of an earlier --tag.
    if not any(kind.list_in(folder).exists() for kind in (ROOFLINE, BENCHMARK)):
        return names
    return [*ROOFLINE.always, *msgspec.json.decode(fields["figures"], type=list[str])]


def _of_benchmark(folder: Path, names: Collection[str]) -> Iterable[str]:
    """Its files depend on its cases, so a run cannot list them before it writes them."""
    return names if BENCHMARK.was_killed_in(folder) else _of_roofline(folder, names)


def _of_events(folder: Path, names: Collection[str]) -> Iterable[str]:
    def is_marked(name: str) -> bool:
        try:
            with (folder / name).open("rb") as file:
                return EVENTS_MARK in (pq.read_schema(file).metadata or {})
        except (OSError, ValueError):
            return False

    import pyarrow.parquet as pq  # slow to import

    return filter(is_marked, names)


def _of_overview(folder: Path, names: Collection[str]) -> Iterable[str]:
    """Any page of tracefold's that belongs to no other kind, and a table with its columns."""
    if any(kind.own(folder, names) for kind in (REPORT, COMPARISON, ROOFLINE)):
        return ()
    header = ",".join(OVERVIEW_START).encode()
    # What is cut off within the header holds nothing of anybody's.
    return [
        n for n in names if n == PAGE or header.startswith((folder / n).read_bytes()[: len(header)])
    ]


REPORT = Output(
    "report",
    (
        *(MANIFEST, PAGE, "findings.json", "kernels.parquet", "runs.parquet", "roofline.csv"),
        *("totals.csv", "coverage.csv", "ranks.csv", "rank_rows.csv", "collectives.csv"),
        *("scaling.csv", "idle.csv", "opportunities.csv", "plan.csv", "bandwidth.csv", SUMMARY),
        "memory.csv",
    ),
    _of_report,
)
TABLE = Output("table", (), _tables)
"""One trace's table, beside it."""
TRIALS = Output("run of trials", ("trials.csv", "trials.html"), _tables)
COMPARISON = Output(
    "comparison",
    (
        *("diff.json", PAGE, "findings.json", "diff.md"),
        *("diff.csv", "diff_totals.csv", "diff_ranges.csv", "diff_families.csv", "diff_idle.csv"),
    ),
    _of_comparison,
)
ROOFLINE = Output(
    "roofline", ("roofline.json", PAGE, "findings.json", "roofline.csv"), _of_roofline
)
BENCHMARK = Output("benchmark", (*ROOFLINE.always, "cases.csv"), _of_benchmark)
EVENTS = Output(
    "extract", ("gpu_events.parquet", "host_calls.parquet", "ranges.parquet"), _of_events
)
OVERVIEW = Output("overview", (PAGE, OVERVIEW_TABLE), _of_overview)


def refuse_to_overwrite(folder: Path, settings: Settings) -> None:
    """What can be known of a report's folder before its traces are read."""
    REPORT.refuse_foreign(folder)
    for rules in settings.rule_files():
        if rules.resolve() == (folder / UNKNOWN_KERNELS_FILE).resolve():
            raise InputError(
                f"{rules}: each report replaces this file, and your rules would be lost. Move it "
                "out of the results."
            )
