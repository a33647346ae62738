"""Limits that make a command fail, for use in CI. A limit that cannot be judged fails too."""

import re
from collections.abc import Collection, Iterator
from typing import Self

from msgspec import Struct

from tracelyzer import _text
from tracelyzer._knowledge.causes import CAUSES, LOST_CATEGORIES, category_of
from tracelyzer._result import Result
from tracelyzer._result.comparison import CONFOUNDS, Comparison, Delta, PhaseDelta
from tracelyzer._result.judged import is_only_startup, judged


def parse_share(text: str) -> float:
    """Parse "5%" as 0.05, or raise ValueError. The sign is required, since 0.2 is ambiguous."""
    if not (match := re.fullmatch(r"\s*([0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+)\s*%\s*", text)):
        raise ValueError(f"a limit is given in percent, like 5% or 2.5%, not {text!r}")
    return float(match[1]) / 100


class ShareGate(Struct, frozen=True):
    name: str
    """It is a lost category, one of its causes, or `lost` for all of them."""
    limit: float

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, limit = (part.strip() for part in text.lower().partition("="))
        is_cause = name in CAUSES and category_of(name) in LOST_CATEGORIES
        if not is_cause and name not in (*LOST_CATEGORIES, "lost"):
            raise ValueError(
                f"--fail-above takes NAME=PERCENT, like cpu=20%, not {text!r}; NAME is "
                f"{', '.join(LOST_CATEGORIES)}, a cause such as cpu.gc, or lost for them all"
            )
        if (share := parse_share(limit)) > 1:
            raise ValueError(f"no share of GPU time can be above {limit}")
        return cls(name, share)

    def failures(self, result: Result) -> Iterator[str]:
        ledger = judged(result)
        lost_ns = sum(ledger.totals_ns[category] for category in LOST_CATEGORIES)
        ns = (ledger.totals_ns | ledger.causes_ns | {"lost": lost_ns}).get(self.name, 0)
        possible_ns = min(ns + _uncertain_ns(result, self.name), ledger.basis_ns)
        if result.hang:
            yield f"{self.name} cannot be judged, since the run hangs."
        elif not ledger.basis_ns:
            yield f"{self.name} cannot be judged, since there is no GPU time."
        elif is_only_startup(result):
            yield f"{self.name} cannot be judged, since only start-up was recorded."
        elif ns > self.limit * ledger.basis_ns:
            share = _text.percent(ns, ledger.basis_ns, 1)
            unprofiled = " without the profiler" * bool(
                result.unprofiled and result.unprofiled.is_corrected
            )
            limit = f"{100 * self.limit:g}%"
            yield f"{self.name} is {share} of GPU time{unprofiled}; the limit is {limit}."
        elif possible_ns > self.limit * ledger.basis_ns:
            yield f"{self.name} cannot be judged, since the capture may hide more of it."


def _uncertain_ns(result: Result, name: str) -> int:
    """Return the time that could also belong to this loss, where the capture cannot tell."""
    codes = {one.code for one in result.warnings}
    if "missing_ranks" in codes and ("skipped_file" in codes or category_of(name) == "imbalance"):
        return result.basis_ns
    if "cut_short" in codes:
        return result.basis_ns
    if result.verdict.bottleneck != "unknown":
        return result.suspected_collective_ns
    if codes & {"missing_gpu_work", "unreadable_events", "missing_phase", "checkpoint_left_out"}:
        return result.basis_ns
    unproven = {"unknown", "interconnect"} - {category_of(name)} if name != "lost" else set()
    hidden = result.causes_ns.get("work.opaque_graph", 0) + result.suspected_collective_ns
    return hidden + sum(judged(result).totals_ns[category] for category in unproven)


def _is_noise(phase: PhaseDelta) -> bool:
    return phase.verdict == "same" and phase.time.noise_ns is not None


def slowdowns(comparison: Comparison, results: Collection[Result], limit: float) -> Iterator[str]:
    """Yield each reason to fail `--fail-slower`.

    Phases and common batch sizes are judged separately, so that a gain cannot hide a loss.
    """
    if any(result.hang for result in results):
        yield "it cannot be judged, since a run hangs."
        return
    if any(one.code == "cut_short" for result in results for one in result.warnings):
        yield "it cannot be judged, since a capture is cut short."
        return
    if any(map(is_only_startup, results)):
        yield "it cannot be judged, since a capture holds only start-up."
        return
    if not comparison.same_work:
        yield "it cannot be judged, since the runs have no steps that are known to be alike."
        return
    codes = {warning.code for warning in comparison.warnings}
    if "partial_capture" in codes and comparison.before.gpus != comparison.after.gpus:
        yield "it cannot be judged, since one capture lacks GPUs that the other has."
    for phase in comparison.phases:
        if phase.confound:
            what = f"{phase.phase} steps".removeprefix("unknown ")
            yield f"{what} cannot be judged, since {CONFOUNDS[phase.confound]}."
    for name in comparison.unjudged:
        yield f"{name} steps cannot be judged, since too few are alike; --phase leaves them out."

    def slower(what: str, time: Delta) -> str:
        share = _text.percent(time.share, 1, 1)
        doubt = ", though that may be noise" * (not time.significant)
        return (
            f"{what.removeprefix('unknown ')} {share} slower{doubt}; the limit is {100 * limit:g}%."
        )

    failed = [
        one
        for one in comparison.phases
        if one.time.share > limit and not _is_noise(one) and not one.confound
    ]
    for phase in failed:
        what = "the run is" if comparison.unit == "run" else f"{phase.phase} steps are"
        yield slower(what, phase.time)
    for phase in (one for one in comparison.phases if one not in failed):
        if (usual := phase.without_lone_stalls) and usual.share > limit:
            what = f"{phase.phase} steps".removeprefix("unknown ")
            yield slower(
                f"{what} cannot be judged. If a stall that came once is left out, they are", usual
            )
    for group in comparison.common_groups if not failed and comparison.verdict != "same" else ():
        if group.time.share > limit and group.phase not in comparison.confounded_phases:
            yield slower(f"{group.phase} steps at batch {group.batch_size} are", group.time)
