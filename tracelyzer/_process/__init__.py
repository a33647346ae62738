"""The per-process stage: tables in, a summary and an event store out. It runs in parallel."""

from pathlib import Path

import polars as pl

from tracelyzer._process import host_only
from tracelyzer._process.collectives import host_collectives
from tracelyzer._process.cut import whole_part
from tracelyzer._process.devices import busiest_time
from tracelyzer._process.gpu_clock import correct_gpu_clock
from tracelyzer._process.host import HostActivity
from tracelyzer._process.lanes import LaneMaker
from tracelyzer._process.launches import classify_calls, count_launches, link_launches
from tracelyzer._process.signs import find_engine, find_signs, find_users
from tracelyzer._process.store import EventStore
from tracelyzer._process.streams import link_streams
from tracelyzer._process.summary import ProcessSummary
from tracelyzer._tables import Process, ints


def summarise(processes: list[Process], folder: Path) -> list[ProcessSummary]:
    """Analyse each of a file's processes by itself. Large tables are written to the folder."""
    busiest = max(busiest_time(process.gpu_ops) for process in processes)
    return [_summarise(process, folder, busiest) for process in processes]


def _summarise(process: Process, folder: Path, busiest: int) -> ProcessSummary:
    calls = classify_calls(process.calls, process.gpu_ops)
    ops, corrections = _on_host_clock(link_launches(process.gpu_ops, calls), calls)
    whole_share, whole_steps = float(not process.damage.unfinished), slice(None)
    if process.damage.unfinished and len(ops):
        part = whole_part(ops, calls, process.spans)
        ops, calls, whole_share = part.ops, part.calls, part.share
        whole_steps = slice(0 if part.from_start else 1, -1)
    ops = link_streams(ops, process.stream_waits)
    on_host = host_collectives(process.spans)
    host = HostActivity(process, calls, on_host)
    ops = ops.with_columns(host.at_launch(ops))
    signs, engine = find_signs(process), find_engine(process)
    guess = (
        "train" if "training" in signs else "unknown" if engine in (None, "pytorch") else "serve"
    )
    start = int(ints(ops, "start").min(initial=process.recorded[0]))
    end = int(ints(ops, "end").max(initial=process.recorded[1]))
    maker = LaneMaker(process, calls, host, on_host, (start, end), guess, whole_steps)
    lanes, tables = maker.of_gpus(ops, corrections, busiest) if len(ops) else maker.of_host(ops)
    tables |= {"gpu_ops": ops, "calls": calls, "spans": process.spans, "counters": process.counters}
    return ProcessSummary(
        origin=process.origin,
        recorded=(start, end),
        lanes=lanes,
        launches=count_launches(calls, ops),
        dropped=process.dropped,
        remarks=process.remarks,
        damage=process.damage,
        whole_share=whole_share,
        has_stacks=bool((process.spans["layer"] == "python").any()),
        has_host_spans=bool(
            process.spans["layer"].is_in(["operator", "python", "annotation"]).any()
        ),
        engine=engine,
        signs=signs,
        users=find_users(process),
        host_time=None if len(ops) else host_only.host_time(process),
        store=EventStore(folder, tables),
    )


def _on_host_clock(ops: pl.DataFrame, calls: pl.DataFrame) -> tuple[pl.DataFrame, dict[int, int]]:
    parts, corrections = [ops.clear()], {}
    if ops["device"].n_unique() > 1:  # a synchronise covers one GPU, and does not say which
        calls = calls.clear()
    for part in ops.partition_by("device"):
        moved, corrections[part["device"][0]] = correct_gpu_clock(part, calls)
        parts.append(moved)
    return pl.concat(parts), corrections
