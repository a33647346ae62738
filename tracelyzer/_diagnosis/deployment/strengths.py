"""Decides how much of the profiler's estimated cost to remove, on each rank and in each phase."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracelyzer import _text
from tracelyzer._diagnosis.deployment.measurements import Measurement
from tracelyzer._diagnosis.deployment.step_times import StepTimes
from tracelyzer._diagnosis.findings.peers import compare_hosts, like_ranks
from tracelyzer._knowledge.thresholds import profiler_cost as limits
from tracelyzer._metrics.run_metrics import RunMetrics
from tracelyzer._model.arrays import Floats
from tracelyzer._replay import Replayer
from tracelyzer._replay.changes import Change, without_profiler
from tracelyzer._result import Notice

_Three = tuple[float, float, float]
_ESTIMATED = 1.0, limits.WEAK_STRENGTH, limits.STRONG_STRENGTH
_SOURCES = {
    "user": "The time given with --unprofiled",
    "capture": "The time of the warm-up steps",
    "server": "The time that the server's metrics imply",
}


class Strengths(Struct, frozen=True):
    steps: pl.DataFrame
    by_rank: dict[int, float]
    by_phase: dict[str, _Three]
    """The likeliest, the weakest and the strongest, for the phases that were fitted."""
    measured: dict[str, _Three]
    """For those phases: the mean step, and the least and the most that it may be."""

    @classmethod
    def estimated(cls, recorded: RunMetrics) -> Self:
        steps = recorded.run.table("steps").select("rank", "step", "phase")
        return cls(steps, _in_line_with_peers(recorded), {}, {})

    def changes(self) -> list[Change]:
        """Return the changes at the likeliest, the weakest and the strongest strengths."""
        return [
            self._change({phase: own[n] for phase, own in self.by_phase.items()}, usual)
            for n, usual in enumerate(_ESTIMATED)
        ]

    def uniform(self, strength: float) -> Change:
        return self._change({}, strength)

    def _change(self, by_phase: dict[str, float], usual: float) -> Change:
        strength = pl.col("phase").replace_strict(by_phase, default=usual, return_dtype=pl.Float64)
        return without_profiler(self.by_rank, self.steps.with_columns(strength=strength), usual)


def _in_line_with_peers(recorded: RunMetrics) -> dict[int, float]:
    """Return the factors by which a host records as much more slowly as it runs the same calls.

    Each host's own slowdown is measured on one operator. Left as they are, the errors of those
    measurements would make some ranks look late once the profiler's cost is gone.
    """
    run, slowdown = recorded.run, pl.col("recording_slowdown")
    factors = dict.fromkeys(run.rank, 1.0)
    measured = run.table("ranks").select("rank", slowdown).drop_nulls()
    if len(measured) < 2:
        return factors
    speeds = compare_hosts(run).select("ratio", rank="source").drop_nulls()
    at_equal_speed = slowdown / pl.col("ratio")
    peers = measured.join(speeds, "rank").join(like_ranks(run), "rank")
    factor = at_equal_speed.median().over("load") / at_equal_speed
    return factors | dict(peers.select("rank", factor).iter_rows())


def fit_strengths(
    strengths: Strengths, measurements: Sequence[Measurement], times: StepTimes, replayer: Replayer
) -> tuple[Strengths, list[Notice]]:
    """Return the strengths at which a replay gives the measured times, and where it cannot."""
    if not measurements:
        return strengths, []
    grid = np.array(limits.FITTED_STRENGTHS, float)
    replays = replayer.replay(list(map(strengths.uniform, grid)))
    by_phase, measured, warnings = {}, {}, []
    for one in measurements:
        is_automatic = one.source != "user"
        tried = grid <= (limits.MAX_AUTOMATIC_STRENGTH if is_automatic else np.inf)
        means = np.minimum.accumulate(times.means(replays, one.phases))[tried]
        margin = max(limits.MAX_MISFIT_SHARE * one.ns, one.margin_ns)
        if not means[-1] - margin <= one.ns <= means[0] + margin:
            warnings.append(_misfit(one, float(means[-1]), float(means[0])))
            if is_automatic:
                continue
        wanted = one.ns, one.ns + one.margin_ns, one.ns - one.margin_ns
        likeliest, weakest, strongest = (_strength_for(ns, grid[tried], means) for ns in wanted)
        for phase in one.phases:
            by_phase[phase] = likeliest, weakest, strongest
            own = np.interp(likeliest, grid, times.means(replays, [phase]))
            ns = float(own * one.ns / np.interp(likeliest, grid[tried], means))
            measured[phase] = ns, ns * max(wanted[2], 0) / one.ns, ns * wanted[1] / one.ns
    return replace(strengths, by_phase=by_phase, measured=measured), warnings


def _strength_for(ns: float, grid: Floats, means: Floats) -> float:
    """Return the strength that gives this mean. Of several that do, it is the nearest to ours."""
    fine = np.union1d(np.linspace(grid[0], grid[-1], 3001), 1.0)
    error = np.abs(np.interp(fine, grid, means) - ns)
    fitting = fine[error <= error.min() + limits.FIT_TOLERANCE_SHARE * abs(ns)]
    return float(fitting[np.abs(fitting - 1).argmin()])


def _misfit(measurement: Measurement, least_ns: float, recorded_ns: float) -> Notice:
    steps = f"{_text.listing(measurement.phases)} step".removeprefix("unknown ")
    subject = f"{_SOURCES[measurement.source]}, {_text.duration(measurement.ns)} a {steps},"
    if measurement.ns > recorded_ns:
        problem = f"is longer than the {_text.duration(recorded_ns)} under the profiler"
        outcome = "Nothing was taken out of those steps."
    else:
        problem = f"is less than the {_text.duration(least_ns)} that the profiler's cost explains"
        outcome = "The shares were worked out for that longer step."
    if measurement.source != "user":
        outcome = "It was not used."
    return Notice(
        "unprofiled_misfit", f"{subject} {problem}, so the work probably differed. {outcome}"
    )
