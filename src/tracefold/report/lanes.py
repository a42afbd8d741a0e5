"""What the host does during a step, and the step's critical path, as bars to draw."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tracefold.core.columns import NONE, distinct_rows, encode
from tracefold.core.findings import path_text
from tracefold.rank.summary import Summary
from tracefold.timeline.model import SPANS, Cause, Site, host_side, host_sides

MOST_BARS = 1500
# Shorter work of the host, between launches, is drawn as launching.
LONG_NS = 100_000


class LaneBar(NamedTuple):
    start_ns: int  # from the step's first start on the GPU
    end_ns: int
    cause: str
    text: str


class Lanes:
    """Of some ranks. They are kept, since they are packed with a workload's whole graph."""

    def __init__(self, summaries: Mapping[int, Summary]) -> None:
        self._summaries = summaries
        self._found: dict[tuple[int, int], dict[str, list[LaneBar]]] = {}

    def of(self, rank: int, drawn: int) -> dict[str, list[LaneBar]]:
        """A step that is not replayed has no critical path."""
        if (rank, drawn) not in self._found:
            summary = self._summaries[rank]
            workloads = summary.drawn["workload"]
            side = host_side(host_sides(summary.host)[workloads[drawn]])
            stored = {"host": side.lanes, "critical path": side.critical_paths}
            for at, step in enumerate(np.flatnonzero(workloads == workloads[drawn]).tolist()):
                self._found[rank, step] = {
                    name: _bars(each[at], side.sites)
                    for name, each in stored.items()
                    if each and each[at]
                }
        return self._found[rank, drawn]


def _bars(stored: bytes, sites: list[Site]) -> list[LaneBar]:
    spans = np.frombuffer(stored, SPANS).copy()
    is_short = (spans["cause"] == Cause.HOST) & (spans["end_ns"] - spans["start_ns"] < LONG_NS)
    spans["cause"][is_short] = Cause.LAUNCH
    # Where there are too many, neighbours share a bar by their outer ranges.
    example, kind = distinct_rows(spans["site"], spans["cause"])
    kinds = [(cause, sites[site]) for cause, site in spans[["cause", "site"]][example].tolist()]
    for depth in (None, 2, 1, 0):
        names, name = encode((cause, _name(cause, site, depth)) for cause, site in kinds)
        first = np.flatnonzero(np.diff(name[kind], prepend=NONE))
        if len(first) <= MOST_BARS:
            break
    last = np.append(first, len(spans))[1:] - 1
    start_ns = spans["start_ns"][first]
    end_ns = np.maximum.accumulate(np.maximum(spans["end_ns"][last], start_ns))
    start_ns[1:] = np.maximum(start_ns[1:], end_ns[:-1])
    told = [(Cause(cause).name.lower(), text) for cause, text in names]
    bars = np.column_stack([start_ns, end_ns, name[kind[first]]])[:MOST_BARS]
    return [LaneBar(start, end, *told[index]) for start, end, index in bars.tolist()]


def _name(cause: int, site: Site, depth: int | None) -> str:
    """Launches, and bars that share outer ranges, go without their kernel or call."""
    has_label = bool(site.label) and depth is None and cause != Cause.LAUNCH
    return path_text((*site.path[:depth], *[site.label] * has_label))
