"""Runs the stages in order: find the files, read each, build the run, and diagnose it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from msgspec import Struct

from tracelyzer import _text
from tracelyzer._alignment.build import build_run
from tracelyzer._alignment.jobs import find_runs
from tracelyzer._alignment.rank_tables import recording_rows
from tracelyzer._alignment.screening import failures, graphs_captured_apart, screen
from tracelyzer._alignment.unnamed_collectives import find_unnamed_collectives, with_collectives
from tracelyzer._attribution.ledgers import attribute
from tracelyzer._diagnosis import conclude
from tracelyzer._diagnosis.damage import flaw_of
from tracelyzer._diagnosis.hosts.alone import conclude_samples
from tracelyzer._diagnosis.warnings import describe_runs
from tracelyzer._errors import NotATraceError, TraceError
from tracelyzer._execution.capacity import release_freed_memory
from tracelyzer._execution.reading import IN_MEMORY_BYTES, Reader, read_locally
from tracelyzer._execution.threads import second_thread
from tracelyzer._host_monitor.samples.records import HostSamples
from tracelyzer._importers import input_name
from tracelyzer._importers.gathering import Detection, Detections, gather
from tracelyzer._importers.samples import read_samples
from tracelyzer._inputs.files import InputFile
from tracelyzer._inputs.locations import Location, display_name, local_paths
from tracelyzer._inputs.saved_tables import MANIFEST_NAME, find_saved_tables
from tracelyzer._inputs.search import expand_patterns, find_files
from tracelyzer._knowledge.rules import UserRules, using_user_rules
from tracelyzer._knowledge.user_rules import read_user_rules
from tracelyzer._model.imported import Damage
from tracelyzer._model.names import short_frames
from tracelyzer._model.run import Run
from tracelyzer._options import Options, Selection
from tracelyzer._per_process.summary import CapturedGraph, ProcessSummary
from tracelyzer._result import Result, name_origins
from tracelyzer._result.comparison import Comparison
from tracelyzer._result.loading import is_own_output, load_result
from tracelyzer._result.privacy import Privacy
from tracelyzer._saved_tables.reading import SavedTables
from tracelyzer._saved_tables.writing import write_tables
from tracelyzer._text.homes import local_users

Progress = Callable[[int, int], None]
"""Is called with the number of files read so far, and the number in all."""
Export = Callable[[Run, Privacy], None]
"""Is called while the run's events can still be read."""
TablesFolder = Callable[[], AbstractContextManager[Path]]
"""Gives the empty folder into which the run's tables are written."""
_MIN_OPS_FOR_SECOND_THREAD = 300_000
"""With this many GPU operations in one process, the later stages gain from a second thread."""
_Outcomes = Mapping[InputFile, list[ProcessSummary] | HostSamples | TraceError]


class Source(Struct, frozen=True):
    """What an input holds: a run whose time has yet to be attributed, or else only host samples."""

    name: str
    run: Run | None
    privacy: Privacy
    is_damaged: bool
    """Whether --strict would have refused it."""
    samples: Sequence[HostSamples] = ()
    skipped: Sequence[str] = ()

    def require_run(self) -> Run:
        if not self.run:
            raise TraceError(f"{self.name}: holds only host samples; tables need a trace too")
        return self.run


def run_analysis(
    inputs: Sequence[Location],
    options: Options,
    progress: Progress,
    export: Export | None = None,
    tables_folder: TablesFolder | None = None,
) -> Result:
    with ExitStack() as stack:
        source = read_input(inputs, options, progress, stack)
        if not source.run:
            if export or options.selection.description or options.unprofiled:
                raise TraceError(
                    f"{display_name(inputs[0])}: holds only host samples; --steps, --phase, "
                    "--time, --unprofiled and --perfetto need a trace"
                )
            if not tables_folder:
                result = conclude_samples(source.name, source.samples, list(source.skipped))
                return source.privacy.clean_result(result)
        stack.enter_context(_prepare_for_size(source.require_run(), options))
        run = attribute(source.require_run(), options.selection)
        result = source.privacy.clean_result(conclude(source.name, run, options.unprofiled))
        if export:
            export(run, source.privacy)
        if tables_folder:
            whole = run if options.selection == Selection() else attribute(run, Selection())
            with tables_folder() as folder:
                write_tables(folder, whole, source.privacy, result.name, source.is_damaged)
        return result


def result_of(inputs: Sequence[Location], options: Options, progress: Progress) -> Result:
    """Return one side of a comparison, which is a saved result or else something to analyse."""
    if len(inputs) == 1 and is_own_output(inputs[0]):
        # An earlier release kept more of some names, which would then not match today's.
        return Privacy(set(), redact=False).clean_result(load_result(inputs[0]))
    return run_analysis(inputs, options, progress)


def public_comparison(
    comparison: Comparison, results: Collection[Result], inputs: Sequence[Location], redact: bool
) -> Comparison:
    privacy = Privacy(local_users(local_paths(inputs)), redact)
    return privacy.clean_comparison(comparison, results)


def read_input(
    inputs: Sequence[Location], options: Options, progress: Progress, stack: ExitStack
) -> Source:
    """Read traces or open saved tables. The run's events can be read until `stack` is closed."""
    if not inputs:
        raise TraceError("no input was given")
    rules = read_user_rules(options.rules) if options.rules else {}
    inputs = expand_patterns(inputs)
    if folder := find_saved_tables(inputs):
        saved = SavedTables(folder, options)
        stack.enter_context(saved.blame_errors())
        manifest = saved.manifest
        return Source(manifest.name, saved.to_run(), saved.privacy(), manifest.from_damaged_files)
    with using_user_rules(rules):
        return _read_traces(inputs, options, rules, progress, stack)


def _read_traces(
    inputs: Sequence[Location],
    options: Options,
    rules: UserRules,
    progress: Progress,
    stack: ExitStack,
) -> Source:
    files, name = find_files(inputs), input_name(inputs)
    folder = stack.enter_context(_temporary_folder())
    detections, reading = gather(files, folder, options.limits), stack.enter_context(ExitStack())
    outcomes = _read(detections, folder, options, rules, progress, reading)
    if (damage := _first_damage(outcomes)) and options.strict:
        raise damage
    samples = [one for one in outcomes.values() if isinstance(one, HostSamples)]
    processes, skipped = screen(outcomes)
    privacy = _privacy(local_users(local_paths(one.location for one in files)), processes, options)
    if not processes:
        _require_samples(inputs, outcomes)
        return Source(name, None, privacy, bool(damage), samples, [one.reason for one in skipped])
    runs = find_runs(processes)
    inferred = find_unnamed_collectives([job for jobs in runs for job in jobs])
    graphs = graphs_captured_apart(outcomes, processes)
    if inferred or graphs:
        # Each process's ledger depends on which kernels are collectives, and its operators on the
        # graphs' captures. So all are read again.
        del outcomes, processes, runs
        reading.close()
        rules = with_collectives(rules, inferred)
        outcomes = _read(detections, folder, options, rules, progress, reading, graphs)
        processes, skipped = screen(outcomes)
        runs = find_runs(processes)
    if (number := options.run or len(runs)) > len(runs):
        described = describe_runs(recording_rows(runs, 0, 0))
        raise TraceError(f"{name}: has no run {number}, only {described}")
    run = build_run(runs, number, processes, skipped, samples, inferred)
    return Source(name, run, privacy, bool(damage))


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    try:
        with TemporaryDirectory(prefix="tracelyzer-") as folder:
            yield Path(folder)
    except OSError as error:
        raise TraceError(
            f"cannot use the temporary folder ({error.strerror or error}); set TMPDIR to another"
        ) from None


def _prepare_for_size(run: Run, options: Options) -> AbstractContextManager[None]:
    """If the run has a very large process, give back freed memory and allow a second thread."""
    op_counts = run.table("ranks").group_by("process").agg(pl.col("ops").sum())["ops"]
    if is_large := max(op_counts) >= _MIN_OPS_FOR_SECOND_THREAD:
        release_freed_memory()
    return second_thread(is_large and options.jobs != 1 and not options.ray)


def _privacy(users: set[str], processes: list[ProcessSummary], options: Options) -> Privacy:
    none = pl.Series("name", dtype=pl.Categorical)
    frames = pl.concat([none, *(one.frames for one in processes)]).unique()
    operators = pl.concat([none, *(one.operators for one in processes)]).unique()
    is_genuine = name_origins.judge_by_traces(short_frames(frames), operators)
    return Privacy(users.union(*(one.users for one in processes)), options.redact, is_genuine)


def _read(
    detections: Detections,
    folder: Path,
    options: Options,
    rules: UserRules,
    progress: Progress,
    stack: ExitStack,
    graphs: Sequence[CapturedGraph] = (),
) -> _Outcomes:
    """Return what each file holds. The event stores can be read until `stack` is closed."""
    tasks = [
        (file, one)
        for file, one in detections.items()
        if isinstance(one, Detection) and one.format.importer
    ]
    tasks.sort(key=lambda task: -task[1].size)
    reader = Reader(folder, IN_MEMORY_BYTES // max(len(tasks), 1), options, rules, graphs)
    if options.ray and tasks:
        from tracelyzer._execution.cluster import read_on_cluster

        finishing = stack.enter_context(read_on_cluster(options.ray, tasks, reader))
    else:
        finishing = stack.enter_context(closing(read_locally(tasks, reader)))
    progress(0, len(tasks))
    read = {}
    for (file, _), outcome in finishing:
        read[file] = outcome
        progress(len(read), len(tasks))
    return {
        file: one
        if isinstance(one, TraceError)
        else read.get(file) or read_samples(file, options.limits)
        for file, one in detections.items()
    }


def _first_damage(outcomes: _Outcomes) -> TraceError | None:
    """Return the error that --strict raises, if any. A folder's logs and the like may stay."""
    errors = failures(outcomes)
    for file, outcome in outcomes.items():
        if isinstance(outcome, TraceError):
            if outcome in errors and (file.named or not isinstance(outcome, NotATraceError)):
                return outcome
            continue
        contents: Sequence[Damage | HostSamples] = (
            [outcome] if isinstance(outcome, HostSamples) else [p.damage for p in outcome]
        )
        if flaw := next(filter(None, map(flaw_of, contents)), None):
            return file.name_in(TraceError(f"{flaw}; without --strict, the rest is analysed"))
    return None


def _require_samples(inputs: Sequence[Location], outcomes: _Outcomes) -> None:
    """Raise unless the input, which holds no trace, has host samples."""
    if not outcomes and (saved := _tables_within(inputs)):
        raise TraceError(
            f"{display_name(inputs[0])}: holds only saved tables; give {display_name(saved)}"
        )
    if not outcomes:
        raise TraceError(f"{display_name(inputs[0])}: the folder holds no files to analyse")
    if not any(isinstance(one, HostSamples) for one in outcomes.values()):
        first, *others = failures(outcomes)
        if not all(file.named for file in outcomes):
            raise TraceError(f"{display_name(inputs[0])}: holds no usable trace; {first}")
        more = f" ({_text.count(len(others), 'more file')} failed too)" if others else ""
        raise TraceError(f"{first}{more}")


def _tables_within(inputs: Sequence[Location]) -> Path | None:
    found = (one.parent for path in local_paths(inputs) for one in path.rglob(MANIFEST_NAME))
    return min(found, default=None)
