"""Launching threads that the host's samples show waiting for a core."""

from collections.abc import Iterator

import polars as pl

from tracelyzer._conclusions.findings.case import Case, caused, largest
from tracelyzer._conclusions.hosts.late_ranks import starved_title
from tracelyzer._conclusions.profiler_cost import SLOWED
from tracelyzer._result import Finding

HELD_UP = [*SLOWED, "cpu.off_core", "cpu.host_collective"]


def starved_hosts(case: Case) -> Iterator[Finding]:
    """A thread's wait can cost each GPU of its job at most as long as it lasted."""
    lacking = {one.rank: one for one in case.tables.hosts.lacking}
    held_up = caused(*HELD_UP)
    lost = dict(largest(case.peek(held_up), "source")) if lacking else {}
    parts = {
        rank: min(lacking[rank].waiting * float(job.analysis.ledgers.sum()) / lost[rank], 1.0)
        for job in case.run.jobs
        for rank in job.ranks
        if rank in lacking and rank in lost
    }
    if not parts:
        return
    if claim := case.claim(held_up, part=pl.col("source").replace_strict(parts, default=0.0)):
        worst = [lacking[rank] for rank in claim.ranks]
        yield case.finding(
            "cpu_quota" if worst[0].throttled else "starved_host",
            claim,
            starved_title(worst),
            [one.sentence() for one in worst[:3]],
            "medium" if worst[0].surrounding_ns else "high",
            name_code=False,
        )
