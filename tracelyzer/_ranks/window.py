"""The stretch of time that the ledger covers."""

import math
from dataclasses import dataclass

from tracelyzer._ranks.jobs import Job, Range
from tracelyzer._ranks.matching import Matches


@dataclass(frozen=True)
class Window:
    """On the job's clock."""

    start: int
    end: int
    clipped_start_ns: int
    clipped_end_ns: int
    by_worker: list[Range]
    """On each worker's own clock. All are the job's window, if there is a common stretch."""


def find_window(job: Job, matches: Matches) -> Window:
    """From the first operation of any rank to the last, while all were being recorded."""
    used = [index for index, worker in enumerate(job.workers) if not worker.unused]
    active = [job.aligned(index, worker.lane.active) for index, worker in enumerate(job.workers)]
    starts, ends = _recording(job, matches, active)
    first, last = min(active[i][0] for i in used), max(active[i][1] for i in used)
    start = max(first, *(starts[i] for i in used))
    end = min(last, *(ends[i] for i in used))
    ranges = [(start, end)] * len(active)
    if end <= start:
        start, end, ranges = first, last, active
    own = [(low - job.offset(i), high - job.offset(i)) for i, (low, high) in enumerate(ranges)]
    return Window(start, end, start - first, last - end, own)


def _recording(job: Job, matches: Matches, active: list[Range]) -> tuple[list[int], list[int]]:
    """When each GPU's work was being recorded, which can be less than its profiler claims."""
    recorded = [job.recorded_by(index) for index in range(len(active))]
    starts, ends = [start for start, _ in recorded], [end for _, end in recorded]
    for index, worker in enumerate(job.workers):
        if worker.process.launches.lost_in_tail:
            ends[index] = max(lane.active[1] for lane in worker.process.lanes) + job.offset(index)
    # A collective cannot finish without this rank. If two did before its first operation, its
    # part in them went unrecorded.
    for kind, members in matches.circles:
        ends_of = {index: job.workers[index].series[kind].end for index in members}
        seconds = [int(end[1]) + job.offset(i) for i, end in ends_of.items() if len(end) > 1]
        second_end = min(seconds, default=math.inf)
        for index in members:
            if second_end < active[index][0]:
                starts[index] = active[index][0]
    return starts, ends
