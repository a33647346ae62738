"""The manual's example commands work, and the output that it quotes is current."""

import re
import shlex
import shutil

import pytest

import tracelyzer
from tests import manual_outputs
from tests.conftest import ROOT
from tests.manual_outputs import POST_MORTEMS, commands
from tests.nsight_writer import Export
from tests.reading import verdict
from tests.simulator import Scenario, simulate
from tracelyzer._cli import main
from tracelyzer._report import markdown
from tracelyzer._report.html import MAX_REPORT_BYTES

SAMPLES = ROOT / "sample_traces"
MANUAL = [ROOT / "README.md", SAMPLES / "README.md", *ROOT.glob("docs/**/*.md")]


def example_commands():
    """Return those of the manual and of --help. The post-mortems' must run in order, below."""
    pages = [page.read_text("utf-8") for page in MANUAL if page not in POST_MORTEMS]
    scripts = [block for page in pages for block in re.findall(r"(?s)```sh\n(.*?)```", page)]
    scripts += [one.help for one in (main, *main.commands.values())]
    return sorted({shlex.join(words) for script in scripts for words in commands(script)})


@pytest.mark.parametrize("line", example_commands())
def test_each_example_command_works(command, tmp_path, monkeypatch, line):
    """Those that name a server, a process, a bucket or a cluster are only parsed."""
    name, *words = shlex.split(line)
    if name == "watch" or "--ray" in words or any("://" in word for word in words):
        assert main.commands[name].make_context(name, words).params
        return
    monkeypatch.setattr("webbrowser.open", bool)
    (tmp_path / "sample_traces").symlink_to(SAMPLES)
    for folder in ("traces", "before", "after", "eager", "graphs", "."):
        shutil.copytree(SAMPLES / "simulated-healthy", folder, dirs_exist_ok=True)
    shutil.make_archive("ticket", "zip", "traces")
    Export(*simulate(Scenario(tp=2)).traces).write(tmp_path / "run.nsys-rep")
    if name == "report" or (name == "compare" and "baseline.json" in words):
        saved = "result.json" if name == "report" else "baseline.json"
        command("analyze", "run.nsys-rep", "--json", saved)
    if "tables/" in words and "--tables" not in words:
        command("analyze", "traces", "--tables", "tables")
    done = command(name, *words)
    assert done.exit_code == 0, done.output


@pytest.mark.parametrize("page", manual_outputs.PAGES, ids=lambda page: page.name)
def test_quoted_output_is_current(page, tmp_path):
    text = page.read_text("utf-8")
    assert "```text" in text
    assert text == manual_outputs.current_text(page, tmp_path), "run python -m tests.manual_outputs"
    if page in POST_MORTEMS:
        assert "```sh" not in text.rpartition("```text")[2], "these commands would not be run"
        for name in re.findall(r"`([\w-]+\.(?:html|md|json))`", text):
            assert (tmp_path / name).is_file()


def test_the_serving_post_mortem_tells_the_story_of_its_traces():
    before, after = (tracelyzer.analyze(SAMPLES / f"real-gpu-{n}") for n in ("eager", "graphs"))
    launches, synchronising = before.findings[:2]
    assert (launches.id, synchronising.id) == ("launch_bound", "sync")
    assert synchronising.gain.speedup < 1.05
    assert (verdict(after), after.findings[0].id) == (("cpu", []), "between_graphs")
    measured = tracelyzer.compare(before, after)
    assert measured.prediction.speedup == pytest.approx(measured.speedup, rel=0.1)


def test_the_training_post_mortem_tells_the_story_of_its_traces():
    names = ("simulated-uneven-batches", "simulated-even-batches")
    before, after = (tracelyzer.analyze(SAMPLES / name) for name in names)
    tokens, link = before.findings[:2]
    assert (verdict(before), verdict(after)) == (("imbalance", []), ("none", []))
    assert "tokens" in tokens.title
    assert link.category == "interconnect"
    assert link.gain.speedup < 1.05
    measured = tracelyzer.compare(before, after)
    assert measured.prediction.speedup == pytest.approx(measured.speedup, rel=0.05)


def test_the_size_limits_are_the_products():
    page = (ROOT / "docs" / "reference" / "sharing.md").read_text("utf-8")
    assert f"under {(MAX_REPORT_BYTES + 1) / 1e6:g} MB" in page
    characters = int(re.search(r"under ([\d,]+) characters", page)[1].replace(",", ""))
    too_long, longest = ("x" * (characters - spare) for spare in (1, 2))  # each gets a line end
    assert markdown.first_that_fits([[too_long], [longest], ["short"]]).strip() == longest


def test_every_sample_is_listed():
    listed = re.findall(r"(?m)^\| `([\w-]+)` \|", (SAMPLES / "README.md").read_text("utf-8"))
    assert sorted(listed) == sorted(path.name for path in SAMPLES.glob("*-*"))
