"""Decides the verdict: the bottleneck, the culprits, the summary, and what to do next."""

from collections import Counter

import polars as pl
from msgspec.structs import replace

from tracelyzer import _result, _text
from tracelyzer._diagnosis.advice import advise, how_to_capture
from tracelyzer._diagnosis.completeness import (
    complete_share,
    hidden_ns,
    is_too_damaged,
    is_truncated,
    why_incomplete,
)
from tracelyzer._diagnosis.evidence import Evidence
from tracelyzer._diagnosis.hosts.late_ranks import why_late
from tracelyzer._diagnosis.limit import WorkLimit
from tracelyzer._knowledge.causes import CAUSES
from tracelyzer._knowledge.thresholds import verdict as limits
from tracelyzer._metrics.bottleneck import find_bottleneck
from tracelyzer._metrics.causes import basis_ns, by_category, sum_by_cause
from tracelyzer._metrics.traffic import slow_pair, transfers_in_unsized_job
from tracelyzer._model.run import Run

LOST_TO = {
    "cpu": "the CPU",
    "memory": "memory traffic and allocation",
    "interconnect": "the interconnect",
    "imbalance": "imbalance between ranks",
    "overhead": "overhead",
    "unknown": "causes that the trace cannot show",
}


def decide(evidence: Evidence, premise: str | None = None) -> _result.Verdict:
    """`premise` opens the summary, if the evidence is of another run than the recorded one."""
    run = evidence.run
    if is_too_damaged(run):
        return _incomplete(run, "and what is left cannot tell where GPU time went", "damaged_trace")
    if not run.has_gpus or not evidence.causes:
        return _without_gpu_time(evidence)
    if why_incomplete(run):
        return _incomplete(run, "so a GPU that looks idle may have been busy", "missing_work")
    bottleneck, summary, first_steps = _judge(evidence)
    if premise:
        summary = f"{premise}, {summary[0].lower()}{summary[1:]}"
    if is_truncated(run):
        summary = f"In what is left of a trace cut short, {summary[0].lower()}{summary[1:]}"
    limit = evidence.work_limit
    if evidence.idle_ns > limits.MIN_DEMAND_LIMIT_SHARE * (evidence.idle_ns + evidence.basis_ns):
        limit = WorkLimit("demand")
    culprits = [one.rank for one in evidence.culprits]
    steps = list(dict.fromkeys([*first_steps, *first_fixes(evidence.findings)]))[
        : limits.MAX_NEXT_STEPS
    ]
    return _result.Verdict(
        bottleneck, culprits, limit.limit, limit.basis, limit.evidence, summary, steps
    )


def phase_summary(evidence: Evidence, phase: str, ledger: pl.DataFrame, is_corrected: bool) -> str:
    """Return the verdict on one phase, from the rows of the ledger that lie in its steps."""
    causes = sum_by_cause(ledger)
    own = replace(evidence, causes=causes, basis_ns=basis_ns(causes), findings=[])
    bottleneck = evidence.bottleneck_of(own.totals)
    if bottleneck == "none":
        sentence = f"compute kernels ran for {own.percent(own.totals['work'])} of GPU time"
    elif bottleneck == "unknown" and max(own.lost, key=own.lost.__getitem__) != "unknown":
        sentence = "the trace cannot tell what holds the GPUs back"
    else:
        headline = _headline(own, bottleneck)
        sentence = headline[0].lower() + headline[1:]
    steps = "these steps" if phase == "unknown" else f"{phase} steps"
    summary = f"In {steps}{' without the profiler' * is_corrected}, {sentence}."
    waits = ledger.filter("waited").group_by("source").agg(pl.sum("ns").round())
    for rank, ns in waits.sort(-pl.col("ns"), "source").head(1).iter_rows():
        if ns >= limits.MIN_CULPRIT_SHARE * own.basis_ns:
            summary += f" The ranks waited most for rank {rank}."
    return summary


def first_fixes(findings: list[_result.Finding]) -> list[str]:
    return [finding.fixes[0] for finding in findings if finding.fixes]


def _incomplete(run: Run, consequence: str, advice: str) -> _result.Verdict:
    summary = f"The trace is incomplete: {why_incomplete(run)}, {consequence}."
    return _result.Verdict(
        "unknown", [], "unknown", None, None, summary, advise(run, advice), "low"
    )


def _without_gpu_time(evidence: Evidence) -> _result.Verdict:
    culprits = [one.rank for one in evidence.culprits]
    starved = [one.rank for one in evidence.hosts.lacking]
    if not culprits and len(starved) < len(evidence.hosts.waits):
        culprits = starved  # collectives name nobody, but only these ranks lack a core
    steps = [*first_fixes(evidence.findings), how_to_capture(evidence.run, "gpu")]
    summary = _host_only_summary(evidence)
    return _result.Verdict("unknown", culprits, "unknown", None, None, summary, steps, "low")


def _judge(evidence: Evidence) -> tuple[_result.Bottleneck, str, list[str]]:
    """Return the bottleneck, the summary, and any next steps that precede the findings' fixes."""
    run = evidence.run
    bottleneck, doubt = find_bottleneck(
        evidence.lost,
        evidence.basis_ns,
        evidence.hidden_ns,
        evidence.unproven_ns,
        evidence.computing_ns,
    )
    if doubt == "hidden" and evidence.suspected_ns > hidden_ns(run):
        return bottleneck, _suspects_summary(evidence), advise(run, "suspected_collectives")
    if doubt == "hidden":
        return bottleneck, _whole_graphs_summary(evidence), [how_to_capture(run, "graph_nodes")]
    if doubt == "link_or_rank":
        return bottleneck, _link_or_rank_summary(evidence), advise(run, "link_or_rank")
    if doubt == "link_or_compute":
        return bottleneck, _link_or_compute_summary(evidence), advise(run, "link_or_compute")
    unseen = "; ".join(one.clause for one in evidence.unseen_work)
    if bottleneck != "none":
        sentences = [
            f"{_headline(evidence, bottleneck)}.",
            _second_sentence(evidence, bottleneck),
            _whole_job_condition(evidence, bottleneck),
            unseen and f"But {unseen}.",
        ]
        return bottleneck, " ".join(filter(None, sentences)), []
    if unseen:
        summary = f"The steps that were analysed lose little time, but {unseen}."
        return "unknown", summary, [one.advice for one in evidence.unseen_work]
    if (share := complete_share(run)) < limits.MIN_HEALTHY_COMPLETE_SHARE:
        summary = (
            f"Little time is lost, but that is only {_text.percent(share)} of the run, and the "
            "rest may hold a bottleneck."
        )
        return "unknown", summary, advise(run, "damaged_trace")
    return bottleneck, _healthy_summary(evidence), []


def _host_only_summary(evidence: Evidence) -> str:
    summary = "No GPU activity was recorded, so the trace cannot tell where GPU time went."
    starved, clauses = evidence.hosts.lacking, []
    if culprits := evidence.culprits:
        late = _text.ranks(one.rank for one in culprits)
        cost = evidence.percent(sum(one.cost_ns for one in culprits))
        clauses.append(f"waiting for {late} in collectives took {cost} of all ranks' time")
        starved = [one for one in starved if one.rank == culprits[0].rank]
        if not starved:
            who = f"rank {culprits[0].rank}" if culprits[1:] else "it"
            clauses.append(f"{who} fell behind {why_late(culprits[0])}")
    if starved:
        clauses.append(f"{starved[0].clause()}, so it was starved")
    return f"{summary} On the host, {'; '.join(clauses)}." if clauses else summary


def _healthy_summary(evidence: Evidence) -> str:
    work = evidence.percent(evidence.basis_ns - sum(evidence.lost.values()))
    summary = f"Little time is lost: compute kernels ran for {work} of GPU time"
    if idle := evidence.idle_ns:
        idle_share = _text.percent(idle, idle + evidence.basis_ns)
        summary += f", apart from the {idle_share} spent waiting for requests"
    clauses = _culprit_clause(evidence), _slow_replica_clause(evidence), _outlier_clause(evidence)
    second = "; ".join(filter(None, clauses))
    return f"{summary}. {_text.capitalise(second)}." if second else f"{summary}."


def _outlier_clause(evidence: Evidence) -> str:
    if not evidence.outliers:
        return ""
    worst, *others = evidence.outliers
    more = (
        f" ({_text.number_ranges('step', (one.step for one in others))} stood out too)"
        if others
        else ""
    )
    return (
        f"step {worst.step} took {_text.duration(worst.duration_ns)} against the usual "
        f"{_text.duration(worst.usual_ns)}, because of {CAUSES[worst.cause].label}{more}"
    )


def _whole_graphs_summary(evidence: Evidence) -> str:
    return (
        "The trace cannot tell whether this run is healthy: "
        f"{evidence.percent(hidden_ns(evidence.run))} of GPU time is in graphs that were recorded "
        "whole, which may hide collectives. Outside "
        f"them, {evidence.percent(sum(evidence.lost.values()))} was lost."
    )


def _suspects_summary(evidence: Evidence) -> str:
    return (
        "The trace cannot tell whether this run is healthy: "
        f"{evidence.percent(evidence.suspected_ns)} of GPU time is in kernels such as "
        f"{_text.quote_name(next(iter(evidence.suspects)), 70)}, which may be waiting for "
        "other ranks."
    )


def _link_or_rank_summary(evidence: Evidence) -> str:
    share = evidence.percent(
        evidence.lost["interconnect"] + evidence.causes.get("unknown.missing_rank", 0)
    )
    return (
        f"Collectives took {share} of GPU time, but the trace cannot tell a slow link from waiting "
        f"for a rank that it does not show. {_ranks_to_add(evidence.run)}"
    ).strip()


def _link_or_compute_summary(evidence: Evidence) -> str:
    return (
        f"Collectives took {evidence.percent(evidence.lost['interconnect'])} of GPU time, but "
        "their kernels may also compute, so the trace cannot tell whether the link is the "
        "bottleneck."
    )


def _whole_job_condition(evidence: Evidence, category: str) -> str:
    is_of_collectives = evidence.leading_cause(category) == "interconnect.collective"
    if not is_of_collectives or not transfers_in_unsized_job(evidence.run):
        return ""
    return f"That holds if the job has no more than these {len(evidence.run.ranks):,} ranks."


def _headline(evidence: Evidence, category: str) -> str:
    amount, leading = evidence.lost[category], evidence.leading_cause(category)
    share, cause = evidence.percent(amount), CAUSES[leading].label
    if category == "unknown":
        return f"The trace cannot tell the cause of {share} of GPU time, which is mostly {cause}"
    subject = (
        f"Most GPU time ({share})" if 2 * amount > evidence.basis_ns else f"{share} of GPU time"
    )
    if evidence.causes[leading] < limits.MIN_LEADING_CAUSE_SHARE * amount:
        return f"{subject} was lost to {LOST_TO[category]}, spread over several causes"
    how = "probably" if leading in evidence.inferred_causes else "mostly"
    return f"{subject} was lost to {LOST_TO[category]}, {how} to {cause}"


def _second_sentence(evidence: Evidence, category: str) -> str:
    if evidence.leading_cause(category) == "unknown.missing_rank":
        return _ranks_to_add(evidence.run)
    clauses = [
        _starved_clause(evidence) or _culprit_clause(evidence),
        _slow_pair_clause(evidence, category),
    ]
    others = {name: ns for name, ns in evidence.lost.items() if name != category}
    runner_up = max(others, key=others.__getitem__)
    if others[runner_up] >= limits.MIN_RUNNER_UP_SHARE * evidence.basis_ns:
        hedge = "at most " if runner_up == "interconnect" and _may_lack_ranks(evidence.run) else ""
        clauses.append(f"{LOST_TO[runner_up]} cost {hedge}{evidence.percent(others[runner_up])}")
    if evidence.hidden_ns > evidence.lost[category]:
        what = (
            "unknown kernels" if evidence.suspected_ns > hidden_ns(evidence.run) else "whole graphs"
        )
        clauses.append(f"{what} ({evidence.percent(evidence.hidden_ns)}) may hide a larger loss")
    return " ".join(f"{_text.capitalise(clause)}." for clause in clauses if clause)


def _starved_clause(evidence: Evidence) -> str:
    """Say why the costliest host was late, if samples show that it lacked cores."""
    top = evidence.findings[0] if evidence.findings else None
    if not top or top.id not in ("starved_host", "cpu_quota"):
        return ""
    wait = evidence.hosts.waits[top.ranks[0]]
    costs = (one.cost_ns for one in evidence.culprits if one.rank == wait.rank)
    others = "".join(
        f", and made other ranks wait ({evidence.percent(ns)} of GPU time)" for ns in costs
    )
    return f"{wait.clause()}{others}; {wait.reason}"


def _culprit_clause(evidence: Evidence) -> str:
    culprits = evidence.culprits
    if not culprits:
        return _no_culprit_clause(evidence)
    who = _text.ranks(one.rank for one in culprits)
    if all(_main_category(one) == "cpu" for one in culprits):
        who = f"{who}'s host" if len(culprits) == 1 else f"the hosts of {who}"
    waiting = culprits[0].waiting_ranks
    whom = "other ranks"
    if len(culprits) == 1 and waiting:
        everyone = waiting == len(evidence.run.ranks) - 1
        whom = _text.count(waiting, "other rank")
        if everyone:
            whom = "the other rank" if waiting == 1 else f"the other {waiting:,} ranks"
    # A finding on that rank gives a cost of its own, and two figures for one thing would confuse.
    on_culprit = (
        place
        for place, one in enumerate(evidence.findings[: limits.MAX_NEXT_STEPS])
        if one.ranks[:1] == [culprits[0].rank] and len(one.ranks) < len(evidence.run.ranks)
    )
    if (place := next(on_culprit, None)) is None:
        cost = evidence.percent(sum(one.cost_ns for one in culprits))
        return f"{who} made {whom} wait ({cost} of GPU time)"
    return f"{who} made {whom} wait{', though another fix gains more' * bool(place)}"


def _no_culprit_clause(evidence: Evidence) -> str:
    waits = evidence.percent(sum(one.cost_ns for one in evidence.stragglers))
    if evidence.blamed.merely_trailing:
        return "all hosts are about as slow, so the one that trails is not to blame"
    if evidence.blamed.taking_turns:
        # The headline may just have given the same figure.
        share = f" ({waits} of GPU time)" * (waits != evidence.percent(max(evidence.lost.values())))
        return f"ranks wait for each other{share}, but the late one keeps changing"
    return ""


def _slow_replica_clause(evidence: Evidence) -> str:
    titles = (one.title for one in evidence.findings if one.id == "slow_replica")
    return next((title[0].lower() + title[1:] for title in titles), "")


def _slow_pair_clause(evidence: Evidence, category: str) -> str:
    pairs = [one for one in evidence.peer_copies if one.gb_per_s and one.to_device is not None]
    if evidence.leading_cause(category) != "interconnect.peer_copy" or not pairs:
        return ""
    worst, best = pairs[0], max(one.gb_per_s or 0 for one in pairs)
    pair = f"from GPU {worst.from_device} to GPU {worst.to_device}"
    clause = f"copies {pair} ran at {worst.gb_per_s:g} GB/s"
    return f"{clause}, against {best:g} GB/s for the fastest pair" if slow_pair(pairs) else clause


def _main_category(straggler: _result.Straggler) -> str:
    totals = by_category(straggler.causes_ns)
    return max(totals, key=totals.__getitem__)


def _may_lack_ranks(run: Run) -> bool:
    sizes = Counter(rank.job for rank in run.ranks)
    return any(job.has_absent_ranks or sizes[job.job] == 1 for job in run.jobs)


def _ranks_to_add(run: Run) -> str:
    missing = [job.missing_job_ranks for job in run.jobs]
    if len(missing) == 1 and missing[0]:
        return f"Add the trace{'s' * (len(missing[0]) > 1)} of {_text.ranks(missing[0])}."
    if _may_lack_ranks(run):
        return "Add the traces of the other ranks."
    return "The traces do not say how many ranks the job has." * transfers_in_unsized_job(run)
