"""Merges all of an experiment's ranks and world sizes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path

from tracefold.core.errors import InputError, by_cause
from tracefold.job.context import Context
from tracefold.job.identity import (
    Capture,
    Failure,
    Identified,
    PassedOver,
    canonical_place,
    identify,
)
from tracefold.job.scaling import Scaling, compare_world_sizes
from tracefold.job.world import Reader, World, merge_world
from tracefold.rank.record import Rank, Record


@dataclass(frozen=True)
class Merged:
    context: Context
    worlds: list[World]
    scaling: list[Scaling]
    failures: list[Failure]
    passed_over: list[PassedOver]
    captures: list[str]  # their names, if a rank has several

    def missing_ranks(self, world: World) -> list[range]:
        """Those that have neither a summary nor a failure, and were not left out on purpose."""
        broken = {f.place[0] for f in self.failures if f.place and f.place[1] == world.world_size}
        seen = {*world.infos, *broken}
        if world.receipt:
            asked = sorted(
                place[0] for name in world.receipt.reports if (place := canonical_place(Path(name)))
            )
            wanted = set(self.context.ranks or asked) - seen
            return [range(rank, rank + 1) for rank in asked if rank in wanted]
        edges = [-1, *sorted(rank for rank in seen if rank < world.world_size), world.world_size]
        return [gap for before, after in pairwise(edges) if (gap := range(before + 1, after))]

    def unknown_kernels(self) -> list[tuple[str, float]]:
        """The names that no rule knows, with their share of the tabulated time, largest first."""
        infos = [info for world in self.worlds for info in world.infos.values()]
        times: Counter[str] = Counter()
        for info in infos:
            times.update(info.unknown_ns)
        tabulated_ns = sum(info.coverage.tabulated_ns for info in infos)
        return [(name, time_ns / tabulated_ns) for name, time_ns in times.most_common()]


@dataclass(frozen=True)
class FoundRanks:
    ranks: list[Rank]  # sorted
    found: Identified


def place_ranks(records: Sequence[Record], join: Callable[[list[Capture]], Path]) -> FoundRanks:
    """`join` makes one summary of a rank's captures."""
    found = identify(records)
    ranks = (Rank(size, rank, join(own)) for (rank, size), own in found.captures.items())
    return FoundRanks(sorted(ranks), found)


def merge_experiment(placed: FoundRanks, context: Context, readers: Sequence[Reader]) -> Merged:
    ranks, found = placed.ranks, placed.found
    failures = [*context.failures, *found.failures]
    if not ranks:
        raise InputError("\n".join(by_cause(failure.message for failure in failures)))
    worlds = [
        merge_world(list(own), context.settings.module is None, readers)
        for _, own in groupby(ranks, lambda rank: rank.world_size)
    ]
    infos = [info for world in worlds for info in world.infos.values()]
    unmatched = [
        f"--module {why}"
        for term, why in infos[0].unmatched.items()
        if all(term in info.unmatched for info in infos)
    ]
    if unmatched or not any(g.rows for world in worlds for p in world.workloads for g in p.groups):
        source, no_work = infos[0].source, "the kept steps launch no GPU work."
        cause = " ".join(unmatched) or f"{no_work} Was it traced, and launched inside them?"
        raise InputError(
            "\n".join([*by_cause(failure.message for failure in failures), f"{source}: {cause}"])
        )
    asked, most = (
        context.settings.timeline_step,
        max((workload.steps_found for info in infos for workload in info.workloads), default=0),
    )
    if asked is not None and asked >= most:
        raise InputError(
            f"{infos[0].source}: --timeline-step {asked} is past every workload's steps. They "
            f"count from 0, and the last is {most - 1}."
        )
    scaling = compare_world_sizes(worlds, context.scaling)
    names = dict.fromkeys(c.name for own in found.captures.values() for c in own if c.name)
    return Merged(context, worlds, scaling, failures, found.passed_over, list(names))
