"""Findings on the fixes, and on each straggler with what it costs the job."""

from collections import defaultdict
from collections.abc import Iterator

from tracefold.core.findings import (
    LARGE_GAIN,
    Finding,
    counted,
    duration,
    in_order,
    rank_list,
    short_path_text,
)
from tracefold.fixes.kinds.stragglers import Stragglers
from tracefold.fixes.opportunity import AcrossRanks, Opportunity
from tracefold.fixes.predict import Replay, Replays
from tracefold.job.breakdown import impact_of, median_rank
from tracefold.job.stragglers import Straggler
from tracefold.job.world import Workload
from tracefold.timeline.model import Cause

MOST_FINDINGS = 6
STRAGGLERS_IN_FULL = 5
# The share of the step from which an upper bound is a warning, as a large sure gain is.
LARGE_BOUND = 0.1


def opportunities(replays: Replays) -> Iterator[Finding]:
    """Each fix once, for the workload in which it gains most time."""
    cases: dict[object, list[tuple[Replay, Opportunity]]] = defaultdict(list)
    for replay in replays.each:
        for each in replay.opportunities:
            if not isinstance(each, Stragglers):  # They have findings of their own.
                cases[each.fault].append((replay, each))
    found = []
    for own in cases.values():
        replay, each = max(own, key=lambda case: case[1].impact(case[0].workload).total_us)
        impact = each.impact(replay.workload)
        is_large = each.is_named and impact.share > (LARGE_BOUND if each.is_bound else LARGE_GAIN)
        where = f" at world size {replay.world.world_size}" * replays.several_worlds
        share = f"{each.gain_us / replay.step_us:.0%}" + f"; {each.range_text}" * bool(
            each.range_text
        )
        text = (
            f"Gain {each.gain_text} of {duration(replay.step_us)} ({share}) in "
            f'"{replay.workload.title}"{where}: {each.advice()}'
        )
        text += f" It gains in {counted(len(own) - 1, 'more workload')}." * bool(own[1:])
        found.append(
            Finding(
                each.kind if isinstance(each, AcrossRanks) else "opportunity",
                "warning" if is_large and not replay.world.shares_a_gpu else "info",
                text,
                replay.world.world_size,
                each.ranks[0] if each.ranks else None,
                replay.workload.title,
                each.sites[0].path if each.sites else None,
                impact=impact,
                fix=replay.opportunities.index(each),
            )
        )
    yield from in_order(found)[:MOST_FINDINGS]


def unpriced(replays: Replays) -> Iterator[Finding]:
    replay = max(replays.each, key=lambda each: each.unpriced_us, default=None)
    if replay and replay.unpriced_us > LARGE_BOUND * replay.step_us:
        gpu = replay.world.infos[median_rank(replay.workload)].gpu.name or "this GPU"
        text = (
            f'In "{replay.workload.title}", {duration(replay.unpriced_us)} a step of GEMMs and the '
            f"like run in fp32. Mixed precision may be the best fix, but is not priced, since not "
            f"all peaks of {gpu} are known. Name a like GPU with --device, or give --gpus."
        )
        yield Finding("unpriced", "warning", text, replay.world.world_size)


def not_replayed(replays: Replays) -> Iterator[Finding]:
    if declined := [replay for replay in replays.each if replay.declined]:
        first = declined[0]
        text = (
            f'No gains are predicted for "{first.workload.title}"'
            + f" and {counted(len(declined) - 1, 'more workload')}" * bool(declined[1:])
            + f": {first.declined}."
        )
        yield Finding("not_replayed", "info", text, first.world.world_size)


def stragglers(replays: Replays) -> Iterator[Finding]:
    worlds: dict[int, dict[int, list[tuple[Replay, Straggler]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for replay in replays.each:
        for straggler in replay.workload.stragglers:
            worlds[replay.world.world_size][straggler.rank].append((replay, straggler))
    for size, cases in worlds.items():
        worst = [max(own, key=lambda case: case[1].excess_us) for own in cases.values()]
        worst.sort(key=lambda case: -case[1].excess_us)
        for replay, straggler in worst[:STRAGGLERS_IN_FULL]:
            yield _straggler(replay, straggler, len(cases[straggler.rank]))
        if rest := sorted(straggler.rank for _, straggler in worst[STRAGGLERS_IN_FULL:]):
            text = f"Also stragglers at world size {size}: {rank_list(rest)}. See ranks.csv."
            yield Finding("straggler", "warning", text, size, rest[0])


def _straggler(replay: Replay, straggler: Straggler, workloads: int) -> Finding:
    world, title = replay.world, replay.workload.title
    host = world.infos[straggler.rank].host
    who = f"Rank {straggler.rank} of {world.world_size}" + (f" (host {host})" if host else "")
    excess, row = duration(straggler.excess_us), straggler.rows[0][0]
    if straggler.cause == "compute":
        rows = "; ".join(f"{row} (+{duration(time_us)})" for row, time_us in straggler.rows)
        why = (
            f"computes {excess} longer per step than the {duration(straggler.baseline_us)} of its "
            f"peers, because of {rows}."
        )
    else:
        why = (
            f"arrives late: its peers wait {excess} of a {duration(straggler.baseline_us)} step "
            f"for it, most at {row}. Its kernels are not slower. "
            + _why_idle(replay.workload, straggler)
        )
    text = f"{who} is a straggler. In {title} it {why}"
    impact = impact_of(replay.workload, straggler.excess_us, is_bound=False)
    own = (
        e for e in replay.opportunities if isinstance(e, Stragglers) and straggler.rank in e.ranks
    )
    if fix := next(own, None):
        whom, impact = (
            rank_list(fix.ranks, 4) if fix.ranks[1:] else "it",
            fix.impact(replay.workload),
        )
        text += (
            f" With {whom} like the peers, the step would gain {fix.gain_text} of "
            f"{duration(replay.step_us)} ({impact.share:.0%})."
        )
    if world.workloads[1:]:
        text += f" It is one in {workloads} of {len(world.workloads)} workloads."
    place = (world.world_size, straggler.rank, title, row.path, row.kernel)
    return Finding("straggler", "warning", text, *place, impact=impact)


def _why_idle(workload: Workload, straggler: Straggler) -> str:
    for cause, site, idle_us in workload.idle[straggler.rank][:1].tolist():
        if cause != Cause.QUEUE and 2 * idle_us > straggler.excess_us:
            where = short_path_text(workload.idle_sites[site].path) or "no range"
            cause_name = Cause(cause).name.lower()
            return f"Its GPU idles {duration(idle_us)} under {where}, with the cause {cause_name}."
    return "Look at its CPU side, in idle.csv."
