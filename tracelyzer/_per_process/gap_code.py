"""Names the host code that fills each launch gap."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tracelyzer._attribution.gpu_ledger import Bubbles, cut_by_thread, gap_owners
from tracelyzer._knowledge.causes import CODE, FIRST_COLLECTIVE, codes_with
from tracelyzer._knowledge.patterns import HOST_ACTIVITIES, LIBRARY_FRAMES, STEP_MARKERS
from tracelyzer._knowledge.thresholds.findings import MAX_CONTROL_COPY_BYTES
from tracelyzer._knowledge.thresholds.host_threads import (
    MIN_BLOCKING_UPLOAD_DELAY_NS,
    MIN_ROUND_TRIP_BYTES,
)
from tracelyzer._model.arrays import (
    NONE,
    Bools,
    Ints,
    Rows,
    filter_rows,
    index_of,
    is_among,
    prepend,
    run_ends,
    sorted_unique,
)
from tracelyzer._model.dataframes import DistinctNames, codes, flags, ints, nullable
from tracelyzer._model.imported import ROUTE
from tracelyzer._model.intervals import BEFORE_ALL_TIME, Track, union
from tracelyzer._model.names import renamed
from tracelyzer._model.schema.hosts import GAP_PATTERN
from tracelyzer._per_process.host_activity import ALL_TIME, HostActivity, Window
from tracelyzer._per_process.spans import CALL, Stack

NO_PROBE = BEFORE_ALL_TIME
"""The `probe` of an interval that takes its names from its own time."""
_NAME_COLUMNS = ["function", "stage", "operator"]
_PATTERNS = pl.Series("pattern", GAP_PATTERN.categories, GAP_PATTERN)
_POLLING = codes_with("polling")
_NameTracks = tuple[DistinctNames, list[Track]]
"""The names of a stack's rows, and for each of _NAME_COLUMNS a track of those rows."""


class CodeNames:
    """Gives three names to every instant of a thread.

    `function` is the innermost of the program's own functions, `stage` the innermost span that a
    rule knows, and `operator` the outermost operator, or else the CUDA call. Annotations that
    differ only in a counter have one name, so that their time adds up.
    """

    def __init__(self, host: HostActivity, active: Window = ALL_TIME) -> None:
        """`active` runs from the first GPU operation to the last, after which nothing is named."""
        self._host, (self._since, self._until) = host, active
        self._cache: dict[int, _NameTracks] = {}

    def label(self, intervals: Rows) -> Iterator[pl.DataFrame]:
        """Yield the intervals with their names, split where those change, in at least one part.

        An interval has a `start`, an `end`, a `thread` and a `probe`. If its probe is a time, it
        stays whole and takes that instant's names. All columns but the last two are passed on.
        """
        threads, is_empty = intervals["thread"], True
        for thread in dict.fromkeys(threads[run_ends(threads)].tolist()):
            of_thread = filter_rows(intervals, threads == thread)
            for window in self._host.windows:
                if len((part := _clip(of_thread, window))["start"]):
                    is_empty = False
                    yield _label(part, *self._tracks(thread, window, part["probe"]))
        if is_empty:
            no_names = DistinctNames.of(pl.Series(dtype=pl.Categorical))
            no_rows = {name: column[:0] for name, column in intervals.items()}
            yield _label(no_rows, no_names, [Track.constant(NONE)] * len(_NAME_COLUMNS))

    def _tracks(self, thread: int, window: Window, probes: Ints) -> _NameTracks:
        if len(self._host.windows) > 1:
            instants = np.sort(probes) if (probes != NO_PROBE).all() else None
            return self._build_tracks(thread, self._host.stack(thread, window, instants))
        if thread not in self._cache:
            self._cache[thread] = self._build_tracks(thread, self._host.stack(thread, window))
        return self._cache[thread]

    def _build_tracks(self, thread: int, stack: Stack) -> _NameTracks:
        """A server with nothing to do polls. The span that says so names all of that time."""
        activity, stack = self._host.of(thread), stack.where(stack.start <= self._until)
        awaits_batch = activity.values == CODE["cpu.worker_broadcast"]
        idle = is_among(activity.values, _POLLING) | (awaits_batch & (activity.times < self._since))
        if idle.any():
            idling = Track.compact(activity.times, np.where(idle, 1, NONE)).non_null_intervals()
            stack = stack.where(~_lies_within(stack, *idling) | HOST_ACTIVITIES.matches(stack.name))
        names = stack.name
        if common := self._host.common_names:
            merged = renamed(names.names, pl.col("name").replace(common))
            names = DistinctNames.of(merged).part(names.index)
        return names, _name_tracks(stack)


def _name_tracks(stack: Stack) -> list[Track]:
    def innermost(chosen: Bools) -> Track:
        rows = np.flatnonzero(chosen)
        return Track.of(stack.start[rows], stack.end[rows], rows)

    is_library, is_marker = LIBRARY_FRAMES.matches(stack.name), STEP_MARKERS.matches(stack.name)
    is_operator, is_frame = stack.is_in("operator") & ~is_marker, stack.is_in("python")
    operators_end = np.maximum.accumulate(np.where(is_operator, stack.end, BEFORE_ALL_TIME))
    is_outermost_operator = operators_end > prepend(BEFORE_ALL_TIME, operators_end)[:-1]
    operator = innermost(is_outermost_operator).over(innermost(stack.layer == CALL))
    own_frames = innermost(is_frame & ~is_library)
    # Most of a stack is library frames that the program's own hide, so those are left out early.
    is_hidden = _lies_within(stack, *union(*own_frames.non_null_intervals()))
    function = own_frames.over(
        innermost(stack.is_in("annotation") & ~is_marker),
        operator,
        innermost(is_frame & is_library & ~is_hidden),
    )
    stage = innermost(HOST_ACTIVITIES.matches(stack.name) & (stack.layer != CALL))
    return [function, stage, operator]


def _lies_within(stack: Stack, start: Ints, end: Ints) -> Bools:
    """Return whether each span lies within one of some sorted, disjoint intervals."""
    return stack.end <= prepend(BEFORE_ALL_TIME, end)[start.searchsorted(stack.start, "right")]


def _label(intervals: Rows, names: DistinctNames, tracks: list[Track]) -> pl.DataFrame:
    has_probe = intervals["probe"] != NO_PROBE
    split, whole = np.flatnonzero(~has_probe), np.flatnonzero(has_probe)
    changes = sorted_unique(*(track.times if len(split) else track.times[:1] for track in tracks))
    pieces = Track(changes, changes).cut(intervals["start"][split], intervals["end"][split])
    source = np.append(split[pieces.source], whole)
    instants = np.append(pieces.start, intervals["probe"][whole])
    passed_on = (name for name in intervals if name not in ("start", "end", "thread", "probe"))
    found = (names.at(track.at(instants)) for track in tracks)
    return pl.DataFrame(
        {
            "start": np.append(pieces.start, intervals["start"][whole]),
            "end": np.append(pieces.end, intervals["end"][whole]),
            **{name: intervals[name][source] for name in passed_on},
            **dict(zip(_NAME_COLUMNS, found, strict=True)),
        }
    )


def _clip(intervals: Rows, window: Window) -> Rows:
    """Return the intervals whose probe is in the window, and the parts of the others that are."""
    if window == ALL_TIME:
        return intervals
    (start, end), probe = window, intervals["probe"]
    overlaps = (intervals["start"] < end) & (intervals["end"] > start)
    rows = filter_rows(
        intervals, np.where(probe == NO_PROBE, overlaps, (probe >= start) & (probe < end))
    )
    return rows | {
        edge: np.where(rows["probe"] == NO_PROBE, rows[edge].clip(start, end), rows[edge])
        for edge in ("start", "end")
    }


def host_work(
    ops: pl.DataFrame, bubbles: Bubbles, ledger: Track, host: HostActivity, names: CodeNames
) -> Iterator[pl.DataFrame]:
    """Yield the launch gaps in pieces: `start`, `end`, `cause`, `gap`, `pattern` and three names.

    Until the next launch returns, a gap is named for the code that ran. The rest of it is named for
    that launch. `sync_function` and `sync_operator` name the call that drained the queue, if any.
    """
    gaps = np.flatnonzero(bubbles.is_launch_gap)
    start, end, next_op = bubbles.start[gaps], bubbles.end[gaps], bubbles.after[gaps]
    threads, launch_start = ints(ops, "thread")[next_op], ints(ops, "launch_start")[next_op]
    launch_end = ints(ops, "launch_end")[next_op].clip(start, end)
    owners = gap_owners(ops, bubbles, host)
    before, after = ledger.cut(owners.start, owners.end), ledger.cut(launch_end, end)
    cause = np.append(before.value, after.value)
    pieces = {
        "start": np.append(before.start, after.start),
        "end": np.append(before.end, after.end),
        "gap": np.append(owners.source[before.source], after.source),
        "cause": np.where(cause >= FIRST_COLLECTIVE, CODE["cpu.host_collective"], cause),
        "thread": np.append(owners.value[before.source], threads[after.source]),
        "probe": np.append(np.full(len(before.start), NO_PROBE), launch_start[after.source]),
    }

    just_before = cut_by_thread(host.of, start - 1, start, threads)
    follows_sync = np.zeros(len(gaps), np.bool_)
    follows_sync[just_before.source[just_before.value == CODE["cpu.sync"]]] = True
    openings = {"start": start, "end": start, "thread": threads, "probe": start - 1}
    syncs = pl.concat(
        names.label(filter_rows(openings | {"gap": np.arange(len(gaps))}, follows_sync))
    )
    sync_of_gap = index_of(ints(syncs, "gap"), np.arange(len(gaps)))
    pattern_of_gap = _copy_patterns(ops, bubbles.before[gaps], next_op, follows_sync)

    for part in names.label(pieces):
        sync = nullable("row", sync_of_gap[ints(part, "gap")])
        yield part.with_columns(
            pattern=_PATTERNS[pattern_of_gap[ints(part, "gap")]],
            sync_function=pl.lit(syncs["function"]).gather(sync),
            sync_operator=pl.lit(syncs["operator"]).gather(sync),
        )


def _copy_patterns(ops: pl.DataFrame, before: Ints, after: Ints, follows_sync: Bools) -> Ints:
    """Return each gap's index in GAP_PATTERN, from the operations before and after it."""
    route, size = codes(ops, "route"), ints(ops, "bytes")
    upload, download = map(ROUTE.categories.to_list().index, ("host_to_device", "device_to_host"))
    route_before = np.where(before == NONE, NONE, route[before])
    is_round_trip = (route_before == download) & (route[after] == upload)
    is_round_trip &= size[after] >= MIN_ROUND_TRIP_BYTES
    is_even = (2 * size[after] >= size[before]) & (size[after] <= 2 * size[before])
    called = ints(ops, "launch_start")[before]
    is_blocking = (route_before == upload) & flags(ops, "pageable")[before] & (called != NONE)
    is_blocking &= ints(ops, "start")[before] - called >= MIN_BLOCKING_UPLOAD_DELAY_NS
    is_pageable = flags(ops, "pageable") & (size >= MAX_CONTROL_COPY_BYTES)
    patterns = {
        "round_trip": is_round_trip & is_even,
        "uneven_round_trip": is_round_trip,
        "blocking_upload": is_blocking & follows_sync,
        "pageable": is_pageable[after] | (is_pageable[before] & (before != NONE)),
    }
    return np.select(list(patterns.values()), list(map(_PATTERNS.to_list().index, patterns)))
