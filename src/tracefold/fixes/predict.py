"""Replays each workload of each world size."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tracefold.core.changes import Changes
from tracefold.core.findings import priority
from tracefold.efficiency.roofline.roofs import RoofOptions
from tracefold.fixes.kinds import CULPRITS, FIXES, roof
from tracefold.fixes.kinds.communication import is_unmatched, may_hold_waits
from tracefold.fixes.kinds.stragglers import Stragglers
from tracefold.fixes.opportunity import AcrossRanks, Opportunity
from tracefold.fixes.pricing import PlannedFix, Pricing
from tracefold.fixes.rates import usual
from tracefold.fixes.rewrite import Rewrite
from tracefold.fixes.search import Saving, Search
from tracefold.fixes.whatif import WhatIf
from tracefold.job.breakdown import is_under_profiler, step_us
from tracefold.job.replay.diagram import StepDiagram, step_diagram
from tracefold.job.replay.graph import JobGraph, join_ranks
from tracefold.job.replay.ranks import RankGraphs
from tracefold.job.replay.untraced import with_faster_host
from tracefold.job.world import Workload, World

# A replay that misses the measured step by more than this predicts nothing.
MOST_ERROR = 0.1
# Nor does one that stays so many times the untraced step, however quick its launches.
MOST_UNEXPLAINED = 2

FixSelection = Callable[[Opportunity], bool]


@dataclass(frozen=True)
class Replay:
    """Its times are those of the replayed steps, scaled to the mean of all."""

    world: World
    workload: Workload
    step_us: float  # of the slowest rank, and untraced where that is known
    declined: str = ""  # why there is no prediction
    replayed_us: float | None = None
    predicted_us: float | None = None
    refused: str = ""  # why there is none for the changes asked for, although it is replayed
    inferred_waits: int = 0
    unpriced_us: float = 0  # of work in fp32 on a GPU whose peaks are not known
    opportunities: list[Opportunity] = field(default_factory=list)  # in the order of findings
    plan: list[PlannedFix] = field(default_factory=list)
    selected_gains_us: list[float | None] = field(default_factory=list)
    """Of each selection's fixes together. None if it has none."""
    diagram: StepDiagram | None = None
    costs_us: dict[int, tuple[float, str]] = field(default_factory=dict)
    """For each rank that is to blame, what it costs a step once the others are fixed, and why."""

    @property
    def no_prediction(self) -> str:
        return self.declined or self.refused


@dataclass(frozen=True)
class Replays:
    each: list[Replay]
    changes: Changes | None
    worlds: list[World]  # without the stragglers that the replay cleared

    @property
    def several_worlds(self) -> bool:
        return len(self.worlds) > 1


def replay_worlds(
    worlds: Sequence[World],
    graphs: RankGraphs,
    changes: Changes | None,
    savings: Mapping[tuple[int, str], Sequence[Saving]],
    options: RoofOptions,
    selections: Sequence[FixSelection] = (),
) -> Replays:
    """`savings` are by world size and workload, the largest first."""
    whatif = WhatIf(changes, worlds, graphs.sites()) if changes else None
    each, judged = [], []
    for world in worlds:
        replays = []
        for workload in world.workloads:
            replay = Replay(world, workload, step_us(workload))
            if isinstance(job := _job(graphs, world, workload), str):
                replays.append(replace(replay, declined=job))
            else:
                own = savings.get((world.world_size, workload.title), ())
                replays.append(_replayed(replay, job, whatif, own, options, selections))
        judged.append(replace(world, workloads=[replay.workload for replay in replays]))
        each += [replace(replay, world=judged[-1]) for replay in replays]
    if whatif and any(not replay.declined for replay in each):
        whatif.refuse_no_effect(any(replay.refused for replay in each))
    return Replays(each, changes, judged)


def _job(graphs: RankGraphs, world: World, workload: Workload) -> JobGraph | str:
    own = graphs.take(world.world_size, workload.title, workload.by_step_key)
    return own if isinstance(own, str) else join_ranks(*own, workload.lags)


def _replayed(
    replay: Replay,
    job: JobGraph,
    whatif: WhatIf | None,
    savings: Sequence[Saving],
    options: RoofOptions,
    selections: Sequence[FixSelection],
) -> Replay:
    if not job.observed_ns > 0:
        return replace(replay, declined="the replayed steps take no time")
    times_ns = job.times_ns(job.lengths_ns())
    baseline_ns, scale = job.step_at(times_ns), replay.step_us / job.observed_ns
    replay = replace(replay, replayed_us=baseline_ns * scale, inferred_waits=job.inferred_waits)
    if abs(error := baseline_ns / job.observed_ns - 1) > MOST_ERROR:
        why = "ranks shared a GPU, and " * replay.world.shares_a_gpu
        return replace(replay, declined=f"{why}the replay misses the step by {error:+.0%}")
    if replay.workload.untraced.steps_us:
        share = replay.step_us / replay.workload.times["step_us"].max()
        job = with_faster_host(job, baseline_ns, share, 1 / usual("factor", "profiled_host"))
        times_ns = job.times_ns(job.lengths_ns())
        baseline_ns, scale = job.step_at(times_ns), replay.step_us / job.observed_ns
        if baseline_ns > MOST_UNEXPLAINED * 1000 * replay.step_us:
            why = f"the traced steps took {1 / share:.0f} times as long as the untraced ones, which"
            return replace(replay, declined=f"{why} no profiler explains. Capture more steps")
    if job.routes:
        replay = replace(replay, diagram=step_diagram(job, replay.workload.shape, times_ns))
    del times_ns
    pricing = Pricing(Search(job, baseline_ns, replay.world, replay.workload, savings, options))
    found = _find(pricing)
    replay = _with_fixes(replay, pricing, found, scale)
    selected = ([e for e in found if e.can_be_planned and selects(e)] for selects in selections)
    gains_us = [
        pricing.search.gain_ns(pricing.scenario(own)) * scale if own else None for own in selected
    ]
    replay = replace(replay, selected_gains_us=gains_us)
    if whatif is None:
        return replay
    scenario = whatif.change(pricing.scenario(whatif.asked_for(found)), replay.workload)
    if why := _why_not(replay, whatif.changes):
        return replace(replay, refused=why)
    return replace(replay, predicted_us=scenario.step_ns() * scale)


def _find(pricing: Pricing) -> list[Opportunity]:
    search = pricing.search
    found = [each for find in CULPRITS for each in find(search)]
    search.set_culprits_aside()
    found += [each for find in FIXES for each in find(search)]
    found += pricing.find()
    return [*found, *roof.find(search, list(filter(search.is_worth_telling, found)))]


def _with_fixes(replay: Replay, pricing: Pricing, found: list[Opportunity], scale: float) -> Replay:
    """`scale` turns the replayed steps' ns into the mean step's µs."""
    search, plan = pricing.search, pricing.plan(found)
    found = sorted(filter(search.is_worth_telling, found), key=lambda each: -each.gain_ns)
    costs = search.costs
    for each in found:
        if isinstance(each, AcrossRanks) and not isinstance(each, Stragglers):
            costs = dict.fromkeys(each.ranks, (each.gain_ns, each.kind)) | costs
    workload = replace(replay.workload, stragglers=search.stragglers)
    # The replayed steps may idle more than the mean one.
    times, is_slowed = workload.program_times, is_under_profiler(workload)
    waits_us = float(np.max(times["idle_us"] + times["exposed_us"]))

    def scaled(each: Opportunity) -> Opportunity:
        most_us = waits_us if each.shortens_only_host else np.inf
        gain_ns, *ends = (
            1000 * min(ns * scale, most_us) for ns in (each.gain_ns, *(each.range_ns or ()))
        )
        range_ns = (ends[0], ends[1]) if ends else None
        return replace(
            each, gain_ns=gain_ns, range_ns=range_ns, is_under_profiler=is_slowed, edit=None
        )

    # What holds the first fix's gain down holds for the whole plan.
    excess_ns = 1000 * plan[0].gain_ns * scale - scaled(plan[0].fix).gain_ns if plan else 0
    planned, most_ns = [], 1000 * (waits_us + float(times["host_transfer_us"].max()))
    for step in plan:
        if isinstance(step.fix, Rewrite | AcrossRanks):  # Until then the kernels' time stays.
            most_ns = np.inf
        gain_ns = min(1000 * step.gain_ns * scale - excess_ns, most_ns)
        planned.append(PlannedFix(scaled(step.fix), gain_ns))
    return replace(
        replay,
        workload=workload,
        unpriced_us=pricing.unpriced_ns * scale,
        opportunities=sorted(map(scaled, found), key=lambda e: priority(e.impact(workload))),
        plan=planned,
        costs_us={rank: (ns * scale, kind) for rank, (ns, kind) in costs.items()},
    )


def _why_not(replay: Replay, changes: Changes) -> str:
    if changes.communication != 1 and may_hold_waits(replay.world, replay.workload):
        return "its transfers cannot be told from waits without every rank's matching kernels"
    is_of_some = (changes.like_peers or changes.ranks) and len(replay.workload.times) > 1
    if is_of_some and is_unmatched(replay.workload):
        return "the ranks wait for each other in communication that cannot be matched"
    meant = [
        rank
        for rank in replay.workload.times["rank"].tolist()
        if not changes.ranks or any(first <= rank <= last for first, last in changes.ranks)
    ]
    if changes.like_peers and meant and all(rank in replay.workload.not_judged for rank in meant):
        return f"rank {meant[0]} has no peer to be like"
    return ""
