"""Simulated readings of a server's metrics, alone and beside simulated traces."""

from dataclasses import replace

import pytest
from msgspec.structs import replace as with_fields

import tracelyzer
from tests.builder import BASE_TIME_NS, write_all
from tests.diagnosis.test_unprofiled import DECODE, PREFILL, recording
from tests.host_samples import seconds, thread, write_samples
from tests.reading import top, verdict, warnings
from tests.simulator import Scenario, simulate
from tests.simulator.faults import host_work
from tracelyzer._host_monitor.samples.records import ServerReading

MS = 1_000_000


def readings(*, first_token_ms=100, between_ms=(10, 10), waiting=0, running=(8, 8), **rates):
    """Return four seconds of readings without the profiler, and then four with it.

    Each second ten requests queue for 30 ms and prefill for 50 ms. Pairs are for the two sides.
    """
    found, between_s = [], 500
    for second in range(-4, 4):
        profiled, requests, elapsed = second >= 0, 1000 + 10 * second, second + 100
        between_s += between_ms[profiled] / 10
        found.append(
            ServerReading(
                BASE_TIME_NS + second * 1000 * MS,
                profiled,
                waiting=waiting,
                running=running[profiled],
                first_token=(requests * first_token_ms / 1000, requests),
                queued=(requests * 0.03, requests),
                prefill=(requests * 0.05, requests),
                between_tokens=(between_s, 100 * elapsed),
                **{name: rate * elapsed for name, rate in rates.items()},
            )
        )
    return found


@pytest.fixture
def served(tmp_path):
    def served(traces, server):
        first, *others = seconds([thread(1000, 0.9)])
        write_samples(tmp_path / "run" / "s.jsonl", [with_fields(first, server=server), *others])
        return tracelyzer.analyze(write_all(traces, tmp_path / "run"), jobs=1)

    return served


def healthy():
    return simulate(Scenario(tp=2, graphs=True, layers=3)).traces


@pytest.mark.parametrize("traces", [healthy, list])
@pytest.mark.parametrize(("first_token_ms", "observed"), [(85, False), (400, True)])
def test_the_first_token_is_split_and_a_slow_front_end_is_pointed_out(
    served, traces, first_token_ms, observed
):
    result = served(traces(), readings(first_token_ms=first_token_ms))
    latency = result.latency
    parts = latency.first_token_ns, latency.queue_ns, latency.prefill_ns, latency.front_end_ns
    assert parts == (first_token_ms * MS, 30 * MS, 50 * MS, (first_token_ms - 80) * MS)
    assert (latency.between_tokens_ns, latency.waiting_requests) == (10 * MS, 0)
    ids = {one.id for one in result.observations}
    assert ("front_end" in ids, observed and "nothing_to_fix" in ids) == (observed, False)


def test_a_queue_that_has_grown_is_not_taken_for_a_slow_front_end(served):
    """Three queued requests at ten a second wait 300 ms. Those that have finished waited 30."""
    result = served(healthy(), readings(first_token_ms=400, waiting=3))
    assert (result.latency.waiting_requests, result.latency.front_end_ns) == (3, None)
    assert "front_end" not in {one.id for one in result.observations}


def test_latency_is_in_every_output_and_in_saved_tables(served, command, tmp_path):
    latency = served(healthy(), readings(first_token_ms=400)).latency
    done = command("analyze", "run", "-o", "r.html", "--markdown", "t.md", "--tables", "tables")
    for text in (done.stdout, *((tmp_path / one).read_text() for one in ("r.html", "t.md"))):
        assert "320 ms in the front end" in " ".join(text.split())
    assert tracelyzer.analyze(tmp_path / "tables").latency == latency


def test_a_server_that_restarted_gives_no_negative_latency(served):
    server = readings()
    server[3] = with_fields(server[3], first_token=(0.1, 1))
    assert served(healthy(), server).latency.first_token_ns is None


def test_the_metrics_of_another_time_are_not_used(served):
    earlier = [with_fields(one, time_ns=one.time_ns - 60_000 * MS) for one in readings()]
    assert served(healthy(), earlier).latency is None


@pytest.mark.parametrize(
    ("queue", "bottleneck", "findings"),
    [
        ({"waiting": 20}, "cpu", ["slow_scheduler"]),
        ({"running": (0, 0)}, "none", []),
        ({}, "unknown", ["scheduler_or_no_requests"]),
    ],
)
def test_the_queue_tells_a_slow_scheduler_from_too_few_requests(
    served, queue, bottleneck, findings
):
    wait = host_work("vllm/shm_broadcast.py(1): dequeue", 200_000, steps=[4])
    scenario = Scenario(tp=2, graphs=True, layers=3)
    result = served(simulate(replace(scenario, before_step=(wait,))).traces, readings(**queue))
    assert (result.verdict.bottleneck, [one.id for one in result.findings]) == (
        bottleneck,
        findings,
    )


@pytest.mark.parametrize(("running", "basis"), [((8, 8), "measured"), ((8, 30), "estimated")])
def test_the_time_between_tokens_measures_the_profiler_at_a_like_load(served, running, basis):
    result = served([recording(500)], readings(between_ms=(7, 10), running=running))
    share = result.unprofiled.phases[0].step_ns / result.phases[0].mean_ns
    assert (result.unprofiled.basis, share == pytest.approx(0.7, abs=0.01)) == (
        basis,
        basis == "measured",
    )


@pytest.mark.parametrize(("decode_tokens", "bottleneck"), [(8, "none"), (8000, "cpu")])
def test_phases_weigh_as_the_server_mixes_them(served, decode_tokens, bottleneck):
    trace = recording({PREFILL: 30_000, DECODE: 500}, markers=[PREFILL] * 8 + [DECODE] * 8)
    server = readings(prefill_tokens=900, decode_tokens=decode_tokens, running=(8, 30))
    result = served([trace], server)
    assert (result.unprofiled.is_weighed, verdict(result)) == (True, (bottleneck, []))
    prefill, decode = result.unprofiled.phases
    assert decode.totals_ns["cpu"] / sum(decode.totals_ns.values()) == pytest.approx(0.55, abs=0.02)
    decode_ns = decode.step_ns * decode_tokens / 8
    assert decode.share == pytest.approx(decode_ns / (decode_ns + prefill.step_ns), abs=0.02)
    assert bottleneck == "none" or top(result).lost_ns > 0.3 * result.unprofiled.basis_ns


def test_a_phase_that_the_server_runs_but_the_capture_lacks_lowers_the_confidence(served):
    def analysed(prefill_tokens):
        return served([recording(500)], readings(prefill_tokens=prefill_tokens, decode_tokens=80))

    lacking, whole = analysed(900), analysed(0)
    assert ("missing_phase" in warnings(lacking), lacking.verdict.confidence) == (True, "medium")
    assert ("missing_phase" in warnings(whole), whole.verdict.confidence) == (False, "high")


@pytest.mark.parametrize(("prefill_tokens", "bottleneck"), [(900, "unknown"), (0, "none")])
def test_a_server_is_not_called_healthy_on_one_of_its_two_phases(
    served, prefill_tokens, bottleneck
):
    result = served(healthy(), readings(prefill_tokens=prefill_tokens, decode_tokens=80))
    assert result.verdict.bottleneck == bottleneck


def test_phases_are_not_weighed_under_speculative_decoding(served):
    def is_weighed(decode):
        markers = ["execute_context_1(900)_generation_0(0)"] * 8 + [decode] * 8
        server = readings(prefill_tokens=900, decode_tokens=8000, running=(8, 30))
        return served([recording(500, markers=markers)], server).unprofiled.is_weighed

    assert is_weighed("execute_context_0(0)_generation_8(8)")
    assert not is_weighed("execute_context_0(0)_generation_8(32)")
