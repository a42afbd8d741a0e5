"""`tracefold diff`: what changed between two sets of results or traces."""

import argparse
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

import msgspec

from tracefold.cli.default_folder import comparison_folder
from tracefold.cli.options import add_analysis_options, settings_from
from tracefold.config.comparisons import checked_limit
from tracefold.core.errors import InputError, describe
from tracefold.core.settings import Settings
from tracefold.diff.compare import compare
from tracefold.diff.gate import GateOn, exit_status_of, judge
from tracefold.diff.output import PAGE, refuse_results_folder, withdraw_comparison, write_comparison
from tracefold.diff.sides import ROLES, Side, require_same_module, stored_side
from tracefold.job.context import Context
from tracefold.pipeline.chain import report_traces
from tracefold.results.manifest import holds_results
from tracefold.results.outputs import COMPARISON
from tracefold.traces.cache import Cache, exclusive
from tracefold.traces.discover import find_traces, title_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = "%(prog)s BASE NEW [options]\n       %(prog)s BASE... --vs NEW... [options]"
    add("base", type=Path, metavar="BASE", help="a results folder, a trace or a folder of traces")
    # With nargs="*", no option could stand between BASE and NEW.
    more = add("more", type=Path, nargs="+", metavar="NEW", help="the same, after the change")
    more.required = False
    add(
        "--vs",
        type=Path,
        nargs="+",
        metavar="NEW",
        help="several captures after the change, against all those named before --vs",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="the folder for the comparison (default: results/diff, or a longer name if that "
        "holds another comparison)",
    )
    add(
        "--fail-above",
        type=_percent,
        metavar="PERCENT",
        help="exit 1 if a workload's step time rose by more than this and beyond noise, and 2 if "
        "that cannot be judged",
    )
    add(
        "--gate-on",
        choices=get_args(GateOn),
        default="step",
        help="the time that is judged: the step's, or that of all kernels but communication, "
        "which the host hardly moves (default: step)",
    )
    add(
        "--memory-limit",
        type=_memory_limit,
        metavar="LIMIT",
        help="exit 1 if a workload's peak memory rose by more than a percentage (5%%) or is above "
        "a size (70GiB), and 2 if it is unknown",
    )
    add_analysis_options(parser)


def run(arguments: argparse.Namespace) -> int:
    listed = [arguments.base, *(arguments.more or ())]
    paths = [listed, arguments.vs] if arguments.vs else [[path] for path in listed]
    if len(paths) != len(ROLES):
        raise InputError("give BASE NEW, or for several captures a side, BASE... --vs NEW...")
    output = Cache(arguments.output or comparison_folder(*paths), arguments.nsys)
    refuse_results_folder(output.results)
    COMPARISON.refuse_foreign(output.results)
    with exclusive(output), _withdrawing(output.results, paths, arguments.fail_above):
        comparison = compare(*_open_sides(paths, settings_from(arguments), output, arguments.jobs))
        outcome = judge(comparison, arguments.fail_above, arguments.gate_on, arguments.memory_limit)
        with COMPARISON.claim(output.results):
            summary = write_comparison(output.results, comparison, outcome)
    # Standard output is the Markdown alone, so that it can be piped into a comment.
    print(summary, end="", flush=True)
    print("Wrote", output.results / PAGE, file=sys.stderr)
    return exit_status_of(outcome)


@contextmanager
def _withdrawing(folder: Path, paths: list[list[Path]], fail_above: float | None) -> Iterator[None]:
    """An earlier verdict goes first, so that it outlives neither an error nor a kill."""
    had_verdict = COMPARISON.own(folder, COMPARISON.always)

    def withdraw(cause: str) -> None:
        if had_verdict:
            withdraw_comparison(folder, str(paths[0][0]), str(paths[1][0]), fail_above, cause)

    withdraw("The last `tracefold diff` has not finished.")
    try:
        yield
    except Exception as error:
        withdraw(describe(error))
        raise


def _memory_limit(text: str) -> str:
    try:
        return checked_limit(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _percent(text: str) -> float:
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage of 0 or more, such as 2.5")
    return percent


def _open_sides(
    paths: list[list[Path]], settings: Settings, output: Cache, jobs: int
) -> list[list[Side]]:
    """Traces are analysed with `settings`, below `output`, once all sides are known to be fit."""
    names = [
        {f"{role}_results" + f"_{n}" * (n > 1): path for n, path in enumerate(own, 1)}
        for role, own in zip(ROLES, paths, strict=True)
    ]
    given = names[0] | names[1]
    stored = {name: stored_side(str(p), p) for name, p in given.items() if holds_results(p)}
    traces = {name: path for name, path in given.items() if name not in stored}
    for own in paths:
        if len({path.resolve() for path in own}) < len(own):
            raise InputError(f"a capture is listed twice: {', '.join(map(str, own))}.")
    for name, path in given.items():
        if any(path.resolve() == (output.results / each).resolve() for each in traces):
            raise InputError(f"{path}: the comparison would write over it. Choose another -o.")
        used = (
            stored[each].results.manifest.settings if each in stored else settings
            for each in ("base_results", name)
        )
        require_same_module(str(paths[0][0]), next(used), str(path), next(used))
    if not traces:
        for side in stored.values():
            _refuse_idle_flags(side, settings)

    for path in traces.values():
        find_traces([path])
    for name, path in traces.items():
        context = Context(title_of(path), settings)
        report_traces([path], Cache(output.results / name, output.nsys), context, jobs)
        stored[name] = stored_side(str(path), output.results / name)
    return [[stored[name] for name in own] for own in names]


def _refuse_idle_flags(side: Side, asked: Settings) -> None:
    used = side.results.manifest.settings
    for key, value in msgspec.structs.asdict(asked).items():
        if value not in (None, ()) and value != getattr(used, key):
            raise InputError(
                f"{side.name}: --{key.replace('_', '-')} cannot change stored results. Leave it "
                "out, or compare the traces."
            )
