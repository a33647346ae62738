"""Says what was wrong with the files that were read."""

from collections.abc import Iterator

from tracelyzer import _text
from tracelyzer._diagnosis.completeness import complete_share, longest_window_ns
from tracelyzer._host_monitor.samples.records import HostSamples
from tracelyzer._knowledge.thresholds import warnings as limits
from tracelyzer._model.imported import Damage
from tracelyzer._model.run import Run
from tracelyzer._model.schema.ranks import Process
from tracelyzer._result import Notice


def damage_warnings(run: Run) -> Iterator[Notice]:
    if truncated := [one for one in run.processes if one.is_truncated]:
        what = "Everything before the cut was read"
        if any(one.role == "gpu_worker" for one in truncated):
            window = _text.duration(longest_window_ns(run))
            what += f". The analysis covers the {window} with complete records"
            if (share := complete_share(run)) < limits.MIN_NEARLY_COMPLETE_SHARE:
                what += f", {_text.percent(share)} of the time that the input shows"
        yield Notice("cut_short", f"{_cut_clause(truncated)}. {what}.")
    elif cut := [one for one in run.processes if one.file_is_cut]:
        text = f"{_cut_clause(cut)}, but only after the last event of a process."
        yield Notice("cut_short", text)
    if damaged := [one for one in run.processes if one.repaired_events]:
        events = _text.count(sum(one.repaired_events for one in damaged), "event")
        text = f"Repaired the invalid JSON of {events} in {_text.listing(_files(damaged))}."
        yield Notice("repaired_events", text)
    if damaged := [one for one in run.processes if one.unreadable_events]:
        events = _text.count(sum(one.unreadable_events for one in damaged), "unreadable event")
        yield Notice("unreadable_events", f"Left out {events} of {_text.listing(_files(damaged))}.")
    if damaged := [one for one in run.processes if one.trailing_bytes]:
        size = _text.count(sum(one.trailing_bytes for one in damaged), "byte")
        text = f"Left out {size} after the end of {_text.listing(_files(damaged))}."
        if any(one.trailing_bytes > limits.MAX_STRAY_TRAILING_BYTES for one in damaged):
            text += " Do several ranks write to one path?"
        yield Notice("trailing_text", text)


def flaw_of(content: Damage | HostSamples) -> str | None:
    """Return what is wrong with a file, as words to follow its name, or None if nothing is."""
    if isinstance(content, HostSamples):
        lines = content.damaged_lines
        return f"has {_text.count(lines, 'damaged line')}" if lines else None
    if content.cut:
        return "is cut short"
    if events := content.repaired + content.unreadable:
        return f"has {_text.count(events, 'invalid event')}"
    if content.trailing_bytes:
        return f"has {_text.count(content.trailing_bytes, 'byte')} after the end of the trace"
    return None


def _cut_clause(processes: list[Process]) -> str:
    files = _files(processes)
    return f"{_text.listing(files)} {'is' if len(files) == 1 else 'are'} cut short"


def _files(processes: list[Process]) -> list[str]:
    return sorted({_text.quote_name(one.file) for one in processes})
