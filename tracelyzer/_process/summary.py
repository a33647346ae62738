"""The little that leaves the per-process stage. The events stay in the store."""

from collections import Counter
from dataclasses import dataclass

import polars as pl

from tracelyzer import _result
from tracelyzer._process.launches import LaunchCounts
from tracelyzer._process.store import EventStore
from tracelyzer._tables import Origin, Remark


@dataclass(frozen=True)
class GpuSummary:
    device: int
    activity: _result.Activity
    figures: _result.Figures
    clock_correction_ns: int
    unused: bool
    """The process only touched it, and did its work on another."""
    peer_copies: pl.DataFrame


@dataclass(frozen=True)
class Lane:
    """One line of the ledger: a GPU, or the main thread of a process that has none."""

    gpu: GpuSummary | None
    active: tuple[int, int]
    """From its first operation to its last."""
    collectives: pl.DataFrame


@dataclass(frozen=True)
class ProcessSummary:
    origin: Origin
    recorded: tuple[int, int]
    lanes: list[Lane]
    launches: LaunchCounts
    dropped: Counter[str]
    remarks: list[Remark]
    has_stacks: bool
    host_time: _result.HostProcess | None
    """Only for a process without GPU work."""
    store: EventStore
