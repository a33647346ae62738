"""Joins GPU operations to the calls that launched them, and finds launches that have none."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE, Bools, Track
from tracelyzer._knowledge import CALL_KINDS, KERNEL_CLASSES
from tracelyzer._tables import OP_KIND, ints, looked_up

SYNC_KINDS = ["sync", "device_sync", "blocking_copy"]
_LAUNCH_KINDS = ["kernel_launch", "graph_launch"]
_CAPTURED_SHARE = 0.25
"""Of the launches that ran. Engines run each graph's kernels once or twice before they capture."""


@dataclass(frozen=True)
class LaunchCounts:
    """How complete the records are. Launches after the last one with GPU work are the tail."""

    launches: int
    lost: int
    graph_launches: int
    lost_graphs: int
    lost_in_tail: int
    ops_without_launch: int
    mostly_capture: bool
    """It records graphs and their warm-up, rather than replaying any."""


def classify_calls(calls: pl.DataFrame, gpu_ops: pl.DataFrame) -> pl.DataFrame:
    """Add `kind`, `launched` (it has GPU work) and `lost` (it should have, and has none)."""
    calls = calls.with_columns(kind=CALL_KINDS.label(calls["name"]))
    copies = gpu_ops["kind", "pageable", "correlation"].filter(pl.col("kind") == "copy")
    # Despite its name, an asynchronous copy to or from pageable memory holds the caller.
    holds_caller = _among(copies.filter("pageable")) & (pl.col("kind") == "async_copy")
    calls = calls.with_columns(
        launched=_among(gpu_ops),
        kind=pl.when(holds_caller).then(pl.lit("blocking_copy")).otherwise("kind"),
    )
    should_launch = pl.col("kind").is_in(_LAUNCH_KINDS).fill_null(False) & ~_capturing()
    calls = calls.with_columns(lost=should_launch & ~pl.col("launched"))
    return calls.with_columns(lost=pl.col("lost") & ~pl.Series(_same_launch(calls)))


def _among(gpu_ops: pl.DataFrame) -> pl.Expr:
    return pl.col("correlation").is_in(gpu_ops["correlation"].implode()).fill_null(False)


def _capturing() -> pl.Expr:
    """A launch during graph capture is recorded into the graph, and does not run."""
    kind = pl.col("kind")
    marker = pl.when(kind.is_in(["begin_capture", "end_capture"])).then(kind == "begin_capture")
    return marker.forward_fill().fill_null(False)


def _same_launch(calls: pl.DataFrame) -> Bools:
    """Calls that overlap a launch on their thread: its runtime and driver halves."""
    same = np.zeros(len(calls), np.bool_)
    if not calls["lost"].any():
        return same
    start, end, thread = ints(calls, "start"), ints(calls, "end"), ints(calls, "thread")
    lost, launched = calls["lost"].to_numpy(), calls["launched"].to_numpy()
    for one in np.unique(thread[lost]):
        rows, real = np.flatnonzero(lost & (thread == one)), launched & (thread == one)
        pieces = Track.of(start[real], end[real], 1).cut(start[rows], end[rows])
        same[rows[pieces.source[pieces.value != NONE]]] = True
    return same


def link_launches(gpu_ops: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Add each operation's `class` and its launch. One graph launch serves many operations."""
    launches = (
        calls.filter("launched")
        .unique("correlation", keep="first")
        .select(
            "correlation",
            "thread",
            call="name",
            call_kind="kind",
            launch_start="start",
            launch_end="end",
        )
    )
    # Each operation's class, by its place among the known ones and then the kinds.
    classes = [*KERNEL_CLASSES.labels, *OP_KIND.categories, "compute"]
    kind = gpu_ops["kind"].to_physical().to_numpy() + len(KERNEL_CLASSES.labels)
    runs_code = gpu_ops["kind"].is_in(["kernel", "graph"]).to_numpy()
    place = np.where(runs_code, KERNEL_CLASSES.numbers(gpu_ops["name"]), kind)
    known = pl.Series("class", classes, pl.Categorical).gather(place.astype(np.int64))
    return gpu_ops.with_columns(known).hstack(looked_up(gpu_ops, "correlation", launches))


def count_launches(calls: pl.DataFrame, ops: pl.DataFrame) -> LaunchCounts:
    launches = calls["kind", "launched", "lost"].filter(
        pl.col("kind").is_in(_LAUNCH_KINDS), pl.col("launched") | pl.col("lost")
    )
    in_tail = pl.col("launched").cum_sum(reverse=True) == 0
    # Where no launch at all has its work, nothing marks the rest as a mere tail.
    body = launches.filter(~in_tail | ~pl.col("launched").any())
    graphs = body.filter(pl.col("kind") == "graph_launch")
    captured = int(calls.select((_capturing() & (pl.col("kind") == "kernel_launch")).sum()).item())
    launchable = ops["route", "launch_start"].filter(pl.col("route").ne_missing("page_migration"))
    return LaunchCounts(
        launches=len(body),
        lost=int(body["lost"].sum()),
        graph_launches=len(graphs),
        lost_graphs=int(graphs["lost"].sum()),
        lost_in_tail=len(launches) - len(body),
        ops_without_launch=launchable["launch_start"].null_count(),
        mostly_capture=captured > _CAPTURED_SHARE * len(launches) and not len(graphs),
    )
