"""Lays out the charts that are one row of boxes."""

import math
from collections.abc import Iterable, Iterator

from msgspec import Struct

from tracelyzer import _text
from tracelyzer._knowledge.causes import CATEGORIES
from tracelyzer._report.palette import COLOURS, LAUNCHING, THREAD_FILLS, category_fill
from tracelyzer._result import Collective, LaunchThread, ThreadLoad, WaitMatrix, WaitRow

_CHAR_WIDTH_PERCENT = 0.68


class Box(Struct, frozen=True):
    x: float
    width: float
    fill: str
    title: str
    label: str = ""
    opacity: float = 1


def share_bar(totals: dict[str, int], waited: dict[str, int] | None = None) -> list[Box]:
    """Return a bar of the categories. The part of each spent waiting for a rank is striped."""
    parts = list(category_parts(totals, waited))
    return side_by_side(parts, sum(ns for _, ns, _ in parts))


def time_bar(totals: dict[str, int], longest: int) -> list[Box]:
    """Return a bar of the categories, labelled with times. `longest` fills the whole width."""
    boxes, x = [], 0.0
    for category, ns in totals.items():
        width, title = 100 * ns / max(longest, 1), f"{CATEGORIES[category]} {_text.duration(ns)}"
        if width:
            label = title * (width > 1.3 * _CHAR_WIDTH_PERCENT * len(title))
            boxes.append(Box(round(x, 3), round(width, 3), COLOURS[category], title, label))
        x += width
    return boxes


def category_parts(
    totals: dict[str, int], waited: dict[str, int] | None = None
) -> Iterator[tuple[str, int, str]]:
    """Yield the name, time and fill of each category's own part, and of its waiting part."""
    for category, name in CATEGORIES.items():
        if category != "no_demand":
            waiting = waited[category] if waited else 0
            yield name, totals[category] - waiting, category_fill(category)
            yield f"{name}, waiting for another rank", waiting, category_fill(category, True)


def thread_times(thread: LaunchThread) -> list[int | None]:
    """Return the thread's times in the order of THREAD_FILLS."""
    return [thread.running_ns, thread.blocked_ns, thread.gil_ns, thread.off_core_ns]


def thread_bar(thread: LaunchThread) -> list[Box]:
    times = [ns or 0 for ns in thread_times(thread)]
    return side_by_side(zip(THREAD_FILLS, times, THREAD_FILLS.values(), strict=True), sum(times))


def core_bar(thread: ThreadLoad) -> list[Box]:
    running, waiting = (round(100 * one, 2) for one in (thread.running_share, thread.waiting_share))
    return [
        Box(0, running, LAUNCHING, f"Running {running:.0f}%"),
        Box(running, waiting, COLOURS["cpu"], f"Waiting for a core {waiting:.0f}%"),
    ]


def collective_bar(one: Collective, among: list[Collective]) -> list[Box]:
    parts = [
        ("Wait", one.wait_ns, category_fill("unknown", True)),
        ("Transfer", one.transfer_ns, COLOURS["interconnect"]),
        ("Unexplained", one.unexplained_ns, COLOURS["unknown"]),
    ]
    return side_by_side(
        parts, max(other.wait_ns + other.transfer_ns + other.unexplained_ns for other in among)
    )


def waiters(matrix: WaitMatrix) -> list[Box]:
    """Return the wait matrix's column headers. If there are many, only some have a label."""
    width, every = 100 / len(matrix.waiters), math.ceil(len(matrix.waiters) / 16)
    return [
        Box(
            round(n * width, 3),
            round(width, 3),
            "none",
            f"rank {first}" if first == last else f"ranks {first}-{last}",
            "" if n % every else str(first),
        )
        for n, (first, last) in enumerate(matrix.waiters)
    ]


def notable_rows(matrix: WaitMatrix) -> list[WaitRow]:
    whole = sum(sum(row.wait_ns) for row in matrix.rows)
    return [row for row in matrix.rows if 100 * sum(row.wait_ns) >= whole]


def longest_wait(matrix: WaitMatrix) -> int:
    return max(max(row.wait_ns) for row in matrix.rows)


def wait_cells(matrix: WaitMatrix, row: WaitRow) -> list[Box]:
    longest = longest_wait(matrix)
    return [
        Box(
            head.x,
            round(head.width * 0.94, 3),
            "currentColor",
            f"{_text.capitalise(head.title)} waited {_text.duration(ns)}",
            opacity=round(0.04 + 0.86 * ns / longest, 2),
        )
        for head, ns in zip(waiters(matrix), row.wait_ns, strict=True)
    ]


def label_that_fits(width: float, *labels: str) -> str:
    return next((label for label in labels if (len(label) + 2) * _CHAR_WIDTH_PERCENT < width), "")


def side_by_side(parts: Iterable[tuple[str, int, str]], whole: int) -> list[Box]:
    """Place parts side by side, each given as a name, a time and a fill."""
    parts = [part for part in parts if part[1]]
    boxes, x, total = [], 0.0, sum(ns for _, ns, _ in parts)
    for name, ns, fill in parts:
        width, share = 100 * ns / whole, _text.percent(ns, total)
        title = f"{name}: {_text.duration(ns)} ({share})"
        label = label_that_fits(width, f"{name} {share}", share)
        boxes.append(Box(round(x, 3), round(width, 3), fill, title, label))
        x += width
    return boxes
