"""Renders the report as one file, which needs no network, and scripts only for its timeline."""

import base64
import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from tracelyzer import _text
from tracelyzer._host_monitor.samples.serving import describe_latency
from tracelyzer._knowledge.causes import CATEGORIES, CAUSES, category_of
from tracelyzer._knowledge.kernel_names import family_label
from tracelyzer._model.imported import METRICS
from tracelyzer._report import actions, gains, markdown, palette, phrases, slowest_step, work
from tracelyzer._report.charts import bars, columns, curve, stall
from tracelyzer._report.charts import work as work_charts
from tracelyzer._report.embedding import embed
from tracelyzer._result import Gpu, Result, Timeline

MAX_REPORT_BYTES = 9_499_999
_CUT_NOTICE_BYTES = 5000
_RESULT_PLACEHOLDER = "<!--result-->"
_SCRIPTS = [
    *("page", "phases", "text", "fills", "events", "view", "rows"),
    *("pixels", "choice", "search", "draw", "overlays", "map", "stacks", "flame", "causes"),
    *("details", "steps", "input", "main"),
]
_CODE, _UNBROKEN_CODE = Markup("<code>{}</code>"), Markup('<code class="whole">{}</code>')
_MAX_UNBROKEN_CHARS = 30
_MAX_RANKS_LISTED_IN_FULL = 32
_MAX_RANKS_SAMPLED = 12


def render(result: Result) -> str:
    """Render the page, whose size is bounded, and embed the result in the bytes that are left."""
    page = _page(result, result.cut_lists)
    embedded = embed(result, MAX_REPORT_BYTES - _CUT_NOTICE_BYTES - len(page.encode()))
    if embedded.cut_lists != result.cut_lists:
        page = _page(result, embedded.cut_lists)
    return page.replace(_RESULT_PLACEHOLDER, embedded.element)


def _page(result: Result, cut_lists: list[str]) -> str:
    timeline = None if "timeline" in cut_lists else result.timeline
    template = environment().get_template("report.html")
    return template.render(
        result=result,
        timeline=timeline,
        timeline_key=_timeline_key(timeline) if timeline else None,
        listed=_listed_gpus(result),
        cut_lists=cut_lists,
        ticket=markdown.render(result),
    )


def _listed_gpus(result: Result) -> list[Gpu]:
    """Return the GPUs for tables. Of many, they are the late ones and a few from idle to busy."""
    if len(result.gpus) <= _MAX_RANKS_LISTED_IN_FULL:
        return result.gpus
    late_ranks = [*result.verdict.culprit_ranks, *(one.rank for one in result.stragglers)]
    by_work = sorted(result.gpus, key=lambda gpu: gpu.totals_ns["work"] / (gpu.window_ns or 1))
    extremes = [by_work[at].rank for at in (0, len(by_work) // 2, -1)]
    ranks = list(dict.fromkeys([*extremes, *late_ranks]))[:_MAX_RANKS_SAMPLED]
    return [gpu for gpu in result.gpus if gpu.rank in ranks]


def _timeline_key(timeline: Timeline) -> dict[str, Any]:
    """Return the labels and colours that the script needs before it unpacks the result."""
    return {
        "processes": len(timeline.processes),
        "colours": palette.COLOURS,
        "host": [palette.RUNNING, palette.LAUNCHING, palette.BLOCKED],
        "categories": CATEGORIES,
        "causes": [
            {
                "name": one,
                "text": CAUSES[one].label,
                "category": category_of(one),
                "host": palette.host_fill(one),
            }
            for one in timeline.causes
        ],
    }


@cache
def environment() -> Environment:
    folder = _template_folder()
    jinja = Environment(
        loader=FileSystemLoader(folder),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        optimized=False,  # each template is rendered once
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Callable[..., object]] = {
        "duration": _text.duration,
        "signed": _text.signed_duration,
        "speedup_range": gains.speedup_range,
        "percent": _text.percent,
        "ranks": _text.ranks,
        "size": _text.size,
        "family": family_label,
        "counted": _text.count,
        "capitalise": _text.capitalise,
        "category": category_of,
        "sentence": _sentence,
        "digest": _digest,
        "sections": _sections,
    }
    jinja.filters.update(filters)
    scripts = {name: (folder / "script" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS}
    jinja.globals.update(
        categories=CATEGORIES,
        causes=CAUSES,
        metrics=METRICS,
        colours=palette.COLOURS,
        palette=palette,
        bars=bars,
        columns=columns,
        slowest_step=slowest_step,
        stall_chart=stall,
        curve=curve,
        gains=gains,
        phrases=phrases,
        actions=actions,
        work_words=work,
        work_charts=work_charts,
        describe_latency=describe_latency,
        number_ranges=_text.number_ranges,
        style=Markup((folder / "report.css").read_text(encoding="utf-8")),
        script=Markup("\n".join(scripts.values())),
        page_script=Markup(scripts["page"]),
    )
    return jinja


def _printable(value: object) -> object:
    """Replace control characters, so that a trace's text cannot reorder or hide what is near it."""
    if type(value) is str and not value.isprintable():
        return "\n".join(map(_text.printable, re.split(r"\r?\n", value.expandtabs(4))))
    return value


def _sentence(text: str) -> Markup:
    return Markup().join(
        (_CODE if len(part) > _MAX_UNBROKEN_CHARS else _UNBROKEN_CODE).format(part)
        if is_code
        else part
        for part, is_code in phrases.split_code(_text.printable(text))
    )


def _sections(page: str) -> list[tuple[str, str]]:
    """Return the id and the short name of each section. Text from a trace is escaped by then."""
    return re.findall(r'<section id="([a-z]+)" data-name="([\w ]+)"', page)


def _digest(source: str) -> Markup:
    """Return the hash by which a content security policy allows one inline script or style."""
    return Markup(f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'")


def _template_folder() -> Path:
    """The templates are inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return (
        package / "templates" if (package / "templates").is_dir() else package.parent / "templates"
    )
