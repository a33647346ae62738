from html import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

import tracelyzer
from tests.builder import hostile_traces
from tests.conftest import HOSTILE, STORED
from tests.simulator import Scenario, simulate
from tests.simulator.faults import host_work
from tracelyzer import _text
from tracelyzer._knowledge.causes import CAUSES
from tracelyzer._report import markdown, slowest_step
from tracelyzer._result import Notice

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = st.lists(
    st.sampled_from(
        [*"`*_[]()<>!#|~\\&@\n -=:", "a", "--flag '", "'", "http://x.y", HOSTILE, "&lt;"]
    )
).map("".join)


def structure(text):
    tokens = [one for block in PARSER.parse(text) for one in (block, *(block.children or []))]
    return [one.type for one in tokens if one.type not in ("text", "code_inline")]


@pytest.fixture(scope="module")
def result(analyse):
    return analyse(*simulate(Scenario(tp=2, steps=3, stalls={1: 900})).traces)


def saying(result, text):
    sentence = f"In {_text.quote_name(text)}."
    finding = replace(result.findings[0], title=sentence, evidence=[sentence] * 3)
    return replace(
        result,
        title=f"a{text}a",
        note=f"a{text}".replace("http", "ftp"),
        findings=[finding] * 4,
        warnings=[Notice("any", sentence)] * 4,
    )


def test_it_has_the_verdict_the_shares_the_fix_and_the_doubts(result):
    result = replace(result, warnings=[Notice("any", "Something is in doubt.")])
    text = markdown.render(result)
    assert result.verdict.summary in text
    assert f"| CPU | {_text.percent(result.totals_ns['cpu'], result.basis_ns, 1)} |" in text
    assert result.findings[0].title in text
    assert "**Fix:** " in text
    assert result.warnings[0].message[:30] in text


@given(MARKUP.filter(lambda text: 0 < len(text) < 50))
def test_no_name_adds_markup(result, text):
    assert structure(markdown.render(saying(result, text))) == structure(
        markdown.render(saying(result, "a"))
    )


def test_a_hostile_name_is_text_even_where_code_spans_are_not_read(analyse):
    text = markdown.render(replace(analyse(*hostile_traces(HOSTILE)), title=f"@all {HOSTILE}"))
    assert escape(HOSTILE) in PARSER.render(text)
    assert "<" not in text
    assert "@all" not in text


def test_a_link_in_a_note_is_left_whole(command):
    link = "https://example.com/users/acme/my_page?a=1&b=2"
    done = command("report", STORED / "1.json", "--note", f"See {link}.", "--markdown", "-")
    assert f'<a href="{escape(link)}">' in PARSER.render(done.stdout)


@pytest.mark.parametrize("letter", ["a", "<", "\U0001f600", "*"])
def test_it_stays_under_4000_characters(result, letter):
    text = markdown.render(saying(result, letter * 5000))
    assert len(text) < 4000
    assert "Bottleneck: CPU" in text


@pytest.mark.parametrize("stall_us", [0, 9000])
def test_a_ticket_says_why_a_slow_step_was_slow(analyse, stall_us):
    stall = host_work("app.py(3): flush_logs", stall_us, ranks=[1], steps=[5])
    result = analyse(*simulate(Scenario(tp=2, steps=12, layers=3, before_step=(stall,))).traces)
    why = slowest_step.describe(result, "decode")
    assert bool(why) == bool(stall_us)
    if stall_us:
        (outlier,) = result.outlier_steps
        assert f"Step {outlier.step} " in why
        assert CAUSES[outlier.cause].label in why
        assert "rank 1" in why
        assert why in markdown.render(result)


def test_a_ticket_holds_the_whole_of_a_long_verdict(real_traces):
    result = tracelyzer.analyze(real_traces / "torch/sglang-tp4")
    assert result.verdict.summary in markdown.render(result)
