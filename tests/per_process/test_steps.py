"""Steps, phases, warm-up, the layout, the limit, and narrowing the analysis."""

from dataclasses import replace

import pytest

import tracelyzer
from tests.builder import Trace, write_all
from tests.reading import percent, said, top, verdict, warnings
from tests.simulator import Scenario, simulate, start_profiler_late
from tests.simulator.faults import host_work, kernel

SERVER = Scenario(tp=2, graphs=True, steps=10, layers=3, prefill_steps=(2, 6), batches=(4,))
PHASES = ["prefill" if step in SERVER.prefill_steps else "decode" for step in range(10)]


def marked(*markers):
    """Each step launches one kernel of 100 µs inside its marker, and one of 50 µs after it."""
    trace = Trace()
    for number, marker in enumerate(markers):
        at = 1000 * (number + 1)
        trace.span(marker, at, at + 100, "user_annotation")
        trace.kernel(at + 300, at + 400, launched=at + 10)
        trace.kernel(at + 400, at + 450, launched=at + 150)
    return trace


@pytest.mark.parametrize(
    ("marker", "phase", "batch"),
    [
        ("execute_context_2(900)_generation_30(30)", "mixed", 32),
        ("execute_context_1(888_788544)_generation_0(0)", "prefill", 1),
        (
            "execute_32_context_0(sq0sk0sqsq0sqsk0)_generation_32(sq32sk55086sqsq32sqsk55086)",
            "decode",
            32,
        ),
        ("execute_new_0_cached_4", "decode", 4),
        ("step[EXTEND bs=2 toks=900 more=1]", "prefill", 2),
        ("step[MIXED bs=7]", "mixed", 7),
        ("step[DLLM_EXTEND bs=5]", "mixed", 5),
        ("step[DECODE bs=6 g_sq=6 forward_id=2]", "decode", 6),
        ("step[TARGET_VERIFY bs=3]", "decode", 3),
        ("step[IDLE bs=0]", "unknown", None),
        ("[Executor] _forward_step 7: 1 ctx reqs, 90 ctx tokens, 0 gen reqs", "prefill", 1),
        ("ProfilerStep#4", "unknown", None),
        ("Batch 12", "unknown", None),
    ],
)
def test_markers(analyse, marker, phase, batch):
    result = analyse(marked(marker, marker, marker))
    assert [(step.phase, step.batch_size) for step in result.steps] == [(phase, batch)] * 3
    assert [step.duration_ns for step in result.steps] == [150_000, 1_000_000, 1_000_000]
    assert {step.ledger_ns["work.compute"] for step in result.steps} == {150_000}


def test_an_empty_batch_is_no_step_and_tokens_are_counted(analyse):
    busy, empty = "execute_context_0(0)_generation_8(8)", "execute_context_0(0)_generation_0(0)"
    result = analyse(marked(busy, busy, empty, busy))
    assert [step.duration_ns for step in result.steps] == [150_000, 2_000_000, 1_000_000]
    assert result.phases[0].tokens_per_s == pytest.approx(16 / 3e-3, abs=0.1)


def test_work_goes_to_the_step_that_launched_it_however_far_ahead_the_host_is(analyse):
    result = analyse(*simulate(SERVER).traces)
    for gpu in result.gpus:
        steps = [step for step in result.steps if step.rank == gpu.rank]
        work = [step.ledger_ns["work.compute"] / 1000 for step in steps]
        assert [step.phase for step in steps] == PHASES
        assert work == pytest.approx(
            [18 * 90 * (4 if one == "prefill" else 1) for one in PHASES], rel=0.03
        )
        assert sum(sum(step.ledger_ns.values()) for step in steps) == pytest.approx(
            gpu.window_ns, abs=1000
        )
        assert all(150_000 < step.host_ns < 250_000 for step in steps)
    assert [(phase.phase, phase.steps, phase.batch_size) for phase in result.phases] == [
        ("prefill", 2, 4),
        ("decode", 8, 4),
    ]


@pytest.mark.parametrize("engine", ["vllm", "llama_cpp"])
def test_without_markers_steps_are_found_by_repetition_and_are_not_layers(analyse, engine):
    first = (kernel("embedding", 10),) if engine == "llama_cpp" else ()
    result = analyse(
        *simulate(replace(SERVER, tp=1, engine=engine, markers=False, before_step=first)).traces
    )
    assert result.workload.steps_from == "repetition"
    assert len(result.steps) == 10
    assert engine == "vllm" or [step.phase for step in result.steps] == PHASES


def test_a_rank_whose_profiler_started_late_numbers_its_steps_alike(analyse):
    traces = simulate(replace(SERVER, batches_in_flight=1)).traces
    start_profiler_late(traces[1], 2500)
    steps = analyse(*traces).steps
    prefills = [
        [one.step for one in steps if one.phase == "prefill" and one.rank == rank]
        for rank in (0, 1)
    ]
    assert prefills[0] == prefills[1]
    assert len(prefills[0]) == 2


def test_warm_up_is_set_apart_in_the_summary_and_the_step_times(analyse):
    def compiling(steps):
        slow = host_work("triton/compiler/compiler.py(1): compile", 60_000, steps=steps)
        return analyse(*simulate(replace(SERVER, before_layer=(slow,), prefill_steps=())).traces)

    result = compiling([0, 1])
    assert result.warm_up.steps == [0, 1]
    assert verdict(result) == ("none", [])
    assert result.phases[0].p99_ns < 2_500_000
    assert result.outlier_steps == []
    assert "only_startup" in warnings(compiling(range(10)))


def test_compiling_after_the_run_has_settled_counts_in_the_tail(analyse):
    slow = host_work("triton/compiler/compiler.py(1): compile", 60_000, steps=[7])
    result = analyse(*simulate(replace(SERVER, before_step=(slow,), prefill_steps=())).traces)
    assert result.warm_up is None
    assert [(one.step, one.cause) for one in result.outlier_steps] == [(7, "cpu.compile")]
    assert result.phases[0].p99_ns > 40_000_000


def test_a_long_prompt_of_unstated_length_is_no_outlier_and_has_no_token_rate(analyse):
    long = kernel("attention", 90_000, steps=[7])
    scenario = replace(SERVER, engine="tensorrt_llm", prefill_steps=range(10), before_step=(long,))
    result = analyse(*simulate(scenario).traces)
    assert (result.outlier_steps, result.phases[0].tokens_per_s) == ([], None)


def test_zooming_in_changes_neither_the_diagnosis_nor_the_step_time(tmp_path):
    pause = host_work("app.py(1): lookup", 90_000, steps=[7])
    write_all(simulate(replace(SERVER, before_step=(pause,), prefill_steps=())).traces, tmp_path)
    whole, near, cut = (
        tracelyzer.analyze(tmp_path, **one) for one in ({}, {"steps": "6-8"}, {"time": "4-4.5ms"})
    )
    assert top(whole).id == top(near).id == "host_pause"
    assert [one.step for one in near.outlier_steps] == [7]
    assert cut.phases[0].median_ns == pytest.approx(whole.phases[0].median_ns, rel=0.05)


def test_graph_capture_is_warm_up(analyse):
    trace = Trace()
    trace.kernel(100, 200)
    trace.call("cudaStreamBeginCapture", 300, 310)
    trace.call("cudaLaunchKernel", 400, 404)
    trace.call("cudaStreamEndCapture", 9290, 9300)
    trace.kernel(9400, 9500)
    result = analyse(trace)
    assert (top(result).id, result.causes_ns["cpu.compile"]) == ("warm_up", 9_000_000)


@pytest.mark.parametrize("lists", [True, False])
@pytest.mark.parametrize(
    "layout", [(1, 1, 1), (4, 1, 1), (2, 2, 1), (2, 1, 2), (1, 3, 1), (2, 2, 2)]
)
def test_the_layout(analyse, layout, lists):
    tp, pp, dp = layout
    scenario = replace(SERVER, tp=tp, pp=pp, dp=dp, group_lists=lists, collective_arguments=True)
    (job,) = analyse(*simulate(scenario).traces).jobs
    assert (job.tensor_parallel, job.pipeline_stages, job.data_parallel) == layout


def test_replicas_in_lockstep_do_not_make_a_tensor_group_that_no_trace_states(analyse):
    result = analyse(*simulate(Scenario(tp=2, dp=16, layers=1, steps=4)).traces)
    assert max(len(one.ranks) for one in result.collectives) > 2
    assert result.jobs[0].tensor_parallel == 2


def test_a_benchmark_of_the_link_has_no_layout(real_traces):
    (job,) = tracelyzer.analyze(real_traces / "nsys" / "nccl-9rank").jobs
    assert job.tensor_parallel is None


@pytest.fixture(scope="module")
def stalled(tmp_path_factory):
    """Rank 1 collects garbage in the prefill steps alone."""
    stall = host_work("Python GC", 9000, ranks=[1], steps=SERVER.prefill_steps)
    traces = simulate(replace(SERVER, before_layer=(stall,))).traces
    return write_all(traces, tmp_path_factory.mktemp("stalled"))


def test_a_phase_narrows_the_verdict_the_figures_and_the_collectives(stalled):
    whole, prefill, decode = (
        tracelyzer.analyze(stalled, phase=one) for one in (None, "prefill", "decode")
    )
    assert (verdict(prefill), verdict(decode)) == (("cpu", [1]), ("none", []))
    assert (top(prefill).steps, decode.findings) == ([2, 6], [])
    assert prefill.basis_ns + decode.basis_ns == pytest.approx(whole.basis_ns, abs=2000)
    assert [one.collectives[0].instances for one in (prefill, decode)] == [12, 48]
    assert [one.gpus[1].figures.top_kernels[0].count for one in (prefill, decode)] == [6, 24]
    assert all(sum(gpu.ledger_ns.values()) == gpu.window_ns for gpu in decode.gpus)


def test_steps_and_a_time_range_narrow_too(stalled):
    chosen = tracelyzer.analyze(stalled, steps="0,3-4,8-")
    assert sorted({step.step for step in chosen.steps}) == [0, 3, 4, 8, 9]
    early = tracelyzer.analyze(stalled, time="1-3ms")
    assert [gpu.window_ns for gpu in early.gpus] == [2_000_000] * 2
    assert percent(early, "work") > 90
    assert percent(tracelyzer.analyze(stalled, time="5ms-10000us"), "cpu") > 80


def test_selecting_nothing_says_what_there_is(stalled):
    with pytest.raises(
        tracelyzer.TraceError, match=r"has steps 0, 1, 3-5 and 7-9 \(decode\) and steps 2 and 6"
    ):
        tracelyzer.analyze(stalled, phase="train")


@pytest.mark.parametrize(
    "option", [{"steps": "9-2"}, {"steps": ""}, {"time": "5-9"}, {"time": "2s-1s"}, {"phase": "x"}]
)
def test_a_bad_selection_is_a_value_error(stalled, option):
    with pytest.raises(ValueError, match=", not '"):
        tracelyzer.analyze(stalled, **option)


def test_a_capture_of_two_steps_is_too_short(analyse):
    assert (
        "only 2 steps"
        in warnings(analyse(*simulate(replace(SERVER, steps=2)).traces))["short_capture"]
    )
    assert "short_capture" not in warnings(analyse(*simulate(SERVER).traces))


@pytest.mark.parametrize(
    ("name", "shapes", "limit", "rate"),
    [
        (
            "aten::mm",
            [[4, 8192], [8192, 8192]],
            "memory_bandwidth",
            "1,343 GB/s of the GPU's 3,350",
        ),
        (
            "aten::addmm",
            [[2048], [4096, 4096], [4096, 2048]],
            "compute",
            "687 TFLOPS of the GPU's 989",
        ),
        (
            "aten::_flash_attention_forward",
            [[8, 1, 32, 128], [8, 4096, 8, 128], [8, 4096, 8, 128]],
            "memory_bandwidth",
            "1,343 GB/s",
        ),
        ("aten::mm", [[], "odd"], "unknown", ""),
    ],
)
def test_the_limit_by_a_roofline(analyse, name, shapes, limit, rate):
    trace = Trace(model="NVIDIA H100 80GB HBM3")
    linked = {"External id": 5}
    trace.span(
        name, 90, 101, args=linked | {"Input Dims": shapes, "Input type": ["c10::BFloat16"] * 3}
    )
    trace.kernel(100, 200, args=linked)
    found = analyse(trace).verdict
    assert (found.limit, found.limit_basis) == (limit, "roofline" if rate else None)
    assert rate in (found.limit_evidence or "")


def test_the_limit_inferred_from_the_phase_is_marked_so_and_has_its_levers(analyse):
    decode = analyse(*simulate(replace(SERVER, prefill_steps=(), context_growth=0.5)).traces)
    prefill = analyse(*simulate(replace(SERVER, prefill_steps=range(8), batches=(32,))).traces)
    notes = {one.id: one for one in decode.observations}
    assert (decode.verdict.limit, decode.verdict.limit_basis) == ("memory_bandwidth", "inferred")
    assert (prefill.verdict.limit, prefill.verdict.limit_basis) == ("compute", "inferred")
    assert list(notes) == ["nothing_to_fix", "memory_bandwidth", "small_batch", "long_context"]
    assert "(inferred)" in said(notes["memory_bandwidth"])
    assert "--kv-cache-dtype" in " ".join(notes["memory_bandwidth"].fixes)
    assert [one.id for one in prefill.observations] == ["nothing_to_fix", "compute"]
