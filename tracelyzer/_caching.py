"""Keeps what is made of our own files where Python keeps bytecode, and on the same terms."""

import marshal
import sys
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any
from uuid import uuid4


def recall(source: Path, key: object) -> Any:
    """What was kept with an equal key, or None. The source need not be a file."""
    with suppress(OSError, EOFError, ValueError, TypeError):
        kept_with, value = marshal.loads(_place(source).read_bytes())
        if kept_with == key:
            return value
    return None


def keep(source: Path, key: Any, value: Any) -> None:
    if not sys.dont_write_bytecode:
        draft = _place(source).with_name(uuid4().hex)
        with suppress(OSError, ValueError):  # the install may be read-only, or the value a date
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(marshal.dumps((key, value)))
            draft.replace(_place(source))


def _place(source: Path) -> Path:
    return Path(cache_from_source(f"{source}.py")).with_suffix(".kept")
