"""One process, with ledgers worked out by hand. A launch call takes 4 µs."""

from collections import Counter

import pytest

from tests.builder import Trace
from tests.reading import ledger_us, verdict, warnings

HOST_TO_DEVICE = "Memcpy HtoD (Pinned -> Device)"


def with_gap(length=500):
    """Two kernels of 100 µs, and a launch gap between them that begins at 200."""
    trace = Trace()
    trace.kernel(100, 200)
    trace.kernel(200 + length, 300 + length)
    return trace


def test_overlapping_kernels_count_once_and_hide_copies(analyse):
    trace = Trace()
    trace.kernel(100, 110, launched=10)
    trace.kernel(108, 120, launched=20)
    trace.kernel(115, 150, HOST_TO_DEVICE, launched=30, stream=8)
    assert ledger_us(analyse(trace)) == {"work.compute": 20, "memory.host_to_device": 30}


@pytest.mark.parametrize(
    ("name", "category", "cause"),
    [
        (
            "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
            "user_annotation",
            "cpu.data_loading",
        ),
        (
            "vllm/v1/worker/gpu_model_runner.py(1297): _prepare_inputs",
            "python_function",
            "cpu.input_prep",
        ),
        (
            "sglang/srt/managers/scheduler.py(9): get_next_batch_to_run",
            "python_function",
            "cpu.scheduling",
        ),
        (
            "vllm/v1/engine/core.py(9): _process_input_queue",
            "python_function",
            "no_demand.waiting_for_requests",
        ),
        ("cudaMalloc", "cuda_runtime", "memory.allocator"),
        ("hipFree", "cuda_runtime", "memory.allocator"),
        ("aten::mm", "cpu_op", "cpu.dispatch"),
        ("model.py(3): forward", "python_function", "cpu.dispatch"),
    ],
)
def test_a_launch_gap_goes_to_what_the_thread_was_doing(analyse, name, category, cause):
    trace = with_gap()
    trace.span(name, 300, 600, category)
    expected = Counter({"work.compute": 200, "cpu.dispatch": 196, "cpu.launch_call": 4})
    assert ledger_us(analyse(trace)) == expected + Counter({cause: 300})


def test_a_long_wait_for_a_batch_is_named_whole_and_not_by_its_spinning(analyse):
    trace, wait = Trace(), "vllm/shm_broadcast.py(9): acquire_read"
    trace.kernel(100, 200)
    trace.python(wait, 1000, 201_000)
    for start in range(1000, 201_000, 10_000):
        trace.python("vllm/shm_broadcast.py(5): check", start + 1, start + 9000)
    trace.kernel(201_100, 201_200)
    finding = analyse(trace).findings[0]
    assert finding.id == "scheduler_or_no_requests"
    assert [one.name for one in finding.functions] == [wait]


@pytest.mark.parametrize(("gap", "cause"), [(900, "cpu.dispatch"), (5000, "cpu.untraced")])
def test_a_gap_without_spans_is_dispatch_only_if_it_is_short(analyse, gap, cause):
    trace = Trace()
    trace.kernel(100, 200)
    trace.kernel(200 + gap, 300 + gap)
    assert ledger_us(analyse(trace))[cause] == gap - 4


def test_the_innermost_span_that_a_rule_knows_decides(analyse):
    trace = with_gap()
    trace.span("enumerate(DataLoader)#next", 150, 696, "user_annotation")
    trace.span("aten::stack", 250, 350)
    trace.python("Python GC", 400, 450)
    trace.python("Python GC", 500, 600, thread=999)
    ledger = ledger_us(analyse(trace))
    assert (ledger["cpu.data_loading"], ledger["cpu.gc"]) == (446, 50)


def test_a_long_pause_in_unknown_python_is_not_called_dispatch(analyse):
    trace = with_gap(5000)
    trace.python("app.py(1): think", 150, 5196)
    assert ledger_us(analyse(trace))["cpu.host_code"] == 4996


def test_after_a_synchronise_drains_the_queue_unexplained_time_is_sync(analyse):
    trace = with_gap()
    trace.call("cudaStreamSynchronize", 120, 203)
    trace.span("aten::mm", 250, 300)
    trace.python("Python GC", 400, 450)
    ledger = ledger_us(analyse(trace))
    assert ledger == {"work.compute": 200, "cpu.sync": 446, "cpu.gc": 50, "cpu.launch_call": 4}


@pytest.mark.parametrize("kernel", [100, 20_000])
def test_a_long_gap_after_a_synchronise_is_charged_to_the_code_that_fills_it(analyse, kernel):
    trace, end = Trace(), 100 + kernel
    trace.kernel(100, end)
    trace.call("cudaDeviceSynchronize", 112, end + 2)
    trace.kernel(end + 10_000, end + 10_100)
    ledger = ledger_us(analyse(trace))
    assert (ledger["cpu.sync"], ledger.get("cpu.untraced", 0)) == (2, 9994)


def test_the_profilers_own_span_is_overhead_only_inside_this_threads_call(analyse):
    trace = Trace()
    trace.kernel(100, 200)
    trace.op("gemm", 700, 800, trace.call("cudaLaunchKernel", 500, 700))
    trace.add("overhead", "Activity Buffer Request", 520, 680, -1, 0)
    trace.add("overhead", "Buffer Flush", 250, 350, -1, 0)
    assert ledger_us(analyse(trace))["overhead.profiler"] == 160


def test_an_idle_backward_thread_passes_the_gap_to_the_main_thread(analyse):
    trace = Trace()
    trace.kernel(100, 200)
    trace.python("Python GC", 200, 696)
    trace.kernel(700, 800, thread=101)
    assert ledger_us(analyse(trace))["cpu.gc"] == 496


def test_gaps_that_are_not_the_hosts(analyse):
    trace = Trace()
    trace.kernel(1000, 1100, launched=10)
    trace.kernel(1103, 1200, launched=20)
    trace.kernel(1500, 1600, launched=30)
    trace.op("orphan", 1650, 1700, 999)
    result = analyse(trace)
    assert ledger_us(result) == {
        "work.compute": 347,
        "overhead.kernel_gaps": 3,
        "unknown.queued": 300,
        "unknown.missing_launch": 50,
    }
    assert result.verdict.bottleneck == "unknown"
    assert "missing_launches" in warnings(result)


def test_a_spinning_idle_server_is_not_a_slow_scheduler(analyse):
    trace = with_gap(10_000)
    for start in range(200, 10_000, 100):
        trace.python(
            "sglang/srt/managers/scheduler.py(1): self_check_during_idle", start, start + 5
        )
        trace.python(
            "sglang/srt/managers/scheduler.py(2): get_next_batch_to_run", start + 5, start + 99
        )
    result = analyse(trace)
    assert ledger_us(result)["no_demand.waiting_for_requests"] == 9705
    assert result.verdict.limit == "demand"


def test_a_long_wait_for_a_batch_is_not_blamed_on_the_cpu(analyse):
    trace = with_gap(500_000)
    trace.python("vllm/distributed/device_communicators/shm_broadcast.py(1): dequeue", 210, 500_000)
    result = analyse(trace)
    assert result.verdict.bottleneck == "unknown"
    assert ledger_us(result)["unknown.scheduler_or_no_requests"] == 499_790


def graph_replays(recorded):
    trace = Trace()
    for step in range(10):
        at = 1000 * step + 100
        graph = trace.call("hipGraphLaunch", at - 50, at - 40)
        for node in range(3) if step in recorded else ():
            trace.op("gemm", at + 300 * node, at + 300 * node + 299, graph)
        for eager in range(9):
            trace.kernel(at + 900 + 11 * eager, at + 910 + 11 * eager, launched=at + 5 * eager)
    return trace


def test_lost_graph_work_withholds_the_verdict_though_most_launches_are_whole(analyse):
    result = analyse(graph_replays(recorded=[0, 9]))
    assert verdict(result) == ("unknown", [])
    assert "8 of 10 graph launches" in result.verdict.summary


def test_a_gap_after_a_lost_launch_is_unknown(analyse):
    trace = with_gap()
    trace.call("cudaLaunchKernel", 300, 304)
    assert ledger_us(analyse(trace))["unknown.missing_work"] == 400


def test_a_missing_tail_only_warns(analyse):
    trace = graph_replays(recorded=range(10))
    for launch in range(500):
        trace.call("cudaLaunchKernel", 20_000 + 10 * launch, 20_004 + 10 * launch)
    result = analyse(trace)
    assert result.verdict.bottleneck == "none"
    assert list(warnings(result)) == ["short_capture", "missing_tail"]


def test_launches_that_need_no_work_of_their_own_are_not_lost(analyse):
    trace = with_gap()
    trace.call("cudaStreamBeginCapture", 210, 215)
    trace.call("cudaLaunchKernel", 220, 224)
    trace.call("cudaStreamEndCapture", 230, 235)
    trace.call("cuLaunchKernel", 697, 699)  # inside the runtime's call
    assert list(warnings(analyse(trace))) == ["short_capture"]


def two_gpus_taking_turns(blocking):
    trace = Trace()
    for turn in range(6):
        start = 1000 + 1002 * turn
        launched = start - 4 if blocking else 10 * turn + 10
        trace.kernel(start, start + 990, launched=launched, device=turn % 2)
        if blocking:
            trace.call("cudaStreamSynchronize", start, start + 992)
    return trace


@pytest.mark.parametrize("blocking", [False, True])
def test_gpus_of_one_process_that_take_turns_are_a_pipeline(analyse, blocking):
    result = analyse(two_gpus_taking_turns(blocking))
    assert [(gpu.rank, gpu.device) for gpu in result.gpus] == [(0, 0), (1, 1)]
    assert result.verdict.bottleneck == "imbalance"
    assert ledger_us(result, 1)["imbalance.pipeline_bubble"] == 3 * 990


def test_a_gpu_that_was_only_touched_is_not_lost_time(analyse):
    trace = Trace(3, 4)
    trace.kernel(100, 101, "Memset (Device)", device=0)
    trace.kernel(102, 50_000, device=3)
    result = analyse(trace)
    assert result.verdict.bottleneck == "none"
    assert [(gpu.rank, gpu.device) for gpu in result.gpus] == [(3, 3), (4, 0)]


@pytest.mark.parametrize(
    ("count", "expected_us"),
    [(2, {"read part 0": 500, "read part 1": 500}), (20, {"read part N": 10_000})],
)
def test_annotations_that_count_something_are_one_function(analyse, count, expected_us):
    trace = Trace()
    trace.kernel(100, 200)
    for number in range(count):
        start = 200 + 600 * number
        trace.span(f"read part {number}", start, start + 500, "user_annotation")
        trace.kernel(start + 500, start + 600)
    functions = analyse(trace).host_functions.functions
    assert {one.name: one.lost_ns / 1000 for one in functions} == expected_us
