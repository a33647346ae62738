"""files -> tables -> per-process analysis -> cross-rank analysis -> result."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tracelyzer._conclusions import Run, conclude, rank_jobs
from tracelyzer._conclusions.hosts.alone import conclude_samples
from tracelyzer._errors import NeedsConverterError, NotATraceError, TraceError
from tracelyzer._importers import InputFile, find_files, shown, without_extensions
from tracelyzer._importers.samples import HostSamples, holds_samples, read_samples
from tracelyzer._knowledge import EXTENSIBLE
from tracelyzer._knowledge.rules import adding, read_user_rules
from tracelyzer._options import Options, Selection
from tracelyzer._privacy import Privacy, local_users
from tracelyzer._process.summary import ProcessSummary
from tracelyzer._ranks import Servers, analyse_job, find_runs
from tracelyzer._reading import Outcome, read_all
from tracelyzer._result import Result

Progress = Callable[[int, int], None]
"""Told how many files have been read, and of how many."""
Export = Callable[[Run, Privacy], None]
"""Called while the run's events can still be read."""


def run_analysis(
    inputs: Sequence[Path], options: Options, progress: Progress, export: Export | None = None
) -> Result:
    if not inputs:
        raise TraceError("no input was given")
    rules = read_user_rules(options.rules, EXTENSIBLE) if options.rules else {}
    files = find_files(inputs)
    users = local_users(file.path for file in files)
    sampled = {file: read_samples(file) for file in files if holds_samples(file)}
    samples = [one for one in sampled.values() if isinstance(one, HostSamples)]
    files = [file for file in files if file not in sampled]
    unread = _errors(sampled)
    progress(0, len(files))
    try:
        with TemporaryDirectory(prefix="tracelyzer-") as folder, adding(rules):
            outcomes = read_all(
                files, Path(folder), options, rules, lambda done: progress(done, len(files))
            )
            by_file = dict(zip(files, outcomes, strict=True))
            errors = [*unread, *_errors(by_file)]
            processes, copies = _distinct(by_file)
            skipped = [*map(str, errors), *copies]
            if not processes:
                _refuse_unless_samples_serve(inputs, errors, samples, options, export)
                result = conclude_samples(input_name(inputs), samples, skipped)
                return Privacy(users, options.redact).applied(result)
            run = _analyse(processes, skipped, options.selection, samples)
            privacy = Privacy(users.union(*(one.users for one in processes)), options.redact)
            result = privacy.applied(conclude(input_name(inputs), run))
            if export:
                export(run, privacy)
            return result
    except OSError as error:
        raise TraceError(
            f"cannot use the temporary folder ({error.strerror or error}); set TMPDIR to another"
        ) from None


def input_name(inputs: Sequence[Path]) -> str:
    """The one input's name without its extensions, or the name of the folder that holds several."""
    paths = [path.absolute() if path.is_file() else path.resolve() for path in inputs]
    one_folder = len({path.parent for path in paths}) == 1
    path = paths[0].parent.resolve() if len(paths) > 1 and one_folder else paths[0]
    return without_extensions(shown(path.name)) or "trace"


def _errors(outcomes: Mapping[InputFile, object]) -> list[TraceError]:
    """A file that the user named must be usable. Others in a folder are skipped and listed.

    One capture is often kept in two forms under one name. Either serves, without a warning.
    """
    captures = {file.capture for file, one in outcomes.items() if not isinstance(one, TraceError)}
    errors = []
    for file, outcome in outcomes.items():
        if isinstance(outcome, TraceError):
            if file.named:
                raise outcome
            if not (isinstance(outcome, NeedsConverterError) and file.capture in captures):
                errors.append(outcome)
    errors.sort(key=lambda error: isinstance(error, NotATraceError))  # damaged traces matter more
    return errors


def _refuse_unless_samples_serve(
    inputs: Sequence[Path],
    errors: list[TraceError],
    samples: list[HostSamples],
    options: Options,
    export: Export | None,
) -> None:
    if not samples:
        raise TraceError(f"{shown(inputs[0])}: holds no usable trace; {errors[0]}")
    if export or options.selection.description:
        raise TraceError(
            f"{shown(inputs[0])}: holds only host samples; --steps, --phase, --time and --perfetto "
            "need a trace"
        )


def _distinct(outcomes: Mapping[InputFile, Outcome]) -> tuple[list[ProcessSummary], list[str]]:
    """Each process once, and the files that only repeat others."""
    read = [(file, one) for file, one in outcomes.items() if isinstance(one, list)]
    unique: dict[object, tuple[InputFile, ProcessSummary]] = {}
    copies = []
    for file, processes in sorted(read, key=lambda one: sum(len(p.remarks) for p in one[1])):
        firsts = [unique.setdefault(_fingerprint(one), (file, one))[0] for one in processes]
        if all(first.capture != file.capture for first in firsts):
            copies.append(f"{file.label}: is a copy of {firsts[0].label}")
    return [process for _, process in unique.values()], copies


def _fingerprint(process: ProcessSummary) -> object:
    origin = process.origin
    lanes = tuple(
        (lane.active, lane.gpu and (lane.gpu.device, lane.gpu.activity)) for lane in process.lanes
    )
    return origin.session or (origin.host, origin.rank), origin.pid, process.recorded, lanes


def _analyse(
    processes: list[ProcessSummary],
    skipped: list[str],
    selection: Selection,
    samples: list[HostSamples],
) -> Run:
    without_gpu = [process for process in processes if process.host_time]
    workers = [process for process in processes if not process.host_time]
    servers_apart = [p for p in without_gpu if p.host_time and p.host_time.role != "api_server"]
    *other_runs, latest = find_runs(workers or servers_apart or without_gpu)
    if other_runs:
        start, end = min(job.recorded[0] for job in latest), max(job.recorded[1] for job in latest)
        members = {id(worker.process) for job in latest for worker in job.workers}
        without_gpu = [
            process
            for process in without_gpu
            if id(process) in members
            or (process.recorded[0] <= end and start <= process.recorded[1])
        ]
    without_gpu.sort(key=lambda process: (process.origin.rank or 0, process.origin.pid or 0))
    servers = Servers(without_gpu if workers else [])
    jobs = rank_jobs([analyse_job(job, servers, selection) for job in latest])
    return Run(jobs, without_gpu, other_runs, skipped, selection, samples)
