"""Warns of the reasons to doubt a comparison."""

from collections.abc import Iterator

import polars as pl

from tracelyzer import _text
from tracelyzer._compare.confounds import context_may_differ, profiler_difference
from tracelyzer._compare.samples import SIDES, StepPairing
from tracelyzer._knowledge.thresholds.comparison import MIN_LARGE_CHANGE_SHARE, MIN_LEFT_OUT_SHARE
from tracelyzer._result import Notice, Result
from tracelyzer._result.comparison import Comparison

_CAPTURE_FLAWS = {
    "missing_ranks": "lacks some ranks",
    "missing_gpu_work": "lacks some GPU work",
    "opaque_graphs": "has whole graphs, which may hide collectives",
    "skipped_file": "had files that were skipped",
    "several_runs": "is one of several runs (to choose, compare results from analyze --run N)",
    "only_startup": "holds only start-up",
    "cut_short": "is cut short",
    "unreadable_events": "has unreadable events",
}


def comparison_warnings(
    comparison: Comparison, results: tuple[Result, Result], pairing: StepPairing
) -> Iterator[Notice]:
    yield from _setup_warnings(comparison, results)
    if comparison.phases:
        yield from _left_out_warnings(comparison, results, pairing)
        yield from _context_warning(comparison, results)


def _context_warning(comparison: Comparison, results: tuple[Result, Result]) -> Iterator[Notice]:
    lead = next(one for one in comparison.phases if one.phase == comparison.phase)
    if not lead.confound and context_may_differ(lead, comparison.families, results):
        yield Notice(
            "context_length",
            "Most of the change is in attention, whose time also grows with the length of the "
            "context. These traces do not state that, so give both runs the same requests.",
        )


def _setup_warnings(comparison: Comparison, results: tuple[Result, Result]) -> Iterator[Notice]:
    before, after = comparison.before, comparison.after
    if difference := profiler_difference(results):
        yield Notice("different_profilers", difference)
    models = before.models and after.models and before.models != after.models
    if models or 0 != before.gpus != after.gpus != 0:
        yield Notice(
            "different_gpus",
            "The runs differ in their number or model of GPUs. Times are for one GPU.",
        )
    kernels = [{one.name for one in result.top_kernels} for result in results]
    if all(kernels) and kernels[0].isdisjoint(kernels[1]):
        yield Notice(
            "different_kernels",
            "The runs share none of their top kernels, so they may be different programs.",
        )
    for side, result in zip(SIDES, results, strict=True):
        codes = dict.fromkeys(one.code for one in result.warnings)
        if flaws := [_CAPTURE_FLAWS[code] for code in codes if code in _CAPTURE_FLAWS]:
            yield Notice("partial_capture", f"The capture {side} {_text.listing(flaws)}.")


def _left_out_warnings(
    comparison: Comparison, results: tuple[Result, Result], pairing: StepPairing
) -> Iterator[Notice]:
    units = [side.units for side in pairing.sides]
    if any(one and abs(one - 1) >= MIN_LARGE_CHANGE_SHARE for one in units):
        yield Notice(
            "likeness_assumed",
            "The runs' steps could not be paired, so they were scaled to equal work by how often "
            "the same kernels ran. A change that runs those more or less often does not show.",
        )
    elif pairing.phase_assumed or pairing.sizes_ignored:
        what = "phase" if pairing.phase_assumed else "batch size"
        yield Notice(
            "likeness_assumed", f"One run states no {what}, so its steps were taken to be alike."
        )
    unlike = pairing.coverage.with_columns(lost=pl.col("share") * (1 - pl.col("alike")))
    for number, (side, result) in enumerate(zip(SIDES, results, strict=True)):
        own = unlike.filter(pl.col("lost") > 0, side=number).sort("lost", "phase")
        if (lost := float(own["lost"].sum())) >= MIN_LEFT_OUT_SHARE:
            yield Notice(
                "few_like_steps",
                f"Steps with {_text.percent(lost)} of the time {side} have no counterpart of the "
                "same size in the other run, and are left out. Most are of the phase "
                f"{own['phase'][-1]}.",
            )
        if comparison.unit == "step" and (share := _startup_share(result)) >= MIN_LEFT_OUT_SHARE:
            yield Notice(
                "warm_up_left_out",
                f"Start-up takes {_text.percent(share)} of the time {side}, and is left out.",
            )
        if any(one.code == "uncertain_steps" for one in result.warnings):
            yield Notice("uncertain_steps", f"The steps {side} may not be the run's real steps.")
    if comparison.unit == "step" and not all(one.step_profiles for one in results):
        yield Notice(
            "no_names",
            "A result was saved without its steps' kernels and functions. Analyse its traces "
            "again to compare those.",
        )
    elif any(one.redacted for one in results):
        yield Notice("no_names", "Host functions are not compared, since a result is redacted.")


def _startup_share(result: Result) -> float:
    """A result holds its start-up either as time set apart, or among its steps."""
    set_apart = sum(one.end_ns - one.start_ns for one in result.excluded if one.reason == "startup")
    in_steps = sum(step.duration_ns for step in result.steps if step.warm_up)
    return max(set_apart / sum(job.window_ns for job in result.jobs), in_steps / result.basis_ns)
