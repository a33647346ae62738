"""The scenarios that stand for the fixes of several kinds of finding."""

import polars as pl

from tracelyzer import _text
from tracelyzer._diagnosis.findings.claims import Claim
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.kinds import Detection, Scenario
from tracelyzer._knowledge.causes import BATCH_WAITS, CODE, causes_in
from tracelyzer._knowledge.thresholds.gains import MAX_REMAINDER_SHARE, MIN_BALANCED_SHARE
from tracelyzer._replay.changes import (
    Change,
    balance,
    match_peers,
    scale_by_table,
    scale_causes,
    without_time,
    without_waits,
)
from tracelyzer._replay.graph_builder import Role

OWN_HOST_WORK = sorted({*causes_in("cpu")} - {*BATCH_WAITS, CODE["cpu.host_collective"]})
NO_EXCESS_WORK = without_time(Role.EXCESS) + without_time(Role.OVER_MEDIAN)
NO_LARGE_COPIES = without_waits(Role.UPLOAD_SYNC) + without_time(Role.COPY_LAUNCH)
NO_SYNCS = without_waits(Role.SYNC, Role.UPLOAD_SYNC, Role.OTHER_THREAD_SYNC)
_NO_STAGE_WAITS = without_waits(Role.BATCH_WAIT, Role.LATER_STAGE_WAIT, Role.OTHER_GPU_WAIT)
FULL_PIPELINE = _NO_STAGE_WAITS + scale_causes(causes_in("imbalance"), 0)


def like_peers(ranks: list[int], causes: list[int], hosts: pl.DataFrame | None = None) -> Scenario:
    """Make some ranks as fast as their peers. Give `host_speeds` if their hosts change too."""
    slowdowns = {} if hosts is None else dict(hosts.filter("is_slow")["source", "ratio"].rows())
    description = f"{_text.ranks(ranks)} as fast as {'their' if ranks[1:] else 'its'} peers"
    return Scenario(description, match_peers(ranks, causes, slowdowns))


def gone(context: FindingContext, detection: Detection) -> Scenario:
    """The fix removes the cause itself."""
    return Scenario("all of this time saved", remove_loss(context, detection.claim.rows))


def even_work(_context: FindingContext, detection: Detection) -> Scenario:
    """Move the late ranks' excess. No balancer is perfect, so at worst it moves only some."""
    late = set(detection.claim.rows["source"])
    whole, partly = balance(late), balance(late, MIN_BALANCED_SHARE)
    return Scenario("the work spread evenly over the ranks", whole, worst_case=partly)


def full_pipeline(_context: FindingContext, _detection: Detection) -> Scenario:
    return Scenario("a full pipeline", FULL_PIPELINE, is_ceiling=True)


def no_copies(context: FindingContext, detection: Detection) -> Scenario:
    """At best, the host's work of staging and allocating for them goes too."""
    change = remove_loss(context, detection.claim.rows) + NO_LARGE_COPIES
    return Scenario("no such copies", change, best_case=change + scale_causes(OWN_HOST_WORK, 0))


def no_syncs(context: FindingContext, detection: Detection) -> Scenario:
    """Remove the calls. The code between them goes only in the best case."""
    change = NO_SYNCS + without_time(Role.IN_SYNC)
    best_case = change + remove_loss(context, detection.claim.rows)
    return Scenario("no such calls", change, best_case=best_case)


def shrink_loss(context: FindingContext, claim: Claim, share_left: float) -> Change:
    """Leave this share of the claimed time."""
    return remove_loss(context, claim.rows.with_columns(pl.col("ns") * (1 - share_left)))


def remove_loss(context: FindingContext, claimed: pl.DataFrame) -> Change:
    """Shrink each cause, on each rank and in each step, by the share of it that is claimed.

    A cause that is claimed nearly whole shrinks throughout, even where it cost the GPU nothing.
    """

    def share_left(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
        return (1 - part / whole.clip(1)).clip(0).round(4)

    keys = [pl.col("source").alias("rank"), pl.col("cause").to_physical(), pl.col("step")]
    ns, part, whole = pl.col("ns").round(), pl.col("part"), pl.col("whole")
    amounts = [
        claimed.select(*keys, part=ns, whole=0.0),
        context.metrics.ledger.select(*keys, part=0.0, whole=ns),
    ]
    factors = (
        pl.concat(amounts)
        .group_by("rank", "cause", "step")
        .sum()
        .with_columns(
            factor=share_left(part, whole),
            overall=share_left(part.sum(), whole.sum()).over("rank", "cause"),
        )
    )
    is_nearly_gone = pl.col("overall") < MAX_REMAINDER_SHARE
    throughout = factors.filter(is_nearly_gone).select("rank", "cause", factor="overall").unique()
    by_step = factors.filter(~is_nearly_gone).select("rank", "cause", "step", "factor")
    return scale_by_table(throughout) + scale_by_table(by_step)
