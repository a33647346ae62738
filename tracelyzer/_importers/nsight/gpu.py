"""Reads kernels, copies, memsets and whole graphs, and the waits between streams."""

import re

import polars as pl

from tracelyzer._errors import UnsupportedTraceError
from tracelyzer._importers.nsight.database import CUPTI, Export
from tracelyzer._model import imported

_COMMON_COLUMNS = "process start end deviceId contextId streamId correlationId"
_COLUMN_NAMES = {"deviceId": "device", "streamId": "stream", "correlationId": "correlation"}
_BLOCKS = "gridX*gridY*gridZ"
_DEVICE_COPY, _PEER_COPY = 8, 10
_COPY_KINDS = {
    1: ("HtoD", "host_to_device"),
    2: ("DtoH", "device_to_host"),
    3: ("HtoA", "host_to_device"),
    4: ("AtoH", "device_to_host"),
    5: ("AtoA", "on_device"),
    6: ("AtoD", "on_device"),
    7: ("DtoA", "on_device"),
    _DEVICE_COPY: ("DtoD", "on_device"),
    9: ("HtoH", "on_device"),
    _PEER_COPY: ("PtoP", "peer"),
    11: ("Unified HtoD", "page_migration"),
    12: ("Unified DtoH", "page_migration"),
    13: ("Unified DtoD", "page_migration"),
}
_PAGEABLE = 0
_MEMORY_KINDS = {_PAGEABLE: "Pageable", 1: "Pinned", 2: "Device", 3: "Array", 4: "Managed"}
_MEMORY_KINDS |= {5: "Device", 6: "Managed"}
_STREAM_WAITS_ON_EVENT = 2


def read_gpu_ops(export: Export) -> pl.DataFrame:
    """Return all GPU work, with `process` and `contextId` but no columns of collectives."""

    def read_unnamed(table: str, extra: str, kind: str, name: str) -> pl.DataFrame:
        return export.read(CUPTI + table, f"{_COMMON_COLUMNS} {extra}").with_columns(
            kind=pl.lit(kind, imported.OP_KIND), name=pl.lit(name, pl.Categorical)
        )

    parts = [
        _read_kernels(export),
        _read_copies(export),
        read_unnamed("MEMSET", "bytes", "memset", "Memset"),
        read_unnamed("GRAPH_TRACE", "", "graph", "CUDA graph"),
    ]
    ops = pl.concat(parts, how="diagonal").rename(_COLUMN_NAMES)
    return ops.with_columns(pl.col("device", "stream").fill_null(0))


def refuse_other_work(export: Export) -> None:
    """Raise an error if the GPU ran work that is not CUDA's, such as Vulkan's or a codec's."""
    for table in sorted(export.tables):
        if re.fullmatch(r"\w+_WORKLOAD", table) and len(export.read(table, "start")):
            raise UnsupportedTraceError(
                f"holds graphics or video work ({table}), which is not read, and no CUDA work; "
                "capture a CUDA program with nsys profile --trace=cuda,nvtx,osrt"
            )


def _read_kernels(export: Export) -> pl.DataFrame:
    # The short name can be just "kernel".
    table = CUPTI + "KERNEL"
    name = "demangledName" if "demangledName" in export.columns(table) else "shortName"
    kernels = export.resolve_names(export.read(table, f"{_COMMON_COLUMNS} {name} {_BLOCKS}"), name)
    # A process numbers its GPUs in its own way, so their SMs are known only if all have as many.
    sm_counts = export.read("TARGET_INFO_GPU", "smCount")["smCount"].unique()
    sm_count = sm_counts.item() if len(sm_counts) == 1 else None
    return kernels.with_columns(
        kind=pl.lit("kernel", imported.OP_KIND),
        blocks_per_sm=(pl.col(_BLOCKS) / (sm_count or None)).cast(pl.Float32),
    ).drop(_BLOCKS)


def _read_copies(export: Export) -> pl.DataFrame:
    kinds = ["copyKind", "srcKind", "dstKind"]
    copies = export.read(
        CUPTI + "MEMCPY", f"{_COMMON_COLUMNS} bytes srcDeviceId dstDeviceId {' '.join(kinds)}"
    ).rename({"srcDeviceId": "from_device", "dstDeviceId": "to_device"})
    crosses = (pl.col("copyKind") == _DEVICE_COPY) & (pl.col("from_device") != pl.col("to_device"))
    copies = copies.with_columns(copyKind=pl.when(crosses).then(_PEER_COPY).otherwise("copyKind"))
    descriptions = pl.DataFrame(
        [(*one, *_describe_copy(*one)) for one in copies.select(kinds).unique().iter_rows()],
        dict.fromkeys(kinds, pl.Int64) | {"name": pl.String, "route": pl.String},
        orient="row",
    ).with_columns(
        pl.col("name").cast(pl.Categorical),
        pl.col("route").cast(imported.ROUTE),
        kind=pl.lit("copy", imported.OP_KIND),
        pageable=pl.col("name").str.contains(_MEMORY_KINDS[_PAGEABLE]),
    )
    return copies.join(descriptions, kinds, "left", nulls_equal=True).drop(kinds)


def _describe_copy(kind: int, source: int, target: int) -> tuple[str, str]:
    """Return the name that PyTorch's profiler gives the same copy, and its route."""
    direction, route = _COPY_KINDS.get(kind, ("of unknown kind", "on_device"))
    ends = " -> ".join(_MEMORY_KINDS.get(end, "Unknown") for end in (source, target))
    return f"Memcpy {direction} ({ends})", route


def read_stream_waits(export: Export, ops: pl.DataFrame) -> pl.DataFrame:
    """Return the waits between streams. Each waits for the latest earlier record of its event."""
    columns = "process contextId streamId correlationId eventId eventSyncId"
    waits = export.read(CUPTI + "SYNCHRONIZATION", f"{columns} syncType deprecatedSyncType")
    # An older report, exported again, has the type in the other column.
    kind = pl.coalesce(pl.col("syncType").replace(0, None), "deprecatedSyncType")
    # The rows' own deviceId is 0 whatever the GPU, so it is taken from the context's work.
    devices = ops.select("process", "contextId", "device").unique(["process", "contextId"])

    def with_device(table: pl.DataFrame) -> pl.DataFrame:
        table = table.drop_nulls(["correlationId", "eventId"])
        return table.join(devices, ["process", "contextId"]).sort("correlationId")

    same_record = pl.col("eventSyncId") == pl.col("eventSyncId_on")
    return (
        with_device(waits.filter(kind == _STREAM_WAITS_ON_EVENT))
        .join_asof(
            with_device(export.read(CUPTI + "CUDA_EVENT", columns)),
            on="correlationId",
            by=["process", "eventId"],
            suffix="_on",
            coalesce=False,
            check_sortedness=False,
        )
        .filter(same_record.fill_null(True))
        .select(
            "process",
            "device",
            stream="streamId",
            correlation="correlationId",
            on_device="device_on",
            on_stream="streamId_on",
            on_correlation="correlationId_on",
        )
        .drop_nulls()
    )
