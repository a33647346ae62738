"""Findings on the time that goes to the links between GPUs."""

from collections.abc import Iterator

import polars as pl

from tracelyzer import _text
from tracelyzer._diagnosis.findings import remedies
from tracelyzer._diagnosis.findings.causes import kind_of_cause
from tracelyzer._diagnosis.findings.claims import (
    IS_TRANSFER,
    Claim,
    UnclaimedTime,
    cause_is,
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
from tracelyzer._knowledge.causes import CODE
from tracelyzer._knowledge.thresholds import findings as limits
from tracelyzer._metrics import traffic
from tracelyzer._metrics.steps import pools
from tracelyzer._result import Confidence


def _level_links(_context: FindingContext, detection: Detection) -> Scenario:
    return remedies.like_peers(detection.finding.ranks, [CODE["interconnect.collective"]])


_LINK_OR_RANK = FindingKind("link_or_rank", check=None)
_SLOW_GROUP = FindingKind(
    "slow_group",
    check="link",
    fixes=[
        "Compare these GPUs' links with the others': nvidia-smi topo -m, nvidia-smi nvlink "
        "--status, and NCCL_DEBUG=INFO."
    ],
    remedy=_level_links,
    support=Support.DIFFERS,
)
_SLOW_TRANSPORT = FindingKind(
    "slow_transport",
    check="link",
    fixes=[
        "Run with NCCL_DEBUG=INFO to see the transport. Remove NCCL_P2P_DISABLE and "
        "NCCL_SHM_DISABLE, check peer access with nvidia-smi topo -m, and give the container "
        "enough shared memory."
    ],
)
_TP_ACROSS_HOSTS = FindingKind(
    "tp_across_hosts",
    check="link",
    fixes=[
        "Keep tensor parallelism within a host, and use pipeline or data parallelism between "
        "hosts.",
        "Run with NCCL_DEBUG=INFO. NET/Socket means TCP: install libibverbs, and check "
        "NCCL_IB_DISABLE, NCCL_IB_HCA and NCCL_SOCKET_IFNAME.",
    ],
)
_TP_OVER_PCIE = FindingKind("tp_over_pcie", check="link")
_COLLECTIVE_LATENCY = FindingKind(
    "collective_latency",
    check="link",
    fixes=["Use fewer ranks in each collective, or a larger batch. More bandwidth would not help."],
)
_COLLECTIVE_BANDWIDTH = FindingKind("collective_bandwidth", check="link")

_PATTERNS: list[tuple[FindingKind, str, Confidence]] = [
    (
        _LINK_OR_RANK,
        "Collectives take long, because of either the link or a rank that is not in the input",
        "low",
    ),
    (_SLOW_GROUP, "The same collectives are slower among some GPUs than among others", "high"),
    (
        _SLOW_TRANSPORT,
        "Small collectives within a host take far longer than they should",
        "medium",
    ),
    (_TP_ACROSS_HOSTS, "Tensor parallelism crosses hosts", "high"),
    (_TP_OVER_PCIE, "Tensor parallelism runs over PCIe", "medium"),
    (_COLLECTIVE_LATENCY, "Many small collectives each pay the link's latency", "high"),
    (_COLLECTIVE_BANDWIDTH, "Large collectives are bound by the link's bandwidth", "high"),
]


def collective_patterns(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    for kind, title, confidence in _PATTERNS:
        if claim := unclaimed.claim(IS_TRANSFER, pl.col("pattern") == kind.id):
            transfers = _costliest_family(context, claim)
            rests_on_size = kind in (_COLLECTIVE_LATENCY, _COLLECTIVE_BANDWIDTH)
            if rests_on_size and not transfers["whole_bytes"].count():
                confidence, title = "medium", f"{title}, judging only by how long they take"
            facts = _link_facts(transfers)
            if facts and kind is _COLLECTIVE_BANDWIDTH:
                title = "Large collectives take long, although the link delivers most of its peak"
            evidence = _describe(kind, transfers)
            yield explain(context, kind, claim, title, evidence, confidence, facts=facts)


def _link_facts(transfers: pl.DataFrame) -> list[str]:
    share = transfers.select(pl.col("ns").filter("is_near_peak").sum() / pl.sum("ns")).item()
    return ["link_near_peak"] * (share > limits.MAJORITY_SHARE)


def other_collectives(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Take the transfers that have no pattern, or whose pattern was too little for a finding."""
    if claim := unclaimed.claim(IS_TRANSFER, pl.col("pattern") != _LINK_OR_RANK.id):
        kind = kind_of_cause("interconnect.collective")
        title = "Collectives are not hidden behind compute"
        transfers = _costliest_family(context, claim)
        evidence, facts = _describe(kind, transfers), _link_facts(transfers)
        yield explain(context, kind, claim, title, evidence, "medium", facts=facts)


def _costliest_family(context: FindingContext, claim: Claim) -> pl.DataFrame:
    transfers = context.transfers.join(claim.rows, ["source", "pattern"], "semi")
    costliest = [family for family, _ in totals_by(transfers, "family")[:1]]
    return transfers.filter(pl.col("family").is_in(costliest))


def _describe(kind: FindingKind, transfers: pl.DataFrame) -> Iterator[str]:
    if not len(transfers):
        return
    if transfers["whole_bytes"].count() < limits.MAJORITY_SHARE * len(transfers):
        transfers = transfers.with_columns(whole_bytes=pl.lit(None, pl.Int64))
    sized_ns = pl.col("transfer_ns").filter(pl.col("bus_bytes").is_not_null()).sum()
    facts = transfers.select(
        pl.median("transfer_ns", "group_ns", "best_group_ns", "latency_ns"),
        pl.median("whole_bytes", "tokens", "is_small"),
        pl.max("hosts", "link_gb_per_s"),
        link_is_unknown=(
            pl.col("direct").is_null() & ~pl.col("family").str.contains("oneccl")
        ).any(),
        count=pl.struct("job", "instance").n_unique(),
        gb_per_s=pl.sum("bus_bytes") / sized_ns.clip(1),
    ).row(0, named=True)
    length = _text.duration(facts["transfer_ns"])
    if facts["whole_bytes"]:
        length += f" for {_text.size(facts['whole_bytes'])}"
    elif facts["tokens"]:
        length += f" in steps of {_text.count(round(facts['tokens']), 'token')}"
    if kind is _LINK_OR_RANK:
        yield (
            f"The fastest collective of this kind and size takes {length}, but a missing rank may "
            "be delaying every one of them."
        )
        return
    operation = _text.operation(totals_by(transfers, "operation")[0][0])
    yield (
        f"In the {_text.count(facts['count'], operation)} that cost most, even the last rank to "
        f"arrive takes a median of {length}."
    )
    is_large = (facts["whole_bytes"] or 0) > limits.MAX_SMALL_COLLECTIVE_BYTES
    if is_large and (rate := facts["gb_per_s"]):
        of_peak = ""
        if facts["hosts"] <= 1 and (peak := facts["link_gb_per_s"]):
            of_peak = f", {_text.percent(rate, peak)} of this GPU's fastest link ({peak} GB/s)"
        yield f"Bus bandwidth is {rate:.3g} GB/s{of_peak}."
    has_high_latency = facts["latency_ns"] > limits.MAX_SOUND_LATENCY_NS and facts["is_small"] == 1
    if facts["hosts"] > 1:
        yield f"Each spans {facts['hosts']} hosts."
        if has_high_latency:
            yield "That is too slow for RDMA at this size, and points to TCP."
    elif has_high_latency and facts["link_is_unknown"]:
        yield (
            "The trace does not show how these GPUs are linked; nvidia-smi topo -m does. Over "
            "NVLink, tens of microseconds would be usual, and NCCL_DEBUG=INFO would show a wrong "
            "transport."
        )
    if kind is _SLOW_TRANSPORT:
        yield "At this size, tens of microseconds are usual."
    if kind is _SLOW_GROUP:
        own, best = _text.duration(facts["group_ns"]), _text.duration(facts["best_group_ns"])
        ranks = _text.ranks(transfers["source"])
        yield f"They take {own} among {ranks}, against {best} in the fastest group."


def peer_copies(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    cause = "interconnect.peer_copy"
    if not (claim := unclaimed.claim(cause_is(cause))):
        return
    pairs = [
        one for one in context.metrics.peer_copies if one.gb_per_s and one.to_device is not None
    ]
    speeds = [
        f"GPU {one.from_device} to GPU {one.to_device} at {one.gb_per_s:g} GB/s" for one in pairs
    ]
    evidence = f"They take {_text.duration(claim.ns)}."
    if speeds:
        evidence = f"Copies ran from {_text.listing(speeds)}."
    title = "Copies between GPUs are not hidden behind compute"
    if slow := traffic.slow_pair(pairs):
        title = f"The link from GPU {slow.from_device} to GPU {slow.to_device} is slow"
    yield explain(context, kind_of_cause(cause), claim, title, [evidence])


def kv_transfer(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    cause = "interconnect.kv_transfer"
    if not (claim := unclaimed.claim(cause_is(cause))):
        return
    pool, job_ns = pools(context.steps), dict(totals_by(context.metrics.ledger, "job"))
    ranks = dict(context.run.table("ranks").group_by("job").agg("rank").iter_rows())
    evidence = []
    for job, ns in totals_by(claim.rows, "job"):
        subject = f"The {pool[job]} pool" if job in pool else f"Job {job}"
        share = _text.percent(ns, job_ns[job])
        evidence.append(f"{subject} ({_text.ranks(ranks[job])}) spends {share} of its time on it.")
    title = "KV cache transfer is on the critical path"
    yield explain(context, kind_of_cause(cause), claim, title, evidence)


DETECTORS = [collective_patterns, peer_copies, kv_transfer]
FALLBACKS = [other_collectives]
