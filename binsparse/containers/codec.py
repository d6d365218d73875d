"""HDF5's shuffle and deflate filters, done outside HDF5 so that every core can help."""

from __future__ import annotations

import functools
import struct
import zlib

import deflate
import numpy as np
from isal import isal_zlib

from binsparse.containers.access import bytes_of
from binsparse.errors import FormatError, LimitError
from binsparse.model.types import Array

ZLIB_HEADER = b"\x78\x01"
LAST_BLOCK = b"\x01\x00\x00\xff\xff"
STORED_BLOCK_BYTES = 0xFFFF
SAMPLE_BYTES = 4096
# A plane that would keep more of its size than this is not worth inflating.
INCOMPRESSIBLE = 0.98


def shuffle(items: Array) -> Array:
    """One row for each byte of an item: all first bytes, then all second bytes, and so on."""
    width, raw = items.itemsize, items.view(np.uint8)
    planes = np.empty((width, items.size), np.uint8)
    planes[:, -1] = raw[-width:]
    for byte in range(width):
        # Narrowing is vectorised where a strided copy is not, so make each byte a word's lowest.
        words = raw[byte : byte + raw.size - width].view(f"<u{width}")
        np.copyto(planes[byte, :-1], words, casting="unsafe")
    return planes


def _join(planes: Array, words: Array) -> None:
    """Widening and OR are vectorised where a strided copy is not."""
    width, raw = words.itemsize, words.view(np.uint8)
    np.copyto(words, planes[0])
    widened = np.empty(words.size + 1, words.dtype)
    widened[0] = 0
    for byte in range(1, width):
        # The high bytes of indices and the low bytes of whole floats are all zero.
        if planes[byte].max():
            np.copyto(widened[1:], planes[byte])
            raw |= widened.view(np.uint8)[width - byte : -byte]


def unshuffle(data: bytes | bytearray, out: Array) -> None:
    """`out` may be shorter than the chunk."""
    planes = np.frombuffer(data, np.uint8).reshape(out.itemsize, -1)[:, : out.size]
    if out.itemsize < 8:
        _join(planes, out.view(f"<u{out.itemsize}"))
        return
    half = np.empty(out.size, "<u4")
    _join(planes[:4], half)
    np.copyto(out.view("<u8"), half)
    if planes[4:].max():
        _join(planes[4:], half)
        out.view("<u4")[1::2] = half


def _stored_blocks(plane: memoryview) -> list[bytes | memoryview]:
    parts: list[bytes | memoryview] = []
    for start in range(0, len(plane), STORED_BLOCK_BYTES):
        block = plane[start : start + STORED_BLOCK_BYTES]
        parts += [struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF), block]
    return parts


@functools.lru_cache(256)
def _constant_blocks(byte: int, size: int) -> bytes:
    """Many planes hold one value throughout, and the same one in chunk after chunk."""
    compressor = zlib.compressobj(wbits=-15)
    return compressor.compress(bytes([byte]) * size) + compressor.flush(zlib.Z_FULL_FLUSH)


def encode(items: Array, level: int) -> bytes:
    """A chunk as a zlib stream in which each byte plane is deflated, or stored, on its own."""
    planes = shuffle(items)
    if planes.shape[1] < 2 * SAMPLE_BYTES:
        return bytes(isal_zlib.compress(planes.data, level))
    parts: list[bytes | memoryview] = [ZLIB_HEADER]
    compressor = isal_zlib.compressobj(level, wbits=-15)
    middle = planes.shape[1] // 2
    for plane in planes:
        sample = plane[middle : middle + SAMPLE_BYTES].tobytes()
        if sample.count(sample[0]) == SAMPLE_BYTES and plane.min() == plane.max():
            parts.append(_constant_blocks(sample[0], plane.size))
        elif len(isal_zlib.compress(sample, level)) > INCOMPRESSIBLE * SAMPLE_BYTES:
            parts += _stored_blocks(plane.data)
        else:
            # A full flush ends on a byte and forgets the window, so other blocks may follow.
            parts += [compressor.compress(plane.data), compressor.flush(isal_zlib.Z_FULL_FLUSH)]
    return b"".join([*parts, LAST_BLOCK, struct.pack(">I", isal_zlib.adler32(planes.data))])


def inflate(data: bytes | bytearray, size: int) -> bytearray:
    try:
        inflated: bytearray = deflate.zlib_decompress(data, size)
    except (deflate.DeflateError, ValueError):
        # libdeflate gives no reason; zlib does, and can be stopped just past the size.
        inflater = zlib.decompressobj()
        try:
            inflated = bytearray(inflater.decompress(data, size + 1))
        except zlib.error as error:
            raise FormatError(f"is damaged: {error}") from None
        if len(inflated) > size:
            raise LimitError(f"inflates past its size of {size:,} bytes") from None
        if not inflater.eof:
            raise FormatError("is damaged: its compressed data ends early") from None
    return inflated


def decode(data: bytes | bytearray, size: int, deflated: bool, shuffled: bool, out: Array) -> None:
    """Undo the filters of a chunk of `size` bytes. Error messages lack only their subject."""
    if deflated:
        data = inflate(data, size)
    if len(data) != size:
        raise FormatError(f"holds {len(data):,} bytes, not {size:,}")
    if shuffled:
        unshuffle(data, out)
    else:
        np.copyto(out.view(np.uint8), np.frombuffer(data, np.uint8, bytes_of(out).nbytes))
