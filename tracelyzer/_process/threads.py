"""Whether a thread was running, blocked, waiting for the GIL or off its core."""

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE, Ints, Track
from tracelyzer._knowledge import OS_CALLS
from tracelyzer._process.launches import SYNC_KINDS
from tracelyzer._tables import ints

RUNNING, GIL, PREEMPTED, OFF_CORE, BLOCKED = NONE, 0, 1, 2, 3
"""Track values. OFF_CORE is preempted or asleep. Blocked in the call `names[n]` is BLOCKED + n."""

_LONGEST_PREEMPTION_NS = 200_000_000
"""Two periods of a CPU quota. A thread that is away for longer is more likely asleep."""


class ThreadStates:
    def __init__(self, spans: pl.DataFrame, calls: pl.DataFrame, traced: frozenset[str]) -> None:
        self.traced = traced
        layer = pl.col("layer")
        self._spans = spans.filter(layer.is_in(["gil", "off_core"]))
        os_calls = spans.filter(layer == "os_call")
        os_calls = os_calls.with_columns(kind=OS_CALLS.label(os_calls["name"]))
        # With context switches on record, a call blocked if it slept. Otherwise its name must tell.
        if "off_core" in traced:
            os_calls = os_calls.filter(pl.col("kind").ne_missing("yields"))
        else:
            os_calls = os_calls.filter(pl.col("kind") == "waits")
        syncs = calls.filter(pl.col("kind").is_in(SYNC_KINDS))
        self.names = pl.concat([syncs["name"], os_calls["name"]]).unique().cast(pl.String).sort()
        self._os_calls, self._syncs = os_calls, syncs
        self._tracks: dict[int, Track] = {}

    def of(self, thread: int) -> Track:
        if thread not in self._tracks:
            self._tracks[thread] = self._build(thread)
        return self._tracks[thread]

    def _build(self, thread: int) -> Track:
        mine = pl.col("thread") == thread
        gil, off = (self._spans.filter(mine, pl.col("layer") == one) for one in ("gil", "off_core"))
        blocked = self._blocked(self._os_calls.filter(mine))
        if "off_core" in self.traced:
            blocked = blocked.within(ints(off, "start"), ints(off, "end"))
        brief = ints(off, "end") - ints(off, "start") < _LONGEST_PREEMPTION_NS
        away = np.where(brief & ("os_call" in self.traced), PREEMPTED, OFF_CORE)
        return span_track(gil, GIL).over(
            self._blocked(self._syncs.filter(mine)), blocked, span_track(off, away)
        )

    def _blocked(self, calls: pl.DataFrame) -> Track:
        index = calls["name"].cast(pl.String).cast(pl.Enum(self.names)).to_physical()
        return span_track(calls, BLOCKED + np.asarray(index, np.int64))


def span_track(table: pl.DataFrame, value: Ints | int) -> Track:
    return Track.of(ints(table, "start"), ints(table, "end"), value)
