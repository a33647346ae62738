"""From two results to what changed between them."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
from msgspec.structs import asdict

from tracelyzer._comparison import wording
from tracelyzer._comparison.document import (
    SCHEMA_VERSION,
    Comparison,
    Delta,
    Diagnosis,
    GroupDelta,
    NamedDelta,
    Outcome,
    PhaseDelta,
    RankDelta,
    Side,
)
from tracelyzer._comparison.samples import Groups, Pairing, Samples, by_phase, shared_names
from tracelyzer._comparison.statistics import Moments, Pair, deltas, has_noise
from tracelyzer._result import PROFILED_NAMES, Result
from tracelyzer._version import __version__

_LEAST_CHANGE = 0.01
"""Of a step. Two runs of one program differ by this much, however steady each is."""
_TOO_NOISY = 0.05
"""A difference of this size that may be noise is not called no change."""
_SAME_OPS = 0.02
_OTHER_UNIT = 1.5
_NAMES_LISTED = 20


def compare(before: Result, after: Result, phase: str | None = None) -> Comparison:
    results = before, after
    sides = [Samples.of_steps(result, phase) for result in results]
    whole = not phase and not all(len(side.table) for side in sides)
    pairing = Pairing(*(map(Samples.of_run, results) if whole else sides))
    groups = pairing.ledgers()
    same_work = bool(groups) and (_same_ops(*results) if whole else _same_unit(results, groups))
    phases = [
        _phase(name, pairs, pairing.category_names, same_work)
        for name, pairs in by_phase(groups).items()
    ]
    # Phases whose noise is unknown would make that of the whole unknown.
    judged = [name for name, pairs in by_phase(groups).items() if has_noise(pairs)]
    parts = _Parts(judged or [one.phase for one in phases], groups)
    found = parts.deltas(groups)
    time = found[0] if found else None
    named = list(_named([*pairing.category_names, *pairing.cause_names], found[1:]))
    categories = named[: len(pairing.category_names)]

    def by_name(what: Literal["kernels", "functions"]) -> list[NamedDelta]:
        if not groups or (what == "functions" and (before.redacted or after.redacted)):
            return []
        if whole:
            return _largest(_of_whole_runs(results, what))[:_NAMES_LISTED]
        names, some = pairing.named(what) or ([], {})
        return _largest(_sure(list(_named(names, parts.deltas(some)))))[:_NAMES_LISTED]

    ranks = ((rank, parts.deltas(own)) for rank, own in pairing.by_rank().items())
    comparison = Comparison(
        schema_version=SCHEMA_VERSION,
        tracelyzer_version=__version__,
        kind="comparison",
        title=None,
        note=None,
        redacted=False,
        verdict=_verdict(phases),
        summary="",
        speedup=round(time.before_ns / max(time.after_ns, 1), 3) if time else None,
        unit="run" if whole else "step",
        same_work=same_work,
        warnings=[],
        before=_side(before),
        after=_side(after),
        time=time,
        phases=phases,
        groups=[
            GroupDelta(*key, pair[0].count, pair[1].count, _own_deltas([pair])[0])
            for key, pair in groups.items()
        ],
        categories=[one for one in categories if one.before_ns or one.after_ns],
        causes=_largest(named[len(categories) :]),
        ranks=[RankDelta(rank, *three) for rank, three in ranks if three],
        kernels=by_name("kernels"),
        functions=by_name("functions"),
    )
    return wording.explained(comparison, results, pairing, pairing.coverage(groups), phase)


class _Parts:
    """Compares any measures over the same phases, and against the same least change."""

    def __init__(self, phases: list[str], ledgers: Groups) -> None:
        self._phases, self._least = phases, 0.0
        if found := self.deltas(ledgers):
            self._least = _LEAST_CHANGE * found[0].before_ns

    def deltas(self, groups: Groups) -> list[Delta]:
        chosen = [pairs for phase, pairs in by_phase(groups).items() if phase in self._phases]
        return deltas(chosen, self._least) if chosen else []


def _own_deltas(pairs: list[Pair]) -> list[Delta]:
    return deltas([pairs], _LEAST_CHANGE * deltas([pairs], 0)[0].before_ns)


def _phase(name: str, pairs: list[Pair], categories: list[str], same_work: bool) -> PhaseDelta:
    time, *rest = _own_deltas(pairs)
    totals = dict(zip(categories, rest, strict=False))
    return PhaseDelta(
        phase=name,
        verdict=_outcome(time) if same_work else "unknown",
        steps_before=sum(pair[0].count for pair in pairs),
        steps_after=sum(pair[1].count for pair in pairs),
        time=time,
        before_totals_ns={category: one.before_ns for category, one in totals.items()},
        after_totals_ns={category: one.after_ns for category, one in totals.items()},
    )


def _outcome(time: Delta) -> Outcome:
    if time.significant:
        return "faster" if time.change_ns < 0 else "slower"
    small = _LEAST_CHANGE if time.noise_ns is None else _TOO_NOISY
    return "same" if abs(time.change_ns) < small * time.before_ns else "unknown"


def _verdict(phases: list[PhaseDelta]) -> Outcome | Literal["mixed"]:
    found = {one.verdict for one in phases}
    if found >= {"faster", "slower"}:
        return "mixed"
    for outcome in found & {"faster", "slower"}:
        return outcome
    return "same" if found == {"same"} else "unknown"


def _same_ops(before: Result, after: Result) -> bool:
    counts = [sum(gpu.activity.ops for gpu in one.gpus) / len(one.gpus) for one in (before, after)]
    alike = before.workload.selection == after.workload.selection
    return alike and max(counts) <= (1 + _SAME_OPS) * min(counts)


def _same_unit(results: tuple[Result, Result], groups: Groups) -> bool:
    """Steps found by repetition may be layers in one run, and whole passes in the other."""
    if all(result.workload.steps_from == "markers" for result in results):
        return True
    counts = [sum(pair[side].count for pair in groups.values()) for side in (0, 1)]
    work = [
        sum(pair[side].mean[1] for pair in groups.values()) * len(result.gpus)
        for side, result in enumerate(results)
    ]
    return max(work) <= _OTHER_UNIT * min(work) or max(counts) <= _OTHER_UNIT * min(counts)


def _named(names: Iterable[str], found: Iterable[Delta]) -> Iterator[NamedDelta]:
    return (NamedDelta(**asdict(one), name=name) for name, one in zip(names, found, strict=False))


def _largest(found: Iterable[NamedDelta]) -> list[NamedDelta]:
    present = (one for one in found if one.before_ns or one.after_ns)
    return sorted(present, key=lambda one: (not one.significant, -abs(one.change_ns), one.name))


def _sure(found: list[NamedDelta], most: int = PROFILED_NAMES) -> list[NamedDelta]:
    """A result keeps only its costliest names. One that is missing may lie just below the cut."""
    kept = [[one.before_ns for one in found], [one.after_ns for one in found]]
    before, after = (
        min(filter(None, ns)) if np.count_nonzero(ns) >= most > 0 else 0 for ns in kept
    )
    return [
        one
        for one in found
        if (one.before_ns or one.after_ns > 4 * before)
        and (one.after_ns or one.before_ns > 4 * after)
    ]


def _of_whole_runs(results: tuple[Result, Result], what: str) -> list[NamedDelta]:
    lists = [
        [(one.name, one.total_ns) for one in result.top_kernels]
        if what == "kernels"
        else [(one.name, one.lost_ns) for one in result.host_functions.functions]
        if result.host_functions
        else []
        for result in results
    ]
    names, places = shared_names([[name for name, _ in some] for some in lists])
    before, after = (
        Moments.of(np.bincount(place, [ns for _, ns in some], len(names))[None] / len(result.gpus))
        for place, some, result in zip(places, lists, results, strict=True)
    )
    found = list(_named(names, deltas([[(before, after)]], 0)))
    return _sure(found, max(map(len, lists)))


def _side(result: Result) -> Side:
    return Side(
        name=result.name,
        gpus=len(result.gpus),
        models=list(dict.fromkeys(gpu.model for gpu in result.gpus if gpu.model)),
        profilers=result.profilers,
        bottleneck=result.verdict.bottleneck,
        culprit_ranks=result.verdict.culprit_ranks,
        findings=[
            Diagnosis(one.id, one.title, round(one.lost_ns / result.basis_ns, 4), one.gain)
            for one in result.findings
        ],
    )
