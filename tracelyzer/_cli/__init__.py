"""The command line. Heavy modules are imported late, so that --help is instant."""

import click

from tracelyzer._cli import analyze, compare, report, watch
from tracelyzer._version import __version__


@click.group(
    commands=[analyze.analyze, compare.compare, report.report, watch.watch],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="tracelyzer")
def main() -> None:
    """Find where a multi-GPU run lost its time."""
