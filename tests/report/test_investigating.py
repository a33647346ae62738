"""Questions that a ticket's reader asks of a report on a real run, without its traces."""

import re
from functools import cache
from statistics import mean

import pytest
from playwright.sync_api import expect

import tracelyzer
from tests.conftest import ROOT
from tests.report.pages import address, assert_accessible, in_both, in_chromium, in_view
from tracelyzer import _text
from tracelyzer._compare import compare
from tracelyzer._report import actions, comparison, markdown
from tracelyzer._result.loading import load_result

LAPTOP = {"width": 1366, "height": 768}


@pytest.fixture(scope="module")
def real(real_traces):
    return cache(lambda name: tracelyzer.analyze(real_traces / name))


@pytest.fixture
def vllm(real):
    return real("torch/vllm-tp16")


def visible(page, selector):
    return page.locator(f"{selector} >> visible=true").first


@in_both
def test_choosing_a_phase_changes_the_verdict_findings_functions_and_kernels(show, vllm):
    page = show(vllm)
    parts = ["#verdict .summary", "#verdict .top", "#findings .share", "#functions table"]
    seen = []
    for phase in ("all", "prefill", "decode"):
        page.select_option("#phase", phase)
        seen.append([visible(page, one).inner_text() for one in (*parts, "#kernels table")])
    assert all(len(set(texts)) == 3 for texts in zip(*seen, strict=True))
    (code,) = (one for one in vllm.host_functions.phases if one.phase == "decode")
    (work,) = (one for one in vllm.work.phases if one.phase == "decode")
    assert code.functions[0].name in seen[-1][3]
    assert _text.duration(work.kernels[0].total_ns) in seen[-1][4]
    again = show(vllm, "#phase=" + address(page)["phase"])
    assert visible(again, parts[0]).inner_text() == seen[-1][0]


@in_both
def test_a_column_leads_to_its_step_with_its_causes_and_its_late_rank(show, vllm):
    page, own = show(vllm, viewport=LAPTOP), [one for one in vllm.steps if one.step == 2]
    page.locator("#steps svg a").nth(2).click()
    chosen = page.locator("#chosen")
    expect(chosen).to_contain_text(f"took {_text.duration(mean(one.duration_ns for one in own))}")
    expect(chosen).to_contain_text(re.compile(r"Step 2, decode.*Rank (11|1) was late"))
    expect(chosen).to_contain_text("A usual step")
    expect(chosen.locator("ol")).to_contain_text(".py(")
    expect(chosen).to_be_in_viewport(ratio=1)
    start, end = in_view(page)
    assert end - start < 2 * max(one.duration_ns for one in own)
    assert_accessible(page)


@in_both
def test_the_slowest_decode_step_is_one_click_from_the_first_screen(show, vllm):
    page = show(vllm)
    slowest = max((one for one in vllm.steps if one.phase == "decode"), key=lambda s: s.duration_ns)
    page.get_by_role("link", name="Slowest step").first.click()
    expect(page.locator("#chosen")).to_contain_text(f"Step {slowest.step}, decode")


@in_both
def test_a_late_rank_that_itself_waited_leads_on_to_the_rank_that_it_waited_for(show, real):
    result = real("torch/sglang-tp4")
    page, first_decode = show(result), next(one for one in result.steps if one.phase == "decode")
    page.locator("#steps svg a").nth(first_decode.step).click()
    chosen = page.locator("#chosen")
    expect(chosen).to_contain_text(re.compile(r"follows a prefill.*Rank 1 was late.*for rank 3"))
    chosen.get_by_role("button", name="rank 3").click()
    assert address(page)["rank"] == "3"


@in_both
def test_every_section_has_a_link(show, vllm):
    page = show(vllm)
    links = page.locator("nav a").all()
    assert len(links) == page.locator("main > section").count()
    for link in links:
        link.click()
        expect(visible(page, f"{link.get_attribute('href')} h2")).to_be_in_viewport()


@in_both
def test_a_collective_leads_to_what_the_late_rank_ran(show, vllm):
    page = show(vllm)
    stall = vllm.worst_stall
    waiter = max(
        stall.ranks, key=lambda r: sum(s.end_ns - s.start_ns for s in r.gpu if s.waiting)
    ).rank
    page.evaluate(f"location.hash = '#rank={waiter}&mark={stall.start_ns},{stall.end_ns}'")
    chosen = page.locator("#chosen")
    expect(chosen).to_contain_text(f"Rank {stall.rank} during the wait")
    assert ".py(" in (ran := chosen.locator("ol").inner_text())
    assert "all_reduce" not in ran.splitlines()[0]
    chosen.get_by_role("button", name=f"Show what rank {stall.rank} ran").click()
    assert address(page)["lanes"][stall.rank] == "2"


@in_both
def test_the_flame_graph_divides_the_time_that_gpus_waited_for_their_own_hosts(show, vllm):
    page = show(vllm)
    own_ns = sum(gpu.totals_ns["cpu"] - gpu.waited_ns["cpu"] for gpu in vllm.gpus)
    boxes = page.locator("#flame button")
    expect(boxes.first).to_have_attribute("title", re.compile(r"All: \d+ ms"))
    shown_ms = float(re.search(r"(\d+) ms", boxes.first.get_attribute("title"))[1])
    assert shown_ms == pytest.approx(own_ns / 1e6, rel=0.02)
    inputs = boxes.filter(has_text="prepare_inputs").first
    name = inputs.inner_text()
    inputs.click()
    expect(boxes.first).to_have_text(name)
    boxes.first.click()
    page.select_option("#phase", "prefill")
    expect(boxes.first).not_to_have_attribute("title", re.compile(f"All: {shown_ms:.0f} ms"))


@in_chromium
def test_the_flame_graph_shows_time_outside_all_recorded_code(show, real):
    page = show(real("../fixes/unmarked-loader-before.sqlite.gz"))
    boxes = page.locator("#flame button")
    expect(boxes).to_have_count(2)
    whole, unrecorded = (box.bounding_box()["width"] for box in boxes.all())
    assert unrecorded == pytest.approx(whole, rel=0.01)


@in_both
def test_a_gap_on_the_main_thread_is_named_from_that_threads_stack(show, real):
    result = real("torch/ddp-rank0.json.gz")
    page = show(result)
    expect(page.locator("#flame")).to_contain_text("DistributedDataParallel.forward")
    expect(page.locator("#flame")).to_contain_text("Backward0")
    page.fill("#find", "aten::cudnn_convolution")
    page.keyboard.press("Enter")
    at = round(float(re.search(r"at ([\d.]+) ms", page.inner_text("#chosen"))[1]) * 1e6)
    page.evaluate(f"location.hash = '#rank=0&mark={at - 1000},{at + 3000}'")
    expect(page.locator("#chosen")).to_contain_text("Rank 0, GPU")
    expect(page.locator("#chosen ol")).to_contain_text("DistributedDataParallel.forward")


@in_both
def test_a_name_from_a_table_is_found_and_its_details_are_in_the_window(show, vllm):
    page = show(vllm, viewport=LAPTOP)
    names = page.locator("#kernels td.name:visible, #functions td.name:visible").all_inner_texts()
    assert len(names) >= 20
    for name in names:
        page.fill("#find", name)
        assert not page.inner_text("#found").startswith("0 "), name
    page.fill("#find", names[0][:25] + "…")
    page.keyboard.press("Enter")
    expect(page.locator("#found")).to_contain_text(re.compile(r"^\d+ of \d+"))
    expect(page.locator("#chosen")).to_be_in_viewport(ratio=1)


@in_both
def test_showing_stacks_keeps_the_chosen_rank_in_view(show, vllm):
    page = show(vllm, "#rank=9&mark=9000000,9100000")
    page.select_option("#lanes", "2")
    box = page.locator("#lanes-box").bounding_box()
    page.mouse.click(box["x"] + 30, box["y"] + box["height"] / 2)
    assert [rank for rank, level in enumerate(address(page)["lanes"]) if level != "2"] == [9]


@in_both
def test_long_labels_are_shown_where_they_differ(show, real):
    page = show(real("nsys/vllm-2rank.sqlite.gz"))
    expect(page.locator("#flame")).to_contain_text("…category=scope")


@in_chromium
def test_a_comparison_opens_its_other_rows_and_copies_its_summary(show, real):
    found = compare(real("torch/vllm-tp16"), real("torch/vllm-pp2-partial"))
    page = show(found, render=comparison.page, permissions=["clipboard-read", "clipboard-write"])
    last = page.locator("td.name", has_text=found.kernels[-1].name).last
    expect(last).to_be_hidden()
    for summary in page.locator("#changes summary").all():
        summary.click()
    expect(last).to_be_visible()
    page.click("#copy")
    assert page.evaluate("navigator.clipboard.readText()") == comparison.ticket(found)


@in_both
def test_a_stored_result_of_the_first_format_can_be_investigated(show):
    result = load_result(ROOT / "tests" / "stored" / "1-gains-and-hosts.json")
    page = show(result)
    page.locator("#steps svg a").last.click()
    expect(page.locator("#chosen")).to_contain_text(f"Step {result.steps[-1].step}")


def test_a_phases_gains_are_of_the_same_steps_as_its_verdict(real):
    """SGLang's first decode step follows a prefill and waits for the host. The others do not."""
    result = real("torch/sglang-tp4")
    (ledger,) = (one for one in result.unprofiled.phases if one.phase == "decode")
    (host,) = (one for one in result.amdahl.phases if one.phase == "decode")
    cpu_share = ledger.totals_ns["cpu"] / sum(ledger.totals_ns.values())
    assert host.serial_share == pytest.approx(cpu_share, abs=0.03)


def test_a_ticket_has_a_fix_for_each_phase_that_has_a_bottleneck(real):
    result = real("torch/sglang-tp4")
    ticket = markdown.render(result)
    for phase in ("prefill", "decode"):
        assert markdown.sentence(actions.first_actions(result, phase)[0].fix) in ticket


@in_chromium
def test_a_comparison_keeps_each_runs_advice_on_useful_work(show, real):
    before, after = (real(f"../fixes/fp32-{side}.sqlite.gz") for side in ("before", "after"))
    found = compare(before, after)
    assert [[one.id for one in side.advice][:1] for side in (found.before, found.after)] == [
        ["precision"],
        ["fusion"],
    ]
    page = show(found, render=comparison.page)
    expect(page.locator("li", has_text=found.after.advice[0].title)).to_be_visible()
