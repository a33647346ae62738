"""Finds what limits the useful work, from GPU metrics, from shapes, or else from step sizes."""

import polars as pl
from msgspec import Struct

from tracelyzer import _result, _text
from tracelyzer._knowledge.kernel_names import MULTIPLYING
from tracelyzer._knowledge.thresholds import limit as limits
from tracelyzer._metrics.run_metrics import RunMetrics
from tracelyzer._metrics.work.roofline import common_model, operator_rooflines


class WorkLimit(Struct, frozen=True):
    """The limit, how it was found, and a sentence that gives the evidence."""

    limit: _result.Limit = "unknown"
    basis: _result.LimitBasis | None = None
    evidence: str | None = None


def find_work_limit(metrics: RunMetrics) -> WorkLimit:
    found = _from_gpu_metrics(metrics) or _from_shapes(metrics) or _from_step_sizes(metrics.steps)
    return found or WorkLimit()


def _from_gpu_metrics(metrics: RunMetrics) -> WorkLimit | None:
    readings = [
        reading
        for rank, figures in metrics.figures.items()
        if not metrics.run.rank[rank].unused
        and (reading := _percent_during_kernels(figures.metrics))
    ]
    if not readings:
        return None

    def mean(*names: str) -> float:
        return sum(one.get(name, 0) for one in readings for name in names) / len(readings)

    memory = mean("dram_read", "dram_write")
    unit, compute = max(
        ("the tensor cores ran", mean("tensor_active")),
        ("the SMs issued instructions", mean("sm_issue")),
        key=lambda one: one[1],
    )
    traffic = f"DRAM reads and writes ran at {memory:.0f}% of peak"
    arithmetic = f"{unit} at {compute:.0f}% of peak"
    if max(memory, compute) < limits.MIN_SATURATED_PERCENT:
        evidence = f"No unit is saturated: during kernels, {traffic}, and {arithmetic}."
        return WorkLimit("unknown", "measured", evidence)
    if memory >= compute:
        evidence = f"The kernels are bound by memory bandwidth: {traffic}."
        return WorkLimit("memory_bandwidth", "measured", evidence)
    return WorkLimit("compute", "measured", f"The kernels are bound by compute: {arithmetic}.")


def _percent_during_kernels(metrics: list[_result.Metric]) -> dict[str, float]:
    return {
        one.name: one.compute_percent
        for one in metrics
        if one.compute_percent is not None
        and one.compute_coverage >= limits.MIN_COMPUTE_COVERAGE_SHARE
    }


def _from_shapes(metrics: RunMetrics) -> WorkLimit | None:
    model = common_model(metrics.run)
    operators = operator_rooflines(metrics.work.by_code, model)
    by_memory, by_compute = operators.filter(bound="memory"), operators.filter(bound="compute")
    # A multiply that is not modelled may be bound by either.
    unknown = operators.filter(pl.col("bound").is_null(), pl.col("family").is_in(MULTIPLYING))
    minor, major = sorted([by_memory, by_compute], key=lambda one: float(one["ns"].sum()))
    time, whole = float(major["ns"].sum()), float(operators["ns"].sum())
    is_mixed = time < limits.MIN_ROOFLINE_LEAD_RATIO * float(
        pl.concat([minor, unknown])["ns"].sum()
    )
    if not time or is_mixed or time < limits.MIN_COMPUTE_COVERAGE_SHARE * whole:
        return None
    subject = (
        f"By their shapes, kernels with {_text.percent(time, whole)} of compute time are bound by"
    )
    own_ns = float(major["kernel_ns"].sum())
    if major is by_memory:
        rate = f"{float(major['bytes'].sum()) / own_ns:,.0f} GB/s"
        peak = f" of the GPU's {model.memory:,}" if model.memory else ""
        return WorkLimit(
            "memory_bandwidth", "roofline", f"{subject} memory bandwidth, at {rate}{peak}."
        )
    rate = f"{float(major['flops'].sum()) / own_ns / 1000:.3g} TFLOPS"
    precision, *others = major["precision"].unique()
    known = None if others else model.peak_tflops(precision)
    peak = f" of the GPU's {known:,g}" if known else ""
    return WorkLimit("compute", "roofline", f"{subject} arithmetic, at {rate}{peak}.")


def _from_step_sizes(steps: pl.DataFrame) -> WorkLimit | None:
    tokens, time = pl.col("tokens"), pl.col("compute_ns")
    small = (pl.col("phase") == "decode") & (
        tokens.fill_null(1) <= limits.MAX_MEMORY_BOUND_STEP_TOKENS
    )
    small_ns, large_ns, whole = steps.select(
        small_ns=time.filter(small).sum(),
        large_ns=time.filter(tokens >= limits.MIN_COMPUTE_BOUND_STEP_TOKENS).sum(),
        whole=time.sum(),
    ).row(0)
    if whole and small_ns >= limits.MIN_LEADING_PHASE_SHARE * whole:
        return WorkLimit(
            "memory_bandwidth",
            "inferred",
            "The kernels are probably bound by memory bandwidth (inferred): "
            f"{_text.percent(small_ns, whole)} of compute time is decode, which reads the "
            "weights for a few tokens.",
        )
    if whole and large_ns >= limits.MIN_LEADING_PHASE_SHARE * whole:
        return WorkLimit(
            "compute",
            "inferred",
            f"The kernels are probably bound by compute (inferred): "
            f"{_text.percent(large_ns, whole)} of compute time is in steps of "
            f"{limits.MIN_COMPUTE_BOUND_STEP_TOKENS:,} tokens or more.",
        )
    return None
