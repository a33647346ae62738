"""Defines the command `tracelyzer analyze`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from tracelyzer._cli.errors import exit_if_gates_fail, reraise_as
from tracelyzer._cli.options import (
    INPUT,
    JUDGING_OPTIONS,
    OUTPUT,
    OUTPUT_FOLDER,
    OUTPUT_OPTIONS,
    PHASE_OPTION,
    READING_OPTIONS,
    RUN_OPTION,
    with_options,
)
from tracelyzer._cli.signals import unwind_on_signals
from tracelyzer._cli.usage_hints import Command
from tracelyzer._errors import TraceError
from tracelyzer._inputs.limits import Limits
from tracelyzer._inputs.locations import Location
from tracelyzer._options import Options, Outputs, Selection, StepTime
from tracelyzer._system.library_threads import limit_library_threads


@click.command(cls=Command, short_help="Analyse traces and write an HTML report.")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=INPUT)
@with_options([*OUTPUT_OPTIONS, *JUDGING_OPTIONS])
@click.option(
    "--perfetto",
    metavar="FILE",
    type=OUTPUT,
    help="Also write the merged, aligned trace with its causes, for ui.perfetto.dev.",
)
@click.option(
    "--tables",
    metavar="FOLDER",
    type=OUTPUT_FOLDER,
    help="Also save the whole run as Parquet tables, an INPUT to analyze, compare and query.",
)
@click.option(
    "--steps",
    metavar="RANGES",
    help="Analyse only these steps, counted from 0, as in 5, 2-9, 3- or 0,4-6.",
)
@PHASE_OPTION
@click.option(
    "--time",
    metavar="RANGE",
    help="Analyse only this time after the first GPU work, as in 10ms-25ms or 2s-.",
)
@click.option(
    "--include-startup",
    is_flag=True,
    help="Also analyse start-up, pauses between recordings, and what follows the last step.",
)
@click.option(
    "--unprofiled",
    metavar="[PHASE=]TIME",
    multiple=True,
    help="The mean step as timed without the profiler, as in decode=4.08ms. May be repeated.",
)
@RUN_OPTION
@with_options(READING_OPTIONS)
@unwind_on_signals()
def analyze(
    inputs: tuple[Location, ...],
    steps: str | None,
    phase: str | None,
    time: str | None,
    include_startup: bool,
    unprofiled: tuple[str, ...],
    rules: Path | None,
    jobs: int | None,
    ray: str | None,
    nsys: Path | None,
    strict: bool,
    limits: Limits,
    run: int | None,
    redact: bool,
    price: float | None,
    fail_above: tuple[str, ...],
    **output_flags: Any,
) -> None:
    """Analyse profiler traces and write an HTML report.

    An INPUT is a PyTorch profiler trace, an Nsight Systems report or its SQLite export, or samples
    from watch, plain or compressed; a zip or tar archive; a folder, which is searched at any depth;
    a pattern; a URL such as s3://bucket/run; - for standard input; or a folder from --tables. Give
    all the ranks of a run together: only then can a wait be told from a slow link.

    \b
    Examples:
      tracelyzer analyze traces/ --open
      tracelyzer analyze run.nsys-rep --phase decode
      tracelyzer analyze traces/ --unprofiled decode=4.08ms
      tracelyzer analyze traces/ --tables tables/
      tracelyzer analyze ticket.zip --run 1
      tracelyzer analyze rank*.json.gz -o report.html --json result.json
      tracelyzer analyze traces/ --redact --title "Slow decode" --markdown -
      tracelyzer analyze traces/ --gpu-hour-price 2.50 --fail-above cpu=20%
    """
    limit_library_threads()
    from tracelyzer._cli.output_checks import check_output, check_tables_folder
    from tracelyzer._importers import input_name
    from tracelyzer._inputs.search import expand_patterns
    from tracelyzer._pipeline import run_analysis
    from tracelyzer._report import terminal
    from tracelyzer._report.writing.files import Drafts
    from tracelyzer._report.writing.publish import publish
    from tracelyzer._result.gates import ShareGate
    from tracelyzer._result.prices import add_costs

    with reraise_as(TraceError, click.ClickException), Drafts() as drafts:
        with reraise_as(ValueError, click.UsageError):
            selection = Selection.parse(steps, phase, time, include_startup)
            timed = StepTime.parse_all(unprofiled)
            options = Options(jobs, nsys, rules, selection, redact, strict, run, limits, ray, timed)
            name = "redacted" if redact else input_name(expand_patterns(inputs))
            outputs = Outputs.parse(f"{name}-report", **output_flags)
            gates = list(map(ShareGate.parse, fail_above))
        for path in outputs.files:
            check_output(path, inputs, [rules])
        export = tables_folder = None
        if outputs.tables:
            check_tables_folder(outputs.tables, inputs)
            tables_folder = partial(drafts.writing_tables, outputs.tables)
        if outputs.perfetto:
            from tracelyzer._report import perfetto

            export = partial(perfetto.export, drafts, outputs.perfetto)
        with terminal.reading_progress() as progress:
            result = run_analysis(inputs, options, progress, export, tables_folder)
        publish(add_costs(result, price) if price else result, outputs, drafts)
    exit_if_gates_fail(failure for gate in gates for failure in gate.failures(result))
