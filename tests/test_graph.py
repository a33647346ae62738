"""The contracted graph, against a plain walk over every point."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracelyzer._replay.graph import Graph


def each_its_own_kind(opens, seen, source, target, watched):
    count = len(opens) + len(source)
    return Graph(opens, seen, source, target, watched, np.ones(count), np.arange(count))


@given(st.integers(0, 10_000), st.integers(2, 60), st.integers(0, 60))
def test_contraction_changes_no_time(seed, points, links):
    random = np.random.default_rng(seed)
    opens = np.append(True, random.random(points - 1) < 0.15)
    chain = np.cumsum(opens)
    seen = random.random(points)
    seen = seen[np.lexsort((seen, chain))]
    pairs = random.integers(0, points, (2, links))
    source, target = pairs[:, seen[pairs[0]] < seen[pairs[1]]]
    watched = random.integers(0, points, 5)
    cases = random.integers(0, 100, (3, points + len(source))).astype(float)
    cases[1:, points:][random.random((2, len(source))) < 0.3] = np.nan

    solved = each_its_own_kind(opens, seen, source, target, watched).times(cases)
    for lengths, found in zip(cases, solved, strict=True):
        times = np.zeros(points)
        for point in np.argsort(seen):
            along = 0 if opens[point] else times[point - 1] + lengths[point]
            linked = (times[source] + lengths[points:])[target == point]
            times[point] = np.nanmax([along, *linked])
        assert found.tolist() == times[watched].tolist()


def test_a_cycle_is_cut_at_its_earliest_point():
    opens, seen = np.array([1, 0, 0, 1, 0, 0], bool), np.array([0, 1, 2, 0, 3, 4])
    graph = each_its_own_kind(opens, seen, np.array([2, 5]), np.array([4, 1]), np.array([2, 5]))
    (times,) = graph.times([np.array([0, 10, 10, 0, 1, 1, 0, 0], float)])
    assert times.tolist() == [20, 21]
