import re

import msgspec
from click.testing import CliRunner

import tracelyzer
from tests.conftest import ROOT
from tests.reading import finding_kinds
from tracelyzer._cli import main
from tracelyzer._comparison.document import Comparison
from tracelyzer._knowledge.user_rules import read_user_rules

PAGES = " ".join((ROOT / "docs" / name).read_text("utf-8") for name in ("json.md", "timeline.md"))
DOCUMENTED = {word for code in re.findall(r"`(.+?)`", PAGES) for word in re.findall(r"\w+", code)}


def test_every_key_of_the_result_is_documented():
    records = msgspec.json.schema(tracelyzer.Result)["$defs"].values()
    keys = {key for record in records for key in record["properties"]}
    assert len(keys) > 100
    assert keys - DOCUMENTED == set()


def test_every_key_of_a_comparison_is_documented():
    page = (ROOT / "docs" / "compare.md").read_text(encoding="utf-8")
    records = msgspec.json.schema(Comparison)["$defs"]
    keys = {key for name in records.keys() - {"Gain"} for key in records[name]["properties"]}
    assert keys - set(re.findall(r"`(\w+)", page)) == set()


def test_every_finding_is_explained_and_the_example_rules_load(tmp_path):
    page = (ROOT / "docs" / "findings.md").read_text(encoding="utf-8")
    findings = {kind.id for kind in finding_kinds()}
    assert findings - set(re.findall(r"`(\w+)`", page)) == set()
    (rules := tmp_path / "rules.toml").write_text(re.findall(r"(?s)```toml\n(.*?)```", page)[0])
    assert read_user_rules(rules).keys() == {"kernel", "activity", "step"}


def test_the_readme_shows_what_its_first_command_prints(tmp_path, monkeypatch):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    (sample,) = re.findall(r"dev\.py analyze (\S+)", readme)
    (shown,) = re.findall(r"(?s)```text\n(.*?)```", readme)
    monkeypatch.chdir(tmp_path)
    printed = CliRunner().invoke(main, ["analyze", str(ROOT / sample)]).stdout
    assert shown.split() == printed.split()
