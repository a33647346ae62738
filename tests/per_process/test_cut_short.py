"""A file that is cut short gives all that precedes the cut, and no verdict on the rest."""

import gzip
import re
import zlib
from dataclasses import replace

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import tracelyzer
from tests.builder import Trace
from tests.reading import percent, verdict, warnings
from tests.rewriting import essence, in_profilers_order, text_of
from tests.simulator import Scenario, simulate
from tracelyzer._cli import main

HEALTHY = Scenario(tp=1, steps=12, layers=3)
WITHHELD = "is incomplete|little time is lost"
STALLED = Scenario(tp=3, steps=12, stalls={1: 1500})


@pytest.fixture(scope="module")
def analyse_files(tmp_path_factory):
    def analyse(*texts, **options):
        folder = tmp_path_factory.mktemp("cut")
        for rank, text in enumerate(texts):
            (folder / f"worker{rank}.json.tmp").write_bytes(text)
        return tracelyzer.analyze(folder, jobs=1, **options)

    return analyse


def texts_of(scenario, delay_ns=0):
    base, documents = "baseTimeNanoseconds", map(in_profilers_order, simulate(scenario).traces)
    return [text_of(one | {base: one[base] + delay_ns}) for one in documents]


def cut(text, share):
    """`share` is of the launches and GPU work."""
    first = text.index(b"cuda_runtime")
    return text[: first + int(share * (len(text) - first))]


@pytest.mark.parametrize("packed", [False, True])
def test_all_that_precedes_the_cut_is_read_and_judged(analyse_files, packed):
    (whole,) = texts_of(HEALTHY)
    data = gzip.compress(whole)[:-700] if packed else cut(whole, 0.6)
    held = zlib.decompressobj(31).decompress(data) if packed else data
    result = analyse_files(data)
    assert result.gpus[0].activity.ops == held[: held.rindex(b"}}")].count(b'"cat": "kernel"')
    assert verdict(result) == ("none" if packed else "unknown", [])
    assert result.verdict.summary.startswith("In what is left of a trace cut short")
    assert "worker0.json.tmp` is cut short" in warnings(result)["cut_short"]
    lengths = [step.duration_ns for step in analyse_files(whole).steps]
    assert 3 < len(result.steps) < len(lengths)
    assert [step.duration_ns for step in result.steps] == lengths[: len(result.steps)]


@settings(max_examples=25)
@given(st.floats(0, 1), st.sampled_from(["profiler", "time", "category"]), st.booleans())
def test_no_cut_makes_a_healthy_run_look_slow(analyse_files, share, order, graphs):
    (trace,) = simulate(replace(HEALTHY, graphs=graphs)).traces
    document = in_profilers_order(trace)
    if order != "profiler":
        document["traceEvents"].sort(key=lambda event: event[{"time": "ts"}.get(order, "cat")])
    text = text_of(document)
    result = analyse_files(text[: int(1000 + share * (len(text) - 1001))])
    assert "cut_short" in warnings(result)
    assert verdict(result) == ("none", []) or re.search(WITHHELD, result.verdict.summary)


@pytest.mark.parametrize("lost", [1, 10, 40])
def test_a_cut_after_the_work_changes_nothing(analyse_files, lost):
    (trace,) = simulate(HEALTHY).traces
    document = in_profilers_order(trace)
    document["traceEvents"].append({"ph": "i", "name": "Record Window End", "ts": 1e6})
    result = analyse_files(text_of(document)[:-lost])
    assert essence(result) == essence(analyse_files(text_of(document)))
    assert "only after the last event" in warnings(result)["cut_short"]


def test_a_cut_before_the_gpus_records_blames_nothing(analyse_files):
    result = analyse_files(cut(texts_of(STALLED)[1], 0))
    assert verdict(result) == ("unknown", [])
    assert "it is cut short" in result.verdict.summary
    assert "Copy the file again" in result.verdict.next_steps[0]


def two_threads():
    """The GPU is always busy, with the work of each thread in turn."""
    trace = Trace()
    for turn in range(400):
        at, thread = 1000 + 100 * turn, 100 + turn // 10 % 2
        trace.span("aten::mm", at - 6, at + 2, thread=thread)
        trace.kernel(at, at + 100, thread=thread)
        for _ in range(9):  # calls that the profiler numbers and does not record
            trace.call("cudaGetDevice", at, at)
            trace.events.pop()
    return trace


@pytest.mark.parametrize("share", [0.2, 0.5, 0.8])
@pytest.mark.parametrize(
    "buffer",
    [lambda number: (number - 1) // 100 % 2, lambda number: number < 3000],
    ids=["by thread", "the last first"],
)
def test_a_lost_buffer_is_not_an_idle_gpu(analyse_files, buffer, share):
    document = in_profilers_order(two_threads())
    document["traceEvents"].sort(
        key=lambda event: buffer(event["args"]["correlation"]) if event["args"] else -1
    )
    result = analyse_files(cut(text_of(document), share))
    assert percent(result, "work") == 100
    assert "little time is lost" in result.verdict.summary or share < 0.8


@pytest.mark.parametrize("victim", [0, 1])
def test_with_one_rank_cut_all_are_judged_on_what_it_has(analyse_files, victim):
    texts = texts_of(STALLED)
    whole = analyse_files(*texts)
    texts[victim] = cut(texts[victim], 0.6)
    result = analyse_files(*texts)
    assert verdict(result) == ("cpu", [1])
    assert 0.5 < result.jobs[0].window_ns / whole.jobs[0].window_ns < 0.62
    assert percent(result, "cpu") == pytest.approx(percent(whole, "cpu"), abs=2)
    with pytest.raises(tracelyzer.TraceError, match=f"worker{victim}.json.tmp: is cut short"):
        analyse_files(*texts, strict=True)


@pytest.mark.parametrize("share", [0, 0.05])
def test_a_rank_with_little_left_does_not_cost_the_others_their_time(analyse_files, share):
    first, second, third = texts_of(STALLED)
    result = analyse_files(first, second, cut(third, share))
    assert essence(result) == essence(analyse_files(first, second))
    assert "worker2.json.tmp: is cut short" in warnings(result)["skipped_file"]


@pytest.mark.parametrize("older", [[], [HEALTHY]], ids=["alone", "after a whole run"])
@pytest.mark.parametrize("empty", [0, 2])
def test_a_rank_cut_before_its_gpu_is_missing_when_all_are_cut(analyse_files, older, empty):
    texts = [
        cut(text, 0.1 * (rank != empty)) for rank, text in enumerate(texts_of(STALLED, 10**12))
    ]
    whole = [text for scenario in older for text in texts_of(replace(scenario, seed=1))]
    result = analyse_files(*texts, *whole)
    assert verdict(result) == ("unknown", [])
    assert result.jobs[0].missing_job_ranks == [empty]
    assert f"worker{empty}.json.tmp" in warnings(result)["no_gpu_work"]
    del texts[empty]
    assert result.basis_ns == analyse_files(*texts, *whole).basis_ns


@settings(max_examples=25)
@given(st.lists(st.sampled_from([0, 0.01, 0.1, 0.3, 0.7]), min_size=3, max_size=3))
def test_no_cuts_of_all_ranks_blame_the_wrong_one(analyse_files, shares):
    result = analyse_files(*map(cut, texts_of(STALLED), shares))
    assert verdict(result) in [("unknown", []), ("cpu", [1] if len(result.gpus) > 1 else [])]


def test_a_rank_that_lost_its_header_stays_in_its_job(analyse_files):
    documents = map(in_profilers_order, simulate(STALLED).traces)
    texts = [text_of({"traceEvents": one.pop("traceEvents")} | one) for one in documents]
    result = analyse_files(texts[0], cut(texts[1], 0.7), texts[2])
    assert (verdict(result), len(result.jobs)) == (("cpu", [1]), 1)


@pytest.mark.parametrize("share", [0, 0.5])
def test_an_interrupted_export_beside_the_finished_one_is_a_copy(analyse_files, share):
    texts = texts_of(STALLED)
    result = analyse_files(*texts, cut(texts[1], share))
    assert essence(result) == essence(analyse_files(*texts))
    assert "cut_short" not in warnings(result)


def test_a_capture_cut_short_passes_no_gate(command, tmp_path):
    (tmp_path / "a.json").write_bytes(cut(texts_of(HEALTHY)[0], 0.8))
    done = command("analyze", "a.json", "--fail-above=cpu=50%")
    assert (done.exit_code, "cannot be judged" in done.stderr) == (3, True)


@pytest.mark.parametrize(("name", "share"), [("ddp-rank0", 0.85), ("vllm-one-gpu", 0.93)])
def test_real_traces_cut_short_keep_their_kind_of_loss(real_traces, analyse_files, name, share):
    path = real_traces / "torch" / f"{name}.json.gz"
    text = gzip.decompress(path.read_bytes())
    result, whole = analyse_files(text[: int(share * len(text))]), tracelyzer.analyze(path)
    # A healthy part cannot clear the rest.
    assert verdict(result) == (("unknown", []) if verdict(whole)[0] == "none" else verdict(whole))
    assert result.basis_ns < 0.9 * whole.basis_ns
    assert percent(result, "unknown") < 1


def later(scenario):
    (text,) = texts_of(scenario, 10**12)
    return text


def test_an_older_run_does_not_pass_for_a_latest_that_is_cut(analyse_files):
    texts = [*texts_of(HEALTHY), cut(later(replace(HEALTHY, seed=1)), 0)]
    result = analyse_files(*texts)
    assert verdict(result) == ("unknown", [])
    assert "only run 2, the latest" in warnings(result)["several_runs"]
    assert verdict(analyse_files(*texts, run=1)) == ("none", [])


@settings(max_examples=30)
@given(st.floats(0.001, 0.9999))
def test_a_whole_trace_joined_to_a_cut_one_is_read_whole(analyse_files, share):
    (first,), second = texts_of(HEALTHY), later(replace(HEALTHY, seed=1))
    joined = analyse_files(first[: int(share * len(first)) + 20] + second)
    found, alone = essence(joined), essence(analyse_files(second))
    if "unreadable_traces" in warnings(joined):
        alone["verdict"]["confidence"] = "medium"
    assert found == alone


def test_a_healthy_part_does_not_clear_the_run(analyse_files):
    first, second = texts_of(replace(HEALTHY, tp=2, layers=6))
    assert verdict(analyse_files(first, second)) == ("none", [])
    result = analyse_files(first, cut(second, 0.6))
    assert verdict(result) == ("unknown", [])
    assert "the rest may hold a bottleneck" in result.verdict.summary


def test_a_cut_capture_passes_no_comparison(tmp_path):
    (whole,) = texts_of(HEALTHY)
    (tmp_path / "whole").write_bytes(whole)
    (tmp_path / "cut").write_bytes(cut(whole, 0.8))
    arguments = [tmp_path / "whole", tmp_path / "cut", "-o", tmp_path / "report.html"]
    ended = CliRunner().invoke(main, ["compare", *map(str, arguments), "--fail-slower", "5%"])
    assert (ended.exit_code, "a capture is cut short" in ended.stderr) == (3, True)
