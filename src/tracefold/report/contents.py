"""All that a report says, ready to be written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tracefold.core.findings import Finding
from tracefold.core.secrets.redact import MASK
from tracefold.efficiency.layers.merge import LayerRoofline, LayerWork, merge_layers
from tracefold.efficiency.mfu.counters import Counters, SampledRanks, measured_counters
from tracefold.efficiency.mfu.ranks import Efficiencies, StepWork, measure_efficiency
from tracefold.efficiency.operators.calls import Step
from tracefold.efficiency.roofline.roofs import RoofOptions
from tracefold.fixes.kinds.recomputation import weigh_memory
from tracefold.fixes.predict import FixSelection, Replays, replay_worlds
from tracefold.fixes.search import Saving
from tracefold.job.context import Context
from tracefold.job.experiment import FoundRanks, Merged, merge_experiment, place_ranks
from tracefold.job.replay.ranks import RankGraphs
from tracefold.memory.merge import Memories, measure_memory
from tracefold.rank.record import Record
from tracefold.report.findings import all_findings
from tracefold.report.join import joined_summary
from tracefold.report.story import Story, tell_stories


@dataclass(frozen=True)
class Report:
    merged: Merged
    roofline: LayerRoofline | None
    replays: Replays
    findings: list[Finding]
    efficiencies: Efficiencies
    counters: Counters
    stories: list[Story]
    memories: Memories


def ranks_of(records: Sequence[Record]) -> FoundRanks:
    return place_ranks(records, joined_summary)


def make_report(
    placed: FoundRanks,
    context: Context,
    roof: RoofOptions | None,
    selections: Sequence[FixSelection] = (),
    on_roofline: Callable[[LayerRoofline | None], object] = lambda _: None,
) -> Report:
    """`on_roofline` is told of it before the replays, so that it can be drawn meanwhile."""
    roof = roof or RoofOptions()
    graphs, layers, sampled = RankGraphs(), LayerWork(), SampledRanks()
    work = StepWork(roof, context.settings.module is None)
    readers = graphs.read, layers.read, sampled.read, work.read
    merged = merge_experiment(placed, context, readers)
    on_roofline(roofline := merge_layers(layers, roof))
    replays = replay_worlds(
        merged.worlds, graphs, context.changes, _savings(roofline), roof, selections
    )
    merged = replace(merged, worlds=replays.worlds)
    memories = measure_memory(merged.worlds)
    for each in replays.each:
        weigh_memory(each.opportunities, memories[each.world.world_size, each.workload.title])
    efficiency = efficiency_of(merged, work, sampled)
    findings = all_findings(merged, replays, roofline, *efficiency)
    stories = tell_stories(replays, efficiency[0], memories)
    return Report(merged, roofline, replays, findings, *efficiency, stories, memories)


def _savings(roofline: LayerRoofline | None) -> dict[tuple[int, str], list[Saving]]:
    savings: dict[tuple[int, str], list[Saving]] = {}
    for layer in roofline.layers if roofline else ():
        if layer.saving_us and layer.bound and 2 * layer.placed_us > layer.time_us:
            saving = Saving(
                layer.path, layer.saving_us / layer.time_us, layer.bound, layer.saving_us
            )
            savings.setdefault((layer.world_size, layer.workload), []).append(saving)
    return savings


def efficiency_of(
    merged: Merged, work: StepWork, sampled: SampledRanks
) -> tuple[Efficiencies, Counters]:
    columns = ["rank", "steps", "step_us", "idle_us", "exposed_us"]
    step_times = {
        (world.world_size, rank, workload.title): tuple(
            Step(index, steps, 0, *times_us) for _, steps, *times_us in (own, traced)
        )
        for world in merged.worlds
        for index, workload in enumerate(world.workloads)
        for rank, own, traced in zip(
            workload.times["rank"].tolist(),
            workload.program_times[columns].tolist(),
            workload.times[columns].tolist(),
            strict=True,
        )
    }
    # With more ranks, the command is one rank's, and does not run by itself. Nor does one with
    # hidden values, whose mask a shell would take for every file.
    commands = {
        world.world_size: world.receipt.command
        for world in merged.worlds
        if world.world_size == 1 and world.receipt and not world.receipt.prefix
        if MASK not in world.receipt.command
    }
    return measure_efficiency(work, step_times), measured_counters(sampled, commands)
