"""The packed codec, as `spec/format.md` defines it. Items are little-endian."""

from __future__ import annotations

import struct
from itertools import pairwise

import numpy as np

from binsparse import kernels
from binsparse.runtime.memory import Array, scratch

RUN, LANES, BLOCK = 256, 8, 2048
RAW, OFFSETS, STEPS, WHOLE_FLOATS = range(4)
#: The item count and item size. Each block's end offset follows the header.
CHUNK_HEADER = struct.Struct("<2I")
RUN_HEADER_BYTES = 4


def header_bytes(count: int) -> int:
    """Return the offset of the first run in a chunk of `count` items."""
    return CHUNK_HEADER.size + 4 * -(-count // BLOCK)


def pack(chunks: Array) -> list[bytes]:
    """Encode each row of a contiguous matrix as a chunk."""
    if not kernels.native:
        return [_pack_chunk(items) for items in chunks]
    headers = len(chunks) * header_bytes(count := chunks.shape[1]) * (1 + BLOCK // RUN)
    out = scratch("packed", headers + chunks.nbytes, np.uint8)
    ends = kernels.native.pack(chunks, count, chunks.dtype.kind == "f", out)
    return [out[start:stop].tobytes() for start, stop in pairwise([0, *ends])]


def _pack_chunk(items: Array) -> bytes:
    kernels.count_twin_work(items.size)
    blocks = [
        b"".join(_pack_run(block[n : n + RUN]) for n in range(0, block.size, RUN))
        for block in np.split(items, range(BLOCK, items.size, BLOCK))
    ]
    ends = (header_bytes(items.size) + np.cumsum([*map(len, blocks)])).astype("<u4")
    return b"".join([CHUNK_HEADER.pack(items.size, items.itemsize), ends.tobytes(), *blocks])


def unpack(runs: Array, count: int, out: Array) -> bool:
    """Decode the leading items into `out`. Return whether `runs` encodes exactly `count` items."""
    if kernels.native:
        return bool(kernels.native.unpack(runs, count, out))
    kernels.count_twin_work(count)
    words, data = out.view(f"<u{out.itemsize}"), runs.data
    for first in range(0, count, RUN):
        if not (run := _unpack_run(data, min(RUN, count - first), out.itemsize)):
            return False
        part, data = words[first : first + RUN], data[run[1] :]
        part[:] = run[0][: part.size]
    return not data and out.size <= count


def _high_bytes(bits: int, range_bits: int) -> int:
    return (range_bits - bits + 7) // 8


def _pack_run(items: Array) -> bytes:
    width, is_float = items.itemsize, items.dtype.kind == "f"
    padded = np.append(items, np.repeat(items[:1], RUN - items.size)).astype(items.dtype)
    mode, signed = OFFSETS, padded.view(f"<i{width}")
    with np.errstate(invalid="ignore"):
        if is_float and width >= 4 and (np.abs(padded) < 2**30).all():
            whole = padded.astype(signed.dtype)
            if whole.astype(padded.dtype).tobytes() == padded.tobytes():
                mode, signed = WHOLE_FLOATS, whole
    base = int(signed.min())
    if (range_bits := (int(signed.max()) - base).bit_length()) <= 32:
        codes = signed.astype(np.int64) - base
        steps = (np.diff(codes, prepend=-1) - 1) % 2**range_bits
        steps[items.size :] = 0
        if not is_float and steps.sum() < codes.sum():
            mode, codes = STEPS, steps
        widths = np.arange(int(codes.max()).bit_length(), -1, -1)
        wider = np.count_nonzero(codes >> widths[:, None], axis=1)
        sizes = 32 * widths + wider * (1 + (range_bits - widths + 7) // 8)
        best = np.where(wider < RUN, sizes, sizes[0]).argmin()
        if 8 * (width + sizes[best]) <= 7 * items.nbytes:
            header = bytes([mode, bits := int(widths[best]), range_bits, wider[best]])
            low = (codes.reshape(-1, LANES).T[..., None] >> np.arange(bits) & 1).astype(np.uint8)
            lanes = np.packbits(low.reshape(LANES, 32 * bits), axis=1, bitorder="little")
            places = np.flatnonzero(codes >> bits)
            shifts = bits + 8 * np.arange(_high_bytes(bits, range_bits))
            patches = np.append(places, codes[places] >> shifts[:, None]).astype(np.uint8)
            words = lanes.reshape(LANES, bits, 4).swapaxes(0, 1).tobytes()
            return header + base.to_bytes(width, "little", signed=True) + words + patches.tobytes()
    return bytes(RUN_HEADER_BYTES) + items.tobytes()


def _unpack_run(data: memoryview, count: int, width: int) -> tuple[Array, int] | None:
    """Return a run's items as unsigned words and its size in bytes, or None if it is invalid."""
    if len(data) < RUN_HEADER_BYTES:
        return None
    (mode, bits, range_bits, exceptions), data = data[:RUN_HEADER_BYTES], data[RUN_HEADER_BYTES:]
    word, planes = np.dtype(f"<u{width}"), _high_bytes(bits, range_bits)
    size = count * width if mode == RAW else width + 32 * bits + exceptions * (1 + planes)
    is_valid = mode <= (STEPS if width < 4 else WHOLE_FLOATS) and bits <= range_bits <= 32
    if len(data) < size or not (is_valid or mode == RAW):
        return None
    if mode == RAW:
        return np.frombuffer(data, word, count), RUN_HEADER_BYTES + size
    body = np.frombuffer(data[width:size], np.uint8)
    lanes = body[: 32 * bits].reshape(bits, LANES, 4).swapaxes(0, 1).reshape(LANES, 4 * bits)
    low = np.unpackbits(lanes, axis=1, bitorder="little").reshape(LANES, RUN // LANES, bits)
    codes = (low @ (1 << np.arange(bits, dtype=np.int64))).T.flatten()
    places, *high = body[32 * bits :].reshape(1 + planes, exceptions).astype(np.int64)
    for byte, plane in enumerate(high):
        np.bitwise_or.at(codes, places, plane << (bits + 8 * byte))
    codes = (np.cumsum(codes + 1) - 1 if mode == STEPS else codes) % 2**range_bits
    items = codes.astype(word) + np.frombuffer(data, word, 1)
    if mode == WHOLE_FLOATS:
        items = items.astype(np.int32).astype(f"<f{width}").view(word)
    return items, RUN_HEADER_BYTES + size
