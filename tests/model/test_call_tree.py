"""The columns of the call tree, on tiny traces. Times are written in microseconds."""

import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.builder import Trace
from tracelyzer._model import call_tree, store
from tracelyzer._options import Options
from tracelyzer._pipeline import run_analysis

OTHER_THREAD = 101


def query_run(path, query):
    """Return what a function makes of the run, which it gets while the events can be read."""
    found = []
    run_analysis([path], Options(jobs=1), lambda *_: None, lambda run, _: found.append(query(run)))
    return found[0]


def read_tables(path):
    names = ("spans", "api_calls", "gpu_ops")
    return query_run(path, lambda run: {name: run.table(name) for name in names})


@pytest.fixture
def tables_of(tmp_path):
    return lambda trace: read_tables(trace.write(tmp_path / "trace.json"))


@pytest.fixture
def trace():
    """A trace with a kernel that is launched outside every span."""
    trace = Trace()
    trace.kernel(5000, 5010, "last")
    return trace


def tree(spans):
    """Return each span's parent and its self time in microseconds, by name."""
    names = dict(spans.select("id", "name").iter_rows())
    rows = spans.select("name", "parent_id", pl.col("self_ns") / 1000).iter_rows()
    return {name: (names.get(parent), self_time) for name, parent, self_time in rows}


def test_nested_spans_of_every_layer_form_one_tree_for_each_thread(trace, tables_of):
    trace.span("aten::mm", 130, 150)
    trace.span("aten::linear", 120, 160)
    trace.span("aten::relu", 160, 170)
    trace.span("forward", 110, 190, "user_annotation")
    trace.python("app.py(1): main", 100, 200)
    trace.span("aten::add", 135, 140, thread=OTHER_THREAD)
    trace.kernel(300, 310, launched=140)
    assert tree(tables_of(trace)["spans"]) == {
        "app.py(1): main": (None, 20),
        "forward": ("app.py(1): main", 30),
        "aten::linear": ("forward", 20),
        "aten::mm": ("aten::linear", 20),
        "aten::relu": ("forward", 10),
        "aten::add": (None, 5),
    }


def test_a_span_that_overlaps_in_part_is_no_parent_and_no_time_counts_twice(trace, tables_of):
    trace.python("app.py(1): main", 100, 300)
    trace.python("app.py(2): enter", 110, 130)
    trace.span("region", 120, 220, "user_annotation")
    trace.python("app.py(3): exit", 210, 240)
    assert tree(tables_of(trace)["spans"]) == {
        "app.py(1): main": (None, 70),
        "app.py(2): enter": ("app.py(1): main", 10),
        "region": ("app.py(1): main", 90),
        "app.py(3): exit": ("app.py(1): main", 30),
    }


def test_of_equal_spans_an_operator_is_inside_and_then_the_later_record(trace, tables_of):
    trace.span("aten::matmul", 100, 200)
    trace.span("aten::mm", 100, 200)
    trace.python("app.py(1): main", 100, 200)
    assert tree(tables_of(trace)["spans"]) == {
        "app.py(1): main": (None, 0),
        "aten::matmul": ("app.py(1): main", 0),
        "aten::mm": ("aten::matmul", 100),
    }


def test_the_profilers_own_spans_are_outside_the_tree(trace, tables_of):
    trace.span("aten::mm", 100, 200)
    trace.span("Activity Buffer Request", 110, 190, "overhead")
    trace.span("aten::empty", 120, 130)
    assert tree(tables_of(trace)["spans"]) == {
        "aten::mm": (None, 90),
        "Activity Buffer Request": (None, None),
        "aten::empty": ("aten::mm", 10),
    }


def test_a_launch_belongs_to_the_innermost_operator_of_its_own_thread(trace, tables_of):
    trace.span("step", 100, 400, "user_annotation")
    trace.span("aten::linear", 110, 200)
    trace.span("aten::mm", 120, 150)
    trace.span("region", 160, 190, "user_annotation")
    trace.python("app.py(1): launch", 165, 185)
    trace.kernel(500, 510, "in mm", launched=130)
    trace.kernel(510, 520, "other thread", launched=135, thread=OTHER_THREAD)
    trace.kernel(520, 530, "in region", launched=170)
    trace.kernel(530, 540, "in step", launched=300)
    trace.op("no launch", 540, 550, 999)
    tables = tables_of(trace)
    names = dict(tables["spans"].select("id", "name").iter_rows())
    ops = tables["gpu_ops"].sort("start_ns")
    operators = ["aten::mm", None, "aten::linear", None, None, None]
    assert ops["operator"].to_list() == list(map(names.get, ops["operator_id"])) == operators
    around_calls = map(names.get, tables["api_calls"].sort("start_ns")["span_id"])
    assert list(around_calls) == ["aten::mm", None, "region", "step", None]


def test_a_graphs_kernels_have_only_the_operator_around_its_launch(trace, tables_of):
    bare = trace.call("cudaGraphLaunch", 100, 110)
    trace.span("aten::add", 115, 190)  # the host goes on while the graph runs
    trace.span("replay", 200, 220)
    wrapped = trace.call("cudaGraphLaunch", 205, 215)
    for start, launch in ((120, bare), (140, bare), (230, wrapped), (250, wrapped)):
        trace.op("gemm", start, start + 10, launch)
    operators = tables_of(trace)["gpu_ops"].sort("start_ns")["operator"]
    assert operators.to_list() == [None, None, "replay", "replay", None]


def test_a_trace_without_spans_has_no_links(trace, tables_of):
    tables = tables_of(trace)
    assert len(tables["spans"]) == 0
    assert tables["gpu_ops"].select("operator_id", "operator").rows() == [(None, None)]


def test_random_spans_follow_the_rules_whatever_the_block_size(trace, tables_of, monkeypatch):
    chance, count = random.Random(0), 600
    starts = [chance.randrange(100, 1000) for _ in range(count)]
    spans = [(start, start + chance.choice([0, 1, 2, 5, 20, 400])) for start in starts]
    for number, (start, end) in enumerate(spans):
        trace.span(str(number), start, end)
    for start in range(100, 1000, 9):
        trace.kernel(2000 + start, 2001 + start, launched=start)
    order = sorted(range(count), key=lambda number: (spans[number][0], -spans[number][1]))

    def innermost(among, start, end):
        holding = [str(one) for one in among if spans[one][0] <= start and end <= spans[one][1]]
        return holding[-1] if holding else None

    by_instant = [innermost(order, time, time + 1) for time in range(1400)]
    whole = tables_of(trace)
    assert tree(whole["spans"]) == {
        str(number): (innermost(order[:place], *spans[number]), by_instant.count(str(number)))
        for place, number in enumerate(order)
    }
    operators = [innermost(order, start, start + 4) for start in range(100, 1000, 9)]
    assert whole["gpu_ops"]["operator"].to_list() == [*operators, None]

    monkeypatch.setattr(store, "BLOCK_ROWS", 37)
    monkeypatch.setattr(call_tree, "SPANS_PER_WINDOW", 100)
    for name, table in tables_of(trace).items():
        assert_frame_equal(table, whole[name])


def test_a_span_read_by_time_keeps_its_whole_self_time(trace, tmp_path):
    trace.span("outer", 100, 400)
    trace.span("inner", 110, 120)

    def read_end(run):
        end = run.table("spans")["end_ns"].max()
        return run.read("spans", run.processes[0], (end - 1000, end), ["self_ns", "name"]).rows()

    assert query_run(trace.write(tmp_path / "trace.json"), read_end) == [(290_000, "outer")]


def test_an_analysis_does_not_compute_the_tree(trace, analyse, monkeypatch):
    trace.span("aten::mm", 4990, 5000)
    monkeypatch.delattr(call_tree._SpanReader, "windows")
    assert len(analyse(trace).gpus) == 1
