"""Bob Jenkins's lookup3 hash, which HDF5 keeps as the checksum of its metadata."""

from __future__ import annotations

import struct

from binsparse import kernels

MASK = 0xFFFFFFFF


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 32 - bits) & MASK


def lookup3(data: bytes) -> int:
    """Of one byte or more."""
    if kernels.native:
        return int(kernels.native.lookup3(data))
    a = b = c = (0xDEADBEEF + len(data)) & MASK
    for number, words in enumerate(struct.iter_unpack("<3I", data + bytes(-len(data) % 12))):
        for bits in (4, 6, 8, 16, 19, 4) if number else ():
            a, b, c = b, (c + b) & MASK, (a - c) & MASK ^ _rotated(c, bits)
        a, b, c = (a + words[0]) & MASK, (b + words[1]) & MASK, (c + words[2]) & MASK
    for bits in (14, 11, 25, 16, 4, 14, 24):
        a, b, c = b, ((c ^ b) - _rotated(b, bits)) & MASK, a
    return b
