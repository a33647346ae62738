"""Finds a model's layers in one typical step, from the repetition of its kernels alone.

Some kernel runs once in every layer. Cutting the step at each of its runs gives pieces that hold
nearly the same kernels. Their order within a piece is ignored, since streams interleave at random.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from tracelyzer._knowledge.kernel_names import short_name, short_names
from tracelyzer._knowledge.thresholds import work as limits
from tracelyzer._metrics.steps import representative
from tracelyzer._model.arrays import Bools, Ints
from tracelyzer._model.dataframes import ints
from tracelyzer._model.intervals import covered_before, union
from tracelyzer._model.run import Run
from tracelyzer._result.work import LayerPart, Layers, PartKind

_COLUMNS = ["start_ns", "end_ns", "name", "family", "op_class", "training_part"]
_MAX_CANDIDATES = 60
_MAX_LAYERS = 5000
_MAX_PARTS = 400
_MIN_GAP_NS = 2000
_KINDS: dict[str, PartKind] = {"compute": "kernel", "fused": "kernel", "collective": "collective"}
_START = pl.col("start_ns")


class _Pass(NamedTuple):
    """The layers of a step, or of its forward or its backward pass."""

    layers: int
    layer_ns: float
    work_ns: float
    typical: tuple[int, int]
    """The start and the end of a typical one."""


def find_layers(run: Run, steps: pl.DataFrame) -> Layers | None:
    """Return those of the median step among these steps of one phase, if it has any."""
    used = pl.col("rank").is_in([rank.rank for rank in run.ranks if not rank.unused])
    if not len(steps := representative(steps.filter(used))):
        return None
    alike = steps.filter(bucket=pl.col("bucket").mode().min()).sort("duration_ns", "rank", "step")
    step = alike.row((len(alike) - 1) // 2, named=True)
    time = step["start_ns"], step["end_ns"]
    ops = run.read("gpu_ops", run.rank[step["rank"]], time, _COLUMNS)
    ops = ops.filter(_START.is_between(*time, closed="left")).sort(_START, maintain_order=True)
    kernels, part = ops.filter(pl.col("family").is_not_null()), pl.col("training_part")
    parts = [kernels]
    if step["phase"] == "train":
        parts = [
            kernels.filter(part == "forward"),
            kernels.filter(part.is_in(["recompute", "backward"])),
        ]
    passes = [found for one in parts if (found := _find_pass(one))]
    counts = [one.layers for one in passes]
    if len(passes) < len(parts) or min(counts) < limits.MIN_SAME_COUNT_RATIO * max(counts):
        return None
    work_ns = sum(one.work_ns for one in passes)
    if len(passes) > 1 and len(parts[1].filter(_START.is_between(*passes[0].typical))):
        passes = passes[:1]  # the two passes take turns, so a forward layer holds a backward one
    layer_ns = min(round(sum(one.layer_ns for one in passes)), step["duration_ns"] // counts[0])
    return Layers(
        count=counts[0],
        layer_ns=layer_ns,
        outside_layers_ns=step["duration_ns"] - counts[0] * layer_ns,
        layer_work_ns=min(round(work_ns), layer_ns),
        **{name: step[name] for name in ("phase", "batch_size", "tokens", "rank", "step")},
        sequence=_sequence(ops, [one.typical for one in passes]),
    )


def _find_pass(kernels: pl.DataFrame) -> _Pass | None:
    if (cuts := _once_in_each_layer(kernels)) is None:
        return None
    start, end = ints(kernels, "start_ns"), ints(kernels, "end_ns")
    lengths, work = np.diff(start[cuts]), np.diff(covered_before(*union(start, end), start[cuts]))
    is_usual = lengths <= limits.MAX_USUAL_LAYER_RATIO * np.median(lengths)
    layer_ns = float(lengths[is_usual].mean())
    # The last piece may be chosen only if the start of a layer does not shift it out of the step.
    typical = int(np.abs(lengths - layer_ns)[: max(len(lengths) - 1, 1)].argmin())
    first = _layer_start(kernels["family"].to_list(), cuts[typical], cuts[typical + 1])
    last = min(first + cuts[typical + 1] - cuts[typical], len(start) - 1)
    return _Pass(len(cuts), layer_ns, float(work[is_usual].mean()), (start[first], start[last]))


def _once_in_each_layer(kernels: pl.DataFrame) -> Ints | None:
    """Return the rows of a kernel that runs once in each layer."""
    name = kernels["name"].cast(pl.String).rank("dense").to_numpy().astype(np.int64) - 1
    kind = (
        short_names(kernels["name"]).cast(pl.String).rank("dense").to_numpy().astype(np.int64) - 1
    )
    ns, counts = ints(kernels, "end_ns") - ints(kernels, "start_ns"), np.bincount(name)
    repeated = np.flatnonzero((counts >= limits.MIN_LAYERS) & (counts <= _MAX_LAYERS))
    costliest = repeated[np.argsort(-np.bincount(name, ns)[repeated], kind="stable")]
    is_attention = (kernels["family"] == "attention").to_numpy()
    candidates = (np.flatnonzero(name == one) for one in costliest[:_MAX_CANDIDATES])
    found = [cuts for cuts in candidates if _cuts_into_layers(cuts, kind, ns, is_attention)]
    if not found:
        return None
    # A kernel of every second layer also cuts well, and one that ends the model adds one piece.
    most = max(map(len, found))
    found = [cuts for cuts in found if len(cuts) >= limits.MIN_SAME_COUNT_RATIO * most]
    found = [cuts for cuts in found if is_attention[cuts[0]]] or found
    votes = np.bincount(list(map(len, found)))
    return max(found, key=lambda cuts: votes[len(cuts)])


def _cuts_into_layers(cuts: Ints, kind: Ints, ns: Ints, is_attention: Bools) -> bool:
    """`kind` numbers the kernels' short names."""
    inside, lengths = slice(cuts[0], cuts[-1]), np.diff(cuts)
    piece, kinds = np.arange(len(lengths)).repeat(lengths), kind.max() + 1
    counts = np.bincount(piece * kinds + kind[inside], minlength=len(lengths) * kinds)
    counts = counts.reshape(-1, kinds)
    shared, either = (one(counts[1:], counts[:-1]).sum(axis=1) for one in (np.minimum, np.maximum))
    work = np.bincount(piece, ns[inside])
    attending = np.bincount(piece, is_attention[inside]) > 0
    return bool(
        (shared / either).mean() >= limits.MIN_LAYER_SIMILARITY
        and np.median((counts > 0).sum(axis=1)) >= limits.MIN_LAYER_KERNELS
        and np.median(work) * len(cuts) >= limits.MIN_LAYER_COVERAGE_SHARE * ns.sum()
        and np.quantile(np.abs(work - np.median(work)), 0.75)
        <= limits.MAX_LAYER_SPREAD_SHARE * np.median(work)
        and (attending.mean() >= limits.MIN_SAME_COUNT_RATIO or not attending.any())
    )


def _layer_start(families: list[str], first: int, last: int) -> int:
    """Repetition does not say where a layer begins. Most begin with a norm before attention."""
    own = families[first:last]
    if "attention" not in own:
        return first
    attention, has_multiplied = own.index("attention"), False
    for back in range(1, len(own)):
        row = (attention - back) % len(own)
        has_multiplied |= own[row] == "matmul"
        if has_multiplied and own[row] in ("norm", "reduction"):
            return first + row
    return first


def _sequence(ops: pl.DataFrame, stretches: list[tuple[int, int]]) -> list[LayerPart]:
    """Return the operations and the gaps of some stretches, as if each followed the one before."""
    parts, offset = [], 0
    for low, high in ((int(low), int(high)) for low, high in stretches):
        free, own = low, ops.filter(_START.is_between(low, high, closed="left")).head(_MAX_PARTS)
        for start, end, name, family, op_class, _ in own.iter_rows():
            if start - free >= _MIN_GAP_NS:
                parts.append(LayerPart("gap", None, None, offset + free - low, start - free))
            kind, free = _KINDS.get(op_class, "copy"), max(free, end)
            duration = min(end, high) - start
            parts.append(LayerPart(kind, short_name(name), family, offset + start - low, duration))
        if high - free >= _MIN_GAP_NS and len(own) < _MAX_PARTS:
            parts.append(LayerPart("gap", None, None, offset + free - low, high - free))
        offset += high - low
    return parts
