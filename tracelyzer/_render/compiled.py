"""Keeps compiled templates where Python keeps bytecode. Compiling outlasts a small analysis."""

import marshal
import sys
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from uuid import uuid4

import jinja2
from jinja2.bccache import Bucket, BytecodeCache

from tracelyzer._version import __version__


class CompiledTemplates(BytecodeCache):
    """Jinja's own cache reads a file in thousands of small pieces."""

    def __init__(self, templates: Path) -> None:
        self._beside = Path(cache_from_source(str(templates / f"{__version__}.py")))

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError, EOFError, ValueError, TypeError):
            version, checksum, code = marshal.loads(self._path(bucket).read_bytes())
            if (version, checksum) == (jinja2.__version__, bucket.checksum):
                bucket.code = code

    def dump_bytecode(self, bucket: Bucket) -> None:
        if not sys.dont_write_bytecode:
            draft = self._beside.with_name(uuid4().hex)
            with suppress(OSError):  # the install may be read-only
                draft.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(marshal.dumps((jinja2.__version__, bucket.checksum, bucket.code)))
                draft.replace(self._path(bucket))

    def _path(self, bucket: Bucket) -> Path:
        return self._beside.with_name(f"{bucket.key}.{self._beside.stem}.template")
