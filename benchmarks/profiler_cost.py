"""Measures what PyTorch's profiler costs for each Python call and operator. Needs torch."""

import json
import platform
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

RUNS, ROUNDS = 15, 7


def median_ns(work):
    times = []
    for _ in range(RUNS):
        start = time.perf_counter_ns()
        work()
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times)


def profiled(work, with_stack):
    """The time of one run, and its events by category."""
    with profile(activities=[ProfilerActivity.CPU], with_stack=with_stack) as profiler:
        taken = median_ns(work)
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(str(path := Path(folder, "trace.json")))
        counts = Counter(event.get("cat") for event in json.loads(path.read_text())["traceEvents"])
    return taken, {category: count / RUNS for category, count in counts.items()}


def main():
    torch.set_num_threads(1)
    layers = (torch.nn.Linear(8, 8), torch.nn.LayerNorm(8), torch.nn.ReLU())
    model, batch = torch.nn.Sequential(*layers * 100).requires_grad_(False), torch.ones(1, 8)
    costs = {"Python call": [], "operator": []}
    for _ in range(ROUNDS):
        bare = median_ns(lambda: model(batch))
        plain, _ = profiled(lambda: model(batch), with_stack=False)
        stacked, events = profiled(lambda: model(batch), with_stack=True)
        costs["Python call"].append((stacked - plain) / events["python_function"])
        costs["operator"].append((plain - bare) / events["cpu_op"])
    print(f"torch {torch.__version__}, Python {platform.python_version()}, {platform.machine()}")
    for name, values in costs.items():
        middle = statistics.median(values)
        print(f"{name}: {middle:.0f} ns (from {min(values):.0f} to {max(values):.0f})")


if __name__ == "__main__":
    main()
