"""What a folder may hold: several jobs, several runs, other processes and stray files."""

import shutil

import pytest

import tracelyzer
from tests.builder import Trace, write_all
from tests.reading import verdict, warnings
from tests.simulator import Scenario, simulate
from tests.simulator.worker import START

STALLED = Scenario(tp=2, stalls={1: 1500})


def test_folders_are_searched_at_any_depth_and_files_told_by_content(tmp_path):
    first, second = simulate(STALLED).traces
    first.write(tmp_path / "a" / "b" / "one.gz").rename(tmp_path / "a" / "b" / "no extension")
    second.write(tmp_path / "two.json").rename(tmp_path / "two.gz")
    (tmp_path / "server.log").write_text("started\n")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    result = tracelyzer.analyze(tmp_path)
    assert verdict(result) == ("cpu", [1])
    assert "server.log: is not JSON" in warnings(result)["skipped_file"]


def test_a_damaged_file_in_a_folder_is_named_and_its_rank_is_missing(tmp_path):
    write_all(simulate(STALLED).traces, tmp_path)
    damaged = tmp_path / "worker1.json"
    damaged.write_bytes(damaged.read_bytes()[:5000])
    result = tracelyzer.analyze(tmp_path)
    assert "worker1.json" in warnings(result)["skipped_file"]
    assert verdict(result) == ("unknown", [])


def test_a_copy_of_a_file_is_not_a_second_job(tmp_path):
    write_all(simulate(STALLED).traces, tmp_path)
    shutil.copy(tmp_path / "worker0.json", tmp_path / "z.json")
    assert len(tracelyzer.analyze([tmp_path, tmp_path / "worker1.json"]).gpus) == 2


def test_an_api_server_is_kept_apart_from_the_workers(analyse):
    server = Trace()
    server.python("vllm/entrypoints/openai/api_server.py(1): run", START + 30_000, START + 30_100)
    result = analyse(server, *simulate(STALLED).traces)
    assert [process.role for process in result.host_processes] == ["api_server"]
    assert [gpu.rank for gpu in result.gpus] == [0, 1]
    assert result.jobs[0].clipped_start_ns == 0


def test_jobs_that_ran_together_share_a_result_but_no_collectives(analyse):
    stalled = simulate(STALLED).traces
    healthy = simulate(Scenario(tp=2, seed=5, steps=20)).traces
    result = analyse(healthy[1], stalled[0], stalled[1], healthy[0])
    assert [(gpu.rank, gpu.job, gpu.job_rank) for gpu in result.gpus] == [
        (0, 0, 0),
        (1, 0, 1),
        (2, 1, 0),
        (3, 1, 1),
    ]
    assert sorted((one.instances, one.complete_instances) for one in result.collectives) == [
        (96, 96),
        (240, 240),
    ]
    (culprit,) = result.verdict.culprit_ranks
    assert result.gpus[culprit].file.endswith("worker2.json")


def test_of_successive_runs_the_latest_is_analysed_and_the_other_named(analyse):
    later = [trace.shift(60e6) for trace in simulate(Scenario(tp=2, seed=5)).traces]
    result = analyse(*simulate(STALLED).traces, *later)
    assert verdict(result) == ("none", [])
    assert len(result.gpus) == 2
    assert "worker0.json` (with 1 more file" in warnings(result)["several_runs"]


def test_reading_in_parallel_gives_the_same_result(tmp_path):
    write_all(simulate(Scenario(tp=2, stalls={1: 900}, steps=60)).traces, tmp_path)
    assert tracelyzer.analyze(tmp_path, jobs=2) == tracelyzer.analyze(tmp_path, jobs=1)


def test_no_temporary_files_are_left(tmp_path, monkeypatch):
    traces = write_all(simulate(Scenario(tp=1, steps=80)).traces, tmp_path / "traces")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    assert tracelyzer.analyze(str(traces)).gpus
    assert list(scratch.iterdir()) == []


def test_no_input_is_an_error():
    with pytest.raises(tracelyzer.TraceError, match="no input"):
        tracelyzer.analyze([])
