"""Levels with their header: the form in which a tensor travels between the packages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import numpy as np

from binsparse.blocks.types import INT32, INT64, Array, DType, signed_type
from binsparse.errors import OptionError
from binsparse.model.header import ArrayShape, Header
from binsparse.model.layouts import Layout, LevelKind
from binsparse.model.levels import Element, Level, Parent, assemble
from binsparse.runtime.caching import cached_property
from binsparse.runtime.limits import check_rank
from binsparse.runtime.memory import reserve


class Entries(NamedTuple):
    """Entries in any order: in-range indices for each axis, and their values."""

    coordinates: list[Array]
    element: Element

    @property
    def values(self) -> Array:
        """One for each entry. An iso value is repeated without a copy."""
        return np.broadcast_to(self.element.values, self.element.count)

    def take(self, kept: Array) -> Entries:
        """The entries that a mask or positions select."""
        coordinates, element = [axis[kept] for axis in self.coordinates], self.element
        if element.iso:
            return Entries(coordinates, Element(element.values, count=coordinates[0].size))
        return Entries(coordinates, Element(element.values[kept]))


@dataclass(frozen=True, eq=False)
class RawTensor:
    """A tensor whose arrays may still be in a file, and may still be unchecked."""

    level: Level
    layout: Layout
    structure: str | None = None
    #: A 0-d array in the value type. None, which means zero, writes no fill at all.
    fill: Array | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    #: Repeated indices add up in SciPy and its like. In a Binsparse file they have no meaning.
    sums_duplicates: bool = False

    @classmethod
    def of(
        cls,
        layout: Layout,
        shape: Sequence[int],
        indices: Sequence[Any],
        values: Any,
        **header: Any,
    ) -> RawTensor:
        """From the logical shape, and index arrays in the order of `Layout.index_arrays`."""
        check_rank(len(shape))
        arrays = dict(zip(layout.index_arrays(), indices, strict=True))
        element = values if isinstance(values, Element) else Element(values)
        return cls(
            assemble(layout.levels, layout.to_stored(shape), arrays, element), layout, **header
        )

    @classmethod
    def over(cls, level: Level) -> RawTensor:
        """From levels that a user has stacked, in the natural order of axes."""
        *upper, last = level._chain() if isinstance(level, Level) else [level]
        if not isinstance(last, Element):
            raise OptionError(f"a stack of levels ends in an Element, not {type(last).__name__}")
        parents = cast(list[Parent], upper)
        layout = Layout(tuple(LevelKind(one._is_sparse, len(one.shape)) for one in parents))
        check_rank(layout.ndim)
        return cls(level, layout)

    @classmethod
    def like(cls, like: RawTensor | Header, level: Level, layout: Layout) -> RawTensor:
        """Other levels, with the same structure, fill value and attributes."""
        return cls(level, layout, like.structure, like.fill, like.attrs)

    @cached_property
    def header(self) -> Header:
        *indices, _ = ((name, ArrayShape(a.dtype, a.size)) for name, a in self.arrays.items())
        return Header(
            self.shape,
            self.dtype,
            self.layout,
            self.count,
            self.element.iso,
            self.structure,
            self.fill,
            self.attrs,
            dict(indices),
        )

    @property
    def root(self) -> Parent:
        assert isinstance(self.level, Parent), "a scalar has no leading axis"
        return self.level

    @cached_property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(extent for level in self.level._chain() for extent in level.shape)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.layout.to_logical(self.stored_shape)

    @property
    def ndim(self) -> int:
        return len(self.stored_shape)

    @cached_property
    def element(self) -> Element:
        *_, last = self.level._chain()
        assert isinstance(last, Element)
        return last

    @cached_property
    def arrays(self) -> dict[str, Any]:
        return self.level._arrays(0)

    @property
    def indices(self) -> list[Any]:
        """The pointer and index arrays, outermost first."""
        return list(self.arrays.values())[:-1]

    @property
    def dtype(self) -> DType:
        dtype: DType = self.element.values.dtype
        return dtype

    @property
    def count(self) -> int:
        return self.element.count

    @property
    def nbytes(self) -> int:
        return sum(array.size * array.dtype.itemsize for array in self.arrays.values())

    @property
    def in_memory(self) -> bool:
        return all(isinstance(array, np.ndarray) for array in self.arrays.values())

    @property
    def fill_or_zero(self) -> Array:
        return np.zeros((), self.dtype) if self.fill is None else self.fill

    def with_arrays(
        self, indices: Sequence[Any] | None = None, element: Element | None = None
    ) -> RawTensor:
        names = self.layout.index_arrays()
        arrays = dict(zip(names, self.indices if indices is None else indices, strict=True))
        level = assemble(self.layout.levels, self.stored_shape, arrays, element or self.element)
        return replace(self, level=level)

    def largest_items(self) -> dict[str, int]:
        """The most that each pointer or index array can hold, going by sizes alone."""
        largest = {}
        for name in self.layout.index_arrays():
            axis = int(name.rpartition("_")[2])
            is_index = name.startswith("indices")
            largest[name] = (
                self.stored_shape[axis] - 1 if is_index else self.arrays[f"indices_{axis}"].size
            )
        return largest

    def narrowest_signed_type(self) -> DType:
        count = self.count * (2 if self.structure else 1)
        return signed_type(max(count, *self.shape, *self.largest_items().values(), 0))

    def common_index_type(self) -> DType:
        """One signed type for pointers and indices, which keeps 64-bit indices as they are."""
        wide = any(
            array.dtype.itemsize == 8 and name.startswith("indices")
            for name, array in self.arrays.items()
        )
        return INT64 if wide else self.narrowest_signed_type()

    def values(self) -> Array:
        """One value for each stored entry, with an iso value filled in."""
        values: Array = self.element.values
        if not self.element.iso:
            return values
        reserve(self.count * values.itemsize, "filling in the iso value")
        return np.full(self.count, values[0])

    def entries(self) -> Entries:
        return Entries(self.coordinates(), self.element)

    def coordinates(self) -> list[Array]:
        """The stored entries' indices on each logical axis, in stored order."""
        if self.count == 0:
            return [np.empty(0, self.common_index_type()) for _ in self.shape]
        reserve(self.count * self.ndim * 4, "listing the entries")
        columns = [
            column
            if column.dtype in (INT32, INT64)
            else column.astype(INT64 if column.itemsize == 8 else signed_type(extent))
            for column, extent in zip(self.level._enumerate([], 1), self.stored_shape, strict=True)
        ]
        return list(self.layout.to_logical(columns))
