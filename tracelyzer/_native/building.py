"""Compiles the loops. Installers run this file by itself, so it needs only the standard library."""

import os
import shlex
import subprocess
import zlib
from pathlib import Path

FOLDER = Path(__file__).parent
_FLAGS = ["-std=c99", "-O3", "-ffp-contract=off", "-fPIC", "-shared"]


def library_name() -> str:
    """It changes with the sources, so that a library from other sources is never loaded."""
    return f"loops-{zlib.crc32(b''.join(map(Path.read_bytes, _sources()))):08x}.so"


def build(folder: Path) -> Path | None:
    """The library, or None without a working compiler."""
    target = folder / library_name()
    draft = target.with_suffix(f".{os.getpid()}.so")
    compiler = shlex.split(os.environ.get("CC") or "cc")
    try:
        subprocess.run([*compiler, *_FLAGS, "-o", draft, *_sources()], check=True)
        return draft.replace(target)
    except (OSError, subprocess.CalledProcessError):
        draft.unlink(missing_ok=True)
        return None


def _sources() -> list[Path]:
    return sorted(FOLDER.glob("*.c"))
