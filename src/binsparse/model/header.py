"""What is known of a tensor without reading its entries."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from binsparse.blocks.types import DType, signed_type
from binsparse.model.layouts import Layout
from binsparse.runtime.memory import Array


class ArrayShape(NamedTuple):
    dtype: DType
    size: int


@dataclass(frozen=True, eq=False)
class Header:
    shape: tuple[int, ...]
    dtype: DType
    layout: Layout
    #: The stored values: one triangle under a structure. Summing duplicates may leave fewer.
    count: int
    iso: bool = False
    structure: str | None = None
    #: A 0-d array in the value type. None, which means zero, writes no fill at all.
    fill: Array | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    #: The pointer and index arrays, if the tensor is stored somewhere.
    indices: Mapping[str, ArrayShape] = field(default_factory=dict)
    #: If not, `count` is only an upper bound.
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
        """An upper bound that includes the triangle which a structure implies."""
        return self.count * (2 if self.structure else 1)

    @property
    def nnz(self) -> int | None:
        """The number of entries, if no counting is needed."""
        return self.count if self.is_counted and not self.structure else None

    @property
    def arrays(self) -> dict[str, ArrayShape]:
        """All arrays. For a tensor that is not stored, those that it would have in memory."""
        dtype = signed_type(max(self.count, *self.shape, 0))
        indices = self.indices or {
            name: ArrayShape(dtype, self.count if "indices" in name else self.stored_shape[0] + 1)
            for name in self.layout.index_arrays
        }
        return {**indices, "values": ArrayShape(self.dtype, 1 if self.iso else self.count)}

    @property
    def nbytes(self) -> int:
        return sum(size * dtype.itemsize for dtype, size in self.arrays.values())
