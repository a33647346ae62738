"""The command line. Heavy modules are imported late, so that --help is instant."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click

from tracelyzer._errors import TraceError
from tracelyzer._options import PHASES, Options, Outputs, Selection
from tracelyzer._text import printable
from tracelyzer._version import __version__


class _OutputPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).endswith(("/", os.sep)):
            self.fail(f"{printable(str(value))} is a folder; give a file's name.", param, ctx)
        return super().convert(value, param, ctx)


_INPUT = click.Path(readable=False, path_type=Path)
_OUTPUT = _OutputPath(dir_okay=False, readable=False, allow_dash=True, path_type=Path)
_OUTPUT_OPTIONS = [
    click.option(
        "-o",
        "--output",
        "report",
        metavar="REPORT.html",
        type=_OUTPUT,
        help="Where to write the report. [default: NAME-report.html, after the input]",
    ),
    click.option(
        "--json",
        metavar="FILE|-",
        type=_OUTPUT,
        help="Also write the result as JSON; - is standard output.",
    ),
    click.option(
        "--markdown", metavar="FILE|-", type=_OUTPUT, help="Also write a summary for a ticket."
    ),
    click.option("--title", metavar="TEXT", help="A title, in place of the input's name."),
    click.option("--note", metavar="TEXT", help="Context for the reader."),
    click.option(
        "--redact", is_flag=True, help="Hide hosts, paths and your own annotations' names."
    ),
    click.option("--open", "open_report", is_flag=True, help="Open the report in a browser."),
]


def _output_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OUTPUT_OPTIONS):
        command = option(command)
    return command


@contextmanager
def _failing_as(caught: type[Exception], raised: type[click.ClickException]) -> Iterator[None]:
    try:
        yield
    except caught as error:
        raise raised(printable(str(error))) from None


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tracelyzer")
def main() -> None:
    """Find where a multi-GPU run lost its time."""


@main.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=_INPUT)
@_output_options
@click.option(
    "--perfetto",
    metavar="FILE",
    type=_OUTPUT,
    help="Also write the merged, aligned trace with its causes, for ui.perfetto.dev.",
)
@click.option("--steps", metavar="RANGES", help="Only these steps, from 0: 5, 2-9, 3- or 0,4-6.")
@click.option("--phase", type=click.Choice(PHASES), help="Only the steps of this phase.")
@click.option(
    "--time", metavar="RANGE", help="Only this time, from the first GPU work: 10ms-25ms or 2s-."
)
@click.option(
    "--rules",
    metavar="FILE.toml",
    type=_INPUT,
    help="Your own patterns for kernels, functions and steps.",
)
@click.option(
    "-j",
    "--jobs",
    metavar="N",
    type=click.IntRange(min=1),
    help="Files to read at once. [default: to suit the input and the cores]",
)
@click.option(
    "--nsys",
    metavar="PROGRAM",
    type=_INPUT,
    help="The nsys that exports reports. [default: $TRACELYZER_NSYS, PATH or a usual folder]",
)
def analyze(
    inputs: tuple[Path, ...],
    steps: str | None,
    phase: str | None,
    time: str | None,
    rules: Path | None,
    jobs: int | None,
    nsys: Path | None,
    redact: bool,
    **chosen: Any,
) -> None:
    """Analyse profiler traces and write an HTML report.

    An INPUT is a PyTorch profiler trace, an Nsight Systems report or its SQLite export, plain or
    compressed, or a folder, which is searched at any depth. Give all the ranks of a run together:
    only then can a wait be told from a slow link.

    \b
    Examples:
      tracelyzer analyze traces/ --open
      tracelyzer analyze run.nsys-rep --phase decode
      tracelyzer analyze rank*.json.gz -o report.html --json result.json
      tracelyzer analyze traces/ --redact --title "Slow decode" --markdown -
    """
    from tracelyzer._pipeline import input_name, run_analysis
    from tracelyzer._render import perfetto, terminal
    from tracelyzer._render.files import check_output
    from tracelyzer._render.publish import publish

    with _failing_as(ValueError, click.UsageError):
        options = Options(jobs, nsys, rules, Selection.parse(steps, phase, time), redact)
        outputs = Outputs.parse("redacted" if redact else input_name(inputs), **chosen)
    with _failing_as(TraceError, click.ClickException):
        for path in outputs.files:
            check_output(path, [*inputs, *filter(None, [rules])])
        export = partial(perfetto.export, outputs.perfetto) if outputs.perfetto else None
        with terminal.reading_progress() as progress:
            result = run_analysis(inputs, options, progress, export)
        publish(result, outputs)


@main.command()
@click.argument("saved", metavar="RESULT", type=_INPUT)
@_output_options
def report(saved: Path, redact: bool, **chosen: Any) -> None:
    """Write the report of a saved result again, without the traces.

    RESULT is a file from --json, or an earlier report.

    \b
    Examples:
      tracelyzer report result.json --open
      tracelyzer report run-report.html --redact -o public.html
    """
    from tracelyzer._privacy import Privacy, local_users
    from tracelyzer._render.files import check_output
    from tracelyzer._render.publish import DAMAGE, publish
    from tracelyzer._saved import load_result

    name = (
        "redacted" if redact else Path(saved.name.removesuffix(".gz")).stem.removesuffix("-report")
    )
    name += "-again" * (saved.name == f"{name}-report.html")
    with _failing_as(ValueError, click.UsageError):
        outputs = Outputs.parse(name, **chosen)
    with _failing_as(TraceError, click.ClickException):
        result = load_result(saved)
        for path in outputs.files:
            check_output(path, [saved])
        if redact and not result.redacted:
            result = Privacy(local_users([saved]), redact).applied(result)
        try:
            publish(result, outputs)
        except DAMAGE:
            raise TraceError(
                f"{saved}: its values do not fit together; it is damaged, or from a later release"
            ) from None
