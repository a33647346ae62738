"""Compares the speed of each rank's host and GPU with that of its peers."""

import polars as pl

from tracelyzer._knowledge.patterns import name_suggests
from tracelyzer._knowledge.thresholds import findings as limits
from tracelyzer._metrics.run_metrics import RunMetrics
from tracelyzer._model.names import short_frame
from tracelyzer._model.run import Run


def like_ranks(run: Run) -> pl.DataFrame:
    """Return each `rank` in use, with its pipeline `stage`, and a `load` that like ranks share.

    Ranks have like loads if they are in one job, run about as many tokens in a step, and either
    both mostly run dummy batches or neither does.
    """
    tokens = pl.col("tokens").clip(1)
    token_class = (tokens / lower_median(tokens).over("job")).log(limits.MAX_LIKE_LOAD_RATIO**2)
    steps = (
        run.table("steps")
        .group_by("rank")
        .agg(pl.mean("tokens"), dummy=pl.mean("dummy") > limits.MAJORITY_SHARE)
    )
    return (
        run.table("ranks")
        .filter(unused=False)
        .join(run.table("jobs"), "job")
        .join(steps, "rank", "left")
        .select(
            "rank",
            stage=pl.col("stage") * pl.col("is_pipeline"),
            load=pl.struct("job", pl.col("dummy").fill_null(False), token_class.round()).rank(
                "dense"
            ),
        )
    )


def compare_hosts(run: Run) -> pl.DataFrame:
    """Return a row for each `source` rank, on its launching threads' self times.

    Of the `functions` that peers call too, `ratio` is the median slowdown and `slower_share` says
    how many are slower. Both are high if the host `is_slow`. `total_ratio` compares all its work,
    and `top_function` has `top_share` of the excess. `call_ratio` compares it call for call.
    """
    median, total, ratio = pl.col("median_ns"), pl.col("total_ns"), pl.col("ratio")
    # Pipeline stages run different code, so totals are compared within a stage.
    peers, ranks = ["load", "stage"], like_ranks(run)
    calls = (
        run.table("self_times")
        .join(ranks, "rank", maintain_order="left")
        .with_columns(name=short_frame(pl.col("name")), source="rank")
    )
    ratios = (
        calls.filter(pl.col("count") >= limits.MIN_COMPARED_CALLS)
        .filter(pl.len().over("load", "name") > 1)
        .with_columns(ratio=median / lower_median(median).over("load", "name"))
        .group_by("source")
        .agg(
            ratio.median(),
            slower_share=(ratio > limits.MIN_SLOW_CALL_RATIO).mean(),
            functions=pl.len(),
        )
        .filter(pl.col("functions") > 1)
    )
    excess = pl.col("excess_ns")
    is_slow = ratio >= limits.MIN_SLOW_HOST_RATIO
    is_slow &= pl.col("slower_share") >= limits.MIN_SLOW_CALL_SHARE
    return (
        calls.with_columns(
            excess_ns=_excess_over_peers(total, peers),
            usual_ns=pl.col("count") * lower_median(total / pl.col("count")).over(*peers, "name"),
        )
        .group_by(*peers, "source")
        .agg(
            total.sum(),
            call_ratio=total.sum() / pl.sum("usual_ns").clip(1),
            top_function=pl.col("name").get(excess.arg_max()),
            top_share=excess.max() / excess.sum().clip(1),
        )
        .with_columns(total_ratio=total / lower_median(total).over(peers).clip(1))
        .join(ratios, "source", "left")
        .with_columns(is_slow=is_slow.fill_null(False))
        .sort("source")
    )


def compare_kernels(metrics: RunMetrics) -> pl.DataFrame:
    """Return each rank's kernels, with their length's `ratio` to the peers' and `excess_ns`."""
    loads = like_ranks(metrics.run).select("load", source="rank")
    kernels = (
        metrics.kernels.join(loads, "source")
        .group_by("job", "load", "source", "name")
        .agg(pl.sum("ns", "count"))
    )
    length = pl.col("ns") / pl.col("count")
    usual = lower_median(length).over("load", "name").clip(1)
    return kernels.with_columns(
        ratio=pl.when(pl.len().over("load", "name") > 1).then(length / usual),
        excess_ns=_excess_over_peers(pl.col("ns"), ["job"]),
    )


def ranks_with_busy_experts(metrics: RunMetrics, kernel_speeds: pl.DataFrame) -> pl.DataFrame:
    """Return each `source` rank whose extra work is in experts.

    Their kernels may be named for it. Or else the others wait for that rank in the collective that
    combines the experts' results, so that it fell behind since the tokens were dispatched.
    """
    batches = metrics.run.batches("gpu_ops", ["name", "family"])
    of_experts = pl.col("family").is_in(["experts", "routing"])
    experts = pl.concat(ops.filter(of_experts)["name"].unique() for ops in batches)
    is_combine = (pl.col("operation") == "all_to_all") & name_suggests("combines", pl.col("family"))
    waits = metrics.collectives.filter(wait_cause="imbalance.uneven_work")
    evidence = [
        kernel_speeds.select(
            "source", ns="excess_ns", in_experts=pl.col("name").is_in(experts.implode())
        ),
        waits.select(source="late_rank", ns="exposed_wait_ns", in_experts=is_combine),
    ]
    share = pl.col("ns").filter("in_experts").sum() / pl.sum("ns").clip(1)
    shares = pl.concat(one.group_by("source").agg(share=share) for one in evidence)
    return shares.filter(pl.col("share") >= limits.MIN_EXPERT_EXCESS_SHARE)


def _excess_over_peers(total: pl.Expr, peers: list[str]) -> pl.Expr:
    """Return a name's time beyond its peers' median, or all of it if most peers do not run it."""
    ranks = pl.col("source").n_unique().over(peers)
    is_common = pl.len().over(*peers, "name") > limits.MAJORITY_SHARE * ranks
    usual = pl.when(is_common).then(lower_median(total).over(*peers, "name")).otherwise(0)
    return (total - usual).clip(0)


def lower_median(values: pl.Expr) -> pl.Expr:
    """Return a median that is the faster rank's value where there are only two."""
    return values.quantile(0.5, "lower")
