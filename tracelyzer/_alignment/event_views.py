"""Shows the processes' stores as the run's partitioned tables.

A store has its process's own clock and numbers. It is never rewritten: a view gives each part the
run's clock, ranks and ids as it is read.
"""

from collections.abc import Callable, Iterator, Sequence

import polars as pl
from msgspec import Struct

from tracelyzer._alignment.clock_shift import ClockShift
from tracelyzer._knowledge.causes import CODE, FIRST_COLLECTIVE
from tracelyzer._knowledge.kernel_names import short_names
from tracelyzer._model.arrays import NONE
from tracelyzer._model.run import Partition, PartitionedTable
from tracelyzer._model.schema import TABLES
from tracelyzer._model.schema.declaration import cause_of_code
from tracelyzer._model.store import ROW, EventStore, Table

_ID_BITS = 32
"""An id is the process's number, followed by this many bits for the row's number in its store."""
_TIMES = {f"{name}_ns": name for name in ("start", "end", "time", "launch_start", "launch_end")}
_IN_COLLECTIVE = pl.col("value") >= FIRST_COLLECTIVE


class Owner(Struct, frozen=True):
    """A rank or a process, with all that is needed to show its rows in the run's terms."""

    process: int
    rank: int | None
    device: int | None
    store: EventStore
    shift: ClockShift
    steps: pl.DataFrame
    """Its rows of the run's `steps`. Likewise the next."""
    collectives: pl.DataFrame
    team_steps: pl.DataFrame
    """The steps of all the ranks that it works with, in order of their ends."""

    def id_of(self, column: str) -> pl.Expr:
        return event_id(pl.lit(self.process, pl.Int64), pl.col(column))

    def on_run_clock(self, column: str) -> pl.Expr:
        return self.shift.apply_to_column(pl.col(column))

    def on_own_clock(self, time: int) -> int:
        return time - self.shift.at(time - self.shift.offset)

    def step(self) -> pl.Expr:
        """Return the step in which each row starts."""
        if not len(self.steps):
            return pl.lit(None)
        start = self.on_run_clock("start")
        row = pl.lit(self.steps["end_ns"].head(-1)).search_sorted(start, "right")
        inside = start.is_between(self.steps["start_ns"][0], self.steps["end_ns"][-1], "left")
        return pl.when(inside).then(pl.lit(self.steps["step"]).gather(row))

    def awaited_step(self, column: str) -> pl.Expr:
        """Return a column of the team's last step to end before each wait for a batch did."""
        ended = pl.lit(self.team_steps["end_ns"]).search_sorted(self.on_run_clock("end"), "right")
        values = pl.concat([pl.Series([None], dtype=pl.Int64), self.team_steps[column]])
        return pl.when(pl.col("kind") == "batch").then(pl.lit(values).gather(ended))

    def awaited_op(self) -> pl.Expr:
        """Where a team has steps, a wait for a batch is for a step and not for an operation."""
        is_for_op = (pl.col("kind") != "batch") | (not len(self.team_steps))
        return pl.when(is_for_op).then(self.id_of("from_op"))

    def collective_of_op(self) -> pl.Expr:
        on_gpu = self.collectives.select("op_id", "id").drop_nulls()
        return self.id_of("op").replace_strict(on_gpu["op_id"], on_gpu["id"], default=None)

    def collective_of_value(self) -> pl.Expr:
        """Return the id of the collective that a stored track's value stands for."""
        if not len(self.collectives):
            return pl.lit(None)
        first: int = self.collectives["id"][0] - FIRST_COLLECTIVE
        return pl.when(_IN_COLLECTIVE).then(pl.col("value").cast(pl.Int64) + first)


def event_id(process: pl.Expr, row: pl.Expr) -> pl.Expr:
    return process * (1 << _ID_BITS) + row


_Column = Callable[[Owner], pl.Expr]
_SHARED: dict[str, _Column] = {
    "process": lambda owner: pl.lit(owner.process),
    "rank": lambda owner: pl.lit(owner.rank),
    "step": Owner.step,
}
_CAUSE: dict[str, _Column] = {"cause": lambda _: cause_of_code(pl.col("cause"))}
_VIEWS: dict[str, tuple[Table, dict[str, _Column]]] = {
    "gpu_ops": (
        "gpu_ops",
        {
            "id": lambda owner: owner.id_of("op"),
            "short_name": lambda _: pl.col("name").map_batches(short_names, pl.Categorical),
            "op_class": lambda _: pl.col("class"),
            "collective_id": Owner.collective_of_op,
            "call_id": lambda owner: owner.id_of("call_number"),
            "launch_cause": lambda _: cause_of_code(pl.col("activity").replace(NONE, None)),
        },
    ),
    "api_calls": (
        "calls",
        {"id": lambda owner: owner.id_of("number")},
    ),
    "spans": ("spans", {"id": lambda owner: owner.id_of(ROW)}),
    "dependencies": (
        "dependencies",
        {
            "to_op": lambda owner: owner.id_of("to_op"),
            "from_op": Owner.awaited_op,
            "from_rank": lambda owner: owner.awaited_step("rank"),
            "from_step": lambda owner: owner.awaited_step("step"),
        },
    ),
    "counters": ("counters", {}),
    "allocations": ("allocations", {}),
    "local_ledger": (
        "ledger",
        {
            "cause": lambda _: cause_of_code(pl.when(~_IN_COLLECTIVE).then("value")),
            "collective_id": Owner.collective_of_value,
        },
    ),
    "host_activity": (
        "host_activity",
        {
            "cause": lambda _: cause_of_code(
                pl.when(_IN_COLLECTIVE).then(CODE["cpu.host_collective"]).otherwise("value")
            ),
            "collective_id": Owner.collective_of_value,
        },
    ),
    "launch_gaps": ("host_work", _CAUSE),
    "server_work": ("host_work", _CAUSE),
}
"""For each table of the run: its table in a store, and the columns that are not stored as such."""


class EventView(PartitionedTable):
    def __init__(self, name: str, owners: dict[Partition, Owner]) -> None:
        self._owners, self._schema = owners, TABLES[name].schema()
        self._stored, own = _VIEWS[name]
        self._derived = _SHARED | own

    def parts(
        self, partition: Partition, time: tuple[int, int], columns: Sequence[str]
    ) -> Iterator[pl.DataFrame]:
        if not (owner := self._owners.get(partition)):
            return
        wanted = [
            self._column(name, owner).cast(self._schema[name]).alias(name) for name in columns
        ]
        # One stored column is always read, so that constant columns get their length.
        edge = "time" if "time_ns" in self._schema else "start"
        stored = dict.fromkeys([edge, *(name for one in wanted for name in one.meta.root_names())])
        start, end = map(owner.on_own_clock, time)
        for part in owner.store.parts(self._stored, start, end, owner.device, list(stored)):
            yield part.with_columns(wanted)[:, list(columns)]

    def _column(self, name: str, owner: Owner) -> pl.Expr:
        if name in _TIMES:
            return owner.on_run_clock(_TIMES[name])
        return self._derived[name](owner) if name in self._derived else pl.col(name)


def event_views(ranks: Sequence[Owner], processes: Sequence[Owner]) -> dict[str, PartitionedTable]:
    """Return a view for each partitioned table. `processes` are owners that have no device."""
    of_ranks = {Partition(one.process, one.rank): one for one in ranks}
    of_processes = {Partition(one.process, None): one for one in processes}
    of_gpus = {key: one for key, one in of_ranks.items() if one.device is not None}
    with_gpus = {key.process for key in of_gpus}
    owners = {
        "api_calls": of_processes,
        "spans": of_processes,
        "server_work": {
            key: one for key, one in of_processes.items() if key.process not in with_gpus
        },
        "local_ledger": of_ranks,
        "host_activity": of_ranks
        | {key: one for key, one in of_processes.items() if one.rank is None},
    }
    return {name: EventView(name, owners.get(name, of_gpus)) for name in _VIEWS}
