"""Each stream as a chain of points, and the waits between streams."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE, Bools, Ints
from tracelyzer._knowledge import CODE
from tracelyzer._replay.collectives import Collectives
from tracelyzer._replay.holds import Holds, find_holds
from tracelyzer._replay.operations import Operations
from tracelyzer._replay.parts import Parts, Role

_GAP = CODE["overhead.kernel_gaps"]


@dataclass(frozen=True)
class Streams:
    ops: Operations
    holds: Holds
    eager: Bools
    """It was launched by itself, from code that a CUDA graph could replace."""
    ready: Ints
    """Each operation's first point. `ended` is its last, with NONE after them for NONE."""
    ended: Ints


def add_streams(parts: Parts, ops: Operations, offset: int, collectives: Collectives) -> Streams:
    holds, row, start, end = find_holds(ops), ops["row"], ops["start"], ops["end"]
    shared = row != NONE
    eager = ops.where(_capturable())
    excess = np.rint((end - start) * collectives.excess_share(ops)).astype(np.int64)
    extra = np.where(shared, collectives.unexplained[row], excess)
    lost_launch = ops["thread"] == NONE

    def stacked(*slots: Ints | Bools | int) -> Ints:
        return np.stack(np.broadcast_arrays(start, *slots)[1:], axis=1)

    # Five points: ready, started, released by the other ranks, past its extra time, and ended.
    present = stacked(1, holds.delay > 0, shared, extra > 0, 1).astype(np.bool_)
    points = parts.chains(
        stacked(np.diff(ops["lane"], prepend=NONE) != 0, 0, 0, 0, 0)[present].astype(np.bool_),
        stacked(start, start, end, end, end)[present] + offset,
        ns=stacked(
            holds.gap,
            holds.delay,
            0,
            extra,
            np.where(shared, collectives.transfer[row], end - start - excess),
        )[present],
        cause=stacked(
            _GAP,
            np.where(lost_launch, CODE["unknown.missing_launch"], CODE["unknown.queued"]),
            ops["cause"],
            np.where(shared, collectives.unexplained_cause[row], ops["cause"]),
            ops["cause"],
        )[present],
        role=stacked(
            np.where(eager, Role.EAGER_GAP, Role.GPU),
            Role.GPU,
            Role.ORDER,
            np.where(shared, Role.GPU, Role.EXCESS),
            Role.GPU,
        )[present],
        worker=np.repeat(ops["worker"], present.sum(axis=1)),
        step=np.repeat(ops["step"], present.sum(axis=1)),
    )
    ready, started, released, _, ended = points[np.cumsum(present) - 1].reshape(-1, 5).T
    collectives.arrive[row[shared]] = started[shared]
    collectives.released[row[shared]] = released[shared]
    ended = np.append(ended, NONE)
    parts.link(
        ended[holds.follows],
        ready,
        role=holds.role,
        worker=ops["worker"],
        ns=holds.gap,
        cause=_GAP,
        step=ops["step"],
    )
    return Streams(ops, holds, eager, ready, ended)


def _capturable() -> pl.Expr:
    """In a step that runs from graphs, only what lies between two of them could join them."""
    launched, from_graph = pl.col("launch_start"), pl.col("call_kind") == "graph_launch"
    step, length = ["worker", "step"], pl.col("end") - pl.col("start")
    graphs = launched.filter(from_graph)
    graphed = (2 * length.filter(from_graph).sum() > length.sum()).over(step)
    return (
        pl.col("call_kind").is_in(["kernel_launch", "async_copy"])
        & (pl.col("activity").fill_null(NONE) == NONE)
        & (~graphed | launched.is_between(graphs.min().over(step), graphs.max().over(step)))
    )
