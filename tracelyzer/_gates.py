"""Limits that make a command fail, for CI. One that cannot be judged fails too."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from tracelyzer import _text
from tracelyzer._comparison.document import Comparison
from tracelyzer._knowledge import CAUSES, LOST_CATEGORIES, category_of
from tracelyzer._result import Result


def parse_share(text: str) -> float:
    """Raises ValueError. Without the sign, 0.2 could mean a fifth or a five-hundredth."""
    if not (found := re.fullmatch(r"\s*([0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+)\s*%\s*", text)):
        raise ValueError(f"a limit is given in percent, like 5% or 2.5%, not {text!r}")
    return float(found[1]) / 100


@dataclass(frozen=True)
class ShareGate:
    name: str
    """A lost category, one of its causes, or `lost` for all."""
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
        return cls(name, parse_share(limit))

    def failures(self, result: Result) -> Iterator[str]:
        totals = result.totals_ns | {
            "lost": sum(map(result.totals_ns.__getitem__, LOST_CATEGORIES))
        }
        ns = (totals | result.causes_ns).get(self.name, 0)
        if not result.basis_ns:
            yield f"{self.name} cannot be judged, since there is no GPU time."
        elif ns > self.limit * result.basis_ns:
            share = _text.percent(ns, result.basis_ns, 1)
            yield f"{self.name} is {share} of GPU time, above {100 * self.limit:g}%."
        elif min(ns + _doubtful(result, self.name), result.basis_ns) > self.limit * result.basis_ns:
            yield f"{self.name} cannot be judged, since the trace cannot tell where the time went."


def _doubtful(result: Result, name: str) -> int:
    """Under a verdict of unknown, the time that may yet belong to this loss."""
    if result.verdict.bottleneck != "unknown":
        return 0
    if any(warning.code == "missing_gpu_work" for warning in result.warnings):
        return result.basis_ns
    unproven = {"unknown", "interconnect"} - {category_of(name)} if name != "lost" else set()
    hidden = result.causes_ns.get("work.opaque_graph", 0)
    return hidden + sum(result.totals_ns[category] for category in unproven)


def slowdowns(comparison: Comparison, limit: float) -> Iterator[str]:
    """Each phase is judged by itself, so that a gain in one cannot hide a loss in another."""
    if not comparison.phases or not comparison.same_work:
        yield "the runs have nothing alike to compare."
        return
    for phase in comparison.phases:
        slower = phase.time.after_ns / max(phase.time.before_ns, 1) - 1
        if slower > limit and phase.verdict != "same":
            what = "the run is" if comparison.unit == "run" else f"{phase.phase} steps are"
            doubt = ", though that may be noise" * (phase.verdict == "unknown")
            yield (
                f"{what.removeprefix('unknown ')} {_text.percent(slower, 1, 1)} slower, above "
                f"{100 * limit:g}%{doubt}."
            )
