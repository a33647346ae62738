"""Findings on data that was not where the GPU needed it."""

import polars as pl
from msgspec.structs import replace

from tracelyzer import _text
from tracelyzer._diagnosis.findings import copy_remedies, remedies
from tracelyzer._diagnosis.findings.causes import kind_of_cause
from tracelyzer._diagnosis.findings.claims import Claim, UnclaimedTime, cause_is, is_among
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.explanation import describe_gaps, explain
from tracelyzer._diagnosis.findings.kinds import Detections, FindingKind, Support
from tracelyzer._knowledge.gpus import gpu_model
from tracelyzer._knowledge.thresholds import findings as limits
from tracelyzer._result import Confidence

_DIRECTIONS = {"memory.host_to_device": "Uploads", "memory.device_to_host": "Downloads"}


_WEIGHT_OFFLOAD = FindingKind(
    "weight_offload",
    check="copies",
    fixes=[
        "Keep the data on the GPU, by quantising or sharding it. Otherwise upload it from pinned "
        "memory on a second stream, a layer ahead."
    ],
    remedy=remedies.no_copies,
)
_MODEL_LOADING = FindingKind(
    "model_loading",
    check="copies",
    fixes=["Load the model before the capture. If this recurs in service, keep it on the GPU."],
    remedy=remedies.no_copies,
)
_PAGEABLE_COPIES = FindingKind(
    "pageable_copies",
    check="copies",
    remedy=copy_remedies.pinned,
    support=Support.PATTERN,
    category="memory",
)
_CONTROL_COPIES = FindingKind(
    "control_copies",
    check="copies",
    fixes=[
        "Pack the small values into one buffer and copy it once, or keep them on the GPU. A "
        "faster link would not help."
    ],
)
_MEMORY_FULL = FindingKind("memory_full", check="allocation", remedy=remedies.gone)
_KV_PREEMPTION = FindingKind(
    "kv_preemption",
    category="memory",
    check="preemption",
    fixes=["Give the KV cache more room, or admit fewer requests."],
)


def _is_copy(pattern: str) -> pl.Expr:
    return cause_is(*_DIRECTIONS) & (pl.col("pattern") == pattern)


def weight_offload(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    if claim := unclaimed.claim(_is_copy("offload")):
        evidence = [
            "Uploads of the same sizes keep repeating, little is copied back, and no kernel runs "
            "meanwhile.",
            _describe_copies(context, claim),
        ]
        title = "Offloaded weights or KV cache are uploaded again and again"
        # Without steps, nothing shows how often an input would be uploaded.
        confidence: Confidence = "high" if len(context.steps) else "medium"
        yield explain(context, _WEIGHT_OFFLOAD, claim, title, evidence, confidence)


def model_loading(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    if claim := unclaimed.claim(_is_copy("loading")):
        evidence = ["These uploads do not recur with the steps.", _describe_copies(context, claim)]
        title = "A model's weights are uploaded once"
        yield explain(context, _MODEL_LOADING, claim, title, evidence, "medium")


def kv_swap(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    cause = "memory.kv_swap"
    if claim := unclaimed.claim(cause_is(cause) | _is_copy("swap")):
        is_stated = claim.share(cause_is(cause)) > limits.MAJORITY_SHARE
        evidence = [
            "The engine's own offloading code moves it."
            if is_stated
            else "Blocks of the same sizes are copied to the host and later back to the GPU.",
            _describe_copies(context, claim),
        ]
        title = "KV cache moves between the GPU and the host"
        confidence: Confidence = "high" if is_stated else "medium"
        yield explain(context, kind_of_cause(cause), claim, title, evidence, confidence)


def inefficient_copies(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    if copying := unclaimed.claim(_is_copy("pageable")):
        # Such a copy also holds the host, while the driver stages it and once it has ended.
        is_staging = cause_is("cpu.sync") & (pl.col("pattern") == "pageable")
        is_staging &= is_among(copying.rows, "source")
        claim = unclaimed.claim(_is_copy("pageable") | is_staging) or copying
        title = "Copies through pageable memory block the host and the GPU"
        yield explain(context, _PAGEABLE_COPIES, claim, title, [_describe_copies(context, claim)])
    if small := unclaimed.claim(_is_copy("control")):
        title = "Many small copies each pay the link's latency"
        yield explain(context, _CONTROL_COPIES, small, title, [_describe_copies(context, small)])


def other_copies(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    for cause, direction in _DIRECTIONS.items():
        if claim := unclaimed.claim(cause_is(cause)):
            kind = replace(kind_of_cause(cause), remedy=copy_remedies.overlapped)
            title = f"{direction} are not hidden behind kernels"
            facts = ["copies_overlap"] * copy_remedies.overlap_already(context, claim)
            evidence = [_describe_copies(context, claim)]
            yield explain(context, kind, claim, title, evidence, facts=facts)


def _describe_copies(context: FindingContext, claim: Claim) -> str | None:
    """Return a sentence on the number, size and speed of the costliest rank's claimed copies."""
    rank, keys = claim.ranks[0], ["source", "cause", "pattern"]
    copies = context.copies.filter(source=rank).join(claim.rows, keys, "semi")
    if not len(copies):
        return None
    count, ns = int(copies["count"].sum()), float(copies["ns"].sum())
    size = float((copies["bytes"].cast(pl.Float64) * copies["count"]).sum())
    opening = f"Rank {rank} makes {count:,} such {'copy' if count == 1 else 'copies'}"
    if not size or not ns:
        return f"{opening}."
    is_pageable = float(copies.filter("pageable")["ns"].sum()) > limits.MAJORITY_SHARE * ns
    source = ", from pageable memory" if is_pageable else ""
    peak = gpu_model(context.run.rank[rank].model).host
    of_peak = f" of at most {peak} for its link to the host" if peak else ""
    return (
        f"{opening} of {_text.size(size / count)} on average{source}, at {size / ns:.3g} "
        f"GB/s{of_peak}."
    )


def memory_full(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    full = {}
    for rank, figures in context.metrics.figures.items():
        peak, size = figures.peak_reserved_bytes, context.run.rank[rank].memory_bytes
        if peak and size and peak >= limits.MIN_FULL_MEMORY_SHARE * size:
            full[rank] = f"Rank {rank} reserves up to {_text.size(peak)} of {_text.size(size)}."
    if claim := unclaimed.claim(cause_is("memory.allocator"), pl.col("source").is_in(list(full))):
        title = "The GPU is nearly full, so memory is freed and allocated again"
        evidence = [full[claim.ranks[0]], describe_gaps(context, claim)]
        yield explain(context, _MEMORY_FULL, claim, title, evidence)


def preemption(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Estimate the cost of recomputing preempted requests, which the ledger counts as work."""
    if not len(signs := context.run.table("signs").filter(sign="preemption")):
        return
    times = max(signs.partition_by("process"), key=len)["time_ns"]
    prefills = context.steps.filter(
        pl.col("phase").is_in(["prefill", "mixed"]), pl.col("host_start_ns") > times[0]
    )
    if not len(prefills):
        return
    # The batch of a mixed step is mostly of requests that are decoding.
    in_step = pl.when(phase="prefill").then("batch_size").fill_null(1).clip(1)
    requests = prefills.filter(rank=prefills["rank"][0]).select(in_step.sum()).item()
    where = [pl.col("category") == "work", is_among(prefills, "rank", "step")]
    if claim := unclaimed.claim(*where, share=min(len(times) / requests, 1)):
        evidence = (
            f"The scheduler preempted {_text.count(len(times), 'time')}, and "
            f"{_text.count(requests, 'prefill')} followed. The cost is that share of their "
            "kernels, which the breakdown counts as useful work."
        )
        title = "The KV cache is full, so requests are computed twice"
        yield explain(context, _KV_PREEMPTION, claim, title, [evidence], "low")


DETECTORS = [weight_offload, model_loading, kv_swap, inefficient_copies, memory_full, preemption]
FALLBACKS = [other_copies]
