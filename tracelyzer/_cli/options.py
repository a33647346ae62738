"""The options that commands share."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from tracelyzer._cli.errors import reraise_as
from tracelyzer._inputs.limits import Limits
from tracelyzer._inputs.locations import Url, parse_location
from tracelyzer._options import PHASES
from tracelyzer._text import printable


class _Input(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return parse_location(value)


class _LocalInput(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return Path(str(parse_location(value)))  # any URL but file:// is then a missing file


class _OutputPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not self.dir_okay and str(value).endswith(("/", os.sep)):
            self.fail(f"{printable(str(value))} is a folder; give a file's name.", param, ctx)
        if isinstance(parse_location(value), Url):
            self.fail("outputs are local files, not URLs.", param, ctx)
        return super().convert(value, param, ctx)


class _Price(click.types.FloatParamType):
    name = "price"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}", value) or not float(value):
            self.fail(f"{printable(value)} is not a price; give a number such as 2.50.", param, ctx)
        return float(value)


def _parse_limits(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Limits:
    with reraise_as(ValueError, click.BadParameter):
        return Limits.parse({one.partition("=")[0]: one.partition("=")[2] for one in given})


INPUT = _Input()
OUTPUT = _OutputPath(dir_okay=False, readable=False, allow_dash=True, path_type=Path)
OUTPUT_FOLDER = _OutputPath(file_okay=False, readable=False, path_type=Path)
REDACT_OPTION = click.option(
    "--redact", is_flag=True, help="Hide hosts, paths and your own annotations' names."
)
RUN_OPTION = click.option(
    "--run",
    metavar="N",
    type=click.IntRange(min=1),
    help="Analyse this run, counted from 1, if the input holds several. [default: the latest]",
)
OUTPUT_OPTIONS = [
    click.option(
        "-o",
        "--output",
        "report",
        metavar="REPORT.html",
        type=OUTPUT,
        help="Where to write the report. [default: named after the input, in this folder]",
    ),
    click.option(
        "--json",
        metavar="FILE|-",
        type=OUTPUT,
        help="Also write the result as JSON; - is standard output.",
    ),
    click.option(
        "--markdown", metavar="FILE|-", type=OUTPUT, help="Also write a summary for a ticket."
    ),
    click.option("--title", metavar="TEXT", help="A title, in place of the input's name."),
    click.option("--note", metavar="TEXT", help="Context for the reader."),
    REDACT_OPTION,
    click.option("--open", "open_report", is_flag=True, help="Open the report in a browser."),
]


READING_OPTIONS = [
    click.option(
        "--rules",
        metavar="FILE.toml",
        type=_LocalInput(),
        help="Your own patterns for kernels, functions and steps.",
    ),
    click.option(
        "-j",
        "--jobs",
        metavar="N",
        type=click.IntRange(min=1),
        help="Worker processes. [default: to suit the input, the cores and the memory]",
    ),
    click.option(
        "--ray", metavar="ADDRESS", help="Read the files on this Ray cluster: auto or HOST:PORT."
    ),
    click.option(
        "--nsys",
        metavar="PROGRAM",
        type=_LocalInput(),
        help="The nsys that exports reports. [default: $TRACELYZER_NSYS, PATH or a usual folder]",
    ),
    click.option("--strict", is_flag=True, help="Refuse damaged files, rather than use the rest."),
    click.option(
        "--limit",
        "limits",
        metavar="NAME=NUMBER",
        multiple=True,
        callback=_parse_limits,
        help="Change a safety limit on the input: size, ratio, members, nesting or event.",
    ),
]
JUDGING_OPTIONS = [
    click.option(
        "--gpu-hour-price",
        "price",
        metavar="PRICE",
        type=_Price(),
        help="What one GPU costs an hour, in any currency, to price each loss by the day.",
    ),
    click.option(
        "--fail-above",
        metavar="NAME=PERCENT",
        multiple=True,
        help="Exit 3 if a loss is over this share of GPU time, as in cpu=20%. May be repeated.",
    ),
]
PHASE_OPTION = click.option(
    "--phase", type=click.Choice(PHASES), help="Use only the steps of this phase."
)
_Command = Callable[..., None]


def with_options(
    options: Sequence[Callable[[_Command], _Command]],
) -> Callable[[_Command], _Command]:
    """Return a decorator that adds the options to a command, in their order."""

    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
