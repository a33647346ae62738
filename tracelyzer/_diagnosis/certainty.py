"""Says how far the verdict can be trusted, given the profiler, the phases and the steps."""

from collections.abc import Iterator

from msgspec.structs import replace

from tracelyzer import _result, _text
from tracelyzer._diagnosis.advice import advise
from tracelyzer._diagnosis.evidence import Evidence
from tracelyzer._diagnosis.verdict import LOST_TO
from tracelyzer._knowledge.thresholds import verdict as limits
from tracelyzer._knowledge.thresholds.profiler_cost import MIN_DOUBTFUL_SHARE
from tracelyzer._model.run import Run
from tracelyzer._result import Notice, Unprofiled, Verdict

_MEASURED_FINDINGS = ["starved_host", "cpu_quota"]
"""These rest on the host's own samples, which the profiler's cost does not put in doubt."""


def qualify(verdict: Verdict, evidence: Evidence, unprofiled: Unprofiled, steps: int) -> Verdict:
    """Return the verdict with its confidence, and with what else the run could be said to be."""
    sentences, next_steps = [verdict.summary], verdict.next_steps
    is_open = len(unprofiled.bottlenecks) > 1
    if is_open:
        sentences.insert(0, _open_question(unprofiled))
        next_steps = [_how_to_measure(unprofiled), *next_steps][: limits.MAX_NEXT_STEPS]
    by_phase = _phase_sentence(unprofiled) if evidence.run.is_serving else ""
    is_doubtful = (
        bool(by_phase and not unprofiled.is_weighed)
        or 0 < steps < limits.MIN_STEPS
        or any(job.has_absent_ranks for job in evidence.run.jobs)
        or _is_close(verdict, evidence)
    )
    confidence: _result.Confidence = "medium" if is_doubtful else "high"
    return replace(
        verdict,
        summary=" ".join(filter(None, [*sentences, by_phase])),
        next_steps=next_steps,
        confidence="low" if is_open or verdict.bottleneck == "unknown" else confidence,
    )


def _open_question(unprofiled: Unprofiled) -> str:
    losses = " or ".join(LOST_TO[one] for one in unprofiled.bottlenecks if one != "none")
    question = f"whether most is lost to {losses}"
    if "none" in unprofiled.bottlenecks:
        question = f"whether this run is healthy, or loses time to {losses}"
    return (
        f"The trace cannot settle {question}: the profiler's cost leaves the CPU's share anywhere "
        f"from {_cpu_range(unprofiled)}."
    )


def _is_close(verdict: Verdict, evidence: Evidence) -> bool:
    """Return whether a small error in one category's time would change the verdict."""
    totals = evidence.totals
    nudged = (
        totals | {category: round(factor * totals[category])}
        for category in evidence.lost
        for factor in (1 / limits.MIN_CLEAR_LEAD_RATIO, limits.MIN_CLEAR_LEAD_RATIO)
    )
    return any(evidence.bottleneck_of(one) != verdict.bottleneck for one in nudged)


def _phase_sentence(unprofiled: Unprofiled) -> str:
    """Return each phase's own verdict, unless all have that of the whole."""
    phases = [one for one in unprofiled.phases if one.phase != "unknown"]
    if len(phases) < 2 or {one.bottleneck for one in phases} == {unprofiled.bottlenecks[0]}:
        return ""
    clauses = []
    for one in phases:
        time = sum(one.totals_ns.values()) - one.totals_ns["no_demand"]
        if one.bottleneck == "none":
            clauses.append(f"{one.phase} steps have no bottleneck")
        else:
            share = _text.percent(one.totals_ns[one.bottleneck], time)
            clauses.append(f"{one.phase} steps lose most to {LOST_TO[one.bottleneck]} ({share})")
    largest = max(phases, key=lambda one: one.share)
    share = f"{_text.percent(largest.share)} {largest.phase}"
    if unprofiled.is_weighed:
        mix = f"By its metrics, the server's time is {share}."
    else:
        mix = f"This capture is {share}; go by the phase that your server mostly runs."
    return f"{_text.capitalise('; '.join(clauses))}. {mix}"


def _cpu_range(unprofiled: Unprofiled) -> str:
    shares = map(_text.percent, (unprofiled.cpu_share_low, unprofiled.cpu_share_high))
    return " to ".join(dict.fromkeys(shares))


def _how_to_measure(unprofiled: Unprofiled) -> str:
    """Name the measurement that settles most, which is of the phase whose time is least sure."""
    if not unprofiled.phases:
        return "Mark the steps, time one without the profiler, and give that with --unprofiled."

    def doubt(phase: _result.UnprofiledPhase) -> float:
        return phase.share * (phase.step_high_ns - phase.step_low_ns) / max(phase.step_ns, 1)

    phase = max(unprofiled.phases, key=doubt).phase
    flag = "TIME" if phase == "unknown" else f"{phase}=TIME"
    steps = f"{phase} step".removeprefix("unknown ")
    return f"Time the mean {steps} without the profiler, and give it as --unprofiled {flag}."


def lower_confidence(
    findings: list[_result.Finding], unprofiled: Unprofiled
) -> list[_result.Finding]:
    """Make findings on host code less sure, if the profiler may have caused much of their loss."""
    cpu_share = unprofiled.totals_ns["cpu"] / max(unprofiled.basis_ns, 1)
    is_open = len(unprofiled.bottlenecks) > 1
    if not is_open and unprofiled.cpu_share_low >= (1 - MIN_DOUBTFUL_SHARE) * cpu_share:
        return findings
    return [
        replace(one, confidence="medium")
        if one.category == "cpu" and one.confidence == "high" and one.id not in _MEASURED_FINDINGS
        else one
        for one in findings
    ]


def profiler_warnings(
    run: Run, unprofiled: Unprofiled, recorded_cpu_share: float
) -> Iterator[Notice]:
    """Say that the figures rest on an estimate, where that took a notable part out."""
    is_estimated = not unprofiled.phases or any(
        one.basis == "estimated" for one in unprofiled.phases
    )
    is_notable = recorded_cpu_share >= limits.HEALTHY_LOSS_SHARE
    if not (unprofiled.is_corrected and is_estimated and is_notable):
        return
    of_all = " of all phases" * (len(unprofiled.phases) > 1)
    estimate = (
        f"Its cost was estimated and taken out: the CPU's share{of_all} is "
        f"{_cpu_range(unprofiled)} without it, and {_text.percent(recorded_cpu_share)} as "
        "recorded."
    )
    measure = "" if len(unprofiled.bottlenecks) > 1 else f" {_how_to_measure(unprofiled)}"
    if any(rank.python_events for rank in run.ranks):
        yield Notice(
            "stack_tracing",
            f"The profiler recorded Python stacks, which slows the host. {estimate}{measure} It "
            f"costs less with {advise(run, 'stack_tracing')[0]}.",
        )
    else:
        yield Notice("profiler_cost", f"The profiler slows the host. {estimate}{measure}")


def step_warnings(run: Run, in_steps_share: float) -> Iterator[Notice]:
    if any(rank.steps_may_be_layers for rank in run.ranks):
        yield Notice(
            "uncertain_steps",
            "The trace marks no steps, and what repeats in it may be layers or parts of a step. "
            "Mark each step, as with an NVTX range or a record_function named `step 1`, `step 2` "
            "and so on.",
        )
    elif 0 < in_steps_share < limits.MIN_STEP_COVERAGE_SHARE:
        yield Notice(
            "uncertain_steps",
            f"Steps cover only {_text.percent(in_steps_share)} of the GPU time analysed, so their "
            "times say little about the rest.",
        )
