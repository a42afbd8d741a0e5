"""Names what takes up a slow step: a kernel, or what the host does while the GPU idles."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from tracefold.core.columns import Array, distinct_values, encode, is_in
from tracefold.kernels.model import KernelName, communicates
from tracefold.layers.annotations import as_shown
from tracefold.layers.names import plain_name, titles_of
from tracefold.layers.sources import LIBRARY
from tracefold.rank.attribute import Attributed
from tracefold.rank.exchanges import exchanges_of
from tracefold.rank.spans import busy_ns
from tracefold.rank.stalls import Filler, SlowStep, Why

FILLS = 0.5  # of the time that the step loses


def with_filler(
    step: SlowStep, rank: Attributed, kernels: Sequence[KernelName], since_ns: int, until_ns: int
) -> SlowStep:
    events = rank.unit.events
    events = events[(events.end_ns >= since_ns) & (events.start_ns <= until_ns)]
    events = events[np.argsort(events.start_ns, kind="stable")]
    start_ns, end_ns = (each.clip(since_ns, until_ns) for each in (events.start_ns, events.end_ns))
    free_ns = np.append(since_ns, np.maximum.accumulate(end_ns))[:-1]
    gap_ns, least_ns = (start_ns - free_ns).clip(0), FILLS * 1000 * step.lost_us
    if gap_ns.sum() < least_ns:
        time_ns = np.bincount(events.name, end_ns - start_ns)
        name = int(time_ns.argmax())
        filler = Filler(kernels[name].label, waits=bool(communicates([kernels[name]])[0]))
        return replace(step, filler=filler, filled_us=float(time_ns[name]) / 1000)

    found = []
    for table, of, names, is_range, waits in _host(rank, since_ns, until_ns, step.why == Why.GAP):
        first, last = table.clip(since_ns, until_ns)
        idle_ns = np.bincount(of, last - first - busy_ns(start_ns, end_ns, first, last))
        whole_ns = np.bincount(of, table[1] - table[0])
        for at in np.flatnonzero(idle_ns >= least_ns).tolist():
            found.append((whole_ns[at], is_range, names[at], waits, float(idle_ns[at])))
    if not found:
        after = int(gap_ns.argmax())
        between = tuple(kernels[n].label for n in events.name[max(after - 1, 0) : after + 1])
        return replace(step, filler=Filler(), filled_us=int(gap_ns.max()) / 1000, between=between)
    (_, _, text, waits, filled_ns), *around = sorted(found)
    inside = next((name for _, is_range, name, *_ in around if is_range), "")
    return replace(step, filler=Filler(text, inside, waits), filled_us=filled_ns / 1000)


def _host(
    rank: Attributed, since_ns: int, until_ns: int, is_gap: bool
) -> Iterator[tuple[Array, Array, list[str], bool, bool]]:
    """Per kind of record: starts and ends, the name of each, is it a range, and does it wait."""
    unit, trace = rank.unit, rank.trace
    launchers = distinct_values(unit.origins.launch_thread[~rank.on_side_thread])
    threads = np.append(launchers, rank.steps.owner)

    def among(table: object, name: Array, is_wanted: Array | bool = True) -> tuple[Array, Array]:
        start_ns, end_ns, thread = (getattr(table, c) for c in ("start_ns", "end_ns", "thread"))
        own = np.flatnonzero((end_ns > since_ns) & (start_ns < until_ns) & is_wanted)
        own = own[is_in(thread[own], threads)]
        return np.array([start_ns[own], end_ns[own]]), name[own]

    # A range around the whole step tells nothing.
    ranges = unit.ranges
    is_inner = (ranges.start_ns > since_ns) | (ranges.end_ns < until_ns)
    is_inner |= is_gap & (ranges.start_ns > rank.steps.start_ns[0])
    times, text = among(ranges, ranges.text, is_inner & ~rank.steps.is_step_range)
    texts, of = np.unique(text, return_inverse=True)
    names, name = encode(
        titles_of([plain_name(as_shown(trace.range_texts[at])) for at in texts.tolist()])
    )
    yield times, name[of], names, True, False
    yield *among(unit.calls, unit.calls.name), trace.call_names, False, False
    if len(exchanges := exchanges_of(rank)[0]):
        names = [call.host_call for call in trace.exchange_calls]
        yield *among(exchanges, exchanges.call), names, False, True
    if len(frames := trace.frames):
        is_own = np.array([not LIBRARY.search(line) for line in trace.frame_lines], bool)
        yield *among(frames, frames.line, is_own[frames.line]), [*trace.frame_lines], False, False
