"""The time that no finding has explained yet, and the claims that findings make on it."""

from functools import cached_property
from typing import Any

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._knowledge.causes import LOST_CATEGORIES, causes_with
from tracelyzer._knowledge.thresholds import findings as limits
from tracelyzer._knowledge.thresholds.verdict import HEALTHY_LOSS_SHARE
from tracelyzer._metrics.apportion import apportion

IS_TRANSFER = pl.col("cause") == "interconnect.collective"
_NS = pl.col("ns")


class Claim(Struct, frozen=True, dict=True):
    """Some rows of `UnclaimedTime`, whose `ns` is the part that is claimed."""

    rows: pl.DataFrame

    @cached_property
    def ns(self) -> float:
        return float(self.rows["ns"].sum())

    def share(self, where: pl.Expr | str) -> float:
        return float(self.rows.select(_NS.filter(where).sum()).item()) / self.ns

    def shared_ns(self, other: "Claim") -> float:
        """Return how much of this time the other claim wants too, at most."""
        both = self.rows.select("row", "ns").join(other.rows.select("row", "ns"), "row")
        return float(both.select(pl.min_horizontal("ns", "ns_right").sum()).item())

    @cached_property
    def phases(self) -> list[str]:
        """The known phases in which a notable part of the time lies."""
        least = limits.MIN_NAMED_PHASE_SHARE * self.ns
        totals = totals_by(self.rows, "phase")
        return [phase for phase, ns in totals if ns >= least and phase != "unknown"]

    @cached_property
    def ranks(self) -> list[int]:
        """The ranks on which a notable part of the time arose, costliest first."""
        totals = totals_by(self.rows, "source")
        return [rank for rank, ns in totals if ns >= limits.MIN_NAMED_RANK_SHARE * totals[0][1]]


class UnclaimedTime(Struct, frozen=True):
    rows: pl.DataFrame
    """The rows of `RunMetrics.ledger`, split by `pattern` and numbered in `row`. They have the
    `phase`, `graphed`, `warm_up`, `settled` and `outlier` of the step on their source rank."""
    basis_ns: float
    is_healthy: bool
    outlier_excess_ns: float
    """How much longer than usual the outlier steps took in all."""
    context: FindingContext | None = None
    """It knows the phases, without which a claim is judged only against the whole run."""

    @classmethod
    def at_start(cls, context: FindingContext) -> "UnclaimedTime":
        """Return all of a run's time for which there was demand."""
        metrics, steps = context.metrics, context.steps
        ledger = metrics.ledger.filter(pl.col("category") != "no_demand")
        patterns = pl.concat(
            events.select("source", "step", "cause", "pattern", _NS.cast(pl.Float64))
            for events in (context.gaps, context.copies, context.transfers)
        )
        flags = ["warm_up", "settled", "outlier"]
        of_steps = steps.select("step", "phase", "graphed", *flags, source="rank")
        uses_graphs = {
            rank: figures.graph_share > limits.MAJORITY_SHARE
            for rank, figures in metrics.figures.items()
        }
        keys = [["source", "step", "cause"], ["source", "cause"]]
        rows = (
            apportion(ledger, patterns, ["pattern"], keys)
            .join(of_steps, ["source", "step"], "left", maintain_order="left")
            .with_columns(
                pl.col("pattern").fill_null("plain"),
                pl.col("phase").fill_null("unknown"),
                pl.col("graphed").fill_null(pl.col("source").replace_strict(uses_graphs)),
                pl.col(flags).fill_null(False),
            )
            .with_row_index("row")
        )
        lost_ns = float(ledger.filter(pl.col("category").is_in(LOST_CATEGORIES))["ns"].sum())
        excess = (pl.col("duration_ns") - pl.col("usual_ns")).filter("outlier").sum()
        is_healthy = lost_ns < HEALTHY_LOSS_SHARE * context.basis_ns
        return cls(rows, context.basis_ns, is_healthy, steps.select(excess).item(), context)

    def matching(self, *where: pl.Expr) -> pl.DataFrame:
        return self.rows.filter(_NS > 0, *where)

    def is_negligible(self, *where: pl.Expr) -> bool:
        """Return whether the matching time is too little for any finding."""
        ns = float(self.matching(*where)["ns"].sum())
        return ns < limits.MIN_OUTLIER_LOSS_SHARE * self.basis_ns

    def claim(self, *where: pl.Expr, share: pl.Expr | float | None = None) -> Claim | None:
        """Return a claim on the matching time or a share of it, unless too little to report."""
        rows = self.matching(*where)
        if share is not None:
            rows = rows.with_columns(_NS * share).filter(_NS > 0)
        claim = Claim(rows)
        return claim if self._is_worth_reporting(claim) else None

    def without(self, claim: Claim) -> "UnclaimedTime":
        claimed = pl.zeros(len(self.rows), eager=True).scatter(claim.rows["row"], claim.rows["ns"])
        rows = self.rows.with_columns(_NS - claimed)
        assert not (rows["ns"] < 0).any(), "the claims of one detector overlap"
        return replace(self, rows=rows)

    def _is_worth_reporting(self, claim: Claim) -> bool:
        if (share := claim.ns / self.basis_ns) < limits.MIN_OUTLIER_LOSS_SHARE:
            return False
        in_outliers = claim.share("outlier")
        if (
            in_outliers > limits.MAJORITY_SHARE
            and claim.ns * in_outliers >= limits.MIN_OUTLIER_EXCESS_SHARE * self.outlier_excess_ns
            and share * in_outliers >= limits.MIN_OUTLIER_LOSS_SHARE
        ):
            return True
        if self.is_healthy:
            is_large = share * claim.share(~cause_has("inherent")) >= limits.MIN_HEALTHY_LOSS_SHARE
        else:
            is_large = share >= limits.MIN_LOSS_SHARE
        return is_large or self._matters_to_a_phase(claim)

    def _matters_to_a_phase(self, claim: Claim) -> bool:
        """A server may mostly run a phase of which the capture holds little."""
        if not self.context:
            return False
        whole = self.context.phase_ns
        return {"prefill", "decode"} <= whole.keys() and any(
            ns >= limits.MIN_PHASE_LOSS_SHARE * whole[phase] > 0
            for phase, ns in self.context.by_phase(claim.rows).items()
        )


def totals_by(table: pl.DataFrame, column: str) -> list[tuple[Any, float]]:
    """Return each value of a column, other than null, with its total `ns`, largest first."""
    totals = table.lazy().drop_nulls(column).group_by(column).agg(_NS.sum())
    return (
        totals.sort(_NS.round(), column, descending=[True, False])
        .collect(engine="in-memory")
        .rows()
    )


def take_turns(losses: pl.DataFrame) -> bool:
    """Return whether several ranks have these losses, but in most steps only a few of them do."""
    ranks = losses["source"].n_unique()
    by_step = losses.group_by("step").agg(pl.col("source").n_unique())["source"]
    return ranks > 1 and bool((2 * by_step <= ranks).sum() > limits.MAJORITY_SHARE * len(by_step))


def cause_is(*causes: str) -> pl.Expr:
    return pl.col("cause").is_in(causes)


def cause_has(*traits: str) -> pl.Expr:
    return cause_is(*causes_with(*traits))


def is_among(table: pl.DataFrame, *columns: str) -> pl.Expr:
    """Return whether a row agrees with some row of a table in all of these columns."""
    if len(columns) == 1:
        return pl.col(columns[0]).is_in(table[columns[0]].implode())
    return pl.struct(columns).is_in(table.select(columns).to_struct().implode())
