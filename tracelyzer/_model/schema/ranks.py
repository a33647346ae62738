"""The small tables that say who took part in a run."""

from typing import Annotated, Literal

from tracelyzer._model.schema.declaration import Row


class Job(Row):
    """A set of ranks that share a world size and may share collectives."""

    TABLE = "jobs"
    job: Annotated[int, "Its number, from 0."]
    world_size: Annotated[int | None, "How many ranks the traces say that it has."]
    missing_job_ranks: Annotated[list[int], "Those that are not in the input."]
    has_absent_ranks: Annotated[bool, "Whether collectives involve ranks not in the input."]
    start_ns: Annotated[int, "The start of its window, in which all ranks were recorded."]
    end_ns: Annotated[int, "The end of its window."]
    clipped_start_ns: Annotated[int, "How much GPU activity precedes the window."]
    clipped_end_ns: Annotated[int, "How much follows it."]
    is_pipeline: Annotated[bool, "Whether its sends and receives form pipeline stages."]
    tensor_parallel: Annotated[int | None, "The size of a TP group, if the traces show it."]
    pipeline_stages: Annotated[int | None, "The number of stages, likewise."]
    data_parallel: Annotated[int | None, "The number of replicas, likewise."]
    expert_parallel: Annotated[int | None, "How many ranks share the experts, likewise."]

    @property
    def has_unknown_size(self) -> bool:
        """Whether it could have more ranks than the input, without any trace showing that."""
        return not self.world_size and not self.has_absent_ranks


class Rank(Row):
    """One GPU of one process, or the main thread of a process in a run that has no GPU work."""

    TABLE = "ranks"
    rank: Annotated[int, "Its number in the report, which is unique in the run."]
    job: Annotated[int, "Its job."]
    process: Annotated[int, "Its process."]
    job_rank: Annotated[int | None, "The rank that its own job gives it."]
    host: Annotated[str | None, "The host's name."]
    pid: Annotated[int | None, "The process id."]
    device: Annotated[int | None, "The GPU's number within the process."]
    model: Annotated[str | None, "The GPU's model."]
    memory_bytes: Annotated[int | None, "The size of the GPU's memory."]
    peak_gb_per_s: Annotated[int | None, "Its published bandwidth, if we know the model."]
    peak_tflops: Annotated[int | None, "The published rate of dense 16-bit arithmetic, likewise."]
    pci_address: Annotated[str | None, "The GPU's address on the host's PCI bus."]
    stage: Annotated[int, "The first rank of those that it reduces with."]
    team: Annotated[int, "The first rank of those that any collective or a process ties it to."]
    unused: Annotated[bool, "Whether the process only touched this GPU."]
    start_ns: Annotated[int, "The start of the time that its ledger covers."]
    end_ns: Annotated[int, "The end of that time."]
    first_op_ns: Annotated[int, "When its first operation started."]
    last_op_ns: Annotated[int, "When its last operation ended."]
    clock_offset_ns: Annotated[int, "What was added to its times to match its job's."]
    clock_drift: Annotated[float, "How fast that offset grows, in seconds per second."]
    clock_uncertainty_ns: Annotated[int | None, "Null if nothing ties it to its job's clock."]
    clock_contradicts_host: Annotated[bool, "Whether it differs from its host's other ranks."]
    gpu_clock_correction_ns: Annotated[int, "The largest correction to the GPU's own clock."]
    ops: Annotated[int, "How many operations were recorded, even outside the window."]
    span_ns: Annotated[int, "The time from the first of those to the last, as recorded."]
    busy_ns: Annotated[int, "The part of that in which any of them ran."]
    streams: Annotated[int, "How many streams it used."]
    steps_from: Annotated[Literal["markers", "repetition"] | None, "How steps were found."]
    steps_may_be_layers: Annotated[bool | None, "Whether nothing tells them from layers."]
    launch_threads: Annotated[list[int], "The system's ids of the threads that launch its work."]
    host_working_ns: Annotated[int, "How long those threads worked, without their waits."]
    python_events: Annotated[int, "How many Python calls the profiler recorded on them."]
    operator_events: Annotated[int, "How many operators it recorded on them."]
    profiler_ns: Annotated[int | None, "What recording cost those threads, by our estimate."]
    recording_slowdown: Annotated[
        float | None, "How slowly its host records, against the host that our costs are from."
    ]
    running_share: Annotated[float | None, "Without a GPU, how much of the time its thread ran."]
    preempted_share: Annotated[float | None, "Without a GPU, how much of it was preempted."]


class Process(Row):
    """A traced process, with what is missing from its records."""

    TABLE = "processes"
    process: Annotated[int, "Its number, from 0. Those with ranks come first."]
    rank: Annotated[int | None, "Its first rank. It is null for an API server or the like."]
    role: Annotated[Literal["gpu_worker", "api_server", "host"], "What it does."]
    file: Annotated[str, "The trace that it was read from."]
    profiler: Annotated[str, "The profiler that recorded it."]
    host: Annotated[str | None, "The host's name."]
    pid: Annotated[int | None, "The process id."]
    job_rank: Annotated[int | None, "The rank that its trace states."]
    world_size: Annotated[int | None, "The world size that its trace states."]
    engine: Annotated[str | None, "The inference engine or framework that it runs."]
    start_ns: Annotated[int, "When the profiler started."]
    end_ns: Annotated[int, "When the profiler stopped."]
    clock_zero_ns: Annotated[int, "Time 0 of the run, on this process's own clock."]
    spans: Annotated[int, "How many host spans were recorded."]
    has_stacks: Annotated[bool, "Whether Python stacks were recorded."]
    has_shapes: Annotated[bool | None, "Whether operators' shapes were recorded."]
    has_host_spans: Annotated[bool, "Whether frames, operators or annotations were."]
    launches: Annotated[int, "How many kernels and graphs it launched."]
    lost_launches: Annotated[int, "How many of those have no GPU work recorded."]
    graph_launches: Annotated[int, "How many graphs it launched."]
    lost_graph_launches: Annotated[int, "How many of those have no GPU work recorded."]
    lost_tail_launches: Annotated[int, "Further launches after the last recorded GPU work."]
    ops_without_launch: Annotated[int, "How many operations have no launch recorded."]
    repaired_events: Annotated[int, "How many events had invalid JSON that was repaired."]
    unreadable_events: Annotated[int, "How many events could not be read."]
    unreadable_gpu_events: Annotated[int, "Those that may have been launches or GPU work."]
    trailing_bytes: Annotated[int, "How much text follows the end of the trace."]
    file_is_cut: Annotated[bool, "Whether its file is cut short."]
    is_truncated: Annotated[bool, "Whether that cut took some of its events."]
    complete_share: Annotated[float, "The share of its time in which no GPU record is missing."]
    unprofiled_steps_ns: Annotated[
        list[int] | None, "The steps that `capture` timed before it started the profiler."
    ]
    too_little_left: Annotated[bool, "Whether the cut left too little to stand for the run."]


class GroupMember(Row):
    """One member of a process group. Members that are not in the input have no row."""

    TABLE = "groups"
    group_id: Annotated[int, "The group's number, from 0."]
    rank: Annotated[int, "The member."]
    job: Annotated[int, "Its job."]
    size: Annotated[int, "How many members the group has, absent ones included."]
    kind: Annotated[Literal["TP", "DP", "PP", "EP"] | None, "Its purpose, if that is known."]
    evidence: Annotated[Literal["stated", "inferred"], "Stated by a trace, or inferred from times."]
    name: Annotated[str | None, "The group's name or communicator id in the traces."]
    description: Annotated[str | None, "What the program calls it, such as `default_pg`."]


class Recording(Row):
    """One of the runs that the input holds. Only one of them is in the other tables."""

    TABLE = "recordings"
    run: Annotated[int, "Its number for `--run`, from 1."]
    analysed: Annotated[bool, "Whether it is the one in the other tables."]
    first_file: Annotated[str, "The first of its traces, by name."]
    files: Annotated[int, "How many traces it has."]
    start_ns: Annotated[int, "When it began."]
    end_ns: Annotated[int, "When it ended."]
    unix_start_ns: Annotated[int, "When it began, on its own clock."]


class ProfilerPause(Row):
    """A stretch between two recordings of one process that were saved in one file."""

    TABLE = "profiler_pauses"
    process: Annotated[int, "The process."]
    start_ns: Annotated[int, "When the last operation of the earlier recording ended."]
    end_ns: Annotated[int, "When the first of the later one started."]


class DataIssue(Row):
    """Something that was left out of the input, or that was noted or inferred about it."""

    TABLE = "data_issues"
    process: Annotated[int | None, "The process concerned, or null if it is not about one."]
    kind: Annotated[
        Literal["skipped_file", "dropped_events", "remark", "inferred_collective"], "What it is."
    ]
    text: Annotated[str, "The reason, the remark, or the name of the kernel."]
    events: Annotated[int | None, "How many events were dropped."] = None
    warning: Annotated[
        str | None, "The code of the warning that a remark or a skipped file deserves."
    ] = None


class Sign(Row):
    """A span or kernel that shows how the program runs. Only `preemption` is listed repeatedly."""

    TABLE = "signs"
    process: Annotated[int, "The process that shows it."]
    sign: Annotated[str, "One of the signs in host.toml or kernels.toml, such as `training`."]
    time_ns: Annotated[int, "When it began."]
