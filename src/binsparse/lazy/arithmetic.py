"""Sums and products of a stored tensor, a block at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from binsparse.lazy.base import Bounds, Lazy, fits_in_memory
from binsparse.ops.reshaping import dense_array, reformat
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array, reserve, reuse_freed_blocks
from binsparse.runtime.threads import ordered_map, thread_count

Result = TypeVar("Result")

#: Limited because each thread holds a block in memory.
MOST_THREADS = 4


def _slabs(source: Lazy) -> Iterator[tuple[slice, Array]]:
    """Yield dense blocks along the leading stored axis, for a tensor with no zeros to skip."""
    extent, *inner = source.header.stored_shape
    step = max(SIZES.block_entries // max(math.prod(inner), 1), 1)
    for start in range(0, extent, step):
        stop = min(start + step, extent)
        yield (
            slice(start, stop),
            dense_array(source.block(source.header.layout.order[0], start, stop)),
        )


def _map_blocks(
    source: Lazy, function: Callable[[slice, Any], Result], width: int = 1
) -> Iterator[Result] | None:
    """Apply a function in parallel to each block of a CSR or CSC matrix, given as a SciPy CSR.

    Return None for any other tensor, or if `width` numbers per column would outweigh a block.
    """
    header, axis = source.header, source.header.layout.order[0] if source.header.ndim else 0
    if not header.layout.is_compressed or header.fill_or_zero != 0:
        return None
    if (numbers := header.stored_shape[1] * width) > 2 * SIZES.block_entries:
        return None
    # A small block stays in the CPU cache, and its memory is reused.
    cuts = source.cuts(axis, max(SIZES.sort_items, 2 * numbers))
    if not cuts or not fits_in_memory(header, cuts.largest):
        return None

    def apply(bounds: Bounds) -> Result:
        import scipy.sparse

        block = reformat(source.block(axis, *bounds), header.layout)
        arrays = block.values(), *block.indices[::-1]
        return function(slice(*bounds), scipy.sparse.csr_array(arrays, shape=block.stored_shape))

    reuse_freed_blocks()
    return ordered_map(apply, cuts.bounds(), min(thread_count(), MOST_THREADS), backlog=1)


def total(source: Lazy, axis: int | tuple[int, ...] | None, dtype: DTypeLike | None) -> Array:
    """Sum over the axes, like NumPy's `sum` with `keepdims=True`."""
    header = source.header
    axes = normalize_axis_tuple(range(header.ndim) if axis is None else axis, header.ndim)
    shape = [1 if number in axes else extent for number, extent in enumerate(header.shape)]
    result_type = np.zeros(0, header.dtype).sum(dtype=dtype).dtype
    # Accumulate floats in 64 bits, since a running sum is less precise than NumPy's pairwise sum.
    wide = np.result_type(result_type, np.float64) if result_type.kind in "fc" else result_type
    reserve(math.prod(shape) * (wide.itemsize + 8), "the sums")
    sums, leading = np.zeros(shape, wide), header.layout.order[0]
    if header.layout.all_dense:
        for rows, slab in _slabs(source):
            place = (*[slice(None)] * leading, slice(None) if leading in axes else rows)
            sums[place] += slab.astype(result_type, copy=False).sum(axes, wide, keepdims=True)
        return sums.astype(result_type)

    def add_up(rows: slice, block: Any) -> tuple[slice, Any]:
        values = block.data.astype(result_type, copy=False)
        if len(axes) == 2:
            return slice(None), values.sum(dtype=wide)
        block.data = values.astype(wide, copy=False)
        rows, block = (slice(None), block.T) if leading in axes else (rows, block)
        return rows, block @ np.ones(block.shape[1], wide)

    # `add_up` multiplies by ones, which would turn a complex infinity into NaN.
    if axes and wide.kind != "c" and (parts := _map_blocks(source, add_up)):
        for rows, part in parts:
            sums.reshape(-1)[rows] += part
        return sums.astype(result_type)
    has_fill = header.fill_or_zero != 0
    stored = np.zeros(sums.size if has_fill else 0, np.int64)

    for coordinates, element in source.entries():
        values = np.broadcast_to(element.values.astype(result_type).astype(wide), element.count)
        places = np.zeros(element.count, np.intp)
        for number in sorted(set(range(header.ndim)) - set(axes)):
            places = places * shape[number] + coordinates[number]
        np.add.at(sums.reshape(-1), places, values)
        if has_fill:
            np.add.at(stored, places, 1)
    if has_fill:
        unstored = math.prod(header.shape[number] for number in axes) - stored
        filled = np.flatnonzero(unstored)
        fill = header.fill_or_zero.astype(result_type)
        sums.reshape(-1)[filled] += unstored[filled].astype(wide) * fill
    return sums.astype(result_type)


def product(source: Lazy, other: Array, axis: int) -> Array:
    """Multiply a matrix by the dense matrix `other`, contracting `axis` with `other`'s rows."""
    import scipy.sparse

    header, kept = source.header, 1 - axis
    dtype = np.result_type(header.dtype, other.dtype)
    reserve(header.shape[kept] * other.shape[1] * dtype.itemsize, "the product")
    result = np.zeros((header.shape[kept], other.shape[1]), dtype)
    if header.layout.all_dense or header.fill_or_zero != 0:
        for part, slab in _slabs(source):
            slab = slab if axis else slab.T
            if header.layout.order[0] == kept:
                result[part] = slab @ other
            else:
                result += slab @ other[part]
        return result

    def multiply(rows: slice, block: Any) -> tuple[slice, Any]:
        if header.layout.order[0] == kept:
            return rows, block @ other
        return slice(None), block.T @ other[rows]

    other = np.ascontiguousarray(other, dtype)  # Or else SciPy would convert it for each block.
    if parts := _map_blocks(source, multiply, other.shape[1] * (header.layout.order[0] != kept)):
        for part, block in parts:
            result[part] += block.reshape(result[part].shape)
        return result
    for entries in source.entries():
        if (rows := entries.coordinates[kept]).size:
            first, stop = int(rows.min()), int(rows.max()) + 1
            listed = entries.values, (rows - first, entries.coordinates[axis])
            block = scipy.sparse.coo_array(listed, shape=(stop - first, len(other)))
            result[first:stop] += (block @ other).reshape(stop - first, other.shape[1])
    return result


def sparse_product(source: Lazy, other: Any) -> Any:
    """Return `source @ other`, for a `source` whose fill value is zero and a SciPy `other`."""
    import scipy.sparse

    axis, other, parts = source.best_axis, scipy.sparse.csr_array(other), []
    for start, stop in source.any_cuts(axis, SIZES.block_entries).bounds():
        entries = (block := source.block(axis, start, stop)).entries()
        matrix = scipy.sparse.csr_array((entries.values, entries.coordinates), shape=block.shape)
        parts.append(matrix @ (other[start:stop] if axis else other))
        if axis:
            parts = [sum(parts[1:], parts[0])]
    return scipy.sparse.vstack(parts, format="csr")
