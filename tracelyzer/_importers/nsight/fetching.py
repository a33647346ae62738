"""Fetches whole columns from SQLite, without making a Python object of each number.

SQLite joins a batch of a column into one text, and numpy parses it. Neither holds the GIL.
"""

import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from tracelyzer._intervals import Ints

BATCH_ROWS = 1 << 17
_THREADS = 4
_NULL = -(2**63)
_Schema = dict[str, pl.DataType]


@contextmanager
def connected(path: Path) -> Iterator[sqlite3.Connection]:
    """As immutable, it needs no lock and no journal, so nothing is written beside it."""
    address = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
    with closing(sqlite3.connect(address, uri=True)) as connection:
        connection.text_factory = lambda text: text.decode(errors="replace")
        yield connection


def read_columns(
    connection: sqlite3.Connection, path: Path, table: str, schema: _Schema, where: str
) -> pl.DataFrame:
    """Integer and text columns, in the table's order. `path` is the connection's file."""
    edges = [_NULL]
    skipping = f"SELECT rowid FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1 OFFSET ?"
    while edge := connection.execute(skipping, (edges[-1], BATCH_ROWS - 1)).fetchone():
        edges += edge
    sources = [
        f"FROM {table} NOT INDEXED WHERE rowid > {low} AND rowid <= {high} AND ({where})"
        for low, high in pairwise([*edges, -_NULL - 1])
    ]
    if len(sources) == 1:
        return _batch(connection, sources[0], schema)

    def alone(source: str) -> pl.DataFrame:
        with connected(path) as own:
            return _batch(own, source, schema)

    with ThreadPoolExecutor(_THREADS) as pool:
        return pl.concat(pool.map(alone, sources))


def _batch(connection: sqlite3.Connection, source: str, schema: _Schema) -> pl.DataFrame:
    def joined(value: str) -> str:
        return f"CAST(group_concat({value}) AS BLOB)"

    firsts = (
        f'count("{name}")' if dtype == pl.String else joined(f'CAST("{name}" AS INTEGER)')
        for name, dtype in schema.items()
    )
    rows, *found = connection.execute(f"SELECT count(*), {', '.join(firsts)} {source}").fetchone()
    columns = []
    for (name, dtype), first in zip(schema.items(), found, strict=True):
        if not first:
            column = pl.Series(dtype=dtype).clear(rows)
        elif dtype == pl.String:
            texts = connection.execute(f'SELECT CAST("{name}" AS TEXT) {source}')
            column = pl.Series([text for (text,) in texts], dtype=dtype)
        elif len(column := pl.Series(_numbers(first))) < rows:  # its nulls were left out
            marked = joined(f'ifnull(CAST("{name}" AS INTEGER), {_NULL})')
            (text,) = connection.execute(f"SELECT {marked} {source}").fetchone()
            column = pl.Series(_numbers(text)).replace(_NULL, None)
        columns.append(column.alias(name))
    return pl.DataFrame(columns)


def _numbers(text: bytes) -> Ints:
    """A database in UTF-16 writes its digits so."""
    return np.fromstring(text.replace(b"\0", b""), np.int64, sep=",")
