"""The allocator's use of GPU memory over the recording, its peak, and what holds it."""

import numpy as np
import polars as pl

from tracelyzer._metrics.work.sums import NO_OPERATOR
from tracelyzer._model.arrays import Ints
from tracelyzer._model.dataframes import ints
from tracelyzer._model.run import Run
from tracelyzer._result.work import OTHERS, Memory, MemoryHolder
from tracelyzer._text import trace_name

_CURVE_POINTS, _MAX_HOLDERS = 240, 12
_LEVEL = pl.coalesce("allocated_bytes", pl.col("bytes").cum_sum().over("rank")).alias("level")


def memory_record(run: Run) -> Memory | None:
    """Return it for the GPU with the highest peak. Without totals, levels count from the start."""
    batches = run.batches("allocations", ["rank", "bytes", "allocated_bytes"])
    peaks = pl.concat(
        one.with_columns(_LEVEL).group_by("rank").agg(pl.max("level")) for one in batches
    )
    if not len(peaks := peaks.filter(pl.col("level") > 0)):
        return None
    rank = run.rank[peaks.sort(-pl.col("level"), "rank")["rank"][0]]
    events = run.read("allocations", rank).with_columns(_LEVEL)
    time, level, held = (
        ints(events, "time_ns"),
        ints(events, "level"),
        events.filter("held_at_peak"),
    )
    name = pl.col("operator").cast(pl.String).fill_null(NO_OPERATOR)
    holders = (
        held.group_by("training_part", name=name)
        .agg(pl.sum("bytes"), blocks=pl.len())
        .sort(-pl.col("bytes"), "name", "training_part")
        .select("name", "training_part", "blocks", "bytes")
    )
    listed = [MemoryHolder(trace_name(one), *rest) for one, *rest in holders[:_MAX_HOLDERS].rows()]
    if len(rest := holders[_MAX_HOLDERS:]):
        listed.append(
            MemoryHolder(OTHERS, None, int(rest["blocks"].sum()), int(rest["bytes"].sum()))
        )
    has_totals = not events["allocated_bytes"].has_nulls()
    return Memory(
        rank=rank.rank,
        peak_bytes=int(level.max()),
        peak_ns=int(time[level.argmax()]),
        capacity_bytes=rank.memory_bytes,
        earlier_bytes=max(int(level.max() - held["bytes"].sum()), 0) if has_totals else None,
        holders=listed,
        start_ns=int(time[0]),
        end_ns=int(time[-1]),
        curve_bytes=_highest_levels(time, level),
    )


def _highest_levels(time: Ints, level: Ints) -> list[int]:
    """Return the highest level within each of some equal stretches of the time."""
    edges = np.linspace(time[0], time[-1], _CURVE_POINTS + 1)[:-1]
    highest = level[np.maximum(time.searchsorted(edges, "right") - 1, 0)]
    np.maximum.at(highest, np.maximum(edges.searchsorted(time, "right") - 1, 0), level)
    return list(map(int, highest))
