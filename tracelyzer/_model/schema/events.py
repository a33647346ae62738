"""The large tables of what the profiler recorded."""

from typing import Annotated

import polars as pl

from tracelyzer._knowledge.patterns import CALL_KINDS, KERNEL_CLASSES
from tracelyzer._model.imported import COUNTERS, LAYER, OP_KIND, ROUTE
from tracelyzer._model.schema.declaration import Cause, Name, Row

OP_CLASS = pl.Enum([*KERNEL_CLASSES.labels, *OP_KIND.categories])
PRECISION = pl.Enum(["fp64", "fp32", "tf32", "half", "fp8", "fp4"])
TRAINING_PART = pl.Enum(["input", "forward", "recompute", "backward", "optimizer"])
TrainingPart = Annotated[str, TRAINING_PART]
CallKind = Annotated[str, pl.Enum(CALL_KINDS.labels)]


class GpuOp(Row):
    """A kernel, a copy, a memset, or a graph that was recorded whole."""

    TABLE = "gpu_ops"
    PARTITIONED_BY = "rank"
    id: Annotated[int, "Its id."]
    rank: Annotated[int, "The GPU that ran it."]
    start_ns: Annotated[int, "When it started, or could go on if it started early to wait."]
    end_ns: Annotated[int, "When it ended."]
    early_ns: Annotated[
        int | None, "How long before `start_ns` it began to wait for the kernel ahead of it."
    ]
    name: Annotated[Name, "Its name."]
    short_name: Annotated[Name | None, "That name as the report gives it, for all its variants."]
    kind: Annotated[Annotated[str, OP_KIND], "What sort of record it is."]
    op_class: Annotated[Annotated[str, OP_CLASS], "Whether it computes, communicates or copies."]
    family: Annotated[
        Name | None, "What a kernel that does useful work is for, such as `attention`."
    ]
    stream: Annotated[int | None, "Its stream."]
    step: Annotated[int | None, "The step in which it started."]
    collective_id: Annotated[int | None, "Its row in `collectives`."]
    call_id: Annotated[int | None, "The call that launched it, in `api_calls`."]
    call: Annotated[Name | None, "That call's name."]
    call_kind: Annotated[CallKind | None, "That call's kind."]
    thread: Annotated[int | None, "The thread that made that call."]
    launch_start_ns: Annotated[int | None, "When that call began."]
    launch_end_ns: Annotated[int | None, "When that call returned."]
    launch_cause: Annotated[Cause | None, "What a rule calls the code that made that call."]
    correlation: Annotated[int | None, "The profiler's number for that call."]
    operator_id: Annotated[
        int | None,
        "The innermost operator that holds all of that call on its thread, in `spans`. A kernel "
        "replayed from a graph has one only if an operator surrounds the graph's launch.",
    ]
    operator: Annotated[Name | None, "That operator's name, or the one in the graph's capture."]
    bytes: Annotated[int | None, "The size of a copy, a memset or a collective."]
    route: Annotated[Annotated[str, ROUTE] | None, "Where a copy goes."]
    pageable: Annotated[bool | None, "Whether a copy uses pageable host memory."]
    from_device: Annotated[int | None, "The source GPU of a copy."]
    to_device: Annotated[int | None, "The target GPU of a copy."]
    blocks_per_sm: Annotated[float | None, "A kernel's thread blocks for each of the GPU's SMs."]
    from_capture: Annotated[
        bool | None, "Whether its operator and its code are those of its graph's capture."
    ]
    shapes: Annotated[Name | None, "The shapes of its operator's inputs, as JSON."]
    types: Annotated[Name | None, "Their types, as JSON."]
    operator_share: Annotated[
        float | None,
        "A compute kernel's share of the kernel time of its operator's call. Its sum counts calls. "
        "It is null in a graph, unless the capture is known.",
    ]
    flops: Annotated[float | None, "That share of the operator's arithmetic, from its shapes."]
    operand_bytes: Annotated[float | None, "That share of the size of its operands and results."]
    precision: Annotated[
        Annotated[str, PRECISION] | None, "The type in which it multiplies, if known."
    ]
    module: Annotated[Name | None, "The class of the innermost `nn.Module` around the launch."]
    source: Annotated[Name | None, "The innermost Python function around it that is no library's."]
    annotation: Annotated[Name | None, "The program's innermost annotation or NVTX range there."]
    training_part: Annotated[TrainingPart | None, "Its part of a training step."]


class ApiCall(Row):
    """A call to CUDA or HIP."""

    TABLE = "api_calls"
    PARTITIONED_BY = "process"
    id: Annotated[int, "Its id."]
    process: Annotated[int, "The process that made it."]
    rank: Annotated[int | None, "That process's first rank."]
    thread: Annotated[int | None, "The thread that made it."]
    start_ns: Annotated[int, "When it began."]
    end_ns: Annotated[int, "When it returned."]
    name: Annotated[Name, "Its name."]
    kind: Annotated[CallKind | None, "What it does, such as `kernel_launch` or `sync`."]
    span_id: Annotated[
        int | None,
        "The innermost operator or annotation that holds all of it on its thread, in `spans`.",
    ]
    correlation: Annotated[int | None, "The profiler's number for it."]
    launched: Annotated[bool, "Whether GPU work was recorded for it."]
    lost: Annotated[bool, "Whether it is a launch whose GPU work is missing."]


class Span(Row):
    """A stretch of one host thread: an operator, an annotation, a Python call or a thread state."""

    TABLE = "spans"
    PARTITIONED_BY = "process"
    id: Annotated[int, "Its id."]
    process: Annotated[int, "Its process."]
    rank: Annotated[int | None, "That process's first rank."]
    thread: Annotated[int | None, "Its thread. Some of the profiler's own spans have none."]
    start_ns: Annotated[int, "When it began."]
    end_ns: Annotated[int, "When it ended."]
    layer: Annotated[Annotated[str, LAYER], "What sort of span it is."]
    name: Annotated[Name, "Its name."]
    parent_id: Annotated[
        int | None,
        "The innermost span that holds all of it on its thread: the one that began last, then "
        "the shortest, then an operator. A span that overlaps it only in part is not its parent. "
        "Thread states and the profiler's own spans neither have a parent nor are one.",
    ]
    self_ns: Annotated[
        int | None,
        "How long it was the innermost open span of its thread, its own CUDA calls and waits "
        "included. Where spans nest, that is its duration less its children's. It is null for "
        "thread states and the profiler's own spans.",
    ]
    shapes: Annotated[Name | None, "The shapes of an operator's inputs, as JSON."]
    types: Annotated[Name | None, "Their types, as JSON."]
    sequence: Annotated[int | None, "The number that ties a backward operator to its forward one."]


class CounterSample(Row):
    """One sample of a GPU's allocated memory or of a hardware metric."""

    TABLE = "counters"
    PARTITIONED_BY = "rank"
    rank: Annotated[int, "The GPU."]
    time_ns: Annotated[int, "When it was taken."]
    name: Annotated[Annotated[str, COUNTERS["name"]], "What was measured."]
    value: Annotated[int, "Bytes, or for a metric the percentage of its peak."]


class Allocation(Row):
    """A block of GPU memory that PyTorch's allocator handed out or took back."""

    TABLE = "allocations"
    PARTITIONED_BY = "rank"
    rank: Annotated[int, "The GPU."]
    time_ns: Annotated[int, "When it did."]
    bytes: Annotated[int, "The block's size, which is negative if it was freed."]
    allocated_bytes: Annotated[int | None, "The total afterwards. Older traces do not state it."]
    held_at_peak: Annotated[bool, "Whether the block was in use at the recording's peak."]
    operator: Annotated[Name | None, "The operator that asked for such a block."]
    training_part: Annotated[TrainingPart | None, "The part of a training step in which it did."]
