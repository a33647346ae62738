"""Joins a running Ray cluster, or says in one line why it cannot."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from urllib.parse import urlsplit

from tracelyzer._errors import TraceError

_PATIENCE_S = 5


@contextmanager
def connected(address: str) -> Iterator[ModuleType]:
    """Gives the module. A caller's own connection is used, and left open."""
    try:
        import ray
    except ImportError:
        raise TraceError("--ray needs Ray; install tracelyzer[ray]") from None
    if ray.is_initialized():
        yield ray
        return
    try:
        _knock(address)
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise TraceError(f"cannot join the Ray cluster at {address}: {last_line(error)}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def last_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1]


def _knock(address: str) -> None:
    """Ray itself keeps trying for minutes."""
    if address != "auto":
        place = urlsplit(address if "://" in address else f"//{address}")
        if not place.hostname or not place.port:
            raise ValueError("give auto, HOST:PORT or ray://HOST:PORT")
        socket.create_connection((place.hostname, place.port), _PATIENCE_S).close()
