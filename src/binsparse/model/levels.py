"""The levels that users stack into a `Tensor`, and that `Tensor.level` returns.

They only hold arrays. Inside the package a tensor is a `Layout` with a flat list of arrays.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from binsparse.blocks.types import unmasked
from binsparse.errors import ConversionError, LimitError, OptionError
from binsparse.model.layouts import Layout, LevelKind
from binsparse.runtime.limits import EXTENT, check_rank
from binsparse.runtime.memory import Array


def as_array(array: Any, empty: type = np.int64) -> Any:
    """Convert a list or ndarray subclass to an ndarray. Return other array types unchanged."""
    if type(array) is np.ndarray:
        return array
    if array is None or hasattr(array, "dtype"):
        return np.asarray(unmasked(array)) if isinstance(array, np.ndarray) else array
    return np.asarray(array, empty if np.size(array) == 0 else None)


def _preview(array: Array) -> str:
    array = np.ravel(array)
    shown = [*array[:3], "...", *array[-2:]] if array.size > 6 else list(array)
    return f"[{' '.join(map(str, shown))}]"


class Level:
    """A sequence of sub-arrays, numbered by position."""

    shape: tuple[int, ...]

    def _summary(self) -> str:
        return f"{type(self).__name__} {list(self.shape)}"

    def __repr__(self) -> str:
        first, *rest = (level._summary() for level in chain_of(self))
        return "\n".join([first, *(f"{'   ' * n}└─ {line}" for n, line in enumerate(rest))])


class Element(Level):
    """The values: position `p` is `values[p]`.

    Args:
        values: One value for each position.
        count: Makes the level iso: `values` holds one value, which `count` positions share.
    """

    shape = ()

    def __init__(self, values: Any, *, count: int | None = None) -> None:
        self.values = as_array(values, float)
        self._iso_count = None if count is None else operator.index(count)

    @property
    def iso(self) -> bool:
        """Whether one stored value stands for every entry."""
        return self._iso_count is not None

    @property
    def count(self) -> int:
        """The number of entries."""
        return int(self.values.size) if self._iso_count is None else self._iso_count

    def _summary(self) -> str:
        return f"Element {'iso ' if self.iso else ''}{self.values.dtype} {_preview(self.values)}"


def with_values(element: Element, values: Any) -> Element:
    """Return an element with other values, which is iso if the given one is."""
    return Element(values, count=element._iso_count)


class Parent(Level):
    """A level with axes and a child."""

    def __init__(self, level: Level, shape: int | Sequence[int]) -> None:
        self.level = level
        self.shape = tuple(map(operator.index, np.array(shape, object, ndmin=1)))
        if not self.shape or min(self.shape) < 0:
            raise OptionError(f"a level needs one or more sizes of 0 or more, not {shape!r}")
        if max(self.shape) > EXTENT:
            raise LimitError(f"the shape {shape} has an axis over the limit of 2^63 - 1")


class Dense(Parent):
    """A level that stores every index of its axes at each position, in row-major order."""


class Sparse(Parent):
    """A level with one index array for each of its axes."""

    def __init__(
        self, level: Level, shape: int | Sequence[int], columns: Sequence[Any], pointers: Any
    ) -> None:
        super().__init__(level, shape)
        self._columns, self.pointers = tuple(map(as_array, columns)), as_array(pointers)
        if len(self._columns) != len(self.shape):
            raise OptionError(f"{len(self.shape)} axes need as many index arrays")

    def _summary(self) -> str:
        pointers = "" if self.pointers is None else f" pointers={_preview(self.pointers)}"
        return f"{super()._summary()}{pointers} indices={', '.join(map(_preview, self._columns))}"


class SparseList(Sparse):
    """Position `p` has the sorted indices `indices[pointers[p]:pointers[p + 1]]` of one axis.

    Args:
        level: The child, with one position for each index.
        size: The size of the axis.
        indices: The stored indices.
        pointers: Left out at the root.
    """

    def __init__(self, level: Level, size: int, indices: Any, pointers: Any = None) -> None:
        super().__init__(level, size, [indices], pointers)

    @property
    def indices(self) -> Any:
        """The index array."""
        return self._columns[0]


class SparseCOO(Sparse):
    """Like `SparseList`, but each entry is a tuple of indices on several axes.

    Args:
        level: The child, with one position for each tuple.
        shape: The size of each axis.
        indices: One array for each axis.
        pointers: Left out at the root.
    """

    def __init__(
        self, level: Level, shape: Sequence[int], indices: Sequence[Any], pointers: Any = None
    ) -> None:
        super().__init__(level, shape, indices, pointers)

    @property
    def indices(self) -> tuple[Any, ...]:
        """The index array of each axis."""
        return self._columns


def chain_of(level: Level) -> list[Level]:
    """Return a level and its descendants, outermost first."""
    return [level, *chain_of(level.level)] if isinstance(level, Parent) else [level]


def stack_levels(
    layout: Layout, stored_shape: Sequence[int], arrays: Mapping[str, Array], element: Element
) -> Level:
    level: Level = element
    for is_sparse, axes, pointer_name, index_names in reversed(layout.stack):
        shape, columns = stored_shape[axes], [arrays[name] for name in index_names]
        pointers = arrays[pointer_name] if pointer_name else None
        if not is_sparse:
            level = Dense(level, shape)
        elif len(shape) == 1:
            level = SparseList(level, shape[0], columns[0], pointers)
        else:
            level = SparseCOO(level, shape, columns, pointers)
    return level


def unstack_levels(level: Level) -> tuple[Layout, list[int], list[Array], Element]:
    """Return the layout, stored shape, pointer and index arrays, and element of a user's levels."""
    *parents, element = chain_of(level)
    if not isinstance(element, Element):
        raise OptionError(f"a stack of levels ends in an Element, not {type(element).__name__}")
    arrays: list[Array] = []
    for depth, parent in enumerate(parents):
        if isinstance(parent, Sparse):
            if (parent.pointers is None) == bool(depth):
                raise ConversionError(
                    "the levels do not fit together: "
                    "every sparse level has pointers, except one at the root"
                )
            if depth:
                arrays.append(np.asarray(parent.pointers))
            arrays += map(np.asarray, parent._columns)
    layout = Layout(tuple(LevelKind(isinstance(one, Sparse), len(one.shape)) for one in parents))
    check_rank(layout.ndim)
    # One iso value may be given as a scalar.
    element = with_values(element, np.array(element.values, copy=None, ndmin=element.iso))
    return layout, [extent for one in parents for extent in one.shape], arrays, element
