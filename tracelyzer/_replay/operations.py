"""A process's GPU operations in stream order."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE, Bools, Ints, Track
from tracelyzer._knowledge import CODE
from tracelyzer._process.collectives import MAY_SYNCHRONISE
from tracelyzer._process.ledger import move_cause
from tracelyzer._process.threads import span_track
from tracelyzer._ranks import JobAnalysis
from tracelyzer._ranks.steps import NO_STEP
from tracelyzer._tables import ints


@dataclass(frozen=True)
class Operations:
    """Times are on the process's clock, and cut to the stretch from `low` to `high`.

    An operation that overlaps the one before it on its stream counts from that one's end.
    """

    table: pl.DataFrame
    calls: pl.DataFrame
    low: int
    high: int
    _columns: dict[str, Ints] = field(default_factory=dict)

    def __getitem__(self, column: str) -> Ints:
        if column not in self._columns:
            self._columns[column] = ints(self.table, column)
        return self._columns[column]

    def where(self, condition: pl.Expr) -> Bools:
        return self.table.select(condition.fill_null(False)).to_series().to_numpy()

    @cached_property
    def _by_end(self) -> Ints:
        return np.lexsort((self["op"], self["end"]))

    @cached_property
    def by_launch(self) -> Ints:
        """The rows in the order of their launches. One without a launch counts from its start."""
        launched = np.where(self["thread"] == NONE, self["start"], self["launch_start"])
        return np.lexsort((self["op"], launched))

    def last_launched(self, times: Ints) -> Ints:
        """The row of the last operation whose launch had begun at each time, or NONE."""
        rows = self.by_launch[self["thread"][self.by_launch] != NONE]
        return np.append(NONE, rows)[np.searchsorted(self["launch_start"][rows], times)]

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


def step_track(analysis: JobAnalysis, index: int) -> Track:
    """Of all a worker's steps, selected or not."""
    steps = analysis.scope.steps_of(index)
    return span_track(steps, ints(steps, "step")).over(Track.constant(NO_STEP))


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
        step = step_track(analysis, index).at(np.maximum(ints(ops, "start"), low))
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
    return Operations(table, worker.process.store.read("calls", low, high), low, high)
