"""The checksum of a block, and the range and order of its indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from binsparse import kernels
from binsparse.runtime.memory import Array

NO_POINTERS = np.empty(0, np.int64)


def crc32(items: Array, running: int = 0) -> int:
    """zlib's CRC-32 of a contiguous array's bytes."""
    if kernels.native and kernels.native.FOLDS_CRC:
        return int(kernels.native.crc32(items, running))
    return int(isal_zlib.crc32(items.view(np.uint8).data, running))


class Findings(NamedTuple):
    #: Of each column, seen as unsigned, so that a negative index is a huge one.
    largest: Sequence[int]
    #: The first tuple that fails to follow the one before, or 0.
    disorder: int
    sums: Sequence[int]


def inspect_indices(
    columns: Sequence[Array],
    pointers: Array = NO_POINTERS,
    start: int = 0,
    sums: Sequence[int] = (),
) -> Findings:
    """Look at a block that is not empty, and begins at `start` in its arrays.

    Order starts afresh at each of the rising `pointers`, which lie within the block. `sums`, if
    any, are the columns' running checksums.
    """
    columns = [np.require(column, requirements=["C", "A"]) for column in columns]
    if kernels.native:
        is_fused = kernels.native.FOLDS_CRC
        pointers = np.require(pointers, requirements=["C", "A"])
        found = Findings(
            *kernels.native.inspect_indices(columns, pointers, start, sums if is_fused else ())
        )
        return found if is_fused else found._replace(sums=list(map(crc32, columns, sums)))
    kernels.count_twin_work(columns[0].size // 64)  # NumPy is only a few times slower.
    words = [column.view(f"u{column.itemsize}") for column in columns]
    faults = np.zeros(words[0].size, bool)
    np.less_equal(words[-1][1:], words[-1][:-1], out=faults[1:])
    for column in reversed(words[:-1]):
        faults[1:] &= column[1:] == column[:-1]
        faults[1:] |= column[1:] < column[:-1]
    faults[pointers.astype(np.intp) - start] = False
    largest = [int(column.max()) for column in words]
    return Findings(largest, int(faults.argmax()), list(map(crc32, columns, sums)))
