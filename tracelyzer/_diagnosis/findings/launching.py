"""Findings on why a host of the usual speed falls behind its GPU."""

from collections.abc import Iterator

import polars as pl

from tracelyzer import _text
from tracelyzer._diagnosis.advice import advise
from tracelyzer._diagnosis.findings import remedies
from tracelyzer._diagnosis.findings.causes import kind_of_cause
from tracelyzer._diagnosis.findings.claims import (
    Claim,
    UnclaimedTime,
    cause_has,
    cause_is,
    is_among,
    totals_by,
)
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._diagnosis.findings.explanation import describe_drain, describe_gaps, explain
from tracelyzer._diagnosis.findings.host_code import gaps_behind
from tracelyzer._diagnosis.findings.kinds import (
    Detection,
    Detections,
    FindingKind,
    Scenario,
    Support,
)
from tracelyzer._knowledge.thresholds import findings as limits
from tracelyzer._knowledge.thresholds.gains import MIN_CAPTURED_SHARE
from tracelyzer._knowledge.thresholds.verdict import MIN_STEPS
from tracelyzer._metrics.steps import steady
from tracelyzer._model.dataframes import ints
from tracelyzer._replay.changes import Change, use_graphs, without_waits
from tracelyzer._replay.graph_builder import Role
from tracelyzer._result import Confidence

_IS_EAGER_LAUNCH = cause_has("launching") & ~pl.col("graphed")
_MIN_NAMED_PHASE_SHARE = 0.9


def _graphs(context: FindingContext, detection: Detection) -> Scenario:
    return _captured(context, detection, "CUDA graphs", None)


def _graphs_in_its_steps(context: FindingContext, detection: Detection) -> Scenario:
    steps = set(detection.claim.rows["step"])
    return _captured(context, detection, "CUDA graphs in these steps", steps)


def _captured(
    context: FindingContext, detection: Detection, description: str, steps: set[int] | None
) -> Scenario:
    """A graph replays fixed launches. Where steps differ in theirs, it may not be possible."""
    own = context.steps.join(detection.claim.rows, ["rank", "step"], "semi").filter(partial=False)
    repeats = (pl.len().over("rank", "launches") > 1).mean()
    do_vary = (
        own["step"].n_unique() >= MIN_STEPS and own.select(repeats).item() < limits.MAJORITY_SHARE
    )
    worst_case = use_graphs(steps, MIN_CAPTURED_SHARE)
    return Scenario(description, use_graphs(steps), worst_case=worst_case, is_ceiling=do_vary)


def _overlapped(context: FindingContext, detection: Detection) -> Scenario:
    """Waits for a batch that the finding left alone may be for want of requests, and stay."""
    waits = context.metrics.ledger.filter(cause_has("batch_wait"))["ns"].sum()
    are_left = float(waits) > detection.claim.ns
    batches = Change() if are_left else without_waits(Role.BATCH_WAIT)
    return Scenario("scheduling overlapped", remedies.NO_SYNCS + batches)


_BLOCKING_UPLOADS = FindingKind(
    "blocking_uploads",
    check="synchronisation",
    fixes=[
        "Upload from pinned, contiguous buffers with non_blocking=True, so that the host need "
        "not wait for queued work."
    ],
    remedy=remedies.no_syncs,
    support=Support.PATTERN,
)
_OUT_OF_GRAPHS = FindingKind(
    "out_of_graphs",
    check="graphs",
    fixes=["Capture graphs for the larger batches too, or cap the batch at the largest graph."],
    remedy=_graphs_in_its_steps,
    support=Support.PATTERN,
)
_EAGER_PREFILL = FindingKind(
    "eager_prefill",
    check="launches",
    fixes=["Give each prefill step more tokens, or run prefill from graphs too."],
    remedy=_graphs_in_its_steps,
)
_LAUNCH_BOUND = FindingKind("launch_bound", check="launches", remedy=_graphs)
_OVERLAP_OFF = FindingKind("overlap_off", check="synchronisation", remedy=_overlapped)
_BETWEEN_GRAPHS = FindingKind("between_graphs", check="launches")


def slow_code(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Find long gaps that one of the program's own functions fills, after a synchronise or not."""
    if not (claim := unclaimed.claim(cause_is("cpu.host_code"))):
        return
    gaps = gaps_behind(context, claim.rows)
    # No column of `launch_gaps` tells a Python frame from an operator or an annotation.
    is_python = pl.col("function").cast(pl.String).str.contains(".py(", literal=True)
    long = gaps.filter(is_python, pl.col("longest") >= limits.MIN_SLOW_FUNCTION_NS)
    for name, ns in totals_by(long, "function")[:1]:
        if ns > limits.MAJORITY_SHARE * float(gaps["ns"].sum()):
            kind = kind_of_cause("cpu.host_code")
            title = f"The GPU waits while the host runs {_text.quote_name(name, 90)}"
            evidence = [describe_gaps(context, claim), describe_drain(context, claim)]
            yield explain(context, kind, claim, title, evidence)


def blocking_uploads(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    is_after_upload = pl.col("pattern") == "blocking_upload"
    if claim := unclaimed.claim(cause_has("slowed_by_profiler"), is_after_upload):
        evidence = [
            "An upload from pageable memory waits for all queued work, and the GPU then waits "
            "for the host.",
            _describe_call_site(context, claim),
        ]
        title = "Uploads from pageable memory stall the host"
        yield explain(context, _BLOCKING_UPLOADS, claim, title, evidence, quote_code=False)


def synchronising_calls(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    run = context.run
    has_real_steps = run.steps_from == "markers" or run.is_serving
    usual_per_step = limits.MAX_SYNCS_PER_STEP if has_real_steps else 0
    frequent = (
        context.gaps.filter(cause="cpu.sync")
        .group_by("source")
        .agg(pl.sum("gaps"))
        .join(context.steps.group_by(source="rank").len("steps"), "source", "left")
        .filter(pl.col("gaps") > usual_per_step * pl.col("steps").fill_null(0))
    )
    # In a graphed or served run, the usual wait for each step's tokens belongs to a later finding.
    is_unusual = is_among(frequent, "source")
    if not run.is_serving:
        is_unusual |= ~pl.col("graphed")
    if claim := unclaimed.claim(cause_is("cpu.sync"), is_unusual):
        title = "Synchronising calls and blocking copies drain the GPU's queue"
        evidence = [_describe_call_site(context, claim), describe_gaps(context, claim)]
        yield explain(context, kind_of_cause("cpu.sync"), claim, title, evidence, quote_code=False)


def _describe_call_site(context: FindingContext, claim: Claim) -> str | None:
    columns = ["sync_operator", "sync_function"]
    gaps = gaps_behind(context, claim.rows).drop_nulls(columns)
    if not len(gaps):
        return None
    names, ns = totals_by(gaps.with_columns(site=pl.struct(columns)), "site")[0]
    site = ", called from ".join(map(_text.quote_name, dict.fromkeys(names.values())))
    return f"The costliest is {site} ({_text.percent(ns, float(gaps['ns'].sum()))})."


def out_of_graphs(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Find phases of which some steps run from graphs and others do not."""
    steps = steady(context.steps).filter(pl.col("phase").is_in(["decode", "train", "unknown"]))
    mixed = steps.filter(pl.col("graphed").n_unique().over("rank", "phase") > 1)
    if not len(mixed) or context.run.steps_from != "markers":
        return
    is_mixed = is_among(mixed.with_columns(source="rank"), "source", "phase")
    if claim := unclaimed.claim(_IS_EAGER_LAUNCH, is_mixed, ~pl.col("warm_up")):
        title = "Some steps fall out of CUDA graphs"
        yield explain(context, _OUT_OF_GRAPHS, claim, title, _describe_graph_limit(mixed))


def _describe_graph_limit(steps: pl.DataFrame) -> Iterator[str]:
    eager, graphed = steps.filter(graphed=False), steps.filter(graphed=True)
    slow, fast = (
        _text.duration(one.select(pl.median("duration_ns")).item()) for one in (eager, graphed)
    )
    yield (
        f"{_text.percent(len(eager), len(steps))} of the steps of the same kind launch their "
        f"kernels one by one. They take {slow}, against {fast} from graphs."
    )
    largest, smallest = ints(graphed, "batch_size").max(), ints(eager, "batch_size").min()
    if 0 < largest < smallest:
        yield f"Batches of up to {largest} run from graphs; those of {smallest} or more do not."


def eager_prefill(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    decode = context.steps.filter(phase="decode")
    if not len(decode) or not decode["graphed"].all():
        return
    if claim := unclaimed.claim(_IS_EAGER_LAUNCH, pl.col("phase").is_in(["prefill", "mixed"])):
        evidence = [
            "Decode runs from graphs, but steps with prefill are launched kernel by kernel.",
            describe_gaps(context, claim),
        ]
        title = "Steps with prefill are limited by how fast the host launches kernels"
        yield explain(context, _EAGER_PREFILL, claim, title, evidence)


def launch_bound(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    if claim := unclaimed.claim(_IS_EAGER_LAUNCH):
        kernels = context.metrics.kernels.filter(source=claim.ranks[0])
        mean_ns = float(kernels["ns"].sum()) / max(float(kernels["count"].sum()), 1)
        phase, phase_ns = totals_by(claim.rows, "phase")[0]
        is_one_phase = phase != "unknown" and phase_ns > _MIN_NAMED_PHASE_SHARE * claim.ns
        subject = f"{phase} steps" if is_one_phase else "they"
        evidence = [
            f"Kernels take {_text.duration(mean_ns)} on average, and {subject} are launched one by "
            "one, without graphs.",
            describe_gaps(context, claim),
        ]
        title = "The host launches kernels more slowly than the GPU runs them"
        yield explain(context, _LAUNCH_BOUND, claim, title, evidence)


def overlap_off(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    """Find jobs whose scheduler waits for each step, in an engine that can overlap the two."""
    run = context.run
    if not advise(run, _OVERLAP_OFF.id):
        return
    steps = steady(context.steps).filter(pl.col("phase").is_in(["decode", "mixed"]))
    by_rank = steps.group_by("job", "rank").agg(pl.mean("drained"))
    drained_shares = dict(by_rank.group_by("job").agg(pl.max("drained")).iter_rows())
    signs = set(run.table("signs").join(run.table("ranks"), "process")["job", "sign"].iter_rows())
    is_host_work = cause_has("generic_code", "prepares_step")
    is_batch_wait = cause_is("cpu.worker_broadcast", "cpu.slow_scheduler")
    for job in run.jobs:
        is_stated, drained = (job.job, "overlap_off") in signs, drained_shares.get(job.job, 0)
        is_explained = job.is_pipeline or (job.job, "overlap_on") in signs
        if not is_stated and (drained < limits.MIN_DRAINED_STEP_SHARE or is_explained):
            continue
        where = [pl.col("job") == job.job, pl.col("phase") != "prefill", ~pl.col("warm_up")]
        would_be_hidden = is_host_work | is_batch_wait
        rows = unclaimed.matching(would_be_hidden, *where)
        if len(rows) and Claim(rows).share(is_batch_wait) > limits.MAX_BATCH_WAIT_SHARE:
            would_be_hidden = is_host_work
        if claim := unclaimed.claim(would_be_hidden, *where):
            evidence = ["The scheduler runs its loop without overlap."] if is_stated else []
            if drained:
                evidence.append(
                    f"In {_text.percent(drained)} of decode steps the host waits for the GPU to "
                    "finish before it begins the next."
                )
            title = "Scheduling does not overlap the GPU's work"
            confidence: Confidence = "high" if is_stated else "medium"
            yield explain(context, _OVERLAP_OFF, claim, title, evidence, confidence)


def between_graphs(context: FindingContext, unclaimed: UnclaimedTime) -> Detections:
    if not (claim := unclaimed.claim(cause_has("generic_code"), pl.col("graphed"))):
        return
    # A stall on one rank among several is a fault of that rank, and no cost of using graphs.
    if len(context.run.ranks) >= limits.MIN_RANKS_FOR_ODD_ONE and len(claim.ranks) == 1:
        return
    steps = context.steps.filter("graphed").join(claim.rows, ["rank", "step"], "semi")
    counts = steps.group_by("phase").agg(pl.median("launches")).sort("launches", "phase")
    launches = [
        f"{count:,.0f} a {phase} step".replace("unknown ", "")
        for phase, count in counts.iter_rows()
    ]
    evidence = [describe_gaps(context, claim)]
    if launches:
        opening = "Most work runs from graphs, but the host still makes launches"
        evidence.insert(0, f"{opening}: {_text.listing(launches)}.")
    title = "Host work between graph launches leaves the GPU idle"
    yield explain(context, _BETWEEN_GRAPHS, claim, title, evidence)


DETECTORS = [slow_code, blocking_uploads, synchronising_calls, out_of_graphs]
FALLBACKS = [eager_prefill, launch_bound, overlap_off, between_graphs]
