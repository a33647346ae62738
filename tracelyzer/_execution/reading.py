"""Runs the importer and the per-process stage over the files, in parallel where that pays."""

from collections.abc import Generator, Iterator, Sequence
from itertools import accumulate, repeat
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from tracelyzer._errors import TraceError
from tracelyzer._execution.capacity import release_freed_memory, workers_that_fit
from tracelyzer._execution.threads import second_thread
from tracelyzer._execution.workers import in_completion_order, start_workers
from tracelyzer._importers import read_processes
from tracelyzer._importers.gathering import Detection
from tracelyzer._inputs.files import InputFile
from tracelyzer._knowledge.rules import UserRules, using_user_rules
from tracelyzer._model.store import SpillStore
from tracelyzer._options import Options
from tracelyzer._per_process import summarise
from tracelyzer._per_process.summary import CapturedGraph, ProcessSummary

Task = tuple[InputFile, Detection]
Outcome = list[ProcessSummary] | TraceError

IN_MEMORY_BYTES = 128 << 20
"""How much all the event stores together may keep in memory. The rest goes to files."""
_MAX_SENT_BYTES = 1 << 20
"""How much of one file's stores a worker sends back directly. Files carry more than this faster."""
_WORKER_START_BYTES = 100 << 20
"""A worker process takes about as long to start as this much trace takes to read."""
_FILE_OVERHEAD_BYTES = 10 << 20
"""The fixed cost of a file is about that of reading this much trace."""
_MIN_SPLIT_FILE_BYTES = 300 << 20
"""From this size, a file that is most of the input is decoded by several workers together."""
_IDLE_WORKER_BYTES = 200 << 20


class Reader(Struct, frozen=True):
    """Reads and summarises one file. It can be sent to a worker process or to a Ray node."""

    folder: Path
    room: int
    """How many bytes one file's event stores may keep in memory."""
    options: Options
    rules: UserRules
    graphs: Sequence[CapturedGraph] = ()
    """The graphs whose capture was found in an earlier reading of the files."""

    def __call__(self, task: Task, helpers: int = 0) -> Outcome:
        try:
            with using_user_rules(self.rules), second_thread(helpers > 0):
                processes = read_processes(*task, self.folder, self.options, helpers)
                if helpers:
                    release_freed_memory()
                return summarise(processes, SpillStore(self.folder, self.room), self.graphs)
        except TraceError as error:
            return error


def read_locally(
    tasks: Sequence[Task], read: Reader
) -> Generator[tuple[Task, Outcome], None, None]:
    """Yield each file's summaries or its error, as it finishes. The tasks come largest first."""
    jobs = read.options.jobs
    if tasks and _dwarfs_the_rest(*tasks):
        helpers = jobs or workers_that_fit(repeat(_IDLE_WORKER_BYTES))
        helpers = min(helpers, tasks[0][1].size * 3 // _MIN_SPLIT_FILE_BYTES)
        yield tasks[0], read(tasks[0], helpers if helpers > 1 else 0)
        tasks = tasks[1:]
    count = min(jobs or sum(map(_cost, tasks)) // _WORKER_START_BYTES, len(tasks))
    if count > 1 and not jobs:
        count = min(count, workers_that_fit(sorted(map(memory_for, tasks), reverse=True)))
    if count <= 1:
        yield from ((task, read(task)) for task in tasks)
    elif jobs:
        yield from _read_in_parallel([], tasks, count, read)
    else:  # this process takes a share, which saves starting one more
        share = _first_share(tasks, count)
        yield from _read_in_parallel(tasks[:share], tasks[share:], count - 1, read)


def memory_for(task: Task) -> int:
    """Return roughly how many bytes a worker needs to read the file."""
    return _IDLE_WORKER_BYTES + int(task[1].size * task[1].importer.memory)


def _read_in_parallel(
    own_tasks: Sequence[Task], worker_tasks: Sequence[Task], worker_count: int, read: Reader
) -> Iterator[tuple[Task, Outcome]]:
    read_in_worker = replace(read, room=min(read.room, _MAX_SENT_BYTES))
    with start_workers(worker_count, read.folder) as workers:
        pending = {workers.submit(read_in_worker, task): task for task in worker_tasks}
        for task in own_tasks:
            yield task, read(task)
            for future in [future for future in pending if future.done()]:
                yield pending.pop(future), future.result()
        for future in in_completion_order(pending):
            yield pending[future], future.result()


def _first_share(tasks: Sequence[Task], process_count: int) -> int:
    """Return how many of the first tasks come nearest to one process's share of the work."""
    totals = list(accumulate(map(_cost, tasks)))
    distances = [abs(total - totals[-1] / process_count) for total in totals]
    return distances.index(min(distances)) + 1


def _cost(task: Task) -> int:
    return task[1].size + _FILE_OVERHEAD_BYTES


def _dwarfs_the_rest(task: Task, *others: Task) -> bool:
    rest = sum(detection.size for _, detection in others)
    return task[1].size > max(2 * rest, _MIN_SPLIT_FILE_BYTES)
