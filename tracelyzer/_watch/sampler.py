"""Run-queue delay twenty times a second, and everything else once."""

import resource
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

import msgspec
import psutil

from tracelyzer._errors import TraceError, os_reason
from tracelyzer._hosts.records import FORMAT, SIGNATURE, Header, Sample, parse_cores
from tracelyzer._watch.cgroups import Cgroups
from tracelyzer._watch.cores import Cores
from tracelyzer._watch.nvml import Gpus
from tracelyzer._watch.reading import read
from tracelyzer._watch.threads import Threads

_TICK_S = 0.05
_TICKS_A_CHECK = 4
_SAMPLE_S = 1
_FIRST_SAMPLE_S = 0.25
"""A command that has just started has not made its threads and workers yet."""


class Sampler:
    def __init__(self, pid: int, root: Path = Path("/")) -> None:
        """`root` holds `proc` and `sys`."""
        if pid not in psutil.pids():
            raise TraceError(f"there is no process {pid}")
        with suppress(OSError, ValueError):  # a server has thousands of threads
            resource.setrlimit(
                resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2
            )
        self._gpus = Gpus(root / "sys")
        nodes = sorted((root / "sys" / "devices" / "system" / "node").glob("node[0-9]*"))
        numa = {int(node.name[4:]): parse_cores(read(node / "cpulist")) for node in nodes}
        self.header = Header(FORMAT, socket.gethostname(), numa, self._gpus.facts)
        self._pid, self._proc = pid, root / "proc"

    def __enter__(self) -> Self:
        self._cgroups, self._threads = (
            Cgroups(self._pid, self._proc),
            Threads(self._pid, self._proc),
        )
        self._cores, self._times = Cores(self._proc), [time.time_ns()]
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.close()
        self._gpus.close()

    def samples(self, stopped: Callable[[float], bool]) -> Iterator[Sample]:
        """Until the tree has ended, or `stopped`, which waits up to the seconds given, says so."""
        due = time.monotonic()
        closes, last = due + _FIRST_SAMPLE_S, False
        while not last:
            due = max(due + _TICK_S, time.monotonic())
            last = stopped(max(due - time.monotonic(), 0))
            last |= len(self._times) % _TICKS_A_CHECK == 0 and not self._alive()
            self._threads.tick()
            self._times.append(
                max(time.time_ns(), self._times[-1] + 1)
            )  # the clock may be set back
            if last or due >= closes - _TICK_S / 2:
                yield self._sample()
                closes = due + _SAMPLE_S

    def _alive(self) -> bool:
        """A launcher may exit and leave its workers running."""
        return any(
            read(f"{self._proc}/{pid}/stat").rpartition(")")[2][1:2] not in ("", "Z")
            for pid in self._threads.pids
        )

    def _sample(self) -> Sample:
        times, self._times = self._times, self._times[-1:]
        threads = self._threads.collect(times[-1] - times[0])
        self._threads.discover()
        quotas, pressure = self._cgroups.quotas(), self._cgroups.pressure_us()
        gpus = self._gpus.samples(self._threads.pids)
        lacking = self._threads.unavailable | self._cgroups.unavailable | self._gpus.unavailable
        busy = self._cores.busy_percent()
        return Sample(times, threads, quotas, busy, pressure, gpus, sorted(lacking))


class SampleFile:
    """Each line is written whole as it comes, so a kill loses only the last second."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            if path.is_file():
                with path.open("rb") as earlier:
                    if earlier.read(len(SIGNATURE)) not in (b"", SIGNATURE):
                        raise TraceError(
                            f"will not write {path}: it holds something other than samples"
                        )
            self._file: BinaryIO = path.open("ab", buffering=0)
        except OSError as error:
            raise TraceError(f"cannot write {path}: {os_reason(error)}") from None

    def write(self, line: Header | Sample) -> None:
        """A header replaces what the file held."""
        try:
            if isinstance(line, Header) and self._path.is_file():
                self._file.truncate(0)
            self._file.write(msgspec.json.encode(line) + b"\n")
        except OSError as error:
            raise TraceError(f"cannot write {self._path}: {os_reason(error)}") from None

    def close(self) -> None:
        self._file.close()
