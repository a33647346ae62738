"""Works out what each host thread was doing at every instant, as a cause."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from tracelyzer._knowledge.causes import CODE, FIRST_COLLECTIVE, codes_with
from tracelyzer._knowledge.patterns import CALL_KINDS, HOST_ACTIVITIES, HOST_COLLECTIVES
from tracelyzer._knowledge.thresholds.host_threads import (
    MAX_BATCH_WAIT_NS,
    MAX_COLLECTIVE_WAKE_UP_NS,
)
from tracelyzer._model.arrays import (
    NONE,
    Bools,
    Ints,
    filter_columns,
    is_among,
    sorted_unique,
    unique_values,
)
from tracelyzer._model.dataframes import DistinctNames, codes, flags, ints
from tracelyzer._model.intervals import AFTER_ALL_TIME, BEFORE_ALL_TIME, Track, union
from tracelyzer._model.store import BlockTable
from tracelyzer._per_process.collectives import host_collectives
from tracelyzer._per_process.labels import common_names
from tracelyzer._per_process.launches import SYNC_KINDS
from tracelyzer._per_process.spans import CALL, LAYERS, SpanSurvey, Stack, is_code
from tracelyzer._per_process.thread_states import BLOCKED, GIL, OFF_CORE, PREEMPTED, ThreadStates

Window = tuple[int, int]
ALL_TIME = (BEFORE_ALL_TIME, AFTER_ALL_TIME)
EVENTS_PER_WINDOW = 600_000
NO_RULE = codes_with("unlabelled")

_SAMPLING_STRIDE = 100
_BUSY, _NEEDS_CORE = codes_with("host_busy"), codes_with("needs_core")
_CAUSE_OF_KIND = {
    **dict.fromkeys(SYNC_KINDS, CODE["cpu.sync"]),
    **dict.fromkeys(["kernel_launch", "graph_launch", "async_copy"], CODE["cpu.launch_call"]),
    "allocator": CODE["memory.allocator"],
    "compile": CODE["cpu.compile"],
    "profiler": CODE["overhead.profiler"],
}
# These two are indexed by a label's number. Their last entry serves for NONE.
_CALL_CAUSES = np.array([*(_CAUSE_OF_KIND.get(kind, NONE) for kind in CALL_KINDS.labels), NONE])
_ACTIVITY_CAUSES = np.array([*(CODE[name] for name in HOST_ACTIVITIES.labels), NONE])
_LAUNCHES = list(map(CALL_KINDS.labels.index, ("kernel_launch", "graph_launch")))
_BEGIN_CAPTURE, _END_CAPTURE = map(CALL_KINDS.labels.index, ("begin_capture", "end_capture"))


class _Events(NamedTuple):
    """Spans or calls, each with the code of a cause or NONE."""

    start: Ints
    end: Ints
    thread: Ints
    cause: Ints

    @classmethod
    def of(cls, table: pl.DataFrame, cause: Ints) -> Self:
        return cls(ints(table, "start"), ints(table, "end"), ints(table, "thread"), cause)

    def where(self, chosen: Bools) -> Self:
        return type(self)(*filter_columns(chosen, *self))

    def track(self) -> Track:
        """Return the cause of the innermost event that has one."""
        start, end, _, cause = self.where(self.cause != NONE)
        return Track.of(start, end, cause)


class HostActivity:
    """A process's threads. A thread's track is built on first use, since most launch nothing."""

    def __init__(
        self, spans: BlockTable, survey: SpanSurvey, calls: pl.DataFrame, traced: frozenset[str]
    ) -> None:
        self.spans, self.known, self.calls = spans, survey.known, calls
        self.common_names = common_names(survey.annotations)
        self.collectives = host_collectives(self.known)
        syncs = calls.lazy().filter(pl.col("kind").is_in(SYNC_KINDS))
        self.syncs = syncs.select("start", "end", "thread", "name").collect(engine="in-memory")
        self.states = ThreadStates(survey.not_code, self.syncs, traced)
        self.windows = _split_into_windows(spans, calls)
        """Stretches of time whose events fit in memory. Most traces have one."""
        overhead = survey.not_code.filter(layer="profiler")
        self._profiler_spans = _Events.of(overhead, causes_by_rule(overhead))
        names = DistinctNames.of(self.known["name"])
        cause = _ACTIVITY_CAUSES[HOST_ACTIVITIES.of_distinct(names)][names.index]
        has_cause = (cause != NONE) & is_code(codes(self.known, "layer"))
        if (is_optimizer := cause == CODE["cpu.optimizer"]).any():
            has_cause &= ~(is_optimizer & _hold_a_launch(self.known, calls))
        self._labelled_spans = _Events.of(self.known, cause).where(has_cause)
        self._is_collective = HOST_COLLECTIVES.matches(names)[has_cause]
        self._tracks: dict[int, Track] = {}
        self._working: dict[int, Track] = {}
        self._stacks: dict[int, Stack] = {}

    def of(self, thread: int) -> Track:
        """Return a thread's track of cause codes.

        Where it waited for a host collective, the value is FIRST_COLLECTIVE plus that one's row.
        Where no rule knows a span, operators are `cpu.dispatch` and Python is `cpu.host_code`.
        """
        if thread not in self._tracks:
            self._tracks[thread] = self._build_track(thread)
        return self._tracks[thread]

    def at_launch(self, ops: pl.DataFrame) -> Ints:
        """Return, for each operation, the cause that a rule gives the code that launched it."""
        causes, threads = np.full(len(ops), NONE), ints(ops, "thread")
        launched = ints(ops, "launch_start")
        for thread in launching_threads(ops):
            spans = self._labelled_spans.where(self._labelled_spans.thread == thread)
            causes[threads == thread] = spans.track().at(launched[threads == thread])
        return causes

    def working(self, thread: int) -> Track:
        """Return a track that is null wherever the thread was waiting, even if it spun."""
        if thread not in self._working:
            activity, states = self.of(thread), self.states.of(thread)
            busy = Track.compact(activity.times, is_among(activity.values, _BUSY).astype(np.int64))
            blocked = Track.compact(states.times, np.where(states.values >= BLOCKED, 0, NONE))
            both = blocked.over(busy)
            self._working[thread] = Track(both.times, np.where(both.values == 1, 1, NONE))
        return self._working[thread]

    def stack(self, thread: int, window: Window, instants: Ints | None = None) -> Stack:
        """Return a thread's code and calls in one of the windows.

        Given sorted `instants`, it may leave out the events that hold none of them.
        """
        if len(self.windows) == 1:
            if thread not in self._stacks:
                self._stacks[thread] = Stack.of(self.spans.read(), self.calls, thread)
            return self._stacks[thread]

        def select_wanted(events: pl.DataFrame) -> pl.DataFrame:
            start, end = ints(events, "start"), ints(events, "end")
            wanted = (ints(events, "thread") == thread) & (end >= window[0])
            if instants is not None:
                wanted &= np.append(instants, AFTER_ALL_TIME)[instants.searchsorted(start)] < end
            return events.filter(wanted)

        spans = self.spans.parts(*window, ["start", "end", "thread", "layer", "name"])
        calls = self.calls.select("start", "end", "thread", "name")
        calls = calls.filter(pl.col("start") <= window[1], pl.col("end") >= window[0])
        return Stack.of(pl.concat(map(select_wanted, spans)), select_wanted(calls), thread)

    def _code_spans(self, thread: int) -> Iterator[list[Ints]]:
        """Yield the start, end and layer of a thread's code, in parts, without its collectives."""
        stacks: Iterable[Stack]
        if len(self.windows) == 1:
            stacks = [self.stack(thread, ALL_TIME)]
        else:
            stacks = (Stack.of(part, self.calls.clear(), thread) for part in self.spans.parts())
        for stack in stacks:
            wanted = (stack.layer != CALL) & ~HOST_COLLECTIVES.matches(stack.name)
            yield filter_columns(wanted, stack.start, stack.end, stack.layer)

    def _build_track(self, thread: int) -> Track:
        """Lay the kinds of evidence over one another, from the most specific to the least."""
        spans = self._labelled_spans
        spans = spans.where((spans.thread == thread) & ~self._is_collective)
        is_own, kinds = ints(self.calls, "thread") == thread, codes(self.calls, "kind")
        calls = _Events.of(self.calls, _CALL_CAUSES[kinds]).where(is_own)
        launches = calls.start[flags(self.calls, "launched")[is_own]]
        collective_waits = _CollectiveWaits(self.collectives)
        collective_waits.narrow(calls.start, calls.end)
        covered: dict[str, list[tuple[Ints, Ints]]] = {"operator": [], "python": []}
        for start, end, layer in self._code_spans(thread):
            collective_waits.narrow(start, end)
            for name, intervals in covered.items():
                intervals.append(union(*filter_columns(layer == LAYERS[name], start, end)))
        covered["operator"].append((calls.start, calls.end))
        dispatch, frames = (np.concatenate(parts, axis=1) for parts in covered.values())
        activity = _polling(spans, launches, "no_demand.waiting_for_requests").over(
            _polling(spans, launches, "interconnect.kv_transfer", MAX_BATCH_WAIT_NS),
            self._profiler_overhead(thread, calls),
            _graph_captures(calls, kinds[is_own]),
            calls.track(),
            collective_waits.track(),
            _doubt_long_batch_waits(spans).track(),
            Track.of(dispatch[0], dispatch[1], CODE["cpu.dispatch"]),
            Track.of(frames[0], frames[1], CODE["cpu.host_code"]),
            Track.constant(CODE["cpu.untraced"]),
        )
        return _apply_states(activity, self.states.of(thread)) if self.states.traced else activity

    def _profiler_overhead(self, thread: int, calls: _Events) -> Track:
        """A span of the profiler's that names no thread belongs to the one whose call holds it."""
        if not len((spans := self._profiler_spans).start):
            return Track.constant(NONE)
        middle = spans.start + (spans.end - spans.start) // 2
        in_call = Track.of(calls.start, calls.end, 1).at(middle) != NONE
        own = spans.where(np.where(spans.thread == NONE, in_call, spans.thread == thread))
        cause = np.where(own.cause == NONE, CODE["overhead.profiler"], own.cause)
        return Track.of(own.start, own.end, cause)


class _CollectiveWaits:
    """Finds when a thread waited for host collectives, which Gloo runs on threads of its own.

    The wait is the stretch, shortly before a collective's end, in which none of the thread's events
    begins or ends. It starts as the whole collective, and each batch of events narrows it.
    """

    def __init__(self, collectives: pl.DataFrame) -> None:
        self._start, self._end = ints(collectives, "start"), ints(collectives, "end")
        margin = np.minimum((self._end - self._start) // 4, MAX_COLLECTIVE_WAKE_UP_NS)
        self._near_end = self._end - margin

    def narrow(self, start: Ints, end: Ints) -> None:
        if len(self._near_end):
            edges = np.sort(np.concatenate((ALL_TIME, start, end)))
            following = edges.searchsorted(self._near_end, "right")
            self._start = np.maximum(self._start, edges[following - 1])
            self._end = np.minimum(self._end, edges[following])

    def track(self) -> Track:
        return Track.of(self._start, self._end, FIRST_COLLECTIVE + np.arange(len(self._start)))


def launching_threads(ops: pl.DataFrame) -> list[int]:
    return [thread for thread in unique_values(ints(ops, "thread")) if thread != NONE]


def causes_by_rule(spans: pl.DataFrame) -> Ints:
    """Return the code of the cause that the rules give each span's name, or NONE."""
    causes: Ints = _ACTIVITY_CAUSES[HOST_ACTIVITIES.numbers(spans["name"])]
    return causes


def _hold_a_launch(spans: pl.DataFrame, calls: pl.DataFrame) -> Bools:
    is_launch = is_among(codes(calls, "kind"), _LAUNCHES)
    times = np.sort(ints(calls, "start")[is_launch])
    return times.searchsorted(ints(spans, "end")) > times.searchsorted(ints(spans, "start"))


def _split_into_windows(spans: BlockTable, calls: pl.DataFrame) -> list[Window]:
    if spans.rows + len(calls) <= EVENTS_PER_WINDOW:
        return [ALL_TIME]
    parts = chain(spans.parts(columns=["start"]), [calls])
    starts = np.concatenate([ints(part, "start")[::_SAMPLING_STRIDE].copy() for part in parts])
    stride = max(EVENTS_PER_WINDOW // _SAMPLING_STRIDE, 1)
    edges = sorted_unique(np.array(ALL_TIME), np.sort(starts)[stride::stride])
    return list(pairwise(edges.tolist()))


def _apply_states(activity: Track, states: Track) -> Track:
    """Charge host work that could not run to what it lacked. Known waits keep their causes."""
    times = sorted_unique(activity.times, states.times)
    cause, state = activity.at(times), states.at(times)
    needs_core = is_among(cause, _NEEDS_CORE)
    conditions = {
        CODE["cpu.gil"]: needs_core & (state == GIL),
        CODE["cpu.descheduled"]: needs_core & (state == PREEMPTED),
        CODE["cpu.off_core"]: needs_core & (state == OFF_CORE),
        CODE["cpu.blocked"]: is_among(cause, NO_RULE) & (state >= BLOCKED),
    }
    return Track(times, np.select(list(conditions.values()), list(conditions), cause))


def _doubt_long_batch_waits(spans: _Events) -> _Events:
    is_long = spans.end - spans.start > MAX_BATCH_WAIT_NS
    doubtful = is_long & (spans.cause == CODE["cpu.worker_broadcast"])
    unknown = CODE["unknown.scheduler_or_no_requests"]
    return spans._replace(cause=np.where(doubtful, unknown, spans.cause))


def _polling(spans: _Events, launches: Ints, cause: str, max_gap_ns: int = AFTER_ALL_TIME) -> Track:
    """Return the gaps between a cause's spans in which nothing was launched, with that cause.

    A server that has nothing to run spins through its scheduler, and that is part of the wait.
    """
    waits = spans.where(spans.cause == CODE[cause])
    order = waits.start.argsort(kind="stable")
    start, end = np.maximum.accumulate(waits.end[order])[:-1], waits.start[order][1:]
    is_polling = launches.searchsorted(start) == launches.searchsorted(end)
    is_polling &= end - start < max_gap_ns
    return Track.of(start[is_polling], end[is_polling], CODE[cause])


def _graph_captures(calls: _Events, kinds: Ints) -> Track:
    edges = np.flatnonzero(is_among(kinds, (_BEGIN_CAPTURE, _END_CAPTURE)))
    paired = (kinds[edges[:-1]] == _BEGIN_CAPTURE) & (kinds[edges[1:]] == _END_CAPTURE)
    start, end = calls.start[edges[:-1][paired]], calls.end[edges[1:][paired]]
    return Track.of(start, end, CODE["cpu.compile"])
