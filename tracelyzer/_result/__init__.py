"""The versioned result, which holds all that any output shows.

Attributes and JSON keys have the same names, and docs/reference/json.md describes each. Keys may
be added, but none may be changed or removed.
"""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, json

from tracelyzer import _text
from tracelyzer._host_monitor.samples.serving import Latency as Latency
from tracelyzer._result import previews
from tracelyzer._result.work import GroupCommunication, Memory, Training, Work

SCHEMA_VERSION = 1
MAX_SPEEDUP = 1000.0
"""Any higher speed-up is reported as this one."""
TOP_NAMES, TOP_FUNCTIONS = 10, 20
PROFILED_NAMES = 48
"""Step profiles keep at most this many kernels, and as many functions."""

Bottleneck = Literal["cpu", "memory", "interconnect", "imbalance", "overhead", "none", "unknown"]
Limit = Literal["memory_bandwidth", "compute", "demand", "unknown"]
LimitBasis = Literal["measured", "roofline", "inferred"]
Confidence = Literal["high", "medium", "low"]
UnprofiledBasis = Literal["measured", "estimated"]
LaneKind = Literal["steps", "cpu", "stack", "calls", "host_collectives", "gpu", "stream", "core"]


class Verdict(Struct, frozen=True):
    bottleneck: Bottleneck
    culprit_ranks: list[int]
    limit: Limit
    limit_basis: LimitBasis | None
    limit_evidence: str | None
    summary: str
    next_steps: list[str]
    confidence: Confidence | None = None


class Excluded(Struct, frozen=True):
    reason: Literal["startup", "between_recordings", "tail"]
    start_ns: int
    end_ns: int
    description: str
    job: int


class Hang(Struct, frozen=True):
    ranks: list[int]
    waiting_ranks: list[int]
    duration_ns: int


class Notice(Struct, frozen=True):
    code: str
    message: str


class Activity(Struct, frozen=True):
    ops: int
    span_ns: int
    busy_ns: int


class Distribution(Struct, frozen=True):
    count: int
    total_ns: int
    median_ns: int | None
    p99_ns: int | None
    max_ns: int | None


class GapSide(Struct, frozen=True):
    kernel: str
    call: str | None


class LaunchGap(Struct, frozen=True):
    duration_ns: int
    after_first_op_ns: int
    cause: str
    before: GapSide
    after: GapSide


class QueueDepth(Struct, frozen=True):
    mean: float
    max: int


class SizeBin(Struct, frozen=True):
    from_ns: int
    below_ns: int | None
    count: int
    total_ns: int


class Communication(Struct, frozen=True):
    exposed_ns: int
    hidden_ns: int


class NamedTime(Struct, frozen=True):
    name: str
    count: int
    total_ns: int


class StreamWaits(Struct, frozen=True):
    recorded: int
    inferred: int


class LaunchThread(Struct, frozen=True):
    running_ns: int
    blocked_ns: int
    gil_ns: int | None
    off_core_ns: int | None
    blocking_calls: list[NamedTime]


class Metric(Struct, frozen=True):
    name: str
    mean_percent: float
    max_percent: int
    compute_percent: float | None
    compute_coverage: float
    samples: int


class Figures(Struct, frozen=True):
    launch_gaps: Distribution
    launch_gap_sizes: list[SizeBin]
    longest_launch_gaps: list[LaunchGap]
    launch_calls: Distribution
    launch_delays: Distribution
    queue_depth: QueueDepth | None
    bubbles: list[SizeBin]
    graph_share: float
    communication: Communication
    stream_waits: StreamWaits
    top_kernels: list[NamedTime]
    peak_reserved_bytes: int | None
    launch_thread: LaunchThread | None
    metrics: list[Metric]


class Clock(Struct, frozen=True):
    offset_ns: int
    uncertainty_ns: int | None
    gpu_correction_ns: int


class Gpu(Struct, frozen=True):
    rank: int
    job: int
    job_rank: int | None
    host: str | None
    pid: int | None
    device: int
    model: str | None
    pci_address: str | None
    file: str
    window_ns: int
    ledger_ns: dict[str, int]
    totals_ns: dict[str, int]
    waited_ns: dict[str, int]
    collectives: int
    matched_collectives: int
    clock: Clock
    activity: Activity
    figures: Figures


class HostProcess(Struct, frozen=True):
    role: Literal["api_server", "host"]
    job_rank: int | None
    host: str | None
    pid: int | None
    file: str
    recorded_ns: int
    top_spans: list[NamedTime]


class Job(Struct, frozen=True):
    job: int
    world_size: int | None
    ranks: list[int]
    missing_job_ranks: list[int]
    tensor_parallel: int | None
    pipeline_stages: int | None
    data_parallel: int | None
    pool: str | None
    window_ns: int
    clipped_start_ns: int
    clipped_end_ns: int
    expert_parallel: int | None = None


class Straggler(Struct, frozen=True):
    rank: int
    cost_ns: int
    share: float
    waiting_ranks: int
    causes_ns: dict[str, int]


class WaitRow(Struct, frozen=True):
    late_rank: int | None
    wait_ns: list[int]


class WaitMatrix(Struct, frozen=True):
    waiters: list[tuple[int, int]]
    rows: list[WaitRow]


class Collective(Struct, frozen=True):
    name: str
    operation: str
    on_host: bool
    ranks: list[int]
    instances: int
    complete_instances: int
    wait_ns: int
    transfer_ns: int
    unexplained_ns: int
    bus_gb_per_s: float | None


class PeerCopies(Struct, frozen=True):
    rank: int
    from_device: int | None
    to_device: int | None
    count: int
    bytes: int
    total_ns: int
    gb_per_s: float | None


class Segment(Struct, frozen=True):
    start_ns: int
    end_ns: int
    cause: str
    waiting: bool


class StallRank(Struct, frozen=True):
    rank: int
    cpu: list[Segment]
    gpu: list[Segment]


class Stall(Struct, frozen=True):
    description: str
    job: int
    rank: int
    lost_ns: int
    start_ns: int
    end_ns: int
    view_start_ns: int
    view_end_ns: int
    ranks: list[StallRank]
    omitted_ranks: int


class Workload(Struct, frozen=True):
    engine: str | None
    steps_from: Literal["markers", "repetition"] | None
    selection: str | None


class Step(Struct, frozen=True):
    rank: int
    step: int
    phase: str
    batch_size: int | None
    duration_ns: int
    host_ns: int
    ledger_ns: dict[str, int]
    graphed: bool
    warm_up: bool
    tokens: int | None = None
    partial: bool = False
    late_rank: int | None = None
    late_rank_wait_ns: int = 0


class Phase(Struct, frozen=True):
    phase: str
    steps: int
    steady: bool
    batch_size: int | None
    median_ns: int
    p99_ns: int
    max_ns: int
    tokens_per_s: float | None
    totals_ns: dict[str, int]
    causes_ns: dict[str, int]
    mean_ns: int | None = None
    steps_in_mean: int | None = None
    context_per_request: int | None = None


class WarmUp(Struct, frozen=True):
    steps: list[int]
    steady_totals_ns: dict[str, int] | None


class Outlier(Struct, frozen=True):
    job: int
    step: int
    phase: str
    ranks: list[int]
    duration_ns: int
    usual_ns: int
    cause: str
    source_rank: int


class Function(Struct, frozen=True):
    name: str
    lost_ns: int


class PhaseFunctions(Struct, frozen=True):
    phase: str
    cpu_ns: int
    functions: list[Function]


class HostFunctions(Struct, frozen=True):
    named_share: float
    functions: list[Function]
    phases: list[PhaseFunctions] = []


class Moment(Struct, frozen=True):
    rank: int
    start_ns: int
    end_ns: int


class Gain(Struct, frozen=True):
    change: str
    speedup: float
    speedup_low: float
    speedup_high: float
    recorded_speedup: float | None = None
    recorded_speedup_low: float | None = None
    recorded_speedup_high: float | None = None
    is_ceiling: bool = False
    range_reasons: list[str] = []
    phase_speedups: dict[str, float] = {}


class Finding(Struct, frozen=True):
    id: str
    category: str
    title: str
    lost_ns: int
    ranks: list[int]
    steps: list[int]
    confidence: Confidence
    evidence: list[str]
    functions: list[Function]
    fixes: list[str]
    moment: Moment | None
    gain: Gain | None = None
    phase_shares: dict[str, float] = {}


class PhaseTime(Struct, frozen=True):
    phase: str
    median_ns: int


class WhatIf(Struct, frozen=True):
    id: str
    change: str
    speedup: float
    speedup_low: float
    speedup_high: float
    phases: list[PhaseTime]
    bottleneck: Bottleneck
    range_reasons: list[str] = []


class Replay(Struct, frozen=True):
    measured_ns: int
    replayed_ns: int
    inferred_share: float
    fixed_share: float
    caveats: list[str]


class HostShare(Struct, frozen=True):
    phase: str | None
    serial_share: float
    busy_share: float
    ceiling: float | None


class CurvePoint(Struct, frozen=True):
    factor: int
    faster_gpus: float
    more_gpus: float


class Amdahl(Struct, frozen=True):
    run: HostShare
    phases: list[HostShare]
    curve: list[CurvePoint]
    assumptions: list[str]


class Cost(Struct, frozen=True):
    gpu_hour_price: float
    gpus: int
    per_day: float
    losses_per_day: dict[str, float]
    findings_per_day: list[float]
    savings_per_day: dict[str, float]


class Spread(Struct, frozen=True):
    means_ns: list[int]
    deviations_ns: list[int]


class StepGroup(Struct, frozen=True):
    phase: str
    batch_size: int | None
    tokens: int | None
    steps: int
    kernel_times: Spread
    function_times: Spread
    family_times: Spread | None = None
    operator_times: Spread | None = None


class StepProfiles(Struct, frozen=True):
    system_names: list[str]
    code_names: list[str]
    groups: list[StepGroup]
    family_names: list[str] = []
    operator_names: list[str] = []
    kernel_families: list[str] = []


class Observation(Struct, frozen=True):
    id: str
    title: str
    evidence: list[str]
    fixes: list[str]
    gain: Gain | None = None


class Check(Struct, frozen=True):
    id: str
    question: str
    status: Literal["passed", "failed", "unanswered"]
    findings: list[str]
    note: str | None


class ProfilerCost(Struct, frozen=True):
    python_events: int
    low_ns: int
    high_ns: int
    cpu_share_low: float
    cpu_share_high: float
    bottleneck_at_low: str
    has_shapes: bool | None = None


class UnprofiledPhase(Struct, frozen=True):
    phase: str
    basis: UnprofiledBasis
    step_ns: int
    step_low_ns: int
    step_high_ns: int
    median_ns: int
    share: float
    totals_ns: dict[str, int]
    bottleneck: Bottleneck
    summary: str | None = None


class Unprofiled(Struct, frozen=True):
    basis: UnprofiledBasis
    is_corrected: bool
    is_weighed: bool
    basis_ns: int
    totals_ns: dict[str, int]
    causes_ns: dict[str, int]
    cpu_share_low: float
    cpu_share_high: float
    bottlenecks: list[Bottleneck]
    phases: list[UnprofiledPhase]


class Packed(Struct, frozen=True):
    rows: int
    widths: list[int]
    data: bytes


class Lane(Struct, frozen=True):
    kind: LaneKind
    label: str
    events: int


class TimelineProcess(Struct, frozen=True):
    rank: int | None
    label: str
    exact_ns: list[tuple[int, int]]
    lanes: list[Lane]
    events: Packed
    collectives: Packed


class Timeline(Struct, frozen=True):
    start_ns: int
    end_ns: int
    tick_ns: int
    causes: list[str]
    system_names: list[str]
    code_names: list[str]
    processes: list[TimelineProcess]
    thinned: list[str]
    short_names: list[str] = []


class ThreadLoad(Struct, frozen=True):
    pid: int
    tid: int
    thread_name: str
    rank: int | None
    launches: bool
    running_share: float
    waiting_share: float
    preemptions_per_s: float
    affinity: list[tuple[int, int]]
    numa_node: int | None


class SampledGpu(Struct, frozen=True):
    pci_address: str
    model: str | None
    utilisation: float | None
    memory_share: float | None
    throttles: list[str]
    pcie_width: int | None


class HostCourse(Struct, frozen=True):
    duration_ns: int
    given: list[float]
    waited_for: list[float]
    gpu_use: list[float]


class Host(Struct, frozen=True):
    host: str
    diagnosis: Literal["starved", "throttled", "fine"]
    summary: str
    cores_wanted: float
    cores_given: float
    cores_allowed: float | None
    busy_threads: int
    quota_cores: float | None
    throttled_share: float
    pressure: float | None
    threads: list[ThreadLoad]
    sampled_gpus: list[SampledGpu]
    course: HostCourse
    unavailable: list[str]


class Result(Struct, frozen=True):
    """What `analyze` found. Times are integer nanoseconds, and shares run from 0 to 1."""

    schema_version: int
    tracelyzer_version: str
    name: str
    title: str | None
    note: str | None
    redacted: bool
    verdict: Verdict
    findings: list[Finding]
    observations: list[Observation]
    warnings: list[Notice]
    checks: list[Check]
    workload: Workload
    profiler_cost: ProfilerCost | None
    profilers: list[str]
    profiler_notes: list[str]
    basis_ns: int
    totals_ns: dict[str, int]
    causes_ns: dict[str, int]
    phases: list[Phase]
    warm_up: WarmUp | None
    outlier_steps: list[Outlier]
    host_functions: HostFunctions | None
    stragglers: list[Straggler]
    waits: WaitMatrix | None
    top_kernels: list[NamedTime]
    jobs: list[Job]
    gpus: list[Gpu]
    host_processes: list[HostProcess]
    collectives: list[Collective]
    peer_copies: list[PeerCopies]
    worst_stall: Stall | None
    steps: list[Step]
    timeline: Timeline | None
    cut_lists: list[str]
    what_if: list[WhatIf] = []
    replay: Replay | None = None
    amdahl: Amdahl | None = None
    cost: Cost | None = None
    step_profiles: StepProfiles | None = None
    hosts: list[Host] = []
    lookalike_labels: list[str] | None = None
    suspected_collective_ns: int = 0
    hang: Hang | None = None
    excluded: list[Excluded] = []
    unprofiled: Unprofiled | None = None
    latency: Latency | None = None
    work: Work | None = None
    training: Training | None = None
    process_groups: list[GroupCommunication] = []
    memory: Memory | None = None

    def to_json(self) -> str:
        """Return the document that `tracelyzer analyze --json` writes."""
        return json_document(self)

    def __repr__(self) -> str:
        return previews.as_repr("Result", self.__rich_repr__())

    def __rich_repr__(self) -> Iterator[tuple[str, object]]:  # type: ignore[override]
        """Yield a few facts in place of every field, which would fill millions of characters."""
        yield "name", _text.shorten(self.name, previews.MAX_NAME_CHARS)
        yield "bottleneck", self.verdict.bottleneck
        yield "summary", _text.shorten(self.verdict.summary, previews.MAX_SUMMARY_CHARS)
        yield "gpus", len(self.gpus)
        yield "findings", len(self.findings)
        yield "warnings", len(self.warnings)

    def _repr_html_(self) -> str:
        """Return the verdict, the top findings and the warnings, for a notebook to show."""
        basis_ns = (self.unprofiled or self).basis_ns
        findings = [
            f"{one.title} ({_text.percent(one.lost_ns, basis_ns)} of GPU time)"
            if basis_ns
            else one.title
            for one in self.findings
        ]
        return previews.as_html(
            f"{self.title or self.name} (bottleneck: {self.verdict.bottleneck})",
            self.verdict.summary,
            {"Findings": findings, "Warnings": [one.message for one in self.warnings]},
        )


def json_document(record: Struct) -> str:
    """Return a result or a comparison as the indented JSON that --json writes."""
    return _text.escape_json(json.format(json.encode(record), indent=1).decode()) + "\n"
