"""Finds what the capture cannot show, and lowers the verdict's confidence where that matters."""

from collections.abc import Iterable, Iterator

import polars as pl
from msgspec.structs import replace

from tracelyzer import _text
from tracelyzer._diagnosis.advice import advise, how_to_capture
from tracelyzer._diagnosis.completeness import hidden_ns
from tracelyzer._diagnosis.evidence import Evidence
from tracelyzer._knowledge.thresholds.verdict import HEALTHY_LOSS_SHARE
from tracelyzer._model.run import Run
from tracelyzer._result import Notice, Result, Verdict

_MAY_OVERTURN_ANY_VERDICT = {
    *("unreadable_traces", "no_collectives", "missing_phase", "checkpoint_left_out"),
    "short_capture",
}
_MAY_OVERTURN_INTERCONNECT = {"unknown_world_size", "fused_collectives", "inferred_collectives"}


def find_blind_spots(evidence: Evidence, verdict: Verdict) -> Iterator[Notice]:
    run = evidence.run
    yield from _unreadable_traces(run)
    yield from _unknown_kernels(evidence)
    yield from _whole_graphs(run)
    yield from _missing_phase(run)
    yield from _checkpoint_left_out(evidence)
    if verdict.bottleneck == "interconnect":
        yield from _doubtful_transfers(run)


def with_blind_spots(result: Result) -> Result:
    """Return the result without high confidence, if a blind spot could overturn its verdict."""
    verdict, codes = result.verdict, {one.code for one in result.warnings}
    is_in_doubt = codes & _MAY_OVERTURN_ANY_VERDICT or (
        verdict.bottleneck == "interconnect" and codes & _MAY_OVERTURN_INTERCONNECT
    )
    if is_in_doubt and verdict.confidence == "high":
        return replace(result, verdict=replace(verdict, confidence="medium"))
    return result


def _unreadable_traces(run: Run) -> Iterator[Notice]:
    if count := len(run.table("data_issues").filter(warning="unreadable_traces")):
        yield Notice(
            "unreadable_traces",
            f"{_text.count(count, 'trace')} could not be read. What was analysed may lack a rank, "
            "or be another run than the one you meant.",
        )


def _unknown_kernels(evidence: Evidence) -> Iterator[Notice]:
    def listing(names: Iterable[str]) -> str:
        return _text.listing([_text.quote_name(name, 70) for name in names], 4)

    run = evidence.run
    if len(inferred := run.table("data_issues").filter(kind="inferred_collective")["text"]):
        yield Notice(
            "inferred_collectives",
            f"No rule knows {listing(inferred)}. Ranks start these kernels apart and end them "
            "together, so they were inferred to be collectives. What counts as their transfer may "
            "include compute.",
        )
    if evidence.suspects:
        yield Notice(
            "suspected_collectives",
            f"{evidence.percent(evidence.suspected_ns)} of GPU time counts as work, but is in "
            f"{listing(evidence.suspects)}, which may be waiting for other ranks. "
            f"{advise(run, 'suspected_collectives')[0]}",
        )


def _whole_graphs(run: Run) -> Iterator[Notice]:
    if hidden := hidden_ns(run):
        yield Notice(
            "opaque_graphs",
            f"Graphs were recorded whole. Their {_text.duration(hidden)} counts as work, but may "
            f"hide collectives and slow GPUs. {how_to_capture(run, 'graph_nodes')}",
        )


def _missing_phase(run: Run) -> Iterator[Notice]:
    """Only the server's metrics can show that it runs a phase that the capture lacks."""
    latency = run.serving and run.serving.latency()
    captured = set(run.table("steps")["phase"])
    if not latency or run.selection.description or captured & {"mixed", "unknown"}:
        return
    rates = {"prefill": latency.prefill_tokens_per_s, "decode": latency.decode_tokens_per_s}
    for phase, tokens_per_s in rates.items():
        if tokens_per_s and captured and phase not in captured:
            yield Notice(
                "missing_phase",
                f"The server's metrics show {phase} work, but the capture holds no {phase} step, "
                "so the verdict says nothing about those. Capture for longer.",
            )


def _checkpoint_left_out(evidence: Evidence) -> Iterator[Notice]:
    """Start-up happens once, but a checkpoint that falls in it or after the last step recurs."""
    run, start, end = evidence.run, pl.col("start_ns"), pl.col("end_ns")
    edges = run.table("edges").filter(treatment="set_apart")
    # A long edge on one GPU holds up the whole job, so the longest stands for all of them.
    for rank, first, last in edges.top_k(2, by=end - start)["rank", "start_ns", "end_ns"].rows():
        rows = run.read("ledger", run.rank[rank], (first, last), ["start_ns", "end_ns", "cause"])
        length = end.clip(first, last) - start.clip(first, last)
        ns = rows.filter(cause="cpu.checkpoint").select(length.sum()).item()
        if ns * len(run.ranks) >= HEALTHY_LOSS_SHARE * evidence.basis_ns > 0:
            yield Notice(
                "checkpoint_left_out",
                f"Saving a checkpoint or a log took {_text.duration(ns)} outside the steady steps, "
                "and is left out. Add that to the steps between two saves, or capture across one.",
            )
            return


def _doubtful_transfers(run: Run) -> Iterator[Notice]:
    unsized = [job.job for job in run.jobs if not job.world_size and not job.has_absent_ranks]
    transfers = run.table("collectives")["job", "exposed_transfer_ns"]
    if transfers.filter(pl.col("job").is_in(unsized))["exposed_transfer_ns"].sum():
        yield Notice(
            "unknown_world_size",
            "The traces do not say how many ranks the job has. If it had more, add their traces: "
            "waiting for an absent rank looks like a slow link.",
        )
    if "fused_all_reduce" in run.table("signs")["sign"]:
        yield Notice(
            "fused_collectives",
            "The all-reduce is fused with a norm, whose time cannot be told from the transfer. The "
            "interconnect's share is therefore an upper bound.",
        )
