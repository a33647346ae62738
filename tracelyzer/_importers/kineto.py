"""Reads a PyTorch profiler (Kineto) trace into the common tables."""

from collections import Counter
from dataclasses import replace
from typing import BinaryIO

import polars as pl

from tracelyzer import _tables
from tracelyzer._errors import NotATraceError, TraceError
from tracelyzer._importers.json_pieces import PIECE_BYTES, BadPiece, EventPieces
from tracelyzer._importers.kineto_events import COMMS_COLUMNS, Event, EventColumns, Role
from tracelyzer._importers.kineto_header import (
    base_time,
    decode_header,
    group_ranks,
    read_origin,
)
from tracelyzer._importers.kineto_shapes import operator_costs
from tracelyzer._importers.numbers import integer
from tracelyzer._intervals import NONE
from tracelyzer._tables import Process, conform, ints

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
_ZERO_IS_FAR_NS = 60 * 10**9


def read_kineto(stream: BinaryIO, label: str, piece_bytes: int = PIECE_BYTES) -> Process:
    pieces = EventPieces(stream, Event, piece_bytes)
    columns = EventColumns()
    for piece in pieces:
        if isinstance(piece, BadPiece):
            _refuse_piece(piece, is_bare_array=pieces.envelope.strip() == b"[", columns=columns)
        else:
            columns.add(piece)
    header = decode_header(pieces.envelope)
    dropped: Counter[str] = Counter()
    raw = _timed_tables(columns, base_time(header), dropped)
    if not any(len(raw[name]) for name in ("spans", "calls", "gpu_ops")):
        _refuse_empty(columns)
    dropped["in a form that is not read"] = int(columns.role_counts[Role.UNSUPPORTED])
    dropped["of unknown categories"] = int(columns.role_counts[Role.FOREIGN])

    signatures = _describe(columns.signatures())
    gpu_ops = _with_comms(_named(raw["gpu_ops"], signatures), raw["comms"])
    costs = operator_costs(_named(raw["shapes"], signatures))
    gpu_ops = _with_costs(gpu_ops, costs)
    calls = _named(raw["calls"], signatures)
    _refuse_merged(calls)
    origin = read_origin(header, label, _host_pid(signatures), _stated_groups(gpu_ops))
    threads = signatures.select("thread", "row_stream").drop_nulls().unique()
    return Process(
        origin=replace(origin, thread_ids=dict(threads.iter_rows())),
        recorded=_recorded(raw),
        gpu_ops=_gpu_ops(gpu_ops),
        calls=conform(calls, _tables.CALLS).sort("start"),
        spans=conform(
            _named(raw["spans"], signatures.select("thread", "layer", "name")), _tables.SPANS
        ),
        stream_waits=conform(
            raw["stream_waits"].with_columns(on_device="device"), _tables.STREAM_WAITS
        ).drop_nulls(),
        counters=_counters(raw["memory"]),
        dropped=+dropped,
    )


def _refuse_piece(piece: BadPiece, is_bare_array: bool, columns: EventColumns) -> None:
    if is_bare_array and not columns.role_counts.any() and b'"ph"' not in piece.text:
        raise NotATraceError("is not a list of trace events")
    raise TraceError(f"cannot read the events from byte {piece.offset:,} on: {piece.reason}")


def _refuse_empty(columns: EventColumns) -> None:
    if columns.role_counts[Role.UNSUPPORTED]:
        raise TraceError("its spans are begin and end pairs, which this version does not read")
    if columns.role_counts[Role.FOREIGN]:
        raise NotATraceError("is a trace from another tool: it has no PyTorch or GPU events")
    raise TraceError("nothing was recorded; check that the profiler was on while the work ran")


def _refuse_merged(calls: pl.DataFrame) -> None:
    """Correlation numbers repeat between processes, so a merged file would be misread."""
    owners = calls.select("pid", "correlation").drop_nulls().unique()
    if owners["correlation"].is_duplicated().any():
        raise TraceError("holds several processes merged into one file; give each rank's own file")


def _timed_tables(
    columns: EventColumns, base: int, dropped: Counter[str]
) -> dict[str, pl.DataFrame]:
    """The raw tables on the wall clock, without the events that have no time."""
    tables = {name: table.finish() for name, table in columns.tables.items()}
    # The profiler writes zero for a time that it lost, but a trace may also begin at zero.
    near_zero = pl.col("start").is_between(1, _ZERO_IS_FAR_NS).any()
    begins_at_zero = any(table.select(near_zero).item() for table in tables.values())
    timed = (pl.col("start") != NONE) & (pl.col("end" if begins_at_zero else "start") != 0)
    kept = {name: table.filter(timed) for name, table in tables.items()}
    dropped["without a time"] = sum(
        len(tables[name]) - len(kept[name]) for name in ("spans", "calls", "gpu_ops")
    )
    return {name: table.with_columns(pl.col("start", "end") + base) for name, table in kept.items()}


def _describe(signatures: pl.DataFrame) -> pl.DataFrame:
    """What follows from a signature alone."""
    role, name = pl.col("role"), pl.col("name")
    route = pl.coalesce(
        *(pl.when(name.str.contains(word)).then(pl.lit(route)) for word, route in _ROUTES.items()),
        pl.lit("on_device"),
    )
    return signatures.with_columns(
        name.cast(pl.Categorical),
        pl.col("pid").cast(pl.Categorical),
        thread=pl.when(role != Role.PROFILER.value).then(
            pl.concat_str("pid", "tid", separator="/").rank("dense")
        ),
        layer=role.replace_strict(_LAYERS, default=None, return_dtype=_tables.LAYER),
        kind=role.replace_strict(_OP_KINDS, default=None, return_dtype=_tables.OP_KIND),
        route=pl.when(role == Role.COPY.value).then(route).cast(_tables.ROUTE),
        pageable=name.str.contains("Pageable"),
        # On GPU rows, pid is the device and tid the stream, formerly written "stream 7".
        row_device=pl.col("pid").str.extract(r"(\d+)$").cast(pl.Int64, strict=False),
        row_stream=pl.col("tid").str.extract(r"(\d+)$").cast(pl.Int64, strict=False),
    ).drop("tid")


def _named(table: pl.DataFrame, signatures: pl.DataFrame) -> pl.DataFrame:
    return table.drop("signature").hstack(signatures[table["signature"]])


def _with_comms(gpu_ops: pl.DataFrame, operators: pl.DataFrame) -> pl.DataFrame:
    """Some builds leave a collective's arguments on its operator only."""
    stated = (
        operators.filter(pl.col("external_id") > 0)
        .select("external_id", *COMMS_COLUMNS)
        .unique("external_id", keep="first")
    )
    return gpu_ops.join(
        stated, "external_id", "left", suffix="_stated", maintain_order="left"
    ).with_columns(pl.coalesce(name, f"{name}_stated") for name in COMMS_COLUMNS)


def _with_costs(gpu_ops: pl.DataFrame, costs: pl.DataFrame) -> pl.DataFrame:
    """An operator's costs are shared among its kernels by their lengths."""
    length = (pl.col("end") - pl.col("start")) * (pl.col("kind") == "kernel")
    share = (length / length.sum().over("external_id")).fill_nan(None)
    joined = gpu_ops.join(costs.filter(pl.col("external_id") > 0), "external_id", "left")
    return joined.with_columns(pl.col("flops", "operand_bytes") * share)


def _stated_groups(gpu_ops: pl.DataFrame) -> dict[str, tuple[int, ...]]:
    stated = gpu_ops.select(_group_key(), "group_ranks", "group_size").unique(maintain_order=True)
    return {
        key: members
        for key, listed, size in stated.iter_rows()
        if (members := group_ranks(listed, size))
    }


def _group_key() -> pl.Expr:
    return pl.coalesce("group", "group_ranks")


def _gpu_ops(gpu_ops: pl.DataFrame) -> pl.DataFrame:
    element = pl.col("dtype").replace_strict(_ELEMENT_BYTES, default=None, return_dtype=pl.Int64)
    gpu_ops = gpu_ops.with_columns(
        device=pl.coalesce("device", "row_device", 0),
        stream=pl.coalesce("stream", "row_stream", 0),
        bytes=pl.coalesce("bytes", pl.max_horizontal("elements_in", "elements_out") * element),
        group=_group_key(),
        peer=pl.coalesce("source", "destination"),
        bytes_per_rank=False,
    )
    return conform(gpu_ops, _tables.GPU_OPS).sort("start", "correlation", "end", "stream")


def _counters(memory: pl.DataFrame) -> pl.DataFrame:
    readings = memory.filter(pl.col("device") >= 0).unpivot(
        ["allocated_bytes", "reserved_bytes"], index=["start", "device"], variable_name="name"
    )
    return conform(readings.rename({"start": "time"}), _tables.COUNTERS).drop_nulls()


def _host_pid(signatures: pl.DataFrame) -> int | None:
    on_host = [Role.CALL, Role.OPERATOR, Role.ANNOTATION, Role.PYTHON]
    pids = signatures.filter(pl.col("role").is_in([role.value for role in on_host]))["pid"]
    return integer(pids[0]) if len(pids) else None


def _recorded(raw: dict[str, pl.DataFrame]) -> tuple[int, int]:
    """The profiler's own window, else the extent of the events."""
    stated = raw["windows"].filter(pl.col("end") > pl.col("start"))
    tables = [stated] if len(stated) else [raw["spans"], raw["calls"], raw["gpu_ops"]]
    times = pl.concat(table.select("start", "end") for table in tables)
    return int(ints(times, "start").min()), int(ints(times, "end").max())
