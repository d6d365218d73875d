"""NumPy's indexing rules: what a key selects on each axis, and the order of the result's axes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from binsparse.ops.labels import AxisColumns, Labels, per_axis, picked
from binsparse.runtime.memory import Array

#: The indices selected on one axis: a range for a slice, or an integer array (0-d for an integer).
Pick: TypeAlias = range | Array


@dataclass
class ParsedKey:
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
        """Return the result's labels. An axis along which several index arrays vary has none."""
        sliced, rank = [], len(self.array_shape)
        owners: list[list[AxisColumns]] = [[] for _ in range(rank)]
        for pick, kinds in zip(self.picks, per_axis(labels, len(self.picks)), strict=True):
            if isinstance(pick, range):
                sliced.append(picked(kinds, pick))
                continue
            # A one-item index array labels the first result axis of length 1 that has no labels.
            dimensions = range(rank - pick.ndim, rank)
            varying = [n for n, size in zip(dimensions, pick.shape, strict=True) if size != 1]
            free = [n for n in dimensions if self.array_shape[n] == 1 and not owners[n]]
            for n in (
                varying or free[:1] or [n for n in dimensions if rank == 1 == self.array_shape[n]]
            ):
                owners[n].append(picked(kinds, pick.ravel()) if len(varying) < 2 else {})
        return self.arrange(sliced, [own[0] if len(own) == 1 else {} for own in owners], {})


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


def parse_basic(key: Any, shape: Sequence[int]) -> tuple[list[Pick], list[int]] | None:
    """Parse a key of only in-range integers and ascending slices. Return None for any other key.

    The result is a range per axis, and the axes to drop because an integer indexed them.
    """
    picks: list[Any] = list(map(range, shape))
    dropped = []
    for axis, item in enumerate(key if type(key) is tuple else (key,)):
        if axis == len(shape):
            return None
        is_integer = type(item) is int or isinstance(item, np.integer)
        if type(item) is slice:
            picks[axis] = picks[axis][item]
            if picks[axis].step < 0:
                return None
        elif is_integer and -shape[axis] <= item < shape[axis]:
            picks[axis] = range(start := picks[axis][item], start + 1)
            dropped.append(axis)
        else:
            return None
    return picks, dropped


def parse_key(
    key: Any, shape: Sequence[int], find_names: Callable[[int, Array], Array] | None = None
) -> ParsedKey:
    """Parse any key. `find_names(axis, names)` returns the positions of names on an axis."""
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
            # As in NumPy, adjacent index arrays keep their place, and separated ones go first.
            together = array_items[-1] - number < len(array_items)
            result_axes.insert(len(result_axes) if together else 0, "arrays")
    try:
        array_shape = np.broadcast_shapes(*(p.shape for p in picks if not isinstance(p, range)))
    except ValueError as error:
        raise IndexError(f"the index arrays cannot be broadcast together: {error}") from None
    at = result_axes.index("arrays") if array_items else 0
    result_axes[at : at + bool(array_items)] = ["arrays"] * len(array_shape)
    new_axes = [axis for axis, kind in enumerate(result_axes) if kind == "new"]
    return ParsedKey(picks, result_axes[:at].count("sliced"), array_shape, new_axes)


def as_listed(pick: Pick) -> Array:
    if not isinstance(pick, range):
        return pick
    return pick.start + np.arange(len(pick), dtype=np.int64) * (pick.step if len(pick) > 1 else 1)
