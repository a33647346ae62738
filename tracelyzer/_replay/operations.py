"""A process's GPU operations in stream order, and what held each one back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE, Bools, Ints
from tracelyzer._knowledge import CODE
from tracelyzer._process.collectives import MAY_SYNCHRONISE
from tracelyzer._process.ledger import KERNEL_GAP_NS, LAUNCH_LATENCY_NS, is_launch_gap, move_cause
from tracelyzer._ranks import JobAnalysis
from tracelyzer._tables import ints

_SURELY_QUEUED_NS = 20_000
_USUAL_GAP_NS, _USUAL_LATENCY_NS = 1000, 5000
"""Where the trace shows none, and never more than it allows."""


@dataclass(frozen=True)
class Operations:
    """Times are on the process's clock, and cut to the stretch from `low` to `high`.

    An operation that overlaps the one before it on its stream counts from that one's end.
    """

    table: pl.DataFrame
    low: int
    high: int

    def __getitem__(self, column: str) -> Ints:
        return ints(self.table, column)

    def where(self, condition: pl.Expr) -> Bools:
        return self.table.select(condition.fill_null(False)).to_series().to_numpy()

    @cached_property
    def _by_end(self) -> Ints:
        return np.lexsort((self["op"], self["end"]))

    def latest_ended(self, times: Ints, among: Bools | None = None) -> Ints:
        """The row of the last operation that had ended at each time, or NONE."""
        rows = self._by_end if among is None else self._by_end[among[self._by_end]]
        return np.append(NONE, rows)[np.searchsorted(self["end"][rows], times, side="right")]

    def drained_by(self, times: Ints, among: Bools) -> tuple[Ints, Ints]:
        """Each stream's last operation to end between two sorted times, and the later's index."""
        rows = np.flatnonzero(among)
        by, lane = np.searchsorted(times, self["end"][rows]), self["lane"][rows]
        last = (np.diff(by, append=NONE) != 0) | (np.diff(lane, append=NONE) != 0)
        last &= by < len(times)
        return rows[last], by[last]


def read_operations(analysis: JobAnalysis, members: list[int], low: int, high: int) -> Operations:
    """`members` are the workers of one process. Adds `worker`, `step`, `row`, `cause`, `lane`."""
    inside = (pl.col("end") > low) & (pl.col("start") < high)
    parts = []
    for index in members:
        worker = analysis.job.workers[index]
        ops = worker.process.store.read("gpu_ops", low, high, worker.device).filter(inside)
        shared = worker.lane.collectives.select(inside & ~pl.col("on_host")).to_series().arg_true()
        row = np.full(len(ops), NONE)
        row[ops.select(MAY_SYNCHRONISE).to_series().to_numpy()] = (
            analysis.matches.first_row[index] + shared.to_numpy()
        )
        step = analysis.scope.tracks[index].at(np.maximum(ints(ops, "start"), low))
        parts.append(
            ops.with_columns(
                worker=pl.lit(index, pl.Int64), step=pl.Series(step), row=pl.Series(row)
            )
        )
    cause = (
        pl.when(pl.col("kind") == "graph")
        .then(CODE["work.opaque_graph"])
        .when(pl.col("class") == "compute")
        .then(CODE["work.compute"])
        .when(pl.col("class") == "collective")
        .then(CODE["interconnect.collective"])
        .otherwise(move_cause())
    )
    table = (
        pl.concat(parts)
        .sort("device", "stream", "op")
        .with_columns(cause=cause, lane=pl.struct("device", "stream").rle_id())
        .with_columns(pl.col("end").clip(None, high).cum_max().over("lane"))
        .with_columns(free=pl.col("end").shift(fill_value=low).over("lane"))
        .with_columns(
            start=pl.max_horizontal("start", "free"), overlaps=pl.col("start") < pl.col("free")
        )
    )
    return Operations(table, low, high)


@dataclass(frozen=True)
class Holds:
    """An operation is ready `gap` after its stream's last and after operation `follows`, and
    `latency` after its host reached `issued`. It starts a fixed `delay` later.

    Gaps and latencies are means over like operations. Only what nothing explains is kept as it
    was recorded: `delay`, and a latency that is `unexplained`.
    """

    follows: Ints
    recorded: Bools
    """The trace states that it waits for `follows`."""
    gap: Ints
    issued: Ints
    latency: Ints
    unexplained: Bools
    delay: Ints


def find_holds(ops: Operations) -> Holds:
    start, called, returned = ops["start"], ops["launch_start"], ops["launch_end"]
    launched = ops["thread"] != NONE
    follows, recorded = _dependencies(ops, launched)
    behind = np.where(follows == NONE, ops.low, ops["end"][follows]) > ops["free"]
    ready = np.where(behind, ops["end"][follows], ops["free"])
    pause, overlaps = start - ready, ops.where(pl.col("overlaps"))
    late = launched & (pause > 0) & is_launch_gap(ready, start, called, returned)
    opens_call = ops.where(pl.struct("lane", "correlation").is_first_distinct())
    is_kernel = ops.where(pl.col("kind") == "kernel")
    like = (
        ops["worker"] * 32
        + ops.where(pl.col("call_kind") == "graph_launch") * 16
        + opens_call * 8
        + is_kernel * 4
    )

    brief = pause < np.where(behind, LAUNCH_LATENCY_NS, KERNEL_GAP_NS)
    queued = ~late & brief & ~overlaps & (~opens_call | (returned < ready - _SURELY_QUEUED_NS))
    gap = _typical(pause, queued, like + np.roll(is_kernel, 1) * 2 + behind, _USUAL_GAP_NS)

    # A call that is still running as its work starts issued it just then, unless it was queued.
    issued = np.where(start > returned, returned, np.where(late, start - 1, called))
    since = np.maximum(start - issued, 0)
    unexplained = late & (since > LAUNCH_LATENCY_NS)
    latency = _typical(since, late & (start > returned) & ~unexplained, like, _USUAL_LATENCY_NS)
    return Holds(
        follows,
        recorded,
        gap,
        np.where(launched & (opens_call | late) & (issued > ops.low), issued, NONE),
        np.where(unexplained, since, latency),
        unexplained,
        np.where(late | brief, 0, pause - gap),
    )


def _dependencies(ops: Operations, launched: Bools) -> tuple[Ints, Bools]:
    """The operation on another stream that each one followed, and whether the trace says so.

    A wait that held nothing up leaves no mark, yet a faster host would run into it. So streams
    that took turns are taken to depend on each other.
    """
    start, end, lane, number = ops["start"], ops["end"], ops["lane"], ops["op"]
    if not len(start):
        return start, launched
    by_number = np.argsort(number)
    named = by_number[np.searchsorted(number[by_number], ops["waits_for"]).clip(max=len(end) - 1)]
    is_named = (number[named] == ops["waits_for"]) & (end[named] <= start)

    latest = np.full(len(start), NONE)
    for worker in np.unique(ops["worker"]):
        own = ops["worker"] == worker
        latest[own] = ops.latest_ended(start[own], own)
    took_turns = (start[latest] >= ops["free"]) & (
        ops["launch_start"][latest] <= ops["launch_start"]
    )
    idle_since = np.maximum(ops["free"], np.where(launched, ops["launch_end"], NONE))
    released = (end[latest] > idle_since) & (start - idle_since >= KERNEL_GAP_NS)
    guessed = (latest != NONE) & (lane[latest] != lane) & (took_turns | released)
    guessed &= (number[latest] < number) & ~(is_named & (end[named] >= idle_since))
    recorded = is_named & ~guessed & ~ops.where(pl.col("wait_inferred"))
    return np.where(guessed, latest, np.where(is_named, named, NONE)), recorded


def _typical(values: Ints, telling: Bools, like: Ints, usual: int) -> Ints:
    """The mean of the telling values in each class. The others are only upper bounds on it."""
    count = np.bincount(like, telling)
    mean = np.where(count > 0, np.bincount(like, values * telling) / np.maximum(count, 1), usual)
    rounded = np.rint(mean).astype(np.int64)[like]
    return np.where(telling, rounded, np.minimum(rounded, values))
