"""Reads events in the profiler's own layout without making a Python object of each.

An event is cut in two at its "ts" key:

    {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7,      the head
    "ts": 1234.567, "dur": 8.901, "args": {"correlation": 23}},           the tail

Heads recur byte for byte, and tails recur but for their digits. msgspec decodes each distinct head
and tail once, which proves it valid and shows where its numbers are. The reader stops at any event
of another form, and leaves that to msgspec.
"""

import re
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tracelyzer._importers.json_stream.repair import DECODING_ERRORS
from tracelyzer._importers.kineto.compiled import bindings
from tracelyzer._importers.kineto.signatures import (
    FLOW_PHASES,
    Event,
    Scalar,
    Signatures,
    signature_of,
)
from tracelyzer._model.arrays import NONE, Bools, Floats, Ints

_INTEGER_KEYS = ["External id", "device", "stream", "correlation", "Sequence number"]
_FRACTION_KEY = "blocks per SM"
NUMBER_KEYS = [*_INTEGER_KEYS, _FRACTION_KEY]
"""Most events have no other argument that we keep, so these are read without decoding."""

MAX_EVENT_BYTES = 8192

_OPENING = re.compile(rb'\{[ \t\r\n]{0,64}"ph": ?"')
_TIME = rb"(?!0\d)(\d{1,%d}+(?:\.\d{1,%d}+)?+)" % (bindings.MAX_DIGITS, bindings.MAX_DECIMALS)
_TAIL = re.compile(
    (rb'(?s)"ts": ?%b(?:_,_"dur": ?%b)?+(?:_,_"args": ?(\{.*\}))?_\}_,_' % (_TIME, _TIME)).replace(
        b"_", rb"[ \t\r\n]*+"
    )
)
# A float64 holds any integer of 15 digits exactly.
_NUMBER_ARGUMENT = re.compile(
    rb'"(%b|(%b))": ?(\d{1,15}+(?(2)(?:\.\d++)?+))\s*+[,}]'
    % ("|".join(_INTEGER_KEYS).encode(), _FRACTION_KEY.encode())
)


class _TailKind(IntEnum):
    UNSUPPORTED = 0
    FLOW = 1  # a whole flow event
    NUMBERS_ONLY = 2  # all the arguments that we keep are among NUMBER_KEYS
    NEEDS_DECODING = 3


_LAYOUT = np.dtype(
    [(name, np.int64) for name in ("kind", "args_start", "args_end", "ts", "dur", *NUMBER_KEYS)]
)
"""A tail's kind, and the offsets of its parts. An absent part has 0, where no number begins."""


class _Head(Struct, gc=False, forbid_unknown_fields=True):
    ph: str
    ts: int
    cat: str | None = None
    name: Scalar = None
    pid: Scalar = None
    tid: Scalar = None
    s: msgspec.Raw = msgspec.Raw()


_decode_head = msgspec.json.Decoder(_Head).decode
_decode_event = msgspec.json.Decoder(Event).decode
_decode_arguments = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class ScannedEvents(Struct, frozen=True):
    """Consecutive events that are still text. It is an `EventBatch`."""

    size_bytes: int
    signatures: Ints
    _text: bytes
    _tail_starts: Ints
    _tail_ids: Ints
    _layouts: NDArray[np.void]

    def times(self) -> tuple[Floats, Floats]:
        return self.numbers("ts", slice(None)), self.numbers("dur", slice(None))

    def numbers(self, key: str, rows: Ints | slice) -> Floats:
        return bindings.parse_numbers(self._text, self._positions(key, rows))

    def needs_decoding(self, rows: Ints) -> Bools:
        by_tail: Bools = self._layouts["kind"] == _TailKind.NEEDS_DECODING
        return by_tail[self._tail_ids[rows]]

    def arguments(self, rows: Ints) -> list[bytes]:
        starts, ends = (self._positions(edge, rows).tolist() for edge in ("args_start", "args_end"))
        return [self._text[start:end] for start, end in zip(starts, ends, strict=True)]

    def _positions(self, part: str, rows: Ints | slice) -> Ints:
        offsets: Ints = self._layouts[part]
        return self._tail_starts[rows] + offsets[self._tail_ids[rows]]


class CompiledReader:
    def __init__(self, signatures: Signatures, argument_keys: Iterable[str]) -> None:
        """`argument_keys` are the keys of all the arguments that the importer keeps."""
        self._signatures = signatures
        self._decoded_keys = frozenset(argument_keys).difference(NUMBER_KEYS)
        self._reset()

    def _reset(self) -> None:
        self._head_interner = bindings.Interner(mask_digits=False)
        self._tail_interner = bindings.Interner(mask_digits=True)
        # These are indexed by id. Flows have the head id 0, which is not valid for other events.
        self._heads: list[_Head | None] = [_Head(FLOW_PHASES[0], 0)]
        self._head_is_valid = np.array([False])
        self._head_signatures = np.array([NONE])
        self._layouts = np.zeros(1, _LAYOUT)

    def read(self, text: bytes, start: int, end: int) -> tuple[ScannedEvents | None, bool]:
        """Return the events from `start` on, and whether one of another form ended them early."""
        if not (opening := _OPENING.match(text, start)):
            return None, True
        if self._head_interner.is_half_full or self._tail_interner.is_half_full:
            self._reset()  # object addresses can make every name distinct
        found = bindings.find_events(memoryview(text)[start:end], opening[0])
        openings, ts_keys = (start + positions for positions in found)
        starts, ends = openings[:-1], openings[1:]  # the last event's end is not known
        count = _count_leading(ends - starts <= MAX_EVENT_BYTES)
        starts, ts_keys, ends = starts[:count], ts_keys[:count], ends[:count]

        # A flow's id comes before its time, so the whole event is treated as a tail.
        phases = np.frombuffer(text, np.uint8)[starts + len(opening[0])]
        is_flow = (phases == ord("s")) | (phases == ord("f"))
        tail_starts = np.where(is_flow, starts, ts_keys)
        head_ids = self._head_ids(text, starts, tail_starts)
        tail_ids = self._tail_ids(text, tail_starts, ends)
        kinds = self._layouts["kind"][tail_ids]
        is_span = self._head_is_valid[head_ids] & (kinds >= _TailKind.NUMBERS_ONLY)
        count = _count_leading(np.where(is_flow, kinds == _TailKind.FLOW, is_span))
        if not count:
            return None, True
        size, signatures = int(ends[count - 1]) - start, self._signature_ids(head_ids[:count])
        tails = tail_starts[:count], tail_ids[:count], self._layouts
        return ScannedEvents(size, signatures, text, *tails), count < len(openings) - 1

    def _head_ids(self, text: bytes, starts: Ints, ends: Ints) -> Ints:
        ids, unknown = self._head_interner.intern(text, starts, ends)
        if unknown:
            heads = [_parse_head(head) for head in unknown]
            self._heads += heads
            self._head_is_valid = np.append(self._head_is_valid, list(map(bool, heads)))
            self._head_signatures = np.append(self._head_signatures, np.full(len(heads), NONE))
        return ids

    def _tail_ids(self, text: bytes, starts: Ints, ends: Ints) -> Ints:
        ids, unknown = self._tail_interner.intern(text, starts, ends)
        if unknown:
            layouts = [_tail_layout(tail, self._decoded_keys) for tail in unknown]
            self._layouts = np.concatenate([self._layouts, np.array(layouts, _LAYOUT)])
        return ids

    def _signature_ids(self, head_ids: Ints) -> Ints:
        """Return each event's signature, registering those that are unknown in their order."""
        unregistered = head_ids[self._head_signatures[head_ids] == NONE]
        for head_id in dict.fromkeys(unregistered.tolist()):
            head = self._heads[head_id]
            assert head
            signature = signature_of(head.ph, head.cat, head.name, head.pid, head.tid)
            self._head_signatures[head_id] = self._signatures.id_of(signature)
        return self._head_signatures[head_ids]


def _parse_head(head: bytes) -> _Head | None:
    try:
        return _decode_head(head + b'"ts":0}')
    except DECODING_ERRORS:
        return None


@lru_cache(maxsize=4096)  # the ranks of a job have the same tails
def _tail_layout(tail: bytes, decoded_keys: frozenset[str]) -> tuple[int, ...]:
    """Return a tail's row of _LAYOUT."""
    try:
        parts = _parse_flow(tail) if tail.startswith(b"{") else _parse_tail(tail, decoded_keys)
    except DECODING_ERRORS:
        parts = {}
    return tuple(int(parts.get(name, 0)) for name in _LAYOUT.names or ())


def _parse_flow(event: bytes) -> dict[str, int]:
    event = event.rstrip(b" \t\r\n")
    is_flow = event.endswith(b",") and _decode_event(event[:-1]).ph in FLOW_PHASES
    return {"kind": _TailKind.FLOW} if is_flow else {}


def _parse_tail(tail: bytes, decoded_keys: frozenset[str]) -> dict[str, int]:
    if not (match := _TAIL.fullmatch(tail)):
        return {}
    arguments = _decode_arguments(match[3] or b"{}")
    parts = {"ts": match.start(1), "dur": max(match.start(2), 0)}
    # The pattern could also match within a nested object or a string, but the one would have a
    # brace and the other a backslash.
    if decoded_keys.isdisjoint(arguments) and tail.count(b"{") <= 1 and b"\\" not in tail:
        found = {one[1].decode(): one for one in _NUMBER_ARGUMENT.finditer(tail)}
        stated = {key: bytes(arguments[key]) for key in NUMBER_KEYS if key in arguments}
        if stated == {key: one[3] for key, one in found.items()}:
            offsets = {key: one.start(3) for key, one in found.items()}
            return {"kind": _TailKind.NUMBERS_ONLY, **parts, **offsets}
    start, end = match.span(3)
    return {"kind": _TailKind.NEEDS_DECODING, "args_start": start, "args_end": end, **parts}


def _count_leading(flags: Bools) -> int:
    """Return how many flags are true before the first false one."""
    return len(flags) if flags.all() else int(flags.argmin())
