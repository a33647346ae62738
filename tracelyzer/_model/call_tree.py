"""Fills in the columns of the call tree when they are read, and only then.

Python frames are up to 98% of a trace's events, and the analysis needs none of these columns. The
rules are stated with the columns, in `schema/events.py`.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from tempfile import TemporaryFile

import numpy as np
import polars as pl
from msgspec import Struct

from tracelyzer._model.arrays import NONE, Ints, sorted_unique
from tracelyzer._model.dataframes import ints, nullable
from tracelyzer._model.intervals import Track
from tracelyzer._model.nesting import last_reaching
from tracelyzer._model.run import ALL_TIME, Partition, PartitionedTable
from tracelyzer._model.schema.events import Span

SPANS_PER_WINDOW = 300_000
"""Spans are stored in no order, so they are read a time window at once to bound the memory."""
_SAMPLING_STRIDE = 100
_CLOCK_MARGIN_NS = 10_000_000
"""Windows are read this much wider, since a view finds its rows by an approximate clock."""
_CODE_LAYERS = ["annotation", "operator", "python"]
_Window = tuple[int, int]


def with_call_tree(tables: Mapping[str, PartitionedTable]) -> dict[str, PartitionedTable]:
    """Return the same tables, with the columns of the call tree filled in."""
    spans = _SpanReader(tables["spans"])
    calls = _Link("start_ns", "end_ns", ["annotation", "operator"], {"span_id": "id"})
    launches = _Link("launch_start_ns", "launch_end_ns", ["operator"], {"operator_id": "id"})
    return {
        **tables,
        "spans": _SpansWithTree(spans),
        "api_calls": _EventsWithSpan(tables["api_calls"], spans, calls),
        "gpu_ops": _EventsWithSpan(tables["gpu_ops"], spans, launches),
    }


class _SpanReader:
    """Reads a process's spans by time window and thread."""

    def __init__(self, table: PartitionedTable) -> None:
        self.table = table
        self._windows: dict[int, list[_Window]] = {}

    def windows(self, process: int) -> list[_Window]:
        """Split all time into windows in each of which about SPANS_PER_WINDOW spans start."""
        if process not in self._windows:
            parts = self.table.parts(Partition(process, None), ALL_TIME, ["start_ns"])
            samples = (ints(part, "start_ns")[::_SAMPLING_STRIDE].copy() for part in parts)
            starts = sorted_unique(np.array(ALL_TIME[:1]), *samples)
            edges = starts[:: max(SPANS_PER_WINDOW // _SAMPLING_STRIDE, 1)].tolist()
            self._windows[process] = list(pairwise([*edges, ALL_TIME[1]]))
        return self._windows[process]

    def by_thread(self, process: int, window: _Window, layers: list[str]) -> list[pl.DataFrame]:
        """Return each thread's spans of some layers that touch the window, in stack order."""
        start, end = window
        wanted = (
            pl.col("layer").is_in(layers),
            pl.col("thread").is_not_null(),
            pl.col("start_ns") < end,
            pl.col("end_ns") >= start,
        )
        parts = self.table.parts(
            Partition(process, None),
            (start - _CLOCK_MARGIN_NS, end + _CLOCK_MARGIN_NS),
            ["id", "thread", "start_ns", "end_ns", "layer", "name"],
        )
        if not (found := [part.filter(wanted) for part in parts]):
            return []
        stack_order = "start_ns", -pl.col("end_ns"), pl.col("layer") == "operator", "id"
        return pl.concat(found).sort(stack_order).partition_by("thread")


class _SpansWithTree(PartitionedTable):
    """Adds `parent_id` and `self_ns` to spans.

    A span's children may lie in any part, so one sweep over time comes first. It leaves the two
    numbers of every span in a temporary file, in the order of the ids, which are consecutive.
    """

    _COLUMNS = ("parent_id", "self_ns")

    def __init__(self, spans: _SpanReader) -> None:
        self._spans = spans

    def parts(
        self, partition: Partition, time: tuple[int, int], columns: Sequence[str]
    ) -> Iterator[pl.DataFrame]:
        table, stored = self._spans.table, [name for name in columns if name not in self._COLUMNS]
        if len(stored) == len(columns):
            yield from table.parts(partition, time, columns)
            return
        with TemporaryFile() as file:
            first_id = np.iinfo(np.int64).max
            for part in table.parts(partition, ALL_TIME, ["id"]):
                first_id = int(ints(part, "id").min(initial=first_id))
                file.write(np.full((len(part), 2), NONE, np.int64).tobytes())
            if not file.tell():
                return
            file.flush()

            def map_file() -> Ints:
                """Map the file anew for each use, so that its pages do not pile up in memory."""
                return np.memmap(file, np.int64, "r+").reshape(-1, 2).T

            for window in self._spans.windows(partition.process):
                parent_id, self_ns = map_file()
                for spans in self._spans.by_thread(partition.process, window, _CODE_LAYERS):
                    rows, begins = (
                        ints(spans, "id") - first_id,
                        ints(spans, "start_ns") >= window[0],
                    )
                    parent_id[rows[begins]] = _parent_ids(spans)[begins]
                    self_ns[rows] = np.where(begins, 0, self_ns[rows]) + _self_times(spans, window)
            for part in table.parts(partition, time, list(dict.fromkeys(["id", *stored]))):
                found = map_file()[:, ints(part, "id") - first_id]
                yield part.hstack(list(map(nullable, self._COLUMNS, found))).select(columns)


def _parent_ids(spans: pl.DataFrame) -> Ints:
    end = ints(spans, "end_ns")
    return np.append(ints(spans, "id"), NONE)[last_reaching(end, np.arange(len(end)) - 1, end)]


def _self_times(spans: pl.DataFrame, window: _Window) -> Ints:
    """Return for how long within the window each of a thread's spans was the innermost."""
    rows = np.arange(len(spans))
    pieces = Track.of(ints(spans, "start_ns"), ints(spans, "end_ns"), rows).between(*window)
    inside, times = pieces.value != NONE, np.zeros(len(spans), np.int64)
    np.add.at(times, pieces.value[inside], (pieces.end - pieces.start)[inside])
    return times


class _Link(Struct, frozen=True):
    """How a table refers to the span around the CUDA call of each of its rows."""

    start_column: str
    end_column: str
    layers: list[str]
    columns: dict[str, str]
    """For each column to be filled, the span's column that it copies."""


class _EventsWithSpan(PartitionedTable):
    """Adds to API calls, or to GPU operations, the innermost span around the call."""

    def __init__(self, events: PartitionedTable, spans: _SpanReader, link: _Link) -> None:
        self._events, self._spans, self._link = events, spans, link

    def parts(
        self, partition: Partition, time: tuple[int, int], columns: Sequence[str]
    ) -> Iterator[pl.DataFrame]:
        link = self._link
        stored = [name for name in columns if name not in link.columns]
        if len(stored) == len(columns):
            yield from self._events.parts(partition, time, columns)
            return
        needed = dict.fromkeys([*stored, "thread", link.start_column, link.end_column])
        for part in self._events.parts(partition, time, list(needed)):
            calls = part.select("thread", start=link.start_column, end=link.end_column)
            around = self._spans_around(partition.process, calls)
            yield part.hstack(around.select(**link.columns)).select(columns)

    def _spans_around(self, process: int, calls: pl.DataFrame) -> pl.DataFrame:
        """Return the `id` and `name` of the span around each call, or nulls."""
        calls = calls.with_row_index("row")
        found = [calls.select("row").clear().hstack(Span.schema().to_frame().select("id", "name"))]
        for window in self._spans.windows(process):
            inside = calls.filter(pl.col("start").is_between(*window, closed="left"))
            if not len(starts := ints(inside, "start")):
                continue
            extent = int(starts.min()), int(starts.max()) + 1
            for spans in self._spans.by_thread(process, extent, self._link.layers):
                own = inside.filter(thread=spans["thread"][0])
                begun = ints(spans, "start_ns").searchsorted(ints(own, "start"), "right") - 1
                around = last_reaching(ints(spans, "end_ns"), begun, ints(own, "end"))
                linked = spans.select(pl.col("id", "name").gather(nullable("row", around)))
                found.append(own.select("row").hstack(linked))
        return calls.select("row").join(pl.concat(found), "row", "left", maintain_order="left")
