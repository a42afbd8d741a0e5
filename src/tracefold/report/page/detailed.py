"""The ranks that the page holds in full: their tables, their timelines and the export of those."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any

import msgspec
import numpy as np

from tracefold.core.columns import Array, encode
from tracefold.core.findings import Finding, rank_stretches
from tracefold.job.breakdown import median_rank
from tracefold.job.world import World
from tracefold.rank.summary import MAX_TIMELINE_EVENTS, DrawnAs, Summary, load_summary
from tracefold.render.budget import (
    EXPORTS_BYTES,
    MAX_WORKLOADS,
    TABLES_BYTES,
    TIMELINES_BYTES,
    clipped,
    encoded,
    fit,
)
from tracefold.report.lanes import LaneBar, Lanes
from tracefold.report.page.notable import notable_ranks, telling_workload
from tracefold.report.page.table import PackedTable, table_data
from tracefold.report.perfetto import OWN_STEPS, PlacedStep, place_middle_steps

# A straggler's table means little without a peer's beside it.
_SURE_RANKS = 2
_TIMES = ["step_us", "total_us", "space_us", "idle_us", "overlap_us", "exchanging_us"]


@dataclass(frozen=True)
class DetailedRanks:
    """Of one world size."""

    world: World
    reasons: dict[int, str]
    summaries: dict[int, Summary]
    tables: dict[int, PackedTable]
    placed: dict[str, list[PlacedStep]]  # by workload

    @cached_property
    def lanes(self) -> Lanes:
        return Lanes(self.summaries)

    @property
    def export_name(self) -> str:
        return f"timeline_np{self.world.world_size}.json.gz"


def choose_detailed_ranks(
    worlds: Sequence[World], findings: Sequence[Finding]
) -> list[DetailedRanks]:
    """The world sizes take turns, most notable rank first, until the tables' share is spent."""
    each_world = [
        DetailedRanks(world, notable_ranks(world, findings), {}, {}, {}) for world in worlds
    ]
    share = TABLES_BYTES // sum(min(len(detailed.reasons), _SURE_RANKS) for detailed in each_world)
    left = TABLES_BYTES
    for turn, ranks in enumerate(zip_longest(*(detailed.reasons for detailed in each_world))):
        for detailed, rank in zip(each_world, ranks, strict=True):
            if rank is None or len(detailed.tables) < turn:
                continue
            summary = load_summary(next(r.summary for r in detailed.world.ranks if r.rank == rank))
            table = table_data(summary, share)
            if turn == 0 or len(table.json) <= left:
                detailed.summaries[rank], detailed.tables[rank] = summary, table
                left -= len(table.json)
    for detailed in each_world:
        for workload in detailed.world.workloads[:MAX_WORKLOADS]:
            detailed.placed[workload.title] = place_middle_steps(detailed.summaries, workload)
    return each_world


def detailed_data(
    detailed: DetailedRanks, export: bytes, exported: int, worlds: int
) -> dict[str, Any]:
    world, content = detailed.world, b64encode(export).decode()
    return {
        "size": world.world_size,
        "traced": len(world.ranks),
        "spans": [(own[0], own[-1]) for own in rank_stretches(sorted(world.infos))],
        "sharedGpu": world.shares_a_gpu,
        "workloads": [clipped(title) for title in detailed.placed],
        "medianRanks": list(map(median_rank, world.workloads[:MAX_WORKLOADS])),
        "telling": telling_workload(world),
        "ranks": [
            {"rank": rank, "why": detailed.reasons[rank], "table": detailed.tables[rank].json}
            for rank in sorted(detailed.tables)
        ],
        "hasSlowest": {rank: _has_slowest(own) for rank, own in detailed.summaries.items()},
        "timelines": _timelines(detailed, TIMELINES_BYTES // worlds),
        "export": {
            "name": detailed.export_name,
            "workloadsLeftOut": len(world.workloads) - exported,
            "base64": content if len(content) <= EXPORTS_BYTES // worlds else None,
        },
    }


def _has_slowest(summary: Summary) -> list[int]:
    """Its workloads with a step that is slower than the typical one."""
    own = summary.drawn["workload"][summary.drawn["why"] & DrawnAs.SLOWEST != 0]
    return own[own < MAX_WORKLOADS].tolist()


def _timelines(detailed: DetailedRanks, most_bytes: int) -> list[msgspec.Raw]:
    """While they fit: the first rank's own steps, the leading workload's steps, the rest.

    Slowest steps come last, but for the first rank's in the leading workload.
    """
    wanted: list[tuple[tuple[bool, ...], int, int, int, dict[str, Any]]] = []
    workload_of = {title: index for index, title in enumerate(detailed.placed)}
    first_rank, telling = next(iter(detailed.summaries)), telling_workload(detailed.world)
    for rank, summary in detailed.summaries.items():
        for drawn, (at, why) in enumerate(summary.drawn[["workload", "why"]].tolist()):
            index = workload_of.get(summary.info.workloads[at].title)
            names = [str(each.name).lower() for each in OWN_STEPS if why & each]
            if names and at < MAX_WORKLOADS and index is not None:
                later = rank != first_rank, index != telling
                place = (names == ["slowest"] and any(later), *later, not why & DrawnAs.ASKED)
                more = {"why": names, "times": summary.drawn[_TIMES][drawn].tolist()}
                wanted.append(((*place, names == ["slowest"]), rank, index, drawn, more))
    for index, steps in enumerate(detailed.placed.values()):
        for step in steps if len(steps) > 1 else ():
            more = {"offsetNs": step.offset_ns, "aligned": step.aligned}
            wanted.append(
                ((False, True, index != telling, True, True), step.rank, index, step.drawn, more)
            )

    timelines: list[msgspec.Raw] = []
    for _, rank, index, drawn, more in sorted(wanted, key=lambda each: each[0]):
        summary = detailed.summaries[rank]
        run, is_kept = summary.drawn[["position", "is_kept"]][drawn].tolist()
        own: dict[str, Any] = {"rank": rank, "workload": index, "run": run} | more
        if "why" in own:
            own["lanes"] = _lanes(detailed.lanes.of(rank, drawn))
        events = summary.events_of(drawn)
        if is_kept:
            first_events = partial(
                _events, own, events, detailed.tables[rank].row_of_entry[events["entry"]]
            )
        else:
            first_events = partial(_events_without_rows, own, events, summary)
        timeline = encoded(first_events(len(events)))
        if len(timeline) > most_bytes:
            if timelines:
                break
            timeline = fit(first_events, len(events), most_bytes)
        timelines.append(timeline)
        most_bytes -= len(timeline)
    return timelines


def _lanes(of_step: dict[str, list[LaneBar]]) -> dict[str, Any]:
    lanes = {}
    for name, bars in of_step.items():
        texts, text = encode((bar.cause, clipped(bar.text)) for bar in bars)
        times = [[bar.start_ns, bar.end_ns - bar.start_ns] for bar in bars]
        lanes[name] = {"texts": texts, "text": text.tolist(), "ns": times}
    return lanes


def _events(about: dict[str, Any], events: Array, row: Array, count: int) -> dict[str, Any]:
    return about | {
        "cut": count < len(events) or count == MAX_TIMELINE_EVENTS,
        "row": row[:count].tolist(),
        "stream": events["stream"][:count].tolist(),
        "startStep": np.diff(events["start_ns"][:count], prepend=0).tolist(),
        "ns": events["duration_ns"][:count].tolist(),
    }


def _events_without_rows(
    about: dict[str, Any], events: Array, summary: Summary, count: int
) -> dict[str, Any]:
    """A step that is left out is in no table, and so brings its own names."""
    cases, case = encode(events[["path", "kernel"]][:count].tolist())
    kernels, kernel = encode(summary.names.kernels[k] for _, k in cases)
    names, name = encode(each for p, _ in cases for each in summary.names.paths[p])
    paths = np.split(name, np.cumsum([len(summary.names.paths[p]) for p, _ in cases], dtype=int))
    return _events(about, events, case, count) | {
        "leftOut": {
            "names": list(map(clipped, names)),
            "kernels": [(clipped(k.label), k.family, clipped(k.name)) for k in kernels],
            "rows": [(k, path.tolist()) for k, path in zip(kernel.tolist(), paths, strict=False)],
            "shared": events["shared_depth"][:count].tolist(),
        }
    }
