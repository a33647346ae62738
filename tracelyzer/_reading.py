"""Runs the importer and the per-process stage over the files, in parallel where that pays."""

import signal
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from tracelyzer._errors import TraceError
from tracelyzer._importers import InputFile, read_processes
from tracelyzer._knowledge.rules import UserRules, adding
from tracelyzer._options import Options
from tracelyzer._process import summarise
from tracelyzer._process.summary import ProcessSummary

Outcome = list[ProcessSummary] | TraceError

_BYTES_A_WORKER = 100 << 20
"""A worker process takes about as long to start as this much takes to read."""
_BYTES_A_FILE = 10 << 20
"""Likewise the fixed cost of a file."""
_MOST_WORKERS = 16


def read_all(
    files: Sequence[InputFile],
    folder: Path,
    options: Options,
    rules: UserRules,
    on_file: Callable[[int], None],
) -> list[Outcome]:
    """Each file's summaries, or why it has none. `on_file` is told how many are done."""
    read = partial(_read, folder=folder, nsys=options.nsys, rules=rules)
    sizes = [file.unpacked_size() + _BYTES_A_FILE for file in files]
    largest_first = sorted(range(len(files)), key=lambda index: -sizes[index])
    worth_starting = min(options.jobs or sum(sizes) // _BYTES_A_WORKER, len(files))
    if worth_starting > 1:
        finished = _in_parallel(files, largest_first, read, worth_starting, not options.jobs)
    else:
        finished = ((index, read(files[index])) for index in largest_first)
    outcomes: dict[int, Outcome] = {}
    for index, outcome in finished:
        outcomes[index] = outcome
        on_file(len(outcomes))
    return [outcomes[index] for index in range(len(files))]


def _read(file: InputFile, folder: Path, nsys: Path | None, rules: UserRules) -> Outcome:
    try:
        with adding(rules):
            return summarise(read_processes(file, folder, nsys), folder)
    except TraceError as error:
        return error


def _in_parallel(
    files: Sequence[InputFile],
    order: list[int],
    read: Callable[[InputFile], Outcome],
    workers: int,
    capped: bool,
) -> Iterator[tuple[int, Outcome]]:
    # Unlike multiprocessing, loky neither forks polars' threads nor imports the caller's script.
    import loky

    if capped:
        workers = min(workers, loky.cpu_count(), _MOST_WORKERS)
    one_thread = dict.fromkeys(["POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    pool = loky.ProcessPoolExecutor(workers, env=one_thread, initializer=_ignore_interrupts)
    try:
        futures = {pool.submit(read, files[index]): index for index in order}
        for future in loky.as_completed(futures):
            yield futures[future], future.result()
    except loky.BrokenProcessPool:
        raise TraceError(
            "a worker process died, perhaps for lack of memory; try again with --jobs 1"
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _ignore_interrupts() -> None:
    """Ctrl-C reaches the whole process group, and only the parent should answer it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
