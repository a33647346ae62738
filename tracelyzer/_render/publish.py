"""Writes the outputs that were asked for. Nothing is written until all are rendered."""

import os
import webbrowser
from pathlib import Path

import click
from jinja2 import TemplateError
from msgspec.structs import replace

from tracelyzer._options import STDOUT, Outputs
from tracelyzer._privacy import without_homes
from tracelyzer._render import html, markdown, phrases, terminal
from tracelyzer._render.files import write_output
from tracelyzer._result import Result

DAMAGE = (ArithmeticError, LookupError, TemplateError, TypeError, ValueError)
"""How rendering fails on a result whose values, though of the right types, do not fit together."""


def publish(result: Result, outputs: Outputs) -> None:
    given = {"title": outputs.title, "note": outputs.note}
    result = replace(
        result, **{key: _context(text) for key, text in given.items() if text is not None}
    )
    renderers = [
        (outputs.report, html.render),
        (outputs.json, Result.to_json),
        (outputs.markdown, markdown.render),
    ]
    documents = {path: render(result) for path, render in renderers if path}
    for path, text in documents.items():
        if path == STDOUT:
            click.echo(text.encode(), nl=False)
        else:
            write_output(path, text)
    shown = None if outputs.report == STDOUT else without_homes(str(outputs.report))
    terminal.show(result, shown, to_stderr=STDOUT in documents)
    if outputs.open_report and not _opened(outputs.report):
        click.echo("Warning: found no browser to open the report in.", err=True)


def _context(text: str) -> str | None:
    parts = phrases.URL.split(text.encode(errors="replace").decode().strip())
    return "".join(part if n % 2 else without_homes(part) for n, part in enumerate(parts)) or None


def _opened(report: Path) -> bool:
    """A browser inherits standard output, which may be holding a document."""
    kept = os.dup(1)
    try:
        os.dup2(2, 1)
        return webbrowser.open(report.resolve().as_uri())
    except webbrowser.Error:
        return False
    finally:
        os.dup2(kept, 1)
        os.close(kept)
