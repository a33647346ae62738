"""Cuts the event array of a JSON trace into pieces that decode on their own.

A cut is first guessed at the last `},{` in the buffer. The decoder proves the guess: text that
starts at an event and parses as a whole list cannot end inside a string or a nested value. Only
where the guess fails is the buffer scanned exactly, which is slower.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracelyzer._errors import NotATraceError, TraceError
from tracelyzer._intervals import Ints

Event = TypeVar("Event")

PIECE_BYTES = 1 << 20
_HEAD_BYTES = 1 << 14
_LIMIT_BYTES = 64 << 20
"""The most that one event, or the text on either side of the events, may take."""

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_BETWEEN_OBJECTS = re.compile(rb"\}\s*(,)\s*\{")
_STRUCTURAL = bytes(byte in b'"{}[],' for byte in range(256))
_NESTING = np.array([(byte in b"{[") - (byte in b"}]") for byte in range(256)], np.int8)


@dataclass(frozen=True)
class BadPiece:
    """Whole events that did not decode. The pieces after it are unaffected."""

    offset: int
    text: bytes
    reason: str


class EventPieces(Generic[Event]):
    """Iterates over a trace's events a piece at a time, and keeps the text around them."""

    def __init__(
        self, stream: BinaryIO, event_type: type[Event], piece_bytes: int = PIECE_BYTES
    ) -> None:
        self._stream = stream
        self._decoder = msgspec.json.Decoder(list[event_type], strict=False)  # type: ignore[valid-type]
        self._piece_bytes = piece_bytes
        self._buffer = b""
        self._offset = 0
        self.envelope = b""
        """After iteration: the whole document, with an empty event array."""

    def __iter__(self) -> Iterator[list[Event] | BadPiece]:
        self.envelope = self._read_head().removeprefix(codecs.BOM_UTF8)
        closed = False
        while not closed:
            more = self._stream.read(self._piece_bytes)
            self._buffer += more
            if (events := self._take_guessed()) is not None:
                yield events
                continue
            cut, closed = _exact_cut(self._buffer)
            if cut is not None:
                yield self._decode(cut)
                self._advance(cut + 1)
            elif not more:
                yield self._bad_piece(len(self._buffer), "the file ends inside the event list")
                return
            elif len(self._buffer) > _LIMIT_BYTES:
                raise TraceError(f"the event at byte {self._offset:,} does not end within 64 MB")
        self.envelope += b"]" + self._buffer + self._stream.read(_LIMIT_BYTES)

    def _read_head(self) -> bytes:
        """Consume the text up to and including the bracket that opens the events."""
        while len(self._buffer) < _LIMIT_BYTES:
            more = self._stream.read(max(len(self._buffer), min(_HEAD_BYTES, self._piece_bytes)))
            if not more:
                break
            self._buffer += more
            if (opening := _find_opening(self._buffer)) is not None:
                head = self._buffer[: opening + 1]
                self._advance(opening + 1)
                return head
        raise NotATraceError('has no "traceEvents" list, so it is not a PyTorch profiler trace')

    def _take_guessed(self) -> list[Event] | None:
        position = len(self._buffer)
        while (position := self._buffer.rfind(b"}", 0, position)) >= 0:
            if match := _BETWEEN_OBJECTS.match(self._buffer, position):
                events = self._decode(match.start(1))
                if isinstance(events, BadPiece):
                    return None
                self._advance(match.end(1))
                return events
        return None

    def _decode(self, length: int) -> list[Event] | BadPiece:
        try:
            return self._decoder.decode(b"".join((b"[", memoryview(self._buffer)[:length], b"]")))
        except msgspec.DecodeError as error:
            # The decoder counts from the bracket put before the piece.
            return self._bad_piece(
                length,
                re.sub(r"\(byte (\d+)\)", lambda at: self._file_position(int(at[1])), str(error)),
            )
        except UnicodeDecodeError:
            return self._bad_piece(length, "a name is not valid UTF-8")
        except RecursionError:
            return self._bad_piece(length, "an event is nested too deeply")

    def _file_position(self, in_piece: int) -> str:
        return f"(byte {self._offset + in_piece - 1:,})"

    def _bad_piece(self, length: int, reason: str) -> BadPiece:
        return BadPiece(self._offset, self._buffer[:length], reason)

    def _advance(self, length: int) -> None:
        self._buffer = self._buffer[length:]
        self._offset += length


def _mask_escapes(text: bytes) -> bytes:
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__")


def _structure(masked: bytes) -> tuple[Ints, NDArray[np.uint8], Ints]:
    """The position of each bracket and comma outside strings, the character, the depth after it."""
    position = np.flatnonzero(np.frombuffer(masked.translate(_STRUCTURAL), np.bool_))
    character = np.frombuffer(masked, np.uint8)[position]
    quote = character == ord('"')
    outside = ~quote & ~np.logical_xor.accumulate(quote)
    character = character[outside]
    return position[outside], character, np.cumsum(_NESTING[character], dtype=np.int64)


def _find_opening(text: bytes) -> int | None:
    if text.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
        return text.index(b"[")  # the legacy profiler writes a bare array
    masked = _mask_escapes(text)
    candidates = [match.end() - 1 for match in _EVENTS_KEY.finditer(masked)]
    if not candidates:
        return None
    position, _, depth = _structure(masked)
    top_level = position[np.isin(position, candidates) & (depth == 2)]
    return int(top_level[0]) if len(top_level) else None


def _exact_cut(text: bytes) -> tuple[int | None, bool]:
    """Where the last whole event ends, and whether the array ends there."""
    position, character, depth = _structure(_mask_escapes(text))
    if len(closing := position[depth < 0]):
        return int(closing[0]), True
    commas = position[(depth == 0) & (character == ord(","))]
    return (int(commas[-1]) if len(commas) else None), False
