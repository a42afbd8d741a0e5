"""Finds the ranks that hold the others up, and does not take noise for one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tracefold.columns import Array
from tracefold.merge.collectives import RankSplit
from tracefold.merge.groups import Group, RowKey

# Healthy GPUs of one model differ by a few percent.
MIN_EXCESS = 0.05
# With too few runs to know the noise, only a gross excess counts.
MIN_RUNS, MIN_EXCESS_OF_FEW_RUNS = 3, 0.25
# The chance that noise names any of a group's ranks.
FALSE_ALARM = 0.001
# In a group this large, a straggler must also stand out from the ranks' own scatter.
MANY_RANKS, MIN_DEVIATIONS = 8, 4
# A rank that waits for much of the time that it costs others was itself held up.
MAX_OWN_WAIT = 0.25
# Trimmed means see past an outlier; plain ones find a rank that is slow only now and then.
TRIMS = (0.2, 0.0)


@dataclass(frozen=True)
class Straggler:
    rank: int
    cause: str  # "compute", or "late" for a rank that computes no longer but arrives last
    excess_us: float  # per run
    baseline_us: float  # the other ranks' compute, or for a late rank their Total
    rows: list[tuple[RowKey, float]]  # those that explain it, with their excess where known


def find_stragglers(
    group: Group, runs: Mapping[int, Array], splits: Mapping[int, RankSplit]
) -> list[Straggler]:
    """`runs` and `splits` are by rank."""
    ranks = group.ranks.tolist()
    if len(ranks) < 2:
        return []
    compute = [runs[rank]["kernels_us"] - runs[rank]["communication_us"] for rank in ranks]
    found = {
        index: Straggler(ranks[index], "compute", excess_us, usual_us, _explain(group, index))
        for index, excess_us, usual_us in _standing_out(compute, compute)
    }
    leads = [splits[rank].lead_us for rank in ranks]
    for index, _, total_us in _standing_out(leads, [runs[rank]["total_us"] for rank in ranks]):
        split = splits[ranks[index]]
        lead_us = float(split.lead_us.mean())
        is_awaited = lead_us > max(MIN_EXCESS * total_us, split.wait_us.mean() / MAX_OWN_WAIT)
        if is_awaited and split.awaited_at and len(split.lead_us) >= MIN_RUNS:
            rows = [(split.awaited_at, np.nan)]
            found.setdefault(index, Straggler(ranks[index], "late", lead_us, total_us, rows))
    return [found[index] for index in sorted(found)]


def median_of_others(values: Array) -> Array:
    """For each value, the median of all the rest."""
    order = np.argsort(values, kind="stable")
    position, rest = np.argsort(order), len(values) - 1
    middles = [
        values[order[middle + (position <= middle)]] for middle in ((rest - 1) // 2, rest // 2)
    ]
    return (middles[0] + middles[1]) / 2


def _standing_out(
    samples: Sequence[Array], scales: Sequence[Array]
) -> Iterator[tuple[int, float, float]]:
    """The ranks whose per-run times exceed the others' beyond doubt, and by enough of the others'
    scale. Yields the index, the excess and that scale, once for each trim that shows it."""
    from scipy.special import stdtr  # slow to import, and a single rank never needs it

    few_runs = np.array([len(sample) < MIN_RUNS for sample in samples])
    for trim in TRIMS:
        mean, variance, freedom = np.array([_trimmed_mean(sample, trim) for sample in samples]).T
        scale = median_of_others(np.array([_trimmed_mean(own, trim)[0] for own in scales]))
        excess = mean - median_of_others(mean)
        usual = median_of_others(variance)
        error = np.sqrt(np.maximum(variance, usual) + usual)
        with np.errstate(divide="ignore", invalid="ignore"):
            chance = stdtr(np.maximum(2 * freedom, 1), -excess / error) * len(samples) * len(TRIMS)
        beyond_noise = np.where(
            few_runs, excess > MIN_EXCESS_OF_FEW_RUNS * scale, chance < FALSE_ALARM
        )
        if len(samples) >= MANY_RANKS:
            scatter = 1.4826 * np.median(np.abs(mean - np.median(mean)))  # a normal's sigma
            beyond_noise &= excess > MIN_DEVIATIONS * scatter
        for index in np.flatnonzero(beyond_noise & (excess > MIN_EXCESS * scale)).tolist():
            yield index, float(excess[index]), float(scale[index])


def _trimmed_mean(sample: Array, trim: float) -> tuple[float, float, int]:
    """The mean, its variance and its degrees of freedom, as in Yuen's test."""
    ordered, cut = np.sort(sample), int(trim * len(sample))
    kept = ordered[cut : len(sample) - cut]
    squares = ordered.clip(kept[0], kept[-1]).var() * len(sample)
    return kept.mean(), squares / max(len(kept) * (len(kept) - 1), 1), len(kept) - 1


def _explain(group: Group, index: int) -> list[tuple[RowKey, float]]:
    """The three rows at most, repeats together, that hold most of the rank's excess."""
    usual_us = group.mean_us[1 - index] if len(group.ranks) == 2 else group.median_us
    excess = group.mean_us[index] - usual_us
    by_row: dict[RowKey, float] = defaultdict(float)
    for row, time_us in zip(group.rows, excess.tolist(), strict=True):
        if row.family != "communication":
            by_row[row] += time_us
    first, *others = sorted(by_row.items(), key=lambda item: -item[1])[:3]
    return [first, *(item for item in others if item[1] > 0.1 * first[1])]
