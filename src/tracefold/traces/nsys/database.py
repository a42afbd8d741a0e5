"""Read-only access to an SQLite file: bulk integers through ADBC, the rest through sqlite3."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import adbc_driver_manager
import adbc_driver_sqlite
import numpy as np
import pyarrow as pa

from tracefold.core.columns import Array

LEAST_ROW_BYTES = 16  # in the file


def _uri(path: Path) -> str:
    # `immutable` takes no lock and makes no journal, so the folder may be read-only.
    return f"{path.absolute().as_uri()}?mode=ro&immutable=1"


@contextmanager
def connect(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(_uri(path), uri=True)) as connection:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        yield connection


def table_names(connection: sqlite3.Connection) -> set[str]:
    return {
        name
        for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    }


def column_names(connection: sqlite3.Connection, table: str) -> set[str]:
    """Empty if there is no such table."""
    return {row[0] for row in connection.execute("SELECT name FROM pragma_table_info(?)", [table])}


def or_default(connection: sqlite3.Connection, table: str, column: str, default: int | str) -> str:
    """SQL for a column that may be absent or null. Each call in a query slows every row."""
    query = 'SELECT "notnull" FROM pragma_table_info(?) WHERE name = ?'
    if not (found := connection.execute(query, [table, column]).fetchone()):
        return str(default)
    return column if found[0] else f"ifnull({column}, {default})"


def most_rows(connection: sqlite3.Connection, *tables: str) -> int:
    """Unlike counting, this reads no table. It is more than the count once rows were deleted."""
    return sum(connection.execute(f"SELECT max(rowid) FROM {t}").fetchone()[0] or 0 for t in tables)


def read_integers(path: Path, query: str, expected_rows: int = 0) -> list[Array]:
    """The columns of a query that yields numbers only, rounded. Releases the GIL.

    Columns that need not grow leave no holes in the heap.
    """
    try:
        return _read_integers(path, query, expected_rows)
    except sqlite3.DatabaseError:
        # SQLite keeps fractions in an integer column, as where a script has scaled the times.
        with connect(path) as database:
            width = len(database.execute(f"{query} LIMIT 0").description)
        names = [f"c{index}" for index in range(width)]
        rounded = (f"iif(typeof({c}) = 'real', CAST(round({c}) AS INTEGER), {c})" for c in names)
        query = f"WITH raw({', '.join(names)}) AS ({query}) SELECT {', '.join(rounded)} FROM raw"
        return _read_integers(path, query, expected_rows)


def _read_integers(path: Path, query: str, expected_rows: int) -> list[Array]:
    rows, room = 0, min(max(expected_rows, 0), path.stat().st_size // LEAST_ROW_BYTES)
    try:
        with (
            adbc_driver_sqlite.connect(_uri(path)) as database,
            adbc_driver_manager.AdbcConnection(database) as connection,
            adbc_driver_manager.AdbcStatement(connection) as statement,
        ):
            statement.set_options(**{"adbc.sqlite.query.batch_rows": "32768"})
            statement.set_sql_query(query)
            reader = pa.RecordBatchReader.from_stream(statement.execute_query()[0])
            # A batch at a time, or each value would be held twice.
            columns = [np.empty(room, np.int64) for _ in reader.schema]
            for batch in reader:
                for column, own in zip(columns, batch.columns, strict=True):
                    if own.type != pa.int64() or own.null_count:
                        raise sqlite3.DatabaseError("a time or an id is no number")
                    if rows + len(own) > len(column):
                        column.resize(2 * rows + len(own), refcheck=False)
                    # DLPack, because Arrow's own `to_numpy` imports pandas.
                    column[rows : rows + len(own)] = np.from_dlpack(own)
                rows += len(batch)
    except (adbc_driver_manager.Error, pa.ArrowException, OSError) as error:
        raise sqlite3.DatabaseError(str(error)) from error
    for column in columns:
        column.resize(rows, refcheck=False)
    return columns
