"""The finding on input that is not ready when the GPU is."""

from functools import partial

import polars as pl
from msgspec.structs import replace

from tracelyzer import _text
from tracelyzer._diagnosis.findings import remedies
from tracelyzer._diagnosis.findings.causes import kind_of_cause
from tracelyzer._diagnosis.findings.claims import Claim, UnclaimedTime, cause_is
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.explanation import (
    describe_drain,
    describe_gaps,
    describe_outliers,
    explain,
)
from tracelyzer._diagnosis.findings.host_code import gaps_behind
from tracelyzer._diagnosis.findings.kinds import Detection, Detections, Scenario
from tracelyzer._knowledge.thresholds import gains as limits
from tracelyzer._knowledge.thresholds.findings import MAJORITY_SHARE
from tracelyzer._replay.changes import Change

_CAUSE = "cpu.data_loading"


def data_loading(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    if not (claim := unclaimed.claim(cause_is(_CAUSE))):
        return
    gaps, has_workers = gaps_behind(context, claim.rows), _has_workers(context, claim)
    is_marked = gaps.drop_nulls("stage")["ns"].sum() >= MAJORITY_SHARE * float(gaps["ns"].sum())
    evidence = [describe_gaps(context, claim), describe_outliers(context, claim)]
    if not is_marked:
        inference = (
            "The trace does not show a data loader here. But the gaps lie between steps, and each "
            "ends in an upload of new data. Logging at that point would look the same."
        )
        evidence = [inference, *evidence, describe_drain(context, claim)]
    title = "The GPU waits while its next input is loaded"
    if not is_marked:
        title = "The GPU waits between steps, probably for its next input"
    if has_workers:
        title = "The data loader's workers cannot keep up"
        evidence.append(
            "More workers will not help if they lack cores or if storage is the limit. "
            "Otherwise enough of them remove the whole wait. The trace does not show which applies."
        )
    is_pageable = context.copies.filter(pattern="pageable", route="host_to_device").height > 0
    yield explain(
        context,
        replace(kind_of_cause(_CAUSE), remedy=partial(_more_workers, has_workers)),
        claim,
        title,
        evidence,
        "high" if is_marked else "medium",
        facts=["loader_workers"] * has_workers + ["pageable"] * is_pageable,
    )


def _has_workers(context: FindingContext, claim: Claim) -> bool:
    """Return whether the host waits for its input, rather than making it."""
    if "loader_workers" in context.run.table("signs")["sign"]:
        return True
    thread = context.metrics.figures[claim.ranks[0]].launch_thread
    return bool(thread and thread.blocked_ns > thread.running_ns)


def _more_workers(has_workers: bool, context: FindingContext, detection: Detection) -> Scenario:
    """Workers deliver at a rate, and no step is shorter than the time between two batches."""
    claim = detection.claim
    ledger = context.metrics.ledger.filter(pl.col("category") != "no_demand")
    waiting = claim.ns / float(ledger.join(claim.rows, "rank", "semi")["ns"].sum())
    # A batch now takes a whole step if workers make it, and otherwise as long as the wait for it.
    batch = 1 if has_workers else waiting

    def at_rate(rate: float, hand_over: float) -> Change:
        still_waiting = (batch / rate - (1 - waiting)) / waiting
        return remedies.shrink_loss(context, claim, min(max(still_waiting, hand_over), 1))

    whole = remedies.remove_loss(context, claim.rows)
    if has_workers:
        likely = at_rate(limits.DOUBLED_WORKERS_RATE, limits.HAND_OVER_SHARE)
        return Scenario("twice the loader's workers", likely, best_case=whole, worst_case=Change())
    return Scenario(
        _text.count(limits.ADVISED_WORKERS, "loader worker"),
        at_rate(limits.ADVISED_WORKERS, limits.HAND_OVER_SHARE),
        best_case=whole,
        worst_case=at_rate(limits.LEAST_WORKERS_RATE, limits.MAX_HAND_OVER_SHARE),
    )


DETECTORS = [data_loading]
