"""A worker's stored track, with its collectives split into wait, unexplained and transfer."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tracelyzer._intervals import NONE, Ints, Pieces, Track
from tracelyzer._knowledge import CODE, FIRST_COLLECTIVE
from tracelyzer._process.store import Table
from tracelyzer._ranks.attendance import Attendance
from tracelyzer._ranks.jobs import Job
from tracelyzer._ranks.matching import Matches
from tracelyzer._ranks.pipeline import OtherStages
from tracelyzer._ranks.servers import Servers
from tracelyzer._ranks.waits import Waits

WAIT = FIRST_COLLECTIVE
"""The code of a wait for another rank, before it is charged to a cause."""


@dataclass(frozen=True)
class Timeline:
    """Sorted, disjoint intervals on the worker's own clock."""

    start: Ints
    end: Ints
    code: Ints
    row: Ints
    """The collective's row, or NONE."""


class Timelines:
    def __init__(self, job: Job, matches: Matches, waits: Waits, servers: Servers) -> None:
        self._job, self._matches, self._waits, self._servers = job, matches, waits, servers
        self._transfer_codes = np.select(
            [waits.table[column].to_numpy() for column in ("on_host", "opaque")],
            [CODE["cpu.host_collective"], CODE["work.opaque_graph"]],
            CODE["interconnect.collective"],
        ).astype(np.int8)
        self._other_stages = OtherStages(job, matches, waits)

    def parts(self, index: int, table: Table, start: int, end: int) -> Iterator[Timeline]:
        """In order, each small enough to work on."""
        seams = (one for one in self._job.workers[index].lane.seams if start < one < end)
        return (self.read(index, table, *edges) for edges in pairwise([start, *seams, end]))

    def read(self, index: int, table: Table, start: int, end: int) -> Timeline:
        worker = self._job.workers[index]
        track = worker.process.store.track(table, start, end, worker.device)
        if table == "ledger":
            track = self._other_stages.explain(index, track, start, end)
            track = self._servers.explain(track, start, end)
            track = track.over(Track.constant(CODE["unknown.after_last_operation"]))
        return self._resolve(track.between(start, end), self._matches.first_row[index])

    def _resolve(self, pieces: Pieces, first_row: int) -> Timeline:
        waits = self._waits
        numbered = pieces.value >= FIRST_COLLECTIVE
        row = np.where(numbered, first_row + pieces.value - FIRST_COLLECTIVE, NONE)
        rows, start, end = row[numbered], pieces.start[numbered], pieces.end[numbered]

        # A piece in a collective becomes three parts, of which any may be empty.
        parts = 1 + 2 * numbered
        first = np.flatnonzero(numbered) + 2 * np.arange(len(rows))
        starts, ends, codes, row = (
            np.repeat(one, parts) for one in (pieces.start, pieces.end, pieces.value, row)
        )
        ends[first] = starts[first + 1] = np.clip(waits.wait_end[rows], start, end)
        ends[first + 1] = starts[first + 2] = np.clip(waits.transfer_start[rows], start, end)
        codes[first] = WAIT
        codes[first + 1] = np.where(
            waits.attendance[rows] == Attendance.RANK_ABSENT,
            CODE["unknown.missing_rank"],
            CODE["unknown.unmatched_collective"],
        )
        codes[first + 2] = self._transfer_codes[rows]
        keep = (ends > starts) & (codes != NONE)
        return Timeline(starts[keep], ends[keep], codes[keep], row[keep])
