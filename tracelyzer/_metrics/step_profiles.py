"""The kernels and host code of like steps, kept so that a later run can be compared with them."""

from typing import Any

import numpy as np
import polars as pl

from tracelyzer import _result, _text
from tracelyzer._knowledge.kernel_names import OTHER, short_names
from tracelyzer._metrics.run_metrics import RunMetrics
from tracelyzer._model.step_buckets import LIKE, SAMPLE

_MAX_GROUPS = 64


def step_profiles(
    steps: pl.DataFrame, metrics: RunMetrics, functions: pl.DataFrame
) -> _result.StepProfiles | None:
    """Return the time of each kernel, family, operator and function in the costliest like steps.

    `steps` come from `comparable_steps`. `functions` have `source`, `step`, `name` and `ns`.
    """
    if not len(steps):
        return None
    groups = (
        steps.group_by(LIKE)
        .agg(ns=pl.col("duration_ns").sum(), steps=pl.struct("job", "step").n_unique())
        .sort(-pl.col("ns"), *LIKE)
        .head(_MAX_GROUPS)
        .with_row_index("group")
    )
    members = (
        steps.with_columns(ranks=pl.len().over(SAMPLE))
        .join(groups, LIKE, nulls_equal=True)
        .select("group", "job", "step", "ranks", source="rank")
    )
    kernels, work = metrics.step_kernels, metrics.work
    tables = {
        "kernel": kernels.with_columns(short_names(kernels["name"])),
        "function": functions,
        "family": work.by_step.rename({"rank": "source", "family": "name"}),
        "operator": work.step_operators.rename({"rank": "source", "operator": "name"}),
    }
    names: dict[str, list[str]] = {}
    spreads: dict[str, list[Any]] = {}
    for what, table in tables.items():
        names[what], spreads[f"{what}_times"] = _times_by_group(table, members, groups)
    by_code = work.by_code.sort("ns", maintain_order=True)
    family_of = dict(zip(short_names(by_code["name"]), by_code["family"], strict=True))
    return _result.StepProfiles(
        system_names=names["kernel"],
        code_names=names["function"],
        groups=[
            _result.StepGroup(**group, **{key: own[number] for key, own in spreads.items()})
            for number, group in enumerate(groups.select(*LIKE, "steps").iter_rows(named=True))
        ],
        family_names=names["family"],
        operator_names=names["operator"],
        kernel_families=[family_of.get(name, OTHER) for name in names["kernel"]],
    )


def _times_by_group(
    times: pl.DataFrame, members: pl.DataFrame, groups: pl.DataFrame
) -> tuple[list[str], list[_result.Spread]]:
    """Return the costliest names, and their time in a step of each group, averaged over ranks."""
    times = (
        times.select("source", "step", "name", "ns").drop_nulls().join(members, ["source", "step"])
    )
    times = times.with_columns(pl.col("name").cast(pl.Categorical))
    totals = (
        times.group_by("name")
        .agg(pl.sum("ns"))
        .sort(-pl.col("ns").round(), pl.col("name").cast(pl.String))
    )
    names = totals["name"].head(_result.PROFILED_NAMES).to_list()
    samples = (
        times.filter(pl.col("name").is_in(names))
        .group_by("group", "job", "step", pl.col("name").cast(pl.Enum(names)).to_physical())
        .agg((pl.col("ns").sum() / pl.col("ranks").first()).round())
        .sort("group", "job", "step", "name")
    )
    at, ns = (samples["group"].to_numpy(), samples["name"].to_numpy()), samples["ns"].to_numpy()
    sums, squares = np.zeros((2, len(groups), len(names)))
    np.add.at(sums, at, ns)
    np.add.at(squares, at, ns**2)
    count = groups["steps"].to_numpy()[:, None].astype(float)
    deviations = np.sqrt((squares - sums**2 / count).clip(0) / (count - 1).clip(1))
    rows = (np.rint(one).astype(np.int64).tolist() for one in (sums / count, deviations))
    return list(map(_text.trace_name, names)), list(map(_result.Spread, *rows))
