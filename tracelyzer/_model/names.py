"""Rewrites long columns of names, as when the paths of Python frames are shortened."""

import polars as pl

from tracelyzer._model.dataframes import DistinctNames
from tracelyzer._text.homes import PERSONAL_FOLDER


def short_frame(name: pl.Expr) -> pl.Expr:
    """Cut a Python frame's path to its last two parts, neither of them a user's name."""
    return (
        name.cast(pl.String)
        .str.replace(rf"^.*{PERSONAL_FOLDER}[^/\\]+[/\\](.+\([0-9]+\): )", "$1")
        .str.replace(r"^.*[/\\]([^/\\]+[/\\][^/\\]+\.py\()", "$1")
    )


def short_frames(names: pl.Series) -> pl.Series:
    """Apply `short_frame` to a long column."""
    return renamed(names, short_frame(pl.col("name"))) if names.count() else names


def renamed(names: pl.Series, new_name: pl.Expr) -> pl.Series:
    """Apply an expression on `name` to a long column, evaluating each distinct name only once."""
    distinct = DistinctNames.of(names)
    table = distinct.names.cast(pl.String).to_frame("name")
    return table.select(new_name.cast(pl.Categorical).alias(names.name)).to_series()[distinct.index]
