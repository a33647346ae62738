"""Compares two results: whether steps got faster, and what changed."""

import polars as pl
from msgspec.structs import replace

from tracelyzer._compare.confounds import find_confound
from tracelyzer._compare.like_work import pair_like_work
from tracelyzer._compare.name_lists import Subject
from tracelyzer._compare.names import (
    largest_first,
    layers_delta,
    whole_run_deltas,
    with_names,
    without_cutoff_artefacts,
)
from tracelyzer._compare.prediction import find_prediction
from tracelyzer._compare.samples import Groups, StepPairing, pairs_in_phase
from tracelyzer._compare.statistics import Pair, deltas, speedup_interval
from tracelyzer._compare.summary import summary
from tracelyzer._compare.warnings import comparison_warnings
from tracelyzer._knowledge.thresholds import comparison as limits
from tracelyzer._result import Result
from tracelyzer._result.comparison import (
    SCHEMA_VERSION,
    Advice,
    Comparison,
    Delta,
    Diagnosis,
    GroupDelta,
    NamedDelta,
    Outcome,
    PhaseDelta,
    RankDelta,
    Side,
    Verdict,
)
from tracelyzer._result.judged import judged
from tracelyzer._version import __version__

_MAX_NAMES = 20


def compare(before: Result, after: Result, phase: str | None = None) -> Comparison:
    """Compare like steps, or else like amounts of work.

    Every phase is judged. The most important one is broken down by cause, rank and name.
    """
    results = before, after
    pairing, whole_runs, is_scaled = pair_like_work(results, phase)
    groups = pairing.ledgers()
    names = list(dict.fromkeys(key[0] for key in groups))
    same_work = bool(groups) and (
        is_scaled or (_same_ops(*results) if whole_runs else _same_kind_of_step(results, groups))
    )
    phases = [_phase_delta(one, groups, pairing, same_work) for one in names]
    families = pairing.profile_groups("families") or ([], {})
    phases = [_unless_confounded(one, families, results) for one in phases]

    lead = max(phases, key=_importance, default=None)
    lead_phase = lead.phase if lead else None

    def changes(measures: Groups) -> list[Delta]:
        min_change_ns = limits.MIN_CHANGE_SHARE * lead.time.before_ns if lead else 0
        return deltas(pairs_in_phase(measures, lead_phase), min_change_ns)

    def by_name(what: Subject) -> list[NamedDelta]:
        if not lead or (what in ("functions", "operators") and (before.redacted or after.redacted)):
            return []
        if whole_runs or is_scaled:
            return largest_first(whole_run_deltas(pairing.sides, what))
        labels, measures = pairing.profile_groups(what) or ([], {})
        return largest_first(without_cutoff_artefacts(list(with_names(labels, changes(measures)))))

    parts = list(with_names([*pairing.category_names, *pairing.cause_names], changes(groups)[1:]))
    categories = parts[: len(pairing.category_names)]
    # A run that was divided does not say how long its host worked on each part.
    by_rank = {} if is_scaled and not whole_runs else pairing.by_rank()
    ranks = ((rank, changes(own)) for rank, own in by_rank.items())
    comparison = Comparison(
        schema_version=SCHEMA_VERSION,
        tracelyzer_version=__version__,
        kind="comparison",
        title=None,
        note=None,
        redacted=False,
        verdict="unknown",
        summary="",
        unit="run" if whole_runs else "step",
        same_work=same_work,
        unjudged=_unjudged_phases(pairing.coverage),
        warnings=[],
        before=_side(before),
        after=_side(after),
        phases=phases,
        groups=[
            GroupDelta(*key, pair[0].count, pair[1].count, _step_deltas([pair])[0])
            for key, pair in groups.items()
        ],
        phase=lead_phase,
        time=lead.time if lead else None,
        speedup=round(lead.time.before_ns / max(lead.time.after_ns, 1), 3) if lead else None,
        categories=[one for one in categories if one.before_ns or one.after_ns],
        causes=largest_first(parts[len(categories) :]),
        ranks=[RankDelta(rank, *rank_deltas) for rank, rank_deltas in ranks if rank_deltas],
        kernels=by_name("kernels")[:_MAX_NAMES],
        functions=by_name("functions")[:_MAX_NAMES],
        families=by_name("families"),
        operators=by_name("operators")[:_MAX_NAMES],
        layers=layers_delta(results, lead_phase),
    )
    low, high = speedup_interval(lead.time) if lead else (None, None)
    comparison = replace(
        comparison, verdict=_verdict(comparison), speedup_low=low, speedup_high=high
    )
    if not (lead and lead.confound):
        comparison = replace(comparison, prediction=find_prediction(comparison, results))
    return replace(
        comparison,
        summary=summary(comparison, results, pairing),
        warnings=list(comparison_warnings(comparison, results, pairing)),
    )


def _step_deltas(pairs: list[Pair]) -> list[Delta]:
    """Return each measure's change. To be significant, it must be a share of these steps' time."""
    return deltas(pairs, limits.MIN_CHANGE_SHARE * deltas(pairs, 0)[0].before_ns)


def _phase_delta(name: str, groups: Groups, pairing: StepPairing, same_work: bool) -> PhaseDelta:
    pairs = pairs_in_phase(groups, name)
    time, *rest = _step_deltas(pairs)
    totals = dict(zip(pairing.category_names, rest, strict=False))
    before, after = (sum(pair[side].count for pair in pairs) for side in (0, 1))
    hidden = None if time.significant else _change_behind_stalls(pairing, name)
    return PhaseDelta(
        phase=name,
        verdict=_outcome(time, hidden) if same_work else "unknown",
        steps_before=before,
        steps_after=after,
        stalls_left_out=0,
        time=time,
        before_totals_ns={category: one.before_ns for category, one in totals.items()},
        after_totals_ns={category: one.after_ns for category, one in totals.items()},
        without_lone_stalls=hidden,
    )


def _unless_confounded(
    phase: PhaseDelta, families: tuple[list[str], Groups], results: tuple[Result, Result]
) -> PhaseDelta:
    """Withhold a phase's verdict if a difference between the captures could account for it."""
    labels, measures = families
    by_family = list(with_names(labels, deltas(pairs_in_phase(measures, phase.phase), 0)))
    confound = find_confound(phase, by_family, results)
    return replace(phase, verdict="unknown", confound=confound) if confound else phase


def _change_behind_stalls(pairing: StepPairing, phase: str) -> Delta | None:
    """Return a significant change in the usual steps, which a single stall may bury in noise."""
    pairs = pairing.without_lone_stalls(phase)
    return usual if pairs and (usual := _step_deltas(pairs)[0]).significant else None


def _outcome(time: Delta, without_lone_stalls: Delta | None) -> Outcome:
    if without_lone_stalls:  # the direction is sure only if it is the same with the stalls
        agree = without_lone_stalls.change_ns * time.change_ns > 0
        if not agree or abs(time.share) < limits.MIN_CHANGE_SHARE:
            return "unknown"
    shorter, longer = sorted((time.before_ns, time.after_ns))
    is_obvious = time.noise_ns is None and longer >= limits.MIN_OBVIOUS_RATIO * shorter
    if time.significant or without_lone_stalls or is_obvious:
        return "faster" if time.change_ns < 0 else "slower"
    steady = (time.noise_ns or 0) < limits.MAX_STEADY_NOISE_SHARE * time.before_ns
    tolerance = limits.MIN_LARGE_CHANGE_SHARE if steady else limits.MIN_CHANGE_SHARE
    return "same" if abs(time.share) < tolerance else "unknown"


def _importance(phase: PhaseDelta) -> tuple[int, int]:
    """Order phases so that the one which slowed most, or else changed most, is the greatest."""
    order = ["same", "unknown", "faster", "slower"].index(phase.verdict)
    ns = phase.time.before_ns if phase.verdict == "same" else abs(phase.time.change_ns)
    return order, ns * (phase.steps_before + phase.steps_after)


def _unjudged_phases(coverage: pl.DataFrame) -> list[str]:
    """Return the major phases that both runs have, but with hardly any steps alike."""
    phases = coverage.group_by("phase", maintain_order=True).agg(
        pl.len(), pl.col("share", "alike").max()
    )
    rare = phases.filter(
        pl.col("share") >= limits.MIN_MAJOR_PHASE_SHARE,
        pl.col("alike") < limits.MIN_ALIKE_SHARE,
        len=2,
    )
    return rare["phase"].to_list()


def _verdict(comparison: Comparison) -> Verdict:
    outcomes = {one.verdict for one in comparison.phases}
    if comparison.same_work:
        for group in comparison.common_groups:
            is_large = abs(group.time.share) >= limits.MIN_LARGE_CHANGE_SHARE
            if is_large and group.phase not in comparison.confounded_phases:
                outcomes.add("slower" if group.time.share > 0 else "faster")
    if outcomes >= {"faster", "slower"}:
        return "mixed"
    if changed := outcomes & {"faster", "slower"}:
        return changed.pop()
    return "same" if outcomes == {"same"} and not comparison.unjudged else "unknown"


def _same_ops(before: Result, after: Result) -> bool:
    counts = [sum(gpu.activity.ops for gpu in one.gpus) / len(one.gpus) for one in (before, after)]
    alike = before.workload.selection == after.workload.selection
    return alike and max(counts) <= (1 + limits.MAX_OP_COUNT_CHANGE_SHARE) * min(counts)


def _same_kind_of_step(results: tuple[Result, Result], groups: Groups) -> bool:
    """Return whether the runs' steps are the same unit of work.

    Steps found by repetition may be layers in one run, and whole passes in the other.
    """
    if all(result.workload.steps_from == "markers" for result in results):
        return True
    counts = [sum(pair[side].count for pair in groups.values()) for side in (0, 1)]
    work = [
        sum(float(pair[side].mean[1]) for pair in groups.values()) * len(result.gpus)
        for side, result in enumerate(results)
    ]
    return any(max(pair) <= limits.MAX_SAME_STEP_RATIO * min(pair) for pair in (work, counts))


def _side(result: Result) -> Side:
    return Side(
        name=result.name,
        gpus=len(result.gpus),
        models=list(dict.fromkeys(gpu.model for gpu in result.gpus if gpu.model)),
        profilers=result.profilers,
        bottleneck=result.verdict.bottleneck,
        culprit_ranks=result.verdict.culprit_ranks,
        findings=[
            Diagnosis(one.id, one.title, round(one.lost_ns / judged(result).basis_ns, 4), one.gain)
            for one in result.findings
            if result.gpus
        ],
        advice=[Advice(one.id, one.title, one.gain) for one in result.observations if one.gain],
    )
