"""The CPU time, wall time and peak memory of a command and every process that it starts."""

import ctypes
import os
import resource
import subprocess
import time
from contextlib import suppress
from statistics import median
from typing import NamedTuple

import psutil

_SET_CHILD_SUBREAPER = 36
_SAMPLE_S = 0.02
_LOOK_FOR_CHILDREN_EVERY = 10


class Cost(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_mb: float
    """The sum of the processes' resident memory, mapped files and shared libraries included."""

    def __str__(self) -> str:
        return f"{self.cpu_s:7.2f} s CPU {self.wall_s:7.2f} s wall {self.peak_mb:6,.0f} MB"

    @classmethod
    def typical(cls, costs: list["Cost"]) -> "Cost":
        cpu, wall, peak = zip(*costs, strict=True)
        return cls(median(cpu), median(wall), max(peak))


def measure(command: list, environment: dict[str, str]) -> Cost:
    """Linux only. Orphans become our children, so that their time counts too."""
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    before, began = _children_cpu(), time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    running = subprocess.Popen(command, env=environment, **quiet)
    peak, turn, tree = 0, 0, []
    while running.poll() is None:
        if turn % _LOOK_FOR_CHILDREN_EVERY == 0:
            tree = psutil.Process().children(recursive=True)
        peak, turn = max(peak, sum(map(_resident, tree))), turn + 1
        time.sleep(_SAMPLE_S)
    wall = time.perf_counter() - began
    with suppress(ChildProcessError):
        while True:
            os.wait()
    if running.returncode:
        raise subprocess.CalledProcessError(running.returncode, command)
    return Cost(_children_cpu() - before, wall, peak / 1e6)


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0
