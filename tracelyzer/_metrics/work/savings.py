"""Works out how much of each kernel's time a change to the work itself could save at most."""

import re

import numpy as np
import polars as pl

from tracelyzer._knowledge.kernel_names import short_names
from tracelyzer._knowledge.patterns import KERNEL_PRECISIONS, LIGHT_KERNELS
from tracelyzer._knowledge.thresholds import work as limits
from tracelyzer._model.arrays import Bools, Floats, Ints, run_numbers
from tracelyzer._model.dataframes import DistinctNames, flags, ints

SAVINGS = ["wide", "chained", "converting", "unfused", "misaligned", "small"]
"""Columns of the time that would go with 16-bit arithmetic, with chains of light kernels fused,
without conversions of layout, with fused attention, with aligned shapes, and with twice the work in
each small kernel."""
SAVED_LAUNCHES = {name: f"{name}_launches" for name in ("chained", "unfused", "small")}
"""Some of those changes also save launches, which these columns count."""

_FAMILY = pl.col("family")
_LAST_MATRIX = re.compile(r"\[(?:\d+,)?(\d{1,9}),(\d{1,9})\](?:,\[\])*\]$")


def with_savings(ops: pl.DataFrame) -> pl.DataFrame:
    """Add the columns above to the kernels of some ranks, which have their `step` and `ns`."""
    names = DistinctNames.of(ops["name"])
    facts = pl.DataFrame(
        {
            "named": KERNEL_PRECISIONS.label(names.names),
            "light": LIGHT_KERNELS.label(short_names(names.names)),
        }
    )
    table = ops.hstack(facts[names.index])
    named, is_narrow = (
        pl.col("named"),
        (pl.col("named") == "half") | (pl.col("precision") == "half"),
    )
    ratio = named.cast(pl.String).replace_strict(limits.HALF_PRECISION_RATIOS, default=1)
    is_unaligned = pl.col("name").is_in(_unaligned_kernels(names)) | _has_odd_shapes(ops)
    is_small = pl.coalesce(
        pl.col("blocks_per_sm") < limits.MAX_SMALL_BLOCKS_PER_SM,
        pl.col("kernel_ns") < limits.MAX_SMALL_KERNEL_NS,
    )
    shares = {
        "wide": 1 - 1 / ratio,
        **{name: pl.lit(pl.Series(share)) for name, share in _in_sequences(table).items()},
        "converting": _FAMILY == "layout",
        "misaligned": ((_FAMILY == "matmul") & is_narrow & is_unaligned)
        * (1 - 1 / limits.MAX_ALIGNED_SPEEDUP),
        "small": is_small / 2,
    }
    ns = pl.col("ns") * (pl.col("cause") == "work.compute")
    saved = table.select((ns * share).fill_null(0).alias(name) for name, share in shares.items())
    is_eager = pl.col("call_kind") == "kernel_launch"
    launches = {column: shares[name] * is_eager for name, column in SAVED_LAUNCHES.items()}
    return ops.hstack(saved).hstack(table.select(**launches))


def _unaligned_kernels(names: DistinctNames) -> list[str]:
    """cuBLAS falls back on a CUTLASS kernel that loads fewer elements at once, and says so."""
    texts = names.names.cast(pl.String)
    return texts.filter(texts.str.contains(r"_align[124]\b")).to_list()


def _has_odd_shapes(ops: pl.DataFrame) -> pl.Expr:
    def is_odd(shapes: str) -> bool:
        found = _LAST_MATRIX.search(shapes)
        sizes = list(map(int, found.groups())) if found else [0]
        multiple = limits.TENSOR_CORE_MULTIPLE
        return min(sizes) > multiple and any(size % multiple for size in sizes)

    of_multiplies = ops["shapes"].filter(ops["family"] == "matmul").unique().drop_nulls()
    return pl.col("shapes").is_in(list(filter(is_odd, of_multiplies))).fill_null(False)


def _in_sequences(ops: pl.DataFrame) -> dict[str, Floats]:
    """Return the shares that are saved of kernels that follow one another on a stream."""
    order = np.lexsort((ints(ops, "stream"), ints(ops, "rank")))
    is_batched = pl.col("operator").is_in(["aten::bmm", "aten::baddbmm"])
    ops = ops.select(
        "rank",
        "stream",
        "step",
        light=pl.col("light").is_not_null(),
        softmax=pl.col("light") == "softmax",
        scores=(_FAMILY == "matmul") & (is_batched | pl.col("operator_share").is_null()),
    )[order]
    light, step = (
        flags(ops, "light"),
        run_numbers(*(ints(ops, one) for one in ("rank", "stream", "step"))),
    )
    chain = run_numbers(step, light.astype(np.int64))
    length = np.bincount(chain)[chain]
    shares = {"chained": np.empty(len(ops)), "unfused": np.empty(len(ops))}
    # A fused chain is taken to last as long as its average kernel.
    shares["chained"][order] = (light & (length >= limits.MIN_CHAIN_KERNELS)) * (1 - 1 / length)
    shares["unfused"][order] = _unfused_attention(ops, light, chain, step)
    return shares


def _unfused_attention(ops: pl.DataFrame, light: Bools, chain: Ints, step: Ints) -> Floats:
    """Find the chains with a softmax between two multiplies, which recur within a step.

    Fusing them saves the chain, and about half of the multiplies, which write and read the scores.
    """
    first = np.flatnonzero(np.diff(chain, prepend=-1))
    before, after = first - 1, np.append(first[1:], len(chain))[: len(first)]
    scores = np.append(flags(ops, "scores"), False)
    has_softmax = np.bincount(chain, flags(ops, "softmax"))[chain[first]] > 0
    found = light[first] & has_softmax & scores[before] & scores[after]
    found &= np.bincount(step[first], found)[step[first]] > 1
    share = np.repeat(found, after - first).astype(float)
    share[before[found]] = share[after[found]] = 0.5
    return share
