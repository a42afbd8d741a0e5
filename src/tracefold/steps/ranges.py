"""Which ranges can be steps together, and the launches that each holds."""

from dataclasses import replace

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_values, encode, is_in, pick, slices_of
from tracefold.layers.names import template
from tracefold.steps.work import Launched, Lost
from tracefold.traces.model import STILL_OPEN, HostCalls, Ranges, Role


def outermost(ranges: Ranges | HostCalls, chosen: Array) -> Array:
    """In start order, those of the chosen ranges that no other on their thread contains."""
    chosen = chosen[
        np.lexsort((-ranges.end_ns[chosen], ranges.start_ns[chosen], ranges.thread[chosen]))
    ]
    kept = np.ones(len(chosen), bool)
    for on_thread in slices_of(ranges.thread[chosen]):
        ends = ranges.end_ns[chosen[on_thread]]
        kept[on_thread][1:] = ends[1:] > np.maximum.accumulate(ends)[:-1]
    return chosen[kept][np.argsort(ranges.start_ns[chosen[kept]], kind="stable")]


def steps_among(ranges: Ranges, chosen: Array, work: Launched) -> Array:
    """Of a process's ranges, this rank's steps: with a thread per GPU, those on its own threads."""
    on_launcher = is_in(ranges.thread[chosen], distinct_values(work.thread))
    return outermost(ranges, chosen[on_launcher] if on_launcher.any() else chosen)


def step_of(steps: Ranges, work: Launched | Lost) -> Array:
    """For each launch, the step open on its own thread, else the latest open on any, or NONE."""

    def latest_open(among: Array, time_ns: Array) -> Array:
        started = pick(among, np.searchsorted(steps.start_ns[among], time_ns, side="right") - 1)
        return np.where(time_ns < pick(steps.end_ns, started), started, NONE)

    by_thread = np.argsort(steps.thread, kind="stable")
    lanes = [by_thread[own] for own in slices_of(steps.thread[by_thread])]
    if len(lanes) == 1:
        return np.where(work.thread == NONE, NONE, latest_open(lanes[0], work.launch_ns))

    step, by_time = np.full(len(work.thread), NONE), np.argsort(work.launch_ns, kind="stable")
    times_ns = work.launch_ns[by_time]
    for own in lanes:
        # Only the launches that a thread's steps span: a server may start a thread per request.
        first, last = np.searchsorted(times_ns, [steps.start_ns[own[0]], steps.end_ns[own].max()])
        spanned = by_time[first:last]
        thread, so_far = work.thread[spanned], step[spanned]
        on_thread = latest_open(own, times_ns[first:last])
        is_own = (on_thread != NONE) & (thread == steps.thread[own[0]])
        is_taken = (so_far != NONE) & (steps.thread[so_far] == thread)
        step[spanned] = np.where(is_own | ~is_taken & (on_thread > so_far), on_thread, so_far)
    return np.where(work.thread == NONE, NONE, step)


def with_ends(ranges: Ranges, names: list[str]) -> Ranges:
    """A range that is never closed ends where the next of its kind on its thread begins."""
    if not (ranges.end_ns == STILL_OPEN).any():
        return ranges
    kind = encode(map(template, names))[1][ranges.text]
    order = np.lexsort((ranges.start_ns, kind, ranges.thread))
    own, following = order[:-1], order[1:]
    ends = (ranges.end_ns[own] == STILL_OPEN) & (ranges.role[own] == Role.RANGE)
    ends &= (kind[own] == kind[following]) & (ranges.thread[own] == ranges.thread[following])
    end_ns = ranges.end_ns.copy()
    end_ns[own[ends]] = ranges.start_ns[following[ends]]
    return replace(ranges, end_ns=end_ns)


def anchors(step: Array, work: Launched) -> Array:
    """For an event without a launch, the one before it on its stream, if that and the one after
    are of one step: then so is the event. Failing that, one that has not even a launch id follows
    whichever started last before it. For any other event, itself."""
    anchor, has_launch = np.arange(len(step)), work.thread != NONE
    if has_launch.all():
        return anchor
    by_start = np.flatnonzero(has_launch)[np.argsort(work.start_ns[has_launch], kind="stable")]
    latest = pick(by_start, np.searchsorted(work.start_ns[by_start], work.start_ns, "right") - 1)
    anchor = np.where(has_launch | work.has_id | (latest == NONE), anchor, latest)
    order = np.lexsort((work.start_ns, work.stream))
    position = np.arange(len(order))
    before = pick(order, np.maximum.accumulate(np.where(has_launch[order], position, NONE)))
    after = np.minimum.accumulate(np.where(has_launch[order], position, len(order))[::-1])[::-1]
    after = np.append(order, NONE)[after]
    agree = (
        (pick(work.stream, before) == work.stream[order])
        & (pick(work.stream, after) == work.stream[order])
        & (pick(step, before) == pick(step, after))
    )
    anchor[order[agree]] = before[agree]
    return anchor
