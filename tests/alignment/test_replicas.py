"""Independent replicas use the same rank numbers, and must be sorted into their own jobs."""

import random
from dataclasses import replace

import pytest

import tracelyzer
from benchmarks.layouts import make_case
from tests.builder import write_all
from tests.simulator import Scenario, simulate
from tracelyzer._alignment import replicas

REPLICA = Scenario(tp=2, steps=4, layers=4)
COUNT = 16


def fleet(scenario=REPLICA, count=COUNT, host=lambda replica, rank: None):
    """Replicas that ran at one moment, whose pids say nothing. Each has its own GPU model."""
    pids = iter(random.Random(0).sample(range(2000, 100_000), count * scenario.world))
    traces = []
    for replica in range(count):
        own = replace(scenario, seed=replica, model=f"GPU {replica}", host_names=False)
        for rank, trace in enumerate(simulate(own).traces):
            pid = next(pids)
            for event in trace.events:
                if event["pid"] == trace.pid:
                    event["pid"] = pid
            if name := host(replica, rank):
                trace.header["host_name"] = name
            traces.append(trace)
    return traces


@pytest.fixture
def alignments(monkeypatch):
    """The pairs of workers that were aligned in order to find the jobs."""
    calls, find = [], replicas.find_alignments
    monkeypatch.setattr(replicas, "find_alignments", lambda *two: calls.append(two) or find(*two))
    return calls


def assert_right_jobs(result, count=COUNT, size=2):
    models = {gpu.rank: gpu.model for gpu in result.gpus}
    found = sorted([models[rank] for rank in job.ranks] for job in result.jobs)
    assert found == sorted([f"GPU {replica}"] * size for replica in range(count))


@pytest.mark.parametrize(
    "host",
    [lambda *_: None, lambda *_: "node", lambda replica, _: f"node-{replica}"],
    ids=["unnamed hosts", "one host", "a host each"],
)
def test_each_replica_needs_only_a_few_alignments(analyse, alignments, host):
    assert_right_jobs(analyse(*fleet(host=host)))
    assert len(alignments) <= 3 * COUNT


def test_partners_are_found_on_other_hosts_with_other_clocks(analyse, alignments):
    traces = fleet(host=lambda replica, rank: f"node-{(replica + 5 * rank) % COUNT}")
    for trace in traces:
        trace.shift(random.Random(trace.header["host_name"]).uniform(0, 2000))
    assert_right_jobs(analyse(*traces))
    assert len(alignments) <= 3 * COUNT


def test_a_partner_is_found_though_its_clock_is_an_hour_off(analyse):
    traces = fleet(count=4)
    for trace in traces[1], traces[5]:
        trace.shift(3.6e9)
    assert_right_jobs(analyse(*traces), count=4)


def test_lost_records_do_not_hide_a_partner(analyse, alignments):
    traces = fleet()
    for trace in traces[1::2]:
        lost = [event for event in trace.events if "AllReduce" in event["name"]]
        for event in *lost[:3], lost[17]:
            trace.events.remove(event)
    assert_right_jobs(analyse(*traces))
    assert len(alignments) <= 4 * COUNT


def test_replicas_with_too_few_collectives_for_a_sure_fit_take_the_best_one(analyse, alignments):
    assert_right_jobs(analyse(*fleet(replace(REPLICA, steps=2), count=6)), count=6)
    assert len(alignments) == 6 * 6


@pytest.mark.parametrize("layers", [1, 4])
def test_replicas_of_a_pipeline_are_told_apart(analyse, layers):
    traces = fleet(replace(REPLICA, pp=2, steps=20, layers=layers), count=5)
    assert_right_jobs(analyse(*traces), count=5, size=4)


def test_ranks_whose_partners_are_missing_stay_alone(analyse):
    first, _, *others = fleet(count=4)
    result = analyse(first, *others)
    models = {gpu.rank: gpu.model for gpu in result.gpus}
    found = sorted([models[rank] for rank in job.ranks] for job in result.jobs)
    assert found == [["GPU 0"], ["GPU 1"] * 2, ["GPU 2"] * 2, ["GPU 3"] * 2]


def test_replicas_in_lockstep_are_not_taken_for_a_larger_tensor_parallel_group(tmp_path):
    _, _, scenario = make_case(371)
    result = tracelyzer.analyze(write_all(simulate(scenario).traces, tmp_path / "run"), jobs=1)
    assert (scenario.tp, scenario.dp, scenario.jitter) == (2, 4, 0.005)
    assert result.jobs[0].tensor_parallel in (None, 2)
