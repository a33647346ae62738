"""Findings on what stops a host, and so explains a slow rank or step by itself."""

import polars as pl
from msgspec.structs import replace

from tracelyzer import _text
from tracelyzer._diagnosis.findings import remedies
from tracelyzer._diagnosis.findings.causes import report_causes
from tracelyzer._diagnosis.findings.claims import (
    UnclaimedTime,
    cause_has,
    cause_is,
    is_among,
    take_turns,
    totals_by,
)
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.explanation import describe_gaps, describe_outliers, explain
from tracelyzer._diagnosis.findings.kinds import (
    Detection,
    Detections,
    FindingKind,
    Scenario,
    Support,
)
from tracelyzer._diagnosis.hosts.late_ranks import starved_title
from tracelyzer._knowledge.causes import CODE, causes_with
from tracelyzer._knowledge.thresholds import findings as limits
from tracelyzer._knowledge.thresholds.verdict import MIN_STEPS
from tracelyzer._replay.changes import scale_by_rank

_SLOWED_BY_CONTENTION = [*causes_with("slowed_by_profiler"), "cpu.off_core", "cpu.host_collective"]


def _enough_cores(context: FindingContext, detection: Detection) -> Scenario:
    waits = [context.hosts.waits[rank] for rank in set(detection.claim.rows["source"])]
    factors = {wait.rank: wait.running / (wait.running + wait.waiting) for wait in waits}
    causes = [CODE[cause] for cause in _SLOWED_BY_CONTENTION]
    return Scenario("enough cores", scale_by_rank(factors, causes))


def _no_pauses(context: FindingContext, detection: Detection) -> Scenario:
    """If the pauses only come to coincide, the job still stops once for each round of them."""
    claim = detection.claim
    left = 1 / len(detection.finding.ranks)
    worst_case = remedies.shrink_loss(context, claim, left)
    change = remedies.remove_loss(context, claim.rows)
    return Scenario("no such pauses", change, worst_case=worst_case)


_RECOMPILATION = FindingKind(
    "recompilation",
    check="pauses",
    fixes=[
        "Warm up every shape and code path at start, or pad inputs to a few fixed shapes. "
        "TORCH_LOGS=recompiles says why PyTorch compiles again."
    ],
    remedy=remedies.gone,
    support=Support.STATED,
)
_WARM_UP = FindingKind("warm_up", check=None, remedy=remedies.gone, support=Support.STATED)
_STARVED_HOST = FindingKind(
    "starved_host", check="cores", remedy=_enough_cores, support=Support.STATED
)
_CPU_QUOTA = replace(_STARVED_HOST, id="cpu_quota")
_HOST_PAUSE = FindingKind(
    "host_pause",
    check="pauses",
    remedy=_no_pauses,
    support=Support.COINCIDES,
    may_lack_cores=True,
)


def recompilation(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    if claim := unclaimed.claim(cause_has("warm_up"), pl.col("settled")):
        evidence = [
            "It happens after warm-up, so some input shape or code path was not warmed up.",
            describe_outliers(context, claim),
        ]
        title = "Code is compiled or loaded in the middle of the run"
        yield explain(context, _RECOMPILATION, claim, title, evidence)


def warm_up(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    if claim := unclaimed.claim(cause_has("warm_up"), ~pl.col("settled")):
        steps = context.steps.filter("warm_up")["step"].unique()
        evidence = (
            f"It occurs during the start-up of {_text.number_ranges('step', steps)}."
            if len(steps)
            else describe_gaps(context, claim)
        )
        title = "The capture includes compilation, loading or set-up"
        yield explain(context, _WARM_UP, claim, title, [evidence])


def recorded_interruptions(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    return report_causes(context, unclaimed, "cpu.gc", "cpu.descheduled", "cpu.gil")


def starved_hosts(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Find threads that lacked a core. Each GPU of the job loses at most the length of the wait."""
    if not (lacking := {wait.rank: wait for wait in context.hosts.lacking}):
        return
    run, is_slowed = context.run, cause_is(*_SLOWED_BY_CONTENTION)
    job_ns = dict(run.table("rank_ledger").group_by("job").agg(pl.sum("total_ns")).iter_rows())
    shares = {
        rank: min(lacking[rank].waiting * job_ns[run.rank[rank].job] / lost_ns, 1.0)
        for rank, lost_ns in totals_by(unclaimed.matching(is_slowed), "source")
        if rank in lacking
    }
    share = pl.col("source").replace_strict(shares, default=0.0)
    if shares and (claim := unclaimed.claim(is_slowed, share=share)):
        worst = [lacking[rank] for rank in claim.ranks]
        yield explain(
            context,
            _CPU_QUOTA if worst[0].throttled else _STARVED_HOST,
            claim,
            starved_title(worst),
            [wait.sentence() for wait in worst[:3]],
            "medium" if worst[0].surrounding_ns else "high",
            quote_code=False,
        )


def _long_stops(context: FindingContext) -> pl.DataFrame:
    """Return the long pieces of ordinary code in launch gaps, with their ranks' usual steps."""
    steps = context.steps.filter(warm_up=False).select(
        "step", "rank_median_ns", "rank_steps", source="rank"
    )
    is_ordinary = cause_has("unlabelled", "every_step") & ~cause_is("cpu.data_loading")
    stops = context.gaps.filter(is_ordinary, pl.col("longest") >= limits.MIN_PAUSE_NS)
    return stops.join(steps, ["source", "step"])


def _are_rare(share: float) -> pl.Expr:
    return pl.col("step").n_unique().over("source") <= share * pl.col("rank_steps")


def pauses(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Find rare stops in ordinary code, each far longer than a step usually is."""
    is_long = pl.col("longest") >= limits.MIN_PAUSE_RATIO * pl.col("rank_median_ns")
    stops = _long_stops(context).filter(is_long).filter(_are_rare(limits.MAX_PAUSED_STEP_SHARE))
    if len(stops) and (claim := unclaimed.claim(is_among(stops, "source", "step", "cause"))):
        worst = stops.sort("longest").row(-1, named=True)
        up_to = "up to " if stops["step"].n_unique() > 1 else ""
        length = _text.duration(worst["longest"])
        title = f"The host of {_text.ranks(claim.ranks)} stops for {up_to}{length}"
        evidence = (
            f"In {_text.number_ranges('step', stops['step'])}, ordinary code takes far longer than "
            f"a whole step usually does ({_text.duration(worst['rank_median_ns'])}). "
            "Garbage collection and CPU throttling both look like this."
        )
        facts = ["taking_turns"] * take_turns(stops)
        yield explain(context, _HOST_PAUSE, claim, title, [evidence], "medium", facts=facts)


def pauses_in_turn(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Find stops that are rare on each rank, but strike one rank or another in most steps."""
    is_long = pl.col("longest") >= limits.MIN_PAUSE_IN_TURN_SHARE * pl.col("rank_median_ns")
    stops = _long_stops(context).filter(is_long).filter(_are_rare(limits.MAX_TURN_SHARE))
    steps = stops["step"].n_unique()
    if steps < MIN_STEPS or not take_turns(stops):
        return
    claim = unclaimed.claim(is_among(stops, "source", "step", "cause"))
    if claim and claim.share("waited") >= limits.MIN_WAITED_PAUSE_SHARE:
        # A rank whose pause queued work hid, or that had none yet, is no different from the others.
        has_paused = pl.col("rank").is_in(stops["source"].implode())
        ranks = context.run.table("ranks").filter(has_paused.any().over("team"), unused=False)
        length = _text.duration(stops.select(pl.median("longest")).item())
        evidence = (
            f"In {_text.count(steps, 'step')}, one or another of {_text.ranks(stops['source'])} "
            f"leaves its GPU idle for about {length} in ordinary code, and the rest wait for it. "
            "That is likely Python's garbage collection, which each rank starts by itself. An "
            "occasional heavy sample would look the same."
        )
        yield explain(
            context,
            _HOST_PAUSE,
            claim,
            "The ranks take turns to pause, and each pause stops them all",
            [evidence],
            "medium",
            ranks=ranks["rank"].to_list(),
            facts=["taking_turns"],
        )


DETECTORS = [recompilation, warm_up, recorded_interruptions, starved_hosts, pauses_in_turn, pauses]
