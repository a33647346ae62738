"""Advice that follows from which kernels run: their precision, their size and their neighbours."""

import re

import polars as pl

from tracelyzer import _text
from tracelyzer._diagnosis.work_advice.proposal import Proposal, proposal
from tracelyzer._knowledge.kernel_names import short_names
from tracelyzer._knowledge.patterns import KERNEL_PRECISIONS
from tracelyzer._knowledge.thresholds import work as limits
from tracelyzer._metrics.run_metrics import RunMetrics
from tracelyzer._metrics.work.roofline import common_model
from tracelyzer._metrics.work.sums import IS_WORK


def lower_precision(metrics: RunMetrics) -> Proposal | None:
    wide = _work(metrics).filter(pl.col("wide") > 0)
    if _share(metrics, wide, "ns") < limits.MIN_WIDE_KERNEL_SHARE:
        return None
    types = sorted(one.upper() for one in KERNEL_PRECISIONS.label(wide["name"]).unique())
    evidence = (
        f"{_percent(metrics, wide, 'ns')} of compute time is in multiplies, convolutions and "
        f"attention in {_text.listing(types)}, {_led_by(metrics, wide, 'ns')}."
    )
    # The other kernels move half the bytes, and so are at best twice as fast.
    saved = pl.max_horizontal("wide", pl.col("ns") / 2)
    return proposal(
        metrics,
        "precision",
        title="The model computes in 32 bits",
        evidence=[evidence],
        change="16-bit arithmetic",
        saved=saved,
        facts=["lacks_bf16"] * (not common_model(metrics.run).bf16),
    )


def fusion(metrics: RunMetrics) -> Proposal | None:
    work = _work(metrics)
    if _share(metrics, work, "chained") < limits.MIN_SAVED_WORK_SHARE:
        return None
    evidence = (
        f"Element-wise, copy and reduction kernels run in chains of {limits.MIN_CHAIN_KERNELS} or "
        "more, in which each writes to memory what the next reads back. One kernel for each chain "
        f"could save {_percent(metrics, work, 'chained')} of compute time, "
        f"{_led_by(metrics, work, 'chained')}."
    )
    by_part = metrics.work.by_step
    in_optimizer = by_part.filter(training_part="optimizer")["chained"].sum()
    return proposal(
        metrics,
        "fusion",
        title="Chains of element-wise kernels are not fused",
        evidence=[evidence],
        change="each chain fused into one kernel",
        saved=pl.col("chained"),
        fewer_launches="chained",
        facts=["in_optimizer"] * bool(2 * in_optimizer > by_part["chained"].sum()),
    )


def layout(metrics: RunMetrics) -> Proposal | None:
    work = _work(metrics)
    if _share(metrics, work, "converting") < limits.MIN_LAYOUT_SHARE:
        return None
    evidence = (
        f"{_percent(metrics, work, 'converting')} of compute time converts tensors between NCHW "
        f"and NHWC around convolutions, {_led_by(metrics, work, 'converting')}."
    )
    return proposal(
        metrics,
        "layout",
        title="Tensors are converted to channels_last and back for each convolution",
        evidence=[evidence],
        change="the model in channels_last",
        saved=pl.col("converting"),
    )


def unfused_attention(metrics: RunMetrics) -> Proposal | None:
    work = _work(metrics)
    if _share(metrics, work, "unfused") < limits.MIN_SAVED_WORK_SHARE:
        return None
    evidence = (
        "A softmax runs between two multiplies, several times in a step, so the scores go through "
        f"memory. A fused kernel could save {_percent(metrics, work, 'unfused')} of compute time."
    )
    return proposal(
        metrics,
        "unfused_attention",
        title="Attention is not fused",
        evidence=[evidence],
        change="fused attention",
        saved=pl.col("unfused"),
        fewer_launches="unfused",
    )


def alignment(metrics: RunMetrics) -> Proposal | None:
    work = _work(metrics)
    if _share(metrics, work, "misaligned") < limits.MIN_SAVED_WORK_SHARE:
        return None
    odd = work.filter(pl.col("misaligned") > 0).sort("ns", descending=True, maintain_order=True)
    evidence = [
        f"{_percent(metrics, odd, 'ns')} of compute time is in 16-bit multiplies with a size that "
        f"is no multiple of {limits.TENSOR_CORE_MULTIPLE}, {_led_by(metrics, odd, 'ns')}."
    ]
    if shapes := odd["shapes"][0]:
        sizes = re.sub(r"[^\d,\[\]]|,\[\]", "", shapes)  # digits need no quoting or redaction
        evidence.append(f"The costliest has the shapes {_text.shorten(sizes, 80)}.")
    return proposal(
        metrics,
        "alignment",
        title="Some shapes do not suit the tensor cores",
        evidence=evidence,
        change="those sizes padded",
        saved=pl.col("misaligned"),
    )


def small_kernels(metrics: RunMetrics) -> Proposal | None:
    work = _work(metrics).with_columns(small=2 * pl.col("small"))
    if _share(metrics, work, "small") < limits.MIN_SMALL_KERNEL_SHARE:
        return None
    evidence = (
        f"{_percent(metrics, work, 'small')} of compute time is in kernels with too few blocks for "
        f"half of the GPU's SMs, {_led_by(metrics, work, 'small')}. A kernel whose grid is not "
        f"recorded counts if it lasts under {_text.duration(limits.MAX_SMALL_KERNEL_NS)}."
    )
    return proposal(
        metrics,
        "small_kernels",
        title="Many kernels are too small to fill the GPU",
        evidence=[evidence],
        change="twice the work in each small kernel",
        saved=pl.col("small"),
        fewer_launches="small",
    )


def _work(metrics: RunMetrics) -> pl.DataFrame:
    return metrics.work.by_code.filter(IS_WORK)


def _share(metrics: RunMetrics, rows: pl.DataFrame, column: str) -> float:
    return float(rows[column].sum()) / max(float(_work(metrics)["ns"].sum()), 1)


def _percent(metrics: RunMetrics, rows: pl.DataFrame, column: str) -> str:
    return _text.percent(_share(metrics, rows, column))


def _led_by(metrics: RunMetrics, rows: pl.DataFrame, column: str) -> str:
    totals = rows.group_by(name=short_names(rows["name"])).agg(pl.sum(column))
    first = totals.sort(-pl.col(column).round(), pl.col("name").cast(pl.String)).head(1)
    return f"led by {_text.quote_name(first['name'][0], 60)} ({_percent(metrics, first, column)})"
