"""The user's choices, from the command line or the Python API."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    jobs: int | None = None
    nsys: Path | None = None
