"""Measured rows, in a file of JSON lines that is only ever appended to."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from gpu_sweep.request import Refusal, Row

FORMAT = 1


def row_key(*identity: Any) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]


def file_digest(path: str) -> str | None:
    digest = hashlib.sha256()
    try:
        with Path(path).open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    except FileNotFoundError:
        return None
    return digest.hexdigest()


class Store:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / "rows.jsonl"
        self._rows: dict[str, list[Row]] = {}
        stored = self._path.read_bytes() if self._path.exists() else b""
        self._ends_mid_line = stored[-1:] not in (b"", b"\n")
        for line in stored.splitlines():
            try:
                row = json.loads(line)
                if row["format"] > FORMAT:
                    raise Refusal(f"{self._path}: written by a newer tracefold: upgrade to resume")
                self._rows.setdefault(row["key"], []).append(row)
            except (ValueError, KeyError, TypeError):
                continue  # A killed job leaves part of a line. Its case is measured again.

    def newest_first(self, key: str) -> list[Row]:
        return self._rows.get(key, [])[::-1]

    def append(self, key: str, row: Row) -> None:
        line = json.dumps({"format": FORMAT, "key": key, **row})
        with self._path.open("a", encoding="utf-8") as file:
            file.write("\n" * self._ends_mid_line + line + "\n")
            file.flush()
            os.fsync(file.fileno())
        self._ends_mid_line = False
