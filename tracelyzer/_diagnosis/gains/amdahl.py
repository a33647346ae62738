"""Finds the host's share of the time, and the ceiling that it puts on faster or more GPUs."""

from tracelyzer import _result
from tracelyzer._diagnosis.gains.outcomes import ReplayOutcomes
from tracelyzer._diagnosis.gains.scenarios import NO_HOST
from tracelyzer._knowledge.causes import causes_in
from tracelyzer._replay.changes import scale_causes, scale_gpus

_CURVE = {
    factor: (scale_gpus(1 / factor), scale_causes(causes_in("work"), 1 / factor))
    for factor in (2, 4, 8, 16)
}
"""For each factor, the changes that stand for faster GPUs and for more GPUs."""
_NO_GPU_TIME = scale_gpus(0) + scale_causes(causes_in("unknown"), 0)
CHANGES = [NO_HOST, _NO_GPU_TIME, *(change for pair in _CURVE.values() for change in pair)]

_ASSUMPTIONS = [
    "Every host does the same work, less what the profiler cost it. A wait that the trace does "
    "not show as one counts as work.",
    "Faster GPUs shorten kernels, copies and collectives alike. Unexplained time stays "
    "in the curves, and is no part of the ceiling.",
    "More GPUs split each kernel evenly, as in tensor parallelism, and add no time to "
    "collectives. Real scaling is worse. This ceiling does not limit more replicas, if each has "
    "its own cores.",
]


def amdahl_record(outcomes: ReplayOutcomes) -> _result.Amdahl:
    curve = [
        _result.CurvePoint(factor, *map(outcomes.speedup, pair)) for factor, pair in _CURVE.items()
    ]
    return _result.Amdahl(
        run=_host_share(outcomes, None),
        phases=[_host_share(outcomes, phase) for phase in outcomes.phases],
        curve=[_result.CurvePoint(1, 1.0, 1.0), *curve],
        assumptions=_ASSUMPTIONS,
    )


def _host_share(outcomes: ReplayOutcomes, phase: str | None) -> _result.HostShare:
    busy = outcomes.share_left(_NO_GPU_TIME, phase)
    return _result.HostShare(
        phase=phase,
        serial_share=round(1 - outcomes.share_left(NO_HOST, phase), 4),
        busy_share=round(busy, 4),
        ceiling=round(1 / busy, 3) if busy * _result.MAX_SPEEDUP >= 1 else None,
    )
