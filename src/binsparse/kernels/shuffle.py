"""HDF5's shuffle filter: a chunk's first bytes, then its second bytes, and so on."""

from __future__ import annotations

import numpy as np

from binsparse import kernels
from binsparse.runtime.memory import Array


def shuffle(items: Array, planes: Array) -> list[int | None]:
    """Fill a row of `planes` for each byte of an item. Gives the value of each constant row."""
    words = np.require(items, requirements=["C", "A"]).view(f"u{items.itemsize}")
    if kernels.native:
        bits = kernels.native.shuffle(words, planes)
    else:
        planes[:] = words.view(np.uint8).reshape(-1, words.itemsize).T
        bits = np.bitwise_or.reduce(words), np.bitwise_and.reduce(words)
    ever, always = np.array(bits, words.dtype).view(np.uint8).reshape(2, -1).tolist()
    return [one if one == other else None for one, other in zip(ever, always, strict=True)]


def unshuffle(planes: Array, out: Array) -> None:
    """Fill the contiguous `out` with the first items of a shuffled chunk, given as flat bytes."""
    if kernels.native:
        kernels.native.unshuffle(planes, out)
        return
    items = out.view(np.uint8).reshape(out.size, out.itemsize)
    for byte, plane in enumerate(planes.reshape(out.itemsize, -1)):
        items[:, byte] = plane[: out.size]
