"""What bounds the useful work, where the trace measures it."""

from tracelyzer import _result
from tracelyzer._conclusions.run import Run

_SATURATED_PERCENT = 60
_ENOUGH_COMPUTE = 0.25
"""The share of compute time that clean samples must cover to speak for it."""


def measured_limit(run: Run) -> tuple[_result.Limit, str | None]:
    """The limit and its evidence, from the GPUs that have metrics."""
    readings = [
        reading
        for _, worker in run.ranked_workers()
        if worker.lane.gpu and not worker.unused
        if (reading := _while_computing(worker.lane.gpu.figures.metrics))
    ]
    if not readings:
        return "unknown", None

    def mean(*names: str) -> float:
        return sum(one.get(name, 0) for one in readings for name in names) / len(readings)

    memory = mean("dram_read", "dram_write")
    unit, compute = max(
        ("the tensor cores ran", mean("tensor_active")),
        ("the SMs issued instructions", mean("sm_issue")),
        key=lambda one: one[1],
    )
    traffic = f"DRAM reads and writes ran at {memory:.0f}% of peak"
    arithmetic = f"{unit} at {compute:.0f}% of peak"
    if max(memory, compute) < _SATURATED_PERCENT:
        return "unknown", f"No unit is saturated: during kernels, {traffic}, and {arithmetic}."
    if memory >= compute:
        return "memory_bandwidth", f"The kernels are bound by memory bandwidth: {traffic}."
    return "compute", f"The kernels are bound by compute: {arithmetic}."


def _while_computing(metrics: list[_result.Metric]) -> dict[str, float]:
    return {
        one.name: one.compute_percent
        for one in metrics
        if one.compute_percent is not None and one.compute_coverage >= _ENOUGH_COMPUTE
    }
