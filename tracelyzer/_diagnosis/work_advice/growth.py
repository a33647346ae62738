"""Finds generation without a KV cache, where each step computes all earlier tokens again.

With a cache, only attention grows from step to step. Without one, so do the multiplies by weights.
"""

import numpy as np
import polars as pl

from tracelyzer import _text
from tracelyzer._diagnosis.work_advice.proposal import Proposal, proposal
from tracelyzer._knowledge.thresholds import work as limits
from tracelyzer._metrics.run_metrics import RunMetrics
from tracelyzer._metrics.steps import steady
from tracelyzer._model.arrays import Floats


def kv_cache(metrics: RunMetrics) -> Proposal | None:
    steps = steady(metrics.steps).filter(pl.col("phase") != "train")
    if metrics.run.is_serving or not len(steps):  # every engine has a cache
        return None
    own = metrics.work.by_step.filter(rank=steps["rank"][0]).join(steps, ["rank", "step"], "semi")
    sums = (
        own.group_by("step")
        .agg(pl.sum("weight_flops"), ns=pl.col("ns").filter(family="matmul").sum())
        .sort("step")
    )
    attends = own["family"].is_in(["attention", "softmax"]).any()
    if len(sums) < limits.MIN_GROWING_STEPS or not attends:
        return None
    flops, ns = sums["weight_flops"].to_numpy(), sums["ns"].to_numpy()
    if not (evidence := _growth_in_shapes(flops) if flops.any() else _growth_in_time(ns)):
        return None
    return proposal(
        metrics,
        "kv_cache",
        title="Each step computes the whole sequence again, as without a KV cache",
        evidence=[evidence],
        change="a KV cache",
        saved=(pl.col("ns") - limits.MIN_KERNEL_NS * pl.col("count")).clip(0),
    )


def _growth_in_shapes(flops: Floats) -> str | None:
    growth = np.diff(flops)
    usual = float(np.median(growth))
    is_usual = np.isclose(growth, usual, rtol=limits.MAX_GROWTH_SPREAD_SHARE)
    if usual < 1e-6 * flops.max() or is_usual.mean() < limits.MIN_GROWING_STEP_SHARE:
        return None
    return (
        f"Going by their shapes, the multiplies by weights do a constant amount more work in "
        f"{is_usual.sum()} of {_text.count(len(growth), 'step')} than in the step before. If that "
        f"is one token's work, a step computes about {np.median(flops) / usual:,.0f} tokens to "
        "make one."
    )


def _growth_in_time(ns: Floats) -> str | None:
    first, last = (float(np.median(one)) for one in np.array_split(ns, 4)[::3])
    if not first or last < limits.MIN_TIMED_GROWTH_RATIO * first:
        return None
    ranks = ns.argsort(kind="stable").argsort()
    if np.corrcoef(ranks, np.arange(len(ns)))[0, 1] < limits.MIN_TIMED_GROWTH_CORRELATION:
        return None
    return (
        f"The multiplies grow steadily from {_text.duration(first)} to {_text.duration(last)} a "
        "step. A growing batch would do that too; record shapes to tell which it is."
    )
