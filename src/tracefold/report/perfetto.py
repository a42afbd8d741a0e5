"""The steps that the page draws, as a trace that Perfetto opens."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from isal import igzip

from tracefold import __version__
from tracefold.core.columns import NONE, Array, encode
from tracefold.job.world import Workload
from tracefold.rank.summary import MAX_TIMELINE_EVENTS, DrawnAs, Summary
from tracefold.report.lanes import LaneBar, Lanes

FORMAT_VERSION = 1
MAX_EVENTS = 200_000
ALIGNMENT = (
    "Where a step is aligned, ranks are shifted so that their matched communication ends together; "
    "no clocks are compared. Otherwise they start together. Steps follow each other with an "
    "arbitrary gap."
)
OWN_STEPS = (DrawnAs.ASKED, DrawnAs.TYPICAL, DrawnAs.SLOWEST)
"""Those that the page draws for one rank."""
_GAP = 0.05
_STEPS_TRACK, _RANGES_TRACK, _FIRST_STREAM_TRACK = 1, 2, 5
_LANE_TRACKS = {"host": 3, "critical path": 4}


class _Slice(msgspec.Struct, tag_field="ph", tag="X", omit_defaults=True, gc=False):
    name: str
    pid: int
    tid: int
    ts: float
    dur: float
    cat: str = ""
    args: dict[str, Any] | None = None


@dataclass(frozen=True)
class PlacedStep:
    """One of a rank's drawn steps."""

    rank: int
    drawn: int
    events: Array  # TIMELINE
    offset_ns: int  # of its first start, on the common axis
    aligned: bool  # else no communication ties it to the others, and it starts at 0


def place_middle_steps(summaries: Mapping[int, Summary], workload: Workload) -> list[PlacedStep]:
    """By rank, for those that ran the workload. The axis is that of the most ranks."""
    times = workload.times[np.isin(workload.times["rank"], list(summaries))]
    axes = [axis for axis, ranks in Counter(times["tied_to"].tolist()).most_common(1) if ranks > 1]
    aligned = np.isin(times["tied_to"], axes)
    offset_ns = (times["offset_ns"] - min(times["offset_ns"][aligned], default=0)) * aligned
    steps = []
    for rank, *place in zip(
        *(c.tolist() for c in (times["rank"], offset_ns, aligned)), strict=True
    ):
        index = workload_index(summaries[rank], workload.title)
        drawn = summaries[rank].side_by_side(index)
        steps.append(PlacedStep(rank, drawn, summaries[rank].events_of(drawn), *place))
    return steps


def workload_index(summary: Summary, title: str) -> int:
    return next(at for at, each in enumerate(summary.info.workloads) if each.title == title)


def perfetto_trace(
    summaries: Mapping[int, Summary], workloads: Mapping[str, Sequence[PlacedStep]], lanes: Lanes
) -> tuple[bytes, int]:
    """Gzipped JSON in the Trace Event Format, and how many of the first workloads it holds."""
    slices: list[_Slice] = []
    tracks: dict[int, dict[tuple[int, int], int]] = {rank: {} for rank in summaries}
    start_ns = exported = events = 0
    for title, side_by_side in workloads.items():
        turns = _turns(summaries, title, side_by_side)
        events += sum(len(step.events) for steps in turns for step in steps)
        if exported and events > MAX_EVENTS:
            break
        for steps in turns:
            lead_ns = max(_between_ns(summaries[step.rank].drawn[step.drawn]) for step in steps)
            start_ns += lead_ns
            length_ns = 0
            for step in steps:
                span_ns = int((step.events["start_ns"] + step.events["duration_ns"]).max(initial=0))
                origin_ns, summary = start_ns + step.offset_ns, summaries[step.rank]
                slices.append(_step(summary, title, step, origin_ns, span_ns))
                slices += _ranges(summary, step, origin_ns)
                own = lanes.of(step.rank, step.drawn)
                slices += _host_and_critical_path(own, _pid(step.rank), origin_ns, lead_ns)
                slices += _kernels(summary, step, origin_ns, tracks[step.rank])
                length_ns = max(length_ns, step.offset_ns + span_ns)
            start_ns += int(length_ns * (1 + _GAP))
        exported += 1

    about = {"format": FORMAT_VERSION, "version": __version__, "alignment": ALIGNMENT}
    names = [event for rank in sorted(tracks) for event in _track_names(rank, tracks[rank])]
    # The first key is read.discover.OWN_TIMELINE, which keeps the file from passing for input.
    trace = {"tracefold": about, "displayTimeUnit": "ns", "traceEvents": [*names, *slices]}
    return igzip.compress(msgspec.json.encode(trace), compresslevel=1, mtime=0), exported


def _turns(
    summaries: Mapping[int, Summary], title: str, side_by_side: Sequence[PlacedStep]
) -> list[list[PlacedStep]]:
    """Each has at most one step of each rank, and none comes twice."""
    turns = [list(side_by_side) if side_by_side[1:] else []]
    for why in OWN_STEPS:
        seen = {(step.rank, step.drawn) for steps in turns for step in steps}
        turns.append([])
        for rank in (step.rank for step in side_by_side):
            drawn = summaries[rank].drawn_as(workload_index(summaries[rank], title), why)
            if drawn is not None and (rank, drawn) not in seen:
                turns[-1].append(
                    PlacedStep(rank, drawn, summaries[rank].events_of(drawn), 0, False)
                )
    return list(filter(None, turns))


def _step(summary: Summary, title: str, step: PlacedStep, origin_ns: int, span_ns: int) -> _Slice:
    run, why = summary.drawn[["position", "why"]][step.drawn].tolist()
    told = "".join(f", {str(each.name).lower()}" for each in OWN_STEPS if why & each)
    cut_short = len(step.events) == MAX_TIMELINE_EVENTS
    details = {"run": run, "aligned": step.aligned, "cut_short": cut_short}
    times = origin_ns / 1e3, span_ns / 1e3
    return _Slice(f"{title} (step {run}{told})", _pid(step.rank), _STEPS_TRACK, *times, "", details)


def _between_ns(step: Array) -> int:
    """How long the GPU waits before the step's first kernel."""
    return int(np.nan_to_num(step["step_us"] - step["total_us"]).clip(0) * 1000)


def _pid(rank: int) -> int:
    """Perfetto takes process 0 for the idle task."""
    return rank + 1


def _kernels(
    summary: Summary, step: PlacedStep, origin_ns: int, tracks: dict[tuple[int, int], int]
) -> Iterator[_Slice]:
    events = step.events[step.events["start_ns"].argsort(kind="stable")]
    track = np.zeros(len(events), np.int64)
    for stream in sorted(set(events["stream"].tolist())):
        own = events["stream"] == stream
        lane = _lanes(events[own])
        new = [(stream, number) for number in range(lane.max() + 1)]
        numbers = [tracks.setdefault(key, _FIRST_STREAM_TRACK + len(tracks)) for key in new]
        track[own] = np.array(numbers)[lane]
    launches, launch = encode(events[["kernel", "shape"]].tolist())
    described = np.empty((len(launches), 3), object)
    for index, (kernel, shape) in enumerate(launches):
        name = summary.names.kernels[kernel]
        details = {"name": name.name, "launch": summary.names.shapes[shape]}
        described[index] = name.label, name.family, details
    labels, families, arguments = described[launch].T
    return map(
        _Slice,
        labels,
        repeat(_pid(step.rank)),
        track.tolist(),
        ((origin_ns + events["start_ns"]) / 1e3).tolist(),
        (events["duration_ns"] / 1e3).tolist(),
        families,
        arguments,
    )


def _host_and_critical_path(
    lanes: Mapping[str, list[LaneBar]], pid: int, origin_ns: int, lead_ns: int
) -> Iterator[_Slice]:
    for lane, bars in lanes.items():
        for start_ns, end_ns, cause, text in bars:
            if end_ns > (start_ns := max(start_ns, -lead_ns)):
                times = (origin_ns + start_ns) / 1e3, (end_ns - start_ns) / 1e3
                yield _Slice(text or cause, pid, _LANE_TRACKS[lane], *times, f"{lane}: {cause}")


def _lanes(events: Array) -> Array:
    """Perfetto drops slices that overlap on a track, so a stream gets as many as it needs."""
    start_ns, end_ns = events["start_ns"], events["start_ns"] + events["duration_ns"]
    lane, left = np.zeros(len(events), np.int64), np.arange(len(events))
    while len(left := left[1:][start_ns[left[1:]] < np.maximum.accumulate(end_ns[left])[:-1]]):
        lane[left] += 1
    return lane


def _ranges(summary: Summary, step: PlacedStep, origin_ns: int) -> Iterator[_Slice]:
    """Each range from its first kernel to its last, but never before the previous one ends."""
    rows = step.events
    used, path = np.unique(rows["path"], return_inverse=True)
    paths = [summary.names.paths[index] for index in used.tolist()]
    end_ns = np.maximum.accumulate(step.events["start_ns"] + step.events["duration_ns"])
    start_ns = np.maximum(step.events["start_ns"], np.append(0, end_ns)[:-1])
    for depth in range(max(map(len, paths), default=0)):
        prefixes, prefix = encode(each[: depth + 1] for each in paths)
        own = prefix[path]
        first = np.flatnonzero((np.diff(own, prepend=NONE) != 0) | (rows["shared_depth"] <= depth))
        duration_ns = end_ns[np.append(first[1:], len(own)) - 1] - start_ns[first]
        shown = np.array([len(each) > depth for each in prefixes])[own[first]] & (duration_ns > 0)
        yield from map(
            _Slice,
            [prefixes[index][-1] for index in own[first[shown]].tolist()],
            repeat(_pid(step.rank)),
            repeat(_RANGES_TRACK),
            ((origin_ns + start_ns[first[shown]]) / 1e3).tolist(),
            (duration_ns[shown] / 1e3).tolist(),
        )


def _track_names(rank: int, tracks: dict[tuple[int, int], int]) -> Iterator[dict[str, Any]]:
    def metadata(what: str, track: int, **args: Any) -> dict[str, Any]:
        return {"ph": "M", "name": what, "pid": _pid(rank), "tid": track, "args": args}

    yield metadata("process_name", _STEPS_TRACK, name=f"rank {rank}")
    yield metadata("process_sort_index", _STEPS_TRACK, sort_index=rank)
    yield metadata("thread_name", _STEPS_TRACK, name="runs")
    yield metadata("thread_name", _RANGES_TRACK, name="ranges")
    yield from (metadata("thread_name", track, name=lane) for lane, track in _LANE_TRACKS.items())
    for (stream, lane), track in tracks.items():
        yield metadata("thread_name", track, name=f"stream {stream}" + ", overlapping" * bool(lane))
