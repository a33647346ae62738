"""Sorts the events of a PyTorch trace into raw tables, one for each kind of event.

Most events are Python frames, whose arguments are never decoded. Each is reduced to two times and
the id of its signature.
"""

from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracelyzer._importers.json_stream.documents import Document, FastRead
from tracelyzer._importers.kineto.compiled import bindings
from tracelyzer._importers.kineto.compiled.reader import CompiledReader
from tracelyzer._importers.kineto.signatures import Event, Role, Signature, Signatures
from tracelyzer._importers.kineto.table_builder import (
    Arguments,
    EventBatch,
    TableBuilder,
    TableSpec,
)
from tracelyzer._model.arrays import NONE, Bools, Floats, Ints

RawTables = dict[str, pl.DataFrame]
"""The tables of _TABLES, by name. `start` is NONE for an event without a usable time."""

WORK_TABLES = ("spans", "calls", "gpu_ops")
OPERATOR_ARGUMENTS: Arguments = {
    "shapes": ("Input Dims", list),
    "types": ("Input type", list),
    "sequence": ("Sequence number", int),
    "values": ("Concrete Inputs", list),
    "stated_flops": ("kernel_flop", float),
    "stated_gigabytes": ("kernel_num_gb", float),
}
COLLECTIVE_ARGUMENTS: Arguments = {
    "collective": ("Collective name", str),
    "dtype": ("dtype", str),
    "elements_in": ("In msg nelems", int),
    "elements_out": ("Out msg nelems", int),
    "group": ("Process Group Name", str),
    "group_description": ("Process Group Description", str),
    "group_ranks": ("Process Group Ranks", str),
    "group_size": ("Group size", int),
    "source": ("Src Rank", int),
    "destination": ("Dst Rank", int),
    "sequence": ("Seq", int),
}
_EXTERNAL_ID: Arguments = {"external_id": ("External id", int)}
_CORRELATION: Arguments = {"correlation": ("correlation", int)}
_ON_STREAM: Arguments = {"device": ("device", int), "stream": ("stream", int), **_CORRELATION}
_MOVED: Arguments = {"original_stream": ("original_stream", int)}
"""Where an exporter has moved a graph's node to another row, `stream` is only that row."""
_GRID: Arguments = {"blocks_per_sm": ("blocks per SM", float)}
_COPY: Arguments = {
    "bytes": ("bytes", int),
    "from_device": ("fromDevice", int),
    "to_device": ("toDevice", int),
    "copy_kind": ("copy kind", str),
    "source_kind": ("src kind", str),
    "target_kind": ("dst kind", str),
}
_WAIT: Arguments = {
    "on_stream": ("wait_on_stream", int),
    "on_correlation": ("wait_on_cuda_event_record_corr_id", int),
}
_MEMORY: Arguments = {
    "device": ("Device Id", int),
    "bytes": ("Bytes", int),
    "address": ("Addr", int),
    "allocated_bytes": ("Total Allocated", int),
    "reserved_bytes": ("Total Reserved", int),
}
_OPERATORS = [Role.OPERATOR, Role.COLLECTIVE_OPERATOR]
_TABLES = {
    "spans": TableSpec(
        [Role.ANNOTATION, *_OPERATORS, Role.PYTHON, Role.PROFILER, Role.COMMUNICATION], {}
    ),
    "windows": TableSpec([Role.WINDOW], {}),
    "calls": TableSpec([Role.CALL, Role.HOST_SYNC], _CORRELATION),
    "gpu_ops": TableSpec(
        [Role.KERNEL, Role.COPY, Role.MEMSET, Role.COMMUNICATION],
        _ON_STREAM | _GRID | _MOVED | _EXTERNAL_ID | _COPY | COLLECTIVE_ARGUMENTS,
    ),
    "collectives": TableSpec([Role.COLLECTIVE_OPERATOR], _EXTERNAL_ID | COLLECTIVE_ARGUMENTS),
    "operators": TableSpec(
        _OPERATORS, _EXTERNAL_ID | OPERATOR_ARGUMENTS, needs_any_of=list(OPERATOR_ARGUMENTS)
    ),
    "stream_waits": TableSpec([Role.STREAM_WAIT], _ON_STREAM | _WAIT),
    "memory": TableSpec([Role.MEMORY], _MEMORY),
    "process_names": TableSpec(
        [Role.PROCESS_NAME], {"label": ("name", str), "rank": ("rank", int)}
    ),
    "unread": TableSpec([Role.FOREIGN, Role.LEGACY_GPU_SPAN, Role.COUNTER_RANGE], _ON_STREAM),
    "begins_and_ends": TableSpec([], {}),  # chosen by their phase, whatever their role
}
_ARGUMENT_KEYS = {key for spec in _TABLES.values() for key, _ in spec.arguments.values()}
_TAKES_ROLE = {name: np.isin(range(max(Role) + 1), spec.roles) for name, spec in _TABLES.items()}
_MAX_TIME_US = 23 * 10**14  # the year 2042; with a base time added it still fits int64


class CollectedEvents(NamedTuple):
    """What a worker made of a segment of a trace. Rows and signatures are numbered from 0."""

    tables: RawTables
    signatures: list[Signature]
    role_counts: Ints
    repaired: int


class _DecodedEvents(NamedTuple):
    """An `EventBatch` of events that msgspec has decoded."""

    events: list[Event]
    signatures: Ints

    def times(self) -> tuple[Floats, Floats]:
        ts, dur = [one.ts for one in self.events], [one.dur for one in self.events]
        return np.array(ts, np.float64), np.array(dur, np.float64)

    def needs_decoding(self, rows: Ints) -> Bools:
        return np.ones(len(rows), np.bool_)

    def arguments(self, rows: Ints) -> list[msgspec.Raw]:
        return [self.events[row].args for row in rows.tolist()]

    def numbers(self, key: str, rows: Ints) -> Floats:
        return np.full(len(rows), np.nan)


class EventColumns:
    """Collects the events of one document.

    Those that the compiled reader takes arrive by themselves while the document is iterated over.
    The caller passes all others to `add`.
    """

    def __init__(self, document: Document[Event]) -> None:
        self.signatures = Signatures()
        self.role_counts = np.zeros(max(Role) + 1, np.int64)
        self._builders = {name: TableBuilder(spec) for name, spec in _TABLES.items()}
        self._repaired_by_workers = 0
        if bindings.library:
            self._reader = CompiledReader(self.signatures, _ARGUMENT_KEYS)
            document.fast_path = self._read_compiled

    @property
    def repaired(self) -> int:
        """The number of events whose arguments were not valid."""
        return self._repaired_by_workers + sum(one.repaired for one in self._builders.values())

    def add(self, events: list[Event]) -> None:
        if events:
            ids = [self.signatures[e.ph, e.cat, e.name, e.pid, e.tid] for e in events]
            self._add_batch(_DecodedEvents(events, np.array(ids)))

    def _read_compiled(self, text: bytes, start: int, end: int) -> FastRead:
        events, stopped = self._reader.read(text, start, end)
        if not events:
            return FastRead(0, 0, stopped)
        self._add_batch(events)
        return FastRead(events.size_bytes, len(events.signatures), stopped)

    def _add_batch(self, batch: EventBatch) -> None:
        first_row = int(self.role_counts.sum())
        start, duration = map(_to_nanoseconds, batch.times())
        common: dict[str, NDArray[Any]] = {
            "row": np.arange(first_row, first_row + len(start), dtype=np.uint32),
            "signature": batch.signatures.astype(np.uint32),
            "start": start,
            "end": start + np.maximum(duration, 0),
        }
        roles = np.array(self.signatures.roles, np.int64)[batch.signatures]
        self.role_counts += np.bincount(roles, minlength=len(self.role_counts))
        chosen = {name: takes_role[roles] for name, takes_role in _TAKES_ROLE.items()}
        chosen["begins_and_ends"] = np.array(self.signatures.is_begin_or_end)[batch.signatures]
        for name, builder in self._builders.items():
            if len(rows := np.flatnonzero(chosen[name])):
                builder.add(batch, common, rows)

    def extend(self, more: CollectedEvents) -> None:
        """Append the events that come next in the file, which a worker has collected."""
        ids = pl.Series(list(map(self.signatures.id_of, more.signatures)), dtype=pl.UInt32)
        first_row = int(self.role_counts.sum())
        self.role_counts += more.role_counts
        self._repaired_by_workers += more.repaired
        for name, part in more.tables.items():
            self._builders[name].extend(
                part.with_columns(part["row"] + first_row, signature=ids.gather(part["signature"]))
            )

    def finish(self) -> RawTables:
        return {name: builder.finish() for name, builder in self._builders.items()}


def _to_nanoseconds(microseconds: Floats) -> Ints:
    """Return the nearest nanoseconds, with NONE for a missing or absurd time.

    The whole part is converted by itself, because float64 is too coarse for nanoseconds since 1970.
    """
    is_usable = np.abs(microseconds) < _MAX_TIME_US
    microseconds = np.where(is_usable, microseconds, 0)
    whole = microseconds.astype(np.int64)
    nanoseconds = whole * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)
    return np.where(is_usable, nanoseconds, NONE)
