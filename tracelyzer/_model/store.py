"""A process's events, kept in blocks that later stages read by device and time range."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, Self
from uuid import uuid4

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracelyzer._model.arrays import NONE
from tracelyzer._model.dataframes import DistinctNames, ints
from tracelyzer._model.intervals import Track

Table = Literal[
    "gpu_ops",
    "calls",
    "spans",
    "counters",
    "allocations",
    "dependencies",
    "ledger",
    "host_activity",
    "host_work",
]
BLOCK_ROWS = 250_000
ROW = "row"
"""Any table gives this column when asked for it: each row's number in the whole table."""
Fetch = Callable[[int, int, Sequence[str]], pl.DataFrame]
"""It returns some columns of those rows of a remote block that touch a time range."""


class SpillStore(Struct):
    """Keeps blocks in memory while there is room, and then as Arrow files in the folder."""

    folder: Path
    room: int
    """The bytes of memory that are left."""

    def put(self, block: pl.DataFrame, is_slice: bool) -> "pl.DataFrame | _SpilledBlock":
        """A slice always goes to a file, since it would keep its whole table in memory."""
        if not is_slice and (size := block.estimated_size()) <= self.room:
            self.room -= int(size)
            return block
        return _SpilledBlock(block, self.folder / f"{uuid4().hex}.arrow")


class _SpilledBlock:
    """A block in a file. Its distinct names stay in memory, and the file holds their numbers."""

    def __init__(self, block: pl.DataFrame, path: Path) -> None:
        self._path, self.columns = path, block.columns
        found = {one.name: DistinctNames.of(one) for one in block if one.dtype == pl.Categorical}
        self._names = {column: one.names for column, one in found.items()}
        numbers = {
            column: one.index.astype(np.min_scalar_type(len(one.names)))
            for column, one in found.items()
        }
        with path.open("wb") as file:
            block.with_columns(**numbers).write_ipc(file)

    def read(self, columns: list[str]) -> pl.DataFrame:
        with self._path.open("rb") as file:
            rows = pl.read_ipc(file, columns=columns)
        return pl.DataFrame(
            [
                self._names[one.name].gather(one).alias(one.name)
                if one.name in self._names
                else one
                for one in rows
            ]
        )


class _Block(NamedTuple):
    first_row: int
    start: int
    end: int
    content: pl.DataFrame | _SpilledBlock | Fetch


class BlockTable:
    """A table of which only a part need be in memory."""

    def __init__(self, parts: Iterable[pl.DataFrame], spill: SpillStore) -> None:
        """There must be at least one part, if only an empty one."""
        self._blocks: list[_Block] = []
        self.rows = 0
        for part in parts:
            self._schema = part.schema
            self._edges = ("time", "time") if "time" in part.columns else ("start", "end")
            # A column of nulls takes no memory until it is read back from a file.
            stored = part[:, [one.name for one in part if one.null_count() < len(one)]]
            for block in stored.iter_slices(BLOCK_ROWS):
                start, end = ints(block, self._edges[0]).min(), ints(block, self._edges[1]).max()
                content = spill.put(block, is_slice=len(block) < len(part))
                self._blocks.append(_Block(self.rows, int(start), int(end), content))
                self.rows += len(block)

    def parts(
        self, start: int = -(2**62), end: int = 2**62, columns: Sequence[str] | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows that touch the time range, in at least one part."""
        columns = columns or self._schema.names()
        touching = [
            n for n, one in enumerate(self._blocks) if one.start <= end and one.end >= start
        ]
        yield from (self.block(number, start, end, columns) for number in touching)
        if not touching:
            yield pl.DataFrame(schema={one: self._schema.get(one, pl.Int64) for one in columns})

    def block(self, number: int, start: int, end: int, columns: Sequence[str]) -> pl.DataFrame:
        """Return those rows of one block that touch the time range."""
        block = self._blocks[number]
        if not isinstance(content := block.content, pl.DataFrame | _SpilledBlock):
            return content(start, end, columns)
        stored = [one for one in content.columns if one in columns or one in self._edges]
        rows = content.read(stored) if isinstance(content, _SpilledBlock) else content[:, stored]
        if ROW in columns:
            rows = rows.with_row_index(ROW, block.first_row)
        if start > block.start or end < block.end:
            rows = rows.filter(pl.col(self._edges[0]) <= end, pl.col(self._edges[1]) >= start)
        if absent := set(columns).difference(rows.columns):
            rows = rows.with_columns(pl.lit(None, self._schema[one]).alias(one) for one in absent)
        return rows[:, list(columns)]

    def read(self, start: int = -(2**62), end: int = 2**62) -> pl.DataFrame:
        return pl.concat(self.parts(start, end))

    def reduced(self, reduce: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
        """Apply a function to each block, and return its results as one table."""
        return pl.concat(map(reduce, self.parts()))

    def as_remote(self, fetch: Callable[[int, int, int, Sequence[str]], pl.DataFrame]) -> Self:
        """Return this table without its rows, which `fetch` must give as `block` would."""
        other = copy(self)
        other._blocks = [
            one._replace(content=partial(fetch, number)) for number, one in enumerate(self._blocks)
        ]
        return other

    def moved_to(self, spill: SpillStore) -> Self:
        """Return this table with the blocks that it holds in memory handed to another store."""
        other = copy(self)
        other._blocks = [
            one._replace(content=spill.put(one.content, is_slice=False))
            if isinstance(one.content, pl.DataFrame)
            else one
            for one in self._blocks
        ]
        return other


class EventStore(Struct, frozen=True):
    """One process's large tables. Times are on its own clock, with GPU times corrected.

    `ledger` holds each device's time by local cause, and `host_activity` what the threads that feed
    it were doing. `host_work` names the code in its launch gaps or, for a process without a GPU,
    the work that a worker may wait for.
    """

    tables: dict[Table, BlockTable]
    devices: int

    def parts(
        self,
        name: Table,
        start: int,
        end: int,
        device: int | None = None,
        columns: Sequence[str] | None = None,
    ) -> Iterator[pl.DataFrame]:
        """Yield one device's rows, or all, that touch the time range, in at least one part."""
        if device is None or (self.devices == 1 and name not in ("counters", "allocations")):
            yield from self.tables[name].parts(start, end, columns)
            return
        asked = columns and list(dict.fromkeys([*columns, "device"]))
        for rows in self.tables[name].parts(start, end, asked):
            yield rows.filter(device=device).select(columns or pl.all())

    def read(
        self,
        name: Table,
        start: int,
        end: int,
        device: int | None = None,
        columns: Sequence[str] | None = None,
    ) -> pl.DataFrame:
        return pl.concat(self.parts(name, start, end, device, columns))

    def as_remote(self, fetch: Callable[..., pl.DataFrame]) -> Self:
        """`fetch` takes a table's name, and then the arguments of `BlockTable.block`."""
        remote = {name: one.as_remote(partial(fetch, name)) for name, one in self.tables.items()}
        return replace(self, tables=remote)

    def track(self, name: Table, start: int, end: int, device: int | None) -> Track:
        rows = self.read(name, start, end, device, ["start", "end", "value"])
        return Track.of(ints(rows, "start"), ints(rows, "end"), ints(rows, "value"))


def track_tables(tracks: dict[int, Track], start: int, end: int) -> Iterator[pl.DataFrame]:
    """Yield the track of each device as rows for a store."""
    for device, track in tracks.items():
        pieces = track.between(start, end)
        values = pieces.value.astype(np.int32)
        table = pl.DataFrame({"start": pieces.start, "end": pieces.end, "value": values})
        yield with_device(table.filter(pl.col("value") != NONE), device, len(tracks))


def with_device(table: pl.DataFrame, device: int, devices: int) -> pl.DataFrame:
    """Add the column `device`, which only a store of several devices needs."""
    return table.with_columns(device=pl.lit(device, pl.Int32)) if devices > 1 else table
