"""Gives one name to the annotations that differ only in a counter."""

import polars as pl

from tracelyzer._knowledge.thresholds.work import MAX_NUMBERED_LABELS

_FINAL_NUMBER = r"\d+(\D*)$"


def common_names(labels: pl.Series) -> dict[str, str]:
    """Map each label that counts something, such as "layer 7", to its common name, "layer N"."""
    distinct = labels.drop_nulls().unique().cast(pl.String).to_frame("label")
    named = distinct.with_columns(common=pl.col("label").str.replace(_FINAL_NUMBER, "N$1"))
    return dict(named.filter(pl.len().over("common") > MAX_NUMBERED_LABELS).iter_rows())
