"""What pinning and overlapping do to copies between host and GPU, which still take their time."""

import polars as pl

from tracelyzer._diagnosis.findings import remedies
from tracelyzer._diagnosis.findings.claims import Claim, cause_has
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.kinds import Detection, Scenario
from tracelyzer._knowledge.causes import CODE, codes_with
from tracelyzer._knowledge.gpus import gpu_model
from tracelyzer._knowledge.thresholds import gains as limits
from tracelyzer._replay.changes import Change, overlap_with_kernels, scale_causes

_NS = pl.col("ns")


def pinned(context: FindingContext, detection: Detection) -> Scenario:
    """Pinned copies run at the link's rate. How far they then overlap is up to the program."""
    peak = gpu_model(context.run.rank[detection.claim.ranks[0]].model).host
    gb_per_s = limits.PINNED_RATE_SHARE * (peak or limits.ASSUMED_HOST_LINK_GB_PER_S)
    at_full_rate = pl.col("bytes").cast(pl.Float64) * pl.col("count") / gb_per_s
    then_ns = pl.when(pattern="pageable").then(pl.min_horizontal(_NS, at_full_rate)).otherwise(_NS)
    by_cause = context.copies.group_by("cause").agg(then_ns.sum() / _NS.sum().clip(1))
    factors = {CODE[cause]: factor for cause, factor in by_cause.sort("cause").iter_rows()}
    faster = sum((scale_causes([code], factor) for code, factor in factors.items()), Change())
    return Scenario(
        "pinned copies, partly beside kernels",
        faster,
        best_case=overlap_with_kernels(factors) + remedies.NO_SYNCS,
        is_halfway=True,
    )


def overlapped(context: FindingContext, detection: Detection) -> Scenario:
    """Copies in the other direction still take their time too."""
    hidden = overlap_with_kernels({CODE[one]: 1 for one in set(detection.claim.rows["cause"])})
    floors = Change((), tuple((code, 1) for code in codes_with("host_copy")))
    if overlap_already(context, detection.claim):
        others = tuple(one for one in floors.overlapped if one not in hidden.overlapped)
        change = remedies.remove_loss(context, detection.claim.rows) + Change((), others)
        return Scenario("all of this time saved", change, is_ceiling=True)
    return Scenario("these copies beside kernels", hidden + floors, is_ceiling=True)


def overlap_already(context: FindingContext, claim: Claim) -> bool:
    """Return whether much of a rank's copying runs beside kernels, or beside other copies."""
    rank = claim.ranks[0]
    exposed = context.metrics.ledger.filter(cause_has("host_copy"), rank=rank, waited=False)
    whole_ns = float(context.copies.filter(source=rank)["ns"].sum())
    return float(exposed["ns"].sum()) < (1 - limits.MIN_HIDDEN_COPY_SHARE) * whole_ns
