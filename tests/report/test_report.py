from html.parser import HTMLParser
from random import Random

import pytest
from msgspec.structs import replace

from tests.builder import hostile_traces
from tests.conftest import HOSTILE
from tests.simulator import Scenario, simulate
from tracelyzer import _text
from tracelyzer._report import html
from tracelyzer._report.charts import bars, columns
from tracelyzer._result.loading import load_result


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html.render(result))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        if not self.cdata_elem:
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
        *(line.replace("`", "") for line in stalled.findings[0].evidence),
        *stalled.findings[0].fixes,
        stalled.checks[0].question,
        longest,
    ):
        assert expected in text
    assert "simulated_attention" in text
    assert text.count("Top kernels and copies") == 20
    assert "4 more ranks not drawn" in text


def reopened(page, tmp_path):
    (path := tmp_path / "report.html").write_bytes(page.encode())
    return load_result(path)


def multiplied(result, ranks, steps):
    """Each rank and step gets figures of its own, so that they do not compress to nothing."""
    random = Random(0)

    def varied(times):
        return {key: ns + random.randrange(ns // 10 + 1) for key, ns in times.items()}

    gpu, step = result.gpus[0], result.steps[0]
    return replace(
        result,
        gpus=[replace(gpu, rank=n, ledger_ns=varied(gpu.ledger_ns)) for n in range(ranks)],
        steps=[
            replace(step, rank=rank, step=n, ledger_ns=varied(step.ledger_ns))
            for rank in range(ranks)
            for n in range(steps)
        ],
    )


def test_the_report_holds_the_whole_result(stalled, tmp_path):
    assert reopened(html.render(stalled), tmp_path) == stalled


def test_a_result_too_large_for_a_report_is_compressed_whole(stalled, tmp_path):
    large = multiplied(stalled, 1024, 40)
    page = html.render(large)
    assert len(page.encode()) < 9_500_000 < len(large.to_json())
    assert reopened(page, tmp_path) == large
    assert "of the 1,024 ranks" in page
    assert page.count("<tr") < 300


def test_a_result_too_large_even_so_is_cut_and_the_page_says_so(stalled, tmp_path, monkeypatch):
    monkeypatch.setattr(html, "MAX_REPORT_BYTES", 900_000)
    page = html.render(multiplied(stalled, 1024, 40))
    kept = reopened(page, tmp_path)
    assert len(page.encode()) <= 900_000
    assert "steps" in kept.cut_lists
    assert f"lacks part of {', '.join(kept.cut_lists)}" in page
    assert (kept.verdict, kept.findings) == (stalled.verdict, stalled.findings)
    assert kept.timeline == stalled.timeline
    assert "lacks part of" in html.render(kept)


def test_among_a_thousand_ranks_the_culprit_keeps_its_own_column(stalled):
    many = multiplied(stalled, 1024, 0)
    many.gpus[18] = stalled.gpus[18]
    chart = columns.ranks(many)
    (marked,) = (column for column in chart.columns if column.above)
    assert (len(chart.columns), chart.items_per_column) == (256, 4)
    assert marked.title.startswith("Rank 18:")
    assert not any(fill.startswith("url") and height > 5 for _, height, fill in marked.blocks)


def test_among_many_steps_a_slow_one_stays_visible_and_does_not_flatten_the_rest(stalled):
    many = multiplied(stalled, 1, 3000)
    many.steps[1234] = replace(many.steps[1234], duration_ns=10**12, ledger_ns={"cpu.gc": 10**12})
    chart = columns.steps(many, many.jobs[0])
    assert [one.title for one in chart.columns if one.above == "↑"] == [
        "Step 1234, decode, batch 32: 1,000 s"
    ]
    assert max(one.top for one in chart.columns) < 0.9 * columns.HEIGHT


def test_the_wait_matrix_and_the_histograms_add_up(stalled):
    (row,) = bars.notable_rows(stalled.waits)
    assert row.late_rank == 18
    assert sum(row.wait_ns) == pytest.approx(stalled.stragglers[0].cost_ns, rel=0.01)
    assert [rank for rank, ns in enumerate(row.wait_ns) if not ns] == [18]
    figures = stalled.gpus[18].figures
    assert sum(one.count for one in figures.launch_gap_sizes) == figures.launch_gaps.count
    assert sum(one.total_ns for one in figures.launch_gap_sizes) == figures.launch_gaps.total_ns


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
    result = analyse(*hostile_traces(HOSTILE + "\u202e"))
    page = Page(replace(result, title=HOSTILE, note=f"</textarea>{HOSTILE}<!--result-->"))
    assert "\u202e" not in page.text
    assert HOSTILE in page.text
    assert "img" not in page.tags
    assert "onerror" not in page.attributes
    assert page.tags.count("script") == 2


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
