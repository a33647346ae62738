"""The manual's queries are run, and their answers checked against the result or the raw trace."""

import gzip
import json
import re
import statistics
from collections import Counter
from pathlib import Path

import pytest
from pytest import approx  # noqa: PT013

import tracelyzer
from tests.conftest import ROOT
from tests.saved_tables import reference
from tests.saved_tables.folders import SAMPLES, STARVED, save

PAGE = (ROOT / "docs" / "guide" / "queries.md").read_text(encoding="utf-8")
QUERIES = re.findall(r"(?s)Try `(.*?)`.*?```sql\n(.*?)```", PAGE)


@pytest.fixture
def ask(command):
    """Return the rows of the query that has this number, and its sample's folder."""

    def ask(number):
        sample, sql = QUERIES[number - 1]
        done = command("query", sql, SAMPLES / sample, "--format", "json")
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout), SAMPLES / sample

    return ask


def events(folder, category):
    """Return raw events, whose times are microseconds."""
    documents = (json.loads(gzip.decompress(path.read_bytes())) for path in folder.glob("*.gz"))
    return [
        one for trace in documents for one in trace["traceEvents"] if one.get("cat") == category
    ]


def total_ms(found):
    return approx(sum(one["dur"] for one in found) / 1e3, rel=1e-3)


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sample_traces").symlink_to(SAMPLES)
    save(STARVED, Path("tables"))
    for code in re.findall(r"(?s)```python\n(.*?)```", reference.PAGE.read_text(encoding="utf-8")):
        exec(code, names := {})
        assert len(names["steps"]) == len(tracelyzer.analyze(STARVED).steps)


def test_there_are_ten_queries():
    assert len(QUERIES) == PAGE.count("```sql") == 10


def test_attention_in_a_decode_step(ask):
    (row,), folder = ask(1)
    steps = tracelyzer.analyze(folder).steps
    attention = [one for one in events(folder, "kernel") if "attention" in one["name"]]
    assert row["attention_ms"] * len(steps) == total_ms(attention)
    assert row["step_ms"] == approx(statistics.mean(one.duration_ns for one in steps) / 1e6)


def test_the_costliest_kernels(ask):
    rows, folder = ask(2)
    assert (len(rows), rows[0]["name"]) == (10, tracelyzer.analyze(folder).top_kernels[0].name)
    for row in rows:
        own = [one for one in events(folder, "kernel") if one["name"] == row["name"]]
        assert (row["calls"], row["total_ms"]) == (len(own), total_ms(own))


def test_the_operators_that_launch_them(ask):
    rows, folder = ask(3)
    multiplies = {
        one["args"]["External id"] for one in events(folder, "cpu_op") if one["name"] == "aten::mm"
    }
    ops = events(folder, "kernel") + events(folder, "gpu_memset")
    own = [one for one in ops if one["args"].get("External id") in multiplies]
    assert rows[0] == {
        "kernels": len(own),
        "total_ms": total_ms(own),
        "name": "aten::mm",
        "shapes": None,
    }


def test_step_time_by_batch_size(ask):
    (row,), folder = ask(4)
    times = [step.duration_ns / 1e6 for step in tracelyzer.analyze(folder).steps]
    assert list(row.values()) == [
        "decode",
        32,
        8,
        approx(statistics.median(times)),
        approx(max(times)),
    ]


def test_the_slowest_step(ask):
    rows, folder = ask(5)
    slowest = max(tracelyzer.analyze(folder).steps, key=lambda step: step.duration_ns)
    by_cause = Counter()
    for row in rows:
        assert (row["rank"], row["step"]) == (slowest.rank, slowest.step)
        by_cause[row["cause"]] += row["ms"] * 1e6
    assert by_cause == approx(slowest.ledger_ns, abs=2)


def test_the_late_rank(ask):
    rows, folder = ask(6)
    (straggler,) = tracelyzer.analyze(folder).stragglers
    assert rows[0]["late_rank"] == straggler.rank == 2
    assert sum(row["waited_ms"] for row in rows) * 1e6 == approx(straggler.cost_ns, rel=0.01)


def test_a_slow_gpu(ask):
    rows, folder = ask(7)
    compute = [one for one in events(folder, "kernel") if "nccl" not in one["name"]]
    assert sum(row["compute_ms"] for row in rows) == total_ms(compute)
    median = statistics.median(row["compute_ms"] for row in rows)
    assert [row["against_median"] for row in rows] == approx(
        [r["compute_ms"] / median for r in rows]
    )


def test_the_code_in_launch_gaps(ask):
    rows, folder = ask(8)
    result = tracelyzer.analyze(folder)
    assert rows[0]["code"] == result.host_functions.functions[0].name
    own = tracelyzer.load(folder).table("rank_ledger").filter(cause="cpu.input_prep")
    idle_ms = sum(row["idle_ms"] for row in rows if row["cause"] == "cpu.input_prep")
    assert idle_ms * 1e6 == approx((own["total_ns"] - own["waited_ns"]).sum(), rel=1e-4)


def test_the_operators_that_synchronise(ask):
    rows, folder = ask(9)
    syncs = [one for one in events(folder, "cuda_runtime") if "Synchronize" in one["name"]]
    assert (rows[0]["operator"], sum(row["calls"] for row in rows)) == ("aten::copy_", len(syncs))
    assert sum(row["total_ms"] for row in rows) == total_ms(syncs)


def test_the_copies(ask):
    rows, folder = ask(10)
    uploads = [one for one in events(folder, "gpu_memcpy") if "HtoD (Pageable" in one["name"]]
    size, us = sum(one["args"]["bytes"] for one in uploads), sum(one["dur"] for one in uploads)
    expected = [
        "host_to_device",
        True,
        len(uploads),
        approx(size / 1e6),
        approx(size / us / 1e3, rel=1e-3),
    ]
    assert list(rows[0].values()) == expected
