"""HolisticTraceAnalysis as a second opinion. docs/internals/validation.md lists the differences."""

import pytest

import tracelyzer
from tests.builder import ALL_REDUCE, Trace

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def both(monkeypatch):
    from hta.trace_analysis import TraceAnalysis

    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")

    def read(path):
        (gpu,) = tracelyzer.analyze(path).gpus
        files = {gpu.rank: str(path)}
        return gpu, TraceAnalysis(files, str(path.parent), include_last_profiler_step=True)

    return read


def assert_same_busy_time(gpu, hta):
    theirs = hta.get_temporal_breakdown(visualize=False).iloc[0]
    busy_us = theirs["kernel_time(us)"] - theirs["idle_time(us)"]
    assert gpu.activity.span_ns / 1000 == pytest.approx(theirs["kernel_time(us)"], rel=1e-3)
    assert gpu.activity.busy_ns / 1000 == pytest.approx(busy_us, rel=1e-3)


def assert_same_overlap(gpu, hta):
    theirs = hta.get_comm_comp_overlap(visualize=False)["comp_comm_overlap_pctg"].iloc[0]
    ours = gpu.figures.communication
    assert theirs > 0
    assert 100 * ours.hidden_ns / (ours.hidden_ns + ours.exposed_ns) == pytest.approx(
        theirs, abs=0.1
    )


@pytest.mark.parametrize(
    "name",
    [
        "blocking-copies",
        "deepseek-overlap",
        "rocm-vllm-piecewise",
        "rocm-vllm-decode",
        "vllm-one-gpu",
    ],
)
def test_busy_time(real_traces, both, name):
    assert_same_busy_time(*both(real_traces / "torch" / f"{name}.json.gz"))


@pytest.mark.parametrize(
    "pattern", ["ddp-rank0*", "vllm-tp16/*/*rank11.*", "vllm-tp16/*/*rank12.*"]
)
def test_busy_time_and_overlap_where_all_collectives_are_nccl(real_traces, both, pattern):
    gpu, hta = both(*(real_traces / "torch").glob(pattern))
    assert_same_busy_time(gpu, hta)
    assert_same_overlap(gpu, hta)


def test_on_a_trace_of_our_own(both, tmp_path):
    trace = Trace(0, 2)
    for at in range(100, 5000, 700):
        trace.span("aten::mm", at - 10, at + 400)
        trace.kernel(at, at + 400)
        trace.kernel(at + 300, at + 550, ALL_REDUCE, stream=8)
    gpu, hta = both(trace.write(tmp_path / "rank0.json"))
    assert_same_busy_time(gpu, hta)
    assert_same_overlap(gpu, hta)
