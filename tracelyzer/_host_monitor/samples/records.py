"""The lines of a file of samples.

docs/reference/host-samples.md describes each key. Keys may only be added.
"""

from typing import Annotated

from msgspec import Meta, Struct

FORMAT = 1
SIGNATURE = b'{"tracelyzer_samples":'

_Amount = Annotated[int, Meta(ge=0, le=2**62)]
_Core = Annotated[int, Meta(ge=0, le=2**16)]
MAX_METRIC = 2**53
_Metric = Annotated[float, Meta(ge=0, le=MAX_METRIC)]
Timer = tuple[_Metric, _Metric]
"""It has the sum of some times in seconds, and their number."""
CoreRanges = list[tuple[_Core, _Core]]
"""Each range of cores includes both of its ends."""


class GpuFacts(Struct, omit_defaults=True):
    pci_address: str
    model: str | None = None
    numa_node: int | None = None
    nvlinks: int | None = None
    paths: list[str] = []
    """These say how PCIe joins this GPU to each of the others, as `nvidia-smi topo` does."""
    max_pcie_width: int | None = None


class Header(Struct):
    tracelyzer_samples: int
    host: str
    numa_nodes: dict[int, CoreRanges] = {}
    gpus: list[GpuFacts] = []


class ThreadSample(Struct, omit_defaults=True):
    pid: int
    tid: int
    name: str
    cores: CoreRanges
    ran_us: list[_Amount]
    """This and `waited_us` hold the time on a core, and in the run queue, in each tick."""
    waited_us: list[_Amount]
    last_core: int | None = None
    turns: _Amount = 0
    """This counts the times that the thread was given a core."""
    preemptions: _Amount = 0
    inner: tuple[int, int] | None = None
    """These are its `pid` and `tid` in its own PID namespace, if that is not the sampler's."""
    inner_host: str | None = None


class QuotaSample(Struct):
    cores: Annotated[float, Meta(gt=0)]
    period_us: _Amount
    throttled_periods: _Amount


class GpuSample(Struct, omit_defaults=True):
    pci_address: str
    utilisation: Annotated[int, Meta(ge=0, le=100)] | None = None
    memory_used: _Amount | None = None
    memory_total: _Amount | None = None
    throttles: list[str] = []
    pcie_width: int | None = None
    watched: bool = False
    """It is true if a watched process uses this GPU."""


class ServerReading(Struct, omit_defaults=True):
    """A server's metrics at one time. Timers and tokens count from the server's start."""

    time_ns: _Amount
    profiled: bool
    waiting: _Metric | None = None
    running: _Metric | None = None
    first_token: Timer | None = None
    between_tokens: Timer | None = None
    queued: Timer | None = None
    prefill: Timer | None = None
    prefill_tokens: _Metric | None = None
    """These are the prompts' tokens that were computed, and not found in a cache."""
    decode_tokens: _Metric | None = None


class Sample(Struct, omit_defaults=True):
    """About one second of a host's activity. Threads that hardly ran are left out."""

    times_ns: Annotated[list[_Amount], Meta(min_length=2)]
    """These are the wall-clock times of the sample's start and of each tick's end."""
    threads: list[ThreadSample] = []
    quotas: list[QuotaSample] = []
    busy_percent: list[Annotated[int, Meta(ge=0, le=100)]] = []
    """This says how busy each of the host's cores was, with any process's work."""
    pressure_us: _Amount | None = None
    gpus: list[GpuSample] = []
    unavailable: list[str] = []
    server: list[ServerReading] = []

    def __post_init__(self) -> None:
        times, ticks = self.times_ns, len(self.times_ns) - 1
        if times != sorted(times) or times[0] == times[-1]:
            raise ValueError("its times do not advance")
        if any(not len(one.ran_us) == len(one.waited_us) == ticks for one in self.threads):
            raise ValueError("a thread lacks some ticks")

    @property
    def ns(self) -> int:
        return self.times_ns[-1] - self.times_ns[0]


class HostSamples(Struct, frozen=True):
    file: str
    header: Header
    samples: list[Sample]
    damaged_lines: int


def parse_cores(text: str) -> CoreRanges:
    """Parse the kernel's list format, such as "0-3,8"."""
    ranges = (part.partition("-") for part in text.strip().split(",") if part)
    return [(int(first), int(last or first)) for first, _, last in ranges]


def core_set(cores: CoreRanges) -> frozenset[int]:
    return frozenset(core for first, last in cores for core in range(first, last + 1))
