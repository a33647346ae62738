"""A process's events, kept in blocks for later stages to read by device and time range."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, Self
from uuid import uuid4

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE, Track
from tracelyzer._tables import conform, ints

Table = Literal["gpu_ops", "calls", "spans", "counters", "ledger", "host_activity", "host_work"]

BLOCK_ROWS = 250_000


@dataclass
class Shelf:
    """Keeps blocks in memory while there is room, and then as Arrow files in the folder."""

    folder: Path
    room: int

    def put(self, block: pl.DataFrame, alone: bool) -> pl.DataFrame | Path:
        """A block that is not alone would keep its whole table in memory."""
        if alone and (size := block.estimated_size()) <= self.room:
            self.room -= int(size)
            return block
        with (path := self.folder / f"{uuid4().hex}.arrow").open("wb") as file:
            block.write_ipc_stream(file)
        return path


Fetch = Callable[[int, int], pl.DataFrame]
"""A block's rows that touch a time range."""


class _Block(NamedTuple):
    first: int
    last: int
    held: pl.DataFrame | Path | Fetch

    def rows(self, start: int, end: int) -> pl.DataFrame:
        if isinstance(self.held, Path):
            with self.held.open("rb") as file:
                rows = pl.read_ipc_stream(file)
        elif isinstance(self.held, pl.DataFrame):
            rows = self.held
        else:
            return self.held(start, end)
        if start <= self.first <= self.last <= end:
            return rows
        first, last = map(pl.col, _edges(rows))
        return rows.filter(first <= end, last >= start)


def _edges(table: pl.DataFrame) -> tuple[str, str]:
    return ("time", "time") if "time" in table.columns else ("start", "end")


class Blocks:
    """A table of which only a part need be in memory."""

    def __init__(self, parts: Iterable[pl.DataFrame], shelf: Shelf) -> None:
        """There must be a part, if only an empty one."""
        self._blocks: list[_Block] = []
        self.rows = 0
        for part in parts:
            self.empty = part.clear()
            opening, closing = _edges(part)
            self.rows += len(part)
            # Nulls take no memory until they are read back from a file.
            part = part.drop(one.name for one in part if one.null_count() == len(one) > 0)
            for block in part.iter_slices(BLOCK_ROWS):
                first, last = ints(block, opening).min(), ints(block, closing).max()
                held = shelf.put(block, alone=len(block) == len(part))
                self._blocks.append(_Block(int(first), int(last), held))

    def parts(self, start: int = -(2**62), end: int = 2**62) -> Iterator[pl.DataFrame]:
        """The rows that touch the time range, in at least one part."""
        touching = [one for one in self._blocks if one.first <= end and one.last >= start]
        for block in touching:
            rows = block.rows(start, end)
            yield rows if rows.width == self.empty.width else conform(rows, self.empty.schema)
        if not touching:
            yield self.empty

    def block(self, number: int, start: int, end: int) -> pl.DataFrame:
        return self._blocks[number].rows(start, end)

    def afar(self, fetch: Callable[[int, int, int], pl.DataFrame]) -> Self:
        """The same table without its rows, which `fetch` gives as `block` would."""
        other = copy(self)
        other._blocks = [
            one._replace(held=partial(fetch, number)) for number, one in enumerate(self._blocks)
        ]
        return other

    def shelved(self, shelf: Shelf) -> Self:
        """The same table, with what it holds in memory put on the shelf."""
        other = copy(self)
        other._blocks = [
            one._replace(held=shelf.put(one.held, alone=True))
            if isinstance(one.held, pl.DataFrame)
            else one
            for one in self._blocks
        ]
        return other

    def read(self, start: int = -(2**62), end: int = 2**62) -> pl.DataFrame:
        return joined(self.parts(start, end))

    def reduced(self, reduce: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
        """What a function leaves of each block."""
        return joined(map(reduce, self.parts()))


def joined(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    first, *others = parts
    return pl.concat([first, *others]) if others else first


@dataclass(frozen=True)
class EventStore:
    """Times are on the process's own clock, with GPU times corrected.

    `ledger` holds each device's intervals by local cause, and `host_activity` what the threads
    that feed it were doing. `host_work` names the code in its launch gaps or, for a process
    without a GPU, the work that a worker may wait for.
    """

    tables: dict[Table, Blocks]
    devices: int

    def parts(
        self, name: Table, start: int, end: int, device: int | None = None
    ) -> Iterator[pl.DataFrame]:
        """The rows that touch the time range, in at least one part."""
        for rows in self.tables[name].parts(start, end):
            is_all = device is None or (self.devices == 1 and name in _ONLY_OF_LANES)
            yield rows if is_all else rows.filter(pl.col("device") == device)

    def read(self, name: Table, start: int, end: int, device: int | None = None) -> pl.DataFrame:
        return joined(self.parts(name, start, end, device))

    def afar(self, fetch: Callable[[Table, int, int, int], pl.DataFrame]) -> Self:
        tables = {name: table.afar(partial(fetch, name)) for name, table in self.tables.items()}
        return replace(self, tables=tables)

    def track(self, name: Table, start: int, end: int, device: int | None) -> Track:
        rows = self.read(name, start, end, device)
        return Track.of(ints(rows, "start"), ints(rows, "end"), ints(rows, "value"))


_ONLY_OF_LANES = ("ledger", "host_activity")


def track_tables(tracks: dict[int, Track], start: int, end: int) -> Iterator[pl.DataFrame]:
    """The tracks of some devices, as rows for the store."""
    for device, track in tracks.items():
        pieces = track.between(start, end)
        said = pieces.value != NONE
        value = pieces.value[said].astype(np.int32)
        table = pl.DataFrame({"start": pieces.start[said], "end": pieces.end[said], "value": value})
        yield table.with_columns(device=pl.lit(device, pl.Int64))
