"""Findings on one rank's steps: how they were found, and what is left out."""

from collections.abc import Iterator

import numpy as np

from tracefold.core.columns import NONE, encode, slices_of
from tracefold.core.findings import Finding, counted, duration
from tracefold.layers.names import without_numbers
from tracefold.rank.folded import MOST_NAMED, NOTABLE_SHARE, Folded
from tracefold.rank.rows import shares_rows
from tracefold.steps.keep import SETTLING_FACTOR, WARMUP_FACTOR, Warmup, slow_at_start
from tracefold.steps.markers import IGNORE

SLOW_FIRST_STEP = 1.5
NOTABLE_LIFT = 0.03  # of the mean
OVERLAP = 0.1  # of Total
WHY_WARMUP = {
    Warmup.SLOW: f"at over {WARMUP_FACTOR} times the median",
    Warmup.SETTLES: f"for ending at over {SETTLING_FACTOR} times the slowest later step",
    Warmup.TUNES: "for launching far more kernels than any other step, as tuning does",
    Warmup.NAMED: "for lying under a range of that name",
}


def cut_short(folded: Folded) -> Iterator[Finding]:
    for workload in folded.rank.steps.workloads:
        found, kept = len(workload.steps), len(workload.kept)
        cut = [position for position in workload.cut if position >= workload.warmup]
        is_last_only = cut == [found - 1] and workload.steps[-1] == len(folded.rank.steps.names) - 1
        left_out = " Its last step is unfinished and left out." if is_last_only else ""
        rest = (
            f"The means are over {kept} step{'s' * (kept > 1)}."
            if kept
            else "None is left after warm-up."
        )
        if cut and not is_last_only:
            yield Finding(
                "cut_short",
                "warning",
                f'The trace lacks GPU work or launches of "{workload.title}", as when a program is '
                f"killed before the profiler has saved them. That leaves out {len(cut)} "
                f"of its {found} steps. {rest}",
                case="lost work",
            )
        if found < (workload.announced or 0):
            yield Finding(
                "cut_short",
                "warning",
                f'"{workload.title}" has {found} of its {workload.announced} announced steps: the '
                f"program or the capture ended early.{left_out} {rest}",
                case="ended early",
            )
        elif left_out:
            yield Finding(
                "cut_short", "warning", f'The trace ends inside "{workload.title}".{left_out}'
            )
    specs, steps = folded.rank.markers.specs, folded.rank.steps
    if steps.found_by == "markers" and (empty := len(specs) - len(steps.workloads)) > 0:
        text = f"{empty} of {len(specs)} announced workloads have no step."
        yield Finding("cut_short", "warning", text, case="no step")


def short_step(folded: Folded) -> Iterator[Finding]:
    events = np.bincount(folded.rank.steps.of_event + 1)[1:]
    for workload in folded.rank.steps.workloads:
        if workload.short:
            *others, last = events[workload.steps]
            yield Finding(
                "short_step",
                "info",
                f'The last step of "{workload.title}" is left out: it has '
                f"{counted(last, 'GPU event')}, where the others have {np.median(others):,.0f}, "
                "as when a loop breaks off early.",
                problem=workload.title,
            )


def dropped_warmup(folded: Folded) -> Iterator[Finding]:
    for why, reason in WHY_WARMUP.items():
        firsts = [
            ("the first " + (f"{p.warmup} steps" if p.warmup > 1 else "step") + f' of "{p.title}"')
            for p in folded.rank.steps.workloads
            if p.warmup and p.why_warmup == why
        ]
        if firsts:
            yield Finding(
                "dropped_warmup",
                "info",
                f"Left out as warm-up, {reason}: "
                f"{'; '.join(firsts[:MOST_NAMED])}{'; and more' * bool(firsts[MOST_NAMED:])}. "
                "--warmup-times 0 keeps them.",
                case=why.name,
            )


def only_warmup(folded: Folded) -> Iterator[Finding]:
    workloads = folded.rank.steps.workloads
    if gone := [p.title for p in workloads if len(p.steps) <= p.warmup and not p.announced]:
        text = f"No step is left after warm-up of {', '.join(gone[:MOST_NAMED])}"
        yield Finding(
            "dropped_warmup", "warning", text + (" and more." if gone[MOST_NAMED:] else ".")
        )


def slow_first_step(folded: Folded) -> Iterator[Finding]:
    for index, workload in enumerate(p for p in folded.rank.steps.workloads if len(p.kept)):
        totals_us = folded.steps["total_us"][folded.steps["workload"] == index]
        if not (slow := slow_at_start(totals_us, SLOW_FIRST_STEP, each=False)):
            continue
        if totals_us.mean() < (1 + NOTABLE_LIFT) * totals_us[slow:].mean():
            continue
        steps, take, lift, them = "kept step", "spans", "raises", "it"
        if slow > 1:
            steps, take, lift, them = f"{slow} kept steps", "span up to", "raise", "them"
        yield Finding(
            "slow_first_run",
            "warning",
            f'The first {steps} of "{workload.title}" {take} {duration(totals_us[:slow].max())}, '
            f"against a median of {duration(np.median(totals_us))}, and {lift} the means. Drop "
            f"{them} with --warmup-times {workload.kept_positions[slow - 1] + 1}.",
            problem=workload.title,
        )


def differing_steps(folded: Folded) -> Iterator[Finding]:
    for index, workload in enumerate(folded.workloads):
        present = folded.rows["present"][folded.rows["workload"] == index]
        if len(rare := present[present < workload.steps_kept]):
            counts = f"{rare.min()}" + (f" to {rare.max()}" if rare.max() > rare.min() else "")
            yield Finding(
                "differing_runs",
                "info",
                f'The steps of "{workload.title}" differ: {len(rare)} of {len(present)} rows occur '
                f"in only {counts} of the {workload.steps_kept} kept steps. Means are over all.",
                problem=workload.title,
            )


def outside_steps(folded: Folded) -> Iterator[Finding]:
    rank = folded.rank
    texts, ranges = rank.trace.range_texts, rank.unit.ranges
    ignored = rank.stacks.any(np.array([text == IGNORE for text in texts], bool)[ranges.text])
    if rank.steps.found_by not in ("markers", "none"):
        origins, first_ns = rank.unit.origins, rank.steps.start_ns[0]
        sets_up = (origins.launch_thread != NONE) & (origins.launch_ns < first_ns)
        if (share := folded.share(sets_up)) > NOTABLE_SHARE:
            text = f"{share:.0%} of the GPU time comes before the first step, and is left out."
            yield Finding("set_up", "info", text)
        ignored |= sets_up
    # Events that have no launch have a finding of their own.
    outside = (rank.places.step == NONE) & ~ignored & (rank.unit.origins.launch_thread != NONE)
    if (share := folded.share(outside, ~ignored)) <= NOTABLE_SHARE:
        return
    outermost, name = encode(without_numbers(path[0]) if path else "" for path in rank.paths)
    of_event = name[rank.places.path]
    duration_ns = rank.unit.events.end_ns - rank.unit.events.start_ns
    largest = int(np.bincount(of_event[outside], duration_ns[outside]).argmax())
    under = folded.share(outside & (of_event == largest), ~ignored)
    text = f"{share:.0%} of the GPU time was launched outside every step, and is not in the table."
    # With markers, the program has said what it wants measured.
    is_a_choice = rank.steps.found_by != "markers"
    if is_a_choice and outermost[largest] and under > NOTABLE_SHARE:
        text += f" {under:.0%} is under {outermost[largest]!r}: --step can match it too."
    yield Finding(
        "outside_runs", "warning" if share > (0.25 if is_a_choice else 0.5) else "info", text
    )


def overlapping_steps(folded: Folded) -> Iterator[Finding]:
    for index, workload in enumerate(folded.workloads):
        steps = folded.steps[(folded.steps["workload"] == index) & (folded.steps["total_us"] > 0)]
        starts_us = np.sort(steps["start_ns"] / 1000)
        ends_us = np.sort(steps["start_ns"] / 1000 + steps["total_us"])
        total_us = steps["total_us"].mean() if len(steps) > 1 else 0
        if total_us and np.median(ends_us[:-1] - starts_us[1:]) > OVERLAP * total_us:
            is_marked = folded.rank.steps.found_by == "markers"
            every_us = np.diff(ends_us).mean() if is_marked else np.nanmean(steps["step_us"])
            if every_us >= total_us:
                continue
            yield Finding(
                "overlapping_runs",
                "warning" if is_marked else "info",
                f'The steps of "{workload.title}" overlap on the GPU: one ends every '
                f"{duration(every_us)}, but each spans {duration(total_us)}. So the table's Total "
                "is more than a step takes, and its gaps hold other steps' work.",
                problem=workload.title,
            )


def iterations(folded: Folded) -> Iterator[Finding]:
    """Where workloads take regular turns, as a rollout and its updates do."""
    workloads = folded.rank.steps.workloads
    if not 1 < len(workloads) == len(folded.workloads) <= MOST_NAMED:
        return
    of_step = np.zeros(len(folded.rank.steps.names), np.int64)
    for index, workload in enumerate(workloads):
        of_step[workload.steps] = index
    turns = [(int(of_step[own.start]), own.stop - own.start) for own in slices_of(of_step)]
    whole = turns[1:-1]  # The trace may cut the others.
    if len(whole) >= 2 * len(workloads) == 2 * len(set(whole)):
        each = sorted(set(whole))
        time_us = sum(
            count * np.nanmean(folded.steps["step_us"][folded.steps["workload"] == index])
            for index, count in each
        )
        parts = " and ".join(f'{counted(n, "step")} of "{workloads[i].title}"' for i, n in each)
        text = f"An iteration of the loop is {parts}, and takes {duration(time_us)}."
        yield Finding("iteration", "info", text)


def no_steps(folded: Folded) -> Iterator[Finding]:
    rank = folded.rank
    if rank.steps.found_by == "none":
        yield Finding(
            "no_steps",
            "info",
            "Neither the ranges nor the launches show a step that repeats, so the whole trace is "
            "one step."
            + (" It is long, so repeats of a kernel share a row." if shares_rows(rank) else "")
            + " If it has several steps, put a range around each, or name one with --step.",
        )
    elif rank.steps.found_by == "launches":
        yield Finding(
            "found_steps",
            "info",
            f"No range spans a step, so the {len(rank.steps.names):,} steps are taken from what "
            "repeats in the launches. If they are not yours, name a range with --step.",
        )


FINDERS = [
    cut_short,
    short_step,
    dropped_warmup,
    only_warmup,
    slow_first_step,
    differing_steps,
    outside_steps,
    overlapping_steps,
    iterations,
    no_steps,
]
