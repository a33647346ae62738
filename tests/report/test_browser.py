"""The report and its timeline, in real browsers."""

import re
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

import tracelyzer
from tests.builder import ALL_REDUCE, Trace, hostile_traces
from tests.conftest import HOSTILE, ROOT
from tests.report.pages import address, assert_accessible, in_both, in_chromium, in_view
from tests.simulator import Scenario, simulate
from tracelyzer._compare import compare
from tracelyzer._diagnosis import timeline
from tracelyzer._report import comparison, html, markdown

GUTTER, AXIS, ROW = 168, 27, 17
GREEN, ORANGE, BLUE = [0, 158, 115], [230, 159, 0], [0, 114, 178]


@pytest.fixture(scope="module")
def late(analyse):
    """In each of ten 1 ms rounds, rank 1 collects garbage and rank 0 waits 600 µs for it."""
    traces = [Trace(rank, 2, host="one") for rank in range(2)]
    for at in range(1000, 11_000, 1000):
        for trace, arrival in zip(traces, (at + 300, at + 900), strict=True):
            trace.python("model.py(7): forward", at - 50, at - 20)
            trace.kernel(at, at + 300, "gemm", launched=at - 40)
            trace.kernel(arrival, at + 1000, ALL_REDUCE)
        traces[1].span("Python GC", at + 10, at + 890, "python_function")
    return analyse(*traces)


def place(page, share, row):
    """On the canvas: a share of the way across the view, in a row counted from the top."""
    width = page.locator("#canvas").bounding_box()["width"]
    return {"x": round(GUTTER + share * (width - GUTTER)), "y": AXIS + ROW * row + 14}


def colours(page, share, row, across=1):
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))")
    read = """({ x, y, across }) =>
        [...document.all.canvas.getContext("2d").getImageData(x, y, across, 1).data]"""
    data = page.evaluate(read, place(page, share, row) | {"across": across})
    return [data[at : at + 4] for at in range(0, len(data), 4)]


ROUND = "#view=3000000,4000000&lanes=00"
"""One round. The rows are rank 0's CPU and GPU, and then rank 1's."""


@in_both
def test_the_first_screen_has_the_verdict_the_bar_the_fixes_and_the_doubts(show):
    page = show(result := tracelyzer.analyze(ROOT / "sample_traces" / "simulated-starved-rank"))
    for part, text in {
        ".chips": "vLLM, TP 4",
        ".summary": result.verdict.summary.replace("`", ""),
        ".ledger >> nth=0": "CPU 61%",
        ".top": result.findings[0].fixes[0],
        ".doubts": result.warnings[0].message,
    }.items():
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
        expect(page.locator(part)).to_contain_text(text)


@in_both
def test_the_gpu_lane_shows_work_then_striped_waiting_then_transfer(show, late):
    page = show(late, ROUND)
    assert colours(page, 0.28, 1) == [[*GREEN, 255]]
    assert {pixel[3] for pixel in colours(page, 0.85, 1, 8)} == {63, 255}
    assert [*ORANGE, 255] in colours(page, 0.85, 1, 8)
    assert colours(page, 0.99, 1) == [[*BLUE, 255]]
    assert colours(page, 0.85, 3.2, 8) == [[*ORANGE, 255]] * 8


@in_both
def test_from_afar_a_pixel_stacks_the_causes_by_their_shares(show, analyse):
    trace = Trace()
    for at in range(0, 1_200_000, 100):
        trace.kernel(at + 100, at + 125)
    page = show(analyse(trace), "#view=0,1190000000&lanes=0")
    column = [colours(page, 0.5, 1 + (line - 14) / ROW)[0][:3] for line in range(16)]
    assert (column.count(GREEN), column.count(ORANGE)) == (4, 12)


@in_both
def test_of_many_ranks_it_opens_on_the_late_one(show, analyse):
    page = show(analyse(*simulate(Scenario(tp=40, steps=2, layers=1, stalls={25: 900})).traces))
    page.locator("#lanes-box").scroll_into_view_if_needed()
    box = page.locator("#lanes-box").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2 + 20)
    expect(page.locator("#chosen")).to_contain_text("Rank 25, ")


@in_both
def test_hovering_names_an_event(show, late):
    page = show(late, ROUND)
    page.hover("#canvas", position=place(page, 0.6, 3))
    expect(page.locator("#tip")).to_contain_text(
        re.compile("Garbage.*Rank 1, GPU · charged to CPU")
    )
    page.hover("h1")
    expect(page.locator("#tip")).to_be_hidden()


@in_both
def test_choosing_a_kernel_shows_its_launch(show, late):
    page = show(late, ROUND)
    page.click("#canvas", position=place(page, 0.1, 1))
    chosen = page.locator("#chosen")
    expect(chosen).to_contain_text("Launched by cudaLaunchKernel, 40 µs before it started")
    expect(chosen).to_contain_text("model.py(7): forward")
    page.get_by_role("button", name="Show the launch").click()
    expect(chosen).to_contain_text("It launched gemm")
    start, end = in_view(page)
    assert start < 2_960_000 < 3_300_000 < end
    assert address(page)["lanes"] == "10"


@in_both
def test_choosing_a_collective_shows_every_rank_and_who_was_late(show, late):
    page = show(late, ROUND)
    page.click("#canvas", position=place(page, 0.6, 1))
    expect(page.locator("#chosen")).to_contain_text(
        re.compile("Rank 1 was late. Others waited up to 600 µs.*garbage collection")
    )
    assert [row.split("\t") for row in page.locator("#chosen tbody tr").all_inner_texts()] == [
        ["Rank 1, late", "600 µs", "0", "0", "100 µs"],
        ["Rank 0", "0", "600 µs", "0", "100 µs"],
    ]
    expect(page.locator("#chosen ol")).to_contain_text("590 µs in Python GC")
    page.get_by_role("button", name="Show what rank 1 ran").click()
    assert (address(page)["mark"], address(page)["lanes"]) == ("3300000,3900000", "02")


@in_both
def test_the_pointer_zooms_and_pans(show, late):
    page = show(late, ROUND)
    page.hover("#canvas", position=place(page, 0.25, 0))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    start, end = in_view(page)
    assert end - start < 800_000
    assert start + (end - start) / 4 == pytest.approx(3_250_000, abs=2000)
    page.mouse.down()
    page.hover("#canvas", position=place(page, 0.75, 0))
    page.mouse.up()
    assert in_view(page)[1] == pytest.approx((start + end) / 2, abs=2000)
    assert "pick" not in address(page)
    page.click("#map", position={"x": 0.8 * page.locator("#map").bounding_box()["width"], "y": 9})
    assert sum(in_view(page)) / 2 == pytest.approx(8_000_000, rel=0.01)
    page.click("#canvas", position={"x": 20, "y": AXIS + 5})
    assert address(page)["lanes"] == "10"


@in_both
def test_the_keyboard_does_it_all(show, late):
    page = show(late, ROUND)
    press, chosen = page.keyboard.press, page.locator("#chosen")
    press("ArrowRight")
    assert in_view(page) == [3_150_000, 4_150_000]
    press("+")
    assert in_view(page) == [3_337_500, 3_962_500]
    press("ArrowDown")
    press("ArrowDown")
    expect(chosen).to_contain_text("Waiting for another rank: garbage collection")
    press(".")
    expect(chosen).to_contain_text("Transfers in collectives")
    press("f")
    assert in_view(page) == [3_850_000, 4_050_000]
    press("Enter")
    assert address(page)["lanes"] == "10"
    press("Escape")
    expect(chosen).to_be_empty()
    press("0")
    assert in_view(page) == [late.timeline.start_ns, late.timeline.end_ns]
    press("/")
    expect(page.locator("#find")).to_be_focused()


@in_both
def test_search_counts_matches_and_visits_them_in_order(show, late):
    page = show(late, ROUND)
    page.fill("#find", "GEMM")
    expect(page.locator("#found")).to_contain_text("20 matches")
    assert colours(page, 0.28, 1) == [[*GREEN, 255]] != colours(page, 0.99, 1)
    for key, rank, at in [("Enter", 0, 4), ("Enter", 1, 4), ("Enter", 0, 5), ("Shift+Enter", 1, 4)]:
        page.keyboard.press(key)
        expect(page.locator("#chosen")).to_contain_text(
            f"Rank {rank}, Stream 7 · 300 µs · at {at}.0"
        )
    assert address(page)["lanes"] == "01"
    expect(page.locator("#found")).to_contain_text("10 of 20")
    page.fill("#find", "all-reduce")
    expect(page.locator("#found")).to_contain_text("20 matches")
    page.fill("#find", "no such thing")
    page.keyboard.press("Enter")
    expect(page.locator("#found")).to_have_text("0 matches")


@in_both
def test_a_finding_leads_to_its_worst_moment_and_the_address_brings_the_view_back(show, late):
    page, moment = show(late), late.findings[0].moment
    page.locator(".top").get_by_role("link", name="Worst moment").first.click()
    start, end = in_view(page)
    assert (
        start
        < moment.start_ns
        < moment.end_ns
        < end
        < start + 3 * (moment.end_ns - moment.start_ns)
    )
    expect(page.locator("#canvas")).to_be_in_viewport()
    expect(page.locator("#chosen")).to_contain_text(re.compile("Garbage.*Rank 1, GPU"))
    page.select_option("#lanes", "2")
    page.fill("#find", "a&b #c")
    kept = address(page)
    again = show(late, "#" + urlsplit(page.evaluate("location.href")).fragment)
    assert address(again) == kept
    assert again.input_value("#find") == "a&b #c"
    assert again.inner_text("#chosen") == page.inner_text("#chosen")


@pytest.mark.parametrize(
    "fragment", ["#view=5,5&pick=9,9&lanes=7", "#view=1e300,-1e300&pick=0,0.5", "#mark=1,2&rank=77"]
)
@in_both
def test_a_senseless_address_still_gives_a_view(show, late, fragment):
    start, end = in_view(show(late, fragment))
    assert -2_000_000 < start < end < 12_000_000


@in_chromium
def test_the_button_copies_the_markdown(show, late):
    page = show(late, permissions=["clipboard-read", "clipboard-write"])
    page.click("#copy")
    expect(page.locator("#copy")).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == markdown.render(late)
    page.evaluate("delete Navigator.prototype.clipboard")
    page.click("#copy")
    expect(page.locator("#ticket textarea")).to_be_visible()


@in_both
def test_names_stay_text(show, analyse):
    page = show(replace(analyse(*hostile_traces(HOSTILE)), title=HOSTILE, note=HOSTILE))
    page.fill("#find", "onerror")
    for _ in range(6):
        page.keyboard.press("Enter")
        expect(page.locator("#chosen")).to_contain_text(HOSTILE)
    expect(page.locator("h1")).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0


@in_chromium
def test_the_content_policy_stops_added_scripts_and_requests(browser, late, tmp_path):
    added = '<script>document.title = "ran"</script><img id="probe" src="dot.svg"></main>'
    (tmp_path / "dot.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>'
    )
    (path := tmp_path / "r.html").write_bytes(html.render(late).replace("</main>", added).encode())
    with browser.new_page() as page:
        page.goto(path.as_uri())
        assert page.title() != "ran"
        assert page.evaluate("probe.naturalWidth") == 0


@in_chromium
def test_without_script_all_but_the_timeline_reads(show, late):
    page = show(late, java_script_enabled=False)
    for part in (".summary", "#still svg.still", "#inert", "#ranks", "#traffic", "#ticket"):
        expect(page.locator(part)).to_be_visible()
    expect(page.locator("button:visible, #explorer:visible, a.scripted:visible")).to_have_count(0)


@in_chromium
def test_on_paper_it_is_light_with_the_still_picture_and_all_evidence(show, late):
    page = show(replace(late, findings=late.findings[:1] * 5), color_scheme="dark")
    ink = page.evaluate("getComputedStyle(document.body).color")
    expect(page.locator("#still")).to_be_hidden()
    expect(page.locator("#finding-5 li").first).to_be_hidden()
    page.emulate_media(media="print")
    assert page.evaluate("getComputedStyle(document.body).color") != ink
    expect(page.locator("#still")).to_be_visible()
    expect(page.locator("#explorer")).to_be_hidden()
    assert page.locator("#finding-5 li").first.evaluate("(it) => it.checkVisibility()")


@in_both
def test_a_thinned_and_compressed_timeline_opens_and_says_so(show, analyse, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_EVENTS", 3000)
    result = analyse(*simulate(Scenario(tp=2, steps=60, stalls={1: 900})).traces)
    monkeypatch.setattr(html, "MAX_REPORT_BYTES", len(html.render(result).encode()) - 1)
    page = show(result)
    assert page.get_attribute("#tracelyzer-result", "type") == "application/gzip"
    expect(page.locator("#thinned")).to_contain_text("Single events are kept for")
    page.click("#whole")
    page.select_option("#lanes", "0")
    tips = []
    for share in (0.1, 0.3, 0.7, 0.9):
        page.hover("#canvas", position=place(page, share, 1))
        tips.append(page.inner_text("#tip"))
    assert any("of a thinned stretch" in tip for tip in tips)


@in_both
def test_saving_the_view_does_not_undo_a_link_just_followed(show, late):
    page = show(late)
    followed = page.evaluate(
        """() => {
            let save;
            const later = window.setTimeout;
            window.setTimeout = (action) => (save = action);
            document.getElementById("whole").click();
            window.setTimeout = later;
            location.hash = "#rank=1&mark=0,1000";
            save();
            return location.hash;
        }"""
    )
    assert followed == "#rank=1&mark=0,1000"


@in_both
def test_host_samples_have_a_lane_and_a_section(show):
    page = show(tracelyzer.analyze(ROOT / "sample_traces" / "real-starved-decode"))
    page.fill("#find", "waiting for a core")
    page.keyboard.press("Enter")
    expect(page.locator("#chosen")).to_contain_text(re.compile(r"No core · \d+% of a sample of"))
    expect(page.locator("#cores")).to_contain_text("rank 1's main thread")
    assert_accessible(page)


@pytest.mark.parametrize(
    "settings",
    [{}, {"color_scheme": "dark"}, {"viewport": {"width": 360, "height": 700}}],
    ids=["light", "dark", "narrow"],
)
@in_chromium
def test_it_is_accessible(show, late, run, settings):
    runs = [run(Scenario(tp=2, batches=(8, 32), stalls={1: time})) for time in (0, 900)]
    assert_accessible(show(compare(*runs), render=comparison.page, **settings))
    page = show(replace(late, note="A note"), **settings)
    page.fill("#find", "allreduce")
    page.keyboard.press("Enter")
    assert_accessible(page)


@pytest.mark.parametrize(
    "name", ["torch/vllm-tp16", "nsys/vllm-2rank.sqlite.gz", "torch/no-gpu-gloo.json.gz"]
)
@in_both
def test_real_reports_work(show, real_traces, name):
    page = show(result := tracelyzer.analyze(real_traces / name))
    links = page.locator(".top a.scripted:visible").all()
    assert len(links) == len(result.findings[:3])
    for link, finding in zip(links, result.findings, strict=False):
        link.click()
        expect(page.locator("#chosen")).to_contain_text(f"Rank {finding.moment.rank},")
    assert_accessible(page)
