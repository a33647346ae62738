"""Finds work that the deployment is known to do, but that the analysed steps do not hold."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from tracelyzer import _text
from tracelyzer._knowledge.thresholds.verdict import HEALTHY_LOSS_SHARE
from tracelyzer._model.run import Run
from tracelyzer._result import Notice


class UnseenWork(NamedTuple):
    clause: str
    """This completes a summary's sentence that begins with "But"."""
    advice: str
    warning: Notice


def find_unseen_work(run: Run, basis_ns: int) -> list[UnseenWork]:
    """A user who selects part of the run asks about that part alone, so nothing is then unseen."""
    if run.selection.description:
        return []
    return [*_missing_phase(run), *_checkpoint_left_out(run, basis_ns)]


def _missing_phase(run: Run) -> Iterator[UnseenWork]:
    """Only the server's metrics can show that it runs a phase that the capture lacks."""
    latency = run.serving and run.serving.latency()
    captured = set(run.table("steps")["phase"])
    if not latency or len(captured) != 1 or captured & {"mixed", "unknown"}:
        return
    (seen,) = captured
    rates = {"prefill": latency.prefill_tokens_per_s, "decode": latency.decode_tokens_per_s}
    for phase, tokens_per_s in rates.items():
        if tokens_per_s and phase != seen:
            yield UnseenWork(
                f"the server also runs {phase} steps, which the capture lacks",
                f"Capture for longer, or judge {seen} steps alone with --phase {seen}.",
                Notice(
                    "missing_phase",
                    f"The server's metrics show {tokens_per_s:,g} {phase} tokens a second, but no "
                    f"{phase} step was captured. All figures are of {seen} steps.",
                ),
            )


def _checkpoint_left_out(run: Run, basis_ns: int) -> Iterator[UnseenWork]:
    """Start-up happens once, but a checkpoint that falls in it or after the last step recurs."""
    start, end = pl.col("start_ns"), pl.col("end_ns")
    edges = run.table("edges").filter(treatment="set_apart")
    # A long edge on one GPU holds up the whole job, so the longest stands for all of them.
    for rank, first, last in edges.top_k(2, by=end - start)["rank", "start_ns", "end_ns"].rows():
        rows = run.read("ledger", run.rank[rank], (first, last), ["start_ns", "end_ns", "cause"])
        length = end.clip(first, last) - start.clip(first, last)
        ns = rows.filter(cause="cpu.checkpoint").select(length.sum()).item()
        if ns * len(run.ranks) >= HEALTHY_LOSS_SHARE * basis_ns > 0:
            yield UnseenWork(
                "a checkpoint was saved outside the steady steps, and the trace does not show how "
                "often that happens",
                "Capture from one checkpoint to the next, or judge the steps alone with --steps.",
                Notice(
                    "checkpoint_left_out",
                    f"Saving a checkpoint or a log took {_text.duration(ns)}, which no figure "
                    "includes. Add that to the time of the steps between two saves.",
                ),
            )
            return
