"""Public captures by other people. The expected shares are model-labelled guides, in percent."""

import gzip
import json
import re
from functools import cache

import msgspec
import pytest

import tracelyzer
from tests.reading import assert_findings_fit, percent, said, top, verdict, warnings, what_if
from tracelyzer._compare import compare

EXPECTED = {
    "vllm-tp16": ("cpu", {"cpu": 70, "interconnect": 13}),
    "sglang-tp4": ("cpu", {"cpu": 45, "interconnect": 12}),
    "vllm-dp2-rank0": ("unknown", {}),
    "tp8-eager-rank0": ("cpu", {"cpu": 86}),
    "vllm-one-gpu": ("none", {"cpu": 8}),
    "rocm-vllm-decode": ("none", {"work": 99}),
    "rocm-vllm-piecewise": ("none", {"work": 99}),
    "rocm-gpu-only": ("cpu", {"work": 89}),
    "qwen-missing-launches": ("none", {"work": 91}),
    "deepseek-overlap": ("none", {}),
    "ddp-rank0": ("cpu", {"cpu": 76}),
    "mlp-eager": ("cpu", {"cpu": 62}),
    "mlp-graph": ("none", {}),
    "resnet-0-workers": ("cpu", {"cpu": 38}),
    "resnet-4-workers": ("cpu", {"cpu": 22}),
    "sync-per-element": ("cpu", {"cpu": 94}),
    "blocking-copies": ("memory", {"memory": 34}),
    "peer-copies": ("interconnect", {}),
    "event-sync": ("cpu", {}),
    "no-gpu-gloo": ("unknown", {}),
    "no-gpu-legacy": ("unknown", {}),
    "vllm-2rank": ("cpu", {}),
    "ddp-2rank": ("unknown", {"cpu": 90}),
    "offload-2gpu": ("memory", {"memory": 97}),
    "all-to-all-2gpu": ("cpu", {"work": 86}),
    "dataloader": ("cpu", {"cpu": 96}),
    "graph-level": ("overhead", {}),
    "gpu-metrics": ("memory", {"memory": 26}),
}


@pytest.fixture(scope="module")
def real(real_traces):
    @cache
    def result(name, **options):
        paths = (path for path in real_traces.glob("*/*") if path.suffix != ".nsys-rep")
        (path,) = (path for path in paths if path.name.split(".")[0] == name)
        return tracelyzer.analyze(path, **options)

    return result


def test_every_file_matches_the_independent_reading(real_traces, real):
    activity = json.loads((real_traces / "activity.json").read_text())
    files = {name.partition("/")[2]: gpus for name, gpus in activity.items()}
    assert len(files) > 60
    for name, expected in files.items():
        result = real(re.split(r"[./]", name)[0])
        found = [msgspec.structs.asdict(gpu.activity) for gpu in result.gpus if gpu.file == name]
        for gpus in (found, expected):
            gpus.sort(key=lambda gpu: (gpu["ops"], gpu["busy_ns"]))
        assert [gpu["ops"] for gpu in found] == [gpu["ops"] for gpu in expected], name
        assert found == [pytest.approx(gpu, rel=0.001) for gpu in expected], name
        assert all(sum(gpu.ledger_ns.values()) == gpu.window_ns for gpu in result.gpus), name


@pytest.mark.parametrize("name", EXPECTED)
def test_verdict_and_shares(real, name):
    bottleneck, shares = EXPECTED[name]
    assert real(name).verdict.bottleneck == bottleneck
    found = {category: percent(real(name), category) for category in shares}
    assert found == pytest.approx(shares, abs=5)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("vllm-tp16", "Rank 11's host made the other 15 ranks wait"),
        ("vllm-tp16", "interconnect cost 17%"),
        ("resnet-0-workers", "mostly to data loading"),
        ("sync-per-element", "mostly to synchronising calls"),
        ("peer-copies", "from GPU 0 to GPU 2 ran at 7.5 GB/s"),
        ("tp8-eager-rank0", "CUDA graphs"),
        ("no-gpu-legacy", "ProfilerActivity.CUDA"),
    ],
)
def test_what_the_verdict_says(real, name, words):
    found = real(name).verdict
    assert words in " ".join([found.summary, *found.next_steps])


@pytest.mark.parametrize(
    ("name", "finding", "words"),
    [
        ("vllm-tp16", "between_graphs", "still makes launches"),
        ("sglang-tp4", "collective_bandwidth", "all-reduces"),
        ("vllm-dp2-rank0", "missing_rank", "waiting in gloo"),
        ("tp8-eager-rank0", "launch_bound", "without graphs"),
        ("mlp-eager", "launch_bound", "without graphs"),
        ("resnet-0-workers", "data_loading", "DataLoader"),
        ("sync-per-element", "sync", "`aten::to`, called from `first_sum.py(4): first_sum`"),
        ("blocking-copies", "pageable_copies", "from pageable memory"),
        ("peer-copies", "peer_copy", "The link from GPU 0 to GPU 2 is slow"),
        ("offload-2gpu", "weight_offload", "GB/s"),
        ("dataloader", "data_loading", "DataLoader"),
        ("graph-level", "kernel_gaps", "queued kernels"),
    ],
)
def test_the_top_finding(real, name, finding, words):
    assert top(real(name)).id == finding
    assert words in said(top(real(name)))
    assert_findings_fit(real(name))


@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name][0] == "none"])
def test_a_healthy_trace_has_no_finding(real, name):
    assert real(name).findings == []


@pytest.mark.parametrize(
    ("name", "engine", "layout", "steps"),
    [
        ("vllm-tp16", "vllm", (16, 1, 1), {"prefill": 1, "decode": 4}),
        ("sglang-tp4", "sglang", (4, 1, 1), {"prefill": 8, "decode": 4}),
        ("vllm-pp2-partial", "vllm", (8, 2, 1), {"decode": 4}),
        ("vllm-dp2-rank0", "vllm", (8, 1, 2), {"unknown": 18}),
        ("tp8-eager-rank0", "vllm", (8, 1, 1), {"prefill": 1}),
        ("vllm-one-gpu", "vllm", (1, 1, 1), {"mixed": 1, "decode": 15}),
    ],
)
def test_llm_traces_have_their_layout_their_steps_and_named_cpu_loss(
    real, name, engine, layout, steps
):
    result = real(name)
    (job,) = result.jobs
    assert result.workload.engine == engine
    assert (job.tensor_parallel, job.pipeline_stages, job.data_parallel) == layout
    assert {phase.phase: phase.steps for phase in result.phases} == steps
    assert result.host_functions.named_share > 0.9


def test_warm_up_dummy_batches_and_set_up(real):
    assert [one.reason for one in real("vllm-one-gpu").excluded] == ["startup"]
    assert percent(real("vllm-one-gpu", include_startup=True), "cpu") == pytest.approx(19, abs=2)
    assert real("vllm-dp2-rank0").observations[0].title == "Rank 0 ran only dummy batches"
    assert "setting up" in real("nccl-9rank").excluded[0].description
    assert "only_startup" in warnings(real("ddp-2rank"))
    assert real("mlp-graph").phases[0].median_ns == pytest.approx(900_000, abs=5_000)


def test_vllm_on_two_hosts(real):
    result = real("vllm-tp16")
    assert result.verdict.culprit_ranks == [11]
    (slow_host,) = (one for one in result.findings if one.id == "slow_host")
    assert (slow_host.ranks, slow_host.lost_ns) == (
        [11, 1],
        max(one.lost_ns for one in result.findings),
    )
    assert "1.3 times slower" in slow_host.title
    assert not any("TCP" in said(finding) for finding in result.findings)
    assert {(gpu.collectives, gpu.matched_collectives) for gpu in result.gpus} == {(65, 65)}
    offsets = [gpu.clock.offset_ns for gpu in result.gpus]
    assert offsets == [0] * 8 + [pytest.approx(75_000, abs=10_000)] * 8
    assert [process.role for process in result.host_processes] == ["api_server"]


@pytest.mark.parametrize("rank", range(16))
def test_no_rank_alone_blames_the_link(real_traces, rank):
    result = tracelyzer.analyze(real_traces.glob(f"torch/vllm-tp16/*/*_rank{rank}.*"))
    assert result.verdict.bottleneck in ("cpu", "unknown")
    assert result.jobs[0].missing_job_ranks == [other for other in range(16) if other != rank]
    assert re.search(r"add ranks \d", warnings(result)["missing_ranks"])


def test_sglang_with_custom_collectives(real):
    result = real("sglang-tp4")
    assert [one.rank for one in result.stragglers[:2]] == [1, 3]
    assert {(gpu.collectives, gpu.matched_collectives) for gpu in result.gpus} == {(1176, 1176)}


@pytest.mark.parametrize(
    ("pattern", "moved"), [("vllm-tp16/rank-1/*", "rank12."), ("sglang-tp4/*", "TP-2")]
)
def test_moving_one_real_clock_by_2_ms_changes_nothing(real_traces, tmp_path, pattern, moved):
    paths = sorted((real_traces / "torch").glob(pattern))
    (original,) = (path for path in paths if moved in path.name)
    trace = json.loads(gzip.decompress(original.read_bytes()))
    trace["baseTimeNanoseconds"] += 2_000_000
    (copy := tmp_path / "moved.json").write_text(json.dumps(trace))
    expected = tracelyzer.analyze(paths)
    result = tracelyzer.analyze(copy if path == original else path for path in paths)
    assert verdict(result) == verdict(expected)
    assert result.totals_ns == pytest.approx(expected.totals_ns, abs=0.002 * expected.basis_ns)


def test_a_partial_pipeline(real):
    result = real("vllm-pp2-partial", include_startup=True)
    (job,) = result.jobs
    assert (job.pipeline_stages, job.missing_job_ranks) == (2, [0, 2, 3, 4, 5, 6, 7])
    with_rank_1 = [one for one in result.collectives if 1 in one.ranks and not one.on_host]
    (broadcast,) = (one for one in with_rank_1 if one.operation == "broadcast")
    (send,) = (one for one in with_rank_1 if one.operation == "send")
    assert broadcast.transfer_ns < broadcast.wait_ns / 100
    assert send.complete_instances == 10


def test_a_host_waiting_in_gloo_for_absent_ranks(real):
    result = real("vllm-dp2-rank0")
    (gloo,) = (one for one in result.collectives if one.on_host)
    idle = result.gpus[0].activity.span_ns - result.gpus[0].activity.busy_ns
    assert gloo.unexplained_ns / idle == pytest.approx(0.75, abs=0.02)


def test_communication_that_is_not_nccl(real):
    assert real("tp8-eager-rank0").gpus[0].collectives == 74
    moving = real("deepseek-overlap").gpus[0].figures.communication
    assert moving.exposed_ns + moving.hidden_ns == pytest.approx(113e6, abs=1e6)
    assert moving.exposed_ns == pytest.approx(4e6, abs=0.5e6)


def test_incomplete_and_unusual_captures(real):
    assert "missing_launches" in warnings(real("qwen-missing-launches"))
    assert real("event-sync").gpus[0].figures.stream_waits.recorded == 1
    assert real("no-gpu-gloo").host_processes[0].top_spans[0].name == "gloo:all_reduce"
    with pytest.raises(tracelyzer.TraceError, match="execution trace"):
        real("not-a-trace")


def test_two_vllm_workers_in_one_export(real):
    result = real("vllm-2rank")
    (gather,) = result.collectives
    assert result.verdict.culprit_ranks == [0]
    assert (gather.complete_instances, gather.wait_ns) == (4, pytest.approx(2.6e6, abs=0.1e6))
    assert [process.role for process in result.host_processes] == ["api_server", "host"]


def test_ddp_with_colliding_ids_reversed_gpus_and_a_root_that_runs_ahead(real):
    result = real("ddp-2rank")
    assert [(gpu.job_rank, gpu.pci_address) for gpu in result.gpus] == [
        (0, "0000:81:00.0"),
        (1, "0000:c1:00.0"),
    ]
    assert {(gpu.collectives, gpu.matched_collectives) for gpu in result.gpus} == {(230, 230)}
    assert all(one.bus_gb_per_s for one in result.collectives)
    assert all(gpu.figures.stream_waits.recorded > 200 for gpu in result.gpus)
    assert result.gpus[0].waited_ns["cpu"] > 150e6
    assert "unmatched_collectives" not in warnings(result)


def test_a_starved_data_loader_is_blocked_and_not_short_of_cores(real):
    (gpu,) = real("dataloader", include_startup=True).gpus
    idle, thread = gpu.activity.span_ns - gpu.activity.busy_ns, gpu.figures.launch_thread
    # Only the training loop marks its loading, which is 70% of the idle time.
    loading, blocked = (gpu.ledger_ns[f"cpu.{one}"] / idle for one in ("data_loading", "blocked"))
    assert (loading > 0.85, loading + blocked) == (True, pytest.approx(0.99, abs=0.02))
    assert thread.blocking_calls[0].name == "poll"
    assert thread.off_core_ns < 0.01 * idle


def test_nine_reports_from_three_hosts_are_one_job(real):
    result = real("nccl-9rank")
    assert [(job.world_size, job.ranks) for job in result.jobs] == [(9, list(range(9)))]
    assert result.gpus[2].file.endswith("host0_proc0.sqlite.gz")
    offsets = [gpu.clock.offset_ns / 1e6 for gpu in result.gpus]
    assert offsets == pytest.approx([0] * 3 + [-1.1] * 3 + [-0.65] * 3, abs=0.1)
    assert {gpu.matched_collectives for gpu in result.gpus} == {2}
    assert (
        "cpu.descheduled" not in result.causes_ns
    )  # the program sleeps, and OS calls are not traced


def test_graphs_count_as_work_whole_or_by_node(real):
    whole, nodes = real("graph-level"), real("graph-nodes")
    assert whole.causes_ns["work.opaque_graph"] == pytest.approx(1000 * 3020, rel=0.01)
    assert next(iter(whole.causes_ns)) == "overhead.kernel_gaps"
    assert nodes.gpus[0].figures.graph_share == pytest.approx(0.5, abs=0.05)
    assert "opaque_graphs" not in warnings(whole) | warnings(nodes)


def test_sampled_metrics_give_the_limit(real):
    result = real("gpu-metrics")
    in_kernels = {one.name: one.compute_percent for one in result.gpus[0].figures.metrics}
    assert result.verdict.limit == "memory_bandwidth"
    assert in_kernels["dram_read"] + in_kernels["dram_write"] == pytest.approx(81, abs=1.5)


def test_trimmed_exports(real):
    assert "missing_tail" in warnings(real("offload-2gpu"))
    assert real("all-to-all-2gpu").collectives[0].operation == "all_to_all"
    assert "--include-json=true" in warnings(real("all-to-all-2gpu"))["no_collective_sizes"]


def test_an_unchanged_replay_is_within_three_percent(real_traces, real):
    names = {path.name.split(".")[0] for path in real_traces.glob("*/*")}
    with_gpus = [name for name in names if not name.startswith(("no-gpu", "not-a-trace"))]
    assert len(with_gpus) > 30
    for name in with_gpus:
        result = real(name) if real(name).replay else real(name, include_startup=True)
        replay = result.replay
        assert replay.measured_ns == pytest.approx(result.basis_ns, rel=0.01), name
        assert replay.replayed_ns == pytest.approx(replay.measured_ns, rel=0.03), name
        assert replay.fixed_share < 0.1 or name == "vllm-dp2-rank0", name
    assert real("vllm-dp2-rank0").replay.fixed_share == pytest.approx(0.7, abs=0.05)


def test_with_its_publishers_step_times_sglang_loses_most_to_the_link(real):
    result = real("sglang-tp4", unprofiled=("prefill=21.9ms", "decode=4.08ms"))
    assert (result.verdict.bottleneck, result.unprofiled.basis) == ("interconnect", "measured")
    assert result.unprofiled.totals_ns["cpu"] < 0.2 * result.unprofiled.basis_ns
    on_host = [one.gain for one in result.findings if one.category == "cpu"]
    assert max(one.speedup for one in [*on_host, what_if(result, "cpu")]) <= 1.2


def test_the_eager_mlp_predicts_its_graphed_twin(real):
    (predicted,) = what_if(real("mlp-eager"), "cuda_graphs").phases
    assert predicted.median_ns == pytest.approx(real("mlp-graph").phases[0].median_ns, rel=0.2)
    assert what_if(real("mlp-graph"), "cuda_graphs").speedup < 1.01


def test_rank_11_alone_is_worth_far_less_than_every_host(real):
    alone, every = (what_if(real("vllm-tp16"), name) for name in ("straggler", "cpu"))
    assert "rank 11" in alone.change
    assert 0 < alone.speedup_high - 1 < (every.speedup_low - 1) / 10
    assert (alone.bottleneck, every.bottleneck) == ("cpu", "interconnect")


def test_the_resnet_ceiling_is_not_below_the_measured_gain(real):
    before, after = real("resnet-0-workers"), real("resnet-4-workers")
    measured = before.phases[0].median_ns / after.phases[0].median_ns
    assert top(before).id == "data_loading"
    assert what_if(before, "cpu").speedup > top(before).gain.speedup
    assert top(before).gain.recorded_speedup >= measured > 1.3


def test_launches_blocked_by_a_full_queue_leave_room_for_the_gain(real):
    assert what_if(real("offload-2gpu"), "memory").speedup > 15


def test_a_poll_for_requests_does_not_undo_overlapped_scheduling(real):
    result = real("vllm-one-gpu", unprofiled=("decode=12.3ms",))
    assert top(result).id == "overlap_off"
    assert 1 - 1 / top(result).gain.recorded_speedup == pytest.approx(0.08, abs=0.02)


@pytest.mark.parametrize(
    ("before", "after", "causes", "words"),
    [
        ("mlp-eager", "mlp-graph", ["cpu.dispatch", "cpu.launch_call"], "launch calls"),
        ("resnet-0-workers", "resnet-4-workers", ["cpu.data_loading"], "data loading"),
    ],
)
def test_compare_names_what_each_real_fix_changed(real, before, after, causes, words):
    found = compare(real(before), real(after))
    assert found.verdict == "faster"
    assert [one.name for one in found.causes if one.significant][: len(causes)] == causes
    assert "CPU time fell" in found.summary
    assert words in found.summary
    assert compare(real(after), real(before)).verdict == "slower"


def test_a_faster_host_never_predicts_a_slower_step_whatever_is_selected(real_traces, real):
    decode = tracelyzer.analyze(real_traces / "torch" / "sglang-tp4", phase="decode")
    selected, whole = (
        {one.id: one.phases[-1].median_ns for one in result.what_if}
        for result in (decode, real("sglang-tp4"))
    )
    assert selected["cpu"] <= selected["host_2x"]
    assert selected["cpu"] == pytest.approx(whole["cpu"], rel=0.01)
