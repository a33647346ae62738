"""Replays the run under many changes at once, and reads the outcomes."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from msgspec.structs import replace

from tracelyzer._diagnosis.deployment import Deployment
from tracelyzer._diagnosis.deployment.phase_mix import step_weights
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._metrics.causes import by_cause
from tracelyzer._metrics.steps import representative, with_lead_in
from tracelyzer._model.arrays import Floats
from tracelyzer._model.dataframes import ints
from tracelyzer._options import PHASES
from tracelyzer._replay import Replays
from tracelyzer._replay.changes import AS_RECORDED, Change
from tracelyzer._result import MAX_SPEEDUP

UNCHANGED = Change()


class ReplayOutcomes:
    """A change that names no basis of its own is made to the deployment."""

    def __init__(
        self,
        context: FindingContext,
        deployment: Deployment,
        changes: Iterable[Change],
        with_ledgers: list[Change],
    ) -> None:
        run, steps = context.run, context.steps
        self._basis, changes = deployment.change, [UNCHANGED, AS_RECORDED, *changes]
        distinct = {one: n for n, one in enumerate(dict.fromkeys(map(self._on_basis, changes)))}
        self._number = {one: distinct[self._on_basis(one)] for one in changes}
        self._replays = deployment.replayer.replay(
            list(distinct), list(map(self._on_basis, with_ledgers))
        )
        self.measured_ns, self.sampled = self._replays.measured_ns, self._replays.sampled
        self.recorded_ns = float(self._replays.ns[self._number[AS_RECORDED]])
        """What a replay of the recording gives for `measured_ns`."""
        if deployment.weights:
            weights = step_weights(run, self._replays.steps, deployment.weights).to_numpy()
            self._replays = replace(
                self._replays, ns=self._replays.ns + self._replays.step_ns @ (weights - 1)
            )
        self._overlapping_ns = np.maximum(self._replays.ns, 1)
        if any(rank.streams > 1 for rank in run.ranks):
            self._replays = _without_more_overlap(self._replays, context)
        replayed = self._replays.steps.with_row_index("column").filter("whole")
        # Each phase has its columns in `step_ns`, and the length of its median step. Its shares are
        # of the same steps as its mean and its verdict, which leave out the step that opens it.
        self._phases, self._for_shares = {}, {}
        for phase in PHASES:
            if not len(own := representative(steps.filter(phase=phase))):
                continue
            columns = ints(replayed.join(own, ["rank", "step"], "semi"), "column")
            if len(columns):
                self._phases[phase] = columns, deployment.phases[phase].median_ns
                usual = ints(replayed.join(with_lead_in(own), ["rank", "step"], "semi"), "column")
                self._for_shares[phase] = usual if len(usual) else columns

    @property
    def phases(self) -> list[str]:
        return list(self._phases)

    def ns(self, change: Change) -> float:
        return max(float(self._replays.ns[self._number[change]]), 1)

    def speedup(self, change: Change, over: Change = UNCHANGED) -> float:
        """Return the speedup, which is never under 1.

        A step that ends sooner can lengthen the selected one after it, but that is no loss.
        """
        return _speedup(self.ns(over), self.ns(change))

    def speedup_at_best(self, change: Change, over: Change = UNCHANGED) -> float:
        """Return the speedup if kernels of different streams ran side by side at full speed."""
        return _speedup(*(float(self._overlapping_ns[self._number[one]]) for one in (over, change)))

    def median_ns(self, change: Change, phase: str) -> float:
        """Return the deployment's median step, shortened as the replay's is."""
        columns, measured = self._phases[phase]
        before, after = (np.median(self._steps(one)[columns]) for one in (UNCHANGED, change))
        return measured * min(float(after / max(before, 1)), 1)

    def share_left(self, change: Change, phase: str | None = None) -> float:
        """Return the share that a change leaves of the run's time, or of a phase's."""
        if phase is None:
            return min(self.ns(change) / self.ns(UNCHANGED), 1)
        columns = self._for_shares[phase]
        before, after = (self._steps(one)[columns].sum() for one in (UNCHANGED, change))
        return min(float(after / max(before, 1)), 1)

    def has_ledger(self, change: Change) -> bool:
        return self._on_basis(change) in self._replays.ledgers

    def ledger(self, change: Change) -> dict[str, int]:
        """Return the time by cause of the run with this change."""
        return by_cause(self._replays.ledgers[self._on_basis(change)])

    def _on_basis(self, change: Change) -> Change:
        return change + self._basis

    def _steps(self, change: Change) -> Floats:
        return np.asarray(self._replays.step_ns[self._number[change]], float)


def _speedup(before: float, after: float) -> float:
    return round(float(min(max(before / after, 1), MAX_SPEEDUP)), 3)


def _without_more_overlap(replays: Replays, context: FindingContext) -> Replays:
    """Make the run, and each step, last at least as long as its kernels kept the GPU busy.

    Streams share one GPU, so kernels that ran in turn are not taken to run side by side.
    """
    working = context.metrics.ledger.filter(category="work")
    working = working.group_by("rank", "step").agg(pl.col("ns").sum())
    busy = float(working["ns"].sum()) / max(context.basis_ns, 1)
    by_step = replays.steps.join(working, ["rank", "step"], "left", maintain_order="left")
    in_step = np.minimum(by_step["ns"].fill_null(0).to_numpy(), replays.step_ns[0])
    work = replays.work_ns
    left = work / max(work[0], 1)
    return replace(
        replays,
        ns=np.maximum(replays.ns, replays.ns[0] * busy * left),
        step_ns=np.maximum(replays.step_ns, np.outer(left, in_step)),
    )
