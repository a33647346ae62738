"""Builds the result's timeline: as many events as fit a report, and notes on those that do not."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from tracelyzer import _result, _text
from tracelyzer._diagnosis.hosts.joining import JoinedSamples
from tracelyzer._diagnosis.timeline.lanes import LanePacker, absorb_brief_launches, main_threads
from tracelyzer._diagnosis.timeline.thinning import FULL_SHARE, ranges_within_quota, thin
from tracelyzer._knowledge.causes import CAUSE_NAMES, CODE
from tracelyzer._knowledge.kernel_names import short_name
from tracelyzer._metrics import rank_events
from tracelyzer._metrics.rank_events import END, START, TIMES, Participant
from tracelyzer._metrics.steps import steady
from tracelyzer._model.arrays import Ints
from tracelyzer._model.run import Run

MAX_EVENTS = 2_400_000
MAX_SPANS = 300_000
MAX_PACKED_BYTES = 4_500_000
"""In JSON they take a third more."""
MAX_RANKS = 64

_MAX_PROCESSES_WITHOUT_RANK = 4
_MAX_SPANS_READ = 2_000_000
"""This is for one rank, and far more than are kept, so that the longest can be chosen."""
_MAX_OPS_WITH_EXACT_TIMES = 100_000
_ROUNDED_TICK_NS = 100
_BASE_WEIGHT_OPS = 1000
"""Ranks share the room by their operations plus this, so that one with none still gets some."""
_MIN_QUOTA_EVENTS = 200


class _PackedProcess(NamedTuple):
    process: _result.TimelineProcess
    extent: tuple[int, int]
    longest_dropped_span_ns: int


def build_timeline(
    run: Run,
    culprits: list[int],
    findings: list[_result.Finding],
    stall: _result.Stall | None,
    steps: pl.DataFrame,
    hosts: JoinedSamples,
) -> _result.Timeline | None:
    """Return a timeline that is exact around the findings, the stall and a few steps."""
    if not (everyone := rank_events.participants(run)):
        return None
    moments = [finding.moment for finding in findings if finding.moment]
    moments += [_result.Moment(stall.rank, stall.start_ns, stall.end_ns)] if stall else []
    in_evidence = [
        *(moment.rank for moment in moments),
        *culprits[: MAX_RANKS // 4],
        *(rank for finding in findings for rank in finding.ranks[:1]),
        *(one.rank for one in (stall.ranks if stall else [])),
    ]
    shown = _choose_participants(everyone, in_evidence)
    start, end = min(one.extent[0] for one in shown), max(one.extent[1] for one in shown)
    instants = [time for moment in moments for time in (moment.start_ns, moment.end_ns)]
    anchors = np.unique(instants + _typical_and_slowest_steps(steps) or [(start + end) // 2])
    weights = np.array([_BASE_WEIGHT_OPS + (one.rank.ops if one.rank else 0) for one in shown])
    packer = LanePacker(_ROUNDED_TICK_NS if weights.sum() > _MAX_OPS_WITH_EXACT_TIMES else 1)
    packed = [
        _pack_process(run, who, packer, anchors, share, _core_waits(who, hosts))
        for who, share in zip(shown, weights / weights.sum(), strict=True)
    ]
    return _result.Timeline(
        start_ns=start,
        end_ns=end,
        tick_ns=packer.tick_ns,
        causes=CAUSE_NAMES,
        system_names=list(packer.system_names.numbers),
        code_names=list(packer.code_names.numbers),
        processes=[one.process for one in packed if one.process.lanes],
        short_names=list(map(_shorter_name, packer.system_names.full_names)),
        thinned=list(_omission_notes(packed, len(everyone), packer)),
    )


def _choose_participants(everyone: list[Participant], in_evidence: list[int]) -> list[Participant]:
    """Return the first rank, those in the evidence, others spread evenly, and a few servers."""
    ranks = [one.rank.rank for one in everyone if one.rank]
    required = dict.fromkeys([*ranks[:1], *in_evidence])
    others = [rank for rank in ranks if rank not in required]
    room = min(max(MAX_RANKS - len(required), 0), len(others))
    sample = (others[n * len(others) // room] for n in range(room))
    chosen = set([*required, *sample][:MAX_RANKS])
    servers = [one for one in everyone if not one.rank][:_MAX_PROCESSES_WITHOUT_RANK]
    return [one for one in everyone if one.rank_number in chosen] + servers


def _typical_and_slowest_steps(steps: pl.DataFrame) -> list[int]:
    """Return the start, middle and end of the median steady step, and of each phase's slowest."""
    steps = steady(steps).sort("duration_ns", "rank", "step")
    chosen = pl.concat([steps.slice(len(steps) // 2, 1), steps.unique("phase", keep="last")])
    return [
        time for start, end in chosen[TIMES].rows() for time in (start, (start + end) // 2, end)
    ]


def _shorter_name(name: str) -> str:
    """Return "" for a name that is short already, or that is a host collective's label."""
    is_label = re.match(r"\w+:[^:]", name)
    return "" if is_label or (short := short_name(name)) == _text.trace_name(name) else short


def _core_waits(who: Participant, hosts: JoinedSamples) -> pl.DataFrame:
    """Return each sample in which the launching thread waited for a core, with its `share`."""
    wait = hosts.waits.get(who.rank.rank) if who.rank else None
    schema = {"start_ns": pl.Int64, "end_ns": pl.Int64, "share": pl.Float64}
    return (
        pl.DataFrame(wait.ticks if wait else [], schema, orient="row")
        .with_columns(
            pl.col(TIMES).clip(*who.extent),
            share=(FULL_SHARE * pl.col("share")).round().cast(pl.Int64),
            code=pl.lit(CODE["cpu.descheduled"], pl.Int64),
        )
        .filter(END > START, pl.col("share") > 0)
    )


def _pack_process(
    run: Run,
    who: Participant,
    packer: LanePacker,
    anchors: Ints,
    share: float,
    core_waits: pl.DataFrame,
) -> _PackedProcess:
    """Thin and pack one participant's events, again and again until they fit its share of bytes."""
    cpu = absorb_brief_launches(rank_events.cpu_causes(run, who), who.extent)
    gpu = rank_events.gpu_causes(run, who)
    event_share = share
    if (spans := _estimate_spans(who)) > _MAX_SPANS_READ:
        event_share = min(share, (len(cpu) + len(gpu)) * _MAX_SPANS_READ / spans / MAX_EVENTS)
    near = ranges_within_quota([cpu, gpu], who.extent, anchors, _quota(event_share))
    events = rank_events.read_events(run, who, cpu, gpu, near)
    threads = main_threads(events)
    is_drawn = pl.col("thread").is_in(threads)
    events = events._replace(
        spans=events.spans.filter(is_drawn), calls=events.calls.filter(is_drawn)
    )
    facts = rank_events.true_collectives(run, who)
    while True:
        quota = _quota(event_share)
        thinned = thin(events, who.extent, anchors, quota, int(event_share * MAX_SPANS))
        lanes, packed, collectives = packer.pack(thinned.events, threads, core_waits, facts)
        excess = (len(packed.data) + len(collectives.data)) / (share * MAX_PACKED_BYTES)
        if excess <= 1 or quota == _MIN_QUOTA_EVENTS:
            break
        event_share = min(event_share, packed.rows / MAX_EVENTS) * 0.9 / excess
    process = _result.TimelineProcess(
        who.rank_number, who.label, thinned.exact_ranges, lanes, packed, collectives
    )
    return _PackedProcess(process, who.extent, thinned.longest_dropped_span_ns)


def _quota(event_share: float) -> int:
    return max(int(event_share * MAX_EVENTS), _MIN_QUOTA_EVENTS)


def _estimate_spans(who: Participant) -> float:
    """Return how many host spans lie in the selected time, if they are spread evenly."""
    recorded_ns = max(who.process.end_ns - who.process.start_ns, 1)
    return who.process.spans * min((who.extent[1] - who.extent[0]) / recorded_ns, 1)


def _omission_notes(packed: list[_PackedProcess], total: int, packer: LanePacker) -> Iterator[str]:
    if len(packed) < total:
        yield (
            f"It shows {len(packed)} of {total:,} ranks and processes: those in the evidence, and "
            "others spread evenly."
        )
    if thinned := [one for one in packed if one.process.exact_ns != [one.extent]]:
        exact = sum(end - start for one in thinned for start, end in one.process.exact_ns)
        whole = sum(one.extent[1] - one.extent[0] for one in thinned)
        who = "" if len(thinned) == len(packed) else f" on {len(thinned)} of {len(packed)} ranks"
        yield (
            f"Single events are kept for {_text.percent(exact, whole)} of the time{who}, around "
            "the evidence, a typical step and the slowest ones. Elsewhere it shows each cause's "
            "share. Use --time "
            "or --steps to see another stretch in full."
        )
    if longest := max(one.longest_dropped_span_ns for one in packed):
        yield (
            f"Calls of {_text.duration(longest)} or less are drawn only near the findings' "
            "evidence."
        )
    if packer.system_names.overflowed or packer.code_names.overflowed:
        yield "There are too many different names, so some are left out."
    if packer.tick_ns > 1:
        yield f"Times are rounded to {_text.duration(packer.tick_ns)}."
