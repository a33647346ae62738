"""Findings on work that could run side by side, and runs in turn."""

from typing import Any

import polars as pl

from tracelyzer import _text
from tracelyzer._diagnosis.findings import remedies
from tracelyzer._diagnosis.findings.claims import IS_TRANSFER, UnclaimedTime, cause_has, cause_is
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.explanation import describe_gaps, explain
from tracelyzer._diagnosis.findings.kinds import (
    Detection,
    Detections,
    FindingKind,
    Scenario,
    Support,
)
from tracelyzer._knowledge.thresholds.gains import MIN_OVERLAPPED_SHARE
from tracelyzer._knowledge.thresholds.traffic import MIN_SATURATED_LINK_SHARE
from tracelyzer._replay.changes import without_waits
from tracelyzer._replay.graph_builder import Role

_SOUND_LINKS = ["collective", "collective_bandwidth", "collective_latency"]


def _unblocked(context: FindingContext, detection: Detection) -> Scenario:
    """The host runs ahead again. Whether collectives then overlap, the trace cannot show."""
    ahead = without_waits(Role.BLOCKED_LAUNCH)
    hidden = remedies.remove_loss(context, detection.claim.rows.filter(IS_TRANSFER))
    return Scenario("launches that do not block", ahead + hidden, worst_case=ahead)


def _overlapped(context: FindingContext, detection: Detection) -> Scenario:
    """Kernels and collectives slow each other, so at worst only a part of the time is hidden."""
    claim = detection.claim
    worst_case = remedies.shrink_loss(context, claim, 1 - MIN_OVERLAPPED_SHARE)
    change = remedies.remove_loss(context, claim.rows)
    return Scenario("these collectives beside compute", change, worst_case=worst_case)


_BLOCKING_LAUNCHES = FindingKind(
    "blocking_launches",
    check="synchronisation",
    remedy=_unblocked,
    support=Support.STATED,
    leads_summary=True,
    category="cpu",
)
_LOST_OVERLAP = FindingKind(
    "lost_overlap", check="link", remedy=_overlapped, support=Support.COINCIDES, leads_summary=True
)


def blocking_launches(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Claim the gaps between such launches, and the collectives that they keep from overlapping."""
    if not len(blocked := context.blocked_launches):
        return
    is_theirs = pl.col("source").is_in(blocked.unique().implode())
    hidden = _hideable_share(context.serial_collectives.filter("own_stream"), unclaimed)
    share = pl.when(IS_TRANSFER).then(hidden).otherwise(1.0)
    is_lost = cause_has("launching") | cause_is("cpu.sync") | IS_TRANSFER
    if claim := unclaimed.claim(is_lost, is_theirs, share=share):
        in_transfers = claim.share(IS_TRANSFER)
        evidence = [
            f"{_text.count(len(blocked), 'launch call')} return only once their kernels have "
            "ended. So the host never runs ahead, and no two streams work at once.",
            describe_gaps(context, claim),
            f"{_text.percent(in_transfers)} of its cost is transfers that this leaves exposed, "
            "which the shares count under the interconnect."
            if in_transfers
            else None,
        ]
        title = "Every launch waits for its kernel, as under CUDA_LAUNCH_BLOCKING"
        yield explain(context, _BLOCKING_LAUNCHES, claim, title, evidence, quote_code=False)


def lost_overlap(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Find gradients and weights that move while nothing computes, over a link that seems sound."""
    if unclaimed.is_negligible(IS_TRANSFER) or len(context.blocked_launches):
        return
    serial = context.serial_collectives.filter(pl.col("others_overlap") | ~pl.col("is_slow"))
    is_sound = pl.col("pattern").is_in(_SOUND_LINKS)
    share = _hideable_share(serial, unclaimed)
    if not len(serial) or not (claim := unclaimed.claim(IS_TRANSFER, is_sound, share=share)):
        return
    worst = serial.sort("exposed_ns", "source", "operation").row(-1, named=True)
    yield explain(
        context,
        _LOST_OVERLAP,
        claim,
        "Collectives that could run beside compute do not",
        _describe_serial(worst),
        "high" if worst["others_overlap"] else "medium",
        facts=["own_stream"] * (worst["own_stream"] and worst["others_overlap"]),
    )


def _describe_serial(kind: dict[str, Any]) -> list[str | None]:
    name = _text.count(kind["count"], _text.operation(kind["operation"]))
    return [
        f"For {_text.percent(kind['exposed_ns'], kind['transfer_ns'])} of the time of rank "
        f"{kind['source']}'s {name}, no kernel runs. They carry gradients or weights, which "
        "training normally moves beside its kernels.",
        "Other collectives among the same ranks do overlap." if kind["others_overlap"] else None,
        f"They move {kind['gb_per_s']:.3g} GB/s, {_text.percent(kind['link_share'])} of the "
        "link's peak, so the link is not at fault."
        if (kind["link_share"] or 0) >= MIN_SATURATED_LINK_SHARE
        else None,
    ]


def _hideable_share(serial: pl.DataFrame, unclaimed: UnclaimedTime) -> pl.Expr:
    """Return the share of each rank's exposed transfers that compute could hide."""
    exposed = unclaimed.matching(IS_TRANSFER).group_by("source").agg(pl.sum("ns"))
    shares = (
        serial.group_by("source")
        .agg(hideable=pl.min_horizontal(pl.sum("hideable_ns"), pl.first("room_ns")))
        .join(exposed, "source")
        .select("source", share=(pl.col("hideable") / pl.col("ns")).clip(0, 1))
    )
    by_rank = dict(shares.iter_rows())
    return pl.col("source").replace_strict(by_rank, default=0.0, return_dtype=pl.Float64)


DETECTORS = [blocking_launches, lost_overlap]
