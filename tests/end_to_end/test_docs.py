"""The reference keeps up with the code. test_guide.py tests the README and the guide."""

import re

import msgspec

import tracelyzer
from tests import manual
from tests.conftest import ROOT
from tests.reading import finding_kinds
from tracelyzer._knowledge.user_rules import read_user_rules


def reference(name):
    return (ROOT / "docs" / "reference" / name).read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


def words_in_code(text):
    return {word for code in re.findall(r"`(.+?)`", text) for word in re.findall(r"\w+", code)}


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings}


def test_the_generated_parts_are_current():
    assert len(manual.current_files()) > 2, "no page has a generated part"
    assert [path.name for path in manual.stale_files()] == [], "run python -m tests.manual"


def test_a_generated_part_that_was_edited_is_stale(tmp_path, monkeypatch):
    monkeypatch.setattr(manual, "DOCS", tmp_path)
    page = tmp_path / "page.md"
    page.write_text("Ours.\n<!-- generated: checks -->\nEdited.\n<!-- end -->\n")
    for path, text in manual.current_files().items():
        if path != page:
            path.write_text(text, encoding="utf-8")
    ((path, text),) = manual.stale_files().items()
    assert path == page
    assert text.startswith("Ours.\n")
    assert "Edited." not in text
    assert "`launches`" in text


def test_every_key_of_the_result_is_documented():
    section = reference("json.md").partition("\n## The comparison\n")[0]
    records = msgspec.json.schema(tracelyzer.Result)["$defs"].values()
    keys = {key for record in records for key in record["properties"]}
    assert len(keys) > 100
    assert keys - words_in_code(section) == set()


def test_every_key_of_a_comparison_is_documented():
    section = reference("json.md").partition("\n## The comparison\n")[2]
    records = msgspec.json.schema(tracelyzer.Comparison)["$defs"]
    keys = {key for name in records.keys() - {"Gain"} for key in records[name]["properties"]}
    assert keys - words_in_code(section) == set()


def test_every_finding_is_explained():
    findings = {kind.id for kind in finding_kinds()}
    assert findings - set(re.findall(r"`(\w+)`", reference("findings.md"))) == set()


def test_every_public_name_is_documented():
    members = [name for name in vars(tracelyzer.Run) if not name.startswith("_")]
    assert {*tracelyzer.__all__, *members} - words_in_code(reference("python.md")) == set()


def test_the_example_rules_load(tmp_path):
    (example,) = blocks(reference("rules.md"), "toml")
    (rules := tmp_path / "rules.toml").write_text(example)
    assert read_user_rules(rules).keys() == {"kernel", "activity", "step", "family"}


def test_the_python_example_prints_what_it_says(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    (example,) = blocks(reference("python.md"), "python")
    exec(example)
    assert capsys.readouterr().out.splitlines()[0] == re.search("# (.*)", example)[1]


def test_every_link_leads_somewhere():
    broken = []
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        text = path.read_text(encoding="utf-8")
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            page = path.parent / target if target else path
            if not page.exists() or (anchor and anchor not in anchors(page)):
                broken.append(f"{path.relative_to(ROOT)}: {target}#{anchor}")
    assert broken == []
