"""Writing files so that a reader sees the old content or the new, never a part."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TextIO, TypeVar

import msgspec

SCRATCH_PREFIX = ".tracefold-partial-"
# A file's name need not be UTF-8. Its stray bytes are shown as escapes, as on standard error.
ESCAPING = "backslashreplace"

Private = TypeVar("Private")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that becomes `path` if the block succeeds."""
    if not (folder := path.parent).is_dir():
        folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / f"{SCRATCH_PREFIX}{os.urandom(4).hex()}{path.suffix}"
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        # A full disk names no file, and the scratch name means nothing to the user.
        if error.errno and error.filename in (None, str(scratch)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def text_file(path: Path) -> Iterator[TextIO]:
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8", errors=ESCAPING, newline="") as file,
    ):
        yield file


def write_text(path: Path, text: str) -> None:
    with text_file(path) as file:
        file.write(text)


def write_json(path: Path, content: Any) -> None:
    write_text(path, msgspec.json.format(public_json(content)).decode() + "\n")


def legible(text: str) -> str:
    """Text that holds a file's name, in a form that any library takes."""
    return text.encode(errors=ESCAPING).decode()


def public_json(content: Any) -> bytes:
    """Strict JSON, with `legible` text."""
    try:
        return msgspec.json.encode(content)
    except UnicodeEncodeError:
        return msgspec.json.encode(_all_legible(content))


def _all_legible(value: Any) -> Any:
    if isinstance(value, msgspec.Struct) or is_dataclass(value):
        value = msgspec.to_builtins(value)
    if isinstance(value, dict):
        return {_all_legible(key): _all_legible(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_all_legible, value))
    return legible(value) if isinstance(value, str) else value


def private_json(content: Any) -> str:
    """JSON from which `from_private_json` gets every path back, byte for byte."""
    return json.dumps(msgspec.to_builtins(content, enc_hook=str), separators=(",", ":"))


def from_private_json(text: str | bytes, kind: type[Private]) -> Private:
    """Raises ValueError for anything else."""
    return from_builtins(json.loads(text), kind)


def from_builtins(content: Any, kind: type[Private]) -> Private:
    return msgspec.convert(content, kind, dec_hook=lambda _, path: Path(path))


def file_word(text: str) -> str:
    """A user's text as part of a file's name."""
    return re.sub(r"[^\w.=+-]+", "-", text).strip(".-")[:80]


def spreadsheet_text(text: str) -> str:
    """Mark text that a spreadsheet would run as a formula."""
    return "'" + text if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text


def unmarked(cell: str) -> str:
    return cell[1:] if spreadsheet_text(cell[1:]) == cell else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table. None and NaN become empty cells, and booleans `true` or `false`."""
    with text_file(path) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return spreadsheet_text(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    return None if value != value else value
