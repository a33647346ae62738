"""The first things that a reader sees tell one story, and fit one screen."""

import textwrap

import pytest

import tracelyzer
from tests.conftest import ROOT
from tests.reading import what_if
from tracelyzer._report import actions, gains, phrases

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


def test_a_phase_of_which_little_was_captured_has_a_fix_for_its_own_bottleneck(real_traces):
    result = tracelyzer.analyze(real_traces / "torch" / "sglang-tp4")
    (decode,) = (one for one in result.unprofiled.phases if one.phase == "decode")
    listed = actions.first_actions(result, "decode")
    assert decode.bottleneck in [one.category for one in listed]
    assert not any("prefill" in one.fix for one in listed)
    for category, ns in decode.totals_ns.items():
        own = (one for one in result.findings if one.category == category)
        claimed = sum(one.phase_shares.get("decode", 0) for one in own)
        assert claimed <= ns / sum(decode.totals_ns.values()) + 0.001


def test_the_step_time_is_that_of_the_run_which_is_judged(real_traces):
    result = tracelyzer.analyze(real_traces / "torch" / "resnet-0-workers.json.gz")
    recorded, judged = result.phases[0].mean_ns, result.unprofiled.phases[0].step_ns
    assert judged / recorded == pytest.approx(result.unprofiled.basis_ns / result.basis_ns, 0.05)
    (precision,) = (one for one in result.observations if one.id == "precision")
    assert ("V100" in result.gpus[0].model, "bfloat16" in precision.fixes[0]) == (True, False)


def test_a_host_that_waits_for_its_gpu_is_not_working_though_its_autograd_thread_is_silent(
    real_traces,
):
    result = tracelyzer.analyze(real_traces.parent / "fixes" / "fp32-before.sqlite.gz")
    host_ns, step_ns = (
        sum(getattr(one, key) for one in result.steps) for key in ("host_ns", "duration_ns")
    )
    assert host_ns / step_ns == pytest.approx(result.amdahl.run.busy_share, abs=0.05)
