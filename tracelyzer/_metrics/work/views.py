"""Lists useful work by family, kernel, operator and code. Each list sums to the same time."""

from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import asdict, replace

from tracelyzer._knowledge.gpus import GpuModel
from tracelyzer._knowledge.kernel_names import OTHER, short_names
from tracelyzer._metrics.work.layers import find_layers
from tracelyzer._metrics.work.roofline import HAS_RATE, common_model, operator_rooflines
from tracelyzer._metrics.work.sums import IS_WORK
from tracelyzer._model.arrays import round_to_totals
from tracelyzer._model.names import short_frames
from tracelyzer._model.run import Run
from tracelyzer._options import PHASES
from tracelyzer._result import work as records
from tracelyzer._text import trace_name

_MAX_OPERATORS, _MAX_NAMES = 100, 30
_NS = pl.col("ns")


def work_record(run: Run, by_code: pl.DataFrame, steps: pl.DataFrame) -> records.Work | None:
    """`by_code` is that of the run's `WorkSums`, and `steps` are its selected ones."""
    if not round(by_code.filter(IS_WORK)["ns"].sum()):
        return None
    model, sources = common_model(run), short_frames(by_code["source"])
    by_code = by_code.with_columns(sources, kernel=short_names(by_code["name"]))
    whole, phases = _breakdown(by_code, model), []
    for phase in PHASES:
        if round((own := by_code.filter(phase=phase)).filter(IS_WORK)["ns"].sum()):
            breakdown = whole if len(own) == len(by_code) else _breakdown(own, model)
            breakdown = replace(breakdown, layers=find_layers(run, steps.filter(phase=phase)))
            phases.append(records.PhaseWork(**asdict(breakdown), phase=phase))
    layered = max(
        (one for one in phases if one.layers), key=lambda one: one.total_ns, default=whole
    )
    precisions = by_code["precision"].drop_nulls().unique().sort()
    return records.Work(
        **asdict(replace(whole, layers=layered.layers)),
        peak_gb_per_s=model.memory,
        peak_tflops={one: peak for one in precisions if (peak := model.peak_tflops(one))},
        phases=phases,
    )


def _breakdown(sums: pl.DataFrame, model: GpuModel) -> records.Breakdown:
    work = sums.filter(IS_WORK)
    total_ns, rooflines = round(work["ns"].sum()), operator_rooflines(work, model)
    families = work.group_by(name="family", maintain_order=True).agg(_NS.sum())
    kernels = work.group_by("kernel", "family", maintain_order=True).agg(
        _NS.sum(), pl.sum("count"), variants=pl.col("name").n_unique()
    )
    return records.Breakdown(
        total_ns=total_ns,
        families=[
            records.FamilyTime(row["name"], row["total_ns"])
            for row in _largest(families, total_ns, len(families))
        ],
        kernels=[
            records.KernelTime(
                row["name"], row["family"] or OTHER, row["variants"], row["count"], row["total_ns"]
            )
            for row in _largest(kernels.rename({"kernel": "name"}), total_ns, _MAX_NAMES)
        ],
        operators=list(
            map(
                _operator,
                _largest(rooflines.rename({"operator": "name"}), total_ns, _MAX_OPERATORS),
            )
        ),
        modules=_by_code(sums, "module", "(no module)", total_ns),
        source_lines=_by_code(sums, "source", "(no source line)", total_ns),
        annotations=_by_code(sums, "annotation", "(no annotation)", total_ns),
        modelled_share=round(float(rooflines.filter(HAS_RATE)["ns"].sum()) / total_ns, 4),
        layers=None,
    )


def _largest(table: pl.DataFrame, total_ns: int, max_rows: int) -> list[dict[str, Any]]:
    """Return the costliest rows, and one for the rest. Their `total_ns` sum to the given one."""
    weight = _NS + pl.col("collective_ns") if "collective_ns" in table.columns else _NS
    table = table.cast({"name": pl.String}).sort(-weight.round(), "name", maintain_order=True)
    if len(rest := table[max_rows:]):
        summed = rest.select(
            pl.col("^(ns|count|variants|collective_ns)$").sum(), name=pl.lit(records.OTHERS)
        )
        table = pl.concat([table[:max_rows], summed], how="diagonal_relaxed")
    rounded = round_to_totals(table["ns"].to_numpy()[None] + 0.5, np.array([total_ns]))
    return table.with_columns(total_ns=rounded[0]).to_dicts()


def _operator(row: dict[str, Any]) -> records.Operator:
    calls, floor_ns = row["calls"], row["floor_ns"]
    operator = records.Operator(
        name=trace_name(row["name"]),
        shapes=row["shapes"],
        types=row["types"],
        family=row["family"] if calls else OTHER,
        count=max(round(calls), 1) if calls else row["count"],
        total_ns=row["total_ns"],
    )
    if not row["is_modelled"]:
        return operator
    has_floor = floor_ns is not None
    return replace(
        operator,
        flops=round(row["flops"] / calls) or None,
        bytes=round(row["bytes"] / calls),
        precision=row["precision"],
        tflops=row["tflops"] and round(row["tflops"], 4),
        gb_per_s=row["gb_per_s"] and round(row["gb_per_s"], 2),
        bound=row["bound"],
        peak_share=round(floor_ns / row["kernel_ns"], 4) if has_floor else None,
        above_floor_ns=round(row["kernel_ns"] - floor_ns) if has_floor else None,
        exceeds_peak=row["exceeds_peak"],
    )


def _by_code(sums: pl.DataFrame, column: str, none: str, total_ns: int) -> list[records.CodeTime]:
    """Return no rows at all if the trace names no such code."""
    if not sums[column].count():
        return []
    name = pl.col(column).cast(pl.String).fill_null(none)
    table = sums.group_by(name=name, maintain_order=True).agg(
        _NS.filter(IS_WORK).sum(), collective_ns=_NS.filter(~IS_WORK).sum()
    )
    return [
        records.CodeTime(trace_name(row["name"]), row["total_ns"], round(row["collective_ns"]))
        for row in _largest(table, total_ns, _MAX_NAMES)
    ]
