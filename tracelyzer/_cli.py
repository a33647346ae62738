"""The command line. Heavy modules are imported late, so that --help is instant."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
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


class _Price(click.types.FloatParamType):
    name = "price"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}", value) or not float(value):
            self.fail(f"{printable(value)} is no price; give a number such as 2.50.", param, ctx)
        return float(value)


_GATE_FAILED = 3
_NAME_LETTERS = 50
_INPUT = click.Path(readable=False, path_type=Path)
_OUTPUT = _OutputPath(dir_okay=False, readable=False, allow_dash=True, path_type=Path)
_OUTPUT_OPTIONS = [
    click.option(
        "-o",
        "--output",
        "report",
        metavar="REPORT.html",
        type=_OUTPUT,
        help="Where to write the report. [default: named after the input, in this folder]",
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


_READING_OPTIONS = [
    click.option(
        "--rules",
        metavar="FILE.toml",
        type=_INPUT,
        help="Your own patterns for kernels, functions and steps.",
    ),
    click.option(
        "-j",
        "--jobs",
        metavar="N",
        type=click.IntRange(min=1),
        help="Files to read at once. [default: to suit the input and the cores]",
    ),
    click.option(
        "--nsys",
        metavar="PROGRAM",
        type=_INPUT,
        help="The nsys that exports reports. [default: $TRACELYZER_NSYS, PATH or a usual folder]",
    ),
]
_JUDGING_OPTIONS = [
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
_PHASE_OPTION = click.option(
    "--phase", type=click.Choice(PHASES), help="Only the steps of this phase."
)
_Command = Callable[..., None]


def _with(options: Sequence[Callable[[_Command], _Command]]) -> Callable[[_Command], _Command]:
    return lambda command: reduce(lambda done, option: option(done), reversed(options), command)


def _exit_if_any(failures: Iterable[str]) -> None:
    if lines := [f"Gate failed: {printable(failure)}" for failure in failures]:
        click.echo("\n".join(lines), err=True)
        raise click.exceptions.Exit(_GATE_FAILED)


@contextmanager
def _failing_as(caught: type[Exception], raised: type[click.ClickException]) -> Iterator[None]:
    try:
        yield
    except caught as error:
        raise raised(printable(str(error))) from None


@contextmanager
def _blaming(*saved: Path) -> Iterator[None]:
    """A saved result's values may be of the right types, and still not fit together."""
    from jinja2 import TemplateError
    from polars.exceptions import PolarsError

    try:
        yield
    except (ArithmeticError, LookupError, PolarsError, TemplateError, TypeError, ValueError):
        if not saved:
            raise
        raise TraceError(
            f"{' or '.join(map(str, dict.fromkeys(saved)))}: its values do not fit together; it is "
            "damaged, or from a later release"
        ) from None


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tracelyzer")
def main() -> None:
    """Find where a multi-GPU run lost its time."""


@main.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=_INPUT)
@_with([*_OUTPUT_OPTIONS, *_JUDGING_OPTIONS])
@click.option(
    "--perfetto",
    metavar="FILE",
    type=_OUTPUT,
    help="Also write the merged, aligned trace with its causes, for ui.perfetto.dev.",
)
@click.option("--steps", metavar="RANGES", help="Only these steps, from 0: 5, 2-9, 3- or 0,4-6.")
@_PHASE_OPTION
@click.option(
    "--time", metavar="RANGE", help="Only this time, from the first GPU work: 10ms-25ms or 2s-."
)
@_with(_READING_OPTIONS)
def analyze(
    inputs: tuple[Path, ...],
    steps: str | None,
    phase: str | None,
    time: str | None,
    rules: Path | None,
    jobs: int | None,
    nsys: Path | None,
    redact: bool,
    price: float | None,
    fail_above: tuple[str, ...],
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
      tracelyzer analyze traces/ --gpu-hour-price 2.50 --fail-above cpu=20%
    """
    from tracelyzer._cost import priced
    from tracelyzer._gates import ShareGate
    from tracelyzer._pipeline import input_name, run_analysis
    from tracelyzer._render import perfetto, terminal
    from tracelyzer._render.files import check_output
    from tracelyzer._render.publish import publish

    with _failing_as(ValueError, click.UsageError):
        options = Options(jobs, nsys, rules, Selection.parse(steps, phase, time), redact)
        outputs = Outputs.parse(f"{'redacted' if redact else input_name(inputs)}-report", **chosen)
        gates = list(map(ShareGate.parse, fail_above))
    with _failing_as(TraceError, click.ClickException):
        for path in outputs.files:
            check_output(path, [*inputs, *filter(None, [rules])])
        export = partial(perfetto.export, outputs.perfetto) if outputs.perfetto else None
        with terminal.reading_progress() as progress:
            result = run_analysis(inputs, options, progress, export)
        publish(priced(result, price) if price else result, outputs)
    _exit_if_any(failure for gate in gates for failure in gate.failures(result))


@main.command()
@click.argument("saved", metavar="RESULT", type=_INPUT)
@_with([*_OUTPUT_OPTIONS, *_JUDGING_OPTIONS])
def report(
    saved: Path, redact: bool, price: float | None, fail_above: tuple[str, ...], **chosen: Any
) -> None:
    """Write the report of a saved result again, without the traces.

    RESULT is a file from --json, or an earlier report.

    \b
    Examples:
      tracelyzer report result.json --open
      tracelyzer report run-report.html --redact -o public.html
    """
    from tracelyzer._cost import priced
    from tracelyzer._gates import ShareGate
    from tracelyzer._privacy import Privacy, local_users
    from tracelyzer._render.files import check_output
    from tracelyzer._render.publish import publish
    from tracelyzer._saved import load_result, saved_name

    name = "redacted" if redact else saved_name(saved)
    name += "-again" * (saved.name == f"{name}-report.html")
    with _failing_as(ValueError, click.UsageError):
        outputs = Outputs.parse(f"{name}-report", **chosen)
        gates = list(map(ShareGate.parse, fail_above))
    with _failing_as(TraceError, click.ClickException):
        result = load_result(saved)
        for path in outputs.files:
            check_output(path, [saved])
        if redact and not result.redacted:
            result = Privacy(local_users([saved]), redact).applied(result)
        with _blaming(saved):
            publish(priced(result, price) if price else result, outputs)
            failures = [failure for gate in gates for failure in gate.failures(result)]
    _exit_if_any(failures)


@main.command()
@click.argument("before", type=_INPUT)
@click.argument("after", type=_INPUT)
@_with(_OUTPUT_OPTIONS)
@click.option(
    "--fail-slower", metavar="PERCENT", help="Exit 3 if any phase is slower by more, as in 5%."
)
@_with([_PHASE_OPTION, *_READING_OPTIONS])
def compare(
    before: Path,
    after: Path,
    fail_slower: str | None,
    phase: str | None,
    rules: Path | None,
    jobs: int | None,
    nsys: Path | None,
    redact: bool,
    **chosen: Any,
) -> None:
    """Say what changed between two runs, and whether it is more than noise.

    BEFORE and AFTER are each a trace, a folder with one run's traces, a file from --json or a
    report. Only steps of the same phase and batch are compared.

    \b
    Examples:
      tracelyzer compare eager/ graphs/ --open
      tracelyzer compare baseline.json run.nsys-rep --phase decode --fail-slower 5%
    """
    from tracelyzer import _comparison, _gates
    from tracelyzer._pipeline import input_name, run_analysis
    from tracelyzer._privacy import Privacy, local_users
    from tracelyzer._render import terminal
    from tracelyzer._render.files import check_output
    from tracelyzer._render.publish import publish_comparison
    from tracelyzer._saved import is_saved, load_result, saved_name

    inputs = before, after
    saved = [path for path in inputs if is_saved(path)]
    names = [saved_name(path) if path in saved else input_name([path]) for path in inputs]
    with _failing_as(ValueError, click.UsageError):
        name = "redacted" if redact else "-vs-".join(one[:_NAME_LETTERS] for one in names)
        outputs = Outputs.parse(f"{name}-comparison", **chosen)
        limit = None if fail_slower is None else _gates.parse_share(fail_slower)
    with _failing_as(TraceError, click.ClickException):
        for path in outputs.files:
            check_output(path, [*inputs, *filter(None, [rules])])
        results = {path: load_result(path) for path in saved}
        for path in (path for path in inputs if path not in results):
            with terminal.reading_progress() as progress:
                results[path] = run_analysis([path], Options(jobs, nsys, rules), progress)
        with _blaming(*saved):
            found = _comparison.compare(results[before], results[after], phase)
            privacy = Privacy(local_users(inputs), redact)
            publish_comparison(privacy.applied_to_comparison(found, results.values()), outputs)
    _exit_if_any(() if limit is None else _gates.slowdowns(found, limit))
