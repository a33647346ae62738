"""The only code that knows a file format."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from tracelyzer._errors import TraceError
from tracelyzer._importers.files import InputFile, expand, find_files, input_name, shown
from tracelyzer._importers.formats import Format
from tracelyzer._importers.gathering import Found, gather
from tracelyzer._importers.kineto import read_kineto
from tracelyzer._importers.nsight import export_report, read_export
from tracelyzer._options import Options
from tracelyzer._tables import Process
from tracelyzer._workers import Workers, started

__all__ = [
    "Format",
    "Found",
    "InputFile",
    "expand",
    "find_files",
    "gather",
    "input_name",
    "read_processes",
    "shown",
]


def read_processes(
    file: InputFile, found: Found, scratch: Path, options: Options, helpers: int = 0
) -> list[Process]:
    """The processes that a file holds. Errors begin with the file's name.

    `helpers` is how many worker processes to start for decoding it.
    """
    workers = started(helpers, scratch) if helpers else nullcontext()
    try:
        with file.at_hand(scratch, options.limits) as local:
            if found.format is Format.JSON:
                return _read_json(local, options, workers)
            if found.format is Format.NSIGHT_EXPORT and not found.compressed:
                return read_export(local.path, file.label, workers)
            with TemporaryDirectory(dir=scratch) as folder:
                copy = _exported_copy(local, found.format, Path(folder), options)
                return read_export(copy, file.label, workers)
    except TraceError as error:
        raise file.blamed(error) from None


def _read_json(
    file: InputFile, options: Options, workers: AbstractContextManager[Workers | None]
) -> list[Process]:
    with file.content(options.limits) as content:
        processes = read_kineto(content, file.label, options.limits, helpers=workers)
    processes[-1].damage.cut |= content.cut
    return processes


def _exported_copy(file: InputFile, kind: Format, folder: Path, options: Options) -> Path:
    """A report is always copied, so that nsys can neither change it nor write beside it."""
    copy = folder / ("trace.qdrep" if ".qdrep" in file.source.suffixes else "trace.nsys-rep")
    with copy.open("wb") as target, file.content(options.limits) as content:
        target.writelines(content)
    if content.cut:
        raise TraceError("is cut short, and Nsight's formats cannot be read in part; copy it again")
    if kind is Format.NSIGHT_REPORT:
        return export_report(copy, shown(file.source.name), options.nsys)
    return copy
