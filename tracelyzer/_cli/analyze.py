"""`tracelyzer analyze`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from tracelyzer._cli.common import (
    INPUT,
    JUDGING_OPTIONS,
    OUTPUT,
    OUTPUT_OPTIONS,
    PHASE_OPTION,
    READING_OPTIONS,
    exit_if_any,
    failing_as,
    with_options,
)
from tracelyzer._errors import TraceError
from tracelyzer._options import Options, Outputs, Selection


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=INPUT)
@with_options([*OUTPUT_OPTIONS, *JUDGING_OPTIONS])
@click.option(
    "--perfetto",
    metavar="FILE",
    type=OUTPUT,
    help="Also write the merged, aligned trace with its causes, for ui.perfetto.dev.",
)
@click.option("--steps", metavar="RANGES", help="Only these steps, from 0: 5, 2-9, 3- or 0,4-6.")
@PHASE_OPTION
@click.option(
    "--time", metavar="RANGE", help="Only this time, from the first GPU work: 10ms-25ms or 2s-."
)
@with_options(READING_OPTIONS)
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

    An INPUT is a PyTorch profiler trace, an Nsight Systems report or its SQLite export, or samples
    from watch, plain or compressed; or a folder, which is searched at any depth. Give all the ranks
    of a run together: only then can a wait be told from a slow link.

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

    with failing_as(ValueError, click.UsageError):
        options = Options(jobs, nsys, rules, Selection.parse(steps, phase, time), redact)
        outputs = Outputs.parse(f"{'redacted' if redact else input_name(inputs)}-report", **chosen)
        gates = list(map(ShareGate.parse, fail_above))
    with failing_as(TraceError, click.ClickException):
        for path in outputs.files:
            check_output(path, [*inputs, *filter(None, [rules])])
        export = partial(perfetto.export, outputs.perfetto) if outputs.perfetto else None
        with terminal.reading_progress() as progress:
            result = run_analysis(inputs, options, progress, export)
        publish(priced(result, price) if price else result, outputs)
    exit_if_any(failure for gate in gates for failure in gate.failures(result))
