"""Tells which part of a training step each launch belongs to."""

import numpy as np
import polars as pl

from tracelyzer._knowledge.causes import CODE
from tracelyzer._knowledge.patterns import HOST_SIGNS, SPAN_ROLES
from tracelyzer._model.arrays import NONE, Bools
from tracelyzer._model.dataframes import DistinctNames, ints
from tracelyzer._model.intervals import Track
from tracelyzer._model.schema.events import TRAINING_PART
from tracelyzer._model.store import BlockTable
from tracelyzer._per_process.work.surroundings import Moments, has_role, spans_around

_MARKED = {"autograd": "backward", "backward": "backward", "optimizer": "optimizer"}
_MARKED |= {"forward": "forward", "loader": "input"}


def training_parts(ops: pl.DataFrame, spans: BlockTable) -> pl.Series:
    """Return each operation's part, or only nulls if nothing sets the backward pass apart.

    A launch that nothing marks belongs to the optimizer if it lies between the backward pass and
    the optimizer, as the clipping of gradients does. Otherwise it is forward.
    """
    launches = Moments.of(ops, "launch_")
    around = spans_around(spans, has_role(*_MARKED), launches)["name"]
    roles = SPAN_ROLES.label(around)
    by_span = roles.cast(pl.String).replace(_MARKED)
    family, marked = pl.col("family"), pl.col("marked")
    by_other_signs = (
        pl.when(pl.lit(pl.Series(_on_backward_thread(ops, roles))))
        .then(pl.lit("backward"))
        .when(pl.col("activity") == CODE["cpu.data_loading"])
        .then(pl.lit("input"))
        .when(family == "optimizer")
        .then(pl.lit("optimizer"))
    )
    table = ops.select(
        "launch_start", "op", marked=pl.coalesce(by_span, by_other_signs).cast(TRAINING_PART)
    )
    if "backward" not in table["marked"]:
        return table["marked"].clear(len(ops)).alias("training_part")
    passes = pl.when(marked != "input").then(marked)
    before, after = passes.forward_fill(), passes.backward_fill()
    is_between = before.is_in(["backward", "optimizer"]) & (after == "optimizer")
    unmarked = pl.when(is_between).then(pl.lit("optimizer")).otherwise(pl.lit("forward"))
    part = pl.when(pl.col("launch_start").is_not_null()).then(pl.coalesce(marked, unmarked))
    in_order = table.sort("launch_start", maintain_order=True).with_columns(part=part)
    parts = in_order.sort("op")["part"].cast(TRAINING_PART).alias("training_part")
    is_recomputed = (
        _is_recomputed(spans, launches) & (roles == "autograd").fill_null(False).to_numpy()
    )
    return parts.scatter(np.flatnonzero(is_recomputed), "recompute")


def _on_backward_thread(ops: pl.DataFrame, roles: pl.Series) -> Bools:
    """PyTorch runs the backward pass of a GPU on a thread that launches nothing else.

    A kernel's name shows that thread where no span does. It must take turns with another, which
    launches the forward pass.
    """
    names = DistinctNames.of(ops["name"])
    is_named = (HOST_SIGNS.of_distinct(names) == HOST_SIGNS.labels.index("training"))[names.index]
    threads = (
        ops.select("thread", "family", named=is_named, role=roles)
        .drop_nulls("thread")
        .group_by("thread")
        .agg(
            backward=(pl.col("named") | (pl.col("role") == "autograd")).any(),
            others=pl.col("role").is_in(["forward", "optimizer"]).any(),
            multiplies=pl.col("family").is_in(["matmul", "convolution"]).any(),
        )
    )
    if not len(threads.filter("multiplies", backward=False)):
        return np.zeros(len(ops), np.bool_)
    return np.isin(ints(ops, "thread"), ints(threads.filter("backward", others=False), "thread"))


def _is_recomputed(spans: BlockTable, launches: Moments) -> Bools:
    """Return whether each launch is in a forward operator that records its gradient.

    Within a backward pass, only a checkpoint's recomputation does that. Old versions number every
    operator, but the number then advances only where a gradient is recorded.
    """
    columns = ["thread", "start", "end", "name", "sequence"]
    numbered = pl.concat(part.drop_nulls("sequence") for part in spans.parts(columns=columns))
    is_backward = has_role("autograd", "backward")(numbered)
    advances = (pl.col("sequence").n_unique() > 1).over("thread")
    forward = numbered.filter(~is_backward).filter(advances)
    found = np.zeros(len(launches.start), np.bool_)
    for (thread,), own in forward.partition_by("thread", as_dict=True).items():
        inside, rows = Track.of(ints(own, "start"), ints(own, "end"), 1), launches.thread == thread
        found[rows] = inside.at(launches.start[rows]) != NONE
    return found
