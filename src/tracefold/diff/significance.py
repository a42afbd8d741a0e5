"""Whether a change lies beyond noise.

The samples are steps or captures, never ranks: those wait for each other, and vary together.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtrc, stdtr, stdtrit

from tracefold.core.columns import Array

FALSE_ALARMS = 0.01
"""The chance that a table without any true change shows a significant one."""

# GPU timestamps advance by 32 ns or more, so steps that agree exactly prove no less spread.
TICK_US = 0.032

# A kernel's time can shift by this much for many steps, with no change to the program. More steps
# do not average that out, so only what goes beyond it is tested.
LEAST_CHANGE_US = 0.3

LONGEST_PERIOD, FEWEST_PERIODS, BY_CHANCE = 16, 4, 1e-5

FEWEST_CAPTURES = 4
"""Of both sides together. With three, only a change of 78 times their spread would count."""


@dataclass(frozen=True)
class Sampled:
    """Some quantities of one side."""

    mean_us: Array
    error_us: Array  # the standard error
    samples: int
    each_us: Array | None = None  # quantity by sample, where the results have them
    independent: Array | None = None  # per quantity, if the error is of fewer than all samples


@dataclass(frozen=True)
class Noise:
    """Of the change in some quantities. NaN with a single step."""

    p_value: Array
    margin_us: Array  # the true change is within this of the measured one, but for FALSE_ALARMS
    is_paired: Array


def noise_of(base: Sampled, new: Sampled, allowance_us: Array | float = LEAST_CHANGE_US) -> Noise:
    """A t-test of what the change exceeds the allowance by.

    Whether equally many steps correspond, as when both sides replay the same requests, only their
    times can tell. So they are tested both apart and in pairs, each at half of the false alarms.
    """
    if min(base.samples, new.samples) < 2:
        unknown = np.full(len(base.mean_us), np.nan)
        return Noise(unknown, unknown, np.zeros(len(unknown), bool))
    tests = [_apart(base, new)]
    if base.each_us is not None and new.each_us is not None and base.samples == new.samples:
        tests.append(_in_pairs(base.each_us, new.each_us))
    error_us, freedom = np.array(tests).swapaxes(0, 1)
    beyond_us = np.maximum(np.abs(new.mean_us - base.mean_us) - allowance_us, 0)
    p_values = 2 * len(tests) * stdtr(freedom, -beyond_us / error_us)
    margins_us = error_us * stdtrit(freedom, 1 - FALSE_ALARMS / 2 / len(tests))
    return Noise(p_values.min(0).clip(max=1), margins_us.min(0), margins_us.argmin(0) == 1)


def _apart(base: Sampled, new: Sampled) -> tuple[Array, Array]:
    """The error of the change and its degrees of freedom, after Welch."""
    a, b = (np.maximum(side.error_us**2, TICK_US**2 / side.samples) for side in (base, new))
    m, n = (side.samples if side.independent is None else side.independent for side in (base, new))
    return np.sqrt(a + b), (a + b) ** 2 / (a**2 / (m - 1) + b**2 / (n - 1))


def _in_pairs(base_us: Array, new_us: Array) -> tuple[Array, Array]:
    """A change may add the same time to every step, or stretch each by the same factor."""
    before, after = (side.mean(axis=1, keepdims=True).clip(TICK_US) for side in (base_us, new_us))
    stretched = (new_us / after - base_us / before) * np.maximum(before, after)
    spread_us = np.minimum(*(each.std(axis=1, ddof=1) for each in (new_us - base_us, stretched)))
    pairs = base_us.shape[1]
    return np.maximum(spread_us, TICK_US) / np.sqrt(pairs), np.full(len(spread_us), pairs - 1)


def by_period(side: Sampled) -> Sampled:
    """Steps that take turns, as when a loader's workers deliver together, are no noise.

    Where an F-test leaves no doubt of a period, the samples are whole periods.
    """
    if side.each_us is None:
        return side
    each_us, error_us = side.each_us, side.error_us
    independent, best = np.full(len(each_us), side.samples), np.full(len(each_us), BY_CHANCE)
    for period in range(2, min(LONGEST_PERIOD, side.samples // FEWEST_PERIODS) + 1):
        count = side.samples // period
        whole_us = each_us[:, : count * period].reshape(len(each_us), count, period)
        between = count * whole_us.mean(axis=1).var(axis=1, ddof=1)
        within = whole_us.var(axis=1, ddof=1).mean(axis=1).clip(TICK_US**2)
        p_value = fdtrc(period - 1, period * (count - 1), between / within)
        means_us, is_best = whole_us.mean(axis=2), p_value < best
        # The mean is over all steps, and a broken period tilts it.
        own_us = means_us.std(axis=1, ddof=1) / np.sqrt(count)
        own_us += np.abs(means_us.mean(axis=1) - each_us.mean(axis=1))
        error_us = np.where(is_best, own_us, error_us)
        independent[is_best], best[is_best] = count, p_value[is_best]
    return replace(side, error_us=error_us, independent=independent)


def noise_of_slowest(base: Sampled, new: Sampled, ranks: tuple[int, int]) -> Noise:
    """Noise alone lifts the largest of many means, and by more on the noisier side."""
    before, after = (
        side.error_us * np.sqrt(2 * np.log(count))
        for side, count in zip((base, new), ranks, strict=True)
    )
    lift_us = np.maximum(np.sign(new.mean_us - base.mean_us) * (after - before), 0)
    return noise_of(base, new, LEAST_CHANGE_US + lift_us)


def noise_of_captures(base_us: Array, new_us: Array) -> Noise:
    """Student's t-test on quantity by capture. Unchanged code spreads alike on both sides."""
    counts = base_us.shape[1], new_us.shape[1]
    freedom = sum(counts) - 2
    variance = (base_us.var(axis=1) * counts[0] + new_us.var(axis=1) * counts[1]) / freedom
    error_us = np.sqrt(np.maximum(variance, TICK_US**2) * (1 / counts[0] + 1 / counts[1]))
    beyond_us = np.maximum(np.abs(new_us.mean(axis=1) - base_us.mean(axis=1)) - LEAST_CHANGE_US, 0)
    margin_us = error_us * stdtrit(freedom, 1 - FALSE_ALARMS / 2)
    return Noise(2 * stdtr(freedom, -beyond_us / error_us), margin_us, np.zeros(len(base_us), bool))


def holm(p: Array) -> Array:
    """P-values adjusted for their number, whatever their dependence. NaN stays, and is no test."""
    order = np.argsort(p, kind="stable")[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
