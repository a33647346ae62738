"""Findings on GPUs that wait for another GPU's work."""

import polars as pl
from msgspec.structs import replace

from tracelyzer import _text
from tracelyzer._diagnosis.findings import remedies
from tracelyzer._diagnosis.findings.causes import kind_of_cause
from tracelyzer._diagnosis.findings.claims import (
    Claim,
    UnclaimedTime,
    cause_is,
    is_among,
    totals_by,
)
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.explanation import explain
from tracelyzer._diagnosis.findings.kinds import (
    Detection,
    Detections,
    FindingKind,
    Scenario,
    Support,
)
from tracelyzer._diagnosis.findings.peers import lower_median
from tracelyzer._knowledge.causes import causes_in
from tracelyzer._knowledge.thresholds import findings as limits
from tracelyzer._replay.changes import balance, scale_by_table

_IS_UNEVEN = cause_is("imbalance.uneven_work")
_IS_BUBBLE = cause_is("imbalance.pipeline_bubble")
_MAX_LISTED_STAGES = 16


def _level_gpus(_context: FindingContext, detection: Detection) -> Scenario:
    return remedies.like_peers(detection.finding.ranks, causes_in("work"))


def _full_batches(context: FindingContext, detection: Detection) -> Scenario:
    """With every rank busy, the same requests take fewer steps, and so fewer of their fixed costs.

    At worst those costs are transfers that grow with the tokens, and only the waiting goes.
    """
    steps = context.steps.join(detection.claim.rows, ["job", "step"], "semi")
    fixed = pl.DataFrame({"cause": causes_in("interconnect", "cpu", "overhead")})
    fewer = steps.select("rank", "step", factor=1 - pl.mean("dummy").over("job", "step"))
    balanced = balance(set(detection.claim.rows["source"]))
    change = balanced + scale_by_table(fewer.join(fixed, how="cross"))
    return Scenario("every rank given a batch", change, worst_case=balanced)


_SLOW_GPU = FindingKind(
    "slow_gpu",
    check="balance",
    fixes=[
        "Check that GPU's clocks, temperature and power limit (nvidia-smi -q -d PERFORMANCE), "
        "and whether another process uses it."
    ],
    remedy=_level_gpus,
    support=Support.DIFFERS,
)
_UNEVEN_EXPERTS = FindingKind(
    "uneven_experts", check="balance", remedy=remedies.even_work, support=Support.DIFFERS
)
_UNEVEN_TOKENS = replace(kind_of_cause("imbalance.uneven_work"), support=Support.COINCIDES)
_IDLE_BATCHES = FindingKind(
    "idle_batches",
    check="balance",
    remedy=_full_batches,
    support=Support.STATED,
    leads_summary=True,
)


def idle_batches(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Find data-parallel ranks that have no request, and wait for one that has."""
    steps = context.steps
    idle, busy = steps.filter("dummy"), steps.filter(dummy=False).with_columns(source="rank")
    where = is_among(idle, "rank", "step"), is_among(busy, "source", "step")
    if len(idle) and (claim := unclaimed.claim(_IS_UNEVEN, *where)):
        own = steps.join(claim.rows, ["job", "step"], "semi")
        share = _text.percent(len(own.filter("dummy")), len(own))
        evidence = (
            f"In {_text.count(own['step'].n_unique(), 'step')}, {share} of the ranks have no "
            "request. They run an idle batch only to serve their experts, and wait for the ranks "
            "that have one."
        )
        title = "Ranks run idle batches while others work"
        ranks = sorted(set(own["rank"]))
        yield explain(context, _IDLE_BATCHES, claim, title, [evidence], ranks=ranks)


def uneven_tokens(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Find waits for a rank whose step is larger, by its stated tokens or its recorded shapes."""
    if unclaimed.is_negligible(_IS_UNEVEN):
        return
    sizes = context.step_sizes
    late = sizes.select("step", source="rank", late_size="size", late_ns="compute_ns")
    more_work = pl.col("late_size") / pl.col("size")
    more_time = pl.col("late_ns") / pl.col("compute_ns")
    larger = (
        unclaimed.matching(_IS_UNEVEN, ~is_among(context.busy_experts, "source"))
        .join(sizes.select("rank", "step", "size", "compute_ns"), ["rank", "step"])
        .join(late, ["source", "step"])
        .with_columns(ratio=more_work)
        .filter(
            more_work >= limits.MIN_UNEVEN_LOAD_RATIO,
            more_work - 1 >= limits.MIN_EXPLAINED_BY_LOAD_SHARE * (more_time - 1),
        )
    )
    if not len(larger):
        return
    # On a GPU that is also slow, the larger steps explain only their part of the excess.
    part = pl.when(is_among(_slow_gpus(context), "source")).then((more_work - 1) / (more_time - 1))
    shares = larger.select("row", share=part.clip(0, 1).fill_null(1))
    claim = unclaimed.claim(
        _IS_UNEVEN, share=pl.col("row").replace_strict(dict(shares.rows()), default=0.0)
    )
    # Where other extra work costs more, the general finding on uneven work covers both.
    rest = unclaimed.matching(_IS_UNEVEN, ~is_among(larger, "row"))
    if claim and claim.ns >= float(rest["ns"].sum()):
        ratio = larger.select(pl.col("ratio").dot("ns") / pl.sum("ns")).item()
        source = "The steps' markers" if context.steps["tokens"].count() else "Recorded shapes"
        evidence = (
            f"{source} show {ratio:.1f} times the work on the late rank as on those that wait for "
            "it, so its kernels take longer."
        )
        who = f"{_text.capitalise(_text.ranks(claim.ranks))} get{'s' * (len(claim.ranks) == 1)}"
        is_everyone = len(claim.ranks) == len(context.run.ranks)
        title = (
            f"{'In each step, some ranks get' if is_everyone else who} more tokens than the rest"
        )
        yield explain(context, _UNEVEN_TOKENS, claim, title, [evidence], facts=["uneven_tokens"])


def _slow_gpus(context: FindingContext) -> pl.DataFrame:
    """Return the ranks whose kernels are slower than the size of their steps accounts for."""
    ns, is_slower = pl.col("ns"), pl.col("ratio") >= limits.MIN_SLOW_KERNEL_RATIO
    size = pl.col("size")
    sizes = (
        context.step_sizes.group_by(source="rank")
        .agg(size.mean())
        .join(context.kernel_speeds.select("source", "load").unique(), "source")
        .select("source", size_ratio=(size / lower_median(size).over("load")).clip(1))
    )
    return (
        context.kernel_speeds.join(sizes, "source", "left")
        .with_columns(pl.col("ratio") / pl.col("size_ratio").fill_null(1))
        .group_by("source")
        .agg(
            pl.median("ratio", "size_ratio"),
            pl.sum("excess_ns"),
            share=ns.filter(is_slower).sum() / ns.sum(),
            names=is_slower.sum(),
        )
        .filter(is_slower, pl.col("share") >= limits.MIN_SLOW_KERNEL_SHARE, pl.col("names") > 1)
    )


def slow_gpus(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    if unclaimed.is_negligible(_IS_UNEVEN | _IS_BUBBLE):
        return
    ns, slow = pl.col("ns"), _slow_gpus(context)
    # A slow stage also holds the others up, but each GPU by no more than its extra time.
    excess = pl.col("source").replace_strict(slow["source"], slow["excess_ns"], default=0)
    bubbles = ns.filter(_IS_BUBBLE).sum().over("source", "rank")
    share = pl.when(_IS_BUBBLE).then((excess / bubbles).clip(0, 1)).otherwise(1.0)
    if claim := unclaimed.claim(_IS_UNEVEN | _IS_BUBBLE, is_among(slow, "source"), share=share):
        gpu = slow.filter(source=claim.ranks[0]).row(0, named=True)
        evidence = [
            f"Kernels with {_text.percent(gpu['share'])} of its compute time are each slower "
            "than on its peers.",
            "The trace shows the size of its steps, and that does not explain it."
            if gpu["size_ratio"]
            else (
                "More tokens on that rank would look the same; capture with shapes to tell the "
                "two apart."
            ),
        ]
        title = f"Rank {gpu['source']}'s GPU runs the same kernels {gpu['ratio']:.2f} times slower"
        yield explain(context, _SLOW_GPU, claim, title, evidence, "medium")


def uneven_experts(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    if unclaimed.is_negligible(_IS_UNEVEN):
        return
    if claim := unclaimed.claim(_IS_UNEVEN, is_among(context.busy_experts, "source")):
        yield _explain_extra_work(context, _UNEVEN_EXPERTS, claim, "Experts are unevenly loaded")


def uneven_work(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    if claim := unclaimed.claim(_IS_UNEVEN):
        title = "Some ranks have more GPU work than others"
        yield _explain_extra_work(context, kind_of_cause("imbalance.uneven_work"), claim, title)


def _explain_extra_work(
    context: FindingContext, kind: FindingKind, claim: Claim, title: str
) -> Detection:
    ranks = claim.ranks
    if len(ranks) == len(context.run.ranks):
        evidence = (
            "The ranks take turns to be last, so the work varies from step to step or layer to "
            "layer."
        )
        return explain(context, kind, claim, title, [evidence], "medium")
    longer = context.kernel_speeds.filter(pl.col("excess_ns") > 0, source=ranks[0])
    top = [
        f"{_text.quote_name(name, 70)} (+{_text.duration(ns)})"
        for name, ns in totals_by(longer.with_columns(ns="excess_ns"), "name")[:3]
    ]
    evidence = f"The others wait for {_text.ranks(ranks)}."
    if top:
        evidence += f" Rank {ranks[0]} runs longer than its peers in {_text.listing(top)}."
    # Without a known cause, a longer kernel may be more work or a slower GPU.
    return explain(
        context, kind, claim, title, [evidence], "high" if kind is _UNEVEN_EXPERTS else "medium"
    )


def pipeline_bubbles(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    cause, ns = "imbalance.pipeline_bubble", pl.col("ns")
    if not (claim := unclaimed.claim(cause_is(cause))):
        return
    stages = (
        context.metrics.ledger.filter(pl.col("category") != "no_demand")
        .join(context.run.table("ranks").select("rank", "stage"), "rank")
        .group_by("job", "stage")
        .agg(
            pl.col("rank").unique(),
            bubble=ns.filter(cause=cause).sum() / ns.sum(),
            work=ns.filter(category="work").sum() / ns.sum(),
        )
        .sort("job", "stage")
        .filter(pl.sum("bubble").over("job") > 0)
        .filter(pl.int_range(pl.len()).over("job") < _MAX_LISTED_STAGES)
    )
    evidence = [
        f"The stage on {_text.ranks(ranks)} works for {_text.percent(work)} of the time, and "
        f"waits for another for {_text.percent(bubble)}."
        for ranks, bubble, work in stages.select("rank", "bubble", "work").iter_rows()
    ]
    waiting = [rank for rank, _ in totals_by(claim.rows, "rank")]
    title = "Pipeline stages wait for each other"
    yield explain(context, kind_of_cause(cause), claim, title, evidence, ranks=waiting)


DETECTORS = [idle_batches, uneven_tokens, slow_gpus, uneven_experts]
FALLBACKS = [uneven_work, pipeline_bubbles]
