"""Finding the traces among the files that a user points at."""

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from tracefold.core.errors import InputError, NoRank
from tracefold.traces.kineto.file import HEAD_BYTES, CannotUnpack, other_format, read_head
from tracefold.traces.nsys.database import connect, table_names
from tracefold.traces.rocpd import is_rocpd

REPORT, EXPORT, JSON, ROCPD = ".nsys-rep", ".sqlite", ".json", ".db"
FORMATS = {REPORT: REPORT, ".qdrep": REPORT, EXPORT: EXPORT, ROCPD: ROCPD}
FORMATS |= dict.fromkeys((JSON, ".json.gz", ".json.zst"), JSON)
JAX_COPY = "perfetto_trace.json.gz"
"""What JAX makes of the trace beside it, if asked to."""
RAW_STREAM = ".qdstrm"
"""What nsys leaves if it is killed before it has made the report. It counts, but is not read."""

OWN_TIMELINE = b'"tracefold"'
"""A key at the start of the timelines that tracefold exports, which are no input."""


def _suffix(path: Path) -> str:
    return next((s for s in (*FORMATS, RAW_STREAM) if path.name.lower().endswith(s)), "")


def format_of(path: Path) -> str | None:
    return RAW_STREAM if _suffix(path) == RAW_STREAM else FORMATS.get(_suffix(path))


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(_suffix(path))]


def title_of(path: Path) -> str:
    """A capture lies in `<experiment>/np<world size>`."""
    path = path.resolve()
    is_capture = re.fullmatch(r"np\d+", path.name) and path.parent.name
    return f"{path.parent.name} ({path.name})" if is_capture else stem_of(path)


def refuse_unreadable(trace: Path) -> None:
    if format_of(trace) == RAW_STREAM:
        raise NoRank(
            f"{trace}: the raw stream of an nsys that was killed before it made its report. "
            "QdstrmImporter, which comes with nsys, may still make one of it."
        )
    try:
        is_empty = not trace.stat().st_size
    except OSError as error:
        raise InputError(f"{trace}: {error.strerror}.") from error
    if is_empty:
        raise InputError(f"{trace}: the file is empty. Copy or capture it again.")


def find_traces(paths: Iterable[Path]) -> list[Path]:
    """One file per trace: a report stands for the export and the raw stream of its name."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder.")
        if not path.is_dir() and not format_of(path):
            raise InputError(f"{path}: not a trace. tracefold reads {', '.join(FORMATS)} files.")
        traces = list(_in_folder(path, set())) if path.is_dir() else [path]
        if not traces:
            raise InputError(f"{path}: no traces here. tracefold reads {', '.join(FORMATS)} files.")
        for trace in traces:
            found.setdefault(trace.resolve(), trace)
    reports = [path for path in found.values() if format_of(path) == REPORT]
    derived = {r.with_suffix(suffix).resolve() for r in reports for suffix in (EXPORT, RAW_STREAM)}
    derived |= {p.with_name(JAX_COPY) for p in found if p.name.endswith(".trace.json.gz")}
    return sorted(path for real, path in found.items() if real not in derived)


def _in_folder(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """At any depth. A link that leads back, or up, is not followed."""
    seen.add(folder.resolve())
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        if not path.is_dir():
            yield from [path] * _is_trace(path)
        elif not os.access(path, os.R_OK | os.X_OK):
            yield path  # it may hold ranks, so it fails like a trace that cannot be read
        elif path.resolve() not in seen and path.resolve() not in folder.resolve().parents:
            yield from _in_folder(path, seen)


def _is_trace(path: Path) -> bool:
    """A broken trace counts as one, so that it is reported and not passed over."""
    named_like_one = bool(re.search("rank|trace|kineto", path.name, re.IGNORECASE))
    if format_of(path) == JSON:
        try:
            head = read_head(path)
        except (OSError, CannotUnpack):
            return named_like_one or path.suffix.lower() != JSON
        if OWN_TIMELINE in head[:64]:
            return False
        cut_in_header = named_like_one and not head.rstrip().endswith((b"}", b"]"))
        return (
            b'"traceEvents"' in head
            or b'"deviceProperties"' in head
            or other_format(head) is not None
            or (cut_in_header and len(head) < HEAD_BYTES)
        )
    if format_of(path) == EXPORT and not named_like_one:
        try:
            with connect(path) as database:
                tables = table_names(database)
        except sqlite3.DatabaseError:
            return True
        return not tables or "StringIds" in tables
    if format_of(path) == ROCPD:
        try:
            with connect(path) as database:
                return is_rocpd(database)
        except sqlite3.DatabaseError:
            return path.stem.endswith("_results")
    return format_of(path) is not None
