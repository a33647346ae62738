"""Declares what every importer produces: a few typed tables for each process.

Times are int64 nanoseconds. A column that a trace does not state is null, and takes no memory.
"""

from collections import Counter

import polars as pl
from msgspec import Struct, field

OP_KIND = pl.Enum(["kernel", "copy", "memset", "graph"])  # a graph recorded whole, without nodes
ROUTE = pl.Enum(["host_to_device", "device_to_host", "on_device", "peer", "page_migration"])
THREAD_STATES = ["os_call", "gil", "off_core"]
"""These layers give a thread's state rather than its code. A `gil` span is a wait for the GIL."""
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
"""These counters are in percent of a unit's peak. A sample covers the time since the one before."""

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
        "blocks_per_sm": pl.Float32(),  # kernels only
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
        "sequence": pl.Int64(),  # the collective's number within its group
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
        # Operators only, and only where the trace states them.
        "shapes": pl.Categorical(),  # of the inputs, as JSON: [[8,512],[512,64]]
        "types": pl.Categorical(),  # of the inputs, as JSON: ["float","float"]
        "sequence": pl.Int64(),  # it ties a backward operator to its forward one
        "values": pl.Categorical(),  # of the inputs that are no tensors, as JSON: ["","True"]
        "stated_flops": pl.Float64(),  # Inductor may state these two for its kernels
        "stated_gigabytes": pl.Float64(),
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

ALLOCATIONS = pl.Schema(
    {
        "time": pl.Int64(),
        "device": pl.Int64(),
        "thread": pl.Int32(),
        "bytes": pl.Int64(),  # negative where a block is freed
        "address": pl.Int64(),
        "allocated_bytes": pl.Int64(),  # the total afterwards
    }
)


class Communicator(Struct, frozen=True):
    """A group that is known by an id that all its members share, and not by a list of them."""

    size: int | None
    ranks: dict[int, int]
    """The rank within the communicator of each of this process's devices."""


class Remark(Struct, frozen=True):
    """A sentence from the importer about the capture, for the user."""

    text: str
    warning: str | None = None
    """The code of the warning that it deserves, if any."""


class Damage(Struct):
    """What was wrong with a process's file."""

    repaired: int = 0
    """The number of events and header values whose JSON was repaired."""
    unreadable: int = 0
    """A number of events. A stretch of unreadable text counts as many as would fill it."""
    unreadable_gpu: int = 0
    """How many of those may have been launches or GPU work."""
    cut: bool = False
    """The file is truncated."""
    unfinished: bool = False
    """The truncation lost some of this process's events."""
    trailing_bytes: int = 0


class Origin(Struct, frozen=True):
    """Who a process was, as far as its trace says."""

    file: str
    profiler: str
    """Its name, under which profilers.toml says what it costs and how to record more."""
    host: str | None = None
    session: int | None = None
    """This is equal for processes that were recorded together, on one clock."""
    pid: int | None = None
    thread_ids: dict[int, int] = field(default_factory=dict)
    """The operating system's id of each thread, where the tables give it another number."""
    rank: int | None = None
    world_size: int | None = None
    groups: dict[str, tuple[int, ...]] = field(default_factory=dict)
    group_descriptions: dict[str, str] = field(default_factory=dict)
    """What the program calls each of `groups`, such as `default_pg` or `mesh_tp`."""
    communicators: dict[str, Communicator] = field(default_factory=dict)
    gpu_models: dict[int, str] = field(default_factory=dict)
    gpu_memory: dict[int, int] = field(default_factory=dict)
    gpu_addresses: dict[int, str] = field(default_factory=dict)
    """Each GPU's PCI address. Unlike a device number, it is the same in every process."""
    unprofiled_steps_ns: list[int] = field(default_factory=list)
    """The lengths of the last steps before the profiler started, if `capture` timed them."""
    merged: bool = False
    """Another tool put it in one file with others, and may have lost some of it."""


class ImportedProcess(Struct, frozen=True):
    origin: Origin
    recorded: tuple[int, int]
    """The start and end of the time for which the profiler was on."""
    gpu_ops: pl.DataFrame
    calls: pl.DataFrame
    spans: pl.DataFrame
    stream_waits: pl.DataFrame
    counters: pl.DataFrame
    dropped: Counter[str]
    """The number of events that were left out, by reason."""
    states_traced: frozenset[str] = frozenset()
    """The THREAD_STATES that were recorded, so that the lack of a span means that none occurred."""
    recordings: list[tuple[int, int]] = field(default_factory=list)
    """The parts of `recorded` that the trace states. A merged file can have several."""
    allocations: pl.DataFrame = field(default_factory=ALLOCATIONS.to_frame)
    remarks: list[Remark] = field(default_factory=list)
    damage: Damage = field(default_factory=Damage)
