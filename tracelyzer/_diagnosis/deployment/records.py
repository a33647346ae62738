"""States the deployment's ledger, and the verdicts that its range and its phases would get."""

import polars as pl

from tracelyzer import _result
from tracelyzer._diagnosis.deployment import Deployment
from tracelyzer._diagnosis.deployment.step_times import StepTimes
from tracelyzer._diagnosis.evidence import Evidence
from tracelyzer._diagnosis.verdict import phase_summary
from tracelyzer._metrics.causes import by_category, sum_by_cause
from tracelyzer._model.run import Run


def unprofiled_record(deployment: Deployment, evidence: Evidence) -> _result.Unprofiled:
    totals, extremes = evidence.totals, _extreme_totals(deployment, evidence)
    low, high = (round(one["cpu"] / max(_basis_ns(one), 1), 4) for one in extremes)
    verdicts = [evidence.bottleneck_of(one) for one in (totals, *extremes)]
    return _result.Unprofiled(
        basis="measured" if deployment.is_measured else "estimated",
        is_corrected=deployment.is_corrected,
        is_weighed=bool(deployment.weights),
        basis_ns=evidence.basis_ns,
        totals_ns=totals,
        causes_ns=evidence.causes,
        cpu_share_low=low,
        cpu_share_high=high,
        bottlenecks=list(dict.fromkeys(verdicts)),
        phases=_phases(deployment, evidence),
    )


def _extreme_totals(deployment: Deployment, evidence: Evidence) -> list[dict[str, int]]:
    """Return the totals if the profiler cost the most that it may have, and then the least.

    Whatever more or less it cost, the GPUs spent waiting for their hosts.
    """
    totals, (left, most_left, least_left) = evidence.totals, deployment.time_left
    return [
        totals | {"cpu": max(totals["cpu"] + round(evidence.basis_ns * (share / left - 1)), 0)}
        for share in (least_left, most_left)
    ]


def _phases(deployment: Deployment, evidence: Evidence) -> list[_result.UnprofiledPhase]:
    metrics, records = deployment.metrics, []
    ledger = metrics.ledger.filter(pl.col("category") != "no_demand")
    phase_of = metrics.steps.select("rank", "step", "phase")
    time = dict(ledger.join(phase_of, ["rank", "step"]).group_by("phase").agg(pl.sum("ns")).rows())
    step_times = StepTimes(metrics)
    for phase, times in deployment.phases.items():
        rows = step_times.rows_of(metrics.ledger, [phase])
        totals = by_category(sum_by_cause(rows))
        records.append(
            _result.UnprofiledPhase(
                phase=phase,
                basis="measured" if times.is_measured else "estimated",
                step_ns=round(times.mean_ns),
                step_low_ns=round(min(times.low_ns, times.mean_ns)),
                step_high_ns=round(max(times.high_ns, times.mean_ns)),
                median_ns=round(times.median_ns),
                share=round(time.get(phase, 0) / evidence.basis_ns, 4),
                totals_ns=totals,
                bottleneck=evidence.bottleneck_of(totals),
                summary=phase_summary(evidence, phase, rows, deployment.is_corrected),
            )
        )
    return records


def profiler_cost_record(
    recorded: Run, deployment: Deployment, unprofiled: _result.Unprofiled, evidence: Evidence
) -> _result.ProfilerCost | None:
    """Return the least and the most GPU time that the profiler cost, or None if it cost nothing."""
    if not any(rank.profiler_ns for rank in recorded.ranks):
        return None
    ledger, (_, most_left, least_left) = recorded.table("rank_ledger"), deployment.time_left
    recorded_ns = float(ledger.filter(pl.col("category") != "no_demand")["total_ns"].sum())
    return _result.ProfilerCost(
        python_events=sum(rank.python_events for rank in recorded.ranks),
        low_ns=round(recorded_ns * (1 - most_left)),
        high_ns=round(recorded_ns * (1 - least_left)),
        cpu_share_low=unprofiled.cpu_share_low,
        cpu_share_high=unprofiled.cpu_share_high,
        bottleneck_at_low=evidence.bottleneck_of(_extreme_totals(deployment, evidence)[0]),
        has_shapes=any(one.has_shapes for one in recorded.processes),
    )


def _basis_ns(totals: dict[str, int]) -> int:
    return sum(totals.values()) - totals["no_demand"]
