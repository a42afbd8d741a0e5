"""The page of a whole experiment."""

from pathlib import Path

import msgspec

from tracefold.core.files import atomic
from tracefold.efficiency.layers.page import roofline_data
from tracefold.efficiency.mfu.output import efficiency_data
from tracefold.fixes.predict import Replays
from tracefold.job.world import World
from tracefold.render.budget import JOBS_BYTES, MAX_WORKLOADS, RANKS_BYTES, encoded
from tracefold.render.pages import write_page
from tracefold.report.contents import Report
from tracefold.report.page.detailed import choose_detailed_ranks, detailed_data
from tracefold.report.page.details import experiment_details
from tracefold.report.page.first_screen import first_screen, told_in_full
from tracefold.report.page.job import job_data
from tracefold.report.page.notable import telling_workload
from tracefold.report.page.ranks import ranks_data, unmatched_share
from tracefold.report.page.scaling import scaling_data
from tracefold.report.page.sizes import size_curves
from tracefold.report.page.steps import steps_data
from tracefold.report.perfetto import perfetto_trace


def write_index(folder: Path, report: Report) -> list[str]:
    """Write index.html and what goes with it, and return the files' names."""
    merged, findings = report.merged, report.findings
    in_full = told_in_full(report.stories, findings)
    each_world = choose_detailed_ranks(merged.worlds, findings)
    worlds = []
    for detailed in each_world:
        export, exported = perfetto_trace(detailed.summaries, detailed.placed, detailed.lanes)
        with atomic(folder / detailed.export_name) as scratch:
            scratch.write_bytes(export)
        across = ranks_data(detailed.world, detailed.reasons, RANKS_BYTES // len(each_world))
        more: dict[str, object] = {"across": across, "sizeCurves": size_curves(detailed.world)}
        more["unmatched"] = unmatched_share(detailed.world)
        more["jobs"] = _jobs(detailed.world, report.replays, JOBS_BYTES // len(each_world))
        worlds.append(detailed_data(detailed, export, exported, len(each_world)) | more)
    views = {
        "ranks": any(world.ranks[1:] for world in merged.worlds),
        "scaling": merged.scaling or worlds[0]["sizeCurves"],
        "roofline": report.roofline or report.efficiencies.tells_any or report.counters.workloads,
        "compare": merged.context.comparisons,
    }
    write_page(
        folder / "index.html",
        "index.html",
        title=merged.context.name,
        comparisons=merged.context.comparisons,
        has_trials=merged.context.has_trials,
        empty=[view for view, content in views.items() if not content],
        partial=[
            detailed for detailed in each_world if len(detailed.tables) < len(detailed.world.ranks)
        ],
        data={
            "worlds": worlds,
            "steps": steps_data(in_full),
            "module": merged.context.settings.module,
            "scaling": scaling_data(merged.scaling),
            "roofline": roofline_data(report.roofline),
            "efficiency": efficiency_data(report.efficiencies, report.counters),
        },
        **first_screen(merged, findings, report.stories, in_full),
        **experiment_details(merged, [detailed.summaries for detailed in each_world], findings),
    )
    return ["index.html", *(detailed.export_name for detailed in each_world)]


def _jobs(world: World, replays: Replays, most_bytes: int) -> dict[int, msgspec.Raw]:
    """By workload while they fit, the most telling one first."""
    own = [each for each in replays.each if each.world is world][:MAX_WORKLOADS]
    jobs: dict[int, msgspec.Raw] = {}
    for index in dict.fromkeys([telling_workload(world), *range(len(own))] * bool(world.ranks[1:])):
        if (most_bytes := most_bytes - len(data := encoded(job_data(own[index])))) < 0:
            break
        jobs[index] = data
    return jobs
