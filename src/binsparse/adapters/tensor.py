"""`Tensor`: a lossless in-memory form of a stored tensor."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Number
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from binsparse.adapters import Library, arrays, deliver, request_for
from binsparse.adapters.request import Request
from binsparse.blocks.types import DType, exactly, unmasked, value_type
from binsparse.containers.headers import plain_attrs
from binsparse.errors import BinsparseError, ConversionError, FormatError, OptionError, log_warning
from binsparse.lazy.base import Lazy
from binsparse.model.descriptor import describe
from binsparse.model.layouts import (
    NAMED,
    FormatLike,
    parse_transpose,
    resolve,
)
from binsparse.model.levels import Level, stack_levels, unstack_levels
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.ops.labels import (
    AxisTable,
    Labels,
    names_of,
    per_axis,
    read_all,
    require_fit,
    with_given,
)
from binsparse.ops.loading import size_problems
from binsparse.ops.reshaping import logical_entries, reformat, with_index_type, with_value_type
from binsparse.ops.structure import declared_structure, require_triangle
from binsparse.runtime.memory import Array

Delivered = TypeVar("Delivered")


class TensorBase(ABC):
    """Base of in-memory and lazy tensors, for the metadata that they share."""

    @property
    @abstractmethod
    def _header(self) -> Header: ...

    @abstractmethod
    def _source(self) -> RawTensor | Lazy:
        """Return the data for a save to read."""

    @abstractmethod
    def _all_labels(self) -> Labels: ...

    def _readable_labels(self) -> Labels:
        """Return the labels, omitting corrupt ones so that the tensor can still be saved."""
        try:
            return read_all(self._all_labels(), tolerates_damage=True)
        except FormatError as error:
            log_warning(f"{error}, so the labels are left out")
            return ()

    @property
    def labels(self) -> tuple[Array | None, ...]:
        """For each axis, a NumPy array of its names, or None."""
        return names_of(self._all_labels(), self.ndim)

    @property
    def annotations(self) -> tuple[AxisTable, ...]:
        """For each axis, its metadata columns other than the names, such as cell type."""
        return tuple(map(AxisTable, per_axis(self._all_labels(), self.ndim), self.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        """The logical shape, whatever the order of storage."""
        return self._header.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._header.ndim

    @property
    def dtype(self) -> DType:
        """The NumPy type of the values."""
        return self._header.dtype

    @property
    def nnz(self) -> int:
        """The number of entries, explicit zeros included, as SciPy would have after a load.

        Both triangles count, even if only one is stored. In a dense tensor, every element counts.
        """
        return self._count()

    @abstractmethod
    def _count(self) -> int: ...

    @property
    def format(self) -> str:
        """One of the specification's names, or "custom"."""
        return self._header.layout.name

    @property
    def structure(self) -> str | None:
        """The structure, such as "symmetric_lower", if only one triangle is stored; else None."""
        return self._header.structure

    @property
    def fill_value(self) -> Any:
        """The value of every position that is not stored."""
        return self._header.fill_or_zero[()]

    @property
    def descriptor(self) -> dict[str, Any]:
        """The JSON object that a save writes under the key `binsparse`."""
        return describe(self._header)

    def __eq__(self, other: object) -> bool:
        """Compare by identity, but reject `X != 0` and the like, which look elementwise."""
        if isinstance(other, Number | list) or (
            hasattr(other, "dtype") and not isinstance(other, TensorBase)
        ):
            raise TypeError(
                f"a {type(self).__name__} is not compared entry by entry; compare a SciPy or "
                "NumPy array, such as X[...] of a lazy tensor, or T.to('scipy')"
            )
        return self is other

    __hash__ = object.__hash__

    def _headline(self) -> str:
        header = self._header
        facts = [f"shape={header.shape}", f"dtype={header.dtype}", f"format={self.format}"]
        if header.layout.order != tuple(range(header.ndim)):
            facts.append(f"transpose={list(header.layout.order)}")
        facts += [f"structure={header.structure}"] if header.structure else []
        facts += [] if header.fill is None else [f"fill_value={header.fill}"]
        return f"{type(self).__name__}({', '.join(facts)}, stored={header.count})"


class Tensor(TensorBase):
    """A stack of levels with its transpose, structure, fill value and attributes.

    The levels are checked, and sorted if need be. Their arrays are shared, not copied.

    Args:
        level: The outermost level. The shape follows from the levels' sizes.
        transpose: Stored axis `k` is logical axis `transpose[k]`.
        structure: Says that the levels hold one triangle, such as "symmetric_lower".
        fill_value: The value of unstored positions, if not zero.
        attrs: JSON data to keep beside the descriptor.
        labels: For each axis, its names or None.
        annotations: For each axis a mapping of columns, a DataFrame or None, as for `save`.

    Examples:
        >>> from binsparse import Dense, Element, SparseList, Tensor
        >>> Tensor(Dense(SparseList(Element([1.5, 2.5]), 3, [2, 0], pointers=[0, 1, 2]), 2))
        Tensor(shape=(2, 3), dtype=float64, format=CSR, stored=2)
        Dense [2]
        └─ SparseList [3] pointers=[0 1 2] indices=[2 0]
           └─ Element float64 [1.5 2.5]
    """

    _labels: Labels = ()
    #: Why the labels in its file could not be read.
    _label_fault: BinsparseError | None = None

    def __init__(
        self,
        level: Level,
        *,
        transpose: Sequence[int] | None = None,
        structure: str | None = None,
        fill_value: Any = None,
        attrs: Mapping[str, Any] | None = None,
        labels: Sequence[ArrayLike | None] | None = None,
        annotations: Sequence[Any] | None = None,
    ) -> None:
        layout, shape, indices, element = unstack_levels(level)
        if transpose is not None:
            try:
                order = parse_transpose(np.asarray(transpose).tolist(), layout.ndim)
            except FormatError as error:
                raise OptionError(str(error)) from None
            layout = replace(layout, transpose=order)
        raw = RawTensor(layout.named(), layout.to_logical(shape), indices, element)
        dtype, raw = value_type(raw.dtype), replace(raw, attrs=plain_attrs(attrs or {}))
        if structure is not None:
            raw = replace(
                raw, structure=declared_structure(structure, raw.shape, dtype, raw.layout)
            )
        if fill_value is not None:
            raw = replace(raw, fill=exactly(np.asarray(unmasked(fill_value)).reshape(()), dtype))
        if problem := next(size_problems(raw), None):
            raise ConversionError(f"the levels do not fit together: {problem}")
        self._raw = arrays.checked(raw)
        self._labels = labels_of(None, raw.shape, labels, annotations)

    def __reduce__(self) -> tuple[Any, ...]:
        raw = self._raw
        options: dict[str, Any] = {"transpose": raw.layout.transpose, "structure": raw.structure}
        rebuild = partial(Tensor, self.level, fill_value=raw.fill, attrs=raw.attrs, **options)
        return rebuild, (), (raw.layout.name, self._labels, self._label_fault)

    def __setstate__(self, state: tuple[str, Labels, BinsparseError | None]) -> None:
        """Restore what the constructor cannot: a format alias such as "COO", and all the labels."""
        name, self._labels, self._label_fault = state
        self._raw = replace(self._raw, layout=replace(self._raw.layout, name=name))

    @property
    def _header(self) -> Header:
        return self._raw.header

    def _source(self) -> RawTensor:
        return self._raw

    def _all_labels(self) -> Labels:
        if self._label_fault:
            raise copy.copy(self._label_fault)
        return self._labels

    def _count(self) -> int:
        raw = self._raw
        if not raw.structure:
            return raw.count
        return 2 * raw.count - int(np.count_nonzero(np.equal(*raw.coordinates())))

    @classmethod
    def _of(cls, raw: RawTensor) -> Tensor:
        tensor = cls.__new__(cls)
        tensor._raw = replace(raw, attrs=dict(raw.attrs))
        return tensor

    @classmethod
    def from_array(
        cls,
        obj: Any,
        *,
        dtype: DTypeLike | None = None,
        structure: str | None = None,
        labels: Sequence[ArrayLike | None] | None = None,
        annotations: Sequence[Any] | None = None,
    ) -> Tensor:
        """Build a tensor from an array of any supported library, leaving the array unchanged.

        Duplicates are summed and explicit zeros are kept. `dtype` casts the values, and `labels`
        and `annotations` are as for `save`. `structure`, such as "symmetric_upper", says that `obj`
        is one triangle of the matrix.
        """
        raw = arrays.whole(obj, dtype)
        if structure is not None and structure != "general":
            raw = (
                reformat(raw, NAMED["CSR"]) if raw.ndim == 2 and not raw.layout.ends_sparse else raw
            )
            structure = declared_structure(structure, raw.shape, raw.dtype, raw.layout)
            require_triangle(structure, raw.coordinates(), raw.element.values)
            raw = replace(raw, structure=structure)
        tensor = cls._of(raw)
        tensor._labels = labels_of(obj, tensor.shape, labels, annotations)
        return tensor

    @property
    def level(self) -> Level:
        """The outermost level."""
        raw = self._raw
        return stack_levels(raw.layout, raw.stored_shape, raw.arrays, raw.element)

    @property
    def attrs(self) -> dict[str, Any]:
        """Users' JSON data, which may be changed in place."""
        assert isinstance(self._raw.attrs, dict)
        return self._raw.attrs

    def to(self, library: Library, *, dtype: DTypeLike | None = None, device: Any = None) -> Any:
        """Convert to "scipy", "numpy", "cupy", "torch", "sparse" or "dask"; see `load`."""
        array = deliver(self._raw, request_for(library, device, dtype=dtype))
        return labelled(array, self._all_labels)

    def asformat(self, format: FormatLike) -> Tensor:
        """Convert to another format by way of the entries, without a dense intermediate.

        Stored zeros are kept, except that an all-dense tensor drops values equal to its fill.
        """
        tensor = Tensor._of(reformat(self._raw, resolve(format, self.ndim)))
        return labelled(tensor, self._all_labels)

    def entries(self) -> tuple[Array, Array]:
        """Return the logical entries, sorted lexicographically: `(ndim, n)` indices, `n` values."""
        listed = logical_entries(self._raw)
        coordinates = np.array(listed.coordinates(), np.int64).reshape(self.ndim, listed.count)
        return coordinates, listed.values()

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.level!r}"


def labels_of(
    array: object, shape: Sequence[int], labels: Any = None, annotations: Any = None
) -> Labels:
    """Return the array's own labels, merged with any that the user gives."""
    own = array._readable_labels() if isinstance(array, TensorBase) else ()
    if labels is None and annotations is None:
        return own
    require_fit(found := with_given(own, len(shape), labels, annotations), shape)
    return found


def labelled(array: Delivered, read_labels: Callable[[], Labels]) -> Delivered:
    """Attach labels if `array` is a `Tensor`. Defer any read error until they are accessed."""
    if isinstance(array, Tensor):
        try:
            array._labels = read_all(read_labels())
        except BinsparseError as error:
            array._label_fault = copy.copy(error)  # Copying drops the traceback's frames.
    return array


def accepts(array: object) -> bool:
    return isinstance(array, TensorBase)


def to_raw(array: TensorBase, dtype: DType | None) -> RawTensor | Lazy:
    return array._source()


def from_raw(raw: RawTensor, request: Request) -> Tensor:
    raw = request.read(raw, whole=request.structure == "general")
    raw = with_value_type(raw, raw.dtype)
    if request.index_dtype is not None:
        raw = with_index_type(raw, request.index_dtype)
    return Tensor._of(raw)
