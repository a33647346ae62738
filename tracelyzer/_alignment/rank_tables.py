"""Fills the run's small tables about its jobs, ranks and processes, from their summaries."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import asdict

from tracelyzer._alignment import jobs
from tracelyzer._alignment.aligned_job import AlignedJob, RankedWorker
from tracelyzer._alignment.clock_shift import ClockShift
from tracelyzer._alignment.layout import find_layout
from tracelyzer._alignment.matching import stage_labels
from tracelyzer._knowledge.gpus import gpu_model
from tracelyzer._model.components import components
from tracelyzer._model.schema.hosts import BlockingCall, LaunchThread, SelfTime
from tracelyzer._model.schema.ranks import (
    DataIssue,
    Job,
    Process,
    ProfilerPause,
    Rank,
    Recording,
    Sign,
)
from tracelyzer._model.skipped import SkippedFile
from tracelyzer._per_process.summary import ProcessSummary


class NumberedProcess(Struct, frozen=True):
    """A process with its place in the run."""

    number: int
    summary: ProcessSummary
    rank: int | None
    shift: ClockShift


def job_row(aligned: AlignedJob, collectives: pl.DataFrame, zero: int) -> Job:
    job, window = aligned.job, aligned.window
    has_absent = bool(job.missing_ranks) or (collectives["attendance"] == "rank_absent").any()
    layout = find_layout(aligned, collectives, has_absent)
    return Job(
        job=aligned.number,
        world_size=job.world_size,
        missing_job_ranks=job.missing_ranks,
        has_absent_ranks=has_absent,
        start_ns=window.start - zero,
        end_ns=window.end - zero,
        clipped_start_ns=window.clipped_start_ns,
        clipped_end_ns=window.clipped_end_ns,
        is_pipeline=aligned.matches.is_pipeline,
        tensor_parallel=layout.tensor,
        pipeline_stages=layout.pipeline,
        data_parallel=layout.data,
        expert_parallel=layout.expert,
    )


def rank_rows(aligned: AlignedJob, process_numbers: dict[int, int]) -> Iterator[Rank]:
    """`process_numbers` gives a process's number in the run by the number of its summary."""
    stages = stage_labels(len(aligned.members), aligned.matches.inferred_groups)
    teams = _find_teams(aligned)
    for index, member in enumerate(aligned.members):
        worker, clock = member.worker, aligned.job.clocks[index]
        origin, summary, gpu = worker.origin, worker.summary, worker.summary.gpu
        first_op, last_op = member.shift.apply(np.array(summary.active)).tolist()
        running, preempted = summary.core_shares or (None, None)
        yield Rank(
            rank=member.rank,
            job=member.job,
            process=process_numbers[worker.process.number],
            job_rank=worker.job_rank,
            host=origin.host,
            pid=origin.pid,
            device=gpu.device if gpu else None,
            model=origin.gpu_models.get(worker.device),
            memory_bytes=origin.gpu_memory.get(worker.device),
            peak_gb_per_s=gpu_model(origin.gpu_models.get(worker.device)).memory,
            peak_tflops=gpu_model(origin.gpu_models.get(worker.device)).tflops,
            pci_address=origin.gpu_addresses.get(worker.device),
            stage=aligned.members[stages[index]].rank,
            team=aligned.members[teams[index]].rank,
            unused=worker.unused,
            start_ns=member.window[0],
            end_ns=member.window[1],
            first_op_ns=first_op,
            last_op_ns=last_op,
            clock_offset_ns=aligned.job.offset(index),
            clock_drift=clock.shift.drift,
            clock_uncertainty_ns=clock.uncertainty_ns,
            clock_contradicts_host=clock.contradicts_host,
            gpu_clock_correction_ns=gpu.clock_correction_ns if gpu else 0,
            ops=gpu.activity.ops if gpu else 0,
            span_ns=gpu.activity.span_ns if gpu else 0,
            busy_ns=gpu.activity.busy_ns if gpu else 0,
            streams=gpu.streams if gpu else 0,
            steps_from=summary.steps.source,
            steps_may_be_layers=summary.steps.may_be_layers,
            launch_threads=summary.threads,
            host_working_ns=summary.self_times.working_ns if summary.self_times else 0,
            python_events=summary.self_times.python_events if summary.self_times else 0,
            operator_events=summary.self_times.operator_events if summary.self_times else 0,
            profiler_ns=gpu.profiler_ns if gpu else None,
            recording_slowdown=gpu.recording_slowdown if gpu else None,
            running_share=running,
            preempted_share=preempted,
        )


def _find_teams(aligned: AlignedJob) -> list[int]:
    """Return for each worker the first of those that a collective or a process ties it to."""
    worker, instance = aligned.matches.worker, aligned.matches.instance
    some_member = np.zeros(instance.max(initial=0) + 1, np.int64)
    some_member[instance] = worker
    processes = [one.process.number for one in aligned.job.workers]
    _, firsts, process = np.unique(processes, return_index=True, return_inverse=True)
    everyone = np.arange(len(processes))
    edges = np.append(worker, everyone), np.append(some_member[instance], firsts[process])
    return list(components(len(everyone), *edges).tolist())


def process_row(process: NumberedProcess) -> Process:
    summary, shift = process.summary, process.shift
    origin, launches, damage = summary.origin, summary.launches, summary.damage
    start, end = shift.apply(np.array(summary.recorded)).tolist()
    return Process(
        process=process.number,
        rank=process.rank,
        role=summary.host_time.role if summary.host_time else "gpu_worker",
        file=origin.file,
        profiler=origin.profiler,
        host=origin.host,
        pid=origin.pid,
        job_rank=origin.rank,
        world_size=origin.world_size,
        engine=summary.engine,
        start_ns=start,
        end_ns=end,
        clock_zero_ns=-shift.at(-shift.offset),
        spans=summary.store.tables["spans"].rows,
        has_stacks=summary.has_stacks,
        has_shapes=summary.has_shapes,
        has_host_spans=summary.has_host_spans,
        launches=launches.launches,
        lost_launches=launches.lost,
        graph_launches=launches.graph_launches,
        lost_graph_launches=launches.lost_graphs,
        lost_tail_launches=launches.lost_in_tail,
        ops_without_launch=launches.ops_without_launch,
        repaired_events=damage.repaired,
        unreadable_events=damage.unreadable,
        unreadable_gpu_events=damage.unreadable_gpu,
        trailing_bytes=damage.trailing_bytes,
        file_is_cut=damage.cut,
        is_truncated=damage.unfinished,
        complete_share=summary.complete_share,
        unprofiled_steps_ns=origin.unprofiled_steps_ns or None,
        too_little_left=summary.is_too_truncated,
    )


def recording_rows(runs: Sequence[list[jobs.Job]], analysed: int, zero: int) -> Iterator[Recording]:
    for number, run in enumerate(runs, 1):
        files = {worker.origin.file for job in run for worker in job.workers}
        start, end = min(job.recorded[0] for job in run), max(job.recorded[1] for job in run)
        yield Recording(
            run=number,
            analysed=number == analysed,
            first_file=min(files),
            files=len(files),
            start_ns=start - zero,
            end_ns=end - zero,
            unix_start_ns=start,
        )


def issue_rows(
    skipped: Sequence[SkippedFile],
    inferred_collectives: Sequence[str],
    processes: Sequence[NumberedProcess],
) -> Iterator[DataIssue]:
    for file in skipped:
        warning = "unreadable_traces" if file.is_unreadable_trace else None
        yield DataIssue(process=None, kind="skipped_file", text=file.reason, warning=warning)
    for name in inferred_collectives:
        yield DataIssue(process=None, kind="inferred_collective", text=name)
    for process in processes:
        for reason, count in process.summary.dropped.items():
            yield DataIssue(
                process=process.number, kind="dropped_events", text=reason, events=count
            )
        for one in process.summary.remarks:
            yield DataIssue(
                process=process.number, kind="remark", text=one.text, warning=one.warning
            )


def sign_rows(processes: Sequence[NumberedProcess]) -> Iterator[Sign]:
    for process in processes:
        for sign, times in process.summary.signs.items():
            for time in process.shift.apply(times).tolist():
                yield Sign(process=process.number, sign=sign, time_ns=time)


def pause_rows(processes: Sequence[NumberedProcess]) -> Iterator[ProfilerPause]:
    for process in processes:
        for pause in process.summary.profiler_pauses:
            yield ProfilerPause(process.number, *process.shift.apply(np.array(pause)).tolist())


def host_tables(
    workers: Sequence[RankedWorker], ranks: Sequence[Rank], processes: Sequence[NumberedProcess]
) -> dict[str, pl.DataFrame]:
    """Return `self_times`, `launch_threads` and `blocking_calls`."""
    profiles, threads, calls = [], [], []
    for member, rank in zip(workers, ranks, strict=True):
        summary = member.worker.summary
        if summary.self_times:
            owner = {"process": pl.lit(rank.process), "rank": pl.lit(rank.rank)}
            profiles.append(summary.self_times.calls.with_columns(**owner))
        if summary.gpu and (thread := summary.gpu.launch_thread):
            times = {name: ns for name, ns in asdict(thread).items() if name != "blocking_calls"}
            threads.append(LaunchThread(rank=rank.rank, **times))
            calls += [BlockingCall(rank=rank.rank, **asdict(one)) for one in thread.blocking_calls]
    self_times = SelfTime.to_table(
        SelfTime(process=process.number, rank=None, median_ns=None, **asdict(span))
        for process in processes
        if process.summary.host_time
        for span in process.summary.host_time.top_spans
    )
    if profiles:
        of_ranks = pl.concat(profiles).rename({"median": "median_ns", "total": "total_ns"})
        self_times = pl.concat([SelfTime.conform(of_ranks), self_times])
    return {
        "self_times": self_times,
        "launch_threads": LaunchThread.to_table(threads),
        "blocking_calls": BlockingCall.to_table(calls),
    }
