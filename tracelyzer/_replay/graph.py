"""The earliest time of each point in a graph of chains and links, for many sets of lengths at once.

A point follows the one before it in its chain, and the source of each link that ends at it. Only a
source that comes after a target needs solving: every other point is a fixed sum away from one. A
thousand launches into one stream thus become one edge, and nothing is approximated.
"""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

import numpy as np

from tracelyzer._intervals import Bools, Floats, Ints, distinct

_WEIGHTS_AT_ONCE = 1 << 22


class Graph:
    def __init__(self, opens: Bools, seen: Ints, source: Ints, target: Ints, watched: Ints) -> None:
        """`opens` marks each chain's first point, which is at time 0 or later.

        `seen` is when each point was observed. It only decides where to cut a cycle.
        """
        self._points = len(opens)
        is_target = opens.copy()
        is_target[target] = True
        sources = np.flatnonzero(np.bincount(np.append(source, watched), minlength=len(opens)))
        nodes = sources[np.diff(np.cumsum(is_target)[sources], prepend=0) > 0]
        count = len(nodes)  # and the number of the origin
        opening = np.maximum.accumulate(np.where(opens, np.arange(len(opens)), 0))
        is_first = np.diff(opening[nodes], prepend=-1) > 0
        previous = np.where(is_first, count, np.arange(count) - 1)
        self._chained = np.where(is_first, opening[nodes], np.roll(nodes, 1)), nodes

        into = np.searchsorted(nodes, target)
        links = np.flatnonzero(np.append(opening[nodes], -1)[into] == opening[target])
        into, out_of = into[links], np.searchsorted(nodes, source[links], side="right") - 1
        self._links = links
        self._linked = nodes[out_of], source[links], target[links], nodes[into]

        tail, head = np.append(previous, out_of), np.append(np.arange(count), into)
        tail, head = np.divmod(distinct(tail * count + head), count)
        level = _levels(tail, head, previous, seen[nodes])
        place = np.argsort(np.argsort(level, kind="stable"))  # the origin comes first
        tail, head = place[np.append(previous, out_of)], place[np.append(np.arange(count), into)]
        level = np.sort(level)
        order = np.lexsort((tail, head))
        self._order = order[level[tail[order]] < level[head[order]]]
        tail, head = tail[self._order], head[self._order]
        self._parallel = np.flatnonzero(np.diff(head * (count + 1) + tail, prepend=-1))
        self._tail = tail[self._parallel]
        self._first_edge = np.searchsorted(head[self._parallel], np.arange(count + 2))
        self._level_starts = np.searchsorted(level, np.arange(1, level[-1] + 2)).tolist()
        held_by = np.searchsorted(nodes, watched, side="right") - 1
        self._watched = place[held_by], nodes[held_by], watched

    def times(self, cases: Iterable[Floats]) -> Iterator[Floats]:
        """For each case, the watched points' times.

        A case is each point's distance from the one before, and then each link's length. A link
        whose length is NaN does not hold.
        """
        weighed = map(self._weigh, cases)
        while batch := list(islice(weighed, max(_WEIGHTS_AT_ONCE // len(self._tail), 1))):
            weights, offsets = (np.stack(part, axis=1) for part in zip(*batch, strict=True))
            times = np.zeros((self._level_starts[-1], len(batch)))
            for low, high in pairwise(self._level_starts):
                firsts = self._first_edge[low : high + 1]
                edges = slice(firsts[0], firsts[-1])
                reached = times[self._tail[edges]] + weights[edges]
                times[low:high] = np.fmax.reduceat(reached, firsts[:-1] - firsts[0])
            yield from (times[self._watched[0]] + offsets).T

    def _weigh(self, lengths: Floats) -> tuple[Floats, Floats]:
        along = np.cumsum(lengths[: self._points])
        left, source, target, reached = (along[points] for points in self._linked)
        linked = source - left + lengths[self._points :][self._links] + reached - target
        weights = np.append(along[self._chained[1]] - along[self._chained[0]], linked)
        merged = np.fmax.reduceat(weights[self._order], self._parallel)
        return merged, along[self._watched[2]] - along[self._watched[1]]


def _levels(tail: Ints, head: Ints, previous: Ints, seen: Ints) -> Ints:
    """Each node's depth below the origin, which is the last node. Edges come sorted by tail.

    Collectives that were matched wrongly can form a cycle. The earliest node left then goes first.
    """
    count = len(seen)
    first = np.searchsorted(tail, np.arange(count + 2)).tolist()
    heads, before = head.tolist(), previous.tolist()
    waiting = np.bincount(head, minlength=count + 1).tolist()
    level, ready = [0] * (count + 1), [count]
    for earliest in [count, *np.argsort(seen, kind="stable").tolist()]:
        while ready or waiting[earliest] > 0:
            if not ready:
                node = earliest
                while waiting[before[node]] > 0:
                    node = before[node]
                waiting[node] = 0
                ready.append(node)
            node = ready.pop()
            for after in heads[first[node] : first[node + 1]]:
                if waiting[after] > 0:
                    level[after] = max(level[after], level[node] + 1)
                    waiting[after] -= 1
                    if not waiting[after]:
                        ready.append(after)
    return np.array(level)
