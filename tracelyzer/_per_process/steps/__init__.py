"""Finds a GPU's steps, and gives each operation to the step in which it was launched."""

from typing import Literal

import numpy as np
import polars as pl
from msgspec import Struct

from tracelyzer._knowledge.causes import CODE, codes_with
from tracelyzer._knowledge.patterns import KERNEL_PURPOSES
from tracelyzer._knowledge.thresholds.step_detection import (
    DRAINED_STEP_MARGIN_NS,
    MIN_PHASE_KERNELS_SHARE,
)
from tracelyzer._model.arrays import NONE, Ints, is_among
from tracelyzer._model.dataframes import ints
from tracelyzer._model.intervals import AFTER_ALL_TIME, Track
from tracelyzer._per_process.host_activity import HostActivity, launching_threads
from tracelyzer._per_process.steps.markers import find_markers
from tracelyzer._per_process.steps.unmarked import find_unmarked_steps

_PREPARING = codes_with("prepares_step")
_AWAITING_GPU = [CODE["cpu.sync"], CODE["cpu.worker_broadcast"]]


class Steps(Struct, frozen=True):
    table: pl.DataFrame
    """The steps in order. Each runs on the GPU from `start` to `end`. A null start stands for the
    GPU's first operation."""
    source: Literal["markers", "repetition"] | None
    may_be_layers: bool


class Workload(Struct, frozen=True):
    """What a process does, which decides the phase of a step that states none."""

    is_serving: bool
    first_backward: int | None
    """When it first showed a sign of training, if it did."""


def find_steps(
    ops: pl.DataFrame, host: HostActivity, workload: Workload, waits: pl.DataFrame | None = None
) -> Steps:
    """Return one GPU's steps."""
    markers, launch_times = find_markers(host.known), ops["launch_start"].forward_fill()
    if not launch_times.count():
        launch_times, markers = ops["start"], markers.clear()
    launched = ints(launch_times.to_frame("time"), "time")
    source: Literal["markers", "repetition"] = "markers" if len(markers) else "repetition"
    if len(markers):
        step, may_be_layers = _steps_by_markers(ops, launched, markers), False
    else:
        starts, may_be_layers = find_unmarked_steps(ops, launched, host, workload.first_backward)
        step = starts.searchsorted(launched, "right") - 1
        markers = pl.concat([markers, pl.DataFrame({"start": starts[:-1]})], how="diagonal")
    totals = _step_totals(ops, step, launched)
    in_steps = totals.filter(pl.col("step").is_between(0, len(markers) - 1))
    markers = markers[in_steps["step"]].rename({"start": "marker_start", "end": "marker_end"})
    table = _with_host_time(_describe_steps(in_steps.hstack(markers), workload), ops, host, waits)
    return Steps(table, source if len(table) else None, may_be_layers)


def _steps_by_markers(ops: pl.DataFrame, launched: Ints, markers: pl.DataFrame) -> Ints:
    """Return each operation's step, by the marker that last began before its launch.

    A step outlasts its marker, since engines sample after the marker has closed. It ends at the
    next marker, or sooner at the first launch that prepares the next batch.
    """
    start, end = ints(markers, "start"), ints(markers, "end")
    step = start.searchsorted(launched, "right") - 1
    outside_markers = (step == NONE) | (launched > end[step])
    preparing = outside_markers & is_among(ints(ops, "activity"), _PREPARING)
    early_start = np.full(len(markers) + 1, AFTER_ALL_TIME)
    np.minimum.at(early_start, step[preparing] + 1, launched[preparing])
    # Nothing ends the last step, so it gets twice the longest time between two markers.
    if len(markers) > 1:
        early_start[-1] = min(early_start[-1], end[-1] + 2 * (start[1:] - end[:-1]).max() + 1)
    return np.asarray(step + (launched >= early_start[step + 1]), np.int64)


def _step_totals(ops: pl.DataFrame, step: Ints, launched: Ints) -> pl.DataFrame:
    """Return a row for each `step` that has operations, and for those before and after all."""
    compute, purpose = pl.col("compute_ns"), pl.col("purpose")
    return (
        ops.lazy()
        .with_columns(
            step=step,
            launched=launched,
            purpose=KERNEL_PURPOSES.label(ops["name"]),
            compute_ns=(pl.col("end") - pl.col("start")) * (pl.col("class") == "compute"),
        )
        .group_by("step")
        .agg(
            pl.col("end").max(),
            compute.sum(),
            graphed_ns=(compute * (pl.col("call_kind") == "graph_launch")).sum(),
            attention_ns=(compute * (pl.col("family") == "attention")).sum(),
            prefill_ns=(compute * (purpose == "prefill")).sum(),
            decode_ns=(compute * (purpose == "decode")).sum(),
            launches=pl.col("correlation").n_unique().cast(pl.Int64),
            graph_launches=pl.col("correlation")
            .filter(call_kind="graph_launch")
            .n_unique()
            .cast(pl.Int64),
            first_launch=pl.col("launched").min(),
            last_launch=pl.coalesce("launch_end", "launched").max(),
        )
        .sort("step")
        .with_columns(end=pl.col("end").cum_max(), start=pl.col("end").cum_max().shift())
        .collect(engine="in-memory")
    )


def _describe_steps(steps: pl.DataFrame, workload: Workload) -> pl.DataFrame:
    """Return each step's phase, batch and extent on the host, from its totals and its marker."""
    prefill, decode, mixed = (pl.col(name).fill_null(0) for name in ("prefill", "decode", "mixed"))
    compute = pl.col("compute_ns")
    graphed = 2 * pl.col("graphed_ns") > compute
    phase_rules = [
        ((mixed > 0) | ((prefill > 0) & (decode > 0)), "mixed"),
        (prefill > 0, "prefill"),
        (decode > 0, "decode"),
        (pl.col("dummy"), "unknown"),
        (pl.lit(workload.first_backward is not None), "train"),
        (pl.col("prefill_ns") > MIN_PHASE_KERNELS_SHARE * compute, "prefill"),
        (pl.col("decode_ns") > MIN_PHASE_KERNELS_SHARE * compute, "decode"),
        (graphed & workload.is_serving, "decode"),
    ]
    phases = (pl.when(applies).then(pl.lit(phase)) for applies, phase in phase_rules)
    requests = prefill + decode + mixed
    tokens = pl.col("prefill_tokens").fill_null(0) + pl.col("decode_tokens").fill_null(decode)
    counts_all_tokens = (prefill + mixed == 0) | pl.col("prefill_tokens").is_not_null()
    host_start = pl.min_horizontal("marker_start", "first_launch").cum_max()
    host_end = host_start.shift(-1).fill_null(pl.max_horizontal("marker_end", "last_launch"))
    return steps.select(
        *("start", "end", "compute_ns", "attention_ns", "context_tokens"),
        *("launches", "graph_launches"),
        dummy=pl.col("dummy").fill_null(False),
        phase=pl.coalesce(*phases, pl.lit("unknown")),
        batch_size=pl.when(requests > 0).then(requests),
        tokens=pl.when(tokens > 0, counts_all_tokens).then(tokens),
        graphed=graphed,
        host_start=host_start,
        host_end=pl.max_horizontal(host_start, host_end),
        pace=pl.lit(None, pl.Float64),
    )


def _with_host_time(
    steps: pl.DataFrame, ops: pl.DataFrame, host: HostActivity, waits: pl.DataFrame | None
) -> pl.DataFrame:
    """Add the host's working time on each step, and whether it then waited for the GPU.

    `waits` are the host's waits for the GPU. They can look like work: a launch call waits for room
    in the queue, and the autograd thread records nothing while the main thread synchronises.
    """
    gpu_end, host_end = ints(steps, "end"), ints(steps, "host_end")
    threads, waited = launching_threads(ops), np.zeros(len(steps), np.bool_)
    for activity in map(host.of, threads):
        waited |= activity.at(gpu_end - 1) == CODE["cpu.sync"]
        waited |= is_among(activity.at(gpu_end - DRAINED_STEP_MARGIN_NS), _AWAITING_GPU)
    working = Track.constant(NONE).over(*map(host.working, threads))
    if waits is not None and len(waits):
        both = Track.of(ints(waits, "start"), ints(waits, "end"), 0).over(working)
        working = Track(both.times, np.where(both.values == 1, 1, NONE))
    return steps.with_columns(
        host_ns=working.covered(ints(steps, "host_start"), host_end),
        drained=waited & (host_end >= gpu_end),
    )
