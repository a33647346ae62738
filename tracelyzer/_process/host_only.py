"""What can be said of a process that has no GPU work."""

import numpy as np
import polars as pl

from tracelyzer import _result
from tracelyzer._intervals import NONE, Track
from tracelyzer._knowledge import CODE, HOST_COLLECTIVES, PROCESS_ROLES
from tracelyzer._process.figures import short_frame, top_names
from tracelyzer._process.functions import CodeNames
from tracelyzer._process.host import with_causes
from tracelyzer._tables import Process, ints

_BEFORE_A_BATCH = [
    CODE[f"cpu.{detail}"]
    for detail in (
        "tokenization",
        "multimodal",
        "detokenization",
        "scheduling",
        "structured_output",
        "gc",
    )
]


def host_events(process: Process) -> pl.DataFrame:
    columns = ["start", "end", pl.col("thread").cast(pl.Int64), "name"]
    spans = process.spans.filter(pl.col("layer") != "off_core")
    return pl.concat(table.select(columns) for table in (spans, process.calls))


def main_thread(events: pl.DataFrame) -> int:
    """The busiest thread, not counting gloo's."""
    threads = events.filter(HOST_COLLECTIVES.label(events["name"]).is_null())["thread"].drop_nulls()
    return int(threads.mode().sort()[0]) if len(threads) else NONE


def host_time(process: Process) -> _result.HostProcess:
    origin, events = process.origin, host_events(process)
    serves = origin.world_size is None and PROCESS_ROLES.label(events["name"]).is_not_null().any()
    # Threads that show only Python frames are mostly pools asleep.
    working = [
        main_thread(events),
        *process.spans.filter(pl.col("layer") != "python")["thread"].unique(),
    ]
    threads = events.filter(pl.col("thread").is_in(working)).partition_by("thread") or [events]
    return _result.HostProcess(
        role="api_server" if serves or ".async_llm." in origin.file else "host",
        job_rank=origin.rank,
        host=origin.host,
        pid=origin.pid,
        file=origin.file,
        recorded_ns=process.recorded[1] - process.recorded[0],
        top_spans=top_names(pl.concat(map(_own_time, threads))),
    )


def serving_work(process: Process, names: CodeNames) -> pl.DataFrame:
    """The work, on any thread, that comes before a worker gets its batch."""
    spans = with_causes(process.spans).filter(pl.col("cause").is_in(_BEFORE_A_BATCH))
    spans = spans.drop_nulls("thread")
    start, end = ints(spans, "start"), ints(spans, "end")
    pieces = Track.of(start, end, np.arange(len(spans))).between(*process.recorded)
    shown = pieces.value != NONE
    rows = spans[pieces.value[shown]].select(
        pl.col("thread").cast(pl.Int64),
        "cause",
        start=pl.Series(pieces.start[shown]),
        end=pl.Series(pieces.end[shown]),
        probe=pl.lit(None, pl.Int64),
    )
    return names.named(rows)


def _own_time(spans: pl.DataFrame) -> pl.DataFrame:
    """Each span's time outside the spans within it, with paths cut to their last two parts."""
    start, end = ints(spans, "start"), ints(spans, "end")
    pieces = Track.of(start, end, np.arange(len(spans))).between(start.min(), end.max())
    shown = pieces.value != NONE
    time = np.bincount(pieces.value[shown], (pieces.end - pieces.start)[shown], len(spans))
    return spans.select(
        short_frame(pl.col("name")),
        time=pl.Series(time).cast(pl.Int64),
    )
