"""Numbers a job's steps alike on every rank, and finds the stretches that the user selected."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tracelyzer._arrays import NONE
from tracelyzer._frames import ints
from tracelyzer._intervals import Track
from tracelyzer._options import Selection
from tracelyzer._process.threads import span_track
from tracelyzer._ranks.jobs import Job
from tracelyzer._ranks.window import Window

NO_STEP = 1 << 30
"""In a track, time that is analysed but belongs to no step."""


@dataclass(frozen=True)
class Scope:
    steps: pl.DataFrame
    """Every step in the window, with `worker`, its number `step`, `selected`, and `partial` if
    the window cuts it."""
    tracks: list[Track]
    """For each worker, the step's number where time is selected, and elsewhere NONE."""

    def steps_of(self, index: int) -> pl.DataFrame:
        first, after = np.searchsorted(ints(self.steps, "worker"), [index, index + 1]).tolist()
        return self.steps[first:after]

    def length(self, index: int) -> int:
        track = self.tracks[index]
        return int(np.diff(track.times)[track.values[:-1] != NONE].sum())


def find_scope(job: Job, window: Window, selection: Selection) -> Scope:
    tables = [_in_window(job, window, index) for index in range(len(job.workers))]
    reference = max(range(len(tables)), key=lambda index: len(tables[index]))
    ends = ints(tables[reference], "end") + job.offset(reference)
    numbered, tracks = [], []
    for index, table in enumerate(tables):
        low, high = window.by_worker[index]
        if selection.time:
            zero = window.start - job.offset(index)
            low, high = max(low, zero + selection.time[0]), min(high, zero + selection.time[1])
        first = 0
        if 0 < len(table) < len(ends):  # it may have missed the first steps, or else the last
            nearest = np.abs(ends - (table["end"][0] + job.offset(index))).argmin()
            first = min(int(nearest), len(ends) - len(table))
        table = table.with_columns(
            worker=pl.lit(index, pl.Int64), step=pl.int_range(pl.len()) + first
        ).with_columns(
            selected=_wanted(selection) & (pl.col("end") > low) & (pl.col("start") < high),
        )
        chosen = table.filter("selected")
        rest = Track.constant(NONE if selection.by_step else NO_STEP)
        whole = span_track(chosen, ints(chosen, "step")).over(rest)
        tracks.append(whole.within(np.array([low]), np.array([high])))
        numbered.append(table)
    return Scope(pl.concat(numbered, rechunk=True), tracks)


def _in_window(job: Job, window: Window, index: int) -> pl.DataFrame:
    low, high = window.by_worker[index]
    start, end = pl.col("start").fill_null(low), pl.col("end")
    return (
        job.workers[index]
        .lane.steps.table.with_columns(
            partial=(start < low) | (end > high), start=start.clip(low), end=end.clip(None, high)
        )
        .filter(pl.col("end") > pl.col("start"))
    )


def _wanted(selection: Selection) -> pl.Expr:
    in_ranges = (pl.col("step").is_between(*one) for one in selection.steps)
    return (pl.any_horizontal(in_ranges) if selection.steps else pl.lit(True)) & (
        pl.col("phase") == selection.phase if selection.phase else pl.lit(True)
    )
