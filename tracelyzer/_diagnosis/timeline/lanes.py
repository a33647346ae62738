"""Arranges a rank's events in the timeline's lanes, and packs them."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tracelyzer._knowledge.causes import CODE
from tracelyzer._metrics.rank_events import (
    END,
    START,
    TIMES,
    WAITED,
    Events,
    in_stack_order,
    merge_causes,
    nest_spans,
)
from tracelyzer._model.arrays import NONE, Ints, index_of
from tracelyzer._model.dataframes import DistinctNames, ints
from tracelyzer._model.imported import THREAD_STATES
from tracelyzer._model.names import short_frame
from tracelyzer._model.schema.ledger import IS_MATCHED
from tracelyzer._result import Lane, LaneKind, Packed
from tracelyzer._result.packing import COLLECTIVE_COLUMNS, pack
from tracelyzer._text import count, trace_name

_MAX_THREADS = 3
_MAX_STREAM_LANES = 4
_MAX_STACK_DEPTH = 96
_MAX_NAME_BYTES = 400_000
_MIN_DRAWN_LAUNCH_NS = 50_000

_COMPUTE_STYLE, _COLLECTIVE_STYLE, _MEMORY_STYLE, _PEER_COPY_STYLE = range(4)
_OP_STYLE = (
    pl.when(pl.col("op_class").is_in(["collective", "fused"]))
    .then(_COLLECTIVE_STYLE)
    .when(route="peer")
    .then(_PEER_COPY_STYLE)
    .when(op_class="compute")
    .then(_COMPUTE_STYLE)
    .otherwise(_MEMORY_STYLE)
    .cast(pl.Int64)
)
_LANE_COLUMNS = [*TIMES, "label", "style", "share", "id", "call_id", "collective_id"]
_Lanes = tuple[list[Lane], pl.DataFrame]
"""Some lanes, and the rows of one after another, with those of _LANE_COLUMNS that apply."""


class NameTable:
    """Numbers distinct names, those of the longest events first, until their room is used up."""

    def __init__(self, shortens_paths: bool = False) -> None:
        self.numbers = {"(name left out)": 0}
        self.full_names = list(self.numbers)
        """For each number, one of the names that were cut to it."""
        self.overflowed = False
        self._text = short_frame(pl.col("name")) if shortens_paths else pl.col("name")
        self._bytes = 0
        self._by_full_name: dict[str, int] = {}

    def number_rows(self, table: pl.DataFrame) -> pl.Series:
        """Return the number of each row's `name`."""
        if not len(table):
            return pl.Series(dtype=pl.Int64)
        distinct = DistinctNames.of(table["name"])
        names = distinct.names[:-1].to_list()
        if unseen := [at for at, name in enumerate(names) if name not in self._by_full_name]:
            time = np.bincount(distinct.index, table["end_ns"] - table["start_ns"])[unseen]
            texts = distinct.names[unseen].to_frame("name").select(self._text).to_series()
            for _, text, at in sorted(zip(-time, texts.to_list(), unseen, strict=True)):
                self._by_full_name[names[at]] = self._add(text)
        return pl.Series([*(self._by_full_name[name] for name in names), 0])[distinct.index]

    def _add(self, full_name: str) -> int:
        if (name := trace_name(full_name)) not in self.numbers:
            if self._bytes > _MAX_NAME_BYTES:
                self.overflowed = True
                return 0
            self._bytes += len(ascii(name)) + 5 * name.count("<")  # the page escapes each "<"
            self.numbers[name] = len(self.numbers)
            self.full_names.append(full_name)
        return self.numbers[name]


def main_threads(events: Events) -> list[int]:
    """Return the threads that launch most or, if none launches, those with the most events."""
    threads = events.ops["thread"].drop_nulls()
    if not len(threads):
        threads = pl.concat([events.spans["thread"], events.calls["thread"]]).drop_nulls()
    counts = threads.value_counts().sort("count", "thread", descending=[True, False])
    return counts["thread"].head(_MAX_THREADS).to_list()


def absorb_brief_launches(cpu: pl.DataFrame, extent: tuple[int, int]) -> pl.DataFrame:
    """Count a brief launch call as part of the activity before it, since calls have their lane."""
    is_brief = (pl.col("code") == CODE["cpu.launch_call"]) & (END - START < _MIN_DRAWN_LAUNCH_NS)
    code = pl.when(~is_brief | START.ne_missing(END.shift())).then("code").forward_fill()
    return merge_causes([cpu], code, extent)


class LanePacker:
    """Packs the lanes of all ranks, which share two tables of names.

    An event's label is twice its number among the system's names (kernels, calls and steps), or
    one more than twice its number among the names of code. In a lane of causes it is the code.
    """

    def __init__(self, tick_ns: int) -> None:
        self.system_names, self.code_names = NameTable(), NameTable(shortens_paths=True)
        self.tick_ns = tick_ns

    def pack(
        self,
        events: Events,
        threads: list[int],
        core_waits: pl.DataFrame,
        collectives: pl.DataFrame,
    ) -> tuple[list[Lane], Packed, Packed]:
        """Return the lanes, their events lane by lane, and the collectives among those."""
        lanes, tables = [], [pl.DataFrame(schema=dict.fromkeys(_LANE_COLUMNS, pl.Int64))]
        for group, table in self._lanes(events, threads, core_waits):
            lanes += [lane for lane in group if lane.events]
            tables.append(table[:, [name for name in table.columns if name in _LANE_COLUMNS]])
        rows = pl.concat(tables, how="diagonal")
        return lanes, self._pack_events(rows), self._pack_collectives(rows, collectives)

    def _pack_events(self, rows: pl.DataFrame) -> Packed:
        """Pack each event's gap after the one before, its length, label, style and link.

        An operation's link is one more than its launch's row, and a bin's link is its share.
        """
        start, end = (self._ticks(ints(rows, edge)) for edge in TIMES)
        style, link = (np.maximum(ints(rows, name), 0) for name in ("style", "share"))
        call_id, launched_by = ints(rows, "id"), ints(rows, "call_id")
        calls, ops = np.flatnonzero(call_id != NONE), np.flatnonzero(launched_by != NONE)
        link[ops] = np.append(calls + 1, 0)[index_of(call_id[calls], launched_by[ops])]
        gap, link = start - np.append(0, end)[:-1], np.diff(link, prepend=0)
        return pack([gap, end - start, ints(rows, "label"), style, link], times=2)

    def _pack_collectives(self, rows: pl.DataFrame, collectives: pl.DataFrame) -> Packed:
        ids = ints(rows, "collective_id")
        drawn = np.flatnonzero(ids != NONE)
        table = (
            pl.DataFrame({"event": drawn, "id": ids[drawn]})
            .join(collectives, "id", maintain_order="left")
            .with_columns(complete=IS_MATCHED, cause=pl.col("wait_cause").to_physical())
        )
        columns = {
            **{name: np.diff(ints(table, name), prepend=0) for name in ("event", "instance")},
            **{name: ints(table, name) for name in ("members", "complete", "late_rank", "cause")},
            **{name: self._ticks(ints(table, f"{name}_ns")) for name in ("wait", "unexplained")},
        }
        return pack([columns[name] for name in COLLECTIVE_COLUMNS])

    def _ticks(self, ns: Ints) -> Ints:
        return (ns + self.tick_ns // 2) // self.tick_ns

    def _lanes(
        self, events: Events, threads: list[int], core_waits: pl.DataFrame
    ) -> Iterator[_Lanes]:
        yield _lane("steps", "Steps", self._with_labels(events.steps))
        yield _cause_lane("cpu", "CPU", events.cpu)
        yield _cause_lane("core", "No core", core_waits)
        is_state = pl.col("layer").is_in(THREAD_STATES)
        code = events.spans.filter(~is_state)
        code = code.with_columns(label=2 * self.code_names.number_rows(code) + 1)
        states = self._with_labels(events.spans.filter(is_state, pl.col("layer") != "off_core"))
        spans = pl.concat([code, states])
        calls = self._with_labels(events.calls).sort(*TIMES, "label", maintain_order=True)
        for thread in threads:
            name = f"Thread {thread}" if len(threads) > 1 else None
            yield from _stack_lanes(name or "Stack", spans.filter(thread=thread))
            yield _lane("calls", name or "Calls", calls.filter(thread=thread))
        on_host = self._with_labels(events.host_collectives)
        style = pl.lit(_COLLECTIVE_STYLE, pl.Int64)
        yield _lane("host_collectives", "Collectives", on_host.with_columns(style=style))
        yield _cause_lane("gpu", "GPU", events.gpu)
        yield from _stream_lanes(self._with_labels(events.ops))

    def _with_labels(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(label=2 * self.system_names.number_rows(table))


def _lane(kind: LaneKind, name: str, rows: pl.DataFrame) -> _Lanes:
    return [Lane(kind, name, len(rows))], rows


def _cause_lane(kind: LaneKind, name: str, causes: pl.DataFrame) -> _Lanes:
    code = pl.col("code")
    return _lane(kind, name, causes.with_columns(label=code % WAITED, style=code // WAITED))


def _stack_lanes(name: str, spans: pl.DataFrame) -> Iterator[_Lanes]:
    """Yield a lane for each depth of one thread's stack.

    Annotations begin and end inside frames, so they form a stack of their own. Frames are cut to
    fit, because the profiler misses the return of some built-in calls.
    """
    if not len(spans):
        return
    layer = pl.col("layer")
    frames = nest_spans(spans.filter(layer == "python"))
    code = pl.concat([frames, spans.filter(layer != "python", layer != "annotation")])
    for stack in (spans.filter(layer == "annotation"), code):
        rows = in_stack_order(stack.filter(END > START))
        ended = np.sort(ints(rows, "end_ns")).searchsorted(ints(rows, "start_ns"), "right")
        depth = np.minimum(np.arange(len(rows)) - ended, _MAX_STACK_DEPTH).astype(np.uint8)
        sizes = np.bincount(depth)[:_MAX_STACK_DEPTH].tolist()
        by_depth = depth.argsort(kind="stable")[: sum(sizes)]
        yield [Lane("stack", name, size) for size in sizes], rows[by_depth]


def _stream_lanes(ops: pl.DataFrame) -> Iterator[_Lanes]:
    """Yield a lane for each stream. Graphs can use hundreds, so all but the busiest share one."""
    stream = pl.col("stream")
    ops = ops.select(
        *TIMES, "label", "call_id", "collective_id", stream.fill_null(NONE), style=_OP_STYLE
    ).sort(*TIMES, "stream", "label", maintain_order=True)
    busy = ops.group_by("stream").agg(ns=(END - START).sum())
    streams = busy.sort("ns", "stream", descending=[True, False])["stream"].to_list()
    separate = streams if len(streams) <= _MAX_STREAM_LANES else streams[: _MAX_STREAM_LANES - 1]
    for number in sorted(separate):
        yield _lane("stream", f"Stream {number}", ops.filter(stream=number))
    if others := len(streams) - len(separate):
        yield _lane("stream", count(others, "stream"), ops.filter(~stream.is_in(separate)))
