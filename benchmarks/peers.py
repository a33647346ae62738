"""What the speed benchmark compares with: `python -m benchmarks.peers NAME PATH`."""

import sys
from pathlib import Path

COLUMNS_USED = {
    "CUPTI_ACTIVITY_KIND_KERNEL": (
        "globalPid, start, end, deviceId, contextId, streamId, correlationId, demangledName"
    ),
    "CUPTI_ACTIVITY_KIND_RUNTIME": (
        "globalTid, start, end, correlationId, nameId, eventClass, returnValue"
    ),
    "NVTX_EVENTS": "globalTid, start, end, eventType, textId, jsonTextId, text, jsonText",
}


def hta(folder: Path) -> None:
    """Its load, and its temporal, idle, launch and overlap tables. It cannot read a server's."""
    from hta.common.trace_file import create_rank_to_trace_dict
    from hta.trace_analysis import TraceAnalysis

    paths = [str(path) for path in sorted(folder.rglob("*.gz")) if "async_llm" not in path.name]
    _, files = create_rank_to_trace_dict(paths)
    analysis, ranks = TraceAnalysis(files, str(folder)), sorted(files)
    analysis.get_temporal_breakdown(visualize=False)
    analysis.get_idle_time_breakdown(ranks, visualize=False)
    analysis.get_cuda_kernel_launch_stats(ranks, visualize=False)
    analysis.get_comm_comp_overlap(visualize=False)


def hta_import(_: Path) -> None:
    import hta.trace_analysis  # noqa: F401


def floor(folder: Path) -> None:
    """Inflates each file and checks its JSON, keeping nothing."""
    import msgspec
    from isal import igzip

    for path in folder.rglob("*.gz"):
        msgspec.json.decode(igzip.decompress(path.read_bytes()), type=msgspec.Raw)


def sqlite_fetch(path: Path) -> None:
    """In batches that are thrown away, which is the fastest that sqlite3 can do it."""
    import sqlite3

    database = sqlite3.connect(path)
    for table, columns in COLUMNS_USED.items():
        present = {row[1] for row in database.execute(f"PRAGMA table_info({table})")}
        names = ", ".join(name for name in columns.split(", ") if name in present)
        cursor = database.execute(f"SELECT {names} FROM {table}")
        while cursor.fetchmany(1000):
            pass


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
