"""Short ways to read a result."""

from tracelyzer._diagnosis import findings
from tracelyzer._diagnosis.findings.causes import kind_of_cause
from tracelyzer._diagnosis.findings.kinds import FindingKind
from tracelyzer._knowledge.causes import CAUSES, LOST_CATEGORIES, category_of


def ledger_us(result, rank=0):
    (gpu,) = (gpu for gpu in result.gpus if gpu.rank == rank)
    return {cause: ns / 1000 for cause, ns in gpu.ledger_ns.items()}


def percent(result, category):
    return 100 * result.totals_ns[category] / result.basis_ns


def verdict(result):
    return result.verdict.bottleneck, result.verdict.culprit_ranks


def warnings(result):
    return {warning.code: warning.message for warning in result.warnings}


def top(result):
    return result.findings[0]


def what_if(result, name):
    (found,) = (one for one in result.what_if if one.id == name)
    return found


def said(finding):
    return " ".join([finding.title, *finding.evidence])


def assert_findings_fit(result):
    """Assert that findings are ranked, and claim no more of a category than was lost to it."""
    gains = [finding.gain for finding in result.findings if finding.gain]
    assert gains == sorted(gains, key=lambda one: -one.speedup)
    assert all(one.speedup_low <= one.speedup <= one.speedup_high for one in gains)
    assert len({finding.id for finding in result.findings}) == len(result.findings)
    # These can claim time of another category.
    beyond = ["kv_preemption", "slow_replica", "hang", "blocking_launches", "pageable_copies"]
    beyond += ["warm_up"] * ("only_startup" in warnings(result))
    # Without GPU work, these give a thread's own wait for a core, which no ledger holds.
    beyond += ["starved_host", "cpu_quota"] * (not result.gpus)
    for category, lost in (result.unprofiled or result).totals_ns.items():
        claimed = (one for one in result.findings if one.category == category)
        rounding = 10 * len(result.gpus)
        assert sum(one.lost_ns for one in claimed if one.id not in beyond) <= lost + rounding


def finding_kinds():
    """Return every kind of finding that can be reported."""
    merged = {"cpu.launch_call", "cpu.compile", "cpu.setup"}
    lost = [name for name in CAUSES.keys() - merged if category_of(name) in LOST_CATEGORIES]
    declared = (one for subject in findings.SUBJECTS for one in vars(subject).values())
    return [*map(kind_of_cause, lost), *(one for one in declared if isinstance(one, FindingKind))]
