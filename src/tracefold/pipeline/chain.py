"""The stages chained: what the command, the workflow and the Python API all call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from tracefold.core.files import from_builtins, private_json
from tracefold.core.memo import recall, remember
from tracefold.core.stamps import code_version, files_stamp, short_hash
from tracefold.efficiency.roofline.ceilings import ceilings_in
from tracefold.efficiency.roofline.roofs import RoofOptions
from tracefold.job.context import Context
from tracefold.pipeline.analyze import analyze_traces, with_agreed_stalls, with_labelled_trace
from tracefold.pipeline.drawing import drawing
from tracefold.pipeline.warm_up import chores
from tracefold.rank.record import Record
from tracefold.results.manifest import MANIFEST, read_manifest, write_manifest
from tracefold.results.outputs import (
    REPORT,
    UNKNOWN_KERNELS_FILE,
    WHATIF,
    earlier_manifest,
    refuse_to_overwrite,
)
from tracefold.traces.cache import Cache, exclusive
from tracefold.traces.discover import find_traces
from tracefold.traces.receipt import FILE_NAME

if TYPE_CHECKING:  # What follows the analysis is imported during it: see warm_up.py.
    from tracefold.report.contents import Report


class Printout(msgspec.Struct):
    """What a report has to tell, besides its files."""

    text: str
    failures: list[str]
    unknown_kernels: int
    no_prediction: str  # why a what-if has none


def report_traces(
    paths: Sequence[Path],
    cache: Cache,
    context: Context,
    jobs: int,
    roof: RoofOptions | None = None,
    tell: partial[str] | None = None,
) -> Printout:
    """From traces, or folders of them, to the results in `cache.results`.

    `tell` makes the text of a report. It is a partial, so that a re-run can tell if it is the same.
    """
    traces, folder = find_traces(paths), cache.results
    refuse_to_overwrite(folder, context.settings)  # before the analysis, which is slow
    with exclusive(cache):
        records = analyze_traces(traces, context.settings, cache, jobs, chores(traces))
        telling = tell and (tell.func.__module__, tell.func.__name__, tell.args, tell.keywords)
        key = _key(records, roof or RoofOptions(), context, telling)
        if memo := recall(cache.folder / "report", key):
            printout = from_builtins(memo.value, Printout)
        else:
            printout = printout_of(report_records(records, folder, context, jobs, roof), tell)
            written = [folder / name for name in (MANIFEST, *read_manifest(folder).files)]
            remember(cache.folder / "report", key, printout, written)
        cache.keep_only(with_labelled_trace(traces, context.settings))
    return printout


def _key(records: Sequence[Record], roof: RoofOptions, *options: object) -> str:
    """A record stands for its trace and the analysis, since its summaries are named after both."""
    receipts = sorted({Path(record.source).with_name(FILE_NAME) for record in records})
    read = files_stamp([*receipts, *roof.gpus, *ceilings_in(roof.ceilings)])
    return short_hash(code_version(), private_json(records), roof, options, read)


def printout_of(report: Report, tell: partial[str] | None) -> Printout:
    from tracefold.report.predictions import why_no_prediction

    merged = report.merged
    return Printout(
        tell(report) if tell else "",
        [failure.message for failure in merged.failures],
        len(merged.unknown_kernels()),
        why_no_prediction(report.replays),
    )


def report_records(
    records: Sequence[Record], folder: Path, context: Context, jobs: int, roof: RoofOptions | None
) -> Report:
    if all(r.failed or r.no_rank for r in records) and (last := earlier_manifest(folder)):
        # Or a gate would judge the last good traces for these.
        write_manifest(folder, msgspec.structs.replace(last, complete=False))
    cache = Cache(folder)
    records = with_agreed_stalls(records, context.settings, cache, jobs)
    with drawing(records, cache, context.name, jobs) as roofline:
        from tracefold.report.contents import make_report, ranks_of
        from tracefold.report.rank_files import making_rank_files
        from tracefold.report.write import write_results

        placed = ranks_of(records)
        with making_rank_files(placed.ranks, cache, context.settings, jobs) as made:
            report = make_report(placed, context, roof, on_roofline=roofline.start)
            with REPORT.claim(folder, _varying_files(report)):
                write_results(folder, report, jobs, made(), roofline.files)
    return report


def _varying_files(report: Report) -> list[str]:
    """What a report writes besides `REPORT.always`."""
    from tracefold.efficiency.layers.ranking import RANKING
    from tracefold.efficiency.mfu.output import EFFICIENCY
    from tracefold.report.rank_files import names_of

    worlds = report.merged.worlds
    names = [name for world in worlds for rank in world.ranks for name in names_of(rank)]
    names += [f"timeline_np{world.world_size}.json.gz" for world in worlds]
    if report.merged.unknown_kernels():
        names.append(UNKNOWN_KERNELS_FILE)
    if report.replays.changes:
        names.append(WHATIF)
    if report.efficiencies.tells_any:
        names.append(EFFICIENCY)
    if report.roofline:
        names += [RANKING, "roofline.json", "roofline.png", "roofline.svg"]
    return names
