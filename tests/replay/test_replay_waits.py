"""What a replay waits for, on traces whose answers are worked out by hand."""

import pytest

import tracelyzer
from tests.builder import ALL_REDUCE, Trace
from tests.reading import warnings, what_if


def test_idle_time_is_no_part_of_the_gain(analyse):
    trace = Trace()
    for start in (1000, 501_000):
        trace.kernel(start, start + 1000)
        trace.python("app.py(1): think", start, start + 2996)
        trace.kernel(start + 3000, start + 4000)
    trace.python("sglang/srt/managers/scheduler.py(1): on_idle", 4000, 500_990)
    result = analyse(trace)
    assert result.totals_ns["no_demand"] > 490_000_000
    assert what_if(result, "cpu").speedup == pytest.approx(2, rel=0.01)


def taking_turns(*, waits, name="gemm"):
    """Twenty 100 µs operations on two streams in turn, launched 300 µs apart."""
    trace = Trace()
    for number in range(20):
        at = 1000 + 300 * number
        if waits:
            trace.call("cudaStreamWaitEvent", at - 10, at - 9)
        trace.kernel(at, at + 100, name if number % 2 else "gemm", stream=7 + number % 2)
    return trace


def test_streams_that_took_turns_depend_on_each_other_if_a_call_asked_for_it(analyse):
    free, asked = (analyse(taking_turns(waits=waits)) for waits in (False, True))
    assert what_if(free, "cpu").speedup == pytest.approx(5800 / 2000, rel=0.02)  # one GPU
    assert what_if(free, "cpu").speedup_high == pytest.approx(5800 / 1000, rel=0.02)
    assert what_if(asked, "cpu").speedup == pytest.approx(5800 / 2000, rel=0.02)
    assert what_if(asked, "cpu").speedup_high == what_if(free, "cpu").speedup_high
    assert "guessed" in asked.replay.caveats[0]
    assert free.replay.caveats == []


def test_a_collective_depends_on_the_work_around_it_where_calls_are_not_recorded(analyse):
    result = analyse(taking_turns(waits=False, name=ALL_REDUCE))
    assert what_if(result, "cpu").speedup == pytest.approx(5800 / 2000, rel=0.02)


def test_a_wait_on_the_last_steps_event_does_not_hold_this_step(analyse):
    trace = Trace()
    for at in range(1000, 41_000, 1000):
        trace.kernel(at, at + 400)
        trace.kernel(at + 480, at + 520)
        trace.call("cudaEventRecord", at + 482, at + 483)
        trace.call("cudaEventSynchronize", at + 484, at + 486)
    # The host's 500 µs a step hide the GPU's 440, and are not added to them.
    assert what_if(analyse(trace), "host_2x").speedup == pytest.approx(2, rel=0.02)


def test_uneven_work_under_overlapped_collectives(analyse):
    traces = [Trace(rank, 2, host="one") for rank in range(2)]
    for step in range(1000, 42_000, 4200):
        for trace, length in zip(traces, (500, 1000), strict=True):
            for bucket in range(4):
                at, late = step + bucket * length, step + (bucket + 1) * 1000
                trace.kernel(at, at + length - 1, launched=step - 90 + 20 * bucket)
                start = at + length if length == 1000 or not bucket else late - 899
                trace.kernel(
                    start, late + 100, ALL_REDUCE, launched=step - 80 + 20 * bucket, stream=9
                )
            trace.call("cudaDeviceSynchronize", step, step + 4103)
    # Spread evenly, each of the four buckets takes 750 µs.
    assert what_if(analyse(*traces), "imbalance").speedup == pytest.approx(4200 / 3200, rel=0.05)


def test_a_synchronise_of_one_gpu_says_nothing_of_anothers_clock(analyse):
    trace = Trace()
    for at in range(1000, 30_000, 4100):
        trace.kernel(at, at + 2000)
        trace.kernel(at + 2002, at + 4000, launched=at + 10, device=1)
        trace.call("cudaDeviceSynchronize", at + 20, at + 2003)
        trace.call("cudaDeviceSynchronize", at + 2005, at + 4003)
    result = analyse(trace)
    assert "gpu_clock" not in warnings(result)
    assert what_if(result, "kernels_2x").speedup == pytest.approx(4100 / 2100, rel=0.02)


def test_a_thread_that_waits_for_its_siblings_gpu_is_not_working(analyse):
    trace = Trace()
    for at in range(1000, 30_000, 4000):
        for device, length in enumerate((1000, 3000)):
            trace.kernel(at, at + length, device=device, thread=200 + device)
            trace.call("cudaStreamSynchronize", at + 5, at + length + 3, 200 + device)
    assert what_if(analyse(trace), "kernels_2x").speedup == pytest.approx(31 / 19, rel=0.02)


def test_a_selection_with_no_work_has_a_bounded_gain(tmp_path):
    trace = Trace()
    trace.kernel(1000, 1100)
    trace.kernel(9000, 9100)
    result = tracelyzer.analyze(trace.write(tmp_path / "trace.json"), time="2ms-4ms")
    assert what_if(result, "cpu").speedup == 1000


def test_launches_blocked_by_a_full_queue_are_not_host_work(analyse):
    trace, returned = Trace(), 0
    for number in range(3000):
        called = returned + 2
        returned = max(called + 3, 10 + 101 * (number - 1000))
        correlation = trace.call("cudaLaunchKernel", called, returned)
        trace.op("gemm", 10 + 101 * number, 110 + 101 * number, correlation)
    result = analyse(trace)
    assert result.amdahl.run.ceiling == pytest.approx(101 / 5, rel=0.05)
    assert what_if(result, "kernels_2x").speedup == pytest.approx(101 / 51, rel=0.01)


def test_an_incomplete_trace_predicts_nothing(analyse):
    trace = Trace()
    for number in range(10):
        trace.call("cudaLaunchKernel", 900 + 500 * number, 904 + 500 * number)
        trace.kernel(1000 + 500 * number, 1100 + 500 * number)
    result = analyse(trace)
    assert (result.what_if, result.replay, result.amdahl) == ([], None, None)
