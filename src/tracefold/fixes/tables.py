"""ranks.csv, idle.csv, opportunities.csv, plan.csv and whatif.csv."""

from collections.abc import Sequence

import numpy as np

from tracefold.core.findings import path_text, priority, rank_spans
from tracefold.fixes.opportunity import Opportunity
from tracefold.fixes.predict import Replays
from tracefold.job.tables import Rows
from tracefold.job.world import World
from tracefold.timeline.model import Cause

# Per rank and workload. The rest is summed by cause.
MOST_IDLE_ROWS = 200
SMALLER = "(smaller gaps)"
CAUSES = [cause.name.lower() for cause in Cause]


def ranks(replays: Replays) -> Rows:
    before = ["rank", "compute_us", "wait_us", "transfer_us"]
    after = ["unmatched_us", "exposed_us", "hidden_us", "space_us", "total_us", "group"]
    last = ["host", "step_us", "idle_us", "not_judged", "stage", "cost_us", "cause"]
    yield ["world_size", "problem", *before, "straggler", *after, *last]
    for replay in replays.each:
        world, workload, costs = replay.world, replay.workload, replay.costs_us
        slow = {straggler.rank for straggler in workload.stragglers}
        parts = (workload.times[c].tolist() for c in (before, after, ["step_us", "idle_us"]))
        for first, second, step in zip(*parts, strict=True):
            why_not = workload.not_judged.get(rank := first[0])
            # In the replay, a wait that is not matched never gets shorter.
            is_unknown = why_not or replay.declined or (rank in slow and second[0])
            no_cost = (None if is_unknown else 0.0, None)
            yield [
                *(world.world_size, workload.title, *first, None if why_not else rank in slow),
                *(*second, world.infos[rank].host, *step, why_not, workload.shape.stage.get(rank)),
                *costs.get(rank, no_cost),
            ]


def idle(worlds: Sequence[World]) -> Rows:
    yield ["world_size", "rank", "problem", "cause", "path", "call", "idle_us", "source"]
    for world in worlds:
        by_title = {workload.title: workload for workload in world.workloads}
        for rank, info in world.infos.items():
            for workload in (by_title[each.title] for each in info.workloads):
                start, rows = [world.world_size, rank, workload.title], workload.idle[rank]
                for cause, index, idle_us in rows[:MOST_IDLE_ROWS].tolist():
                    site = workload.idle_sites[index]
                    yield [
                        *start,
                        CAUSES[cause],
                        path_text(site.path),
                        site.label,
                        idle_us,
                        site.origin,
                    ]
                rest = rows[MOST_IDLE_ROWS:]
                for cause, idle_us in enumerate(
                    np.bincount(rest["cause"], rest["idle_us"]).tolist()
                ):
                    if idle_us:
                        yield [*start, CAUSES[cause], "", SMALLER, idle_us, ""]


def opportunities(replays: Replays) -> Rows:
    columns = ["kind", "path", "ranks", "gain_us", "predicted_us"]
    columns += ["step_us", "replayed_us", "upper_bound", "advice", "change"]
    columns += ["gain_low_us", "gain_high_us", "changes_numerics", "needs_memory", "fits_memory"]
    yield ["world_size", "problem", *columns]
    cases = [(replay, each) for replay in replays.each for each in replay.opportunities]
    for replay, each in sorted(cases, key=lambda case: priority(case[1].impact(case[0].workload))):
        yield [
            *(replay.world.world_size, replay.workload.title, each.kind),
            *(_path(each), rank_spans(each.ranks)),
            *(each.gain_us, replay.step_us - each.gain_us, replay.step_us, replay.replayed_us),
            *(each.is_at_most, str(each.advice()), each.change),
            *([ns / 1000 for ns in each.range_ns] if each.range_ns else [None, None]),
            *(each.changes_numerics, each.needs_memory, each.fits_memory),
        ]


def plan(replays: Replays) -> Rows:
    columns = ["order", "kind", "path", "gain_us", "predicted_us", "step_us", "change"]
    yield ["world_size", "problem", *columns]
    for replay in replays.each:
        before_us = replay.step_us
        for order, planned in enumerate(replay.plan, 1):
            fix, after_us = planned.fix, replay.step_us - planned.gain_ns / 1000
            yield [
                *(replay.world.world_size, replay.workload.title, order, fix.kind, _path(fix)),
                *(before_us - after_us, after_us, replay.step_us, fix.change),
            ]
            before_us = after_us


def _path(fix: Opportunity) -> str:
    return path_text(fix.sites[0].path) if fix.sites else ""


def whatif(replays: Replays) -> Rows:
    columns = ["step_us", "replayed_us", "predicted_us", "inferred_waits"]
    yield ["world_size", "problem", *columns, "declined"]
    for replay in replays.each:
        yield [
            replay.world.world_size,
            replay.workload.title,
            *(getattr(replay, c) for c in columns),
            replay.no_prediction,
        ]
