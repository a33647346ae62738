"""Fills the common tables from the events of one process."""

from collections import Counter
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from tracelyzer import _tables
from tracelyzer._frames import (
    Coded,
    added,
    conform,
    constant,
    first_known,
    ints,
    is_in,
    kept,
    looked_up,
    ordered,
    positions,
    taken,
    without,
)
from tracelyzer._importers.kineto.events import COMMS_COLUMNS
from tracelyzer._importers.kineto.header import group_ranks, read_origin
from tracelyzer._importers.kineto.shapes import operator_costs
from tracelyzer._importers.kineto.signatures import Role
from tracelyzer._tables import Process

_LAYERS = {
    Role.ANNOTATION: "annotation",
    Role.OPERATOR: "operator",
    Role.COMMS_OPERATOR: "operator",
    Role.SHAPED_OPERATOR: "operator",
    Role.PYTHON: "python",
    Role.PROFILER: "profiler",
}
_OP_KINDS = {Role.KERNEL: "kernel", Role.COPY: "copy", Role.MEMSET: "memset"}
_ROUTES = {"PtoP": "peer", "Hto[DA]": "host_to_device", "[DA]toH": "device_to_host"}
_ELEMENT_BYTES = {
    **dict.fromkeys(["Byte", "Char", "Bool", "Float8_e4m3fn", "Float8_e5m2"], 1),
    **dict.fromkeys(["Half", "BFloat16", "Short"], 2),
    **dict.fromkeys(["Float", "Int"], 4),
    **dict.fromkeys(["Double", "Long"], 8),
}


def build_process(
    raw: dict[str, pl.DataFrame],
    signatures: pl.DataFrame,
    header: dict[str, Any],
    label: str,
    pid: int | None,
) -> Process:
    """`signatures` are those of `describe`. The large tables are taken out of `raw`."""
    recorded, waits = _recorded(raw), raw["stream_waits"]
    spans = _named(raw.pop("spans"), signatures["thread", "layer", "name"])
    described = signatures["name", "kind", "route", "pageable", "row_device", "row_stream"]
    gpu_ops = _with_comms(_named(raw.pop("gpu_ops"), described), raw["comms"])
    gpu_ops = _with_costs(gpu_ops, raw["shapes"], signatures)
    calls = _named(raw.pop("calls"), signatures["thread", "name"])
    origin = read_origin(header, label, pid, _stated_groups(gpu_ops))
    threads = signatures.select("thread", "row_stream").drop_nulls().unique()
    return Process(
        origin=replace(origin, thread_ids=dict(threads.iter_rows())),
        recorded=recorded,
        gpu_ops=_gpu_ops(gpu_ops),
        calls=ordered(conform(calls, _tables.CALLS), "start"),
        spans=conform(spans, _tables.SPANS),
        stream_waits=conform(
            added(waits, on_device=waits["device"]), _tables.STREAM_WAITS
        ).drop_nulls(),
        counters=_counters(raw["memory"]),
        dropped=Counter(),
    )


def describe(signatures: pl.DataFrame) -> pl.DataFrame:
    """What follows from a signature alone."""
    return signatures.select(_described())


@cache
def _described() -> list[pl.Expr]:
    role, name = pl.col("role"), pl.col("name")
    route = pl.coalesce(
        *(pl.when(name.str.contains(word)).then(pl.lit(route)) for word, route in _ROUTES.items()),
        pl.lit("on_device"),
    )
    place = pl.concat_str("pid", "tid", separator="/")
    columns = {
        "name": name.cast(pl.Categorical),
        "thread": pl.when(role != Role.PROFILER.value).then(place.rank("dense")),
        "layer": role.replace_strict(_LAYERS, default=None, return_dtype=_tables.LAYER),
        "kind": role.replace_strict(_OP_KINDS, default=None, return_dtype=_tables.OP_KIND),
        "route": pl.when(role == Role.COPY.value).then(route).cast(_tables.ROUTE),
        "pageable": name.str.contains("Pageable", literal=True),
        # On GPU rows, pid is the device and tid the stream, formerly written "stream 7".
        "row_device": pl.col("pid").str.extract(r"([0-9]+)$").cast(pl.Int64, strict=False),
        "row_stream": pl.col("tid").str.extract(r"([0-9]+)$").cast(pl.Int64, strict=False),
    }
    return [column.alias(key) for key, column in columns.items()]


def _named(table: pl.DataFrame, signatures: pl.DataFrame) -> pl.DataFrame:
    return without(table, "signature", "row").hstack(taken(signatures, ints(table, "signature")))


def _with_comms(gpu_ops: pl.DataFrame, operators: pl.DataFrame) -> pl.DataFrame:
    """Some builds leave a collective's arguments on its operator only."""
    if not len(operators):
        return gpu_ops
    stated = (
        operators.filter(pl.col("external_id") > 0)
        .select("external_id", *COMMS_COLUMNS)
        .unique("external_id", keep="first")
    )
    own = gpu_ops["external_id", *COMMS_COLUMNS]
    own = kept(own, np.isin(ints(own, "external_id"), ints(stated, "external_id")))
    lacking = [one for one in COMMS_COLUMNS if own[one].has_nulls() and stated[one].count()]
    if not lacking:
        return gpu_ops
    found = looked_up(gpu_ops, "external_id", stated["external_id", *lacking])
    return added(gpu_ops, **{one: first_known(gpu_ops[one], found[one]) for one in lacking})


def _with_costs(
    gpu_ops: pl.DataFrame, operators: pl.DataFrame, signatures: pl.DataFrame
) -> pl.DataFrame:
    """An operator's costs are shared among its kernels by their lengths."""
    if not operators["dims"].count():
        return gpu_ops
    costs = operator_costs(_named(operators, signatures[["name"]]))
    joined = gpu_ops.hstack(
        looked_up(gpu_ops, "external_id", costs.filter(pl.col("external_id") > 0))
    )
    if joined["flops"].null_count() == len(joined):
        return joined
    rows = (~np.isnan(joined["flops"].to_numpy())).nonzero()[0]
    length = ((ints(joined, "end") - ints(joined, "start")) * is_in(joined, "kind", "kernel"))[rows]
    _, operator = np.unique(ints(joined, "external_id")[rows], return_inverse=True)
    share, whole = np.full(len(joined), np.nan), np.bincount(operator, length)[operator]
    share[rows[whole > 0]] = length[whole > 0] / whole[whole > 0]
    shares = pl.Series(share, nan_to_null=True)
    return added(joined, **{name: joined[name] * shares for name in ("flops", "operand_bytes")})


def _stated_groups(gpu_ops: pl.DataFrame) -> dict[str, tuple[int, ...]]:
    if gpu_ops["group_ranks"].null_count() == len(gpu_ops):
        return {}
    stated = gpu_ops["group", "group_ranks", "group_size"].drop_nulls("group_ranks")
    return {
        listed if name is None else name: members
        for name, listed, size in stated.unique(maintain_order=True).iter_rows()
        if (members := group_ranks(listed, size))
    }


def _gpu_ops(gpu_ops: pl.DataFrame) -> pl.DataFrame:
    if gpu_ops["dtype"].count():
        types = Coded.of(gpu_ops["dtype"])
        widths = pl.Series([_ELEMENT_BYTES.get(one) for one in types.names], dtype=pl.Int64)
        stated = pl.max_horizontal("elements_in", "elements_out") * widths[positions(types.index)]
        gpu_ops = gpu_ops.with_columns(pl.coalesce("bytes", stated))
    if gpu_ops["device"].has_nulls() or gpu_ops["stream"].has_nulls():
        gpu_ops = gpu_ops.with_columns(
            device=pl.coalesce("device", "row_device", 0),
            stream=pl.coalesce("stream", "row_stream", 0),
        )
    gpu_ops = added(
        gpu_ops,
        group=first_known(gpu_ops["group"], gpu_ops["group_ranks"]),
        peer=first_known(gpu_ops["source"], gpu_ops["destination"]),
        bytes_per_rank=constant(False, pl.Boolean, len(gpu_ops)),
    )
    return ordered(conform(gpu_ops, _tables.GPU_OPS), "start", "correlation", "end", "stream")


def _counters(memory: pl.DataFrame) -> pl.DataFrame:
    if not len(memory):
        return conform(memory, _tables.COUNTERS)
    readings = memory.filter(pl.col("device") >= 0).unpivot(
        ["allocated_bytes", "reserved_bytes"], index=["start", "device"], variable_name="name"
    )
    return conform(readings.rename({"start": "time"}), _tables.COUNTERS).drop_nulls()


def _recorded(raw: dict[str, pl.DataFrame]) -> tuple[int, int]:
    """The profiler's own window, else the extent of the events."""
    stated = kept(raw["windows"], ints(raw["windows"], "end") > ints(raw["windows"], "start"))
    tables = [stated] if len(stated) else [raw["spans"], raw["calls"], raw["gpu_ops"]]
    starts, ends = ([ints(one, edge) for one in tables if len(one)] for edge in ("start", "end"))
    return int(min(map(np.min, starts))), int(max(map(np.max, ends)))
