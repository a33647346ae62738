"""Describes the tables from their schema. `python -m tests.manual` writes that into the manual."""

import inspect
from pathlib import Path
from types import NoneType
from typing import get_args

import polars as pl

from tracelyzer._model.schema import TABLES
from tracelyzer._model.schema.declaration import CAUSE

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "tables.md"
_TYPE_NAMES = {pl.Int64: "integer", pl.Float64: "float", pl.Boolean: "boolean"}


def type_name(dtype):
    if isinstance(dtype, pl.List):
        return f"list of {type_name(dtype.inner)}"
    if dtype == CAUSE:
        return "[cause](findings.md#causes)"
    if isinstance(dtype, pl.Enum):
        return ", ".join(f"`{value}`" for value in dict.fromkeys(dtype.categories))
    return _TYPE_NAMES.get(dtype.base_type(), "text")


def tables():
    lines = ["", "| Table | A row is |", "|---|---|"]
    lines += [f"| [`{n}`](#{n}) | {row.__doc__.splitlines()[0]} |" for n, row in TABLES.items()]
    for name, row in TABLES.items():
        lines += ["", f"### {name}", "", inspect.cleandoc(row.__doc__), ""]
        lines += ["| Column | Type | Meaning |", "|---|---|---|"]
        for column, description in row.descriptions().items():
            is_optional = NoneType in get_args(get_args(row.__annotations__[column])[0])
            kind = type_name(row.schema()[column]) + " or null" * is_optional
            lines.append(f"| `{column}` | {kind} | {description} |")
    return "\n".join(lines) + "\n"
