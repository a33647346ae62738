"""Inputs on a real S3 server and a web server, both on loopback."""

import os
import shutil
import socket
import subprocess
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import s3fs

import tracelyzer
from tests.conftest import ROOT
from tests.reading import warnings
from tests.rewriting import essence

SAMPLES = ROOT / "sample_traces"
SAMPLE = SAMPLES / "simulated-starved-rank"
USER, PASSWORD = "tester", "only-for-tests"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("needs the minio server on PATH")
    folder, port = tmp_path_factory.mktemp("store"), free_port()
    settings = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "HOME": str(folder)}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "1"}
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(command, env=os.environ | settings) as server,
    ):
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", USER)
        patch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            for _ in range(300):
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            (system := s3fs.S3FileSystem()).mkdir("runs")
            for name in (SAMPLE.name, "real-starved-decode"):
                system.put(str(SAMPLES / name), f"runs/{name}", recursive=True)
            yield system
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("name", "jobs"),
    [
        (SAMPLE.name, 1),
        (SAMPLE.name, 2),
        ("real-starved-decode", 1),
        (f"{SAMPLE.name}/rank2.json.gz", 1),
    ],
)
def test_a_url_gives_the_result_of_the_local_files(store, name, jobs):
    assert tracelyzer.analyze(f"s3://runs/{name}", jobs=jobs) == tracelyzer.analyze(SAMPLES / name)


def test_a_pattern_and_an_archive(store, tmp_path):
    whole = essence(tracelyzer.analyze(SAMPLE))
    assert essence(tracelyzer.analyze("s3://runs/simulated-*/rank?.json.gz")) == whole
    store.put(shutil.make_archive(tmp_path / "ticket", "zip", SAMPLE), "runs/ticket.zip")
    assert essence(tracelyzer.analyze("s3://runs/ticket.zip")) == whole


def test_the_report_is_named_after_the_url(store, command, tmp_path):
    for _ in range(2):
        assert command("analyze", f"s3://runs/{SAMPLE.name}/").exit_code == 0
    assert [one.name for one in tmp_path.iterdir()] == [f"{SAMPLE.name}-report.html"]


@pytest.mark.parametrize("url", ["s3://runs/absent", "s3://absent/run", "s3://runs/*.absent"])
def test_what_is_not_there(store, command, url):
    ended = command("analyze", url)
    assert (ended.exit_code, ended.stderr) == (1, f"Error: {url}: no such file or folder\n")


def test_a_wrong_key_is_not_taken_for_a_missing_file(store, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    monkeypatch.setattr(s3fs.S3FileSystem, "cachable", False)
    with pytest.raises(tracelyzer.TraceError, match=r"cannot be read .*signature"):
        tracelyzer.analyze(f"s3://runs/{SAMPLE.name}")


def test_a_signed_link_leaves_no_signature_in_the_result():
    handler = partial(SimpleHTTPRequestHandler, directory=SAMPLES)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            top = f"http://me:SECRET@127.0.0.1:{server.server_port}"
            names = [f"{SAMPLE.name}/rank2.json.gz", "README.md"]
            result = tracelyzer.analyze(f"{top}/{name}?signature=SECRET" for name in names)
        finally:
            server.shutdown()
    assert essence(result) == essence(tracelyzer.analyze(SAMPLE / "rank2.json.gz"))
    assert "README.md" in warnings(result)["skipped_file"]
    assert "SECRET" not in result.to_json()


def test_an_unknown_protocol(command):
    assert "nosuch://a/b: cannot be read" in command("analyze", "nosuch://a/b").stderr
