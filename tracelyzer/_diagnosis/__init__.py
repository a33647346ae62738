"""Turns an analysed run into the result: its verdict, findings, gains and warnings."""

from collections.abc import Sequence

from msgspec.structs import replace

from tracelyzer import _result, _text
from tracelyzer._diagnosis.advice import advise
from tracelyzer._diagnosis.blind_spots import with_blind_spots
from tracelyzer._diagnosis.certainty import (
    lower_confidence,
    profiler_warnings,
    qualify,
    step_warnings,
)
from tracelyzer._diagnosis.checks import run_checks
from tracelyzer._diagnosis.completeness import is_too_damaged, longest_window_ns, why_incomplete
from tracelyzer._diagnosis.deployment import find_deployment
from tracelyzer._diagnosis.deployment.records import profiler_cost_record, unprofiled_record
from tracelyzer._diagnosis.document import empty_result, with_measurements
from tracelyzer._diagnosis.edges import as_only_startup, describe_edges
from tracelyzer._diagnosis.evidence import Evidence, gather_evidence
from tracelyzer._diagnosis.findings import detect_findings
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.host_code import code_behind_cpu_loss, host_functions
from tracelyzer._diagnosis.findings.kinds import Detection
from tracelyzer._diagnosis.first_fix import with_first_fix
from tracelyzer._diagnosis.gains import Gains, predict
from tracelyzer._diagnosis.hang import with_hang
from tracelyzer._diagnosis.hosts.joining import JoinedSamples, join_samples
from tracelyzer._diagnosis.observations import find_observations
from tracelyzer._diagnosis.stall import worst_stall
from tracelyzer._diagnosis.timeline import build_timeline
from tracelyzer._diagnosis.verdict import decide
from tracelyzer._diagnosis.warnings import find_warnings, gravest_first
from tracelyzer._diagnosis.work_advice import propose, with_gains
from tracelyzer._errors import TraceError
from tracelyzer._metrics import steps
from tracelyzer._metrics.causes import basis_ns, sum_by_cause
from tracelyzer._metrics.comparable_steps import comparable_steps
from tracelyzer._metrics.hang import find_hang
from tracelyzer._metrics.run_metrics import RunMetrics
from tracelyzer._metrics.step_profiles import step_profiles
from tracelyzer._metrics.work.memory import memory_record
from tracelyzer._metrics.work.training import group_communication, training_record
from tracelyzer._metrics.work.views import work_record
from tracelyzer._model.run import Run
from tracelyzer._options import StepTime
from tracelyzer._result.top_names import top_names


def conclude(name: str, run: Run, unprofiled_steps: Sequence[StepTime] = ()) -> _result.Result:
    """Return the result. Its ledgers are the recording's, and its conclusions the deployment's."""
    causes = sum_by_cause(run.table("rank_ledger"), "total_ns")
    if not causes and (selection := run.selection.description):
        raise TraceError(f"{name}: nothing is selected by {selection}; {_describe_extent(run)}")
    recorded, hosts = RunMetrics(run), join_samples(run)
    if run.has_gpus and basis_ns(causes):
        result = _conclude_gpu_time(name, recorded, hosts, unprofiled_steps)
    elif unprofiled_steps:
        raise TraceError(f"{name}: --unprofiled needs steps on a GPU, and none were found")
    else:
        evidence = gather_evidence(recorded, recorded, hosts, [])
        result = _as_result(name, decide(evidence), recorded, evidence)
    result = with_blind_spots(result)
    hang = None if is_too_damaged(run) else find_hang(run)
    if hang:
        result = with_hang(result, run, hang)
    elif run.is_only_startup and not why_incomplete(run):
        result = as_only_startup(result, advise(run, "warm_up"))
    culprits = result.verdict.culprit_ranks
    stall = worst_stall(run, culprits) if run.has_gpus else None
    timeline = build_timeline(run, culprits, result.findings, stall, recorded.steps, hosts)
    return replace(
        result,
        warnings=gravest_first(result.warnings),
        worst_stall=None if hang else stall,
        timeline=timeline,
    )


def _conclude_gpu_time(
    name: str, recorded: RunMetrics, hosts: JoinedSamples, unprofiled_steps: Sequence[StepTime]
) -> _result.Result:
    run, deployment = recorded.run, find_deployment(name, recorded, unprofiled_steps)
    context = FindingContext(deployment.metrics.run, deployment.metrics, hosts)
    detections = detect_findings(context)
    evidence = gather_evidence(deployment.metrics, recorded, hosts, detections)
    verdict = decide(evidence, deployment.premise)
    unprofiled, gains = unprofiled_record(deployment, evidence), Gains()
    if not why_incomplete(run) and not run.is_only_startup:
        advice = propose(recorded)
        work_fixes = {one.observation.id: one.fix for one in advice}
        gains = predict(context, deployment, detections, work_fixes, evidence, verdict.bottleneck)
        evidence = replace(
            evidence,
            findings=lower_confidence(gains.findings or evidence.findings, unprofiled),
            work_advice=with_gains(advice, gains.of_work),
        )
        verdict = with_first_fix(decide(evidence, deployment.premise), evidence, detections, gains)
        verdict = qualify(verdict, evidence, unprofiled, recorded.steps["step"].n_unique())
    result = _as_result(name, verdict, recorded, evidence)
    in_steps_ns = sum(step.duration_ns for step in result.steps)
    doubts = [
        *step_warnings(run, in_steps_ns / result.basis_ns),
        *deployment.warnings,
        *profiler_warnings(run, unprofiled, result.totals_ns["cpu"] / result.basis_ns),
    ]
    return replace(
        _with_checks_and_profiles(result, FindingContext(run, recorded, hosts), detections),
        warnings=[*result.warnings, *doubts],
        profiler_cost=profiler_cost_record(run, deployment, unprofiled, evidence),
        unprofiled=unprofiled,
        warm_up=steps.warm_up(run, recorded.ledger),
        excluded=describe_edges(run),
        what_if=gains.what_if,
        replay=gains.replay,
        amdahl=gains.amdahl,
    )


def _as_result(
    name: str, verdict: _result.Verdict, recorded: RunMetrics, evidence: Evidence
) -> _result.Result:
    return replace(
        with_measurements(empty_result(name, verdict), recorded, evidence),
        findings=evidence.findings,
        observations=find_observations(evidence, verdict, recorded.steps),
        warnings=find_warnings(evidence, verdict, recorded.steps["step"].n_unique()),
    )


def _with_checks_and_profiles(
    result: _result.Result, context: FindingContext, detections: list[Detection]
) -> _result.Result:
    """Add the parts of the result that only a run with GPU time has."""
    run, metrics, code = context.run, context.metrics, code_behind_cpu_loss(context)
    failures = [(one.kind.check, one.kind.id) for one in detections]
    like_steps = comparable_steps(result.steps, result.jobs)
    named_code = code.rename({"function": "name"})
    return replace(
        result,
        checks=run_checks(metrics, context.hosts, result, failures),
        host_functions=host_functions(code, metrics.steps),
        top_kernels=top_names(metrics.kernels.select("name", "count", time="ns")),
        step_profiles=step_profiles(like_steps, metrics, named_code),
        work=work_record(run, metrics.work.by_code, metrics.steps),
        training=training_record(run, metrics.steps, metrics.work.by_step),
        process_groups=group_communication(run),
        memory=memory_record(run),
    )


def _describe_extent(run: Run) -> str:
    """Return a clause that says what there is to select."""
    if not run.has_gpus and run.selection.by_step:
        return "steps are counted on the GPU, and the run has no GPU work"
    found, window = run.table("steps"), longest_window_ns(run)
    parts = [
        f"{_text.number_ranges('step', own['step'])} ({own['phase'][0]})"
        for own in found.partition_by("phase")
    ]
    return f"the run lasts {_text.duration(window)} and has {_text.listing(parts) or 'no steps'}"
