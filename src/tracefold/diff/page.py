"""The page of a comparison."""

import os
from pathlib import Path
from urllib.parse import quote, urlencode

from tracefold.diff.compare import Comparison
from tracefold.diff.explain import by_interest, explain
from tracefold.diff.gate import Outcome
from tracefold.diff.highlights import Highlights, largest, of_workload, rates_of
from tracefold.diff.idle import CAUSES, notable_idle
from tracefold.diff.sides import Side
from tracefold.diff.significance import FALSE_ALARMS
from tracefold.render.budget import clipped
from tracefold.render.pages import write_page

# The CSV files have every row. The page stays small enough to mail.
MOST_WORKLOADS, MOST_ROWS, MOST_ROWS_IN_A_TABLE = 100, 3_000, 300
MOST_IDLE_ROWS = 12


def write_diff_page(
    path: Path, comparison: Comparison, outcome: Outcome, highlights: Highlights
) -> None:
    totals = comparison.totals
    detailed = by_interest(totals).head(MOST_WORKLOADS)
    first = next(detailed.itertuples())
    most = min(MOST_ROWS_IN_A_TABLE, MOST_ROWS // (2 * len(detailed)))
    details = {
        total.Index: [
            {"title": t.title, "file": t.file, "rows": len(own), "changes": largest(own, most)}
            for t in highlights
            if len(own := of_workload(t.changes, total))
        ]
        for total in detailed.itertuples()
    }
    idle = notable_idle(comparison.idle, totals)
    write_page(
        path,
        "diff.html",
        title=f"{outcome.base} → {outcome.new}",
        outcome=outcome,
        measure=comparison.measure,
        origins=(comparison.base.origin, comparison.new.origin),
        totals=list(totals.itertuples()),
        details=details,
        samples="captures" if comparison.is_by_captures else "steps",
        rates={
            total.Index: list(rates_of(total, outcome.gate_on == "kernels"))
            for total in detailed.itertuples()
        },
        first=first,
        leading=explain(comparison, highlights, first),
        pages=[
            _page_of(comparison.base, path.parent, first.base_world_size, first.base_problem),
            _page_of(comparison.new, path.parent, first.world_size, first.problem),
        ],
        causes=CAUSES,
        idle={
            total.Index: list(of_workload(idle, total).head(MOST_IDLE_ROWS).itertuples())
            for total in detailed.itertuples()
        },
        false_alarms=FALSE_ALARMS,
    )


def _page_of(side: Side, folder: Path, world_size: int, title: str) -> str | None:
    page = side.results.folder / "index.html"
    relative = os.path.relpath(page.resolve(), folder.resolve())
    place = urlencode({"world": world_size, "workload": clipped(title)})
    return f"./{quote(os.fsencode(relative))}#{place}" if page.exists() else None
