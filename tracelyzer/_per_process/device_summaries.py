"""Summarises each GPU of a process, or its main thread if it has none, and stores their tables."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from tracelyzer import _result
from tracelyzer._attribution.devices import Device, local_ledgers
from tracelyzer._attribution.gpu_ledger import feeding_host
from tracelyzer._execution.threads import start_in_background
from tracelyzer._model.arrays import NONE, unique_values
from tracelyzer._model.dataframes import flags, ints
from tracelyzer._model.imported import ImportedProcess
from tracelyzer._model.intervals import Track
from tracelyzer._model.store import BlockTable, SpillStore, Table, track_tables, with_device
from tracelyzer._per_process import host_only, launch_threads
from tracelyzer._per_process.collectives import collective_table
from tracelyzer._per_process.dependencies.hosts import host_dependencies
from tracelyzer._per_process.dependencies.operations import Operations
from tracelyzer._per_process.dependencies.streams import stream_dependencies
from tracelyzer._per_process.gap_code import CodeNames, host_work
from tracelyzer._per_process.gpu_clock import uncertain_gaps
from tracelyzer._per_process.gpus import split_devices
from tracelyzer._per_process.host_activity import HostActivity, launching_threads
from tracelyzer._per_process.profiler_cost import CostTally, HostCosts
from tracelyzer._per_process.self_time import profile_self_times, self_times
from tracelyzer._per_process.steps import Steps, Workload, find_steps
from tracelyzer._per_process.summary import DeviceSummary, GpuSummary
from tracelyzer._per_process.unmarked_input import with_unmarked_input

_MIN_LAUNCH_SHARE = 0.05
"""A thread that makes fewer of a GPU's launches does not count as one that launches its work."""


class DeviceSummariser(Struct, frozen=True):
    process: ImportedProcess
    host: HostActivity
    costs: HostCosts
    recorded: tuple[int, int]
    workload: Workload
    complete_steps: slice
    """A cut may have taken a part of the other steps."""
    spill: SpillStore

    def summarise_gpus(
        self,
        ops: pl.DataFrame,
        corrections: dict[int, int],
        activities: dict[int, _result.Activity],
        busiest: int,
    ) -> tuple[list[DeviceSummary], dict[Table, BlockTable]]:
        """Return each GPU's summary, and the tables for the store. The dicts are by device."""
        host, names = self.host, CodeNames(self.host, _extent(ops))
        feeding = {
            number: feeding_host(own, host, *self.recorded)
            for (number,), own in ops[:, ["device", "thread", "launch_end"]]
            .partition_by("device", as_dict=True)
            .items()
        }
        dependencies = self._dependencies(ops, feeding)
        devices = split_devices(ops, dependencies, host, self.recorded[0], busiest)
        own_views = {one.number: one.own_view(feeding[one.number]) for one in devices}
        tallies = {number: CostTally(self.costs, view) for number, view in own_views.items()}
        waits = dependencies.filter(pl.col("kind").is_in(["sync", "full_queue"]))
        finding_steps = start_in_background(
            lambda: {
                one.number: find_steps(
                    one.ops, host, self.workload, waits.filter(device=one.number)
                )
                for one in devices
            }
        )
        ledgers = local_ledgers(devices, ints(host.calls, "start")[flags(host.calls, "lost")])
        steps = finding_steps()
        summarise = start_in_background(
            lambda: [
                self._summary(device, steps[n], corrections[n], activities[n], tallies[n], ops)
                for device, n in ((one, one.number) for one in devices)
            ]
        )
        for device in (one for one in devices if not one.unused):
            ledger = uncertain_gaps(device.ops, device.bubbles).over(ledgers[device.number])
            if not self.workload.is_serving:
                own_steps = steps[device.number].table
                ledger = with_unmarked_input(ledger, device.ops, device.bubbles, own_steps, names)
            ledgers[device.number] = ledger
        work = (
            with_device(part, one.number, len(devices))
            for one in devices
            for part in host_work(one.ops, one.bubbles, ledgers[one.number], host, names)
        )
        tables = self._tables(ledgers, work)
        summaries = summarise()  # this completes the tallies
        tables["host_activity"] = self._activity_table(own_views, tallies)
        return summaries, tables | {"dependencies": BlockTable([dependencies], self.spill)}

    def summarise_host(
        self, no_ops: pl.DataFrame
    ) -> tuple[list[DeviceSummary], dict[Table, BlockTable]]:
        """Return the same for a process without GPU work, whose ledger is its main thread's."""
        host, thread = self.host, host_only.main_thread(self.host)
        tracks = {NONE: host.of(thread)}
        active, has_own_spans = host_only.extent(host)
        main = thread if has_own_spans else self.process.origin.pid or thread
        summary = DeviceSummary(
            gpu=None,
            active=active,
            collectives=collective_table(host.collectives, no_ops),
            steps=find_steps(no_ops, host, self.workload),
            self_times=None,
            threads=self._system_ids([main]),
            core_shares=launch_threads.core_shares(host, main, *active),
        )
        work = host_only.serving_work(host, self.process.recorded)
        activity = self._activity_table(tracks, {NONE: CostTally(self.costs, tracks[NONE])})
        return [summary], self._tables(tracks, work) | {"host_activity": activity}

    def _dependencies(self, table: pl.DataFrame, feeding: dict[int, Track]) -> pl.DataFrame:
        ops, calls = Operations(table), self.host.calls
        found = [stream_dependencies(ops, calls, self.process.stream_waits)]
        for device, activity in feeding.items():
            found += host_dependencies(ops, calls, device, activity, self.recorded)
        return pl.concat(found, rechunk=True)

    def _tables(
        self, ledgers: dict[int, Track], work: Iterable[pl.DataFrame]
    ) -> dict[Table, BlockTable]:
        return {
            "ledger": BlockTable(track_tables(ledgers, *self.recorded), self.spill),
            "host_work": BlockTable(work, self.spill),
        }

    def _activity_table(
        self, tracks: dict[int, Track], tallies: dict[int, CostTally]
    ) -> BlockTable:
        parts = (
            part.with_columns(profiler_ns=tallies[device].within(ints(part, "start")))
            for device, part in zip(tracks, track_tables(tracks, *self.recorded), strict=True)
        )
        return BlockTable(parts, self.spill)

    def _summary(
        self,
        device: Device,
        steps: Steps,
        correction: int,
        activity: _result.Activity,
        tally: CostTally,
        all_ops: pl.DataFrame,
    ) -> DeviceSummary:
        ops, host = device.ops, self.host
        code = tally.adding_code(self_times(ops, host))
        profile, slowdowns = profile_self_times(code, host, steps.table)
        tally.add_launches(all_ops)  # a thread pays for its launches to every GPU
        tally.add_allocator_records(
            ints(self.process.counters.filter(name="allocated_bytes"), "time")
        )
        launchers = ints(ops, "thread")
        enough = _MIN_LAUNCH_SHARE * np.count_nonzero(launchers != NONE)
        threads = (one for one in launching_threads(ops) if (launchers == one).sum() >= enough)
        on_host = host.collectives if device.owns_host_collectives else host.collectives.clear()
        return DeviceSummary(
            gpu=GpuSummary(
                device=device.number,
                activity=activity,
                clock_correction_ns=correction,
                streams=len(unique_values(ints(ops, "stream"))),
                unused=device.unused,
                launch_thread=launch_threads.launch_thread(ops, device.bubbles, host),
                kernels=_kernel_times(ops),
                profiler_ns=int(tally.by_piece.sum()),
                recording_slowdown=self.costs.slowdown,
            ),
            active=_extent(ops),
            collectives=collective_table(on_host, ops),
            steps=replace(
                steps, table=steps.table.with_columns(pace=slowdowns)[self.complete_steps]
            ),
            self_times=profile,
            threads=self._system_ids(threads),
        )

    def _system_ids(self, threads: Iterable[int]) -> list[int]:
        return [self.process.origin.thread_ids.get(one, one) for one in threads]


def _kernel_times(ops: pl.DataFrame) -> pl.DataFrame:
    length = pl.col("end") - pl.col("start")
    return (
        ops.lazy()
        .filter(pl.col("class") == "compute", kind="kernel")
        .group_by("name", maintain_order=True)
        .agg(count=pl.len(), total=length.sum(), shortest=length.min())
        .collect(engine="in-memory")
    )


def _extent(ops: pl.DataFrame) -> tuple[int, int]:
    return int(ints(ops, "start").min()), int(ints(ops, "end").max())
