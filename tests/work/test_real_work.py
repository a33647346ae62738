"""Useful work in public captures.

The FLOPs, bytes and times of two operators are TraceLens's. The other values are model-labelled.
"""

from functools import cache

import pytest
from pytest import approx  # noqa: PT013

import tracelyzer
from tests.work.programs import advice, assert_views_sum
from tracelyzer._compare import compare

MODELS = [
    *("all-to-all-2gpu", "array-2021", "dataloader", "ddp-2rank", "ddp-rank0", "deepseek-overlap"),
    *("fp32-after", "fp32-before", "llama-cpp", "mixed-categories", "mlp-eager", "mlp-graph"),
    *("no-kv-cache-after", "no-kv-cache-before", "offload-2gpu", "one-training-step"),
    *("qwen-missing-launches", "resnet-0-workers", "rocm-gpu-only", "rocm-vllm-decode"),
    *("rocm-vllm-piecewise", "sglang-tp4", "tp8-eager-rank0", "vllm-2rank", "vllm-dp2-rank0"),
    *("vllm-one-gpu", "vllm-pp2-partial", "vllm-tp16"),
]


@pytest.fixture(scope="module")
def real(real_traces):
    paths = [*real_traces.glob("*/*"), *real_traces.parent.glob("fixes/*")]
    by_name = {path.name.split(".")[0]: path for path in paths if path.suffix != ".nsys-rep"}
    return cache(lambda *names: tracelyzer.analyze([by_name[name] for name in names]))


def share(result, *families):
    ns = sum(one.total_ns for one in result.work.families if one.family in families)
    return 100 * ns / result.work.total_ns


@pytest.mark.parametrize("name", MODELS)
def test_the_views_sum_and_nearly_every_kernel_has_a_family(real, name):
    assert_views_sum(real(name))
    assert share(real(name), "other") < 5
    assert all((one.peak_share or 0) <= 1 for one in real(name).work.operators)


@pytest.mark.parametrize(
    ("shapes", "calls", "gflop", "mib", "us"),
    [
        ("[[8944,1024],[1024,2816]]", 48, 51.5816, 71.008, 4055.25),
        ("[[16,559,16,64],[16,559,16,64],[16,559,16,64]", 24, 10.2394, 69.875, 2722.70),
    ],
)
def test_operators_match_an_independent_tool(real, shapes, calls, gflop, mib, us):
    operators = real("qwen-missing-launches").work.operators
    (found,) = (one for one in operators if (one.shapes or "").startswith(shapes))
    assert (found.flops / 1e9, found.bytes / 2**20) == approx((gflop, mib), rel=1e-3)
    assert (found.count, found.total_ns / 1000) == (calls, approx(us, rel=0.05))


@pytest.mark.parametrize(
    ("name", "families", "percent"),
    [
        ("qwen-missing-launches", ["elementwise", "copy", "reduction"], 63),
        ("qwen-missing-launches", ["matmul"], 28),
        ("qwen-missing-launches", ["attention"], 8.4),
        ("rocm-vllm-decode", ["experts"], 66),
        ("rocm-vllm-piecewise", ["experts"], 79),
        ("ddp-rank0", ["layout"], 13),
    ],
)
def test_the_shares_of_families(real, name, families, percent):
    assert share(real(name), *families) == approx(percent, rel=0.05)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *(("sglang-tp4", 48), ("vllm-one-gpu", 24), ("rocm-vllm-decode", 24)),
        *(("tp8-eager-rank0", 36), ("one-training-step", 36), ("fp32-after", 12)),
        *(("ddp-rank0", None), ("resnet-0-workers", None), ("rocm-gpu-only", None)),
    ],
)
def test_the_number_of_layers(real, name, count):
    layers = real(name).work.layers
    assert (layers and layers.count) == count


def test_the_first_advice(real):
    assert advice(real("fp32-before"))[0] == "precision"
    assert "precision" not in advice(real("fp32-after"))
    assert advice(real("qwen-missing-launches"))[0] == "fusion"
    assert advice(real("no-kv-cache-before"))[0] == "kv_cache"
    assert "kv_cache" not in advice(real("no-kv-cache-after"))
    assert "layout" in advice(real("ddp-rank0"))
    assert advice(real("rocm-vllm-decode")) == []


def test_a_training_step(real):
    step = real("ddp-rank0").training
    parts = step.forward, step.backward, step.optimizer
    assert [one.gpu_ns / 1e6 for one in parts] == approx([12.6, 25.2, 0.7], rel=0.05)
    assert [one.host_ns / 1e6 for one in parts] == approx([103, 104, 15], rel=0.05)
    assert step.recomputation_ns == 0
    assert real("unmarked-loader-before").training.input.host_ns == approx(11_172e6 / 30, rel=0.1)


def test_hidden_communication(real):
    groups = real("deepseek-overlap").process_groups
    hidden, exposed = (
        sum(getattr(one, key) for one in groups) for key in ("hidden_ns", "exposed_ns")
    )
    assert (hidden / 1e6, (hidden + exposed) / 1e6) == approx((109, 113), rel=0.05)


def test_activations_hold_the_peak_of_memory(real):
    memory = real("resnet-0-workers").memory
    forward = sum(one.bytes for one in memory.holders if one.training_part == "forward")
    assert 0.9 < forward / memory.peak_bytes <= 1


def test_a_capture_names_the_operators_inside_its_graph(real):
    alone, both = real("rocm-vllm-decode"), real("rocm-vllm-decode", "graph-capture")
    assert alone.totals_ns == both.totals_ns
    first = both.work.operators[0]
    assert (first.name, first.count) == ("vllm::moe_forward", 24)
    assert both.work.modelled_share > 5 * alone.work.modelled_share


def test_the_variants_of_marlin_are_compared_as_one(real):
    found = compare(real("vllm-tp16"), real("vllm-pp2-partial"))
    (marlin,) = (one for one in found.kernels if "Marlin" in one.name)
    assert marlin.before_ns > marlin.after_ns > 0
