import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracelyzer._errors import NotATraceError
from tracelyzer._importers.json_pieces import BadPiece, EventPieces

TRAPS = ["},{", '"}, {"', "\\", '\\"', "]", "[", '"traceEvents": [', "é\n", " "]
text = st.lists(st.sampled_from(TRAPS), max_size=4).map("".join)
values = st.recursive(
    text | st.integers(-9, 9) | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(text | st.just("traceEvents"), inner, max_size=3)
    ),
    max_leaves=6,
)
objects = st.dictionaries(text, values, max_size=3)
layouts = st.sampled_from(
    [
        {"separators": (",", ":")},
        {},
        {"indent": 2},
        {"indent": "\t", "separators": ("\r\n,", " : ")},
    ]
)


def read(data, piece_bytes):
    pieces = EventPieces(io.BytesIO(data), dict, piece_bytes)
    return list(pieces), pieces.envelope


@given(objects, st.lists(objects, max_size=8), objects, layouts, st.integers(1, 200))
def test_any_layout_and_piece_size_gives_the_same_events(before, events, after, layout, size):
    document = before | {"traceEvents": events} | after
    pieces, envelope = read(json.dumps(document, ensure_ascii=False, **layout).encode(), size)
    assert [event for piece in pieces for event in piece] == events
    assert json.loads(envelope) == document | {"traceEvents": []}


@given(st.lists(objects, max_size=8), layouts, st.integers(1, 200))
def test_a_bare_array_is_read_too(events, layout, size):
    pieces, _ = read(b"\xef\xbb\xbf" + json.dumps(events, **layout).encode(), size)
    assert [event for piece in pieces for event in piece] == events


def test_a_bad_event_costs_only_its_own_piece():
    events = [b'{"n": %d}' % n for n in range(100)]
    events[50] = b'{"n": N/A}'
    data = b'{"traceEvents": [' + b", ".join(events) + b'], "after": 1}'
    pieces, envelope = read(data, 64)
    (bad,) = (piece for piece in pieces if isinstance(piece, BadPiece))
    kept = [event["n"] for piece in pieces if piece is not bad for event in piece]
    assert data[bad.offset :].startswith(bad.text)
    assert f"byte {data.index(b'N/A')}" in bad.reason
    assert len(kept) + bad.text.count(b"{") == 100
    assert len(kept) > 90
    assert json.loads(envelope)["after"] == 1


def test_a_file_cut_short_gives_its_whole_events_and_then_a_bad_piece():
    (*good, bad), _ = read(b'{"traceEvents": [{"n": 1}, {"n": 2}, {"n', 1000)
    assert [event for piece in good for event in piece] == [{"n": 1}, {"n": 2}]
    assert bad.text.strip() == b'{"n'


def test_the_stream_is_read_only_as_far_as_the_pieces_are_taken():
    stream = io.BytesIO(json.dumps({"traceEvents": [{"n": n} for n in range(10_000)]}).encode())
    first = next(iter(EventPieces(stream, dict, 1000)))
    assert first[0] == {"n": 0}
    assert stream.tell() <= 2000


def test_a_nested_events_key_is_not_the_trace():
    with pytest.raises(NotATraceError):
        read(b'{"inner": {"traceEvents": [{"n": 1}]}}', 1000)
