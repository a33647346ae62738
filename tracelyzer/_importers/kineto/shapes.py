"""Arithmetic and memory traffic of matrix multiplies and attention, from recorded shapes."""

from math import prod
from typing import Any

import msgspec
import polars as pl

_MULTIPLIES = {"aten::mm": 0, "aten::bmm": 0, "aten::_scaled_mm": 0, "aten::addmm": 1}
_MULTIPLIES |= {"aten::baddbmm": 1}
"""The position of the first matrix among the inputs."""
_ATTENTION = ["aten::_flash_attention_forward", "aten::_efficient_attention_forward"]
"""Their inputs are batch, sequence, heads and width."""
_HEADS_FIRST = ["aten::_scaled_dot_product_cudnn_attention"]
SHAPED_OPERATORS = [*_MULTIPLIES, *_ATTENTION, *_HEADS_FIRST]

_WIDTHS = {"float": 4, "double": 8, "c10::Half": 2, "c10::BFloat16": 2}
_WIDTHS |= {"c10::Float8_e4m3fn": 1, "c10::Float8_e4m3fnuz": 1, "c10::Float8_e5m2": 1}
_COSTS = {"flops": pl.Float64, "operand_bytes": pl.Float64, "element_bytes": pl.Int64}


def operator_costs(operators: pl.DataFrame) -> pl.DataFrame:
    """`external_id`, and the costs of each operator whose shapes make sense."""
    key = ["name", "dims", "types"]
    operators = operators.select("external_id", pl.col(key).cast(pl.String)).drop_nulls()
    distinct = operators.select(key).unique().iter_rows()
    costs = [(*one, *cost) for one in distinct if (cost := _cost(*one))]
    table = pl.DataFrame(costs, dict.fromkeys(key, pl.String) | _COSTS, orient="row")
    return operators.join(table, key).drop(key).unique("external_id")


def _cost(name: str, dims: str, types: str) -> tuple[float, float, int] | None:
    try:
        shapes, kinds = msgspec.json.decode(dims), msgspec.json.decode(types)
        first = _MULTIPLIES.get(name, 0)
        width = _WIDTHS[kinds[first]]
        flops, elements = (_multiply if name in _MULTIPLIES else _attention)(name, shapes[first:])
        return float(flops), float(elements * width), width
    except (msgspec.DecodeError, LookupError, TypeError, ValueError, OverflowError):
        return None


def _multiply(name: str, shapes: Any) -> tuple[float, float]:
    (*batch, rows, inner), (*_, columns) = (map(float, one) for one in shapes[:2])
    count = prod(batch)
    return 2 * count * rows * inner * columns, count * (inner * (rows + columns) + rows * columns)


def _attention(name: str, shapes: Any) -> tuple[float, float]:
    """As if unmasked. A causal mask halves the arithmetic at most."""
    query, key = ([float(size) for size in one] for one in shapes[:2])
    _, keys, _, _ = key if name in _ATTENTION else (key[0], key[2], key[1], key[3])
    return 4 * prod(query) * keys, 2 * prod(query) + 2 * prod(key)
