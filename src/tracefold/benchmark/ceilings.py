"""Measured ceilings: their table beside the datasheet's, and their file per GPU model."""

import json
from pathlib import Path
from typing import Any

from filelock import FileLock

from tracefold.benchmark.outcome import Line, Outcome, Table, status, timing
from tracefold.benchmark.receipt import Measurements, Row, Setup
from tracefold.files import write_text
from tracefold.findings.finding import Finding
from tracefold.roofline.ceilings import VERSION, ceilings_name, read_ceilings
from tracefold.roofline.points import Point
from tracefold.roofline.roofs import Peaks


def outcome(measured: Measurements, peaks: Peaks) -> Outcome:
    cases = [_line(row, peaks) for row in measured.rows]
    points = [_point(row) for row in measured.rows if row["status"] == "ok"]
    timed = [line for line in cases if line["measured"]]
    bandwidths = [line for line in timed if line["unit"] == "TB/s"]
    highest = sorted(bandwidths, key=lambda line: -line["measured"])[:1]
    findings = [
        Finding("ceiling", "info", _sentence(line))
        for line in highest + [line for line in timed if line not in bandwidths]
    ]
    note = "A fill only writes, so the bandwidth roof is the higher of fill and copy."
    columns = ("ceiling", "measured", "datasheet", "unit", "percent_of_datasheet")
    return Outcome(cases, points, findings, [Table("Ceilings", timed, columns, note)])


def _name(row: Row) -> str:
    return row["case"].get("dtype", row["case"]["test"])


def _rate(row: Row) -> float | None:
    """In TFLOP/s for a product, else in TB/s."""
    if row["status"] != "ok":
        return None
    return row.get("flops", row["bytes"]) / row["time_ms"] / 1e9


def _line(row: Row, peaks: Peaks) -> Line:
    dtype, rate = row["case"].get("dtype"), _rate(row)
    known = peaks.tflops.get(dtype, []) if dtype else peaks.tbps
    rated = next((ceiling.value for ceiling in known if ceiling.origin != "measured"), None)
    return {
        "ceiling": _name(row),
        "measured": rate,
        "datasheet": rated,
        "unit": "TB/s" if not dtype else "TOP/s" if dtype == "int8" else "TFLOP/s",
        "percent_of_datasheet": rate and rated and 100 * rate / rated,
        "flops": row.get("flops"),
        "bytes": row.get("bytes"),
        **timing(row),
        **status(row),
    }


def _point(row: Row) -> Point:
    name, dtype = _name(row), row["case"].get("dtype")
    work = row.get("flops", 0)
    return Point(name, work, row["bytes"], row["time_ms"] * 1e3, "ceilings", dtype, series=name)


def _sentence(line: Line) -> str:
    what = "A {ceiling}" if line["unit"] == "TB/s" else "The {ceiling} product"
    share = ", {percent_of_datasheet:.0f}% of the datasheet's" if line["datasheet"] else ""
    return (what + " reaches {measured:.4g} {unit}" + share + ".").format_map(line)


def ceilings_document(measured: Measurements) -> dict[str, Any]:
    """In the format of `tracefold.roofline.ceilings`."""
    keys = {"fill": "memset_tbps", "copy": "copy_tbps"}
    setup = measured.setup
    figures = {keys.get(_name(row), f"{_name(row)}_tflops"): _rate(row) for row in measured.rows}
    return {
        "version": VERSION,
        "device": setup.device,
        "memory_bytes": setup.memory_bytes,
    } | figures


def write_document(path: Path, document: dict[str, Any]) -> None:
    write_text(path, json.dumps(document, indent=1) + "\n")


def store_for_model(folder: Path, setup: Setup, document: dict[str, Any]) -> None:
    """Figures that this benchmark lacks keep the value that an earlier one gave them."""
    path = folder / ceilings_name(setup.device)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        earlier = {}
        if path.exists() and read_ceilings([path])[0].memory_bytes == setup.memory_bytes:
            earlier = json.loads(path.read_bytes())
        known = {key: value for key, value in document.items() if value is not None}
        write_document(path, document | earlier | known)
