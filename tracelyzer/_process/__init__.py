"""The per-process stage: tables in, a summary and an event store out. It runs in parallel."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from tracelyzer._intervals import NONE, Track
from tracelyzer._process import figures, host_only, sensors
from tracelyzer._process.collectives import collective_table, host_collectives
from tracelyzer._process.devices import (
    Device,
    as_seen_by,
    busiest_time,
    device_ledgers,
    split_devices,
)
from tracelyzer._process.functions import CodeNames, host_work
from tracelyzer._process.gpu_clock import correct_gpu_clock
from tracelyzer._process.host import HostActivity
from tracelyzer._process.launches import classify_calls, count_launches, link_launches
from tracelyzer._process.ledger import feeding_host
from tracelyzer._process.pace import overall_pace, own_times, step_pace
from tracelyzer._process.signs import find_engine, find_signs
from tracelyzer._process.steps import find_steps
from tracelyzer._process.store import EventStore, track_table
from tracelyzer._process.streams import link_streams
from tracelyzer._process.summary import GpuSummary, Lane, ProcessSummary
from tracelyzer._tables import Process, ints


def summarise(processes: list[Process], folder: Path) -> list[ProcessSummary]:
    """Analyse each of a file's processes by itself. Large tables are written to the folder."""
    busiest = max(busiest_time(process.gpu_ops) for process in processes)
    return [_summarise(process, folder, busiest) for process in processes]


def _summarise(process: Process, folder: Path, busiest: int) -> ProcessSummary:
    calls = classify_calls(process.calls, process.gpu_ops)
    ops, corrections = _on_host_clock(link_launches(process.gpu_ops, calls), calls)
    ops = link_streams(ops, process.stream_waits)
    on_host = host_collectives(process.spans)
    host = HostActivity(process, calls, on_host)
    ops = ops.with_columns(host.at_launch(ops))
    names, signs, engine = CodeNames(host), find_signs(process), find_engine(process)
    guess = (
        "train" if "training" in signs else "unknown" if engine in (None, "pytorch") else "serve"
    )
    start = int(ints(ops, "start").min(initial=process.recorded[0]))
    end = int(ints(ops, "end").max(initial=process.recorded[1]))

    if len(ops):
        devices = split_devices(ops, start, len(on_host), busiest)
        ledgers = device_ledgers(devices, calls, host)
        feeding = {d.number: as_seen_by(d, feeding_host(d.ops, host, start, end)) for d in devices}
        lanes = [
            _lane(process, d, ledgers[d.number], host, on_host, corrections, guess) for d in devices
        ]
        work = pl.concat(
            host_work(d.ops, d.bubbles, ledgers[d.number], host, names).with_columns(
                device=pl.lit(d.number, pl.Int64)
            )
            for d in devices
        )
        host_time = None
    else:
        events = host_only.host_events(process)
        ledgers = feeding = {NONE: host.of(host_only.main_thread(events))}
        lanes = [
            Lane(
                None,
                _extent(events),
                collective_table(on_host, ops),
                find_steps(ops, process.spans.clear(), host, guess),
                None,
            )
        ]
        work = host_only.serving_work(process, names)
        host_time = host_only.host_time(process, events)

    store = EventStore(
        folder,
        {
            "gpu_ops": ops,
            "calls": calls,
            "spans": process.spans,
            "counters": process.counters,
            "ledger": track_table(ledgers, start, end),
            "host_activity": track_table(feeding, start, end),
            "host_work": work,
        },
    )
    return ProcessSummary(
        origin=process.origin,
        recorded=(start, end),
        lanes=lanes,
        launches=count_launches(calls, ops),
        dropped=process.dropped,
        remarks=process.remarks,
        has_stacks=bool((process.spans["layer"] == "python").any()),
        has_host_spans=bool(
            process.spans["layer"].is_in(["operator", "python", "annotation"]).any()
        ),
        engine=engine,
        signs=signs,
        host_time=host_time,
        store=store,
    )


def _on_host_clock(ops: pl.DataFrame, calls: pl.DataFrame) -> tuple[pl.DataFrame, dict[int, int]]:
    parts, corrections = [ops.clear()], {}
    for part in ops.partition_by("device"):
        moved, corrections[part["device"][0]] = correct_gpu_clock(part, calls)
        parts.append(moved)
    return pl.concat(parts), corrections


def _lane(
    process: Process,
    device: Device,
    ledger: Track,
    host: HostActivity,
    on_host: pl.DataFrame,
    corrections: dict[int, int],
    guess: str,
) -> Lane:
    mine = pl.col("device") == device.number
    counters = process.counters.filter(mine)
    peer_copies = (
        device.ops.filter(pl.col("route") == "peer")
        .group_by("from_device", "to_device")
        .agg(pl.len(), pl.col("bytes").sum(), time=(pl.col("end") - pl.col("start")).sum())
    )
    gpu = GpuSummary(
        device=device.number,
        activity=figures.activity(process.gpu_ops.filter(mine)),
        figures=figures.gpu_figures(
            device.ops,
            device.bubbles,
            ledger,
            counters,
            sensors.launch_thread(device.ops, device.bubbles, host),
            sensors.gpu_metrics(device.ops, counters),
        ),
        clock_correction_ns=corrections[device.number],
        unused=device.unused,
        peer_copies=peer_copies,
    )
    owned = on_host if device.owns_host_collectives else on_host.clear()
    steps, timed = find_steps(device.ops, process.spans, host, guess), own_times(device.ops, host)
    steps = replace(steps, table=steps.table.with_columns(pace=step_pace(steps.table, timed)))
    collectives = collective_table(owned, device.ops)
    return Lane(gpu, _extent(device.ops), collectives, steps, overall_pace(timed))


def _extent(events: pl.DataFrame) -> tuple[int, int]:
    return int(ints(events, "start").min()), int(ints(events, "end").max())
