"""What must hold for any trace."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracelyzer
from tests.builder import ALL_REDUCE, SEND_RECEIVE, Trace
from tests.nsight_writer import COMMUNICATOR, Export
from tests.reading import assert_findings_fit, verdict
from tests.simulator import Scenario, simulate
from tracelyzer._report import html, phrases

OPS = ["gemm", "gemm", ALL_REDUCE, ALL_REDUCE, SEND_RECEIVE, "ncclDevKernel_Broadcast_RING_LL"]
OPS += ["Memcpy HtoD (Pageable -> Device)", "Memcpy PtoP (Device -> Device)", "Memset (Device)"]
SPANS = [
    ("gloo:all_reduce", "user_annotation"),
    ("gloo:recv", "user_annotation"),
    ("Python GC", "python_function"),
    ("vllm/shm_broadcast.py(1): dequeue", "python_function"),
    ("vllm/v1/engine/core.py(1): _process_input_queue", "python_function"),
    ("aten::mm", "cpu_op"),
    ("cudaDeviceSynchronize", "cuda_runtime"),
    ("cudaLaunchKernel", "cuda_runtime"),
    ("Buffer Flush", "overhead"),
]
STATES = [("poll", "os_call"), ("", "off_core"), ("Waiting for GIL", "user_annotation")]
NCCL_RANGES = ["ncclAllReduce", "ncclAllGather", "ncclSend", "ncclRecv", "ncclCommInitRank"]
PAYLOAD_KEYS = [
    COMMUNICATOR,
    "Message size [bytes]",
    "Peer rank",
    "Rank",
    "No. of ranks",
    "CUDA device",
]


def senseless_traces(seed):
    """Events at random, obeying none of the rules of real hardware."""
    chance = random.Random(seed)
    count, scale = chance.randint(1, 4), chance.choice([20, 500, 50_000])
    world = chance.choice([None, count, count + 1])

    def interval():
        start = 1000 + chance.uniform(0, 20 * scale)
        return start, start + chance.choice([0, chance.uniform(0, scale), 5 * scale])

    traces = []
    for rank in range(count):
        trace = Trace(rank if world else None, world, host=chance.choice([None, "a", "b"]))
        trace.span("aten::empty", *interval())
        for _ in range(chance.choice([0, 1, 5, 30])):
            place = {"stream": chance.randint(7, 8), "device": int(chance.random() < 0.2)}
            launched = chance.choice([None, interval()[0]])
            trace.kernel(
                *interval(),
                chance.choice(OPS),
                launched=launched,
                thread=chance.randint(100, 101),
                **place,
            )
        for name, category in chance.choices(SPANS, k=chance.choice([0, 10])):
            trace.span(name, *interval(), category, chance.randint(100, 102))
        if chance.random() < 0.3:
            trace.events = [
                e for e in trace.events if e["cat"] != "cuda_runtime" or chance.random() < 0.5
            ]
        if chance.random() < 0.5:
            trace.recorded(*interval())
        traces.append(trace)
    return traces


def senseless_exports(seed):
    """Likewise, with whole graphs, thread states and NCCL payloads."""
    chance, traces = random.Random(seed), senseless_traces(seed)
    for trace in traces:
        for event in list(trace.events):
            start, end = event["ts"], event["ts"] + event["dur"]
            if event["name"] == "gemm" and chance.random() < 0.5:
                event["cat"] = "graph"
            if chance.random() < 0.2:
                name, category = chance.choice(STATES)
                trace.span(name, start, end + 50, category)
    files = [traces] if chance.random() < 0.5 else [[trace] for trace in traces]
    exports = [Export(*some) for some in files]
    for export, some in zip(exports, files, strict=True):
        export.environment(RANK=chance.randint(0, 3), WORLD_SIZE=chance.choice(["", 4]))
        for trace in some:
            for event in (one for one in trace.events if one["name"] == "cudaLaunchKernel"):
                keys = chance.sample(PAYLOAD_KEYS, chance.randint(0, len(PAYLOAD_KEYS)))
                payload = {key: chance.randint(0, 3) for key in keys}
                name, start = chance.choice(NCCL_RANGES), event["ts"] - 1
                export.nccl(trace, name, start, start + chance.choice([0.5, 9]), payload)
    return exports


def assert_balanced(result):
    for gpu in result.gpus:
        assert sum(gpu.ledger_ns.values()) == gpu.window_ns
        assert all(ns > 0 for ns in gpu.ledger_ns.values())
    assert sum(result.totals_ns.values()) == sum(gpu.window_ns for gpu in result.gpus)
    assert len({gpu.rank for gpu in result.gpus}) == len(result.gpus)
    assert_findings_fit(result)


@settings(max_examples=30)
@given(seed=st.integers(0, 2**32))
def test_each_ledger_sums_to_its_window_whatever_the_events(analyse, seed):
    result = analyse(*senseless_traces(seed))
    assert_balanced(result)
    assert phrases.verdict_headline(result) in html.render(result)


@settings(max_examples=20)
@given(seed=st.integers(0, 2**32))
def test_each_ledger_of_an_export_sums_to_its_window(analyse_exports, seed):
    result = analyse_exports(*senseless_exports(seed))
    assert_balanced(result)
    assert phrases.verdict_headline(result) in html.render(result)


scenarios = st.builds(
    Scenario,
    tp=st.sampled_from([2, 4]),
    pp=st.sampled_from([1, 2]),
    steps=st.just(6),
    layers=st.just(3),
    graphs=st.booleans(),
    ranks_per_host=st.sampled_from([2, 8]),
    seed=st.integers(0, 999),
    host_names=st.booleans(),
    group_lists=st.booleans(),
    collective_arguments=st.booleans(),
    stalls=st.sampled_from([{}, {1: 3000}]),
    transfer=st.sampled_from([12, 900]),
)


@settings(max_examples=8)
@given(scenario=scenarios, chance=st.randoms(use_true_random=False))
def test_file_names_and_order_change_nothing(analyse, tmp_path_factory, scenario, chance):
    traces = simulate(scenario).traces
    expected = analyse(*traces)
    assert_balanced(expected)
    folder = tmp_path_factory.mktemp("renamed")
    chance.shuffle(traces)
    paths = [trace.write(folder / f"rank{n}.json.gz") for n, trace in enumerate(traces)]
    result = tracelyzer.analyze(paths[::-1], jobs=1)
    assert result.verdict == expected.verdict
    assert [gpu.ledger_ns for gpu in result.gpus] == [gpu.ledger_ns for gpu in expected.gpus]


@settings(max_examples=12)
@given(scenario=scenarios, rank=st.integers(0, 1), shift=st.sampled_from([-7e5, -300, 2000, 4e9]))
def test_a_shifted_clock_changes_no_verdict(analyse, scenario, rank, shift):
    traces = simulate(scenario).traces
    expected = analyse(*traces)
    traces[rank].shift(shift)
    result = analyse(*traces)
    assert verdict(result) == verdict(expected)
    assert result.totals_ns == pytest.approx(expected.totals_ns, abs=0.01 * expected.basis_ns)
