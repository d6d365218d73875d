"""Storing a list of entries in any layout: they are sorted, and the levels do the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from binsparse.blocks.types import Array
from binsparse.kernels import counting_sort
from binsparse.model.formats import Layout
from binsparse.model.levels import Element, SortedEntries, build_levels
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.sorting import is_sorted, sort_plainly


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
        carried = None if values.iso else values.values
        if counting_sort.pays_off(stored_shape, values.count):
            pointers, minor, carried = counting_sort.compress(
                stored_shape, columns[0], columns[1], carried
            )
            indices = [pointers, minor]
            if not layout.is_compressed:
                rows = np.arange(stored_shape[0], dtype=minor.dtype)
                columns, indices = [np.repeat(rows, np.diff(pointers)), minor], None
        else:
            carried = np.zeros(values.count, np.int8) if carried is None else carried
            columns, carried = sort_plainly(columns, carried, stored_shape)
        if not values.iso:
            values = Element(carried)
        elif (indices or columns)[-1].size != values.count:
            spelled_out = Element(np.full(values.count, values.values[0]))
            return build(like, layout, shape, coordinates, spelled_out)
    if indices is None:
        fill = like.fill_or_zero
        entries = SortedEntries(
            stored_shape, columns, values.values, values.iso, values.count, fill
        )
        level = build_levels(layout.levels, entries)
    else:
        level = RawTensor.of(layout, shape, indices, values).level
    return replace(like, level=level, layout=layout, sums_duplicates=False)
