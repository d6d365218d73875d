"""Counting sorts, which NumPy lacks. Each is a shortcut for `ops.building.sort_with_numpy`.

The fallbacks use SciPy. `values=None` stands for an iso value, which needs no sorting.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from binsparse import kernels
from binsparse.errors import FormatError
from binsparse.kernels.arrays import inspect_indices
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array, aligned_empty
from binsparse.runtime.threads import parallel_map, thread_count

#: Pointers, indices and values.
Compressed: TypeAlias = tuple[Array, Array, Any]


def pays_off(shape: Sequence[int], count: int) -> bool:
    """Return whether a counting sort is worth allocating a pointer for each row."""
    return len(shape) == 2 and count >= SIZES.counting_sort_entries and shape[0] <= 4 * count


def _sorted_by(
    shape: Sequence[int], keys: Array, others: Array, values: Array | None, is_compressed: bool
) -> Compressed:
    """Sort by `keys`, which index axis 0 of `shape`. `others` is the other indices or pointers."""
    native, count, extent = kernels.native, keys.size, shape[0]
    assert native
    is_wide = max(count, *shape) >= 2**31 or 8 in (keys.itemsize, others.itemsize)
    dtype = np.dtype(np.int64 if is_wide else np.int32)
    keys, others = (np.require(array, dtype, ["C", "A"]) for array in (keys, others))
    carried = np.empty(0) if values is None else np.require(values, requirements=["C"])
    # Each range needs a cursor per key, so cap the ranges or cursors would outnumber entries.
    ranges = max(min(thread_count(), count // max(extent, SIZES.entries_for_a_thread)), 1)
    spans = list(pairwise(count * number // ranges for number in range(ranges + 1)))
    cursors = aligned_empty(ranges * extent, dtype).reshape(ranges, extent)

    def count_keys(number: int) -> bool:
        cursors[number] = 0
        return bool(native.count_keys(keys[slice(*spans[number])], cursors[number]))

    def scatter(number: int) -> bool:
        start, stop = spans[number]
        own, first_row = others[start:stop], -1
        if is_compressed:
            first_row, last_row = others.searchsorted(np.array([start, stop], dtype), "right") - 1
            own = others[first_row + 1 : last_row + 1] - start
        entries = keys[start:stop], cursors[number], own, first_row, carried[start:stop]
        return bool(native.scatter(*entries, indices, sorted_values))

    fits = all(parallel_map(count_keys, range(ranges)))
    pointers = np.zeros(extent + 1, dtype)
    np.cumsum(cursors.sum(0, dtype), out=pointers[1:])
    following = pointers[1:]
    for row in cursors[::-1]:
        following = np.subtract(following, row, out=row)
    indices, sorted_values = aligned_empty(count, dtype), aligned_empty(carried.size, carried.dtype)
    if not fits or not all(parallel_map(scatter, range(ranges))):
        raise FormatError("an index is out of range, or changed while it was being sorted")
    return pointers, indices, None if values is None else sorted_values


def _data(values: Array | None, count: int) -> Array:
    return np.zeros(count, np.int8) if values is None else values


def _parts(matrix: Any, values: Array | None) -> Compressed:
    return matrix.indptr, matrix.indices, None if values is None else matrix.data


def coo_to_csc(
    shape: Sequence[int], rows: Array, columns: Array, values: Array | None
) -> Compressed:
    """Convert COO to CSC arrays, keeping duplicates and the input order within each column."""
    if kernels.native:
        return _sorted_by(shape[::-1], columns, rows, values, is_compressed=False)
    # Transposing a matrix with one row per entry gives the permutation, and sums nothing.
    numbers = np.arange(rows.size + 1, dtype=np.int32 if rows.size < 2**31 else np.int64)
    pointers, order, values = csr_to_csc((rows.size, shape[1]), numbers, columns, values)
    return pointers, rows[order].astype(np.promote_types(rows.dtype, pointers.dtype)), values


def csr_to_csc(
    shape: Sequence[int], pointers: Array, indices: Array, values: Array | None
) -> Compressed:
    """Convert validated CSR arrays to the CSC arrays of the same matrix."""
    if kernels.native:
        return _sorted_by(shape[::-1], indices, pointers, values, is_compressed=True)
    kernels.count_twin_work(indices.size // 8)  # SciPy is only a few times slower.
    return _parts(_matrix(pointers, indices, values, shape[1]).tocsc(), values)


def coo_to_csr(
    shape: Sequence[int], rows: Array, columns: Array, values: Array | None
) -> Compressed:
    """Convert COO entries in any order to sorted CSR arrays, summing duplicates."""
    pointers, indices, values = coo_to_csc(shape[::-1], columns, rows, values)
    if not rows_are_sorted(pointers, indices):  # Column-major input is already sorted.
        indices, values = sort_rows(pointers, indices, values)
        if not rows_are_sorted(pointers, indices):
            matrix = _matrix(pointers, indices, values, shape[1])
            matrix.sum_duplicates()
            return _parts(matrix, values)
    return pointers, indices, values


def rows_are_sorted(pointers: Array, indices: Array) -> bool:
    return not inspect_indices([indices], pointers[: pointers.searchsorted(pointers[-1])]).disorder


def _matrix(pointers: Array, indices: Array, values: Array | None, width: int) -> Any:
    import scipy.sparse

    arrays = _data(values, indices.size), indices, pointers
    return scipy.sparse.csr_array(arrays, shape=(pointers.size - 1, width))


def sort_rows(pointers: Array, indices: Array, values: Array | None) -> tuple[Array, Any]:
    """Return copies of validated CSR indices and values with each row sorted. Keep duplicates."""
    arrays = [array for array in (indices, values) if array is not None]
    copies = [aligned_empty(array.size, array.dtype) for array in arrays]
    posts = np.arange(0, indices.size, SIZES.sort_items).astype(pointers.dtype)
    cuts = [*np.unique(pointers.searchsorted(posts, "right") - 1).tolist(), pointers.size - 1]

    def sort(rows: tuple[int, int]) -> None:
        own = pointers[rows[0] : rows[1] + 1]
        part = slice(own[0], own[-1])
        carried = None if values is None else values[part].copy()
        matrix = _matrix(own - own[0], indices[part].copy(), carried, int(indices[part].max()) + 1)
        matrix.has_sorted_indices = False
        matrix.sort_indices()
        for copy, items in zip(copies, (matrix.indices, matrix.data), strict=False):
            copy[part] = items

    parallel_map(sort, list(pairwise(cuts)))
    return copies[0], None if values is None else copies[1]
