"""Says which of the standard checks the run passed, which it failed, and which cannot be made."""

from collections.abc import Sequence

from tracelyzer import _result
from tracelyzer._diagnosis.advice import how_to_capture
from tracelyzer._diagnosis.completeness import hidden_ns, ranked_processes, why_incomplete
from tracelyzer._diagnosis.hosts.joining import JoinedSamples
from tracelyzer._knowledge.advice import CHECKS
from tracelyzer._knowledge.thresholds.verdict import MAX_OPS_WITHOUT_LAUNCH_SHARE, MIN_STEPS
from tracelyzer._metrics.run_metrics import RunMetrics

_WHY_UNANSWERED = {
    "launches": "Many launches or their GPU work are missing.",
    "steps": f"There are fewer than {MIN_STEPS} steps to compare.",
    "host": "The trace does not name the host's work.",
    "threads": "Context switches and OS calls were not recorded.",
    "ranks": "Not all ranks are in the input.",
    "scheduler": (
        "The scheduler's Python stacks are in no trace; see the engine's preemption count."
    ),
    "graph_nodes": "Graphs were recorded whole.",
    "known_kernels": "Some kernels that count as work may be collectives.",
    "shapes": "The trace has no GPU metrics or shapes that would tell.",
}


def run_checks(
    metrics: RunMetrics,
    hosts: JoinedSamples,
    result: _result.Result,
    failures: Sequence[tuple[str | None, str]],
) -> list[_result.Check]:
    """Return the outcome of each check that applies to the run.

    `failures` has, for each finding from the costliest down, the check that it fails and its id.
    """
    facts, is_incomplete = _facts(metrics, hosts, result), why_incomplete(metrics.run)
    results = []
    for name, check in CHECKS.items():
        findings = list(dict.fromkeys(finding for failed, finding in failures if failed == name))
        unmet = [need for need in check.get("needs", []) if not facts[need]]
        if findings:
            results.append(_result.Check(name, check["question"], "failed", findings, None))
        elif not facts[check.get("applies", "always")]:
            continue
        elif unmet or is_incomplete:
            need = "launches" if is_incomplete else unmet[0]
            note = f"{_WHY_UNANSWERED[need]} {how_to_capture(metrics.run, need)}".strip()
            results.append(_result.Check(name, check["question"], "unanswered", [], note))
        else:
            results.append(_result.Check(name, check["question"], "passed", [], None))
    return results


def _facts(metrics: RunMetrics, hosts: JoinedSamples, result: _result.Result) -> dict[str, bool]:
    """Return whether each condition holds that checks.toml names in `applies` or `needs`."""
    run, gpus = metrics.run, metrics.figures.values()
    processes = ranked_processes(run)
    has_absent_ranks = any(job.has_absent_ranks for job in run.jobs)
    unlaunched, ops = sum(p.ops_without_launch for p in processes), sum(r.ops for r in run.ranks)
    schedulers = run.table("signs").filter(sign="scheduler")["process"]
    threads = [gpu.launch_thread for gpu in gpus]
    return {
        "always": True,
        "graphs": any(gpu.graph_share for gpu in gpus),
        "serving": run.is_serving,
        "several": len(gpus) > 1 or has_absent_ranks or result.suspected_collective_ns > 0,
        "launches": unlaunched <= MAX_OPS_WITHOUT_LAUNCH_SHARE * ops,
        "steps": metrics.steps["step"].n_unique() >= MIN_STEPS,
        "host": all(one.has_host_spans for one in processes),
        "threads": all(one and one.off_core_ns is not None for one in threads)
        or all(rank.rank in hosts.waits for rank in run.ranks if not rank.unused),
        "ranks": not has_absent_ranks,
        "scheduler": any(run.processes[process].has_stacks for process in schedulers),
        "graph_nodes": not hidden_ns(run),
        "known_kernels": not result.suspected_collective_ns,
        "shapes": result.verdict.limit_basis in ("measured", "roofline"),
    }
