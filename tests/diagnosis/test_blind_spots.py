"""What a capture cannot show is withheld, or at least lowers the confidence and is said first."""

import pytest

import tracelyzer
from tests.builder import ALL_REDUCE, Trace, write_all
from tests.diagnosis.test_unprofiled import recording
from tests.reading import verdict, warnings
from tests.simulator import Scenario, simulate
from tracelyzer._compare import compare


def busy_gpu(kernels, rank=0, world=1, start=1000, steps=12):
    """Each step of 1 ms runs these kernels back to back, for their lengths in microseconds."""
    trace = Trace(rank, world, host="one")
    for step in range(steps):
        at = begin = start + 1000 * step
        trace.span(f"ProfilerStep#{step}", begin - 500, begin + 500, "user_annotation")
        for number, (name, length) in enumerate(kernels.items()):
            trace.kernel(at, at + length - 1, name, launched=begin - 400 + 20 * number)
            at += length
    return trace


@pytest.mark.parametrize(
    ("name", "world", "bottleneck"),
    [("acme_k7", 8, "unknown"), ("acme_k7", 1, "none"), ("flash_fwd_kernel", 8, "none")],
)
def test_a_rank_without_collectives_is_not_healthy_while_unknown_kernels_could_be_them(
    analyse, name, world, bottleneck
):
    result = analyse(busy_gpu({"gemm": 600, name: 400}, world=world))
    assert verdict(result) == (bottleneck, [])


@pytest.mark.parametrize(
    ("collective", "confidence"), [(ALL_REDUCE, "high"), ("allreduce_fusion_kernel", "medium")]
)
def test_an_all_reduce_that_is_fused_with_a_norm_proves_less(analyse, collective, confidence):
    result = analyse(*(busy_gpu({"gemm": 600, collective: 400}, rank, 2) for rank in range(2)))
    assert (result.verdict.bottleneck, result.verdict.confidence) == ("interconnect", confidence)


@pytest.mark.parametrize(
    ("code", "confidence"), [("save_checkpoint", "medium"), ("shut_down", "high")]
)
def test_a_checkpoint_after_the_last_step_is_not_passed_over(analyse, code, confidence):
    trace = busy_gpu({"gemm": 1000})
    trace.python(f"train.py(9): {code}", 13_100, 90_000)
    trace.kernel(90_100, 90_110, "fill")
    result = analyse(trace)
    assert (result.verdict.bottleneck, result.verdict.confidence) == ("none", confidence)
    assert ("checkpoint_left_out" in warnings(result)) == (code == "save_checkpoint")


def test_a_trace_that_cannot_be_read_is_the_first_doubt_and_a_copy_is_the_last(tmp_path):
    folder = write_all([recording(500)], tmp_path / "run")
    (trace,) = folder.iterdir()
    (folder / "copy.json").write_bytes(trace.read_bytes())
    (folder / "profiler_out_0.txt").write_text("Name  Self CPU %")
    whole = tracelyzer.analyze(folder)
    assert [one.code for one in whole.warnings] == ["profiler_cost", "skipped_file"]
    (folder / "newer.json").write_text('{"traceEvents": [{"ph": "X", "ca')
    damaged = tracelyzer.analyze(folder)
    assert damaged.warnings[0].code == "unreadable_traces"
    assert (whole.verdict.confidence, damaged.verdict.confidence) == ("high", "medium")


@pytest.mark.parametrize(("name", "is_doubted"), [("flash_fwd_kernel", True), ("rms_norm", False)])
def test_a_decode_step_that_grew_in_attention_may_have_a_longer_context(analyse, name, is_doubted):
    def decoding(length):
        trace = recording(length)
        for event in trace.events:
            event["name"] = name if event["name"] == "gemm" else event["name"]
        return analyse(trace)

    assert ("context_length" in warnings(compare(decoding(500), decoding(900)))) == is_doubted


def test_a_comparison_says_if_only_one_run_recorded_shapes(analyse):
    def with_operator(args):
        trace = busy_gpu({"gemm": 1000})
        for at in range(590, 12_000, 1000):
            trace.span("aten::mm", at, at + 30, args=args)
        return analyse(trace)

    plain = with_operator(None)
    shapes = with_operator({"Input Dims": [[8, 8], [8, 8]], "Input type": ["float", "float"]})
    assert "different_profilers" in warnings(compare(plain, shapes))
    assert "different_profilers" not in warnings(compare(shapes, shapes))


def test_a_short_capture_is_never_sure(analyse):
    long, short = (analyse(*simulate(Scenario(tp=1, steps=n)).traces) for n in (12, 2))
    assert (long.verdict.confidence, short.verdict.confidence) == ("high", "medium")
