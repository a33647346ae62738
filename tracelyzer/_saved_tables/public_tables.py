"""The run's tables as users get them: all text is plain strings, and obeys the privacy rules.

Every text column of the schema has its treatment in `TREATMENTS`. A column without one cannot be
read here, and fails a test.
"""

from collections.abc import Callable
from functools import partial
from threading import Lock

import polars as pl

from tracelyzer._model.imported import THREAD_STATES
from tracelyzer._model.names import short_frame
from tracelyzer._model.schema import TABLES
from tracelyzer._result import name_origins
from tracelyzer._result.privacy import Privacy

Scan = Callable[[str], pl.LazyFrame]
"""It returns the table that has a name."""
_Treatment = Callable[[pl.Expr, Privacy], pl.Expr]
_ALIAS_LOCK = Lock()
"""Aliases are numbered as names are met, and polars may clean two columns at once."""


def _ours(text: pl.Expr, _: Privacy) -> pl.Expr:
    """Leave alone a word from our own code or rules, which no trace can choose."""
    return text


def _system(text: pl.Expr, privacy: Privacy) -> pl.Expr:
    return _map_text(text, privacy.system_name)


def _code(text: pl.Expr, privacy: Privacy) -> pl.Expr:
    return _map_text(text, privacy.code_name, prepare=short_frame)


def _thread(text: pl.Expr, privacy: Privacy) -> pl.Expr:
    return _map_text(text, privacy.code_name)


def _private(kind: str) -> _Treatment:
    return lambda text, privacy: _map_text(text, partial(privacy.private_name, kind=kind))


def _each_system(texts: pl.Expr, privacy: Privacy) -> pl.Expr:
    return texts.list.eval(_system(pl.element(), privacy))


def _span_name(text: pl.Expr, privacy: Privacy) -> pl.Expr:
    is_state = pl.col("layer").is_in(THREAD_STATES)
    state, code = pl.when(is_state).then(text), pl.when(~is_state).then(text)
    return pl.coalesce(_system(state, privacy), _code(code, privacy))


def _issue_text(text: pl.Expr, privacy: Privacy) -> pl.Expr:
    """The reason for skipping a file quotes any error. Remarks are our own sentences."""
    is_reason, is_kernel = (
        pl.col("kind") == one for one in ("skipped_file", "inferred_collective")
    )
    return pl.coalesce(
        _map_text(pl.when(is_reason).then(text), privacy.skip_reason),
        _system(pl.when(is_kernel).then(text), privacy),
        _map_text(pl.when(~is_reason & ~is_kernel).then(text), privacy.sentence),
    )


_HOST, _FILE, _GROUP = map(_private, ("host", "file", "group"))
_CODE_COLUMNS = dict.fromkeys(["function", "stage", "operator"], _code)
TREATMENTS: dict[str, dict[str, _Treatment]] = {
    "ranks": {"host": _HOST, "model": _system, "pci_address": _system},
    "processes": {"file": _FILE, "profiler": _ours, "host": _HOST, "engine": _ours},
    "groups": {"name": _GROUP, "description": _GROUP},
    "recordings": {"first_file": _FILE},
    "data_issues": {"text": _issue_text, "warning": _ours},
    "signs": {"sign": _ours},
    "gpu_ops": {
        "name": _system,
        "short_name": _system,
        "family": _ours,
        "call": _system,
        "shapes": _system,
        "types": _system,
    }
    | dict.fromkeys(["operator", "module", "source", "annotation"], _code),
    "allocations": {"operator": _code},
    "api_calls": {"name": _system},
    "spans": {"name": _span_name, "shapes": _system, "types": _system},
    "steps": {"phase": _ours},
    "collectives": {"name": _system, "family": _system, "operation": _system},
    "launch_gaps": {**_CODE_COLUMNS, "sync_function": _code, "sync_operator": _code},
    "server_work": {**_CODE_COLUMNS},
    "self_times": {"name": _code},
    "blocking_calls": {"name": _system},
    "sample_files": {"file": _FILE, "host": _HOST},
    "sampled_gpus": {"pci_address": _system, "model": _system, "paths": _each_system},
    "host_samples": {"unavailable": _each_system},
    "thread_samples": {"name": _thread, "inner_host": _HOST},
    "gpu_samples": {"pci_address": _system, "throttles": _each_system},
}


def text_columns(name: str) -> list[str]:
    """Return the columns of a table that can hold any text, as opposed to an enum's."""

    def is_text(dtype: object) -> bool:
        if isinstance(dtype, pl.List):
            return is_text(dtype.inner)
        return isinstance(dtype, pl.String | pl.Categorical)

    return [column for column, dtype in TABLES[name].schema().items() if is_text(dtype)]


def public_schema(name: str) -> pl.Schema:
    """Return a table's types, with strings in place of enums and categoricals.

    SQL's LIKE takes only strings. A categorical would also carry along the names as they were
    before cleaning, since polars keeps one dictionary for all.
    """
    return pl.Schema(
        (column, pl.String() if isinstance(dtype, pl.Enum | pl.Categorical) else dtype)
        for column, dtype in TABLES[name].schema().items()
    )


def public_scan(scan: Scan, privacy: Privacy) -> Scan:
    """Return a way to scan the same tables, with their text cleaned as it is read."""
    if privacy.redacts:  # a CUDA call keeps its name where it is listed among functions
        calls = scan("api_calls").select(pl.col("name").unique()).collect().to_series()
        privacy.learn_system_names(calls.drop_nulls())

    def cleaned(name: str) -> pl.LazyFrame:
        texts = {one: TREATMENTS[name][one](pl.col(one), privacy) for one in text_columns(name)}
        return scan(name).with_columns(**texts).cast(public_schema(name))

    return cleaned


def name_origins_of(scan: Scan) -> name_origins.IsGenuine:
    """Tell frames and operators from labels that look like them, by the layers of cleaned spans."""
    names = scan("spans").select("layer", "name").unique().drop_nulls().collect()
    frames, operators = (names.filter(layer=one)["name"] for one in ("python", "operator"))
    return name_origins.judge_by_traces(frames, operators)


def _map_text(
    text: pl.Expr, clean: Callable[[str], str], prepare: Callable[[pl.Expr], pl.Expr] | None = None
) -> pl.Expr:
    """Clean each distinct text of a batch once. An empty one stays empty, as it means none."""

    def of_batch(texts: pl.Series) -> pl.Series:
        distinct = texts.unique(maintain_order=True).drop_nulls()
        prepared = pl.select(prepare(pl.lit(distinct))).to_series() if prepare else distinct
        with _ALIAS_LOCK:
            cleaned = pl.Series([one and clean(one) for one in prepared], dtype=pl.String)
        return texts.replace_strict(distinct, cleaned, default=None, return_dtype=pl.String)

    return text.map_batches(of_batch, pl.String, is_elementwise=True)
