"""Faults of the capture, as opposed to faults of the run."""

from tests.simulator.worker import START


def start_profiler_late(trace, after_us, *, says_so=True):
    """Drop what began earlier. Without `says_so`, the trace still claims the whole window."""
    begins = START + after_us
    (window,) = (event for event in trace.events if event["cat"] == "Trace")
    trace.events = [event for event in trace.events if event["ts"] >= begins] + [window]
    if says_so:
        window |= {"ts": begins, "dur": round(window["ts"] + window["dur"] - begins, 3)}


def drop_collective(trace, number):
    trace.events.remove([event for event in trace.events if "nccl" in event["name"]][number])


def record_graphs_whole(trace):
    """Replace the operations of each graph launch by one row, as Nsight Systems does by default."""
    launches = {e["args"]["correlation"] for e in trace.events if e["name"] == "cudaGraphLaunch"}
    graphs, others = {}, []
    for event in trace.events:
        correlation = event["args"].get("correlation")
        if event["cat"] == "kernel" and correlation in launches:
            row = graphs.setdefault(correlation, event | {"cat": "graph"})
            row["dur"] = round(event["ts"] + event["dur"] - row["ts"], 3)
        else:
            others.append(event)
    trace.events = [*others, *graphs.values()]
    return trace
