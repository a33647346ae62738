import json
import re

import pytest

import tracelyzer
from tests.builder import write_all
from tests.simulator import Scenario, simulate
from tests.simulator.faults import host_work, kernel
from tracelyzer._homes import without_homes
from tracelyzer._privacy import Privacy

OUTPUTS = ["-o", "out.html", "--json", "out.json", "--markdown", "out.md"]
PERSONAL = ["zelda", "ganon", "impa/", "/home"]
OWN = ["hyrule", "triforce", "ocarina", "midna", "epona", "kakariko", "kokiri", "gerudo"]


@pytest.fixture
def traces(tmp_path):
    faults = (
        host_work("/home/zelda/triforce.py(3): plan", 9000, ranks=[1]),
        host_work("ocarina of zelda", 9000, "user_annotation"),
        host_work("C:\\Users\\ganon\\midna.py(5): load", 900),
        host_work("/scratch/impa/run.py(5): go", 900),
        host_work("cudaKokiriPhase", 900, "user_annotation"),
        host_work("nccl:gerudo", 900, "user_annotation"),
        kernel("jit_kernel at /home/ganon/epona/k.cu", 900),
    )
    made = simulate(Scenario(tp=2, before_step=faults)).traces
    for trace in made:
        trace.header["host_name"] = "hyrule-zelda-01"
    folder = write_all(made, tmp_path / "home" / "zelda" / "kakariko")
    (folder / "zelda-kakariko-notes.json").write_text("{")
    write_all([one.shift(-90e6) for one in simulate(Scenario(tp=1)).traces], folder / "epona")
    return folder


def everything(done, folder):
    assert done.exit_code == 0
    files = {path.name: path.read_text(encoding="utf-8") for path in folder.glob("out*")}
    # Packed events hold numbers alone, but their letters could spell anything.
    return {
        name: re.sub(r"[A-Za-z0-9+/]{80,}", "", text).lower()
        for name, text in (files | {"terminal": done.output}).items()
    }


def found(words, outputs):
    return [(word, name) for word in words for name, text in outputs.items() if word in text]


def test_home_folders_and_user_names_never_appear(command, traces, tmp_path):
    done = command(
        "analyze", traces, *OUTPUTS, "--perfetto", "out.trace", "--note", f"See {traces}"
    )
    outputs = everything(done, tmp_path)
    assert found(PERSONAL, outputs) == []
    assert {word for word, _ in found(OWN, outputs)} == set(OWN)


def test_redaction_hides_hosts_paths_and_annotations_and_changes_no_figure(
    command, traces, tmp_path
):
    done = command("analyze", traces, *OUTPUTS, "--perfetto", "out.trace", "--redact")
    outputs = everything(done, tmp_path)
    assert len(outputs) == 5
    assert found(PERSONAL + OWN, outputs) == []
    result = json.loads(outputs["out.json"])
    assert result["totals_ns"] == tracelyzer.analyze(traces).totals_ns
    assert {gpu["host"] for gpu in result["gpus"]} == {"host-1"}
    (alias,) = set(re.findall(r"source-\d+\(3\): plan", " ".join(outputs.values())))
    assert alias in outputs["out.trace"]


def test_a_saved_result_is_redacted_afterwards_with_its_title_and_note(command, traces, tmp_path):
    command("analyze", traces, "-o", "first.html", "--title", "On hyrule", "--note", "midna")
    done = command("report", "first.html", *OUTPUTS, "--redact")
    assert found(PERSONAL + OWN, everything(done, tmp_path)) == []


def test_the_default_name_of_a_redacted_report_tells_nothing(command, traces, tmp_path):
    command("analyze", traces, "--redact")
    assert [path.name for path in tmp_path.glob("*.html")] == ["redacted-report.html"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ann/a.py", "~/a.py"),
        ("at /mnt/nfs/home/ann/a.py", "at ~/a.py"),
        ("/Users/ann", "~"),
        ("/global/homes/a/ann/a.py", "~/a.py"),
        ("C:\\Users\\Ann Lee\\a.py", "~\\a.py"),
        ("/root/a.py", "~/a.py"),
        ("/usr/lib/root/a.py and /rooted", "/usr/lib/root/a.py and /rooted"),
    ],
)
def test_forms_of_home_folder(text, expected):
    assert without_homes(text) == expected


@pytest.mark.parametrize("name", ["nsys/vllm-2rank.sqlite.gz", "torch/vllm-pp2-partial"])
def test_redacted_real_results_keep_no_host_file_or_path(real_traces, name):
    result = tracelyzer.analyze(real_traces / name)
    text = Privacy(set(), redact=True).applied(result).to_json()
    private = {word for one in result.gpus for word in (one.host, one.file) if word}
    private |= {one for one in result.timeline.code_names if ".py(" in one or "|" in one}
    assert len(private) > 10
    assert [word for word in private if word in text] == []
