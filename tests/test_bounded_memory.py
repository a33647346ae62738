"""A long trace is handled in blocks and windows, which must not change what is found."""

from dataclasses import replace

import msgspec
import pytest

from tests.simulator import Scenario, simulate
from tests.test_replay import planted
from tracelyzer import _reading
from tracelyzer._process import host, lanes, store

BASE = Scenario(tp=2, steps=12)
SCENARIOS = [replace(BASE, slow_hosts={1: 14}), planted(BASE, "collector")]


def found(result):
    findings = [(one.id, one.lost_ns, one.ranks, one.functions) for one in result.findings]
    return result.verdict, result.causes_ns, result.collectives, result.host_functions, findings


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_small_blocks_on_disk_give_the_same_result(analyse, monkeypatch, scenario):
    traces = simulate(scenario).traces
    whole = analyse(*traces)
    monkeypatch.setattr(store, "BLOCK_ROWS", 97)
    monkeypatch.setattr(lanes, "PIECES_A_PART", 131)
    monkeypatch.setattr(_reading, "_IN_MEMORY_BYTES", 0)
    assert msgspec.to_builtins(analyse(*traces)) == msgspec.to_builtins(whole)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_small_windows_give_the_same_findings(analyse, monkeypatch, scenario):
    traces = simulate(scenario).traces
    whole = analyse(*traces)
    monkeypatch.setattr(host, "EVENTS_A_WINDOW", 500)
    assert found(analyse(*traces)) == found(whole)
