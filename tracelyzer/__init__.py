"""Finds where a multi-GPU run lost its time, from its profiler traces.

The names in `__all__` are the public interface. Everything else is private.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from tracelyzer._capture import capture
from tracelyzer._errors import TraceError
from tracelyzer._options import Options, Selection
from tracelyzer._result import Result
from tracelyzer._version import __version__

__all__ = ["Result", "TraceError", "__version__", "analyze", "capture"]


def analyze(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    jobs: int | None = None,
    nsys: str | os.PathLike[str] | None = None,
    rules: str | os.PathLike[str] | None = None,
    steps: str | None = None,
    phase: str | None = None,
    time: str | None = None,
) -> Result:
    """Analyse trace files, or folders of them, as one run. Nothing is printed or kept on disk.

    `jobs` is the number of files read at once; by default it suits the input and the cores.
    `nsys` is the program that exports Nsight Systems reports; by default it is searched for.
    `rules`, `steps`, `phase` and `time` are as on the command line, such as `steps="2-9"`.
    Raises `TraceError` if the input cannot be analysed, and `ValueError` for a bad option.
    """
    from tracelyzer._pipeline import run_analysis  # polars is slow to import

    if jobs is not None and jobs < 1:
        raise ValueError(f"jobs must be at least 1, not {jobs}")
    inputs = [paths] if isinstance(paths, str | os.PathLike) else paths
    options = Options(
        jobs,
        Path(nsys) if nsys else None,
        Path(rules) if rules else None,
        Selection.parse(steps, phase, time),
    )
    return run_analysis([Path(path) for path in inputs], options, lambda done, total: None)
