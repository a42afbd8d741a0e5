"""`tracefold whatif`: a report, with the step time that some changes would give."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tracefold.cli.default_folder import report_folder
from tracefold.cli.options import add_analysis_options, settings_from
from tracefold.cli.roof_options import add_roof_arguments, roof_options
from tracefold.core.changes import FIX_KINDS, Changes, parse_fixes, parse_ranks
from tracefold.core.errors import InputError, require_whole
from tracefold.job.context import Context
from tracefold.pipeline.chain import report_traces
from tracefold.results.outputs import WHATIF
from tracefold.traces.cache import Cache
from tracefold.traces.discover import title_of

if TYPE_CHECKING:  # What follows the analysis is imported during it: see warm_up.py.
    from tracefold.report.contents import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="TRACE", help="or a folder of them")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="the results folder, as for `report`"
    )
    add = parser.add_argument_group("changes", "The first four may be repeated.").add_argument
    add("--fix", action="append", default=[], metavar="KIND", help=f"make {', '.join(FIX_KINDS)}")
    for flag, name, what in (
        ("--gpu", "TERM", "the kernels that `report --query TERM` would sum"),
        ("--host", "TERM", "the host's time in a range or call; 0 removes it"),
    ):
        add(
            flag,
            action="append",
            default=[],
            type=_with_factor,
            metavar=f"{name}=FACTOR",
            help=f"scale {what}",
        )
    add(
        "--no-sync",
        action="append",
        default=[],
        metavar="TERM",
        help="the blocking calls that the term selects return at once",
    )
    add("--graphs", action="store_true", help="remove the cost of launching, as CUDA graphs do")
    add("--communication", type=float, metavar="FACTOR", help="scale all transfers")
    add("--like-peers", action="store_true", help="give ranks the compute of their peers' median")
    add("--ranks", default="", metavar="6-7,12", help="change only these ranks")
    add_analysis_options(parser)
    add_roof_arguments(parser, traces=True)


def run(arguments: argparse.Namespace) -> int:
    if arguments.communication == 1:
        raise InputError("--communication 1 changes nothing.")
    changes = Changes(
        fixes=parse_fixes(arguments.fix),
        gpu=_factors("--gpu", arguments.gpu),
        host=_factors("--host", arguments.host),
        no_sync=tuple(arguments.no_sync),
        graphs=arguments.graphs,
        communication=1.0 if arguments.communication is None else arguments.communication,
        like_peers=arguments.like_peers,
        ranks=parse_ranks(arguments.ranks),
    )
    paths = arguments.paths
    context = Context(title_of(paths[0]), settings_from(arguments), changes=changes)
    cache = Cache(arguments.output or report_folder(paths), arguments.nsys)
    roof = roof_options(arguments)
    printout = report_traces(paths, cache, context, arguments.jobs, roof, partial(_text))
    print(printout.text)
    print("Wrote", cache.results / WHATIF)
    require_whole(printout.failures)
    if printout.no_prediction:
        raise InputError(f"nothing can be predicted: {printout.no_prediction}.")
    return 0


def _text(report: Report) -> str:
    from tracefold.report.predictions import predictions_text

    return predictions_text(report.replays)


def _factors(flag: str, given: list[tuple[str, float]]) -> dict[str, float]:
    terms = [term for term, _ in given]
    if twice := [term for term in terms if terms.count(term) > 1]:
        raise InputError(f"{flag} has two factors for {twice[0]!r}.")
    return dict(given)


def _with_factor(text: str) -> tuple[str, float]:
    name, _, factor = text.rpartition("=")
    try:
        if name:
            return name, float(factor)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a name, `=` and a factor, not {text!r}")
