"""FLOPs, bytes and rates. Each expected value is worked out from the operator's definition."""

import pytest
from pytest import approx  # noqa: PT013

import tracelyzer
from tests.builder import write_all
from tests.work.programs import BF16, FLASH, GEMM, NORM, Program, pointwise, times_us

QKV = [[2, 128, 4, 64]] * 3
IMAGE, FILTERS, FEATURES = [8, 3, 32, 32], [16, 3, 3, 3], [8, 16, 16, 16]
IMAGE_SIZE, FILTER_SIZE, FEATURE_SIZE = 8 * 3 * 32 * 32, 16 * 27, 8 * 16 * 16 * 16


def values(*texts):
    return {"Concrete Inputs": list(texts)}


def flash(causal):
    return values(*[""] * 5, "128", "128", "0.", causal)


@pytest.mark.parametrize(
    ("name", "shapes", "more", "flops", "size"),
    [
        ("aten::mm", [[2, 8], [8, 4]], {}, 128, 112),
        ("aten::addmm", [[4], [2, 8], [8, 4], [], []], {}, 136, 120),
        ("aten::bmm", [[3, 2, 8], [3, 8, 4]], {}, 384, 336),
        ("aten::_scaled_mm", [[2, 8], [8, 4]], {"dtype": "c10::Float8_e5m2fnuz"}, 128, 64),
        ("aten::_scaled_mm", [[2, 8], [8, 4]], {"dtype": "c10::Float4_e2m1fn_x2"}, 256, 64),
        ("aten::_flash_attention_forward", QKV, flash("False"), 4 * 8 * 128 * 128 * 64, 524_288),
        ("aten::_flash_attention_forward", QKV, flash("True"), 2 * 8 * 128 * 128 * 64, 524_288),
        ("aten::_flash_attention_forward", QKV, {}, None, None),
        (
            "aten::cudnn_convolution",
            [IMAGE, FILTERS],
            values("", "", "[1, 1]", "[2, 2]", "[1, 1]"),
            2 * FEATURE_SIZE * 27,
            2 * (IMAGE_SIZE + FILTER_SIZE + FEATURE_SIZE),
        ),
        (
            "aten::convolution_backward",
            [FEATURES, IMAGE, FILTERS],
            values(*[""] * 7, "False", "", "1", "[True, True, False]"),
            4 * FEATURE_SIZE * 27,
            2 * (2 * IMAGE_SIZE + FILTER_SIZE + FEATURE_SIZE),
        ),
        (
            "vllm::inplace_fused_experts",
            [[1, 64], [8, 256, 64], [8, 64, 128], [1, 2]],
            {},
            2 * 2 * 64 * 384,
            2 * (128 + 2 * 64 * 384),
        ),
        ("aten::mul", [[4, 1, 8], [5, 8]], {}, 160, 2 * (32 + 40 + 160)),
        ("aten::native_layer_norm", [[4, 8], [], [8], [8]], {}, 160, 128),
        ("triton_poi_fused_add_0", [[4, 8], [4, 8], []], {}, None, 128),
        ("triton_tem_fused_mm_0", [[4, 8]], {"kernel_flop": 99, "kernel_num_gb": 1e-6}, 99, 1000),
        ("aten::mm", [[2, "x"], None], {}, None, None),
        ("aten::mm", [[10**200, 10**200], [10**200, 2]], {}, None, None),
    ],
)
def test_the_cost_of_one_call(analyse, name, shapes, more, flops, size):
    program = Program()
    for _ in range(3):
        program.run(GEMM, 50, name, shapes, **more)
    (found,) = analyse(program.trace).work.operators
    assert (found.count, found.flops, found.bytes) == (3, flops, size)


def multiply(analyse, rows, us, kernel=GEMM, dtype=BF16, **program):
    shapes = [[rows, 4096], [4096, 4096]]
    work = analyse(Program(**program).run(kernel, us, "aten::mm", shapes, dtype=dtype).trace).work
    return work.operators[0], work.modelled_share


def test_a_large_multiply_is_set_against_the_peak_of_its_type(analyse):
    flops = 2 * 4096**3
    half, share = multiply(analyse, 4096, 200)
    assert (half.bound, share, half.tflops) == ("compute", 1, approx(flops / 200e6, rel=1e-4))
    assert half.above_floor_ns == approx(200_000 - flops / 989e3, abs=1)
    wide, _ = multiply(analyse, 4096, 4000, "ampere_sgemm_128x64_nn", "float")
    assert (wide.precision, wide.peak_share) == ("fp32", approx(flops / 4000e6 / 67, rel=1e-3))


def test_a_thin_multiply_is_bound_by_memory(analyse):
    found, _ = multiply(analyse, 1, 20)
    assert (found.bound, found.peak_share) == (
        "memory",
        approx(found.bytes / 20e3 / 3350, rel=1e-3),
    )


def test_a_rate_above_the_peak_is_withheld(analyse):
    found, share = multiply(analyse, 4096, 100)
    assert found.exceeds_peak
    assert (found.tflops, found.gb_per_s, found.peak_share, share) == (None, None, None, 0)


def test_an_unknown_gpu_has_rates_but_no_floor(analyse):
    found, _ = multiply(analyse, 4096, 200, model="Simulated GPU")
    assert (found.tflops > 0, found.peak_share, found.above_floor_ns) == (True, None, None)


@pytest.mark.parametrize(
    "marker",
    [
        "execute_12_context_1(sq10sk30sqsq100sqsk300)_generation_2(sq2sk50sqsq2sqsk50)",
        "step[MIXED bs=3 c_sq=10 c_sqsq=100 c_sqsk=300 c_sk=30 g_sq=2 g_sqsq=2 g_sqsk=50 g_sk=50]",
    ],
)
def test_paged_attention_is_modelled_unless_it_has_a_window(analyse, marker):
    program, shapes = Program(), [[12, 8, 64], [12, 2, 64], [12, 2, 64]]
    with program.within(marker):
        for us in (100, 20, 100, 20):
            program.run(FLASH, us, "vllm::unified_attention_with_output", shapes)
    full, windowed = analyse(program.trace).work.operators
    assert (full.flops, full.bytes) == (2 * 8 * 128 * (350 - 50), 2 * 128 * (8 * 12 + 2 * 80))
    assert (windowed.count, windowed.flops) == (2, None)


GRAPH = [(NORM, "_C::rms_norm"), (GEMM, "aten::mm"), (pointwise("MulFunctor"), "aten::mul")]


def capture(*sizes, graph=GRAPH):
    trace, time = Program().trace, 0
    for tokens in sizes:
        trace.call("cudaStreamBeginCapture", time := time + 10, time + 1)
        for _, operator in graph:
            arguments = {"Input Dims": [[tokens, 64], [64, 64]], "Input type": [BF16] * 2}
            trace.span(operator, time := time + 10, time + 8, args=arguments)
            trace.call("cudaLaunchKernel", time + 1, time + 5)
        trace.call("cudaStreamEndCapture", time := time + 10, time + 1)
    return trace


def replays(marker):
    trace = Program().trace
    for start in range(1_000_000, 1_001_200, 300):
        trace.span(marker, start - 50, start, "user_annotation")
        launch = trace.call("cudaGraphLaunch", start - 40, start - 30)
        for number, (kernel, _) in enumerate(GRAPH):
            trace.op(kernel, start + 100 * number, start + 100 * number + 100, launch)
    return trace


DECODE = "execute_context_0(0)_generation_13(13)"


@pytest.mark.parametrize(
    ("marker", "sizes", "rows"),
    [(DECODE, (8, 16, 24), 16), (DECODE, (256,), None), ("ProfilerStep#1", (8, 16), None)],
)
def test_a_replay_has_the_shapes_of_the_capture_for_its_batch(analyse, marker, sizes, rows):
    result = analyse(replays(marker), capture(*sizes))
    assert times_us(result.work.operators) == dict.fromkeys(dict(GRAPH).values(), 400)
    (found,) = (one for one in result.work.operators if one.name == "aten::mm")
    assert (found.count, found.flops) == (4, rows and 2 * rows * 64 * 64)
    assert "skipped_file" not in {one.code for one in result.warnings}


def test_the_capture_of_another_graph_is_not_used(analyse):
    result = analyse(replays(DECODE), capture(16, graph=GRAPH[1:] + GRAPH[:1]))
    assert times_us(result.work.operators) == {"(inside CUDA graphs)": 1200}
    assert "skipped_file" in {one.code for one in result.warnings}


def test_captures_reach_worker_processes(tmp_path):
    folder = write_all([replays(DECODE), capture(16)], tmp_path)
    assert tracelyzer.analyze(folder, jobs=2).work.modelled_share == 1
