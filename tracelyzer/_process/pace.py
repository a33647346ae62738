"""How fast the host ran each function, for comparing ranks and steps. Waiting is left out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE
from tracelyzer._process.host import HostActivity
from tracelyzer._process.store import joined
from tracelyzer._process.threads import span_track
from tracelyzer._tables import ints

_NAMES_KEPT = 300
_REPEATED = 4
_CALLS_A_STEP = 8
_MOST_MEDIANS = 1_000_000
"""Of one name in one step. With more, a sample of the names serves."""


@dataclass(frozen=True)
class Pace:
    calls: pl.DataFrame
    """For the costliest names: `name`, `count`, and the `median` and `total` of their own time."""
    working_ns: int
    python_events: int
    operator_events: int


def find_pace(ops: pl.DataFrame, host: HostActivity, steps: pl.DataFrame) -> tuple[Pace, pl.Series]:
    """Overall, and each step's. A long trace's medians are those of its windows' medians."""
    own, layer = pl.col("own"), pl.col("layer")
    by_name: list[pl.DataFrame] = []
    by_step: list[pl.DataFrame] = []
    stride = 1
    for events in _own_times(ops, host):
        by_name.append(
            events.group_by("name").agg(
                count=pl.len(),
                median=own.median(),
                total=own.sum(),
                python=(layer == "python").sum(),
                operator=(layer == "operator").sum(),
            )
        )
        step = np.searchsorted(ints(steps, "host_start"), ints(events, "start"), side="right") - 1
        medians = _medians(events.with_columns(step=pl.Series(step)).filter(pl.col("step") >= 0))
        if not by_step and len(host.windows) > 1:
            stride = -(-max(len(medians), 1) * len(host.windows) // _MOST_MEDIANS)
        sampled = pl.col("name").cast(pl.String).hash() % stride == 0
        by_step.append(medians.filter(sampled) if stride > 1 else medians)
    calls = joined(by_name)
    if len(by_name) > 1:
        calls = calls.group_by("name").agg(pl.exclude("median").sum(), pl.col("median").median())
    costliest = calls.sort("total", pl.col("name").cast(pl.String), descending=True)
    pace = Pace(
        costliest["name", "count", "median", "total"].head(_NAMES_KEPT),
        *calls.select(pl.col("total", "python", "operator").sum()).row(0),
    )
    return pace, _step_pace(steps, joined(by_step))


def _own_times(ops: pl.DataFrame, host: HostActivity) -> Iterator[pl.DataFrame]:
    """By window, each span and call of the launching threads, with its `own` working time."""
    first, last = ops.select(pl.col("launch_start").min(), pl.col("launch_end").max()).row(0)
    working = {thread: host.working(thread) for thread in ops["thread"].drop_nulls().unique()}
    for window in host.windows:
        parts = []
        for thread in sorted(working):
            events = host.events_of(thread, window)
            track = span_track(events, np.arange(len(events)))
            pieces = track.between(max(first, window[0]), min(last, window[1]))
            shown = pieces.value != NONE
            time = working[thread].covered(pieces.start[shown], pieces.end[shown])
            own = np.bincount(pieces.value[shown], time, len(events)).astype(np.int64)
            parts.append(events.with_columns(own=pl.Series(own)).filter(own > 0))
        yield joined(parts or [host.events_of(NONE, window).with_columns(own=pl.col("start"))])


def _medians(events: pl.DataFrame) -> pl.DataFrame:
    """By `step` and `name`. One key groups several times faster than two."""
    key = pl.col("step") * 2**32 + pl.col("name").to_physical()
    return (
        events.group_by(key=key)
        .agg(pl.col("step", "name").first(), pl.col("own").median(), pl.len())
        .drop("key")
    )


def _step_pace(steps: pl.DataFrame, medians: pl.DataFrame) -> pl.Series:
    """For each step, how long its calls took against the same calls in fast steps of its phase."""
    kind = steps.select(pl.struct("phase", "graphed").rank("dense").cast(pl.Int64)).to_series()
    like = kind.gather(medians["step"]) * 2**32 + medians["name"].to_physical()
    by_step = (
        medians.with_columns(like=like)
        .filter(pl.len().over("like") >= _REPEATED)
        .with_columns(ratio=pl.col("own") / pl.col("own").quantile(0.25).over("like"))
        .group_by("step")
        .agg(pl.col("ratio").median(), pl.col("len").sum())
        .filter(pl.col("len") >= _CALLS_A_STEP)
    )
    numbers = pl.DataFrame({"step": np.arange(len(steps))})
    return numbers.join(by_step, "step", "left", maintain_order="left")["ratio"]
