"""One run of `watch`: the command, the server's profiler and the sampler, each always ended."""

import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tracelyzer._errors import TraceError, os_reason
from tracelyzer._hosts.diagnosis import Course
from tracelyzer._watch.display import last_line, say, showing
from tracelyzer._watch.sampler import SampleFile, Sampler
from tracelyzer._watch.server import Server, configured_folder

_GRACE_S = 10


@dataclass(frozen=True)
class Plan:
    pid: int | None
    command: Sequence[str]
    duration: float | None
    output: Path | None
    server: Server | None


def watch(plan: Plan) -> bool:
    """Whether all went well. Once sampling has begun, the diagnosis is printed whatever fails."""
    stop, problems, course = threading.Event(), list[str](), Course()
    with _stopping_on_signals(stop), ExitStack() as stack:
        sampler = Sampler(plan.pid) if plan.pid else None
        file = stack.enter_context(closing(SampleFile(plan.output))) if plan.output else None
        pid = plan.pid or stack.enter_context(_running(plan.command, problems))
        sampler = stack.enter_context(sampler or Sampler(pid))
        if file:
            file.write(sampler.header)
        # The sampler has its own thread, since a server can take long to start its profiler.
        with ThreadPoolExecutor(1) as pool, _profiling(plan, pid, problems) as start_profiler:
            sampling = pool.submit(_sample, sampler, stop, course, file, not plan.command, problems)
            try:
                start_profiler()
                stop.wait(plan.duration)
            finally:
                stop.set()
                sampling.result()
    for problem in problems:
        say(f"Error: {problem}", err=True)
    if plan.output and not plan.server:
        say(f"next: tracelyzer analyze {shlex.quote(str(plan.output))}")
    say(last_line(course))
    return not problems


def _sample(
    sampler: Sampler,
    stop: threading.Event,
    course: Course,
    file: SampleFile | None,
    may_redraw: bool,
    problems: list[str],
) -> None:
    try:
        with showing(may_redraw) as show:
            for sample in sampler.samples(stop.wait):
                diagnosis = course.add(sample)
                if file:
                    file.write(sample)
                show(sample, diagnosis)
    except TraceError as error:
        problems.append(str(error))
    finally:
        stop.set()


@contextmanager
def _stopping_on_signals(stop: threading.Event) -> Iterator[None]:
    def handle(*_: object) -> None:
        threading.Thread(target=stop.set).start()  # this thread may hold the event's lock

    numbers = [signal.SIGINT, signal.SIGTERM]
    numbers += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _running(command: Sequence[str], problems: list[str]) -> Iterator[int]:
    try:
        child = subprocess.Popen(command)
    except OSError as error:
        raise TraceError(f"cannot run {command[0]}: {os_reason(error)}") from None
    try:
        yield child.pid
    finally:
        if (status := child.poll()) is None:
            _end(child)
        elif status not in (0, -signal.SIGINT, 128 + signal.SIGINT):
            problems.append(f"{command[0]} ended with status {status}")


def _end(child: subprocess.Popen[bytes]) -> None:
    """The command is asked first, so that it can end its own workers."""
    workers = []
    with suppress(psutil.Error):
        workers = psutil.Process(child.pid).children(recursive=True)
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(_GRACE_S)
    child.kill()
    child.wait()
    for send in (psutil.Process.terminate, psutil.Process.kill):
        for worker in workers:
            with suppress(psutil.Error):
                send(worker)
        workers = psutil.wait_procs(workers, 2)[1]


@contextmanager
def _profiling(plan: Plan, pid: int, problems: list[str]) -> Iterator[Callable[[], None]]:
    server, output = plan.server, plan.output or Path()
    folder, started = output.with_name(f"{output.stem}-traces") if server else output, False

    def start() -> None:
        nonlocal started
        try:
            if server:
                server.start(folder)
                started = True
        except TraceError as error:
            problems.append(str(error))

    try:
        yield start
    finally:
        if server and server.may_be_profiling:
            say("stopping the profiler; the server may take minutes to write its traces")
            try:
                with _interruptible():
                    server.stop()
            except (TraceError, KeyboardInterrupt) as error:
                problems.append(
                    f"{error or 'interrupted'}; if it is still profiling, run "
                    f"curl -X POST {server.name}/stop_profile"
                )
    if server:
        traces = folder if folder.is_dir() else configured_folder(pid) or Path("TRACE_FOLDER")
        say(f"next: tracelyzer analyze {shlex.join(map(str, [*[traces] * started, output]))}")


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ctrl-C gives up the wait, once there has been time to send the request."""
    since = time.monotonic()

    def handle(*_: object) -> None:
        if time.monotonic() - since > 2:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
