"""Writes the observations that a host's samples support, other than a rank's wait for a core."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from msgspec.structs import replace

from tracelyzer import _text
from tracelyzer._diagnosis.hosts.joining import SampledHost
from tracelyzer._diagnosis.hosts.records import numa_node
from tracelyzer._host_monitor.samples.diagnosis import NO_DELAYS, diagnose
from tracelyzer._host_monitor.samples.gpus import GpuLoad, gpus_in_use
from tracelyzer._host_monitor.samples.records import GpuFacts
from tracelyzer._knowledge.thresholds import host_samples as limits
from tracelyzer._result import Observation


def observation(name: str, title: str, *evidence: str | None) -> Observation:
    """Return an observation whose fixes are still to be chosen."""
    return Observation(name, title, list(filter(None, evidence)), [])


def host_observations(host: SampledHost) -> Iterator[Observation]:
    if host.episode and diagnose(host.load) == "fine":
        evidence = f"They were short for {host.episode}."
        yield observation("short_of_cores", "Cores were short at times", evidence)
    knows_gpus = any(one.watched for samples in host.load.gpus.values() for one in samples)
    doubt = [] if knows_gpus else ["It is not known which GPUs the watched processes use."]
    gpus = gpus_in_use(host.load)
    for one in (*_gpu_health(gpus), *_topology(host, gpus)):
        yield replace(one, evidence=[*one.evidence, *doubt])


def _gpu_health(gpus: list[GpuLoad]) -> Iterator[Observation]:
    def which(some: list[GpuLoad]) -> str:
        return "the GPU" if len(gpus) == 1 else f"{len(some)} of {len(gpus)} GPUs"

    if swinging := [one for one in gpus if one.swing]:
        low, high = map(_text.percent, swinging[0].swing or ())
        yield observation(
            "oscillating_use",
            "GPU use oscillates",
            f"On {which(swinging)}, use keeps swinging between {low} and {high}. The host may "
            "stall between batches, or requests may come in bursts.",
        )
    if full := [one for one in gpus if (one.memory or 0) >= limits.MIN_FULL_GPU_MEMORY_SHARE]:
        most = _text.percent(max(one.memory or 0 for one in full))
        evidence = f"On {which(full)}, up to {most} is in use, which leaves the allocator no room."
        yield observation("memory_full", "GPU memory is full", evidence)
    if slowed := [one for one in gpus if one.throttles]:
        reasons = {_text.trace_name(reason, 30) for one in slowed for reason in one.throttles}
        evidence = f"On {which(slowed)}, by {_text.listing(sorted(reasons))}."
        yield observation("gpu_throttled", "GPU clocks are throttled", evidence)


def _topology(host: SampledHost, gpus: list[GpuLoad]) -> Iterator[Observation]:
    by_address = {one.pci_address: one for one in host.files[0].header.gpus}
    facts = [by_address.get(one.pci_address, GpuFacts(one.pci_address)) for one in gpus]
    gpu_nodes = {one.numa_node for one in facts}
    if len(facts) > 1 and all(one.nvlinks == 0 for one in facts):
        evidence = f"None of the {len(facts)} GPUs in use has an active NVLink"
        if len(gpu_nodes - {None}) > 1:
            evidence += ", and they sit on different NUMA nodes"
        yield observation("tp_over_pcie", "The GPUs are joined by PCIe alone", f"{evidence}.")
    narrow = [
        f"x{gpu.pcie_width} of x{fact.max_pcie_width}"
        for gpu, fact in zip(gpus, facts, strict=True)
        if gpu.utilisation and 0 < (gpu.pcie_width or 0) < (fact.max_pcie_width or 0)
    ]
    if narrow:
        evidence = f"Under load, {_text.count(len(narrow), 'link')} ran at {narrow[0]}."
        yield observation("narrow_pcie", "A PCIe link is narrower than it could be", evidence)
    nodes = (numa_node(host, one) for one in host.load.threads if one.busy)
    remote = sum(node not in {None, *gpu_nodes} for node in nodes)
    if remote and gpu_nodes and None not in gpu_nodes:
        threads = _text.count(remote, "busy thread")
        evidence = f"{threads} last ran on a NUMA node with none of the GPUs."
        yield observation("remote_numa", "Threads run far from their GPUs", evidence)


def low_gpu_use(host: SampledHost) -> Observation | None:
    """Return an observation if GPU use is steadily low, and no shortage of cores explains it."""
    load, gpus = host.load, gpus_in_use(host.load)
    uses = [one.utilisation for one in gpus if one.utilisation is not None]
    if not uses or fmean(uses) >= limits.MAX_LOW_GPU_USE_SHARE:
        return None
    if diagnose(load) != "fine" or host.episode or NO_DELAYS in load.unavailable:
        return None
    if any(one.swing or one.peak >= limits.MAX_LOW_GPU_PEAK_SHARE for one in gpus):
        return None
    fact = (
        f"The GPUs are busy {_text.percent(fmean(uses))} of the time, and no thread lacks a core."
    )
    percent_by_pid: Counter[int] = Counter()  # the GIL holds a process's threads to one core in all
    for one in load.threads:
        percent_by_pid[one.last.pid] += round(100 * one.running)
    if max(percent_by_pid.values(), default=0) >= limits.MIN_FILLED_CORE_PERCENT:
        doubt = "A process fills a core: it may be the limit, or only be polling. A trace can tell."
        title = "GPU use is low, though cores are not short"
        return observation("low_use_unexplained", title, fact, doubt)
    guess = "No process fills a core either, so there is probably too little work, or slow I/O."
    return observation("low_use", "GPU use is low, but the host is healthy", fact, guess)
