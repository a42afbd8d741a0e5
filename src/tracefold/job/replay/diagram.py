"""One replayed step of the ranks that the critical path leads through."""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tracefold.core.columns import NONE, Array, is_in
from tracefold.core.dag import binding_edges, path_back
from tracefold.job.replay.graph import JobGraph
from tracefold.job.shape import JobShape
from tracefold.timeline.model import Cause

MOST_LANES, MOST_BARS_OF_A_LANE = 16, 400
_KINDS = {Cause.GPU: "compute", Cause.COMMUNICATION: "transfer"}


class Bar(NamedTuple):
    start_ns: int  # from the step's start
    end_ns: int
    text: str
    kind: str  # "compute", "transfer", or "host" for the host's work on the critical path
    busy_ns: int  # without the gaps between the pieces that it joins


@dataclass(frozen=True)
class StepDiagram:
    lanes: dict[int, list[Bar]]  # by rank
    critical: list[tuple[int, int, int]]  # (rank, start, end)


def step_diagram(job: JobGraph, shape: JobShape, times_ns: Array) -> StepDiagram:
    edges, slowest = (
        job.edges,
        np.argmax(times_ns[job.steps["until"]] - times_ns[job.steps["since"]]),
    )
    own_steps = job.steps[job.step_owner == job.step_owner[slowest]]
    step = own_steps[len(own_steps) // 2]
    since_ns, until_ns = times_ns[step["since"]], times_ns[step["until"]]
    source = np.ascontiguousarray(edges["source"])
    binding = binding_edges(source, edges["target"], job.lengths_ns(), times_ns)
    path = path_back(int(step["until"]), since_ns, source, binding, times_ns)
    path = path[edges["work_ns"][path] > 0]

    by_time = np.argsort(-np.bincount(job.owner[path], edges["work_ns"][path], 1), kind="stable")
    leading = job.ranks[by_time[: max(len(np.unique(job.owner[path])), 1)]].tolist()
    chain = next((own for own in shape.chains if leading[0] in own), [])
    ranks = list(dict.fromkeys([*chain, *leading, *job.ranks[:2].tolist()]))[:MOST_LANES]
    # One pipeline stands together, so that its microbatches can be followed down the stages.
    ranks.sort(key=lambda rank: (rank not in chain, shape.stage.get(rank, 0), rank))

    def span(chosen: Array) -> tuple[Array, Array]:
        end_ns = times_ns[edges["target"][chosen]]
        both_ns = np.array([end_ns - edges["work_ns"][chosen], end_ns]).clip(since_ns, until_ns)
        first_ns, last_ns = (both_ns - since_ns).astype(np.int64)
        return first_ns, last_ns

    lanes = {}
    shown = np.flatnonzero(is_in(job.ranks, ranks)[job.owner] & (edges["cause"] > Cause.QUEUE))
    if len(own_steps) > 2:  # Steps that were sampled apart are replayed at the same time.
        shown = shown[edges["position"][shown] != NONE]
    shown = np.append(shown, path[edges["cause"][path] < Cause.QUEUE])
    for rank in ranks:
        own = shown[job.ranks[job.owner[shown]] == rank]
        own = own[np.unique(edges["target"][own], return_index=True)[1]]
        own = own[np.argsort(times_ns[edges["target"][own]], kind="stable")]
        bars = []
        for (cause, at), start, end in zip(
            edges[["cause", "site"]][own].tolist(), *(ns.tolist() for ns in span(own)), strict=True
        ):
            kind, site = _KINDS.get(cause, "host"), job.sites[at]
            text = site.label if kind == "transfer" else (*site.path, kind)[0]
            bars += [Bar(start, end, text, kind, end - start)] * (end > start)
        lanes[rank] = _merged(bars, (until_ns - since_ns) / MOST_BARS_OF_A_LANE)
    pieces = zip(
        job.ranks[job.owner[path]].tolist(), *(ns.tolist() for ns in span(path)), strict=True
    )
    stretches = (list(own) for _, own in groupby(pieces, lambda piece: piece[0]))
    critical = [(own[0][0], own[0][1], own[-1][2]) for own in stretches if own[0][0] in lanes]
    return StepDiagram(lanes, critical[: MOST_LANES * MOST_BARS_OF_A_LANE])


def _merged(bars: list[Bar], fine_ns: float) -> list[Bar]:
    """What is too fine to see joins the last bar of its kind. A transfer grows only that far."""
    merged: list[Bar] = []
    last: dict[str, int] = {}
    for bar in bars:
        before = merged[last[bar.kind]] if bar.kind in last else None
        if before and (
            bar.end_ns - before.start_ns < fine_ns
            if bar.kind == "transfer"
            else bar.start_ns - before.end_ns < fine_ns
            and (before.text == bar.text or bar.busy_ns < fine_ns)
        ):
            end_ns, busy_ns = max(bar.end_ns, before.end_ns), before.busy_ns + bar.busy_ns
            merged[last[bar.kind]] = before._replace(end_ns=end_ns, busy_ns=busy_ns)
        else:
            last[bar.kind] = len(merged)
            merged.append(bar)
    return merged
