"""Writing outputs: all of them whole or none at all, and never over a trace."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self
from uuid import uuid4

from tracelyzer._errors import TraceError, os_reason
from tracelyzer._importers.files import holds_capture, is_own_output
from tracelyzer._importers.search import holds_input


def check_output(path: Path, traces: Sequence[Path], others: Sequence[Path | None]) -> None:
    """Refuse now, before the long work, what could not or must not be written.

    Our own earlier outputs among the `traces` are not read, and may be replaced.
    """
    try:
        target = Path(os.path.realpath(path))
        if not target.parent.is_dir():
            raise TraceError(f"cannot write {path}: the folder {path.parent} does not exist")
        inputs = [*filter(None, others), *([] if is_own_output(target) else traces)]
        if target.is_file() and holds_input(inputs, target):
            raise TraceError(f"will not write {path}: it is part of the input")
        if holds_capture(target):  # as when a pattern follows an option that lacks its value
            raise TraceError(f"will not write {path}: it holds a trace; name another file")
        if not _is_special(path) and not os.access(target.parent, os.W_OK):
            raise TraceError(f"cannot write {path}: its folder is read-only; choose another place")
    except OSError as error:
        raise _cannot_write(path, error) from None


class Drafts:
    """Files that take their places together, once all are whole."""

    def __init__(self) -> None:
        self._drafts: dict[Path, Path] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for draft in self._drafts.values():
            with suppress(OSError):
                draft.unlink()

    @contextmanager
    def writing(self, path: Path) -> Iterator[BinaryIO]:
        try:
            if _is_special(path):
                with path.open("wb") as file:
                    yield file
                return
            self._drafts[path] = path.resolve().with_name(f".tracelyzer-{uuid4().hex}")
            with self._drafts[path].open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())  # some file systems report a full disk only now
        except OSError as error:
            raise _cannot_write(path, error) from None

    def commit(self) -> None:
        for path, draft in self._drafts.items():
            try:
                draft.replace(path.resolve())
            except OSError as error:
                raise _cannot_write(path, error) from None


def _is_special(path: Path) -> bool:
    """A device or a pipe cannot be replaced."""
    return path.exists() and not path.is_file()


def _cannot_write(path: Path, error: OSError) -> TraceError:
    return TraceError(f"cannot write {path}: {os_reason(error)}")
