"""However a run is packed or written out again, it gives the same result."""

import bz2
import gzip
import lzma
import os
import random
import subprocess
import sys
import tarfile
import threading
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracelyzer
from tests import rewriting
from tests.conftest import ROOT
from tests.nsight_writer import Export
from tests.reading import verdict, warnings
from tests.rewriting import essence, tarred, text_of, zipped
from tests.simulator import Scenario, simulate
from tracelyzer._inputs.content import zstd

RUN = Scenario(tp=2, steps=4, layers=2, stalls={1: 1500}, collective_arguments=True)
TRACES = simulate(RUN).traces
FILES = {f"run/worker{rank}.json": text_of(trace) for rank, trace in enumerate(TRACES)}
PACKED = {f"{name}.gz": gzip.compress(text) for name, text in FILES.items()}
CLUTTER = {"__MACOSX/run/._worker0.json": b"\0\5\x16\7", "run/.DS_Store": b"\0", "run/": b""}
SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18\4\0\0\0abcd"


def in_two_streams(compress, data):
    return compress(data[:999]) + compress(data[999:])


ARCHIVES = {
    "zip": zipped(FILES | CLUTTER),
    "zip, stored": zipped(PACKED, zipfile.ZIP_STORED),
    "zip, streamed": zipped(FILES, streamed=True),
    "zip, bzip2": zipped(FILES, zipfile.ZIP_BZIP2),
    "zip in zip": zipped({"a.zip": zipped(PACKED)}, zipfile.ZIP_STORED),
    "zip in gzip": gzip.compress(zipped(FILES)),
    "tar": tarred(PACKED),
    "tar in gzip": gzip.compress(tarred(FILES)),
    "tar in gzip twice": gzip.compress(gzip.compress(tarred(FILES))),
    "tar in padded gzip": in_two_streams(gzip.compress, tarred(FILES)) + bytes(512),
    "tar in zstd": SKIPPABLE_FRAME + in_two_streams(zstd.compress, tarred(FILES)),
    "tar in xz": lzma.compress(tarred(FILES)),
    "tar in bzip2": bz2.compress(tarred(FILES)),
    "tar in zip": zipped({"a": gzip.compress(tarred(FILES))}),
}


@pytest.fixture(scope="module")
def expected(run):
    return essence(run(RUN))


@pytest.fixture
def analyse_bytes(tmp_path):
    def analyse(data, name="ticket.json", **options):
        (tmp_path / name).write_bytes(data)
        return tracelyzer.analyze(tmp_path / name, **options)

    return analyse


@pytest.mark.parametrize("kind", ARCHIVES)
def test_archives_under_a_wrong_name(analyse_bytes, expected, run, kind):
    result = analyse_bytes(ARCHIVES[kind], strict=True)
    assert (essence(result), result.warnings) == (expected, run(RUN).warnings)


def test_members_are_named_after_their_archive_in_any_script(analyse_bytes):
    members = {f"跟踪 é/{name}": text for name, text in FILES.items()}
    for data in (zipped(members), tarred(members)):
        result = analyse_bytes(data, "мой тикет.tar.gz")
        assert result.name == "мой тикет"
        assert result.gpus[1].file == "мой тикет.tar.gz/跟踪 é/run/worker1.json"


def test_exports_and_samples_can_be_members_too(analyse_bytes, tmp_path):
    export = Export(*TRACES).write(tmp_path / "a.sqlite").read_bytes()
    assert verdict(analyse_bytes(zipped({"a.sqlite": export}))) == ("cpu", [1])
    folder = ROOT / "sample_traces" / "real-starved-decode"
    members = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert analyse_bytes(tarred(members)).findings[0].id == "starved_host"


@pytest.mark.parametrize(
    "pack",
    [
        tarred,
        lambda members: gzip.compress(tarred(members), 0),
        lambda members: zipped(members, zipfile.ZIP_STORED),
        lambda members: zipped(members, zipfile.ZIP_STORED, streamed=True),
        zipped,
        lambda members: zipped(members, streamed=True),
    ],
)
def test_an_archive_cut_short_gives_what_it_has(analyse_bytes, expected, pack):
    padding = random.Random(0).randbytes(100_000)
    data = pack(FILES | {"run/worker9.json": b'{"a": "%b"}' % padding.hex().encode()})
    result = analyse_bytes(data[:-50_000])
    assert essence(result) == expected | {"verdict": expected["verdict"] | {"confidence": "medium"}}
    assert any("the archive is cut short" in one.message for one in result.warnings)
    with pytest.raises(tracelyzer.TraceError, match="cut short"):
        analyse_bytes(data[:-50_000], strict=True)


def test_a_member_that_fails_its_checksum_is_named_and_not_used(analyse_bytes):
    data = zipped(FILES, zipfile.ZIP_STORED).replace(b'"pid": 1001', b'"pid": 1002', 1)
    result = analyse_bytes(data)
    assert [gpu.rank for gpu in result.gpus] == [0]
    assert "worker1.json: fails the archive's checksum" in warnings(result)["skipped_file"]


def test_nothing_is_used_of_a_tar_whose_compression_fails_its_checksum(analyse_bytes):
    data = gzip.compress(tarred(FILES), 0).replace(b'"pid": 1001', b'"pid": 1002', 1)
    with pytest.raises(tracelyzer.TraceError, match="the gzip data is damaged"):
        analyse_bytes(data)


def test_members_cannot_choose_where_they_land(analyse_bytes, expected, tmp_path, monkeypatch):
    (scratch := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    first, second = FILES.values()
    escaping = {"../../out.json": first, f"{tmp_path}/absolute.json": second}
    links = {
        "link": {"type": tarfile.SYMTYPE, "to": str(tmp_path)},
        "link/through.json": first,
        "hard": {"type": tarfile.LNKTYPE, "to": "../../ticket.json"},
    }
    for data in (zipped(escaping), tarred(escaping | links)):
        assert essence(analyse_bytes(data)) == expected
        assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "ticket.json"]


def test_standard_input_and_pipes(tmp_path, expected):
    command = [sys.executable, "-m", "tracelyzer", "analyze", "-"]
    done = subprocess.run(command, input=ARCHIVES["zip"], capture_output=True, cwd=tmp_path)
    assert b"Rank 1's host" in done.stdout
    assert (tmp_path / "stdin-report.html").exists()
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[ARCHIVES["tar"]], daemon=True).start()
    assert essence(tracelyzer.analyze(pipe)) == expected


def test_patterns_are_expanded_unless_a_file_has_that_name(tmp_path, expected):
    for rank, trace in enumerate(TRACES):
        trace.write(tmp_path / f"node {rank}" / "deep" / "trace[1].json")
    assert essence(tracelyzer.analyze(tmp_path / "**" / "*.json")) == expected
    assert len(tracelyzer.analyze(tmp_path / "node 0" / "deep" / "trace[1].json").gpus) == 1
    with pytest.raises(tracelyzer.TraceError, match="none matches"):
        tracelyzer.analyze(tmp_path / "*.gz")


ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
LAYOUTS = [{}, {"indent": 4}, {"separators": (",", ":")}, {"indent": "\t", "sort_keys": True}]


@settings(max_examples=30)
@given(
    st.sets(st.sampled_from(["strings", "keys", "events", "pairs", "crlf", "zstd"])),
    st.sampled_from(ENCODINGS),
    st.sampled_from(LAYOUTS),
    st.integers(0, 9),
)
def test_any_rewriting(tmp_path_factory, expected, changes, encoding, layout, seed):
    folder, chance = tmp_path_factory.mktemp("rewritten"), random.Random(seed)
    for rank, trace in enumerate(TRACES):
        document = trace.document()
        if "events" in changes:
            document["traceEvents"] = chance.sample(trace.events, len(trace.events))
        if "pairs" in changes:
            document = rewriting.as_pairs(document, named=seed % 2, by_time=seed == 1)
        if "strings" in changes:
            document = rewriting.with_numbers_as_strings(document)
        if "keys" in changes:
            document = rewriting.with_keys_shuffled(document, chance)
        text = text_of(document, **layout).decode()
        data = (text.replace("\n", "\r\n") if "crlf" in changes else text).encode(encoding)
        (folder / str(rank)).write_bytes(zstd.compress(data) if "zstd" in changes else data)
    assert essence(tracelyzer.analyze(folder, strict=True, jobs=1)) == expected


def test_a_span_that_never_ended_is_counted_and_left_out(analyse_bytes):
    document = rewriting.as_pairs(TRACES[0].document())
    ends = [e for e in document["traceEvents"] if e["ph"] == "E" and e["cat"] == "cuda_runtime"]
    document["traceEvents"].remove(ends[3])
    assert "1 event that began" in warnings(analyse_bytes(text_of(document)))["dropped_events"]
