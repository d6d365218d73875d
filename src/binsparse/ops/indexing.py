"""Indexing a validated tensor in memory.

Indexing takes two steps. First the distinct indices of each axis are selected, in ascending order,
which any lazy tensor can do. Then they are ordered, repeated and paired as the key says.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from binsparse.blocks.runs import Runs, group_starts
from binsparse.blocks.sources import gather
from binsparse.blocks.types import signed_type
from binsparse.kernels.arrays import ColumnPicker, rows_of
from binsparse.kernels.counting_sort import sort_rows
from binsparse.model.layouts import DENSE, coordinate_layout, dense_layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, Header, RawTensor
from binsparse.ops.building import build
from binsparse.ops.keys import ParsedKey, Pick, as_listed
from binsparse.ops.loading import take
from binsparse.ops.reshaping import dense_array, from_dense_array
from binsparse.runtime.memory import Array, reserve


def distinct(pick: Pick) -> Pick:
    """Return the distinct indices of a pick, ascending."""
    if isinstance(pick, range):
        return pick if pick.step > 0 else pick[::-1]
    ordered = np.sort(pick, axis=None)  # `np.unique` hashes, which is far slower.
    return ordered[group_starts([ordered])]


def between(pick: Pick, start: int, stop: int) -> Pick:
    """Return the indices of an ascending pick that lie in `[start, stop)`."""
    if not isinstance(pick, range):
        return pick[slice(*pick.searchsorted([start, stop]))]
    return pick[slice(*(max(-(-(end - pick.start) // pick.step), 0) for end in (start, stop)))]


def shifted(pick: Pick, offset: int) -> Pick:
    if isinstance(pick, range):
        return range(pick.start + offset, pick.stop + offset, pick.step)
    return pick + offset


def locate(indices: Array, among: Pick) -> tuple[Array, Array]:
    """Return a mask of the indices that are in the ascending pick, and their positions in it."""
    if isinstance(among, range):
        step = among.step if len(among) > 1 else 1
        places = indices.astype(np.int64) - among.start
        places, rest = (places, 0) if step == 1 else np.divmod(places, step)
        return (rest == 0) & (places >= 0) & (places < len(among)), places
    if among.size and among[-1] < 4 * indices.size:  # A table is then cheaper than the searches.
        table = np.full(among[-1] + 2, -1, signed_type(among.size))
        table[among] = np.arange(among.size)
        places = table.take(indices.astype(np.intp, copy=False), mode="clip")
        return places >= 0, places
    places = among.searchsorted(indices)
    return np.append(among, -1)[places] == indices, places


def select_entries(entries: Entries, shape: Sequence[int], picks: Sequence[Pick]) -> Entries:
    """Return the entries that ascending picks select, renumbered by position in each pick."""
    partial = [axis for axis, pick in enumerate(picks) if len(pick) < shape[axis]]
    # Apply the most selective pick first, so that the others have fewer entries to test.
    for axis in sorted(partial, key=lambda axis: len(picks[axis]) / shape[axis]):
        coordinates = list(entries.coordinates)
        inside, coordinates[axis] = locate(coordinates[axis], picks[axis])
        entries = Entries(coordinates, entries.element)
        entries = entries if inside.all() else entries.take(np.flatnonzero(inside))
    return entries


def assemble(like: RawTensor | Header, shape: Sequence[int], entries: Entries) -> RawTensor:
    """Build a tensor of selected entries, in `like`'s layout if that suits them, or else COO."""
    same_rank = len(shape) == like.ndim and like.layout.ends_sparse
    layout = like.layout if same_rank else coordinate_layout(len(shape))
    dtype = signed_type(max(shape, default=0))
    coordinates = [axis.astype(dtype, copy=False) for axis in entries.coordinates]
    return build(replace(like, structure=None), layout, shape, coordinates, entries.element)


def select(raw: RawTensor, picks: Sequence[Pick]) -> RawTensor:
    """Select ascending picks, as `np.ix_` would, from a tensor without a structure."""
    shape = [len(pick) for pick in picks]
    axes = [axis for axis in range(raw.ndim) if shape[axis] < raw.shape[axis]]
    if not axes:
        return raw
    if raw.layout.all_dense:
        array = dense_array(raw)
        for axis in axes:
            array = array.take(as_listed(picks[axis]), axis)
        return _dense_like(raw, array)
    if not raw.layout.is_compressed or axes != [raw.layout.order[1]]:
        return assemble(raw, shape, select_entries(raw.entries(), raw.shape, picks))
    (pointers, indices), columns = raw.indices, picks[axes[0]]
    if isinstance(columns, range) and columns.step == 1:
        (kept,) = ((indices >= columns.start) & (indices < columns.stop)).nonzero()
        indices = np.subtract(indices[kept], columns.start, dtype=np.int64, casting="unsafe")
    else:
        if raw.stored_shape[1] <= 8 * raw.count:  # `ColumnPicker` has a table of all columns.
            kept = ColumnPicker(as_listed(columns), raw.stored_shape[1]).positions(indices)
        else:
            kept = np.flatnonzero(locate(indices, columns)[0])
        indices = locate(indices[kept], columns)[1]
    values, dtype = raw.element.values, signed_type(max(kept.size, *shape))
    element = Element(values, count=kept.size) if raw.element.iso else Element(values[kept])
    arrays = [kept.searchsorted(pointers.astype(kept.dtype)).astype(dtype), indices.astype(dtype)]
    return RawTensor.like(raw, raw.layout, shape, arrays, element)


def move_columns(raw: RawTensor, places: Array, shape: Sequence[int]) -> RawTensor:
    """Move column `j` of a CSR matrix (row `j` of CSC) to `places[j]`. A place of -1 drops it."""
    if (places < 0).any():
        picks: list[Pick] = [range(raw.stored_shape[0]), np.flatnonzero(places >= 0)]
        raw, places = select(raw, raw.layout.to_logical(picks)), places[places >= 0]
    dtype, (pointers, old), values = signed_type(max(raw.count, *shape)), raw.indices, raw.values()
    pointers, indices = pointers.astype(dtype), places.astype(dtype).take(old, mode="wrap")
    # `late` columns move past a following column. The rest keep their relative order.
    late = np.flatnonzero(places > np.minimum.accumulate(places[::-1])[::-1])
    if (
        late.size
        and 16 * (moving := ColumnPicker(late, places.size).positions(old)).size < old.size
    ):
        order = _merging_order(pointers, indices, moving)
        indices, values = (gather(array, order) for array in (indices, values))
    elif late.size:
        indices, values = sort_rows(pointers, indices, values)
    return RawTensor.of(raw.layout, shape, [pointers, indices], values, fill=raw.fill)


def _merging_order(pointers: Array, indices: Array, moving: Array) -> Runs:
    """Return the ranges that sort each row when concatenated.

    `moving` has the positions of the only unsorted entries, which belong later in their rows.
    """
    ends = pointers[rows_of(pointers, moving) + 1].astype(np.int64)
    # Bisect the rest of each one's row, reading a moving entry as the next entry that stays.
    clusters, low, high = Runs.of(moving), moving.copy(), ends.copy()
    stops = np.append(0, clusters.stops)
    while (searching := low < high).any():
        middle = (low + high) // 2
        staying = np.maximum(middle, stops[clusters.starts.searchsorted(middle, "right")])
        is_below = (staying < ends) & (indices.take(staying, mode="clip") < indices[moving])
        low = np.where(searching & is_below, middle + 1, low)
        high = np.where(searching & ~is_below, middle, high)
    cuts = as_listed(distinct(np.concatenate([[0, indices.size], moving, moving + 1, low])))
    # Sort a staying range by its start, after the moving entries that are inserted at that start.
    targets, ties = cuts[:-1].copy(), np.full(cuts.size - 1, np.iinfo(np.int64).max)
    rows, own = ties.copy(), cuts.searchsorted(moving)
    targets[own], rows[own], ties[own] = low, ends, indices[moving]
    order = np.lexsort([ties, rows, targets])
    return Runs(cuts[:-1][order], cuts[1:][order])


def _dense_like(raw: RawTensor, array: Array) -> RawTensor:
    return replace(from_dense_array(array), fill=raw.fill, attrs=raw.attrs)


def places_in(ascending: Pick, pick: Pick) -> Pick:
    """Return the position of each index of `pick` in `ascending`, which is `distinct(pick)`."""
    if isinstance(pick, range):
        return range(len(pick))[:: 1 if pick.step > 0 else -1]
    return np.asarray(as_listed(ascending).searchsorted(pick))


class Matcher:
    """Pairs each entry with the flat positions at which broadcast index arrays select it."""

    def __init__(self, asked: Sequence[Array], sizes: Sequence[int]) -> None:
        self.sizes = [max(size, 1) for size in sizes]
        requests = np.ravel_multi_index(tuple(np.broadcast_arrays(*asked)), self.sizes).ravel()
        self.order = np.argsort(requests, kind="stable")
        self.is_permutation = len(asked) == 1 and requests.size == sizes[0]
        self.requests = requests[self.order]

    def match(self, entries: Entries, axes: Sequence[int]) -> tuple[Entries, Array]:
        """Return the entries, repeated once per match, and the flat position of each match."""
        if self.is_permutation:
            return entries, self.order[entries.coordinates[axes[0]]]
        keys = np.ravel_multi_index(tuple(entries.coordinates[n] for n in axes), self.sizes)
        found = Runs(*(self.requests.searchsorted(keys, side) for side in ("left", "right")))
        reserve(found.total * 8 * (len(entries.coordinates) + 2), "the slice")
        repeated = entries.take(np.repeat(np.arange(keys.size), found.lengths))
        return repeated, self.order[found.positions()]

    def moved(self, entries: Entries, axis: int) -> Entries:
        """Renumber the entries on `axis` by their positions in the matcher's only index array."""
        (axes, element), positions = self.match(entries, [axis])
        return Entries([*axes[:axis], positions, *axes[axis + 1 :]], element)


def is_identity(places: Pick, size: int) -> bool:
    if isinstance(places, range):
        return places == range(size)
    return places.size == size and bool((places.ravel() == np.arange(size)).all())


def reorder(raw: RawTensor, places: Sequence[Pick]) -> RawTensor:
    """Reorder and repeat indices, as `np.ix_` would. Each pick must cover its whole axis."""
    axes = [axis for axis in range(raw.ndim) if not is_identity(places[axis], raw.shape[axis])]
    if not axes:
        return raw
    shape = [len(pick) for pick in places]
    if raw.layout.all_dense:
        reserve(math.prod(shape) * raw.dtype.itemsize, "the slice")
        return _dense_like(raw, dense_array(raw)[np.ix_(*map(as_listed, places))])
    if axes == [raw.layout.order[0]] and raw.layout.levels[0] == DENSE:
        # Copy whole rows, which avoids converting to coordinates.
        return take(raw, Runs.of(as_listed(places[axes[0]])))
    entries = raw.entries()
    for axis in axes:
        entries = Matcher([as_listed(places[axis])], [raw.shape[axis]]).moved(entries, axis)
    return assemble(raw, shape, entries)


def index(select_ascending: Callable[[Sequence[Pick]], RawTensor], key: ParsedKey) -> RawTensor:
    """Return what a key selects. `select_ascending` reads distinct, ascending picks."""
    wanted = list(map(distinct, key.picks))
    compact, places = select_ascending(wanted), list(map(places_in, wanted, key.picks))
    arrays = [axis for axis, pick in enumerate(places) if not isinstance(pick, range)]
    dimensions = [np.ndim(places[axis]) for axis in arrays]
    if not key.new_axes and dimensions in ([], [1]) and not any(map(_is_huge, places)):
        return reorder(compact, places)
    rearrange = _rearrange_dense if compact.layout.all_dense else _rearrange_sparse
    return rearrange(compact, replace(key, picks=places), arrays)


def squeeze(raw: RawTensor, axes: Sequence[int]) -> RawTensor:
    """Remove the given axes, each of which must have size 1."""
    kept = [axis for axis in range(raw.ndim) if axis not in axes]
    shape = [raw.shape[axis] for axis in kept]
    if raw.layout.all_dense:
        if len(kept) > 1:
            return _dense_like(raw, dense_array(raw).reshape(shape))
        return RawTensor.like(raw, dense_layout(len(kept)), shape, [], Element(raw.values()))
    if not kept:
        value = raw.values() if raw.count else raw.fill_or_zero.reshape(1).copy()
        return RawTensor.like(raw, dense_layout(0), shape, [], Element(value))
    if raw.layout.is_compressed and kept[0] == raw.layout.order[1]:
        indices = raw.indices[1].astype(signed_type(shape[0]), copy=False)
        return RawTensor.like(raw, coordinate_layout(1), shape, [indices], Element(raw.values()))
    coordinates = raw.coordinates()
    return assemble(raw, shape, Entries([coordinates[n] for n in kept], Element(raw.values())))


def _is_huge(pick: Pick) -> bool:
    """Return whether a pick is a reversed slice that is too long to turn into an array."""
    return isinstance(pick, range) and pick.step < 0 and len(pick) > 1 << 22


def _rearrange_dense(raw: RawTensor, key: ParsedKey, arrays: Sequence[int]) -> RawTensor:
    reserve(math.prod(key.shape) * raw.dtype.itemsize, "the slice")
    # Move the array-indexed axes to the front, so that NumPy always puts their result first.
    steps = [slice(None, None, pick.step) for pick in key.picks if isinstance(pick, range)]
    residual: Any = (*(key.picks[axis] for axis in arrays), *steps, ...)
    result = np.moveaxis(dense_array(raw), arrays, range(len(arrays)))[residual]
    first = range(len(key.array_shape))
    result = np.moveaxis(result, first, [key.arrays_at + n for n in first])
    return _dense_like(raw, result.reshape(key.shape))


def _rearrange_sparse(raw: RawTensor, key: ParsedKey, arrays: Sequence[int]) -> RawTensor:
    # Arrays that vary along separate axes of the result, as those of `np.ix_` do, are matched
    # separately, since their broadcast is as large as a dense array.
    rank, groups = len(key.array_shape), list[tuple[set[int], list[int]]]()
    for axis in arrays:
        extents = np.shape(key.picks[axis])
        varying = {rank - len(extents) + n for n, size in enumerate(extents) if size != 1}
        axes = [axis]
        for group in [group for group in groups if group[0] & varying]:
            groups.remove(group)
            varying, axes = varying | group[0], group[1] + axes
        groups.append((varying, axes))
    coordinates, element = raw.entries()
    entries = Entries([*coordinates, *[np.zeros(element.count, np.int32)] * (rank + 1)], element)
    for varying, axes in filter(lambda group: group[0], groups):
        matcher = Matcher([as_listed(key.picks[n]) for n in axes], [raw.shape[n] for n in axes])
        entries, positions = matcher.match(entries, axes)
        sizes = [max(key.array_shape[n], 1) for n in sorted(varying)]
        for n, column in zip(sorted(varying), np.unravel_index(positions, sizes), strict=True):
            entries.coordinates[raw.ndim + n] = column
    *columns, zeros = entries.coordinates
    sliced = [
        columns[axis] if pick.step > 0 else len(pick) - 1 - columns[axis].astype(np.int64)
        for axis, pick in enumerate(key.picks)
        if isinstance(pick, range)
    ]
    result = Entries(
        key.arrange(sliced, columns[raw.ndim :], zeros), Element(entries.values.copy())
    )
    return assemble(raw, key.shape, result)
