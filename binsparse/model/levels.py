"""The levels. Each handles its own axes and arrays, and calls its child for the rest.

A level's arrays are NumPy arrays once it has been read. Before that they are sources in a
file, and after a read onto a GPU they are the device's arrays.
"""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from binsparse.blocks.checks import IndexCheck, PointerCheck, PointersBetween, pointers_between
from binsparse.blocks.reader import Reader
from binsparse.blocks.runs import Runs
from binsparse.blocks.sources import Source, as_source, item_at
from binsparse.blocks.types import Array, check_cast, signed_type
from binsparse.errors import FormatError, OptionError
from binsparse.model.formats import LevelKind


def _held(array: Any, empty: type = np.int64) -> Any:
    """Turn a user's list into an array; leave every kind of array as it is."""
    if array is None or hasattr(array, "dtype"):
        return array
    return np.asarray(array, empty if np.size(array) == 0 else None)


def _extents(shape: int | Sequence[int]) -> tuple[int, ...]:
    extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    if not extents or min(extents) < 0:
        raise OptionError(f"a level needs one or more sizes of 0 or more, not {shape!r}")
    return extents


class Level(ABC):
    """A row of sub-arrays, numbered by position. `depth` counts the axes above a level."""

    shape: tuple[int, ...]

    @abstractmethod
    def _describe(self) -> dict[str, Any]:
        """This level's part of the descriptor's `custom` object."""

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
    def _values_before(self, position: int) -> int:
        """How many values the positions before this one hold."""

    @abstractmethod
    def _summary(self) -> str: ...

    def __repr__(self) -> str:
        lines = [level._summary() for level in chain(self)]
        branches = [f"{'   ' * depth}└─ {line}" for depth, line in enumerate(lines[1:])]
        return "\n".join([lines[0], *branches])


class Element(Level):
    """The values: position `p` is `values[p]`.

    Args:
        values: One value for each position.
        count: Makes the level iso: `values` holds one value, which `count` positions share.
    """

    shape = ()

    def __init__(self, values: Any, *, count: int | None = None) -> None:
        self.values = _held(values, float)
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

    def _describe(self) -> dict[str, Any]:
        return {"level_desc": "element"}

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

    def _take(self, runs: Runs, depth: int) -> Level:
        source = as_source(self.values, "values")
        if self.iso:
            return Element(source.gather(Runs.span(0, 1)), count=runs.total)
        return Element(source.gather(runs))

    def _enumerate(self, prefix: list[Array], positions: int) -> list[Array]:
        return prefix

    def _values_before(self, position: int) -> int:
        return position

    def _summary(self) -> str:
        return f"Element {'iso ' if self.iso else ''}{self.values.dtype} {_preview(self.values)}"


class Dense(Level):
    """Each position has every index of the next axes, in row-major order.

    Args:
        level: The child.
        shape: The size of this level's axis, or of each of its axes.
    """

    def __init__(self, level: Level, shape: int | Sequence[int]) -> None:
        self.level, self.shape = level, _extents(shape)

    def _describe(self) -> dict[str, Any]:
        return {"level_desc": "dense", "rank": len(self.shape), "level": self.level._describe()}

    def _arrays(self, depth: int) -> dict[str, Any]:
        return self.level._arrays(depth + len(self.shape))

    def _size_problems(self, positions: int, depth: int) -> Iterator[str]:
        return self.level._size_problems(positions * math.prod(self.shape), depth + len(self.shape))

    def _read(self, reader: Reader, depth: int) -> Level:
        return Dense(self.level._read(reader, depth + len(self.shape)), self.shape)

    def _take(self, runs: Runs, depth: int) -> Level:
        below = runs.scaled(math.prod(self.shape))
        return Dense(self.level._take(below, depth + len(self.shape)), self.shape)

    def _enumerate(self, prefix: list[Array], positions: int) -> list[Array]:
        for extent in self.shape:
            axis = np.tile(np.arange(extent, dtype=signed_type(extent)), positions)
            prefix = [*(np.repeat(column, extent) for column in prefix), axis]
            positions *= extent
        return self.level._enumerate(prefix, positions)

    def _values_before(self, position: int) -> int:
        return self.level._values_before(position * math.prod(self.shape))

    def _summary(self) -> str:
        return f"Dense {list(self.shape)}"


class Sparse(Level):
    """What `SparseList` and `SparseCOO` share: one index array, or column, for each axis."""

    def __init__(
        self, level: Level, shape: int | Sequence[int], columns: Sequence[Any], pointers: Any
    ) -> None:
        self.level, self.shape = level, _extents(shape)
        self._columns = tuple(map(_held, columns))
        self.pointers = _held(pointers)
        if len(self._columns) != len(self.shape):
            raise OptionError(f"{len(self.shape)} axes need as many index arrays")

    @property
    def _count(self) -> int:
        return int(self._columns[0].size)

    def _sources(self, depth: int) -> list[Source]:
        return [as_source(column, f"indices_{depth + k}") for k, column in enumerate(self._columns)]

    def _describe(self) -> dict[str, Any]:
        return {"level_desc": "sparse", "rank": len(self.shape), "level": self.level._describe()}

    def _arrays(self, depth: int) -> dict[str, Any]:
        arrays = {f"pointers_to_{depth}": self.pointers} if depth else {}
        arrays |= {f"indices_{depth + k}": column for k, column in enumerate(self._columns)}
        return arrays | self.level._arrays(depth + len(self.shape))

    def _size_problems(self, positions: int, depth: int) -> Iterator[str]:
        if (self.pointers is None) == bool(depth):
            yield "every sparse level has pointers, except one at the root"
        elif depth and self.pointers.size != positions + 1:
            name = as_source(self.pointers, f"pointers_to_{depth}").name
            yield f"array {name!r} has {self.pointers.size} items, but {positions + 1} are needed"
        first, *others = self._sources(depth)
        for other in others:
            if other.size != first.size:
                yield (
                    f"array {other.name!r} has {other.size} items, "
                    f"but {first.name!r} has {first.size}"
                )
        if isinstance(self.level, Element) and self.level.count != first.size:
            values = as_source(self.level.values, "values").name
            yield (
                f"array {first.name!r} has {first.size} items, "
                f"but {values!r} stands for {self.level.count}"
            )
        else:
            yield from self.level._size_problems(first.size, depth + len(self.shape))

    def _read(self, reader: Reader, depth: int) -> Level:
        pointers, between = self._read_pointers(reader, depth) if depth else (None, None)
        sources = self._sources(depth)
        check = IndexCheck(sources, self.shape, between) if reader.check else None
        columns = reader.read(sources, reader.index_dtype, check, with_next=True)
        child = self.level._read(reader, depth + len(self.shape))  # Ends by reading the values.
        # Without sound pointers there is no telling where order should start afresh.
        if check and (between or not depth) and (position := check.first_disorder()) is not None:
            reader.unordered[sources[-1].name] = position
        return sparse_level(child, self.shape, columns, pointers)

    def _read_pointers(self, reader: Reader, depth: int) -> tuple[Any, PointersBetween | None]:
        source = as_source(self.pointers, f"pointers_to_{depth}")
        check = PointerCheck(source, self._count)
        known_problems = len(reader.problems or ())
        (pointers,) = reader.read([source], reader.index_dtype, check if reader.check else None)
        if len(reader.problems or ()) > known_problems or not reader.attempt(check.finish):
            return pointers, None
        if check.has_empty:
            reader.with_empty_parents.add(source.name)
        if isinstance(pointers, np.ndarray):
            return pointers, lambda low, high: iter([pointers_between(pointers, low, high)])
        return pointers, check.reread

    def _take(self, runs: Runs, depth: int) -> Level:
        source = as_source(self.pointers, f"pointers_to_{depth}")
        fenced = Runs(runs.starts, runs.stops + 1)
        pointers = source.gather(fenced).astype(np.int64)
        firsts = fenced.offsets
        lasts = firsts + runs.lengths
        below = Runs(pointers[firsts], pointers[lasts])
        steps = np.diff(pointers)
        lengths = np.delete(steps, lasts[:-1])
        # A file is read in ascending runs, so there even the skipped stretches must not fall.
        checked = steps if isinstance(self.pointers, Source) else lengths
        if pointers.size and (
            checked.min(initial=0) < 0
            or pointers.min() < 0
            or pointers.max() > self._count
            or below.starts[runs.starts == 0].any()
            or (below.stops[runs.stops == source.size - 1] != self._count).any()
        ):
            raise FormatError(
                f"array {source.name!r}: the pointers do not rise from 0 to {self._count}"
            )
        rebased = np.zeros(lengths.size + 1, signed_type(below.total))
        np.cumsum(lengths, out=rebased[1:])
        return self._take_entries(below.merged(), depth, rebased)

    def _take_entries(self, runs: Runs, depth: int, pointers: Array | None) -> Sparse:
        columns = [source.gather(runs) for source in self._sources(depth)]
        child = self.level._take(runs, depth + len(self.shape))
        return sparse_level(child, self.shape, columns, pointers)

    def _enumerate(self, prefix: list[Array], positions: int) -> list[Array]:
        if prefix:
            lengths = np.diff(self.pointers).astype(np.intp, copy=False)
            prefix = [np.repeat(column, lengths) for column in prefix]
        return self.level._enumerate([*prefix, *self._columns], self._count)

    def _values_before(self, position: int) -> int:
        # The pointer may be unchecked. This only sizes blocks, whose reading does check it.
        return self.level._values_before(min(max(item_at(self.pointers, position), 0), self._count))

    def _summary(self) -> str:
        pointers = "" if self.pointers is None else f" pointers={_preview(self.pointers)}"
        indices = ", ".join(map(_preview, self._columns))
        return f"{type(self).__name__} {list(self.shape)}{pointers} indices={indices}"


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


def sparse_level(
    child: Level, shape: Sequence[int], columns: Sequence[Any], pointers: Any = None
) -> Sparse:
    if len(shape) == 1:
        return SparseList(child, shape[0], columns[0], pointers)
    return SparseCOO(child, shape, columns, pointers)


def chain(level: Level) -> Iterator[Level]:
    """A level and its descendants, down to the element."""
    yield level
    while isinstance(level, Dense | Sparse):
        level = level.level
        yield level


def assemble(
    kinds: Sequence[LevelKind], shape: Sequence[int], arrays: Mapping[str, Any], element: Element
) -> Level:
    """Stack levels over `element`, from the stored shape and the named index arrays."""
    level: Level = element
    depth = len(shape)
    for kind in reversed(kinds):
        depth -= kind.rank
        extents = shape[depth : depth + kind.rank]
        if kind.sparse:
            columns = [arrays[f"indices_{depth + k}"] for k in range(kind.rank)]
            level = sparse_level(level, extents, columns, arrays.get(f"pointers_to_{depth}"))
        else:
            level = Dense(level, extents)
    return level


def _preview(array: Any) -> str:
    if not isinstance(array, np.ndarray):
        return f"<{array.size} items>"
    shown = [*array[:3], "...", *array[-2:]] if array.size > 6 else list(array)
    return f"[{' '.join(map(str, shown))}]"
