"""The page of a comparison."""

import os
from math import isnan
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from tracefold.diff.compare import Comparison
from tracefold.diff.explain import by_interest, explain
from tracefold.diff.gate import Outcome
from tracefold.diff.highlights import Highlights, largest, of_workload, rates_of
from tracefold.diff.idle import CAUSES, notable_idle
from tracefold.diff.sides import ROLES, Side
from tracefold.diff.significance import FALSE_ALARMS
from tracefold.kernels.model import family_name
from tracefold.render.budget import clipped
from tracefold.render.pages import write_page

# The CSV files have every row. The page stays small enough to mail.
MOST_WORKLOADS, MOST_ROWS, MOST_ROWS_IN_A_TABLE = 100, 3_000, 300
MOST_IDLE_ROWS = 12
LEAST_FAMILY = 0.03  # of either step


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
        bars=[_bar(comparison, first, role) for role in ROLES],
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


def _bar(comparison: Comparison, total: Any, role: str) -> list[tuple[str, str, float]]:
    """The class, name and time of each part of a side's step. Both sides show the same families."""
    columns = "us", "idle_us", "exposed_us", "host_transfer_us"
    step_us, idle_us, exposed_us, copies_us = (getattr(total, f"{role}_{c}") for c in columns)
    if isnan(idle_us) or comparison.measure == "Total" or not step_us:
        return []
    copies_us = copies_us if copies_us > 0 else 0
    compute_us = step_us - idle_us - exposed_us - copies_us
    families = of_workload(comparison.families, total).set_index("family")
    families = families[~families["communicates"]].sort_values("base_us", ascending=False)
    times_us = families[f"{role}_us"].sub(copies_us * (families.index == "memory")).clip(lower=0)
    times_us *= min(1, compute_us / (times_us.sum() or 1))  # Kernels may run side by side.
    shares = (families[["base_us", "new_us"]] / [total.base_us, total.new_us]).max(axis=1)
    shown = times_us[(shares >= LEAST_FAMILY) & (families.index != "other")]
    parts = [
        *((f"compute {family}", family_name(family), us) for family, us in shown.items()),
        ("compute other", "other kernels", compute_us - shown.sum()),
        ("transfer", "copies between host and GPU", copies_us),
        ("exposed", "exposed communication", exposed_us),
        ("idle host", "idle", idle_us),
    ]
    return [part for part in parts if part[2] > 0]


def _page_of(side: Side, folder: Path, world_size: int, title: str) -> str | None:
    page = side.results.folder / "index.html"
    relative = os.path.relpath(page.resolve(), folder.resolve())
    place = urlencode({"world": world_size, "workload": clipped(title)})
    return f"./{quote(os.fsencode(relative))}#{place}" if page.exists() else None
