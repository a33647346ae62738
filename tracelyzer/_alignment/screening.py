"""Decides which of the files that were read take part, and says why the others do not."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from tracelyzer import _text
from tracelyzer._errors import (
    NeedsConverterError,
    NotATraceError,
    TraceError,
    UnsupportedTraceError,
)
from tracelyzer._importers import InputFile
from tracelyzer._knowledge.patterns import SIDE_FILES
from tracelyzer._knowledge.rules import any_of
from tracelyzer._model.skipped import SkippedFile
from tracelyzer._per_process.summary import CapturedGraph, ProcessSummary

_FileProcess = tuple[InputFile, ProcessSummary]
_BASE_PERIOD_NS = 7_889_238 * 10**9
"""PyTorch's times count from a multiple of this, which truncating or merging files can lose."""
_GRAPH_CAPTURE = re.compile(r"/(capture_traces|graph_capture_profile)/|graph_capture_rank")


def failures(outcomes: Mapping[InputFile, object]) -> list[TraceError]:
    """Return the errors of the files that could not be read, those of damaged traces first.

    One capture is often kept in two forms under one name. Either serves, without a warning.
    """
    captures = {file.capture for file, one in outcomes.items() if not isinstance(one, TraceError)}
    errors = [
        one
        for file, one in outcomes.items()
        if isinstance(one, TraceError)
        and not (isinstance(one, NeedsConverterError) and file.capture in captures)
    ]
    order: dict[type, int] = {UnsupportedTraceError: 1, NotATraceError: 2}
    return sorted(errors, key=lambda error: order.get(type(error), 0))


def screen(
    outcomes: Mapping[InputFile, object],
) -> tuple[list[ProcessSummary], list[SkippedFile]]:
    """Return the processes to analyse, and why files were left out, the gravest reason first."""
    found = [(file, p) for file, one in outcomes.items() if isinstance(one, list) for p in one]
    read = [(file, replace(p, number=number)) for number, (file, p) in enumerate(found)]
    distinct, copies = _drop_copies(read)
    served, captures = _drop_graph_captures(distinct)
    usable, truncated = _drop_truncated(served)
    errors = failures({file: one for file, one in outcomes.items() if not _is_side_file(file, one)})
    return list(_restore_lost_headers(usable)), [
        *(SkippedFile(reason, True) for reason in truncated),
        *(SkippedFile(str(error), not isinstance(error, NotATraceError)) for error in errors),
        *map(SkippedFile, [*copies, *captures]),
    ]


def _is_side_file(file: InputFile, outcome: object) -> bool:
    name = file.label.rpartition("/")[2]
    return isinstance(outcome, NotATraceError) and bool(re.fullmatch(any_of(SIDE_FILES), name))


def graphs_captured_apart(
    outcomes: Mapping[InputFile, object], kept: list[ProcessSummary]
) -> list[CapturedGraph]:
    """Return the graphs that were captured in traces of their own, if the run replays any."""
    if not any(one.launches.graph_launches for one in kept):
        return []
    run_files = {one.origin.file for one in kept}
    found = (process for one in outcomes.values() if isinstance(one, list) for process in one)
    return [
        graph for one in found if one.origin.file not in run_files for graph in one.captured_graphs
    ]


def _drop_copies(read: list[_FileProcess]) -> tuple[list[ProcessSummary], list[str]]:
    """Return each process once, from its most complete file, and a message for each copy."""
    unique: dict[object, _FileProcess] = {}
    by_key: dict[object, list[_FileProcess]] = defaultdict(list)
    originals: dict[InputFile, list[InputFile]] = defaultdict(list)
    for file, process in sorted(read, key=lambda one: _damage_order(one[1])):
        keys = [process.origin.pid, _gpu_work(process)]
        derived = process.damage.cut or process.origin.merged
        candidates = (one for key in keys if derived for one in by_key[key] if one[0] != file)
        first = next((one for one in candidates if _is_copy_of(process, one[1])), None)
        first = first or unique.setdefault(_fingerprint(process), (file, process))
        if first[1] is process:
            for key in filter(None, keys):
                by_key[key].append(first)
        originals[file].append(first[0])
    copies = [
        f"{file.label}: is a copy of {_text.listing(list(dict.fromkeys(f.label for f in own)), 2)}"
        for file, own in originals.items()
        if all(first.capture != file.capture for first in own)
    ]
    return [process for _, process in unique.values()], copies


def _damage_order(process: ProcessSummary) -> tuple[int, ...]:
    """Return a sort key that puts the most complete recording of a process first."""
    damage, ops = process.damage, process.operations
    return (
        *(damage.unfinished, -ops * damage.unfinished, process.origin.merged, damage.cut),
        *(damage.unreadable + damage.repaired, len(process.remarks)),
    )


def _fingerprint(process: ProcessSummary) -> object:
    origin = process.origin
    lanes = tuple(
        (summary.active, summary.gpu and (summary.gpu.device, summary.gpu.activity))
        for summary in process.devices
    )
    return origin.session or (origin.host, origin.rank), origin.pid, process.recorded, lanes


def _gpu_work(process: ProcessSummary) -> object:
    gpus = [summary for summary in process.devices if summary.gpu]
    return tuple(
        (summary.active[0] % _BASE_PERIOD_NS, summary.gpu and summary.gpu.activity)
        for summary in gpus
    )


def _is_copy_of(process: ProcessSummary, other: ProcessSummary) -> bool:
    """Return whether a truncated or merged trace records the same process as another.

    It may have lost the host's name, the rank and the base time.
    """
    if _gpu_work(process) and _gpu_work(process) == _gpu_work(other):
        return process.origin.merged or process.origin.rank in (None, other.origin.rank)
    ours, theirs = process.origin, other.origin
    stated = [(ours.pid, theirs.pid), (ours.host, theirs.host), (ours.rank, theirs.rank)]
    (start, end), (other_start, other_end) = process.recorded, other.recorded
    shift = round((start - other_start) / _BASE_PERIOD_NS) * _BASE_PERIOD_NS
    return (
        all(None in pair or pair[0] == pair[1] for pair in stated)
        and start - shift <= other_end
        and other_start <= end - shift
    )


def _drop_graph_captures(
    processes: list[ProcessSummary],
) -> tuple[list[ProcessSummary], list[str]]:
    """Drop traces of graph capture at start-up, which engines write beside the real traces."""

    def looks_like_capture(one: ProcessSummary) -> bool:
        return one.launches.mostly_capture or bool(_GRAPH_CAPTURE.search(one.origin.file))

    real = [one.recorded for one in processes if not one.host_time and not looks_like_capture(one)]
    captures = {
        one.number: one.origin.file
        for one in filter(looks_like_capture, processes)
        if real and not any(a <= one.recorded[1] and one.recorded[0] <= b for a, b in real)
    }
    reasons = [
        f"{_text.listing(sorted(set(captures.values())), 2)}: graph capture at start-up, which is "
        "not the run"
    ]
    kept = [one for one in processes if one.number not in captures]
    return kept, reasons if captures and not any(one.uses_captures for one in kept) else []


def _drop_truncated(processes: list[ProcessSummary]) -> tuple[list[ProcessSummary], list[str]]:
    """Drop processes whose truncated files hold too little of the run, and say which.

    Ranks are judged on the time that all recorded, so such a rank would shorten it for the others.
    One that belongs to a later run stays, or an earlier run would pass for the latest.
    """
    whole = [one for one in processes if not one.host_time and not one.is_too_truncated]
    if not whole:
        return processes, []
    last = max(whole, key=lambda one: one.recorded[1])
    present = {one.origin.rank for one in whole if one.recorded[1] >= last.recorded[0]}
    absent = set(range(last.origin.world_size or 0)) - present

    def is_later_run(one: ProcessSummary) -> bool:
        may_be_peer = absent and one.origin.rank in (None, *absent)  # whose clock is off
        return one.recorded[0] > last.recorded[1] and not may_be_peer

    truncated = {
        one.number: f"{one.origin.file}: is cut short, and too little of its GPU work is left"
        for one in processes
        if one.is_too_truncated and not one.is_server and not is_later_run(one)
    }
    return [one for one in processes if one.number not in truncated], list(truncated.values())


def _restore_lost_headers(processes: list[ProcessSummary]) -> Iterator[ProcessSummary]:
    """Give truncated traces the job size of their peers, and the rank if only one is missing.

    Some writers put these after the events, where truncation loses them.
    """
    whole = [one for one in processes if not one.damage.cut and not one.host_time]
    sizes = {one.origin.world_size for one in whole}
    absent = set(range(max(filter(None, sizes), default=0))) - {
        one.origin.rank for one in processes
    }
    for process in processes:
        origin = process.origin
        if process.damage.cut and not process.host_time and not origin.world_size and absent:
            rank = min(absent) if origin.rank is None and len(absent) == 1 else origin.rank
            if len(sizes) == 1 and rank is not None:
                origin = replace(origin, rank=rank, world_size=whole[0].origin.world_size)
        yield replace(process, origin=origin)
