"""Reads columns of an SQLite table through ADBC, which makes no Python object for each value.

A table is read in batches of rows. Worker processes can share them, and Ctrl-C is heard between
them.
"""

import sqlite3
from functools import partial
from itertools import pairwise
from pathlib import Path

import adbc_driver_manager as adbc
import adbc_driver_sqlite
import polars as pl

from tracelyzer._execution.workers import Workers
from tracelyzer._model.dataframes import conform

BATCH_ROWS = 1 << 17


class Database:
    """A database that is opened as immutable, so that no lock or journal is written beside it."""

    def __init__(self, path: Path, workers: Workers | None = None) -> None:
        self._uri, self._workers = f"{path.absolute().as_uri()}?mode=ro&immutable=1", workers
        self.connection = sqlite3.connect(self._uri, uri=True)
        """The connection for small queries, such as those on the schema."""
        self.connection.text_factory = _decode

    def close(self) -> None:
        self.connection.close()

    def read_columns(self, table: str, schema: pl.Schema, where: str) -> pl.DataFrame:
        """Return integer, text and categorical columns, with the rows in the table's order."""
        sources = [
            f"{table} NOT INDEXED WHERE rowid BETWEEN {first} AND {last} AND ({where})"
            for first, last in self._rowid_ranges(table)
        ]
        read = partial(_read_batch, self._uri, schema)
        if self._workers and len(sources) > 1:
            batches = self._workers.in_order(read, sources)
        else:
            batches = map(read, sources)
        return pl.concat(conform(batch, schema) for batch in batches)

    def _rowid_ranges(self, table: str) -> list[tuple[int, int]]:
        """Return the first and last rowid of each batch. An empty table has one batch."""
        # SQLite answers each of these without decoding the rows only if it is asked alone.
        count, first, last = (
            self.connection.execute(f"SELECT {aggregate} FROM {table}").fetchone()[0] or 0
            for aggregate in ("count(*)", "min(rowid)", "max(rowid)")
        )
        batches = count // BATCH_ROWS + 1
        edges = (first + (last + 1 - first) * n // batches for n in range(batches + 1))
        return [(start, end - 1) for start, end in pairwise(edges)]


def _read_batch(uri: str, schema: pl.Schema, source: str) -> pl.DataFrame:
    # An SQLite column can mix types, so each is cast. ADBC infers a column's type from its first
    # rows, and takes nulls for integers, so a row of our own goes first.
    types = {name: "INTEGER" if dtype.is_integer() else "TEXT" for name, dtype in schema.items()}
    first_row = ", ".join(f'CAST(0 AS {type_}) AS "{name}"' for name, type_ in types.items())
    quoted = {name: "*".join(f'"{factor}"' for factor in name.split("*")) for name in types}
    columns = ", ".join(f"CAST({quoted[name]} AS {type_})" for name, type_ in types.items())
    try:
        with (
            adbc_driver_sqlite.connect(uri) as database,
            adbc.AdbcConnection(database) as connection,
            adbc.AdbcStatement(connection) as statement,
        ):
            statement.set_options(**{"adbc.sqlite.query.batch_rows": str(BATCH_ROWS + 1)})
            statement.set_sql_query(f"SELECT {first_row} UNION ALL SELECT {columns} FROM {source}")
            stream, _ = statement.execute_query()
            batch = pl.DataFrame(stream).slice(1)
    except (adbc.Error, pl.exceptions.ComputeError) as error:
        raise sqlite3.DatabaseError(str(error).rpartition(": ")[2]) from None
    return batch.with_columns(_valid_text(one) for one in batch if one.dtype == pl.String)


def _valid_text(column: pl.Series) -> pl.Series:
    """Replace bytes that are not UTF-8. Neither SQLite, ADBC nor polars has checked for them."""
    raw = column.cast(pl.Binary)
    try:
        return raw.cast(pl.String)
    except pl.exceptions.PolarsError:
        return pl.Series(column.name, [None if text is None else _decode(text) for text in raw])


def _decode(text: bytes) -> str:
    return text.decode(errors="replace")
