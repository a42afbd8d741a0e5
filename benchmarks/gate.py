"""Simulates the gate on synthetic step times, and prints the tables of docs/diff.md."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd

from tracefold.core.columns import Array
from tracefold.diff.compare import with_verdicts
from tracefold.diff.gate import outcomes_of
from tracefold.diff.significance import (
    Noise,
    Sampled,
    by_period,
    noise_of_captures,
    noise_of_slowest,
)
from tracefold.rank.stalls import ALIKE, STALL

LIMIT_PERCENT, STEP_US, TRIALS = 2, 40_000, 20_000
STEPS = (5, 10, 50)

# Each gives the step times of both sides, by side, trial and step.
Steps = Callable[[np.random.Generator, int, int], Array]


def steady(random: np.random.Generator, trials: int, steps: int) -> Array:
    return STEP_US * random.normal(1, 0.01, (2, trials, steps))


def heavy_tailed(random: np.random.Generator, trials: int, steps: int) -> Array:
    """One step in ten is held up, by a median of 12% of a step and with no finite variance."""
    shape = (2, trials, steps)
    delays = (random.random(shape) < 0.1) * 0.2 * random.pareto(1.5, shape)
    return steady(random, trials, steps) + STEP_US * delays


def stalling(random: np.random.Generator, trials: int, steps: int, side: int, every: int) -> Array:
    """One step in `every` of one side takes 4 to 20 times as long. With 0, a single step does."""
    times_us, every = steady(random, trials, steps), every or steps
    stalls = np.arange(steps) % every == random.integers(every, size=(trials, 1))
    times_us[side] *= np.where(stalls, random.uniform(4, 20, (trials, steps)), 1)
    return times_us


def uneven_replayed(random: np.random.Generator, trials: int, steps: int) -> Array:
    return steady(random, trials, steps) * random.lognormal(0, 0.8, (trials, steps))


def uneven_fresh(random: np.random.Generator, trials: int, steps: int) -> Array:
    return steady(random, trials, steps) * random.lognormal(0, 0.8, (2, trials, steps))


KINDS: dict[str, Steps] = {
    "steady": steady,
    "heavy-tailed": heavy_tailed,
    "one stall in base": partial(stalling, side=0, every=0),
    "one stall in new": partial(stalling, side=1, every=0),
    "uneven, the same requests": uneven_replayed,
    "uneven, other requests": uneven_fresh,
}


# Their long steps do more work. In all others the GPU waits.
WORKING = (uneven_replayed, uneven_fresh)
RECURRING = ((10, 5), (50, 25), (50, 5))  # the steps, and one in how many of them stalls

# Each gives factors on whole captures.
Noises = Callable[[np.random.Generator, tuple[int, ...]], Array]
CAPTURES = 3
NOISES: dict[str, Noises] = {
    "by 1%": lambda random, shape: random.lognormal(0, 0.01, shape),
    "by 3%": lambda random, shape: random.lognormal(0, 0.03, shape),
    "by 10%": lambda random, shape: random.lognormal(0, 0.1, shape),
    "by 1%, and one in five is up to 30% slower": lambda random, shape: (
        random.lognormal(0, 0.01, shape)
        + (random.random(shape) < 0.2) * random.uniform(0, 0.3, shape)
    ),
    "by 1%, and half run on a node 15% slower": lambda random, shape: (
        random.lognormal(0, 0.01, shape) * random.choice([1, 1.15], shape)
    ),
}


def is_kept(times_us: Array) -> Array:
    """The rule of `tracefold.rank.stalls` for many trials at once, where stalls have one cause."""
    usual_us = np.median(times_us, axis=1, keepdims=True)
    second_us, longest_us = np.split(np.sort(times_us)[:, -2:], 2, axis=1)
    recurs = (second_us > STALL * usual_us) | (
        ALIKE * (second_us - usual_us) >= longest_us - usual_us
    )
    return (times_us <= STALL * usual_us) | recurs


def outcomes(kind: Steps, base_us: Array, new_us: Array) -> Array:
    """Per trial: "passed", "failed", or why it cannot be judged."""
    kept = np.array([is_kept(base_us), is_kept(new_us)]) | (kind in WORKING)
    counts, found = kept.sum(axis=2).T, np.empty(len(base_us), object)
    for count in np.unique(counts, axis=0):
        own = (counts == count).all(axis=1)
        sides = zip((base_us[own], new_us[own]), kept[:, own], count, strict=True)
        found[own] = _judged(*(times_us[chosen].reshape(-1, n) for times_us, chosen, n in sides))
    return found


def _judged(base_us: Array, new_us: Array) -> Array:
    base, new = (
        Sampled(side.mean(1), side.std(1, ddof=1) / np.sqrt(steps), steps, side)
        for side, steps in ((base_us, base_us.shape[1]), (new_us, new_us.shape[1]))
    )
    noise = noise_of_slowest(by_period(base), by_period(new), (1, 1))
    return _outcomes(base.mean_us, new.mean_us, noise)


def _outcomes(base_us: Array, new_us: Array, noise: Noise) -> Array:
    trials = {"base_us": base_us, "new_us": new_us, "slower": new_us > base_us}
    table = pd.DataFrame(trials | {"p_value": noise.p_value, "margin_us": noise.margin_us})
    table = table.assign(paired=noise.is_paired, machine_us=0.0)
    return outcomes_of(with_verdicts(table), LIMIT_PERCENT, [False] * len(table))


def captures(noise: Noises, trials: int, count: int) -> Array:
    """Mean step times by side, trial and capture. Each capture has ten steady steps."""
    random = np.random.default_rng(count)
    means_us = steady(random, trials * count, 10).mean(axis=2).reshape(2, trials, count)
    return means_us * noise(random, means_us.shape)


def outcomes_of_captures(base_us: Array, new_us: Array) -> Array:
    return _outcomes(base_us.mean(axis=1), new_us.mean(axis=1), noise_of_captures(base_us, new_us))


def capture_rates(noise: Noises, slowdown_percent: float) -> dict[str, float]:
    base_us, new_us = captures(noise, TRIALS, CAPTURES)
    found = outcomes_of_captures(base_us, new_us * (1 + slowdown_percent / 100))
    return {outcome: float(np.mean(found == outcome)) for outcome in ("passed", "failed")}


def captures_table() -> str:
    lines = [
        "| captures vary | unchanged: passes | fails | 10% slower: passes | fails | 35%: fails |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for name, noise in NOISES.items():
        same, slower, loader = (capture_rates(noise, percent) for percent in (0, 10, 35))
        cells = [f"{rate:.1%}" for rate in (*same.values(), *slower.values(), loader["failed"])]
        lines.append(f"| {' | '.join([name, *cells])} |")
    return "\n".join(lines)


@cache
def rates(kind: Steps, steps: int, slowdown_percent: float) -> dict[str, float]:
    base_us, new_us = kind(np.random.default_rng(steps), TRIALS, steps)
    found = outcomes(kind, base_us, new_us * (1 + slowdown_percent / 100))
    return {outcome: float(np.mean(found == outcome)) for outcome in ("passed", "failed")}


def table() -> str:
    """Each cell spans the numbers of steps."""
    lines = [
        "| steps | unchanged: passes | fails | 10% slower: passes | fails |",
        "|---|--:|--:|--:|--:|",
    ]
    for name, kind in KINDS.items():
        cells = [name]
        for percent in (0, 5 * LIMIT_PERCENT):
            each = [list(rates(kind, steps, percent).values()) for steps in STEPS]
            for own in zip(*each, strict=True):
                ends = dict.fromkeys(f"{100 * rate:.1f}" for rate in (min(own), max(own)))
                cells.append("–".join(ends) + "%")
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def recurring_table() -> str:
    lines = ["| steps | new stalls once in | passes | fails |", "|--:|--:|--:|--:|"]
    for steps, every in RECURRING:
        own = rates(partial(stalling, side=1, every=every), steps, 0)
        lines.append(f"| {steps} | {every} | {own['passed']:.1%} | {own['failed']:.1%} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table(), recurring_table(), captures_table(), sep="\n\n")
