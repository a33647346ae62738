"""Where useful work goes, in simulated programs."""

import json
from pathlib import Path

import polars as pl
import pytest
from pytest import approx  # noqa: PT013

import tracelyzer
from tests.builder import ALL_REDUCE, Trace
from tests.work.programs import FLASH, GEMM, NORM, Program, assert_views_sum, model, times_us
from tracelyzer._compare import compare
from tracelyzer._knowledge.kernel_names import families, short_name


@pytest.mark.parametrize(
    ("name", "short", "family"),
    [
        ("void marlin::Marlin<half, 256, 4>(int4 const*)", "marlin::Marlin", "matmul"),
        ("ampere_sgemm_128x64_nn", "ampere_sgemm", "matmul"),
        ("void fused_moe_kernel<cutlass::gemm::Shape<4>>()", "fused_moe_kernel", "experts"),
        ("triton_poi_fused_addmm_attention_12", "triton_poi_fused_addmm_attention", "elementwise"),
        (
            "void cutlass::device_kernel<flash::FlashAttnBwd<2>>(P)",
            "flash::FlashAttnBwd",
            "attention",
        ),
        ("_ZN4vllm15rms_norm_kernelIfLi8EEEvPT_", "vllm::rms_norm_kernel", "norm"),
        (
            "void deep_gemm::sm90_fp8_gemm_1d2d_impl<128u, (deep_gemm::GemmType)2>(float*)",
            "deep_gemm::sm90_fp8_gemm_1d2d_impl<grouped>",
            "experts",
        ),
        (
            "void deep_gemm::sm90_fp8_gemm_1d2d_impl<128u, (deep_gemm::GemmType)0>(float*)",
            "deep_gemm::sm90_fp8_gemm_1d2d_impl",
            "matmul",
        ),
        (
            "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, "
            "at::native::MeanOps<float>>>(R)",
            "reduce<MeanOps>",
            "reduction",
        ),
        ("void mul_mat_vec_q<(ggml_type)12, 1>(const void*)", "mul_mat_vec_q", "matmul"),
        ("void summarise<GemmTraits>(float*)", "summarise", "other"),
        ("a name that no compiler wrote", "a name that no compiler wrote", "other"),
    ],
)
def test_a_kernel_has_a_short_name_and_a_family(name, short, family):
    assert (short_name(name), families(pl.Series([name])).item()) == (short, family)


def test_kernels_that_overlap_share_their_time(analyse):
    trace = Trace()
    trace.kernel(100, 400, GEMM)
    trace.kernel(200, 500, FLASH, stream=8)
    trace.kernel(500, 600, NORM, launched=300)
    result = analyse(trace)
    assert times_us(result.work.families, "family") == {
        "matmul": 200,
        "attention": 200,
        "norm": 100,
    }
    assert_views_sum(result)


def test_a_selection_counts_only_the_part_of_a_kernel_within_it(tmp_path):
    trace = Program().run(GEMM, 10_000).run(FLASH, 10_000).trace
    result = tracelyzer.analyze(trace.write(tmp_path / "t.json"), time="8ms:11ms")
    assert times_us(result.work.families, "family") == approx({"matmul": 2000, "attention": 1000})


def test_work_and_collectives_count_for_the_code_around_their_launch(analyse):
    program = Program()
    for layer in range(10):
        with program.within(f"block {layer}"), program.within("app.py(3): run", "python_function"):
            with (
                program.within(f"nn.Module: Linear_{layer}", "python_function"),
                program.within("torch/nn/functional.py(9): linear", "python_function"),
            ):
                program.run(GEMM, 100, "aten::mm")
            with program.within("nccl:all_reduce"):
                program.run(ALL_REDUCE, 30)
    result = analyse(program.run(NORM, 50).trace)
    work = result.work
    assert times_us(work.operators) == {"aten::mm": 1000, "(no operator)": 50}
    assert times_us(work.modules) == {"nn.Module: Linear": 1000, "(no module)": 50}
    assert times_us(work.source_lines) == {"app.py(3): run": 1000, "(no source line)": 50}
    first = work.annotations[0]
    assert (first.name, first.total_ns, first.collective_ns) == ("block N", 1_000_000, 300_000)
    assert_views_sum(result)


def test_a_long_list_ends_in_the_sum_of_the_rest(analyse):
    program = Program()
    for number in range(150):
        program.run(f"kernel{number}", 20 + number, f"acme::op{number}")
    result = analyse(program.trace)
    assert result.work.operators[-1].count == 50
    assert_views_sum(result)


def test_rules_add_kernels_and_families(command):
    Program().run("acme_mixer", 300).run("stamp<gemm>", 200).run(GEMM, 100).trace.write(
        Path("t.json")
    )
    Path("rules.toml").write_text(
        "[family]\nwatermark = ['^stamp']\n[purpose]\nattention = ['mixer']"
    )
    done = command("analyze", "t.json", "--rules", "rules.toml", "--json", "-")
    found = [one["family"] for one in json.loads(done.stdout)["work"]["families"]]
    assert found == ["attention", "watermark", "matmul"]
    Path("rules.toml").write_text("[family]\n'<b>' = ['x']")
    assert command("analyze", "t.json", "--rules", "rules.toml").exit_code == 1


def test_redaction_hides_the_programs_names_in_every_view(command):
    program = Program()
    with (
        program.within("secret range"),
        program.within("nn.Module: Secret_0", "python_function"),
        program.within("secret/secret.py(3): run", "python_function"),
    ):
        program.run(GEMM, 100, "secret::multiply", [[8, 8]])
    program.trace.write(Path("t.json"))
    assert "secret" in command("analyze", "t.json", "--json", "-").stdout
    assert "secret" not in command("analyze", "t.json", "--redact", "--json", "-").stdout.lower()
    rows = command("query", "SELECT * FROM gpu_ops", "t.json", "--redact", "--format", "json")
    assert "secret" not in rows.stdout.lower()


@pytest.mark.parametrize("count", [4, 7, 30])
def test_a_step_is_its_layers_and_a_fixed_part(analyse, count):
    layers = analyse(model(count)).work.layers
    assert (layers.count, layers.layer_ns, layers.outside_layers_ns) == (count, 1_000_000, 800_000)
    found = [one.family for one in layers.sequence]
    assert found[:4] == ["norm", "matmul", "attention", "matmul"]
    assert len(found) == 8


def test_layers_of_two_kinds_are_counted_one_by_one(analyse):
    program = Program()
    for _ in program.steps(4):
        for layer in range(8):
            program.layer(attention=FLASH if layer % 2 else "sliding_attention_kernel")
    assert analyse(program.trace).work.layers.count == 8


def test_a_loop_over_parameters_is_no_layer(analyse):
    program = Program()
    for _ in program.steps(4):
        program.layer()
        for _ in range(40):
            program.run("update_one", 30).run("update_two", 30)
    assert analyse(program.trace).work.layers is None


def test_a_renamed_kernel_is_no_change(analyse):
    before, after = (analyse(model(gemm=name)) for name in (GEMM, "void marlin::Marlin<4>()"))
    found = compare(before, after)
    assert found.verdict == "same"
    assert {one.change_ns for one in (*found.kernels, *found.families)} == {0}


def test_more_layers_show_as_a_count_and_by_family(analyse):
    found = compare(analyse(model(6)), analyse(model(8)))
    layers = found.layers
    assert (layers.count_before, layers.count_after, layers.layer.change_ns) == (6, 8, 0)
    assert (found.families[0].name, found.families[0].change_ns) == ("matmul", 1_200_000)
