"""The contributor page's examples work, and each changes only the file that it names."""

import json
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.builder import Trace
from tests.conftest import ROOT

PAGE = (ROOT / "docs" / "internals" / "development.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"(?s)```\w+\n# ([\w/.]+)[^\n]*\n(.*?)```", PAGE))
IMPORTER = """
from tracelyzer._importers.kineto import read_kineto

def read(source):
    with source.content() as content:
        content.read(len("ACME TRACE\\n"))
        return read_kineto(content, source.label, source.options.limits)
"""


@pytest.fixture
def package(tmp_path):
    shutil.copytree(ROOT / "templates", tmp_path / "templates")
    return shutil.copytree(ROOT / "tracelyzer", tmp_path / "tracelyzer")


def add_example(package, name):
    with (package / name).open("a", encoding="utf-8") as file:
        file.write(EXAMPLES[name])


def planning_trace():
    trace = Trace()
    for start in range(1000, 60_000, 10_000):
        trace.span("acme tick batch=8", start, start + 9000, "user_annotation")
        trace.python("acme/plan.py(1): next_batch", start + 10, start + 8000)
        trace.kernel(start + 8010, start + 9900)
    return trace


def analyse_with_copy(path):
    """Analyse a trace with the copy of the package that lies beside it."""
    command = [sys.executable, "-m", "tracelyzer", "analyze", path.name, "--json", "-"]
    done = subprocess.run(command, cwd=path.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_an_engine_and_then_a_finding(package, tmp_path):
    path = planning_trace().write(tmp_path / "trace.json")
    add_example(package, "_knowledge/engines/acme.toml")
    result = analyse_with_copy(path)
    assert (result["workload"]["engine"], result["phases"][0]["batch_size"]) == ("acme", 8)
    assert result["findings"][0]["fixes"][0] == "Run with --plan-ahead."

    add_example(package, "_diagnosis/findings/launching.py")
    result = analyse_with_copy(path)
    top = result["findings"][0]
    assert (top["id"], top["fixes"]) == ("slow_plan", ["Reuse the plan between steps."])
    assert top["gain"]["speedup"] > 3
    assert {one["id"]: one["findings"] for one in result["checks"]}["host_work"] == ["slow_plan"]


def test_a_format(package, tmp_path):
    (package / "_importers" / "acme.py").write_text(IMPORTER)
    formats = package / "_importers" / "formats.py"
    member = textwrap.indent(EXAMPLES["_importers/formats.py"], "    ")
    text = formats.read_text().replace("    ZIP =", f"{member}    ZIP =")
    formats.write_text(text.replace("import kineto", "import acme, kineto"))
    (path := tmp_path / "run.acme").write_text(
        f"ACME TRACE\n{json.dumps(planning_trace().document())}"
    )
    result = analyse_with_copy(path)
    assert (result["name"], result["gpus"][0]["activity"]["ops"]) == ("run", 6)
