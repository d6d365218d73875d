"""Building any stack of levels from a list of entries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from binsparse.blocks.types import Array, signed_type
from binsparse.kernels import counting_sort
from binsparse.model.formats import NAMED, Layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.sorting import group_starts, is_sorted, sort_plainly
from binsparse.runtime.memory import reserve


def build(
    like: RawTensor,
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
        carried = np.zeros(values.count, np.int8) if values.iso else values.values
        if counting_sort.worthwhile(stored_shape, values.count):
            *indices, carried = counting_sort.compress(
                stored_shape, columns[0], columns[1], carried
            )
            if not layout.is_compressed:
                columns = RawTensor.of(NAMED["CSR"], stored_shape, indices, carried).coordinates()
                indices = None
        else:
            columns, carried = sort_plainly(columns, carried, stored_shape)
        if not values.iso:
            values = Element(carried)
        elif carried.size != values.count:
            spelled_out = Element(np.full(values.count, values.values[0]))
            return build(like, layout, shape, coordinates, spelled_out)
    if indices is None:
        indices, values = _from_sorted(layout, stored_shape, columns, values, like.fill_or_zero)
    built = RawTensor.of(layout, shape, indices, values)
    return replace(like, level=built.level, layout=layout, sums_duplicates=False)


def _from_sorted(
    layout: Layout, shape: Sequence[int], columns: Sequence[Array], values: Element, fill: Array
) -> tuple[list[Array], Element]:
    indices: list[Array] = []
    # The position of each entry's ancestor in the level being built; the root has only one.
    parents: Array | None = None
    positions, depth = 1, 0
    for kind in layout.levels:
        own, extents = columns[depth : depth + kind.rank], shape[depth : depth + kind.rank]
        depth += kind.rank
        if not kind.sparse:
            positions *= math.prod(extents)
            reserve(positions if values.count else 0, f"a dense level of shape {list(extents)}")
            for column, extent in zip(own, extents, strict=True):
                parents = column if parents is None else parents.astype(np.int64) * extent + column
            continue
        owners = parents
        if depth < len(shape):
            starts = group_starts(own if parents is None else [parents, *own])
            heads = np.flatnonzero(starts)
            own = [column[heads] for column in own]
            owners = None if parents is None else parents[heads]
            parents = np.cumsum(starts, dtype=signed_type(values.count)) - 1
        if owners is not None:
            indices.append(_pointers(owners, positions, own[0]))
        indices += own
        positions = own[0].size
    if positions == values.count:
        return indices, values
    reserve(positions * fill.itemsize, f"a dense array of shape {list(shape)}")
    padded = np.full(positions, fill)
    padded[parents] = values.values
    return indices, Element(padded)


def _pointers(owners: Array, positions: int, column: Array) -> Array:
    dtype = np.promote_types(column.dtype, signed_type(owners.size))
    reserve(
        (positions + 1) * (dtype.itemsize + 16),
        f"pointers for {positions:,} rows (COO, DCSR and CSF need none)",
    )
    keys = np.arange(positions + 1, dtype=np.promote_types(owners.dtype, signed_type(positions)))
    return owners.searchsorted(keys).astype(dtype, copy=False)
