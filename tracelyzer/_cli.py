"""The command line. Heavy modules are imported late, so that --help is instant."""

from pathlib import Path

import click

from tracelyzer._errors import TraceError
from tracelyzer._options import PHASES, Options, Selection
from tracelyzer._text import printable
from tracelyzer._version import __version__

_STDOUT = Path("-")
_OUTPUT = click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tracelyzer")
def main() -> None:
    """Find where a multi-GPU run lost its time."""


@main.command()
@click.argument(
    "inputs",
    metavar="INPUT...",
    nargs=-1,
    required=True,
    type=click.Path(readable=False, path_type=Path),
)
@click.option(
    "-o",
    "--output",
    metavar="REPORT.html",
    type=_OUTPUT,
    help="Where to write the report. [default: NAME-report.html, after the input]",
)
@click.option(
    "--json",
    "json_output",
    metavar="FILE|-",
    type=_OUTPUT,
    help="Also write the result as JSON; - is standard output.",
)
@click.option("--steps", metavar="RANGES", help="Only these steps, from 0: 5, 2-9, 3- or 0,4-6.")
@click.option("--phase", type=click.Choice(PHASES), help="Only the steps of this phase.")
@click.option(
    "--time", metavar="RANGE", help="Only this time, from the first GPU work: 10ms-25ms or 2s-."
)
@click.option(
    "--rules",
    metavar="FILE.toml",
    type=click.Path(readable=False, path_type=Path),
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
    type=click.Path(readable=False, path_type=Path),
    help="The nsys that exports reports. [default: $TRACELYZER_NSYS, PATH or a usual folder]",
)
def analyze(
    inputs: tuple[Path, ...],
    output: Path | None,
    json_output: Path | None,
    steps: str | None,
    phase: str | None,
    time: str | None,
    rules: Path | None,
    jobs: int | None,
    nsys: Path | None,
) -> None:
    """Analyse profiler traces and write an HTML report.

    An INPUT is a PyTorch profiler trace, an Nsight Systems report or its SQLite export, plain or
    compressed, or a folder, which is searched at any depth. Give all the ranks of a run together:
    only then can a wait be told from a slow link.

    \b
    Examples:
      tracelyzer analyze traces/
      tracelyzer analyze run.nsys-rep --phase decode
      tracelyzer analyze rank*.json.gz -o report.html --json result.json
    """
    from tracelyzer._pipeline import input_name, run_analysis
    from tracelyzer._render import html, terminal
    from tracelyzer._render.files import check_output, write_output

    try:
        options = Options(jobs, nsys, rules, Selection.parse(steps, phase, time))
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from None
    report = output or Path(f"{input_name(inputs)}-report.html")
    if json_output and json_output.resolve() == report.resolve():
        raise click.UsageError("the report and the JSON cannot go to the same place")
    try:
        for path in (report, json_output):
            if path and path != _STDOUT:
                check_output(path, [*inputs, *filter(None, [rules])])
        with terminal.reading_progress() as progress:
            result = run_analysis(inputs, options, progress)
        documents = {report: html.render(result)}
        if json_output:
            documents[json_output] = result.to_json()
        for path, text in documents.items():
            if path == _STDOUT:
                click.echo(text.encode(), nl=False)
            else:
                write_output(path, text)
    except TraceError as error:
        raise click.ClickException(printable(str(error))) from None
    terminal.show(result, None if report == _STDOUT else report, to_stderr=_STDOUT in documents)
