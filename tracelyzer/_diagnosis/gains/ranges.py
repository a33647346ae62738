"""Gives a scenario's speed-up, with a range for all that the trace and the fix leave open."""

from functools import cache
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct

from tracelyzer import _result
from tracelyzer._diagnosis.findings.kinds import Scenario
from tracelyzer._diagnosis.gains.outcomes import UNCHANGED, ReplayOutcomes
from tracelyzer._knowledge.causes import CODE
from tracelyzer._knowledge.thresholds.gains import MIN_EXPLAINED_RATIO, MODEL_ERROR_SHARE
from tracelyzer._replay.changes import AS_RECORDED, Change, scale_causes, without_waits
from tracelyzer._replay.graph_builder import Role

NO_GUESSES = without_waits(Role.GUESSED_STREAM_WAIT)

# Each of these completes "the gain depends on ...".
_FIX = "how fully the fix works"
_GUESSES = "waits between streams that are guessed"
_OVERLAP = "how well kernels would overlap"
_ABSENT_RANKS = "the ranks that are missing"
_PROFILER = "the profiler's true cost"
_MODEL_ERROR = "the replay's own error"


class _Case(NamedTuple):
    change: Change
    baseline: Change
    reason: str


class Speedups(NamedTuple):
    likeliest: float
    low: float
    high: float


class Uncertainty(Struct, frozen=True):
    """What the trace leaves open, each of which widens the range of a gain."""

    profiler_costs: tuple[Change, ...]
    """The changes that remove the least and the most that the profiler may have cost."""
    ranks_absent: bool
    streams_guessed: bool
    starts_unexplained: bool
    """Whether launched work often waited for no known reason, which no fix is sure to end."""

    def changes(self, scenario: Scenario, as_recorded: bool = False) -> list[Change]:
        """Return what must be replayed for `speedups`."""
        cases = self._cases(scenario, as_recorded)
        return [one for case in cases for one in (case.change, case.baseline)]

    def speedups(
        self, scenario: Scenario, outcomes: ReplayOutcomes, as_recorded: bool = False
    ) -> Speedups:
        cases = self._cases(scenario, as_recorded)
        found = [outcomes.speedup(case.change, case.baseline) for case in cases]
        at_best = [outcomes.speedup_at_best(case.change, case.baseline) for case in cases]
        likeliest = 2 / (1 / found[0] + 1 / found[1]) if scenario.is_halfway else found[0]
        low = 1.0 if self.ranks_absent else min(found)
        return Speedups(round(likeliest, 3), low, max(found + at_best))

    def reasons(self, scenario: Scenario, outcomes: ReplayOutcomes) -> list[str]:
        """Return what the low end of the range and its high end depend on."""
        likeliest, *others = self._cases(scenario, as_recorded=False)
        ends = [(outcomes.speedup(one.change, one.baseline), one.reason) for one in others]
        ends.append((outcomes.speedup_at_best(likeliest.change), _OVERLAP))
        ends += [(1.0, _ABSENT_RANKS)] * (self.ranks_absent and not scenario.is_ceiling)
        middle = outcomes.speedup(likeliest.change)
        lower = [one for one in ends if one[0] * MIN_EXPLAINED_RATIO < middle]
        higher = [one for one in ends if one[0] > middle * MIN_EXPLAINED_RATIO]
        extremes = [*sorted(lower)[: not scenario.is_ceiling], *sorted(higher)[-1:]]
        return list(dict.fromkeys(reason for _, reason in extremes))

    def gain(self, fix: Scenario, outcomes: ReplayOutcomes) -> _result.Gain:
        """Return what a fix gains, in the deployment and in a capture like this one."""
        is_ceiling = fix.is_ceiling or self.starts_unexplained

        def widened(as_recorded: bool) -> Speedups:
            likeliest, low, high = self.speedups(fix, outcomes, as_recorded)
            low, high = low - MODEL_ERROR_SHARE * (low - 1), high + MODEL_ERROR_SHARE * (high - 1)
            low = 1.0 if is_ceiling else low
            return Speedups(likeliest, round(low, 3), round(min(high, _result.MAX_SPEEDUP), 3))

        def in_phase(phase: str) -> float:
            tried = [one.change for one in self._cases(fix, False)[: 1 + fix.is_halfway]]
            left = fmean(outcomes.share_left(change, phase) for change in tried)
            return round(1 / max(left, 1 / _result.MAX_SPEEDUP), 3)

        return _result.Gain(
            fix.description,
            *widened(False),
            *widened(True),
            is_ceiling,
            range_reasons=self.reasons(fix, outcomes) or [_MODEL_ERROR],
            phase_speedups={phase: in_phase(phase) for phase in outcomes.phases},
        )

    def _cases(self, scenario: Scenario, as_recorded: bool) -> list[_Case]:
        """Return the likeliest case, the best one, and then others."""
        change, ends = scenario.change, filter(None, (scenario.best_case, scenario.worst_case))
        found = [_Case(one, UNCHANGED, _FIX) for one in (change, *ends)]
        if self.streams_guessed:
            found.append(_Case(change + NO_GUESSES, NO_GUESSES, _GUESSES))
        if self.ranks_absent and scenario.absent_wait_factor < 1:
            helped = change + _shorter_absent_waits(scenario.absent_wait_factor)
            found.append(_Case(helped, UNCHANGED, _ABSENT_RANKS))
        if as_recorded:
            return [_Case(one + AS_RECORDED, base + AS_RECORDED, why) for one, base, why in found]
        return found + [_Case(change + basis, basis, _PROFILER) for basis in self.profiler_costs]


@cache
def _shorter_absent_waits(factor: float) -> Change:
    """Changes are looked up by the identity of their effects, so each is made only once."""
    return scale_causes([CODE["unknown.missing_rank"]], factor)
