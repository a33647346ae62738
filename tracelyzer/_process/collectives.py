"""One worker's collectives, on the GPU and on the host, as one table."""

import polars as pl

from tracelyzer._knowledge import COLLECTIVE_OPERATIONS, HOST_COLLECTIVES

POINT_TO_POINT = ["send", "receive", "send_receive"]
DIRECTED = [*POINT_TO_POINT, "broadcast", "reduce", "gather", "scatter"]
"""Operations that not all ranks leave together."""


def host_collectives(spans: pl.DataFrame) -> pl.DataFrame:
    annotations = spans.filter(pl.col("layer").is_in(["annotation", "operator"]))
    found = annotations.filter(HOST_COLLECTIVES.label(annotations["name"]).is_not_null())
    return found.select("start", "end", "name").sort("start", "end")


def collective_table(on_host: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """The host's collectives and then the GPU's, in the order in which tracks number them."""
    on_gpu = ops.filter(pl.col("class") == "collective").select(
        "start", "end", "name", "collective", "group", "peer", "bytes", on_host=False
    )
    table = pl.concat([on_host.with_columns(on_host=True), on_gpu], how="diagonal")
    operation = pl.coalesce(
        COLLECTIVE_OPERATIONS.label(table["collective"]),
        COLLECTIVE_OPERATIONS.label(table["name"]),
    )
    # The bare function name is the same on every rank, whatever its template arguments.
    family = (
        pl.col("name")
        .cast(pl.String)
        .str.replace_all(r"^void |\(anonymous namespace\)::", "")
        .str.replace(r"(?s)[<(].*", "")
        .str.replace(r":(send|recv\w*)$", ":send/recv")
    )
    return table.with_columns(
        operation=operation.cast(pl.String).fill_null("unknown").cast(pl.Categorical),
        family=family.cast(pl.Categorical),
    ).drop("collective")
