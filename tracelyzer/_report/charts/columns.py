"""Lays out the charts of stacked columns: ranks, steps over time, and histograms."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import TypeVar

from msgspec import Struct

from tracelyzer import _text
from tracelyzer._knowledge.causes import CATEGORIES, category_of
from tracelyzer._report.charts.bars import category_parts
from tracelyzer._report.palette import COLOURS, LAUNCHING
from tracelyzer._result import Gpu, HostCourse, Job, Result, SizeBin, Step

HEIGHT = 140
_MAX_COLUMNS = 256
_MAX_LABELS = 16
_MAX_MARKED_COLUMNS = 48
_MAX_PITCH_PERCENT = 9
_T = TypeVar("_T")


class Stack(Struct, frozen=True):
    """The content of one column, before it is placed."""

    parts: list[tuple[float, str]]
    """These are values and fills, from the bottom up."""
    title: str
    below: str
    above: str = ""
    link: str = ""

    @property
    def total(self) -> float:
        return sum(value for value, _ in self.parts)


class Column(Struct, frozen=True):
    x: float
    width: float
    blocks: list[tuple[float, float, str]]
    """These are the top, height and fill of each block."""
    top: float
    title: str
    below: str
    above: str
    link: str


class Chart(Struct, frozen=True):
    columns: list[Column]
    grid: list[tuple[float, str]]
    items_per_column: int = 1
    cut: bool = False


def round_step(rough: float) -> int:
    """Round an axis step up to the next of 1, 2, 5, 10, 20 and so on."""
    power: int = 10 ** math.floor(math.log10(max(rough, 1)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)


def ranks(result: Result) -> Chart:
    groups = _group_for_columns(result.gpus)
    stacks = [_rank_stack(group, set(result.verdict.culprit_ranks)) for group in groups]
    grid = [(_y_position(share, 1), _text.percent(share)) for share in (0, 0.5, 1)]
    return Chart(_place_columns(stacks, 1), grid, len(groups[0]))


def _rank_stack(gpus: Sequence[Gpu], culprits: set[int]) -> Stack:
    """Return a group's mean, or that of its culprits if it has any, as a mean would hide them."""
    late = [gpu for gpu in gpus if gpu.rank in culprits]
    totals = {name: sum(gpu.totals_ns[name] for gpu in late or gpus) for name in CATEGORIES}
    waited = {name: sum(gpu.waited_ns[name] for gpu in late or gpus) for name in CATEGORIES}
    whole = max(sum(totals.values()) - totals["no_demand"], 1)
    who = _text.capitalise(_text.ranks(gpu.rank for gpu in late or gpus))
    return Stack(
        [(ns / whole, fill) for _, ns, fill in category_parts(totals, waited)],
        f"{who}: {_text.percent(totals['work'], whole)} useful work",
        str(gpus[0].rank),
        "▼" * bool(late),
    )


def steps(result: Result, job: Job) -> Chart | None:
    """Chart each step's mean over the ranks. Of many steps, a column shows the slowest of a few."""
    by_step, wanted = defaultdict(list), set(job.ranks)
    for step in result.steps:
        if step.rank in wanted:
            by_step[step.step].append(step)
    if len(by_step) < 2:
        return None
    groups = _group_for_columns([by_step[number] for number in sorted(by_step)])
    slowest = [
        max(group, key=lambda step: sum(one.duration_ns for one in step) / len(step))
        for group in groups
    ]
    stacks = [_step_stack(job, step, len(groups) <= _MAX_MARKED_COLUMNS) for step in slowest]
    totals = sorted(stack.total for stack in stacks)
    # One compilation would flatten all the other steps.
    top = min(totals[-1], 6 * totals[len(totals) * 3 // 4])
    return Chart(_place_columns(stacks, top), _time_grid(top), len(groups[0]), top < totals[-1])


def _step_stack(job: Job, of_ranks: list[Step], marked: bool) -> Stack:
    totals: Counter[str] = Counter()
    for step in of_ranks:
        for cause, ns in step.ledger_ns.items():
            totals[category_of(cause)] += ns
    first, mean = of_ranks[0], totals.total() / len(of_ranks)
    facts = [
        f"Step {first.step}",
        first.phase * (first.phase != "unknown"),
        "warm-up" * first.warm_up,
        f"batch {first.batch_size:,}" if first.batch_size else "",
    ]
    mark = "W" if first.warm_up else {"prefill": "P", "mixed": "M"}.get(first.phase, "")
    return Stack(
        [(totals[name] / len(of_ranks), COLOURS[name]) for name in CATEGORIES],
        f"{', '.join(filter(None, facts))}: {_text.duration(mean)}",
        str(first.step),
        mark * marked,
        f"#step={job.job},{first.step}",
    )


def sizes(of_ranks: list[list[SizeBin]], noun: str, fill: str) -> Chart | None:
    """Chart the total time in each size bin over all ranks, with the count above each column."""
    stacks = []
    for bins in zip(*of_ranks, strict=True):
        count, ns = sum(one.count for one in bins), sum(one.total_ns for one in bins)
        low, high = _text.duration(bins[0].from_ns), bins[0].below_ns
        size = f"{low} to {_text.duration(high)}" if high else f"{low} or more"
        title = f"{_text.count(count, noun)} of {size}: {_text.duration(ns)}"
        below = f"<{_text.duration(high)}" if high else "more"
        stacks.append(Stack([(ns, fill)], title, below.replace(" ", ""), _short_count(count)))
    top = max((stack.total for stack in stacks), default=0)
    return Chart(_place_columns(stacks, top), _time_grid(top)) if top else None


def cores(course: HostCourse) -> Chart:
    stacks = [
        Stack(
            [(given, LAUNCHING), (waited, COLOURS["cpu"])],
            f"{given + waited:.1f} cores wanted, {given:.1f} given",
            _text.duration(course.duration_ns * number / len(course.given)),
        )
        for number, (given, waited) in enumerate(zip(course.given, course.waited_for, strict=True))
    ]
    top = max(math.ceil(max(stack.total for stack in stacks) - 0.1), 1) + 0.1
    grid = [
        (_y_position(count, top), str(count))
        for count in range(0, int(top) + 1, round_step(top / 4))
    ]
    return Chart(_place_columns(stacks, top), grid)


def gpu_use(course: HostCourse) -> Chart:
    stacks = [
        Stack(
            [(used, COLOURS["work"])],
            _text.percent(used),
            _text.duration(course.duration_ns * number / len(course.gpu_use)),
        )
        for number, used in enumerate(course.gpu_use)
    ]
    return Chart(
        _place_columns(stacks, 1),
        [(_y_position(one, 1), _text.percent(one)) for one in (0, 0.5, 1)],
    )


def _short_count(count: int) -> str:
    if count < 10_000:
        return f"{count:,}" if count else ""
    return f"{count / 1e3:.0f}k" if count < 999_500 else f"{count / 1e6:.1f}M"


def _group_for_columns(items: list[_T]) -> list[list[_T]]:
    size = math.ceil(len(items) / _MAX_COLUMNS)
    return [items[first : first + size] for first in range(0, len(items), size)]


def _y_position(value: float, top: float) -> float:
    return round(HEIGHT * (1 - min(value / (top or 1), 1)), 1)


def _time_grid(top: float) -> list[tuple[float, str]]:
    times = range(0, int(top) + 1, round_step(top / 4))
    return [(_y_position(ns, top), _text.duration(ns)) for ns in times]


def _place_columns(stacks: list[Stack], top: float) -> list[Column]:
    """Position the stacks. One that is higher than `top` is scaled down to it, and marked."""
    pitch = min(100 / len(stacks), _MAX_PITCH_PERCENT)
    width = pitch * (0.8 if len(stacks) <= 100 else 1)
    every = math.ceil(len(stacks) / _MAX_LABELS)
    columns = []
    for number, stack in enumerate(stacks):
        scale = max(top, stack.total)
        edges = [
            _y_position(at, scale) for at in accumulate((v for v, _ in stack.parts), initial=0.0)
        ]
        blocks = [
            (high, round(low - high, 1), fill)
            for low, high, (_, fill) in zip(edges, edges[1:], stack.parts, strict=False)
            if low > high
        ]
        x = number * pitch + (pitch - width) / 2
        below = "" if number % every else stack.below
        above = stack.above + "↑" * (stack.total > top * 1.001)
        columns.append(
            Column(
                round(x, 3),
                round(width, 3),
                blocks,
                edges[-1],
                stack.title,
                below,
                above,
                stack.link,
            )
        )
    return columns
