"""Writes the warnings: what the reader should know before trusting the figures."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

import polars as pl

from tracelyzer import _text
from tracelyzer._diagnosis.blind_spots import find_blind_spots
from tracelyzer._diagnosis.completeness import (
    is_truncated,
    longest_window_ns,
    processes_without_gpu,
    ranked_processes,
)
from tracelyzer._diagnosis.damage import damage_warnings
from tracelyzer._diagnosis.evidence import Evidence
from tracelyzer._host_monitor.samples.records import HostSamples
from tracelyzer._host_monitor.samples.serving import Serving
from tracelyzer._knowledge.thresholds import warnings as limits
from tracelyzer._knowledge.thresholds.verdict import HEALTHY_LOSS_SHARE, MIN_STEPS
from tracelyzer._model.run import Run
from tracelyzer._model.schema.ranks import Job, Rank, Recording
from tracelyzer._result import Notice, Verdict

_MAX_NAMED_FILES = 10
_MAX_NAMED_RUNS = 20
_MISSING_RECORDS = [
    ("missing_gpu_work", "lost_launches", "launch", "had no GPU work recorded"),
    ("missing_tail", "lost_tail_launches", "launch", "at the end had no GPU work recorded"),
    ("missing_launches", "ops_without_launch", "GPU operation", "had no launch recorded"),
]
"""Each is a warning's code, the column of `processes` that counts it, its noun and its fault."""
_GRAVEST_FIRST = [
    # The verdict may be of another run than the user thinks, or of too little of it.
    *("only_startup", "cut_short", "unreadable_traces", "several_runs", "missing_ranks"),
    *("no_gpu_work", "unreadable_events", "missing_gpu_work"),
    *("missing_phase", "checkpoint_left_out"),
    # Time may be charged to the wrong category.
    *("suspected_collectives", "opaque_graphs", "no_collectives", "unknown_world_size"),
    *("unprofiled_misfit", "stack_tracing", "profiler_cost", "shared_gpu", "profiler_error"),
    *("unmatched_collectives", "inferred_collectives", "fused_collectives", "assumed_ranks"),
    # The figures hold, but say less than they seem to.
    *("all_hosts_behind", "short_capture", "uncertain_steps", "window_clipped"),
]
"""Summaries show only the first warnings. Any other is about what was mended or left out."""


def gravest_first(warnings: list[Notice]) -> list[Notice]:
    place = {code: number for number, code in enumerate(_GRAVEST_FIRST)}
    return sorted(warnings, key=lambda one: place.get(one.code, len(place)))


def find_warnings(evidence: Evidence, verdict: Verdict, steps: int) -> list[Notice]:
    run, unused_samples = evidence.run, evidence.hosts.unused_files
    return [
        *_input_warnings(run),
        *_job_warnings(run),
        *_missing_records(run),
        *_gpu_warnings(run),
        *_all_hosts_behind(run, verdict),
        *_short_capture(run, steps),
        *find_blind_spots(evidence, verdict),
        *(Notice(code, text) for text, code in _importer_remarks(run) if code),
        *sample_warnings(run.samples, _unexplained_samples(run, unused_samples)),
    ]


def profiler_notes(run: Run) -> list[str]:
    """Return what the importers noted about the capture, where that deserves no warning."""
    return [text for text, code in _importer_remarks(run) if not code]


def skipped_file_warnings(reasons: list[str]) -> Iterator[Notice]:
    for reason in reasons[:_MAX_NAMED_FILES]:
        yield Notice("skipped_file", f"Skipped {reason}.")
    if more := reasons[_MAX_NAMED_FILES:]:
        yield Notice("skipped_file", f"Skipped {_text.count(len(more), 'more file')}.")


def sample_warnings(files: Sequence[HostSamples], unused: list[str]) -> Iterator[Notice]:
    if damaged := [one for one in files if one.damaged_lines]:
        lines = _text.count(sum(one.damaged_lines for one in damaged), "line")
        names = _text.listing([_text.quote_name(one.file) for one in damaged])
        yield Notice(
            "damaged_samples", f"Left out {lines} of {names} that were damaged or out of order."
        )
    if unused:
        yield Notice(
            "unused_samples",
            f"The samples in {_text.listing(list(map(_text.quote_name, unused)))} were not used: "
            "they must be of a traced process, on its host, and cover half of the trace.",
        )


def describe_runs(recordings: Iterable[Recording]) -> str:
    """Return a list of the input's runs, from which a user can choose one for `--run`."""
    descriptions = []
    for one in recordings:
        facts = [f"with {_text.count(one.files - 1, 'more file')}"] if one.files > 1 else []
        began = datetime.fromtimestamp(one.unix_start_ns / 1e9, UTC)
        if began.year > 2000:  # otherwise the trace recorded no epoch
            facts.append(f"{began:%Y-%m-%d %H:%M:%S} UTC")
        details = f" ({', '.join(facts)})" if facts else ""
        descriptions.append(f"run {one.run} in {_text.quote_name(one.first_file)}{details}")
    return _text.listing(descriptions, _MAX_NAMED_RUNS)


def _issues_of_ranks(run: Run, kind: str) -> pl.DataFrame:
    processes = [one.process for one in ranked_processes(run)]
    return run.table("data_issues").filter(pl.col("process").is_in(processes), kind=kind)


def _importer_remarks(run: Run) -> list[tuple[str, str | None]]:
    """Return each distinct remark's text, and the code of the warning that it deserves."""
    return list(dict.fromkeys(_issues_of_ranks(run, "remark")["text", "warning"].rows()))


def _unexplained_samples(run: Run, unused: list[str]) -> list[str]:
    """Leave out the samples of another run, and those that gave the server's metrics."""
    of_other_runs = {
        one.file
        for other in Recording.from_table(run.table("recordings"))
        for one in run.samples
        if not other.analysed
        and one.samples[0].times_ns[0] <= other.unix_start_ns + other.end_ns - other.start_ns
        and one.samples[-1].times_ns[-1] >= other.unix_start_ns
    }
    with_metrics = {
        one.file for one in run.samples if run.serving and Serving.find([one]) == run.serving
    }
    return [file for file in unused if file not in of_other_runs | with_metrics]


def _input_warnings(run: Run) -> Iterator[Notice]:
    skipped = run.table("data_issues").filter(kind="skipped_file")
    yield from skipped_file_warnings(skipped["text"].to_list())
    yield from damage_warnings(run)
    if len(recordings := Recording.from_table(run.table("recordings"))) > 1:
        number = next(one.run for one in recordings if one.analysed)
        latest = ", the latest," if number == len(recordings) else ""
        yield Notice(
            "several_runs",
            f"The input holds {len(recordings)} runs, and only run {number}{latest} was analysed. "
            "Traces that do not overlap in time and share no collectives count as separate runs, "
            "so replicas do too if their hosts' clocks disagree. Choose with --run: "
            f"{describe_runs(recordings)}.",
        )
    workers = [one for one in processes_without_gpu(run) if one.world_size or one.lost_launches]
    if workers and run.has_gpus:
        files = _text.listing([_text.quote_name(one.file) for one in workers])
        yield Notice("no_gpu_work", f"No GPU work was recorded in {files}.")


def _job_warnings(run: Run) -> Iterator[Notice]:
    is_exposed = pl.col("exposed_transfer_ns") + pl.col("exposed_unexplained_ns") > 0
    counts = (
        run.table("collectives")
        .group_by("job")
        .agg(
            records=(~pl.col("whole_graph")).sum(),
            unmatched=(is_exposed & (pl.col("attendance") == "unmatched")).sum(),
        )
        .rows_by_key("job", unique=True)
    )
    ranks: dict[int, list[Rank]] = defaultdict(list)
    for rank in run.ranks:
        ranks[rank.job].append(rank)
    has_own_warning = is_truncated(run)
    for job in run.jobs:
        of_job = f" of job {job.job}" if len(run.jobs) > 1 else ""
        yield from _missing_ranks(job, of_job)
        records, unmatched = counts.get(job.job, (0, 0))
        if unmatched > limits.MAX_UNMATCHED_COLLECTIVE_SHARE * records:
            yield Notice(
                "unmatched_collectives",
                f"{unmatched:,} of {records:,} collective records{of_job} could not be matched on "
                "every rank. Their transfer times are upper bounds.",
            )
        if run.has_gpus and job.world_size and len(ranks[job.job]) > 1 and job.job not in counts:
            yield Notice(
                "no_collectives",
                f"No collectives were recognised in the ranks{of_job}. If they communicate through "
                "kernels that we do not know, their transfers are counted as work.",
            )
        yield from _clock_warnings(ranks[job.job])
        if not has_own_warning:
            yield from _clipped_window(job, of_job)


def _missing_ranks(job: Job, of_job: str) -> Iterator[Notice]:
    if missing := job.missing_job_ranks:
        yield Notice(
            "missing_ranks",
            f"The input lacks {len(missing):,} of the {job.world_size:,} ranks{of_job}: add "
            f"{_text.ranks(missing)}. Without them, waiting for a late rank looks the same as a "
            "slow transfer.",
        )
    elif job.has_absent_ranks:
        yield Notice(
            "missing_ranks",
            f"The collectives{of_job} involve other ranks, which the input lacks. Add their "
            "traces: without them, waiting for a late rank looks the same as a slow transfer.",
        )


def _clock_warnings(ranks: list[Rank]) -> Iterator[Notice]:
    if odd := [one.rank for one in ranks if one.clock_contradicts_host]:
        yield Notice(
            "clock_offset",
            f"The clock of {_text.ranks(odd)} differs from that of ranks with the same host name. "
            "It was aligned by the ends of collectives.",
        )
    if unaligned := [one.rank for one in ranks if one.clock_uncertainty_ns is None]:
        yield Notice(
            "clocks_not_aligned",
            f"No shared collective ties the clock of {_text.ranks(unaligned)} to rank "
            f"{ranks[0].rank}'s, so they are shown as recorded.",
        )


def _clipped_window(job: Job, of_job: str) -> Iterator[Notice]:
    length, clipped = job.end_ns - job.start_ns, [job.clipped_start_ns, job.clipped_end_ns]
    if sum(clipped) > limits.MAX_CLIPPED_SHARE * length:
        sides = zip(("first", "last"), clipped, strict=True)
        cuts = [f"the {side} {_text.duration(ns)}" for side, ns in sides if ns]
        yield Notice(
            "window_clipped",
            f"Not every rank{of_job} was being recorded throughout, so the analysis leaves out "
            f"{_text.listing(cuts)} and covers {_text.duration(length)}.",
        )


def _missing_records(run: Run) -> Iterator[Notice]:
    processes = run.table("processes").drop_nulls("rank")
    for code, column, noun, fault in _MISSING_RECORDS:
        if counts := {rank: count for rank, count in processes["rank", column].rows() if count}:
            total = _text.count(sum(counts.values()), noun)
            yield Notice(code, f"On {_text.ranks(counts)}, {total} {fault}.")
    dropped = _issues_of_ranks(run, "dropped_events").group_by("text").agg(pl.sum("events"))
    for reason, count in sorted(dropped.rows()):
        if count:
            yield Notice("dropped_events", f"Left out {_text.count(count, 'event')} {reason}.")


def _gpu_warnings(run: Run) -> Iterator[Notice]:
    errors = {one.rank: abs(one.gpu_clock_correction_ns) for one in run.ranks}
    if moved := [rank for rank, ns in errors.items() if ns >= limits.MIN_GPU_CLOCK_CORRECTION_NS]:
        yield Notice(
            "gpu_clock",
            f"The GPU's clock disagreed with the host's on {_text.ranks(moved)}, by up to "
            f"{_text.duration(max(errors.values()))}, and was corrected.",
        )
    if unused := [one.rank for one in run.ranks if one.unused]:
        yield Notice(
            "unused_gpu",
            f"Idle time is not counted as lost on {_text.ranks(unused)}: the process barely "
            "touched the GPU, and the work ran elsewhere.",
        )
    users = defaultdict(list)
    for one in run.ranks:
        if one.pci_address and not one.unused:
            users[one.host, one.pci_address].append(one.rank)
    if sharing := [rank for ranks in users.values() if len(ranks) > 1 for rank in ranks]:
        yield Notice(
            "shared_gpu",
            f"Processes share a GPU ({_text.ranks(sharing)}). Each is analysed as if it had "
            "the GPU to itself, so its idle time may be another's work.",
        )


def _all_hosts_behind(run: Run, verdict: Verdict) -> Iterator[Notice]:
    if verdict.bottleneck != "cpu" or not verdict.culprit_ranks:
        return
    others = run.table("rank_ledger").filter(~pl.col("rank").is_in(verdict.culprit_ranks))
    own_hosts = (pl.col("total_ns") - pl.col("waited_ns")).filter(pl.col("category") == "cpu")
    lost, total = others.select(lost=own_hosts.sum(), total=pl.sum("total_ns")).row(0)
    if lost > HEALTHY_LOSS_SHARE * total:
        yield Notice(
            "all_hosts_behind",
            f"Besides waiting for {_text.ranks(verdict.culprit_ranks)}, the rest of the job loses "
            f"{_text.percent(lost, total)} of its GPU time to its own hosts. Speeding up one host "
            "may only leave another in last place.",
        )


def _short_capture(run: Run, steps: int) -> Iterator[Notice]:
    if run.selection.description or not run.has_gpus:
        return
    if run.steps_from == "markers" and steps < MIN_STEPS:
        extent = _text.count(steps, "step") if steps else "part of a step"
    elif not steps and longest_window_ns(run) < limits.MIN_STEPLESS_CAPTURE_NS:
        extent = _text.duration(longest_window_ns(run))
    else:
        return
    yield Notice(
        "short_capture",
        f"The capture holds only {extent}, which may not be typical. Capture tens of steps.",
    )
