"""Where in the run a finding is at its worst."""

import numpy as np
import polars as pl

from tracelyzer import _result
from tracelyzer._arrays import NONE
from tracelyzer._conclusions.run import Run
from tracelyzer._intervals import union
from tracelyzer._knowledge import CODE
from tracelyzer._ranks.timeline import WAIT


def worst_moment(run: Run, claimed: pl.DataFrame) -> _result.Moment | None:
    """The longest stretch of the claimed causes, in the step that lost most to one rank.

    It is on the rank at fault if that lost time itself, and otherwise on the one that waited most.
    """
    cost = pl.col("ns").sum().round()
    worst = (
        claimed.with_columns(
            together=cost.over("source", "step"), own=cost.over("source", "step", "rank", "waited")
        )
        .sort(-pl.col("together"), "source", "step", "waited", -pl.col("own"), "rank")
        .row(0, named=True)
    )
    causes = claimed.filter(source=worst["source"], step=worst["step"])["cause"].unique()
    job = run.jobs[worst["job"]]
    analysis, index = job.analysis, job.ranks.index(worst["rank"])
    scope = analysis.scope.tracks[index].between(*analysis.window.by_worker[index])
    start, end = (edge[scope.value == worst["step"]] for edge in (scope.start, scope.end))
    pieces = analysis.charged(index, "ledger", int(start[0]), int(end[-1])).cut(start, end)
    waiting = pieces.value >= WAIT
    codes = [CODE[cause] for cause in causes]
    chosen = (pieces.value != NONE) & np.isin(pieces.value % WAIT, codes)
    # A wait is drawn as its leading cause, and the claim may be of a lesser one.
    for rows in (chosen & (waiting == worst["waited"]), waiting):
        if rows.any():
            start, end = union(pieces.start[rows], pieces.end[rows])
            longest = (end - start).argmax()
            edges = np.array([start[longest], end[longest]])
            first, last = (analysis.job.clocks[index].shift.apply(edges) - run.zero).tolist()
            return _result.Moment(worst["rank"], first, last)
    return None
