"""Writing outputs: whole or not at all, and never over a trace."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from tracelyzer._errors import TraceError, os_reason
from tracelyzer._importers import find_files


def check_output(path: Path, inputs: Sequence[Path]) -> None:
    """Refuse now, before the long work, what could not or must not be written."""
    try:
        target = path.resolve()
        if not target.parent.is_dir():
            raise TraceError(f"cannot write {path}: the folder {path.parent} does not exist")
        if target.is_file() and any(file.path.samefile(target) for file in find_files(inputs)):
            raise TraceError(f"will not write {path}: it is part of the input")
    except OSError as error:
        raise _cannot_write(path, error) from None


def write_output(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode())


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """The file takes its place only once it is whole."""
    try:
        if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        partial = target.with_name(f".tracelyzer-{uuid4().hex}")
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(target)
        finally:
            with suppress(OSError):
                partial.unlink()
    except OSError as error:
        raise _cannot_write(path, error) from None


def _cannot_write(path: Path, error: OSError) -> TraceError:
    return TraceError(f"cannot write {path}: {os_reason(error)}")
