"""tracefold from Python. Bad input raises `InputError`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from pydantic import ValidationError

from tracefold.config.analysis import AnalysisKeys
from tracefold.config.roofline import RoofKeys
from tracefold.core.changes import Changes, parse_fixes, parse_ranks
from tracefold.core.errors import InputError, require_whole
from tracefold.core.parallel import default_jobs
from tracefold.efficiency.roofline.options import roof_options, with_parameters
from tracefold.efficiency.roofline.roofs import RoofOptions, find_peaks
from tracefold.job.context import Context
from tracefold.overview.output import NUMBERS, make_overview
from tracefold.pipeline.chain import report_traces
from tracefold.pipeline.events import extract_events
from tracefold.results.events import StoredEvents
from tracefold.results.load import StoredResults, open_results
from tracefold.results.outputs import WHATIF
from tracefold.traces.cache import Cache

if TYPE_CHECKING:
    from tracefold.diff.compare import Comparison

__all__ = ["Comparison", "InputError", "StoredEvents", "StoredResults"]
__all__ += ["diff", "events", "load", "overview", "report", "whatif"]

AnyPath = str | PathLike[str]
_OF_EVENTS = ("warmup_times", "step", "step_labels", "labels_from", "kernel_rules")


def __getattr__(name: str) -> Any:
    if name != "Comparison":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tracefold.diff.compare import Comparison

    return Comparison


class _ReportKeys(AnalysisKeys, RoofKeys):
    pass


def report(
    *traces: AnyPath,
    output: AnyPath,
    nsys: AnyPath | None = None,
    jobs: int | None = None,
    changes: Changes | None = None,
    **options: Any,
) -> StoredResults:
    """As `tracefold report`. A broken trace raises after the rest is written: `load` opens that.

    `options` are the command's other flags, with the names and values that the config gives them:
    `warmup_times=3`, `device="H200"`, `assume={"attn": {"causal": True}}`. `query` prints its sums.
    """
    keys, cache = _keys(options), _cache(output, nsys)
    changes = keys.whatif.changes() if keys.whatif else changes
    context = Context(cache.results.resolve().name, keys.settings(), keys.scaling, changes=changes)
    roof = replace(roof_options(cache.results, keys), ceilings=tuple(keys.ceilings))
    roof = with_parameters(roof, {}, [1])
    if roof != RoofOptions():
        find_peaks(None, None, roof)  # Refuses a bad device or file before any trace is read.
    tell = None
    if keys.query:
        from tracefold.report.terminal import query_text  # else imported during the analysis

        tell = partial(query_text, query=keys.query)
    printout = report_traces(_paths(traces), cache, context, jobs or default_jobs(), roof, tell)
    if printout.text:
        print(printout.text)
    require_whole(printout.failures)
    if keys.error_on_unknown_kernel and printout.unknown_kernels:
        raise InputError(
            f"no rule knows {printout.unknown_kernels} of the kernels; the findings name them."
        )
    return load(output)


def events(
    *traces: AnyPath,
    output: AnyPath,
    nsys: AnyPath | None = None,
    jobs: int | None = None,
    **options: Any,
) -> StoredEvents:
    """As `tracefold events`. `options` are its flags, as in `report`."""
    if others := sorted(options.keys() - _OF_EVENTS):
        raise InputError(f"events takes {', '.join(_OF_EVENTS)}, and not {', '.join(others)}.")
    settings, cache = _keys(options).settings(), _cache(output, nsys)
    require_whole(extract_events(_paths(traces), cache, settings, jobs or default_jobs()).failures)
    return StoredEvents(cache.results)


def whatif(
    *traces: AnyPath,
    output: AnyPath,
    fix: str | Sequence[str] = (),
    gpu: Mapping[str, float] | None = None,
    host: Mapping[str, float] | None = None,
    no_sync: str | Sequence[str] = (),
    graphs: bool = False,
    communication: float = 1,
    like_peers: bool = False,
    ranks: str | Sequence[int] = (),
    **analysis: Any,
) -> pd.DataFrame:
    """As `tracefold whatif`: the rows of whatif.csv. `analysis` takes the arguments of `report`."""
    changes = Changes(
        fixes=parse_fixes(fix),
        gpu=dict(gpu or {}),
        host=dict(host or {}),
        no_sync=(no_sync,) if isinstance(no_sync, str) else tuple(no_sync),
        graphs=graphs,
        communication=communication,
        like_peers=like_peers,
        ranks=parse_ranks(ranks if isinstance(ranks, str) else ",".join(map(str, ranks))),
    )
    return report(*traces, output=output, changes=changes, **analysis).table(WHATIF)


def load(folder: AnyPath) -> StoredResults:
    """Open a results folder. Its traces are not needed."""
    return open_results(Path(folder))


def diff(
    base: StoredResults | Sequence[StoredResults], new: StoredResults | Sequence[StoredResults]
) -> "Comparison":
    """As `tracefold diff`, but it writes nothing. A side may be several captures."""
    from tracefold.diff.compare import compare  # slow to import
    from tracefold.diff.sides import stored_side

    sides = [[own] if isinstance(own, StoredResults) else own for own in (base, new)]
    if not all(sides):
        raise InputError("give at least one capture for each side.")
    return compare(*([stored_side(str(each.folder), each.folder) for each in own] for own in sides))


def overview(
    *results: AnyPath | StoredResults, output: AnyPath, trend: bool = False, in_order: bool = False
) -> pd.DataFrame:
    """As `tracefold overview`: the rows of overview.csv. Damaged results raise, after the rest."""
    if not results:
        raise InputError("give at least one folder of results.")
    paths = [each.folder if isinstance(each, StoredResults) else Path(each) for each in results]
    made = make_overview(paths, Path(output), trend, in_order, default_jobs())
    made.require_whole()
    header, *rows = made.table()
    return pd.DataFrame(rows, columns=header).astype(dict.fromkeys(NUMBERS, float))


def _paths(traces: Sequence[AnyPath]) -> list[Path]:
    if not traces:
        raise InputError("give at least one trace, or a folder of them.")
    return list(map(Path, traces))


def _cache(output: AnyPath, nsys: AnyPath | None) -> Cache:
    return Cache(Path(output), None if nsys is None else Path(nsys))


def _keys(options: dict[str, Any]) -> _ReportKeys:
    try:
        return _ReportKeys.model_validate(_as_in_yaml(options))
    except ValidationError as error:
        from tracefold.config.model import explain_key  # slow to import

        raise InputError("\n".join(explain_key(each, "") for each in error.errors())) from error


def _as_in_yaml(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_in_yaml(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_as_in_yaml, value))
    return fspath(value) if isinstance(value, PathLike) else value
