"""The points and links of a run's graph, each with a length and what that time was for."""

from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE, Bools, Floats, Ints
from tracelyzer._knowledge import CAUSE_NAMES
from tracelyzer._ranks.steps import NO_STEP
from tracelyzer._replay.graph import Graph

Column = Ints | int


class Role(IntEnum):
    ORDER = 0  # takes no time
    HOST = auto()
    EAGER_HOST = auto()  # host time that a CUDA graph would save
    COPY_LAUNCH = auto()  # likewise, and it leads up to a large copy to or from the host
    IN_SYNC = auto()  # host time in a synchronising call, apart from its wait
    GPU = auto()
    EAGER_GAP = auto()  # the pause before an operation that a CUDA graph could hold
    EXCESS = auto()  # the part of a kernel by which its rank outworks its peers
    LAUNCH = auto()
    STREAM_WAIT = auto()
    INFERRED_STREAM_WAIT = auto()  # it held the operation up
    GUESSED_STREAM_WAIT = auto()  # it did not, but could
    OTHER_GPU_WAIT = auto()  # within a process
    SYNC = auto()
    UPLOAD_SYNC = auto()
    OTHER_THREAD_SYNC = auto()
    BATCH_WAIT = auto()
    FULL_QUEUE = auto()
    COLLECTIVE = auto()
    LATER_STAGE_WAIT = auto()  # in a send, a receive or a broadcast


@dataclass(frozen=True)
class Kinds:
    """Points and links that are alike, and that any change therefore scales alike."""

    rank: Ints
    stage: Ints
    """Equal for ranks that run the same code."""
    step: Ints
    cause: Ints
    role: Ints
    ns: Floats
    count: Ints


@dataclass(frozen=True)
class Model:
    graph: Graph
    kinds: Kinds
    ns: Floats
    """Of each point and then each link. Likewise `kind`."""
    kind: Ints


class Parts:
    """Collects them. Any column may be one value for all."""

    def __init__(self) -> None:
        self._size = 0
        self._points: list[tuple[Ints, ...]] = []
        self._links: list[tuple[Ints, ...]] = []

    def chains(
        self,
        opens: Bools,
        seen: Ints,
        *,
        role: Column = Role.ORDER,
        worker: Column = 0,
        ns: Column = 0,
        cause: Column = 0,
        step: Column = NO_STEP,
    ) -> Ints:
        """Returns the points' numbers. `ns` is the time since the point before."""
        self._points.append(np.broadcast_arrays(opens, seen, ns, worker, step, cause, role))
        self._size += len(opens)
        return np.arange(self._size - len(opens), self._size)

    def link(
        self,
        source: Ints,
        target: Ints,
        *,
        role: Column = Role.ORDER,
        worker: Column = 0,
        ns: Column = 0,
        cause: Column = 0,
        step: Column = NO_STEP,
    ) -> None:
        """Links from or to NONE are left out."""
        real = (source != NONE) & (target != NONE)
        columns = np.broadcast_arrays(source, target, ns, worker, step, cause, role)
        self._links.append(tuple(column[real] for column in columns))

    def model(self, watched: Ints, ranks: Ints, stages: Ints) -> Model:
        opens, seen, *of_points = map(np.concatenate, zip(*self._points, strict=True))
        source, target, *of_links = map(np.concatenate, zip(*self._links, strict=True))
        ns, worker, step, cause, role = map(np.append, of_points, of_links)
        shape = len(ranks), NO_STEP + 2, len(CAUSE_NAMES), len(Role)
        key = np.ravel_multi_index((worker, step + 1, cause, role), shape)
        keys = pl.Series(key).unique().sort().to_numpy()
        kind = np.searchsorted(keys, key)
        worker, step, cause, role = np.unravel_index(keys, shape)
        totals = np.bincount(kind, ns).astype(float), np.bincount(kind)
        kinds = Kinds(ranks[worker], stages[worker], step - 1, cause, role, *totals)
        return Model(Graph(opens, seen, source, target, watched), kinds, ns.astype(float), kind)
