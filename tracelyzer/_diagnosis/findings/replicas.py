"""The finding on a replica that is slower than the others, however small its share of all GPUs."""

import polars as pl

from tracelyzer import _text
from tracelyzer._diagnosis.findings import remedies
from tracelyzer._diagnosis.findings.claims import Claim, UnclaimedTime, is_among, totals_by
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.explanation import explain
from tracelyzer._diagnosis.findings.kinds import Detections, FindingKind
from tracelyzer._diagnosis.findings.peers import lower_median
from tracelyzer._knowledge.causes import CAUSES
from tracelyzer._knowledge.thresholds import findings as limits
from tracelyzer._knowledge.thresholds.verdict import MIN_STEPS
from tracelyzer._metrics.steps import steady

_NS = pl.col("ns")
_SLOW_REPLICA = FindingKind(
    "slow_replica",
    check="balance",
    may_lack_cores=True,
    remedy=remedies.gone,
    fixes=[
        "Take this replica out of the load balancer, and compare its host, its GPUs and its "
        "requests with another's. Analyse its traces alone for the cause in full."
    ],
)


def slow_replicas(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Claim what the slow replicas spend on each cause beyond the others, in like steps."""
    ranks = context.run.table("ranks").filter(unused=False).select("rank", "team", "model")
    if ranks["team"].n_unique() < 2 or not len(context.steps):
        return
    steps = _like_steps(context, ranks)
    slow = (
        steps.group_by("team")
        .agg(pl.col("rank").unique().sort(), pl.median("ratio", "duration_ns", "peers_ns"))
        .filter(pl.col("ratio") >= limits.MIN_SLOW_REPLICA_RATIO)
        .sort("ratio", "team", descending=[True, False])
    )
    if not len(slow):
        return
    excess = _excess_by_cause(context, steps).join(slow.select("team"), "team")
    rows = (
        unclaimed.matching(is_among(steps, "rank", "step"))
        .join(ranks.select("rank", "team"), "rank", maintain_order="left")
        .join(excess, ["team", "cause"], maintain_order="left")
        .with_columns(_NS * pl.col("excess_share"))
    )
    # A more specific finding may have explained it already.
    if rows["ns"].sum() < limits.MIN_UNEXPLAINED_REPLICA_SHARE * float(excess["excess_ns"].sum()):
        return
    claim = Claim(rows.select(unclaimed.rows.columns).sort("ns", descending=True))
    worst = slow.row(0, named=True)
    causes = [
        f"{CAUSES[cause].label} ({_text.percent(ns, claim.ns)})"
        for cause, ns in totals_by(claim.rows, "cause")[:3]
        if ns >= limits.MIN_NAMED_RANK_SHARE * claim.ns
    ]
    evidence = [
        f"Its steps take {_text.duration(worst['duration_ns'])}, against "
        f"{_text.duration(worst['peers_ns'])} for steps of the same size on the other replicas. "
        f"The difference goes to {_text.listing(causes)}.",
    ]
    if len(slow) > 1:
        evidence.append(f"The same finding covers {_text.count(len(slow) - 1, 'other replica')}.")
    who = f"The replica on {_text.ranks(worst['rank'])}"
    title = f"{who} is {worst['ratio']:.1f} times slower than the others"
    # Longer kernels, or steps of unstated size, may only mean that it had more to do.
    is_sure = steps["batch_size"].count() > 0
    is_sure &= claim.share(pl.col("category") == "work") < limits.MAJORITY_SHARE
    lagging = [rank for own in slow["rank"] for rank in own]
    yield explain(
        context,
        _SLOW_REPLICA,
        claim,
        title,
        evidence,
        "high" if is_sure else "medium",
        ranks=lagging,
    )


def _like_steps(context: FindingContext, ranks: pl.DataFrame) -> pl.DataFrame:
    """Return the steps that other replicas have the like of, each with its `ratio` to those.

    Like steps also make about as many launches, on the same model of GPU, in a team of one size.
    """
    like = ["bucket", "model", "team_size", "launch_class"]
    steps = (
        steady(context.steps)
        .join(ranks.with_columns(team_size=pl.len().over("team")), "rank")
        .with_columns(
            launch_class=(pl.col("launches") + 1).median().over("team", "bucket").log(2).round()
        )
        .with_columns(like=pl.struct(like).rank("dense"))
        .filter(pl.col("step").n_unique().over("team", "like") >= MIN_STEPS)
    )
    peers = (
        steps.group_by("team", "like")
        .agg(pl.median("duration_ns"))
        .group_by("like")
        .agg(peers_ns=lower_median(pl.col("duration_ns")), teams=pl.len())
        .filter(pl.col("teams") > 1)
    )
    return steps.join(peers, "like").with_columns(ratio=pl.col("duration_ns") / pl.col("peers_ns"))


def _excess_by_cause(context: FindingContext, steps: pl.DataFrame) -> pl.DataFrame:
    """Return each team's time by cause beyond what its steps take on a usual replica."""
    counts = steps.group_by("team", "like").agg(steps=pl.len())
    ledger = context.metrics.ledger.filter(pl.col("category") != "no_demand")
    totals = (
        ledger.join(steps.select("rank", "step", "team", "like"), ["rank", "step"])
        .group_by("team", "like", "cause")
        .agg(_NS.sum())
    )
    usual = lower_median(_NS / pl.col("steps")).over("like", "cause")
    return (
        counts.join(totals.select("like", "cause").unique(), "like")
        .join(totals, ["team", "like", "cause"], "left")
        .with_columns(_NS.fill_null(0))
        .with_columns(excess_ns=(_NS - usual * pl.col("steps")).clip(0))
        .group_by("team", "cause")
        .agg(pl.sum("excess_ns"), excess_share=pl.sum("excess_ns") / _NS.sum())
        .filter(pl.col("excess_ns") > 0)
    )


FALLBACKS = [slow_replicas]
