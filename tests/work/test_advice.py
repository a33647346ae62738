"""Advice on useful work: each simulated fault is told, and its mended twin is not."""

import pytest
from pytest import approx  # noqa: PT013

from tests.work.programs import FLASH, GEMM, NORM, SOFTMAX, Program, advice, model, pointwise
from tracelyzer._report import markdown


def repeated(*kernels):
    program = Program()
    for _ in program.steps(5):
        for _ in range(4):
            for kernel in kernels:
                program.run(*kernel[:4], **(kernel[4] if kernel[4:] else {}))
    return program.trace


LIGHT = [(pointwise(name), 100) for name in ("MulFunctor", "CUDAFunctor_add", "silu_kernel")]
CONVOLUTION = "sm80_xmma_fprop_implicit_gemm_bf16bf16", 300
SCORES = GEMM, 100, "aten::bmm"


@pytest.mark.parametrize(
    ("kernels", "expected", "speedup"),
    [
        ([(GEMM, 300), *LIGHT], "fusion", 600 / 400),
        ([("cudnn::ops::nchwToNhwcKernel", 100), CONVOLUTION], "layout", 400 / 300),
        ([(NORM, 100), SCORES, (SOFTMAX, 200), SCORES], "unfused_attention", 500 / 200),
        ([(NORM, 100), (GEMM, 400, "aten::mm", [[512, 64], [64, 50257]])], "alignment", 500 / 200),
        ([(NORM, 100), ("cutlass_80_tensorop_bf16_s16816gemm_tn_align1", 400)], "alignment", 2.5),
        ([(GEMM, 100), (NORM, 100, None, None, {"grid": 0.060606})], "small_kernels", 200 / 150),
        ([("cutlass_80_tensorop_s1688gemm_64x64_tn_align4", 200)], "precision", 2),
    ],
)
def test_a_fault_gets_its_advice_and_a_ceiling(analyse, kernels, expected, speedup):
    result = analyse(repeated(*kernels))
    first = result.observations[0]
    assert (result.verdict.bottleneck, advice(result)) == ("none", [expected])
    assert (first.gain.speedup, first.gain.is_ceiling) == (approx(speedup, rel=0.01), True)
    assert first.fixes[0] in result.verdict.next_steps
    assert "nothing_to_fix" not in {one.id for one in result.observations}
    assert markdown.sentence(first.title) in markdown.render(result)


@pytest.mark.parametrize(
    "kernels",
    [
        [(GEMM, 300), ("triton_poi_fused_add_0", 100), ("triton_poi_fused_mul_1", 100), LIGHT[0]],
        [(GEMM, 100), LIGHT[0], (FLASH, 100), LIGHT[1]],
        [(NORM, 100), (GEMM, 100, "aten::mm"), (SOFTMAX, 200), (GEMM, 100, "aten::mm")],
        [(NORM, 100), (GEMM, 400, "aten::mm", [[511, 64], [64, 50304]])],
        [CONVOLUTION],
    ],
)
def test_sound_kernels_get_none(analyse, kernels):
    assert advice(analyse(repeated(*kernels))) == []


def test_a_sound_model_has_nothing_to_fix(analyse):
    assert "nothing_to_fix" in {one.id for one in analyse(model()).observations}


def generation(tokens, has_shapes=True):
    program = Program()
    for step in program.steps(len(tokens)):
        shapes = [[tokens[step], 512], [512, 512]] if has_shapes else None
        program.run(GEMM, 50 + 10 * tokens[step], "aten::mm", shapes).run(FLASH, 100 + step)
    return program.trace


@pytest.mark.parametrize(
    ("tokens", "has_shapes", "is_told"),
    [
        (range(500, 512), True, True),
        (range(10, 40), False, True),
        ([1] * 12, True, False),
        ([1] * 12, False, False),
        ([40, 55, 41, 70, 72, 30, 90, 91, 20, 64], True, False),
    ],
)
def test_multiplies_that_grow_with_each_token_lack_a_cache(analyse, tokens, has_shapes, is_told):
    assert ("kv_cache" in advice(analyse(generation(tokens, has_shapes)))) == is_told


def test_advice_is_ranked_among_the_findings_by_its_gain(analyse):
    program = Program()
    for _ in program.steps(8):
        program.host = program.gpu
        with program.within("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            program.host += 2000
        program.run("ampere_sgemm_128x64_nn", 8000)
        program.trace.call("cudaStreamSynchronize", program.host, program.gpu)
        program.host = program.gpu
    result = analyse(program.trace)
    better, lesser = result.observations[0], result.findings[0]
    assert better.gain.speedup > lesser.gain.speedup
    ticket = markdown.render(result)
    assert ticket.index(f"1. **{better.title}") < ticket.index(f"2. **{lesser.title}")
