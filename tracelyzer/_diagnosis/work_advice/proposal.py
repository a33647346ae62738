"""A piece of advice on useful work, with the change that a replay tries for it."""

from collections.abc import Collection
from typing import NamedTuple

import polars as pl

from tracelyzer import _result
from tracelyzer._diagnosis.advice import advise
from tracelyzer._diagnosis.findings.kinds import Scenario
from tracelyzer._knowledge.causes import CODE, codes_with
from tracelyzer._metrics.run_metrics import RunMetrics
from tracelyzer._metrics.work.savings import SAVED_LAUNCHES
from tracelyzer._replay.changes import scale_by_table

_PER_LAUNCH = [*codes_with("launching"), CODE["overhead.kernel_gaps"]]


class Proposal(NamedTuple):
    observation: _result.Observation
    fix: Scenario
    saved_ns: float
    """The most that it could take off the kernels' time."""


def proposal(
    metrics: RunMetrics,
    name: str,
    *,
    title: str,
    evidence: list[str],
    change: str,
    saved: pl.Expr,
    fewer_launches: str | None = None,
    facts: Collection[str] = (),
) -> Proposal:
    """`saved` is the time that would go from each row of the sums by step.

    `fewer_launches` names the saving whose launches would go too.

    The replay spreads a step's saving over all of its kernels, so the gain is a ceiling.
    """
    launches = pl.col(SAVED_LAUNCHES[fewer_launches]) if fewer_launches else pl.lit(0.0)
    steps = metrics.work.by_step.group_by("rank", "step").agg(
        pl.sum("ns", "count"), saved=saved.sum(), launches=launches.sum()
    )
    shares = dict.fromkeys(_PER_LAUNCH, pl.col("launches") / pl.col("count"))
    shares[CODE["work.compute"]] = (pl.col("saved") / pl.col("ns")).fill_nan(0).clip(0, 1)
    factors = pl.concat(
        steps.select("rank", "step", cause=cause, factor=1 - share)
        for cause, share in shares.items()
    )
    return Proposal(
        _result.Observation(name, title, evidence, advise(metrics.run, name, facts=facts)),
        Scenario(change, scale_by_table(factors), is_ceiling=True),
        round(steps["saved"].sum()),
    )
