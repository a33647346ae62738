"""The parts of the result that look inside useful work. See docs/reference/json.md."""

from typing import Literal

from msgspec import Struct

OTHERS = "(others)"
"""The name of the last row of a list that is too long. It holds the sum of the rest."""
Bound = Literal["memory", "compute", "latency"]
PartKind = Literal["kernel", "collective", "copy", "gap"]


class FamilyTime(Struct, frozen=True):
    family: str
    total_ns: int


class KernelTime(Struct, frozen=True):
    name: str
    family: str
    variants: int
    count: int
    total_ns: int


class Operator(Struct, frozen=True):
    name: str
    shapes: str | None
    types: str | None
    family: str
    count: int
    total_ns: int
    flops: float | None = None
    bytes: float | None = None
    precision: str | None = None
    tflops: float | None = None
    gb_per_s: float | None = None
    bound: Bound | None = None
    peak_share: float | None = None
    above_floor_ns: int | None = None
    exceeds_peak: bool = False


class CodeTime(Struct, frozen=True):
    name: str
    total_ns: int
    collective_ns: int


class LayerPart(Struct, frozen=True):
    kind: PartKind
    name: str | None
    family: str | None
    start_ns: int
    duration_ns: int


class Layers(Struct, frozen=True):
    count: int
    layer_ns: int
    outside_layers_ns: int
    layer_work_ns: int
    phase: str
    batch_size: int | None
    tokens: int | None
    rank: int
    step: int
    sequence: list[LayerPart]


class Breakdown(Struct, frozen=True):
    total_ns: int
    families: list[FamilyTime]
    kernels: list[KernelTime]
    operators: list[Operator]
    modules: list[CodeTime]
    source_lines: list[CodeTime]
    annotations: list[CodeTime]
    modelled_share: float
    layers: Layers | None


class PhaseWork(Breakdown, frozen=True):
    phase: str


class Work(Breakdown, frozen=True):
    peak_gb_per_s: float | None
    peak_tflops: dict[str, float]
    phases: list[PhaseWork]


class StepPart(Struct, frozen=True):
    gpu_ns: int
    host_ns: int


class Training(Struct, frozen=True):
    steps: int
    input: StepPart
    forward: StepPart
    backward: StepPart
    optimizer: StepPart
    communication: StepPart
    host_waiting_ns: int
    recomputation_ns: int | None


class GroupCommunication(Struct, frozen=True):
    group_id: int | None
    kind: str | None
    size: int | None
    ranks: list[int]
    exposed_ns: int
    hidden_ns: int


class MemoryHolder(Struct, frozen=True):
    name: str
    training_part: str | None
    blocks: int
    bytes: int


class Memory(Struct, frozen=True):
    rank: int
    peak_bytes: int
    peak_ns: int
    capacity_bytes: int | None
    earlier_bytes: int | None
    holders: list[MemoryHolder]
    start_ns: int
    end_ns: int
    curve_bytes: list[int]
