"""Advice on the useful work itself. It is no lost time, so each piece is an observation."""

from msgspec.structs import replace

from tracelyzer import _result
from tracelyzer._diagnosis.work_advice import growth, kernels
from tracelyzer._diagnosis.work_advice.proposal import Proposal
from tracelyzer._metrics.run_metrics import RunMetrics

_ADVISERS = [
    kernels.lower_precision,
    kernels.unfused_attention,
    kernels.fusion,
    kernels.layout,
    kernels.alignment,
    kernels.small_kernels,
    growth.kv_cache,
]


def propose(metrics: RunMetrics) -> list[Proposal]:
    if not metrics.work.by_step["ns"].sum():
        return []
    return [found for adviser in _ADVISERS if (found := adviser(metrics))]


def with_gains(
    proposals: list[Proposal], gains: dict[str, _result.Gain]
) -> list[_result.Observation]:
    """Return the advice, with the largest gain first, and then the largest saving of work."""
    found = [
        (gain.speedup, one.saved_ns, replace(one.observation, gain=gain))
        for one in proposals
        if (gain := gains.get(one.observation.id))
    ]
    return [advice for *_, advice in sorted(found, key=lambda one: (-one[0], -one[1]))]
