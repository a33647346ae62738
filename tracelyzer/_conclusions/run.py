"""The analysed run, with a rank for each worker."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from tracelyzer._knowledge import CATEGORIES, CAUSE_NAMES, category_of
from tracelyzer._process.summary import ProcessSummary
from tracelyzer._ranks import Job, JobAnalysis
from tracelyzer._ranks.workers import Worker


@dataclass(frozen=True)
class RankedJob:
    number: int
    analysis: JobAnalysis
    ranks: list[int]
    """For each worker, its rank in the result."""

    @property
    def workers(self) -> list[Worker]:
        return self.analysis.job.workers


@dataclass(frozen=True)
class Run:
    jobs: list[RankedJob]
    without_gpu: list[ProcessSummary]
    """Where the run has no GPU work at all, these are also the jobs' workers."""
    other_runs: list[list[Job]]
    skipped: list[str]
    """Why each file that was left out could not be used."""

    @property
    def has_gpus(self) -> bool:
        return any(worker.lane.gpu for _, worker in self.ranked_workers())

    def ranked_workers(self) -> Iterator[tuple[int, Worker]]:
        for job in self.jobs:
            yield from zip(job.ranks, job.workers, strict=True)

    def ranked_processes(self) -> list[tuple[int, ProcessSummary]]:
        """Each process once, under the rank of its first GPU."""
        return [
            (rank, worker.process)
            for rank, worker in self.ranked_workers()
            if worker.lane is worker.process.lanes[0]
        ]


def rank_jobs(analyses: Sequence[JobAnalysis]) -> list[RankedJob]:
    """A process's first GPU keeps its job rank. Other GPUs, and then later jobs, count on."""
    jobs, base = [], 0
    for number, analysis in enumerate(analyses):
        workers = analysis.job.workers
        own = [w.origin.rank if w.lane is w.process.lanes[0] else None for w in workers]
        taken = max(
            analysis.job.world_size or 0, *(rank + 1 for rank in own if rank is not None), 0
        )
        spare = count(taken)
        ranks = [base + (next(spare) if rank is None else rank) for rank in own]
        jobs.append(RankedJob(number, analysis, ranks))
        base += next(spare)
    return jobs


def by_cause(amounts: ArrayLike) -> dict[str, int]:
    """Amounts by cause code as a mapping, largest first and without zeros."""
    named = zip(CAUSE_NAMES, np.asarray(amounts).tolist(), strict=True)
    return {name: round(ns) for name, ns in sorted(named, key=lambda one: -one[1]) if round(ns)}


def by_category(causes: dict[str, int]) -> dict[str, int]:
    totals = dict.fromkeys(CATEGORIES, 0)
    for cause, amount in causes.items():
        totals[category_of(cause)] += amount
    return totals
