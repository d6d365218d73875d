"""The levels that list their indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from binsparse.blocks.checks import IndexCheck, PointerCheck, PointersBetween, pointers_between
from binsparse.blocks.reader import Reader
from binsparse.blocks.runs import Runs
from binsparse.blocks.sources import Source, as_source
from binsparse.blocks.types import Array
from binsparse.errors import OptionError
from binsparse.model.levels.base import Element, Level, Parent, as_array, extents_of, preview


class Sparse(Parent):
    """What `SparseList` and `SparseCOO` share: one index array, or column, for each axis."""

    _is_sparse = True

    def __init__(
        self, level: Level, shape: int | Sequence[int], columns: Sequence[Any], pointers: Any
    ) -> None:
        self.level, self.shape = level, extents_of(shape)
        self._columns = tuple(map(as_array, columns))
        self.pointers = as_array(pointers)
        if len(self._columns) != len(self.shape):
            raise OptionError(f"{len(self.shape)} axes need as many index arrays")

    @property
    def _count(self) -> int:
        return int(self._columns[0].size)

    def _sources(self, depth: int) -> list[Source]:
        return [as_source(column, f"indices_{depth + k}") for k, column in enumerate(self._columns)]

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
        elif depth and self.pointers.dtype.kind in "iu":
            if self._count > np.iinfo(self.pointers.dtype).max:
                name = as_source(self.pointers, f"pointers_to_{depth}").name
                yield f"array {name!r}: {self.pointers.dtype} pointers cannot reach {self._count}"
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
        # Without valid pointers there is no telling where order should start afresh.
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

    def _sort_keys(self, depth: int) -> Iterator[tuple[str, list[Array], tuple[int, ...], int]]:
        columns, shape, rank = list(self._columns), self.shape, len(self.shape)
        if depth:
            lengths = np.diff(self.pointers).astype(np.intp)
            columns.insert(0, np.repeat(np.arange(lengths.size), lengths))
            shape = (lengths.size, *shape)
        yield f"indices_{depth + rank - 1}", columns, shape, rank
        yield from super()._sort_keys(depth)

    def _enumerate(self, prefix: list[Array], positions: int) -> list[Array]:
        if prefix:
            lengths = np.diff(self.pointers).astype(np.intp, copy=False)
            prefix = [np.repeat(column, lengths) for column in prefix]
        return self.level._enumerate([*prefix, *self._columns], self._count)

    def _values_before(self, positions: Array) -> Array:
        distinct, which = np.unique(positions, return_inverse=True)
        pointers = as_source(self.pointers, "").gather(Runs.of(distinct)).astype(np.int64)
        # They are unchecked. This only sizes blocks, whose reading does check them.
        rising = np.maximum.accumulate(pointers.clip(0, self._count))
        return self.level._values_before(rising[which])

    def _summary(self) -> str:
        pointers = "" if self.pointers is None else f" pointers={preview(self.pointers)}"
        indices = ", ".join(map(preview, self._columns))
        return f"{self._title()}{pointers} indices={indices}"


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

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseList, (self.level, self.shape[0], self.indices, self.pointers)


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

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseCOO, (self.level, self.shape, self.indices, self.pointers)


def sparse_level(
    child: Level, shape: Sequence[int], columns: Sequence[Any], pointers: Any = None
) -> Sparse:
    if len(shape) == 1:
        return SparseList(child, shape[0], columns[0], pointers)
    return SparseCOO(child, shape, columns, pointers)
