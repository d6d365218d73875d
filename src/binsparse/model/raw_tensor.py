"""`Header` and `RawTensor`: the forms in which a tensor is passed around inside the library."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from binsparse.blocks.types import INT32, INT64, DType, signed_type
from binsparse.model.layouts import Layout
from binsparse.model.levels import Element, as_array, with_values
from binsparse.runtime.caching import cached_property
from binsparse.runtime.limits import check_rank
from binsparse.runtime.memory import Array, reserve


class ArrayShape(NamedTuple):
    dtype: DType
    size: int


@dataclass(frozen=True, eq=False)
class Header:
    shape: tuple[int, ...]
    dtype: DType
    layout: Layout
    #: The number of stored values (one triangle, under a structure), before duplicates are summed.
    count: int
    iso: bool = False
    structure: str | None = None
    #: A 0-d array in the value type. None means zero, and no fill value is written.
    fill: Array | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    #: The types and sizes of the pointer and index arrays, if the tensor is stored somewhere.
    indices: Mapping[str, ArrayShape] = field(default_factory=dict)
    #: If False, `count` is only an upper bound.
    is_counted: bool = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.layout.to_stored(self.shape)

    @property
    def fill_or_zero(self) -> Array:
        return np.zeros((), self.dtype) if self.fill is None else self.fill

    @property
    def most_entries(self) -> int:
        """An upper bound on the entries, including the triangle that a structure implies."""
        return self.count * (2 if self.structure else 1)

    @property
    def nnz(self) -> int | None:
        """The number of entries, or None if they would have to be counted."""
        return self.count if self.is_counted and not self.structure else None

    @property
    def arrays(self) -> dict[str, ArrayShape]:
        """Each array's type and size. If the tensor is not stored, an estimate for memory."""
        indices, positions = dict(self.indices), 1
        for is_sparse, axes, pointers, names in () if indices else self.layout.stack:
            dtype = signed_type(max(self.count, *self.shape))
            if pointers:
                indices[pointers] = ArrayShape(dtype, positions + 1)
            positions *= math.prod(self.stored_shape[axes])
            positions = min(positions, self.count) if is_sparse else positions
            indices |= dict.fromkeys(names, ArrayShape(dtype, positions))
        return {**indices, "values": ArrayShape(self.dtype, 1 if self.iso else self.count)}

    @property
    def nbytes(self) -> int:
        return sum(size * dtype.itemsize for dtype, size in self.arrays.values())


class Entries(NamedTuple):
    """Entries in any order: in-range indices for each axis, and their values."""

    coordinates: list[Array]
    element: Element

    @property
    def values(self) -> Array:
        """One value per entry. An iso value is broadcast, not copied."""
        return np.broadcast_to(self.element.values, self.element.count)

    def take(self, kept: Array) -> Entries:
        """Return the entries that a mask or an array of positions selects."""
        coordinates, element = [axis[kept] for axis in self.coordinates], self.element
        if element.iso:
            return Entries(coordinates, Element(element.values, count=coordinates[0].size))
        return Entries(coordinates, Element(element.values[kept]))


@dataclass(eq=False)
class RawTensor:
    """A tensor whose arrays may still be in a file, and may not have been validated yet.

    Treat it as immutable. It is not frozen only because that would triple the cost of creating one.
    """

    layout: Layout
    shape: tuple[int, ...]
    #: The pointer and index arrays, in the order of `Layout.index_arrays`.
    indices: Sequence[Any]
    element: Element
    structure: str | None = None
    #: A 0-d array in the value type. None means zero, and no fill value is written.
    fill: Array | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    #: Whether duplicates are summed, as in SciPy. In a Binsparse file they are invalid.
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
        check_rank(len(shape))
        element = values if isinstance(values, Element) else Element(values)
        return cls(layout, tuple(map(int, shape)), [*map(as_array, indices)], element, **header)

    @classmethod
    def like(
        cls,
        like: RawTensor | Header,
        layout: Layout,
        shape: Sequence[int],
        indices: Sequence[Any],
        element: Element,
    ) -> RawTensor:
        """Make a tensor from new arrays, with `like`'s structure, fill value and attributes."""
        return cls(layout, tuple(shape), indices, element, like.structure, like.fill, like.attrs)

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
    def stored_shape(self) -> tuple[int, ...]:
        return self.layout.to_stored(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def arrays(self) -> dict[str, Any]:
        arrays = dict(zip(self.layout.index_arrays, self.indices, strict=True))
        arrays["values"] = self.element.values
        return arrays

    @property
    def dtype(self) -> DType:
        dtype: DType = self.element.values.dtype
        return dtype

    @property
    def count(self) -> int:
        return self.element.count

    @cached_property
    def nbytes(self) -> int:
        return sum(
            [array.size * array.dtype.itemsize for array in (*self.indices, self.element.values)]
        )

    @property
    def in_memory(self) -> bool:
        return all(map(isinstance, (self.element.values, *self.indices), repeat(np.ndarray)))

    @property
    def fill_or_zero(self) -> Array:
        return np.zeros((), self.dtype) if self.fill is None else self.fill

    def with_values(self, values: Any) -> RawTensor:
        return self.with_arrays(element=with_values(self.element, values))

    def with_arrays(
        self, indices: Sequence[Any] | None = None, element: Element | None = None
    ) -> RawTensor:
        return RawTensor(
            self.layout,
            self.shape,
            self.indices if indices is None else indices,
            element or self.element,
            self.structure,
            self.fill,
            self.attrs,
            self.sums_duplicates,
        )

    def largest_items(self) -> dict[str, int]:
        """Return the largest valid item of each pointer or index array, without reading any."""
        largest, shape = {}, self.stored_shape
        for _, axes, pointers, indices in self.layout.stack:
            if pointers:
                largest[pointers] = self.arrays[indices[0]].size
            for name, extent in zip(indices, shape[axes], strict=False):
                largest[name] = extent - 1
        return largest

    def narrowest_signed_type(self) -> DType:
        largest = max((self.count * (2 if self.structure else 1), *self.shape))
        for number in self.layout.index_numbers:
            largest = max(largest, self.indices[number].size)
        return signed_type(largest)

    def common_index_type(self) -> DType:
        """Return one signed type for all pointers and indices. 64-bit indices are not narrowed."""
        for number in self.layout.index_numbers:
            if self.indices[number].dtype.itemsize == 8:
                return INT64
        return self.narrowest_signed_type()

    def values(self) -> Array:
        """Return one value per stored entry, expanding an iso value into a full array."""
        values: Array = self.element.values
        if not self.element.iso:
            return values
        reserve(self.count * values.itemsize, "filling in the iso value")
        return np.full(self.count, values[0])

    def entries(self) -> Entries:
        return Entries(self.coordinates(), self.element)

    def coordinates(self) -> list[Array]:
        """Return the stored entries' indices on each logical axis, in stored order."""
        if self.count == 0:
            return [np.empty(0, self.common_index_type()) for _ in self.shape]
        reserve(self.count * self.ndim * 4, "listing the entries")
        columns, positions = list[Array](), 1
        for is_sparse, axes, pointers, indices in self.layout.stack:
            if pointers:
                lengths = np.diff(self.arrays[pointers]).astype(np.intp, copy=False)
                columns = [np.repeat(column, lengths) for column in columns]
            for axis, extent in enumerate(self.stored_shape[axes]):
                if is_sparse:
                    own = self.arrays[indices[axis]]
                    if own.dtype not in (INT32, INT64):
                        own = own.astype(INT64 if own.itemsize == 8 else signed_type(extent))
                else:
                    own = np.tile(np.arange(extent, dtype=signed_type(extent)), positions)
                    columns = [np.repeat(column, extent) for column in columns]
                columns.append(own)
                positions = own.size
        return list(self.layout.to_logical(columns))
