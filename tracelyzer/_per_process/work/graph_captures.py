"""Gives the kernels of a replayed graph the operators that launched them while it was captured.

Nothing in a trace ties a replay to its capture. So a capture must have as many kernels, in an order
that fits their families, and must be for the step's number of tokens.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from tracelyzer._knowledge.kernel_names import MULTIPLYING, OTHER
from tracelyzer._knowledge.patterns import OPERATOR_FAMILIES
from tracelyzer._knowledge.thresholds.work import MAX_GRAPH_PADDING_RATIO, MIN_PADDED_TOKENS
from tracelyzer._model.arrays import NONE, Ints
from tracelyzer._model.dataframes import DistinctNames, ints, nullable
from tracelyzer._per_process.summary import CapturedGraph

_COPY_NODE = r"^mem(cpy|set)\d+"
"""CUDA runs some copies of a graph as kernels of its own, which no launch captured."""


def captured_launches(calls: pl.DataFrame) -> pl.DataFrame:
    """Return the launches that were recorded into graphs, each with the number of its `graph`."""
    kind = pl.col("kind")
    edge = pl.when(kind.is_in(["begin_capture", "end_capture"])).then(kind)
    # The runtime's launch holds the driver's.
    is_nested = (pl.col("end") <= pl.col("end").cum_max().shift().over("thread")).fill_null(False)
    return (
        calls.with_columns(graph=(kind == "begin_capture").fill_null(False).cum_sum())
        .filter(edge.forward_fill() == "begin_capture", kind="kernel_launch", launched=False)
        .filter(~is_nested)
    )


def with_captured_operators(
    ops: pl.DataFrame, graphs: Sequence[CapturedGraph], tokens: pl.Series
) -> pl.DataFrame:
    """Replace the operator and the code of each replayed kernel whose capture is among the graphs.

    `tokens` are those of each operation's step. The result also says which are `from_capture`.
    """
    names = DistinctNames.of(ops["name"])
    is_copy = names.names.cast(pl.String).str.contains(_COPY_NODE)[names.index]
    replays = (
        ops.select("call_number", "name", "family", "kind", "call_kind", tokens=tokens)
        .with_row_index("row")
        .filter(~is_copy, kind="kernel", call_kind="graph_launch")
        .group_by("call_number", maintain_order=True)
        .agg("row", "family", pl.first("tokens"), key=pl.col("name").to_physical())
        .group_by("key", "tokens", maintain_order=True)
        .agg("row", pl.first("family"))
    )
    source, call = np.full((2, len(ops)), NONE)
    matched: list[pl.DataFrame] = []
    for _, step_tokens, rows, families in replays.iter_rows():
        if (launches := _choose(graphs, families, step_tokens)) is not None:
            source[rows] = sum(map(len, matched)) + np.arange(len(launches))
            call[rows] = _call_numbers(np.array(rows), launches)
            matched.append(launches.drop("operator_call"))
    if not matched:
        return ops
    found = pl.concat(matched)[nullable("row", source).cast(pl.UInt32)]
    # Calls that were not captured are numbered by their spans, which are never negative.
    found = found.with_columns(operator_call=-nullable("call", call) - 1)
    is_matched = pl.Series("from_capture", source != NONE)
    replaced = (one.zip_with(is_matched, ops[one.name]) for one in found)
    with_operators = ops.with_columns(*replaced, is_matched)
    return with_operators.with_columns(pl.col("annotation").fill_null(ops["annotation"]))


def _call_numbers(rows: Ints, launches: pl.DataFrame) -> Ints:
    """Number each operator call of each replay by the row of its first kernel."""
    call = ints(launches, "operator_call")
    _, first, place = np.unique(call, return_index=True, return_inverse=True)
    return np.where(call == NONE, NONE, rows[:, first[place]])


def _choose(
    graphs: Sequence[CapturedGraph], families: list[str | None], tokens: int | None
) -> pl.DataFrame | None:
    """Return the launches of the capture that a replay is of, less whatever is in doubt."""
    fitting = [one for one in graphs if _fits(one.launches, families)]
    sizes = {number: _tokens(one.launches) for number, one in enumerate(fitting)}
    if tokens and all(sizes.values()):  # an engine pads a batch to the next size that it captured
        largest = max(MAX_GRAPH_PADDING_RATIO * tokens, MIN_PADDED_TOKENS)
        size = min((one for one in sizes.values() if one and tokens <= one <= largest), default=0)
        chosen = [fitting[number] for number, own in sizes.items() if own == size]
    else:
        chosen = fitting
    if not (tables := [one.launches for one in chosen or fitting]):
        return None
    first, *others = tables
    if any(not one["operator"].equals(first["operator"]) for one in others):
        return None
    doubtful = {
        one.name for one in first for other in others if not one.equals(other[one.name])
    } - {"operator_call"}
    if not chosen or "shapes" in doubtful:
        doubtful |= {"shapes", "values", "stated_flops", "stated_gigabytes"}
    return first.with_columns(first[name].clear(len(first)) for name in doubtful)


def _fits(launches: pl.DataFrame, families: list[str | None]) -> bool:
    """Return whether the multiplies among the kernels lie just where the operators have them."""
    if len(launches) != len(families) or not launches["operator"].count():
        return False
    expected = OPERATOR_FAMILIES.label(launches["operator"])
    calls = (
        launches.with_columns(expected=expected, family=pl.Series(families, dtype=pl.String))
        .drop_nulls("operator_call")
        .group_by("operator_call")
        .agg(
            pl.first("operator", "expected"),
            multiplies=pl.col("family").is_in(MULTIPLYING).any(),
            is_known=(pl.col("family") != OTHER).all(),
        )
    )
    expected_here, multiplies = pl.col("expected"), pl.col("multiplies")
    is_missing = expected_here.is_in(["matmul", "convolution"]) & ~multiplies & pl.col("is_known")
    is_aten = pl.col("operator").cast(pl.String).str.starts_with("aten::")
    is_stray = multiplies & is_aten & expected_here.is_null()
    return not len(calls.filter(is_missing | is_stray))


def _tokens(launches: pl.DataFrame) -> int | None:
    """Return the commonest first axis of the operators' inputs."""
    axes = (re.match(r"\[\[(\d{1,9}),", one) for one in launches["shapes"].drop_nulls())
    counts = Counter(int(one[1]) for one in axes if one)
    return counts.most_common(1)[0][0] if counts else None
