"""NumPy's indexing rules, applied to a tensor that is still in a file."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from binsparse.blocks.runs import Runs, group_starts
from binsparse.blocks.types import Array, signed_type
from binsparse.model.layouts import DENSE, coordinate_layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops import picking
from binsparse.ops.building import build
from binsparse.ops.labels import Labels, per_axis
from binsparse.ops.loading import read
from binsparse.ops.reshaping import dense_array, from_dense_array
from binsparse.ops.scanning import Scanner
from binsparse.ops.structure import select
from binsparse.runtime.memory import reserve

# A slice with more steps than this is met by reading its whole span.
MOST_STEPS = 1 << 22

#: What a key asks of one axis: a slice, or an integer array (0-d for a plain integer).
Pick: TypeAlias = range | Array


@dataclass
class Key:
    picks: list[Pick]
    #: Where the axes of the broadcast integer arrays go among the sliced axes of the result.
    arrays_at: int
    array_shape: tuple[int, ...]
    #: Axes of size 1 to insert in the result, ascending.
    new_axes: list[int]

    def arrange(self, sliced: Sequence[Any], arrays: Sequence[Any], new: Any) -> list[Any]:
        axes = [*sliced[: self.arrays_at], *arrays, *sliced[self.arrays_at :]]
        for axis in self.new_axes:
            axes.insert(axis, new)
        return axes

    @property
    def shape(self) -> tuple[int, ...]:
        sliced = [len(pick) for pick in self.picks if isinstance(pick, range)]
        return tuple(self.arrange(sliced, self.array_shape, 1))

    def labels(self, labels: Labels) -> Labels:
        """Those of the result. The axis of several arrays together has none."""
        sliced, listed = [], []
        for pick, kinds in zip(self.picks, per_axis(labels, len(self.picks)), strict=True):
            picked = {kind: items[as_listed(pick)] for kind, items in kinds.items()}
            if isinstance(pick, range):
                sliced.append(picked)
            elif pick.ndim:
                listed.append(picked)
        is_plain = len(listed) == len(self.array_shape) == 1
        return self.arrange(sliced, listed if is_plain else [{}] * len(self.array_shape), {})


def _as_index(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    array = np.asarray(item)
    if array.size == 0 and array.dtype.kind == "f":
        return array.astype(np.int64)
    if array.dtype.kind in "OT" and all(isinstance(name, str) for name in array.flat):
        return np.array(array.tolist(), str)
    mixes_names = array.dtype.kind == "U" and not all(
        isinstance(name, str) for name in np.array(item, object).flat
    )
    if (
        array.dtype.kind not in "iubU"
        or (array.dtype.kind == "b" and array.ndim == 0)
        or mixes_names
    ):
        raise IndexError(
            "only integers, names, arrays of either, slices, ..., None and masks are indices"
        )
    return array


def _in_range(indices: Array, extent: int, axis: int) -> Array:
    for extreme in (indices.min(), indices.max()) if indices.size else ():
        if not -extent <= operator.index(extreme) < extent:
            raise IndexError(f"index {extreme} is out of bounds for axis {axis} with size {extent}")
    indices = indices.astype(np.int64)
    return np.where(indices < 0, indices + extent, indices)


def _axes_used(item: Any) -> int:
    if isinstance(item, np.ndarray):
        return item.ndim if item.dtype.kind == "b" else 1
    return int(isinstance(item, slice))


def parse_key(
    key: Any, shape: Sequence[int], find_names: Callable[[int, Array], Array] | None = None
) -> Key:
    """`find_names` gives the positions of names on an axis."""
    items = [_as_index(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = len(shape) - sum(map(_axes_used, items))
    ellipses = sum(item is Ellipsis for item in items)
    if spare < 0:
        raise IndexError(f"too many indices for a tensor of {len(shape)} axes")
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis")
    picks: list[Pick] = []
    result_axes: list[str] = []
    array_items = [n for n, item in enumerate(items) if isinstance(item, np.ndarray)]
    for number, item in enumerate(items if ellipses else [*items, Ellipsis]):
        axis = len(picks)
        if item is None:
            result_axes.append("new")
        elif not isinstance(item, np.ndarray):
            slices = [slice(None)] * spare if item is Ellipsis else [item]
            picks += [range(shape[axis + k])[part] for k, part in enumerate(slices)]
            result_axes += ["sliced"] * len(slices)
        elif item.dtype.kind == "U":
            assert find_names
            picks.append(find_names(axis, item))
        elif item.dtype.kind != "b":
            picks.append(_in_range(item, shape[axis], axis))
        elif item.shape == tuple(shape[axis : axis + item.ndim]):
            picks += item.nonzero()
        else:
            raise IndexError(f"a mask of shape {item.shape} does not match axis {axis} of {shape}")
        if array_items and number == array_items[0]:
            # NumPy leaves neighbouring arrays' axes in place, and moves scattered ones first.
            together = array_items[-1] - number < len(array_items)
            result_axes.insert(len(result_axes) if together else 0, "arrays")
    try:
        array_shape = np.broadcast_shapes(*(p.shape for p in picks if not isinstance(p, range)))
    except ValueError as error:
        raise IndexError(f"the index arrays cannot be broadcast together: {error}") from None
    at = result_axes.index("arrays") if array_items else 0
    result_axes[at : at + bool(array_items)] = ["arrays"] * len(array_shape)
    new_axes = [axis for axis, kind in enumerate(result_axes) if kind == "new"]
    return Key(picks, result_axes[:at].count("sliced"), array_shape, new_axes)


def _wanted(pick: Pick) -> Pick:
    """The distinct indices of a pick, ascending."""
    if isinstance(pick, range):
        return pick if pick.step > 0 else pick[::-1]
    ordered = np.sort(pick, axis=None)  # `np.unique` hashes, which is far slower.
    return ordered[group_starts([ordered])]


def _runs(wanted: Pick) -> Runs:
    if not isinstance(wanted, range):
        return Runs.of(wanted)
    if wanted and (wanted.step == 1 or len(wanted) > MOST_STEPS):
        return Runs.span(wanted[0], wanted[-1] + 1)
    return Runs.of(as_listed(wanted))


def as_listed(pick: Pick) -> Array:
    if not isinstance(pick, range):
        return pick
    return pick.start + np.arange(len(pick), dtype=np.int64) * (pick.step if len(pick) > 1 else 1)


def _locate(indices: Array, among: Pick) -> tuple[Array, Array]:
    """Which indices are in a range or a sorted array, and where."""
    if isinstance(among, range):
        step = among.step if len(among) > 1 else 1
        places = indices.astype(np.int64) - among.start
        places, rest = (places, 0) if step == 1 else np.divmod(places, step)
        return (rest == 0) & (places >= 0) & (places < len(among)), places
    if among.size and among[-1] < 4 * indices.size:  # A table is then cheaper than the searches.
        table = np.full(among[-1] + 2, -1)
        table[among] = np.arange(among.size)
        places = table.take(indices.astype(np.intp, copy=False), mode="clip")
        return places >= 0, places
    places = among.searchsorted(indices)
    return np.append(among, -1)[places] == indices, places


def index(scanner: Scanner, key: Key) -> RawTensor:
    """The part of the tensor that the key selects, checked."""
    raw = scanner.raw
    if raw.layout.all_dense:
        return replace(from_dense_array(_index_dense(scanner, key)), fill=raw.fill)
    leading, *others = raw.layout.to_stored(key.picks)
    direct = not raw.structure and scanner.seekable
    whole_rows = all(
        isinstance(pick, range) and pick == range(extent)
        for pick, extent in zip(others, raw.stored_shape[1:], strict=True)
    )
    if direct and whole_rows and not key.new_axes and len(key.shape) == raw.ndim:
        if (rows := _index_rows(scanner, leading)) is not None:
            return rows
    return _index_entries(scanner, key, scanner.slots(_runs(_wanted(leading))) if direct else None)


def select_ascending(scanner: Scanner, wanted: Sequence[Pick]) -> RawTensor:
    """Every combination of the axes' distinct, ascending indices."""
    # Two arrays in one key would be paired off, so they take turns, the leading one first.
    arrays = [axis for axis in scanner.raw.layout.order if not isinstance(wanted[axis], range)]
    picks = [
        range(scanner.raw.shape[n]) if n in arrays[1:] else pick for n, pick in enumerate(wanted)
    ]
    shape = (len(wanted[arrays[0]]),) if arrays else ()
    part = index(scanner, Key(picks, arrays[0] if arrays else 0, shape, []))
    if len(arrays) < 2:
        return part
    rest = [wanted[n] if n in arrays[1:] else range(size) for n, size in enumerate(part.shape)]
    return select_ascending(Scanner(part), rest)


def index_by_selecting(select: Callable[[Sequence[Pick]], RawTensor], key: Key) -> RawTensor:
    """`index`, for a tensor that offers only `select_ascending`."""
    wanted = [_wanted(pick) for pick in key.picks]
    compact = select(wanted)
    picks = [
        range(len(pick))[:: 1 if pick.step > 0 else -1]
        if isinstance(pick, range)
        else np.asarray(as_listed(own).searchsorted(pick))
        for pick, own in zip(key.picks, wanted, strict=True)
    ]
    if not key.new_axes and all(isinstance(pick, range) and pick.step > 0 for pick in picks):
        return compact
    return index(Scanner(compact), replace(key, picks=picks))


def along_leading_axis(
    scanner: Scanner, start: int, stop: int, slots: Runs | None = None
) -> RawTensor:
    """A span of the leading stored axis. `slots` may say where it lies, if that is known."""
    raw = scanner.raw
    if start == stop:
        empty = Runs.span(0, 0).merged()
        return scanner.rows(empty, empty)
    if not raw.structure and (slots is not None or scanner.seekable):
        return scanner.rows(Runs.span(start, stop), slots)
    key = (*[slice(None)] * raw.layout.order[0], slice(start, stop))
    return index(scanner, parse_key(key, raw.shape))


def leading_blocks(raw: RawTensor) -> Iterator[tuple[int, RawTensor]]:
    """Checked spans of the leading stored axis, each with its start. There is at least one."""
    scanner = Scanner(raw)
    for start, stop in pairwise(scanner.row_cuts()):
        yield start, along_leading_axis(scanner, start, stop)


def _index_rows(scanner: Scanner, pick: Pick) -> RawTensor | None:
    """The shortcut for whole rows, which never lists their entries."""
    wanted = _wanted(pick)
    runs = _runs(wanted)
    if runs.total != len(wanted):
        return None
    in_order = wanted == pick if isinstance(pick, range) else np.array_equal(wanted, pick)
    if in_order:
        return scanner.rows(runs)
    if scanner.raw.layout.levels[0] != DENSE:
        return None
    rows = scanner.rows(runs)
    order = Runs.of(as_listed(wanted).searchsorted(as_listed(pick)))
    return replace(rows, level=rows.root._take_slots(order))


def _index_dense(scanner: Scanner, key: Key) -> Array:
    raw = scanner.raw
    wanted = [_wanted(pick) for pick in key.picks]
    axis = raw.layout.order[0]
    compact_shape = [len(indices) for indices in wanted]
    reserve(max(math.prod(compact_shape), math.prod(key.shape)) * raw.dtype.itemsize, "the slice")
    compact = np.empty(compact_shape, raw.dtype)
    done = 0
    for piece, part in scanner.parts(_runs(wanted[axis])) if compact.size else ():
        block = dense_array(part)
        for number, indices in enumerate(wanted):
            if number == axis:
                indices = np.flatnonzero(_locate(piece.positions(), indices)[0])
            if len(indices) != block.shape[number]:
                block = block.take(as_listed(indices), number)
        np.moveaxis(compact, axis, 0)[done : done + block.shape[axis]] = np.moveaxis(block, axis, 0)
        done += block.shape[axis]
    # With the arrays' axes first, NumPy has no choice of where to put their result.
    arrays = [n for n, pick in enumerate(key.picks) if not isinstance(pick, range)]
    steps = [slice(None, None, 1 if p.step > 0 else -1) for p in key.picks if isinstance(p, range)]
    places = [as_listed(wanted[n]).searchsorted(key.picks[n]) for n in arrays]
    residual: Any = (*places, *steps, ...)
    result: Array = np.moveaxis(compact, arrays, range(len(arrays)))[residual]
    first = range(len(key.array_shape))
    return np.moveaxis(result, first, [key.arrays_at + n for n in first]).reshape(key.shape)


def _index_entries(scanner: Scanner, key: Key, slots: Runs | None) -> RawTensor:
    raw = scanner.raw
    among = [pick if isinstance(pick, range) else _wanted(pick) for pick in key.picks]
    found: list[list[Array]] = [[np.empty(0, np.int64)] for _ in among]
    found_values = [np.empty(0, raw.dtype)]
    # The narrowest pick goes first, so that the others have little left to look at.
    axes = sorted(range(raw.ndim), key=lambda n: len(among[n]) / max(raw.shape[n], 1))
    major, minor = raw.layout.order if picking.can_pick(raw) else (0, 0)
    # Picking reads every row, and lists what it finds before the rows are narrowed down.
    picks_few = (
        2 * len(among[minor]) < raw.shape[minor] and 2 * len(among[major]) > raw.shape[major]
    )
    picked = picking.pick(raw, as_listed(among[minor])) if picks_few else None
    for coordinates, element in [picked] if picked else scanner.entries(slots):
        for axis in axes:
            inside, coordinates[axis] = _locate(coordinates[axis], among[axis])
            if not inside.all():
                coordinates = [column[inside] for column in coordinates]
                element = select(element, inside)
        for columns, column in zip(found, coordinates, strict=True):
            columns.append(column)
        found_values.append(np.broadcast_to(element.values, element.count))
        reserve(sum(map(len, found_values)) * (8 * raw.ndim + raw.dtype.itemsize), "the slice")
    places, values = list(map(np.concatenate, found)), np.concatenate(found_values)

    arrays = [n for n, pick in enumerate(key.picks) if not isinstance(pick, range)]
    array_coordinates: Sequence[Array] = ()
    if key.array_shape:
        asked = [as_listed(among[n]).searchsorted(key.picks[n]) for n in arrays]
        sizes = [max(len(among[n]), 1) for n in arrays]
        if len(arrays) == 1 and asked[0].size == sizes[0]:  # No index is asked for twice.
            requests = np.argsort(asked[0], axis=None)[places[arrays[0]]]
        else:
            entries, requests = _join([places[n] for n in arrays], asked, sizes)
            places, values = [column[entries] for column in places], values[entries]
        array_coordinates = np.unravel_index(requests, [max(n, 1) for n in key.array_shape])
    sliced = [column for n, column in enumerate(places) if n not in arrays]
    coordinates = key.arrange(sliced, array_coordinates, np.zeros(values.size, np.int64))
    return _assemble(raw, key.shape, coordinates, values)


def _join(
    entries: Sequence[Array], asked: Sequence[Array], sizes: Sequence[int]
) -> tuple[Array, Array]:
    """Pair each entry with every flat position of the index arrays that asks for it."""
    requests = np.ravel_multi_index(tuple(np.broadcast_arrays(*asked)), sizes).ravel()
    order = np.argsort(requests, kind="stable")
    keys = np.ravel_multi_index(tuple(entries), sizes)
    matches = Runs(*(requests[order].searchsorted(keys, side) for side in ("left", "right")))
    return np.repeat(np.arange(keys.size), matches.lengths), order[matches.positions()]


def _assemble(
    raw: RawTensor, shape: Sequence[int], coordinates: list[Array], values: Array
) -> RawTensor:
    like = replace(raw, structure=None)
    if not shape:
        # Standing in as a vector of size 1 puts a scalar through the same check for duplicates.
        vector = _assemble(raw, [1], [np.zeros(values.size, np.int64)], values)
        return replace(from_dense_array(dense_array(vector).reshape(())), fill=raw.fill)
    coordinates = [column.astype(signed_type(max(shape))) for column in coordinates]
    same_rank = len(shape) == raw.ndim and raw.layout.ends_sparse
    layout = raw.layout if same_rank else coordinate_layout(len(shape))
    result = build(like, layout, shape, coordinates, Element(values))
    if result.count != values.size and not raw.sums_duplicates:
        # Each block was checked alone, so a repeat may span two. This names it.
        read(RawTensor.of(coordinate_layout(len(shape)), shape, coordinates, values))
    return result
