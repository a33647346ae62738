"""One worker's collectives, on the GPU and on the host, as one table."""

import polars as pl

from tracelyzer._intervals import NONE
from tracelyzer._knowledge import COLLECTIVE_OPERATIONS, HOST_COLLECTIVES
from tracelyzer._tables import looked_up

SHARDING = ["all_reduce", "all_gather", "reduce_scatter"]
POINT_TO_POINT = ["send", "receive", "send_receive"]
DIRECTED = [*POINT_TO_POINT, "broadcast", "reduce", "gather", "scatter"]
"""Operations that not all ranks leave together."""
MAY_SYNCHRONISE = (pl.col("class") == "collective") | (pl.col("kind") == "graph")
"""A graph that was recorded whole may hold collectives, and then ends on all its ranks together."""


def host_collectives(spans: pl.DataFrame) -> pl.DataFrame:
    found = spans.filter(HOST_COLLECTIVES.numbers(spans["name"]) != NONE)
    return found.filter(pl.col("layer").is_in(["annotation", "operator"]))["start", "end", "name"]


def collective_table(on_host: pl.DataFrame, ops: pl.DataFrame) -> pl.DataFrame:
    """The host's collectives and then the GPU's, in the order in which tracks number them."""
    kept = ["start", "end", "name", "collective", "group", "peer", "bytes", "bytes_per_rank"]
    shared = ops[[*kept, "class", "kind"]].filter(MAY_SYNCHRONISE)
    on_gpu = shared.select(*kept, on_host=False, opaque=pl.col("kind") == "graph")
    table = pl.concat([on_host.with_columns(on_host=True, opaque=False), on_gpu], how="diagonal")
    operation = pl.coalesce(
        COLLECTIVE_OPERATIONS.label(table["collective"]).cast(pl.String),
        COLLECTIVE_OPERATIONS.label(table["name"]).cast(pl.String),
        pl.when("opaque").then(pl.lit("graph")).otherwise(pl.lit("unknown")),
    )
    # The bare function name is the same on every rank, whatever its template arguments.
    family = (
        pl.col("name")
        .cast(pl.String)
        .str.replace_all(r"^void |\(anonymous namespace\)::", "")
        .str.replace(r"(?s)[<(].*", "")
        .str.replace(r":(send|recv\w*)$", ":send/recv")
    )
    families = table.select(pl.col("name").unique()).with_columns(
        family=family.cast(pl.Categorical)
    )
    table = table.with_columns(operation=operation.cast(pl.Categorical)).drop("collective")
    return table.hstack(looked_up(table, "name", families))
