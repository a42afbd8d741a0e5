"""One run of each problem as a trace that Perfetto opens, with the ranks aligned."""

import gzip
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from tracefold import __version__
from tracefold.fold.summary import MAX_TIMELINE_EVENTS, Summary
from tracefold.merge.offsets import PlacedRun

FORMAT_VERSION = 1
MAX_EVENTS = 200_000
ALIGNMENT = (
    "Each rank shows the middle one of its kept runs. Ranks are shifted so that their matched "
    "collectives end together; no clocks are compared. A rank that shares no collective with the "
    "others starts with its problem. Problems follow each other with an arbitrary gap."
)
_GAP = 0.05
_RUNS_TRACK, _RANGES_TRACK, _FIRST_STREAM_TRACK = 1, 2, 3


class _Slice(msgspec.Struct, tag_field="ph", tag="X", omit_defaults=True, gc=False):
    name: str
    pid: int
    tid: int
    ts: float
    dur: float
    cat: str = ""
    args: dict[str, Any] | None = None


def perfetto_trace(
    summaries: Mapping[int, Summary], problems: Mapping[str, Sequence[PlacedRun]]
) -> tuple[bytes, int]:
    """Gzipped JSON in the Trace Event Format, and how many of the first problems it holds."""
    slices: list[_Slice] = []
    tracks: dict[int, dict[tuple[int, int], int]] = {rank: {} for rank in summaries}
    start_ns = held = events = 0
    for title, runs in problems.items():
        events += sum(len(run.events) for run in runs)
        if held and events > MAX_EVENTS:
            break
        length_ns = 0
        for run in runs:
            span_ns = int((run.events["start_ns"] + run.events["duration_ns"]).max(initial=0))
            origin_ns, summary = start_ns + run.offset_ns, summaries[run.rank]
            told = {
                "aligned": run.aligned,
                "cut_short": len(run.events) == MAX_TIMELINE_EVENTS,
            }
            slices.append(
                _Slice(title, _pid(run.rank), _RUNS_TRACK, origin_ns / 1e3, span_ns / 1e3, "", told)
            )
            slices += _ranges(summary, run, origin_ns)
            slices += _kernels(summary, run, origin_ns, tracks[run.rank])
            length_ns = max(length_ns, run.offset_ns + span_ns)
        start_ns += int(length_ns * (1 + _GAP))
        held += 1

    about = {"format": FORMAT_VERSION, "version": __version__, "alignment": ALIGNMENT}
    names = [event for rank in sorted(tracks) for event in _track_names(rank, tracks[rank])]
    # The first key is read.discover.OWN_TIMELINE, which keeps the file from passing for input.
    trace = {"tracefold": about, "displayTimeUnit": "ns", "traceEvents": [*names, *slices]}
    return gzip.compress(msgspec.json.encode(trace), compresslevel=1, mtime=0), held


def _pid(rank: int) -> int:
    """Perfetto takes process 0 for the idle task."""
    return rank + 1


def _kernels(
    summary: Summary, run: PlacedRun, origin_ns: int, tracks: dict[tuple[int, int], int]
) -> Iterator[_Slice]:
    """Perfetto drops slices that overlap on a track, so a stream gets as many as it needs."""
    events = run.events[run.events["start_ns"].argsort(kind="stable")]
    rows, pid = summary.rows[events["entry"]], _pid(run.rank)
    busy_until: dict[tuple[int, int], int] = {}
    details: dict[tuple[int, int], dict[str, Any]] = {}
    for (stream, start_ns, duration_ns), (kernel, shape) in zip(
        events[["stream", "start_ns", "duration_ns"]].tolist(),
        rows[["kernel", "shape"]].tolist(),
        strict=True,
    ):
        lane = (stream, 0)
        while busy_until.get(lane, 0) > start_ns:
            lane = (stream, lane[1] + 1)
        busy_until[lane] = start_ns + duration_ns
        name = summary.names.kernels[kernel]
        yield _Slice(
            name.label,
            pid,
            tracks.setdefault(lane, _FIRST_STREAM_TRACK + len(tracks)),
            (origin_ns + start_ns) / 1e3,
            duration_ns / 1e3,
            name.family,
            details.setdefault(
                (kernel, shape), {"name": name.name, "launch": summary.names.shapes[shape]}
            ),
        )


def _ranges(summary: Summary, run: PlacedRun, origin_ns: int) -> list[_Slice]:
    """Each range from its first kernel to its last, but never before the previous one ends."""
    rows, pid = summary.rows[run.events["entry"]], _pid(run.rank)
    slices: list[_Slice] = []
    opened: list[tuple[_Slice, int]] = []
    reached_ns = 0

    def close(depth: int) -> None:
        while opened[depth:]:
            each, since_ns = opened.pop()
            each.dur = (reached_ns - since_ns) / 1e3

    for (start_ns, duration_ns), (path, shared) in zip(
        run.events[["start_ns", "duration_ns"]].tolist(),
        rows[["path", "shared_depth"]].tolist(),
        strict=True,
    ):
        names = summary.names.paths[path]
        depth = min(shared, len(opened), len(names))
        close(next((d for d in range(depth) if opened[d][0].name != names[d]), depth))
        since_ns = max(start_ns, reached_ns)
        for name in names[len(opened) :]:
            slices.append(_Slice(name, pid, _RANGES_TRACK, (origin_ns + since_ns) / 1e3, 0))
            opened.append((slices[-1], since_ns))
        reached_ns = max(reached_ns, start_ns + duration_ns)
    close(0)
    return [each for each in slices if each.dur]


def _track_names(rank: int, tracks: dict[tuple[int, int], int]) -> Iterator[dict[str, Any]]:
    def told(what: str, track: int, **args: Any) -> dict[str, Any]:
        return {"ph": "M", "name": what, "pid": _pid(rank), "tid": track, "args": args}

    yield told("process_name", _RUNS_TRACK, name=f"rank {rank}")
    yield told("process_sort_index", _RUNS_TRACK, sort_index=rank)
    yield told("thread_name", _RUNS_TRACK, name="runs")
    yield told("thread_name", _RANGES_TRACK, name="ranges")
    for (stream, lane), track in tracks.items():
        yield told("thread_name", track, name=f"stream {stream}" + ", overlapping" * bool(lane))
