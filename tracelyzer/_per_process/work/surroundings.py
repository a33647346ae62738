"""Finds the spans around each launch: its operator, module, source line and annotation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from tracelyzer._knowledge.patterns import LIBRARY_FRAMES, SPAN_ROLES, STEP_MARKERS
from tracelyzer._model.arrays import NONE, Bools, Ints, index_of, sorted_unique, unique_values
from tracelyzer._model.dataframes import DistinctNames, codes, ints, nullable
from tracelyzer._model.intervals import AFTER_ALL_TIME, BEFORE_ALL_TIME
from tracelyzer._model.names import renamed
from tracelyzer._model.nesting import last_reaching, outermost_first
from tracelyzer._model.store import BlockTable
from tracelyzer._per_process.labels import common_names
from tracelyzer._per_process.spans import LAYERS

Chooser = Callable[[pl.DataFrame], Bools]
"""It says which of some spans are wanted."""
OPERATOR_COLUMNS = ["name", "shapes", "types", "values", "stated_flops", "stated_gigabytes"]


class Moments(NamedTuple):
    """Calls, or instants, on host threads. The thread is NONE for one that is not known."""

    thread: Ints
    start: Ints
    end: Ints

    @classmethod
    def of(cls, table: pl.DataFrame, prefix: str = "") -> Self:
        return cls(
            ints(table, "thread"), ints(table, f"{prefix}start"), ints(table, f"{prefix}end")
        )

    def where(self, condition: Bools, otherwise: "Moments") -> "Moments":
        return Moments(*(np.where(condition, *both) for both in zip(self, otherwise, strict=True)))


def spans_around(
    spans: BlockTable, is_wanted: Chooser, moments: Moments, columns: Sequence[str] = ("name",)
) -> pl.DataFrame:
    """Return some columns of the innermost wanted span that holds each moment, or nulls.

    Spans are stored in no order, so the best one so far is kept while their blocks are read.
    """
    needed = list(dict.fromkeys(["start", "end", "thread", "layer", "name", *columns]))
    best, best_start, best_end = (
        np.full(len(moments.start), one) for one in (NONE, BEFORE_ALL_TIME, AFTER_ALL_TIME)
    )
    kept: list[pl.DataFrame] = []
    starts = sorted_unique(moments.start)
    for part in spans.parts(columns=needed):
        part = part.filter(_holds_a_start(part, starts))
        part = part.filter(is_wanted(part))
        start, end, threads = (ints(part, name) for name in ("start", "end", "thread"))
        kept.append(part[:0, list(columns)])
        for thread in (one for one in unique_values(threads) if one != NONE):
            own = np.flatnonzero(threads == thread)
            if (order := outermost_first(start[own], end[own])) is not None:
                own = own[order]
            is_near = (moments.start >= start[own[0]]) & (moments.start <= end[own].max())
            rows = np.flatnonzero(is_near & (moments.thread == thread))
            begun = start[own].searchsorted(moments.start[rows], "right") - 1
            around = last_reaching(end[own], begun, moments.end[rows])
            begins, ends = start[own[around]], end[own[around]]
            is_within = (begins == best_start[rows]) & (ends <= best_end[rows])
            is_better = (around != NONE) & ((begins > best_start[rows]) | is_within)
            rows, around = rows[is_better], own[around[is_better]]
            distinct, place = np.unique(around, return_inverse=True)
            best[rows] = sum(map(len, kept)) + place
            best_start[rows], best_end[rows] = start[around], end[around]
            kept.append(part[distinct, list(columns)])
    return pl.concat(kept)[nullable("row", best).cast(pl.UInt32)]


def _holds_a_start(spans: pl.DataFrame, starts: Ints) -> Bools:
    """Most Python calls launch nothing, and need not be nested."""
    following = np.append(starts, AFTER_ALL_TIME)[starts.searchsorted(ints(spans, "start"))]
    return np.asarray(following <= ints(spans, "end"))


def in_layer(layer: str) -> Chooser:
    return lambda spans: codes(spans, "layer") == LAYERS[layer]


def has_role(*roles: str) -> Chooser:
    """Choose the spans to which host.toml gives one of these roles."""
    wanted = [SPAN_ROLES.labels.index(role) for role in roles]

    def is_wanted(spans: pl.DataFrame) -> Bools:
        names = DistinctNames.of(spans["name"])
        return np.isin(SPAN_ROLES.of_distinct(names), wanted)[names.index]

    return is_wanted


def _is_own_frame(spans: pl.DataFrame) -> Bools:
    return in_layer("python")(spans) & ~LIBRARY_FRAMES.matches(DistinctNames.of(spans["name"]))


def _is_own_annotation(spans: pl.DataFrame) -> Bools:
    """A step's marker would hold all of its work, and a library's label repeats the operator."""
    if not (found := in_layer("annotation")(spans)).any():
        return found
    is_marker = STEP_MARKERS.matches(DistinctNames.of(spans["name"]))
    return found & ~is_marker & ~has_role("autograd", "library_label")(spans)


def find_code(
    spans: BlockTable, layers: set[str], launches: Moments, is_training: bool
) -> pl.DataFrame:
    """Return the `module`, `source` and `annotation` of each launch.

    Backward runs on a thread of its own, outside the program's code. Its work counts for the code
    of the forward operator that it differentiates, and for the annotation around the whole pass.
    """
    found = dict.fromkeys(["module", "source", "annotation"], _no_names(len(launches.start)))
    if layers.isdisjoint(["python", "annotation"]):
        return pl.DataFrame(found)
    is_backward, moments = np.zeros(len(launches.start), np.bool_), launches
    if is_training:
        node = spans_around(spans, has_role("autograd"), launches, ["name", "sequence"])
        is_backward = node["name"].is_not_null().to_numpy()
        forward = _forward_operators(spans, ints(node, "sequence"))
        moments = forward.where(forward.thread != NONE, launches)
    if "python" in layers:
        found["source"] = spans_around(spans, _is_own_frame, moments)["name"]
        modules = spans_around(spans, has_role("module"), moments)["name"]
        found["module"] = renamed(modules, pl.col("name").str.replace(r"_\d+$", ""))
    if "annotation" in layers:
        labels = spans_around(spans, _is_own_annotation, launches)["name"]
        if is_backward.any() and len(others := launches.thread[~is_backward]):
            threads, counts = np.unique(others, return_counts=True)
            caller = np.where(is_backward, threads[counts.argmax()], NONE)
            of_pass = spans_around(spans, _is_own_annotation, launches._replace(thread=caller))
            labels = labels.fill_null(of_pass["name"])
        found["annotation"] = renamed(labels, pl.col("name").replace(common_names(labels)))
    return pl.DataFrame(found)


def _forward_operators(spans: BlockTable, sequences: Ints) -> Moments:
    """Return the operator that made the autograd node with each sequence number."""
    columns = ["thread", "start", "end", "name", "sequence"]
    if (sequences == NONE).all():
        return Moments(sequences, sequences, sequences)
    numbered = pl.concat(part.drop_nulls("sequence") for part in spans.parts(columns=columns))
    is_backward = has_role("autograd", "backward")(numbered)
    # Each thread counts by itself, so what the backward thread recomputes repeats the numbers.
    backward_threads = numbered["thread"].filter(is_backward).implode()
    on_backward_thread = numbered["thread"].is_in(backward_threads).to_numpy()
    left_out = is_backward if on_backward_thread.all() else on_backward_thread
    latest_first = numbered.filter(~left_out).sort("start", descending=True)
    rows = np.where(sequences == NONE, NONE, index_of(ints(latest_first, "sequence"), sequences))
    return Moments.of(latest_first[nullable("row", rows).cast(pl.UInt32)])


def _no_names(count: int) -> pl.Series:
    return pl.Series("name", dtype=pl.Categorical).clear(count)
