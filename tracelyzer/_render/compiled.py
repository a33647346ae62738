"""Keeps compiled templates. Compiling outlasts a small analysis."""

from pathlib import Path

import jinja2
from jinja2.bccache import Bucket, BytecodeCache

from tracelyzer._caching import keep, recall
from tracelyzer._version import __version__


class CompiledTemplates(BytecodeCache):
    """Jinja's own cache reads a file in thousands of small pieces."""

    def __init__(self, templates: Path) -> None:
        self._folder = templates

    def load_bytecode(self, bucket: Bucket) -> None:
        bucket.code = recall(self._folder / bucket.key, _key(bucket))

    def dump_bytecode(self, bucket: Bucket) -> None:
        keep(self._folder / bucket.key, _key(bucket), bucket.code)


def _key(bucket: Bucket) -> tuple[str, ...]:
    return __version__, jinja2.__version__, bucket.checksum
