"""Shares the arithmetic and the memory traffic of each operator among its kernels."""

import re
from typing import Any

import msgspec
import polars as pl

from tracelyzer._knowledge.element_sizes import ELEMENT_BYTES
from tracelyzer._knowledge.kernel_names import MULTIPLYING
from tracelyzer._knowledge.operator_costs import Call, Contexts, Cost, operator_cost
from tracelyzer._knowledge.patterns import KERNEL_PRECISIONS, KERNEL_SIGNS
from tracelyzer._knowledge.thresholds.work import MIN_FULL_CONTEXT_TIME_RATIO
from tracelyzer._model.schema.events import PRECISION

_PACKED_FP4 = "Float4_e2m1fn_x2"
_BY_WIDTH = {1: "fp8", 2: "half", 8: "fp64"}
_WIDTHS = {"half": 2, "tf32": 4, "fp32": 4}
_CALL_KEYS = [
    "operator",
    "shapes",
    "types",
    "values",
    "next_shapes",
    "marker",
    "kernel",
    "multiplies",
]
_STATED = ["stated_flops", "stated_gigabytes"]
_COSTS = {"flops": pl.Float64(), "operand_bytes": pl.Float64(), "precision": PRECISION}
_VLLM_SUMS = re.compile(r"(context|generation)_\d+\(sq(\d+)sk(\d+)sqsq(\d+)sqsk(\d+)\)")
_SGLANG_SUM = re.compile(r"\b([cg]_(?:sq|sk|sqsq|sqsk))=(\d+)")


def kernel_costs(ops: pl.DataFrame) -> pl.DataFrame:
    """Return each operation's `operator_share`, and that share of its operator's costs.

    `ops` have the columns of their operators, a number for each `operator_call`, and the `marker`
    of their step. Only compute kernels have a share.
    """
    ns = ((pl.col("end") - pl.col("start")).clip(1) * (pl.col("class") == "compute")).alias("ns")
    has_share = pl.col("operator_call").is_not_null() & (ns > 0)
    share = pl.when(has_share).then(ns / ns.sum().over("operator_call")).cast(pl.Float32)
    shares = ops.select(operator_share=share)
    if not ops["shapes"].count():
        return shares
    calls = _operator_calls(ops.with_columns(ns).filter(has_share))
    distinct = calls.select(*_CALL_KEYS, *_STATED).drop_nulls("shapes").unique()
    kv_width = _kv_width(distinct)
    facts = distinct.with_columns(
        named=KERNEL_PRECISIONS.label(distinct["kernel"]),
        sign=KERNEL_SIGNS.label(distinct["kernel"]),
    )
    rows = [_costs(row, kv_width) for row in facts.iter_rows(named=True)]
    costs = distinct.hstack(pl.DataFrame(rows, _COSTS, orient="row"))
    calls = calls.join(costs, [*_CALL_KEYS, *_STATED], nulls_equal=True).filter(
        _reads_all_contexts()
    )
    found = ops.select("operator_call").join(calls, "operator_call", "left", maintain_order="left")
    return found.hstack(shares).select(
        "operator_share",
        pl.col("flops", "operand_bytes") * pl.col("operator_share").cast(pl.Float64),
        pl.when(pl.col("operator_share").is_not_null()).then("precision"),
    )


def _operator_calls(kernels: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each call, with its longest `kernel`.

    What only one model needs is null for the others, so that few rows are distinct.
    """
    calls = kernels.group_by("operator_call", maintain_order=True).agg(
        pl.col("operator", "shapes", "types", "values", "marker", *_STATED).first(),
        pl.sum("ns"),
        multiplies=pl.col("family").is_in(MULTIPLYING).any(),
        kernel=pl.col("name").get(pl.col("ns").arg_max()),
    )
    operator = pl.col("operator").cast(pl.String)
    images = pl.when(pl.col("shapes").cast(pl.String).str.contains(r"^\[\[\d+,\d+,")).then("shapes")
    return calls.with_columns(
        next_shapes=pl.when(operator.str.ends_with("convolution")).then(
            images.shift(-1).backward_fill()
        ),
        marker=pl.when(operator.str.contains("unified_attention", literal=True)).then("marker"),
    )


def _reads_all_contexts() -> pl.Expr:
    """A layer with a sliding window reads less than the marker says, and so is much faster."""
    slow = pl.col("ns").quantile(0.9, "higher").over("marker", "operator", "shapes")
    return pl.col("marker").is_null() | (pl.col("ns") >= MIN_FULL_CONTEXT_TIME_RATIO * slow)


def _kv_width(calls: pl.DataFrame) -> int | None:
    """Return the size of the KV cache's elements, if an operator that fills it states that."""
    writes = calls.filter(pl.col("operator").cast(pl.String).str.contains("reshape_and_cache"))
    widths = (_width(one) for types in writes["types"] for one in _as_list(types)[2:3])
    return min(filter(None, widths), default=None)


def _costs(
    row: dict[str, Any], kv_width: int | None
) -> tuple[float | None, float | None, str | None]:
    shapes, types = _as_list(row["shapes"]), _as_list(row["types"])
    # Nsight states no types, and no profiler states those of a list of tensors.
    guessed = _WIDTHS.get(row["named"]) or _width_in_name(row["kernel"])
    widths = [guessed if one == "TensorList" else _width(one) for one in types]
    call = Call(
        name=row["operator"],
        shapes=shapes,
        widths=widths or [guessed] * len(shapes),
        values=list(map(str, _as_list(row["values"]))),
        next_shape=next(iter(_as_list(row["next_shapes"])), []),
        is_packed=any(_PACKED_FP4 in str(one) for one in types),
        contexts=_contexts(row["marker"] or ""),
        kv_width=1 if row["sign"] == "quantised_kv" else kv_width,
    )
    if not (cost := _stated_cost(row) or operator_cost(call)):
        return None, None, None
    if not row["multiplies"]:
        return *cost, None
    width = min((call.widths[one] for one in call.tensors[:2]), default=guessed)
    # The kernel's name tells whether 32-bit arithmetic uses the tensor cores.
    wide = row["named"] if row["named"] in ("fp32", "tf32") else None
    return *cost, "fp4" if call.is_packed else _BY_WIDTH.get(width, wide)


def _stated_cost(row: dict[str, Any]) -> Cost | None:
    """Inductor states its kernels' costs if it is set to profile their bandwidth."""
    flops, gigabytes = (row[name] for name in _STATED)
    return Cost(flops or None, gigabytes * 1e9) if 0 < (gigabytes or 0) < 1e9 else None


def _as_list(text: str | None) -> list[Any]:
    try:
        return msgspec.json.decode(text or "[]", type=list)
    except msgspec.DecodeError:
        return []


def _width(type_name: object) -> int:
    return ELEMENT_BYTES.get(str(type_name).removeprefix("c10::"), 0)


def _width_in_name(kernel: str) -> int:
    """PyTorch's own kernels have the type, or else its size, among their template arguments."""
    if size := re.search(r"OpaqueType<\D*(\d+)", kernel):
        return int(size[1])
    types = set(re.findall(r"\b(?:float|double|long)\b", kernel.replace("unsigned long", "")))
    return 4 * (types == {"float"} and "copy" not in kernel)


def _contexts(marker: str) -> Contexts | None:
    """Return the sums that vLLM's and SGLang's detailed step markers state."""
    sums = {name: int(value) for name, value in _SGLANG_SUM.findall(marker)}
    for kind, *values in _VLLM_SUMS.findall(marker):
        names = (f"{kind[0]}_{name}" for name in ("sq", "sk", "sqsq", "sqsk"))
        sums |= zip(names, map(int, values), strict=True)
    q, k, pairs = (
        sum(sums.get(f"{kind}_{name}", 0) for kind in "cg") for name in ("sq", "sk", "sqsk")
    )
    return Contexts(q, k, pairs - sums.get("c_sqsq", 0) / 2) if q and k else None
