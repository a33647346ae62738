"""Each worker's events on the run's one clock, read from its store."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import polars as pl

from tracelyzer._conclusions.run import RankedJob, Run
from tracelyzer._intervals import NONE, Ints, Track, enclosing
from tracelyzer._knowledge import CODE, FIRST_COLLECTIVE
from tracelyzer._process.collectives import MAY_SYNCHRONISE
from tracelyzer._process.store import Table
from tracelyzer._process.summary import ProcessSummary
from tracelyzer._ranks.attendance import Attendance
from tracelyzer._ranks.pairing import Shift
from tracelyzer._tables import ints

_TIMES = ["start", "end"]
_COLLECTIVE = dict.fromkeys(
    ["instance", "members", "complete", "late_rank", "wait", "unexplained", "cause"], pl.Int64
)


@dataclass(frozen=True)
class Events:
    """Every table has `start` and `end`. A cause is a code, plus WAIT if it was waited for."""

    steps: pl.DataFrame
    """With `name`."""
    cpu: pl.DataFrame
    """With `cause`: what the host was doing."""
    spans: pl.DataFrame
    """With `thread`, `layer` and `name`."""
    calls: pl.DataFrame
    """With `thread`, `name`, `correlation` and `launched`."""
    host_collectives: pl.DataFrame
    """With `name` and the columns of a collective."""
    gpu: pl.DataFrame
    """With `cause`: the ledger."""
    ops: pl.DataFrame
    """With `stream`, `thread`, `name`, `class`, `route`, `correlation` and, for a collective, its
    `instance`, `members`, `complete`, `late_rank`, `wait`, `unexplained` and `cause`."""

    def tables(self) -> dict[str, pl.DataFrame]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def on_threads(self, threads: list[int]) -> Self:
        mine = pl.col("thread").is_in(threads)
        return replace(self, spans=self.spans.filter(mine), calls=self.calls.filter(mine))


@dataclass(frozen=True)
class Source:
    """A worker, or a process that only serves the workers of a job."""

    process: ProcessSummary
    job: RankedJob
    index: int | None
    shift: Shift
    """To the run's clock."""
    extent: tuple[int, int]
    """The analysed time, on its own clock."""

    @property
    def rank(self) -> int | None:
        return None if self.index is None else self.job.ranks[self.index]

    @property
    def label(self) -> str:
        if self.index is not None:
            return f"Rank {self.rank}"
        host = self.process.host_time
        return "API server" if host and host.role == "api_server" else "Host process"

    @property
    def device(self) -> int:
        return NONE if self.index is None else self.job.workers[self.index].device

    @property
    def aligned_extent(self) -> tuple[int, int]:
        start, end = self.shift.apply(np.array(self.extent)).tolist()
        return start, end

    def read(self) -> Events:
        store, (start, end) = self.process.store, self.extent
        collectives = self._collectives()
        ops = self._ops(collectives.filter(~pl.col("on_host")))
        first_launch = int(ints(ops.drop_nulls("launch_start"), "launch_start").min(initial=start))
        calls = store.read("calls", min(first_launch, start), end).filter(
            (pl.col("end") >= start) | pl.col("correlation").is_in(ops["correlation"].implode())
        )
        spans = store.read("spans", start, end).drop_nulls("thread")
        tables = Events(
            steps=self._steps(),
            cpu=self._causes("host_activity"),
            spans=spans.with_columns(pl.col("thread").cast(pl.Int64)),
            calls=calls.select(*_TIMES, "thread", "name", "correlation", "launched"),
            host_collectives=collectives.filter("on_host", self._inside).drop("on_host"),
            gpu=self._causes("ledger" if self.device != NONE else None),
            ops=ops.drop("launch_start"),
        ).tables()
        return Events(**{name: self._aligned(table) for name, table in tables.items()})

    @property
    def _inside(self) -> pl.Expr:
        return (pl.col("end") >= self.extent[0]) & (pl.col("start") <= self.extent[1])

    def _aligned(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(
            pl.Series(edge, self.shift.apply(ints(table, edge))) for edge in _TIMES
        )

    def _ops(self, collectives: pl.DataFrame) -> pl.DataFrame:
        ops = self.process.store.read("gpu_ops", *self.process.recorded, self.device)
        number = pl.when(MAY_SYNCHRONISE).then(MAY_SYNCHRONISE.cum_sum() - 1)
        facts = collectives.select(*_COLLECTIVE).with_row_index("number")
        return (
            ops.select(
                *(*_TIMES, "stream", "thread", "name", "class", "route"),
                *("correlation", "launch_start"),
                number=number,
            )
            .filter(self._inside)
            .join(facts, "number", "left", maintain_order="left")
            .drop("number")
        )

    def _collectives(self) -> pl.DataFrame:
        analysis = self.job.analysis
        matches, waits = analysis.matches, analysis.waits
        rows = slice(0, 0)
        if self.index is not None:
            rows = slice(*matches.first_row[self.index : self.index + 2])
        table, ranks = waits.table[rows], np.array(self.job.ranks)
        earlier = self.job.number << 40  # so that no two jobs share a number
        facts: dict[str, Ints] = {
            "instance": matches.instance[rows] + earlier,
            "members": ints(table, "size"),
            "complete": (waits.attendance[rows] <= Attendance.PRESUMED).astype(np.int64),
            "late_rank": ranks[matches.worker[waits.late_row[rows]]],
            "wait": waits.wait_end[rows] - ints(table, "start"),
            "unexplained": waits.transfer_start[rows] - waits.wait_end[rows],
            "cause": analysis.blame.leading_cause[rows],
        }
        # A graph that no other rank shares is no collective.
        shared = ~table["opaque"] | (table["size"] > 1)
        known = pl.DataFrame(facts, _COLLECTIVE).select(pl.when(shared).then(pl.all()))
        return table.select(*_TIMES, "name", "on_host").hstack(known)

    def _causes(self, table: Table | None) -> pl.DataFrame:
        track = Track.constant(NONE)
        if table and self.index is not None:
            track = self.job.analysis.charged(self.index, table, *self.extent)
        elif table:
            track = self.process.store.track(table, *self.extent, NONE)
            # Only of a worker do we know that its thread is busy where the trace shows nothing.
            seen = (track.values < FIRST_COLLECTIVE) & (track.values != CODE["cpu.untraced"])
            track = Track(track.times, np.where(seen, track.values, NONE))
        pieces = track.between(*self.extent)
        rows = pl.DataFrame({"start": pieces.start, "end": pieces.end, "cause": pieces.value})
        return rows.filter(pl.col("cause") != NONE)

    def _steps(self) -> pl.DataFrame:
        steps = self.job.analysis.scope.steps
        phase = pl.when(pl.col("phase") != "unknown").then(pl.col("phase").cast(pl.String))
        name = pl.concat_str(pl.format("Step {}", "step"), phase, separator=", ", ignore_nulls=True)
        own = pl.col("worker") == (NONE if self.index is None else self.index)
        return steps.filter(own, self._inside).select(*_TIMES, name=name)


def nested(spans: pl.DataFrame) -> pl.DataFrame:
    """One thread's spans in order, each made to end with the one around it at the latest."""
    spans = spans.sort("start", -pl.col("end"), pl.col("name").cast(pl.String))
    start, end = ints(spans, "start"), ints(spans, "end").copy()
    while True:
        around = enclosing(start, end)
        crossing = (around != NONE) & (end > end[around])
        if not crossing.any():
            return spans.with_columns(pl.Series("end", end))
        end[crossing] = end[around[crossing]]


def sources(run: Run) -> list[Source]:
    """The workers by rank, and then the processes that serve them."""
    workers = sorted(
        (one for job in run.jobs for one in _workers(job, run.zero)), key=lambda one: one.rank or 0
    )
    helpers = []
    for process in run.without_gpu if run.has_gpus and workers else []:
        # Nothing aligns it but the clock that it shares with the workers on its host.
        beside = (one for one in workers if one.process.origin.host == process.origin.host)
        helpers.append(replace(next(beside, workers[0]), process=process, index=None))
    return [*workers, *helpers]


def _workers(job: RankedJob, zero: int) -> Iterator[Source]:
    for index, (worker, clock) in enumerate(zip(job.workers, job.analysis.job.clocks, strict=True)):
        selected = job.analysis.scope.tracks[index].times[1:]
        if len(selected):
            shift = replace(clock.shift, offset=clock.shift.offset - zero)
            yield Source(worker.process, job, index, shift, (int(selected[0]), int(selected[-1])))
