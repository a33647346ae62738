"""What a capture cannot show is withheld, or at least lowers the confidence and is said first."""

import pytest

import tracelyzer
from tests.builder import ALL_REDUCE, Trace, write_all
from tests.diagnosis.test_unprofiled import recording
from tests.reading import verdict, warnings
from tests.simulator import Scenario, simulate
from tracelyzer._compare import compare
from tracelyzer._result.gates import ShareGate, slowdowns


def busy_gpu(kernels, rank=0, world=1, start=1000, steps=12, period=1000):
    """Each step runs these kernels back to back, for their lengths in microseconds."""
    trace = Trace(rank, world, host="one")
    for step in range(steps):
        at = begin = start + period * step
        trace.span(f"ProfilerStep#{step}", begin - 500, begin - 500 + period, "user_annotation")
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
    ("collective", "bottleneck"),
    [(ALL_REDUCE, "interconnect"), ("allreduce_fusion_kernel", "unknown")],
)
def test_the_link_is_not_blamed_for_what_may_be_a_fused_norm(analyse, collective, bottleneck):
    result = analyse(*(busy_gpu({"gemm": 860, collective: 140}, rank, 2) for rank in range(2)))
    assert result.verdict.bottleneck == bottleneck


@pytest.mark.parametrize(
    ("name", "bottleneck"), [("acme_p2p_k7", "interconnect"), ("acme_k7", "unknown")]
)
def test_a_kernel_known_only_by_its_timing_does_not_prove_a_slow_link(analyse, name, bottleneck):
    def rank(gemm, number):
        return busy_gpu({"gemm": gemm, name: 1000 - gemm}, number, 2, steps=40)

    result = analyse(rank(500, 0), rank(560, 1))
    assert ("inferred_collectives" in warnings(result), result.verdict.bottleneck) == (
        True,
        bottleneck,
    )


@pytest.mark.parametrize(
    ("code", "bottleneck"), [("save_checkpoint", "unknown"), ("shut_down", "none")]
)
def test_a_checkpoint_after_the_last_step_is_not_passed_over(tmp_path, code, bottleneck):
    trace = busy_gpu({"gemm": 1000})
    trace.python(f"train.py(9): {code}", 13_100, 90_000)
    trace.kernel(90_100, 90_110, "fill")
    result = tracelyzer.analyze(folder := write_all([trace], tmp_path / "run"))
    assert result.verdict.bottleneck == bottleneck
    assert any(ShareGate.parse("cpu=20%").failures(result)) == (bottleneck == "unknown")
    assert tracelyzer.analyze(folder, steps="2-9").verdict.bottleneck == "none"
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


def decoding(kernel, length, context=None):
    """Each decode step runs this kernel for `length` microseconds, beside a multiply."""
    trace = busy_gpu({"gemm": 300, kernel: length}, period=300 + length)
    marker = f"execute_context_0(0)_generation_8(sq8{f'sk{8 * context}' if context else ''})"
    for event in trace.events:
        if event["name"].startswith("ProfilerStep"):
            event["name"] = marker
    return trace


@pytest.mark.parametrize(
    ("kernels", "contexts", "expected"),
    [
        (["flash_fwd_kernel"] * 2, (None, None), ("unknown", "context")),
        (["flash_fwd_kernel"] * 2, (1000, 2000), ("unknown", "context")),
        (["flash_fwd_kernel"] * 2, (1000, 1000), ("slower", None)),
        (["flash_fwd_kernel", "paged_attention_v1"], (None, None), ("slower", None)),
        (["rms_norm"] * 2, (None, None), ("slower", None)),
    ],
)
def test_a_longer_context_is_not_called_a_regression(analyse, kernels, contexts, expected):
    runs = [analyse(decoding(*one)) for one in zip(kernels, (300, 700), contexts, strict=True)]
    found = compare(*runs)
    assert (found.verdict, found.phases[0].confound) == expected
    assert len(list(slowdowns(found, runs, 0.05))) == 1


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


@pytest.mark.parametrize(
    ("own_us", "shapes", "expected"),
    [
        ((3, 3), (True, False), "unknown"),
        ((3, 3), (False, True), "unknown"),
        ((3, 4.22), (True, False), "unknown"),
        ((12, 3), (True, False), "faster"),
        ((3, 12), (True, False), "slower"),
    ],
)
def test_a_change_of_profiler_settings_neither_makes_nor_hides_a_change(
    analyse, own_us, shapes, expected
):
    """Recording shapes costs each of these operators 1.22 microseconds."""
    settings = zip(own_us, shapes, strict=True)
    runs = [analyse(recording(500, own_us=us, shapes=on)) for us, on in settings]
    found = compare(*runs)
    assert found.verdict == expected
    assert any(slowdowns(found, runs, 0.05)) == (expected != "faster")


def test_a_short_capture_is_never_sure(analyse):
    long, short = (analyse(*simulate(Scenario(tp=1, steps=n)).traces) for n in (12, 2))
    assert (long.verdict.confidence, short.verdict.confidence) == ("high", "medium")
