import os
import sys
from itertools import count
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

import tracelyzer
from tests.browser import chromium, firefox
from tests.builder import write_all
from tests.simulator import simulate
from tracelyzer._cli import main
from tracelyzer._importers.kineto.compiled import bindings
from tracelyzer._importers.nsight.convert import find_programs

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests" / "stored"
INSTALLED_COMMAND = Path(sys.executable).with_name("tracelyzer")
HOSTILE = '"></script><img src=x onerror=alert(1)>'
REAL_TRACES = ROOT.parent / "shared" / "traces"

# Without keys, AWS's library asks the metadata service of the instance or the container for some.
# No test may reach those or a proxy, and the commands that tests start inherit these variables.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for variable in list(os.environ):
    if variable.startswith("AWS_CONTAINER_") or variable.lower().endswith("_proxy"):
        del os.environ[variable]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="fail if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--fail-on-skip") and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, and --fail-on-skip is set.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def real_traces():
    if not REAL_TRACES.is_dir():
        pytest.skip("needs the collection of real traces in ../shared/traces")
    return REAL_TRACES


@pytest.fixture(scope="session")
def compiled_reader():
    if not bindings.library:
        pytest.skip("needs the compiled reader, which is built at install if there is a compiler")


@pytest.fixture(scope="session")
def analyse(tmp_path_factory):
    """Write traces to a new folder, and analyse it."""
    top, numbers = tmp_path_factory.mktemp("runs"), count()
    return lambda *traces: tracelyzer.analyze(write_all(traces, top / str(next(numbers))), jobs=1)


@pytest.fixture(scope="module")
def run(analyse):
    """Simulate a scenario, and analyse it."""
    known = {}

    def run(scenario):
        if repr(scenario) not in known:
            known[repr(scenario)] = analyse(*simulate(scenario).traces)
        return known[repr(scenario)]

    return run


@pytest.fixture(scope="session")
def analyse_exports(tmp_path_factory):
    """Write Nsight Systems exports to a new folder, and analyse it."""

    def analyse(*exports):
        folder = tmp_path_factory.mktemp("exports")
        for number, export in enumerate(exports):
            export.write(folder / f"report{number}.sqlite")
        return tracelyzer.analyze(folder, jobs=1)

    return analyse


@pytest.fixture(scope="session")
def nsys():
    if not (programs := find_programs(None)):
        pytest.skip("needs NVIDIA's nsys, on PATH or in TRACELYZER_NSYS")
    return programs[0]


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run the command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="module")
def browser(request):
    """Chromium, unless a test asks for "firefox" as an indirect parameter."""
    name = getattr(request, "param", "chromium")
    with {"chromium": chromium, "firefox": firefox}[name]() as found:
        if not found:
            pytest.skip(f"needs {name.title()}, on PATH or in {name.upper()}")
        yield found


@pytest.fixture
def ticket_folder(tmp_path):
    """Return a folder that shadows each module we could import. Any that runs writes to `ran`."""
    (folder := tmp_path / "ticket").mkdir()
    libraries = ["click", "loky", "msgspec", "numpy", "polars", "psutil", "isal", "tracelyzer"]
    for name in [*sys.stdlib_module_names, *libraries]:
        (folder / f"{name}.py").write_text(f"open({str(folder / 'ran')!r}, 'a').write('{name} ')")
    return folder
