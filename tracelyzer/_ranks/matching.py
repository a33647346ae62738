"""Matches a job's collectives into instances: one row from each rank that took part.

Pairs are made by their end times on the aligned clock, so a missing record shifts nothing.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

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
    """The workers that were seen to share each kind of synchronising GPU collective."""
    is_pipeline: bool


def match_collectives(job: Job) -> Matches:
    counts = [len(worker.lane.collectives) for worker in job.workers]
    first_row = np.append(0, np.cumsum(counts))
    worker = np.repeat(np.arange(len(counts)), counts)
    links = _Links(job, first_row)
    groups = candidate_groups(job.workers)
    circles, is_pipeline = [], False
    together: list[tuple[int, int]] = []
    kinds = {kind for one in job.workers for kind in one.series}
    for kind in sorted(kinds, key=lambda kind: (kind.directed, kind)):
        having = [[i for i in group if kind in job.workers[i].series] for group in groups]
        if kind.point_to_point:
            stage = _circles(len(counts), together)
            for stages in filter(None, (links.stages(kind, group, stage) for group in having)):
                links.link_stages(kind, stages)
                is_pipeline = True
        partners = [pair for group in having for pair in links.link_group(kind, group)]
        if not kind.directed and not kind.on_host:
            together += partners
            circle = _circles(len(counts), partners)
            shared = np.flatnonzero(np.bincount(circle) > 1)
            circles += [(kind, np.flatnonzero(circle == one).tolist()) for one in shared]
    instance = components(len(worker), *np.concatenate(links.edges, axis=1))

    # A chain of pairs can bring in two rows of one worker. The later then stands alone.
    _, once = np.unique(instance * len(counts) + worker, return_index=True)
    separate = len(worker) + np.arange(len(worker))
    separate[once] = instance[once]
    instance = np.unique(separate, return_inverse=True)[1]
    return Matches(first_row, worker, instance, circles, is_pipeline)


def _circles(count: int, pairs: list[tuple[int, int]]) -> Ints:
    return components(count, *np.array(pairs, np.int64).reshape(-1, 2).T)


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
        self._spoken_for = np.zeros(first_row[-1], np.bool_)
        self._tried: set[tuple[Kind, int, int]] = set()
        self.edges = [np.zeros((2, 0), np.int64)]

    def stages(self, kind: Kind, members: list[int], stage: Ints) -> list[list[int]]:
        """The members by pipeline stage, or nothing if they do not look like a pipeline.

        A pipeline's middle has twice the sends and receives of its ends. Three or more stages
        with equal numbers are running an all-to-all.
        """
        counts = {index: len(self._job.workers[index].series[kind]) for index in members}
        middle_from = 1.5 * min(counts.values(), default=0)
        stages = defaultdict(list)
        for index in members:
            stages[stage[index], counts[index] >= middle_from].append(index)
        if len(stages) < 2 or (len(stages) > 2 and max(counts.values()) < middle_from):
            return []
        return list(stages.values())

    def link_stages(self, kind: Kind, stages: list[list[int]]) -> None:
        """Pair neighbouring stages and keep others out, as unrelated sends end together too."""
        for earlier, later in pairwise(stages):
            for pair in zip(earlier, later, strict=True) if len(earlier) == len(later) else ():
                if self._link(kind, *pair):
                    self._spoken_for[self.edges[-1]] = True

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
        clocks = self._job.clocks
        a, b = self._open(kind, one, other), self._open(kind, other, one)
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

    def _open(self, kind: Kind, index: int, partner: int) -> Series:
        workers = self._job.workers
        series = workers[index].series[kind].shared_with(workers[partner].origin.rank)
        taken = self._spoken_for[self._first_row[index] + series.rows]
        return series.where(~taken) if taken.any() else series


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
        within_transfer = np.abs(pairs.residual) <= pairs.shortest + slack_ns(kind)
        same = same & (pairs.together if kind.directed else within_transfer)
    return pairs.first[same], pairs.second[same]
