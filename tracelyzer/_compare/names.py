"""Lists the changes that have a name: that of a cause, of some kernels or of a host function."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec.structs import asdict

from tracelyzer._compare.name_lists import Subject, merge_names, whole_run_times
from tracelyzer._compare.samples import RunSteps
from tracelyzer._compare.statistics import Moments, deltas
from tracelyzer._knowledge.thresholds.comparison import MIN_NEW_NAME_RATIO
from tracelyzer._result import PROFILED_NAMES, TOP_FUNCTIONS, TOP_NAMES, Result
from tracelyzer._result.comparison import Delta, LayersDelta, NamedDelta


def with_names(names: Iterable[str], changes: Iterable[Delta]) -> Iterator[NamedDelta]:
    return (NamedDelta(**asdict(one), name=name) for name, one in zip(names, changes, strict=False))


def largest_first(changes: Iterable[NamedDelta]) -> list[NamedDelta]:
    present = (one for one in changes if one.before_ns or one.after_ns)
    return sorted(present, key=lambda one: (not one.significant, -abs(one.change_ns), one.name))


def without_cutoff_artefacts(
    changes: list[NamedDelta], list_length: int = PROFILED_NAMES
) -> list[NamedDelta]:
    """Drop the names that one run may lack only because a result lists just its costliest."""
    sides = [[one.before_ns for one in changes], [one.after_ns for one in changes]]
    before, after = (
        min(filter(None, ns)) if np.count_nonzero(ns) >= list_length else 0 for ns in sides
    )
    return [
        one
        for one in changes
        if (one.before_ns or one.after_ns > MIN_NEW_NAME_RATIO * before)
        and (one.after_ns or one.before_ns > MIN_NEW_NAME_RATIO * after)
    ]


def whole_run_deltas(sides: Sequence[RunSteps], what: Subject) -> list[NamedDelta]:
    """Compare the times by name where a run has no steps, as means over GPUs."""
    lists = [whole_run_times(side.result, what) for side in sides]
    if what in ("families", "operators") and not all(lists):
        return []
    parts = [
        side.units * len(side.result.gpus) if side.units else len(side.steps) for side in sides
    ]
    names, places = merge_names([[name for name, _ in times] for times in lists])
    before, after = (
        Moments.of(np.bincount(place, [ns for _, ns in times], len(names))[None] / count)
        for place, times, count in zip(places, lists, parts, strict=True)
    )
    changes = list(with_names(names, deltas([(before, after)], 0)))
    if what == "families":
        return changes
    return without_cutoff_artefacts(changes, TOP_NAMES if what == "kernels" else TOP_FUNCTIONS)


def layers_delta(results: Sequence[Result], phase: str | None) -> LayersDelta | None:
    """Compare the typical layers of a phase, if the steps that they are from are alike."""
    found = [
        own.layers
        for result in results
        for own in (result.work.phases if result.work else [])
        if own.phase == phase and own.layers
    ]
    if len(found) < len(results) or len({(one.batch_size, one.tokens) for one in found}) > 1:
        return None
    before, after = found
    return LayersDelta(
        count_before=before.count,
        count_after=after.count,
        layer=Delta(before.layer_ns, after.layer_ns, None, False),
        outside_layers=Delta(before.outside_layers_ns, after.outside_layers_ns, None, False),
    )
