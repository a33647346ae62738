"""The scorecard may not fall, and the manual states it as it is."""

import json
import re

import msgspec
import pytest

import tracelyzer
from benchmarks import scorecard
from benchmarks.scorecard import __main__ as command_line
from benchmarks.scorecard.scoring import Answer, marks
from tests.conftest import ROOT

SAMPLES = ROOT / "sample_traces"


@pytest.fixture(scope="module")
def scores(real_traces):
    return scorecard.score(real_traces.parent)


def test_no_answer_that_was_right_has_gone_wrong(scores):
    assert scorecard.regressions(scores) == []


def test_the_baseline_holds_every_improvement(scores):
    """`python -m benchmarks.scorecard --record` writes it, so that the gain is guarded too."""
    assert scorecard.outcomes(scores) == json.loads(scorecard.BASELINE.read_bytes())


def test_the_manual_and_the_readme_give_the_current_score(scores):
    table = scorecard.summary(scores)
    assert table in (ROOT / "docs" / "internals" / "validation.md").read_text("utf-8")
    limits = (ROOT / "README.md").read_text("utf-8").partition("## Limits")[2]
    quoted = re.findall(r"\d+ of \d+", " ".join(limits.split()))
    assert len(quoted) >= 3
    assert [one for one in quoted if f"| {one} |" not in table] == []


def test_every_shared_case_is_scored(real_traces):
    shared = real_traces.parent
    inputs = (path for folder in ("fixes", "cases") for path in (shared / folder).iterdir())
    names = {path.relative_to(shared).as_posix() for path in inputs if path.suffix != ".md"}
    assert names <= {path for cases in scorecard.read_answers().values() for path in cases}


def right_on(name, **answer):
    found = marks(
        name, msgspec.convert(answer, Answer), lambda one: tracelyzer.analyze(SAMPLES / one)
    )
    return {mark.question: mark.is_right for mark in found}


def test_right_answers_are_marked_right_and_wrong_ones_wrong():
    truth = {
        "verdict": ["cpu"],
        "culprits": [[2]],
        "finding": {"id": "slow_host", "ranks": [2], "fix": "core"},
        "step": {"ms": 9},
        "gain": 2.5,
        "comparison": {"after": "simulated-healthy", "speedup": 2.6},
        "layout": {"tensor": 4, "pipeline": 1, "data": 1},
        "fails_gates": True,
    }
    assert list(right_on("simulated-starved-rank", **truth).values()) == [True] * 10
    assert list(right_on("simulated-healthy", **truth | {"layout": None}).values()) == [False] * 9
    assert [one for one, is_right in right_on("absent", **truth).items() if is_right] == [
        "confidence"
    ]


def test_a_near_gain_of_a_wrong_fix_is_wrong():
    found = right_on("simulated-starved-rank", finding={"id": "gc"}, gain=2.5)
    assert found == {
        "first finding": False,
        "confidence": False,
        "gain": False,
        "gain range": False,
    }


def test_the_command_fails_on_a_regression_and_does_not_record_it(tmp_path, monkeypatch):
    monkeypatch.setattr(scorecard, "ANSWERS", answers := tmp_path / "answers.toml")
    monkeypatch.setattr(scorecard, "BASELINE", baseline := tmp_path / "baseline.json")
    baseline.write_text("{}")
    statuses = []
    for verdict in ("cpu", "none", "cpu", "none"):
        answers.write_text(f"[simulated.simulated-healthy]\nverdict = ['{verdict}']")
        statuses.append(command_line.main([str(SAMPLES), "--record"]))
    assert statuses == [0, 0, 1, 0]
    assert all(json.loads(baseline.read_bytes()).values())
