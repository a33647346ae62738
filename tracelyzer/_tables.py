"""What every importer produces: a few typed tables for each process. Time is int64 nanoseconds."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracelyzer._intervals import NONE, Ints

_SPARSEST = 4

OP_KIND = pl.Enum(["kernel", "copy", "memset", "graph"])  # a graph recorded whole, without nodes
ROUTE = pl.Enum(["host_to_device", "device_to_host", "on_device", "peer", "page_migration"])
THREAD_STATES = ["os_call", "gil", "off_core"]
"""Layers that say how a thread fared, not what it was for. A `gil` span is a wait for the GIL."""
LAYER = pl.Enum(["annotation", "operator", "python", "profiler", *THREAD_STATES])
METRICS = {
    "dram_read": "DRAM read",
    "dram_write": "DRAM write",
    "sm_active": "SMs active",
    "sm_issue": "SM issue",
    "tensor_active": "Tensor cores",
    "pcie_in": "PCIe in",
    "pcie_out": "PCIe out",
    "nvlink_in": "NVLink in",
    "nvlink_out": "NVLink out",
}
"""Counters in percent of a unit's peak, each sample covering the time since the one before."""

GPU_OPS = pl.Schema(
    {
        "start": pl.Int64(),
        "end": pl.Int64(),
        "device": pl.Int64(),
        "stream": pl.Int64(),
        "kind": OP_KIND,
        "name": pl.Categorical(),
        "correlation": pl.Int64(),  # joins the call that launched it, within one process
        "bytes": pl.Int64(),
        # Matrix multiplies and attention only, and only where shapes were recorded.
        "flops": pl.Float64(),
        "operand_bytes": pl.Float64(),
        "element_bytes": pl.Int64(),
        # Copies only.
        "route": ROUTE,
        "pageable": pl.Boolean(),
        "from_device": pl.Int64(),
        "to_device": pl.Int64(),
        # Collectives only, and only where the trace states them.
        "collective": pl.Categorical(),
        "group": pl.Categorical(),  # a key of Origin.groups or of Origin.communicators
        "peer": pl.Int64(),  # of a send or receive: a job rank, or a rank in the communicator
        "bytes_per_rank": pl.Boolean(),  # `bytes` is one rank's part of the whole
    }
)

CALLS = pl.Schema(
    {
        "start": pl.Int64(),
        "end": pl.Int64(),
        "thread": pl.Int64(),
        "name": pl.Categorical(),
        "correlation": pl.Int64(),
    }
)

# Layers may overlap in part, so the spans of one thread are not one tree. Spans of the profiler
# layer may lack a thread.
SPANS = pl.Schema(
    {
        "start": pl.Int64(),
        "end": pl.Int64(),
        "thread": pl.Int32(),
        "layer": LAYER,
        "name": pl.Categorical(),
    }
)

# Work launched on `stream` after call `correlation` waits for the work that was launched on
# `on_stream` before call `on_correlation`.
STREAM_WAITS = pl.Schema(
    {
        "device": pl.Int64(),
        "stream": pl.Int64(),
        "correlation": pl.Int64(),
        "on_device": pl.Int64(),
        "on_stream": pl.Int64(),
        "on_correlation": pl.Int64(),
    }
)

COUNTERS = pl.Schema(
    {
        "time": pl.Int64(),
        "device": pl.Int64(),
        "name": pl.Enum(["allocated_bytes", "reserved_bytes", *METRICS]),
        "value": pl.Int64(),
    }
)


@dataclass(frozen=True)
class Profiler:
    name: str
    capture: dict[str, str]
    """How to record something with it, by the topics that causes.toml and checks.toml name."""
    python_event_ns: int = 0
    """What recording one Python call costs the host, or 0 if not measured. Likewise an operator."""
    operator_event_ns: int = 0


@dataclass(frozen=True)
class Communicator:
    """A group that is known by an id that all its members share, and not by a list of them."""

    size: int | None
    ranks: dict[int, int]
    """For this process's devices, their ranks within it."""


@dataclass(frozen=True)
class Remark:
    """On the capture, in the importer's words."""

    text: str
    warning: str | None = None
    """The code of the warning that it deserves, if any."""


@dataclass
class Damage:
    """What was wrong with a process's file."""

    repaired: int = 0
    unreadable: int = 0
    """Events. A stretch of unreadable text counts as many as would fill it."""
    unreadable_gpu: int = 0
    """Those of them that may have been launches or GPU work."""
    cut: bool = False
    unfinished: bool = False
    """The cut took some of the process's events."""
    trailing_bytes: int = 0


@dataclass(frozen=True)
class Origin:
    """Who a process was, as far as its trace says."""

    file: str
    profiler: Profiler
    host: str | None = None
    session: int | None = None
    """Equal for processes that were recorded together, on one clock."""
    pid: int | None = None
    thread_ids: dict[int, int] = field(default_factory=dict)
    """The system's id of each thread that the tables number otherwise."""
    rank: int | None = None
    world_size: int | None = None
    groups: dict[str, tuple[int, ...]] = field(default_factory=dict)
    communicators: dict[str, Communicator] = field(default_factory=dict)
    gpu_models: dict[int, str] = field(default_factory=dict)
    gpu_memory: dict[int, int] = field(default_factory=dict)
    gpu_addresses: dict[int, str] = field(default_factory=dict)
    """On the host's PCI bus. Unlike device numbers, they are the same in every process."""
    merged: bool = False
    """Another tool put it in one file with others, and may have lost some of it."""


@dataclass(frozen=True)
class Process:
    origin: Origin
    recorded: tuple[int, int]
    """When the profiler was on."""
    gpu_ops: pl.DataFrame
    calls: pl.DataFrame
    spans: pl.DataFrame
    stream_waits: pl.DataFrame
    counters: pl.DataFrame
    dropped: Counter[str]
    """Events left out, by reason."""
    states_traced: frozenset[str] = frozenset()
    """Those of THREAD_STATES in which no span means that nothing happened."""
    remarks: list[Remark] = field(default_factory=list)
    damage: Damage = field(default_factory=Damage)


def nulls(name: str, dtype: pl.DataType, length: int) -> pl.Series:
    """They take no memory."""
    return pl.Series(name, [None], dtype).new_from_index(0, length)


def conform(table: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """A column that the table lacks is null."""

    def converted(name: str, dtype: pl.DataType) -> pl.Series:
        column = table[name] if name in table.columns else None
        if column is None or column.null_count() == len(table):  # made anew, it takes no memory
            return nulls(name, dtype, len(table))
        return column if column.dtype == dtype else column.cast(dtype)

    return pl.DataFrame([converted(name, dtype) for name, dtype in schema.items()])


def ints(table: pl.DataFrame, column: str) -> Ints:
    """An integer column as an array, with NONE for null."""
    values = table.get_column(column)
    if values.null_count():
        values = values.fill_null(NONE)
    return np.asarray(values.to_numpy(), np.int64)


def ordered(table: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Sorted, stably. A table in order is not copied, nor is a column that has only nulls."""
    first = ints(table, keys[0])
    if (first[1:] > first[:-1]).all():
        return table
    rows = table.select(pl.arg_sort_by(keys, maintain_order=True)).to_series()
    if rows.is_sorted():
        return table
    return pl.DataFrame(
        [one if one.null_count() == len(one) else one.gather(rows) for one in table]
    )


def looked_up(table: pl.DataFrame, key: str, facts: pl.DataFrame) -> pl.DataFrame:
    """For each row, the other columns of the one fact with its key, or nulls."""
    others = [one for one in facts if one.name != key]
    if not len(facts):
        return pl.DataFrame([nulls(one.name, one.dtype, len(table)) for one in others])
    if (rows := _places(table[key], facts[key])) is None:
        return table[[key]].join(facts, key, "left", maintain_order="left").drop(key)
    padded = [one.clone().append(nulls("", one.dtype, 1)).rechunk() for one in others]
    return pl.DataFrame(padded)[rows]


def _places(wanted: pl.Series, known: pl.Series) -> NDArray[np.uint32] | None:
    """Each one's row, or the one past the last. With dense numbers an array beats a join."""
    if known.dtype == pl.String or known.has_nulls():
        return None
    keys, numbers = (
        ints((one if one.dtype.is_integer() else one.to_physical()).to_frame("key"), "key")
        for one in (known, wanted)
    )
    below, above = int(keys.min()) - 1, int(keys.max()) + 1
    if below < NONE or above - below > _SPARSEST * len(wanted) or above == 2**63:
        return None
    rows = np.full(above - below + 1, len(keys), np.uint32)
    rows[keys - below] = np.arange(len(keys))
    places: NDArray[np.uint32] = rows[numbers.clip(below, above) - below]
    return places


def first_known(*columns: pl.Series) -> pl.Series:
    """Like coalesce, but where the others have only nulls the first is not copied."""
    known = [one for one in columns if one.null_count() < len(one)] or [columns[0]]
    found = known[0] if len(known) == 1 else pl.select(pl.coalesce(map(pl.lit, known))).to_series()
    return found.alias(columns[0].name)
