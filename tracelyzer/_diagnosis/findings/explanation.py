"""Turns a claim into a finding, with the evidence that many kinds of finding share."""

from collections.abc import Collection, Iterable, Iterator

import polars as pl

from tracelyzer import _result, _text
from tracelyzer._diagnosis.advice import advise
from tracelyzer._diagnosis.findings.claims import Claim, totals_by
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.host_code import code_behind, gaps_behind
from tracelyzer._diagnosis.findings.kinds import Detection, FindingKind
from tracelyzer._diagnosis.findings.moments import worst_moment
from tracelyzer._knowledge.thresholds import findings as limits
from tracelyzer._knowledge.thresholds.verdict import MIN_STEPS
from tracelyzer._model.run import NO_STEP

_MAX_LISTED_FUNCTIONS = 8
_MIN_QUOTED_SHARE = 0.02
_MIN_QUOTED_WAIT_SHARE = 0.25
_CODE_SENTENCES = [("stage", "Within", 0.2), ("function", "In", 0), ("operator", "Calling", 0.2)]
"""Each is a column, its sentence's first word, and the share that its top name must have."""


def explain(
    context: FindingContext,
    kind: FindingKind,
    claim: Claim,
    title: str,
    evidence: Iterable[str | None] = (),
    confidence: _result.Confidence = "high",
    *,
    ranks: list[int] | None = None,
    capture: str | None = None,
    quote_code: bool = True,
    facts: Collection[str] = (),
) -> Detection:
    """Return the finding for a claim, with its code, steps, advice and worst moment filled in.

    `facts` choose among the fixes, beside those of the whole run.
    """
    code = code_behind(context, claim.rows).drop_nulls("function")
    category, ranks = kind.category or claim.rows["category"][0], ranks or claim.ranks
    if 0 < context.steps["step"].n_unique() < MIN_STEPS and confidence == "high":
        confidence = "medium"
    if category == "interconnect" and confidence == "high" and context.has_inferred_collectives:
        confidence = "medium"
    core_wait = context.hosts.waits.get(ranks[0])
    sentences = [
        *evidence,
        core_wait.sentence() if core_wait and kind.may_lack_cores else None,
        *(_describe_code(claim, code) if quote_code else ()),
        _describe_waits(context, claim) if category == "cpu" else None,
    ]
    finding = _result.Finding(
        id=kind.id,
        category="imbalance" if category == "work" else category,
        title=title,
        lost_ns=int(claim.ns),
        ranks=ranks,
        steps=_notable_steps(claim),
        confidence="low" if category == "unknown" else confidence,
        evidence=list(filter(None, sentences)),
        functions=[
            _result.Function(_text.trace_name(function), int(ns))
            for function, ns in totals_by(code, "function")[:_MAX_LISTED_FUNCTIONS]
        ],
        fixes=advise(context.run, kind.id, capture, kind.fixes, phases=claim.phases, facts=facts),
        moment=worst_moment(context.run, claim.rows),
        phase_shares={
            phase: round(min(ns / whole, 1), 4)
            for phase, ns in context.by_phase(claim.rows).items()
            if (whole := context.phase_ns.get(phase))
        },
    )
    return Detection(kind, claim, finding)


def describe_gaps(context: FindingContext, claim: Claim) -> str | None:
    """Return a sentence on the launch gaps behind a claim, on its costliest rank."""
    rank = claim.ranks[0]
    gaps = gaps_behind(context, claim.rows.filter(source=rank))
    if not len(gaps):
        return None
    count = int(totals_by(gaps.with_columns(ns="gaps"), "cause")[0][1])
    steps = _text.count(gaps["step"].n_unique(), "step")
    in_steps = "" if NO_STEP in gaps["step"] else f", in {steps}"
    return (
        f"As recorded, it leaves rank {rank}'s GPU idle for "
        f"{_text.duration(float(gaps['ns'].sum()))}, "
        f"over {_text.count(count, 'launch gap')}{in_steps}."
    )


def describe_drain(context: FindingContext, claim: Claim) -> str | None:
    """Return a sentence on the call that emptied the queue before some host code, if one did."""
    gaps = gaps_behind(context, claim.rows)
    for name, ns in totals_by(gaps, "sync_operator")[:1]:
        if ns > limits.MAJORITY_SHARE * float(gaps["ns"].sum()):
            return (
                f"No work is queued meanwhile, since {_text.quote_name(name, 60)} has just waited "
                "for the GPU. The time is spent outside that call, but deferring the call would "
                "overlap some of it with GPU work."
            )
    return None


def describe_outliers(context: FindingContext, claim: Claim) -> str | None:
    """Return a sentence on the outlier steps, if most of a claim lies in them."""
    if claim.share("outlier") < limits.MAJORITY_SHARE:
        return None
    steps = context.steps.filter("outlier").join(claim.rows, ["rank", "step"], "semi")
    if not len(steps):
        return None
    worst = steps.sort("duration_ns").row(-1, named=True)
    return (
        f"It occurs in {_text.count(steps['step'].n_unique(), 'outlier step')}: step "
        f"{worst['step']} took {_text.duration(worst['duration_ns'])}, against the usual "
        f"{_text.duration(worst['usual_ns'])}."
    )


def _notable_steps(claim: Claim) -> list[int]:
    totals = [(step, ns) for step, ns in totals_by(claim.rows, "step") if step != NO_STEP]
    if sum(ns for _, ns in totals) < limits.MIN_IN_STEPS_SHARE * claim.ns:
        return []
    return sorted(step for step, ns in totals if ns >= limits.MIN_NAMED_STEP_SHARE * totals[0][1])


def _describe_code(claim: Claim, code: pl.DataFrame) -> Iterator[str]:
    quoted: set[str] = set()
    for column, opening, min_share in _CODE_SENTENCES:
        totals = totals_by(code, column)[:3]
        top = [(name, ns) for name, ns in totals if ns >= _MIN_QUOTED_SHARE * claim.ns]
        if top and top[0][0] not in quoted and top[0][1] >= min_share * claim.ns:
            quoted.update(name for name, _ in top)
            # Long labels often differ only near their ends.
            are_distinct = len({_text.quote_name(name, 90) for name, _ in top}) == len(top)
            length = 90 if are_distinct else 200
            parts = [
                f"{_text.quote_name(name, length)} ({_text.percent(ns, claim.ns)})"
                for name, ns in top
            ]
            yield f"{opening} {_text.listing(parts)}."


def _describe_waits(context: FindingContext, claim: Claim) -> str | None:
    share = claim.share("waited")
    if share < _MIN_QUOTED_WAIT_SHARE or len(claim.ranks) == len(context.run.ranks):
        return None
    late = _text.ranks(Claim(claim.rows.filter("waited")).ranks)
    return f"{_text.percent(share)} of it is other ranks waiting for {late} in collectives."
