"""What every level does, and the two that store no indices.

A level handles its own axes and arrays, and calls its child for the rest. Its arrays are NumPy
arrays once it has been read. Before that they are sources in a file, and after a read onto a GPU
they are the device's arrays.
"""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from binsparse.blocks.reader import Reader
from binsparse.blocks.sources import as_source
from binsparse.blocks.types import Array, check_cast, signed_type, unmasked
from binsparse.errors import OptionError


class Level(ABC):
    """A row of sub-arrays, numbered by position. `depth` counts the axes above a level."""

    shape: tuple[int, ...]

    def _chain(self) -> Iterator[Level]:
        """This level and its descendants, down to the element."""
        yield self

    @abstractmethod
    def _arrays(self, depth: int) -> dict[str, Any]:
        """The arrays to write, by name, from here down."""

    @abstractmethod
    def _size_problems(self, positions: int, depth: int) -> Iterator[str]:
        """Where the arrays' lengths do not fit together. Reads nothing."""

    @abstractmethod
    def _read(self, reader: Reader, depth: int) -> Level:
        """This level with its arrays read and checked."""

    @abstractmethod
    def _enumerate(self, prefix: list[Array], positions: int) -> list[Array]:
        """Extend the coordinates of each position to those of each stored value."""

    @abstractmethod
    def _values_before(self, positions: Array) -> Array:
        """For each of these ascending positions, how many values lie before it."""

    def _sort_keys(self, depth: int) -> Iterator[tuple[str, list[Array], tuple[int, ...], int]]:
        """For each sparse level: its last array's name; columns that no two of its entries share
        (its own, perhaps after their parents); their sizes; and how many are its own."""
        return iter(())

    def _title(self) -> str:
        return type(self).__name__ + (f" {list(self.shape)}" if self.shape else "")

    @abstractmethod
    def _summary(self) -> str: ...

    def __repr__(self) -> str:
        lines = [level._summary() for level in self._chain()]
        branches = [f"{'   ' * depth}└─ {line}" for depth, line in enumerate(lines[1:])]
        return "\n".join([lines[0], *branches])


class Parent(Level):
    """A level with axes and a child."""

    level: Level
    _is_sparse: bool

    def _chain(self) -> Iterator[Level]:
        yield self
        yield from self.level._chain() if isinstance(self.level, Level) else [self.level]

    def _sort_keys(self, depth: int) -> Iterator[tuple[str, list[Array], tuple[int, ...], int]]:
        return self.level._sort_keys(depth + len(self.shape))


def as_array(array: Any, empty: type = np.int64) -> Any:
    """Turn a user's list into an array; leave every kind of array as it is."""
    if type(array) is np.ndarray:
        return array
    if array is None or hasattr(array, "dtype"):
        return np.asarray(unmasked(array)) if isinstance(array, np.ndarray) else array
    return np.asarray(array, empty if np.size(array) == 0 else None)


def extents_of(shape: int | Sequence[int]) -> tuple[int, ...]:
    extents = tuple(map(operator.index, shape if isinstance(shape, tuple | Sequence) else [shape]))
    if not extents or min(extents) < 0:
        raise OptionError(f"a level needs one or more sizes of 0 or more, not {shape!r}")
    return extents


def preview(array: Any) -> str:
    if not isinstance(array, np.ndarray):
        return f"<{array.size} items>"
    shown = [*array[:3], "...", *array[-2:]] if array.size > 6 else list(array)
    return f"[{' '.join(map(str, shown))}]"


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

    def _with(self, values: Any) -> Element:
        return Element(values, count=self._iso_count)

    def _arrays(self, depth: int) -> dict[str, Any]:
        return {"values": self.values}

    def _size_problems(self, positions: int, depth: int) -> Iterator[str]:
        name = as_source(self.values, "values").name
        if self.iso and self.values.size != 1:
            yield f"array {name!r} is iso, so it needs 1 value, but it has {self.values.size}"
        if self.count != positions:
            yield f"array {name!r} stands for {self.count} values, but the layout has {positions}"

    def _read(self, reader: Reader, depth: int) -> Level:
        source, dtype = as_source(self.values, "values"), reader.value_dtype
        if dtype is None or dtype == source.dtype:
            return self._with(*reader.read([source], None, None))
        return self._with(*reader.read([source], dtype, lambda _, got: check_cast(got[0], dtype)))

    def _enumerate(self, prefix: list[Array], positions: int) -> list[Array]:
        return prefix

    def _values_before(self, positions: Array) -> Array:
        return positions

    def _summary(self) -> str:
        return f"Element {'iso ' if self.iso else ''}{self.values.dtype} {preview(self.values)}"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Element, count=self._iso_count), (self.values,)


class Dense(Parent):
    """Each position has every index of the next axes, in row-major order.

    Args:
        level: The child.
        shape: The size of this level's axis, or of each of its axes.
    """

    _is_sparse = False

    def __init__(self, level: Level, shape: int | Sequence[int]) -> None:
        self.level, self.shape = level, extents_of(shape)

    def _arrays(self, depth: int) -> dict[str, Any]:
        return self.level._arrays(depth + len(self.shape))

    def _size_problems(self, positions: int, depth: int) -> Iterator[str]:
        return self.level._size_problems(positions * math.prod(self.shape), depth + len(self.shape))

    def _read(self, reader: Reader, depth: int) -> Level:
        return Dense(self.level._read(reader, depth + len(self.shape)), self.shape)

    def _enumerate(self, prefix: list[Array], positions: int) -> list[Array]:
        for extent in self.shape:
            axis = np.tile(np.arange(extent, dtype=signed_type(extent)), positions)
            prefix = [*(np.repeat(column, extent) for column in prefix), axis]
            positions *= extent
        return self.level._enumerate(prefix, positions)

    def _values_before(self, positions: Array) -> Array:
        return self.level._values_before(positions * math.prod(self.shape))

    def _summary(self) -> str:
        return self._title()

    def __reduce__(self) -> tuple[Any, ...]:
        return Dense, (self.level, self.shape)
