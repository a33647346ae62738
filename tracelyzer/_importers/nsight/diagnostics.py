"""Turns the warnings and errors that the profiler logged into remarks on the capture.

Its messages can hold paths, so they are never shown: each remark is in our own words.
"""

import polars as pl

from tracelyzer._importers.nsight.database import ID_BITS, Export
from tracelyzer._model.imported import Remark
from tracelyzer._text import count

_WARNING, _ERROR = 2, 3
_REMARKS_BY_PATTERN = {
    "CUPTI dropped|events were detected incomplete|incomplete CUPTI events|limit on recording": (
        Remark("Nsight Systems dropped CUDA records. Capture a shorter stretch.", "dropped_events")
    ),
    "CUDA injection initialization failed|CUDA tracing is not supported": Remark(
        "Nsight Systems could not trace CUDA on this system; see its Diagnostics Summary.",
        "profiler_error",
    ),
    "driver version .* is not supported by this build": Remark(
        "The CUDA driver is newer than this Nsight Systems, so newer calls may be missing."
    ),
    "Not all CUDA events might have been collected": Remark(
        "Nsight Systems says that CUDA events may be missing, as it routinely does. You "
        "get a warning if any launches lack their GPU work."
    ),
    "Unable to configure the collection of CPU|Scheduling information is absent": Remark(
        "Context switches could not be recorded; nsys status --environment says why."
    ),
}


def read_diagnostics(export: Export) -> pl.DataFrame:
    logged = export.read("DIAGNOSTIC_EVENT", "process severity", "text")
    return logged.filter(pl.col("severity").is_in([_WARNING, _ERROR])).drop_nulls("text")


def process_remarks(diagnostics: pl.DataFrame, process: int) -> list[Remark]:
    """Return the remarks on one process, with those on the whole session."""
    owner = pl.col("process").fill_null(0)
    own = diagnostics.filter((owner == process) | (owner % (1 << ID_BITS) == 0))
    found = [
        remark
        for pattern, remark in _REMARKS_BY_PATTERN.items()
        if own["text"].str.contains(pattern).any()
    ]
    others = own.filter(
        pl.col("severity") == _ERROR, ~pl.col("text").str.contains("|".join(_REMARKS_BY_PATTERN))
    )
    if len(others):
        errors = count(others["text"].n_unique(), "error")
        found.append(
            Remark(
                f"Nsight Systems logged {errors}; see its Diagnostics Summary.", "profiler_error"
            )
        )
    return found
