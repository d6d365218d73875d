"""HDF5's deflate filter, done outside HDF5 so that every core can help."""

from __future__ import annotations

import functools
import struct
import zlib
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
from isal import isal_zlib

from binsparse.blocks.types import Array
from binsparse.containers.hdf5.shuffle import shuffle
from binsparse.containers.libdeflate import Inflater
from binsparse.errors import FormatError, LimitError

ZLIB_HEADER = b"\x78\x01"
LAST_BLOCK = b"\x01\x00\x00\xff\xff"
ADLER_MODULUS = 65521
STORED_BLOCK_BYTES = 0xFFFF
SAMPLE_BYTES = 4096
# A plane that would keep more of its size than this is not worth inflating.
INCOMPRESSIBLE = 0.96


class OverflowingChunkError(FormatError, LimitError):
    pass


def encode(items: Array, chunk: int, level: int) -> list[bytes]:
    """Each chunk shuffled, as a zlib stream whose byte planes are deflated or stored one by one.

    `items` has one item to spare after its whole chunks.
    """
    if chunk < 2 * SAMPLE_BYTES:
        chunks = shuffle(items, chunk, range(items.itemsize))
        return [bytes(isal_zlib.compress(planes.data, level)) for planes in chunks]
    constants = _constant_bytes(items[:-1])
    varying = [byte for byte, constant in enumerate(constants) if constant is None]
    chunks = shuffle(items, chunk, varying)
    noisy = {byte for byte in varying if _is_noise(chunks[:, byte], level)}
    compressor = isal_zlib.compressobj(level, wbits=-15)
    streams = []
    for planes in chunks:
        parts: list[bytes | memoryview] = [ZLIB_HEADER]
        for byte, constant in enumerate(constants):
            if constant is not None:
                parts.append(_constant_blocks(constant, chunk))
            elif byte in noisy:
                parts += _stored_blocks(planes[byte].data)
            else:
                parts += _deflated_blocks(planes[byte].data, compressor)
        streams.append(b"".join([*parts, LAST_BLOCK, _adler32(planes, constants)]))
    return streams


def _constant_bytes(items: Array) -> list[int | None]:
    """For each byte of an item, the value that it has throughout, if any."""
    words = items.view(f"u{items.itemsize}")
    sample = words[:: max(words.size // 61, 1)]
    ever, always = np.bitwise_or.reduce(sample).tobytes(), np.bitwise_and.reduce(sample).tobytes()
    # Each pass over all the items is made only if the sample leaves it something to confirm.
    suspects = [one for one, other in zip(ever, always, strict=True) if one == other]
    if suspects:
        ever = np.bitwise_or.reduce(words).tobytes()
    if any(suspects):
        always = np.bitwise_and.reduce(words).tobytes()
    return [one if one == other else None for one, other in zip(ever, always, strict=True)]


def _is_noise(planes: Array, level: int) -> bool:
    middle = planes.shape[1] // 2
    sample = planes[:, middle : middle + SAMPLE_BYTES].tobytes()
    return len(isal_zlib.compress(sample, level)) > INCOMPRESSIBLE * len(sample)


@functools.lru_cache(256)
def _constant_blocks(byte: int, size: int) -> bytes:
    """Many planes hold one value throughout, and the same one in chunk after chunk."""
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
    """Constant planes were never filled in, but their sums have a closed form."""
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


def inflate(inflater: Inflater, stream: Array, out: Array) -> None:
    """Error messages lack only their subject."""
    if inflater.fill(out, stream):
        return
    # libdeflate gives no reason; zlib does, and can be stopped just past the size.
    plain = zlib.decompressobj()
    try:
        inflated = plain.decompress(stream.data, out.size + 1)
    except zlib.error as error:
        raise FormatError(f"is damaged: {error}") from None
    if len(inflated) > out.size:
        raise OverflowingChunkError(f"inflates past its size of {out.size:,} bytes")
    if not plain.eof:
        raise FormatError("is damaged: its compressed data ends early")
    if len(inflated) != out.size:
        raise FormatError(f"holds {len(inflated):,} bytes, not {out.size:,}")
    out.data[:] = inflated
