"""Finds the phases whose change may come from how the runs were captured, and not from a fix."""

from collections.abc import Iterator

import polars as pl

from tracelyzer._compare.samples import SIDES
from tracelyzer._knowledge.kernel_names import families
from tracelyzer._knowledge.thresholds.comparison import MIN_CHANGE_SHARE, MIN_LARGE_CHANGE_SHARE
from tracelyzer._knowledge.thresholds.findings import MAJORITY_SHARE
from tracelyzer._result import Result
from tracelyzer._result.comparison import Confound, NamedDelta, PhaseDelta

Results = tuple[Result, Result]
_PHASES_WITH_CONTEXT = ("decode", "mixed")


def profiler_difference(results: Results) -> str | None:
    """Return a sentence on how the two profilers' settings differ, if they do."""
    stacks = [bool(one.profiler_cost and one.profiler_cost.python_events) for one in results]
    shapes = [one.profiler_cost.has_shapes if one.profiler_cost else None for one in results]
    if results[0].profilers != results[1].profilers:
        return (
            "The runs were recorded by different profilers, which slow the host differently and "
            "name its work differently."
        )
    if stacks[0] != stacks[1] and all(one.profiler_cost for one in results):
        return f"Only the run {SIDES[stacks[1]]} recorded Python stacks, which slow the host."
    if set(shapes) == {False, True}:
        return f"Only the run {SIDES[shapes.index(True)]} recorded shapes, which slow the host."
    return None


def find_confound(
    phase: PhaseDelta, by_family: list[NamedDelta], results: Results
) -> Confound | None:
    """Return what else could account for a phase's verdict."""
    if phase.verdict == "unknown":
        return None
    if profiler_difference(results) and not _holds_without_profiler(phase, results):
        return "profiler"
    if context_may_differ(phase, by_family, results) and (
        _context_lengths(phase, results) or _have_same_attention(results)
    ):
        return "context"
    return None


def context_may_differ(phase: PhaseDelta, by_family: list[NamedDelta], results: Results) -> bool:
    """Return whether the change is mostly in attention, and the contexts may not be as long."""
    lengths, change_ns = _context_lengths(phase, results), phase.time.change_ns
    attention_ns = sum(one.change_ns for one in by_family if one.name == "attention")
    return (
        phase.phase in _PHASES_WITH_CONTEXT
        and phase.time.significant
        and attention_ns * change_ns >= MAJORITY_SHARE * change_ns**2 > 0
        and (not lengths or max(lengths) > (1 + MIN_LARGE_CHANGE_SHARE) * min(lengths))
    )


def _context_lengths(phase: PhaseDelta, results: Results) -> list[int]:
    """Return each run's mean context for one request, or nothing unless both state it."""
    stated = (one for result in results for one in result.phases if one.phase == phase.phase)
    lengths = [one.context_per_request for one in stated if one.context_per_request]
    return lengths if len(lengths) == len(results) else []


def _have_same_attention(results: Results) -> bool:
    """The same kernels on the same GPUs take another time only if they are given other work."""

    def set_up(result: Result) -> tuple[set[str], list[str | None]]:
        names = pl.Series([one.name for one in result.top_kernels], dtype=pl.String)
        return set(names.filter(families(names) == "attention")), [one.model for one in result.gpus]

    return set_up(results[0]) == set_up(results[1])


def _holds_without_profiler(phase: PhaseDelta, results: Results) -> bool:
    before, after = _unprofiled_ranges(phase, results)
    if phase.verdict == "same":
        # Profilers that cost about as much, or that cost little, hide no change.
        middles = sum(before), sum(after)
        return max(middles) <= (1 + MIN_LARGE_CHANGE_SHARE) * min(middles)
    shorter, longer = (after, before) if phase.verdict == "faster" else (before, after)
    return (1 + MIN_CHANGE_SHARE) * shorter[1] < longer[0]


def _unprofiled_ranges(phase: PhaseDelta, results: Results) -> Iterator[tuple[float, float]]:
    """Yield, for each run, the least and the most that its step could take without the profiler."""
    times = phase.time.before_ns, phase.time.after_ns
    totals = phase.before_totals_ns, phase.after_totals_ns
    for result, ns, by_category in zip(results, times, totals, strict=True):
        means = {one.phase: one.mean_ns for one in result.phases}
        estimates = (
            {one.phase: one for one in result.unprofiled.phases} if result.unprofiled else {}
        )
        if (estimate := estimates.get(phase.phase)) and (mean_ns := means.get(phase.phase)):
            low, high = (
                min(one / mean_ns, 1) for one in (estimate.step_low_ns, estimate.step_high_ns)
            )
            yield low * ns, high * ns
        elif result.unprofiled and not result.unprofiled.is_corrected:
            yield ns, ns
        else:
            yield ns - by_category.get("cpu", 0), ns
