"""Matches a job's collectives into instances: one row from each rank that took part.

Pairs are made by their end times on the aligned clock, so a missing record shifts nothing.
"""

from dataclasses import dataclass

import numpy as np

from tracelyzer._intervals import Ints
from tracelyzer._ranks.clocks import SAME_CLOCK_NS
from tracelyzer._ranks.jobs import Job
from tracelyzer._ranks.pairing import (
    Pairs,
    is_stated,
    median,
    nearest_pairs,
    share_needed,
    slack_ns,
)
from tracelyzer._ranks.workers import Kind, Series, candidate_groups

_FRUITLESS_ANCHORS = 4
_OVERLAP_SHARE = 0.6
_UNLINKED_SHARE = 0.1
"""A worker with more than this unmatched looks for partners of its own."""


@dataclass(frozen=True)
class Matches:
    """Rows are the workers' collective tables, one after another."""

    first_row: Ints
    """Where each worker's rows begin, and at last their total."""
    worker: Ints
    instance: Ints
    circles: list[tuple[Kind, list[int]]]
    """The workers that were seen to share each kind of collective."""


def match_collectives(job: Job) -> Matches:
    counts = [len(worker.lane.collectives) for worker in job.workers]
    first_row = np.append(0, np.cumsum(counts))
    worker = np.repeat(np.arange(len(counts)), counts)
    links = _Links(job, first_row)
    groups = candidate_groups(job.workers)
    circles = []
    for kind in sorted({kind for one in job.workers for kind in one.series}):
        partners = [
            pair
            for group in groups
            for pair in links.link_group(kind, [i for i in group if kind in job.workers[i].series])
        ]
        if partners:
            circle = components(len(counts), *np.array(partners).T)
            shared = np.flatnonzero(np.bincount(circle) > 1)
            circles += [(kind, np.flatnonzero(circle == one).tolist()) for one in shared]
    instance = components(len(worker), *np.concatenate(links.edges, axis=1))

    # A chain of pairs can bring in two rows of one worker. The later then stands alone.
    _, once = np.unique(instance * len(counts) + worker, return_index=True)
    separate = len(worker) + np.arange(len(worker))
    separate[once] = instance[once]
    return Matches(first_row, worker, np.unique(separate, return_inverse=True)[1], circles)


def components(count: int, first: Ints, second: Ints) -> Ints:
    """For each node, the lowest node that the edges connect it to."""
    label = np.arange(count)
    while (label[first] != label[second]).any():
        low, high = np.sort([label[first], label[second]], axis=0)
        np.minimum.at(label, high, low)
        while (label[label] != label).any():
            label = label[label]
    return label


class _Links:
    def __init__(self, job: Job, first_row: Ints) -> None:
        self._job = job
        self._first_row = first_row
        self._linked = np.zeros(first_row[-1], np.bool_)
        self._tried: set[tuple[Kind, int, int]] = set()
        self.edges = [np.zeros((2, 0), np.int64)]

    def link_group(self, kind: Kind, members: list[int]) -> list[tuple[int, int]]:
        """Pair anchors with every other member, and return the pairs that proved partners.

        Every group is tried, even where a smaller one explains the rows: ranks in lockstep also
        end together, and the rank that they all waited for must not be left out.
        """
        workers = self._job.workers
        partners: list[tuple[int, int]] = []
        fruitless = 0
        anchors = sorted(members, key=lambda index: workers[index].time_in_collectives)
        for turn, anchor in enumerate(anchors):
            rows = self._first_row[anchor] + workers[anchor].series[kind].rows
            # The second anchor stands in wherever the first lacks a record.
            if turn < 2 or (~self._linked[rows]).mean() > _UNLINKED_SHARE:
                found = [(anchor, other) for other in members if self._link(kind, anchor, other)]
                partners += found
                fruitless = 0 if found else fruitless + 1
                if fruitless > _FRUITLESS_ANCHORS:
                    break
        return partners

    def _link(self, kind: Kind, one: int, other: int) -> bool:
        key = kind, min(one, other), max(one, other)
        if one == other or key in self._tried:
            return False
        self._tried.add(key)
        workers, clocks = self._job.workers, self._job.clocks
        a = workers[one].series[kind].shared_with(workers[other].origin.rank)
        b = workers[other].series[kind].shared_with(workers[one].origin.rank)
        if not len(a) or not len(b):
            return False
        a_end, b_end = clocks[one].shift.apply(a.end), clocks[other].shift.apply(b.end)
        first, second = _same_instances(kind, a, b, _centred_pairs(kind, a, b, a_end, b_end))
        edges = np.array(
            [self._first_row[one] + a.rows[first], self._first_row[other] + b.rows[second]]
        )
        self._linked[edges] = True
        self.edges.append(edges)
        return len(first) > 0


def _centred_pairs(kind: Kind, a: Series, b: Series, a_end: Ints, b_end: Ints) -> Pairs:
    """Allow for a small offset that the clocks were not corrected for."""
    pairs = nearest_pairs(kind, a, b, a_end, b_end)
    if pairs.share == 1 or len(pairs.first) < 3:
        return pairs
    offset = median(pairs.residual)
    if abs(offset) > max(SAME_CLOCK_NS, median(pairs.shortest)):
        return pairs
    return max(pairs, nearest_pairs(kind, a, b, a_end, b_end + offset), key=lambda one: one.share)


def _same_instances(kind: Kind, a: Series, b: Series, pairs: Pairs) -> tuple[Ints, Ints]:
    stated = is_stated(a, b)
    # A host's broadcast serves each receiver as it comes, so they only overlap.
    serves_in_turn = kind.directed and kind.on_host
    overlap = serves_in_turn and pairs.overlapping.sum() >= _OVERLAP_SHARE * min(len(a), len(b))
    if not stated and not overlap and pairs.share < share_needed(kind):
        return pairs.first[:0], pairs.second[:0]
    if kind.directed and len(a) == len(b) and (a.direction * b.direction <= 0).all():
        # A buffered send can end long before its receive begins, so only order can pair them.
        in_order = (pairs.first == pairs.second)[pairs.together]
        if 2 * in_order.sum() >= len(in_order) and (stated or in_order.all()):
            return np.arange(len(a)), np.arange(len(b))
    same = pairs.overlapping
    if not stated and not serves_in_turn:
        same = same & (np.abs(pairs.residual) <= pairs.shortest + slack_ns(kind))
    return pairs.first[same], pairs.second[same]
