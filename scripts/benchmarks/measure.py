"""Run one benchmark of the workflow: measure what its store lacks, and write all its rows."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from gpu_sweep import sparse_table
from gpu_sweep.request import Request, Row
from gpu_sweep.sweep import Sweep, exit_status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("request", type=Path, help="a JSON file that says what to measure")
    parser.add_argument("store", type=Path, help="the folder that keeps rows between runs")
    parser.add_argument("output", type=Path, help="the JSON file to write once every case is done")
    arguments = parser.parse_args()
    request = Request(**json.loads(arguments.request.read_bytes()))
    with Sweep(request, arguments.store) as sweep:
        print(f"{len(sweep.cases)} cases on {sweep.setup['device']}", flush=True)
        measured = _block_sparse(sweep, request) if request.kind == "block_sparse" else _any(sweep)
    print(f"{sweep.measured} cases measured, {sweep.reused} taken from {arguments.store}")
    arguments.output.write_text(json.dumps({"setup": sweep.setup, **measured}), encoding="utf-8")


def _any(sweep: Sweep) -> dict[str, Any]:
    rows = []
    for row in sweep.rows():
        rows.append(row)
        print(_describe(row), flush=True)
    return {"rows": rows}


def _block_sparse(sweep: Sweep, request: Request) -> dict[str, Any]:
    table, rows = sparse_table.Table(request.settings["repeat"]), []
    try:
        for row in sweep.rows():
            rows.append(row)
            print(*map(sparse_table.as_text, table.add(row)), sep="\n", flush=True)
    finally:
        sparse_table.print_top_ten(table, sys.stdout)
    return {
        "rows": rows,
        "lines": table.lines,
        "results": table.results,
        "top_ten": table.top_ten(),
    }


def _describe(row: Row) -> str:
    case = " ".join(f"{key}={value}" for key, value in row["case"].items() if key != "skip")
    if row["status"] != "ok":
        return f"{case} {row['status']}: {row['message']}"
    return f"{case} " + (f"time={row['time_ms']:.4f} ms" if "time_ms" in row else row["file"])


if __name__ == "__main__":
    sys.exit(exit_status(main))
