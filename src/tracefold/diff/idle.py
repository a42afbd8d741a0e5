"""The change in idle time, by cause and path."""

import math
import re
from collections.abc import Sequence
from functools import partial

import pandas as pd

from tracefold.diff.pairs import Half, Pair
from tracefold.diff.sides import Side
from tracefold.job.breakdown import IDLE_CAUSES

IDLE, FIXES = "idle.csv", "opportunities.csv"
COLUMNS = ["world_size", "problem", "cause", "path", "base_us", "new_us", "change_us"]
LAYER_NUMBER = re.compile(r"(?<![^\W_])\d+(?![^\W_])")
CAUSES = {cause.name.lower(): text for cause, text in IDLE_CAUSES.items()}
# Of the step.
NOTABLE_SHARE = 0.005


def compare_idle(base: Side, new: Side, pairs: Sequence[Pair]) -> pd.DataFrame:
    """Means over the ranks, the largest change first. Empty if a side has no idle.csv."""
    if not (base.results.has(IDLE) and new.results.has(IDLE)):
        return pd.DataFrame(columns=COLUMNS).astype(dict.fromkeys(COLUMNS[4:], float))
    both = {
        "base_us": _means(base, [pair.base for pair in pairs]),
        "new_us": _means(new, [pair.new for pair in pairs]),
    }
    table = pd.DataFrame(both).fillna(0).reset_index()
    places = [(pair.new.world_size, pair.new.workload) for pair in pairs]
    table = table.join(pd.DataFrame(places, columns=COLUMNS[:2]), on="pair")
    table["change_us"] = table["new_us"] - table["base_us"]
    return table.sort_values("change_us", key=abs, ascending=False, kind="stable")[COLUMNS]


def notable_idle(idle: pd.DataFrame, totals: pd.DataFrame) -> pd.DataFrame:
    """Where the step changed. Idle time has no samples of its own to test."""
    changed = totals[totals["verdict"] != "within spread"][["world_size", "problem", "base_us"]]
    table = idle.merge(changed.rename(columns={"base_us": "step_us"}))
    return table[table["change_us"].abs() > NOTABLE_SHARE * table["step_us"]]


def cost_of_syncs_us(side: Side, world_size: int, title: str) -> float:
    """What the replay gains without them: 0 if it is little, NaN if the fixes were not kept."""
    if not side.results.has(FIXES):
        return math.nan
    fixes = side.results.table(FIXES).fillna({"problem": ""})
    is_own = fixes["world_size"].eq(world_size) & fixes["problem"].eq(title)
    return float(max(fixes["gain_us"][is_own & fixes["kind"].eq("sync")], default=0))


def _means(side: Side, halves: Sequence[Half]) -> pd.Series:
    """By the half's number, cause and path."""
    compared = pd.DataFrame(
        [
            (pair, half.world_size, half.workload, rank)
            for pair, half in enumerate(halves)
            for rank in half.totals["rank"].tolist()
        ],
        columns=["pair", "world_size", "problem", "rank"],
    )
    table = side.results.table(IDLE).fillna({"problem": "", "path": ""})
    path = table["path"].astype("category").map(partial(LAYER_NUMBER.sub, "*")).astype(str)
    table = table.assign(path=path).merge(compared)
    sums_us = table.groupby(["pair", "cause", "path"])["idle_us"].sum().astype(float)
    return sums_us / compared["pair"].value_counts()[sums_us.index.get_level_values(0)].to_numpy()
