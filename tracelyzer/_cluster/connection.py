"""Joins a running Ray cluster, or says in one line why it cannot."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from types import ModuleType
from urllib.parse import urlsplit

from tracelyzer._errors import TraceError
from tracelyzer._workers import CHECK_S

_PATIENCE_S = 5
JOINING_S = 40


@contextmanager
def connected(address: str) -> Iterator[ModuleType]:
    """Gives the module. A caller's own connection is used, and left open."""
    # That handler would abort on SIGTERM, before we have cleaned up.
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")
    try:
        import ray
    except ImportError:
        raise TraceError("--ray needs Ray; install tracelyzer[ray]") from None
    if ray.is_initialized():
        yield ray
        return
    try:
        _knock(address)
        _join(ray, address)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise TraceError(f"cannot join the Ray cluster at {address}: {last_line(error)}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def last_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1]


def _join(ray: ModuleType, address: str) -> None:
    """In another thread, Ray leaves our signal handlers alone, and we can give up."""
    joined: Future[None] = Future()

    def join() -> None:
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            joined.set_result(None)
        except Exception as error:
            joined.set_exception(error)

    threading.Thread(target=join, daemon=True).start()
    for _ in range(round(JOINING_S / CHECK_S)):
        if wait([joined], CHECK_S).done:
            return joined.result()
    raise TimeoutError("it does not answer; give the head's own port, usually 6379")


def _knock(address: str) -> None:
    """Ray itself keeps trying for minutes."""
    if address != "auto":
        place = urlsplit(address if "://" in address else f"//{address}")
        if not place.hostname or not place.port:
            raise ValueError("give auto, HOST:PORT or ray://HOST:PORT")
        socket.create_connection((place.hostname, place.port), _PATIENCE_S).close()
