"""Turns decoded PyTorch trace events into columns.

Nearly all events are Python frames and operators, whose arguments are never decoded. Each event
is reduced to two times and the number of its signature: all that it shares with others like it.
"""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import astuple
from numpy.typing import NDArray

from tracelyzer._importers.json_repair import repaired_value
from tracelyzer._importers.kineto.signatures import Id, Role, Signature, Signatures
from tracelyzer._importers.numbers import integer
from tracelyzer._intervals import NONE, Ints
from tracelyzer._tables import conform, nulls


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: Id = None
    pid: Id = None
    tid: Id = None
    ts: float | None = None
    dur: float | None = None
    args: msgspec.Raw = msgspec.Raw(b"null")


_Fields = dict[str, tuple[str, type]]
"""Column name to the argument's key and type."""

_COMMS: _Fields = {
    "external_id": ("External id", int),
    "collective": ("Collective name", str),
    "dtype": ("dtype", str),
    "elements_in": ("In msg nelems", int),
    "elements_out": ("Out msg nelems", int),
    "group": ("Process Group Name", str),
    "group_ranks": ("Process Group Ranks", str),
    "group_size": ("Group size", int),
    "source": ("Src Rank", int),
    "destination": ("Dst Rank", int),
}
COMMS_COLUMNS = [name for name in _COMMS if name != "external_id"]
_SHAPES: _Fields = {
    "external_id": ("External id", int),
    "dims": ("Input Dims", list),
    "types": ("Input type", list),
}
_CORRELATION: _Fields = {"correlation": ("correlation", int)}
_PLACE: _Fields = {"device": ("device", int), "stream": ("stream", int), **_CORRELATION}
_COPY: _Fields = {
    "bytes": ("bytes", int),
    "from_device": ("fromDevice", int),
    "to_device": ("toDevice", int),
}
_WAIT: _Fields = {
    "on_stream": ("wait_on_stream", int),
    "on_correlation": ("wait_on_cuda_event_record_corr_id", int),
}
_MEMORY: _Fields = {
    "device": ("Device Id", int),
    "allocated_bytes": ("Total Allocated", int),
    "reserved_bytes": ("Total Reserved", int),
}
_PROCESS_NAME: _Fields = {"label": ("name", str), "rank": ("rank", int)}
_MAX_MICROSECONDS = 2.3e15  # the year 2042; with a base time added it still fits int64
_ROWS_A_PART = 1 << 16
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Table:
    """Collects the events of some roles, with the arguments that matter for them."""

    def __init__(self, roles: list[Role], fields: _Fields) -> None:
        self.takes = np.isin(np.arange(max(Role) + 1), roles)
        self._fields = fields
        arguments = msgspec.defstruct(
            "Arguments",
            [(column, object, None) for column in fields],
            rename={column: key for column, (key, _) in fields.items()},
            gc=False,
        )
        self.repaired = 0
        self._absent = arguments()
        self._decoder = msgspec.json.Decoder(list[arguments | None])  # type: ignore[valid-type]
        self._parts: list[pl.DataFrame] = []
        self._columns: list[dict[str, NDArray[Any]]] = []
        self._decoded: list[Any] = []
        self._rows = 0

    def add(self, events: list[Event], rows: Ints, columns: dict[str, NDArray[Any]]) -> None:
        if not len(rows) and (self._parts or self._columns):
            return
        self._columns.append({name: column[rows] for name, column in columns.items()})
        self._rows += len(rows)
        if self._fields:
            texts = [events[row].args for row in rows.tolist()]
            try:
                self._decoded += self._decoder.decode(b"[%b]" % b",".join(texts))
            except _UNDECODABLE:
                self._decoded += map(self._one, texts)
        if self._rows >= _ROWS_A_PART:
            self._close_part()

    def extend(self, part: pl.DataFrame) -> None:
        if self._columns:
            self._close_part()
        self._parts.append(part)

    def _close_part(self) -> None:
        part = [
            pl.Series(name, np.concatenate([one[name] for one in self._columns]))
            for name in self._columns[0]
        ]
        arguments = [self._absent if one is None else one for one in self._decoded]
        by_field = zip(*map(astuple, arguments), strict=True) if arguments else repeat(())
        for (name, (_, kind)), values in zip(self._fields.items(), by_field, strict=False):
            part.append(_column(name, values, kind))
        self._parts.append(pl.DataFrame(part))
        self._columns, self._decoded, self._rows = [], [], 0

    def _one(self, text: msgspec.Raw) -> Any:
        with suppress(*_UNDECODABLE):
            return self._decoder.decode(b"[%b]" % bytes(text))[0]
        self.repaired += 1
        with suppress(*_UNDECODABLE):
            return self._decoder.decode(msgspec.json.encode([repaired_value(bytes(text))]))[0]
        return None

    def finish(self) -> pl.DataFrame:
        if self._columns:
            self._close_part()
        parts, self._parts = self._parts, []
        return pl.concat(parts)


def _column(name: str, values: Sequence[object], kind: type) -> pl.Series:
    dtype, kept = (pl.Int64(), pl.Int64()) if kind is int else (pl.String(), pl.Categorical())
    if values.count(None) == len(values):
        return nulls(name, kept, len(values))
    if kind is list:
        values = [msgspec.json.encode(one).decode() for one in values]
    try:
        return pl.Series(name, values, dtype).cast(kept)
    except (TypeError, OverflowError, pl.exceptions.PolarsError):  # written as another type
        convert = integer if kind is int else str
        values = [None if one is None else convert(one) for one in values]
        return pl.Series(name, values, dtype).cast(kept)


class Collected(NamedTuple):
    """Some events' columns, with rows and signatures numbered by themselves."""

    tables: list[pl.DataFrame]
    signatures: list[Signature]
    role_counts: Ints
    repaired: int


class EventColumns:
    """Every table has `row`, `signature`, `start` and `end`. `start` is NONE without a time."""

    def __init__(self) -> None:
        self._signatures = Signatures()
        self.role_counts = np.zeros(max(Role) + 1, np.int64)
        spans = [Role.ANNOTATION, Role.OPERATOR, Role.COMMS_OPERATOR, Role.PYTHON, Role.PROFILER]
        spans.append(Role.SHAPED_OPERATOR)
        self._tables = {
            "spans": _Table(spans, {}),
            "windows": _Table([Role.WINDOW], {}),
            "calls": _Table([Role.CALL], _CORRELATION),
            "gpu_ops": _Table([Role.KERNEL, Role.COPY, Role.MEMSET], _PLACE | _COPY | _COMMS),
            "comms": _Table([Role.COMMS_OPERATOR], _COMMS),
            "shapes": _Table([Role.SHAPED_OPERATOR], _SHAPES),
            "stream_waits": _Table([Role.STREAM_WAIT], _PLACE | _WAIT),
            "memory": _Table([Role.MEMORY], _MEMORY),
            "names": _Table([Role.PROCESS_NAME], _PROCESS_NAME),
        }
        self._edges = _Table([], {})
        self._all = [*self._tables.values(), self._edges]
        self.add([])

    def add(self, events: list[Event]) -> None:
        known = self._signatures
        signature = np.asarray(
            array("i", [known[e.ph, e.cat, e.name, e.pid, e.tid] for e in events])
        )
        role = np.array(self._signatures.roles, np.uint8)[signature]
        first = int(self.role_counts.sum())
        self.role_counts += np.bincount(role, minlength=len(self.role_counts))
        start = _nanoseconds([event.ts for event in events])
        duration = _nanoseconds([event.dur for event in events])
        columns: dict[str, NDArray[Any]] = {
            "row": np.arange(first, first + len(events)).astype(np.uint32),
            "signature": signature,
            "start": start,
            "end": start + np.maximum(duration, 0),
        }
        for table in self._tables.values():
            table.add(events, np.flatnonzero(table.takes[role]), columns)
        is_edge = np.array(self._signatures.is_edge, np.uint8)[signature]
        self._edges.add(events, np.flatnonzero(is_edge), columns)

    def collected(self) -> Collected:
        tables = [table.finish() for table in self._all]
        return Collected(tables, list(self._signatures.numbers), self.role_counts, self.repaired)

    def extend(self, more: Collected) -> None:
        """With the events that come next, as another process collected them."""
        numbers = pl.Series(list(map(self._signatures.number, more.signatures)), dtype=pl.Int32)
        first = int(self.role_counts.sum())
        self.role_counts += more.role_counts
        self._all[0].repaired += more.repaired
        for table, part in zip(self._all, more.tables, strict=True):
            moved = part.with_columns(
                part["row"] + first, signature=numbers.gather(part["signature"])
            )
            table.extend(conform(moved, moved.schema))

    @property
    def repaired(self) -> int:
        return sum(table.repaired for table in self._tables.values())

    def tables(self) -> dict[str, pl.DataFrame]:
        return {name: table.finish() for name, table in self._tables.items()}

    def edges(self) -> pl.DataFrame:
        """The events that begin or end a span, of whatever role."""
        return self._edges.finish()

    def signatures(self) -> pl.DataFrame:
        types = [pl.UInt8, pl.String, pl.String, pl.String, pl.Int8]
        schema = dict(zip(Signature._fields, types, strict=True))
        return pl.DataFrame(list(self._signatures.numbers), schema, orient="row")


def _nanoseconds(times: list[float | None]) -> Ints:
    """From microseconds, whole and fraction apart: float64 is too coarse for times since 1970."""
    microseconds = pl.Series(times, dtype=pl.Float64).to_numpy(writable=True)  # faster than numpy
    unusable = np.flatnonzero(~(np.abs(microseconds) < _MAX_MICROSECONDS))
    microseconds[unusable] = 0
    whole = microseconds.astype(np.int64)
    exact: Ints = whole * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)
    exact[unusable] = NONE
    return exact
