"""Simulated runs as Nsight Systems exports: ranks, communicators and whole graphs."""

from dataclasses import replace

import pytest

from tests.builder import ALL_REDUCE, SEND_RECEIVE, Trace
from tests.nsight_writer import COMMUNICATOR, CUPTI, Export
from tests.reading import percent, verdict, warnings
from tests.simulator import Scenario, record_graphs_whole, simulate
from tests.simulator.worker import START

BASE = Scenario(steps=5, layers=3, collective_arguments=True)
STALLED = replace(BASE, stalls={2: 1500})
SIZE = "Message size [bytes]"


def traces_of(scenario):
    """Without the one Python frame that no NVTX range stands for."""
    traces = simulate(scenario).traces
    for trace in traces:
        trace.events = [event for event in trace.events if "graphs.py" not in event["name"]]
    return traces


def by_host(traces, each, **options):
    starts = range(0, len(traces), each)
    return [
        Export(*traces[at : at + each], session_start_us=START - 500 - 7 * at, **options)
        for at in starts
    ]


@pytest.mark.parametrize(
    ("scenario", "in_a_file", "inits"),
    [
        (BASE, 4, True),
        (STALLED, 4, False),
        (replace(STALLED, collective_arguments=False), 4, False),
        (replace(STALLED, graphs=True), 1, True),
        (replace(STALLED, ranks_per_host=2), 1, False),
        (replace(BASE, transfer=400, ranks_per_host=2), 2, False),
        (replace(BASE, slow_gpus={1: 2}, allocator_churn={3: 900}, weight_upload=200), 4, True),
        (replace(STALLED, tp=2, pp=2), 2, True),
        (replace(STALLED, tp=2, pp=3), 6, False),
        (replace(STALLED, tp=2, pp=2, graphs=True), 4, False),
        (replace(STALLED, tp=2, dp=2), 4, False),
    ],
)
def test_one_run_in_both_formats_gives_the_same_ledger(
    analyse, analyse_exports, scenario, in_a_file, inits
):
    traces = traces_of(scenario)
    expected = analyse(*traces)
    result = analyse_exports(*by_host(traces, in_a_file, inits=inits)[::-1])
    assert [gpu.ledger_ns for gpu in result.gpus] == [gpu.ledger_ns for gpu in expected.gpus]
    # A verdict on the link holds only for the whole job, whose size an export may not state.
    is_conditional = "unknown_world_size" in warnings(result)
    condition = f" That holds if the job has no more than these {len(traces)} ranks."
    assert result.verdict.summary == expected.verdict.summary + condition * is_conditional
    assert [gpu.figures for gpu in result.gpus] == [gpu.figures for gpu in expected.gpus]
    if not scenario.graphs:  # NCCL marks no range when a graph is replayed
        assert result.collectives == expected.collectives


def test_ranks_come_from_the_communicator_before_the_gpus_order(analyse_exports):
    traces = traces_of(STALLED)
    for rank, trace in enumerate(traces):
        for event in trace.events:
            if event["cat"] == "kernel":
                event["pid"] = event["args"]["device"] = 3 - rank
    stated, unstated = (analyse_exports(Export(*traces, inits=inits)) for inits in (True, False))
    assert verdict(stated) == ("cpu", [2])
    assert verdict(unstated) == ("cpu", [1])
    assert [gpu.job_rank for gpu in stated.gpus] == [0, 1, 2, 3]
    assert [gpu.job_rank for gpu in unstated.gpus] == [None] * 4


@pytest.mark.parametrize(
    ("variables", "in_a_file", "ranks", "world"),
    [
        ({"SLURM_PROCID": 5, "SLURM_NTASKS": 8}, 1, [5], 8),
        ({"PMI_RANK": 3}, 1, [3], None),
        ({"RANK": 1, "WORLD_SIZE": 4, "SLURM_PROCID": 0, "SLURM_NTASKS": 2}, 1, [1], 4),
        ({"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 2}, 2, [2, 3], 4),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8}, 2, [None, None], None),
        ({"LOCAL_RANK": 1, "MY_WORLD_SIZE": 4}, 1, [None], None),
    ],
)
def test_ranks_from_the_launcher(analyse_exports, variables, in_a_file, ranks, world):
    result = analyse_exports(Export(*traces_of(BASE)[:in_a_file]).environment(**variables))
    assert [gpu.job_rank for gpu in result.gpus] == ranks
    assert result.jobs[0].world_size == world


def test_one_host_of_two_does_not_blame_the_link_for_a_stall_on_the_other(analyse_exports):
    first, _ = by_host(traces_of(replace(STALLED, ranks_per_host=2)), 2, inits=True)
    result = analyse_exports(first)
    assert verdict(result) == ("unknown", [])
    assert result.jobs[0].missing_job_ranks == [2, 3]


def test_a_verdict_on_the_link_says_when_the_jobs_size_is_unknown(analyse_exports):
    traces = traces_of(replace(BASE, transfer=400))
    for inits in (True, False):
        result = analyse_exports(Export(*traces, inits=inits))
        assert verdict(result) == ("interconnect", [])
        assert ("unknown_world_size" in warnings(result)) != inits


def test_a_stall_on_an_absent_host_is_not_the_links_even_if_the_jobs_size_is_unknown(
    analyse_exports,
):
    first, _ = by_host(traces_of(replace(STALLED, ranks_per_host=2)), 2, inits=False)
    result = analyse_exports(first)
    assert (result.jobs[0].world_size, verdict(result)) == (None, ("unknown", []))


def test_a_stage_whose_partner_is_absent_says_so(analyse_exports):
    result = analyse_exports(Export(*traces_of(replace(BASE, tp=2, pp=2, stalls={0: 3000}))[2:]))
    assert verdict(result) == ("unknown", [])
    assert "missing_ranks" in warnings(result)


def test_successive_captures_of_the_same_processes_are_not_one_job(analyse_exports):
    later = [trace.shift(60e6) for trace in traces_of(STALLED)]
    result = analyse_exports(
        Export(*traces_of(STALLED)), Export(*later, session_start_us=60_000_000)
    )
    assert verdict(result) == ("cpu", [2])
    assert [gpu.rank for gpu in result.gpus] == [0, 1, 2, 3]
    assert warnings(result).keys() == {"several_runs"}


def test_a_communicator_of_unstated_size_may_reach_absent_ranks(analyse_exports):
    export = Export(*traces_of(STALLED)[:2]).environment(PMI_RANK=0, PMI_SIZE=2)
    assert verdict(analyse_exports(export)) == ("unknown", [])


def test_a_lone_program_in_a_batch_script_lacks_no_ranks(analyse_exports):
    export = Export(*traces_of(replace(BASE, tp=1))).environment(SLURM_PROCID=0, SLURM_NTASKS=8)
    assert warnings(analyse_exports(export)) == {}


def test_one_process_that_drives_two_gpus_in_nccl_groups(analyse_exports):
    trace, ranges = Trace(), []
    for at in range(1000, 9000, 1000):
        ranges += [(at - 30, at - 28), (at - 26, at - 24)]
        for device, work in enumerate((100, 800)):
            trace.kernel(at, at + work, launched=at - 60 + 5 * device, device=device)
            trace.kernel(
                at + work,
                at + 900,
                "ncclDevKernel_AllGather_RING_LL",
                launched=at - 20 + 5 * device,
                device=device,
            )
    export = Export(trace)
    for start, end in ranges:
        export.nccl(trace, "ncclAllGather", start, end, {COMMUNICATOR: 7, SIZE: 1_000_000})
    result = analyse_exports(export)
    (gather,) = result.collectives
    assert verdict(result) == ("imbalance", [1])
    assert (gather.complete_instances, gather.bus_gb_per_s) == (
        8,
        10,
    )  # 1 MB from the peer in 100 µs


def test_grouped_sends_and_receives_with_everyone_are_an_all_to_all(analyse_exports):
    traces = [Trace(rank, 3) for rank in range(3)]
    for rank, trace in enumerate(traces):
        trace.kernel(100, 200, SEND_RECEIVE, device=rank)
    export = Export(*traces)
    for trace in traces:
        for at, name in enumerate(["ncclSend", "ncclRecv"] * 3):
            payload = {COMMUNICATOR: 7, SIZE: 500_000, "Peer rank": at // 2}
            export.nccl(trace, name, 10 + 2 * at, 11 + 2 * at, payload)
    (found,) = analyse_exports(export).collectives
    assert (found.operation, found.complete_instances, found.bus_gb_per_s) == ("all_to_all", 1, 10)


@pytest.mark.parametrize("call", ["ncclGather", "ncclScatter"])
def test_the_roots_own_part_of_a_gather_or_scatter_crosses_no_link(analyse_exports, call):
    traces = [Trace(rank, 4) for rank in range(4)]
    for rank, trace in enumerate(traces):
        trace.kernel(100, 200, SEND_RECEIVE, device=rank)
    export = Export(*traces)
    for trace in traces:
        export.nccl(trace, call, 10, 11, {COMMUNICATOR: 7, SIZE: 1_000_000})
    assert analyse_exports(export).collectives[0].bus_gb_per_s == 30


def test_a_range_from_graph_capture_does_not_describe_a_later_kernel(analyse_exports):
    traces = [Trace(rank, 2) for rank in range(2)]
    for trace in traces:
        trace.call("cuLaunchKernelEx", 12, 13)
        trace.kernel(100, 200, ALL_REDUCE)
    export = Export(*traces)
    for trace in traces:
        export.nccl(trace, "ncclAllReduce", 10, 14, {COMMUNICATOR: 7, SIZE: 9_000_000})
        export.nccl(trace, "ncclAllReduce", 80, 81, {COMMUNICATOR: 7, SIZE: 1_000_000})
    assert analyse_exports(export).collectives[0].bus_gb_per_s == 10


def whole(scenario):
    return Export(*map(record_graphs_whole, traces_of(replace(scenario, graphs=True))))


@pytest.mark.parametrize(
    "scenario", [BASE, replace(BASE, transfer=400), replace(BASE, slow_gpus={1: 2})]
)
def test_whole_graphs_on_several_gpus_are_never_called_healthy(analyse_exports, scenario):
    result = analyse_exports(whole(scenario))
    assert verdict(result) == ("unknown", [])
    assert "--cuda-graph-trace=node" in result.verdict.next_steps[0]
    assert "may hide collectives" in warnings(result)["opaque_graphs"]


def test_whole_graphs_on_one_gpu_can_be_healthy(analyse_exports):
    result = analyse_exports(whole(replace(BASE, tp=1)))
    assert verdict(result) == ("none", [])
    assert result.gpus[0].figures.graph_share == 1
    assert warnings(result) == {}


def test_a_late_host_is_found_through_whole_graphs(analyse, analyse_exports):
    expected = analyse(*traces_of(replace(STALLED, graphs=True)))
    export = whole(STALLED)
    result = analyse_exports(export)
    assert CUPTI + "KERNEL" not in export.tables
    assert verdict(result) == ("cpu", [2])
    assert percent(result, "cpu") == pytest.approx(percent(expected, "cpu"), abs=4)


def test_replicas_do_not_wait_for_each_others_graphs(analyse_exports):
    result = analyse_exports(whole(replace(BASE, tp=1, dp=4, steps=20, stalls={2: 1500})))
    assert result.verdict.culprit_ranks == []
    assert all(sum(gpu.waited_ns.values()) < 0.02 * gpu.window_ns for gpu in result.gpus)
