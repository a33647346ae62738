"""Finds the operation on another stream or GPU that each operation waited for."""

import polars as pl

from tracelyzer._tables import looked_up, nulls, ordered

_WAITS = {"waits_for": pl.UInt32(), "waits_on_device": pl.Int64(), "wait_inferred": pl.Boolean()}
_WAKE_UP_NS = 30_000
"""An operation starts at most this long after the one that releases it."""


def link_streams(ops: pl.DataFrame, stream_waits: pl.DataFrame) -> pl.DataFrame:
    """Add `op` (a row number), `waits_for` (another's), `waits_on_device` and `wait_inferred`."""
    ops = ordered(ops, "start").with_row_index("op")
    if ops["stream"].n_unique() <= 1 and ops["device"].n_unique() <= 1 and not len(stream_waits):
        return ops.hstack([nulls(*column, len(ops)) for column in _WAITS.items()])
    found = [_inferred(ops), *([_recorded(ops, stream_waits)] if len(stream_waits) else [])]
    # Of several, the one that ended last released it.
    waits = (
        pl.concat(reversed(found))
        .sort(pl.lit(ops["end"]).gather("waits_for"), descending=True, maintain_order=True)
        .unique("op", keep="first")
    )
    return ops.hstack(looked_up(ops, "op", waits))


def _recorded(ops: pl.DataFrame, stream_waits: pl.DataFrame) -> pl.DataFrame:
    launched = ops.select("op", "device", "stream", "correlation").drop_nulls()
    launched = launched.sort("correlation", "op")
    releasers = launched.rename(
        {
            "op": "waits_for",
            "device": "on_device",
            "stream": "on_stream",
            "correlation": "on_correlation",
        }
    )
    return (
        stream_waits.sort("correlation")
        .join_asof(
            launched,
            on="correlation",
            by=["device", "stream"],
            strategy="forward",
            check_sortedness=False,
        )
        .sort("on_correlation")
        .join_asof(
            releasers, on="on_correlation", by=["on_device", "on_stream"], check_sortedness=False
        )
        .select("op", "waits_for", waits_on_device="on_device", wait_inferred=False)
        .drop_nulls()
    )


def _inferred(ops: pl.DataFrame) -> pl.DataFrame:
    """It was launched and its stream was free, yet it started only as another's work ended."""
    stream_free = pl.col("end").cum_max().shift().over("device", "stream")
    ready = ops.select(
        "op",
        "start",
        "device",
        "stream",
        ready=pl.max_horizontal(stream_free, pl.coalesce("launch_end", "start")),
    )
    ended = ops.select("end", waits_for="op", waits_on_device="device", other_stream="stream").sort(
        "end", "waits_for"
    )
    elsewhere = (pl.col("waits_on_device") != pl.col("device")) | (
        pl.col("other_stream") != pl.col("stream")
    )
    return (
        ready.join_asof(ended, left_on="start", right_on="end", tolerance=_WAKE_UP_NS)
        .filter(elsewhere, pl.col("end") > pl.col("ready"))
        .select("op", "waits_for", "waits_on_device", wait_inferred=True)
    )
