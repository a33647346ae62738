"""Runs the importer and the per-process stage over the files, in parallel where that pays."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from tracelyzer._errors import TraceError
from tracelyzer._importers import Found, InputFile, read_processes
from tracelyzer._knowledge.rules import UserRules, adding
from tracelyzer._options import Options
from tracelyzer._process import summarise
from tracelyzer._process.store import Shelf
from tracelyzer._process.summary import ProcessSummary
from tracelyzer._workers import in_parallel

Outcome = list[ProcessSummary] | TraceError

_IN_MEMORY_BYTES = 150 << 20
"""For all the event stores together. The rest goes to files."""
_BYTES_A_WORKER = 100 << 20
"""A worker process takes about as long to start as this much takes to read."""
_BYTES_A_FILE = 10 << 20
"""Likewise the fixed cost of a file."""


def read_all(
    files: Mapping[InputFile, Found],
    folder: Path,
    options: Options,
    rules: UserRules,
    on_file: Callable[[int], None],
) -> dict[InputFile, Outcome]:
    """Each file's summaries, or why it has none. `on_file` is told how many are done."""
    read = partial(
        _read,
        folder=folder,
        room=_IN_MEMORY_BYTES // max(len(files), 1),
        options=options,
        rules=rules,
    )
    tasks = sorted(files.items(), key=lambda one: -one[1].size)
    work = sum(found.size + _BYTES_A_FILE for found in files.values())
    worth_starting = min(options.jobs or work // _BYTES_A_WORKER, len(files))
    outcomes: dict[InputFile, Outcome] = {}

    def done(task: tuple[InputFile, Found], outcome: Outcome) -> None:
        outcomes[task[0]] = outcome
        on_file(len(outcomes))

    if worth_starting > 1:
        in_parallel(read, tasks, done, worth_starting, capped=not options.jobs, folder=folder)
    else:
        for task in tasks:
            done(task, read(task))
    return outcomes


def _read(
    task: tuple[InputFile, Found], folder: Path, room: int, options: Options, rules: UserRules
) -> Outcome:
    try:
        with adding(rules):
            return summarise(read_processes(*task, folder, options), Shelf(folder, room))
    except TraceError as error:
        return error
