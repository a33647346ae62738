"""Gathers what the verdict is drawn from."""

from collections.abc import Mapping

from msgspec import Struct, field

from tracelyzer import _result, _text
from tracelyzer._diagnosis.completeness import hidden_ns, is_too_damaged
from tracelyzer._diagnosis.findings.kinds import Detection
from tracelyzer._diagnosis.hosts.joining import JoinedSamples
from tracelyzer._diagnosis.hosts.late_ranks import late_rank_findings
from tracelyzer._diagnosis.limit import WorkLimit, find_work_limit
from tracelyzer._diagnosis.unseen_work import UnseenWork, find_unseen_work
from tracelyzer._knowledge.causes import LOST_CATEGORIES, category_of
from tracelyzer._knowledge.thresholds.verdict import MIN_CULPRIT_SHARE, MIN_SUSPECTED_SHARE
from tracelyzer._metrics import steps, traffic
from tracelyzer._metrics.bottleneck import find_bottleneck
from tracelyzer._metrics.causes import basis_ns, by_category, sum_by_cause
from tracelyzer._metrics.culprits import Culprits, find_culprits
from tracelyzer._metrics.run_metrics import RunMetrics
from tracelyzer._metrics.stragglers import stragglers
from tracelyzer._model.run import Run

_MAY_BE_INFERRED = {"cpu.data_loading", "cpu.descheduled"}


class Evidence(Struct, frozen=True, dict=True):
    """All that the verdict is drawn from. Its times are those of the run without the profiler."""

    run: Run
    causes: dict[str, int]
    """The time charged to each cause, largest first."""
    basis_ns: int
    """All GPU time but that for which there was no demand. Shares are of this."""
    stragglers: list[_result.Straggler]
    blamed: Culprits
    hosts: JoinedSamples
    peer_copies: list[_result.PeerCopies]
    unproven_ns: int
    """Time charged to the interconnect that may be a wait for a rank that we cannot see."""
    computing_ns: int
    """Time charged to the interconnect that may be compute within a collective's kernel."""
    unseen_work: list[UnseenWork]
    findings: list[_result.Finding]
    inferred_causes: set[str]
    """The CPU's causes that the trace only suggests, such as data loading that nothing marks."""
    outliers: list[_result.Outlier]
    work_limit: WorkLimit
    suspects: dict[str, int]
    """The time in each kernel that counts as work, but may be a collective."""
    work_advice: list[_result.Observation] = field(default_factory=list)
    """How the useful work itself could be faster, with the gain."""

    @property
    def totals(self) -> dict[str, int]:
        return by_category(self.causes)

    @property
    def lost(self) -> dict[str, int]:
        totals = self.totals
        return {category: totals[category] for category in LOST_CATEGORIES}

    @property
    def culprits(self) -> list[_result.Straggler]:
        return self.blamed.named

    @property
    def idle_ns(self) -> int:
        return self.causes.get("no_demand.waiting_for_requests", 0)

    @property
    def hidden_ns(self) -> int:
        """The work that may conceal losses."""
        return hidden_ns(self.run) + self.suspected_ns

    @property
    def suspected_ns(self) -> int:
        return sum(self.suspects.values())

    def percent(self, ns: int) -> str:
        return _text.percent(ns, self.basis_ns)

    def leading_cause(self, category: str) -> str:
        return next(cause for cause in self.causes if category_of(cause) == category)

    def bottleneck_of(self, totals_ns: Mapping[str, float]) -> _result.Bottleneck:
        """Judge other totals of this run. Its doubts carry over, in proportion to their time."""
        basis = sum(totals_ns.values()) - totals_ns.get("no_demand", 0)
        of_link = totals_ns["interconnect"] / max(self.lost["interconnect"], 1)
        of_work = totals_ns["work"] / max(self.totals["work"], 1)
        doubts = of_work * self.hidden_ns, of_link * self.unproven_ns, of_link * self.computing_ns
        return find_bottleneck(totals_ns, basis, *doubts).bottleneck


def gather_evidence(
    metrics: RunMetrics, recorded: RunMetrics, hosts: JoinedSamples, detections: list[Detection]
) -> Evidence:
    """`metrics` are those of the deployment, and `recorded` those of the recording."""
    run = metrics.run
    causes = sum_by_cause(run.table("rank_ledger"), "total_ns")
    basis = basis_ns(causes)
    has_gpu_time = run.has_gpus and basis > 0
    late = [] if is_too_damaged(run) else stragglers(run, basis)
    # An estimate can clear a rank, but cannot accuse one that few were seen to wait for.
    seen = {one.rank for one in stragglers(recorded.run, basis) if one.share >= MIN_CULPRIT_SHARE}
    blamed = Culprits(
        *([one for one in some if one.rank in seen] for some in find_culprits(metrics, late))
    )
    findings = [one.finding for one in detections]
    doubtful = {f"cpu.{one.id}" for one in findings if one.confidence != "high"}
    return Evidence(
        run=run,
        causes=causes,
        basis_ns=basis,
        stragglers=late,
        blamed=blamed,
        hosts=hosts,
        findings=findings if run.has_gpus else late_rank_findings(run, late, hosts),
        inferred_causes=_MAY_BE_INFERRED & doubtful,
        peer_copies=metrics.peer_copies,
        unproven_ns=traffic.doubtful_transfer_ns(metrics.collectives),
        computing_ns=traffic.computing_transfer_ns(run, metrics.collectives),
        unseen_work=find_unseen_work(recorded.run, basis) if has_gpu_time else [],
        outliers=steps.outliers(recorded.steps, recorded.ledger),
        work_limit=find_work_limit(recorded) if has_gpu_time else WorkLimit(),
        suspects=_suspects(metrics, basis) if has_gpu_time else {},
    )


def _suspects(metrics: RunMetrics, basis_ns: int) -> dict[str, int]:
    suspects = dict(metrics.suspected_collectives.iter_rows())
    return suspects if sum(suspects.values()) >= MIN_SUSPECTED_SHARE * basis_ns else {}
