"""Each backend of PyTorch's profiler has its own categories and names for the same things."""

import pytest

from tests.builder import ALL_REDUCE, Trace
from tests.importers.kineto.test_compiled_reader import compiled_share
from tests.importers.kineto.test_importer import read
from tests.reading import warnings
from tests.rewriting import text_of
from tracelyzer._knowledge.patterns import CALL_KINDS


def monitor_copy(direction, source, target):
    return {"copy kind": direction, "src kind": source, "dst kind": target, "bytes": 1 << 20}


@pytest.mark.parametrize(
    ("name", "args", "route", "pageable"),
    [
        ("Memcpy", monitor_copy("HtoD", "pageable", "device"), "host_to_device", True),
        ("Memcpy", monitor_copy("HtoD", "pinned", "device"), "host_to_device", False),
        ("Memcpy", monitor_copy("DtoH", "device", "pageable"), "device_to_host", True),
        ("Memcpy", monitor_copy("DtoD", "device", 11), "on_device", False),
        ("Memcpy", monitor_copy("PtoP", "device", "device"), "peer", False),
        ("Memcpy M2D (MEMORY -> DEVICE)", {}, "host_to_device", True),
        ("Memcpy H2D (HOST -> DEVICE)", {}, "host_to_device", False),
        ("Memcpy D2M (DEVICE -> MEMORY)", {}, "device_to_host", True),
        ("Memcpy D2H (DEVICE -> HOST)", {}, "device_to_host", False),
        ("Memcpy D2D (DEVICE -> DEVICE)", {}, "on_device", False),
    ],
)
def test_a_copys_route_and_memory(name, args, route, pageable):
    (trace := Trace()).kernel(10, 20, name, args=args)
    trace.kernel(30, 40, "gemm_H2D")
    process = read(trace)
    assert process.gpu_ops["route"].to_list() == [route, None]
    assert (process.gpu_ops["pageable"][0], process.remarks) == (pageable, [])


def test_the_monitors_uploads_are_charged_as_uploads(analyse):
    (trace := Trace()).kernel(10, 900, "Memcpy", args=monitor_copy("HtoD", "pinned", "device"))
    assert analyse(trace).causes_ns["memory.host_to_device"] == 890_000


def test_a_copy_without_a_direction_is_warned_of(analyse):
    (trace := Trace()).kernel(10, 900, "Memcpy", args=monitor_copy(0, "unknown", "unknown"))
    assert "undirected_copies" in warnings(analyse(trace))


def test_a_node_that_was_moved_to_another_row_keeps_its_stream():
    (trace := Trace()).kernel(10, 20, stream=900, args={"original_stream": 13})
    assert read(trace).gpu_ops["stream"].to_list() == [13]


@pytest.mark.parametrize(
    ("stream", "record", "kept"), [(7, 1, 1), (-1, 1, 0), (2**32 - 1, 1, 0), (7, -1, 0)]
)
def test_only_a_wait_that_states_its_source_is_kept(stream, record, kept):
    (trace := Trace()).kernel(10, 20)
    args = {"device": 0, "stream": 9, "correlation": 2, "wait_on_stream": stream}
    args["wait_on_cuda_event_record_corr_id"] = record
    trace.add("cuda_sync", "Stream Wait Event", 11, 12, 0, 9, args)
    assert len(read(trace).stream_waits) == kept


@pytest.mark.parametrize(
    ("calls", "kernels"),
    [
        ("xpu_runtime", "kernel"),
        ("xpu_driver", "kernel"),
        ("privateuse1_runtime", "kernel"),
        ("privateuse1_driver", "kernel"),
        ("mtia_runtime", "mtia_ccp_events"),
    ],
)
def test_a_backend_gets_the_same_ledger_as_cuda(analyse, calls, kernels):
    trace = Trace()
    for at in range(100, 5000, 100):
        trace.kernel(at, at + 10)
    expected = analyse(trace)
    for event in trace.events:
        event["cat"] = {"cuda_runtime": calls, "kernel": kernels}[event["cat"]]
    result = analyse(trace)
    assert (result.causes_ns, warnings(result)) == (expected.causes_ns, warnings(expected))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("urEnqueueKernelLaunch", "kernel_launch"),
        ("piextEnqueueCooperativeKernelLaunch", "kernel_launch"),
        ("zeCommandListAppendLaunchKernel", "kernel_launch"),
        ("runFunction - job_prep_and_submit_for_execution", "kernel_launch"),
        ("urEnqueueUSMMemcpy", "async_copy"),
        ("piextUSMEnqueueMemcpy", "async_copy"),
        ("urEnqueueUSMFill", "async_copy"),
        ("zeEventHostSynchronize", "sync"),
        ("urQueueFinish", "sync"),
        ("urUSMDeviceAlloc", "allocator"),
        ("cudaMemcpy", "blocking_copy"),
    ],
)
def test_what_a_call_does(name, kind):
    (trace := Trace()).call(name, 10, 20)
    assert CALL_KINDS.label(read(trace).calls["name"]).to_list() == [kind]


def xpu_trace():
    trace = Trace()
    for at in range(1000, 50_000, 1000):
        trace.kernel(at, at + 10)
        trace.span("xccl::allreduce", at + 20, at + 60, "collective_comm")
        trace.kernel(at + 50, at + 300, "anonymous")
        trace.kernel(at + 300, at + 310, launched=at + 30, thread=101)
        trace.add("xpu_sync", "zeEventHostSynchronize", at + 70, at + 312, -1, 100)
        trace.add("xpu_sync", "zeCommandListAppendBarrier", at + 70, at + 71, -1, 100)
        trace.kernel(at + 400, at + 410, "Memcpy", args=monitor_copy("HtoD", "pinned", "device"))
    return trace


def test_a_hosts_collective_names_the_kernels_that_it_launched():
    process = read(xpu_trace())
    assert process.gpu_ops["collective"].to_list() == [None, "xccl::allreduce", None, None] * 49
    assert process.spans["name"].to_list() == ["xccl::allreduce"] * 49


def test_a_devices_collective_is_gpu_work():
    (trace := Trace()).kernel(10, 20)
    trace.add("collective_comm", "allgather", 20, 90, 0, 3)
    process = read(trace)
    row = process.gpu_ops.select("kind", "collective", "device", "stream").row(1)
    assert (row, len(process.spans)) == (("kernel", "allgather", 0, 3), 0)


def test_an_xpu_wait_is_one_call_on_its_thread():
    (trace := Trace()).kernel(10, 20)
    correlation = trace.call("zeEventHostSynchronize", 11, 22)
    trace.add("xpu_sync", "zeEventHostSynchronize", 11, 22, -1, 100, {"correlation": correlation})
    trace.add("xpu_sync", "zeFenceHostSynchronize", 30, 40, -1, 100, {"correlation": 50})
    calls = read(trace).calls
    assert (calls["correlation"].to_list(), calls["thread"].n_unique()) == ([1, 2, 50], 1)


def test_only_mtias_kernels_and_copies_are_work():
    trace = Trace()
    for at, name in enumerate(["job", "dma_request", "event_wait"], 1):
        trace.add("mtia_ccp_events", name, 10 * at, 10 * at + 5, 0, 1)
    assert read(trace).gpu_ops["kind"].to_list() == ["kernel", "copy"]


@pytest.mark.usefixtures("compiled_reader")
def test_both_readers_agree_on_the_backends():
    assert compiled_share(text_of(xpu_trace())) > 0.7


@pytest.mark.parametrize(
    ("size", "header", "members"),
    [(2, [], None), (1, [], None), (4, [], (0, 1, 2, 3)), (2, [(3, 1)], (1, 3))],
)
def test_an_empty_list_of_ranks_is_not_the_first_ranks(size, header, members):
    args = {"Process Group Name": "0", "Process Group Ranks": "[]", "Group size": size}
    (trace := Trace(1, 4, groups=header)).kernel(10, 20, ALL_REDUCE, args=args)
    assert read(trace).origin.groups.get("0") == members


def test_nameless_groups_without_ranks_are_not_taken_for_one():
    trace = Trace(1, 4)
    for size in (2, 4):
        args = {"Process Group Ranks": "[]", "Group size": size}
        trace.kernel(10 * size, 10 * size + 5, ALL_REDUCE, args=args)
    assert read(trace).gpu_ops["group"].to_list() == [None, None]


@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        *[(name, 1) for name in ("Float4_e2m1fn_x2", "Float8_e8m0fnu", "Float8_e5m2fnuz")],
        *[("Float8_e4m3fnuz", 1), ("UInt16", 2), ("UInt32", 4), ("UInt64", 8), ("ComplexFloat", 8)],
    ],
)
def test_a_collectives_size(dtype, size):
    (trace := Trace()).kernel(10, 20, ALL_REDUCE, args={"dtype": dtype, "In msg nelems": 100})
    assert read(trace).gpu_ops["bytes"].to_list() == [100 * size]
