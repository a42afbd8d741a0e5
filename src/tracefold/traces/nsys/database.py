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


def read_integers(path: Path, query: str) -> list[Array]:
    """The columns of a query that yields numbers only, rounded. Releases the GIL."""
    try:
        return _read_integers(path, query)
    except sqlite3.DatabaseError:
        # SQLite keeps fractions in an integer column, as where a script has scaled the times.
        with connect(path) as database:
            width = len(database.execute(f"{query} LIMIT 0").description)
        names = [f"c{index}" for index in range(width)]
        rounded = (f"iif(typeof({c}) = 'real', CAST(round({c}) AS INTEGER), {c})" for c in names)
        return _read_integers(
            path, f"WITH raw({', '.join(names)}) AS ({query}) SELECT {', '.join(rounded)} FROM raw"
        )


def _read_integers(path: Path, query: str) -> list[Array]:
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
            columns = [bytearray() for _ in reader.schema]
            for batch in reader:
                for column, own in zip(columns, batch.columns, strict=True):
                    if own.type != pa.int64() or own.null_count:
                        raise sqlite3.DatabaseError("a time or an id is no number")
                    column += np.from_dlpack(own).data  # Arrow's own `to_numpy` imports pandas.
    except (adbc_driver_manager.Error, pa.ArrowException, OSError) as error:
        raise sqlite3.DatabaseError(str(error)) from error
    return [np.frombuffer(column, np.int64) for column in columns]
