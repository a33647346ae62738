"""Findings that are simply a cause of the ledger. They take what no other finding has claimed."""

from tracelyzer import _text
from tracelyzer._diagnosis.findings import remedies
from tracelyzer._diagnosis.findings.claims import (
    Claim,
    UnclaimedTime,
    cause_has,
    cause_is,
    take_turns,
    totals_by,
)
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.explanation import (
    describe_drain,
    describe_gaps,
    describe_outliers,
    explain,
)
from tracelyzer._diagnosis.findings.kinds import Detections, FindingKind, Support
from tracelyzer._knowledge.causes import CAUSES, LOST_CATEGORIES, category_of
from tracelyzer._knowledge.thresholds.findings import MAJORITY_SHARE
from tracelyzer._result import Confidence

_REMEDIES = {
    "cpu.sync": remedies.no_syncs,
    "memory.kv_swap": remedies.no_copies,
    "imbalance.uneven_work": remedies.even_work,
    "imbalance.pipeline_bubble": remedies.full_pipeline,
}


def kind_of_cause(cause: str) -> FindingKind:
    traits = CAUSES[cause].traits
    return FindingKind(
        cause.partition(".")[2],
        CAUSES[cause].check,
        remedy=remedies.gone if "removable" in traits else _REMEDIES.get(cause),
        support=Support.STATED if "removable" in traits else Support.TYPICAL,
        may_lack_cores={"silent", "vague"} <= traits,
    )


def missing_work(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    return report_causes(context, unclaimed, "unknown.missing_work")


def dispatch(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    if claim := unclaimed.claim(cause_has("launching")):
        title, gaps = "The GPU waits for the host's next launch", describe_gaps(context, claim)
        yield explain(context, kind_of_cause("cpu.dispatch"), claim, title, [gaps])


def other_causes(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    rows = unclaimed.matching(~cause_has("warm_up"), ~cause_is("cpu.launch_call"))
    lost = (cause for cause, _ in totals_by(rows, "cause") if category_of(cause) in LOST_CATEGORIES)
    return report_causes(context, unclaimed, *lost)


def report_causes(context: FindingContext, unclaimed: UnclaimedTime, *causes: str) -> Detections:
    """Yield a finding for each of these causes that has enough unclaimed time."""
    for name in causes:
        if not (claim := unclaimed.claim(cause_is(name))):
            continue
        cause, kind = CAUSES[name], kind_of_cause(name)
        evidence = [
            _describe_cause(context, claim, name),
            describe_gaps(context, claim),
            describe_drain(context, claim) if "unlabelled" in cause.traits else None,
            describe_outliers(context, claim),
        ]
        if not any(evidence):
            evidence = [f"It takes {_text.duration(claim.ns)} over {_text.ranks(claim.ranks)}."]
        title = f"Time goes to {cause.label}"
        is_inferred = name == "cpu.descheduled" and not context.run.samples
        confidence: Confidence = "medium" if "vague" in cause.traits or is_inferred else "high"
        facts = ["taking_turns"] * take_turns(claim.rows.filter(waited=False))
        yield explain(
            context, kind, claim, title, evidence, confidence, capture=cause.capture, facts=facts
        )


def _describe_cause(context: FindingContext, claim: Claim, cause: str) -> str | None:
    """Return a sentence on whatever else the trace shows about this cause."""
    run, metrics = context.run, context.metrics
    if cause == "cpu.slow_scheduler":
        return "The server's metrics show requests in its queue, so it did not lack work."
    if "batch_wait" in CAUSES[cause].traits:
        doubt = (
            "Either the scheduler was slow or there were too few requests; a worker's trace cannot "
            "tell which."
        )
        if run.serving and run.serving.demand() == "lacking":
            doubt = "The server's queue was empty, and at times it had no request at all."
        if any(process.role == "api_server" for process in run.processes):
            return f"{doubt} The API server's work does not explain the waits."
        return doubt
    if cause == "unknown.missing_rank":
        collectives = run.table("collectives")
        on_host = int(collectives["exposed_unexplained_ns"].filter(collectives["on_host"]).sum())
        if on_host > MAJORITY_SHARE * claim.ns:
            share = _text.percent(min(on_host, claim.ns), claim.ns)
            return f"{share} of it is the host waiting in gloo collectives."
    if cause == "cpu.descheduled" and not run.samples:
        return (
            "The trace does not say why the thread left its core, so a short sleep in a system "
            "call that was not traced would look the same. Run tracelyzer watch beside the "
            "profiler to tell them apart."
        )
    if cause == "cpu.blocked":
        thread = metrics.figures[claim.ranks[0]].launch_thread
        if thread and (calls := thread.blocking_calls):
            return f"The thread sleeps longest in {_text.quote_name(calls[0].name)}."
    if len(metrics.server_work.filter(cause=cause)) and not len(context.gaps.filter(cause=cause)):
        return "The workers had no batch while the API server or scheduler process did this."
    return None


FALLBACKS = [dispatch, other_causes]
