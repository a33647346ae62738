"""Findings on parts of a model, or of its training, that run on the CPU."""

import polars as pl
from msgspec.structs import replace

from tracelyzer._diagnosis.findings.causes import kind_of_cause
from tracelyzer._diagnosis.findings.claims import UnclaimedTime, cause_has, cause_is
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.explanation import describe_gaps, explain
from tracelyzer._diagnosis.findings.kinds import Detections, FindingKind, Support
from tracelyzer._knowledge.thresholds import findings as limits

_CPU_LAYERS = FindingKind(
    "cpu_layers",
    check="host_work",
    fixes=[
        "Fit more of the model on the GPU, by quantising it or its KV cache.",
        "For what stays on the CPU: use as many threads as physical cores, a build with the "
        "CPU's vector instructions (AVX2, AVX-512, AMX or NEON), and every memory channel.",
    ],
    support=Support.PATTERN,
)
_OPTIMIZER = replace(kind_of_cause("cpu.optimizer"), support=Support.STATED)


def cpu_optimizer(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    if claim := unclaimed.claim(cause_is("cpu.optimizer")):
        evidence = ["The optimizer's step launches no kernel.", describe_gaps(context, claim)]
        yield explain(context, _OPTIMIZER, claim, "The optimizer runs on the CPU", evidence)


def round_trips(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Find work on the CPU that no span names, by the data that comes down and goes up again."""
    is_round_trip = pl.col("pattern").is_in(["round_trip", "uneven_round_trip"])
    gaps = context.gaps.filter(is_round_trip)
    # With its first layers on the CPU, llama.cpp downloads logits and uploads an activation.
    long = gaps.filter(pl.col("longest") >= limits.MIN_CPU_LAYERS_GAP_NS)
    are_long = float(long["ns"].sum()) > limits.MAJORITY_SHARE * float(gaps["ns"].sum())
    if not (context.run.engine == "llama_cpp" and are_long):
        is_round_trip = pl.col("pattern") == "round_trip"
    trips = gaps.filter(is_round_trip, ~cause_is("cpu.launch_call"))["gaps"].sum()
    if int(trips) < limits.MIN_ROUND_TRIPS:
        return
    if claim := unclaimed.claim(cause_has("generic_code") | cause_is("cpu.blocked"), is_round_trip):
        evidence = [
            "The GPU alternates between busy and idle: data is copied to the host before "
            "each pause, and back to the GPU after it.",
            describe_gaps(context, claim),
        ]
        kind, title = _CPU_LAYERS, "Part of the model runs on the CPU"
        if claim.phases == ["train"]:
            kind = replace(_OPTIMIZER, support=Support.PATTERN)
            title = "The optimizer, or a part of the model, runs on the CPU"
        yield explain(context, kind, claim, title, evidence, "medium")


DETECTORS = [cpu_optimizer, round_trips]
