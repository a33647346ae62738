"""Each worker's events on the run's one clock, read from its store."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import polars as pl

from tracelyzer._conclusions.run import RankedJob, Run
from tracelyzer._intervals import NONE, Ints, Track, distinct, enclosing
from tracelyzer._knowledge import CODE, FIRST_COLLECTIVE
from tracelyzer._process.collectives import MAY_SYNCHRONISE
from tracelyzer._process.store import Table, joined
from tracelyzer._process.summary import ProcessSummary
from tracelyzer._ranks.attendance import Attendance
from tracelyzer._ranks.pairing import Shift
from tracelyzer._tables import ints, looked_up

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

    @property
    def span_estimate(self) -> float:
        start, end = self.process.recorded
        share = (self.extent[1] - self.extent[0]) / max(end - start, 1)
        return self.process.store.tables["spans"].rows * min(share, 1)

    def causes(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The host's and the GPU's."""
        tables: list[Table | None] = ["host_activity", "ledger" if self.device != NONE else None]
        cpu, gpu = (self._aligned(self._causes(table)) for table in tables)
        return cpu, gpu

    def read(self, cpu: pl.DataFrame, gpu: pl.DataFrame, near: Track | None = None) -> Events:
        """Takes the causes. Of operations, calls and spans, only those where `near` speaks."""
        store, (start, end) = self.process.store, self.extent

        def wanted(table: pl.DataFrame) -> pl.Series:
            if near is None:
                return pl.Series([True])
            first, last = (self.shift.apply(ints(table, edge)) for edge in _TIMES)
            return pl.Series(near.covered(first - 1, last + 1) > 0)

        collectives = self._collectives()
        ops = self._ops(collectives.filter(~pl.col("on_host")), wanted)
        first_launch = int(
            ints(ops[["launch_start"]].drop_nulls(), "launch_start").min(initial=start)
        )
        is_launch = pl.col("correlation").is_in(ops["correlation"].implode())
        calls = joined(
            part.filter(((pl.col("end") >= start) & wanted(part)) | is_launch)
            for part in store.parts("calls", min(first_launch, start), end)
        )
        spans = joined(part.filter(wanted(part)) for part in store.parts("spans", start, end))
        tables = {
            "steps": self._steps(),
            "spans": spans.drop_nulls("thread").with_columns(pl.col("thread").cast(pl.Int64)),
            "calls": calls.select(*_TIMES, "thread", "name", "correlation", "launched"),
            "host_collectives": collectives.filter("on_host", self._inside).drop("on_host"),
            "ops": ops.drop("launch_start"),
        }
        return Events(
            cpu=cpu, gpu=gpu, **{name: self._aligned(one) for name, one in tables.items()}
        )

    @property
    def _inside(self) -> pl.Expr:
        return (pl.col("end") >= self.extent[0]) & (pl.col("start") <= self.extent[1])

    def _aligned(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(
            pl.Series(edge, self.shift.apply(ints(table, edge))) for edge in _TIMES
        )

    def _ops(
        self, collectives: pl.DataFrame, wanted: Callable[[pl.DataFrame], pl.Series]
    ) -> pl.DataFrame:
        parts, earlier = [], 0
        for ops in self.process.store.parts("gpu_ops", *self.process.recorded, self.device):
            numbered = ops.select(
                *(*_TIMES, "stream", "thread", "name", "class", "route"),
                *("correlation", "launch_start"),
                number=pl.when(MAY_SYNCHRONISE).then(MAY_SYNCHRONISE.cum_sum() - 1 + earlier),
            )
            earlier += numbered["number"].count()
            parts.append(numbered.filter(self._inside, wanted(ops)))
        ops, facts = joined(parts), collectives.select(*_COLLECTIVE).with_row_index("number")
        return ops.hstack(looked_up(ops, "number", facts)).drop("number")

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
        return rows.filter(pieces.value != NONE)

    def _steps(self) -> pl.DataFrame:
        steps = self.job.analysis.scope.steps_of(NONE if self.index is None else self.index)
        phase = pl.when(pl.col("phase") != "unknown").then(pl.col("phase").cast(pl.String))
        name = pl.concat_str(pl.format("Step {}", "step"), phase, separator=", ", ignore_nulls=True)
        return steps.filter(self._inside).select(*_TIMES, name=name)


def outermost_first(spans: pl.DataFrame, *then: str) -> pl.DataFrame:
    """Sorted by start, then the longest first. Only the few that start together are compared."""
    order = np.argsort(ints(spans, "start"), kind="stable")
    if len(ties := np.flatnonzero(np.diff(ints(spans, "start")[order]) == 0)):
        tied = distinct(ties, ties + 1)
        keys = pl.arg_sort_by("start", -pl.col("end"), *then)
        order[tied] = order[tied][spans[order[tied]].select(keys).to_series().to_numpy()]
    return spans[order]


def nested(spans: pl.DataFrame) -> pl.DataFrame:
    """One thread's spans in order, each made to end with the one around it at the latest."""
    spans = outermost_first(spans, "name")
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
