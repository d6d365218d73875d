"""Joining two triangles of a compressed matrix row by row, which needs no sorting."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from binsparse.blocks.types import Array, signed_type
from binsparse.runtime.threads import parallel_map

BLOCK_ENTRIES = 1 << 18

#: Pointers, indices and values.
Rows = tuple[Array, Array, Array]


def join_triangles(lower: Rows, upper: Rows, lower_is_stored: bool) -> Rows:
    """Both have the diagonal, whose values are taken from the stored one."""
    lengths = np.diff(lower[0])
    rows = np.flatnonzero(lengths)
    # A row is three runs: the lower triangle's own entries, the diagonal, and the upper's own.
    runs = np.zeros((lengths.size, 3), lower[0].dtype)
    runs[rows, 1] = lower[1][lower[0][rows + 1] - 1] == rows
    runs[:, 0], runs[:, 2] = lengths - runs[:, 1], np.diff(upper[0]) - runs[:, 1]
    count = 2 * lower[1].size - int(runs[:, 1].sum())
    pointers = np.zeros(lengths.size + 1, np.promote_types(runs.dtype, signed_type(count)))
    np.cumsum(np.add(lengths, runs[:, 2], dtype=pointers.dtype), out=pointers[1:])
    joined = np.empty(count, pointers.dtype), np.empty(count, lower[2].dtype)
    parts = [(upper, [False, True, True]), (lower, [True, True, False])]

    def fill(span: tuple[int, int]) -> None:
        first, last = span
        for (own, *arrays), pattern in parts if lower_is_stored else parts[::-1]:
            is_own = np.repeat(np.tile(pattern, last - first), runs[first:last].ravel())
            for target, source in zip(joined, arrays, strict=True):
                target[pointers[first] : pointers[last]][is_own] = source[own[first] : own[last]]

    cuts = pointers.searchsorted(np.arange(0, count, BLOCK_ENTRIES, dtype=pointers.dtype)).tolist()
    parallel_map(fill, list(pairwise(sorted({*cuts, lengths.size}))))
    return pointers, *joined
