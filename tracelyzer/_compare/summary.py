"""Summarises a comparison in a few sentences."""

from collections.abc import Iterator

import polars as pl

from tracelyzer import _text
from tracelyzer._compare.samples import SIDES, StepPairing
from tracelyzer._knowledge.causes import CAUSES, category_of
from tracelyzer._knowledge.kernel_names import OTHER, family_label
from tracelyzer._knowledge.thresholds import comparison as limits
from tracelyzer._result import Result
from tracelyzer._result.comparison import CONFOUNDS, Comparison, Delta, PhaseDelta

_CATEGORY_NOUNS = {"work": "kernel time", "cpu": "CPU time", "unknown": "unexplained time"}
_HOW_TO_SETTLE = {
    "profiler": "Capture both runs with the same profiler and the same settings.",
    "context": "The change is real only if both runs served the same requests.",
}


def summary(comparison: Comparison, results: tuple[Result, Result], pairing: StepPairing) -> str:
    if not any(result.basis_ns for result in results):
        found = (
            f"{_text.capitalise(side)}: {_top_host_finding(one)}."
            for side, one in zip(SIDES, results, strict=True)
        )
        return f"There is no GPU work, so steps cannot be compared. {' '.join(found)}"
    for side, result in zip(SIDES, results, strict=True):
        if not result.basis_ns:
            return f"The run {side} has no GPU work, so there is nothing to compare."
    if not comparison.phases:
        before, after = (_describe_steps(side.table) for side in pairing.sides)
        return (
            f"The runs have no steady steps alike. Before: {before}. After: {after}. Capture both "
            "under the same load."
        )
    times = "; ".join(_describe_change(one, comparison) for one in comparison.phases)
    sentences = [
        _text.capitalise(times) + ".",
        *_exceptions(comparison),
        _reasons(comparison),
        _predicted(comparison),
        _advice(comparison, results),
    ]
    return " ".join(filter(None, sentences))


def _top_host_finding(result: Result) -> str:
    if not result.findings:
        return "no finding on the host"
    top = result.findings[0]
    return f"{top.title}, which costs {_text.duration(top.lost_ns)} of waiting"


def _describe_steps(steps: pl.DataFrame) -> str:
    """Return a phrase such as "decode steps at batch 8 to 32"."""

    def value_range(values: pl.Series) -> str:
        ends = values.drop_nulls().sort().to_list()
        return " to ".join(dict.fromkeys(f"{one:,}" for one in ends[:1] + ends[-1:]))

    kinds = []
    for own in steps.sort("phase").partition_by("phase"):
        batch, tokens = value_range(own["batch_size"]), value_range(own["tokens"])
        kinds.append(
            _steps_noun(own["phase"][0])
            + f" at batch {batch}" * bool(batch)
            + f" of about {tokens} tokens" * (tokens not in ("", batch))
        )
    return _text.listing(kinds) or "none"


def _steps_noun(phase: str) -> str:
    return f"{phase} steps".removeprefix("unknown ")


def _describe_change(phase: PhaseDelta, comparison: Comparison) -> str:
    time = phase.time
    subject = "the run" if comparison.unit == "run" else f"the mean {_steps_noun(phase.phase)[:-1]}"
    noise = f"noise of ±{_text.percent(time.noise_ns, time.before_ns)}" if time.noise_ns else ""
    outcome = {
        "faster": f"{time.before_ns / max(time.after_ns, 1):.2f} times as fast",
        "slower": _slower(time),
        "same": f"no change, within {noise}" if noise else "no clear change",
        "unknown": f"within {noise}" if noise else "too few steps to show the noise",
    }[phase.verdict]
    if phase.confound:
        outcome = f"which proves nothing, since {CONFOUNDS[phase.confound]}"
    has_outcome = comparison.same_work and (
        comparison.unit == "step" or phase.verdict != "unknown" or phase.confound is not None
    )
    before, after = _text.duration(time.before_ns), _text.duration(time.after_ns)
    return f"{subject} went from {before} to {after}" + f" ({outcome})" * has_outcome


def _slower(time: Delta) -> str:
    if time.share < 1:
        return f"{_text.percent(time.share)} slower"
    return f"{1 + time.share:.1f} times as long"


def _exceptions(comparison: Comparison) -> Iterator[str]:
    """Yield a sentence for each thing that the phases' means do not show."""
    outcomes = {one.phase: one.verdict for one in comparison.phases}
    against = [
        one
        for one in comparison.common_groups
        if outcomes[one.phase] != ("slower" if one.time.share > 0 else "faster")
    ]
    if against and comparison.verdict not in ("same", "unknown"):
        one = max(against, key=lambda one: abs(one.time.share))
        before, after = _text.duration(one.time.before_ns), _text.duration(one.time.after_ns)
        by_tokens = one.tokens and one.phase != "decode"
        size = f"of about {one.tokens:,} tokens" if by_tokens else f"at batch {one.batch_size}"
        yield f"But {_steps_noun(one.phase)} {size} went from {before} to {after}."
    for phase in comparison.phases if comparison.same_work else ():
        if usual := phase.without_lone_stalls:
            before, after = _text.duration(usual.before_ns), _text.duration(usual.after_ns)
            yield (
                "That counts a stall which may not recur; without it, "
                f"{_steps_noun(phase.phase)} went from {before} to {after}."
            )
    if comparison.unjudged:
        kinds = _text.listing(list(map(_steps_noun, comparison.unjudged)))
        yield f"Too few {kinds} are alike in batch and tokens to judge them."


def _reasons(comparison: Comparison) -> str:
    """Name the category that moved most in the direction of the whole, and its leading causes."""
    time = comparison.time
    if not time or not comparison.same_work:
        return ""
    if any(one.phase == comparison.phase and one.verdict == "same" for one in comparison.phases):
        moved = [one for one in comparison.categories if one.significant]
        shifts = [f"{_category_noun(one.name)} {_rose_or_fell(one)}" for one in moved]
        return f"Within a step, {_text.listing(shifts)}." if moved else ""
    sign = 1 if time.change_ns > 0 else -1
    lead = max(comparison.categories, key=lambda one: sign * one.change_ns)
    if not lead.significant and lead.noise_ns is not None:
        return ""
    causes = [
        one
        for one in comparison.causes
        if category_of(one.name) == lead.name and sign * one.change_ns > 0
    ]
    causes.sort(key=lambda one: -abs(one.change_ns))
    labels = [
        f"{CAUSES[one.name].label if one.name in CAUSES else one.name} "
        f"({_text.signed_duration(one.change_ns)})"
        for one in causes[:2]
        if abs(one.change_ns) >= limits.MIN_SECOND_CAUSE_SHARE * abs(causes[0].change_ns)
    ]
    if lead.name == "work":
        # A family says more than a kernel's name, unless it is that of all unknown kernels.
        families = [one for one in comparison.families[:1] if one.name != OTHER]
        named = [(family_label(one.name), one) for one in families] or [
            (_text.quote_name(one.name, 60), one) for one in comparison.kernels[:1]
        ]
        labels = [
            f"{label} ({_text.signed_duration(one.change_ns)})"
            for label, one in named
            if sign * one.change_ns > 0
        ]
    led = f", above all in {_text.listing(labels)}" if labels else ""
    where = f"in {_steps_noun(comparison.phase or '')}, " * (len(comparison.phases) > 1)
    sentence = f"{where}{_category_noun(lead.name)} {_rose_or_fell(lead)}{led}."
    return _text.capitalise(sentence) + _standout_rank(comparison, sign)


def _predicted(comparison: Comparison) -> str:
    if not (predicted := comparison.prediction):
        return ""
    in_range = f" (range {predicted.speedup_low:.2f} to {predicted.speedup_high:.2f})"
    amount = f"{predicted.speedup:.2f} times"
    amount = f"at most {amount}" if predicted.is_ceiling else amount + in_range
    return (
        f'For "{predicted.title}", the prediction for a profiled run was {amount} with '
        f"{predicted.change}, and the measurement is {comparison.speedup:.2f}."
    )


def _category_noun(category: str) -> str:
    return _CATEGORY_NOUNS.get(category, f"{category} time")


def _rose_or_fell(delta: Delta) -> str:
    return f"{'rose' if delta.change_ns > 0 else 'fell'} by {_text.duration(abs(delta.change_ns))}"


def _standout_rank(comparison: Comparison, sign: int) -> str:
    """Name the rank whose host or GPU changed far more than any other's, if there is one."""
    moves = [
        (sign * delta.change_ns, delta.significant, one.rank, part)
        for one in comparison.ranks
        for part, delta in (("host", one.host), ("GPU", one.work))
    ]
    if len(comparison.ranks) < 2 or not comparison.time:
        return ""
    ns, significant, rank, part = max(moves)
    others = max(move[0] for move in moves if move[2] != rank)
    min_ns = max(
        limits.MIN_STANDOUT_RANK_RATIO * others,
        limits.MIN_STANDOUT_RANK_SHARE * abs(comparison.time.change_ns),
    )
    if not significant or ns < min_ns:
        return ""
    more = "more" if sign > 0 else "less"
    return f" Rank {rank} stands out: its {part} works {_text.duration(ns)} {more} a step."


def _advice(comparison: Comparison, results: tuple[Result, Result]) -> str:
    for confound in (one.confound for one in comparison.phases if one.confound):
        return _HOW_TO_SETTLE[confound]
    if comparison.verdict != "unknown":
        return ""
    if comparison.unit == "run":
        doubt = (
            "cannot estimate the noise" if comparison.same_work else "may not be of the same work"
        )
        return (
            f"Without steps in both, a comparison of whole runs {doubt}. Mark the steps, and "
            "capture again."
        )
    if not comparison.same_work:
        return "The steps were found by repetition, and may be of different kinds; mark them."
    for settled in (one.phase for one in comparison.phases if one.verdict == "same"):
        if settled not in comparison.unjudged:
            return f"Capture more steps, or judge the others alone with --phase {settled}."
    for side, result in zip(SIDES, results, strict=True):
        if result.outlier_steps:
            steps = _text.number_ranges("step", (one.step for one in result.outlier_steps))
            return (
                f"{side.title()}, the run stalls in {steps}, which adds noise; capture more steps."
            )
    return "Capture more steps under the same load to find out."
