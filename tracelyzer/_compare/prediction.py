"""Finds the gain that was predicted for the fix which a comparison measures."""

from tracelyzer._knowledge.thresholds.comparison import (
    MAX_FIXED_FINDING_SHARE,
    MIN_EXPLAINED_GAIN_SHARE,
)
from tracelyzer._result import Gain, Result
from tracelyzer._result.comparison import Comparison, Prediction


def find_prediction(comparison: Comparison, results: tuple[Result, Result]) -> Prediction | None:
    """Return the gain that the earlier run predicted for the fix that seems to have been made.

    That fix is the one whose finding, or whose advice on useful work, lost the most time since.
    """
    if comparison.verdict != "faster" or not (time := comparison.time) or not time.after_ns:
        return None
    # Each fall is a share of the earlier run's time.
    left = {one.id: one.share * time.after_ns / time.before_ns for one in comparison.after.findings}
    falls: list[tuple[float, str, str, Gain | None]] = [
        (one.share - left.get(one.id, 0), one.id, one.title, one.gain)
        for one in comparison.before.findings
        if left.get(one.id, 0) <= MAX_FIXED_FINDING_SHARE * one.share
    ]
    less_work = -sum(one.change_ns for one in comparison.categories if one.name == "work")
    still_advised = {one.id for one in results[1].observations}
    falls += [
        (less_work / time.before_ns, one.id, one.title, one.gain)
        for one in results[0].observations
        if one.gain and one.id not in still_advised
    ]
    fall, name, title, gain = max(falls, key=lambda one: one[0], default=(0, "", "", None))
    if not gain or fall < -MIN_EXPLAINED_GAIN_SHARE * time.share:
        return None
    # Both captures were slowed by the profiler, so the gain under it is what they can show.
    return Prediction(
        id=name,
        title=title,
        change=gain.change,
        speedup=gain.recorded_speedup or gain.speedup,
        speedup_low=gain.recorded_speedup_low or gain.speedup_low,
        speedup_high=gain.recorded_speedup_high or gain.speedup_high,
        is_ceiling=gain.is_ceiling,
    )
