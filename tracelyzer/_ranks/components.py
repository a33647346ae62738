"""Connected components of a graph, as column operations."""

import numpy as np

from tracelyzer._intervals import Ints


def components(count: int, first: Ints, second: Ints) -> Ints:
    """For each node, the lowest node that the edges connect it to."""
    label = np.arange(count)
    while (label[first] != label[second]).any():
        low, high = np.sort([label[first], label[second]], axis=0)
        np.minimum.at(label, high, low)
        while (label[label] != label).any():
            label = label[label]
    return label
