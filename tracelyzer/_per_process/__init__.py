"""Analyses each process by itself: its imported tables in, a summary and an event store out.

This is the stage that runs in parallel, in worker processes or on Ray.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from msgspec.structs import replace

from tracelyzer import _result
from tracelyzer._model.dataframes import DistinctNames, ints
from tracelyzer._model.imported import ImportedProcess
from tracelyzer._model.store import BlockTable, EventStore, SpillStore
from tracelyzer._per_process import host_only
from tracelyzer._per_process.copy_collectives import merge_copy_collectives
from tracelyzer._per_process.dependent_launch import without_early_starts
from tracelyzer._per_process.device_summaries import DeviceSummariser
from tracelyzer._per_process.gpu_clock import correct_gpu_clock
from tracelyzer._per_process.gpus import busy_time, by_device
from tracelyzer._per_process.host_activity import HostActivity
from tracelyzer._per_process.launches import classify_calls, count_launches, link_launches
from tracelyzer._per_process.polling import with_polls
from tracelyzer._per_process.profiler_cost import HostCosts
from tracelyzer._per_process.profiler_pauses import find_pauses
from tracelyzer._per_process.signs import find_engine, find_signs, find_users
from tracelyzer._per_process.spans import SpanSurvey
from tracelyzer._per_process.steps import Workload
from tracelyzer._per_process.summary import CapturedGraph, ProcessSummary
from tracelyzer._per_process.truncation import longest_complete_stretch
from tracelyzer._per_process.work import WorkDescriber
from tracelyzer._per_process.work.allocations import describe_allocations

_HOST_LAYERS = ["operator", "python", "annotation"]
_SPANS_IN_MEMORY_BYTES = 32 << 20
"""Spans are read many times over, so this much of them stays in memory until that is done."""


def summarise(
    processes: list[ImportedProcess], spill: SpillStore, graphs: Sequence[CapturedGraph] = ()
) -> list[ProcessSummary]:
    """Analyse each of a file's processes. The list is emptied, to free their tables early.

    `graphs` were captured in other files, and may be those that these processes replay.
    """
    activities = [_activities(process.gpu_ops) for process in processes]
    busiest = max((gpu.busy_ns for own in activities for gpu in own.values()), default=0)
    return [_summarise_first(processes, own, busiest, spill, graphs) for own in activities]


def _activities(ops: pl.DataFrame) -> dict[int, _result.Activity]:
    return {
        own["device"][0]: _result.Activity(
            ops=len(own),
            span_ns=int(ints(own, "end").max() - ints(own, "start").min()),
            busy_ns=busy_time(own),
        )
        for own in by_device(ops[:, ["device", "start", "end"]])
    }


def _summarise_first(
    waiting: list[ImportedProcess],
    activities: dict[int, _result.Activity],
    busiest: int,
    spill: SpillStore,
    graphs: Sequence[CapturedGraph],
) -> ProcessSummary:
    process = waiting.pop(0)
    calls = classify_calls(process.calls, process.gpu_ops)
    ops = link_launches(process.gpu_ops, calls)
    spans = BlockTable([process.spans], replace(spill, room=_SPANS_IN_MEMORY_BYTES))
    process = replace(process, gpu_ops=pl.DataFrame(), spans=pl.DataFrame())
    ops, corrections = _on_host_clock(ops, calls)
    ops = without_early_starts(merge_copy_collectives(ops))
    complete_share, complete_steps = float(not process.damage.unfinished), slice(None)
    if process.damage.unfinished and len(ops):
        ops, calls, complete_share, complete_steps = longest_complete_stretch(
            ops, calls, spans.read()
        )
    if not ops["start"].is_sorted():
        ops = ops.sort("start", maintain_order=True)
    survey = SpanSurvey.of(spans)
    host = HostActivity(spans, survey, with_polls(calls, ops), process.states_traced)
    ops = ops.with_row_index("op").with_columns(activity=host.at_launch(ops).astype(np.int16))
    names = pl.concat([survey.names, DistinctNames.of(ops["name"]).names[:-1]])
    signs, engine = find_signs(survey.known, ops), find_engine(names)
    first_backward = int(signs["training"][0]) if "training" in signs else None
    workload = Workload(engine not in (None, "pytorch"), first_backward)
    start = int(ints(ops, "start").min(initial=process.recorded[0]))
    end = int(ints(ops, "end").max(initial=process.recorded[1]))
    costs = HostCosts.of(process.origin.profiler, survey)
    summariser = DeviceSummariser(
        process, host, costs, (start, end), workload, complete_steps, spill
    )
    if len(ops):
        devices, tables = summariser.summarise_gpus(ops, corrections, activities, busiest)
    else:
        devices, tables = summariser.summarise_host(ops)
    host_time = None if len(ops) else host_only.host_time(process, host, names)
    del summariser, host
    is_training = first_backward is not None
    describer = WorkDescriber(spans, survey.layers, is_training)
    captured = describer.captured_graphs(calls, process.origin.rank)
    of_rank = [one for one in graphs if one.job_rank == process.origin.rank]
    ops = describer.describe(ops, devices, captured or of_rank or graphs)
    allocations = describe_allocations(process.allocations, spans, is_training)
    tables["allocations"] = BlockTable([allocations], spill)
    tables |= {"gpu_ops": BlockTable([ops], spill), "calls": BlockTable([calls], spill)}
    tables |= {"counters": BlockTable([process.counters], spill), "spans": spans.moved_to(spill)}
    return ProcessSummary(
        origin=process.origin,
        recorded=(start, end),
        profiler_pauses=find_pauses(process.recordings, calls, ops),
        devices=devices,
        launches=count_launches(calls, ops),
        dropped=process.dropped,
        remarks=process.remarks,
        damage=process.damage,
        complete_share=complete_share,
        has_stacks="python" in survey.layers,
        has_shapes=bool(survey.shapes_share),
        has_host_spans=not survey.layers.isdisjoint(_HOST_LAYERS),
        engine=engine,
        signs=signs,
        users=find_users(names),
        frames=survey.frames,
        operators=survey.operators,
        host_time=host_time,
        captured_graphs=captured,
        uses_captures=ops["from_capture"].any(),
        store=EventStore(tables, len(devices)),
    )


def _on_host_clock(ops: pl.DataFrame, calls: pl.DataFrame) -> tuple[pl.DataFrame, dict[int, int]]:
    """Return the operations with each GPU's clock corrected, and each one's largest correction."""
    parts, corrections = by_device(ops), {}
    if len(parts) > 1:  # a synchronise covers one GPU, and does not say which
        calls = calls.clear()
    for index, part in enumerate(parts):
        parts[index], corrections[part["device"][0]] = correct_gpu_clock(part, calls)
    return pl.concat(parts or [ops]), corrections
