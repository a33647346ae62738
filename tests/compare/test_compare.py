"""`tracelyzer compare`, on simulated runs that differ in one known way."""

import gzip
import json
from dataclasses import replace
from itertools import combinations

import jsonschema
import msgspec
import numpy as np
import pytest

from tests.builder import Trace, write_all
from tests.conftest import HOSTILE, ROOT, STORED
from tests.nsight_writer import Export
from tests.reading import warnings
from tests.simulator import Scenario, faults, simulate
from tracelyzer._compare import compare
from tracelyzer._compare.statistics import Moments, deltas, paired_moments
from tracelyzer._result.comparison import Comparison
from tracelyzer._result.gates import slowdowns

BASE = Scenario(tp=2, steps=10, layers=3)
SLOW = replace(BASE, stalls={1: 900}, batches_in_flight=1, seed=1)
SCHEMA = json.loads((ROOT / "docs" / "comparison.schema.json").read_bytes())


@pytest.fixture(scope="module")
def between(run):
    return lambda before, after, **options: compare(run(before), run(after), **options)


@pytest.fixture
def folders(tmp_path):
    for name, scenario in (("base", BASE), ("slow", SLOW)):
        write_all(simulate(scenario).traces, tmp_path / name)


def significant(changes):
    return [one.name for one in changes if one.significant]


@pytest.mark.parametrize(
    "scenario", [BASE, SLOW, replace(BASE, jitter=0.15, dp=2, batches=(8, 64))]
)
def test_seeds_of_one_run_show_no_change(between, scenario):
    for first, second in combinations(range(4), 2):
        found = between(replace(scenario, seed=first), replace(scenario, seed=second))
        assert found.verdict == "same"
        assert "no change" in found.summary
        assert significant([*found.causes, *found.kernels, *found.functions]) == []


def test_a_stall_is_traced_to_its_cause_rank_and_function(between):
    found = between(replace(SLOW, stalls={}), SLOW)
    assert (found.verdict, significant(found.categories)) == ("slower", ["cpu"])
    assert (found.causes[0].name, found.functions[0].name) == ("cpu.gc", "Python GC")
    assert [one.host.significant for one in found.ranks] == [False, True]
    assert found.ranks[1].host.change_ns == pytest.approx(3 * 900_000, rel=0.03)
    assert significant(found.kernels) == []
    assert "garbage collection" in found.summary
    assert "Rank 1 stands out: its host" in found.summary
    assert sum(one.after_ns for one in found.causes) == pytest.approx(found.time.after_ns, abs=20)
    back = between(SLOW, replace(SLOW, stalls={}))
    assert (back.verdict, back.time.change_ns) == ("faster", -found.time.change_ns)


def test_a_slower_kernel_is_named(between):
    def with_sampler(time):
        return replace(BASE, before_layer=(faults.kernel("top_k", time / 3),))

    found = between(with_sampler(100), with_sampler(400))
    assert (found.verdict, significant(found.kernels)) == ("slower", ["top_k"])
    assert found.kernels[0].change_ns == pytest.approx(300_000, rel=0.03)
    assert (significant(found.families), "sampling" in found.summary) == (["sampling"], True)


def test_a_function_that_moved_in_its_file_is_the_same(between):
    runs = [
        replace(SLOW, before_step=(faults.host_work(f"app.py({line}): plan", 2000),))
        for line in (10, 14)
    ]
    (plan,) = (one for one in between(*runs).functions if "plan" in one.name)
    assert (plan.name, plan.significant) == ("app.py(14): plan", False)
    assert plan.before_ns > 1_500_000


def test_another_mix_of_batches_is_no_change(between):
    mixed = replace(
        BASE, steps=24, graphs=True, largest_graph=16, dispatch=150, batches_in_flight=1
    )
    found = between(replace(mixed, batches=(8, 8, 8, 64)), replace(mixed, batches=(64, 64, 64, 8)))
    assert found.verdict == "same"
    small, large = found.groups
    assert (small.batch_size, large.batch_size) == (8, 64)
    assert large.time.before_ns > 1.5 * small.time.before_ns


def test_unlike_steps_are_not_compared(between):
    found = between(BASE, replace(BASE, batches=(8,), kernel=30))
    assert (found.verdict, found.time, found.phases, found.causes) == ("unknown", None, [], [])
    assert "batch 32" in found.summary
    assert "batch 8" in found.summary


def test_phases_are_judged_apart(between):
    prefills = (1, 4, 7, 10, 13)
    base = replace(BASE, steps=15, prefill_steps=prefills)
    others = [step for step in range(15) if step not in prefills]
    before = replace(base, before_layer=(faults.kernel("extra", 1000, steps=prefills),))
    after = replace(base, before_layer=(faults.kernel("extra", 200, steps=others),))
    found = between(before, after)
    assert found.verdict == "mixed"
    assert [one.verdict for one in found.phases] == ["faster", "slower"]
    assert (found.phase, found.time) == ("decode", found.phases[1].time)
    assert "In decode steps, kernel time rose" in found.summary
    assert between(before, after, phase="prefill").verdict == "faster"


def test_a_faster_batch_does_not_hide_a_slower_one(between):
    def extra(time, steps):
        work = faults.kernel("extra", time, steps=steps)
        return replace(BASE, steps=16, batches=(1, 256), before_layer=(work,))

    found = between(extra(900, range(1, 16, 2)), extra(100, range(0, 16, 2)))
    assert (found.verdict, found.phases[0].verdict) == ("mixed", "faster")
    assert "But decode steps at batch 1 went" in found.summary
    assert ["at batch 1 are" in one for one in slowdowns(found, [], 0.05)] == [True]


def test_a_phase_with_no_like_steps_is_not_passed_over(between):
    before = replace(BASE, prefill_steps=(1, 5, 9), batches=(32, 4, 32, 32))
    after = replace(before, batches=(32, 5, 32, 32))
    found = between(before, after)
    assert (found.verdict, found.unjudged) == ("unknown", ["prefill"])
    assert "--phase decode" in found.summary
    assert "few_like_steps" in warnings(found)
    assert len(list(slowdowns(found, [], 0.05))) == 1
    assert between(before, after, phase="decode").verdict == "same"


@pytest.mark.parametrize(("stalled", "verdict"), [([0], "unknown"), ([0, 1], "slower")])
def test_a_lone_stall_does_not_hide_a_regression_in_the_other_steps(between, stalled, verdict):
    stall = (faults.host_work("Python GC", 100_000, steps=[5]),)
    runs = [BASE, replace(BASE, kernel=110)]
    found = between(
        *(replace(one, before_step=stall * (n in stalled)) for n, one in enumerate(runs))
    )
    (phase,) = found.phases
    assert (found.verdict, phase.steps_before) == (verdict, 9)
    assert phase.time.before_ns > 100_000_000 / 9
    assert phase.without_lone_stalls.share == pytest.approx(between(*runs).time.share, abs=0.01)
    assert [len(list(slowdowns(found, [], limit))) for limit in (0.1, 0.3)] == [1, 0]


def loop(times):
    """Marked steps of so many microseconds, in which the host loads and the GPU works for 1 ms."""
    trace, now = Trace(), 1000
    for number, time in enumerate([1100, *times]):
        trace.span(f"ProfilerStep#{number}", now, now + time, "user_annotation")
        trace.span("data loading", now + 1, now + time - 1020, "user_annotation")
        trace.kernel(now + time - 1000, now + time)
        now += time
    return trace


@pytest.mark.parametrize("steps", [24, 29])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([15_000], [1200, 22_000]),
        ([1200, 22_000], [1200, 1200, 1200, 50_000]),
        ([1200, 1200, 30_000], [9000]),
        ([2000] * 7 + [40_000], [3000] * 7 + [20_000]),
        ([2000], [1500] * 5 + [9000]),
    ],
)
def test_the_headline_and_the_gate_follow_throughput(analyse, before, after, steps):
    """Slow steps recur, and the capture may end anywhere in their cycle."""
    jitter = np.random.default_rng(0).normal(1, 0.01, (2, steps))
    runs = (loop(np.resize(one, steps) * jitter[n]) for n, one in enumerate((before, after)))
    found, truth = compare(*map(analyse, runs)), np.mean(before) / np.mean(after)
    assert found.speedup == pytest.approx(truth, rel=0.02)
    assert found.verdict == ("faster" if truth > 1 else "slower")
    for margin, fails in ((-0.03, truth < 1), (0.03, False)):
        assert bool(list(slowdowns(found, [], max(1 / truth - 1 + margin, 0)))) == fails


def test_stalls_at_random_count_in_full(analyse):
    times = np.where(np.random.default_rng(0).random(60) < 0.3, 30_000.0, 1200.0)
    found = compare(analyse(loop([5000] * 60)), analyse(loop(times)))
    assert found.speedup == pytest.approx(5000 / times.mean(), rel=0.01)
    assert list(slowdowns(found, [], 0.05))


@pytest.mark.parametrize("steps", [6, 9, 30])
@pytest.mark.parametrize("stall_share", [0, 0.2])
def test_looking_for_cycles_raises_no_false_alarms(steps, stall_share):
    random = np.random.default_rng(0)

    def run():
        times = random.normal(1e6, 1e5, steps) + 1e7 * (random.random(steps) < stall_share)
        return times[:, None], np.arange(steps)

    pairs = (paired_moments([run(), run()]) for _ in range(1000))
    assert np.mean([deltas([pair], 0)[0].significant for pair in pairs]) < 0.02


def test_a_cycle_that_only_one_run_is_long_enough_to_show_hides_no_regression(analyse):
    cycle = np.array([10_000.0] * 19 + [200_000.0])
    before, after = np.resize(cycle, 79), 1.14 * np.resize(cycle, 59)
    found = compare(analyse(loop(before)), analyse(loop(after)))
    assert found.speedup == pytest.approx(before.mean() / after.mean(), rel=0.002)
    assert list(slowdowns(found, [], 0.05))


def test_runs_without_gpu_work_cannot_be_compared(command):
    sample = ROOT / "sample_traces" / "real-gloo-straggler"
    done = command("compare", sample, sample, "--fail-slower", "5%")
    assert (done.exit_code, "There is no GPU work, so steps" in done.stdout) == (3, True)


def test_one_stall_is_neither_a_change_nor_none(between):
    stall = faults.host_work("Python GC", 30_000, steps=[5])
    found = between(BASE, replace(BASE, before_step=(stall,)))
    assert found.verdict == "unknown"
    assert "stalls in step 5" in found.summary


def test_one_stall_does_not_hide_a_change_that_every_step_shows(between):
    stall = faults.host_work("Python GC", 90_000, steps=[5])
    assert between(replace(SLOW, before_step=(stall,)), BASE).verdict == "faster"


def test_single_steps_cannot_show_noise_and_only_a_large_change_counts(between):
    assert between(replace(BASE, steps=1), replace(BASE, steps=1, kernel=270)).verdict == "slower"
    found = between(replace(BASE, steps=1), replace(BASE, steps=1, kernel=120))
    assert (found.verdict, found.time.noise_ns) == ("unknown", None)
    assert found.time.after_ns > 1.2 * found.time.before_ns


def test_runs_without_steps_are_compared_whole(analyse):
    def run(gap, kernels=5):
        trace = Trace()
        for number in range(kernels):
            trace.kernel(1000 + gap * number, 1100 + gap * number, f"kernel{number}")
        return analyse(trace)

    found = compare(run(1100), run(600))
    assert (found.unit, found.same_work, found.verdict) == ("run", True, "faster")
    assert compare(run(1100), run(900)).verdict == "unknown"
    assert (found.time.before_ns, found.time.after_ns) == (4_500_000, 2_500_000)
    assert "CPU time fell by 2 ms" in found.summary
    assert not compare(run(600), run(600, kernels=8)).same_work


def test_a_small_new_kernel_is_listed_where_no_list_was_cut(analyse):
    def run(*names):
        trace = Trace()
        for number, name in enumerate(names):
            trace.kernel(1000 * (number + 1), 1000 * (number + 1) + 100, name)
        return analyse(trace)

    changes = {one.name: one.change_ns for one in compare(run("a", "b"), run("a", "c")).kernels}
    assert changes == {"a": 0, "b": -100_000, "c": 100_000}


@pytest.mark.parametrize("counts", [(3, 3), (4, 12), (30, 30)])
def test_the_noise_is_a_99_percent_interval(counts):
    random = np.random.default_rng(0)
    pair = [Moments.of(random.normal(1e6, 1e4, (count, 20_000))) for count in counts]
    alarms = np.mean([one.significant for one in deltas([pair], 0)])
    assert 0.004 < alarms < 0.02


def test_moments_add_as_their_samples_do():
    samples = np.random.default_rng(0).normal(5, 2, (9, 3))
    added, whole = Moments.of(samples[:2]) + Moments.of(samples[2:]), Moments.of(samples)
    assert np.allclose([added.mean, added.squares], [whole.mean, whole.squares])


def test_traces_results_and_reports_give_one_answer(command, folders, tmp_path):
    for name in ("base", "slow"):
        command("analyze", name, "--json", f"{name}.json")
    (tmp_path / "a.gz").write_bytes(gzip.compress((tmp_path / "base.json").read_bytes()))
    document = json.loads((tmp_path / "slow.json").read_bytes())
    (tmp_path / "sorted").write_text(json.dumps(document, sort_keys=True), encoding="utf-16")
    pairs = [("base", "slow"), ("base.json", "slow-report.html"), ("a.gz", "sorted")]
    first, *others = (command("compare", *pair, "--json", "-").stdout for pair in pairs)
    assert others == [first, first]
    assert json.loads(first)["verdict"] == "slower"
    jsonschema.validate(json.loads(first), SCHEMA)
    assert msgspec.json.schema(Comparison) | {"$schema": SCHEMA["$schema"]} == SCHEMA
    assert (tmp_path / "base-vs-slow-comparison.html").exists()


def test_one_run_from_two_profilers_is_no_change(analyse, analyse_exports):
    traces = simulate(BASE).traces
    found = compare(analyse(*traces), analyse_exports(Export(*traces)))
    assert (found.verdict, found.speedup) == ("same", pytest.approx(1, abs=0.002))
    assert "different_profilers" in warnings(found)


def test_a_result_of_the_first_format_can_be_compared(command):
    done = command("compare", STORED / "1.json", STORED / "1.html.gz", "--json", "-")
    found = json.loads(done.stdout)
    assert (found["verdict"], found["kernels"]) == ("same", [])
    assert "no_names" in [one["code"] for one in found["warnings"]]


def test_its_outputs_are_neither_traces_nor_results(command, folders):
    outputs = ["-o", "base/c.html", "--json", "base/c.json", "--markdown", "base/c.md"]
    for _ in range(2):
        done = command("compare", "base", "slow", *outputs)
    assert (done.exit_code, done.stderr) == (0, "")
    for name in ("base/c.html", "base/c.json"):
        assert "is a comparison of two runs" in command("compare", name, "slow").stderr
    assert (
        "part of the input" in command("compare", "base", "slow", "-o", "slow/worker0.json").stderr
    )


def test_bad_input_gets_one_clear_line(command, folders, tmp_path):
    document = json.loads((STORED / "1.json").read_bytes())
    (tmp_path / "cut.json").write_text(json.dumps(document)[:9000])
    (tmp_path / "odd.json").write_text(json.dumps(document | {"basis_ns": 0}))
    document["steps"][3]["ledger_ns"] = {}
    (tmp_path / "step.json").write_text(json.dumps(document))
    for name in ("absent", "cut.json", "odd.json", "step.json"):
        done = command("compare", "base", name)
        (line,) = done.stderr.splitlines()
        assert (done.exit_code, line.startswith(f"Error: {name}: ")) == (1, True)


@pytest.mark.parametrize("redact", [False, True])
def test_trace_text_stays_text_and_redaction_hides_it(command, tmp_path, redact):
    for name, time in (("hyrule", 900), ("kakariko", 3000)):
        planted = (
            faults.host_work(f"ocarina{HOSTILE}", time, "user_annotation"),
            faults.host_work("/home/zelda/triforce.py(3): plan", time),
            faults.kernel(f"a|b\x1b[31m{HOSTILE} at /home/zelda/epona/k.cu", time),
        )
        write_all(simulate(replace(SLOW, before_step=planted)).traces, tmp_path / name)
    outputs = ["-o", "out.html", "--json", "out.json", "--markdown", "out.md"]
    done = command("compare", "hyrule", "kakariko", *outputs, *["--redact"] * redact)
    page, document, ticket = ((tmp_path / name).read_text("utf-8") for name in outputs[1::2])
    assert "<img" not in page + ticket
    assert "\x1b" not in page + ticket + done.output
    assert {line.count("|") for line in ticket.splitlines()} == {0, 7}
    everything = page + document + ticket + done.output
    assert "zelda" not in everything
    own = ["hyrule", "kakariko", "ocarina", "triforce", "epona"]
    assert [word in everything for word in own] == [not redact] * len(own)
