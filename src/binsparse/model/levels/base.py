"""What every level does for its own axes and arrays, before it calls its child for the rest.

A level's arrays are NumPy arrays once it has been read. Before that they are sources in a
file, and after a read onto a GPU they are the device's arrays.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from binsparse.blocks.reader import Reader
from binsparse.blocks.runs import Runs
from binsparse.blocks.sources import Source
from binsparse.blocks.types import Array, unmasked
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
    def _take(self, runs: Runs, depth: int) -> Level:
        """Only the sub-arrays at these positions, in memory but with indices unchecked."""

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
    """A level with axes and a child. At the root, it is sliced by *slots*: rows, or entries."""

    level: Level
    _is_sparse: bool

    def _chain(self) -> Iterator[Level]:
        yield self
        yield from self.level._chain() if isinstance(self.level, Level) else [self.level]

    def _sort_keys(self, depth: int) -> Iterator[tuple[str, list[Array], tuple[int, ...], int]]:
        return self.level._sort_keys(depth + len(self.shape))

    @abstractmethod
    def _slots(self) -> tuple[int, int]:
        """How many there are, and how many of the child's positions each one has."""

    @abstractmethod
    def _leading(self) -> Source | None:
        """The row of each slot, unless the slots are the rows."""

    @abstractmethod
    def _take_slots(self, slots: Runs) -> Parent:
        """As `_take`, for the root."""

    @abstractmethod
    def _renumbered(self, rows: Runs) -> Parent:
        """A root that holds only these ascending rows, with them counted from 0."""


def as_array(array: Any, empty: type = np.int64) -> Any:
    """Turn a user's list into an array; leave every kind of array as it is."""
    if array is None or hasattr(array, "dtype"):
        return np.asarray(unmasked(array)) if isinstance(array, np.ndarray) else array
    return np.asarray(array, empty if np.size(array) == 0 else None)


def extents_of(shape: int | Sequence[int]) -> tuple[int, ...]:
    extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    if not extents or min(extents) < 0:
        raise OptionError(f"a level needs one or more sizes of 0 or more, not {shape!r}")
    return extents


def preview(array: Any) -> str:
    if not isinstance(array, np.ndarray):
        return f"<{array.size} items>"
    shown = [*array[:3], "...", *array[-2:]] if array.size > 6 else list(array)
    return f"[{' '.join(map(str, shown))}]"
