"""The result of `compare`. docs/reference/json.md describes each key. Keys may only be added."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from tracelyzer import _text
from tracelyzer._knowledge.thresholds.comparison import MIN_COMMON_GROUP_SHARE
from tracelyzer._result import Bottleneck, Gain, Notice, json_document, previews

SCHEMA_VERSION = 1

Outcome = Literal["faster", "slower", "same", "unknown"]
Verdict = Outcome | Literal["mixed"]
Confound = Literal["profiler", "context"]
CONFOUNDS: dict[Confound, str] = {
    "profiler": "the profilers' different costs could make or hide such a change",
    "context": "the change is in attention, and the contexts may differ in length",
}


class Delta(Struct, frozen=True):
    before_ns: int
    after_ns: int
    noise_ns: int | None
    significant: bool

    @property
    def change_ns(self) -> int:
        return self.after_ns - self.before_ns

    @property
    def share(self) -> float:
        return self.change_ns / max(self.before_ns, 1)


class NamedDelta(Delta, frozen=True):
    name: str


class PhaseDelta(Struct, frozen=True):
    phase: str
    verdict: Outcome
    steps_before: int
    steps_after: int
    stalls_left_out: int
    time: Delta
    before_totals_ns: dict[str, int]
    after_totals_ns: dict[str, int]
    without_lone_stalls: Delta | None = None
    confound: Confound | None = None


class GroupDelta(Struct, frozen=True):
    phase: str
    batch_size: int | None
    tokens: int | None
    steps_before: int
    steps_after: int
    time: Delta


class RankDelta(Struct, frozen=True):
    rank: int
    time: Delta
    host: Delta
    work: Delta


class LayersDelta(Struct, frozen=True):
    count_before: int
    count_after: int
    layer: Delta
    outside_layers: Delta


class Diagnosis(Struct, frozen=True):
    id: str
    title: str
    share: float
    gain: Gain | None


class Advice(Struct, frozen=True):
    id: str
    title: str
    gain: Gain


class Side(Struct, frozen=True):
    name: str
    gpus: int
    models: list[str]
    profilers: list[str]
    bottleneck: Bottleneck
    culprit_ranks: list[int]
    findings: list[Diagnosis]
    advice: list[Advice] = []


class Prediction(Struct, frozen=True):
    id: str
    title: str
    change: str
    speedup: float
    speedup_low: float
    speedup_high: float
    is_ceiling: bool


class RankedRun(Struct, frozen=True):
    number: int
    name: str
    gpus: int
    time_ns: int | None
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    verdict: Verdict
    against_previous: Verdict | None
    bottleneck: Bottleneck


class Comparison(Struct, frozen=True):
    """What `compare` found. Times are integer nanoseconds for one step of one GPU."""

    schema_version: int
    tracelyzer_version: str
    kind: Literal["comparison"]
    title: str | None
    note: str | None
    redacted: bool
    verdict: Verdict
    summary: str
    unit: Literal["step", "run"]
    same_work: bool
    unjudged: list[str]
    warnings: list[Notice]
    before: Side
    after: Side
    phases: list[PhaseDelta]
    groups: list[GroupDelta]
    phase: str | None
    time: Delta | None
    speedup: float | None
    categories: list[NamedDelta]
    causes: list[NamedDelta]
    ranks: list[RankDelta]
    kernels: list[NamedDelta]
    functions: list[NamedDelta]
    speedup_low: float | None = None
    speedup_high: float | None = None
    prediction: Prediction | None = None
    ranking: list[RankedRun] = []
    families: list[NamedDelta] = []
    operators: list[NamedDelta] = []
    layers: LayersDelta | None = None

    @property
    def common_groups(self) -> list[GroupDelta]:
        """The groups of like steps that changed significantly and are common in their phase."""
        steps = {one.phase: one.steps_before + one.steps_after for one in self.phases}
        return [
            one
            for one in self.groups
            if one.time.significant
            and (one.steps_before + one.steps_after) / steps[one.phase] >= MIN_COMMON_GROUP_SHARE
        ]

    @property
    def confounded_phases(self) -> set[str]:
        return {one.phase for one in self.phases if one.confound}

    def to_json(self) -> str:
        """Return the document that `tracelyzer compare --json` writes."""
        return json_document(self)

    def __repr__(self) -> str:
        return previews.as_repr("Comparison", self.__rich_repr__())

    def __rich_repr__(self) -> Iterator[tuple[str, object]]:  # type: ignore[override]
        """Yield a few facts in place of every field."""
        yield "before", _text.shorten(self.before.name, previews.MAX_NAME_CHARS)
        yield "after", _text.shorten(self.after.name, previews.MAX_NAME_CHARS)
        yield "verdict", self.verdict
        yield "summary", _text.shorten(self.summary, previews.MAX_SUMMARY_CHARS)
        yield "phases", len(self.phases)
        yield "warnings", len(self.warnings)

    def _repr_html_(self) -> str:
        """Return the verdict, the largest changes and the warnings, for a notebook to show."""
        name = self.title or f"{self.before.name} to {self.after.name}"
        changes = [
            f"{one.name}: {_text.signed_duration(one.change_ns)}"
            for one in self.causes
            if one.significant
        ]
        return previews.as_html(
            f"{name} (verdict: {self.verdict})",
            self.summary,
            {"Changes by cause": changes, "Warnings": [one.message for one in self.warnings]},
        )
