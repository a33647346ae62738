"""The report: one file that needs no network and no script."""

from pathlib import Path

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from tracelyzer import _text
from tracelyzer._knowledge import CATEGORIES, CAUSES, category_of
from tracelyzer._render import charts, phrases
from tracelyzer._render.palette import COLOURS, verdict_colour
from tracelyzer._result import Result
from tracelyzer._tables import METRICS


def render(result: Result) -> str:
    environment = Environment(
        loader=FileSystemLoader(_templates()),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        duration=_text.duration,
        percent=_text.percent,
        ranks=_text.ranks,
        counted=_text.count,
        capitalised=_text.capitalised,
        category=category_of,
    )
    environment.globals.update(
        categories=CATEGORIES,
        causes=CAUSES,
        colours=COLOURS,
        verdict_colour=verdict_colour,
        charts=charts,
        phrases=phrases,
        numbered=_text.numbered,
        metrics=METRICS,
    )
    # Inside a script element only "<" is special, and JSON can spell it otherwise.
    embedded = Markup(msgspec.json.encode(result).decode().replace("<", "\\u003c"))
    return environment.get_template("report.html").render(result=result, embedded=embedded)


def _templates() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return (
        package / "templates" if (package / "templates").is_dir() else package.parent / "templates"
    )
