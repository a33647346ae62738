"""Arranges a worker's events in the timeline's lanes, and packs them."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tracelyzer import _result
from tracelyzer._conclusions.timeline.events import Events, nested
from tracelyzer._intervals import NONE, Ints
from tracelyzer._knowledge import CODE
from tracelyzer._packing import COLLECTIVE_COLUMNS, pack
from tracelyzer._process.figures import short_frame
from tracelyzer._ranks.timeline import WAIT
from tracelyzer._tables import THREAD_STATES, ints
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
        return table.join(known, "name", "left", maintain_order="left")["number"].fill_null(0)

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
        blank = (
            events.ops.drop("name").clear().with_columns(label=0, style=0, share=0, kind=pl.lit(""))
        )
        rows = pl.concat(
            [blank]
            + [
                table.drop("name", strict=False).with_columns(kind=pl.lit(kind))
                for kind, _, table in lanes
            ],
            how="diagonal_relaxed",
        ).with_row_index("event")
        start, end = self._ticks(ints(rows, "start")), self._ticks(ints(rows, "end"))
        label, style = (
            ints(rows.select(pl.col(name).fill_null(0)), name) for name in ("label", "style")
        )
        link = np.diff(_links(rows), prepend=0)
        packed = pack([start - np.append(0, end)[:-1], end - start, label, style, link])
        described = [_result.Lane(kind, name, len(table)) for kind, name, table in lanes]
        return described, packed, self._collectives(rows.drop_nulls("instance"))

    def _ticks(self, times: Ints) -> Ints:
        return (times + self._tick // 2) // self._tick

    def _collectives(self, rows: pl.DataFrame) -> _result.Packed:
        columns = {name: ints(rows, name) for name in COLLECTIVE_COLUMNS}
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
                yield "stack", of_thread or "Stack", level.select("start", "end", "label")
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
    joins = (pl.col("start") == pl.col("end").shift()).fill_null(False)
    brief = (pl.col("cause") == CODE["cpu.launch_call"]) & (
        pl.col("end") - pl.col("start") < _BRIEF_CALL_NS
    )
    cause = pl.when(~(brief & joins)).then("cause").forward_fill()
    opens = ~joins | (cause != cause.shift()).fill_null(True)
    return (
        cpu.with_columns(cause=cause, run=opens.cum_sum())
        .group_by("run", maintain_order=True)
        .agg(pl.col("start").first(), pl.col("end").last(), pl.col("cause").first())
        .drop("run")
    )


def _levels(spans: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The rows of one thread's stack. Annotations begin and end inside frames, so they stand apart.

    The profiler misses the return of some built-in calls, which then outlast their callers.
    """
    annotations, frames = (spans.filter(layer=layer) for layer in ("annotation", "python"))
    others = spans.filter(~pl.col("layer").is_in(["annotation", "python"]))
    for stack in (annotations, pl.concat([nested(frames), others])):
        stack = _depths(stack).filter(pl.col("depth") < _DEEPEST)
        yield from stack.sort("depth", maintain_order=True).partition_by("depth")


def _depths(spans: pl.DataFrame) -> pl.DataFrame:
    """One thread's spans in order, with the `depth` of those that are open at each one's start."""
    spans = spans.filter(pl.col("end") > pl.col("start")).sort(
        "start", -pl.col("end"), "layer", pl.col("name").cast(pl.String)
    )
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


def _links(rows: pl.DataFrame) -> Ints:
    """For an operation, one more than its launch's place among the events. For a bin, its share."""
    calls = rows.filter(kind="calls").select("correlation", launch=pl.col("event") + 1)
    launches = calls.drop_nulls().unique("correlation", keep="first")
    linked = rows.join(launches, "correlation", "left", maintain_order="left")
    link = pl.when(kind="stream").then("launch").otherwise("share").fill_null(0)
    return ints(linked.select(link=link), "link")
