"""The cross-rank stage: jobs, clocks, matched collectives, and who made whom wait."""

from dataclasses import dataclass

from tracelyzer._intervals import Ints
from tracelyzer._ranks.blame import Blame, assign_blame
from tracelyzer._ranks.jobs import Job, find_runs
from tracelyzer._ranks.matching import Matches, match_collectives
from tracelyzer._ranks.tally import Tally, tally
from tracelyzer._ranks.timeline import WAIT, Timelines
from tracelyzer._ranks.waits import Waits, split_waits
from tracelyzer._ranks.window import Window, find_window

__all__ = ["Job", "JobAnalysis", "analyse_job", "find_runs"]


@dataclass(frozen=True)
class JobAnalysis:
    job: Job
    matches: Matches
    window: Window
    waits: Waits
    timelines: Timelines
    tally: Tally
    blame: Blame

    @property
    def ledgers(self) -> Ints:
        """Worker by cause. Each row sums to the worker's window."""
        return self.tally.totals[:, :WAIT] + self.blame.waited


def analyse_job(job: Job) -> JobAnalysis:
    matches = match_collectives(job)
    window = find_window(job, matches)
    waits = split_waits(job, matches)
    timelines = Timelines(job, matches, waits)
    counted = tally(timelines, matches, waits, window)
    blame = assign_blame(matches, waits, counted)
    return JobAnalysis(job, matches, window, waits, timelines, counted, blame)
