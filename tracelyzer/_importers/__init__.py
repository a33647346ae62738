"""The only code that knows a file format."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from tracelyzer._errors import NotATraceError, TraceError
from tracelyzer._importers.files import (
    InputFile,
    find_files,
    is_own_output,
    shown,
    without_extensions,
)
from tracelyzer._importers.formats import Format, format_of, is_compressed, unpacked
from tracelyzer._importers.kineto import read_kineto
from tracelyzer._importers.nsight import export_report, read_export
from tracelyzer._tables import Process

__all__ = ["InputFile", "find_files", "read_processes", "shown", "without_extensions"]


def read_processes(file: InputFile, scratch: Path, nsys: Path | None) -> list[Process]:
    """The processes that a file holds. Errors begin with the file's name."""
    try:
        return _read(file, scratch, nsys)
    except TraceError as error:
        name = shown(file.path) if file.named else file.label
        raise type(error)(f"{name}: {error}") from None


def _read(file: InputFile, scratch: Path, nsys: Path | None) -> list[Process]:
    if is_own_output(file.path):
        raise NotATraceError(
            "is tracelyzer's own output, not a trace; tracelyzer report opens a result or a report"
        )
    kind = format_of(file.path)
    if kind is Format.JSON:
        with unpacked(file.path) as stream:
            return [read_kineto(stream, file.label)]
    if kind is Format.NSIGHT_EXPORT and not is_compressed(file.path):
        return read_export(file.path, file.label)
    # A report is copied too, so that nsys can neither change it nor write beside it.
    with TemporaryDirectory(dir=scratch) as folder:
        copy = Path(folder, "trace.qdrep" if ".qdrep" in file.path.suffixes else "trace.nsys-rep")
        with copy.open("wb") as target, unpacked(file.path) as stream:
            shutil.copyfileobj(stream, target)
        if kind is Format.NSIGHT_REPORT:
            copy = export_report(copy, shown(file.path.name), nsys)
        return read_export(copy, file.label)
