"""Generates the parts of the manual that the code already states: python -m tests.manual

A page asks for a part with the lines `<!-- generated: NAME -->` and `<!-- end -->`. Whatever stands
between them is replaced by the output of the function NAME in `parts`.
"""

import json
import re
from pathlib import Path

import msgspec

import tracelyzer
from tests.manual import parts

DOCS = Path(__file__).parents[2] / "docs"
_PART = re.compile(r"(?s)(<!-- generated: (\w+) -->\n).*?(<!-- end -->)")
_SCHEMA_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def current_files():
    """Return the text that each wholly or partly generated file should have, by its path."""
    files = {
        DOCS / "result.schema.json": _json_schema(tracelyzer.Result),
        DOCS / "comparison.schema.json": _json_schema(tracelyzer.Comparison),
    }
    for page in sorted(DOCS.rglob("*.md")):
        text, count = _PART.subn(_current_part, page.read_text(encoding="utf-8"))
        if count:
            files[page] = text
    return files


def stale_files():
    """Return those of `current_files` that differ from what is on disk."""
    files = current_files().items()
    return {path: text for path, text in files if path.read_text(encoding="utf-8") != text}


def _json_schema(document):
    return json.dumps(_SCHEMA_DIALECT | msgspec.json.schema(document), indent=1) + "\n"


def _current_part(match):
    opening, name, closing = match.groups()
    return f"{opening}\n{getattr(parts, name)().strip()}\n\n{closing}"
