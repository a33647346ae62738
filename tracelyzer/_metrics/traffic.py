"""What moved between GPUs: collectives by kind and group, and peer copies by pair."""

import polars as pl

from tracelyzer import _result
from tracelyzer._knowledge.gpus import gpu_model
from tracelyzer._knowledge.patterns import KERNEL_SIGNS, name_suggests
from tracelyzer._knowledge.rules import any_of
from tracelyzer._knowledge.thresholds.alignment import MIN_UNUSUAL_TRANSFER_RATIO
from tracelyzer._knowledge.thresholds.traffic import (
    MAX_FUSED_NORM_SHARE,
    MIN_SATURATED_LINK_SHARE,
    MIN_SLOW_PAIR_RATIO,
)
from tracelyzer._metrics.selection import with_selected_step
from tracelyzer._model.arrays import NONE
from tracelyzer._model.run import Run
from tracelyzer._model.schema.ledger import IS_MATCHED
from tracelyzer._text import trace_name


def sized_collectives(run: Run) -> pl.DataFrame:
    """Return `collectives` with each one's selected `step`, its sizes and its link's speed.

    `whole_bytes` is the size of the whole tensor. `bus_bytes` follows nccl-tests, so that its rate
    can be compared with `link_gb_per_s` at any group size. `may_be_wait` marks a transfer that may
    instead be a wait for a rank that we cannot see.
    """
    operation, members = pl.col("operation"), pl.coalesce("stated_members", "members")
    bus_factor = (
        pl.when(operation == "all_reduce")
        .then(2 * (members - 1) / members)
        .when(operation.is_in(["all_gather", "reduce_scatter", "all_to_all", "gather", "scatter"]))
        .then((members - 1) / members)
        .when("directed")
        .then(1.0)
    )
    links = pl.Series([gpu_model(rank.model).link for rank in run.ranks], dtype=pl.Int64)
    link = pl.col("rank").replace_strict(list(run.rank), links, return_dtype=pl.Int64)
    whole_bytes = pl.col("bytes") * pl.when("bytes_per_rank").then(members).otherwise(1)
    rate = pl.col("bus_bytes") / pl.col("transfer_ns")
    is_saturated = (rate >= MIN_SATURATED_LINK_SHARE * pl.col("link_gb_per_s")).fill_null(False)
    is_incomplete = pl.col("attendance") != "complete"
    return (
        with_selected_step(run, run.table("collectives"))
        .with_columns(
            link_gb_per_s=link, whole_bytes=whole_bytes, bus_bytes=whole_bytes * bus_factor
        )
        .with_columns(
            may_be_wait=(is_incomplete | _may_await_unknown_rank(run))
            & ~pl.col("on_host")
            & ~is_saturated
        )
    )


def _unsized_jobs(run: Run) -> list[int]:
    return [job.job for job in run.jobs if job.has_unknown_size]


def transfers_in_unsized_job(run: Run) -> bool:
    """Return whether a job of unknown size lost any time to its collectives' transfers."""
    collectives = run.table("collectives")
    is_unsized = collectives["job"].is_in(_unsized_jobs(run))
    return bool(collectives["exposed_transfer_ns"].filter(is_unsized).sum())


def _may_await_unknown_rank(run: Run) -> pl.Expr:
    """In a job of unknown size, an unreadable trace may be that of a member of any collective.

    If every trace was read, only a collective that takes far longer than others of its kind and
    size suggests a late rank outside the input.
    """
    if not (jobs := _unsized_jobs(run)):
        return pl.lit(False)
    is_open = pl.col("job").is_in(jobs)
    if "unreadable_traces" in run.table("data_issues")["warning"]:
        return is_open
    length = pl.col("transfer_ns")
    quick = length.quantile(0.25).over("job", "name", "bytes", "step")
    return is_open & (length > MIN_UNUSUAL_TRANSFER_RATIO * quick)


def collective_records(run: Run, collectives: pl.DataFrame) -> list[_result.Collective]:
    """Sum the rows of `sized_collectives` by kind and group of ranks, costliest first."""
    is_sized = IS_MATCHED & pl.col("bus_bytes").is_not_null()
    is_selected = (pl.col("step") != NONE) | (not run.is_narrowed)
    exposed = ["exposed_wait_ns", "exposed_transfer_ns", "exposed_unexplained_ns"]
    # A group is known by the first rank in its instances. A job's ranks with no partner share one.
    kind = ["rank", "family", "operation"]
    group = pl.when(pl.max("members").over(kind) > 1).then(pl.min("first_rank").over(kind))
    totals = (
        collectives.lazy()
        .filter(~pl.col("whole_graph") | (pl.col("members") > 1), is_selected)
        .with_columns(first_rank=pl.min("rank").over("instance"))
        .with_columns(group=group)
        .group_by("job", "family", "operation", "on_host", "group", maintain_order=True)
        .agg(
            pl.col("rank").unique().sort(),
            pl.sum(*exposed),
            instances=pl.n_unique("instance"),
            complete=pl.col("instance").filter(IS_MATCHED).n_unique(),
            bus_bytes=pl.col("bus_bytes").filter(is_sized).sum(),
            sized_ns=pl.col("transfer_ns").filter(is_sized).sum(),
        )
        .sort(-pl.sum_horizontal(exposed), maintain_order=True)
        .collect(engine="in-memory")
    )
    return [
        _result.Collective(
            name=trace_name(row["family"]),
            operation=row["operation"],
            on_host=row["on_host"],
            ranks=row["rank"],
            instances=row["instances"],
            complete_instances=row["complete"],
            wait_ns=row["exposed_wait_ns"],
            transfer_ns=row["exposed_transfer_ns"],
            unexplained_ns=row["exposed_unexplained_ns"],
            bus_gb_per_s=_gb_per_s(row["bus_bytes"], row["sized_ns"]),
        )
        for row in totals.iter_rows(named=True)
    ]


def doubtful_transfer_ns(collectives: pl.DataFrame) -> int:
    """Return the time charged to the interconnect that may be a wait for a rank we cannot see."""
    return int(collectives["exposed_transfer_ns"].filter(collectives["may_be_wait"]).sum())


def computing_transfer_ns(run: Run, collectives: pl.DataFrame) -> int:
    """Return the most of the time charged to the interconnect that may instead be compute.

    An all-reduce may be fused with a norm. And a kernel that is known as a collective only from its
    timing may do anything else besides, unless its name suggests communication.
    """
    by_name = collectives.group_by("name").agg(ns=pl.sum("exposed_transfer_ns"))
    inferred = run.table("data_issues").filter(kind="inferred_collective")["text"].to_list()
    name = pl.col("name").cast(pl.String)
    share = (
        pl.when(name.is_in(inferred), ~name_suggests("communicates", name))
        .then(1)
        .when(name.str.contains(any_of(KERNEL_SIGNS.patterns["fused_all_reduce"])))
        .then(MAX_FUSED_NORM_SHARE)
    )
    return int(by_name.select((share * pl.col("ns")).sum()).item())


def peer_copy_records(sums: pl.DataFrame) -> list[_result.PeerCopies]:
    """Add up the `count`, `bytes` and `ns` of each rank's pairs of GPUs, costliest first."""
    pairs = (
        sums.group_by("rank", "from_device", "to_device")
        .agg(pl.sum("count", "bytes", "ns"))
        .sort(-pl.col("ns"), "rank", "to_device", "from_device")
    )
    return [
        _result.PeerCopies(rank, source, target, count, size, ns, _gb_per_s(size, ns))
        for rank, source, target, count, size, ns in pairs.iter_rows()
    ]


def slow_pair(pairs: list[_result.PeerCopies]) -> _result.PeerCopies | None:
    """Return the costliest pair of GPUs, which is the first, if another is much faster."""
    fastest = max((one.gb_per_s or 0 for one in pairs), default=0)
    return pairs[0] if pairs and fastest > MIN_SLOW_PAIR_RATIO * (pairs[0].gb_per_s or 0) else None


def _gb_per_s(size: float, time_ns: int) -> float | None:
    return float(f"{size / time_ns:.3g}") if size and time_ns else None
