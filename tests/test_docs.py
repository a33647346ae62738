import re

import msgspec
from click.testing import CliRunner

import tracelyzer
from tests.conftest import ROOT
from tracelyzer._cli import main

JSON_PAGE = (ROOT / "docs" / "json.md").read_text(encoding="utf-8")
DOCUMENTED = {
    word for code in re.findall(r"`(.+?)`", JSON_PAGE) for word in re.findall(r"\w+", code)
}


def test_every_key_of_the_result_is_documented():
    records = msgspec.json.schema(tracelyzer.Result)["$defs"].values()
    keys = {key for record in records for key in record["properties"]}
    assert len(keys) > 100
    assert keys - DOCUMENTED == set()


def test_the_readme_shows_what_its_first_command_prints(tmp_path, monkeypatch):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    (sample,) = re.findall(r"dev\.py analyze (\S+)", readme)
    (shown,) = re.findall(r"(?s)```text\n(.*?)```", readme)
    monkeypatch.chdir(tmp_path)
    printed = CliRunner().invoke(main, ["analyze", str(ROOT / sample)]).stdout
    assert shown.split() == printed.split()
