"""The first things that a reader sees tell one story, and fit one screen."""

import textwrap

import pytest

import tracelyzer
from tests.conftest import ROOT
from tests.reading import what_if
from tracelyzer._report import gains, phrases

SCREEN_COLUMNS, SCREEN_LINES = 120, 50
SAMPLES = ROOT / "sample_traces"


@pytest.mark.parametrize("name", ["vllm-tp16", "sglang-tp4", "ddp-rank0.json.gz"])
def test_the_terminals_summary_fits_one_screen(command, real_traces, name):
    lines = command("analyze", real_traces / "torch" / name).stdout.splitlines()
    wrapped = sum(len(textwrap.wrap(line, SCREEN_COLUMNS)) or 1 for line in lines)
    assert 15 < wrapped <= SCREEN_LINES


def test_a_cause_that_is_sure_is_not_headed_unknown():
    result = tracelyzer.analyze(SAMPLES / "real-starved-decode")
    assert (result.verdict.bottleneck, result.findings[0].confidence) == ("unknown", "high")
    assert phrases.verdict_headline(result) != phrases.headline("unknown")


def test_every_range_has_a_reason_and_no_gain_is_stated_twice(real_traces):
    result = tracelyzer.analyze(real_traces / "torch" / "ddp-rank0.json.gz")
    of_fixes = [one.gain for one in result.findings if one.gain]
    in_table = gains.worthwhile_changes(result)
    ranged = [one for one in (*of_fixes, *in_table) if gains.speedup_range(one)]
    assert len(ranged) > 2
    assert all(one.range_reasons for one in ranged)
    assert {one.change for one in of_fixes}.isdisjoint(one.change for one in in_table)


def test_removing_an_imbalance_of_work_moves_that_work_and_does_not_drop_it():
    uneven, even = (
        tracelyzer.analyze(SAMPLES / f"simulated-{name}-batches") for name in ("uneven", "even")
    )
    measured = uneven.phases[0].mean_ns / even.phases[0].mean_ns
    assert what_if(uneven, "imbalance").speedup == pytest.approx(measured, rel=0.05)
