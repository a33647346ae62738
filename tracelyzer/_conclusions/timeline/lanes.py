"""Arranges a worker's events in the timeline's lanes, and packs them."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tracelyzer import _result
from tracelyzer._conclusions.timeline.events import Events, nested, outermost_first
from tracelyzer._intervals import NONE, Ints
from tracelyzer._knowledge import CODE
from tracelyzer._packing import COLLECTIVE_COLUMNS, pack
from tracelyzer._process.names import short_frame
from tracelyzer._ranks.timeline import WAIT
from tracelyzer._tables import THREAD_STATES, ints, looked_up
from tracelyzer._text import count, shortened

_COMPUTE, _COLLECTIVE, _MEMORY, _PEER_COPY = range(4)
_THREADS = 3
_STREAMS = 4
_DEEPEST = 96
_BRIEF_CALL_NS = 50_000
_NAME_BYTES = 500_000
_LEFT_OUT = "(name left out)"
_Lane = tuple[_result.LaneKind, str, pl.DataFrame]


class Names:
    """Numbers distinct names, those of the longest events first, until their room is used up."""

    def __init__(self) -> None:
        self.numbers = {_LEFT_OUT: 0}
        self.overflowed = False
        self._bytes = 0

    def number(self, table: pl.DataFrame, shorten_paths: bool = False) -> pl.Series:
        name = pl.col("name")
        distinct = (
            table.group_by("name")
            .agg(ns=(pl.col("end") - pl.col("start")).cast(pl.Float64).sum().round())
            .with_columns(text=short_frame(name) if shorten_paths else name.cast(pl.String))
            .sort(-pl.col("ns"), "text")
        )
        numbers = pl.Series("number", map(self._number, distinct["text"]), pl.Int64)
        known = distinct.select("name").with_columns(numbers)
        return looked_up(table, "name", known)["number"].fill_null(0)

    def _number(self, name: str | None) -> int:
        name = shortened(name or "")
        if name not in self.numbers:
            if self._bytes > _NAME_BYTES:
                self.overflowed = True
                return 0
            self._bytes += len(ascii(name)) + 5 * name.count("<")  # as the page spells it
            self.numbers[name] = len(self.numbers)
        return self.numbers[name]


def main_threads(events: Events) -> list[int]:
    """Those that launch most, or without launches those that do most."""
    launching = events.ops["thread"].drop_nulls()
    threads = (
        launching if len(launching) else pl.concat([events.spans["thread"], events.calls["thread"]])
    )
    counts = threads.drop_nulls().value_counts().sort("count", "thread", descending=[True, False])
    return counts["thread"].head(_THREADS).to_list()


class LanePacker:
    """Names of the system (kernels, calls, steps) have even labels, and those of code odd ones."""

    def __init__(self, tick_ns: int) -> None:
        self.system, self.code, self._tick = Names(), Names(), tick_ns

    def pack(
        self, events: Events, threads: list[int], core_waits: pl.DataFrame
    ) -> tuple[list[_result.Lane], _result.Packed, _result.Packed]:
        """The lanes, their events one after another, and the collectives among those."""
        lanes = [lane for lane in self._lanes(events, threads, core_waits) if len(lane[2])]
        start, end, label, style = (
            _column(lanes, name, 0) for name in ("start", "end", "label", "style")
        )
        start, end = self._ticks(start), self._ticks(end)
        link = np.diff(_links(lanes), prepend=0)
        packed = pack([start - np.append(0, end)[:-1], end - start, label, style, link])
        described = [_result.Lane(kind, name, len(table)) for kind, name, table in lanes]
        return described, packed, self._collectives(lanes)

    def _ticks(self, times: Ints) -> Ints:
        return (times + self._tick // 2) // self._tick

    def _collectives(self, lanes: list[_Lane]) -> _result.Packed:
        rows = np.flatnonzero(_column(lanes, "instance", NONE) != NONE)
        known = [
            (kind, name, table.drop_nulls("instance"))
            for kind, name, table in lanes
            if "instance" in table
        ]
        columns = {name: _column(known, name, NONE) for name in COLLECTIVE_COLUMNS} | {
            "event": rows
        }
        columns |= {name: self._ticks(columns[name]) for name in ("wait", "unexplained")}
        columns |= {name: np.diff(columns[name], prepend=0) for name in ("event", "instance")}
        return pack(list(columns.values()))

    def _lanes(
        self, events: Events, threads: list[int], core_waits: pl.DataFrame
    ) -> Iterator[_Lane]:
        yield "steps", "Steps", self._named(events.steps)
        yield "cpu", "CPU", _causes(events.cpu)
        yield "core", "No core", _causes(core_waits.with_columns(cause=CODE["cpu.descheduled"]))
        spans, calls = self._spans(events.spans), self._named(events.calls)
        for thread in threads:
            of_thread = f"Thread {thread}" if len(threads) > 1 else None
            for level in _levels(spans.filter(thread=thread)):
                yield "stack", of_thread or "Stack", level
            yield (
                "calls",
                of_thread or "Calls",
                calls.filter(thread=thread).sort("start", "end", "label"),
            )
        hosted = self._named(events.host_collectives).with_columns(style=_COLLECTIVE)
        yield "host_collectives", "Collectives", hosted
        yield "gpu", "GPU", _causes(events.gpu)
        yield from _streams(self._named(events.ops))

    def _named(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(label=2 * self.system.number(table))

    def _spans(self, spans: pl.DataFrame) -> pl.DataFrame:
        is_state = pl.col("layer").is_in(THREAD_STATES)
        code = spans.filter(~is_state)
        code = code.with_columns(label=2 * self.code.number(code, shorten_paths=True) + 1)
        return pl.concat([code, self._named(spans.filter(is_state, pl.col("layer") != "off_core"))])


def without_brief_launches(cpu: pl.DataFrame) -> pl.DataFrame:
    """A brief launch call counts as part of the activity around it: calls have their own lane."""
    start, end, cause = (ints(cpu, name) for name in ("start", "end", "cause"))
    apart = start != np.append(start[:1] - 1, end[:-1])
    stands = apart | (cause != CODE["cpu.launch_call"]) | (end - start >= _BRIEF_CALL_NS)
    rows = np.flatnonzero(stands)
    opens = rows[apart[rows] | (cause[rows] != np.roll(cause[rows], 1))]
    lasts = np.append(opens[1:], len(end))[: len(opens)] - 1
    return pl.DataFrame({"start": start[opens], "end": end[lasts], "cause": cause[opens]})


def _levels(spans: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The rows of one thread's stack. Annotations begin and end inside frames, so they stand apart.

    The profiler misses the return of some built-in calls, which then outlast their callers.
    """
    annotations, frames = (spans.filter(layer=layer) for layer in ("annotation", "python"))
    others = spans.filter(~pl.col("layer").is_in(["annotation", "python"]))
    for stack in (annotations, pl.concat([nested(frames), others])):
        stack = _depths(stack).filter(pl.col("depth") < _DEEPEST)
        levels = stack["start", "end", "label", "depth"].partition_by("depth", as_dict=True)
        yield from (levels[depth] for depth in sorted(levels))


def _depths(spans: pl.DataFrame) -> pl.DataFrame:
    """One thread's spans in order, with the `depth` of those that are open at each one's start."""
    spans = outermost_first(spans.filter(pl.col("end") > pl.col("start")), "layer", "name")
    closed = np.searchsorted(np.sort(ints(spans, "end")), ints(spans, "start"), side="right")
    return spans.with_columns(depth=pl.Series(np.arange(len(spans)) - closed))


def _causes(table: pl.DataFrame) -> pl.DataFrame:
    return table.select(
        "start", "end", "share", label=pl.col("cause") % WAIT, style=pl.col("cause") // WAIT
    )


def _streams(ops: pl.DataFrame) -> Iterator[_Lane]:
    """Graphs can use hundreds of streams, so all but the busiest share a lane."""
    style = (
        pl.when(pl.col("class") == "collective")
        .then(_COLLECTIVE)
        .when(pl.col("route") == "peer")
        .then(_PEER_COPY)
        .when(pl.col("class") == "compute")
        .then(_COMPUTE)
        .otherwise(_MEMORY)
    )
    ops = ops.with_columns(pl.col("stream").fill_null(NONE), style=style)
    ops = ops.sort("start", "end", "stream", "label")
    busy = ops.group_by("stream").agg(ns=(pl.col("end") - pl.col("start")).sum())
    busiest = busy.sort(-pl.col("ns"), "stream")["stream"].to_list()
    own = busiest if len(busiest) <= _STREAMS else busiest[: _STREAMS - 1]
    for stream in sorted(own):
        yield "stream", f"Stream {stream}", ops.filter(stream=stream)
    rest = ops.filter(~pl.col("stream").is_in(own))
    yield "stream", count(len(busiest) - len(own), "stream"), rest


def _column(lanes: list[_Lane], name: str, absent: int) -> Ints:
    """Of all the lanes, one after another."""
    parts = (
        ints(table, name) if name in table else np.full(len(table), absent) for *_, table in lanes
    )
    return np.concatenate([np.zeros(0, np.int64), *parts])


def _links(lanes: list[_Lane]) -> Ints:
    """For an operation, one more than its launch's place among the events. For a bin, its share."""
    sizes, link = [len(table) for *_, table in lanes], _column(lanes, "share", 0)
    correlation = _column(lanes, "correlation", NONE)
    calls, ops = (
        np.flatnonzero(
            np.repeat(np.array([kind == one for kind, *_ in lanes], bool), sizes)
            & (correlation != NONE)
        )
        for one in ("calls", "stream")
    )
    calls = calls[np.argsort(correlation[calls], kind="stable")]
    if len(calls):
        launch = calls[
            np.searchsorted(correlation[calls], correlation[ops]).clip(max=len(calls) - 1)
        ]
        link[ops] = np.where(correlation[launch] == correlation[ops], launch + 1, 0)
    return link
