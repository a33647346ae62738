"""Chooses what a summary tells the reader to do: findings and advice, the largest gain first."""

from itertools import chain
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from tracelyzer import _text
from tracelyzer._knowledge.thresholds.work import MIN_ADVISED_SPEEDUP
from tracelyzer._report import gains, phrases
from tracelyzer._result import Finding, Observation, Result

_MAX_FINDINGS, _MAX_ADVICE = 3, 2
_MIN_PHASE_SHARE = 0.01


class Action(Struct, frozen=True):
    """A finding or a piece of advice, with its figures for the whole run or for one phase."""

    subject: Finding | Observation
    anchor: str
    """The id of its evidence in the report."""
    cost: str | None
    """A finding's share of GPU time, or its length."""
    speedup: float | None
    gain: str | None
    """A sentence on the gain."""
    fix: str | None = None

    @property
    def finding(self) -> Finding | None:
        return self.subject if isinstance(self.subject, Finding) else None

    @property
    def category(self) -> str:
        return self.finding.category if self.finding else "work"


def first_actions(
    result: Result, phase: str | None = None, max_findings: int = _MAX_FINDINGS
) -> list[Action]:
    """Return the first findings, with the best advice on useful work ranked among them.

    Advice that would only be the last of a full list is left out.
    Each has the first of its fixes that no earlier one has given, if there is such a one.
    """
    ranked = findings(result, phase)[:max_findings]
    worthwhile = [
        one for one in _advice(result, phase) if (one.speedup or 1) >= MIN_ADVISED_SPEEDUP
    ]
    worthwhile.sort(key=lambda one: -(one.speedup or 1))
    for action in worthwhile[: min(_MAX_ADVICE, max_findings)]:
        lesser = (n for n, one in enumerate(ranked) if (one.speedup or inf) < (action.speedup or 1))
        place = next(lesser, len(ranked))
        if place < max_findings - 1 or len(ranked) < max_findings or not place:
            ranked.insert(place, action)
    actions: list[Action] = []
    for action in ranked:
        fixes = [fix for fix in action.subject.fixes if not _is_for_another_phase(fix, phase)]
        new = (fix for fix in fixes if fix not in [one.fix for one in actions])
        actions.append(replace(action, fix=next(chain(new, fixes), None)))
    return actions


def for_other_phases(result: Result, listed: list[Action]) -> list[tuple[str, Action]]:
    """Return the first action for each phase in which no listed finding loses any time."""
    covered = {phase for one in listed if one.finding for phase in phase_costs(one.finding)}
    anchors = {one.anchor for one in listed}
    return [
        (one.phase, action)
        for one in phrases.phase_choices(result)
        if one.phase not in covered and one.bottleneck != "none"
        for action in first_actions(result, one.phase)[:1]
        if action.anchor not in anchors
    ]


def _is_for_another_phase(fix: str, phase: str | None) -> bool:
    """A finding's fixes suit the phase in which it costs most, and they name that phase."""
    other = {"prefill": "decode", "decode": "prefill"}.get(phase or "")
    return bool(other and phase and other in fix and phase not in fix)


def findings(result: Result, phase: str | None = None) -> list[Action]:
    """Return every finding or, for a phase, those that cost it something."""
    numbered = [(one, f"finding-{number}") for number, one in enumerate(result.findings, 1)]
    if phase is None:
        return [_action(one, anchor, phrases.cost(result, one), None) for one, anchor in numbered]
    found = [
        _action(one, anchor, cost, phase)
        for one, anchor in numbered
        if (cost := phase_costs(one).get(phase))
    ]
    return sorted(found, key=lambda one: -(one.speedup or 1))


def with_gains(result: Result) -> list[Action]:
    """Return every finding and piece of advice that has a gain, the largest first."""
    found = (one for one in (*findings(result), *_advice(result, None)) if one.speedup)
    return sorted(found, key=lambda one: -(one.speedup or 1))


def _advice(result: Result, phase: str | None) -> list[Action]:
    numbered = enumerate(result.observations, 1)
    return [_action(one, f"observation-{number}", None, phase) for number, one in numbered]


def phase_costs(finding: Finding) -> dict[str, str]:
    """Return a finding's share of each phase that it costs something."""
    shares = finding.phase_shares.items()
    return {phase: _text.percent(share) for phase, share in shares if share >= _MIN_PHASE_SHARE}


def gains_now(advice: Observation) -> bool:
    return bool(advice.gain and advice.gain.speedup >= MIN_ADVISED_SPEEDUP)


def _action(
    subject: Finding | Observation, anchor: str, cost: str | None, phase: str | None
) -> Action:
    gain = subject.gain
    if gain and phase is None:
        return Action(subject, anchor, cost, gain.speedup, gains.sentence(gain))
    if gain and phase in gain.phase_speedups:
        sentence = gains.phase_sentence(gain, phase)
        return Action(subject, anchor, cost, gain.phase_speedups[phase], sentence)
    return Action(subject, anchor, cost, None, None)
