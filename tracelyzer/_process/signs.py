"""What the names in a trace tell about the program."""

import polars as pl

from tracelyzer._intervals import Ints
from tracelyzer._knowledge import ENGINES, HOST_SIGNS
from tracelyzer._privacy import USER_IN_PATH
from tracelyzer._tables import Process, ints


def find_engine(process: Process) -> str | None:
    seen = set(ENGINES.label(_names(process)).unique())
    return next((engine for engine in ENGINES.labels if engine in seen), None)


def find_signs(process: Process) -> dict[str, Ints]:
    """When each began. Only preemptions are counted, so of the others the first will do."""
    spans = pl.concat(
        table.select("start", sign=HOST_SIGNS.label(table["name"])).drop_nulls()
        for table in (process.spans, process.gpu_ops)
    )
    return {
        sign: ints(rows if sign == "preemption" else rows.head(1), "start")
        for (sign,), rows in spans.sort("start").partition_by("sign", as_dict=True).items()
    }


def find_users(process: Process) -> set[str]:
    return set(_names(process).cast(pl.String).str.extract(USER_IN_PATH).drop_nulls())


def _names(process: Process) -> pl.Series:
    return pl.concat([process.spans["name"].unique(), process.gpu_ops["name"].unique()])
