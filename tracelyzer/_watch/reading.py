"""The kernel's small files, any of which may be absent or vanish."""

import os
from pathlib import Path

_MOST_BYTES = 1 << 20


def read(path: Path | str) -> str:
    """Empty if it cannot be read. It never blocks, whatever a container has put at the path."""
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return ""
    try:
        data = b""
        while len(data) < _MOST_BYTES and (more := os.read(file, 1 << 14)):
            data += more
        return data.decode(errors="replace")
    except OSError:
        return ""
    finally:
        os.close(file)
