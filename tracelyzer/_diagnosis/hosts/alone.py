"""Diagnoses samples that come without a trace. They show the host, but no lost GPU time."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from tracelyzer import _result, _text
from tracelyzer._diagnosis.document import empty_result
from tracelyzer._diagnosis.hosts.joining import SampledHost
from tracelyzer._diagnosis.hosts.observations import host_observations, low_gpu_use
from tracelyzer._diagnosis.hosts.records import host_records
from tracelyzer._diagnosis.observations import latency_observations
from tracelyzer._diagnosis.verdict import first_fixes
from tracelyzer._diagnosis.warnings import sample_warnings, skipped_file_warnings
from tracelyzer._host_monitor.samples.diagnosis import (
    NO_DELAYS,
    LoadHistory,
    diagnose,
    explain,
    worst_thread,
)
from tracelyzer._host_monitor.samples.load import Load
from tracelyzer._host_monitor.samples.records import HostSamples
from tracelyzer._host_monitor.samples.serving import Serving
from tracelyzer._knowledge.advice import fixes_for

_ADD_A_TRACE = (
    "To see what this costs the GPUs, record a trace at the same time (tracelyzer watch --profile "
    "URL, or tracelyzer.capture), and analyse both together."
)
_TITLES = {
    "starved": "The watched processes are starved of cores",
    "throttled": "The watched processes are throttled by their CPU quota",
}


def conclude_samples(name: str, files: Sequence[HostSamples], skipped: list[str]) -> _result.Result:
    hosts = _sampled_hosts(files)
    short = [host for host in hosts if diagnose(host.load) != "fine"]
    findings = [_shortage_finding(short, len(hosts))] if short else []
    found = (one for host in hosts for one in (*host_observations(host), low_gpu_use(host)))
    observations = {one.id: replace(one, fixes=fixes_for(one.id)) for one in found if one}
    titles = [one.title for one in observations.values()]
    bottleneck: _result.Bottleneck = "unknown"
    if short:
        bottleneck, summary = "cpu", f"{findings[0].title}: {explain(short[0].load)}."
    elif observations.keys() == {"low_use"} and all(map(low_gpu_use, hosts)):
        bottleneck, summary = "none", f"{titles[0]}: the samples show nothing that slows it down."
    else:
        is_blind = any(NO_DELAYS in host.load.unavailable for host in hosts)
        cores = "Waits for a core could not be measured" if is_blind else "Cores were mostly enough"
        more = f" {titles[0]}." if titles else ""
        summary = f"{cores}, and samples alone cannot tell where GPU time went.{more}"
    serving = Serving.find(files)
    of_latency = [replace(one, fixes=fixes_for(one.id)) for one in latency_observations(serving)]
    steps = [*first_fixes(findings), _ADD_A_TRACE]
    return replace(
        empty_result(name, _result.Verdict(bottleneck, [], "unknown", None, None, summary, steps)),
        findings=findings,
        observations=[*of_latency, *observations.values()],
        latency=serving.latency() if serving else None,
        warnings=[*skipped_file_warnings(skipped), *sample_warnings(files, [])],
        hosts=host_records(hosts),
    )


def _sampled_hosts(files: Sequence[HostSamples]) -> list[SampledHost]:
    """Group the files of each host that overlap in time. The worst shortage comes first."""
    groups: dict[str, list[list[HostSamples]]] = defaultdict(list)
    for file in sorted(files, key=lambda one: (one.header.host, one.samples[0].times_ns[0])):
        own = groups[file.header.host]
        if not own or all(
            one.samples[-1].times_ns[-1] < file.samples[0].times_ns[0] for one in own[-1]
        ):
            own.append([])
        own[-1].append(file)
    hosts = [_sampled_host(group) for own in groups.values() for group in own]
    return sorted(hosts, key=lambda host: -host.load.shortfall)


def _sampled_host(files: list[HostSamples]) -> SampledHost:
    histories = [LoadHistory() for _ in files]
    for history, file in zip(histories, files, strict=True):
        for sample in file.samples:
            history.add(sample)
    episode = next(filter(None, (one.episode for one in histories)), None)
    return SampledHost(files, Load.merged([one.load() for one in histories]), episode=episode)


def _shortage_finding(short: list[SampledHost], host_count: int) -> _result.Finding:
    load = short[0].load
    thread, diagnosis = worst_thread(load), diagnose(load)
    evidence = [f"Over {_text.duration(load.ns)}: {explain(load)}."]
    if host_count > 1:
        evidence.append(f"Cores are short in {len(short)} of the {host_count} hosts or watches.")
    name = "cpu_quota" if diagnosis == "throttled" else "starved_host"
    return _result.Finding(
        id=name,
        category="cpu",
        title=_TITLES[diagnosis],
        lost_ns=round(thread.waiting * load.ns) if thread else 0,
        ranks=[],
        steps=[],
        confidence="high",
        evidence=evidence,
        functions=[],
        fixes=fixes_for(name),
        moment=None,
    )
