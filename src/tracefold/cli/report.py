"""`tracefold report`: from traces to results, with no config."""

from __future__ import annotations

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tracefold.cli.default_folder import report_folder
from tracefold.cli.options import add_analysis_options, count, settings_from
from tracefold.cli.roof_options import add_roof_arguments, roof_options
from tracefold.core.errors import InputError, verdict
from tracefold.efficiency.roofline.roofs import RoofOptions
from tracefold.job.context import Context
from tracefold.pipeline.analyze import analyze_traces, with_agreed_stalls
from tracefold.pipeline.chain import printout_of, report_traces
from tracefold.rank.summary import load_summary
from tracefold.results.outputs import TABLE
from tracefold.traces.cache import Cache, exclusive
from tracefold.traces.discover import FORMATS, find_traces, stem_of, title_of

if TYPE_CHECKING:  # What follows the analysis is imported during it: see warm_up.py.
    from tracefold.report.contents import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="*",
        type=Path,
        metavar="PATH",
        help=f"traces ({', '.join(FORMATS)}), or folders of them",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="the results folder (default: results/<first PATH's name>, or a longer name if that "
        "holds the results of other traces)",
    )
    add(
        "--query",
        action="append",
        default=[],
        metavar="TERM,...",
        help="for each term, print the sum of its rows. A term is a name as tracefold prints it: "
        "'backward / GPT / head', 'blocks.*.attn', cuBLASGemm, family:gemm",
    )
    add(
        "--error-on-unknown-kernel",
        action=argparse.BooleanOptionalAction,
        default=False,
        help="exit 1 if no rule knows a kernel",
    )
    add(
        "--scaling",
        choices=("strong", "weak"),
        default="strong",
        help="whether the total work or the work per rank is fixed over world sizes "
        "(default: %(default)s)",
    )
    add_analysis_options(parser)
    add_roof_arguments(parser, traces=True)
    add = parser.add_argument_group(
        "one trace, as TensorRT-LLM's parse.py names it",
        "Without -o, its table is written beside it, as .csv, .html and .json.",
    ).add_argument
    add("--file-path", type=Path, metavar="TRACE")
    add(
        "--profile-dir",
        type=Path,
        default=Path("profiles"),
        metavar="DIR",
        help="default: profiles",
    )
    add("--world-size", "--np", type=count, metavar="W")
    add("--rank", type=count, metavar="R", help="default: 0")


def run(arguments: argparse.Namespace) -> int:
    paths = _paths(arguments)
    name = title_of(paths[0])
    context, roof = (
        Context(name, settings_from(arguments), arguments.scaling),
        roof_options(arguments),
    )
    query = [terms for terms in arguments.query if terms]
    tell = partial(_text if arguments.paths else _full_text, query=query)
    if arguments.paths or arguments.output:
        cache = Cache(arguments.output or report_folder(paths), arguments.nsys)
        printout = report_traces(paths, cache, context, arguments.jobs, roof, tell)
        written = [cache.results / "index.html"]
    else:
        report, written = _report_beside(paths[0], context, roof, arguments.nsys, arguments.jobs)
        findings = [f for f in report.findings if f.kind != "missing_ranks"]
        printout = printout_of(replace(report, findings=findings), tell)
    print(printout.text)
    print("Wrote", *written)
    return verdict(printout.failures, printout.unknown_kernels, arguments.error_on_unknown_kernel)


def _text(report: Report, query: list[str]) -> str:
    from tracefold.report.terminal import report_text

    return report_text(report, query)


def _full_text(report: Report, query: list[str]) -> str:
    from tracefold.report.terminal import full_text

    return full_text(report.merged, report.findings, query)


def _report_beside(
    trace: Path, context: Context, roof: RoofOptions, nsys: Path | None, jobs: int
) -> tuple[Report, list[Path]]:
    """As parse.py does: only the trace's own table, in the trace's folder."""
    from tracefold.report.contents import make_report, ranks_of
    from tracefold.report.correlation import write_timelines
    from tracefold.report.rank_files import SUFFIXES, write_rank_files

    traces, cache = find_traces([trace]), Cache(trace.parent, nsys)
    with exclusive(cache):
        records = analyze_traces(traces, context.settings, cache, jobs)
        records = with_agreed_stalls(records, context.settings, cache, jobs)
        report = make_report(ranks_of(records), context, roof)
        cache.drop_unused_exports()
        ranks = [(rank, world) for world in report.merged.worlds for rank in world.ranks]
        stems = [stem_of(trace) + (f"_rank{rank.rank}" if ranks[1:] else "") for rank, _ in ranks]
        names = [stem + suffix for stem in stems for suffix in SUFFIXES]
        with TABLE.claim(cache.results, names):
            for stem, (rank, world) in zip(stems, ranks, strict=True):
                write_rank_files(
                    cache.results / stem,
                    rank,
                    summary := load_summary(rank.summary),
                    context.settings,
                    world.shares_a_gpu,
                    has_index=False,
                )
                if write_timelines(cache.results / f"{stem}.json", summary):
                    names.append(f"{stem}.json")
    return report, [cache.results / name for name in names]


def _paths(arguments: argparse.Namespace) -> list[Path]:
    given = [
        bool(arguments.paths),
        arguments.file_path is not None,
        arguments.world_size is not None,
    ]
    if sum(given) != 1:
        raise InputError("give exactly one of PATH, --file-path and --world-size.")
    if arguments.world_size is None:
        if arguments.rank is not None:
            raise InputError("--rank goes with --profile-dir and --world-size.")
        if arguments.file_path and arguments.file_path.is_dir():
            raise InputError(f"{arguments.file_path}: --file-path takes one trace, not a folder.")
        return arguments.paths or [arguments.file_path]
    stem = arguments.profile_dir / f"report_np{arguments.world_size}_rank{arguments.rank or 0}"
    candidates = [stem.with_suffix(suffix) for suffix in FORMATS]
    return [next((path for path in candidates if path.exists()), candidates[0])]
