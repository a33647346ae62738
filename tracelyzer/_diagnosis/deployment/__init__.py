"""Works out how the run goes without the profiler, and with the server's real mix of phases.

The verdict, the findings and the gains are of that run, which is called the deployment here.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from msgspec import Struct

from tracelyzer import _result
from tracelyzer._diagnosis.completeness import why_incomplete
from tracelyzer._diagnosis.deployment.measurements import gather_measurements
from tracelyzer._diagnosis.deployment.phase_mix import phase_weights, with_weights
from tracelyzer._diagnosis.deployment.step_times import StepTimes
from tracelyzer._diagnosis.deployment.strengths import Strengths, fit_strengths
from tracelyzer._knowledge.causes import causes_with
from tracelyzer._knowledge.thresholds import profiler_cost as limits
from tracelyzer._knowledge.thresholds.verdict import HEALTHY_LOSS_SHARE
from tracelyzer._metrics.causes import basis_ns, by_category, sum_by_cause
from tracelyzer._metrics.run_metrics import ReplayedMetrics, RunMetrics
from tracelyzer._options import StepTime
from tracelyzer._replay import Replayer, Replays
from tracelyzer._replay.changes import AS_RECORDED, Change

_MAY_BE_THE_PROFILER = [*causes_with("slowed_by_profiler"), "overhead.profiler"]


class PhaseTimes(Struct, frozen=True):
    """The length of a phase's steps without the profiler."""

    mean_ns: float
    low_ns: float
    high_ns: float
    median_ns: float
    is_measured: bool = False


class Deployment(Struct, frozen=True):
    metrics: RunMetrics
    """Its ledgers are the deployment's. Its events and steps are the recording's."""
    replayer: Replayer
    phases: dict[str, PhaseTimes]
    weights: dict[str, float]
    """How much more each phase counts than it does in the recording, if metrics show that."""
    warnings: list[_result.Notice]
    change: Change = AS_RECORDED
    """The change that turns the recording into it."""
    extremes: tuple[Change, ...] = ()
    """The changes that remove the least and the most that the profiler may have cost."""
    time_left: tuple[float, float, float] = (1, 1, 1)
    """The share of the recorded time that is left by `change`, and by each of the extremes."""
    is_measured: bool = False
    is_cautious: bool = False
    """Whether `change` removes only the least, since it is open whether the run is healthy."""

    @property
    def is_corrected(self) -> bool:
        return self.change != AS_RECORDED

    @property
    def premise(self) -> str | None:
        """The words that open a sentence on it, unless it is simply the recording."""
        if self.is_cautious:
            return "Assuming that the profiler cost little"
        return "Without the profiler" if self.is_corrected else None


def find_deployment(name: str, recorded: RunMetrics, stated: Sequence[StepTime]) -> Deployment:
    """`stated` are the user's own step times. Raises TraceError if one cannot be right."""
    run, replayer, times = recorded.run, Replayer(recorded.run), StepTimes(recorded)
    measurements, weights = gather_measurements(name, times, stated), phase_weights(recorded)
    uncorrected = _weighed(recorded, recorded, weights)
    can_replay = not why_incomplete(run) and not run.is_only_startup
    healthy_left, min_share = _healthy_time_left(uncorrected), limits.MIN_PROFILER_SHARE
    if healthy_left < 1:
        # A smaller cost matters too, if it may be all that makes the run look unhealthy.
        min_share = min(min_share, 1 - healthy_left)
    if not can_replay or not (measurements or _profiler_may_matter(recorded, min_share)):
        phases = {phase: _as_recorded(times, phase) for phase in times.phases}
        return Deployment(uncorrected, replayer, phases, weights, [])
    strengths, warnings = fit_strengths(
        Strengths.estimated(recorded), measurements, times, replayer
    )
    likeliest, weakest, strongest = strengths.changes()
    replays = replayer.replay([AS_RECORDED, likeliest, weakest, strongest])
    left, most_left, least_left = _time_left(times, replays, weights)
    # A run is called healthy only if all of the range is. Otherwise its worse end is judged.
    is_cautious = left < healthy_left <= most_left
    change, left = (weakest, most_left) if is_cautious else (likeliest, left)
    phases = {
        one: _phase_times(times, replays, strengths, one, is_cautious) for one in times.phases
    }
    is_measured = bool(strengths.measured)
    left_of_phases = (
        own.mean_ns / max(times.recorded_mean([one]), 1) for one, own in phases.items()
    )
    if 1 - min([left, *left_of_phases]) < min_share:
        return Deployment(uncorrected, replayer, phases, weights, warnings, is_measured=is_measured)
    replayed = ReplayedMetrics(replayer.run_with(change), recorded)
    return Deployment(
        *(_weighed(replayed, recorded, weights), replayer, phases, weights, warnings),
        change=change,
        extremes=(weakest, strongest),
        time_left=(left, most_left, least_left),
        is_measured=is_measured,
        is_cautious=is_cautious,
    )


def _time_left(times: StepTimes, replays: Replays, weights: dict[str, float]) -> list[float]:
    """Return the share of the first replay's time that each of the others takes."""
    totals = replays.ns
    if weights:
        counts = dict(times.metrics.steps["phase"].value_counts().rows())
        by_phase = [weights[one] * counts[one] * times.means(replays, [one]) for one in weights]
        totals = np.sum(by_phase, axis=0)
    return [min(ns / max(float(totals[0]), 1), 1) for ns in map(float, totals[1:])]


def _healthy_time_left(recorded: RunMetrics) -> float:
    """Return the share of its recorded time below which the run would count as healthy."""
    causes = sum_by_cause(recorded.ledger)
    return by_category(causes)["work"] / ((1 - HEALTHY_LOSS_SHARE) * max(basis_ns(causes), 1))


def _phase_times(
    times: StepTimes, replays: Replays, strengths: Strengths, phase: str, is_cautious: bool
) -> PhaseTimes:
    """The replays are of the recording, and of the likeliest, weakest and strongest strengths."""
    _, mean, high, low = times.means(replays, [phase]).tolist()
    median = times.medians(replays, phase)[2 if is_cautious else 1]
    if measured := strengths.measured.get(phase):
        return PhaseTimes(*measured, median, is_measured=True)
    return _estimated(times, phase, high if is_cautious else mean, low, high, median)


def _as_recorded(times: StepTimes, phase: str) -> PhaseTimes:
    mean = times.recorded_mean([phase])
    return _estimated(times, phase, mean, mean, mean, times.recorded_median(phase))


def _estimated(
    times: StepTimes, phase: str, mean: float, low: float, high: float, median: float
) -> PhaseTimes:
    """Widen the range for what the model leaves out, and for having seen only a few steps."""
    error = times.sampling_error_share(phase)
    return PhaseTimes(
        mean, low * (1 - limits.UNMODELLED_SHARE) / (1 + error), high * (1 + error), median
    )


def _profiler_may_matter(recorded: RunMetrics, min_share: float) -> bool:
    """Return whether the GPUs waited enough for their hosts, in all or in one phase.

    The hosts must also have recorded enough. At most, every GPU of a job gains all that recording
    cost its most burdened host.
    """
    jobs = recorded.run.table("ranks").group_by("job").agg(pl.max("profiler_ns") * pl.len())
    phase_of = recorded.steps.select("rank", "step", "phase")
    ledger = recorded.ledger.filter(pl.col("category") != "no_demand").select(
        "rank", "step", "cause", "ns"
    )
    ns, cause = pl.col("ns"), pl.col("cause")
    lost = ns.filter(cause.is_in(_MAY_BE_THE_PROFILER)).sum()
    cost = ns.filter(cause == "overhead.profiler").sum() + jobs["profiler_ns"].sum()
    matters = pl.min_horizontal(lost, cost) >= min_share * ns.sum()
    by_phase = ledger.join(phase_of, ["rank", "step"]).group_by("phase").agg(matters=matters)
    return bool(ledger.select(matters).item() or by_phase["matters"].any())


def _weighed(metrics: RunMetrics, recorded: RunMetrics, weights: dict[str, float]) -> RunMetrics:
    return ReplayedMetrics(with_weights(metrics.run, weights), recorded) if weights else metrics
