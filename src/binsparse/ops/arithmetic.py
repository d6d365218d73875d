"""Sums and products of a stored tensor, a block at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from binsparse.blocks.types import Array
from binsparse.model.levels import Element
from binsparse.ops.reshaping import dense_array
from binsparse.ops.views import View
from binsparse.runtime.memory import reserve
from binsparse.runtime.sizes import SIZES


def _slabs(view: View) -> Iterator[tuple[slice, Array]]:
    """Dense stretches of the leading stored axis, for a tensor without zeros to pass over."""
    extent, *inner = view.outline.stored_shape
    step = max(SIZES.block_entries // max(math.prod(inner), 1), 1)
    for start in range(0, extent, step):
        stop = min(start + step, extent)
        yield slice(start, stop), dense_array(view.span(view.outline.layout.order[0], start, stop))


def total(view: View, axis: int | tuple[int, ...] | None, dtype: DTypeLike | None) -> Array:
    """NumPy's `sum` with `keepdims=True`."""
    raw = view.outline
    axes = normalize_axis_tuple(range(raw.ndim) if axis is None else axis, raw.ndim)
    shape = [1 if number in axes else extent for number, extent in enumerate(raw.shape)]
    result_type = np.zeros(0, raw.dtype).sum(dtype=dtype).dtype
    # Adding one by one loses the precision that NumPy keeps by adding in pairs.
    wide = np.result_type(result_type, np.float64) if result_type.kind in "fc" else result_type
    reserve(math.prod(shape) * (wide.itemsize + 8), "the sums")
    sums, leading = np.zeros(shape, wide), raw.layout.order[0]
    if raw.layout.all_dense:
        for span, slab in _slabs(view):
            place = (*[slice(None)] * leading, slice(None) if leading in axes else span)
            sums[place] += slab.astype(result_type, copy=False).sum(axes, wide, keepdims=True)
        return sums.astype(result_type)
    has_fill = raw.fill_or_zero != 0
    stored = np.zeros(sums.size if has_fill else 0, np.int64)

    def add(coordinates: Sequence[Array], element: Element) -> None:
        values = np.broadcast_to(element.values.astype(result_type).astype(wide), element.count)
        places = np.zeros(element.count, np.intp)
        for number in sorted(set(range(raw.ndim)) - set(axes)):
            places = places * shape[number] + coordinates[number]
        np.add.at(sums.reshape(-1), places, values)
        if has_fill:
            np.add.at(stored, places, 1)

    view.feed(add)
    if has_fill:
        unstored = math.prod(raw.shape[number] for number in axes) - stored
        filled = np.flatnonzero(unstored)
        fill = raw.fill_or_zero.astype(result_type)
        sums.reshape(-1)[filled] += unstored[filled].astype(wide) * fill
    return sums.astype(result_type)


def product(view: View, other: Array, axis: int) -> Array:
    """A matrix's product with the dense matrix `other`, whose rows follow the matrix's `axis`."""
    import scipy.sparse

    raw, kept = view.outline, 1 - axis
    dtype = np.result_type(raw.dtype, other.dtype)
    reserve(raw.shape[kept] * other.shape[1] * dtype.itemsize, "the product")
    result = np.zeros((raw.shape[kept], other.shape[1]), dtype)
    if raw.layout.all_dense or raw.fill_or_zero != 0:
        for span, slab in _slabs(view):
            slab = slab if axis else slab.T
            if raw.layout.order[0] == kept:
                result[span] = slab @ other
            else:
                result += slab @ other[span]
        return result

    def add(coordinates: Sequence[Array], element: Element) -> None:
        if element.count:
            rows, values = coordinates[kept], np.broadcast_to(element.values, element.count)
            first, stop = int(rows.min()), int(rows.max()) + 1
            entries = values, (rows - first, coordinates[axis])
            block = scipy.sparse.coo_array(entries, shape=(stop - first, len(other)))
            result[first:stop] += (block @ other).reshape(stop - first, other.shape[1])

    view.feed(add)
    return result
