"""Finding the entries of rows that lie in chosen columns."""

from __future__ import annotations

import numpy as np

from binsparse import kernels
from binsparse.runtime.memory import Array, scratch


class ColumnPicker:
    def __init__(self, columns: Array, extent: int) -> None:
        self.is_chosen = np.zeros(extent, bool)
        self.is_chosen[columns] = True
        self.bits = np.packbits(self.is_chosen, bitorder="little")
        if kernels.native:
            self.sieve = np.zeros(kernels.native.SIEVE_BYTES, bool)
            self.sieve[columns.astype(np.int64) % self.sieve.size] = True

    def positions(self, indices: Array) -> Array:
        """Of the chosen ones among contiguous indices that are in range."""
        if not kernels.native:
            return np.flatnonzero(self.is_chosen[indices])
        found = scratch("positions", indices.size, np.int64)
        return found[: kernels.native.pick(indices, self.bits, self.sieve, found)].copy()


def rows_of(pointers: Array, positions: Array) -> Array:
    """Of rising int64 positions, under checked pointers."""
    if not kernels.native:
        return pointers.searchsorted(positions.astype(pointers.dtype), "right") - 1
    kernels.native.find_rows(pointers, positions, rows := np.empty_like(positions))
    return rows
