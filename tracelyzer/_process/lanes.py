"""A process's lanes: one for each GPU, or one for its main thread if it has none."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import polars as pl

from tracelyzer._intervals import NONE, Track
from tracelyzer._process import figures, host_only, sensors
from tracelyzer._process.collectives import collective_table
from tracelyzer._process.devices import (
    Device,
    as_seen_by,
    device_ledgers,
    split_devices,
)
from tracelyzer._process.functions import CodeNames, host_work
from tracelyzer._process.host import HostActivity
from tracelyzer._process.ledger import feeding_host
from tracelyzer._process.pace import overall_pace, own_times, step_pace
from tracelyzer._process.steps import find_steps
from tracelyzer._process.store import Table, track_table
from tracelyzer._process.summary import GpuSummary, Lane
from tracelyzer._tables import THREAD_STATES, Process, ints

_LAUNCHING_SHARE = 0.05


@dataclass(frozen=True)
class LaneMaker:
    process: Process
    calls: pl.DataFrame
    host: HostActivity
    on_host: pl.DataFrame
    """The host's collectives."""
    recorded: tuple[int, int]
    guess: str
    """The phase of a step that states none."""
    whole_steps: slice
    """A cut may have taken a part of the others."""

    def of_gpus(
        self, ops: pl.DataFrame, corrections: dict[int, int], busiest: int
    ) -> tuple[list[Lane], dict[Table, pl.DataFrame]]:
        """With the tables for the store."""
        host, names = self.host, CodeNames(self.host)
        devices = split_devices(ops, self.recorded[0], len(self.on_host), busiest)
        ledgers = device_ledgers(devices, self.calls, host)
        feeding = {
            d.number: as_seen_by(d, feeding_host(d.ops, host, *self.recorded)) for d in devices
        }
        work = pl.concat(
            host_work(d.ops, d.bubbles, ledgers[d.number], host, names).with_columns(
                device=pl.lit(d.number, pl.Int64)
            )
            for d in devices
        )
        lanes = [self._lane(d, ledgers[d.number], corrections[d.number]) for d in devices]
        return lanes, self._tables(ledgers, feeding, work)

    def of_host(self, no_ops: pl.DataFrame) -> tuple[list[Lane], dict[Table, pl.DataFrame]]:
        events = host_only.host_events(self.process)
        thread = host_only.main_thread(events)
        tracks = {NONE: self.host.of(thread)}
        no_steps = find_steps(no_ops, self.process.spans.clear(), self.host, self.guess)
        # OS calls also cover start-up, and are mostly those of helper threads.
        marks = self.process.spans.filter(~pl.col("layer").is_in([*THREAD_STATES, "profiler"]))
        main = thread if len(marks) else self.process.origin.pid or thread
        active = _extent(marks if len(marks) else events)
        lane = Lane(
            *(None, active, collective_table(self.on_host, no_ops), no_steps, None),
            threads=self._ids([main]),
            core_shares=sensors.core_shares(self.host, main, *active),
        )
        work = host_only.serving_work(self.process, CodeNames(self.host))
        return [lane], self._tables(tracks, tracks, work)

    def _tables(
        self, ledgers: dict[int, Track], feeding: dict[int, Track], work: pl.DataFrame
    ) -> dict[Table, pl.DataFrame]:
        return {
            "ledger": track_table(ledgers, *self.recorded),
            "host_activity": track_table(feeding, *self.recorded),
            "host_work": work,
        }

    def _lane(self, device: Device, ledger: Track, correction: int) -> Lane:
        ops, mine = device.ops, pl.col("device") == device.number
        counters = self.process.counters.filter(mine)
        thread, metrics = (
            sensors.launch_thread(ops, device.bubbles, self.host),
            sensors.gpu_metrics(ops, counters),
        )
        gpu = GpuSummary(
            device=device.number,
            activity=figures.activity(self.process.gpu_ops.filter(mine)),
            figures=figures.gpu_figures(ops, device.bubbles, ledger, counters, thread, metrics),
            clock_correction_ns=correction,
            streams=ops["stream"].n_unique(),
            unused=device.unused,
            peer_copies=ops.filter(pl.col("route") == "peer")
            .group_by("from_device", "to_device")
            .agg(pl.len(), pl.col("bytes").sum(), time=(pl.col("end") - pl.col("start")).sum()),
        )
        owned = self.on_host if device.owns_host_collectives else self.on_host.clear()
        steps, timed = (
            find_steps(ops, self.process.spans, self.host, self.guess),
            own_times(ops, self.host),
        )
        table = steps.table.with_columns(pace=step_pace(steps.table, timed))
        steps = replace(steps, table=table[self.whole_steps])
        counts = ops["thread"].drop_nulls().value_counts(normalize=True)
        threads = self._ids(
            counts.filter(pl.col("proportion") >= _LAUNCHING_SHARE)["thread"].sort()
        )
        collectives = collective_table(owned, ops)
        return Lane(gpu, _extent(ops), collectives, steps, overall_pace(timed), threads)

    def _ids(self, threads: Iterable[int]) -> list[int]:
        return [self.process.origin.thread_ids.get(one, one) for one in threads]


def _extent(events: pl.DataFrame) -> tuple[int, int]:
    return int(ints(events, "start").min()), int(ints(events, "end").max())
