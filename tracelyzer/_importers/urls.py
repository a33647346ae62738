"""Inputs in object stores and on servers, through fsspec.

They travel as paths, which keep only one slash after the protocol.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

from tracelyzer._errors import TraceError

_URL = re.compile(r"([a-z][a-z0-9]+):/(.+)", re.DOTALL)
_WITHOUT_HOST = ("file", "local", "memory")
_WEB = ("http", "https")
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Remote:
    url: str
    size: int

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with _reaching(self.url) as (system, name), system.open(name, **_blocks(self.url)) as file:
            yield cast(BinaryIO, file)

    def download(self, target: Path) -> None:
        with _reaching(self.url) as (system, name):
            system.get_file(name, str(target))


def url_of(path: Path) -> str | None:
    found = _URL.fullmatch(path.as_posix())
    if not found or os.path.lexists(path):
        return None
    return f"{found[1]}://{'/' * (found[1] in _WITHOUT_HOST)}{found[2]}"


def without_secrets(url: str) -> str:
    """A password or a signature must not reach a report."""
    bare = re.sub(r"^(\w+:/+)[^/]*@", r"\1", url)
    return bare.partition("?")[0] if bare.partition(":")[0] in _WEB else bare


def listed(url: str) -> dict[str, Remote]:
    """By the path below the URL, which is empty if it names a file. It may be a pattern."""
    protocol = url.partition(":")[0]
    with _reaching(url) as (system, name):
        if protocol in _WEB or system.isfile(name):
            return {"": Remote(url, system.size(name) or 0)}
        top = re.split(r"[^/]*[*?[]", name)[0].rstrip("/")
        found = system.find(name, detail=True) if top == name else system.glob(name, detail=True)
        base = re.split(r"[^/]*[*?[]", url)[0].rstrip("/")
        sizes = {
            path.removeprefix(top).lstrip("/"): facts["size"] or 0
            for path, facts in sorted(found.items())
            if facts["type"] == "file" and not path.endswith("/")
        }
        if not sizes:
            system.ls(name)  # which says why, where the others keep silent
            raise FileNotFoundError
    return {below: Remote(f"{base}/{below}", size) for below, size in sizes.items()}


def _blocks(url: str) -> dict[str, int]:
    """Not every web server can send a part of a file, so those are streamed."""
    return {"block_size": 0 if url.partition(":")[0] in _WEB else _BLOCK_BYTES}


@contextmanager
def _reaching(url: str) -> Iterator[tuple[Any, str]]:
    try:
        from fsspec.core import url_to_fs

        yield url_to_fs(url)
    except TraceError:
        raise
    except ImportError as error:
        raise TraceError(
            f"cannot be opened ({error}); install tracelyzer[s3], or fsspec's package for the store"
        ) from None
    except FileNotFoundError:
        raise TraceError("no such file or folder") from None
    except Exception as error:  # each store's library has errors of its own
        reason = re.sub(r"\w+://\S+", lambda one: without_secrets(one[0]), str(error))
        raise TraceError(f"cannot be read ({reason or type(error).__name__})") from None
