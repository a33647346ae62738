"""The `Run` of the public interface, which shows the model's tables and nothing else of it."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self

import polars as pl

from tracelyzer._inputs.locations import Location
from tracelyzer._inputs.saved_tables import find_saved_tables
from tracelyzer._inputs.search import expand_patterns
from tracelyzer._model.schema import TABLES
from tracelyzer._options import Options
from tracelyzer._query.sql import no_such_table, run_sql
from tracelyzer._result import previews
from tracelyzer._saved_tables.public_tables import Scan, public_scan
from tracelyzer._saved_tables.reading import SavedTables
from tracelyzer._text import shorten


class Run:
    """The tables of one run, as `tracelyzer.load` returns them. See docs/reference/tables.md.

    Large tables stay in temporary files or on Ray's nodes until they are asked for. Those are
    released by `close`, at the end of a `with` block, or when nothing refers to the run any more.
    """

    def __init__(self, name: str, redacted: bool, scan: Scan, resources: ExitStack) -> None:
        self._name, self._redacted, self._resources = name, redacted, resources
        self._scan: Scan | None = scan
        self._ranks = scan("ranks").select(pl.len()).collect().item()
        weakref.finalize(self, resources.close)

    @property
    def table_names(self) -> list[str]:
        return sorted(TABLES)

    def table(self, name: str) -> pl.DataFrame:
        """Return a whole table. Raises `ValueError`, with the names that exist, for any other."""
        if name not in TABLES:
            raise ValueError(no_such_table(name))
        return self._open_scan()(name).collect()

    def sql(self, text: str) -> pl.DataFrame:
        """Return the rows of a query in polars SQL. Raises `ValueError` if it is not valid."""
        return run_sql(text, self._open_scan())

    def close(self) -> None:
        """Release the temporary files and the Ray actors. Tables already returned stay valid."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._scan = None
        self._resources.__exit__(*error)

    def __repr__(self) -> str:
        name = shorten(self._name, previews.MAX_NAME_CHARS)
        facts = {"name": name, "ranks": self._ranks, "redacted": self._redacted}
        return previews.as_repr("Run", facts.items())

    def _open_scan(self) -> Scan:
        if not self._scan:
            raise ValueError("the run is closed; load it again")
        return self._scan


def load_run(
    inputs: Sequence[Location], options: Options, progress: Callable[[int, int], None]
) -> Run:
    """Open saved tables, which needs none of the analysis, or else read the traces."""
    scan: Scan
    with ExitStack() as resources:
        if folder := find_saved_tables(expand_patterns(inputs)):
            saved = SavedTables(folder, options)
            name, redacted, scan = saved.manifest.name, saved.manifest.redacted, saved.scan
            if options.redact and not redacted:
                name, redacted, scan = "trace", True, public_scan(saved.scan, saved.privacy())
            return Run(name, redacted, scan, ExitStack())
        from tracelyzer._attribution.ledgers import attribute
        from tracelyzer._pipeline import read_input

        source = read_input(inputs, options, progress, resources)
        scan = public_scan(attribute(source.require_run(), options.selection).scan, source.privacy)
        name = source.privacy.run_name(source.name)
        return Run(name, options.redact, scan, resources.pop_all())
