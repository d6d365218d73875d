"""HDF5's shuffle filter: a chunk's first bytes, then its second bytes, and so on.

Both ways take several chunks a call, since threads lose time whenever they pass the GIL.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from binsparse.blocks.types import Array
from binsparse.runtime.memory import scratch


def shuffle(items: Array, chunk: int, wanted: Iterable[int]) -> Array:
    """Scratch planes by chunk, byte and item. Only those of the `wanted` bytes are filled in.

    `items` has one item to spare after its whole chunks.
    """
    width, raw = items.itemsize, items.view(np.uint8)
    planes = scratch("planes", raw.size - width, np.uint8).reshape(-1, width, chunk)
    for byte in wanted:
        # Seen from this far in, the byte is each word's lowest, and narrowing is vectorised.
        words = raw[byte : byte + raw.size - width].view(f"<u{width}")
        np.copyto(planes[:, byte], words.reshape(-1, chunk), casting="unsafe")
    return planes


def unshuffle(planes: Array, out: Array) -> None:
    """Fill the contiguous `out` from planes by chunk, byte and item."""
    count, width, chunk = planes.shape
    # The high bytes of indices and the low bytes of whole floats are all zero.
    first, *others = np.flatnonzero(planes.max(axis=(0, 2))).tolist() or [0]
    words = out.view(f"<u{width}").reshape(count, chunk)
    if first:
        np.left_shift(planes[:, first], 8 * first, out=words, dtype=f"u{width}")
    else:
        np.copyto(words, planes[:, 0])
    # Widening these too would be vectorised, but moves so much more memory that it is slower.
    raw = out.view(np.uint8).reshape(count, chunk, width)
    for byte in others:
        raw[:, :, byte] = planes[:, byte]
