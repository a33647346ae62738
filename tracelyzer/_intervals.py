"""Arithmetic on half-open time intervals, as whole columns of int64 nanoseconds."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]

NONE = -1
"""The value of a track where it says nothing, and the index of nothing."""

_DAWN = -(2**62)


def union(start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Merge intervals into sorted, disjoint ones."""
    if not len(start):
        return start, end
    if (start[1:] < start[:-1]).any():
        order = np.argsort(start, kind="stable")
        start, end = start[order], end[order]
    reach = np.maximum.accumulate(end)
    opens = np.append(True, start[1:] > reach[:-1])
    return start[opens], reach[np.append(opens[1:], True)]


def union_length(start: Ints, end: Ints) -> int:
    """The time during which at least one of the intervals is open."""
    start, end = union(start, end)
    return int((end - start).sum())


def enclosing(start: Ints, end: Ints) -> Ints:
    """For intervals in order, the latest earlier one that is still open at each start, or NONE."""
    around, outlives = np.arange(len(start)) - 1, _previous_greater(end)
    closed = np.arange(1, len(start))
    while len(closed := closed[(around[closed] != NONE) & (end[around[closed]] <= start[closed])]):
        around[closed] = outlives[around[closed]]
    return around


def covered_before(start: Ints, end: Ints, times: Ints) -> Ints:
    """How much of some sorted, disjoint intervals lies before each of the times."""
    if not len(start):
        return np.zeros(len(times), np.int64)
    begun = np.searchsorted(start, times, side="right")
    total = np.append(0, np.cumsum(end - start))
    unfinished = np.maximum(end[np.maximum(begun - 1, 0)] - times, 0)
    return np.where(begun > 0, total[begun] - unfinished, 0)


@dataclass(frozen=True)
class Pieces:
    """Parts of intervals. `source` is the index of the interval that each part was cut from."""

    start: Ints
    end: Ints
    value: Ints
    source: Ints


@dataclass(frozen=True)
class Track:
    """One value at every instant: `values[i]` holds from `times[i]` until the next time."""

    times: Ints
    values: Ints

    @classmethod
    def constant(cls, value: int) -> Self:
        return cls(np.array([_DAWN]), np.array([value]))

    @classmethod
    def of(cls, start: Ints, end: Ints, value: Ints | int) -> Self:
        """Where intervals overlap, the one that began last wins: in a stack, the innermost."""
        if not len(start):
            return cls.constant(NONE)
        if isinstance(value, int):
            start, end = union(start[end > start], end[end > start])
            times = np.append(_DAWN, np.stack([start, end], axis=1))
            return cls(times, np.append(NONE, np.tile([value, NONE], len(start))))
        if (end[:-1] <= start[1:]).all() and (start < end).all():  # in order and apart
            if (end[:-1] == start[1:]).all():
                times = np.concatenate([[_DAWN], start, end[-1:]])
                return cls.compact(times, np.concatenate([[NONE], value, [NONE]]))
            times, values = np.full((2, 2 * len(start) + 1), [[_DAWN], [NONE]])
            times[1::2], times[2::2], values[1::2] = start, end, value
            lasts = np.append(times[:-1] < times[1:], True)
            return cls.compact(times[lasts], values[lasts])
        order = _outermost_first(start, end)
        values = value[order]
        start, end = start[order], end[order]
        times, (begun, _) = _merged(start, end)
        owner = begun - 1
        outlives = _previous_greater(end)
        closed = np.flatnonzero(end[owner] <= times)
        while len(closed):
            owner[closed] = outlives[owner[closed]]
            closed = closed[(owner[closed] != NONE) & (end[owner[closed]] <= times[closed])]
        shown = np.where(owner == NONE, NONE, values[owner])
        return cls.compact(np.append(_DAWN, times), np.append(NONE, shown))

    @classmethod
    def in_turn(cls, tracks: list[Self]) -> Self:
        """Of tracks that each begin to speak only once the one before has fallen silent."""
        if len(tracks) == 1:
            return tracks[0]
        times = np.concatenate([[_DAWN], *(one.times[1:] for one in tracks)])
        values = np.concatenate([[NONE], *(one.values[1:] for one in tracks)])
        lasts = np.append(times[:-1] < times[1:], True)
        return cls.compact(times[lasts], values[lasts])

    @classmethod
    def compact(cls, times: Ints, values: Ints) -> Self:
        changes = np.append(True, values[1:] != values[:-1])
        if changes.all():
            return cls(times, values)
        kept = np.flatnonzero(changes)  # faster than a mask, for two columns
        return cls(times[kept], values[kept])

    @property
    def _is_silent(self) -> bool:
        return len(self.times) == 1 and self.values[0] == NONE

    def at(self, times: Ints) -> Ints:
        return self.values[np.searchsorted(self.times, times, side="right") - 1]

    def over(self, *beneath: "Track") -> "Track":
        """Fill the silent parts of this track from the others, in order."""
        layers = [one for one in (self, *beneath) if not one._is_silent] or [self]
        while len(layers) > 1:  # the smallest neighbours first, so that large ones merge seldom
            sizes = [len(a.times) + len(b.times) for a, b in pairwise(layers)]
            first = sizes.index(min(sizes))
            layers[first : first + 2] = [layers[first]._over(layers[first + 1])]
        return self.compact(layers[0].times, layers[0].values)

    def _over(self, other: "Track") -> "Track":
        times, above, below = self.times, self.values, other.values
        if len(other.times) > 1:
            times, (ours, theirs) = _merged(times, other.times)
            above, below = above[ours - 1], below[theirs - 1]
        return Track(times, np.where(above == NONE, below, above))

    def cut(self, start: Ints, end: Ints) -> Pieces:
        """Split each interval wherever the track changes."""
        first = np.searchsorted(self.times, start, side="right") - 1
        count = np.where(end > start, np.searchsorted(self.times, end) - first, 0)
        source = np.repeat(np.arange(len(start)), count)
        step = np.arange(len(source)) + np.repeat(first - (np.cumsum(count) - count), count)
        until = np.append(self.times[1:], -_DAWN)
        return Pieces(
            start=np.maximum(self.times[step], start[source]),
            end=np.minimum(until[step], end[source]),
            value=self.values[step],
            source=source,
        )

    def covered(self, start: Ints, end: Ints) -> Ints:
        """How much of each interval the track is not silent in."""
        speaks = self.values != NONE
        low, high = self.times[speaks], np.append(self.times[1:], -_DAWN - 1)[speaks]
        return covered_before(low, high, end) - covered_before(low, high, start)

    def between(self, start: int, end: int) -> Pieces:
        first, last = self.times.searchsorted(start, "right"), self.times.searchsorted(end)
        inner = self.times[first:last]
        count = (len(inner) + 1) * (end > start)
        return Pieces(
            np.append(start, inner)[:count],
            np.append(inner, end)[:count],
            self.values[first - 1 : first - 1 + count].copy(),
            np.zeros(count, np.int64),
        )

    def within(self, start: Ints, end: Ints) -> "Track":
        """This track inside the intervals, and silent elsewhere."""
        pieces = self.cut(start, end)
        return self.of(pieces.start, pieces.end, pieces.value)


def distinct(*columns: Ints) -> Ints:
    """Their values, sorted and without repeats."""
    # A stable sort merges sorted runs, and is several times faster here than np.unique.
    merged: Ints = np.sort(np.concatenate(columns), kind="stable")
    return np.compress(np.append(True, merged[1:] != merged[:-1]), merged)


def _outermost_first(start: Ints, end: Ints) -> Ints:
    """By start, and then the longest first. Spans are mostly in order, and seldom tie."""
    order = np.argsort(start, kind="stable")
    ties = np.flatnonzero(np.diff(start[order]) == 0)
    if len(ties):
        tied = distinct(ties, ties + 1)
        rows = order[tied]
        order[tied] = rows[np.lexsort((-end[rows], start[rows]))]
    return order


def _merged(first: Ints, second: Ints) -> tuple[Ints, tuple[Ints, Ints]]:
    """All the times in order, and how many of the first and of the second are not after each."""
    times = np.concatenate([first, second])
    order = np.argsort(times, kind="stable")
    times = times[order]
    lasts = np.flatnonzero(np.append(times[1:] != times[:-1], True))
    of_first = np.cumsum(order < len(first), dtype=np.int64)[lasts]
    return times[lasts], (of_first, lasts + 1 - of_first)


def _previous_greater(values: Ints) -> Ints:
    """For each value, the index of the nearest greater one before it, by pointer jumping."""
    pointer = np.arange(len(values)) - 1
    pointer[values == np.maximum.accumulate(values)] = NONE
    moving = np.flatnonzero((pointer != NONE) & (np.roll(values, 1) <= values))
    own = values[moving]
    while len(moving):  # each has a greater one before it, and so never reaches NONE
        pointer[moving] = further = pointer[pointer[moving]]
        go_on = np.flatnonzero(values[further] <= own)
        moving, own = moving[go_on], own[go_on]
    return pointer
