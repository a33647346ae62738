"""Finds the input files, and names them."""

import os
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracelyzer._errors import TraceError, os_reason
from tracelyzer._importers.formats import is_compressed

_COMPRESSION_RATIO = 20  # typical of traces; only used to plan the work
_EXTENSIONS = re.compile(r"(\.(pt|trace|jsonl?|sqlite|nsys-rep|qdrep|gz|zst|xz|bz2))+$")
_OWN_OUTPUT = re.compile(
    rb'(?s)\s*(<!doctype html>.*content="tracelyzer"|### tracelyzer: '
    rb'|\{\s*("schema_version".*)?"tracelyzer_version")'
)


@dataclass(frozen=True)
class InputFile:
    path: Path
    label: str
    """How outputs name it: from the input down, so that no home folder is shown."""
    named: bool
    """The user named this file, as opposed to a folder that holds it."""

    @property
    def capture(self) -> Path:
        """The same for a trace and its compressed or exported forms."""
        return self.path.resolve().parent / without_extensions(self.path.name)

    def unpacked_size(self) -> int:
        """A rough figure, for sharing out work."""
        try:
            ratio = _COMPRESSION_RATIO if is_compressed(self.path) else 1
            return self.path.stat().st_size * ratio
        except OSError:
            return 0  # reported when the file is read


def shown(path: Path | str) -> str:
    """A path as text that can be encoded, whatever bytes it holds."""
    return os.fsencode(path).decode(errors="replace")


def without_extensions(name: str) -> str:
    return _EXTENSIONS.sub("", name)


def find_files(inputs: Sequence[Path]) -> list[InputFile]:
    """Every file among the inputs or below them, once."""
    found: dict[Path, InputFile] = {}
    for given in inputs:
        try:
            for file in _files_in(given):
                found.setdefault(file.path.resolve(), file)
        except OSError as error:
            raise TraceError(f"{shown(error.filename or given)}: {os_reason(error)}") from None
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
        if not is_own_output(path)
    ]
    if not files:
        raise TraceError(f"{shown(given)}: the folder holds no files to analyse")
    return files


def is_own_output(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            head = file.read(1024)
        if head.startswith(b"\x1f\x8b"):
            head = zlib.decompressobj(wbits=31).decompress(head, 256)
        return bool(_OWN_OUTPUT.match(head[:256]))
    except (OSError, zlib.error):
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
