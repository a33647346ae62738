"""Names the host code that ran while time was lost."""

import polars as pl

from tracelyzer import _result
from tracelyzer._diagnosis.findings.claims import totals_by
from tracelyzer._diagnosis.findings.context import FindingContext
from tracelyzer._metrics.apportion import apportion
from tracelyzer._metrics.run_metrics import CODE_COLUMNS
from tracelyzer._text import trace_name


def gaps_behind(context: FindingContext, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the launch gaps behind some rows of the ledger, on the ranks where they arose."""
    return context.gaps.join(rows, ["source", "step", "cause", "pattern"], "semi")


def code_behind(context: FindingContext, rows: pl.DataFrame) -> pl.DataFrame:
    """Split some rows of the ledger by the code that ran.

    A wait takes the names in its source's gaps. What no worker's code explains is then split by
    the code of the API server or the scheduler.
    """
    exact = ["job", "source", "step", "cause", "pattern"]
    rows = rows.group_by(exact, maintain_order=True).agg(pl.sum("ns"))
    gaps = context.gaps.select(*exact, *CODE_COLUMNS, "ns")
    code = apportion(rows, gaps, CODE_COLUMNS, [exact, ["source", "cause"], ["job", "cause"]])
    is_unnamed, server_work = pl.col("function").is_null(), context.metrics.server_work
    if not code["function"].has_nulls() or not len(server_work):
        return code.sort(is_unnamed, maintain_order=True)
    unnamed = code.filter(is_unnamed).drop(CODE_COLUMNS)
    in_server = apportion(unnamed, server_work, CODE_COLUMNS, [["cause"]])
    return pl.concat([code.filter(~is_unnamed), in_server], how="diagonal")


def code_behind_cpu_loss(context: FindingContext) -> pl.DataFrame:
    lost, keys = context.metrics.ledger.filter(category="cpu"), ["source", "step", "cause"]
    return code_behind(context, apportion(lost, context.gaps, ["pattern"], [keys]))


def host_functions(code: pl.DataFrame, steps: pl.DataFrame) -> _result.HostFunctions:
    """Summarise the table that `code_behind_cpu_loss` returns, and each phase's part of it."""
    is_named = (pl.col("cause") != "cpu.untraced") & pl.col("function").is_not_null()
    named_ns = code.select(pl.col("ns").filter(is_named).sum()).item()
    in_steps = code.join(steps.select("step", "phase", source="rank"), ["source", "step"])
    return _result.HostFunctions(
        named_share=round(named_ns / max(float(code["ns"].sum()), 1), 4),
        functions=_top_functions(code),
        phases=[
            _result.PhaseFunctions(phase, round(ns), _top_functions(in_steps.filter(phase=phase)))
            for phase, ns in totals_by(in_steps, "phase")
        ],
    )


def _top_functions(code: pl.DataFrame) -> list[_result.Function]:
    top = totals_by(code, "function")[: _result.TOP_FUNCTIONS]
    return [_result.Function(trace_name(name), int(ns)) for name, ns in top]
