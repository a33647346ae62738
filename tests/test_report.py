from html.parser import HTMLParser

import msgspec
import pytest

import tracelyzer
from tests.builder import Trace
from tests.simulator import Scenario, simulate
from tracelyzer import _text
from tracelyzer._render import html

HOSTILE = '"></script><img src=x onerror=alert(1)>'


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.attributes, self.text, self.scripts = [], set(), "", []
        self.feed(html.render(result))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        if self.cdata_elem == "script":
            self.scripts.append(data)
        else:
            self.text += data


@pytest.fixture(scope="module")
def stalled(analyse):
    return analyse(*simulate(Scenario(tp=20, stalls={18: 900}, steps=2)).traces)


def test_the_report_has_the_verdict_the_ranks_the_figures_and_the_stall(stalled):
    text = Page(stalled).text
    longest = _text.duration(stalled.gpus[18].figures.launch_gaps.max_ns)
    for expected in (
        stalled.verdict.summary,
        stalled.worst_stall.description,
        "18 culprit",
        stalled.findings[0].title,
        *stalled.findings[0].evidence,
        *stalled.findings[0].fixes,
        stalled.checks[0].question,
        longest,
    ):
        assert expected in text
    assert "simulated_attention" in text
    assert "4 more ranks not drawn" in text


def test_the_report_needs_nothing_else_and_holds_the_whole_result(stalled):
    page = Page(stalled)
    assert not page.attributes & {"src", "href"}
    (embedded,) = page.scripts
    assert msgspec.json.decode(embedded, type=tracelyzer.Result) == stalled


def test_the_picture_shows_the_late_hosts_stall_and_the_others_waiting(stalled):
    stall = stalled.worst_stall
    lanes = {one.rank: one for one in stall.ranks}
    middle = (stall.start_ns + stall.end_ns) // 2
    (waiting,) = (one for one in lanes[0].gpu if one.start_ns <= middle < one.end_ns)
    assert stall.rank == 18
    assert (waiting.waiting, waiting.cause) == (True, "cpu.gc")
    assert "cpu.gc" in {one.cause for one in lanes[18].cpu} - {one.cause for one in lanes[0].cpu}
    assert lanes[0].gpu[0].start_ns == stall.view_start_ns
    assert lanes[0].gpu[-1].end_ns == stall.view_end_ns


def test_trace_text_stays_text(analyse):
    worker, helper = Trace(0, 1, host=HOSTILE, model=HOSTILE), Trace()
    worker.op(HOSTILE, 100, 200, worker.call(HOSTILE, 90, 95))
    worker.kernel(900, 950, f"ncclKernel{HOSTILE}")
    worker.python(HOSTILE, 200, 800)
    helper.span(HOSTILE, 100, 200)
    page = Page(analyse(worker, helper))
    assert HOSTILE in page.text
    assert "img" not in page.tags
    assert "onerror" not in page.attributes
    assert page.tags.count("script") == 1


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (_text.duration(999_700), "1 ms"),
        (_text.duration(-75_400), "-75.4 µs"),
        (_text.duration(3_600 * 10**9), "3,600 s"),
        (_text.percent(1, 1000), "<1%"),
        (_text.ranks([0, 2, 3, 4, 9, 10]), "ranks 0, 2-4, 9 and 10"),
        (_text.count(2, "launch"), "2 launches"),
    ],
)
def test_wording(found, expected):
    assert found == expected
