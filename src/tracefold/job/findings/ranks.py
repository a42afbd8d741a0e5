"""Findings across ranks and world sizes."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from tracefold.core.findings import Finding, duration, rank_list, short_path_text
from tracefold.job.experiment import Merged
from tracefold.job.scaling import Scaling

POOR_EFFICIENCY = 0.7


def rank_groups(merged: Merged) -> Iterator[Finding]:
    for world in merged.worlds:
        workload = max(world.workloads, key=lambda workload: len(workload.groups))
        shown = "; ".join(rank_list(group.ranks.tolist(), 3) for group in workload.groups[:6])
        shown += "; and more" * bool(workload.groups[6:])
        sizes = [
            f"{size} pipeline stages" if kind == "pipeline" else f"{kind}-parallel groups of {size}"
            for kind, size in workload.shape.sizes.items()
        ]
        text = f"At world size {world.world_size}, "
        if workload.shape.stage or (sizes[1:] and not workload.groups[1:]):
            text += f"the job has {', '.join(sizes)}."
            text += f" Ranks are compared within their stage: {shown}." * bool(workload.groups[1:])
        elif workload.groups[1:]:
            text += (
                f"the ranks do {len(workload.groups)} different kinds of work in {workload.title}, "
                f"and are compared only within their group: {shown}."
            )
        else:
            continue
        yield Finding("rank_groups", "info", text, world.world_size, problem=workload.title)


def unmatched_communication(merged: Merged) -> Iterator[Finding]:
    for world in merged.worlds:
        by_reason: dict[str | None, float] = defaultdict(float)
        for workload in world.workloads:
            for collective in workload.collectives:
                by_reason[collective.unmatched] += collective.duration_us * collective.launches
        total_us = sum(by_reason.values())
        by_reason.pop(None, None)
        if total_us and by_reason:
            reasons = "; ".join(
                f"{why} ({time_us / total_us:.0%})"
                for why, time_us in Counter(by_reason).most_common()
            )
            yield Finding(
                "unmatched_communication",
                "info",
                f"At world size {world.world_size}, {sum(by_reason.values()) / total_us:.0%} of "
                "the communication time cannot be matched across ranks, and so is not split into "
                f"wait and transfer: {reasons}.",
                world.world_size,
            )


def scaling_limit(merged: Merged) -> Iterator[Finding]:
    """The workload that scales worst, and the layers where it loses most."""
    honest = [
        table for table in merged.scaling if not table.shared_gpu.any() and table.step_us.all()
    ]
    if not honest:
        return
    table = min(honest, key=lambda table: table.efficiency(table.step_us)[-1])
    efficiency = table.efficiency(table.step_us)[-1]
    lost_us = table.lost_us(table.step_us)[-1]
    losses = [loss for loss in _losses(table)[:3] if loss[0] > 0.1 * lost_us > 0]
    causes = ", ".join(f"{what} ({duration(us)}{more})" for us, what, more, _ in losses)
    lowest = ", the lowest of the workloads" if len(honest) > 1 else ""
    yield Finding(
        "scaling",
        "warning" if efficiency < POOR_EFFICIENCY else "info",
        f"From world size {table.world_sizes[0]} to {table.world_sizes[-1]}, {table.workload} has "
        f"a speed-up of {table.speedup(table.step_us)[-1]:.2f}, a {table.kind} scaling "
        f"efficiency of {efficiency:.0%}{lowest}."
        + (f" It loses {duration(lost_us)} per step, above all in {causes}." if losses else ""),
        int(table.world_sizes[-1]),
        problem=table.workload,
        path=next((path for *_, path in losses if path), None),
    )


def _losses(table: Scaling) -> list[tuple[float, str, str, tuple[str, ...]]]:
    """At the largest world size, largest first. Communication costs only where it is exposed."""
    computing: dict[tuple[str, ...], float] = defaultdict(float)
    talking: dict[tuple[str, ...], float] = defaultdict(float)
    for row, lost_us in zip(table.rows, table.lost_us(table.row_us)[:, -1].tolist(), strict=True):
        (talking if row.family == "communication" else computing)[row.path] += lost_us
    where = max(talking, key=talking.__getitem__, default=())
    exposed_us = table.lost_us(table.exposed_us)[-1]
    most_us = talking.get(where, 0)
    own = f"; communication grows most under {short_path_text(where)}, by {duration(most_us)}"
    losses = [
        (table.lost_us(table.idle_us)[-1], "idle time", "", ()),
        (exposed_us, "exposed communication", own * bool(where), where),
        *((us, short_path_text(path) or "no range", "", path) for path, us in computing.items()),
    ]
    return sorted(losses, key=lambda loss: -loss[0])
