"""Cuts a worker's events down to a number, keeping those nearest to the evidence."""

from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tracelyzer._conclusions.timeline.events import Events
from tracelyzer._intervals import NONE, Ints, Track, union
from tracelyzer._tables import ints

WHOLE = 1000
"""A bin's causes have shares of this. An exact event has the share 0."""

_MOST_BINS = 1500
_CAUSES_AT_ONCE = 500_000
_EVENTS_A_BIN = 60
"""So that bins, with a row for each cause in two lanes, take a small part of the quota."""


@dataclass(frozen=True)
class Thinned:
    events: Events
    """`cpu` and `gpu` have a `share`."""
    exact: list[tuple[int, int]]
    """Where all but the shortest host spans were kept."""
    longest_span_dropped: int


def thin(
    events: Events, extent: tuple[int, int], anchors: Ints, quota: int, span_quota: int
) -> Thinned:
    """`anchors` are sorted instants. The stretches kept around them all have one radius."""
    tables = [one for name, one in events.tables().items() if name != "spans"]
    low, high = np.array(extent[:1]), np.array(extent[1:])
    if sum(map(len, tables)) > quota:
        bins = np.linspace(0, extent[1] - extent[0], min(quota // _EVENTS_A_BIN, _MOST_BINS) + 2)
        anchors = np.clip(anchors, *extent)
        low, high = _around(tables, extent, anchors, quota)
        events = _within(events, low, high, extent[0] + bins.astype(np.int64), quota)
    else:
        events = replace(events, cpu=_exact(events.cpu), gpu=_exact(events.gpu))
    spans, dropped = _spans(events.spans, anchors, span_quota)
    exact = list(zip(low.tolist(), high.tolist(), strict=True))
    return Thinned(replace(events, spans=spans), exact, dropped)


def within_reach(
    causes: list[pl.DataFrame], extent: tuple[int, int], anchors: Ints, quota: int
) -> Track | None:
    """The most that `thin` can keep, from the causes alone, so that the rest need not be read."""
    if sum(map(len, causes)) <= quota:
        return None
    return Track.of(*_around(causes, extent, np.clip(anchors, *extent), quota), 1)


def _around(
    tables: list[pl.DataFrame], extent: tuple[int, int], anchors: Ints, quota: int
) -> tuple[Ints, Ints]:
    """The narrowest stretches that hold most of the quota."""
    starts = [ints(one, "start") for one in tables]
    starts = [one if (one[1:] >= one[:-1]).all() else np.sort(one) for one in starts]

    def holds_enough(radius: int) -> bool:
        low, high = union(anchors - radius, anchors + radius)
        held = (one.searchsorted(high, "right") - one.searchsorted(low) for one in starts)
        return bool(sum(map(np.sum, held)) > quota * 4 // 5)

    radius = bisect_left(range(2**61), True, key=holds_enough) + 1
    return union(*(np.clip(anchors + reach, *extent) for reach in (-radius, radius)))


def _distance(times: Ints, anchors: Ints) -> Ints:
    after = np.searchsorted(anchors, times).clip(0, len(anchors) - 1)
    nearest: Ints = np.abs(times - anchors[[after, np.maximum(after - 1, 0)]]).min(axis=0)
    return nearest


def _within(events: Events, low: Ints, high: Ints, bins: Ints, quota: int) -> Events:
    def touching(table: pl.DataFrame) -> pl.Series:
        begun = np.searchsorted(low, ints(table, "end"), side="right")
        return pl.Series(begun > np.searchsorted(high, ints(table, "start")))

    def kept(table: pl.DataFrame) -> pl.DataFrame:
        return table.filter(touching(table)).head(quota)  # any number can share one instant

    ops = kept(events.ops)
    launched = events.calls["correlation"].is_in(ops["correlation"].implode()).fill_null(False)
    return Events(
        steps=events.steps if 10 * len(events.steps) < quota else kept(events.steps),
        cpu=_binned(events.cpu, low, high, bins),
        spans=events.spans.filter(touching(events.spans)),
        calls=events.calls.filter(touching(events.calls) | launched).head(2 * quota),
        host_collectives=kept(events.host_collectives),
        gpu=_binned(events.gpu, low, high, bins),
        ops=ops,
    )


def _exact(causes: pl.DataFrame) -> pl.DataFrame:
    return causes.with_columns(share=pl.lit(0, pl.Int64))


def _binned(causes: pl.DataFrame, low: Ints, high: Ints, bins: Ints) -> pl.DataFrame:
    """Exact between `low` and `high`, and elsewhere each cause's share of each bin."""
    edges = np.unique(np.concatenate([bins, low, high]))
    outside = Track.of(low, high, 1).at(edges[:-1]) == NONE
    start, end = edges[:-1][outside], edges[1:][outside]
    sums, kept = [], []
    for part in causes.iter_slices(_CAUSES_AT_ONCE) if len(causes) else [causes]:
        track = Track.of(ints(part, "start"), ints(part, "end"), ints(part, "cause"))
        pieces, exact = track.cut(start, end), track.cut(low, high)
        columns = {"bin": pieces.source, "cause": pieces.value, "ns": pieces.end - pieces.start}
        sums.append(pl.DataFrame(columns).group_by("bin", "cause").sum())
        kept.append(pl.DataFrame({"start": exact.start, "end": exact.end, "cause": exact.value}))
    shares = (
        pl.concat(sums)
        .select(
            "cause",
            "ns",
            start=pl.lit(pl.Series(start)).gather("bin"),
            end=pl.lit(pl.Series(end)).gather("bin"),
        )
        .group_by("start", "end", "cause")
        .sum()
        .with_columns(share=(WHOLE * pl.col("ns") / (pl.col("end") - pl.col("start"))).round())
        .filter(pl.col("share") > 0)
        .select("start", "end", "cause", pl.col("share").cast(pl.Int64))
    )
    rows = pl.concat([_exact(pl.concat(kept)), shares])
    return rows.filter(pl.col("cause") != NONE).sort("start", "cause")


def _spans(spans: pl.DataFrame, anchors: Ints, quota: int) -> tuple[pl.DataFrame, int]:
    """The longest, and those nearest to an anchor. Either way a span's callers stay with it."""
    if len(spans) <= quota:
        return spans, 0
    start, end = ints(spans, "start"), ints(spans, "end")
    holds_anchor = np.searchsorted(anchors, start) < np.searchsorted(anchors, end)
    away = np.where(holds_anchor, 0, np.minimum(_distance(start, anchors), _distance(end, anchors)))
    half = quota // 2
    keep = (away < np.partition(away, half)[half]) | (
        start - end < np.partition(start - end, half)[half]
    )
    return spans.filter(keep), int((end - start)[~keep].max())
