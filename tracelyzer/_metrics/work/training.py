"""Splits a training step into its parts, on the GPU and on the host."""

from collections import Counter

import numpy as np
import polars as pl

from tracelyzer._knowledge.causes import CODE
from tracelyzer._knowledge.patterns import SPAN_ROLES
from tracelyzer._metrics.selection import select_events
from tracelyzer._metrics.steps import representative
from tracelyzer._model.arrays import NONE, Floats
from tracelyzer._model.dataframes import codes, ints
from tracelyzer._model.intervals import Track
from tracelyzer._model.run import Run
from tracelyzer._model.schema.ranks import Rank
from tracelyzer._result.work import GroupCommunication, StepPart, Training

_PARTS = ["input", "forward", "backward", "optimizer", "communication"]
_WAITING = len(_PARTS)
_MAX_RANKS, _MAX_STEPS, _MAX_GROUPS = 8, 200, 32
"""The parts are means over this many ranks, spread over the job, and this many steps of each."""
_COLUMNS = ["start_ns", "end_ns", "step", "launch_end_ns", "op_class", "route", "training_part"]
_PART = (
    pl.when(pl.col("op_class") == "collective")
    .then(pl.lit("communication"))
    .when((pl.col("route") == "host_to_device") & (pl.col("training_part") == "forward"))
    .then(pl.lit("input"))
    .otherwise(pl.col("training_part").cast(pl.String).replace("recompute", "backward"))
    .cast(pl.Enum(_PARTS))
)


def training_record(run: Run, steps: pl.DataFrame, by_step: pl.DataFrame) -> Training | None:
    """`steps` are the selected ones, and `by_step` is that of the run's `WorkSums`."""
    if "backward" not in by_step["training_part"] or not len(steps := steps.filter(phase="train")):
        return None
    by_rank = representative(steps).sort("rank", "step").partition_by("rank")
    by_rank = [own for own in by_rank if not run.rank[own["rank"][0]].unused]
    sample = [own.tail(_MAX_STEPS) for own in by_rank[:: len(by_rank) // (_MAX_RANKS + 1) + 1]]
    on_gpu: Counter[str] = Counter()
    on_host, count = np.zeros(_WAITING + 1), sum(map(len, sample))
    for own in sample:
        rank, time = run.rank[own["rank"][0]], (own["host_start_ns"][0], own["end_ns"][-1])
        ops = run.read("gpu_ops", rank, time, _COLUMNS).with_columns(part=_PART)
        on_gpu.update(_gpu_times(ops.filter(pl.col("step").is_in(own["step"].implode()))))
        on_host += _host_times(run, rank, ops, own)
    parts = {
        name: StepPart(round(on_gpu[name] / count), round(on_host[number] / count))
        for number, name in enumerate(_PARTS)
    }
    sees_operators = any(one.operator_events for one in run.ranks)
    return Training(
        steps=max(map(len, sample)),
        **parts,
        host_waiting_ns=round(on_host[_WAITING] / count),
        recomputation_ns=round(on_gpu["recompute"] / count) if sees_operators else None,
    )


def _gpu_times(ops: pl.DataFrame) -> dict[str, int]:
    is_counted = pl.col("op_class").is_in(["compute", "fused", "collective"]) | (
        pl.col("part") == "input"
    )
    ops = ops.filter(is_counted).with_columns(ns=pl.col("end_ns") - pl.col("start_ns"))
    recomputed = ops.filter(training_part="recompute", part="backward")["ns"].sum()
    return dict(ops.group_by("part").agg(pl.sum("ns")).iter_rows()) | {"recompute": int(recomputed)}


def _host_times(run: Run, rank: Rank, ops: pl.DataFrame, steps: pl.DataFrame) -> Floats:
    """Charge the host's time in the steps to the part that it marks, or to its next launch's."""
    start, end = ints(steps, "host_start_ns"), ints(steps, "host_end_ns")
    launches = ops.drop_nulls(["launch_end_ns", "part"]).sort("launch_end_ns", maintain_order=True)
    # Any code may precede an upload, so that is no sign of preparing input.
    launches = launches.filter(pl.col("op_class").is_in(["compute", "collective"]))
    until = ints(launches, "launch_end_ns")
    leading_up = Track.of(np.append(start[0], until)[: len(until)], until, codes(launches, "part"))
    activity = run.read("host_activity", rank, (start[0], end[-1]), ["start_ns", "end_ns", "cause"])
    cause = codes(activity, "cause")
    stated = np.select(
        [
            cause == CODE["cpu.data_loading"],
            cause == CODE["cpu.host_collective"],
            cause == CODE["cpu.optimizer"],
            cause == CODE["cpu.sync"],
        ],
        [*map(_PARTS.index, ("input", "communication", "optimizer")), _WAITING],
        NONE,
    )
    doing = Track.of(ints(activity, "start_ns"), ints(activity, "end_ns"), stated)
    marked = _marked_parts(run, rank, (start[0], end[-1]))
    # Only the ledger knows of input that is prepared in code without a name.
    idle = run.read("local_ledger", rank, (start[0], end[-1]), ["start_ns", "end_ns", "cause"])
    idle = idle.filter(cause="cpu.data_loading")
    loading = Track.of(ints(idle, "start_ns"), ints(idle, "end_ns"), _PARTS.index("input"))
    pieces = doing.over(loading, marked, leading_up, Track.constant(_WAITING)).cut(start, end)
    return np.bincount(pieces.value, pieces.end - pieces.start, _WAITING + 1).astype(float)


def _marked_parts(run: Run, rank: Rank, time: tuple[int, int]) -> Track:
    spans = run.parts("spans", rank, time, ["start_ns", "end_ns", "name"])
    part = pl.col("role").cast(pl.String).cast(pl.Enum(_PARTS), strict=False)
    marked = pl.concat(
        one.with_columns(role=SPAN_ROLES.label(one["name"])).with_columns(part).drop_nulls("role")
        for one in spans
    )
    return Track.of(ints(marked, "start_ns"), ints(marked, "end_ns"), codes(marked, "role"))


def group_communication(run: Run) -> list[GroupCommunication]:
    """Return how much of each process group's time in collectives was hidden behind kernels."""
    exposed = pl.sum_horizontal("^exposed_.*_ns$")
    on_gpu = run.table("collectives").filter(~pl.col("on_host"), ~pl.col("whole_graph"))
    if not len(on_gpu := select_events(run, on_gpu.filter(pl.col("fused").ne_missing(True)))):
        return []
    groups = run.table("groups").unique("group_id").select("group_id", "kind", "size")
    sums = (
        on_gpu.group_by("group_id")
        .agg(
            ranks=pl.col("rank").unique().sort(),
            exposed_ns=exposed.sum(),
            hidden_ns=(pl.col("end_ns") - pl.col("start_ns") - exposed).clip(0).sum(),
        )
        .join(groups, "group_id", "left")
        .sort(-pl.col("exposed_ns"), "group_id")
    )
    return [GroupCommunication(**row) for row in sums.head(_MAX_GROUPS).iter_rows(named=True)]
