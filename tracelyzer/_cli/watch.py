"""Defines the command `tracelyzer watch`."""

import math
import sys
import time
from pathlib import Path

import click

from tracelyzer._cli.errors import reraise_as
from tracelyzer._cli.options import OUTPUT
from tracelyzer._errors import TraceError
from tracelyzer._options import STDOUT

_PROFILE_S = 5


@click.command(
    short_help="Check whether a process lacks CPU cores, or profile a running server.",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option(
    "--pid", metavar="PID", type=click.IntRange(min=1), help="A running process to watch."
)
@click.option(
    "--duration",
    metavar="SECONDS",
    type=click.FloatRange(0, 1e7, min_open=True),
    help=f"When to stop. [default: at Ctrl-C or the process's end; {_PROFILE_S} with --profile]",
)
@click.option("-o", "--output", metavar="FILE", type=OUTPUT, help="Keep the samples, for analyze.")
@click.option(
    "--profile",
    metavar="URL",
    help="Read the metrics of this vLLM, SGLang or TensorRT-LLM server, and run its profiler.",
)
def watch(
    command: tuple[str, ...],
    pid: int | None,
    duration: float | None,
    output: Path | None,
    profile: str | None,
) -> None:
    """Say whether a process and its children have the cores that they want. Linux only.

    The last line begins "diagnosis: starved", "diagnosis: throttled" or "diagnosis: fine". A
    COMMAND is ended when the watch ends.

    \b
    Examples:
      tracelyzer watch --pid 4242
      tracelyzer watch --duration 60 -o samples.jsonl -- python train.py
      tracelyzer watch --profile http://localhost:8000
    """
    if sys.platform != "linux":
        raise click.ClickException("watch needs Linux; analyze reads its samples anywhere")
    from tracelyzer._host_monitor.watch import session
    from tracelyzer._host_monitor.watch.server import Server

    with reraise_as(ValueError, click.UsageError):
        server = None if profile is None else Server(profile)
    if server and not pid and not command:
        pid = server.pid()
    if bool(pid) == bool(command):
        reason = f"found no local process of yours at {server.name}; " if server and not pid else ""
        raise click.UsageError(f"{reason}give either --pid PID or -- COMMAND")
    if output == STDOUT or math.isnan(duration or 0):
        raise click.UsageError(
            "-o needs a file" if output == STDOUT else "--duration needs a number"
        )
    if server:
        duration = duration or _PROFILE_S
        output = output or Path(time.strftime("samples-%Y%m%d-%H%M%S.jsonl"))
    with reraise_as(TraceError, click.ClickException):
        if not session.Session(session.Plan(pid, command, duration, output, server)).run():
            raise click.exceptions.Exit(1)
