"""Imports run one way, so that a stage can be read knowing only those before it."""

import ast
import re
from graphlib import TopologicalSorter

import pytest

from tests.conftest import ROOT

PACKAGE = ROOT / "tracelyzer"
PAGE = (ROOT / "docs" / "development.md").read_text(encoding="utf-8")
LAYOUT = PAGE.partition("## Layout")[2].partition("\n## ")[0]
ROWS = [re.findall(r"`(\w+)", cell) for cell in re.findall(r"(?m)^\| (`.+?) \|", LAYOUT)]
ROW_OF = {name: number for number, row in enumerate(ROWS) for name in row}


def imported_by(path):
    """The top-level parts of the package, also those imported inside a function."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            for alias in node.names:
                top, *below = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if top == "tracelyzer":
                    yield below[0] if below else "__init__"


@pytest.fixture(scope="module")
def imports():
    found = {}
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        found.setdefault(part, set()).update(set(imported_by(path)) - {part})
    return found


def test_the_contributors_page_places_every_part(imports):
    assert ROW_OF.keys() == imports.keys()


def test_no_part_imports_one_from_a_later_row_or_in_a_circle(imports):
    pairs = [(part, other) for part, others in imports.items() for other in others]
    assert [(part, other) for part, other in pairs if ROW_OF[other] > ROW_OF[part]] == []
    assert set(TopologicalSorter(imports).static_order()) == imports.keys()


@pytest.mark.parametrize(
    ("parts", "unknown_to_them"),
    [
        ("_process _ranks _replay _conclusions", "_importers _watch"),
        ("_comparison _render", "_importers _process _ranks _replay _conclusions"),
        ("_hosts _watch _capture", "_tables _intervals _knowledge"),
    ],
    ids=["analyses know no format", "renderers know only the result", "sampling needs no polars"],
)
def test_what_a_stage_may_not_know(imports, parts, unknown_to_them):
    used = set().union(*(imports[part] for part in parts.split()))
    assert used.isdisjoint(unknown_to_them.split())
