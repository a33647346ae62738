"""A file of the input that was left out."""

from typing import NamedTuple


class SkippedFile(NamedTuple):
    reason: str
    """It names the file."""
    is_unreadable_trace: bool = False
    """Whether the analysis lacks something for it, which it does not for a copy or a log."""
