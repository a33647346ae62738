"""Ranks by the waiting that they caused, never by how often they came last."""

import numpy as np

from tracelyzer import _result
from tracelyzer._conclusions.run import Run, by_cause


def stragglers(run: Run, basis_ns: int) -> list[_result.Straggler]:
    found = []
    for job in run.jobs:
        analysis, count = job.analysis, len(job.ranks)
        rows = np.flatnonzero(analysis.tally.wait)
        worker = analysis.matches.worker
        pairs = np.unique(worker[analysis.waits.late_row[rows]] * count + worker[rows])
        waiters = np.bincount(pairs // count, minlength=count)
        for index, rank in enumerate(job.ranks):
            if causes := by_cause(analysis.blame.cost[index]):
                cost = sum(causes.values())
                share = round(cost / max(basis_ns, 1), 4)
                found.append(_result.Straggler(rank, cost, share, int(waiters[index]), causes))
    return sorted(found, key=lambda one: (-one.cost_ns, one.rank))
