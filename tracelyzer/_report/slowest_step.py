"""Finds a phase's slowest step, and says why it was slow for a reader who has only the ticket."""

from collections import Counter
from statistics import fmean, median_low

from tracelyzer import _text
from tracelyzer._knowledge.causes import CAUSES
from tracelyzer._result import Result, Step

_MIN_NOTED_RATIO = 1.25
"""A slowest step is explained if it takes this many times as long as others of its size."""
_MIN_NOTED_SHARE = 0.1
"""A cause is named if it explains this share of the step's extra time. A late rank is named if the
wait for it takes this share of the whole step."""
_MAX_CAUSES = 3


def find(result: Result, phase: str) -> tuple[int, int] | None:
    """Return the job and the number of the step that took longest on any rank, in a phase."""
    own = [one for one in result.steps if one.phase == phase]
    if not (step := max(list(filter(_is_steady, own)) or own, key=_length, default=None)):
        return None
    return next(((job.job, step.step) for job in result.jobs if step.rank in job.ranks), None)


def describe(result: Result, phase: str) -> str:
    """Return sentences on a phase's slowest step, or "" if it does not stand out."""
    if not (found := find(result, phase)):
        return ""
    job, number = found
    ranks = {rank for one in result.jobs if one.job == job for rank in one.ranks}
    steps = [one for one in result.steps if one.rank in ranks]
    own = [one for one in steps if one.step == number]
    like = [
        one
        for one in steps
        if one.step != number and _is_steady(one) and _size(one) == _size(own[0])
    ]
    ns = fmean(map(_length, own))
    if not like or ns < _MIN_NOTED_RATIO * (usual_ns := median_low(map(_length, like))):
        return ""
    growth = _mean_causes(own)
    growth.subtract(_mean_causes(like))
    min_ns = _MIN_NOTED_SHARE * (ns - usual_ns)
    more = [
        f"{CAUSES[cause].label if cause in CAUSES else cause} ({_text.signed_duration(extra_ns)})"
        for place, (cause, extra_ns) in enumerate(growth.most_common(_MAX_CAUSES))
        if extra_ns >= min_ns or not place
    ]
    before = [one.phase for one in steps if one.step == number - 1 and one.phase != phase]
    on_average = " on the average rank" * (len(own) > 1)
    follows = f", which follows a {before[0]} step," if before else ""
    return (
        f"Step {number}{follows} took {_text.duration(ns)}{on_average}, against "
        f"{_text.duration(usual_ns)} for others of its size. It spent more on "
        f"{_text.listing(more)}.{_late_ranks(own, ns)}"
    )


def _length(step: Step) -> int:
    return step.duration_ns


def _size(step: Step) -> tuple[str, int | None, int | None]:
    return step.phase, step.batch_size, step.tokens


def _is_steady(step: Step) -> bool:
    return not step.warm_up and not step.partial


def _mean_causes(steps: list[Step]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for step in steps:
        totals.update(step.ledger_ns)
    return Counter(
        {
            cause: ns // len(steps)
            for cause, ns in totals.items()
            if not cause.startswith("no_demand.")
        }
    )


def _late_ranks(of_ranks: list[Step], step_ns: float) -> str:
    waits: Counter[int] = Counter()
    for step in of_ranks:
        if step.late_rank is not None:
            waits[step.late_rank] += step.late_rank_wait_ns // len(of_ranks)
    min_ns = _MIN_NOTED_SHARE * step_ns
    for rank, ns in waits.most_common(1):
        if ns >= min_ns:
            own = (one for one in of_ranks if one.rank == rank and one.late_rank_wait_ns >= min_ns)
            chain = "".join(f", which itself waited for rank {one.late_rank}" for one in own)
            return f" The ranks waited most for rank {rank}{chain}."
    return ""
