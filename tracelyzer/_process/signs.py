"""What the names in a trace tell about the program."""

import polars as pl

from tracelyzer._homes import USER_IN_PATH
from tracelyzer._intervals import NONE, Ints
from tracelyzer._knowledge import ENGINES, HOST_SIGNS
from tracelyzer._process.store import Blocks
from tracelyzer._tables import ints


def find_engine(names: pl.Series) -> str | None:
    seen = set(ENGINES.label(names).unique())
    return next((engine for engine in ENGINES.labels if engine in seen), None)


def find_signs(spans: Blocks, ops: pl.DataFrame) -> dict[str, Ints]:
    """When each began. Only preemptions are counted, so of the others the first will do."""

    def telling(table: pl.DataFrame) -> pl.DataFrame:
        rows = table["start", "name"].filter(HOST_SIGNS.numbers(table["name"]) != NONE)
        return rows.select("start", sign=HOST_SIGNS.label(rows["name"]))

    found = pl.concat([spans.reduced(telling), telling(ops)])
    return {
        sign: ints(rows if sign == "preemption" else rows.head(1), "start").copy()
        for (sign,), rows in found.sort("start").partition_by("sign", as_dict=True).items()
    }


def find_users(names: pl.Series) -> set[str]:
    return set(names.cast(pl.String).str.extract(USER_IN_PATH).drop_nulls())
