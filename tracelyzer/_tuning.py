"""Settings for a process that does nothing but our analysis."""

import gc
from contextlib import suppress

ONE_THREAD = dict.fromkeys(["POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"], "1")
"""Our tables are handled in pieces so small that threads cost more than they gain."""
_MALLOC_OPTIONS = {-3: 32 << 20, -1: 96 << 20, -8: 1}
"""M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, and M_ARENA_MAX so that threads reuse each other's memory."""
_OBJECTS_A_COLLECTION = 200_000
"""More than loading the analysis makes."""


def tune_memory() -> None:
    """glibc gives large arrays back at once, and each new one then costs page faults."""
    import ctypes

    gc.set_threshold(_OBJECTS_A_COLLECTION)
    with suppress(OSError, AttributeError, TypeError):  # another C library
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def return_freed_memory() -> None:
    """Between stages, which leave holes that the next may not fit."""
    import ctypes

    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
