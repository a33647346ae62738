"""Completes the verdict with what the findings and their gains say to do first."""

from msgspec.structs import replace

from tracelyzer import _result, _text
from tracelyzer._diagnosis.evidence import Evidence
from tracelyzer._diagnosis.findings.kinds import Detection, FindingKind
from tracelyzer._diagnosis.gains import Gains
from tracelyzer._knowledge.thresholds.findings import MIN_SUMMARY_FUNCTION_SHARE
from tracelyzer._knowledge.thresholds.verdict import MAX_NEXT_STEPS


def with_first_fix(
    verdict: _result.Verdict, evidence: Evidence, detections: list[Detection], gains: Gains
) -> _result.Verdict:
    kinds = {one.kind.id: one.kind for one in detections}
    first = (_name_cause(evidence, one, kinds[one.id]) for one in evidence.findings[:1])
    sentences = [verdict.summary, *filter(None, first)]
    steps = list(verdict.next_steps)
    for together in (one for one in gains.what_if if one.id == "smallest_set"):
        advice = f"No fix gains alone, but the run is {together.speedup:.2f} times as fast"
        steps.insert(0, f"{advice} with {together.change}.")
    if verdict.bottleneck == "none":
        sentences += [f"But {_lower(one.title)}." for one in evidence.work_advice[:1]]
        steps += [fix for one in evidence.work_advice for fix in one.fixes[:1]]
    return replace(verdict, summary=" ".join(sentences), next_steps=steps[:MAX_NEXT_STEPS])


def _name_cause(evidence: Evidence, first: _result.Finding, kind: FindingKind) -> str | None:
    """Name the cause if the largest category would mislead, or else the function behind it."""
    if kind.leads_summary:
        return f"The cause: {_lower(first.title)}."
    if first.category != "cpu" or not first.functions:
        return None
    function = first.functions[0]
    name = _text.quote_name(function.name, 90)
    # A slow or interrupted host is late in whatever it runs, and an operator is only launched.
    is_at_fault = name in first.title or not (kind.may_lack_cores or "::" in name)
    if is_at_fault and function.lost_ns >= MIN_SUMMARY_FUNCTION_SHARE * first.lost_ns:
        return f"{evidence.percent(function.lost_ns)} of GPU time is lost in {name}."
    return None


def _lower(title: str) -> str:
    return title[0].lower() + title[1:]
