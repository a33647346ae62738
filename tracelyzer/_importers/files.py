"""Finding input files, and opening them by their content."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from isal import igzip, isal_zlib

from tracelyzer._errors import NotATraceError, TraceError

_GZIP = b"\x1f\x8b"
_GZIP_RATIO = 20  # typical of traces; only used to plan the work
_SNIFF_BYTES = 4096
_OWN_OUTPUT = re.compile(
    rb'(?s)\s*(<!doctype html>.*content="tracelyzer"|\{\s*"schema_version".*"tracelyzer_version")'
)
_NSIGHT = "and this version reads only PyTorch profiler traces"
_FOREIGN = {
    rb"SQLite format 3": f"is an SQLite database, such as an Nsight Systems export, {_NSIGHT}",
    rb"NVIDIA Tegra Profiler Report": f"is an Nsight Systems report, {_NSIGHT}",
    rb"PK\x03\x04": "is a zip archive; unpack it and give the folder",
    rb"(?s).{257}ustar": "is a tar archive; unpack it and give the folder",
    rb"\x28\xb5\x2f\xfd": "is compressed with zstd; unpack it first",
    rb"\xff\xfe|\xfe\xff": "is UTF-16 text; save it as UTF-8",
    rb"(?i)\s*<(!doctype html|html)": "is an HTML page, not a trace",
    rb'(?s)\s*\{\s*"schema"\s*:.*"nodes"\s*:': (
        "is a PyTorch execution trace (the operator graph, without GPU timing); "
        "give the file that export_chrome_trace() writes"
    ),
    rb"(?!(\xef\xbb\xbf)?\s*([\[{]|\Z))": "is not JSON, so it is not a PyTorch profiler trace",
}


@dataclass(frozen=True)
class InputFile:
    path: Path
    label: str
    """How outputs name it: from the input down, so that no home folder is shown."""
    named: bool
    """The user named this file, as opposed to a folder that holds it."""

    def unpacked_size(self) -> int:
        """A rough figure, for sharing out work."""
        try:
            with self.path.open("rb") as file:
                return self.path.stat().st_size * (_GZIP_RATIO if file.read(2) == _GZIP else 1)
        except OSError:
            return 0  # reported when the file is read


def shown(path: Path | str) -> str:
    """A path as text that can be encoded, whatever bytes it holds."""
    return os.fsencode(path).decode(errors="replace")


def find_files(inputs: Sequence[Path]) -> list[InputFile]:
    """Every file among the inputs or below them, once."""
    found: dict[Path, InputFile] = {}
    for given in inputs:
        try:
            for file in _files_in(given):
                found.setdefault(file.path.resolve(), file)
        except OSError as error:
            raise TraceError(f"{shown(error.filename or given)}: {_reason(error)}") from None
    return list(found.values())


def _files_in(given: Path) -> list[InputFile]:
    given.stat()
    if given.is_file():
        return [InputFile(given, shown(given.name), named=True)]
    if not given.is_dir():
        raise TraceError(f"{shown(given)}: is neither a file nor a folder")
    top = Path(given.resolve().name)
    files = [
        InputFile(path, shown((top / path.relative_to(given)).as_posix()), named=False)
        for path in _walk(given, set())
        if not _is_own_output(path)
    ]
    if not files:
        raise TraceError(f"{shown(given)}: the folder holds no files to analyse")
    return files


def _is_own_output(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(_OWN_OUTPUT.match(file.read(256)))
    except OSError:
        return False  # reported when the file is read


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in visited:
            yield from _walk(path, visited)


@contextmanager
def open_json(path: Path) -> Iterator[BinaryIO]:
    """Open a plain or gzipped JSON file. Whatever fails while it is read becomes a TraceError."""
    try:
        with path.open("rb") as file:
            stream: BinaryIO = file
            if file.peek(2).startswith(_GZIP):
                stream = igzip.open(file)  # type: ignore[no-untyped-call]
            _refuse_foreign(stream.read(_SNIFF_BYTES))
            stream.seek(0)
            yield stream
    except EOFError:
        raise TraceError("the gzip data is cut short; copy the file again") from None
    except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise TraceError(f"the gzip data is damaged ({error})") from None
    except OSError as error:
        raise TraceError(_reason(error)) from None


def _refuse_foreign(head: bytes) -> None:
    if len(head) < _SNIFF_BYTES and not head.strip():
        raise TraceError("the file is empty")
    for signature, what in _FOREIGN.items():
        if re.match(signature, head):
            raise NotATraceError(what)


def _reason(error: OSError) -> str:
    return (error.strerror or str(error)).lower()
