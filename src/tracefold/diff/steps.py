"""Compares the step times of each pair. A step ends with its slowest rank, so that one counts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tracefold.diff.captures import PairedCapture
from tracefold.diff.pairs import Half, Pair
from tracefold.diff.sides import ROLES, STALLS, Side
from tracefold.diff.significance import (
    FEWEST_CAPTURES,
    Sampled,
    by_period,
    noise_of_captures,
    noise_of_slowest,
)
from tracefold.diff.untraced import clocks_of, untraced_samples, without_profiler
from tracefold.results.load import STEPS, TOTALS

OF_TOTAL = ["kernels", "overlap", "space"]
OF_STEP = ["idle", "between", "exposed"]


class _Measured(NamedTuple):
    """A workload in one capture."""

    slowest_rank: int
    time: Sampled
    figures: dict[str, float]


def by_total(*sides: Side) -> bool:
    """Format 1 has no step time, and Total compares only with Total."""
    return any(side.results.manifest.format_version == 1 for side in sides)


def compare_steps(
    captures: Sequence[Sequence[PairedCapture]], pairs: Sequence[Pair]
) -> pd.DataFrame:
    """`captures` has those of each role, the typical one first."""
    columns = ["step_us", "step_std_us", "steps"]
    if by_total(*(capture.side for own in captures for capture in own)):
        columns = ["total_us", "total_std_us", "runs"]
    clocks = (clocks_of(captures, number) for number in range(len(pairs)))
    untraced = [base == new and len(base) == 1 and None not in base for base, new in clocks]
    found: list[dict[int, list[_Measured]]] = [defaultdict(list) for _ in ROLES]
    for by_pair, own in zip(found, captures, strict=True):
        for capture in own:
            for number, measured in _measure(capture, columns, untraced):
                by_pair[number].append(measured)
    lines = (_line(pair, found[0][n], found[1][n]) for n, pair in enumerate(pairs))
    return pd.DataFrame(lines).assign(untraced=untraced)


def _measure(
    capture: PairedCapture, columns: list[str], untraced: Sequence[bool]
) -> Iterator[tuple[int, _Measured]]:
    (time, spread, count), side = columns, capture.side
    halves = {n: without_profiler(side, h) if untraced[n] else h for n, h in capture.halves.items()}
    slowest = [half.totals[half.totals[time].argmax()] for half in halves.values()]
    samples = {}
    if time == "step_us" and side.results.has(STEPS) and slowest:
        samples = side.results.step_times({int(own["rank"]) for own in slowest})
    for (number, half), own in zip(halves.items(), slowest, strict=True):
        each_us = samples.get((half.world_size, own["rank"], half.workload))
        if untraced[number]:
            each_us = untraced_samples(side, half, own["rank"])
        if each_us is not None and not np.allclose(
            [len(each_us), each_us.mean()], [own[count], own[time]]
        ):
            raise side.results.damaged(STEPS, f"its times are not those of {TOTALS}")
        # A few steps can make one rank look steadier than it is.
        if not np.isnan(error_us := own[spread] / np.sqrt(own[count])):
            error_us = max(error_us, np.nanmean(half.totals[spread] / np.sqrt(half.totals[count])))
        each_us = None if each_us is None else each_us[np.newaxis]
        sampled = Sampled(np.array([own[time]]), np.array([error_us]), own[count], each_us)
        yield number, _Measured(own["rank"], sampled, _figures(side, half, own))


def _figures(side: Side, half: Half, slowest: np.void) -> dict[str, float]:
    totals, headline = half.totals, side.headlines[half.place]
    return {
        **{name: totals[name].max() for name in ("step_us", "total_us", *STALLS)},
        **{f"{part}_us": slowest[f"{part}_us"] for part in OF_TOTAL},
        # Ranks pass their waiting around, so these are means over them.
        **{f"{part}_us": totals[f"{part}_us"].mean() for part in (*OF_STEP, "host_transfer")},
        "tokens_per_s": headline.tokens_per_s or np.nan,
        "mfu": headline.mfu or np.nan,
        "peak_memory_bytes": headline.peak_memory_bytes or np.nan,
    }


def _line(pair: Pair, base: list[_Measured], new: list[_Measured]) -> dict[str, object]:
    ranks = len(pair.base.totals), len(pair.new.totals)
    of_steps = noise = noise_of_slowest(by_period(base[0].time), by_period(new[0].time), ranks)
    times_us = [np.column_stack([each.time.mean_us for each in own]) for own in (base, new)]
    if by_captures := len(base) + len(new) >= FEWEST_CAPTURES:
        noise = noise_of_captures(*times_us)
    line = {
        "world_size": pair.new.world_size,
        "problem": pair.new.workload,
        "p_value": noise.p_value[0],
        "margin_us": noise.margin_us[0],
        "paired": of_steps.is_paired[0],
        "slower": bool(times_us[1].mean() > times_us[0].mean()),
        "slowest_rank": new[0].slowest_rank,
        "base_world_size": pair.base.world_size,
        "base_problem": pair.base.workload,
        "alike": pair.alike,
    }
    for role, own, own_us, count in zip(ROLES, (base, new), times_us, ranks, strict=True):
        std_us = own[0].time.error_us[0] * np.sqrt(own[0].time.samples)
        if by_captures:
            std_us = own_us.std(ddof=1) if own[1:] else np.nan
        line |= {
            f"{role}_us": own_us.mean(),
            f"{role}_std_us": std_us,
            f"{role}_runs": own[0].time.samples,
            f"{role}_ranks": count,
            f"{role}_captures": len(own),
            **{f"{role}_{n}": sum(m.figures[n] for m in own) / len(own) for n in own[0].figures},
        }
    for part in (*OF_TOTAL, *OF_STEP):
        line[f"{part}_change_us"] = line[f"new_{part}_us"] - line[f"base_{part}_us"]
    return line
