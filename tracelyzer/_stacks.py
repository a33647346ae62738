"""Spans that nest, or nearly do: which is innermost, and which is around which."""

import numpy as np

from tracelyzer._arrays import NONE, Ints, counts_before, distinct, run_ends, sorting

_MANY = 2000
_INDEX_BITS = 40
"""For the sum of the indices of the spans that are open at once. Their count lies above it."""


def outermost_first(start: Ints, end: Ints) -> Ints | None:
    """The order by start, and then the longest first. None if they are in it."""
    steps = start[1:] - start[:-1]
    if not (steps < 0).any():
        ties = (steps == 0).nonzero()[0]
        if (end[ties] >= end[ties + 1]).all():
            return None
    return sorting(start, -end)


def enclosing(start: Ints, end: Ints) -> Ints:
    """For intervals in order, the latest earlier one that is still open at each start, or NONE."""
    around, outlives = np.arange(len(start)) - 1, _previous_greater(end)
    closed = np.arange(1, len(start))
    while len(closed := closed[(around[closed] != NONE) & (end[around[closed]] <= start[closed])]):
        around[closed] = outlives[around[closed]]
    return around


def nested_ends(start: Ints, end: Ints) -> Ints:
    """For spans in order: each made to end with the one around it at the latest."""
    end = end.copy()
    while True:
        around = enclosing(start, end)
        if not len(crossing := ((around != NONE) & (end > end[around])).nonzero()[0]):
            return end
        end[crossing] = end[around[crossing]]


def innermost(start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """For spans in order, and not empty: each edge's time, and the latest span then open.

    Most spans leave the stack as they found it, so their end restores what came before their start.
    """
    count = len(start)
    if not _MANY <= count < 1 << _INDEX_BITS // 2:
        times = distinct(start, end)
        return times, _latest_open(start, end, times)
    times = np.concatenate((end, start))
    order = times.argsort(kind="stable")
    times, opens = times[order], order >= count
    began, ended = opens.nonzero()[0], (~opens).nonzero()[0]
    closing = order[ended]
    # As many spans, whose indices have the same sum, are the same: those that left were earlier.
    weights = np.arange(count) + (1 << _INDEX_BITS)
    stack = np.concatenate((-weights, weights))[order].cumsum()  # it ends in 0, as it began
    before = began[closing] - 1
    crossing = (stack[ended] != stack[before]).nonzero()[0]

    owner = order - count
    odd = ended[crossing]
    if len(odd):  # only the spans that are open at such an end can own it
        passed = counts_before(odd, np.arange(2 * count))
        left = np.empty(count, np.int64)
        left[closing] = ended
        seen = (passed[began] < passed[left]).nonzero()[0]
        owner[odd] = np.append(seen, NONE)[_latest_open(began[seen], left[seen], odd)]
    # Any other end takes the owner of the edge before it at the same depth.
    depth = stack >> _INDEX_BITS
    settled = opens | (depth == 0)
    settled[odd], owner[depth == 0] = True, NONE
    by_depth = depth.astype(np.min_scalar_type(depth.max())).argsort(kind="stable")
    firsts = settled[by_depth].nonzero()[0]
    owner[by_depth] = owner[by_depth[firsts]].repeat(np.diff(firsts, append=len(times)))
    lasts = run_ends(times)
    return times[lasts], owner[lasts]


def _latest_open(start: Ints, end: Ints, times: Ints) -> Ints:
    owner = start.searchsorted(times, "right") - 1
    if not len(start):
        return owner
    outlives = _previous_greater(end)
    closed = np.flatnonzero((owner != NONE) & (end[owner] <= times))
    while len(closed):
        owner[closed] = further = outlives[owner[closed]]
        closed = closed[(further != NONE) & (end[further] <= times[closed])]
    return owner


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
