"""A comparison's summary, and the reasons to doubt it."""

from collections.abc import Iterator

from msgspec.structs import replace

from tracelyzer import _text
from tracelyzer._comparison.document import Comparison, Delta, PhaseDelta
from tracelyzer._comparison.samples import Pairing
from tracelyzer._knowledge import CAUSES, category_of
from tracelyzer._result import Notice, Result

_SIDES = ("before", "after")
_WELL_COVERED = 0.5
_WORTH_NAMING = 0.15
"""Of the leading cause's change."""
_STANDS_OUT = 3
_SUBJECTS = {"work": "kernel time", "cpu": "CPU time", "unknown": "unexplained time"}
_PARTIAL = {
    "missing_ranks": "lacks some ranks",
    "missing_gpu_work": "lacks some GPU work",
    "opaque_graphs": "has whole graphs, which may hide collectives",
    "skipped_file": "had files that were skipped",
    "several_runs": "is the latest of several runs",
}


def explained(
    comparison: Comparison,
    results: tuple[Result, Result],
    pairing: Pairing,
    coverage: list[float],
    phase: str | None,
) -> Comparison:
    if comparison.phases:
        sentences = [_times(comparison), _reasons(comparison), _advice(comparison, results)]
    else:
        sentences = [_nothing_alike(results, phase)]
    warnings = [*_setups(comparison, results), *_likeness(comparison, results, pairing, coverage)]
    return replace(comparison, summary=" ".join(filter(None, sentences)), warnings=warnings)


def _nothing_alike(results: tuple[Result, Result], phase: str | None) -> str:
    for side, result in zip(_SIDES, results, strict=True):
        if not result.basis_ns:
            return f"The run {side} has no GPU work, so there is nothing to compare."

    def held(result: Result) -> str:
        kinds = [
            one.phase + (f" at batch {one.batch_size:,}" if one.batch_size else "")
            for one in result.phases
        ]
        return _text.listing(kinds) or "none"

    return (
        f"The runs have no steady {f'{phase} ' if phase else ''}steps of the same phase, batch "
        f"and tokens (before: {held(results[0])}; after: {held(results[1])}). Capture both under "
        "the same load."
    )


def _times(comparison: Comparison) -> str:
    clauses = [_time(one, comparison.unit) for one in comparison.phases]
    return _text.capitalised("; ".join(clauses)) + "."


def _time(phase: PhaseDelta, unit: str) -> str:
    time = phase.time
    subject = "the run" if unit == "run" else f"the mean {phase.phase} step".replace("unknown ", "")
    before, after = _text.duration(time.before_ns), _text.duration(time.after_ns)
    outcome = {
        "faster": f"{time.before_ns / max(time.after_ns, 1):.2f} times as fast",
        "slower": f"{_text.percent(time.change_ns, time.before_ns)} slower",
        "same": "no change",
        "unknown": "which may be noise" if time.noise_ns else "too few to tell from noise",
    }[phase.verdict]
    told = f" ({outcome})" if unit == "step" or phase.verdict == "same" else ""
    return f"{subject} went from {before} to {after}{told}"


def _reasons(comparison: Comparison) -> str:
    """The category that moved most, in the direction of the whole, with its leading causes."""
    time = comparison.time
    if not time or not comparison.same_work:
        return ""
    if comparison.verdict == "same":
        moved = [one for one in comparison.categories if one.significant]
        shifts = [f"{_subject(one.name)} {_moved(one)}" for one in moved]
        return f"Within a step, {_text.listing(shifts)}." if moved else ""
    sign = 1 if time.change_ns > 0 else -1
    lead = max(comparison.categories, key=lambda one: sign * one.change_ns)
    if not lead.significant and lead.noise_ns is not None:
        return ""
    causes = [
        one
        for one in comparison.causes
        if category_of(one.name) == lead.name and sign * one.change_ns > 0
    ]
    causes.sort(key=lambda one: -abs(one.change_ns))
    named = [
        f"{CAUSES[one.name].label if one.name in CAUSES else one.name} "
        f"({_text.signed(one.change_ns)})"
        for one in causes[:2]
        if abs(one.change_ns) >= _WORTH_NAMING * abs(causes[0].change_ns) and lead.name != "work"
    ]
    if lead.name == "work":
        named = [
            f"{_text.quoted(one.name, 60)} ({_text.signed(one.change_ns)})"
            for one in comparison.kernels[:1]
            if sign * one.change_ns > 0
        ]
    led = f", led by {_text.listing(named)}" if named else ""
    return f"{_text.capitalised(_subject(lead.name))} {_moved(lead)}{led}.{_rank(comparison, sign)}"


def _subject(category: str) -> str:
    return _SUBJECTS.get(category, f"{category} time")


def _moved(delta: Delta) -> str:
    return f"{'rose' if delta.change_ns > 0 else 'fell'} by {_text.duration(abs(delta.change_ns))}"


def _rank(comparison: Comparison, sign: int) -> str:
    """Names a rank whose host or GPU changed far more than any other's."""
    moves = [
        (sign * delta.change_ns, delta.significant, one.rank, part)
        for one in comparison.ranks
        for part, delta in (("host", one.host), ("GPU", one.work))
    ]
    if len(comparison.ranks) < 2 or not comparison.time:
        return ""
    ns, significant, rank, part = max(moves)
    others = max(move[0] for move in moves if move[2] != rank)
    if not significant or ns < _STANDS_OUT * others or 2 * ns < abs(comparison.time.change_ns):
        return ""
    more = "more" if sign > 0 else "less"
    return f" Rank {rank} stands out: its {part} works {_text.duration(ns)} {more} a step."


def _advice(comparison: Comparison, results: tuple[Result, Result]) -> str:
    if comparison.verdict != "unknown":
        return ""
    if comparison.unit == "run":
        doubt = "shows no noise" if comparison.same_work else "may not be the same work"
        return f"Without steps in both, one run against one {doubt}; mark the steps to settle it."
    if not comparison.same_work:
        return "The steps seem to be of different kinds; mark them in both runs."
    for side, result in zip(_SIDES, results, strict=True):
        if result.outlier_steps:
            steps = _text.numbered("step", (one.step for one in result.outlier_steps))
            return f"The run {side} stalls in {steps}; capture more steps to see if that recurs."
    return "Capture more steps to settle it."


def _setups(comparison: Comparison, results: tuple[Result, Result]) -> Iterator[Notice]:
    before, after = comparison.before, comparison.after
    stacks = [bool(one.profiler_cost and one.profiler_cost.python_events) for one in results]
    if before.profilers != after.profilers:
        yield Notice(
            "different_profilers",
            "The runs were recorded by different profilers, which slow the host differently and "
            "name its work differently.",
        )
    elif stacks[0] != stacks[1] and all(one.profiler_cost for one in results):
        yield Notice(
            "different_profilers",
            f"Only the run {_SIDES[stacks[1]]} recorded Python stacks, which slow the host.",
        )
    if (before.gpus, before.models) != (after.gpus, after.models) and before.gpus and after.gpus:
        yield Notice(
            "different_gpus",
            "The runs differ in their number or model of GPUs. Times are for one GPU.",
        )
    for side, result in zip(_SIDES, results, strict=True):
        codes = dict.fromkeys(one.code for one in result.warnings)
        if flaws := [_PARTIAL[code] for code in codes if code in _PARTIAL]:
            yield Notice("partial_capture", f"The capture {side} {_text.listing(flaws)}.")


def _likeness(
    comparison: Comparison, results: tuple[Result, Result], pairing: Pairing, coverage: list[float]
) -> Iterator[Notice]:
    if not comparison.phases:
        return
    if pairing.phase_assumed or pairing.sizes_ignored:
        what = "phase" if pairing.phase_assumed else "batch size"
        yield Notice(
            "likeness_assumed", f"One run states no {what}, so its steps were taken to be alike."
        )
    if min(coverage) < _WELL_COVERED:
        before, after = map(_text.percent, coverage)
        yield Notice(
            "few_like_steps",
            f"Only like steps are compared: {before} of those before, and {after} of those after.",
        )
    if comparison.unit == "step" and not all(one.step_profiles for one in results):
        yield Notice(
            "no_names",
            "A result was saved without its steps' kernels and functions. Analyse its traces "
            "again to compare those.",
        )
    elif any(one.redacted for one in results):
        yield Notice("no_names", "Host functions are not compared, since a result is redacted.")
