"""Writes the outputs that were asked for. Nothing is written until all are rendered."""

import os
import webbrowser
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click
from msgspec.structs import replace

from tracelyzer._comparison.document import Comparison
from tracelyzer._options import STDOUT, Outputs
from tracelyzer._privacy import without_homes
from tracelyzer._render import comparison, html, markdown, phrases, terminal
from tracelyzer._render.files import write_output
from tracelyzer._result import Result

_Document = TypeVar("_Document", Result, Comparison)


def publish(result: Result, outputs: Outputs) -> None:
    _publish(result, outputs, html.render, markdown.render, terminal.show)


def publish_comparison(found: Comparison, outputs: Outputs) -> None:
    _publish(found, outputs, comparison.page, comparison.ticket, comparison.show)


def _publish(
    result: _Document,
    outputs: Outputs,
    page: Callable[[_Document], str],
    ticket: Callable[[_Document], str],
    show: Callable[[_Document, str | None, bool], None],
) -> None:
    given = {"title": outputs.title, "note": outputs.note}
    result = replace(
        result, **{key: _context(text) for key, text in given.items() if text is not None}
    )
    renderers = [
        (outputs.report, page),
        (outputs.json, type(result).to_json),
        (outputs.markdown, ticket),
    ]
    documents = {path: render(result) for path, render in renderers if path}
    for path, text in documents.items():
        if path == STDOUT:
            click.echo(text.encode(), nl=False)
        else:
            write_output(path, text)
    shown = None if outputs.report == STDOUT else without_homes(str(outputs.report))
    show(result, shown, STDOUT in documents)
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
