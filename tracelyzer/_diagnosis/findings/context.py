"""The evidence that every detector reads."""

from functools import cached_property

import polars as pl
from msgspec import Struct

from tracelyzer._diagnosis.findings.patterns import classify_copies, classify_transfers
from tracelyzer._diagnosis.findings.peers import (
    compare_hosts,
    compare_kernels,
    ranks_with_busy_experts,
)
from tracelyzer._diagnosis.hosts.joining import JoinedSamples
from tracelyzer._metrics.run_metrics import RunMetrics
from tracelyzer._metrics.serial_collectives import serial_collectives
from tracelyzer._metrics.step_sizes import step_sizes
from tracelyzer._metrics.steps import representative, with_lead_in
from tracelyzer._model.run import Run


class FindingContext(Struct, frozen=True, dict=True):
    """A run, with the tables that several detectors derive from it on first use.

    Gaps, copies and transfers each have a `pattern`, which tells more than their cause does.
    """

    run: Run
    metrics: RunMetrics
    hosts: JoinedSamples

    @property
    def steps(self) -> pl.DataFrame:
        return self.metrics.steps

    @cached_property
    def basis_ns(self) -> float:
        """All selected GPU time for which there was demand."""
        return float(self.metrics.ledger.filter(pl.col("category") != "no_demand")["ns"].sum())

    @cached_property
    def typical_steps(self) -> pl.DataFrame:
        """The `rank`, `step` and `phase` of the steps from which a phase's figures are taken."""
        typical = (with_lead_in(representative(own)) for own in self.steps.partition_by("phase"))
        return pl.concat([self.steps.clear(), *typical]).select("rank", "step", "phase")

    @cached_property
    def phase_ns(self) -> dict[str, float]:
        """The part of `basis_ns` in the typical steps of each phase."""
        ledger = self.metrics.ledger.filter(pl.col("category") != "no_demand")
        return self.by_phase(ledger)

    def by_phase(self, rows: pl.DataFrame) -> dict[str, float]:
        """Return the `ns` that some rows of the ledger have in the typical steps of each phase."""
        in_steps = rows.select("rank", "step", "ns").join(self.typical_steps, ["rank", "step"])
        return dict(in_steps.group_by("phase").agg(pl.sum("ns")).sort("phase").rows())

    @property
    def has_inferred_collectives(self) -> bool:
        return "inferred_collective" in self.run.table("data_issues")["kind"]

    @cached_property
    def gaps(self) -> pl.DataFrame:
        return self.metrics.gap_code.rename({"tag": "pattern"})

    @cached_property
    def copies(self) -> pl.DataFrame:
        return classify_copies(self.metrics)

    @cached_property
    def transfers(self) -> pl.DataFrame:
        return classify_transfers(self.metrics)

    @cached_property
    def serial_collectives(self) -> pl.DataFrame:
        return serial_collectives(self.metrics)

    @cached_property
    def host_speeds(self) -> pl.DataFrame:
        return compare_hosts(self.run)

    @cached_property
    def kernel_speeds(self) -> pl.DataFrame:
        return compare_kernels(self.metrics)

    @cached_property
    def busy_experts(self) -> pl.DataFrame:
        return ranks_with_busy_experts(self.metrics, self.kernel_speeds)

    @cached_property
    def step_sizes(self) -> pl.DataFrame:
        return step_sizes(self.metrics)

    @cached_property
    def blocked_launches(self) -> pl.Series:
        """The rank of each launch that waited for its kernel."""
        waits = self.run.batches("dependencies", ["rank", "kind"])
        return pl.concat(part.filter(kind="blocking_launch")["rank"] for part in waits)
