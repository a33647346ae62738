"""Waiting is never useful work, and the rank that is named is the one at fault."""

import gzip
import json
import re
from dataclasses import replace

import pytest

import tracelyzer
from benchmarks.layouts import mistake
from tests.builder import ALL_REDUCE, Trace, write_all
from tests.reading import ledger_us, percent, top, verdict, warnings
from tests.simulator import Scenario, simulate
from tests.simulator.faults import host_work
from tracelyzer._result.gates import ShareGate

STALLED = Scenario(tp=4, stalls={2: 2000})


def statuses(result):
    return {check.id: check.status for check in result.checks}


def test_a_kernel_that_starts_early_is_counted_from_when_it_can_go_on(tmp_path):
    trace = Trace()
    trace.kernel(1000, 1100, "first")
    trace.kernel(1010, 1130, "waits", launched=1001)
    trace.kernel(1110, 1120, "beside", launched=1002)
    with tracelyzer.load(trace.write(tmp_path / "trace.json")) as run:
        assert run.table("gpu_ops")["name", "start_ns", "early_ns"].rows() == [
            ("first", 0, None),
            ("waits", 100_000, 90_000),
            ("beside", 110_000, None),
        ]


@pytest.mark.parametrize(
    "change", [{"dependent_launch": True}, {"collective_name": "k7"}], ids=["early", "unnamed"]
)
def test_hidden_waiting_gives_the_result_of_plain_waiting(run, change):
    plain, hidden = run(STALLED), run(replace(STALLED, **change))
    assert verdict(hidden) == verdict(plain) == ("cpu", [2])
    for category in ("work", "cpu", "interconnect"):
        assert percent(hidden, category) == pytest.approx(percent(plain, category), abs=0.5)
    assert top(hidden).gain.speedup == pytest.approx(top(plain).gain.speedup, rel=0.02)
    assert ("inferred_collectives" in warnings(hidden)) == ("collective_name" in change)


def test_an_unnamed_collective_is_found_on_unaligned_clocks_and_unequal_recordings(analyse):
    traces = simulate(replace(STALLED, collective_name="k7", ranks_per_host=1)).traces
    for trace in traces:
        trace.shift(7000 * trace.header["distributedInfo"]["rank"])
    for kernel in [one for one in traces[0].events if one["name"] == "k7"][:3]:
        traces[0].events.remove(kernel)
    assert verdict(analyse(*traces)) == ("cpu", [2])


@pytest.mark.parametrize("fault", [{"slow_gpus": {1: 2}}, {"stalls": {1: 2000}}], ids=str)
@pytest.mark.parametrize("layout", [{"tp": 2}, {"tp": 1, "pp": 2}, {"tp": 1, "dp": 4}], ids=str)
def test_no_compute_kernel_is_inferred_to_be_a_collective(run, fault, layout):
    result = run(Scenario(dependent_launch=True, **layout, **fault))
    assert "inferred_collectives" not in warnings(result)


@pytest.mark.parametrize("name", ["vllm-tp16", "sglang-tp4"])
def test_renaming_real_collectives_hides_no_waiting(real_traces, tmp_path, name):
    folder = real_traces / "torch" / name
    with tracelyzer.load(folder) as run:
        names = run.table("collectives").filter(on_host=False)["name"].unique().sort()
    aliases = {json.dumps(one).encode(): b'"k%d"' % number for number, one in enumerate(names)}
    any_name = re.compile(b"|".join(map(re.escape, aliases)))
    for path in folder.rglob("*.gz"):
        text = any_name.sub(lambda match: aliases[match[0]], gzip.decompress(path.read_bytes()))
        (tmp_path / path.stem).write_bytes(text.replace(b'"Collective name"', b'"Unknown"'))
    named, renamed = map(tracelyzer.analyze, (folder, tmp_path))
    assert renamed.stragglers[0].rank == named.stragglers[0].rank
    waits = [sum(one.wait_ns for one in result.collectives) for result in (named, renamed)]
    assert waits[1] == pytest.approx(waits[0], rel=0.02)


def test_decode_of_a_real_server_shows_its_waiting(real_traces):
    result = tracelyzer.analyze(real_traces / "torch" / "sglang-tp4", phase="decode")
    assert [one.rank for one in result.stragglers[:2]] == [3, 1]
    assert percent(result, "work") == pytest.approx(45, abs=2)
    assert percent(result, "interconnect") == pytest.approx(9, abs=2)


def two_ranks(name, args=None):
    """Rank 1 arrives 300 µs late, and the kernel then takes 50 µs."""
    traces = [Trace(rank, 2, host="one") for rank in range(2)]
    for trace, arrives in zip(traces, (1100, 1400), strict=True):
        trace.kernel(1000, arrives)
        trace.kernel(arrives, 1450, name, launched=1010, args=args)
    return traces


def test_a_stated_name_makes_any_kernel_a_collective(analyse):
    result = analyse(*two_ranks("k7", {"Collective name": "allreduce"}))
    assert ledger_us(result) == {
        "work.compute": 100,
        "imbalance.uneven_work": 300,
        "interconnect.collective": 50,
    }
    assert result.collectives[0].operation == "all_reduce"


def test_a_fused_kernel_is_work_but_for_its_wait(analyse):
    result = analyse(*two_ranks("deep_gemm::sm90_fp8_fp4_mega_moe_impl"))
    assert ledger_us(result) == {
        "work.compute": 100,
        "imbalance.uneven_work": 300,
        "work.fused": 50,
    }


def test_the_copies_of_a_copy_engine_collective_are_matched(analyse):
    traces = [Trace(rank, 2, host="one") for rank in range(2)]
    for trace, arrives in zip(traces, (1100, 1400), strict=True):
        trace.kernel(1000, arrives)
        stated = {"Collective name": "_allgather_base", "bytes": 1000}
        for start, route in ((1400, "DtoD"), (1420, "PtoP")):
            name = f"Memcpy {route} (Device -> Device)"
            trace.kernel(start, start + 20, name, launched=start - 390, stream=20, args=stated)
    assert ledger_us(analyse(*traces)) == {
        "work.compute": 100,
        "imbalance.uneven_work": 300,
        "interconnect.collective": 40,
    }


def test_one_rank_with_a_suggestive_name_passes_no_check_on_it(analyse):
    name = "acme::ring_allreduce"
    result = analyse(simulate(replace(STALLED, collective_name=name)).traces[0])
    assert verdict(result) == ("unknown", [])
    assert {statuses(result)["link"], statuses(result)["balance"]} == {"unanswered"}
    assert list(ShareGate.parse("lost=20%").failures(result))


@pytest.mark.parametrize("seed", range(16))
def test_a_fault_in_any_layout_is_found(seed):
    assert mistake(seed) is None


def test_replicas_in_lockstep_are_not_one_group(run):
    (job,) = run(Scenario(tp=2, dp=4, group_lists=False, jitter=0.005)).jobs
    assert (job.tensor_parallel, job.data_parallel) == (2, 4)


def test_gathers_alone_show_no_tensor_parallelism(run):
    gathers = Scenario(tp=2, collective_name=ALL_REDUCE.replace("AllReduce", "AllGather"))
    assert run(gathers).jobs[0].tensor_parallel is None


def test_all_to_alls_among_experts_are_expert_parallelism(analyse):
    traces = simulate(Scenario(tp=4, collective_name="deep_ep::intranode::dispatch")).traces
    assert analyse(*traces).jobs[0].expert_parallel is None
    for event in (one for trace in traces for one in trace.events if "gemm" in one["name"]):
        event["name"] = "fused_moe_kernel"
    assert analyse(*traces).jobs[0].expert_parallel == 4


@pytest.mark.parametrize("fault", [{"slow_gpus": {37: 2}}, {"stalls": {37: 1500}}], ids=str)
def test_one_slow_replica_among_many_is_a_finding(run, fault):
    result = run(Scenario(tp=1, dp=64, layers=2, steps=5, **fault))
    assert [(one.id, one.ranks) for one in result.findings] == [("slow_replica", [37])]


def test_a_replica_with_larger_batches_is_not_slow(analyse):
    usual = simulate(Scenario(tp=1, dp=4)).traces
    larger = simulate(Scenario(tp=1, dp=4, batches=(256,), kernel=300)).traces
    assert analyse(*usual[:3], larger[3]).findings == []


def test_the_host_of_the_only_replica_with_requests_is_not_called_slow(analyse):
    tasks = tuple(host_work(f"app.py(1): task_{n}", 300, ranks=[0]) for n in range(8))
    traces = simulate(Scenario(tp=2, before_layer=tasks)).traces
    assert not {one.id for one in analyse(*traces).findings} & {"interrupted_host", "slow_host"}


@pytest.mark.parametrize(("dummy", "slow"), [(False, [[0]]), (True, [])])
def test_a_host_is_not_compared_with_one_that_runs_dummy_batches(analyse, dummy, slow):
    traces = simulate(Scenario(tp=2, slow_hosts={0: 14})).traces
    for event in traces[1].events if dummy else ():
        if event["name"].startswith("execute_"):
            event.update(name="gpu_worker.py(1): execute_dummy_batch", cat="python_function")
    assert [one.ranks for one in analyse(*traces).findings if one.id == "slow_host"] == slow


def test_ranks_that_take_turns_are_no_culprits(run):
    turns = [host_work("Python GC", 20_000, ranks=[n % 4], steps=[n]) for n in range(1, 10)]
    assert verdict(
        run(Scenario(tp=4, steps=10, batches_in_flight=1, before_step=tuple(turns)))
    ) == ("cpu", [])


def test_a_host_that_only_began_behind_is_no_culprit(analyse):
    traces = [Trace(rank, 2, host="one") for rank in range(2)]
    for trace, lag in zip(traces, (0, 60), strict=True):
        for step in range(1000, 21_000, 2000):
            trace.span(f"ProfilerStep#{step}", step + lag, step + lag + 2000, "user_annotation")
            for start in range(step + 10, step + 2000, 100):
                trace.span("aten::mm", start + lag - 8, start + lag + 90)
                trace.kernel(start + lag, start + lag + 10)
                trace.kernel(start + lag + 11, start + 80, ALL_REDUCE, launched=start + lag + 1)
    result = analyse(*traces)
    assert (result.stragglers[0].rank, result.stragglers[0].share > 0.2) == (1, True)
    assert verdict(result) == ("cpu", [])


def hung(recorded, seconds=20, absent_is_recorded=True):
    traces = simulate(Scenario(tp=4)).traces
    start = max(event["ts"] + event["dur"] for trace in traces for event in trace.events)
    end = start + seconds * 1e6
    for rank, trace in enumerate(traces):
        trace.events = [event for event in trace.events if event["cat"] != "Trace"]
        if rank == 2:
            trace.python("app.py(9): read_shard", start, end if absent_is_recorded else start + 9)
        else:
            launch = trace.call("cudaLaunchKernel", start + 10, start + 14)
            trace.call("cudaStreamSynchronize", start + 20, end)
            if recorded:
                trace.op(ALL_REDUCE, start + 20, end, launch, device=rank)
        trace.recorded(999_000, end if rank != 2 or absent_is_recorded else start + 10)
    return traces


@pytest.mark.parametrize("recorded", [True, False])
def test_a_hang_leads_and_passes_no_gate(command, tmp_path, recorded):
    folder = write_all(hung(recorded), tmp_path / "traces")
    done = command("analyze", folder, "--fail-above", "lost=100%", "--json", "result.json")
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["hang"]["ranks"], result["hang"]["waiting_ranks"]) == ([2], [0, 1, 3])
    assert result["hang"]["duration_ns"] == pytest.approx(20e9, rel=0.001)
    assert (result["verdict"]["culprit_ranks"], result["findings"][0]["id"]) == ([2], "hang")
    assert "read_shard" in result["verdict"]["summary"]
    assert (
        done.exit_code == command("compare", folder, folder, "--fail-slower", "50%").exit_code == 3
    )


@pytest.mark.parametrize("recorded", [True, False])
def test_the_edge_of_a_recording_is_no_hang(analyse, recorded):
    assert analyse(*hung(recorded, seconds=0.2)).hang is None


def test_a_long_collective_that_ended_is_no_hang_unless_a_rank_was_seen_to_stay_away(analyse):
    assert analyse(*hung(True, absent_is_recorded=False)).hang is None


@pytest.mark.parametrize("ranks", [[0], [0, 1, 3], [0, 1, 2, 3]], ids=str)
def test_a_hang_is_reported_without_a_culprit_if_no_trace_shows_one(analyse, ranks):
    traces = hung(False, absent_is_recorded=False)
    result = analyse(*(traces[rank] for rank in ranks))
    assert (result.hang.ranks, result.hang.waiting_ranks) == ([], [r for r in ranks if r != 2])
    assert (verdict(result), result.what_if) == (("unknown", []), [])
    assert list(ShareGate.parse("lost=100%").failures(result))


def polling_host(polls):
    """Each 10 ms of kernels ends in one that the host polls for, or else works straight through."""
    trace = Trace()
    for number, start in enumerate(range(1000, 80_000, 10_100)):
        resumed = start + 10_000 if polls else start + 9000 - 500 * number
        trace.python("model.py(1): dispatch", start - 20, resumed)
        trace.kernel(start, start + 9900)
        trace.kernel(start + 9901, start + 10_000, "count_tokens", launched=start + 10)
        trace.call("cudaEventRecord", resumed, resumed + 1)
    return trace


def test_a_host_that_polls_for_a_kernel_is_not_working(analyse):
    polls, works = (analyse(polling_host(one)).amdahl.run.busy_share for one in (True, False))
    assert polls < 0.05
    assert works > 0.5


def test_a_real_poll_puts_no_ceiling_on_faster_gpus(real_traces):
    result = tracelyzer.analyze(real_traces / "torch" / "deepseek-overlap.json.gz")
    assert result.amdahl.run.ceiling == pytest.approx(2.9, abs=0.2)
