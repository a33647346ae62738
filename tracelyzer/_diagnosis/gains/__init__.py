"""Predicts what each fix would gain, by replaying the run with it."""

from collections.abc import Iterator, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from tracelyzer import _result, _text
from tracelyzer._diagnosis.advice import how_to_capture
from tracelyzer._diagnosis.completeness import hidden_ns
from tracelyzer._diagnosis.deployment import Deployment
from tracelyzer._diagnosis.evidence import Evidence
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.kinds import Detection, Scenario
from tracelyzer._diagnosis.gains import amdahl
from tracelyzer._diagnosis.gains.next_bottleneck import may_move_bottleneck, next_bottleneck
from tracelyzer._diagnosis.gains.outcomes import UNCHANGED, ReplayOutcomes
from tracelyzer._diagnosis.gains.ranges import NO_GUESSES, Uncertainty
from tracelyzer._diagnosis.gains.ranking import largest_gain_first, smallest_set
from tracelyzer._diagnosis.gains.scenarios import (
    all_fixes_scenario,
    fix_scenario,
    standard_scenarios,
)
from tracelyzer._knowledge.thresholds import gains as limits
from tracelyzer._replay.changes import Change, without_waits
from tracelyzer._replay.graph_builder import Role

_ONLY_RECORDED = NO_GUESSES + without_waits(
    Role.INFERRED_STREAM_WAIT,
    Role.OTHER_GPU_WAIT,
    Role.OTHER_THREAD_SYNC,
    Role.BATCH_WAIT,
    Role.FULL_QUEUE,
)


class Gains(Struct, frozen=True):
    findings: list[_result.Finding] = field(default_factory=list)
    """They are in order of their gains."""
    of_work: dict[str, _result.Gain] = field(default_factory=dict)
    """The gains of the advice on useful work, by its id."""
    what_if: list[_result.WhatIf] = field(default_factory=list)
    replay: _result.Replay | None = None
    amdahl: _result.Amdahl | None = None


class _Predictor(Struct, frozen=True):
    context: FindingContext
    deployment: Deployment
    evidence: Evidence
    bottleneck: _result.Bottleneck
    uncertainty: Uncertainty

    def replay(self, scenarios: Mapping[str, Scenario], more: list[Change]) -> ReplayOutcomes:
        """Replay what the rows of the what-if table need, and some more changes."""
        changes = [change for one in scenarios.values() for change in self.uncertainty.changes(one)]
        with_ledgers = [
            one.change
            for one in scenarios.values()
            if may_move_bottleneck(one, self.evidence, self.bottleneck)
        ]
        return ReplayOutcomes(self.context, self.deployment, [*changes, *more], with_ledgers)

    def what_if(self, name: str, scenario: Scenario, outcomes: ReplayOutcomes) -> _result.WhatIf:
        phases = [
            _result.PhaseTime(phase, round(outcomes.median_ns(scenario.change, phase)))
            for phase in outcomes.phases
        ]
        following = next_bottleneck(scenario, outcomes, self.evidence, self.bottleneck)
        speedups = self.uncertainty.speedups(scenario, outcomes)
        reasons = self.uncertainty.reasons(scenario, outcomes)
        return _result.WhatIf(name, scenario.description, *speedups, phases, following, reasons)

    def with_gain(
        self, finding: _result.Finding, fix: Scenario | None, outcomes: ReplayOutcomes
    ) -> _result.Finding:
        widespread = limits.MIN_WIDESPREAD_STEP_SHARE * self.context.steps["step"].n_unique()
        may_be_missed = outcomes.sampled and 0 < len(finding.steps) < widespread
        if not fix or may_be_missed:
            return finding
        return replace(finding, gain=self.uncertainty.gain(fix, outcomes))


def predict(
    context: FindingContext,
    deployment: Deployment,
    detections: list[Detection],
    work_fixes: Mapping[str, Scenario],
    evidence: Evidence,
    bottleneck: _result.Bottleneck,
) -> Gains:
    """Replay every fix and standard scenario, on the run without the profiler."""
    run = context.run
    fixes = [(detection, fix_scenario(context, detection)) for detection in detections]
    known_fixes = [(detection, fix) for detection, fix in fixes if fix]
    scenarios = standard_scenarios(context, evidence, known_fixes)
    if len(known_fixes) > 1:
        scenarios["findings"] = all_fixes_scenario(context, known_fixes)
    queued_ns = evidence.causes.get("unknown.queued", 0)
    uncertainty = Uncertainty(
        profiler_costs=deployment.extremes,
        ranks_absent=any(job.has_absent_ranks for job in run.jobs),
        streams_guessed=any(rank.streams > 1 for rank in run.ranks),
        starts_unexplained=queued_ns > limits.MAX_QUEUED_SHARE * evidence.basis_ns,
    )
    predictor = _Predictor(context, deployment, evidence, bottleneck, uncertainty)
    every_fix = [*(fix for _, fix in known_fixes), *work_fixes.values()]
    for_fixes = [
        change
        for fix in every_fix
        for as_recorded in (False, True)
        for change in uncertainty.changes(fix, as_recorded)
    ]
    outcomes = predictor.replay(scenarios, [*for_fixes, *amdahl.CHANGES, _ONLY_RECORDED])
    if not outcomes.measured_ns:
        return Gains()
    findings = largest_gain_first(
        [predictor.with_gain(detection.finding, fix, outcomes) for detection, fix in fixes]
    )
    what_if = {name: predictor.what_if(name, one, outcomes) for name, one in scenarios.items()}
    if _only_sets_gain(findings, what_if.get("findings")) and (
        together := smallest_set(context, deployment, known_fixes, findings)
    ):
        replayed = predictor.replay({"smallest_set": together}, [])
        what_if["smallest_set"] = predictor.what_if("smallest_set", together, replayed)
    guesses_matter = uncertainty.streams_guessed and any(
        outcomes.speedup_at_best(one.change + NO_GUESSES, NO_GUESSES)
        > limits.MIN_GUESS_EFFECT_RATIO * outcomes.speedup_at_best(one.change)
        for one in [*scenarios.values(), *every_fix]
    )
    replay = _result.Replay(
        measured_ns=outcomes.measured_ns,
        replayed_ns=round(outcomes.recorded_ns),
        inferred_share=round(1 - outcomes.share_left(_ONLY_RECORDED), 4),
        fixed_share=round(1 - outcomes.share_left(scenarios["unknown"].change), 4),
        caveats=list(_caveats(outcomes, uncertainty, evidence, guesses_matter)),
    )
    of_work = {name: uncertainty.gain(fix, outcomes) for name, fix in work_fixes.items()}
    return Gains(findings, of_work, list(what_if.values()), replay, amdahl.amdahl_record(outcomes))


def _only_sets_gain(findings: list[_result.Finding], all_fixed: _result.WhatIf | None) -> bool:
    best = max((one.gain.speedup for one in findings if one.gain), default=1)
    gains_together = all_fixed is not None and all_fixed.speedup >= limits.MIN_SET_SPEEDUP
    return gains_together and best < limits.MIN_WORTHWHILE_SPEEDUP


def _caveats(
    outcomes: ReplayOutcomes, uncertainty: Uncertainty, evidence: Evidence, guesses_matter: bool
) -> Iterator[str]:
    error = abs(outcomes.recorded_ns / outcomes.measured_ns - 1)
    if error > limits.MAX_REPLAY_ERROR_SHARE:
        yield (
            f"With nothing changed, the replay is {_text.percent(error)} off, so the trace hides "
            "some dependency. Take the gains as rough."
        )
    if uncertainty.ranks_absent:
        yield (
            "Waits for absent ranks stay fixed. Those ranks could cancel any gain, or add to it "
            "if the change helps them too; the ranges cover both."
        )
    if uncertainty.profiler_costs:
        yield (
            "The gains are of the run without the profiler. Their ranges allow for the "
            "uncertainty in its cost."
        )
    if guesses_matter:
        yield (
            "Some waits between streams are guessed, and the ranges include the gain without "
            f"them. {how_to_capture(evidence.run, 'stream_waits')}"
        )
    if evidence.run.selection.time:
        yield "The replay starts afresh at the selected time, so a short one gives rough gains."
    if hidden_ns(evidence.run):
        yield "Graphs that were recorded whole count as kernels, with any collectives inside them."
    if outcomes.sampled:
        share = _text.percent(outcomes.ns(UNCHANGED), evidence.basis_ns)
        yield f"Only {share} of this long run was replayed, so rare stalls may be missed."
