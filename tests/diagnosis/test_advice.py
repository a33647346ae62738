"""Advice that suits the run, rival explanations, and gains that are no more than the fix gives."""

import re
from dataclasses import replace

import polars as pl
import pytest

import tracelyzer
from tests.builder import Trace
from tests.conftest import ROOT
from tests.reading import said, top, what_if
from tests.simulator import Scenario, simulate
from tests.simulator.faults import copy, host_work, kernel, synchronise
from tracelyzer._diagnosis.facts import FACTS_OF_STEPS
from tracelyzer._diagnosis.findings import launching
from tracelyzer._diagnosis.findings.claims import cause_is
from tracelyzer._diagnosis.findings.explanation import explain
from tracelyzer._diagnosis.findings.kinds import FindingKind, Support
from tracelyzer._knowledge.advice import ENGINE_FIXES, FIXES
from tracelyzer._knowledge.patterns import HOST_SIGNS, KERNEL_SIGNS

SERVER = Scenario(tp=1, graphs=True, layers=1, steps=12, kernel=300)
PREPARE = host_work("vllm/v1/worker/gpu/model_runner.py(9): prepare_inputs", 4000)


def advice(result):
    return " ".join(fix for one in (*result.findings, *result.observations) for fix in one.fixes)


def test_every_condition_names_a_fact():
    source = "".join(path.read_text() for path in (ROOT / "tracelyzer/_diagnosis").rglob("*.py"))
    known = {
        *FACTS_OF_STEPS,
        *HOST_SIGNS.labels,
        *KERNEL_SIGNS.labels,
        "serving",
        "stacks",
        "tensor_parallel",
        "unknown_size",
    }
    known |= set(re.findall(r'\["(\w+)"\]', source))
    fixes = [
        fix for table in (FIXES, *ENGINE_FIXES.values()) for own in table.values() for fix in own
    ]
    assert {fact for fix in fixes for fact in f"{fix.when} {fix.unless}".split()} - known == set()


@pytest.mark.parametrize(("layers", "advised"), [(1, False), (8, True)])
def test_one_graph_is_advised_only_to_a_server_with_many(run, layers, advised):
    result = run(replace(SERVER, layers=layers, kernel=10, dispatch=100))
    assert "between_graphs" in [one.id for one in result.findings]
    assert ("cudagraph_mode" in advice(result)) == advised


@pytest.mark.parametrize(
    ("batches", "advised"), [((1,), False), ((9, 70, 33), False), ((128,), True)]
)
def test_a_limit_on_the_batch_is_to_be_raised_only_where_it_is_reached(run, batches, advised):
    result = run(replace(SERVER, batches=batches, before_step=(PREPARE,)))
    assert ("--max-num-seqs" in advice(result)) == advised


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("_matmul_ogs_NNT_bf16xbf16xmxfp4_16x256x128x1", "--quantization"),
        ("fmhaSm100Kernel_QkvE4m3OBfloat16H128PagedKvCausal", "--kv-cache-dtype"),
    ],
)
def test_what_is_quantised_is_not_to_be_quantised(analyse, run, name, flag):
    quantised = simulate(replace(SERVER, before_layer=(kernel(name, 300),))).traces
    assert (flag in advice(run(SERVER)), flag in advice(analyse(*quantised))) == (True, False)


def test_overlap_is_advised_only_where_it_is_off(analyse):
    def advised(*before):
        scenario = replace(SERVER, before_step=(*before, PREPARE))
        return advice(analyse(*simulate(scenario).traces))

    assert "--async-scheduling." in advised(synchronise())
    assert "--async-scheduling." not in advised()


def test_a_selection_of_decode_is_not_told_to_tune_prefill(real_traces):
    whole, decode = (
        tracelyzer.analyze(real_traces / "torch" / "sglang-tp4", phase=one)
        for one in (None, "decode")
    )
    assert ("prefill" in advice(whole), "prefill" in advice(decode)) == (True, False)
    assert "record_shapes" not in whole.to_json() + decode.to_json()


@pytest.mark.parametrize("peak_share", [0.15, 0.5])
def test_pinned_copies_still_take_their_time(analyse, peak_share):
    upload = copy("HtoD", 63_000_000, 1000 / peak_share, pageable=True, blocking=True)
    scenario = Scenario(tp=1, engine="pytorch", layers=1, kernel=10, before_step=(upload,))
    finding = top(analyse(*simulate(replace(scenario, model="NVIDIA H100")).traces))
    assert finding.id == "pageable_copies"
    assert finding.gain.speedup == pytest.approx(0.78 / peak_share, rel=0.15)
    assert finding.gain.speedup_high < 1.15 / peak_share


def test_uploads_that_happen_once_are_a_models_loading(analyse):
    weights = [copy("HtoD", 50_000_000, 2000, steps=[5])] * 20
    result = analyse(*simulate(replace(SERVER, before_step=tuple(weights))).traces)
    assert top(result).id == "model_loading"


def test_one_upload_in_each_unmarked_step_is_its_input(analyse):
    upload = copy("HtoD", 50_000_000, 2000)
    scenario = Scenario(tp=1, engine="pytorch", markers=False, steps=30, before_step=(upload,))
    assert top(analyse(*simulate(scenario).traces)).id == "host_to_device"


@pytest.mark.parametrize(("ranks", "name"), [([0], "host_to_device"), ([0, 1], "weight_offload")])
def test_a_pipelines_input_batches_are_no_weights(analyse, ranks, name):
    upload = copy("HtoD", 50_000_000, 2000, ranks=ranks)
    result = analyse(*simulate(Scenario(tp=1, pp=2, before_layer=(upload,))).traces)
    assert [one.id for one in result.findings if one.category == "memory"] == [name]


def test_where_no_fix_gains_alone_the_smallest_set_is_given(run):
    result = run(Scenario(stalls={1: 1200}, allocator_churn={3: 1200}, jitter=0.005))
    assert max(one.gain.speedup for one in result.findings) < 1.03
    together, truth = what_if(result, "smallest_set"), what_if(result, "findings").speedup
    assert (together.speedup, truth > 1.5) == (pytest.approx(truth, rel=0.05), True)
    assert together.change in result.verdict.next_steps[0]
    assert "smallest_set" not in [one.id for one in run(Scenario(stalls={1: 1200})).what_if]


def test_a_ceiling_is_called_one(command, tmp_path):
    simulate(replace(SERVER, before_step=(PREPARE,))).traces[0].write(tmp_path / "a.json")
    gain = top(tracelyzer.analyze(tmp_path / "a.json")).gain
    assert (gain.is_ceiling, gain.speedup_low) == (True, 1)
    assert f"At most {gain.speedup:.2f}" in command("analyze", "a.json").stdout


def rival(name, support, share):
    def detector(context, unclaimed):
        if claim := unclaimed.claim(cause_is("cpu.input_prep"), share=pl.lit(share)):
            kind = FindingKind(name, None, ["Mend it."], support=support)
            yield explain(context, kind, claim, f"It is {name}")

    return detector


@pytest.mark.parametrize("order", [list, lambda detectors: detectors[::-1]])
@pytest.mark.parametrize(
    ("support", "winner", "confidence"),
    [(Support.DIFFERS, "wide", "medium"), (Support.COINCIDES, "narrow", "high")],
)
def test_rivals_are_weighed_whatever_their_order(
    analyse, monkeypatch, order, support, winner, confidence
):
    rivals = [rival("wide", Support.DIFFERS, 1.0), rival("narrow", support, 0.8)]
    monkeypatch.setattr(launching, "DETECTORS", order(rivals))
    finding = top(analyse(*simulate(replace(SERVER, before_step=(PREPARE,))).traces))
    assert (finding.id, finding.confidence) == (winner, confidence)
    assert ("It is narrow" in " ".join(finding.evidence)) == (winner == "wide")


@pytest.mark.parametrize(
    ("name", "ceiling"),
    [
        ("ampere_sgemm_128x64_tn", 16),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_nn_n", 2),
        ("ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_tn", None),
        ("volta_fp16_sgemm_fp16_128x64_nn", None),
    ],
)
def test_a_healthy_run_in_32_bits_is_told_of_lower_precision(analyse, name, ceiling):
    trace = Trace()
    for number in range(50):
        trace.kernel(1000 + 5001 * number, 6000 + 5001 * number, name, launched=10 * number)
    result = analyse(trace)
    first = result.observations[0]
    assert (first.id, result.findings) == ("precision" if ceiling else "nothing_to_fix", [])
    if ceiling:
        assert (first.gain.speedup, first.gain.is_ceiling) == (pytest.approx(ceiling, 0.02), True)
        assert (name[:12] in said(first), result.verdict.next_steps) == (True, first.fixes[:1])


@pytest.mark.parametrize(("markers", "name"), [(True, "idle_batches"), (False, "slow_gpu")])
def test_idle_batches_are_known_by_their_markers(analyse, markers, name):
    traces = simulate(Scenario(engine="sglang", prefill_steps=range(8), slow_gpus={1: 3})).traces
    for event in (one for rank in (0, 2, 3) for one in traces[rank].events):
        if markers and event["name"].startswith("step["):
            event["name"] = "step[IDLE bs=0]"
    finding = top(analyse(*traces))
    assert (finding.id, "--enable-prefill-delayer" in finding.fixes[0]) == (name, markers)
