"""Sums the kernels of the selected time by what they are part of, in one pass over them."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracelyzer._metrics.work.savings import SAVED_LAUNCHES, SAVINGS, with_savings
from tracelyzer._model.arrays import NONE, Floats, Ints, run_numbers
from tracelyzer._model.dataframes import ints
from tracelyzer._model.run import Run

CODE_KEYS = [
    *("phase", "cause", "name", "family", "operator", "shapes", "types", "precision"),
    *("is_modelled", "module", "source", "annotation"),
]
IN_GRAPHS, NOT_LAUNCHED = "(inside CUDA graphs)", "(launch not recorded)"
NO_OPERATOR = "(no operator)"
IS_WORK = pl.col("cause").is_not_null()

_COLUMNS = [
    *("rank", "start_ns", "end_ns", "stream", "name", "kind", "op_class", "family", "call_kind"),
    *("operator", "shapes", "types", "operator_share", "flops", "operand_bytes", "precision"),
    *("module", "source", "annotation", "training_part", "blocks_per_sm"),
]
_WORK_CAUSES = pl.Enum(["work.compute", "work.fused", "work.opaque_graph"])
_CAUSE = pl.coalesce(
    pl.when(applies).then(pl.lit(cause, _WORK_CAUSES))
    for applies, cause in (
        (pl.col("kind") == "graph", "work.opaque_graph"),
        (pl.col("op_class") == "fused", "work.fused"),
        (pl.col("op_class") == "compute", "work.compute"),
    )
)
_OPERATOR = pl.coalesce(
    pl.when(applies).then(name)
    for applies, name in (
        (pl.col("operator_share").is_not_null(), pl.col("operator")),
        (pl.col("call_kind") == "graph_launch", pl.lit(IN_GRAPHS, pl.Categorical)),
        (pl.col("call_kind").is_null(), pl.lit(NOT_LAUNCHED, pl.Categorical)),
        (pl.lit(True), pl.lit(NO_OPERATOR, pl.Categorical)),
    )
)


class WorkSums(NamedTuple):
    """`ns` is a share of the ledger's useful work, in which kernels that overlap split their time.

    `kernel_ns` is their own time. The first two tables also have the columns of SAVINGS.
    """

    by_code: pl.DataFrame
    """By CODE_KEYS, with `count`, `calls`, `flops` and `bytes`. A collective has no `cause`."""
    by_step: pl.DataFrame
    """By `rank`, `step`, `family` and `training_part`, with `count` and SAVED_LAUNCHES.

    `weight_flops` are those of the multiplies that are not batched.
    """
    step_operators: pl.DataFrame
    """The `ns` by `rank`, `step` and `operator`."""


def sum_work(run: Run) -> WorkSums:
    phases = run.table("steps").select("rank", "step", pl.col("phase").cast(pl.Categorical))
    used = [rank.rank for rank in run.ranks if not rank.unused]
    times, count = pl.col("ns", "kernel_ns", *SAVINGS).sum(), pl.len().cast(pl.Int64)
    multiplies_weights = pl.col("operator").is_in(["aten::mm", "aten::addmm"])
    by_code, by_step, step_operators = [], [], []
    for batch in run.batches("gpu_ops", _COLUMNS):
        is_kernel = pl.col("op_class").is_in(["compute", "fused", "collective"])
        ops = _selected(run, batch.filter(is_kernel, pl.col("rank").is_in(used)))
        ops = with_savings(ops).with_columns(
            operator=_OPERATOR, is_modelled=pl.col("operand_bytes").is_not_null()
        )
        by_code.append(
            ops.join(phases, ["rank", "step"], "left", maintain_order="left")
            .group_by(CODE_KEYS, maintain_order=True)
            .agg(
                times,
                pl.sum("flops"),
                bytes=pl.sum("operand_bytes"),
                calls=pl.sum("operator_share"),
                count=count,
            )
        )
        work = ops.filter(IS_WORK)
        by_step.append(
            work.group_by("rank", "step", "family", "training_part", maintain_order=True).agg(
                times,
                pl.col(SAVED_LAUNCHES.values()).sum(),
                count=count,
                weight_flops=(pl.col("flops") * multiplies_weights).sum(),
            )
        )
        by_operator = work.filter(pl.col("operator_share").is_not_null()).group_by(
            "rank", "step", "operator", maintain_order=True
        )
        step_operators.append(by_operator.agg(pl.sum("ns")))
    totals = pl.concat(by_code).group_by(CODE_KEYS, maintain_order=True).sum()
    return WorkSums(_as_in_ledger(run, totals), pl.concat(by_step), pl.concat(step_operators))


def _selected(run: Run, ops: pl.DataFrame) -> pl.DataFrame:
    """Return the operations that touch the selected time, with their `step` and their times."""
    ops = ops.with_columns(pl.col("family").fill_null("other"), cause=_CAUSE)
    rank, start, end = (ints(ops, name) for name in ("rank", "start_ns", "end_ns"))
    step, inside = np.full((2, len(ops)), NONE)
    firsts = np.flatnonzero(np.diff(rank, prepend=NONE)).tolist()
    for rows in map(slice, firsts, [*firsts[1:], None]):
        track = run.selected_track(int(rank[rows.start]))
        at_start, inside[rows] = track.at(start[rows]), track.covered(start[rows], end[rows])
        step[rows] = np.where(at_start == NONE, track.at(end[rows] - 1), at_start)
    ns, computes = (end - start).astype(float), (ops["op_class"] == "compute").to_numpy()
    ns[computes] = _shared_lengths(rank[computes], start[computes], end[computes])
    ns *= inside / np.maximum(end - start, 1)
    return ops.with_columns(step=step, ns=ns, kernel_ns=end - start).filter(inside > 0)


def _shared_lengths(rank: Ints, start: Ints, end: Ints) -> Floats:
    """Return each kernel's length, where each instant is split among those that run in it."""
    if not ((start[1:] < end[:-1]) & (rank[1:] == rank[:-1])).any():
        return (end - start).astype(float)
    edges, opens = np.append(start, end), np.repeat([1, -1], len(start))
    order = np.lexsort((edges, np.tile(run_numbers(rank), 2)))
    running = opens[order].cumsum()[:-1]
    pieces = np.where(running > 0, np.diff(edges[order]) / np.maximum(running, 1), 0)
    elapsed = np.empty(len(edges))
    elapsed[order] = np.append(0, pieces.cumsum())
    return np.asarray(elapsed[len(start) :] - elapsed[: len(start)])


def _as_in_ledger(run: Run, sums: pl.DataFrame) -> pl.DataFrame:
    """A whole graph or a fused kernel may also wait for other ranks, which is no work."""
    charged = run.table("rank_ledger").group_by("cause").agg(pl.sum("total_ns"))
    total = pl.col("cause").cast(pl.String).replace_strict(dict(charged.iter_rows()), default=0)
    scaled = pl.col("ns") * total / pl.col("ns").sum().over("cause")
    return sums.with_columns(ns=pl.when(IS_WORK).then(scaled.fill_nan(0)).otherwise("ns"))
