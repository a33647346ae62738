"""Settings for a process that does nothing but our analysis."""

from contextlib import suppress

ONE_THREAD = dict.fromkeys(["POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"], "1")
"""Our tables are handled in pieces so small that threads cost more than they gain."""
_MALLOC_OPTIONS = {-3: 32 << 20, -1: 96 << 20}  # M_MMAP_THRESHOLD and M_TRIM_THRESHOLD


def keep_freed_memory() -> None:
    """glibc gives large arrays back at once, and each new one then costs page faults."""
    import ctypes

    with suppress(OSError, AttributeError, TypeError):  # another C library
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)
