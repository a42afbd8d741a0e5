"""Findings on lost time. Each names the workload per world size that shows it most."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from tracefold.core.findings import Finding, duration, rate
from tracefold.job.breakdown import impact_of, is_skewed, mean_us, step_us
from tracefold.job.experiment import Merged
from tracefold.job.world import Workload, World

# Shares of the step time past which a finding is made.
LARGE_IDLE = 0.25
LARGE_EXPOSURE = 0.1
LARGE_SPREAD = 0.02
# A row is unsteady if its standard deviation is this much of its mean.
UNSTEADY = 0.25


def launch_bound(merged: Merged) -> Iterator[Finding]:
    for world in merged.worlds:
        idle = [workload for workload in world.workloads if _usually_idle(workload) > LARGE_IDLE]
        if not idle:
            continue
        workload = max(idle, key=_usually_idle)
        text = (
            f"{_name(merged, world, workload)} leaves the GPU idle for "
            f"{duration(mean_us(workload, 'idle_us'))}, {_share(workload, 'idle_us'):.0%} of "
        )
        if next(iter(world.infos.values())).steps_found_by == "none":
            severity, impact, text = "info", None, text + "its span, which may include set-up."
        else:
            severity, impact = "warning", impact_of(workload, mean_us(workload, "idle_us"), True)
            typical = f"the mean step, and {_usually_idle(workload):.0%} of a typical one"
            text += f"{typical if is_skewed(workload) else 'each step'}."
        if idle[1:]:
            text += f" {len(idle)} of {len(world.workloads)} workloads idle over {LARGE_IDLE:.0%}."
        yield Finding(
            "launch_bound", severity, text, world.world_size, None, workload.title, impact=impact
        )


def exposed_communication(merged: Merged) -> Iterator[Finding]:
    for world in merged.worlds:
        workload = max(world.workloads, key=lambda workload: _share(workload, "exposed_us"))
        if (share := _share(workload, "exposed_us")) > LARGE_EXPOSURE:
            exposed_us, hidden_us = (mean_us(workload, c) for c in ("exposed_us", "hidden_us"))
            wait_us, transfer_us = (
                np.nansum(workload.times[c]) for c in ("wait_us", "transfer_us")
            )
            text = (
                f"{_name(merged, world, workload)} spends {duration(exposed_us)}, {share:.0%} of "
                "each step, on communication with no compute beside it; "
                f"{duration(hidden_us) if hidden_us else 'none'} is hidden."
            )
            text += _on_the_host(workload)
            if transfer_us:
                waiting = wait_us / (wait_us + transfer_us)
                text += (
                    f" Of the matched collectives' time, {waiting:.0%} is waiting for other ranks."
                )
            severity = "info" if world.shares_a_gpu else "warning"
            impact = None if world.shares_a_gpu else impact_of(workload, exposed_us, True)
            place = world.world_size, None, workload.title
            yield Finding("exposed_communication", severity, text, *place, impact=impact)


def host_transfers(merged: Merged) -> Iterator[Finding]:
    for world in merged.worlds:
        workload = max(world.workloads, key=lambda workload: _share(workload, "host_transfer_us"))
        if (share := _share(workload, "host_transfer_us")) > LARGE_EXPOSURE:
            time_us, size, gbps = (
                mean_us(workload, c) for c in ("host_transfer_us", "host_bytes", "host_gbps")
            )
            text = (
                f"{_name(merged, world, workload)} spends {duration(time_us)}, {share:.0%} of each "
                "step, on copies between host and GPU with no compute beside them."
            )
            if gbps > 0:
                text += f" All such copies move {rate(size / 1e6)} MB a step, at {rate(gbps)} GB/s."
            place = world.world_size, None, workload.title
            impact = impact_of(workload, time_us, True)
            yield Finding("host_transfers", "warning", text, *place, impact=impact)


def unsteady_row(merged: Merged) -> Iterator[Finding]:
    for world in merged.worlds:
        cases = [
            (spread.std_us / workload.times["step_us"].max(), workload, spread)
            for workload in world.workloads
            if (spread := workload.widest_spread) and spread.std_us > UNSTEADY * spread.mean_us
        ]
        if cases and (worst := max(cases, key=lambda case: case[0]))[0] > LARGE_SPREAD:
            _, workload, spread = worst
            yield Finding(
                "unsteady_row",
                "info",
                f"In {_name(merged, world, workload)}, {spread.row} is unsteady on rank "
                f"{spread.rank}: {duration(spread.mean_us)} on average, with a standard deviation "
                f"of {duration(spread.std_us)} over the steps.",
                world.world_size,
                spread.rank,
                workload.title,
                spread.row.path,
                spread.row.kernel,
            )


def _on_the_host(workload: Workload) -> str:
    """No table of kernels has these calls, so the two longest are named."""
    times_us: Counter[str] = Counter()
    for each in workload.collectives:
        if each.is_on_host:
            times_us[each.row.kernel] += round(each.duration_us * each.launches)
    steps = workload.times["runs"].sum()
    calls = [f"{duration(us / steps)} in {name}" for name, us in times_us.most_common(2)]
    return f" Per step, the mean rank spends {' and '.join(calls)}." if calls else ""


def _usually_idle(workload: Workload) -> float:
    """As a share of the step. A few slow steps make no workload launch-bound."""
    if not is_skewed(workload):
        return _share(workload, "idle_us")
    return mean_us(workload, "typical_idle_us") / (mean_us(workload, "typical_step_us") or np.inf)


def _share(workload: Workload, column: str) -> float:
    return mean_us(workload, column) / (step_us(workload) or np.inf)


def _name(merged: Merged, world: World, workload: Workload) -> str:
    where = f" at world size {world.world_size}" if merged.worlds[1:] else ""
    return f'"{workload.title}"{where}'
