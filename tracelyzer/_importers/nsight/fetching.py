"""Fetches whole columns from SQLite, without making a Python object of each number.

SQLite joins a batch of a column into one text, and numpy parses it. Threads would gain nothing:
they queue for SQLite's allocator.
"""

import sqlite3
from itertools import pairwise

import numpy as np
import polars as pl

from tracelyzer._intervals import Ints

BATCH_ROWS = 1 << 17
_NULL = -(2**63)
_NO_TEXT, _APART = "\x1e", "\x1f"
_Schema = dict[str, pl.DataType]


def read_columns(
    connection: sqlite3.Connection, table: str, schema: _Schema, where: str
) -> pl.DataFrame:
    """Integer and text columns, in the table's order."""
    edges = [_NULL]
    skipping = f"SELECT rowid FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1 OFFSET ?"
    while edge := connection.execute(skipping, (edges[-1], BATCH_ROWS - 1)).fetchone():
        edges += edge
    sources = [
        f"FROM {table} NOT INDEXED WHERE rowid > {low} AND rowid <= {high} AND ({where})"
        for low, high in pairwise([*edges, -_NULL - 1])
    ]
    return pl.concat(_batch(connection, source, schema) for source in sources)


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
            column = _texts(connection, f'CAST("{name}" AS TEXT)', source, rows)
        elif len(column := pl.Series(_numbers(first))) < rows:  # its nulls were left out
            marked = joined(f'ifnull(CAST("{name}" AS INTEGER), {_NULL})')
            (text,) = connection.execute(f"SELECT {marked} {source}").fetchone()
            column = pl.Series(_numbers(text)).replace(_NULL, None)
        columns.append(column.alias(name))
    return pl.DataFrame(columns)


def _texts(connection: sqlite3.Connection, value: str, source: str, rows: int) -> pl.Series:
    query = f"SELECT count({value}), group_concat(ifnull({value}, ?), ?) {source}"
    count, joined = connection.execute(query, (_NO_TEXT, _APART)).fetchone()
    texts = pl.Series([joined or ""]).str.split(_APART).explode().replace(_NO_TEXT, None)
    if (len(texts), texts.count()) == (rows, count):  # no text holds one of our marks
        return texts
    return pl.Series([text for (text,) in connection.execute(f"SELECT {value} {source}")])


def _numbers(text: bytes) -> Ints:
    """In a database of UTF-16 text, every other byte is zero."""
    return np.fromstring(text.replace(b"\0", b""), np.int64, sep=",")
