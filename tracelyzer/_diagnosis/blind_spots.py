"""Finds what the capture cannot show, and lowers the verdict's confidence where that matters."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tracelyzer import _text
from tracelyzer._diagnosis.advice import advise, how_to_capture
from tracelyzer._diagnosis.completeness import hidden_ns
from tracelyzer._diagnosis.evidence import Evidence
from tracelyzer._metrics.traffic import transfers_in_unsized_job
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
    yield from (one.warning for one in evidence.unseen_work)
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


def _doubtful_transfers(run: Run) -> Iterator[Notice]:
    if transfers_in_unsized_job(run):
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
