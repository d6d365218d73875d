"""Sorting a list of entries, and storing it in any layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from binsparse.blocks.runs import group_starts
from binsparse.blocks.types import signed_type
from binsparse.errors import ConversionError
from binsparse.kernels import counting_sort
from binsparse.kernels.arrays import inspect_indices
from binsparse.model.layouts import Layout, coordinate_layout
from binsparse.model.level_builder import LevelBuilder
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array
from binsparse.runtime.threads import parallel_map


def is_sorted(columns: Sequence[Array]) -> bool:
    """Return whether the index tuples are strictly increasing."""

    def rises(start: int) -> bool:
        return not inspect_indices(
            [column[start : start + SIZES.sort_items + 1] for column in columns]
        ).disorder

    # Unsorted input usually shows in the first block, so check it before starting threads.
    return (
        not columns
        or not columns[0].size
        or (
            rises(0)
            and all(parallel_map(rises, range(SIZES.sort_items, columns[0].size, SIZES.sort_items)))
        )
    )


def sort_order(columns: Sequence[Array], shape: Sequence[int]) -> Array:
    """Return the stable argsort of index tuples, which must lie within `shape`."""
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
    # NumPy's SIMD sort is far faster than its argsort, so pack each position into its key.
    keys <<= position_width
    keys |= np.arange(count)
    keys.sort()
    keys &= (1 << position_width) - 1
    return keys


def sort_with_numpy(
    columns: Sequence[Array], values: Array, shape: Sequence[int]
) -> tuple[list[Array], Array]:
    """Sort entries with NumPy, and sum duplicates without widening their dtype."""
    order = sort_order(columns, shape)
    ordered, values = [column[order] for column in columns], values[order]
    starts = group_starts(ordered)
    if starts.all():
        return ordered, values
    heads = np.flatnonzero(starts)
    with np.errstate(over="ignore", invalid="ignore"):
        sums = np.add.reduceat(values, heads, dtype=values.dtype)
    return [column[heads] for column in ordered], sums


def first_duplicate(columns: Sequence[Array], shape: Sequence[int]) -> tuple[int, int] | None:
    """Return the positions of two equal index tuples, or None if all are distinct."""
    order = sort_order(columns, shape)
    starts = group_starts([column[order] for column in columns])
    if starts.all():
        return None
    second = int(starts.argmin())
    return int(order[second - 1]), int(order[second])


def empty(like: RawTensor | Header, layout: Layout, shape: Sequence[int]) -> RawTensor:
    """Return a tensor with no entries, and the dtype, fill value and attributes of `like`."""
    indices = [np.empty(0, signed_type(max(shape, default=0)))] * len(shape)
    return build(like, layout, shape, indices, Element(np.empty(0, like.dtype)))


def build(
    like: RawTensor | Header,
    layout: Layout,
    shape: Sequence[int],
    coordinates: Sequence[Array],
    values: Element,
) -> RawTensor:
    """Store in-range entries, given in any order, with the fill and attributes of `like`.

    Duplicates are summed.
    """
    stored_shape, columns = layout.to_stored(shape), list(layout.to_stored(coordinates))
    indices: list[Array] | None = None
    if not is_sorted(columns):
        # Iso values need no sorting, unless duplicates turn up and must be summed.
        carried = None if values.iso else values.values
        if counting_sort.pays_off(stored_shape, values.count):
            pointers, minor, carried = counting_sort.coo_to_csr(
                stored_shape, columns[0], columns[1], carried
            )
            indices = [pointers, minor]
            if not layout.is_compressed:
                rows = np.arange(stored_shape[0], dtype=minor.dtype)
                columns, indices = [np.repeat(rows, np.diff(pointers)), minor], None
        else:
            carried = np.zeros(values.count, np.int8) if carried is None else carried
            columns, carried = sort_with_numpy(columns, carried, stored_shape)
        if not values.iso:
            values = Element(carried)
        elif (indices or columns)[-1].size != values.count:
            spelled_out = Element(np.full(values.count, values.values[0]))
            return build(like, layout, shape, coordinates, spelled_out)
    if indices is None:
        listed = np.broadcast_to(values.values, values.count) if values.iso else values.values
        builder, arrays = LevelBuilder(layout, stored_shape, like.fill_or_zero), dict[str, Array]()
        for piece in builder.add_entries(columns, listed, is_last=True):
            arrays |= piece
        values = values if arrays["values"] is listed else Element(arrays["values"])
        indices = [arrays[name] for name in layout.index_arrays]
    return RawTensor.like(like, layout, shape, indices, values)


def sort_and_sum(
    columns: Sequence[Array], values: Array, refuse: Callable[[tuple[int, ...]], None] | None
) -> list[Array]:
    """Sort entries and sum duplicates. Return the index arrays, followed by the values.

    `refuse`, if given, is called with the coordinates of a duplicate and must raise.
    """
    low = columns[0].min()
    shifted = [columns[0] - low, *columns[1:]]
    shape, layout = [int(column.max()) + 1 for column in shifted], coordinate_layout(len(columns))
    listed = RawTensor.of(layout, shape, shifted, values)
    raw = build(listed, layout, shape, shifted, listed.element)
    if raw.count < values.size:
        if refuse and (repeat := first_duplicate(shifted, shape)):
            refuse(tuple(int(column[repeat[0]]) for column in columns))
        if (position := first_overflow(listed, raw)) is not None:
            rough = sort_with_numpy(shifted, values.astype(float), shape)[1][position]
            raise ConversionError(
                f"duplicate entries add up to {rough:.0f}, more than {raw.dtype} holds"
            )
    first, *others = raw.indices
    first = first.astype(columns[0].dtype, copy=False)
    first += low
    return [first, *others, raw.values()]


def first_overflow(listed: RawTensor, added_up: RawTensor) -> int | None:
    """Return the position of the first sum that overflowed its integer type, or None.

    `listed` is a COO tensor, and `added_up` is the same tensor with its duplicates summed.
    """
    if listed.dtype.kind not in "iu":
        return None
    values, bits = listed.values(), 8 * listed.dtype.itemsize
    largest = max(-int(values.min()), int(values.max()))
    if largest * (listed.count - added_up.count + 1) <= np.iinfo(listed.dtype).max:
        return None
    stored = added_up.layout.to_stored
    _, rough = sort_with_numpy(stored(listed.indices), values.astype(float), stored(listed.shape))
    wrapped = np.abs(rough - added_up.values()) > 2.0 ** (bits - 1)
    return int(wrapped.argmax()) if wrapped.any() else None
