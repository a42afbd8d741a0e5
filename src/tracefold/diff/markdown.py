"""The summary of a comparison, as Markdown of bounded length for a pull request."""

from collections.abc import Iterator
from math import isnan

import pandas as pd

from tracefold.core.findings import duration
from tracefold.core.text import signed
from tracefold.diff.compare import Comparison
from tracefold.diff.explain import by_interest, explain
from tracefold.diff.findings import rows_align
from tracefold.diff.gate import Outcome
from tracefold.diff.highlights import Change, ChangeTable, Highlights, largest, notable, rates_of
from tracefold.diff.idle import CAUSES, notable_idle
from tracefold.render.markdown import SENTENCE_WIDTH, escape, markdown_table

MOST_NOTES, MOST_TOTALS, MOST_KERNELS, MOST_SUMS = 8, 20, 8, 6
FIGURES = ["Base µs", "New µs", "Change µs", "Change"]


def summary(comparison: Comparison, outcome: Outcome, highlights: Highlights) -> str:
    notes = [f"- {escape(note.text, SENTENCE_WIDTH)}" for note in outcome.findings]
    if rest := notes[MOST_NOTES:]:
        notes[MOST_NOTES:] = [f"- {len(rest):,} more notes are in findings.json."]
    blocks = [
        f"## tracefold diff: {escape(outcome.base)} → {escape(outcome.new)}",
        f"**{escape(outcome.headline, SENTENCE_WIDTH)}**",
        *_causes(comparison, highlights),
        "\n".join(notes),
        *_totals(comparison),
        *_rates(comparison.totals, outcome),
        _origins(comparison),
        *_changes(highlights.families, MOST_SUMS, comparison.totals),
    ]
    if rows_align(comparison.kernels):
        blocks += _idle(comparison)
        blocks += _changes(highlights.kernels, MOST_KERNELS, comparison.totals)
        blocks += _changes(highlights.ranges, MOST_SUMS, comparison.totals)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _causes(comparison: Comparison, highlights: Highlights) -> Iterator[str]:
    total = next(by_interest(comparison.totals).itertuples())
    rows = [
        [escape(text, SENTENCE_WIDTH), "+" * bool(change_us > 0) + duration(change_us)]
        for change_us, text in explain(comparison, highlights, total)
    ]
    where = f" in {escape(total.problem)}" * (len(comparison.totals) > 1)
    if rows:
        yield markdown_table([f"What changed most{where}", "Per step"], rows, 1, False)


def _totals(comparison: Comparison) -> Iterator[str]:
    totals, measure = comparison.totals, comparison.measure
    samples = "captures" if comparison.is_by_captures else "steps"
    worst_first = totals.assign(slower=totals["verdict"] == "slower").sort_values(
        ["slower", "change_percent"], ascending=False, kind="stable"
    )
    shown = worst_first.head(MOST_TOTALS).sort_index()
    parts = {"space_change_us": "Change in gaps µs"}
    if totals["idle_change_us"].notna().all():
        parts = {"idle_change_us": "Change in idle µs"}
        if totals[["base_exposed_us", "new_exposed_us"]].any(axis=None):
            parts["exposed_change_us"] = "Change in exposed communication µs"
    rows = [
        [
            escape(row.problem),
            _world_size(row.base_world_size, row.world_size),
            _with_spread(row.base_us, row.base_std_us),
            _with_spread(row.new_us, row.new_std_us),
            *(f"{getattr(row, column):+z,.1f}" for column in parts),
            *_change(row.change_us, row.change_percent, row.verdict),
        ]
        for row in shown.itertuples()
    ]
    header = [f"{measure} of", "World size", *FIGURES[:2], *parts.values(), *FIGURES[2:], "Verdict"]
    yield markdown_table(header, rows, 1)
    remarks = [
        f"± is the standard deviation over {samples}." * bool(totals["new_std_us"].notna().any()),
        "Steps were compared in pairs." * bool(totals["paired"].any() and samples == "steps"),
        f"{measure} is the slowest rank's; all else is a mean over ranks."
        * bool(totals[["base_ranks", "new_ranks"]].gt(1).any(axis=None)),
        f"{len(totals) - len(shown):,} more are in diff_totals.csv." * (len(totals) > len(shown)),
    ]
    yield " ".join(filter(None, remarks))


def _rates(totals: pd.DataFrame, outcome: Outcome) -> Iterator[str]:
    several, sizes = len(totals) > 1, totals["world_size"].nunique() > 1
    rows = [
        [
            rate.name,
            *[escape(total.problem) + f", world size {total.world_size}" * sizes] * several,
            *rate[1:],
        ]
        for total in totals.itertuples()
        for rate in rates_of(total, outcome.gate_on == "kernels")
    ]
    if rows:
        header = ["Figure", *["Workload"] * several, "Base", "New", "Change"]
        yield markdown_table(header, rows[:MOST_TOTALS], 1 + several)


def _idle(comparison: Comparison) -> Iterator[str]:
    changes, several = notable_idle(comparison.idle, comparison.totals), len(comparison.totals) > 1
    rows = [
        [
            f"{CAUSES[row.cause]} under {escape(row.path) or 'no range'}",
            *[escape(row.problem)] * several,
            *(f"{row.base_us:,.1f}", f"{row.new_us:,.1f}", signed(row.change_us)),
            f"{row.change_us / row.step_us:+z.1%} of the step",
        ]
        for row in changes.head(MOST_SUMS).itertuples()
    ]
    if rows:
        yield markdown_table(["Idle time", *["Workload"] * several, *FIGURES], rows, 1 + several)


def _origins(comparison: Comparison) -> str:
    sides = {"Base": comparison.base, "New": comparison.new}
    return " ".join(
        f"{role}: {escape(s.origin, SENTENCE_WIDTH)}." for role, s in sides.items() if s.origin
    )


def _changes(table: ChangeTable, most: int, totals: pd.DataFrame) -> Iterator[str]:
    changes = notable(table.changes)
    if changes.empty:
        return
    several, sizes = len(totals) > 1, totals["world_size"].nunique() > 1
    rows = [
        [
            _name(change),
            *[escape(change.problem) + f", world size {change.world_size}" * sizes] * several,
            f"{change.base_us:,.1f}",
            f"{change.new_us:,.1f}",
            *_change(change.change_us, change.change_percent, change.verdict),
        ]
        for change in largest(changes, most)
    ]
    yield markdown_table(
        [table.title, *["Workload"] * several, *FIGURES, "Verdict"], rows, 1 + several
    )
    if len(changes) > most:
        yield f"These are the largest of {len(changes):,}; {table.file} has them all."


def _name(change: Change) -> str:
    name = " / ".join(map(escape, filter(None, [change.path, change.name])))
    return (
        name
        + f" ×{change.count}" * (change.count > 1)
        + f" ({change.detail})" * bool(change.detail)
    )


def _world_size(base: int, new: int) -> str:
    return str(new) if base == new else f"{base} → {new}"


def _with_spread(time_us: float, std_us: float) -> str:
    return f"{time_us:,.1f}" + ("" if isnan(std_us) else f" ± {std_us:,.1f}")


def _change(change_us: float, percent: float, verdict: str) -> list[str]:
    return [
        signed(change_us),
        "" if isnan(percent) else f"{signed(percent)}%",
        f"**{verdict}**" if verdict in ("slower", "faster") else verdict,
    ]
