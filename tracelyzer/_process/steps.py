"""Finds a GPU's steps, and gives each operation to one through its launch."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE, Bools, Ints, Track
from tracelyzer._knowledge import CODE, KERNEL_PURPOSES, STEP_MARKERS
from tracelyzer._knowledge.rules import distinct_names
from tracelyzer._process.host import HostActivity
from tracelyzer._process.repetition import repeating_starts
from tracelyzer._tables import ints

_COUNTS = ["prefill", "decode", "mixed", "prefill_tokens", "decode_tokens", "context_tokens"]
_GROUPS = [*_COUNTS, "dummy"]
_USED = ["start", "end", "name", "class", "correlation", "thread", "activity"]
_USED += ["call_kind", "launch_start", "launch_end"]
_PREPARING = [CODE["cpu.scheduling"], CODE["cpu.input_prep"]]
_AWAITING_GPU = [CODE["cpu.sync"], CODE["cpu.worker_broadcast"]]
_LAST_MOMENTS_NS = 100_000
_APART = 1 << 24
"""More than any trace has steps."""
_MOST_COMPUTE = 0.6
_TELLING_SHARE = 0.2
"""Of compute time, in kernels that only one phase uses."""


@dataclass(frozen=True)
class Steps:
    table: pl.DataFrame
    """In order. A step runs on the GPU from `start` (null for the first operation) to `end`."""
    source: Literal["markers", "repetition"] | None


def find_steps(ops: pl.DataFrame, host: HostActivity, guess: str) -> Steps:
    """`guess` is the phase of a step that states none: `train`, `serve` or `unknown`."""
    ops = ops[_USED]
    marks = _markers(
        host.spans.reduced(lambda part: part.filter(STEP_MARKERS.numbers(part["name"]) != NONE))
    )
    source: Literal["markers", "repetition"] = "markers" if len(marks) else "repetition"
    launched = ops.select(pl.col("launch_start").forward_fill())["launch_start"]
    if launched.null_count() == len(ops):
        launched, marks, source = ops["start"], marks.clear(), "repetition"
    at = np.asarray(launched.fill_null(NONE).to_numpy(), np.int64)
    if len(marks):
        step = _assign(ops, at, marks)
    else:
        starts = pl.Series("start", repeating_starts(ops, at, host.spans), pl.Int64)
        step = np.searchsorted(starts.to_numpy(), at, side="right") - 1
        marks = pl.concat([marks, starts.head(-1).to_frame()], how="diagonal")
    table = _totals(ops.with_columns(step=pl.Series(step), at=pl.Series(at)))
    compute_ns = int(table["compute_ns"].sum())
    table = table.filter(pl.col("step") >= 0, pl.col("step") < len(marks))
    if source == "repetition" and table["compute_ns"].sum() < _MOST_COMPUTE * compute_ns:
        table = table.clear()  # the layers of one pass
    table = table.hstack(marks[table["step"]].rename({"start": "marked", "end": "mark_end"}))
    table = _with_host(_with_phase(table, guess), ops, host)
    table = table.with_columns(pace=pl.lit(None, pl.Float64))
    return Steps(table.drop("step"), source if len(table) else None)


def _markers(spans: pl.DataFrame) -> pl.DataFrame:
    """`start`, `end`, the stated counts and `dummy`."""
    names = distinct_names(spans["name"])
    kinds = STEP_MARKERS.label(names["name"])
    present = set(kinds.unique())
    used = next((kind for kind in STEP_MARKERS.labels if kind in present), "")
    names = names.filter(kinds.cast(pl.String) == used)
    schema = {"name": pl.Categorical(), **dict.fromkeys(_GROUPS, pl.String())}
    parts = [pl.DataFrame(schema=schema)]
    for pattern in (one for kind, some in STEP_MARKERS.ordered() if kind == used for one in some):
        if len(found := names.filter(pl.col("text").str.contains(pattern))):
            groups = found["text"].str.extract_groups(pattern).struct
            stated_groups = (groups.field(name) for name in groups.fields if name in _GROUPS)
            parts.append(found.drop("text").with_columns(stated_groups))
    stated = pl.concat(parts, how="diagonal").unique("name", keep="first")
    stated = stated.with_columns(
        pl.col(_COUNTS).cast(pl.Int32, strict=False).cast(pl.Int64), pl.col("dummy").is_not_null()
    )
    is_empty = (pl.max_horizontal("prefill", "decode", "mixed") == 0).fill_null(False)
    marks = spans.select("start", "end", "name").join(stated.filter(~is_empty), "name")
    nested = (pl.col("end") <= pl.col("end").cum_max().shift()).fill_null(False)
    return marks.sort("start", "end", descending=[False, True]).filter(~nested).drop("name")


def _assign(ops: pl.DataFrame, launched: Ints, marks: pl.DataFrame) -> Ints:
    """A marker's step lasts until the next marker, since engines sample after it has closed."""
    start, end = ints(marks, "start"), ints(marks, "end")
    step = np.searchsorted(start, launched, side="right") - 1
    between = (step == NONE) | (launched > end[step])
    # From the first launch that prepares a batch, the work is the next step's.
    preparing = np.flatnonzero(between & np.isin(ints(ops, "activity"), _PREPARING))
    turn = np.full(len(marks) + 1, np.iinfo(np.int64).max)
    np.minimum.at(turn, step[preparing] + 1, launched[preparing])
    # Nothing ends the last step, so it gets as long after its marker as any other had.
    if len(marks) > 1:
        turn[-1] = min(turn[-1], end[-1] + 2 * (start[1:] - end[:-1]).max() + 1)
    return np.asarray(step + (launched >= turn[step + 1]), np.int64)


def _totals(ops: pl.DataFrame) -> pl.DataFrame:
    time = (pl.col("end") - pl.col("start")) * (pl.col("class") == "compute")
    in_graph = pl.col("call_kind") == "graph_launch"
    purpose = pl.lit(KERNEL_PURPOSES.label(ops["name"]))
    # Products are summed far faster than the parts of each group are filtered.
    sums = {
        "compute_ns": time,
        "graphed_ns": time * in_graph,
        **{f"{one}_ns": time * (purpose == one) for one in ("attention", "decode", "prefill")},
        "launches": (
            pl.col("correlation").fill_null(NONE) * _APART + pl.col("step")
        ).is_first_distinct(),
    }
    return (
        ops.with_columns(**sums, last_launch=pl.coalesce("launch_end", "at"))
        .group_by("step")
        .agg(
            pl.col("end", "last_launch").max(),
            pl.col(list(sums)).sum().cast(pl.Int64),
            first_launch=pl.col("at").min(),
        )
        .sort("step")
        .with_columns(pl.col("end").cum_max())
        .with_columns(start=pl.col("end").shift())
    )


def _with_phase(table: pl.DataFrame, guess: str) -> pl.DataFrame:
    prefill, decode, mixed = (pl.col(name).fill_null(0) > 0 for name in _COUNTS[:3])
    graphed = 2 * pl.col("graphed_ns") > pl.col("compute_ns")
    telling = _TELLING_SHARE * pl.col("compute_ns")
    phases = [
        (mixed | (prefill & decode), "mixed"),
        (prefill, "prefill"),
        (decode, "decode"),
        (pl.col("dummy"), "unknown"),
        (pl.lit(guess == "train"), "train"),
        (pl.col("prefill_ns") > telling, "prefill"),
        (pl.col("decode_ns") > telling, "decode"),
        (graphed & (guess == "serve"), "decode"),
    ]
    named = (pl.when(condition).then(pl.lit(phase)) for condition, phase in phases)
    return table.with_columns(
        pl.col("dummy").fill_null(False),
        phase=pl.coalesce(*named, pl.lit("unknown")),
        batch_size=pl.when(prefill | decode | mixed).then(pl.sum_horizontal(_COUNTS[:3])),
        tokens=pl.when(~(prefill | mixed) | pl.col("prefill_tokens").is_not_null())
        .then(pl.sum_horizontal("prefill_tokens", pl.coalesce("decode_tokens", "decode")))
        .replace(0, None),
        graphed=graphed,
    ).drop(*_COUNTS[:5], "prefill_ns", "decode_ns", "graphed_ns")


def _with_host(table: pl.DataFrame, ops: pl.DataFrame, host: HostActivity) -> pl.DataFrame:
    """The host's own time on each step, and whether it then waited for the GPU to finish it."""
    begun = pl.min_horizontal("marked", "first_launch").cum_max()
    finished = pl.max_horizontal("mark_end", "last_launch")
    table = table.with_columns(host_start=begun).with_columns(
        host_end=pl.max_horizontal(
            "host_start", pl.coalesce(pl.col("host_start").shift(-1), finished)
        )
    )
    threads = ops["thread"].drop_nulls().unique().to_list()
    end = ints(table, "end")
    waited: Bools = np.zeros(len(table), np.bool_)
    for thread in threads:
        waited |= host.of(thread).at(end - 1) == CODE["cpu.sync"]
        waited |= np.isin(host.of(thread).at(end - _LAST_MOMENTS_NS), _AWAITING_GPU)
    working = Track.constant(NONE).over(*map(host.working, threads))
    return table.with_columns(
        host_ns=pl.Series(working.covered(ints(table, "host_start"), ints(table, "host_end"))),
        drained=pl.Series(waited) & (pl.col("host_end") >= pl.col("end")),
    ).drop("marked", "mark_end", "first_launch", "last_launch")
