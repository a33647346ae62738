"""A few loops in C, where there was a compiler at install. Each has a twin in numpy."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracelyzer._native.building import FOLDER, library_name

_TYPES = {np.dtype(one) for one in (np.int64, np.uint64, np.float64, np.bool_)}
_pointer_into: Any = (ctypes.c_char * 0).from_buffer


def _load() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(str(FOLDER / library_name()))
    except OSError:
        return None


library = _load()


def call(name: str, *arguments: bytes | int | NDArray[Any]) -> int:
    """Arrays must be of the loop's own types. The result means nothing for a loop that has none."""
    assert library
    loop = getattr(library, name)
    loop.restype = ctypes.c_int64
    return int(loop(*map(_converted, arguments)))


def packed(values: NDArray[np.integer[Any]]) -> NDArray[np.int64]:
    """As the loops take integers."""
    return np.ascontiguousarray(values, np.int64)


def _converted(argument: bytes | int | NDArray[Any]) -> object:
    if isinstance(argument, np.ndarray):
        flags = argument.flags
        assert flags.c_contiguous
        assert argument.dtype in _TYPES
        if flags.writeable:  # several times quicker
            return _pointer_into(argument)
        return ctypes.c_void_p(argument.ctypes.data)
    return argument if isinstance(argument, bytes) else ctypes.c_int64(argument)
