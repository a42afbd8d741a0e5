"""Reads a results folder back, from its public files alone. It needs neither traces nor cache."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tracefold.core.columns import Array, encode
from tracefold.core.errors import InputError
from tracefold.core.files import unmarked
from tracefold.core.findings import Finding
from tracefold.core.selection import Selectable, Term, no_match, read_terms
from tracefold.results.manifest import (
    KERNELS,
    MANIFEST,
    Manifest,
    StoredWorkload,
    damaged,
    read_manifest,
    refuse_incomplete,
)
from tracefold.results.migrate import with_todays_mfu, workloads_in_words
from tracefold.results.outputs import SUMMARY

TOTALS, FINDINGS = "totals.csv", "findings.json"
STEPS = "runs.parquet"
ESSENTIAL = (MANIFEST, KERNELS, TOTALS)
"""What must be kept of a results folder for it to open."""

# Users' text, which stays text even where it reads `1`, `true` or `NA`.
TEXT_COLUMNS: tuple[str, ...] = (
    "",
    "problem",
    "path",
    "kernel",
    "label",
    "host",
    "gpu",
    "trace",
    "communicator",
)
TEXT_COLUMNS += ("call", "source", "advice", "declined", "not_judged")
BATCH_ROWS = 65_536


@dataclass(frozen=True)
class StoredResults:
    folder: Path
    manifest: Manifest = field(repr=False)

    def has(self, name: str) -> bool:
        return name in self.manifest.files and (self.folder / name).is_file()

    def table(self, name: str) -> pd.DataFrame:
        """One of the CSV files, such as `totals.csv`. An empty cell is null."""
        table = self._csv(name)
        if name in (TOTALS, "efficiency.csv") and "mfu_of_dtype" not in table:
            has_mfu = "mfu" in table and table["mfu"].notna().any()
            gpus, roofline = (
                self._csv(each) if has_mfu and self.has(each) else None
                for each in ("coverage.csv", "roofline.csv")
            )
            return with_todays_mfu(table, gpus, roofline)
        return table

    def _csv(self, name: str) -> pd.DataFrame:
        # Elsewhere `ranks` is a count.
        texts = dict.fromkeys([*TEXT_COLUMNS, *["ranks"] * (name == "opportunities.csv")], str)
        types = {**texts, "straggler": "boolean"}
        with self._reading(name) as file:
            table = pd.read_csv(file, dtype=types, keep_default_na=False, na_values=[""])
        if len(table.columns) < 2:  # as after a spreadsheet has saved it with semicolons
            raise self.damaged(name, "no comma-separated columns")
        for column in table.columns.intersection(TEXT_COLUMNS):
            text = table[column]  # `map` would turn a column of empty cells into numbers
            table[column] = text.map(unmarked, na_action="ignore").astype(text.dtype)
        return table

    def kernels(
        self,
        world_size: int | None = None,
        rank: int | None = None,
        problem: str | None = None,
        query: str | None = None,
    ) -> pd.DataFrame:
        """The rows of kernels.parquet that match, with `path` as a tuple."""
        table = self._matching(KERNELS, world_size=world_size, rank=rank, problem=problem)
        frame = frame_with_paths(table)
        return frame if query is None else frame[_selected(frame, query)]

    def runs(
        self, world_size: int | None = None, rank: int | None = None, problem: str | None = None
    ) -> pd.DataFrame:
        """The rows of runs.parquet that match. Format 1 has no such file."""
        return self._matching(STEPS, world_size=world_size, rank=rank, problem=problem).to_pandas()

    def step_times(self, ranks: Collection[int]) -> dict[tuple[int, int, str], Array]:
        """By world size, rank and workload, those of the steps that have one."""
        place = ["world_size", "rank", "problem"]
        with self._reading(STEPS) as file:
            runs = pd.read_parquet(
                file, columns=[*place, "step_us"], filters=[("rank", "in", ranks)]
            )
            return {
                key: own.to_numpy(float) for key, own in runs.dropna().groupby(place)["step_us"]
            }

    def _matching(self, name: str, **wanted: object) -> pa.Table:
        filters = [(column, "==", value) for column, value in wanted.items() if value is not None]
        with self._reading(name) as file:
            return pq.read_table(file, filters=filters or None)

    def kernel_batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """kernels.parquet in bounded memory: by world size, rank, workload and row."""
        encoded = ["problem", "kernel", "name", "family"]
        with self._reading(KERNELS) as raw, pq.ParquetFile(raw, read_dictionary=encoded) as file:
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(BATCH_ROWS, [group], list(columns)):
                    yield batch.select(list(columns))

    def findings(self) -> list[Finding]:
        with self._reading(FINDINGS) as file:
            return msgspec.json.decode(file.read(), type=list[Finding])

    def markdown(self) -> str:
        """The report's first screen. Formats 1 and 2 have none."""
        with self._reading(SUMMARY) as file:
            return file.read().decode()

    def _repr_markdown_(self) -> str | None:
        """What a notebook displays."""
        return self.markdown() if self.has(SUMMARY) else None

    def workloads(self) -> dict[str, StoredWorkload]:
        """By title."""
        if self.manifest.format_version >= 3:
            return self.manifest.workloads
        titles = self.table(TOTALS)["problem"].fillna("").unique()
        return workloads_in_words(titles, self.findings() if self.has(FINDINGS) else ())

    def damaged(self, name: str, cause: str) -> InputError:
        return damaged(self.folder / name, cause)

    @contextmanager
    def _reading(self, name: str) -> Iterator[BinaryIO]:
        if not self.has(name):
            raise InputError(f"{self.folder / name}: these results have no such file.")
        try:
            with (self.folder / name).open("rb") as file:  # Arrow opens no path that is not UTF-8
                yield file
        except (ValueError, KeyError, OSError, pa.ArrowException, msgspec.DecodeError) as error:
            raise self.damaged(name, str(error).strip()) from error


def frame_with_paths(
    table: pa.Table, types: dict[pa.DataType, object] | None = None
) -> pd.DataFrame:
    paths = table["path"].combine_chunks()
    # Rows share their path's tuple, to save memory.
    _, first, which = np.unique(path_codes(paths), return_index=True, return_inverse=True)
    distinct = np.fromiter(map(tuple, paths.take(first).to_pylist()), object)
    frame = table.drop_columns("path").to_pandas(types_mapper=(types or {}).get)
    frame.insert(table.column_names.index("path"), "path", distinct[which])
    return frame


def path_codes(paths: pa.ListArray) -> Array:
    """Small numbers that are equal where the paths are. An empty name is stored as null."""
    names = pc.binary_join_element_wise(paths.values.fill_null(""), "", "\0")
    joined = pc.binary_join(pa.ListArray.from_arrays(paths.offsets, names), "")
    return joined.dictionary_encode().indices.to_numpy()


def open_results(folder: Path) -> StoredResults:
    """Refuses results that are incomplete, or from a newer format."""
    if (folder / MANIFEST).is_file():
        refuse_incomplete(folder, read_manifest(folder))
    if missing := [name for name in ESSENTIAL if not (folder / name).is_file()]:
        raise InputError(
            f"{folder}: no {' and no '.join(missing)} here. Stored results need "
            f"{', '.join(ESSENTIAL)}."
        )
    return StoredResults(folder, read_manifest(folder))


def _selected(kernels: pd.DataFrame, query: str) -> Array:
    cases, of = encode(
        zip(*(kernels[c] for c in ("path", "kernel", "name", "family")), strict=True)
    )
    rows, chosen = [Selectable(*case) for case in cases], np.zeros(len(of), bool)
    for term in read_terms(query, rows) or [Term(query, None)]:
        if not term.reading:
            raise InputError(no_match(term.text, rows))
        if term.reading.holding:
            raise InputError(f"{term.text!r} needs the traces. Give it to `report` as `module`.")
        chosen |= term.selects(rows, of)
    return chosen
