"""Joins GPU operations to the calls that launched them, and finds launches that have none."""

from typing import Any

import numpy as np
import polars as pl
from msgspec import Struct
from numpy.typing import NDArray

from tracelyzer._knowledge.kernel_names import WHOLE_GRAPHS, families
from tracelyzer._knowledge.patterns import CALL_KINDS, KERNEL_CLASSES
from tracelyzer._knowledge.thresholds.gpu_records import MIN_GRAPH_CAPTURE_SHARE
from tracelyzer._model.arrays import NONE, Bools, index_of, is_among, unique_values
from tracelyzer._model.dataframes import DistinctNames, codes, flags, ints, nullable
from tracelyzer._model.intervals import Track
from tracelyzer._model.schema.events import OP_CLASS

SYNC_KINDS = ["sync", "device_sync", "blocking_copy"]
_KINDS = {name: number for number, name in enumerate(CALL_KINDS.labels)}
_LAUNCH_KINDS = [_KINDS["kernel_launch"], _KINDS["graph_launch"]]
_LAUNCH_COLUMNS = {
    "thread": "thread",
    "call_number": "number",
    "call": "name",
    "call_kind": "kind",
    "launch_start": "start",
    "launch_end": "end",
}
"""The columns that an operation gets from its call, with their names there."""


class LaunchCounts(Struct, frozen=True):
    """How complete the records are. A launch is lost if its GPU work is missing."""

    launches: int
    lost: int
    graph_launches: int
    lost_graphs: int
    lost_in_tail: int
    """The launches after the last one that has GPU work. The counts above leave them out."""
    ops_without_launch: int
    mostly_capture: bool
    """The trace shows graphs being warmed up and captured, and none being replayed."""


def classify_calls(calls: pl.DataFrame, gpu_ops: pl.DataFrame) -> pl.DataFrame:
    """Add `number`, `kind`, `launched` (it has GPU work) and `lost` (it should, and has none)."""
    kind, correlation = CALL_KINDS.numbers(calls["name"]), ints(calls, "correlation")
    of_ops = ints(gpu_ops, "correlation")
    launched = np.isin(correlation, of_ops) & (correlation != NONE)
    # Despite its name, an asynchronous copy to or from pageable memory blocks the caller.
    pageable_copies = gpu_ops["correlation"].filter(
        gpu_ops["pageable"] & (gpu_ops["kind"] == "copy")
    )
    is_pageable = np.isin(correlation, pageable_copies.drop_nulls().to_numpy())
    kind[is_pageable & (kind == _KINDS["async_copy"])] = _KINDS["blocking_copy"]
    lost = is_among(kind, _LAUNCH_KINDS) & ~_is_in_capture(kind) & ~launched
    lost &= ~_overlaps_a_launch(calls, lost, launched)
    return calls.with_columns(
        number=np.arange(len(calls), dtype=np.uint32),
        kind=CALL_KINDS.labelled(kind),
        launched=launched,
        lost=lost,
    )


def _is_in_capture(kinds: NDArray[np.integer[Any]]) -> Bools:
    """A launch during graph capture is recorded into the graph, and does not run."""
    edges = np.flatnonzero(is_among(kinds, (_KINDS["begin_capture"], _KINDS["end_capture"])))
    begins = np.append(False, kinds[edges] == _KINDS["begin_capture"])
    return begins.repeat(np.diff(edges, prepend=0, append=len(kinds)))


def _overlaps_a_launch(calls: pl.DataFrame, lost: Bools, launched: Bools) -> Bools:
    """A lost call that overlaps a launch on its thread is that launch's runtime or driver half."""
    overlaps = np.zeros(len(calls), np.bool_)
    start, end, threads = ints(calls, "start"), ints(calls, "end"), ints(calls, "thread")
    for thread in unique_values(threads[lost]):
        rows, real = lost & (threads == thread), launched & (threads == thread)
        overlaps[rows] = Track.of(start[real], end[real], 1).covered(start[rows], end[rows]) > 0
    return overlaps


def link_launches(gpu_ops: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Add each operation's `class`, `family` and launch. One graph launch serves many."""
    correlation = ints(gpu_ops, "correlation")
    call_row = index_of(ints(calls, "correlation"), correlation)
    call = nullable("row", np.where(correlation == NONE, NONE, call_row)).cast(pl.UInt32)
    kernel_class = KERNEL_CLASSES.label(gpu_ops["name"])
    # Where no rule knows a kernel, the trace may still state that it is a collective.
    stated = pl.when(pl.col("collective").is_not_null()).then(pl.lit("collective", OP_CLASS))
    op_class = (
        pl.when(pl.col("kind").is_in(["kernel", "graph"]))
        .then(pl.coalesce(pl.lit(kernel_class).cast(OP_CLASS), stated, pl.lit("compute", OP_CLASS)))
        .otherwise(pl.col("kind").cast(OP_CLASS))
    )
    names = DistinctNames.of(gpu_ops["name"])
    family = (
        pl.when(pl.col("kind") == "graph")
        .then(pl.lit(WHOLE_GRAPHS, pl.Categorical))
        .when(op_class.is_in(["compute", "fused"]))
        .then(families(names.names).cast(pl.Categorical)[names.index])
    )
    launch = {name: pl.lit(calls[column]).gather(call) for name, column in _LAUNCH_COLUMNS.items()}
    return gpu_ops.with_columns(op_class.alias("class"), family=family, **launch)


def count_launches(calls: pl.DataFrame, ops: pl.DataFrame) -> LaunchCounts:
    kind, launched, lost = codes(calls, "kind"), flags(calls, "launched"), flags(calls, "lost")
    launches = np.flatnonzero(is_among(kind, _LAUNCH_KINDS) & (launched | lost))
    # Where no launch at all has its work, nothing marks the rest as a mere tail.
    in_tail = int(launched[launches][::-1].argmax()) if len(launches) else 0
    counted = launches[: len(launches) - in_tail]
    graphs = counted[kind[counted] == _KINDS["graph_launch"]]
    captured = np.count_nonzero(_is_in_capture(kind) & (kind == _KINDS["kernel_launch"]))
    lacks_launch = pl.col("launch_start").is_null() & pl.col("route").ne_missing("page_migration")
    return LaunchCounts(
        launches=len(counted),
        lost=int(lost[counted].sum()),
        graph_launches=len(graphs),
        lost_graphs=int(lost[graphs].sum()),
        lost_in_tail=in_tail,
        ops_without_launch=ops.select(lacks_launch.sum()).item(),
        mostly_capture=bool(captured > MIN_GRAPH_CAPTURE_SHARE * len(launches)) and not len(graphs),
    )
