"""The only code that knows a file format."""

from tracelyzer._errors import TraceError
from tracelyzer._importers.files import InputFile, find_files, open_json, shown
from tracelyzer._importers.kineto import read_kineto
from tracelyzer._tables import Process

__all__ = ["InputFile", "find_files", "read_processes", "shown"]


def read_processes(file: InputFile) -> list[Process]:
    """The processes that a file holds. Errors begin with the file's name."""
    try:
        with open_json(file.path) as stream:
            return [read_kineto(stream, file.label)]
    except TraceError as error:
        name = shown(file.path) if file.named else file.label
        raise type(error)(f"{name}: {error}") from None
