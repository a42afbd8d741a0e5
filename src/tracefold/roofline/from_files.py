"""From data files to a folder of tables and figures: what the command and the rule both call."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tracefold.errors import BAD_INPUT, InputError
from tracefold.roofline import cases
from tracefold.roofline.inputs import Inputs, Series, read_inputs
from tracefold.roofline.output import page_data, write_figures, write_page_data, write_table
from tracefold.roofline.place import Roofline, build_roofline
from tracefold.roofline.points import Point
from tracefold.roofline.roofs import RoofOptions
from tracefold.roofline.sweep_csv import write_sweep
from tracefold.roofline.text import text_table

_PRINTED_ROWS = 200


@dataclass(frozen=True)
class Presentation:
    labels: Sequence[str] = ()
    """One per series."""
    title: str = ""
    x_label: str = ""
    compare: Sequence[str] = ()
    """The base dtype and the new one."""
    too_short_ms: float = cases.TOO_SHORT_MS
    tag: str = ""
    """Goes into the names of the figures and the comparison."""


def roofline_from_files(
    paths: Sequence[Path],
    folder: Path,
    options: RoofOptions,
    presentation: Presentation,
    useful: re.Pattern[str] | None = None,
) -> int:
    """Write and print the results. A broken file exits 2 once the others are reported."""
    inputs = read_inputs(paths, useful, options)
    if not inputs.cases and not any(
        p.source == "csv" or p.time_us for s in inputs.series for p in s.points
    ):
        where = ", ".join(map(str, paths))
        raise InputError("\n".join(inputs.errors) or f"{where}: no CSV, profile or ckProfiler log")
    points = _labelled(inputs, presentation.labels) + cases.case_points(inputs.cases)
    roofline = build_roofline(points, inputs.options)
    comparison = cases.compare(inputs.cases, presentation.compare, presentation.too_short_ms)
    _write(folder, inputs, roofline, comparison, presentation)
    _print_points(roofline)
    if comparison:
        _print_comparison(comparison)
    for warning in _warnings(inputs, roofline, comparison):
        print(f"tracefold: warning: {warning}", file=sys.stderr)
    for error in inputs.errors:
        print(f"tracefold: error: {error}", file=sys.stderr)
    return BAD_INPUT if inputs.errors else 0


def _labelled(inputs: Inputs, labels: Sequence[str]) -> list[Point]:
    names = [series.name for series in inputs.series]
    if labels and not inputs.errors:
        if len(labels) != len(names) or len(set(labels)) != len(labels):
            raise InputError(
                f"{len(set(labels))} distinct labels for {len(names)} series"
                + (f" ({', '.join(names)})" if names else ": ckProfiler cases are named by dtype")
            )
        names = list(labels)
    elif len(labels) == len(names):
        names = list(labels)
    sweeps = [series for series in inputs.series if series.points[0].x is not None]
    for series in sweeps[1:]:
        _require_same_values(sweeps[0], series)
    return [
        replace(
            point,
            series=name,
            label=f"{name} {point.label}" if point.source == "csv" else point.label,
        )
        for name, series in zip(names, inputs.series, strict=True)
        for point in series.points
    ]


def _require_same_values(first: Series, second: Series) -> None:
    ours, theirs = ({point.x for point in series.points} for series in (first, second))
    if ours != theirs:
        odd = sorted(f"{x:g}" if isinstance(x, float) else str(x) for x in ours ^ theirs)
        raise InputError(
            f"{first.path} and {second.path} sweep different values of x: only one has "
            f"{', '.join(odd[:8])}. Give a value that failed a row with empty cells"
        )


def _write(
    folder: Path,
    inputs: Inputs,
    roofline: Roofline,
    comparison: cases.Comparison | None,
    presentation: Presentation,
) -> None:
    tag = "_" + _file_word(presentation.tag) if presentation.tag else ""
    sweeps = {
        folder / "sweeps" / f"{_file_word(series.name)}.csv": series.points
        for series in inputs.series
        if series.points[0].source == "proton" and series.points[0].x is not None
    }
    targets = [folder / "roofline.csv", folder / "roofline.json", *sweeps]
    for target in [*targets, folder / f"comparison{tag}.csv"]:
        if target.exists() and any(map(target.samefile, inputs.used)):
            raise InputError(f"{target}: this input would be overwritten: choose another folder")
    for path, points in sweeps.items():
        write_sweep(path, points)
    write_table(folder / "roofline.csv", roofline.rows)
    parameter = next((series.parameter for series in inputs.series if series.parameter), "x")
    figures = write_figures(
        folder, roofline, presentation.title, presentation.x_label or parameter, tag
    )
    if (folder / "roofline.json").exists():
        for name in (f"comparison{tag}.csv", f"gain{tag}.png", f"gain{tag}.svg"):
            (folder / name).unlink(missing_ok=True)
    if comparison:
        gpus = ", ".join(dict.fromkeys(row.gpu for row in roofline.rows if row.gpu))
        figures += cases.write_comparison(folder, comparison, presentation.title or gpus, tag)
    write_page_data(folder, page_data(roofline, figures))


def _file_word(text: str) -> str:
    return re.sub(r"[^\w.=+-]+", "-", text)[:100]


def _print_points(roofline: Roofline) -> None:
    header = ("label", "dtype", "time_us", "TFLOP/s", "TB/s", "FLOP/byte", "bound", "% of roof", "")
    lines = []
    for row in roofline.rows[:_PRINTED_ROWS]:
        p, percent = row.point, row.efficiency and 100 * row.efficiency
        flags = ["above the roof"] * bool(row.above_roof) + [p.status] * (p.status != "ok")
        rates = (p.time_us, p.tflops, p.tbps, p.intensity)
        lines.append((p.label, p.dtype or "-", *rates, row.bound or "-", percent, ", ".join(flags)))
    print(text_table(header, lines))
    if len(roofline.rows) > _PRINTED_ROWS:
        print(f"and {len(roofline.rows) - _PRINTED_ROWS} more in roofline.csv")


def _print_comparison(comparison: cases.Comparison) -> None:
    lines = [
        (
            pair.number,
            *(case and case.time_ms for case in (pair.base, pair.new)),
            *(pair.ratio, pair.time_saved_percent),
            pair.status + (", too short to trust" if pair.too_short else ""),
        )
        for pair in comparison.pairs[:_PRINTED_ROWS]
    ]
    times = (f"{comparison.base} ms", f"{comparison.new} ms")
    print("\n" + text_table(("case", *times, "ratio", "% saved", "status"), lines))


def _warnings(inputs: Inputs, roofline: Roofline, comparison: cases.Comparison | None) -> list[str]:
    warnings = [f"{path}: skipped, as it holds no roofline data" for path in inputs.skipped]
    warnings += [
        ": ".join(filter(None, [case.where, case.status, case.note]))
        for case in inputs.cases
        if case.status != "ok" and f"{case.where}: {case.note}" not in inputs.errors
    ]
    points = [row.point for row in roofline.rows]
    warnings += [f"{p.label}: {p.note}" for p in points if "overflowed" in p.note]
    assumed = {p.dtype for p in points if p.dtype and "dtype assumed" in p.note}
    if assumed and roofline.roofs and not inputs.options.peak_tflops:
        warnings.append(f"The input tells no dtype: {min(assumed)} is assumed. Give --dtype.")
    if above := sum(bool(row.above_roof) for row in roofline.rows):
        warnings.append(
            f"{above} of {len(points)} points lie above the roof: the work, the traffic or the "
            "peak is wrong, or a cache served the data."
        )
    if not comparison and len({case.precision for case in inputs.cases if case.dtype}) > 2:
        warnings.append("More than two dtypes: choose two with --compare BASE NEW.")
    return warnings + roofline.warnings
