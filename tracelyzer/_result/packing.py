"""Packs the timeline's integer columns into few bytes. docs/reference/json.md gives the layout."""

import zlib

import numpy as np

from tracelyzer._model.arrays import Ints
from tracelyzer._result import Packed

_COMPRESSION_LEVEL = 1
"""This is zlib's fastest. ISA-L is faster, but its bytes can differ from thread to thread."""
_ZLIB_HEADER = b"\x78\x01"
EVENT_COLUMNS = ["gap", "duration", "label", "style", "link"]
COLLECTIVE_COLUMNS = [
    *("event", "instance", "members", "complete"),
    *("late_rank", "wait", "unexplained", "cause"),
]


def pack(columns: list[Ints], times: int = 0) -> Packed:
    """Compress columns as byte planes. The first `times` columns are times, which never repeat."""
    planes = []
    for column in columns:
        unsigned = ((column << 1) ^ (column >> 63)).astype("<i8", copy=False).view("<u8")
        width = (int(unsigned.max(initial=0)).bit_length() + 7) // 8
        planes.append(unsigned.view(np.uint8).reshape(-1, 8)[:, :width].T)
    time_bytes, other_bytes = (
        b"".join(one.tobytes() for one in group) for group in (planes[:times], planes[times:])
    )
    data = [
        _ZLIB_HEADER,
        _deflate(time_bytes, zlib.Z_RLE, zlib.Z_SYNC_FLUSH),
        _deflate(other_bytes, zlib.Z_DEFAULT_STRATEGY, zlib.Z_FINISH),
        zlib.adler32(other_bytes, zlib.adler32(time_bytes)).to_bytes(4),
    ]
    return Packed(len(columns[0]), [len(plane) for plane in planes], b"".join(data))


def _deflate(data: bytes, strategy: int, flush_mode: int) -> bytes:
    deflater = zlib.compressobj(_COMPRESSION_LEVEL, wbits=-zlib.MAX_WBITS, strategy=strategy)
    return deflater.compress(data) + deflater.flush(flush_mode)


def unpack(packed: Packed) -> list[Ints]:
    """Return the columns, or raise ValueError if they are damaged."""
    inflater, size = zlib.decompressobj(), packed.rows * sum(packed.widths)
    if packed.rows < 0 or not set(packed.widths) <= set(range(9)):
        raise ValueError("its sizes are impossible")
    try:
        data = np.frombuffer(inflater.decompress(packed.data, size + 1), np.uint8)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if len(data) != size or not inflater.eof:
        raise ValueError("its data is not of the stated size")
    columns = []
    for planes in np.split(
        data.reshape(sum(packed.widths), packed.rows), np.cumsum(packed.widths)[:-1]
    ):
        padded = np.zeros((packed.rows, 8), np.uint8)
        padded[:, : len(planes)] = planes.T
        unsigned = padded.view("<u8").ravel()
        columns.append((unsigned >> 1).astype(np.int64) ^ -(unsigned & 1).astype(np.int64))
    return columns
