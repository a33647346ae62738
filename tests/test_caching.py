"""Compiled templates and parsed knowledge are used again, but never once their source changes."""

import sys

import pytest
from jinja2 import DictLoader, Environment

from tracelyzer import _knowledge
from tracelyzer._render.compiled import CompiledTemplates


@pytest.fixture
def render(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)

    def render(source):
        cache = CompiledTemplates(tmp_path)
        environment = Environment(loader=DictLoader({"page": source}), bytecode_cache=cache)
        return environment.get_template("page").render()

    return render


def test_a_template_is_compiled_once(render, monkeypatch):
    assert render("{{ 1 + 1 }}") == "2"
    monkeypatch.delattr(Environment, "compile")
    assert render("{{ 1 + 1 }}") == "2"


def test_a_changed_template_is_compiled_again(render):
    assert [render("old"), render("new")] == ["old", "new"]


@pytest.mark.parametrize("left", [0, 1, 100])
def test_a_file_cut_short_is_passed_over(render, tmp_path, left):
    render("whole")
    (path,) = (tmp_path / "__pycache__").iterdir()
    path.write_bytes(path.read_bytes()[:left])
    assert render("whole") == "whole"


def test_knowledge_is_parsed_once_and_again_after_a_change(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    monkeypatch.setattr(_knowledge, "_FOLDER", tmp_path)
    for number in (1, 2):
        (tmp_path / "facts.toml").write_text(f"a = {number}")
        assert _knowledge._load("facts.toml") == {"a": number}
    monkeypatch.delattr("tomllib.loads")
    assert _knowledge._load("facts.toml") == {"a": 2}
