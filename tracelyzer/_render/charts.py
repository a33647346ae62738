"""Positions and fills for the report's pictures. Positions are percentages of the width."""

import math
from dataclasses import dataclass, replace
from itertools import groupby

from tracelyzer import _text
from tracelyzer._knowledge import CATEGORIES, CAUSES, category_of
from tracelyzer._render.palette import COLOURS
from tracelyzer._result import LaunchThread, Segment, Stall

HOST_FILLS = {
    "Running host code": "#D5CCEE",
    "In a launch call": "#6B56B0",
    "Not running": "#EFEFEF",
}
_RUNNING, _LAUNCHING, _BLOCKED = HOST_FILLS.values()
THREAD_FILLS = {
    "Running": _RUNNING,
    "Blocked": "#A6A6A6",
    "Waiting for the GIL": _LAUNCHING,
    "Off the core": "#D55E00",
}
_BLOCKED_CAUSES = (
    "cpu.blocked",
    "cpu.descheduled",
    "cpu.gil",
    "cpu.off_core",
    "cpu.sync",
    "cpu.worker_broadcast",
    "cpu.host_collective",
    "no_demand.",
    "unknown.",
)
_PERCENT_A_LETTER = 0.68
_TICKS = 8


@dataclass(frozen=True)
class Box:
    x: float
    width: float
    fill: str
    title: str
    label: str = ""


def stacked(totals: dict[str, int], waited: dict[str, int] | None = None) -> list[Box]:
    """A bar of the categories. The part of each that was spent waiting for a rank is striped."""
    whole = sum(totals.values()) - totals["no_demand"]
    boxes, x = [], 0.0
    for category, total in totals.items():
        waiting = waited[category] if waited else 0
        for ns, is_wait in ((total - waiting, False), (waiting, True)):
            if ns and category != "no_demand":
                name = CATEGORIES[category] + (", waiting for another rank" if is_wait else "")
                width, share = 100 * ns / whole, _text.percent(ns, whole)
                title = f"{name}: {_text.duration(ns)} ({share})"
                label = _fitting(width, f"{name} {share}", share)
                boxes.append(
                    Box(round(x, 3), round(width, 3), _fill(category, is_wait), title, label)
                )
                x += width
    return boxes


def thread_times(thread: LaunchThread) -> list[int | None]:
    """In the order of THREAD_FILLS."""
    return [thread.running_ns, thread.blocked_ns, thread.gil_ns, thread.off_core_ns]


def thread_bar(thread: LaunchThread) -> list[Box]:
    times = [ns or 0 for ns in thread_times(thread)]
    widths = [100 * ns / max(sum(times), 1) for ns in times]
    return [
        Box(round(sum(widths[:n]), 3), round(widths[n], 3), fill, f"{name}: {widths[n]:.0f}%")
        for n, (name, fill) in enumerate(THREAD_FILLS.items())
    ]


def position(stall: Stall, ns: int) -> float:
    length = max(stall.view_end_ns - stall.view_start_ns, 1)
    return round(min(max(100 * (ns - stall.view_start_ns) / length, 0), 100), 3)


def gpu_lane(stall: Stall, segments: list[Segment]) -> list[Box]:
    return [_box(stall, one, _fill(category_of(one.cause), one.waiting)) for one in segments]


def cpu_lane(stall: Stall, segments: list[Segment]) -> list[Box]:
    """Each activity is one labelled block, with its launch calls drawn over it."""
    launches = [one for one in segments if one.cause == "cpu.launch_call"]
    others = [one for one in segments if one.cause != "cpu.launch_call"]
    blocks = []
    for cause, parts in groupby(others, lambda one: one.cause):
        run = list(parts)
        box = _box(stall, Segment(run[0].start_ns, run[-1].end_ns, cause, False), _host_fill(cause))
        label = _fitting(box.width, cause.partition(".")[2].replace("_", " "))
        blocks.append(replace(box, label=label))
    return blocks + [_box(stall, one, _LAUNCHING) for one in launches]


def _box(stall: Stall, segment: Segment, fill: str) -> Box:
    x = position(stall, segment.start_ns)
    what = CAUSES[segment.cause].label
    if segment.waiting:
        what = f"waiting for another rank; charged to {what}"
    title = f"{_text.capitalised(what)}: {_text.duration(segment.end_ns - segment.start_ns)}"
    return Box(x, round(position(stall, segment.end_ns) - x, 3), fill, title)


def ticks(stall: Stall) -> list[tuple[float, str]]:
    """Round times since the start of the window, clear of both edges."""
    rough = max((stall.view_end_ns - stall.view_start_ns) / _TICKS, 1)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    digits = max(0, 6 - math.floor(math.log10(step)))
    times = range(-(-stall.view_start_ns // step) * step, stall.view_end_ns, step)
    marks = [(position(stall, ns), f"{ns / 1e6:,.{digits}f} ms") for ns in times]
    return [mark for mark in marks if 3 < mark[0] < 97]


def _fill(category: str, waiting: bool) -> str:
    return f"url(#wait-{category})" if waiting else COLOURS[category]


def _host_fill(cause: str) -> str:
    if cause.startswith(_BLOCKED_CAUSES):
        return _BLOCKED
    return _RUNNING if category_of(cause) == "cpu" else COLOURS[category_of(cause)]


def _fitting(width: float, *labels: str) -> str:
    return next((label for label in labels if (len(label) + 2) * _PERCENT_A_LETTER < width), "")
