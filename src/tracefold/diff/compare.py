"""From two sides to the tables of their changes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, product

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from tracefold.core.columns import Array
from tracefold.core.dtypes import SIXTEEN_BIT
from tracefold.core.findings import Finding, in_order, path_text
from tracefold.diff.captures import PairedCapture, match_captures, typical_first
from tracefold.diff.findings import side_notes, table_notes
from tracefold.diff.idle import compare_idle
from tracefold.diff.machine import machine_us
from tracefold.diff.pairs import Pair, nothing_in_common, pair_workloads
from tracefold.diff.ranks import RankReader
from tracefold.diff.rows import Row, align_rows, status_of
from tracefold.diff.sides import ROLES, STALLS, Side, require_same_module
from tracefold.diff.significance import (
    FALSE_ALARMS,
    FEWEST_CAPTURES,
    holm,
    noise_of_captures,
    noise_of_slowest,
)
from tracefold.diff.steps import OF_STEP, OF_TOTAL, by_total, compare_steps
from tracefold.diff.times import Times, p_values
from tracefold.diff.untraced import traced_notes
from tracefold.efficiency.operators.kernel_names import evidence_of
from tracefold.traces.model import MEMSET

MOST_NAMED = 2  # kernels of one side of a line
Timed = list[tuple[Row, float]]

CHANGE = ["base_us", "new_us", "change_us", "significant", "change_percent", "verdict", "p_value"]
SLOWEST = ["base_max_us", "new_max_us", "slowest_rank", "communicates"]
DTYPES = ["base_dtype", "new_dtype"]
KERNEL_DETAILS = ["status", "base_kernel", "family", "base_name", "new_name", "label", *DTYPES]
TOTAL_DETAILS = [
    *(f"{side}_{column}" for column in ("std_us", "runs", "ranks") for side in ROLES),
    *(f"{part}_change_us" for part in OF_TOTAL),
    *("compute_change_us", "compute_verdict"),
    *("slowest_rank", "base_world_size", "base_problem", "alike"),
    *(f"{side}_{time}_us" for time in ("step", "total", "idle", "exposed") for side in ROLES),
    *(f"{part}_change_us" for part in OF_STEP),
    *("margin_us", "paired", "base_host_transfer_us", "new_host_transfer_us"),
    *(f"{side}_{name}" for name in STALLS for side in ROLES),
    *("untraced", "machine_us", "compute_margin_us", "compute_paired"),
    *(f"{s}_{name}" for name in ("compute_us", "captures", "tokens_per_s", "mfu") for s in ROLES),
    *(f"{side}_peak_memory_bytes" for side in ROLES),
]
OF_COMPUTE = {"base_us": "base_compute_us", "new_us": "new_compute_us"} | {
    name: f"compute_{name}" for name in ("change_us", "verdict", "margin_us", "paired")
}
"""By a column of `totals`, the one that says the same of kernel time."""
COLUMNS = {
    "totals": ["world_size", "problem", *CHANGE, *TOTAL_DETAILS],
    "kernels": ["world_size", "problem", "path", "kernel", *CHANGE, *SLOWEST, *KERNEL_DETAILS],
    "ranges": ["world_size", "problem", "path", *CHANGE, *SLOWEST],
    "families": ["world_size", "problem", "family", *CHANGE, *SLOWEST, *DTYPES],
}


@dataclass(frozen=True)
class Comparison:
    """Each table has the COLUMNS of its name. `base` and `new` are the typical captures."""

    base: Side
    new: Side
    totals: pd.DataFrame
    kernels: pd.DataFrame
    ranges: pd.DataFrame
    families: pd.DataFrame
    idle: pd.DataFrame
    notes: list[Finding]
    is_by_total: bool

    @property
    def is_by_captures(self) -> bool:
        """Whether the noise in `totals` is that between captures, and not between steps."""
        return bool(self.totals[["base_captures", "new_captures"]].gt(1).any(axis=None))

    @property
    def measure(self) -> str:
        """What `totals` compares."""
        if self.is_by_total:
            return "Total"
        return "Untraced step time" if self.totals["untraced"].all() else "Step time"


@dataclass(frozen=True)
class _Sums:
    """What is compared for one pair: lines, ranges, families and all compute, as sums of rows."""

    labels: list[dict[str, str | None]]
    communicates: Array
    base: csr_array
    new: csr_array


def compare(base_captures: Sequence[Side], new_captures: Sequence[Side]) -> Comparison:
    sides = [typical_first(base_captures, "base"), typical_first(new_captures, "new")]
    base, new = sides[0][0], sides[1][0]
    settings = [side.results.manifest.settings for side in (base, new)]
    require_same_module(base.name, settings[0], new.name, settings[1])
    pairs, notes = pair_workloads(base, new)
    before = RankReader(base.results, [pair.base for pair in pairs])
    after = RankReader(new.results, [pair.new for pair in pairs])
    sums = list(map(_sums, before.tables(), after.tables(), before.table_us, after.table_us))
    for pair, own in zip(pairs, sums, strict=True):
        if pair.guessed and not any(label.get("status") == "same" for label in own.labels):
            raise nothing_in_common(base, new)

    times = before.times([own.base for own in sums]), after.times([own.new for own in sums])
    labels = [label for own in sums for label in own.labels]
    figures = list(map(_changes, pairs, sums, *times))
    changes = pd.DataFrame(
        labels, columns=["table", "path", "kernel", *KERNEL_DETAILS], dtype=object
    ).assign(**{name: np.concatenate([own[name] for own in figures]) for name in figures[0]})
    tables = {
        name: _judged(changes[changes["table"] == name])
        for name in ("kernels", "ranges", "families")
    }
    captures, doubts = match_captures(sides[0], sides[1], pairs)
    compute = _compute(changes[changes["table"] == "compute"].reset_index(), times, captures)
    totals, idle = _judged(compare_steps(captures, pairs)), compare_idle(base, new, pairs)
    tables["totals"] = totals.join(compute).assign(
        machine_us=machine_us(totals, idle, tables["kernels"])
    )
    tables = {name: table[COLUMNS[name]] for name, table in tables.items()}
    turns = [*product(sides[0], [new]), *product([base], sides[1][1:])]
    notes += doubts + [note for both in turns for note in side_notes(*both)]
    notes += [
        *table_notes(new, tables["totals"], tables["kernels"]),
        *traced_notes(captures, pairs),
    ]
    is_by_total = by_total(*(capture.side for own in captures for capture in own))
    notes = in_order(dict.fromkeys(notes))
    return Comparison(base, new, idle=idle, notes=notes, is_by_total=is_by_total, **tables)


def _compute(
    typical: pd.DataFrame,
    times: Sequence[Sequence[Times]],
    captures: Sequence[Sequence[PairedCapture]],
) -> pd.DataFrame:
    """Per pair, all kernels but communication, on the rank that has most of them."""
    others = [[_compute_us(capture) for capture in own[1:]] for own in captures]
    lines = []
    for number, (base, new) in enumerate(zip(*times, strict=True)):
        line = typical.loc[number, ["p_value", "slower"]].to_dict()
        noise = noise_of_slowest(base.measured()[1], new.measured()[1], (base.ranks, new.ranks))
        line["paired"] = noise.is_paired[-1]
        before, after = (
            np.array([[own.max_us[-1], *(each[number] for each in rest if number in each)]])
            for own, rest in zip((base, new), others, strict=True)
        )
        if before.size + after.size >= FEWEST_CAPTURES:
            noise = noise_of_captures(before, after)
            line |= {"p_value": noise.p_value[0], "slower": after.mean() > before.mean()}
        line |= {"base_us": before.mean(), "new_us": after.mean(), "margin_us": noise.margin_us[-1]}
        lines.append(line)
    return _judged(pd.DataFrame(lines)).rename(columns=OF_COMPUTE)[list(OF_COMPUTE.values())]


def _compute_us(capture: PairedCapture) -> dict[int, float]:
    reader = RankReader(capture.side.results, list(capture.halves.values()))
    sums = [csr_array(1 - _communicates(rows)[np.newaxis]) for rows in reader.tables()]
    return {n: own.max_us[0] for n, own in zip(capture.halves, reader.times(sums), strict=True)}


def _sums(base: Sequence[Row], new: Sequence[Row], base_us: Array, new_us: Array) -> _Sums:
    times_us = base_us.tolist(), new_us.tolist()
    lines = align_rows(base, new, *times_us)

    def timed(indices: Sequence[Sequence[int]]) -> list[Timed]:
        sides = zip((base, new), times_us, indices, strict=True)
        return [[(rows[i], own_us[i]) for i in own] for rows, own_us, own in sides]

    labels = []
    ranges: dict[tuple[str, ...], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    families: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for line in lines:
        labels.append(_label(*timed(line)))
        for side, rows in enumerate((base, new)):
            for index in line[side]:
                families[rows[index].family][side].append(index)
                for depth in range(len(rows[index].path)):
                    ranges[rows[index].path[: depth + 1]][side].append(index)
    seen = {path: position for position, path in enumerate(ranges)}
    paths = sorted(ranges, key=lambda path: [seen[path[: d + 1]] for d in range(len(path))])
    labels += [{"table": "ranges", "path": path_text(path)} for path in paths]
    labels += [
        {"table": "families", "family": family} | _dtypes(*timed(own))
        for family, own in families.items()
    ]
    labels.append({"table": "compute"})
    compute = [np.flatnonzero(_communicates(rows) == 0).tolist() for rows in (base, new)]
    members: list[Sequence[Sequence[int]]] = [*lines, *(ranges[path] for path in paths)]
    members += [*families.values(), compute]
    before = _matrix([own[0] for own in members], len(base))
    after = _matrix([own[1] for own in members], len(new))
    communicates = before @ _communicates(base) + after @ _communicates(new) > 0
    return _Sums(labels, communicates, before, after)


def _communicates(rows: Sequence[Row]) -> Array:
    return np.array([row.family == "communication" for row in rows], float)


def _dtypes(*sides: Timed) -> dict[str, str | None]:
    """The one in which each side spends most time, as far as the kernels' names tell."""
    dtypes = {}
    for column, side in zip(DTYPES, sides, strict=True):
        times_us: dict[str | None, float] = defaultdict(float)
        for row, time_us in side:
            times_us[_dtype_of(row.name)] += time_us
        dtypes[column] = max(times_us, key=times_us.__getitem__, default=None)
    return dtypes


@lru_cache(maxsize=4096)
def _dtype_of(name: str) -> str | None:
    dtype = evidence_of(name).dtype
    return None if dtype == SIXTEEN_BIT else dtype


def _brief(side: Timed) -> str:
    if len(side) <= MOST_NAMED:
        return " + ".join(row.kernel for row, _ in side)
    return f"{max(side, key=lambda each: each[1])[0].kernel} and {len(side) - 1} more"


def _label(*sides: Timed) -> dict[str, str | None]:
    """A Memset that comes or goes with a kernel counts in its time, and changes no name."""

    def joined(texts: Iterable[str]) -> str | None:
        return " + ".join(texts) or None

    sides = tuple([each for each in own if each[0].kernel != MEMSET] or own for own in sides)
    before, after = ([row for row, _ in own] for own in sides)
    shown = after or before
    names = [joined(row.name for row in rows) for rows in (before, after)]
    return {
        "table": "kernels",
        "path": path_text(shown[0].path),
        "kernel": joined(row.kernel for row in shown),
        "status": status_of(before, after),
        "base_kernel": joined(row.kernel for row in before),
        "family": joined(dict.fromkeys(row.family for row in shown)),
        "base_name": None if names[0] == names[1] else names[0],
        "new_name": None if names[0] == names[1] else names[1],
        "label": " → ".join(dict.fromkeys(_brief(own) for own in sides if own)),
    } | _dtypes(*sides)


def _matrix(members: Sequence[Sequence[int]], rows: int) -> csr_array:
    ends = np.cumsum([0, *map(len, members)])
    columns = np.fromiter(chain.from_iterable(members), np.int64)
    return csr_array((np.ones(len(columns)), columns, ends), shape=(len(members), rows))


def _changes(pair: Pair, sums: _Sums, base: Times, new: Times) -> dict[str, Array]:
    of_mean, of_max = p_values(base, new)
    # Ranks pass their waiting around, so a collective's slowest rank says little about it.
    of_max = np.where(sums.communicates, of_mean, of_max)
    max_change_us = new.max_us - base.max_us
    return {
        "communicates": sums.communicates,
        "world_size": np.full(len(of_mean), pair.new.world_size),
        "problem": np.full(len(of_mean), pair.new.workload, object),
        "base_us": base.mean_us,
        "new_us": new.mean_us,
        "base_max_us": base.max_us,
        "new_max_us": new.max_us,
        "slowest_rank": np.where(max_change_us < 0, base.slowest_rank, new.slowest_rank),
        "p_value": np.minimum(of_mean, of_max),
        "slower": np.where(of_max < of_mean, max_change_us, new.mean_us - base.mean_us) > 0,
    }


def _judged(table: pd.DataFrame) -> pd.DataFrame:
    return with_verdicts(table.assign(p_value=holm(table["p_value"].to_numpy(float))))


def with_verdicts(table: pd.DataFrame) -> pd.DataFrame:
    p = table["p_value"].to_numpy(float)
    unknown, significant = np.isnan(p), p < FALSE_ALARMS
    change_us = table["new_us"] - table["base_us"]
    return table.assign(
        change_us=change_us,
        change_percent=100 * change_us / table["base_us"].where(table["base_us"] > 0),
        significant=pd.arrays.BooleanArray(significant, unknown),
        verdict=np.select(
            [unknown, ~significant, table["slower"].to_numpy(bool)],
            ["unknown", "within spread", "slower"],
            "faster",
        ),
    ).reset_index(drop=True)
