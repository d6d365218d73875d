"""Putting entries in lexicographic order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from binsparse.blocks.runs import group_starts as group_starts
from binsparse.blocks.types import Array
from binsparse.kernels.checks import inspect_indices
from binsparse.runtime.sizes import SIZES
from binsparse.runtime.threads import parallel_map


def is_sorted(columns: Sequence[Array]) -> bool:
    """Whether the tuples strictly rise."""

    def rises(start: int) -> bool:
        return not inspect_indices(
            [column[start : start + SIZES.sort_items + 1] for column in columns]
        ).disorder

    # Most disorder shows in the first block.
    return (
        not columns
        or not columns[0].size
        or (
            rises(0)
            and all(parallel_map(rises, range(SIZES.sort_items, columns[0].size, SIZES.sort_items)))
        )
    )


def sort_order(columns: Sequence[Array], shape: Sequence[int]) -> Array:
    """The stable order of in-range tuples."""
    count = columns[0].size
    widths = [max(extent - 1, 0).bit_length() for extent in shape]
    if sum(widths) > 63:
        return np.lexsort(columns[::-1])
    keys = columns[0].astype(np.int64)
    for column, width in zip(columns[1:], widths[1:], strict=True):
        keys <<= width
        np.bitwise_or(keys, column, out=keys, dtype=np.int64, casting="unsafe")
    position_width = count.bit_length()
    if sum(widths) + position_width > 63:
        return np.argsort(keys, kind="stable")
    # NumPy sorts values with SIMD, far faster than it finds an order, so carry the position along.
    keys <<= position_width
    keys |= np.arange(count)
    keys.sort()
    keys &= (1 << position_width) - 1
    return keys


def sort_plainly(
    columns: Sequence[Array], values: Array, shape: Sequence[int]
) -> tuple[list[Array], Array]:
    """Sorted entries, with duplicates summed in their own type."""
    order = sort_order(columns, shape)
    ordered, values = [column[order] for column in columns], values[order]
    starts = group_starts(ordered)
    if starts.all():
        return ordered, values
    heads = np.flatnonzero(starts)
    with np.errstate(over="ignore", invalid="ignore"):
        sums = np.add.reduceat(values, heads, dtype=values.dtype)
    return [column[heads] for column in ordered], sums


def first_repeat(columns: Sequence[Array], shape: Sequence[int]) -> tuple[int, int] | None:
    """The positions of two equal tuples."""
    order = sort_order(columns, shape)
    starts = group_starts([column[order] for column in columns])
    if starts.all():
        return None
    second = int(starts.argmin())
    return int(order[second - 1]), int(order[second])
