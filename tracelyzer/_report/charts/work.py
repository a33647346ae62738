"""Lays out the pictures of useful work, of a training step and of GPU memory."""

import math

from msgspec import Struct

from tracelyzer import _text
from tracelyzer._knowledge.kernel_names import family_label
from tracelyzer._report import work as words
from tracelyzer._report.charts.bars import Box, label_that_fits, side_by_side
from tracelyzer._report.palette import BLOCKED, COLOURS, family_fill
from tracelyzer._result.work import (
    Breakdown,
    GroupCommunication,
    Layers,
    Memory,
    Training,
    Work,
)

WIDTH, HEIGHT = 1000, 280
MEMORY_HEIGHT = 130
_MAX_DOTS = 60
_MIN_DOT_SHARE, _MIN_DRAWN_SHARE = 0.001, 0.05
_LABELLED_DOTS = 6
_LABEL_ROOM = 150, 13
_KIND_FILLS = {"collective": COLOURS["interconnect"], "copy": COLOURS["memory"], "gap": BLOCKED}
_PART_FILLS = {
    "input": COLOURS["memory"],
    "forward": family_fill("experts"),
    "backward": family_fill("matmul"),
    "optimizer": family_fill("norm"),
    "communication": COLOURS["interconnect"],
}


def family_bar(work: Breakdown) -> list[Box]:
    parts = [
        (_text.capitalise(family_label(one.family)), one.total_ns, family_fill(one.family))
        for one in work.families
    ]
    return side_by_side(parts, work.total_ns)


def step_bar(layers: Layers) -> list[Box]:
    """Return a step as the part that grows with the layers, and the part that is fixed."""
    parts = [
        ("Work in the layers", layers.count * layers.layer_work_ns, COLOURS["work"]),
        (
            "Collectives and gaps in them",
            layers.count * (layers.layer_ns - layers.layer_work_ns),
            COLOURS["overhead"],
        ),
        ("Outside the layers", layers.outside_layers_ns, COLOURS["no_demand"]),
    ]
    return side_by_side(parts, sum(ns for _, ns, _ in parts))


def part_fill(kind: str, family: str | None) -> str:
    return _KIND_FILLS.get(kind) or family_fill(family)


def layer_bar(layers: Layers) -> list[Box]:
    """Return a layer's parts at their times. Those of other streams may overlap."""
    whole = max((one.start_ns + one.duration_ns for one in layers.sequence), default=0) or 1
    boxes, reached = [], 0
    for one in layers.sequence:
        x, width = (round(100 * ns / whole, 3) for ns in (one.start_ns, one.duration_ns))
        name = one.name or "gap"
        label = label_that_fits(width, name, one.family or one.kind) * (one.start_ns >= reached)
        title = f"{name}: {_text.duration(one.duration_ns)}"
        boxes.append(Box(x, width, part_fill(one.kind, one.family), title, label))
        reached = max(reached, one.start_ns + one.duration_ns)
    return boxes


def training_bars(step: Training) -> dict[str, list[Box]]:
    """Return a bar for the GPU and one for the host, on one scale."""
    parts = [
        (_text.capitalise(name), getattr(step, name), fill) for name, fill in _PART_FILLS.items()
    ]
    rows = {
        "On the GPU": [(name, part.gpu_ns, fill) for name, part, fill in parts],
        "On the host": [
            *((name, part.host_ns, fill) for name, part, fill in parts),
            ("Waiting for the GPU", step.host_waiting_ns, COLOURS["no_demand"]),
        ],
    }
    longest = max(sum(ns for _, ns, _ in row) for row in rows.values())
    return {name: side_by_side(row, longest) for name, row in rows.items()}


def group_bar(one: GroupCommunication, among: list[GroupCommunication]) -> list[Box]:
    parts = [
        ("Exposed", one.exposed_ns, COLOURS["interconnect"]),
        ("Hidden", one.hidden_ns, COLOURS["no_demand"]),
    ]
    return side_by_side(parts, max(other.exposed_ns + other.hidden_ns for other in among))


class Dot(Struct, frozen=True):
    x: float
    y: float
    radius: float
    fill: str
    title: str
    label: str


class Roofline(Struct, frozen=True):
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    roofs: list[tuple[list[tuple[float, float]], str]]
    """The corners of the line for each precision, with its label."""
    dots: list[Dot]


class _Axis(Struct, frozen=True):
    """A logarithmic axis between two powers of ten."""

    low: int
    high: int
    start: float
    end: float

    @classmethod
    def around(cls, values: list[float], start: float, end: float) -> "_Axis":
        low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(1.2 * max(values)))
        return cls(low, high, start, end)

    def place(self, value: float) -> float:
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        values = (10.0**power for power in range(self.low, self.high + 1))
        return [(self.place(value), f"{value:,g}") for value in values]


def roofline(breakdown: Breakdown, work: Work) -> Roofline | None:
    """Return the costliest operators that have a rate, under the roofs of their GPU."""
    points = [
        (one, one.flops / one.bytes, one.tflops)
        for one in breakdown.operators
        if one.flops
        and one.bytes
        and one.tflops
        and min(one.flops, one.bytes, one.tflops) > 0
        and one.total_ns >= _MIN_DOT_SHARE * breakdown.total_ns
    ][:_MAX_DOTS]
    if not points or breakdown.modelled_share < _MIN_DRAWN_SHARE:
        return None
    slope = max(work.peak_gb_per_s or 0, 0) / 1000
    used = {one.precision for one, *_ in points} & work.peak_tflops.keys() or work.peak_tflops
    peaks = {
        name: peak for name, peak in work.peak_tflops.items() if slope and peak > 0 and name in used
    }
    ridges = [peak / slope for peak in peaks.values()]
    across = _Axis.around([*ridges, *(x for _, x, _ in points)], 0, WIDTH)
    up = _Axis.around([*peaks.values(), *(y for *_, y in points)], HEIGHT, 0)
    roofs = []
    for name, peak in peaks.items():
        left = max(10.0**across.low, 10.0**up.low / slope)
        corners = [(left, left * slope), (peak / slope, peak), (10.0**across.high, peak)]
        label = f"{words.precision(name)}: {peak:,g} TFLOPS"
        roofs.append(([(across.place(x), up.place(y)) for x, y in corners], label))
    dots: list[Dot] = []
    for one, intensity, tflops in points:
        x, y = across.place(intensity), up.place(tflops)
        has_room = not any(
            other.label and abs(other.x - x) < _LABEL_ROOM[0] and abs(other.y - y) < _LABEL_ROOM[1]
            for other in dots
        )
        label = _text.shorten(one.name, 30) * (has_room and len(dots) < _LABELLED_DOTS)
        radius = round(3 + 14 * math.sqrt(max(one.total_ns, 0) / max(breakdown.total_ns, 1)), 1)
        title = f"{one.name} {words.shapes(one)}: {words.rate(one)}"
        dots.append(Dot(x, y, radius, family_fill(one.family), title, label))
    return Roofline(across.ticks(), up.ticks(), roofs, dots)


def memory_curve(memory: Memory) -> tuple[list[tuple[float, float]], float]:
    """Return the corners of the area under the curve, and the x of the peak."""
    levels, top = memory.curve_bytes, max(memory.peak_bytes, 1)
    corners = [
        (
            round(WIDTH * (number + edge) / len(levels), 1),
            round(MEMORY_HEIGHT * (1 - max(level, 0) / top), 1),
        )
        for number, level in enumerate(levels)
        for edge in (0, 1)
    ]
    peak = WIDTH * (memory.peak_ns - memory.start_ns) / max(memory.end_ns - memory.start_ns, 1)
    return [(0, MEMORY_HEIGHT), *corners, (WIDTH, MEMORY_HEIGHT)], round(peak, 1)
