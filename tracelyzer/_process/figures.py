"""Launch and bubble figures for one GPU, from its first operation to its last."""

import numpy as np
import polars as pl

from tracelyzer import _result
from tracelyzer._intervals import NONE, Bools, Ints, Track, union_length
from tracelyzer._knowledge import CAUSE_NAMES, CODE, FIRST_COLLECTIVE
from tracelyzer._process.ledger import Bubbles, find_bubbles
from tracelyzer._process.names import top_names
from tracelyzer._process.store import EventStore
from tracelyzer._tables import ints
from tracelyzer._text import shortened

_SIZES_NS = [0, *(first * 10**power for power in range(3, 8) for first in (3, 10))]
_LONGEST_GAPS = 3
_TIMES = ["start", "end"]
_LAUNCH = ["correlation", "launch_start", "launch_end"]


def activity(ops: pl.DataFrame) -> _result.Activity:
    span = int(ints(ops, "end").max() - ints(ops, "start").min())
    return _result.Activity(ops=len(ops), span_ns=span, busy_ns=busy_time(ops))


def busy_time(ops: pl.DataFrame) -> int:
    return union_length(ints(ops, "start"), ints(ops, "end"))


def gpu_figures(
    ops: pl.DataFrame,
    bubbles: Bubbles,
    ledger: Track,
    counters: pl.DataFrame,
    launch_thread: _result.LaunchThread | None,
    metrics: list[_result.Metric],
    chosen: Bools | None = None,
) -> _result.Figures:
    """Of the chosen operations and the bubbles before them; by default of all."""
    inner, whole = bubbles.before != NONE, ops
    ops = ops.select(*_TIMES, "name", "class", "route", "wait_inferred", *_LAUNCH, "call_kind")
    if chosen is not None:
        inner, ops = inner & chosen[bubbles.after], ops.filter(chosen)
    length = bubbles.end - bubbles.start
    gaps = np.flatnonzero(inner & bubbles.is_launch_gap)
    longest = gaps[np.argsort(-length[gaps], kind="stable")[:_LONGEST_GAPS]]
    launched = ops[[*_TIMES, *_LAUNCH]].drop_nulls("launch_start")
    calls = launched.filter(pl.col("correlation").is_first_distinct())  # a graph counts once
    compute = ops[[*_TIMES, "class", "call_kind"]].filter(pl.col("class") == "compute")
    graphed = compute.filter(pl.col("call_kind") == "graph_launch")
    inferred = ops["wait_inferred"].drop_nulls()
    reserved = ints(counters.filter(pl.col("name") == "reserved_bytes"), "value")
    return _result.Figures(
        launch_gaps=_distribution(length[gaps]),
        launch_gap_sizes=_by_size(length[gaps]),
        longest_launch_gaps=[_launch_gap(whole, bubbles, ledger, gap) for gap in longest],
        launch_calls=_distribution(ints(calls, "launch_end") - ints(calls, "launch_start")),
        launch_delays=_distribution(
            np.maximum(ints(calls, "start") - ints(calls, "launch_start"), 0)
        ),
        queue_depth=_queue_depth(launched, ops),
        bubbles=_by_size(length[inner]),
        graph_share=round(busy_time(graphed) / max(busy_time(compute), 1), 4),
        communication=_communication(ops, compute),
        stream_waits=_result.StreamWaits(
            recorded=int((~inferred).sum()), inferred=int(inferred.sum())
        ),
        top_kernels=top_names(ops.select("name", time=pl.col("end") - pl.col("start"))),
        peak_reserved_bytes=int(reserved.max()) if len(reserved) else None,
        launch_thread=launch_thread,
        metrics=metrics,
    )


def narrowed(
    figures: _result.Figures, store: EventStore, active: tuple[int, int], device: int, scope: Track
) -> _result.Figures:
    """The figures again, for the time in which the scope is not silent."""
    ops, counters = store.read("gpu_ops", *active, device), store.read("counters", *active, device)
    return gpu_figures(
        ops,
        find_bubbles(ops, active[0]),
        store.track("ledger", *active, device),
        counters,
        figures.launch_thread,
        figures.metrics,
        scope.at(ints(ops, "start")) != NONE,
    )


def _distribution(values: Ints) -> _result.Distribution:
    if not len(values):
        return _result.Distribution(0, 0, None, None, None)
    median, p99, most = (round(value) for value in np.percentile(values, [50, 99, 100]))
    return _result.Distribution(len(values), int(values.sum()), median, p99, most)


def _launch_gap(ops: pl.DataFrame, bubbles: Bubbles, ledger: Track, gap: int) -> _result.LaunchGap:
    def side(row: int) -> _result.GapSide:
        return _result.GapSide(shortened(ops["name"][row]), ops["call"][row])

    start, end = int(bubbles.start[gap]), int(bubbles.end[gap])
    pieces = ledger.between(start, end)
    codes = np.where(pieces.value >= FIRST_COLLECTIVE, CODE["cpu.host_collective"], pieces.value)
    return _result.LaunchGap(
        duration_ns=end - start,
        after_first_op_ns=start - ops["start"][0],
        cause=CAUSE_NAMES[np.bincount(codes, pieces.end - pieces.start).argmax()],
        before=side(int(bubbles.before[gap])),
        after=side(int(bubbles.after[gap])),
    )


def _queue_depth(launched: pl.DataFrame, ops: pl.DataFrame) -> _result.QueueDepth | None:
    """Operations whose launch has returned and which have not started."""
    if not len(launched):
        return None
    first, last = ops["start"][0], int(ints(ops, "end").max())
    leaves = ints(launched, "start")
    joins = np.sort(np.clip(ints(launched, "launch_end"), first, leaves))
    depth = np.arange(1, len(joins) + 1) - np.searchsorted(leaves, joins, side="right")
    mean = (leaves - joins).sum(dtype=float) / max(last - first, 1)
    return _result.QueueDepth(mean=round(float(mean), 2), max=int(depth.max(initial=0)))


def _by_size(lengths: Ints) -> list[_result.SizeBin]:
    size = np.searchsorted(_SIZES_NS, lengths, side="right") - 1
    bounds = zip(_SIZES_NS, [*_SIZES_NS[1:], None], strict=True)
    return [
        _result.SizeBin(low, high, int((size == n).sum()), int(lengths[size == n].sum()))
        for n, (low, high) in enumerate(bounds)
    ]


def _communication(ops: pl.DataFrame, compute: pl.DataFrame) -> _result.Communication:
    moves = (ops["class"] == "collective") | (ops["route"] == "peer")
    moving = ops[_TIMES].filter(moves)
    exposed = busy_time(pl.concat([moving, compute[_TIMES]])) - busy_time(compute)
    return _result.Communication(exposed_ns=exposed, hidden_ns=busy_time(moving) - exposed)
