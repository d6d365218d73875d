"""Strings of any length straight from the global heap, where h5py makes an object of each."""

from __future__ import annotations

import struct

import numpy as np

from binsparse import kernels
from binsparse.blocks.runs import group_starts
from binsparse.blocks.types import Array
from binsparse.containers.text import LONGEST
from binsparse.runtime.memory import reserve
from binsparse.storage.file_bytes import Bytes

#: How a dataset points to a string, in a file with addresses of 8 bytes.
REFERENCE = np.dtype([("size", "<u4"), ("collection", "<u8"), ("object", "<u4")])
COLLECTION = struct.Struct("<8sQ")
SIGNATURE = b"GCOL\x01\0\0\0"


def read_from_heap(data: Bytes, offset: int, count: int) -> Array | None:
    """As bytes of one length. Anything unexpected, sound or damaged, is left to the library."""
    if not kernels.native or offset + count * REFERENCE.itemsize > data.size:
        return None
    references = np.frombuffer(data.read(offset, count * REFERENCE.itemsize), REFERENCE)
    if not 0 < (width := int(references["size"].max())) <= LONGEST:
        return None
    reserve(5 * width * count, "an array of strings")
    strings, rows = np.zeros(count, f"S{width}"), np.flatnonzero(references["size"])
    rows = rows[np.argsort(references["collection"][rows], kind="stable")]
    addresses = references["collection"][rows]
    wanted = np.stack([rows, references["object"][rows], references["size"][rows]], 1, dtype="i8")
    starts, end = np.flatnonzero(group_starts([addresses])), 0
    for address, part in zip(addresses[starts].tolist(), np.split(wanted, starts[1:]), strict=True):
        if not end <= address <= data.size - COLLECTION.size:
            return None
        signature, size = COLLECTION.unpack(data.read(address, COLLECTION.size))
        if signature != SIGNATURE or (end := address + size) > data.size:
            return None
        reserve(size, "a heap of strings")
        if not kernels.native.heap_strings(data.read(address, size), part, strings):
            return None
    return strings
