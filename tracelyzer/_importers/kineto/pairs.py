"""Makes spans of begin and end events, which converters write in place of PyTorch's own form."""

from collections import Counter

import polars as pl

_HALF_AN_EVENT = "that began and never ended"


def with_ends(
    tables: dict[str, pl.DataFrame],
    edges: pl.DataFrame,
    signatures: pl.DataFrame,
    dropped: Counter[str],
) -> dict[str, pl.DataFrame]:
    """The tables, where each begin event has its end or else is left out."""
    if not len(edges):
        return tables
    edges = edges.hstack(signatures[edges["signature"]])
    named = (edges.filter(edge=-1)["name"] != "").all()
    thread = ["pid", "tid", *(["name"] if named else [])]  # names let spans overlap in part
    pairs = _pairs(edges, thread)
    if (pairs["ended"] < pairs["start"]).any() or pairs["ended"].has_nulls():
        # The format asks for each thread's events in order, but not every tool keeps to it.
        by_time = _pairs(edges.sort("start", "row"), thread)
        pairs = min(pairs, by_time, key=_faults)
    ends = pairs.select(
        "row", "ended", is_open=(pl.col("ended") >= pl.col("start")).ne_missing(True)
    )
    paired = {}
    for name, table in tables.items():
        joined = table.join(ends, "row", "left", maintain_order="left")
        whole = joined.filter(pl.col("is_open").ne_missing(True))
        paired[name] = whole.with_columns(end=pl.coalesce("ended", "end")).select(table.columns)
        if name in ("spans", "calls", "gpu_ops"):
            dropped[_HALF_AN_EVENT] += len(table) - len(whole)
    return paired


def _pairs(edges: pl.DataFrame, thread: list[str]) -> pl.DataFrame:
    """At one depth of one thread, begins and ends alternate."""
    edge = pl.col("edge").cast(pl.Int64)
    depth = edge.cum_sum().over(thread) + (edge < 0)
    ended = pl.when(edge < 0).then("start").shift(-1).over(*thread, "depth")
    return edges.with_columns(depth=depth).with_columns(ended=ended).filter(edge > 0)


def _faults(pairs: pl.DataFrame) -> int:
    return len(pairs) - int((pairs["ended"] >= pairs["start"]).sum())
