"""Defines the command `tracelyzer compare`."""

from pathlib import Path
from typing import Any

import click

from tracelyzer._cli.errors import blame_saved_results, exit_if_gates_fail, reraise_as
from tracelyzer._cli.options import (
    INPUT,
    OUTPUT_OPTIONS,
    PHASE_OPTION,
    READING_OPTIONS,
    with_options,
)
from tracelyzer._cli.signals import unwind_on_signals
from tracelyzer._cli.usage_hints import Command
from tracelyzer._errors import TraceError
from tracelyzer._inputs.limits import Limits
from tracelyzer._inputs.locations import Location
from tracelyzer._options import Options, Outputs
from tracelyzer._system.library_threads import limit_library_threads

_MAX_NAME_CHARACTERS = 50


@click.command(cls=Command, short_help="Say what changed between two or more runs.")
@click.argument("before", type=INPUT)
@click.argument("after", type=INPUT, nargs=-1, required=True)
@with_options(OUTPUT_OPTIONS)
@click.option(
    "--fail-slower",
    metavar="PERCENT",
    help="Exit 3 if any phase is slower by more than this, as in 5%.",
)
@with_options([PHASE_OPTION, *READING_OPTIONS])
@unwind_on_signals()
def compare(
    before: Location,
    after: tuple[Location, ...],
    fail_slower: str | None,
    phase: str | None,
    rules: Path | None,
    jobs: int | None,
    ray: str | None,
    nsys: Path | None,
    strict: bool,
    limits: Limits,
    redact: bool,
    **output_flags: Any,
) -> None:
    """Say what changed between two runs, and whether it is more than noise.

    BEFORE and AFTER are each a trace, a folder or archive with one run's traces, a folder from
    --tables, a file from --json or a report. Only steps of the same phase and batch are compared.
    Several runs AFTER are each compared with BEFORE, and ranked.

    \b
    Examples:
      tracelyzer compare eager/ graphs/ --open
      tracelyzer compare before/ eager/ graphs/
      tracelyzer compare baseline.json run.nsys-rep --phase decode --fail-slower 5%
    """
    limit_library_threads()
    from tracelyzer._cli.output_checks import check_output, refuse_saved_result
    from tracelyzer._compare.ranking import compare_all
    from tracelyzer._importers import input_name
    from tracelyzer._pipeline import public_comparison, result_of
    from tracelyzer._report import terminal
    from tracelyzer._report.writing.files import Drafts
    from tracelyzer._report.writing.publish import publish_comparison
    from tracelyzer._result import gates
    from tracelyzer._result.loading import is_own_output, saved_name

    inputs = before, *after
    saved = [path for path in inputs if is_own_output(path)]
    names = [saved_name(path) if path in saved else input_name([path]) for path in inputs]
    with reraise_as(ValueError, click.UsageError):
        name = (
            "redacted"
            if redact
            else "-vs-".join(one[:_MAX_NAME_CHARACTERS] for one in (names[0], names[-1]))
        )
        outputs = Outputs.parse(f"{name}-comparison", **output_flags)
        limit = None if fail_slower is None else gates.parse_share(fail_slower)
    options = Options(jobs, nsys, rules, strict=strict, limits=limits, ray=ray)
    with reraise_as(TraceError, click.ClickException), Drafts() as drafts:
        for output in outputs.files:
            check_output(output, inputs, [*saved, rules])
            refuse_saved_result(output)
        results = {}
        for path in dict.fromkeys([*saved, *inputs]):  # a bad saved result fails before long work
            with terminal.reading_progress() as progress:
                results[path] = result_of([path], options, progress)
        with blame_saved_results(*saved):
            comparisons = compare_all([results[path] for path in inputs], phase)
            public = public_comparison(comparisons[-1], results.values(), inputs, redact)
            publish_comparison(public, outputs, drafts)
    exit_if_gates_fail(
        f"in run {number}, " * (len(after) > 1) + reason
        for number, (path, comparison) in enumerate(zip(after, comparisons, strict=True), 2)
        if limit is not None
        for reason in gates.slowdowns(comparison, [results[before], results[path]], limit)
    )
