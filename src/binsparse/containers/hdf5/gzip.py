"""HDF5's deflate filter, done outside HDF5 so that every core can help."""

from __future__ import annotations

import functools
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

import deflate
import numpy as np
from isal import isal_zlib

from binsparse.errors import FormatError, LimitError
from binsparse.kernels.arrays import shuffle
from binsparse.runtime.memory import Array, scratch

FILTER = 1
ZLIB_HEADER = b"\x78\x01"
LAST_BLOCK = b"\x01\x00\x00\xff\xff"
ADLER_MODULUS = 65521
STORED_BLOCK_BYTES = 0xFFFF
SAMPLE_BYTES = 4096
# A plane (byte n of every item) that compresses to more than this fraction is stored as is.
INCOMPRESSIBLE = 0.96


class OverflowingChunkError(FormatError, LimitError):
    pass


def encode(chunks: Array, level: int) -> list[bytes]:
    """Byte-shuffle each row into a zlib stream, deflating or storing each plane separately."""
    planes = scratch("planes", chunks[0].nbytes, np.uint8).reshape(chunks.itemsize, -1)
    compressor, streams = isal_zlib.compressobj(level, wbits=-15), []
    is_noisy: dict[int, bool] = {}
    for chunk in chunks:
        constants = shuffle(chunk, planes)
        if chunk.size < 2 * SAMPLE_BYTES:
            streams.append(bytes(isal_zlib.compress(planes.data, level)))
            continue
        parts: list[bytes | memoryview] = [ZLIB_HEADER]
        for byte, (plane, constant) in enumerate(zip(planes, constants, strict=True)):
            if constant is not None:
                parts.append(_constant_blocks(constant, chunk.size))
                continue
            if byte not in is_noisy:
                is_noisy[byte] = _is_noise(plane, level)
            parts += (
                _stored_blocks(plane.data)
                if is_noisy[byte]
                else _deflated_blocks(plane.data, compressor)
            )
        streams.append(b"".join([*parts, LAST_BLOCK, _adler32(planes, constants)]))
    return streams


def _is_noise(plane: Array, level: int) -> bool:
    sample = plane[plane.size // 2 :][: 4 * SAMPLE_BYTES].data
    return len(isal_zlib.compress(sample, level)) > INCOMPRESSIBLE * len(sample)


@functools.lru_cache(256)
def _constant_blocks(byte: int, size: int) -> bytes:
    """Deflate a constant plane. Cached, since the same one recurs in chunk after chunk."""
    compressor = zlib.compressobj(wbits=-15)
    return compressor.compress(bytes([byte]) * size) + compressor.flush(zlib.Z_FULL_FLUSH)


def _stored_blocks(plane: memoryview) -> Iterator[bytes | memoryview]:
    for start in range(0, len(plane), STORED_BLOCK_BYTES):
        block = plane[start : start + STORED_BLOCK_BYTES]
        yield struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF)
        yield block


def _deflated_blocks(plane: memoryview, compressor: Any) -> list[bytes]:
    # A full flush ends on a byte and forgets the window, so other blocks may follow.
    return [compressor.compress(plane), compressor.flush(isal_zlib.Z_FULL_FLUSH)]


def _adler32(planes: Array, constants: list[int | None]) -> bytes:
    """Return the planes' Adler-32 checksum, using a closed form for constant planes."""
    running, first = 1, 0
    for constant, alike in groupby(constants):
        run = planes[first : first + len(list(alike))]
        first += len(run)
        if constant is None:
            running = isal_zlib.adler32(run.data, running)
        else:
            high, low = divmod(running, 1 << 16)
            high += run.size * low + constant * run.size * (run.size + 1) // 2
            low += constant * run.size
            running = high % ADLER_MODULUS << 16 | low % ADLER_MODULUS
    return struct.pack(">I", running)


def decode(stream: Array, size: int, verifies: bool = True) -> Array:
    """Decode exactly `size` bytes. Callers prefix errors with the chunk."""
    with suppress(deflate.DeflateError, ValueError):
        inflated = (
            deflate.zlib_decompress(stream.data, size)
            if verifies
            else deflate.deflate_decompress(stream.data[len(ZLIB_HEADER) :], size)
        )
        if len(inflated) == size:
            return np.frombuffer(inflated, np.uint8)
    # libdeflate gives no reason; zlib does, and can be stopped just past the size.
    plain = zlib.decompressobj()
    try:
        inflated = plain.decompress(stream.data, size + 1)
    except zlib.error as error:
        raise FormatError(f"is damaged: {error}") from None
    if len(inflated) > size:
        raise OverflowingChunkError(f"inflates past its size of {size:,} bytes")
    if not plain.eof:
        raise FormatError("is damaged: its compressed data ends early")
    if len(inflated) != size:
        raise FormatError(f"holds {len(inflated):,} bytes, not {size:,}")
    return np.frombuffer(inflated, np.uint8)
