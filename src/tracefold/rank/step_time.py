"""Step time: from the end of the previous step's GPU work to the end of this step's.

These windows tile the trace, so their mean is what the host's clock gives, whether steps overlap on
the GPU or have gaps between them.
"""

import re
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from tracefold.core.columns import NONE, Array, Columns, bounds_by, lookup, pick
from tracefold.rank.attribute import Attributed
from tracefold.rank.kept import Kept
from tracefold.rank.spans import busy_ns
from tracefold.steps.find import Steps
from tracefold.traces.model import Way


@dataclass(frozen=True)
class Windows(Columns):
    """Per kept step, its step."""

    since_ns: Array
    until_ns: Array
    is_timed: Array
    is_span: Array  # it begins with the step's own first kernel


def step_windows(steps: Array, rank: Attributed, kept: Kept) -> Windows:
    if rank.steps.found_by != "markers":
        return _tiled(rank, kept)
    # The benchmark has said what to measure.
    until_ns = steps["start_ns"] + np.rint(steps["total_us"] * 1000).astype(np.int64)
    return Windows(steps["start_ns"], until_ns, *np.ones((2, len(steps)), bool))


def step_keys(steps: Steps) -> Array:
    """A step is known by its name where that has a serial number, else by its position."""
    keys = np.zeros(len(steps.names), np.uint64)
    for workload in steps.workloads:
        own = [steps.names[step] for step in workload.steps.tolist()]
        known_as = own if len(set(own)) == len(own) > 1 else map(str, range(len(own)))
        keys[workload.steps] = [xxh3_64_intdigest(name.encode()) for name in known_as]
    return keys


def measure_steps(
    steps: Array, rank: Attributed, kept: Kept, windows: Windows, communicates: Array
) -> None:
    """Fill in the step's columns of a STEPS table. `communicates` is per event of the rank."""
    events, since_ns, until_ns = rank.unit.events, windows.since_ns, windows.until_ns
    counts = kept.tabulated | (rank.steps.found_by != "markers")
    order = np.argsort(events.start_ns, kind="stable")

    def busy_with(chosen: Array) -> Array:
        own = order[chosen[order]]
        return busy_ns(events.start_ns[own], events.end_ns[own], since_ns, until_ns)

    talks = communicates & counts
    busy = busy_with(np.ones(len(events), bool))
    own_work = busy_with(~communicates) if communicates.any() else busy
    exposed = busy_with(talks | ~communicates) - own_work if talks.any() else 0
    crosses = (events.way != Way.OTHER) & counts
    transfer = own_work - busy_with(~communicates & ~crosses) if crosses.any() else 0
    for column, time_ns in {
        "step_us": until_ns - since_ns,
        "idle_us": until_ns - since_ns - busy,
        "exposed_us": exposed,
        "hidden_us": busy_with(talks) - exposed,
        "host_transfer_us": transfer,
        "host_copying_us": busy_with(crosses),
    }.items():
        steps[column] = np.where(windows.is_timed, time_ns / 1000, np.nan)
    steps["host_bytes"] = _bytes_moved(rank, np.flatnonzero(crosses), windows)


def _bytes_moved(rank: Attributed, chosen: Array, windows: Windows) -> Array:
    """By the copies that end in each window. NaN where the trace lacks a size."""
    events, copies = rank.unit.events[chosen], rank.trace.copies
    order = np.argsort(events.end_ns)
    copies = copies[(copies.process == rank.unit.process) & (copies.host_bytes > 0)]
    # One id may stand for several copies, as a graph's does.
    ids, of_copy = np.unique(copies.correlation, return_inverse=True)
    each = np.bincount(of_copy, copies.host_bytes) / np.bincount(of_copy)
    sizes = pick(each, lookup(ids, events.correlation[order]), 0)
    first, last = np.searchsorted(
        events.end_ns[order], [windows.since_ns, windows.until_ns], "right"
    )
    moved, unknown = (np.append(0, np.cumsum(values)) for values in (sizes, sizes == 0))
    return np.where(unknown[last] > unknown[first], np.nan, moved[last] - moved[first])


def _tiled(rank: Attributed, kept: Kept) -> Windows:
    events, step, count = rank.unit.events, rank.places.step, len(rank.steps.names)
    lasts = (step != NONE) & (events.end_ns > events.start_ns)

    def bounds(own: Array) -> tuple[Array, Array]:
        return bounds_by(step[own], events.start_ns[own], events.end_ns[own], count)

    # A side thread's copy, as of a checkpoint, may outlast many steps.
    first_ns, last_ns = bounds(lasts & ~rank.on_side_thread)
    has_end = last_ns > first_ns
    until_ns = np.maximum.accumulate(np.where(has_end, last_ns, events.start_ns.min()))
    since_ns = np.roll(until_ns, 1)
    for workload in rank.steps.workloads:
        has_end[workload.steps[workload.lost]] = False
    is_timed = np.append(False, has_end[:-1]) & has_end
    is_timed[1:] &= ~_skips_steps(rank.steps.names, np.diff(until_ns))
    if rank.on_side_thread.any():
        first_ns, last_ns = bounds(lasts)
    is_span = np.zeros(count, bool)
    for workload in kept.workloads:
        is_timed[workload.steps[0]] = False  # what precedes it is the workload's set-up
        if not is_timed[lone := workload.kept].any():
            since_ns[lone], until_ns[lone], is_timed[lone] = first_ns[lone], last_ns[lone], True
            is_span[lone] = True
    chosen = np.concatenate([workload.kept for workload in kept.workloads])
    return Windows(since_ns, until_ns, is_timed, is_span)[chosen]


def _skips_steps(names: list[str], step_ns: Array) -> Array:
    """Per step but the first, whether its number and time both say that the trace lacks some."""
    numbers = [re.search(r"(\d{1,18})\D*$", name) for name in names]
    if len(names) < 3 or not all(numbers):
        return np.zeros(len(step_ns), bool)
    jump = np.diff([int(number[1]) for number in numbers if number])
    if not (jump > 1).any():
        return np.zeros(len(step_ns), bool)
    return (jump > 1) & (step_ns > 1.5 * np.median(step_ns)) & (np.mean(jump == 1) >= 0.5)
