"""A process tree's threads: their time on a core, and in the queue for one."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tracelyzer._hosts.diagnosis import NO_DELAYS
from tracelyzer._hosts.records import ThreadSample, parse_cores
from tracelyzer._watch.reading import read

_WORTH_KEEPING = 0.005
"""Of a core, wanted."""
_STATUS = re.compile(
    r"^(Name|NStgid|NSpid|Cpus_allowed_list|nonvoluntary_ctxt_switches):\t(.*)", re.MULTILINE
)
_USER_TIME, _SYSTEM_TIME, _LAST_CORE = 11, 12, 36
"""Places in `stat`, after the name."""


class Tree:
    """A process and its descendants. One stays in it when its parent exits."""

    def __init__(self, root: int) -> None:
        self._known: set[int] = set()
        self._members = {root}

    def members(self) -> set[int]:
        """Only new processes are looked at, so a crowded host costs little."""
        alive, parents = set(psutil.pids()), {}
        for pid in alive - self._known - {os.getpid()}:
            with suppress(psutil.Error):
                parents[pid] = psutil.Process(pid).ppid()
        self._known, self._members = alive, self._members & alive
        while (
            born := {pid for pid, parent in parents.items() if parent in self._members}
            - self._members
        ):
            self._members |= born
        return self._members


@dataclass(slots=True)
class _Thread:
    pid: int
    file: int
    text: bytes
    """As last read."""
    totals: tuple[int, int, int]
    turns: int = 0
    preemptions: int | None = None
    status: dict[str, str] = field(default_factory=dict)
    ticks: dict[int, tuple[int, int]] = field(default_factory=dict)


class Threads:
    """Files stay open between ticks, which makes a reading a single system call."""

    def __init__(self, root: int, proc: Path) -> None:
        self._tree, self._proc = Tree(root), proc
        self._threads: dict[int, _Thread] = {}
        self._has_delays = read(proc / "self" / "schedstat").split()[2:] not in ([], ["0"])
        self.unavailable = set() if self._has_delays else {NO_DELAYS}
        self._ticks, self._ended = 0, set[int]()
        self.discover()

    def discover(self) -> None:
        name = "schedstat" if self._has_delays else "stat"
        self.pids = self._tree.members()
        for pid in self.pids:
            try:
                tasks = os.listdir(f"{self._proc}/{pid}/task")  # noqa: PTH208
                for tid in set(map(int, tasks)) - self._threads.keys():
                    with suppress(FileNotFoundError, ProcessLookupError):
                        self._open(pid, tid, f"{self._proc}/{pid}/task/{tid}/{name}")
            except (FileNotFoundError, ProcessLookupError):
                continue
            except OSError as error:
                self.unavailable.add(f"some threads ({error.strerror})")

    def _open(self, pid: int, tid: int, path: str) -> None:
        file = os.open(path, os.O_RDONLY)
        try:
            text = os.pread(file, 1024, 0)
        except OSError:
            os.close(file)
            raise
        self._threads[tid] = _Thread(pid, file, text, self._totals(text))

    def tick(self) -> None:
        for tid, thread in self._threads.items():
            try:
                text = os.pread(thread.file, 1024, 0)
            except OSError:
                self._ended.add(tid)
                continue
            if text != thread.text:
                (ran, waited, turns), totals = thread.totals, self._totals(text)
                thread.ticks[self._ticks] = max(totals[0] - ran, 0), max(totals[1] - waited, 0)
                thread.turns += totals[2] - turns
                thread.text, thread.totals = text, totals
        self._ticks += 1

    def collect(self, ns: int) -> list[ThreadSample]:
        """The ticks since the last call, which took `ns`."""
        samples = []
        for tid, thread in self._threads.items():
            if sum(map(sum, thread.ticks.values())) >= _WORTH_KEEPING * ns / 1000:
                samples.append(self._sample(tid, thread))
            thread.ticks, thread.turns = {}, 0
        for tid in self._ended:
            os.close(self._threads.pop(tid).file)
        self._ticks, self._ended = 0, set()
        return samples

    def close(self) -> None:
        while self._threads:
            os.close(self._threads.popitem()[1].file)

    def _totals(self, text: bytes) -> tuple[int, int, int]:
        """Microseconds on a core and waiting for one, and turns on one."""
        if self._has_delays:
            ran, waited, turns = text.split()
            return int(ran) // 1000, int(waited) // 1000, int(turns)
        fields = text.rpartition(b")")[2].split()
        ticks = int(fields[_USER_TIME]) + int(fields[_SYSTEM_TIME])
        return ticks * 1_000_000 // os.sysconf("SC_CLK_TCK"), 0, 0

    def _sample(self, tid: int, thread: _Thread) -> ThreadSample:
        folder = f"{self._proc}/{thread.pid}/task/{tid}"
        # A thread that has just ended is described as it last was.
        status = thread.status = dict(_STATUS.findall(read(f"{folder}/status"))) or thread.status
        stat = read(f"{folder}/stat").rpartition(")")[2].split()
        preemptions = int(status.get("nonvoluntary_ctxt_switches", 0))
        since = preemptions if thread.preemptions is None else thread.preemptions
        thread.preemptions = preemptions
        pids, tids = (status.get(name, "").split() for name in ("NStgid", "NSpid"))
        inner = (int(pids[-1]), int(tids[-1])) if pids[1:] and tids[1:] else None
        ticks = [thread.ticks.get(tick, (0, 0)) for tick in range(self._ticks)]
        return ThreadSample(
            pid=thread.pid,
            tid=tid,
            name=status.get("Name", "ended"),
            cores=parse_cores(status.get("Cpus_allowed_list", "")),
            ran_us=[ran for ran, _ in ticks],
            waited_us=[waited for _, waited in ticks],
            last_core=int(stat[_LAST_CORE]) if stat[_LAST_CORE:] else None,
            turns=max(thread.turns, 0),
            preemptions=max(preemptions - since, 0),
            inner=inner,
            inner_host=(read(f"{folder}/root/etc/hostname").strip()[:64] or None)
            if inner
            else None,
        )
