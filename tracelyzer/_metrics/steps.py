"""Every rank's steps: their ledgers and times, the warm-up among them, and the outliers."""

import numpy as np
import polars as pl

from tracelyzer import _result
from tracelyzer._knowledge.causes import CAUSE_NAMES
from tracelyzer._knowledge.thresholds import steps as limits
from tracelyzer._knowledge.thresholds.verdict import MIN_STEPS
from tracelyzer._metrics.causes import by_category, by_cause, sum_by_cause
from tracelyzer._model.arrays import round_to_totals
from tracelyzer._model.dataframes import codes, ints
from tracelyzer._model.run import NO_STEP, Run
from tracelyzer._model.step_buckets import merged_bucket
from tracelyzer._options import PHASES

_MAX_LISTED_OUTLIERS = 20
_KEY = ["rank", "step"]
_DURATION, _USUAL = pl.col("duration_ns"), pl.col("usual_ns")


def step_table(run: Run) -> pl.DataFrame:
    """Return the selected steps, each whole and judged against all the steps of the run.

    `duration_ns` leaves out waiting for requests. `usual_ns` is its median in like steps, and
    `rank_median_ns` in all of the rank's `rank_steps`. A step may be `warm_up` or an `outlier`,
    and is `settled` once enough steps of its phase have run that are not warming up. One that
    `opens_phase` is the first of its phase in a recording.
    """
    compute, excess = pl.col("compute_ns"), _DURATION - _USUAL
    median = pl.when(pl.len() >= limits.MIN_LIKE_STEPS).then(_DURATION.median())
    deviation = _over_like_steps((_DURATION - _DURATION.median()).abs().median())
    min_excess = pl.max_horizontal(
        (limits.MIN_OUTLIER_RATIO - 1) * _USUAL,
        limits.MIN_OUTLIER_DEVIATIONS * deviation,
        limits.MIN_OUTLIER_EXCESS_NS,
    )
    # More work is no fault where an unstated prompt or context may have asked for it.
    more_work = compute - _over_like_steps(compute.median())
    is_fault = more_work < limits.MAX_UNEXPLAINED_WORK_SHARE * excess
    is_fault |= pl.col("context_tokens").is_not_null()
    warm_up = pl.col("startup")
    earlier_steady_steps = (~warm_up).cum_sum().shift(fill_value=0).over("rank", "phase")
    length = pl.col("end_ns") - pl.col("start_ns")
    return (
        run.table("steps")
        .with_columns(
            duration_ns=length - pl.max_horizontal("idle_ns", "set_apart_ns"),
            opens_phase=(pl.col("step") == pl.col("step").min().over("rank", "phase"))
            | (pl.col("set_apart_ns") > limits.MAX_MISSING_STEP_SHARE * length),
            merged_bucket=merged_bucket(),
            is_rare=pl.len().over("rank", "bucket") < limits.MIN_UNMERGED_BUCKET_STEPS,
        )
        .with_columns(
            usual_ns=_over_like_steps(median),
            rank_median_ns=_DURATION.median().over("rank"),
            rank_steps=pl.len().over("rank"),
        )
        .with_columns(
            warm_up=warm_up,
            settled=earlier_steady_steps >= MIN_STEPS,
            outlier=((excess > min_excess) & is_fault & ~warm_up).fill_null(False),
        )
        .filter("selected")
    )


def _over_like_steps(statistic: pl.Expr) -> pl.Expr:
    """Return a statistic over each step's bucket on its rank, or its merged bucket if rare."""
    merged, own = (statistic.over("rank", column) for column in ("merged_bucket", "bucket"))
    return pl.when("is_rare").then(merged).otherwise(own)


def steady(steps: pl.DataFrame) -> pl.DataFrame:
    return steps.filter(warm_up=False, partial=False)


def representative(steps: pl.DataFrame) -> pl.DataFrame:
    """Return the steady steps, or all if none is steady."""
    return found if len(found := steady(steps)) else steps


def with_lead_in(steps: pl.DataFrame) -> pl.DataFrame:
    """Leave out the first step of a phase, if it has others, since that one distorts a mean.

    A step's time includes the pause that leads into it. The first one has none, or has the end of
    the host's work on another phase.
    """
    others = steps.filter(~pl.col("opens_phase").any().over("job", "step"))
    return others if len(others) else steps


def pools(steps: pl.DataFrame) -> dict[int, str]:
    """Return `prefill` or `decode` for each job that runs nearly nothing else."""
    counts = steps.group_by("job", "phase").len()
    is_nearly_all = pl.col("len") >= limits.MIN_POOL_SHARE * pl.sum("len").over("job")
    found = counts.filter(is_nearly_all, pl.col("phase").is_in(["prefill", "decode"]))
    return dict(found.select("job", "phase").iter_rows())


def step_records(steps: pl.DataFrame, ledger: pl.DataFrame) -> list[_result.Step]:
    if not len(steps):
        return []
    steps = steps.sort(_KEY)
    rows = ledger.join(steps.select(_KEY).with_row_index("row"), _KEY)
    amounts = np.zeros((len(steps), len(CAUSE_NAMES)))
    np.add.at(amounts, (ints(rows, "row"), codes(rows, "cause")), rows["ns"].to_numpy())
    whole = round_to_totals(amounts, np.rint(amounts.sum(axis=1)).astype(np.int64))
    waits = rows.filter("waited").group_by("row", "source").agg(pl.sum("ns").round())
    longest = waits.sort("ns", -pl.col("source")).unique("row", keep="last")
    late = {row: (source, round(ns)) for row, source, ns in longest.iter_rows()}
    records: list[_result.Step] = []
    for row, causes in zip(steps.iter_rows(named=True), map(by_cause, whole), strict=True):
        duration = sum(ns for cause, ns in causes.items() if not cause.startswith("no_demand."))
        missing = abs(duration - row["duration_ns"])
        is_cut = missing > limits.MAX_MISSING_STEP_SHARE * row["duration_ns"]
        late_rank, wait_ns = late.get(len(records), (None, 0))
        records.append(
            _result.Step(
                rank=row["rank"],
                step=row["step"],
                phase=row["phase"],
                batch_size=row["batch_size"],
                duration_ns=duration,
                host_ns=row["host_ns"],
                ledger_ns=causes,
                graphed=row["graphed"],
                warm_up=row["warm_up"],
                tokens=row["tokens"],
                partial=row["partial"] or is_cut,
                late_rank=late_rank,
                late_rank_wait_ns=wait_ns,
            )
        )
    return records


def phases(steps: pl.DataFrame, ledger: pl.DataFrame) -> list[_result.Phase]:
    """Summarise the steps of each phase, without warm-up unless it has nothing else."""
    found, context = [], pl.col("context_tokens") / pl.col("batch_size").clip(1)
    for phase in PHASES:
        own = steps.filter(phase=phase)
        if not len(own):
            continue
        timed = representative(own)
        whole = with_lead_in(timed)
        counted = whole.filter(pl.col("tokens") > 0, ~pl.col("partial"))
        seconds = ints(counted, "duration_ns").sum() / 1e9
        median, p99, longest = (
            np.percentile(ints(timed, "duration_ns"), [50, 99, 100]).round().tolist()
        )
        batches = ints(timed.drop_nulls("batch_size"), "batch_size")
        causes = sum_by_cause(ledger.join(timed, _KEY, "semi"))
        found.append(
            _result.Phase(
                phase=phase,
                steps=timed.n_unique(["job", "step"]),
                steady=bool(len(steady(own))),
                batch_size=round(np.median(batches)) if len(batches) else None,
                median_ns=int(median),
                mean_ns=round(ints(whole, "duration_ns").mean()),
                steps_in_mean=whole.n_unique(["job", "step"]),
                context_per_request=timed.select(context.mean().round().cast(pl.Int64)).item(),
                p99_ns=int(p99),
                max_ns=int(longest),
                tokens_per_s=round(ints(counted, "tokens").sum().item() / float(seconds), 1)
                if seconds
                else None,
                totals_ns=by_category(causes),
                causes_ns=causes,
            )
        )
    return found


def warm_up(run: Run, ledger: pl.DataFrame) -> _result.WarmUp | None:
    """Return the steps of start-up and the totals without it, or None if there is none."""
    edges = run.table("edges")
    if not len(edges.filter(reason="startup")):
        return None
    warming = run.table("steps").filter("startup")
    is_outside = (pl.col("step") == NO_STEP) & ("set_apart" not in edges["treatment"])
    rest = ledger.join(warming, _KEY, "anti").filter(~is_outside)
    totals = by_category(sum_by_cause(rest)) if len(rest) and not run.is_only_startup else None
    return _result.WarmUp(warming["step"].unique().sort().to_list(), totals)


def outliers(steps: pl.DataFrame, ledger: pl.DataFrame) -> list[_result.Outlier]:
    """Return the steps that most exceed their like steps, each with the cause that grew most."""
    worst = (
        steps.filter("outlier")
        .with_columns(excess=_DURATION - _USUAL)
        .sort("excess", "rank", descending=[True, False])
    )
    found = []
    for row in (
        worst.unique(["job", "step"], keep="first", maintain_order=True)
        .head(_MAX_LISTED_OUTLIERS)
        .iter_rows(named=True)
    ):
        bucket = "merged_bucket" if row["is_rare"] else "bucket"
        like = steps.filter(pl.col(bucket) == row[bucket], rank=row["rank"], outlier=False)
        usual = sum_by_cause(ledger.join(like, _KEY, "semi"))
        own = ledger.filter(rank=row["rank"], step=row["step"])
        growth = {
            cause: ns - usual.get(cause, 0) / max(len(like), 1)
            for cause, ns in sum_by_cause(own).items()
            if not cause.startswith("no_demand.")
        }
        if not growth:  # the selected part of it was idle
            continue
        cause = max(growth, key=growth.__getitem__)
        sources = own.filter(cause=cause).group_by("source").agg(pl.col("ns").sum())
        found.append(
            _result.Outlier(
                job=row["job"],
                step=row["step"],
                phase=row["phase"],
                ranks=worst.filter(job=row["job"], step=row["step"])["rank"].sort().to_list(),
                duration_ns=row["duration_ns"],
                usual_ns=round(row["usual_ns"]),
                cause=cause,
                source_rank=sources.sort("ns", "source")["source"][-1],
            )
        )
    return found
