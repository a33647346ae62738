"""Weighs a capture's prefill and decode as the server really mixes them."""

import polars as pl

from tracelyzer._metrics.run_metrics import RunMetrics
from tracelyzer._model.run import Run

_WITH_PREFILL = ["prefill", "mixed"]
_MIN_WEIGHT = 1e-6
"""A phase that the server did not run keeps this weight, so that it still has a verdict."""


def phase_weights(recorded: RunMetrics) -> dict[str, float]:
    """Return a factor for each phase's time, or nothing if the real mix is not known.

    With them, the steps compute prompts and generate tokens in the ratio that the server's metrics
    gave before the profiler started. The total time stays the same.
    """
    run, steps = recorded.run, recorded.steps
    latency = run.serving and run.serving.latency()
    if not latency or run.selection.description or len(run.jobs) > 1:
        return {}
    phase, tokens = pl.col("phase"), pl.col("tokens")
    # Under speculative decoding a step tries more tokens than it yields, and by an unknown ratio.
    tries_several = ((phase == "decode") & (tokens > pl.col("batch_size"))).any()
    if steps.select(tries_several).item() or "cpu.draft" in run.table("rank_ledger")["cause"]:
        return {}
    # All but about one of a mixed step's requests generate a token.
    beside_prefill = (pl.col("batch_size") - 1).filter(phase == "mixed").sum()
    prefilled, decoded, mixed_in = steps.select(
        prefilled=tokens.filter(phase.is_in(_WITH_PREFILL)).sum() - beside_prefill,
        decoded=tokens.filter(phase == "decode").sum(),
        mixed_in=beside_prefill,
    ).row(0)
    prefill_rate, decode_rate = latency.prefill_tokens_per_s, latency.decode_tokens_per_s
    if prefilled <= 0 or not decoded or prefill_rate is None or not decode_rate:
        return {}
    of_prefill = prefill_rate / prefilled
    weights = dict.fromkeys(_WITH_PREFILL, of_prefill)
    weights["decode"] = max(decode_rate - of_prefill * mixed_in, 0) / decoded
    time = dict(steps.group_by("phase").agg(pl.sum("duration_ns")).iter_rows())
    present = [name for name in weights if name in time]
    scale = sum(time[name] for name in present) / sum(
        time[name] * weights[name] for name in present
    )
    return {name: max(scale * weights[name], _MIN_WEIGHT) for name in present}


def step_weights(run: Run, steps: pl.DataFrame, weights: dict[str, float]) -> pl.Series:
    """Return the weight of each row, by its `rank` and `step`."""
    phases = run.table("steps").select("rank", "step", "phase")
    found = steps.select("rank", "step").join(
        phases, ["rank", "step"], "left", maintain_order="left"
    )
    return found["phase"].replace_strict(weights, default=1, return_dtype=pl.Float64)


def with_weights(run: Run, weights: dict[str, float]) -> Run:
    """Return the run with its summed ledgers weighed by phase."""
    ledger, total, weighed = run.table("step_ledger"), pl.col("total_ns"), pl.col("weighed")
    ledger = ledger.with_columns(weighed=total * step_weights(run, ledger, weights))

    def factors(rows: pl.DataFrame, rank: str, name: str) -> pl.DataFrame:
        by_cause = rows.group_by("cause", pl.col(rank).alias("rank"))
        return by_cause.agg((weighed.sum() / total.sum()).alias(name))

    waits = ledger.filter("waited")
    by_rank = run.table("rank_ledger")
    for column, rows, rank in (
        ("total_ns", ledger, "rank"),
        ("waited_ns", waits, "rank"),
        ("caused_ns", waits, "source_rank"),
    ):
        scaled = pl.col(column) * pl.col("factor").fill_nan(1).fill_null(1)
        by_rank = (
            by_rank.join(
                factors(rows, rank, "factor"), ["rank", "cause"], "left", maintain_order="left"
            )
            .with_columns(scaled.cast(by_rank.schema[column]))
            .drop("factor")
        )
    by_step = ledger.with_columns(total_ns=weighed).drop("weighed")
    return run.with_tables({"step_ledger": by_step, "rank_ledger": by_rank})
