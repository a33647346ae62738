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
