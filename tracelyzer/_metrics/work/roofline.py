"""Sets each operator's rates against the peaks of its GPU."""

from collections.abc import Mapping

import polars as pl

from tracelyzer._knowledge.gpus import TENSOR_CORE_RATIOS, GpuModel, gpu_model
from tracelyzer._knowledge.thresholds import work as limits
from tracelyzer._metrics.work.sums import IS_WORK
from tracelyzer._model.run import Run
from tracelyzer._model.schema.events import PRECISION

HAS_RATE = pl.col("is_modelled") & ~pl.col("exceeds_peak")
_KEYS = ["operator", "shapes", "types", "precision", "is_modelled"]


def common_model(run: Run) -> GpuModel:
    """Return the model of the run's GPUs, of which nothing is known if they differ."""
    models = {gpu_model(rank.model) for rank in run.ranks if not rank.unused}
    return models.pop() if len(models) == 1 else GpuModel()


def operator_rooflines(by_code: pl.DataFrame, model: GpuModel) -> pl.DataFrame:
    """Return the sums for each operator and its shapes, with its rates and what bounds it.

    `floor_ns` is the least time in which this GPU could have run all of its calls.
    """
    flops, moved, ns = pl.col("flops"), pl.col("bytes"), pl.col("kernel_ns").clip(1)
    peak, slowest, fastest = _arithmetic_peaks(model)
    memory_peak = pl.lit(model.memory, pl.Float64)
    tflops, gb_per_s, intensity = flops / ns / 1000, moved / ns, flops / moved
    low_ridge = pl.coalesce(1000 * slowest / memory_peak, _low_ridge_of_any_gpu())
    high_ridge = pl.coalesce(
        1000 * fastest / memory_peak, limits.MAX_RIDGE_FLOPS_PER_BYTE * _ratio(0.5)
    )
    by_memory, by_compute = intensity <= low_ridge, intensity > high_ridge
    floor = pl.when(by_memory).then(moved / memory_peak).when(by_compute).then(flops / peak / 1000)
    exceeds_peak = (gb_per_s > (model.memory or limits.MAX_MEMORY_GB_PER_S)) | (
        tflops > fastest.fill_null(limits.MAX_HALF_TFLOPS * _ratio(0.5))
    )
    is_brief = floor.fill_null(
        pl.when(by_memory).then(moved / limits.USUAL_MEMORY_GB_PER_S).otherwise(ns)
    ) < limits.MIN_KERNEL_NS * pl.col("calls")
    bounds = ((is_brief, "latency"), (by_memory, "memory"), (by_compute, "compute"))
    rates = {
        "tflops": pl.when(flops > 0).then(tflops),
        "gb_per_s": gb_per_s,
        "bound": pl.coalesce(pl.when(holds).then(pl.lit(name)) for holds, name in bounds),
        "floor_ns": floor,
    }
    return (
        by_code.filter(IS_WORK)
        .sort("ns", descending=True, maintain_order=True)
        .group_by(_KEYS, maintain_order=True)
        .agg(
            pl.col("ns", "kernel_ns", "count", "calls", "flops", "bytes").sum(), pl.first("family")
        )
        .with_columns(exceeds_peak=pl.col("is_modelled") & exceeds_peak)
        .with_columns(pl.when(HAS_RATE).then(rate).alias(name) for name, rate in rates.items())
    )


def _arithmetic_peaks(model: GpuModel) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """Return the peak for each row's precision, and the least and the most that it could be.

    Without a precision it is 32 bits, with or without the tensor cores.
    """
    peak = _by_precision({name: model.peak_tflops(name) for name in PRECISION.categories})
    is_unstated = pl.col("precision").is_null()
    ends = (pl.lit(model.peak_tflops(name), pl.Float64) for name in ("fp32", "tf32"))
    slowest, fastest = (pl.when(is_unstated).then(end).otherwise(peak) for end in ends)
    return peak, slowest, fastest


def _low_ridge_of_any_gpu() -> pl.Expr:
    slowest = {"half": 1, "fp8": 1, "fp4": 1, "fp64": limits.MIN_64_BIT_SPEED_RATIO}
    ratio = _by_precision(slowest).fill_null(limits.MIN_32_BIT_SPEED_RATIO)
    return limits.MIN_RIDGE_FLOPS_PER_BYTE * ratio


def _ratio(otherwise: float) -> pl.Expr:
    """Return the speed of each row's precision against that of 16 bits."""
    return _by_precision(TENSOR_CORE_RATIOS).fill_null(otherwise)


def _by_precision(values: Mapping[str, float | None]) -> pl.Expr:
    precision = pl.col("precision")
    return pl.coalesce(
        pl.when(precision == name).then(pl.lit(value, pl.Float64)) for name, value in values.items()
    )
