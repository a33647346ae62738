"""The scenarios that are tried on every run, and those that stand for the findings' fixes."""

import polars as pl
from msgspec.structs import replace

from tracelyzer._diagnosis.evidence import Evidence
from tracelyzer._diagnosis.findings import remedies
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.kinds import Detection, Scenario
from tracelyzer._knowledge.causes import causes_in, codes_with
from tracelyzer._replay.changes import Change, overlap_with_kernels, scale_causes, use_graphs

NO_HOST = scale_causes(causes_in("cpu"), 0)


def standard_scenarios(
    context: FindingContext, evidence: Evidence, fixes: list[tuple[Detection, Scenario]]
) -> dict[str, Scenario]:
    """Return the scenarios of the report's what-if table, by their ids."""

    def remove(category: str, description: str, absent_wait_factor: float = 1) -> Scenario:
        change = scale_causes(causes_in(category), 0)
        return Scenario(description, change, absent_wait_factor, category=category)

    def halve(category: str, description: str) -> Scenario:
        change = scale_causes(causes_in(category), 0.5)
        return Scenario(description, change, 0.5, category=category)

    # A slow GPU's extra time can vanish, but a busy rank's extra work has to go somewhere.
    is_uneven = any(one.kind.remedy is remedies.even_work for one, _ in fixes)
    of_imbalance = (fix.change for one, fix in fixes if one.finding.category == "imbalance")
    balanced = (sum(of_imbalance, Change()) if is_uneven else remedies.NO_EXCESS_WORK) + (
        remedies.FULL_PIPELINE if "imbalance.pipeline_bubble" in evidence.causes else Change()
    )
    no_memory = scale_causes(causes_in("memory"), 0) + remedies.NO_LARGE_COPIES
    hidden_copies = overlap_with_kernels(dict.fromkeys(codes_with("host_copy"), 1))
    has_graphs = any(one.graph_share for one in context.metrics.figures.values())
    scenarios = {
        "cpu": Scenario("no CPU time on any host", NO_HOST, 0, category="cpu"),
        "memory": Scenario("no copies or allocation", no_memory, 0, category="memory"),
        "interconnect": remove("interconnect", "no time on the interconnect", 0),
        "imbalance": Scenario("no imbalance between ranks", balanced, 0),
        "overhead": remove("overhead", "no overhead"),
        "unknown": remove("unknown", "no unexplained time"),
        "cuda_graphs": Scenario("whole steps in " * has_graphs + "CUDA graphs", use_graphs()),
        "host_2x": halve("cpu", "hosts twice as fast"),
    }
    for late in evidence.stragglers[:1]:
        own = [*remedies.OWN_HOST_WORK, *causes_in("work", "memory")]
        scenarios["straggler"] = remedies.like_peers([late.rank], own, context.host_speeds)
    return scenarios | {
        "link_2x": halve("interconnect", "links twice as fast"),
        "copies_hidden": Scenario("copies hidden behind kernels", hidden_copies, category="memory"),
        "kernels_2x": Scenario("kernels twice as fast", scale_causes(causes_in("work"), 0.5), 0.5),
    }


def fix_scenario(context: FindingContext, detection: Detection) -> Scenario | None:
    """Return what a finding's fix does, or None if the cause, and so the fix, is unknown."""
    if detection.finding.category == "unknown":
        return None
    if detection.kind.remedy:
        return detection.kind.remedy(context, detection)
    return replace(remedies.gone(context, detection), is_ceiling=True)


def all_fixes_scenario(
    context: FindingContext, fixes: list[tuple[Detection, Scenario]]
) -> Scenario:
    """Combine some fixes. Claims on one cause add up, so those that are removed are one change."""
    removed = [one for one, _ in fixes if one.kind.remedy in (None, remedies.gone)]
    others = [fix for one, fix in fixes if one.kind.remedy not in (None, remedies.gone)]
    start = Change()
    if removed:
        start = remedies.remove_loss(context, pl.concat(one.claim.rows for one in removed))
    change = sum((fix.change for fix in others), start)
    best_case = sum((fix.best_case or fix.change for fix in others), start)
    return Scenario(
        "all findings fixed together",
        change,
        best_case=best_case if best_case != change else None,
        is_halfway=any(fix.is_halfway for fix in others),
    )
