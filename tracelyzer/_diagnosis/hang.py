"""Words a hang, which comes before all else that can be said of a run."""

from msgspec.structs import replace

from tracelyzer import _result, _text
from tracelyzer._diagnosis.advice import advise
from tracelyzer._knowledge.causes import CAUSES, causes_with
from tracelyzer._metrics.hang import Absence, Hang
from tracelyzer._model.run import Run

_MAX_DESCRIBED_RANKS = 4
_UNLABELLED = causes_with("unlabelled")


def with_hang(result: _result.Result, run: Run, hang: Hang) -> _result.Result:
    """Return the result with the hang as its verdict, its first finding and a failed check.

    The wait is often beyond the window or unexplained in the ledger, so the finding takes the place
    of those on unknown time, and no gain is predicted for a run that did not finish.
    """
    ranks, duration = [one.rank for one in hang.absences], hang.end_ns - hang.start_ns
    waited = (
        f"{_text.capitalise(_text.ranks(hang.waiting_ranks))} waited for {_text.duration(duration)}"
    )
    category: _result.Bottleneck
    if ranks:
        category = "imbalance" if hang.absences[0].gpu_was_busy else "cpu"
        title = f"{_text.capitalise(_text.ranks(ranks))} never reached a collective"
        waited += ", and the collective never completed."
        doing = [_describe(one) for one in hang.absences[:_MAX_DESCRIBED_RANKS]]
    else:
        category, title = "unknown", "Work on the GPU never finished"
        waited += ", and the GPU recorded nothing more."
        doing = ["No trace in the input shows what held it up."]
    unexplained_ns = min(result.totals_ns["unknown"], duration * len(hang.waiting_ranks))
    finding = _result.Finding(
        id="hang",
        category=category,
        title=title,
        lost_ns=unexplained_ns,
        ranks=ranks or hang.waiting_ranks,
        steps=[],
        confidence="high" if ranks else "medium",
        evidence=[waited, *doing],
        functions=[],
        fixes=advise(run, "hang" if ranks else "unexplained_hang"),
        moment=None,
    )
    summary = f"{title}, so the run hangs. {doing[0]} {waited}"
    if 2 * unexplained_ns < duration:
        summary += " The shares of GPU time leave the hang out."
    others = [replace(one, gain=None) for one in result.findings if one.category != "unknown"]
    check = _result.Check(
        "hang", "Does every rank reach every collective?", "failed", ["hang"], None
    )
    return replace(
        result,
        hang=_result.Hang(ranks, hang.waiting_ranks, duration),
        verdict=replace(
            result.verdict,
            bottleneck=category,
            culprit_ranks=ranks,
            limit="unknown",
            limit_basis=None,
            limit_evidence=None,
            summary=summary,
            next_steps=finding.fixes,
            confidence="high" if ranks else "low",
        ),
        findings=[finding, *others],
        checks=[check, *result.checks],
        observations=[],
        what_if=[],
        replay=None,
        amdahl=None,
    )


def _describe(absence: Absence) -> str:
    subject = f"Rank {absence.rank}"
    if absence.gpu_was_busy:
        return f"{subject} was running other work on its GPU."
    if not absence.code:
        return f"{subject} spent the time in {CAUSES[absence.cause].label}."
    known = "" if absence.cause in _UNLABELLED else f" ({CAUSES[absence.cause].label})"
    return f"{subject} was stuck in {_text.quote_name(absence.code, 90)}{known}."
