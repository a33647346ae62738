"""Time on the links between GPUs."""

from collections.abc import Iterator

import polars as pl

from tracelyzer import _text
from tracelyzer._conclusions import traffic
from tracelyzer._conclusions.findings.case import Case, caused, largest
from tracelyzer._conclusions.layout import pool_of
from tracelyzer._conclusions.run import RankedJob, Run
from tracelyzer._conclusions.tables import CAUSE
from tracelyzer._knowledge import gpu_model
from tracelyzer._result import Confidence, Finding

_SMALL_BYTES = 256 << 10
_BRIEF_NS = 20_000
_FEW_TOKENS, _MANY_TOKENS = 32, 512
"""Where no size is recorded, the step's tokens or else the collective's length must tell."""
_SLOWER_GROUP = 1.5
_COMPARED = 5
_PCIE_GB_PER_S = 30
_LARGE_BYTES = 4 << 20
_BROKEN_NS = 200_000
"""No working direct link or RDMA network takes this long for a group's quickest collectives."""
_SHARDING = ["all_reduce", "all_gather", "reduce_scatter"]

_FINDINGS: dict[str, tuple[str, Confidence]] = {
    "link_or_rank": ("Collectives are long, from the link or from a rank that is not shown", "low"),
    "slow_group": ("The same collectives are slower among some GPUs than among others", "high"),
    "slow_transport": (
        "Small collectives within a host take far longer than they should",
        "medium",
    ),
    "tp_across_hosts": ("Tensor parallelism crosses hosts", "high"),
    "tp_over_pcie": ("Tensor parallelism runs over PCIe", "medium"),
    "collective_latency": ("Many small collectives each pay the link's latency", "high"),
    "collective_bandwidth": ("Large collectives are bound by the link's bandwidth", "high"),
    "collective": ("Collectives are not hidden behind compute", "medium"),
}


def transfers(run: Run) -> pl.DataFrame:
    """Each GPU collective's exposed transfer, with the finding that it belongs to as its `tag`."""
    return pl.concat(_job_transfers(job) for job in run.jobs)


def _job_transfers(job: RankedJob) -> pl.DataFrame:
    models = [gpu_model(one.origin.gpu_models.get(one.device)) for one in job.workers]
    facts = pl.DataFrame(
        {
            "source": job.ranks,
            "host": pl.Series([one.origin.host for one in job.workers], dtype=pl.String),
            "direct": [model.direct for model in models],
            "rack": [model.rack for model in models],
        }
    )
    rows = traffic.rows(job).filter(~pl.col("on_host"), ~pl.col("opaque"), pl.col("transfer") > 0)
    length, size = pl.col("transfer_length"), pl.col("whole_bytes")
    tokens = job.analysis.scope.steps.select("worker", "step", "tokens")
    like = ["family", "operation", "whole_bytes", "size", "tokens"]
    rows = (
        rows.hstack(facts[rows["worker"]])
        .join(tokens, ["worker", "step"], "left", maintain_order="left")
        .with_columns(
            hosts=pl.col("host").drop_nulls().n_unique().over("instance"),
            circle=pl.col("worker").min().over("instance"),
        )
        .with_columns(
            typical=pl.when(pl.len().over(*like, "circle") >= _COMPARED).then(
                length.median().over(*like, "circle")
            )
        )
        .with_columns(
            fastest=pl.col("typical").min().over(like),
            quickest=length.quantile(0.1).over("circle", "hosts"),
        )
    )
    serving = not any("training" in one.process.signs for one in job.workers)
    sharding = pl.col("operation").is_in(_SHARDING) & serving
    crawls = (
        (size >= _LARGE_BYTES)
        & (pl.col("bus_bytes") / length < _PCIE_GB_PER_S)
        & (pl.col("hosts") == 1)
    )
    small = pl.coalesce(size <= _SMALL_BYTES, pl.col("tokens") <= _FEW_TOKENS, length < _BRIEF_NS)
    tags = {
        "link_or_rank": pl.col("unproven"),
        "slow_group": pl.col("typical") >= _SLOWER_GROUP * pl.col("fastest"),
        "slow_transport": small
        & (pl.col("hosts") == 1)
        & pl.col("direct")
        & (pl.col("quickest") > _BROKEN_NS),
        "tp_across_hosts": sharding & (pl.col("hosts") > 1) & ~pl.col("rack"),
        "tp_over_pcie": sharding & (~pl.col("direct") | crawls),
        "collective_latency": small,
        "collective_bandwidth": pl.coalesce(size > _SMALL_BYTES, pl.col("tokens") >= _MANY_TOKENS),
    }
    named = (pl.when(holds).then(pl.lit(tag)) for tag, holds in tags.items())
    return rows.select(
        pl.col("family").cast(pl.String),
        *("source", "instance", "operation", "hosts", "ceiling", "bus_bytes", "whole_bytes"),
        *("transfer_length", "typical", "fastest", "quickest", "step", "tokens"),
        job=pl.lit(job.number),
        small=small,
        cause=pl.lit("interconnect.collective", CAUSE),
        tag=pl.coalesce(*named, pl.lit("collective")),
        ns="transfer",
    )


def collectives(case: Case) -> Iterator[Finding]:
    if not len(case.peek(caused("interconnect.collective"))):
        return
    rows = transfers(case.run)
    for name, (title, confidence) in _FINDINGS.items():
        # The last takes whatever was too little for a finding of its own.
        tag = pl.col("tag") != "link_or_rank" if name == "collective" else pl.col("tag") == name
        if claim := case.claim(caused("interconnect.collective"), tag):
            own = rows.join(claim.rows, ["source", "tag"], "semi")
            own = own.filter(pl.col("family").is_in([one for one, _ in largest(own, "family")[:1]]))
            if (
                confidence == "high"
                and name.startswith("collective_")
                and not own["whole_bytes"].count()
            ):
                confidence = "medium"
            yield case.finding(
                name, claim, title, _describe(name, own) if len(own) else [], confidence
            )


def _describe(name: str, rows: pl.DataFrame) -> Iterator[str]:
    if 2 * rows["whole_bytes"].count() < len(rows):
        rows = rows.with_columns(whole_bytes=pl.lit(None, pl.Int64))
    facts = rows.select(
        pl.col(
            "transfer_length", "whole_bytes", "typical", "fastest", "quickest", "tokens", "small"
        ).median(),
        pl.col("hosts", "ceiling").max(),
        count=pl.struct("job", "instance").n_unique(),
        rate=pl.col("bus_bytes").sum()
        / pl.col("transfer_length").filter(pl.col("bus_bytes").is_not_null()).sum().clip(1),
    ).row(0, named=True)
    operation = _text.operation(largest(rows, "operation")[0][0])
    size = f" for {_text.size(facts['whole_bytes'])}" if facts["whole_bytes"] else ""
    if facts["tokens"] and not size:
        size = f" in steps of {_text.count(round(facts['tokens']), 'token')}"
    length = _text.duration(facts["transfer_length"])
    if name == "link_or_rank":
        yield (
            f"The fastest of like collectives takes {length}{size}, but an absent rank may delay "
            "them all alike."
        )
        return
    yield (
        f"In the costliest kind, {_text.count(facts['count'], operation)}, even the last rank to "
        f"arrive takes a median of {length}{size}."
    )
    if (facts["whole_bytes"] or 0) > _SMALL_BYTES and facts["rate"]:
        ceiling = facts["ceiling"] if facts["hosts"] <= 1 else None
        of = (
            f", {_text.percent(facts['rate'], ceiling)} of this GPU's fastest link ({ceiling} GB/s)"
            if ceiling
            else ""
        )
        yield f"Bus bandwidth is {facts['rate']:.3g} GB/s{of}."
    if facts["hosts"] > 1:
        yield f"Each spans {facts['hosts']} hosts."
        if facts["quickest"] > _BROKEN_NS and facts["small"] == 1:
            yield "That is too slow for RDMA at this size, and points to TCP."
    if name == "slow_transport":
        yield "At this size, tens of microseconds are usual."
    if name == "slow_group":
        yield (
            f"They take {_text.duration(facts['typical'])} among {_text.ranks(rows['source'])}, "
            f"against {_text.duration(facts['fastest'])} in the fastest group."
        )


def peer_copies(case: Case) -> Iterator[Finding]:
    if claim := case.claim(caused("interconnect.peer_copy")):
        pairs = [
            one
            for one in traffic.peer_copies(case.run)
            if one.gb_per_s and one.to_device is not None
        ]
        speeds = [
            f"GPU {one.from_device} to GPU {one.to_device} at {one.gb_per_s:g} GB/s"
            for one in pairs
        ]
        evidence = (
            f"Copies ran from {_text.listing(speeds)}."
            if speeds
            else f"They take {_text.duration(claim.ns)}."
        )
        slow = traffic.slow_pair(pairs)
        title = "Copies between GPUs are not hidden behind compute"
        if slow:
            title = f"The link from GPU {slow.from_device} to GPU {slow.to_device} is slow"
        yield case.finding("peer_copy", claim, title, [evidence])


def kv_transfer(case: Case) -> Iterator[Finding]:
    if claim := case.claim(caused("interconnect.kv_transfer")):
        evidence = []
        for job, ns in largest(claim.rows, "job"):
            pool = pool_of(case.steps.filter(job=job))
            who = f"The {pool} pool" if pool else f"Job {job}"
            whole = float(case.tables.ledger.filter(job=job)["ns"].sum())
            evidence.append(
                f"{who} ({_text.ranks(case.run.jobs[job].ranks)}) spends "
                f"{_text.percent(ns, whole)} of its time on it."
            )
        yield case.finding(
            "kv_transfer", claim, "KV cache transfer is on the critical path", evidence
        )
