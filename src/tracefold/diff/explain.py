"""What explains the change in a workload's step, in a few lines."""

from collections.abc import Iterator
from math import isnan
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tracefold.core.findings import rank_list
from tracefold.diff.compare import Comparison
from tracefold.diff.highlights import Highlights, notable, of_workload
from tracefold.diff.idle import CAUSES, NOTABLE_SHARE, cost_of_syncs_us
from tracefold.diff.sides import Side

MOST_CAUSES = 4
# Of the step's change, a cause has at least the first, and a rank to blame the second.
LEAST_PART, CULPRITS_PART = 0.05, 0.5
# Rows are named where the largest two hold this much of all change, and families otherwise.
ROWS_EXPLAIN = 2 / 3
NAMED_PART = 0.2  # of all change in idle time, for a range


class Contribution(NamedTuple):
    change_us: float
    text: str


def by_interest(totals: pd.DataFrame) -> pd.DataFrame:
    return totals.assign(
        slower=totals["verdict"] == "slower", size=totals["change_percent"].abs()
    ).sort_values(["slower", "significant", "size"], ascending=False, kind="stable")


def explain(comparison: Comparison, highlights: Highlights, total: Any) -> list[Contribution]:
    """The largest first. `total` is a row of the comparison's totals."""
    kernels, families = (
        notable(of_workload(each.changes, total))
        for each in (highlights.kernels, highlights.families)
    )
    idle = of_workload(comparison.idle, total)
    found = [*_of_compute(kernels, families, highlights.is_aligned(total))]
    if total.verdict != "within spread":
        found += [*_of_idle(comparison, total, idle), *_of_communication(total, kernels)]
        found = list(_of_ranks(comparison, total, kernels, idle)) or found
    least_us = max(LEAST_PART * abs(total.change_us), NOTABLE_SHARE * total.base_us)
    large = (cause for cause in found if abs(cause.change_us) >= least_us)
    return sorted(large, key=lambda cause: -abs(cause.change_us))[:MOST_CAUSES]


def _of_ranks(
    comparison: Comparison, total: Any, kernels: pd.DataFrame, idle: pd.DataFrame
) -> Iterator[Contribution]:
    """Where the own work of a few ranks changed. The others only wait more or less for those."""
    if total.base_world_size != total.world_size or total.new_ranks < 2:
        return
    change = (
        _by_rank(comparison.new, total.world_size, total.problem)
        - _by_rank(comparison.base, total.world_size, total.base_problem)
    ).dropna()
    sign = np.sign(total.change_us)
    own_us = sign * (change["step_us"] - change["exposed_us"])
    usual_us = own_us.quantile(0.5, interpolation="lower")
    if not (most_us := own_us.max() - usual_us) > CULPRITS_PART * abs(total.change_us):
        return
    ranks = own_us.index[own_us - usual_us > most_us / 2]
    what, more = "computes", "longer" if sign > 0 else "less"
    rows = kernels[kernels["rank"].isin(ranks) & (sign * kernels["max_change_us"] > 0)]
    where = _most_in(rows.assign(detail=""))
    if 2 * sign * change["idle_us"][own_us.idxmax()] > own_us.max():
        what, where = "waits for its host", _idle_under(idle, sign)
    peers = f"; the other ranks wait {more}" * bool(sign * total.exposed_change_us > 0)
    who = "each of " * (len(ranks) > 1) + rank_list(ranks.tolist(), 4)
    yield Contribution(sign * most_us, f"{who} {what} {more}{where}{peers}")
    yield Contribution(sign * usual_us, "the own work of every rank")


def _by_rank(side: Side, world_size: int, title: str) -> pd.DataFrame:
    own = side.totals[side.totals["world_size"].eq(world_size) & side.totals["problem"].eq(title)]
    return own.set_index("rank")[["step_us", "idle_us", "exposed_us"]].astype(float)


def _of_compute(
    kernels: pd.DataFrame, families: pd.DataFrame, is_aligned: bool
) -> Iterator[Contribution]:
    rows, families = kernels[~kernels["communicates"]], families[~families["communicates"]]
    first = rows.nlargest(MOST_CAUSES, "share")
    if is_aligned and first["share"].head(2).sum() >= ROWS_EXPLAIN * rows["share"].sum():
        yield from (Contribution(row.change_us, _row_text(row)) for row in first.itertuples())
        return
    for family in families.itertuples():
        own = rows[rows["family"].eq(family.family) & (rows["change_us"] / family.change_us > 0.5)]
        yield Contribution(family.change_us, _row_text(family) + _most_in(own) * is_aligned)


def _of_communication(total: Any, kernels: pd.DataFrame) -> Iterator[Contribution]:
    """It costs only where no compute runs beside it. Results of format 1 do not tell that."""
    rows = kernels[kernels["communicates"]]
    if isnan(change_us := total.exposed_change_us):
        yield from (Contribution(row.change_us, _row_text(row)) for row in rows.itertuples())
    else:
        own = rows[rows["change_us"] * change_us > 0]
        yield Contribution(change_us, f"exposed communication{_most_in(own)}")


def _of_idle(comparison: Comparison, total: Any, idle: pd.DataFrame) -> Iterator[Contribution]:
    if change_us := idle["change_us"].sum():
        cause = (change_us * idle.groupby("cause")["change_us"].sum()).idxmax()
        where = _idle_under(idle, change_us) + _changed_sync(comparison, total, idle)
        yield Contribution(change_us, f"idle, mostly from {CAUSES[cause]}{where}")


def _changed_sync(comparison: Comparison, total: Any, idle: pd.DataFrame) -> str:
    """A sync takes little time itself. The GPU idles after it, under whatever the host does next.

    So a place that only one side syncs in explains the change, if the syncs' replayed cost does.
    """
    change_us = idle["change_us"].sum()
    how, lacking = ("new", "base_us") if change_us > 0 else ("removed", "new_us")
    places = idle[idle["cause"].eq("sync") & idle[lacking].eq(0)]["path"].tolist()
    if not places:
        return ""
    base_us = cost_of_syncs_us(comparison.base, total.base_world_size, total.base_problem)
    new_us = cost_of_syncs_us(comparison.new, total.world_size, total.problem)
    is_cause = (new_us - base_us) / change_us > CULPRITS_PART
    return f", due to a {how} sync under {places[0] or 'no range'}" * bool(is_cause)


def _idle_under(idle: pd.DataFrame, sign: float) -> str:
    changes_us = np.sign(sign) * idle.groupby("path")["change_us"].sum()
    paths = changes_us[changes_us > NAMED_PART * changes_us.abs().sum()].nlargest(2).index
    return f", under {' and '.join(path or 'no range' for path in paths)}" * bool(len(paths))


def _most_in(rows: pd.DataFrame) -> str:
    return "".join(f", most in {_row_text(row)}" for row in rows.nlargest(1, "share").itertuples())


def _row_text(row: Any) -> str:
    return row.name + f" ({row.detail})" * bool(row.detail) + f" under {row.path}" * bool(row.path)
