"""Describes a run, in the words that all outputs share."""

import re
from collections.abc import Iterator
from typing import Protocol

from tracelyzer import _text
from tracelyzer._knowledge.advice import ENGINE_NAMES
from tracelyzer._knowledge.causes import CATEGORIES, LOST_CATEGORIES, category_of
from tracelyzer._result import Finding, Job, Observation, Phase, Result, Unprofiled, UnprofiledPhase
from tracelyzer._result.judged import is_only_startup, judged

URL = re.compile(r"(https?://[A-Za-z0-9][\w./%?=&#:~+,-]*[\w/])")
_FLAG = re.compile(r"(?<![\w-])(--[a-z][a-z0-9-]*(?:=[\w,-]*\w| '[^']*'| (?:[a-z]+=)?TIME\b)?)")
_MAX_NOTED_MEAN_SHARE = 0.8
"""If a mean is of more of the steps than this, those that it leaves out need no mention."""
_MIN_NOTED_STEP_RATIO = 1.25
"""Nor do they if no step is this much longer than the median."""


def split_code(sentence: str) -> Iterator[tuple[str, bool]]:
    """Yield each part of a sentence, and whether it is code: a name from a trace, or a flag."""
    for part, is_name in _text.split_quoted(sentence):
        words = ["", part] if is_name else _FLAG.split(part)
        yield from ((word, bool(n % 2)) for n, word in enumerate(words) if word)


def headline(bottleneck: str) -> str:
    special = {"none": "No bottleneck", "unknown": "Bottleneck unknown"}
    return special.get(bottleneck) or f"Bottleneck: {CATEGORIES[bottleneck]}"


def verdict_headline(result: Result) -> str:
    """An unknown bottleneck is not the headline where something else is known for sure."""
    if result.hang:
        return "The run hangs"
    if result.verdict.bottleneck != "unknown":
        return headline(result.verdict.bottleneck)
    if is_only_startup(result):
        return "Only start-up was recorded"
    for first in result.findings[:1]:
        if first.confidence == "high" and not result.basis_ns:
            return "Cause found on the host"
        if first.confidence == "high":
            return "One cause is clear, and the rest is unknown"
    return headline("unknown")


def phase_choices(result: Result) -> list[UnprofiledPhase]:
    """Return the phases to which the report can be narrowed. A lone phase is the whole run."""
    phases = [one for one in (result.unprofiled.phases if result.unprofiled else []) if one.summary]
    return phases if phases[1:] and not result.hang and not is_only_startup(result) else []


def confidence_note(result: Result) -> str:
    """Return words to follow the bottleneck's name, if that is less than sure."""
    verdict = result.verdict
    is_plain = verdict.confidence in (None, "high") or verdict.bottleneck == "unknown"
    return "" if is_plain else f" ({verdict.confidence} confidence)"


def cost(result: Result, finding: Finding) -> str:
    """Return a finding's share of GPU time or, if there is no GPU time, its time on the host.

    A hang may lie beyond the analysed time, and so has only its length.
    """
    if result.hang and finding.id == "hang":
        return _text.duration(result.hang.duration_ns)
    ns = finding.lost_ns
    return _text.percent(ns, judged(result).basis_ns) if result.basis_ns else _text.duration(ns)


def facts(result: Result, finding: Finding) -> list[str]:
    of = "of GPU time" if result.basis_ns else "of waiting on the host"
    of = "of waiting" if finding.id == "hang" else of
    ranks = [_text.ranks(finding.ranks)] if finding.ranks else []
    return [f"{cost(result, finding)} {of}", *ranks, f"{finding.confidence} confidence"]


def affinity(ranges: list[tuple[int, int]]) -> str:
    return ", ".join(f"{first}-{last}" if last > first else str(first) for first, last in ranges)


def headline_observations(result: Result) -> list[Observation]:
    """Return those for a short summary. Beside GPU time, only those on latency are."""
    on_latency = ("front_end", "queueing")
    return [one for one in result.observations if not result.basis_ns or one.id in on_latency]


def other_steps(result: Result) -> list[str]:
    """Return the verdict's next steps, apart from those that a finding gives as a fix."""
    fixes = {fix for finding in result.findings for fix in finding.fixes}
    fixes |= {fix for one in result.observations if one.gain for fix in one.fixes}
    return [step for step in result.verdict.next_steps if step and step not in fixes]


def what_ran(result: Result) -> list[str]:
    """Return phrases such as "vLLM, TP 16", "16 GPUs on 2 hosts" and "21.9 ms recorded"."""
    if not result.jobs:
        length = _text.duration(max(host.course.duration_ns for host in result.hosts))
        return ["host samples, without a trace", f"{length} sampled"]
    models = _text.listing(list(dict.fromkeys(gpu.model for gpu in result.gpus if gpu.model)), 3)
    hosts = len({gpu.host for gpu in result.gpus if gpu.host})
    machines = _text.count(len(result.gpus), "GPU") + (f" ({models})" if models else "")
    if "gpus" in result.cut_lists:
        machines = f"over {machines}"
    length = _text.duration(max(job.window_ns for job in result.jobs))
    selection = result.workload.selection
    parts = [
        workload(result),
        (machines if result.gpus else "no GPU work") + (f" on {hosts:,} hosts" * (hosts > 1)),
        f"{length} recorded, only {selection} analysed" if selection else f"{length} recorded",
        ", ".join([*result.profilers, *["host samples"] * bool(result.hosts)]),
    ]
    return list(filter(None, parts))


def workload(result: Result) -> str:
    """Return a phrase such as "vLLM, TP 8 PP 2"."""
    parts = [ENGINE_NAMES.get(result.workload.engine or ""), *map(layout, result.jobs[:4])]
    return ", ".join(filter(None, parts))


def layout(job: Job) -> str:
    sizes = {"TP": job.tensor_parallel, "PP": job.pipeline_stages, "DP": job.data_parallel}
    sizes["EP"] = job.expert_parallel
    split = " ".join(f"{name} {size}" for name, size in sizes.items() if size and size > 1)
    return f"{job.pool} pool {split}".strip() if job.pool else split


class _HasPhase(Protocol):
    @property
    def phase(self) -> str: ...


def phase_name(phase: _HasPhase) -> str:
    return "Steps" if phase.phase == "unknown" else _text.capitalise(phase.phase)


def step_name(phase: _HasPhase) -> str:
    """Return the heading for a column of this phase's step times."""
    return _text.capitalise(f"{phase.phase} step".removeprefix("unknown "))


def step_doubt(result: Result) -> str | None:
    """Return a few words to stand beside step times that may not be those of whole steps."""
    is_doubtful = any(one.code == "uncertain_steps" for one in result.warnings)
    return "these may not be the real steps" if is_doubtful else None


def timing(result: Result, phase: Phase) -> str:
    """Return a phrase such as "4.37 ms a step (median 4.29 ms, p99 4.51 ms), over 4 steps"."""
    median, p99 = _text.duration(phase.median_ns), _text.duration(phase.p99_ns)
    if phase.steps == 1:
        parts = [f"{_text.duration(phase.mean_ns or phase.median_ns)} a step"]
    elif phase.mean_ns is None:
        parts = [f"{median} a step (median; p99 {p99})"]
    else:
        parts = [f"{_text.duration(phase.mean_ns)} a step (median {median}, p99 {p99})"]
    if phase.batch_size:
        parts.append(f"batch {phase.batch_size:,}")
    if phase.tokens_per_s:
        parts.append(f"{phase.tokens_per_s:,.0f} tokens/s")
    parts.append(
        f"over {_text.count(phase.steps, 'step' if phase.steady else 'start-up or cut step')}"
    )
    text = ", ".join(parts)
    is_partial = (phase.steps_in_mean or phase.steps) <= _MAX_NOTED_MEAN_SHARE * phase.steps
    if is_partial and phase.max_ns >= _MIN_NOTED_STEP_RATIO * phase.median_ns:
        text += " (the mean leaves out the phase's first step)"
    own = unprofiled_phase(result, phase.phase)
    if own and (own.basis == "measured" or is_corrected(result)):
        text = f"{unprofiled_step(own)}. Recorded: {text}"
    return "; ".join(filter(None, [text, step_doubt(result)]))


def is_corrected(result: Result) -> bool:
    return bool(result.unprofiled and result.unprofiled.is_corrected)


def unprofiled_phase(result: Result, phase: str) -> UnprofiledPhase | None:
    phases = result.unprofiled.phases if result.unprofiled else []
    return next((one for one in phases if one.phase == phase), None)


def unprofiled_step(phase: UnprofiledPhase) -> str:
    """Return a phrase such as "3.8 ms a step without the profiler (estimated: 3.6 ms to 4 ms)"."""
    ends = dict.fromkeys(map(_text.duration, (phase.step_low_ns, phase.step_high_ns)))
    in_range = f": {' to '.join(ends)}" if len(ends) > 1 else ""
    return f"{_text.duration(phase.step_ns)} a step without the profiler ({phase.basis}{in_range})"


def ledgers(result: Result) -> list[tuple[str, Result | Unprofiled]]:
    """Return the ledger that the verdict is of, and the recorded one if it differs, by name."""
    unprofiled = result.unprofiled
    if not unprofiled or not (unprofiled.is_corrected or unprofiled.is_weighed):
        return [("", result)]
    name = "Without the profiler" if unprofiled.is_corrected else "In the real mix of phases"
    return [(name, unprofiled), ("As recorded", result)]


def ledger_totals(result: Result, phase: str | None) -> list[tuple[str, dict[str, int]]]:
    """Return the totals of `ledgers`, or those of one phase's steps."""
    if phase is None:
        return [(name, ledger.totals_ns) for name, ledger in ledgers(result)]
    recorded = [one.totals_ns for one in result.phases if one.phase == phase]
    if is_corrected(result) and (own := unprofiled_phase(result, phase)):
        return [
            ("Without the profiler", own.totals_ns),
            *(("As recorded", one) for one in recorded),
        ]
    return [("", one) for one in recorded]


def set_apart(result: Result, max_edges: int = 3) -> str:
    """Return sentences on the longest edges of the recording, which the verdict leaves out."""
    if is_only_startup(result):
        return " ".join(one.description for one in result.excluded[:max_edges])
    longest = sorted(result.excluded, key=lambda one: one.start_ns - one.end_ns)[:max_edges]
    sentences = [one.description for one in result.excluded if one in longest]
    if more := len(result.excluded) - len(longest):
        sentences.append(f"The report lists {more:,} more.")
    return " ".join([*sentences, "--include-startup brings this back."]) if sentences else ""


def lost_causes(result: Result) -> list[tuple[str, int]]:
    """Return the causes of lost time that take at least 0.1% of it all, costliest first."""
    return [
        (cause, ns)
        for cause, ns in result.causes_ns.items()
        if category_of(cause) in LOST_CATEGORIES and ns * 1000 >= result.basis_ns
    ]
