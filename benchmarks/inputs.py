"""The benchmarks' traces: a given one, and synthetic ones made from real ones."""

import json
import math
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from measure import measure

from tracefold.core.columns import bounds_by, encode
from tracefold.resources import ROOT
from tracefold.traces.kineto.file import open_json
from tracefold.traces.nsys.database import column_names, table_names
from tracefold.traces.nsys.locate import find_nsys

BUNDLED = ROOT / "tests/data/traces"
PROFILE = ROOT / "tests/data/roofline/train_profiler.json.gz"
STAND_IN_REPEATS = 170  # 278,460 GPU events, about as many as the trace in the docs
# Some MB, as in a real model's. HolisticTraceAnalysis is slower still with many small steps.
COPIES_IN_A_STEP = 8


def export_command(report: Path, export: Path) -> list[object]:
    return [find_nsys(), "export", "-t", "sqlite", "-f", "true", "-o", export, report]


def stats_command(export: Path) -> list[object]:
    return [find_nsys(), "stats", "-r", "nvtx_kern_sum", export]


def large_export(given: Path | None, folder: Path) -> Path:
    export = folder / "large.sqlite"
    if given is None:
        print("No trace given: using a synthetic one, a bundled trace repeated.\n")
        repeat(BUNDLED / "prefill_eager/report_np1_rank0.sqlite", export, STAND_IN_REPEATS)
    elif given.suffix == ".sqlite":
        shutil.copyfile(given, export)
    else:
        measure(export_command(given, export))
    return export


def repeat(source: Path, target: Path, times: int) -> Path:
    """A synthetic trace: the source's problems, over and over."""
    shutil.copyfile(source, target)
    with closing(sqlite3.connect(target)) as database, database:
        query = "SELECT max(end), max(correlationId) FROM CUPTI_ACTIVITY_KIND_RUNTIME"
        span_ns, calls = database.execute(query).fetchone()
        steps = {"start": 2 * span_ns, "end": 2 * span_ns, "correlationId": calls + 1}
        for table in table_names(database):
            if table.startswith(("CUPTI_ACTIVITY", "NVTX_EVENTS")):
                columns = sorted(column_names(database, table))
                (rows,) = database.execute(f"SELECT max(rowid) FROM {table}").fetchone()
                for copy in range(1, times):
                    moved = [f"{c} + {copy * steps[c]}" if c in steps else c for c in columns]
                    database.execute(
                        f"INSERT INTO {table} ({', '.join(columns)}) "
                        f"SELECT {', '.join(moved)} FROM {table} WHERE rowid <= {rows}"
                    )
    return target


def many_ranks(folder: Path, world_size: int, slow_rank: int) -> Path:
    """A synthetic job: copies of three healthy ranks, and one of a rank with a 10 ms spin."""
    folder.mkdir(parents=True)
    for rank in range(world_size):
        original = 2 if rank == slow_rank else (0, 1, 3)[rank % 3]
        source = BUNDLED / f"straggler/report_np4_rank{original}.sqlite"
        shutil.copyfile(source, folder / f"report_np{world_size}_rank{rank}.sqlite")
    return folder


def long_profile(source: Path, target: Path, least_bytes: int) -> Path:
    """A synthetic trace of the PyTorch profiler: the source's steps, over and over."""
    with open_json(source) as (file, _):
        trace = json.loads(file.read(), strict=False)
    events = [event for event in trace.pop("traceEvents") if event["ph"] != "M"]
    if not any(event["ph"] == "f" for event in events):  # The bundled trace was stripped of them.
        events += [_flow(event) for event in events if "correlation" in event.get("args", {})]
    has_steps = any(event["name"].startswith("ProfilerStep#") for event in events)
    text = ",\n  ".join(map(json.dumps, events)).replace("%", "%%")
    counting = r'("(?:ts|id|correlation|\w+ id|Ev Idx|Sequence number)": (?<!Fwd thread id": )'
    counting += r"|ProfilerStep#)(\d+)"
    keys, numbers = zip(*re.findall(counting, text), strict=True)
    first, (_, key) = np.array(numbers, np.int64), encode(keys)
    least, most = bounds_by(key, first, first, key.max() + 1)
    stride = (most - least + 1)[key]
    end_us = max(event["ts"] + event.get("dur", 0) for event in events)
    start_us = min(event["ts"] for event in events)
    stride[key == key[keys.index('"ts": ')]] = period_us = round(end_us - start_us) + 2
    main = next(event for event in events if event.get("cat") == "user_annotation")
    template = re.sub(counting, r"\1%d", text)
    trace["distributedInfo"] = {"rank": 0, "world_size": 1}
    with target.open("w") as file:
        file.write(json.dumps(trace, indent=2).removesuffix("\n}") + ',\n  "traceEvents": [\n  ')
        copies = 1 if has_steps else COPIES_IN_A_STEP
        for copy in range(math.ceil(least_bytes / len(text) / copies) * copies):
            file.write(",\n  " * bool(copy) + template % tuple((first + copy * stride).tolist()))
            if not has_steps and copy % copies == 0:
                when = {"ts": start_us - 1 + copy * period_us, "dur": copies * period_us - 1}
                step = main | when | {"name": f"ProfilerStep#{copy // copies}", "args": {}}
                file.write(f",\n  {json.dumps(step)}")
        file.write("\n  ]\n}")
    return target


def _flow(event: dict[str, Any]) -> dict[str, Any]:
    where = {key: event[key] for key in ("pid", "tid", "ts")}
    return {"ph": "f", "id": event["args"]["correlation"], **where, "cat": "ac2g", "name": "ac2g"}
