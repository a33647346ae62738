"""Names the host code that fills each launch gap."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE, Bools, Ints, Pieces, Track, distinct
from tracelyzer._knowledge import CODE, FIRST_COLLECTIVE, LIBRARY_FRAMES, STEP_MARKERS
from tracelyzer._process.host import HostActivity, Window
from tracelyzer._process.ledger import Bubbles, cut_by_thread, gap_owners
from tracelyzer._process.store import joined
from tracelyzer._process.threads import span_track
from tracelyzer._tables import ints, looked_up

PATTERN = pl.Enum(["plain", "blocking_upload", "round_trip", "uneven_round_trip"])
"""What lies on a gap's two sides. In a round trip, data comes down before it and goes up after."""

_ACTIVATION_BYTES = 2048
_HELD_UP_NS = 200_000
_NAMES = ["function", "stage", "operator"]


class CodeNames:
    """Three names for every instant of a thread, as rows of `names`.

    `function` is the innermost of the program's own, `stage` the span that a rule knows, and
    `operator` the outermost operator or CUDA call.
    """

    def __init__(self, host: HostActivity) -> None:
        self._host = host
        self._built: dict[int, tuple[pl.Series, list[Track]]] = {}

    def _of(self, thread: int, window: Window) -> tuple[pl.Series, list[Track]]:
        if len(self._host.windows) > 1:
            return self._build(thread, window)
        if thread not in self._built:
            self._built[thread] = self._build(thread, window)
        return self._built[thread]

    def _build(self, thread: int, window: Window) -> tuple[pl.Series, list[Track]]:
        rows = self._host.events_of(thread, window).with_row_index("row")
        layer = pl.col("layer")
        frames = rows.filter(layer == "python")
        library = LIBRARY_FRAMES.numbers(frames["name"]) != NONE
        labels = rows.filter(layer == "annotation")
        is_marker = STEP_MARKERS.numbers(labels["name"]) != NONE
        operators = rows.filter(layer == "operator")
        operators = operators.filter(STEP_MARKERS.numbers(operators["name"]) == NONE)
        operators = operators.sort("start", "end", descending=[False, True]).filter(
            (pl.col("end") > pl.col("end").cum_max().shift()).fill_null(True)
        )

        def track(some: pl.DataFrame) -> Track:
            return span_track(some, ints(some, "row"))

        operator = track(operators).over(track(rows.filter(layer.is_null())))
        function = track(frames.filter(~library)).over(
            track(labels.filter(~is_marker)), operator, track(frames.filter(library))
        )
        stage = track(rows.filter(pl.col("cause").is_not_null(), layer.is_not_null()))
        return rows["name"], [function, stage, operator]

    def named(self, table: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Split rows wherever the names change. A row with a `probe` takes that instant's names."""
        empty = table.clear().with_columns(pl.lit(None, pl.Categorical).alias(n) for n in _NAMES)
        yield empty.drop("thread", "probe")
        for (thread,), part in table.partition_by("thread", as_dict=True).items():
            for window in self._host.windows:
                if len(rows := part if len(self._host.windows) == 1 else _within(part, *window)):
                    yield self._named(rows, thread, window).drop("thread", "probe")

    def _named(self, part: pl.DataFrame, thread: int, window: Window) -> pl.DataFrame:
        names, tracks = self._of(thread, window)
        cut, probed = part.filter(pl.col("probe").is_null()), part.drop_nulls("probe")
        changes = distinct(*(one.times for one in tracks))
        cut = _split(cut, Track(changes, changes))
        rows = pl.concat([cut.with_columns(probe="start"), probed])
        at, names = ints(rows, "probe"), pl.concat([names, names.clear(1)], rechunk=True)
        return rows.with_columns(
            names.gather(one.at(at)).alias(name) for name, one in zip(_NAMES, tracks, strict=True)
        )


def _within(rows: pl.DataFrame, start: int, end: int) -> pl.DataFrame:
    is_cut, probe = pl.col("probe").is_null(), pl.col("probe")
    inside = (pl.col("start") < end) & (pl.col("end") > start)
    return rows.filter(
        pl.when(is_cut).then(inside).otherwise((probe >= start) & (probe < end))
    ).with_columns(
        pl.when(is_cut).then(pl.col(edge).clip(start, end)).otherwise(edge)
        for edge in ("start", "end")
    )


def host_work(
    ops: pl.DataFrame, bubbles: Bubbles, ledger: Track, host: HostActivity, names: CodeNames
) -> Iterator[pl.DataFrame]:
    """The launch gaps in pieces: `start`, `end`, `cause`, `gap`, `pattern` and the three names.

    `sync_function` and `sync_operator` name the call that drained the queue, if one did.
    """
    gap = bubbles.is_launch_gap
    start, end, after = bubbles.start[gap], bubbles.end[gap], bubbles.after[gap]
    returned = np.clip(ints(ops, "launch_end")[after], start, end)
    starting = Pieces(returned, end, ints(ops, "thread")[after], np.arange(len(start)))
    owners = _table(gap_owners(ops, bubbles, host)).with_columns(probe=pl.lit(None, pl.Int64))
    latency = _table(starting).with_columns(probe=pl.Series(ints(ops, "launch_start")[after]))
    rows = _split(pl.concat([owners, latency]), ledger, "cause")

    held = cut_by_thread(host.of, start - 1, start, ints(ops, "thread")[after])
    in_sync = np.isin(np.arange(len(start)), held.source[held.value == CODE["cpu.sync"]])
    of_row = ints(rows, "gap")
    rows = rows.with_columns(
        pattern=_patterns(ops, bubbles.before[gap], after, in_sync).gather(of_row)
    )
    rows = rows.with_columns(
        cause=pl.when(pl.col("cause") >= FIRST_COLLECTIVE)
        .then(CODE["cpu.host_collective"])
        .otherwise("cause")
    )
    drained = np.flatnonzero(in_sync)
    instants = Pieces(start[drained], start[drained], ints(ops, "thread")[after][drained], drained)
    sites = joined(names.named(_table(instants).with_columns(probe=pl.col("start") - 1)))
    sites = sites.select("gap", sync_function="function", sync_operator="operator")
    return (part.hstack(looked_up(part, "gap", sites)) for part in names.named(rows))


def _patterns(ops: pl.DataFrame, before: Ints, after: Ints, in_sync: Bools) -> pl.Series:
    copies = ops.select(
        "route", "bytes", "pageable", queued=pl.col("start") - pl.col("launch_start")
    )
    last = copies.select(
        pl.all().gather(pl.Series(before).replace(NONE, None)).name.prefix("last_")
    )
    up, size, last_size = pl.col("route") == "host_to_device", pl.col("bytes"), pl.col("last_bytes")
    trip = up & (pl.col("last_route") == "device_to_host") & (size >= _ACTIVATION_BYTES)
    last_up = (pl.col("last_route") == "host_to_device") & pl.col("last_pageable")
    patterns = {
        "round_trip": trip & (size / last_size).is_between(0.5, 2),
        "uneven_round_trip": trip,
        "blocking_upload": last_up & (pl.col("last_queued") >= _HELD_UP_NS) & pl.Series(in_sync),
    }
    named = (pl.when(holds).then(pl.lit(name)) for name, holds in patterns.items())
    sides = pl.concat([copies[after], last], how="horizontal")
    return sides.select(pl.coalesce(*named, pl.lit("plain")).cast(PATTERN)).to_series()


def _table(pieces: Pieces) -> pl.DataFrame:
    columns = [pieces.start, pieces.end, pieces.value, pieces.source]
    return pl.DataFrame(columns, dict.fromkeys(["start", "end", "thread", "gap"], pl.Int64))


def _split(table: pl.DataFrame, track: Track, column: str | None = None) -> pl.DataFrame:
    pieces = track.cut(ints(table, "start"), ints(table, "end"))
    columns = {"start": pieces.start, "end": pieces.end} | (
        {column: pieces.value} if column else {}
    )
    return table[pieces.source].with_columns(pl.Series(*one) for one in columns.items())
