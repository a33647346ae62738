"""What each host thread was doing at every instant, as a cause."""

from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE, Track, distinct, union
from tracelyzer._knowledge import (
    CALL_KINDS,
    CODE,
    FIRST_COLLECTIVE,
    HOST_ACTIVITIES,
    HOST_COLLECTIVES,
    NEEDS_CORE,
)
from tracelyzer._process.launches import SYNC_KINDS
from tracelyzer._process.store import Blocks, joined
from tracelyzer._process.threads import BLOCKED, GIL, OFF_CORE, PREEMPTED, ThreadStates, span_track
from tracelyzer._tables import THREAD_STATES, ints

_BY_CALL = {
    **dict.fromkeys(SYNC_KINDS, CODE["cpu.sync"]),
    **dict.fromkeys(["kernel_launch", "graph_launch", "async_copy"], CODE["cpu.launch_call"]),
    "allocator": CODE["memory.allocator"],
    "compile": CODE["cpu.compile"],
    "profiler": CODE["overhead.profiler"],
}
_CALL_CAUSES = pl.Series([_BY_CALL.get(kind) for kind in CALL_KINDS.labels])
_IS_CODE = ~pl.col("layer").is_in([*THREAD_STATES, "profiler"])
EVENTS_A_WINDOW = 600_000
_SAMPLED = 100
_ALL_TIME = (-(2**62), 2**62)
Window = tuple[int, int]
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

    def __init__(
        self, spans: Blocks, calls: pl.DataFrame, collectives: pl.DataFrame, traced: frozenset[str]
    ) -> None:
        self.spans, self.calls, self.collectives = spans, calls, collectives.sort("start", "end")
        others = spans.reduced(lambda part: part.filter(~_IS_CODE))
        self.states = ThreadStates(others, calls, traced)
        self._of_profiler = with_causes(others.filter(pl.col("layer") == "profiler"))
        self._known = spans.reduced(_with_known_causes)
        self._tracks: dict[int, Track] = {}
        self._events: dict[int, pl.DataFrame] = {}
        self.windows = _windows(spans, calls)
        """Stretches whose events fit in memory. Most traces have one."""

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
        launched = ints(ops, "launch_start")
        for thread in ops["thread"].drop_nulls().unique():
            rows = threads == thread
            found[rows] = _known(self._known.filter(thread=thread)).at(launched[rows])
        return pl.Series("activity", found, pl.Int16)

    def working(self, thread: int) -> Track:
        """Silent wherever the thread was waiting, even if it spun."""
        track = self.of(thread)
        times = distinct(track.times, self.states.of(thread).times)
        working = np.isin(track.at(times), _WORKING) & (self.states.of(thread).at(times) < BLOCKED)
        return Track.compact(times, np.where(working, 1, NONE))

    def events_of(self, thread: int, window: Window) -> pl.DataFrame:
        """A thread's spans, with the `cause` that a rule gives, and its calls, with no `layer`."""
        if thread in self._events:
            return self._events[thread]
        mine = pl.col("thread") == thread
        spans = joined(part.filter(mine, _IS_CODE) for part in self.spans.parts(*window))
        touching = (pl.col("start") <= window[1]) & (pl.col("end") >= window[0])
        calls = self.calls["start", "end", "name", "thread"].filter(mine, touching)
        events = pl.concat([with_causes(spans), calls.drop("thread")], how="diagonal").drop(
            "thread"
        )
        if len(self.windows) == 1:
            self._events[thread] = events
        return events

    def _code(self, thread: int) -> Iterator[pl.DataFrame]:
        """A thread's spans, in parts, without its collectives."""
        for part in self.spans.parts():
            part = part.filter(pl.col("thread") == thread, _IS_CODE)
            yield _without_collectives(part)

    def _build(self, thread: int) -> Track:
        spans = _without_collectives(self._known.filter(thread=thread))
        calls = self.calls.filter(pl.col("thread") == thread)
        covers = [
            [_cover(part.filter(layer=layer)) for layer in ("operator", "python")]
            for part in self._code(thread)
        ]
        operators, frames = map(joined, zip(*covers, strict=True))
        calls = calls.with_columns(cause=_CALL_CAUSES.gather(calls["kind"].to_physical()))
        activity = _between(spans, calls, "no_demand.waiting_for_requests").over(
            _between(spans, calls, "interconnect.kv_transfer", _LONG_WAIT_FOR_BATCH_NS),
            self._profiler(thread, calls),
            _capturing(calls),
            _known(calls),
            self._blocked_in_collectives(thread, calls),
            _known(_doubt_long_waits(spans)),
            span_track(calls, CODE["cpu.dispatch"]),
            span_track(operators, CODE["cpu.dispatch"]),
            span_track(frames, CODE["cpu.host_code"]),
            Track.constant(CODE["cpu.untraced"]),
        )
        return _held_up(activity, self.states.of(thread)) if self.states.traced else activity

    def _profiler(self, thread: int, calls: pl.DataFrame) -> Track:
        """A span of the profiler's that names no thread belongs to the one whose call holds it."""
        if not len(spans := self._of_profiler):
            return Track.constant(NONE)
        middle = ints(spans, "start") + (ints(spans, "end") - ints(spans, "start")) // 2
        in_call = pl.Series(span_track(calls, 1).at(middle) != NONE)
        own = spans.filter((pl.col("thread") == thread).fill_null(in_call))
        return _known(own.with_columns(pl.col("cause").fill_null(CODE["overhead.profiler"])))

    def _blocked_in_collectives(self, thread: int, calls: pl.DataFrame) -> Track:
        """Gloo runs on its own threads. This one waited if it lay silent as a collective ended."""
        if not len(self.collectives):
            return Track.constant(NONE)
        start, end = ints(self.collectives, "start"), ints(self.collectives, "end")
        probe = end - np.minimum((end - start) // 4, _HAND_OVER_NS)
        for part in chain(self._code(thread), [calls]):
            edges = np.array(_ALL_TIME), ints(part, "start"), ints(part, "end")
            moves = np.sort(np.concatenate(edges), kind="stable")
            following = np.searchsorted(moves, probe, side="right")
            start, end = np.maximum(start, moves[following - 1]), np.minimum(end, moves[following])
        return Track.of(start, end, FIRST_COLLECTIVE + np.arange(len(start)))


def _windows(spans: Blocks, calls: pl.DataFrame) -> list[Window]:
    if spans.rows + len(calls) <= EVENTS_A_WINDOW:
        return [_ALL_TIME]
    parts = chain(spans.parts(), [calls])
    sample = np.sort(np.concatenate([ints(part, "start")[::_SAMPLED].copy() for part in parts]))
    stride = max(EVENTS_A_WINDOW // _SAMPLED, 1)
    return list(pairwise(distinct(np.array(_ALL_TIME), sample[stride::stride]).tolist()))


def _with_known_causes(spans: pl.DataFrame) -> pl.DataFrame:
    known = spans.filter(HOST_ACTIVITIES.numbers(spans["name"]) != NONE)
    return with_causes(known.filter(_IS_CODE))


def _without_collectives(spans: pl.DataFrame) -> pl.DataFrame:
    return spans.filter(HOST_COLLECTIVES.numbers(spans["name"]) == NONE)


def _cover(spans: pl.DataFrame) -> pl.DataFrame:
    start, end = union(ints(spans, "start"), ints(spans, "end"))
    return pl.DataFrame({"start": start, "end": end})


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
    if len(waits) < 2:
        return Track.constant(NONE)
    end, following = np.maximum.accumulate(ints(waits, "end"))[:-1], ints(waits, "start")[1:]
    launches = ints(calls.filter("launched"), "start")
    quiet = np.searchsorted(launches, end) == np.searchsorted(launches, following)
    quiet &= (following > end) & (following - end < longest)
    return Track.of(end[quiet], following[quiet], CODE[cause])


def _capturing(calls: pl.DataFrame) -> Track:
    marks = calls.filter(pl.col("kind").is_in(["begin_capture", "end_capture"]))
    if not len(marks):
        return Track.constant(NONE)
    pairs = marks.with_columns(pl.col("end").shift(-1)).filter(
        pl.col("kind") == "begin_capture", pl.col("kind").shift(-1) == "end_capture"
    )
    return span_track(pairs, CODE["cpu.compile"])
