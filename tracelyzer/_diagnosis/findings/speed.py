"""Findings on slow hosts, from comparing the same calls across ranks and over time."""

import polars as pl

from tracelyzer import _text
from tracelyzer._diagnosis.findings import remedies
from tracelyzer._diagnosis.findings.claims import (
    Claim,
    UnclaimedTime,
    cause_has,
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
from tracelyzer._knowledge.causes import CAUSES
from tracelyzer._knowledge.thresholds import findings as limits
from tracelyzer._metrics.steps import steady

_IS_HOST_CODE = cause_has("slowed_by_profiler") & ~cause_is("cpu.data_loading")
_MIN_NEARLY_AS_SLOW_SHARE = 0.5


def _level_hosts(context: FindingContext, detection: Detection) -> Scenario:
    return remedies.like_peers(detection.finding.ranks, remedies.OWN_HOST_WORK, context.host_speeds)


_SLOW_HOST = FindingKind(
    "slow_host",
    check="hosts",
    may_lack_cores=True,
    fixes=[
        "Pin the workers to separate physical cores near their GPUs, and check the CPU quota and "
        "clock speed."
    ],
    remedy=_level_hosts,
    support=Support.DIFFERS,
)
_SLOW_FUNCTION = FindingKind(
    "slow_function",
    check="hosts",
    may_lack_cores=True,
    fixes=[
        "Find why this function costs more here than on the other ranks, and move that work off "
        "the launching thread. More cores will not help."
    ],
    remedy=_level_hosts,
    support=Support.DIFFERS,
)
_INTERRUPTED_HOST = FindingKind(
    "interrupted_host",
    check="hosts",
    fixes=[
        "Add cores, or raise the CPU quota (nr_throttled in the cgroup's cpu.stat shows "
        "throttling), and pin each worker to a core of its own."
    ],
    remedy=_level_hosts,
    support=Support.DIFFERS,
)
_SLOW_PERIODS = FindingKind(
    "slow_periods",
    check="pauses",
    may_lack_cores=True,
    fixes=[
        "Look for what else ran on the host at those times, and for CPU throttling (nr_throttled "
        "in the cgroup's cpu.stat). More cores, or a higher quota, should help."
    ],
    remedy=remedies.gone,
    support=Support.DIFFERS,
)


def slow_hosts(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Find hosts that take longer than their peers in nearly every function."""
    hosts = context.host_speeds.filter("is_slow")
    if not (claim := _claim_slowness(unclaimed, hosts, "ratio", _IS_HOST_CODE)):
        return
    rank = claim.ranks[0]
    host = hosts.filter(source=rank).row(0, named=True)
    others = hosts.filter(pl.col("source") != rank).sort("ratio", descending=True)
    evidence = [
        f"{_text.percent(host['slower_share'])} of the {host['functions']} functions compared are "
        f"slower on rank {rank}. So broad a slowdown points to its core and not its code: a "
        "sibling thread, a remote NUMA node, a quota or a low clock. A faster or unshared core "
        "would help."
    ]
    if len(others):
        slow = [
            f"rank {one} ({ratio:.2f} times)" for one, ratio in others["source", "ratio"].rows()
        ]
        is_close = others["ratio"][0] - 1 >= _MIN_NEARLY_AS_SLOW_SHARE * (host["ratio"] - 1)
        hint = f", so fixing rank {rank} alone would gain little" if is_close else ""
        evidence.append(f"Also slow: {_text.listing(slow)}{hint}.")
    causes = [
        f"{CAUSES[cause].label} ({_text.percent(ns, claim.ns)})"
        for cause, ns in totals_by(claim.rows, "cause")[:3]
    ]
    evidence.append(f"It fell behind in {_text.listing(causes)}.")
    title = (
        f"Rank {rank}'s host runs the same calls {host['ratio']:.1f} times slower than its peers"
    )
    if len(others):
        title += (
            f", and {_text.ranks(others['source'])} {'are' if len(others) > 1 else 'is'} slow too"
        )
    yield explain(context, _SLOW_HOST, claim, title, evidence, ranks=[rank, *others["source"]])


def extra_host_work(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Find hosts of the usual speed that work longer, in one function or scattered over many."""
    works_longer = pl.col("total_ratio") >= limits.MIN_EXTRA_HOST_WORK_RATIO
    hosts = context.host_speeds.filter(works_longer, is_slow=False)
    is_one_function = pl.col("top_share") >= limits.MIN_ONE_FUNCTION_SHARE
    # Code that a rule knows has a finding of its own, with better advice.
    is_generic = cause_has("generic_code")
    if claim := _claim_slowness(
        unclaimed, hosts.filter(is_one_function), "total_ratio", is_generic
    ):
        host = hosts.filter(source=claim.ranks[0]).row(0, named=True)
        evidence = (
            f"Rank {host['source']}'s host works {host['total_ratio']:.1f} times as long as its "
            f"peers, and {_text.percent(host['top_share'])} of the excess is in that function. "
            "Its other calls take their usual time."
        )
        function = _text.quote_name(host["top_function"], 90)
        title = f"Rank {host['source']} spends extra time in {function}"
        yield explain(context, _SLOW_FUNCTION, claim, title, [evidence])
    # Samples settle whether a host was interrupted, one way or the other.
    scattered = hosts.filter(~is_one_function, ~pl.col("source").is_in(list(context.hosts.waits)))
    # A host that merely makes more calls than its peers has more to do, and is not interrupted.
    scattered = scattered.filter(pl.col("call_ratio") >= limits.MIN_EXTRA_HOST_WORK_RATIO)
    if claim := _claim_slowness(unclaimed, scattered, "total_ratio", _IS_HOST_CODE):
        host = hosts.filter(source=claim.ranks[0]).row(0, named=True)
        evidence = (
            f"Rank {host['source']}'s typical call is as fast as its peers', but delays scattered "
            f"over many functions make it work {host['total_ratio']:.1f} times as long. That "
            "points to a shared core or a CPU quota: more cores would help, and a faster one "
            "would not."
        )
        title = f"The host of {_text.ranks(claim.ranks)} keeps being interrupted"
        yield explain(context, _INTERRUPTED_HOST, claim, title, [evidence], "medium")


def _claim_slowness(
    unclaimed: UnclaimedTime, hosts: pl.DataFrame, ratio: str, where: pl.Expr
) -> Claim | None:
    """Claim all waits for these hosts, and the part of their own gaps that their slowness adds."""
    if not len(hosts):
        return None
    added = pl.col("source").replace_strict(hosts["source"], 1 - 1 / hosts[ratio], default=0)
    share = pl.when("waited").then(1.0).otherwise(added)
    return unclaimed.claim(where, is_among(hosts, "source"), share=share)


def slow_periods(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    slow = steady(context.steps).filter(pl.col("host_slowdown") >= limits.MIN_SLOW_STEP_RATIO)
    slow = slow.filter(pl.len().over("rank") >= limits.MIN_SLOW_STEPS)
    if not len(slow) or context.run.steps_from != "markers":
        return
    ratio = slow.select(pl.median("host_slowdown")).item()
    is_slow = is_among(slow.with_columns(source="rank"), "source", "step")
    if claim := unclaimed.claim(_IS_HOST_CODE, is_slow, share=1 - 1 / ratio):
        evidence = (
            f"In {_text.number_ranges('step', slow['step'])}, the same calls take {ratio:.1f} "
            "times as long as in the fast steps. That points to a CPU quota or to other "
            "work on the host."
        )
        title = "The host is slower at some times than at others"
        yield explain(context, _SLOW_PERIODS, claim, title, [evidence], "medium")


DETECTORS = [slow_hosts, extra_host_work, slow_periods]
