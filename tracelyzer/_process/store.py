"""A process's events, kept for later stages to read by device and time range."""

from pathlib import Path
from typing import Literal
from uuid import uuid4

import numpy as np
import polars as pl

from tracelyzer._intervals import NONE, Track
from tracelyzer._tables import ints

Table = Literal["gpu_ops", "calls", "spans", "counters", "ledger", "host_activity", "host_work"]

_IN_MEMORY_BYTES = 128 << 10


class EventStore:
    """Small tables stay in memory; large ones are Arrow files in the folder.

    `ledger` holds each device's intervals by local cause, and `host_activity` what the threads
    that feed it were doing. `host_work` names the code in its launch gaps or, for a process
    without a GPU, the work that a worker may wait for. Times are on the process's own clock, with
    GPU times corrected.
    """

    def __init__(self, folder: Path, tables: dict[Table, pl.DataFrame]) -> None:
        self._tables: dict[Table, pl.DataFrame | Path] = {}
        for name, table in tables.items():
            if table.estimated_size() <= _IN_MEMORY_BYTES:
                self._tables[name] = table
            else:
                path = self._tables[name] = folder / f"{uuid4().hex}-{name}.arrow"
                with path.open("wb") as file:
                    table.write_ipc(file)

    def read(self, name: Table, start: int, end: int, device: int | None = None) -> pl.DataFrame:
        """The rows that touch the time range."""
        held = self._tables[name]
        table = pl.scan_ipc(held, glob=False) if isinstance(held, Path) else held.lazy()
        first, last = ("time", "time") if name == "counters" else ("start", "end")
        table = table.filter(pl.col(first) <= end, pl.col(last) >= start)
        return (table if device is None else table.filter(pl.col("device") == device)).collect()

    def track(self, name: Table, start: int, end: int, device: int | None) -> Track:
        rows = self.read(name, start, end, device)
        return Track.of(ints(rows, "start"), ints(rows, "end"), ints(rows, "value"))


def track_table(tracks: dict[int, Track], start: int, end: int) -> pl.DataFrame:
    """The tracks of some devices, as rows for the store."""
    tables = []
    for device, track in tracks.items():
        pieces = track.between(start, end)
        columns = {"start": pieces.start, "end": pieces.end, "value": pieces.value.astype(np.int32)}
        table = pl.DataFrame(columns).with_columns(device=pl.lit(device, pl.Int64))
        tables.append(table.filter(pl.col("value") != NONE))
    return pl.concat(tables)
