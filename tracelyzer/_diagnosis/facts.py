"""Works out what is in force in a run, so that the advice suits it.

A fact is a sign from host.toml or kernels.toml, one of those below, or one that a detector adds for
its own finding. The phases are those of a finding's time, where it has any.
"""

from collections.abc import Collection

import polars as pl

from tracelyzer._knowledge.thresholds import findings as limits
from tracelyzer._model.run import Run

_PHASE = pl.col("phase")
_IS_DECODE, _IS_PREFILL = _PHASE == "decode", _PHASE.is_in(["prefill", "mixed"])


def _at_limit(sizes: pl.Expr, lowest_limit: int) -> pl.Expr:
    """A limit can bind only where steps are large, and keep reaching one size."""
    return (sizes.max() >= lowest_limit) & ((sizes == sizes.max()).mean() > limits.MAJORITY_SHARE)


FACTS_OF_STEPS = {
    "decode": _IS_DECODE.any(),
    "prefill": _IS_PREFILL.any(),
    "graphs_in_pieces": pl.col("graph_launches").filter(_IS_DECODE, "graphed").median()
    > limits.MAX_WHOLE_STEP_GRAPHS,
    "overlap_on": pl.col("drained").filter(_IS_DECODE).mean() < 1 - limits.MIN_DRAINED_STEP_SHARE,
    "batch_at_limit": _at_limit(pl.col("batch_size").filter(_IS_DECODE), limits.MIN_BATCH_LIMIT),
    "prefill_at_limit": _at_limit(pl.col("tokens").filter(_IS_PREFILL), limits.MIN_PREFILL_LIMIT),
}


def facts_of(run: Run, phases: Collection[str] = ()) -> set[str]:
    steps = run.table("steps").filter("selected")
    if phases:
        steps = steps.filter(_PHASE.is_in(list(phases)))
    found = steps.select(**FACTS_OF_STEPS).row(0, named=True)
    demand = run.serving and run.serving.demand()
    found |= {
        "serving": run.is_serving,
        "stacks": any(one.has_stacks for one in run.processes),
        "batch_at_limit": found["batch_at_limit"] if demand is None else demand == "queued",
        "unknown_size": all(job.has_unknown_size for job in run.jobs),
        "tensor_parallel": any((job.tensor_parallel or 0) > 1 for job in run.jobs),
    }
    return {name for name, holds in found.items() if holds} | set(run.table("signs")["sign"])
