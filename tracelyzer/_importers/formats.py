"""Tells a file's compression and format by its content, and unpacks it."""

import bz2
import errno
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Any, BinaryIO

from isal import igzip, isal_zlib

from tracelyzer._errors import NotATraceError, TraceError, os_reason

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


class Format(Enum):
    """By what the file begins with."""

    NSIGHT_EXPORT = rb"SQLite format 3\0"
    NSIGHT_REPORT = rb"NVIDIA Tegra Profiler Report"
    JSON = rb"(\xef\xbb\xbf)?\s*([\[{]|\Z)"


_COMPRESSIONS: dict[bytes, tuple[str, Callable[[BinaryIO], Any]]] = {
    b"\x1f\x8b": ("gzip", igzip.open),
    b"\x28\xb5\x2f\xfd": ("zstd", zstd.open),
    b"\xfd7zXZ": ("xz", lzma.open),
    b"BZh": ("bzip2", bz2.open),
}
_SNIFF_BYTES = 4096
_FOREIGN = {
    rb"PK\x03\x04": "is a zip archive; unpack it and give the folder",
    rb"(?s).{257}ustar": "is a tar archive; unpack it and give the folder",
    rb"\xff\xfe|\xfe\xff": "is UTF-16 text; save it as UTF-8",
    rb"(?i)\s*<(!doctype html|html)": "is an HTML page, not a trace",
    rb'(?s)\s*\{\s*"schema"\s*:.*"nodes"\s*:': (
        "is a PyTorch execution trace (the operator graph, without GPU timing); "
        "give the file that export_chrome_trace() writes"
    ),
}


def format_of(path: Path) -> Format:
    with unpacked(path) as stream:
        head = stream.read(_SNIFF_BYTES)
    if len(head) < _SNIFF_BYTES and not head.strip():
        raise TraceError("the file is empty")
    for signature, what in _FOREIGN.items():
        if re.match(signature, head):
            raise NotATraceError(what)
    for kind in Format:
        if re.match(kind.value, head):
            return kind
    raise NotATraceError(
        "is not JSON from PyTorch's profiler, nor an Nsight Systems report or export"
    )


def is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8).startswith(tuple(_COMPRESSIONS))


@contextmanager
def unpacked(path: Path) -> Iterator[BinaryIO]:
    """The file's content. Whatever fails while it is read becomes a TraceError."""
    name = "file's"
    try:
        with path.open("rb") as file:
            stream: BinaryIO = file
            for signature, (compression, opener) in _COMPRESSIONS.items():
                if file.peek(8).startswith(signature):
                    name, stream = compression, opener(file)
            yield stream
    except EOFError:
        raise TraceError(f"the {name} data is cut short; copy the file again") from None
    except (OSError, isal_zlib.error, lzma.LZMAError, zstd.ZstdError) as error:  # type: ignore[misc]
        number = getattr(error, "errno", None)
        if number in (errno.ENOSPC, errno.EDQUOT):  # from what the caller writes
            raise
        if isinstance(error, OSError) and number:
            raise TraceError(os_reason(error)) from None
        raise TraceError(f"the {name} data is damaged ({error})") from None
