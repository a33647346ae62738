"""How fast the host ran each function, for comparing ranks and steps. Waiting is left out."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE
from tracelyzer._process.host import HostActivity
from tracelyzer._process.threads import span_track
from tracelyzer._tables import ints

_NAMES_KEPT = 300
_REPEATED = 4
_CALLS_A_STEP = 8


@dataclass(frozen=True)
class Pace:
    calls: pl.DataFrame
    """For the costliest names: `name`, `count`, and the `median` and `total` of their own time."""
    working_ns: int
    python_events: int
    operator_events: int


def own_times(ops: pl.DataFrame, host: HostActivity) -> pl.DataFrame:
    """Each span and call of the launching threads, with its `own` working time."""
    first, last = (
        int(ints(ops.drop_nulls("thread"), "launch_start").min(initial=2**62)),
        int(ints(ops, "launch_end").max()),
    )
    parts = [host.events_of(NONE).with_columns(own=pl.lit(0, pl.Int64)).clear()]
    for thread in ops["thread"].drop_nulls().unique().sort():
        events = host.events_of(thread)
        pieces = span_track(events, np.arange(len(events))).between(first, last)
        shown = pieces.value != NONE
        time = host.working(thread).covered(pieces.start[shown], pieces.end[shown])
        own = np.bincount(pieces.value[shown], time, len(events)).astype(np.int64)
        parts.append(events.with_columns(own=pl.Series(own)).filter(pl.col("own") > 0))
    return pl.concat(parts)


def overall_pace(events: pl.DataFrame) -> Pace:
    own = pl.col("own")
    calls = events.group_by("name").agg(count=pl.len(), median=own.median(), total=own.sum())
    calls = calls.sort("total", pl.col("name").cast(pl.String), descending=True)
    return Pace(
        calls=calls.head(_NAMES_KEPT),
        working_ns=int(events["own"].sum()),
        python_events=int((events["layer"] == "python").sum()),
        operator_events=int((events["layer"] == "operator").sum()),
    )


def step_pace(steps: pl.DataFrame, events: pl.DataFrame) -> pl.Series:
    """For each step, how long its calls took against the same calls in fast steps of its phase."""
    step = np.searchsorted(ints(steps, "host_start"), ints(events, "start"), side="right") - 1
    known = steps.select("phase", "graphed").with_row_index("step")
    like = ["name", "phase", "graphed"]
    by_step = (
        events.select("name", "own", step=pl.Series(step))
        .join(known.with_columns(pl.col("step").cast(pl.Int64)), "step")
        .group_by("step", *like)
        .agg(pl.col("own").median(), pl.len())
        .filter(pl.len().over(like) >= _REPEATED)
        .with_columns(ratio=pl.col("own") / pl.col("own").quantile(0.25).over(like))
        .group_by("step")
        .agg(pl.col("ratio").median(), pl.col("len").sum())
        .filter(pl.col("len") >= _CALLS_A_STEP)
    )
    numbers = pl.DataFrame({"step": np.arange(len(steps))})
    return numbers.join(by_step, "step", "left", maintain_order="left")["ratio"]
