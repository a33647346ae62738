"""Says what each kernel is part of: its operator, its code, and its part of a training step."""

from collections.abc import Sequence

import polars as pl

from tracelyzer._knowledge.kernel_names import OTHER
from tracelyzer._knowledge.patterns import OPERATOR_FAMILIES, STEP_MARKERS
from tracelyzer._model.arrays import Bools
from tracelyzer._model.dataframes import DistinctNames, conform
from tracelyzer._model.schema.events import PRECISION, TRAINING_PART
from tracelyzer._model.store import ROW, BlockTable
from tracelyzer._per_process.summary import CapturedGraph, DeviceSummary
from tracelyzer._per_process.work.costs import kernel_costs
from tracelyzer._per_process.work.graph_captures import (
    captured_launches,
    with_captured_operators,
)
from tracelyzer._per_process.work.surroundings import (
    OPERATOR_COLUMNS,
    Moments,
    find_code,
    in_layer,
    spans_around,
)
from tracelyzer._per_process.work.training import training_parts

_COLUMNS = pl.Schema(
    dict.fromkeys(["family", "operator", "shapes", "types"], pl.Categorical())
    | dict.fromkeys(["module", "source", "annotation"], pl.Categorical())
    | {"from_capture": pl.Boolean(), "operator_share": pl.Float32()}
    | {"flops": pl.Float64(), "operand_bytes": pl.Float64()}
    | {"precision": PRECISION, "training_part": TRAINING_PART}
)


class WorkDescriber:
    """It knows one process's spans, of which only the `layers` that occur need be searched."""

    def __init__(self, spans: BlockTable, layers: set[str], is_training: bool) -> None:
        self._spans, self._layers, self._is_training = spans, layers, is_training

    def captured_graphs(self, calls: pl.DataFrame, job_rank: int | None) -> list[CapturedGraph]:
        """Return the graphs that the process captured while it was recorded."""
        if "operator" not in self._layers or "begin_capture" not in calls["kind"]:
            return []
        launches = captured_launches(calls)
        described = self._surroundings(Moments.of(launches)).with_columns(launches["graph"])
        graphs = described.partition_by("graph", include_key=False)
        return [CapturedGraph(job_rank, one) for one in graphs]

    def describe(
        self,
        ops: pl.DataFrame,
        devices: Sequence[DeviceSummary],
        graphs: Sequence[CapturedGraph],
    ) -> pl.DataFrame:
        """Return the operations with the columns that say what they are part of."""
        described = ops
        if len(ops) and self._layers:
            described = self._with_operators(ops, devices, graphs)
        if len(ops) and self._is_training:
            described = described.with_columns(training_parts(ops, self._spans))
        return ops.with_columns(conform(described, _COLUMNS))

    def _with_operators(
        self, ops: pl.DataFrame, devices: Sequence[DeviceSummary], graphs: Sequence[CapturedGraph]
    ) -> pl.DataFrame:
        launches = Moments.of(ops, "launch_")
        ops = ops.hstack(self._surroundings(launches))
        # The operator around a graph's launch is not what its kernels compute.
        is_own = pl.col("call_kind") != "graph_launch"
        ops = ops.with_columns(pl.when(is_own).then(pl.col("operator_call", "shapes", "types")))
        if graphs and "graph_launch" in ops["call_kind"]:
            ops = with_captured_operators(ops, graphs, _step_tokens(ops, devices))
        if not ops["operator_call"].count():
            return ops
        if ops["shapes"].count():
            ops = ops.with_columns(marker=spans_around(self._spans, _is_marker, launches)["name"])
        family, of_operator = pl.col("family"), pl.lit(OPERATOR_FAMILIES.label(ops["operator"]))
        is_better = (family == OTHER) | ((family == "matmul") & (of_operator == "convolution"))
        is_better &= of_operator.is_not_null() & pl.col("operator_call").is_not_null()
        ops = ops.with_columns(
            family=pl.when(is_better).then(of_operator.cast(pl.Categorical)).otherwise(family)
        )
        return ops.with_columns(kernel_costs(ops))

    def _surroundings(self, launches: Moments) -> pl.DataFrame:
        columns = [*OPERATOR_COLUMNS, ROW]
        operators = spans_around(self._spans, in_layer("operator"), launches, columns)
        named = operators.rename({"name": "operator", ROW: "operator_call"})
        code = find_code(self._spans, self._layers, launches, self._is_training)
        return named.cast({"operator_call": pl.Int64}).hstack(code)


def _is_marker(spans: pl.DataFrame) -> Bools:
    names = DistinctNames.of(spans["name"])
    is_marker: Bools = STEP_MARKERS.of_distinct(names) == STEP_MARKERS.labels.index("engine")
    return is_marker[names.index]


def _step_tokens(ops: pl.DataFrame, devices: Sequence[DeviceSummary]) -> pl.Series:
    """Return the tokens of the step in which each operation starts, where the engine says."""
    steps = pl.concat(
        one.steps.table.select("tokens", step_end="end", device=pl.lit(one.gpu.device, pl.Int64))
        for one in devices
        if one.gpu
    )
    found = ops.select("device", "start").join_asof(
        steps,
        left_on="start",
        right_on="step_end",
        by="device",
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    return found["tokens"]
