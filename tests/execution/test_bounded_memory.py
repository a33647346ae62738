"""A long trace is handled in blocks and windows, which must not change what is found."""

import os
from dataclasses import replace
from threading import get_ident

import loky
import pytest

from tests.builder import write_all
from tests.nsight_writer import Export
from tests.replay.test_replay import planted
from tests.rewriting import text_of
from tests.simulator import Scenario, simulate
from tracelyzer import TraceError, _pipeline, analyze
from tracelyzer._attribution import blame
from tracelyzer._attribution.split_ledger import SplitLedgers
from tracelyzer._execution import capacity, reading
from tracelyzer._execution.workers import Workers
from tracelyzer._importers.formats import Format
from tracelyzer._importers.gathering import Detection
from tracelyzer._importers.kineto import sharing
from tracelyzer._importers.kineto.events import EventColumns
from tracelyzer._importers.nsight import fetching
from tracelyzer._model import store
from tracelyzer._options import Options
from tracelyzer._per_process import host_activity

BASE = Scenario(tp=2, steps=12)
SCENARIOS = [replace(BASE, slow_hosts={1: 14}), planted(BASE, "collector")]


@pytest.fixture(params=SCENARIOS)
def folder(request, tmp_path):
    write_all(simulate(request.param).traces, tmp_path)
    return tmp_path


def test_small_blocks_on_disk_give_the_same_result(folder, monkeypatch):
    whole = analyze(folder)
    monkeypatch.setattr(store, "BLOCK_ROWS", 297)
    monkeypatch.setattr(blame, "_WAITS_AT_ONCE", 37)
    monkeypatch.setattr(_pipeline, "IN_MEMORY_BYTES", 0)
    assert analyze(folder) == whole


def test_a_second_thread_gives_the_same_result(folder, monkeypatch):
    whole, threads, build = analyze(folder), set(), SplitLedgers.parts
    monkeypatch.setattr(_pipeline, "_MIN_OPS_FOR_SECOND_THREAD", 0)
    monkeypatch.setattr(SplitLedgers, "parts", lambda *all: threads.add(get_ident()) or build(*all))
    assert analyze(folder, jobs=1) == whole
    assert threads == {get_ident()}
    assert analyze(folder) == whole
    assert len(threads) == 2


def test_small_windows_move_only_the_medians(folder, monkeypatch):
    whole = analyze(folder)
    monkeypatch.setattr(host_activity, "EVENTS_PER_WINDOW", 1000)
    result = analyze(folder)
    for name in ("verdict", "causes_ns", "collectives", "host_functions", "timeline"):
        assert getattr(result, name) == getattr(whole, name)
    lost = {one.id: one.lost_ns for one in whole.findings}
    assert {one.id: one.lost_ns for one in result.findings} == pytest.approx(lost, rel=0.01)


DAMAGE = {
    "none": lambda text: text,
    "cut": lambda text: text[: len(text) * 9 // 10],
    "quotes": lambda text: text.replace(b'"aten::linear"', b'"aten::"linear"', 200),
    "events in a name": lambda text: text.replace(b"aten::linear", rb"},{\"ph\":},{"),
    "two traces": lambda text: text + text.replace(b'"rank": 0', b'"rank": 1'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_file_shared_among_workers_gives_the_same_result(tmp_path, monkeypatch, damage):
    (trace,) = simulate(Scenario(tp=1, steps=60, layers=16)).traces
    (path := tmp_path / "a.json").write_bytes(DAMAGE[damage](text_of(trace.document())))
    alone, taken, extend = analyze(path, jobs=1), [], EventColumns.extend
    monkeypatch.setattr(reading, "_MIN_SPLIT_FILE_BYTES", 1000)
    monkeypatch.setattr(sharing, "SEGMENT_BYTES", 200_000)
    monkeypatch.setattr(EventColumns, "extend", lambda *both: taken.append(extend(*both)))
    assert analyze(path, jobs=2) == alone
    assert len(taken) > 2


def test_an_export_shared_among_workers_gives_the_same_result(tmp_path, monkeypatch):
    Export(*simulate(BASE).traces).write(path := tmp_path / "a.sqlite")
    alone, shared, in_order = analyze(path, jobs=1), [], Workers.in_order
    monkeypatch.setattr(reading, "_MIN_SPLIT_FILE_BYTES", 1000)
    monkeypatch.setattr(fetching, "BATCH_ROWS", 500)
    monkeypatch.setattr(Workers, "in_order", lambda *all: shared.append(1) or in_order(*all))
    assert analyze(path, jobs=2) == alone
    assert shared


class StubReader(reading.Reader, frozen=True):
    caller: int = 0
    die: bool = False

    def __call__(self, task):
        return os._exit(1) if self.die and os.getpid() != self.caller else os.getpid()


def read_on(process_count, sizes_mb, folder, monkeypatch, die=False):
    """Return the task and the reader's process id for files of these sizes, which are not read."""
    monkeypatch.setattr(reading, "workers_that_fit", lambda _: process_count)
    tasks = [(n, Detection(Format.JSON, False, size << 20)) for n, size in enumerate(sizes_mb)]
    return list(
        reading.read_locally(tasks, StubReader(folder, 0, Options(), {}, (), os.getpid(), die))
    )


@pytest.mark.parametrize(
    ("process_count", "sizes_mb", "own"),
    [(3, [50] * 30, 10), (2, [500, 500, 100], 1), (2, [290, 5, 5], 1), (2, [90, 80, 70, 70], 2)],
)
def test_the_caller_does_a_share_and_each_task_is_done_once(
    tmp_path, monkeypatch, process_count, sizes_mb, own
):
    done = read_on(process_count, sizes_mb, tmp_path, monkeypatch)
    assert sorted(number for (number, _), _ in done) == list(range(len(sizes_mb)))
    assert [number for (number, _), pid in done if pid == os.getpid()] == list(range(own))


def test_the_caller_notices_that_its_helper_died(tmp_path, monkeypatch):
    with pytest.raises(TraceError, match="died"):
        read_on(2, [100] * 4, tmp_path, monkeypatch, die=True)


def test_helping_gives_the_same_result(folder, monkeypatch):
    alone, sent, submit = analyze(folder, jobs=1), [], Workers.submit
    monkeypatch.setattr(reading, "_WORKER_START_BYTES", 1000)
    monkeypatch.setattr(reading, "workers_that_fit", lambda _: 2)
    monkeypatch.setattr(Workers, "submit", lambda *all: sent.append(1) or submit(*all))
    assert analyze(folder) == alone
    assert len(sent) == 1


@pytest.mark.parametrize(
    ("member", "mount", "files"),
    [
        ("0::", "cgroup2 none rw", ("memory.max", "memory.current")),
        ("4:memory:", "cgroup none rw,memory", ("memory.limit_in_bytes", "memory.usage_in_bytes")),
    ],
)
def test_a_limit_on_the_pod_bounds_the_free_memory(tmp_path, member, mount, files):
    (tmp_path / "pod" / "box").mkdir(parents=True)
    (tmp_path / "cgroup").write_text(f"{member}/pod/box\n")
    (tmp_path / "mountinfo").write_text(f"1 0 0:1 / {tmp_path} rw - {mount}\n")
    for name, text in zip([*files, "memory.stat"], ["900", "700", "inactive_file 50"], strict=True):
        (tmp_path / "pod" / name).write_text(f"{text}\n")
    (tmp_path / "pod" / "box" / files[0]).write_text("max\n")
    assert capacity.free_memory(tmp_path) == 250


@pytest.mark.parametrize(
    ("cores", "free", "count"), [(8, 10**4, 4), (2, 10**4, 2), (8, 700, 2), (8, 1, 1)]
)
def test_workers_fit_the_cores_and_the_memory(monkeypatch, cores, free, count):
    monkeypatch.setattr(loky, "cpu_count", lambda: cores)
    monkeypatch.setattr(capacity, "free_memory", lambda: free)
    assert capacity.workers_that_fit([300, 200, 100, 100]) == count
