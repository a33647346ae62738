"""Finds a collective that some ranks entered and others never did, before the recording ended."""

from typing import NamedTuple

import polars as pl

from tracelyzer._knowledge.causes import category_of, causes_with
from tracelyzer._knowledge.patterns import LIBRARY_FRAMES, STEP_MARKERS, name_suggests
from tracelyzer._knowledge.thresholds import verdict as limits
from tracelyzer._model.names import short_frame
from tracelyzer._model.run import Run
from tracelyzer._model.schema.ranks import Rank

_START, _END = pl.col("start_ns"), pl.col("end_ns")
_WAITS_FOR_OTHERS = [*causes_with("batch_wait", "polling"), "cpu.host_collective"]


class Absence(NamedTuple):
    """A rank that never arrived, and what it was doing instead."""

    rank: int
    cause: str
    code: str | None
    """The innermost of the program's own spans that lasted for most of the hang."""
    gpu_was_busy: bool


class Hang(NamedTuple):
    absences: list[Absence]
    """It is empty if the input shows only ranks that wait."""
    waiting_ranks: list[int]
    start_ns: int
    end_ns: int


def find_hang(run: Run) -> Hang | None:
    """Return the longest hang of any team of ranks."""
    usual_step = run.table("steps").select((_END - _START).median()).item() or 0
    min_ns = int(max(limits.MIN_HANG_NS, limits.MIN_HANG_STEPS * usual_step))
    unfinished = _unfinished_launches(run, min_ns)
    waits = unfinished | _endless_collectives(run, min_ns)
    teams = {run.rank[rank].team for rank in waits}
    found = (_hang_of_team(run, team, waits) for team in sorted(teams))
    longest = max(filter(None, found), key=lambda one: one.end_ns - one.start_ns, default=None)
    if longest or not unfinished:
        return longest
    # A collective that was recorded did end, and a silent host may only have stopped being traced.
    # So without an absent rank, only a host that was seen to wait proves a hang.
    if not (blocked := _unfinished_launches(run, min_ns, must_block=True)):
        return None
    start, end = max(blocked.values(), key=lambda one: one[1] - one[0])
    return Hang([], sorted(blocked), start, end)


def _endless_collectives(run: Run, min_ns: int) -> dict[int, tuple[int, int]]:
    """Return when each rank sat in a collective that lacks a member, and that none outlasts."""
    long = run.table("collectives").filter(min_ns <= _END - _START, whole_graph=False)
    if not len(long):
        return {}
    is_complete = pl.col("attendance") == "complete"
    resumed = run.table("collectives").filter(is_complete).group_by("rank").agg(last=_START.max())
    endless = (
        long.filter(~is_complete)
        .join(resumed, "rank", "left")
        .filter(pl.col("last").is_null() | (pl.col("last") < _END))
        .sort("start_ns", descending=True)
    )
    return {rank: (start, end) for rank, start, end in endless["rank", "start_ns", "end_ns"].rows()}


def _unfinished_launches(
    run: Run, min_ns: int, must_block: bool = False
) -> dict[int, tuple[int, int]]:
    """Return when each rank waited for a kernel that never ended, and so was never recorded.

    A profiler that merely lost its last records leaves no host blocked, and no silence.
    """
    waits = {}
    for rank in run.ranks:
        process = run.processes[rank.process]
        if not process.lost_tail_launches or process.end_ns - rank.last_op_ns < min_ns:
            continue
        calls = run.read(
            "api_calls", process, columns=["start_ns", "end_ns", "kind", "launched", "lost"]
        )
        last_recorded = _START.filter("launched").max()
        since = calls.select(_START.filter(pl.col("lost") & (last_recorded < _START)).min()).item()
        if since is None:
            continue
        later = calls.filter(since <= _START).sort("start_ns")
        silence = _START.shift(-1, fill_value=process.end_ns) - _START
        quiet = later.with_columns(silence=silence).filter(pl.col("silence") >= min_ns).head(1)
        if len(quiet) and (
            quiet.select(_END - _START).item() >= min_ns
            or (not must_block and _is_in_collective(run, rank, since))
        ):
            waits[rank.rank] = (
                max(since, rank.last_op_ns),
                quiet.select(_START + pl.col("silence")).item(),
            )
    return waits


def _is_in_collective(run: Run, rank: Rank, time: int) -> bool:
    spans = run.read("spans", rank, (time, time), ["name"])
    return bool(spans.select(name_suggests("communicates", pl.col("name")).any()).item())


def _hang_of_team(run: Run, team: int, waits: dict[int, tuple[int, int]]) -> Hang | None:
    members = [rank for rank in run.ranks if rank.team == team and not rank.unused]
    waiting = [rank.rank for rank in members if rank.rank in waits]
    start, end = max(
        (waits[rank] for rank in waiting), key=lambda one: one[1] - one[0], default=(0, 0)
    )
    near_end = start + int(limits.MIN_HANG_RECORDED_SHARE * (end - start))
    # Only a rank that was still being recorded, and entered no collective, is known to be absent.
    arrived = set(run.table("collectives").filter(near_end < _END)["rank"])
    absences = [
        _absence(run, rank, start, end)
        for rank in members
        if rank.rank not in waits
        and rank.rank not in arrived
        and run.processes[rank.process].end_ns >= near_end
        and not run.processes[rank.process].lost_tail_launches
    ]
    # Other stages of a pipeline wait for their next batch, and only pass the hang on.
    stuck = [one for one in absences if one.cause not in _WAITS_FOR_OTHERS] or absences
    return Hang(stuck, sorted(waiting), start, end) if stuck and waiting else None


def _absence(run: Run, rank: Rank, start: int, end: int) -> Absence:
    overlap = _END.clip(start, end) - _START.clip(start, end)

    def longest_cause(table: str) -> str | None:
        rows = run.read(table, rank, (start, end), ["start_ns", "end_ns", "cause"]).drop_nulls()
        totals = rows.group_by("cause").agg(ns=overlap.sum()).sort("ns", "cause")
        return str(totals["cause"][-1]) if len(totals) else None

    columns = ["start_ns", "end_ns", "name", "thread", "layer"]
    spans = run.read("spans", rank, ((start + end) // 2,) * 2, columns).filter(
        2 * overlap > end - start, pl.col("layer").is_in(["annotation", "operator", "python"])
    )
    threads = run.read("gpu_ops", rank, (rank.last_op_ns,) * 2, ["thread"])["thread"]
    ranked = spans.with_columns(
        launches=pl.col("thread").is_in(threads.implode()),
        is_own=LIBRARY_FRAMES.label(spans["name"]).is_null(),
    ).filter(STEP_MARKERS.label(spans["name"]).is_null())
    # Threads that only idle have been in their spans since long before the hang.
    names = ranked.sort("launches", "is_own", "start_ns", -_END).select(short_frame(pl.col("name")))
    return Absence(
        rank=rank.rank,
        cause=longest_cause("host_activity") or "cpu.untraced",
        code=names[-1, 0] if len(names) else None,
        gpu_was_busy=category_of(longest_cause("local_ledger") or "unknown") == "work",
    )
