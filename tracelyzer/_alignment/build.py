"""Builds the run from the summaries and stores of its processes."""

from collections.abc import Sequence

import polars as pl

from tracelyzer._alignment import rank_tables
from tracelyzer._alignment.aligned_job import AlignedJob, RankedWorker, align_jobs
from tracelyzer._alignment.collective_table import job_collectives
from tracelyzer._alignment.event_views import Owner, event_id, event_views
from tracelyzer._alignment.groups import find_groups
from tracelyzer._alignment.jobs import Job
from tracelyzer._alignment.rank_tables import NumberedProcess
from tracelyzer._alignment.step_table import step_table
from tracelyzer._host_monitor.samples.records import HostSamples
from tracelyzer._model.call_tree import with_call_tree
from tracelyzer._model.run import PartitionedTable, Run
from tracelyzer._model.schema import ranks as rows
from tracelyzer._model.schema.ledger import Collective
from tracelyzer._model.skipped import SkippedFile
from tracelyzer._per_process.summary import ProcessSummary


def build_run(
    runs: Sequence[list[Job]],
    number: int,
    summaries: Sequence[ProcessSummary],
    skipped: Sequence[SkippedFile],
    samples: Sequence[HostSamples],
    inferred_collectives: Sequence[str],
) -> Run:
    """Return the run with this number, from 1. Attribution has yet to add its ledgers."""
    jobs, zero = align_jobs(runs[number - 1])
    workers = [member for job in jobs for member in job.members]
    helpers = _processes_without_gpu(summaries, runs[number - 1], has_other_runs=len(runs) > 1)
    processes = _number_processes(workers, helpers)
    numbers = {process.summary.number: process.number for process in processes}
    ranks = [rank for job in jobs for rank in rank_tables.rank_rows(job, numbers)]
    job_rows, groups, collectives = _collective_tables(jobs, ranks, zero)
    steps = step_table(workers)
    tables = {
        "jobs": rows.Job.to_table(job_rows),
        "ranks": rows.Rank.to_table(ranks),
        "processes": rows.Process.to_table(map(rank_tables.process_row, processes)),
        "groups": groups,
        "recordings": rows.Recording.to_table(rank_tables.recording_rows(runs, number, zero)),
        "data_issues": rows.DataIssue.to_table(
            rank_tables.issue_rows(skipped, inferred_collectives, processes)
        ),
        "signs": rows.Sign.to_table(rank_tables.sign_rows(processes)),
        "profiler_pauses": rows.ProfilerPause.to_table(rank_tables.pause_rows(processes)),
        "steps": steps,
        "collectives": _with_steps(collectives, steps),
    }
    run = Run(tables | rank_tables.host_tables(workers, ranks, processes), samples)
    return run.with_tables(_views(run, workers, processes))


def _processes_without_gpu(
    summaries: Sequence[ProcessSummary], jobs: Sequence[Job], has_other_runs: bool
) -> list[ProcessSummary]:
    """Return those that belong to this run. With several runs, their times decide."""
    start, end = min(job.recorded[0] for job in jobs), max(job.recorded[1] for job in jobs)
    found = (
        one
        for one in summaries
        if one.host_time
        and (not has_other_runs or (one.recorded[0] <= end and start <= one.recorded[1]))
    )
    return sorted(found, key=lambda one: (one.origin.rank or 0, one.origin.pid or 0))


def _number_processes(
    workers: Sequence[RankedWorker], helpers: Sequence[ProcessSummary]
) -> list[NumberedProcess]:
    found: dict[int, NumberedProcess] = {}
    for member in workers:
        if (summary := member.worker.process).number not in found:
            found[summary.number] = NumberedProcess(len(found), summary, member.rank, member.shift)
    by_rank = sorted(workers, key=lambda member: member.rank)
    for summary in (one for one in helpers if one.number not in found):
        # Nothing aligns it but the clock that it shares with the workers on its host.
        beside = (one for one in by_rank if one.worker.origin.host == summary.origin.host)
        shift = next(beside, by_rank[0]).shift
        found[summary.number] = NumberedProcess(len(found), summary, None, shift)
    return list(found.values())


def _collective_tables(
    jobs: Sequence[AlignedJob], ranks: Sequence[rows.Rank], zero: int
) -> tuple[list[rows.Job], pl.DataFrame, pl.DataFrame]:
    """Return the jobs, the groups and the collectives, each of which depends on the others."""
    by_job = list(map(job_collectives, jobs))
    job_rows = [rank_tables.job_row(*both, zero) for both in zip(jobs, by_job, strict=True)]
    collectives = pl.concat(by_job, rechunk=True).cast({"job": pl.Int64})
    groups, group_ids = find_groups(jobs, job_rows, collectives)
    process = pl.col("rank").replace_strict(
        {rank.rank: rank.process for rank in ranks}, return_dtype=pl.Int64
    )
    collectives = collectives.with_columns(
        group_ids,
        id=pl.int_range(pl.len()),
        instance=event_id(pl.col("job"), pl.col("instance")).rank("dense") - 1,
        op_id=event_id(process, pl.col("op")),
    )
    return job_rows, groups, Collective.conform(collectives)


def _with_steps(collectives: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Give each collective the step in which it started."""
    latest = steps.select("rank", "start_ns", latest="step", latest_end="end_ns")
    found = (
        collectives.select("id", "rank", "start_ns")
        .sort("start_ns")
        .join_asof(latest, on="start_ns", by="rank", check_sortedness=False)
        .sort("id")
        .select(step=pl.when(pl.col("start_ns") < pl.col("latest_end")).then("latest"))
    )
    return collectives.with_columns(found)


def _views(
    run: Run, workers: Sequence[RankedWorker], processes: Sequence[NumberedProcess]
) -> dict[str, PartitionedTable]:
    used = run.table("ranks").filter(~pl.col("unused")).select("rank", "team")
    steps = run.table("steps").select("rank", "step", "end_ns").join(used, "rank")
    by_team = steps.sort("end_ns", "rank").partition_by("team", as_dict=True)
    of_ranks = [
        Owner(
            *(rank.process, rank.rank, rank.device, member.worker.process.store, member.shift),
            steps=run.of_rank("steps", rank.rank),
            collectives=run.of_rank("collectives", rank.rank),
            team_steps=by_team.get((rank.team,), steps.clear()),
        )
        for member, rank in zip(workers, run.ranks, strict=True)
    ]
    nothing = pl.DataFrame()
    of_processes = [
        Owner(one.number, one.rank, None, one.summary.store, one.shift, *[nothing] * 3)
        for one in processes
    ]
    return with_call_tree(event_views(of_ranks, of_processes))
