"""What each host thread was doing at every instant, as a cause."""

from functools import cache

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE, Track, distinct
from tracelyzer._knowledge import (
    CODE,
    FIRST_COLLECTIVE,
    HOST_ACTIVITIES,
    HOST_COLLECTIVES,
    NEEDS_CORE,
)
from tracelyzer._process.launches import SYNC_KINDS
from tracelyzer._process.threads import BLOCKED, GIL, OFF_CORE, PREEMPTED, ThreadStates, span_track
from tracelyzer._tables import THREAD_STATES, Process, ints

_CALL_CAUSES = {
    **dict.fromkeys(SYNC_KINDS, CODE["cpu.sync"]),
    **dict.fromkeys(["kernel_launch", "graph_launch", "async_copy"], CODE["cpu.launch_call"]),
    "allocator": CODE["memory.allocator"],
    "compile": CODE["cpu.compile"],
    "profiler": CODE["overhead.profiler"],
}
_WORKING = [
    *NEEDS_CORE,
    *(CODE[f"cpu.{detail}"] for detail in ("descheduled", "gil", "compile", "data_loading")),
    CODE["memory.allocator"],
]
_CAUSES = pl.Series([*(CODE[name] for name in HOST_ACTIVITIES.labels), None], dtype=pl.Int16)
NO_RULE = [CODE["cpu.dispatch"], CODE["cpu.host_code"], CODE["cpu.untraced"]]
_HAND_OVER_NS = 200_000
"""A thread may wake this much before the span of the collective that it waited for is closed."""
_LONG_WAIT_FOR_BATCH_NS = 100_000_000


class HostActivity:
    """Builds a thread's track on first use: most threads never launch anything."""

    def __init__(self, process: Process, calls: pl.DataFrame, collectives: pl.DataFrame) -> None:
        self.states = ThreadStates(process.spans, calls, process.states_traced)
        self._spans = process.spans.filter(~pl.col("layer").is_in(THREAD_STATES))
        self._calls = calls
        self._collectives = collectives
        self._tracks: dict[int, Track] = {}
        self.events_of = cache(self._events)

    def of(self, thread: int) -> Track:
        """A cause, or the number of the host collective that the thread waited for.

        Where no rule knows a span, operators are `cpu.dispatch` and Python is `cpu.host_code`.
        """
        if thread not in self._tracks:
            self._tracks[thread] = self._build(thread)
        return self._tracks[thread]

    def at_launch(self, ops: pl.DataFrame) -> pl.Series:
        """For each operation, the cause that a rule gives the code that launched it."""
        found, threads = np.full(len(ops), NONE), ints(ops, "thread")
        for thread in ops["thread"].drop_nulls().unique():
            rows = threads == thread
            found[rows] = _known(self.events_of(thread)).at(ints(ops, "launch_start")[rows])
        return pl.Series("activity", found)

    def working(self, thread: int) -> Track:
        """Silent wherever the thread was waiting, even if it spun."""
        track = self.of(thread)
        times = distinct(track.times, self.states.of(thread).times)
        working = np.isin(track.at(times), _WORKING) & (self.states.of(thread).at(times) < BLOCKED)
        return Track(times, np.where(working, 1, NONE))

    def _events(self, thread: int) -> pl.DataFrame:
        """A thread's spans, with the `cause` that a rule gives, and its calls, with no `layer`."""
        spans = self._spans.filter(pl.col("thread") == thread, pl.col("layer") != "profiler")
        calls = self._calls.filter(pl.col("thread") == thread).select("start", "end", "name")
        return pl.concat([with_causes(spans).drop("thread"), calls], how="diagonal")

    def _build(self, thread: int) -> Track:
        layer = pl.col("layer")
        spans = self.events_of(thread).drop_nulls("layer")
        spans = spans.filter(HOST_COLLECTIVES.label(spans["name"]).is_null())
        calls = self._calls.filter(pl.col("thread") == thread)
        calls = calls.with_columns(
            cause=pl.col("kind").cast(pl.String).replace_strict(_CALL_CAUSES, default=None)
        )
        activity = _between(spans, calls, "no_demand.waiting_for_requests").over(
            _between(spans, calls, "interconnect.kv_transfer", _LONG_WAIT_FOR_BATCH_NS),
            self._profiler(thread, calls),
            _capturing(calls),
            _known(calls),
            self._blocked_in_collectives(spans, calls),
            _known(_doubt_long_waits(spans)),
            span_track(calls, CODE["cpu.dispatch"]),
            span_track(spans.filter(layer == "operator"), CODE["cpu.dispatch"]),
            span_track(spans.filter(layer == "python"), CODE["cpu.host_code"]),
            Track.constant(CODE["cpu.untraced"]),
        )
        return _held_up(activity, self.states.of(thread)) if self.states.traced else activity

    def _profiler(self, thread: int, calls: pl.DataFrame) -> Track:
        """A span of the profiler's that names no thread belongs to the one whose call holds it."""
        spans = with_causes(self._spans.filter(pl.col("layer") == "profiler"))
        middle = ints(spans, "start") + (ints(spans, "end") - ints(spans, "start")) // 2
        in_call = pl.Series(span_track(calls, 1).at(middle) != NONE)
        own = spans.filter((pl.col("thread") == thread).fill_null(in_call))
        return _known(own.with_columns(pl.col("cause").fill_null(CODE["overhead.profiler"])))

    def _blocked_in_collectives(self, spans: pl.DataFrame, calls: pl.DataFrame) -> Track:
        """Gloo runs on its own threads. This one waited if it lay silent as a collective ended."""
        if not len(self._collectives):
            return Track.constant(NONE)
        start, end = ints(self._collectives, "start"), ints(self._collectives, "end")
        edges = [ints(table, edge) for table in (spans, calls) for edge in ("start", "end")]
        moves = np.sort(np.concatenate([[start.min()], *edges, [end.max() + 1]]))
        probe = end - np.minimum((end - start) // 4, _HAND_OVER_NS)
        following = np.searchsorted(moves, probe, side="right")
        return Track.of(
            np.maximum(start, moves[following - 1]),
            np.minimum(end, moves[following]),
            FIRST_COLLECTIVE + np.arange(len(start)),
        )


def with_causes(spans: pl.DataFrame) -> pl.DataFrame:
    return spans.with_columns(
        cause=_CAUSES.gather(HOST_ACTIVITIES.numbers(spans["name"]).astype(int))
    )


def _held_up(activity: Track, states: Track) -> Track:
    """Host work that could not run is charged to what it lacked. Known waits keep their names."""
    times = distinct(activity.times, states.times)
    cause, state = activity.at(times), states.at(times)
    working = np.isin(cause, NEEDS_CORE)
    conditions = {
        "cpu.gil": working & (state == GIL),
        "cpu.descheduled": working & (state == PREEMPTED),
        "cpu.off_core": working & (state == OFF_CORE),
        "cpu.blocked": np.isin(cause, NO_RULE) & (state >= BLOCKED),
    }
    codes = [CODE[name] for name in conditions]
    return Track(times, np.select(list(conditions.values()), codes, cause))


def _known(table: pl.DataFrame) -> Track:
    table = table.drop_nulls("cause")
    return span_track(table, ints(table, "cause"))


def _doubt_long_waits(spans: pl.DataFrame) -> pl.DataFrame:
    """A worker cannot tell a stalled scheduler from an idle server."""
    long_wait = (pl.col("cause") == CODE["cpu.worker_broadcast"]) & (
        pl.col("end") - pl.col("start") > _LONG_WAIT_FOR_BATCH_NS
    )
    doubt = CODE["unknown.scheduler_or_no_requests"]
    return spans.with_columns(cause=pl.when(long_wait).then(doubt).otherwise("cause"))


def _between(spans: pl.DataFrame, calls: pl.DataFrame, cause: str, longest: int = 2**62) -> Track:
    """A server that has nothing to run spins through its scheduler.

    So the spans that say why are joined, wherever nothing was launched between them.
    """
    waits = spans.filter(pl.col("cause") == CODE[cause]).sort("start")
    end, following = np.maximum.accumulate(ints(waits, "end"))[:-1], ints(waits, "start")[1:]
    launches = ints(calls.filter("launched"), "start")
    quiet = np.searchsorted(launches, end) == np.searchsorted(launches, following)
    quiet &= (following > end) & (following - end < longest)
    return Track.of(end[quiet], following[quiet], CODE[cause])


def _capturing(calls: pl.DataFrame) -> Track:
    marks = calls.filter(pl.col("kind").is_in(["begin_capture", "end_capture"]))
    pairs = marks.with_columns(pl.col("end").shift(-1)).filter(
        pl.col("kind") == "begin_capture", pl.col("kind").shift(-1) == "end_capture"
    )
    return span_track(pairs, CODE["cpu.compile"])
