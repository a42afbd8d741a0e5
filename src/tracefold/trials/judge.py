"""A trial's step time, the noise in it, and the drift of its losses."""

import math
from collections.abc import Sequence

import numpy as np

from tracefold.core.columns import Array
from tracefold.rank.stalls import without_lone_stalls
from tracefold.trials.records import Measurement

# CUDA graphs warm up, record and then replay, and DDP makes its buckets again in its second step.
WARMUP_STEPS, WARMUP_SHARE, FEWEST_TIMED = 4, 0.25, 3
# A loss that nears 0 is held against this share of the mean one, and not against itself.
LEAST_LOSS = 0.1
PARTS = 4


def is_settled(measured: Measurement, steps: int) -> bool:
    return steps - measured.batches_ahead - 1 >= max(FEWEST_TIMED, measured.loader_workers)


def warmup_steps(steps: int) -> int:
    return max(WARMUP_STEPS, int(WARMUP_SHARE * steps))


def timed_us(measured: Measurement, steps: int) -> Array:
    """The steady ones of the first `steps`. They end at the same step in every trial."""
    first, workers = warmup_steps(steps), measured.loader_workers
    if workers and is_settled(measured, steps):
        # Workers fill their queue during the warm-up, and then deliver in rounds.
        first = max(first, measured.batches_ahead + 1)
        first += (steps - first) % workers if steps - first >= workers else 0
    return np.array(measured.steps_us[max(1, min(first, steps - FEWEST_TIMED)) : steps])


def steady_us(measured: Measurement, steps: int) -> Array:
    each_us = timed_us(measured, steps)
    # The wait for a round of batches is no stall, though a short trial has only one.
    is_short = len(each_us) < 3 * measured.loader_workers
    return each_us if is_short else without_lone_stalls({0: each_us})[0]


def standard_error_us(one: Measurement, other: Measurement, steps: int) -> float:
    """Of the difference of their means. What both do in the same step, as logging, is no noise."""
    ones, others = (timed_us(each, steps) for each in (one, other))
    count = min(len(ones), len(others))
    ones, others = ones[-count:], others[-count:]
    rest_us = ones - others * np.median(ones) / np.median(others)
    # By the median deviation, which a stall does not move. The factor makes it a standard one.
    return float(1.4826 * np.median(abs(rest_us - np.median(rest_us))) / math.sqrt(count))


Losses = Sequence[Sequence[float | None]]


def drift(losses: Losses, reference: Losses, passes: int = 1) -> float | None:
    """The mean relative difference. It is infinite where only `losses` is.

    Losses are compared by their level in each quarter of the run: unstable training, as of a GAN,
    soon has its swings in other steps. Each of a step's `passes` has its own level.
    Outputs are compared value by value.
    """
    pairs = [
        (np.array(own, float), np.array(others, float))
        for own, others in zip(losses, reference, strict=False)
        if len(own) == len(others)
    ]
    sizes = np.array([np.nansum(abs(others)) for _, others in pairs])
    if not sizes.any():
        return None
    if any((np.isnan(own) & ~np.isnan(others)).any() for own, others in pairs):
        return math.inf
    gaps = np.array([np.nansum(abs(own - others)) for own, others in pairs])
    if all(len(own) == 1 for own, _ in pairs):
        at = np.arange(len(pairs))
        _, part = np.unique(at * PARTS // len(pairs) * passes + at % passes, return_inverse=True)
        signed = np.nan_to_num([own[0] - others[0] for own, others in pairs])
        gaps, sizes = abs(np.bincount(part, signed)), np.bincount(part, sizes)
    return float(np.mean(gaps / np.maximum(sizes, LEAST_LOSS * sizes.mean())))


def finite(value: float | None) -> float:
    return value if value is not None and math.isfinite(value) else 0
