"""Finds which of the allocator's blocks were held at its peak, and the code that asked for them."""

import polars as pl

from tracelyzer._knowledge.patterns import SPAN_ROLES
from tracelyzer._model.arrays import Bools
from tracelyzer._model.dataframes import ints
from tracelyzer._model.schema.events import TRAINING_PART
from tracelyzer._model.store import BlockTable
from tracelyzer._per_process.work.surroundings import Moments, has_role, in_layer, spans_around

_PARTS = {"autograd": "backward", "backward": "backward", "optimizer": "optimizer"}
_SCHEMA = {
    "held_at_peak": pl.Boolean(),
    "operator": pl.Categorical(),
    "training_part": TRAINING_PART,
}


def describe_allocations(
    events: pl.DataFrame, spans: BlockTable, is_training: bool
) -> pl.DataFrame:
    """Add `held_at_peak`, and for such a block its `operator` and `training_part`."""
    if not len(events):
        return events.hstack(pl.DataFrame(schema=_SCHEMA))
    events = _with_held_at_peak(events)
    time = ints(events, "time")
    threads = events.select(pl.when("held_at_peak").then("thread"))
    moments = Moments(ints(threads, "thread"), time, time)

    def asks_for_memory(part: pl.DataFrame) -> Bools:
        return in_layer("operator")(part) & ~has_role("allocates")(part)

    events = events.with_columns(operator=spans_around(spans, asks_for_memory, moments)["name"])
    roles = SPAN_ROLES.label(spans_around(spans, has_role(*_PARTS), moments)["name"])
    part = pl.lit(roles.cast(pl.String).replace(_PARTS)).fill_null("forward").cast(TRAINING_PART)
    return events.with_columns(
        training_part=pl.when(pl.col("held_at_peak") & is_training).then(part)
    )


def _with_held_at_peak(events: pl.DataFrame) -> pl.DataFrame:
    """Older traces give no address. A free then undoes the latest allocation of its size."""
    size, change = pl.col("bytes"), pl.col("change")
    level = pl.coalesce("allocated_bytes", size.cum_sum())
    until_peak = (pl.int_range(pl.len()) <= level.arg_max()).over("device")
    is_never_freed = change.cum_sum() <= change.cum_sum().cum_min(reverse=True)
    return (
        events.sort("time", maintain_order=True)
        .with_columns(change=size.sign() * until_peak, block=pl.coalesce("address", size.abs()))
        .with_columns(held_at_peak=(change > 0) & is_never_freed.over("device", "block"))
        .drop("change", "block")
    )
