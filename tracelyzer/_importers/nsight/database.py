"""An Nsight Systems export, opened read-only. Any table or column may be missing.

An export holds the process's whole environment and output. Nothing here reads a table whole:
strings are fetched only by the ids that events refer to.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl

from tracelyzer._errors import NotATraceError, TraceError, UnsupportedTraceError
from tracelyzer._execution.workers import Workers
from tracelyzer._importers.nsight.fetching import Database
from tracelyzer._importers.unsupported import ROCPROF
from tracelyzer._model.dataframes import conform

CUPTI = "CUPTI_ACTIVITY_KIND_"
NO_NAME = "(no name)"
ID_BITS = 24
"""A global id holds the thread's id in this many low bits, and the process's id in the next."""

_IDENTIFYING_TABLES = {"StringIds", "META_DATA_EXPORT", "EXPORT_META_DATA"}


class Export:
    def __init__(self, database: Database) -> None:
        self._database = database
        names = database.connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self.tables: set[str] = {name for (name,) in names}

    def columns(self, table: str) -> set[str]:
        if table not in self.tables:
            return set()
        names = self._database.connection.execute("SELECT name FROM pragma_table_info(?)", [table])
        return {name for (name,) in names}

    def read(
        self, table: str, integers: str, texts: str = "", where: str = "1", categoricals: str = ""
    ) -> pl.DataFrame:
        """Return the columns that are named, with spaces between, for each type.

        A missing column is null, and a missing table is empty. The integers may include `process`
        and `thread`, which are unpacked from the table's global id, and products such as `a*b`.
        """
        present = self.columns(table)
        schema: dict[str, pl.DataType] = dict.fromkeys(integers.split(), pl.Int64())
        schema |= dict.fromkeys(texts.split(), pl.String())
        schema |= dict.fromkeys(categoricals.split(), pl.Categorical())
        stored = pl.Schema(
            {name: dtype for name, dtype in schema.items() if {*name.split("*")} <= present}
        )
        global_id = "globalTid" if "globalTid" in present else "globalPid"
        unpacked = {}
        if global_id in present and schema.keys() & {"process", "thread"}:
            stored[global_id], number = pl.Int64(), pl.col(global_id)
            unpacked = {"process": number // (1 << ID_BITS), "thread": number % (1 << ID_BITS)}
        if not stored:
            return pl.DataFrame(schema=schema)
        rows = self._database.read_columns(table, stored, where)
        return conform(rows.with_columns(**unpacked), pl.Schema(schema))

    def strings(self, ids: pl.Series) -> pl.DataFrame:
        """Return the `id` and the text, as `name`, of each distinct id that the export defines."""
        wanted = ",".join(map(str, ids.drop_nulls().unique()))
        found = self.read("StringIds", "id", "value", f"id IN ({wanted})").unique("id")
        return found.rename({"value": "name"})

    def resolve_names(self, table: pl.DataFrame, column: str, strip: str = "") -> pl.DataFrame:
        """Replace a column of string ids by `name`, less the part that matches `strip`."""
        ids = table[column].drop_nulls().unique()
        strings = self.strings(ids)
        if 2 * len(strings) < len(ids):
            raise TraceError(
                "its events have lost their names (the table StringIds); export it again"
            )
        names = strings["name"].str.replace(strip, "").cast(pl.Categorical)
        name = table[column].replace_strict(strings["id"], names, default=None)
        return table.drop(column).with_columns(name=name.cast(pl.Categorical).fill_null(NO_NAME))


@contextmanager
def open_export(path: Path, workers: Workers | None) -> Iterator[Export]:
    """Open an export. Whatever SQLite raises while it is read becomes a TraceError."""
    _refuse_truncated(path)
    try:
        with closing(Database(path, workers)) as database:
            export = Export(database)
            if any(name.startswith("rocpd_") for name in export.tables):
                raise UnsupportedTraceError(ROCPROF)
            if export.tables.isdisjoint(_IDENTIFYING_TABLES):
                raise NotATraceError("is an SQLite database, but not an Nsight Systems export")
            yield export
    except (sqlite3.Error, UnicodeDecodeError) as error:
        reason = error if isinstance(error, sqlite3.Error) else "its schema is not text"
        raise TraceError(
            f"the SQLite database is damaged ({reason}); copy or export it again"
        ) from None


def _refuse_truncated(path: Path) -> None:
    """Raise a TraceError if the file is smaller than its SQLite header says."""
    with path.open("rb") as file:
        header = file.read(100)
    page_size, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    expected, size = (65_536 if page_size == 1 else page_size) * pages, path.stat().st_size
    count_is_valid = header[24:28] == header[92:96]
    if len(header) < 100 or (count_is_valid and size < expected):
        of = f" of {expected:,}" if size < expected else ""
        raise TraceError(f"the SQLite database is cut short at {size:,}{of} bytes; copy it again")
