"""Two views of a process's host spans: a survey of their names, and one thread's call stack."""

from typing import Self

import numpy as np
import polars as pl
from msgspec import Struct

from tracelyzer._knowledge.patterns import (
    HOST_ACTIVITIES,
    HOST_COLLECTIVES,
    HOST_SIGNS,
    STEP_MARKERS,
)
from tracelyzer._knowledge.profilers import IDLE_OPERATOR
from tracelyzer._model.arrays import NONE, Bools, Ints, is_among
from tracelyzer._model.dataframes import DistinctNames, codes, ints
from tracelyzer._model.imported import LAYER, THREAD_STATES
from tracelyzer._model.nesting import outermost_first
from tracelyzer._model.store import BlockTable

LAYERS = {name: number for number, name in enumerate(LAYER.categories)}
CALL = NONE
"""The layer of a CUDA call in a stack."""

_CODE_LAYERS = [LAYERS[name] for name in LAYERS if name not in (*THREAD_STATES, "profiler")]


class SpanSurvey(Struct, frozen=True):
    """What one pass over all the spans finds. No rule knows most, so few need be read again."""

    names: pl.Series
    """The distinct names of all spans. The next three are those of one layer each."""
    annotations: pl.Series
    frames: pl.Series
    operators: pl.Series
    layers: set[str]
    known: pl.DataFrame
    """The spans that a rule knows as an activity, a sign, a step marker or a collective."""
    not_code: pl.DataFrame
    """The threads' states, and the profiler's own spans."""
    shapes_share: float
    """The share of the operators whose shapes were recorded."""
    idle_operators: pl.DataFrame
    """The `thread` and length in `ns` of some operators that do next to nothing."""

    @classmethod
    def of(cls, spans: BlockTable) -> Self:
        names, known, not_code = [], [], []
        by_layer: dict[str, list[pl.Series]] = {"annotation": [], "python": [], "operator": []}
        counts, with_shapes, idle = np.zeros(len(LAYERS), np.int64), 0, []
        for part in spans.parts():
            distinct, layer = DistinctNames.of(part["name"]), codes(part, "layer")
            rules = HOST_ACTIVITIES, HOST_COLLECTIVES, HOST_SIGNS, STEP_MARKERS
            is_known = np.any([one.of_distinct(distinct) != NONE for one in rules], axis=0)
            names.append(distinct.names)
            for name, found in by_layer.items():
                by_name = np.bincount(distinct.index[layer == LAYERS[name]])
                found.append(distinct.names[np.flatnonzero(by_name)])
            known.append(part.filter(is_known[distinct.index]))
            not_code.append(part.filter(~is_code(layer)))
            counts += np.bincount(layer, minlength=len(LAYERS))
            with_shapes += part["shapes"].count()
            is_idle = (distinct.names == IDLE_OPERATOR).fill_null(False).to_numpy()
            lengths = part.select("thread", ns=pl.col("end") - pl.col("start"))
            idle.append(lengths.filter(is_idle[distinct.index]))
        return cls(
            names=pl.concat(names).drop_nulls(),
            annotations=pl.concat(by_layer["annotation"]).drop_nulls(),
            frames=pl.concat(by_layer["python"]).drop_nulls(),
            operators=pl.concat(by_layer["operator"]).drop_nulls(),
            layers={name for name, number in LAYERS.items() if counts[number]},
            known=pl.concat(known),
            not_code=pl.concat(not_code),
            shapes_share=with_shapes / max(counts[LAYERS["operator"]], 1),
            idle_operators=pl.concat(idle),
        )


def is_code(layer: Ints) -> Bools:
    """Return whether each span is an annotation, an operator or a Python frame."""
    return is_among(layer, _CODE_LAYERS)


class Stack(Struct, frozen=True):
    """One thread's code and CUDA calls, by start and then the longest first."""

    start: Ints
    end: Ints
    layer: Ints
    name: DistinctNames

    @classmethod
    def of(cls, spans: pl.DataFrame, calls: pl.DataFrame, thread: int) -> Self:
        layer = np.append(codes(spans, "layer"), np.full(len(calls), CALL))
        start, end, threads = (
            np.append(ints(spans, column), ints(calls, column))
            for column in ("start", "end", "thread")
        )
        rows = np.flatnonzero((threads == thread) & is_among(layer, [*_CODE_LAYERS, CALL]))
        if (order := outermost_first(start[rows], end[rows])) is not None:
            rows = rows[order]
        name = DistinctNames.of(pl.concat([spans["name"], calls["name"]]))
        return cls(start[rows], end[rows], layer[rows], name.part(rows))

    def where(self, chosen: Bools) -> Self:
        rows = np.flatnonzero(chosen)
        return type(self)(self.start[rows], self.end[rows], self.layer[rows], self.name.part(rows))

    def is_in(self, layer: str) -> Bools:
        found: Bools = self.layer == LAYERS[layer]
        return found
