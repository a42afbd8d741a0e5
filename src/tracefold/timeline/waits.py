"""What each GPU event and each blocking call waits for: as recorded, or as the times show."""

import re
from bisect import bisect
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

import numpy as np

from tracefold.core.columns import NONE, Array, lookup, numbered, pick, slices_of, spread
from tracefold.timeline.lane import Lane
from tracefold.traces.model import Copies, Does, GpuEvents, HostCalls, Waits

WAITS_FOR_ALL = re.compile("(Device|Ctx|Thread)Synchronize|Free(?!Async|Host)")
WAITS_FOR_EVENT = re.compile("EventSynchronize")
# How far the clocks of GPU and host may disagree.
CLOCK_ERROR_NS = 10_000
# A kernel starts within these of what it waited for last, on the GPU and after its launch call.
AFTER_KERNEL_NS, AFTER_LAUNCH_NS = 3_000, 10_000
# One that starts within this of another stream's end, and has no other reason, waited for that.
MOST_INFERRED_NS = 50_000
MOST_PASSED_ON = 16
MOST_PAIRS_EACH = 2  # per event and call, for the waits for a whole device

Pairs = tuple[Array, Array]


@dataclass(frozen=True)
class Stretch:
    """The calls of some steps, and the events that they launch, both in launch order."""

    calls: HostCalls
    events: GpuEvents
    call_of_event: Array  # NONE: launched by a side thread, or not in the trace
    launched_ns: Array  # when that call returned
    waits: Waits  # by correlation
    copies: Copies

    @cached_property
    def recorded(self) -> tuple[Array, Waits]:
        return recorded_waits(self)

    def last_before(self, stream: Array, correlation: Array) -> Array:
        """The last event that each stream was given before that call, or NONE."""
        return self._beside(stream, correlation, -1)

    def first_after(self, stream: Array, correlation: Array) -> Array:
        return self._beside(stream, correlation, 0)

    def last_on_each_stream(self, calls: Array) -> Pairs:
        """Pairs of a stream's last event before one of these calls, and that call.

        The first call after an event always gets it. Later ones need it only in a replay without
        the earlier ones. Streams times calls may be too many, and then just the next few get it.
        """
        _, own, order, _ = self._by_stream
        calls = calls[np.argsort(self.calls.correlation[calls], kind="stable")]
        asked, given = self.calls.correlation[calls], self.events.correlation[order]
        first = np.searchsorted(asked, given, side="right")
        is_last = np.diff(own[order], append=NONE) != 0
        counts = np.where(is_last, len(calls), np.roll(first, -1)) - first
        if counts.sum() > (most := MOST_PAIRS_EACH * (len(self.events) + len(self.calls))):
            counts = counts.clip(max=most // np.count_nonzero(counts))
        event, call = spread(first, counts)
        return order[event], calls[call]

    @cached_property
    def _by_stream(self) -> tuple[Array, Array, Array, Array]:
        streams, own = numbered(self.events.stream)
        key = own << 40 | self.events.correlation
        order = np.argsort(key, kind="stable")
        return streams, own, order, key[order]

    def _beside(self, stream: Array, correlation: Array, offset: int) -> Array:
        streams, own, order, keys = self._by_stream
        asked = lookup(streams, stream)
        found = pick(order, np.searchsorted(keys, asked << 40 | correlation) + offset)
        return np.where(pick(own, found) == asked, found, NONE)

    def ended_last(self, time_ns: Array) -> Array:
        order = np.argsort(self.events.end_ns, kind="stable")
        return pick(order, np.searchsorted(self.events.end_ns[order], time_ns, side="right") - 1)


def recorded_waits(stretch: Stretch) -> tuple[Array, Waits]:
    """The events that each wait is for, with a copy of the wait for each.

    A stream passes on what it has itself been told to wait for since its last event.
    """
    waits = stretch.waits
    last = stretch.last_before(waits.awaited_stream, waits.awaited_correlation)
    columns = (waits.stream, waits.correlation, waits.awaited_stream, waits.awaited_correlation)
    told: dict[int, list[tuple[int, set[int]]]] = defaultdict(list)
    events: list[int] = []
    which: list[int] = []
    for index, (event, since, stream, call, awaited, until) in enumerate(
        np.column_stack([last, pick(stretch.events.correlation, last), *columns]).tolist()
    ):
        own, earlier = {event} - {NONE}, told[awaited]
        first, stop = (bisect(earlier, at, key=itemgetter(0)) for at in (since, until))
        own.update(*(each for _, each in earlier[max(first, stop - MOST_PASSED_ON) : stop]))
        own = set(sorted(own)[-MOST_PASSED_ON:])
        if stream != NONE:
            told[stream].append((call, own))
        events += own
        which += [index] * len(own)
    return np.array(events, np.int64), waits[np.array(which, np.int64)]


def previous_on_stream(events: GpuEvents) -> Array:
    order, previous = np.argsort(events.stream, kind="stable"), np.full(len(events), NONE)
    for own in slices_of(events.stream[order]):
        previous[order[own][1:]] = order[own][:-1]
    return previous


def waits_between_streams(stretch: Stretch, previous: Array) -> tuple[Pairs, int]:
    """Pairs of events, and how many of them are inferred."""
    events, (before, recorded) = stretch.events, stretch.recorded
    after = stretch.first_after(recorded.stream, recorded.correlation)
    holds = before < after
    holds &= pick(events.end_ns, before) <= pick(events.start_ns, after) + CLOCK_ERROR_NS
    before, after = before[holds], after[holds]

    ready_ns = pick(events.end_ns, previous, -(2**62))
    np.maximum.at(ready_ns, after, events.end_ns[before])
    is_late = events.start_ns > np.maximum(
        ready_ns + AFTER_KERNEL_NS, stretch.launched_ns + AFTER_LAUNCH_NS
    )
    late = np.flatnonzero(is_late)
    awaited = stretch.ended_last(events.start_ns[late])
    end_ns = pick(events.end_ns, awaited)
    holds = (awaited != NONE) & (awaited < late) & (end_ns > ready_ns[late])
    holds &= (events.start_ns[late] - end_ns < MOST_INFERRED_NS) & (
        end_ns > stretch.launched_ns[late]
    )
    return (np.append(before, awaited[holds]), np.append(after, late[holds])), int(holds.sum())


def blocking_calls(lane: Lane, stretch: Stretch) -> Pairs:
    """Pairs of an event and a call that returns only after it."""
    calls, events, copies = stretch.calls, stretch.events, stretch.copies

    def named(pattern: re.Pattern[str]) -> Array:
        return np.array([bool(pattern.search(n)) for n in lane.call_names])[calls.name]

    on_record, recorded = stretch.recorded
    waiting = np.where(
        recorded.stream == NONE, lookup(calls.correlation, recorded.correlation), NONE
    )
    record = lookup(stretch.waits.correlation, calls.correlation)
    is_wait, for_all = calls.does == Does.WAIT, named(WAITS_FOR_ALL)
    on_any_stream, each = stretch.last_on_each_stream(np.flatnonzero(for_all))
    # Without a record, a wait is for what was launched last. Its times may show more.
    unknown = np.flatnonzero(is_wait & ~for_all & (record == NONE) & ~named(WAITS_FOR_EVENT))
    launchers = np.maximum.accumulate(stretch.call_of_event)
    timed = np.flatnonzero(is_wait & ~for_all & (record == NONE))
    last = stretch.ended_last(calls.end_ns[timed] + CLOCK_ERROR_NS)
    was_running = pick(events.end_ns, last) > calls.start_ns[timed]
    event = np.concatenate(
        [
            on_record[waiting != NONE],
            on_any_stream,
            np.searchsorted(launchers, unknown) - 1,
            last[was_running],
        ]
    )
    call = np.concatenate([waiting[waiting != NONE], each, unknown, timed[was_running]])
    holds = (event != NONE) & (pick(events.end_ns, event) <= calls.end_ns[call] + CLOCK_ERROR_NS)
    holds &= pick(stretch.call_of_event, event) < call

    # A copy that is not asynchronous, or has pageable memory, may hold its own call.
    launch = stretch.call_of_event
    copy = lookup(copies.correlation, events.correlation)
    may_block = pick(copies.is_pageable, copy, 0) | pick(~named(re.compile("Async")), launch, False)
    may_wait = (pick(calls.does, launch) == Does.COPY) & (copy != NONE) & (may_block != 0)
    copying = np.flatnonzero(may_wait & (events.start_ns < stretch.launched_ns))
    return np.append(event[holds], copying), np.append(call[holds], launch[copying])
