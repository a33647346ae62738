"""Keeps compiled templates where Python keeps bytecode. Compiling outlasts a small analysis."""

import sys
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from jinja2 import FileSystemBytecodeCache
from jinja2.bccache import Bucket

from tracelyzer._version import __version__


class CompiledTemplates(FileSystemBytecodeCache):
    def __init__(self, templates: Path) -> None:
        beside = Path(cache_from_source(str(templates / f"{__version__}.py")))
        super().__init__(str(beside.parent), f"%s.{beside.stem}.jinja")

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError, EOFError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        if not sys.dont_write_bytecode:
            with suppress(OSError):  # the install may be read-only
                Path(self.directory).mkdir(parents=True, exist_ok=True)
                super().dump_bytecode(bucket)
