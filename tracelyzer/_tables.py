"""What every importer produces: a few typed tables for each process. Time is int64 nanoseconds."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE, Ints

OP_KIND = pl.Enum(["kernel", "copy", "memset"])
ROUTE = pl.Enum(["host_to_device", "device_to_host", "on_device", "peer"])
LAYER = pl.Enum(["annotation", "operator", "python", "profiler"])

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
        # Copies only.
        "route": ROUTE,
        "pageable": pl.Boolean(),
        "from_device": pl.Int64(),
        "to_device": pl.Int64(),
        # Collectives only, and only where the trace states them.
        "collective": pl.Categorical(),
        "group": pl.Categorical(),  # a key of Origin.groups
        "peer": pl.Int64(),  # the job rank at the other end of a send or receive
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
# layer belong to no thread.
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
        "on_stream": pl.Int64(),
        "on_correlation": pl.Int64(),
    }
)

COUNTERS = pl.Schema(
    {
        "time": pl.Int64(),
        "device": pl.Int64(),
        "name": pl.Enum(["allocated_bytes", "reserved_bytes"]),
        "value": pl.Int64(),
    }
)


@dataclass(frozen=True)
class Origin:
    """Who a process was, as far as its trace says."""

    file: str
    host: str | None = None
    pid: int | None = None
    rank: int | None = None
    world_size: int | None = None
    groups: dict[str, tuple[int, ...]] = field(default_factory=dict)
    gpu_models: dict[int, str] = field(default_factory=dict)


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


def ints(table: pl.DataFrame, column: str) -> Ints:
    """An integer column as an array, with NONE for null."""
    return np.asarray(table[column].fill_null(NONE).to_numpy(), np.int64)
