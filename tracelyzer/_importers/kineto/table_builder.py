"""Builds the table of one kind of event, with the arguments that matter for that kind."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, Protocol

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracelyzer._importers.json_stream.repair import DECODING_ERRORS, repair_value
from tracelyzer._importers.kineto.compiled.reader import NUMBER_KEYS
from tracelyzer._importers.kineto.signatures import Role
from tracelyzer._importers.numbers import integer
from tracelyzer._model.arrays import Bools, Floats, Ints
from tracelyzer._model.dataframes import conform

Arguments = dict[str, tuple[str, type]]
"""Maps a column's name to the key of an argument and its type: int, float, str or list."""

_COMMON_COLUMNS = {
    "row": pl.UInt32(),
    "signature": pl.UInt32(),
    "start": pl.Int64(),
    "end": pl.Int64(),
}
_NUMBER_TYPES: dict[type, pl.DataType] = {int: pl.Int64(), float: pl.Float64()}
_ROWS_PER_PART = 1 << 17


class EventBatch(Protocol):
    """Consecutive events, from msgspec or from the compiled reader."""

    @property
    def signatures(self) -> Ints: ...

    def times(self) -> tuple[Floats, Floats]:
        """Return every event's "ts" and "dur" in microseconds, with NaN where it has none."""

    def needs_decoding(self, rows: Ints) -> Bools:
        """Return whether each event is to be read with `arguments` rather than `numbers`."""

    def arguments(self, rows: Ints) -> Sequence[Any]:
        """Return each event's "args" as JSON, in a bytes-like object."""

    def numbers(self, key: str, rows: Ints) -> Floats:
        """Return one of NUMBER_KEYS, with NaN where it is absent or needs decoding."""


class TableSpec:
    """Says which events go into a table, and which of their arguments become its columns.

    Every table also has `row` (the event's index in the file), `signature`, `start` and `end`.
    If `needs_any_of` names columns, an event that is null in all of them is left out.
    """

    def __init__(
        self, roles: Sequence[Role], arguments: Arguments, needs_any_of: Sequence[str] = ()
    ) -> None:
        self.roles, self.arguments, self.needs_any_of = roles, arguments, needs_any_of
        self.schema = pl.Schema(_COMMON_COLUMNS)
        fields: list[tuple[str, Any, Any]] = []
        for name, (key, kind) in arguments.items():
            self.schema[name] = _NUMBER_TYPES.get(kind, pl.Categorical())
            decoded_as, default = (msgspec.Raw, b"null") if kind is list else (object, None)
            fields.append((name, decoded_as, msgspec.field(default=default, name=key)))
        struct = msgspec.defstruct("Arguments", fields, gc=False)
        self.no_arguments = struct()
        self.decode_list = msgspec.json.Decoder(list[struct | None]).decode  # type: ignore[valid-type]
        self.empty = self.schema.to_frame()


class TableBuilder:
    """Gathers events as arrays and Python objects, and compacts them a part at a time."""

    def __init__(self, spec: TableSpec) -> None:
        self.spec = spec
        self.repaired = 0
        """The number of events whose arguments were not valid."""
        self._parts: list[pl.DataFrame] = []
        self._begin_part()

    def _begin_part(self) -> None:
        self._row_count = 0
        self._arrays: defaultdict[str, list[NDArray[Any]]] = defaultdict(list)
        self._is_decoded: list[Bools] = []
        self._decoded: list[Any] = []

    def add(self, batch: EventBatch, common: dict[str, NDArray[Any]], rows: Ints) -> None:
        """Add some rows of a batch. `common` has the columns of every table, for all its rows."""
        for name, values in common.items():
            self._arrays[name].append(values[rows])
        for name, (key, _) in self.spec.arguments.items():
            if key in NUMBER_KEYS:
                self._arrays[name].append(batch.numbers(key, rows))
        if self.spec.arguments:
            self._is_decoded.append(batch.needs_decoding(rows))
            self._decoded += self._decode(batch.arguments(rows[self._is_decoded[-1]]))
        self._row_count += len(rows)
        if self._row_count >= _ROWS_PER_PART:
            self._close_part()

    def extend(self, part: pl.DataFrame) -> None:
        self._close_part()
        self._parts.append(conform(part, self.spec.schema))

    def finish(self) -> pl.DataFrame:
        """Return the table, of which the builder keeps nothing."""
        self._close_part()
        parts, self._parts = self._parts, []
        return pl.concat(parts or [self.spec.empty], rechunk=False)

    def _decode(self, texts: Sequence[Any]) -> list[Any]:
        try:
            decoded = self.spec.decode_list(b"[%b]" % b",".join(texts))
        except DECODING_ERRORS:
            decoded = [self._decode_one(bytes(text)) for text in texts]
        return [self.spec.no_arguments if one is None else one for one in decoded]

    def _decode_one(self, text: bytes) -> Any:
        with suppress(*DECODING_ERRORS):
            return self.spec.decode_list(b"[%b]" % text)[0]
        self.repaired += 1
        with suppress(*DECODING_ERRORS):
            return self.spec.decode_list(msgspec.json.encode([repair_value(text)]))[0]
        return None

    def _close_part(self) -> None:
        if not self._row_count:
            return
        columns = {
            name: pl.Series(name, np.concatenate(arrays), nan_to_null=True)
            for name, arrays in self._arrays.items()
        }
        for column in self._decoded_columns():
            if (scanned := columns.get(column.name)) is not None:
                column = column.zip_with(column.is_not_null(), scanned.cast(column.dtype))
            columns[column.name] = column
        part = pl.DataFrame(columns)
        if required := self.spec.needs_any_of:
            stated = [pl.col(name).is_not_null() for name in required if name in columns]
            part = part.filter(pl.any_horizontal(stated))
        self._parts.append(conform(part, self.spec.schema))
        self._begin_part()

    def _decoded_columns(self) -> list[pl.Series]:
        """Return a column for each argument that any decoded event has, with null in other rows."""
        if not self._decoded:
            return []
        is_decoded = np.concatenate(self._is_decoded)
        index = pl.Series(np.where(is_decoded, is_decoded.cumsum() - 1, np.nan), nan_to_null=True)
        index, columns = index.cast(pl.UInt32), []
        for name, (_, kind) in self.spec.arguments.items():
            values = list(map(attrgetter(name), self._decoded))
            if kind is list or values.count(None) < len(values):
                columns.append(_to_series(values, kind).gather(index).alias(name))
        return columns


def _to_series(values: Sequence[Any], kind: type) -> pl.Series:
    if kind is list:
        texts = list(map(bytes, values))
        codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
        distinct = pl.Series(list(map(_compact_list, codes)), dtype=pl.Categorical)
        return distinct[np.fromiter(map(codes.__getitem__, texts), np.uint32)]
    if kind is float:
        return pl.Series(list(map(str, values)), dtype=pl.String).cast(pl.Float64, strict=False)
    dtype = pl.Int64() if kind is int else pl.String()
    try:
        column = pl.Series(values, dtype=dtype)
    except (TypeError, OverflowError, pl.exceptions.PolarsError):  # written as another type
        convert = integer if kind is int else str
        column = pl.Series([None if one is None else convert(one) for one in values], dtype=dtype)
    return column if kind is int else column.cast(pl.Categorical)


def _compact_list(text: bytes) -> str | None:
    """Return a JSON list without white space, or None for any other value."""
    value = repair_value(text)
    return msgspec.json.encode(value).decode() if isinstance(value, list) else None
