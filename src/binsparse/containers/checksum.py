"""zlib's CRC-32 of arrays and headers. `spec/format.md` says which bytes each one covers."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from isal import isal_zlib

from binsparse.blocks.types import Array
from binsparse.containers.text import ascii_bytes
from binsparse.errors import FormatError, brief
from binsparse.kernels import checks

ATTRIBUTE = "crc32"
#: Kept with the array `values`, so that a tool which replaces the tensor cannot leave it stale.
DESCRIPTOR_ATTRIBUTE = "descriptor_crc32"
#: On an array that another tool may append to: how many items its checksum covers.
SIZE_ATTRIBUTE = "crc32_items"
ATTRIBUTES = (ATTRIBUTE, DESCRIPTOR_ATTRIBUTE, SIZE_ATTRIBUTE)


def little_endian(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("<"), order="C", copy=False)


def crc32(block: Array, running: int = 0) -> int:
    return checks.crc32(little_endian(block).view(np.uint8), running)


def of_document(document: object) -> int:
    """Of one fixed spelling, since Zarr keeps a header as JSON that it spells itself."""
    text = json.dumps(document, sort_keys=True, separators=(",", ":"))
    return int(isal_zlib.crc32(text.encode()))


def of_json(text: str) -> int:
    return of_document(json.loads(text))


def of_array(array: Array, running: int = 0) -> int:
    """Of a whole array of any type, whatever the container's form of strings and records."""
    if array.dtype.names:
        for name in array.dtype.names:
            running = of_array(array[name], running)
        return running
    if (padded := ascii_bytes(array)) is not None:
        running = isal_zlib.crc32("".join(f"{size}\0" for size in array.shape).encode(), running)
        ended = np.pad(padded.reshape(array.size, -1), ((0, 0), (0, 1)))
        kept = ended != 0
        kept[:, -1] = True
        array = ended[kept]
    elif array.dtype.kind in "OUT":
        items = [*map(str, array.shape), *array.ravel().tolist(), ""]
        array = np.frombuffer("\0".join(items).encode(errors="replace"), np.uint8)
    return crc32(array.ravel(), running)


def combine(running: int, parts: Sequence[tuple[int, int]]) -> int:
    for digest, size in parts:
        running = isal_zlib.crc32_combine(running, digest, size) if running else digest
    return running


@dataclass(frozen=True)
class Crc32:
    name: str
    expected: object
    #: The CRC of whatever the stored sum covers before the items, such as a .npy header.
    seed: int = 0
    is_of_big_endian: bool = False

    @property
    def is_of_memory(self) -> bool:
        return self.is_of_big_endian == (sys.byteorder == "big")

    def update(self, block: Array, running: int) -> int:
        return crc32(block.byteswap() if self.is_of_big_endian else block, running)

    def verify(self, parts: Sequence[tuple[int, int]]) -> None:
        verify(f"array {self.name!r}", combine(self.seed, parts), self.expected)


def verify(what: str, found: int, stored: object) -> None:
    if not isinstance(stored, Integral) or found != stored:
        raise FormatError(
            f"{what} fails its checksum (CRC-32 {found}, stored {brief(stored)}): the file is "
            "damaged, or another tool edited it in place, in which case load, open and convert "
            'read it with check="structure" (--check structure)'
        )
