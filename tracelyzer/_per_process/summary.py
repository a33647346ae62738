"""The little that leaves the stage for each process. The events themselves stay in its store."""

from collections import Counter

import polars as pl
from msgspec import Struct

from tracelyzer import _result
from tracelyzer._knowledge.thresholds.verdict import MIN_COMPLETE_SHARE, MIN_COMPLETE_STEPS
from tracelyzer._model.arrays import Ints
from tracelyzer._model.imported import Damage, Origin, Remark
from tracelyzer._model.store import EventStore
from tracelyzer._per_process.launches import LaunchCounts
from tracelyzer._per_process.self_time import SelfTimeProfile
from tracelyzer._per_process.steps import Steps


class GpuSummary(Struct, frozen=True):
    device: int
    activity: _result.Activity
    """This is as recorded, before its clock was corrected or a cut-off part was left out."""
    clock_correction_ns: int
    streams: int
    unused: bool
    """Whether the process only touched this GPU, and did its work on another."""
    launch_thread: _result.LaunchThread | None
    kernels: pl.DataFrame
    """For each compute kernel's `name`, its `count`, its `total` time and its `shortest`."""
    profiler_ns: int
    """What recording cost the threads that launch its work, by our estimate."""
    recording_slowdown: float | None


class DeviceSummary(Struct, frozen=True):
    """What becomes one rank: a GPU, or the main thread of a process that has none."""

    gpu: GpuSummary | None
    active: tuple[int, int]
    """The time from its first operation to its last."""
    collectives: pl.DataFrame
    steps: Steps
    self_times: SelfTimeProfile | None
    threads: list[int]
    """The system's ids of the threads that launch its work."""
    core_shares: tuple[float, float] | None = None
    """Without a GPU, the shares of the time in which its thread ran and was preempted."""


class CapturedGraph(Struct, frozen=True):
    job_rank: int | None
    launches: pl.DataFrame
    """A row for each kernel in order, with its operator and its code."""


class ProcessSummary(Struct, frozen=True):
    origin: Origin
    recorded: tuple[int, int]
    """The time in which the profiler was on."""
    profiler_pauses: list[tuple[int, int]]
    devices: list[DeviceSummary]
    launches: LaunchCounts
    dropped: Counter[str]
    remarks: list[Remark]
    damage: Damage
    complete_share: float
    """Of the time that a truncated file shows, the share in which no GPU record is missing."""
    has_stacks: bool
    has_shapes: bool
    has_host_spans: bool
    engine: str | None
    signs: dict[str, Ints]
    """When each of the signs in host.toml appeared."""
    users: set[str]
    """The users whose folders its events mention."""
    frames: pl.Series
    """The names of its Python frames. Redaction needs these and its operators' names."""
    operators: pl.Series
    host_time: _result.HostProcess | None
    """This is only given for a process without GPU work."""
    captured_graphs: list[CapturedGraph]
    uses_captures: bool
    """Whether some of its kernels have their operators from a graph's capture."""
    store: EventStore
    number: int = 0
    """It tells the processes of one input apart. Screening assigns it."""

    @property
    def operations(self) -> int:
        return sum(device.gpu.activity.ops for device in self.devices if device.gpu)

    @property
    def is_server(self) -> bool:
        return bool(self.host_time and self.host_time.role == "api_server")

    @property
    def is_too_truncated(self) -> bool:
        """Whether a cut left too little of it to stand for the run."""
        steps = max(len(device.steps.table) for device in self.devices)
        return self.complete_share < MIN_COMPLETE_SHARE and steps < MIN_COMPLETE_STEPS
