"""A long trace is handled in blocks and windows, which must not change what is found."""

from dataclasses import replace

import pytest

from tests.builder import write_all
from tests.simulator import Scenario, simulate
from tests.test_replay import planted
from tracelyzer import _reading, analyze
from tracelyzer._process import host, lanes, store

BASE = Scenario(tp=2, steps=12)
SCENARIOS = [replace(BASE, slow_hosts={1: 14}), planted(BASE, "collector")]


@pytest.fixture(params=SCENARIOS)
def folder(request, tmp_path):
    write_all(simulate(request.param).traces, tmp_path)
    return tmp_path


def test_small_blocks_on_disk_give_the_same_result(folder, monkeypatch):
    whole = analyze(folder)
    monkeypatch.setattr(store, "BLOCK_ROWS", 297)
    monkeypatch.setattr(lanes, "PIECES_A_PART", 331)
    monkeypatch.setattr(_reading, "_IN_MEMORY_BYTES", 0)
    assert analyze(folder) == whole


def test_small_windows_move_only_the_medians(folder, monkeypatch):
    whole = analyze(folder)
    monkeypatch.setattr(host, "EVENTS_A_WINDOW", 1000)
    result = analyze(folder)
    for name in ("verdict", "causes_ns", "collectives", "host_functions", "timeline"):
        assert getattr(result, name) == getattr(whole, name)
    lost = {one.id: one.lost_ns for one in whole.findings}
    assert {one.id: one.lost_ns for one in result.findings} == pytest.approx(lost, rel=0.01)
