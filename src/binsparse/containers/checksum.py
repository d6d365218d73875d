"""Where checksums are kept, and those of headers and text, as `spec/format.md` defines them."""

from __future__ import annotations

import json
from itertools import chain

import numpy as np
from isal import isal_zlib

from binsparse.blocks.checksums import crc32
from binsparse.blocks.text import ascii_bytes
from binsparse.runtime.memory import Array

ATTRIBUTE = "crc32"
#: Kept with the array `values`, so that a tool which replaces the tensor cannot leave it stale.
DESCRIPTOR_ATTRIBUTE = "descriptor_crc32"
#: On an array that another tool may append to: how many items its checksum covers.
SIZE_ATTRIBUTE = "crc32_items"
#: The table of an array's checksums is the array beside it with this after its name.
TABLE_SUFFIX = "_crc32"
ATTRIBUTES = (ATTRIBUTE, DESCRIPTOR_ATTRIBUTE, SIZE_ATTRIBUTE)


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
        flat, step = array.ravel(), 1 << 16
        parts = (flat[start : start + step].tolist() for start in range(0, flat.size, step))
        for items in chain([[*map(str, array.shape)]], parts):
            running = isal_zlib.crc32("\0".join([*items, ""]).encode(errors="replace"), running)
        return int(running)
    return crc32(array.ravel(), running)
