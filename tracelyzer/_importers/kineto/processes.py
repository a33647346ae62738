"""Turns the raw tables of one process into the tables that every importer produces."""

from collections import Counter
from typing import Any, cast

import numpy as np
import polars as pl
from msgspec.structs import replace

from tracelyzer._importers.kineto.copies import describe_copies
from tracelyzer._importers.kineto.events import (
    COLLECTIVE_ARGUMENTS,
    OPERATOR_ARGUMENTS,
    WORK_TABLES,
    RawTables,
)
from tracelyzer._importers.kineto.header import read_origin
from tracelyzer._importers.kineto.signatures import Role
from tracelyzer._knowledge.element_sizes import ELEMENT_BYTES
from tracelyzer._model import imported
from tracelyzer._model.dataframes import conform, ints
from tracelyzer._model.imported import ImportedProcess

_LAYERS = {
    Role.ANNOTATION: "annotation",
    Role.OPERATOR: "operator",
    Role.COLLECTIVE_OPERATOR: "operator",
    Role.COMMUNICATION: "annotation",
    Role.PYTHON: "python",
    Role.PROFILER: "profiler",
}
_OP_KINDS = {Role.KERNEL: "kernel", Role.COPY: "copy", Role.MEMSET: "memset"}
_OF_GPU_OPS = ["name", "kind", "pid_number", "tid_number"]
_NO_STREAM = 2**32 - 1
_GROUP_KEY = pl.coalesce("group", pl.when(pl.col("group_ranks") != "[]").then("group_ranks"))
"""A group without a name is known by its list of ranks, unless that is empty."""


def describe_signatures(signatures: pl.DataFrame) -> pl.DataFrame:
    """Return, for each signature, the values that follow from it alone.

    `pid_number` and `tid_number` are the last digits of those ids. For GPU work they are the device
    and the stream, which older traces write as "stream 7".
    """
    role, name = pl.col("role"), pl.col("name")
    thread = pl.concat_str("pid", "tid", separator="/").rank("dense").cast(pl.Int32)
    last_number = pl.col("pid", "tid").str.extract(r"([0-9]+)$").cast(pl.Int64, strict=False)
    return signatures.select(
        name.cast(pl.Categorical),
        last_number.name.suffix("_number"),
        thread=pl.when(role != Role.PROFILER.value).then(thread),
        layer=_map_roles(_LAYERS, imported.LAYER),
        kind=_map_roles(_OP_KINDS, imported.OP_KIND),
        is_communication=role == Role.COMMUNICATION.value,
    )


def _map_roles(labels: dict[Role, str], dtype: pl.Enum) -> pl.Expr:
    return pl.lit(pl.Series([None, *map(labels.get, Role)], dtype=dtype)).gather(pl.col("role"))


def build_process(
    raw: RawTables, signatures: pl.DataFrame, header: dict[str, Any], label: str, pid: int | None
) -> ImportedProcess:
    """Return the process. Its large tables are removed from `raw`, so that they can be freed.

    `signatures` comes from `describe_signatures`.
    """
    recorded = _recorded_range(raw)
    gpu_ops = _with_signature(raw.pop("gpu_ops"), signatures.select(_OF_GPU_OPS))
    gpu_ops, remarks = describe_copies(gpu_ops)
    gpu_ops = _with_collective_arguments(gpu_ops, raw["collectives"])
    gpu_ops = _with_enclosing_collective(gpu_ops, raw, signatures)
    origin = read_origin(header, label, pid, _stated_groups(gpu_ops))
    gpu_ops = _final_columns(gpu_ops)
    _sort_in_place(gpu_ops, "start", "correlation", "end", "stream")
    spans = _with_operator_arguments(raw.pop("spans"), raw["operators"])
    spans = _with_signature(spans, signatures.select("thread", "layer", "name"))
    calls = _with_signature(raw.pop("calls"), signatures.select("thread", "name"))
    threads = signatures.select("thread", "tid_number").drop_nulls().unique(maintain_order=True)
    return ImportedProcess(
        origin=replace(origin, thread_ids=dict(threads.iter_rows())),
        recorded=recorded,
        gpu_ops=conform(gpu_ops, imported.GPU_OPS),
        calls=conform(calls.sort("start", maintain_order=True), imported.CALLS),
        spans=conform(spans, imported.SPANS),
        stream_waits=_stream_waits(raw["stream_waits"]),
        counters=_counters(raw["memory"]),
        allocations=_allocations(raw["memory"], signatures),
        dropped=Counter(),
        recordings=raw["windows"].filter(pl.col("end") > pl.col("start"))["start", "end"].rows(),
        remarks=remarks,
    )


def _stated_columns(table: pl.DataFrame) -> list[str]:
    """Return the columns that are not all null. Only those take memory, until they are copied."""
    return [column.name for column in table.get_columns() if column.null_count() < len(table)]


def _with_signature(table: pl.DataFrame, signatures: pl.DataFrame) -> pl.DataFrame:
    return table.drop("signature", "row").hstack(signatures[table["signature"]])


def _look_up(table: pl.DataFrame, key: str, facts: pl.DataFrame) -> pl.DataFrame:
    """Return the columns that a left join would add, without copying the table's own."""
    return table.select(key).join(facts, key, "left", maintain_order="left").drop(key)


def _with_operator_arguments(spans: pl.DataFrame, operators: pl.DataFrame) -> pl.DataFrame:
    if not len(operators):
        return spans
    operators = operators.with_columns(pl.when(pl.col("sequence") >= 0).then("sequence"))
    stated = [name for name in _stated_columns(operators) if name in OPERATOR_ARGUMENTS]
    return spans.with_columns(_look_up(spans, "row", operators.select("row", *stated)))


def _with_collective_arguments(gpu_ops: pl.DataFrame, operators: pl.DataFrame) -> pl.DataFrame:
    """Fill in a collective's arguments from its operator, where some builds leave them."""
    stated = [name for name in _stated_columns(operators) if name in COLLECTIVE_ARGUMENTS]
    if not stated:
        return gpu_ops
    operators = operators.filter(pl.col("external_id") > 0).unique("external_id", keep="first")
    found = _look_up(gpu_ops, "external_id", operators.select("external_id", *stated))
    return gpu_ops.with_columns(pl.coalesce(name, found[name]) for name in stated)


def _with_enclosing_collective(
    gpu_ops: pl.DataFrame, raw: RawTables, signatures: pl.DataFrame
) -> pl.DataFrame:
    """Name the collective of each kernel that was launched during the host's call to one."""
    if not signatures["is_communication"].any():
        return gpu_ops
    spans = raw["spans"].filter(signatures["is_communication"][raw["spans"]["signature"]])
    spans = _with_signature(spans, signatures.select("thread", "name")).sort("start")
    calls = _with_signature(raw["calls"], signatures.select("thread")).sort("start")
    within = (
        calls.join_asof(spans, on="start", by="thread", suffix="_of_span", check_sortedness=False)
        .filter(pl.col("end") <= pl.col("end_of_span"))
        .select("correlation", "name")
        .unique("correlation", keep="first")
    )
    name = pl.when(pl.col("kind") == "kernel").then(
        _look_up(gpu_ops, "correlation", within)["name"]
    )
    return gpu_ops.with_columns(pl.coalesce("collective", name))


def _stated_groups(gpu_ops: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the process groups that the collectives name, in the form of the header's list."""
    if not gpu_ops["group"].count() and not gpu_ops["group_ranks"].count():
        return []
    groups = gpu_ops.select(
        pg_name=_GROUP_KEY,
        pg_desc="group_description",
        pg_size="group_size",
        ranks="group_ranks",
    )
    return groups.drop_nulls("pg_name").unique(maintain_order=True).to_dicts()


def _final_columns(ops: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of GPU_OPS, but for those of which the trace says nothing."""
    stated = _stated_columns(ops)
    columns = {
        "device": pl.coalesce("device", "pid_number", 0),
        "stream": pl.coalesce("original_stream", "stream", "tid_number", 0),
        "correlation": pl.col("correlation"),
        "bytes_per_rank": pl.lit(False),
    }
    if "blocks_per_sm" in stated:  # the compiled reader takes only the first decimals
        hundredths = (100 * pl.col("blocks_per_sm") + 1e-9).floor()
        columns["blocks_per_sm"] = (hundredths / 100).cast(pl.Float32)
    if "dtype" in stated:
        width = pl.col("dtype").cast(pl.String).replace_strict(ELEMENT_BYTES, default=None)
        columns["bytes"] = pl.coalesce(
            "bytes", pl.max_horizontal("elements_in", "elements_out") * width
        )
    if "group_ranks" in stated:
        columns["group"] = _GROUP_KEY
    if "source" in stated or "destination" in stated:
        columns["peer"] = pl.coalesce("source", "destination")
    others = [name for name in imported.GPU_OPS if name in {"start", "end", *stated} - {*columns}]
    return ops.select(*others, **columns)


def _sort_in_place(table: pl.DataFrame, *keys: str) -> None:
    """Sort stably by integer keys, a column at a time, so that the table is never held twice."""
    order = pl.Series(np.lexsort([ints(table, key) for key in reversed(keys)]), dtype=pl.UInt32)
    for index, name in enumerate(table.columns):
        table.replace_column(index, table[name].gather(order))


def _stream_waits(waits: pl.DataFrame) -> pl.DataFrame:
    """Return the waits whose source is stated. Later stages infer the others from the timing."""
    if not len(waits):
        return conform(waits, imported.STREAM_WAITS)
    has_stream = pl.col("on_stream").is_between(0, _NO_STREAM, closed="left")
    waits = waits.filter(has_stream, pl.col("on_correlation") >= 0)
    return conform(waits.with_columns(on_device="device"), imported.STREAM_WAITS).drop_nulls()


def _counters(memory: pl.DataFrame) -> pl.DataFrame:
    if not len(memory):
        return conform(memory, imported.COUNTERS)
    readings = memory.filter(pl.col("device") >= 0).unpivot(
        ["allocated_bytes", "reserved_bytes"], index=["start", "device"], variable_name="name"
    )
    return conform(readings.rename({"start": "time"}), imported.COUNTERS).drop_nulls()


def _allocations(memory: pl.DataFrame, signatures: pl.DataFrame) -> pl.DataFrame:
    on_gpus = memory.filter(pl.col("device") >= 0, pl.col("bytes").is_not_null())
    events = _with_signature(on_gpus, signatures.select("thread")).rename({"start": "time"})
    return conform(events, imported.ALLOCATIONS)


def _recorded_range(raw: RawTables) -> tuple[int, int]:
    """Return the profiler's own window if the trace states it, and else the events' extent."""
    windows = raw["windows"].filter(pl.col("end") > pl.col("start"))
    tables = [windows] if len(windows) else [raw[name] for name in WORK_TABLES if len(raw[name])]
    start = min(cast(int, table["start"].min()) for table in tables)
    return start, max(cast(int, table["end"].max()) for table in tables)
