"""The range and order of a block of indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from binsparse import kernels
from binsparse.runtime.memory import Array

NO_POINTERS = np.empty(0, np.int64)


class Findings(NamedTuple):
    #: Of each column, seen as unsigned, so that a negative index is a huge one.
    largest: Sequence[int]
    #: The first tuple that fails to follow the one before, or 0.
    disorder: int


def inspect_indices(
    columns: Sequence[Array],
    pointers: Array = NO_POINTERS,
    start: int = 0,
) -> Findings:
    """Look at a block that is not empty, and begins at `start` in its arrays.

    Order starts afresh at each of the rising `pointers`, which lie within the block.
    """
    *columns, pointers = [
        array if array.flags.c_contiguous and array.flags.aligned else array.copy()
        for array in (*columns, pointers)
    ]
    if kernels.native:
        return Findings(*kernels.native.inspect_indices(columns, pointers, start))
    kernels.count_twin_work(columns[0].size // 64)  # NumPy is only a few times slower.
    words = [column.view(f"u{column.itemsize}") for column in columns]
    faults = np.zeros(words[0].size, bool)
    np.less_equal(words[-1][1:], words[-1][:-1], out=faults[1:])
    for column in reversed(words[:-1]):
        faults[1:] &= column[1:] == column[:-1]
        faults[1:] |= column[1:] < column[:-1]
    faults[pointers.astype(np.intp) - start] = False
    largest = [int(column.max()) for column in words]
    return Findings(largest, int(faults.argmax()))
