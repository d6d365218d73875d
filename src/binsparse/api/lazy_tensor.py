"""A tensor that is read from its file on demand."""

from __future__ import annotations

import operator
from collections.abc import Generator, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from binsparse.adapters import Library, deliver, deliver_whole, request_for
from binsparse.adapters.request import Request
from binsparse.adapters.tensor import Tensor, TensorBase, labelled
from binsparse.blocks.reader import HOST, Lane, Reader
from binsparse.blocks.types import DType, cast, unmasked, value_type
from binsparse.errors import ConversionError, OptionError, brief, located
from binsparse.lazy import arithmetic
from binsparse.lazy.base import Cuts, Lazy
from binsparse.lazy.batches import Batches, Pass
from binsparse.lazy.views import Selection, Transposed
from binsparse.model.layouts import FormatLike
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.ops.columns import as_numpy, column_of
from binsparse.ops.indexing import index, squeeze
from binsparse.ops.keys import ParsedKey, Pick, parse_basic, parse_key
from binsparse.ops.labels import (
    NAMES,
    Labels,
    NameIndex,
    UnknownNameError,
    axis_word,
    by_index,
    cached,
    index_of,
)
from binsparse.ops.loading import read_levels
from binsparse.ops.reshaping import dense_array
from binsparse.runtime.caching import cached_property
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array


class _Into:
    """Makes the block reader fill the caller's buffer."""

    block_bytes = 0

    def __init__(self, buffer: Array) -> None:
        self.buffer = buffer

    def allocate(self, size: int, dtype: DType) -> Array:
        return self.buffer

    def lane(self, target: Any, stored: DType, block: int) -> AbstractContextManager[Lane]:
        return HOST.lane(target, stored, block)


class LazyTensor(TensorBase):
    """A tensor that is read on demand, as returned by `open`, `open_table` and `concat`.

    Index it like a NumPy array, or by names. If it was opened for reading by path or URL, it can
    be pickled, and the copy reopens its files.
    """

    def __init__(self, lazy: Lazy, request: Request) -> None:
        self._lazy, self._request = lazy, request
        self._name_indices: dict[int, NameIndex] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyTensor, (self._lazy, self._request)

    @property
    def _header(self) -> Header:
        return self._lazy.header

    def _source(self) -> RawTensor | Lazy:
        # Load now if the file is being written, since the assignment may delete this tensor.
        return self._lazy if self._lazy.can_reopen else self._lazy.load()

    @cached_property
    def _labels(self) -> Labels:
        return list(map(cached, self._lazy.labels()))

    def _all_labels(self) -> Labels:
        return self._labels

    def _count(self) -> int:
        return self._entries

    @cached_property
    def _entries(self) -> int:
        if (count := self._header.nnz) is not None:
            return count
        return sum(entries.element.count for entries in self._lazy.entries())

    def _find_names(self, axis: int, names: Array) -> Array:
        word = axis_word(axis, self.ndim)
        with located(self._lazy.name):
            if axis not in self._name_indices:
                if (own := self._lazy.labels([axis])[axis].get(NAMES)) is None:
                    raise UnknownNameError(f"it has no {word} names, so index it by position")
                self._name_indices[axis] = NameIndex(own)
            return self._name_indices[axis].positions(names, word)

    @property
    def T(self) -> LazyTensor:  # noqa: N802
        """The lazy transpose: the axes and their labels are reversed, and nothing is read."""
        return LazyTensor(Transposed(self._lazy), self._request)

    def select(self, *picks: Any) -> LazyTensor:
        """Return a lazy selection with its labels and annotations, without reading any values.

        Args:
            picks: One per axis, from the first: None (the whole axis), a slice, positions, a mask
                or names. Axes are indexed independently, as with `numpy.ix_`. Order and duplicates
                are kept.

        Examples:
            >>> import binsparse as bsp, numpy
            >>> bsp.save("a.bsp.h5", numpy.eye(3), labels=(None, ["x", "y", "z"]))
            >>> bsp.concat(["a.bsp.h5"]).select([True, False, True], ["z", "x"])[...]
            array([[0., 1.],
                   [1., 0.]])
        """
        if len(picks) > self.ndim:
            raise IndexError(f"there are {len(picks)} picks for a tensor of {self.ndim} axes")
        parsed: list[Pick] = [range(size) for size in self.shape]
        for axis, pick in enumerate(picks):
            if getattr(pick, "dtype", None) is not None and pick.dtype.kind == "b":
                names = None if index_of(pick) is None else self._labels[axis].get(NAMES)
                pick = as_numpy(column_of(by_index(pick, names)))
            if isinstance(pick, np.ma.MaskedArray) and pick.dtype == bool:
                pick = pick.filled(False)  # A comparison with a missing value is false.
            if pick is not None and not isinstance(pick, slice) and np.ndim(pick) != 1:
                raise IndexError(
                    f"the pick for axis {axis} must be None, a slice, or a list of positions, "
                    f"Booleans or names, not {brief(pick)}"
                )
            key = (*[slice(None)] * axis, slice(None) if pick is None else unmasked(pick))
            parsed[axis] = parse_key(key, self.shape, self._find_names).picks[axis]
        return LazyTensor(Selection(self._lazy, parsed), self._request)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The user attributes (JSON data), as a read-only mapping."""
        return MappingProxyType(self._header.attrs)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor without axes has no length")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        return self.read(key)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a tensor in a file cannot become an array without a copy")
        return np.asarray(self.read(to="numpy"), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """Handle `array @ self` in blocks. Any other ufunc reads the whole tensor as dense."""
        if ufunc is np.matmul and method == "__call__" and not options:
            left, right = inputs
            return self @ right if left is self else self.__rmatmul__(left)
        if any(isinstance(out, LazyTensor) for out in options.get("out", ())):
            return NotImplemented
        dense = [np.asarray(item) if isinstance(item, LazyTensor) else item for item in inputs]
        if isinstance(options.get("where"), LazyTensor):
            options["where"] = np.asarray(options["where"])
        return getattr(ufunc, method)(*dense, **options)

    def __matmul__(self, other: Any) -> Any:
        """Multiply by a dense vector or matrix, or by a SciPy matrix, one block at a time."""
        return self._product(other, axis=1)

    def __rmatmul__(self, other: Any) -> Any:
        return self._product(other, axis=0)

    @property
    def _is_like_scipy(self) -> bool:
        return self.ndim == 2 and not self._header.layout.all_dense and self.fill_value == 0

    def _product(self, other: Any, axis: int) -> Any:
        if not isinstance(other, TensorBase) and hasattr(other, "nnz"):
            if axis and self._is_like_scipy and type(other).__module__.startswith("scipy."):
                if other.ndim == 2 and other.shape[0] == self.shape[1]:
                    return arithmetic.sparse_product(self._lazy, other)
            return NotImplemented  # Defer to the other sparse array's operator.
        other = np.asarray(unmasked(other))
        if self.ndim != 2 or other.ndim not in (1, 2) or other.dtype.kind not in "biufc":
            return np.asarray(self) @ other if axis else other @ np.asarray(self)
        operand = other[:, np.newaxis] if other.ndim == 1 else other if axis else other.T
        if len(operand) != self.shape[axis]:
            shapes = (self.shape, other.shape) if axis else (other.shape, self.shape)
            raise OptionError(f"the shapes {shapes[0]} and {shapes[1]} do not fit in a product")
        result = arithmetic.product(self._lazy, operand, axis)
        return result[:, 0] if other.ndim == 1 else result if axis else result.T

    def sum(
        self,
        axis: int | tuple[int, ...] | None = None,
        dtype: DTypeLike | None = None,
        out: Any = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Any:
        """Sum like `numpy.sum`, in blocks. `where=` or `initial=` loads the tensor as dense."""
        if options or not self.ndim:
            return np.asarray(self).sum(axis, dtype, out, keepdims=keepdims, **options)
        sums = arithmetic.total(self._lazy, axis, dtype)
        return sums.sum(axis, sums.dtype, out, keepdims=keepdims)

    @overload
    def read(
        self,
        key: Any = ...,
        *,
        to: Literal["tensor"],
        format: FormatLike | None = ...,
        dtype: DTypeLike | None = ...,
    ) -> Tensor: ...
    @overload
    def read(
        self,
        key: Any = ...,
        *,
        to: Library | None = ...,
        format: FormatLike | None = ...,
        dtype: DTypeLike | None = ...,
        device: Any = ...,
        out: Array | None = ...,
    ) -> Any: ...
    def read(
        self,
        key: Any = ...,
        *,
        to: Library | None = None,
        format: FormatLike | None = None,
        dtype: DTypeLike | None = None,
        device: Any = None,
        out: Array | None = None,
    ) -> Any:
        """Read `self[key]`, or the whole tensor, with the options of `load`.

        Args:
            key: Integers, names, slices, masks, and lists of integers or of names.
            to: The library of the result, as for `load`. By default, the one passed to `open`.
            format: Convert to this format.
            dtype: Cast the values to this type.
            device: The GPU, for `to="cupy"` and `to="torch"`.
            out: A NumPy array to read a dense tensor into. It needs the result's shape and dtype.
        """
        if out is not None and (to not in (None, "numpy", "scipy") or device is not None):
            raise OptionError("out= is a NumPy array, so it goes with no other to= or device=")
        request = self._request_for(to, device, format, dtype)
        lazy, shape, is_pointwise = self._lazy, self._lazy.header.shape, False
        basic = parse_basic(key, shape) if out is None else None
        parsed = None if basic or key is ... else parse_key(key, shape, self._find_names)
        with lazy.in_use():
            if out is not None:
                return _read_into(lazy, parsed, out, request)
            if basic:
                part = lazy.select(basic[0])
                part = squeeze(part, basic[1]) if basic[1] else part
            elif parsed:
                part = index(lazy.select, parsed)
                arrays = sum(np.ndim(p) > 0 for p in parsed.picks if not isinstance(p, range))
                is_pointwise = arrays == len(shape) > 1 and part.ndim == 1 and format is None
            else:
                whole = deliver_whole(lazy, replace(request, is_checked=False))
                return labelled(whole, self._all_labels)
            # Like SciPy, return a scalar for one position and a dense vector for a list of them.
            if request.to in ("scipy", "numpy") and (is_pointwise or not part.shape):
                return dense_array(request.read(part))[()]
            array = deliver(part, request)
        return labelled(array, lambda: (parsed or parse_key(key, shape)).labels(self._labels))

    def _request_for(
        self, to: str | None, device: Any, format: FormatLike | None, dtype: DTypeLike | None
    ) -> Request:
        """Return the request for a slice, which is validated on read. Defaults come from `open`."""
        if to is device is format is dtype is None:
            return self._default_request
        if to is None and device is None:
            device = self._request.device
        return request_for(
            self._request.to if to is None else to,
            device,
            format=format,
            dtype=None if dtype is None else value_type(dtype),
            check=self._request.check,
            is_checked=True,
        )

    @cached_property
    def _default_request(self) -> Request:
        return self._request_for(self._request.to, self._request.device, None, None)

    def blocks(
        self,
        size: int | None = None,
        *,
        to: Library | None = None,
        dtype: DTypeLike | None = None,
        device: Any = None,
    ) -> Iterator[Any]:
        """Iterate over blocks along the leading stored axis: rows, or columns for CSC.

        Args:
            size: The number of rows per block. By default, a block has about a million entries.
            to: As for `read`.
            dtype: As for `read`.
            device: As for `read`.
        """
        if not self.ndim or (size is not None and operator.index(size) < 1):
            raise OptionError("blocks need a tensor with an axis, and a size of 1 or more")
        axis = self._header.layout.order[0]
        if size is None:
            bounds = self._lazy.any_cuts(axis, SIZES.block_entries).bounds()
        else:
            bounds = Cuts.even(self.shape[axis], 0, 0).bounds(int(size))
        before = (slice(None),) * axis
        read = partial(self.read, to=to, dtype=dtype, device=device)
        return (read((*before, slice(a, b))) for a, b in bounds if a < b)

    def batches(
        self,
        size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        drop_last: bool = False,
        shard: tuple[int, int] = (0, 1),
        start: int = 0,
        to: Library | None = None,
        dtype: DTypeLike | None = None,
        device: Any = None,
    ) -> Batches:
        """Iterate once over the rows in batches, yielding `(row_numbers, rows)` pairs.

        The iterator's `len` is the total number of batches that it yields.

        Args:
            size: The number of rows per batch.
            shuffle: Shuffle the rows, by mixing contiguous ranges from all over the tensor.
            seed: Makes the shuffle reproducible. Use a different seed for each epoch.
            drop_last: Drop an incomplete last batch, and give all shards equally many batches.
            shard: `(index, count)`. Shards with the same seed split one epoch between them.
            start: Resume an epoch by skipping this many batches, without reading them.
            to: As for `read`.
            dtype: As for `read`.
            device: As for `read`.
        """
        request = self._request_for(to, device, None, dtype)
        if not self.ndim or operator.index(size) < 1:
            raise OptionError("batches need a tensor with an axis, and a size of 1 or more")
        if np.shape(shard) != (2,) or not 0 <= operator.index(shard[0]) < operator.index(shard[1]):
            raise OptionError(f"shard must be (index, count), with an index from 0, not {shard!r}")
        if seed is not None and operator.index(seed) < 0:
            raise OptionError(f"seed must be 0 or more, not {seed}")
        if operator.index(start) < 0:
            raise OptionError(f"start must be 0 or more, not {start}")
        if shuffle and seed is None:
            if start:
                raise OptionError("a shuffled pass can be resumed only with its seed")
            if shard[1] > 1:
                raise OptionError("shuffled shards need one seed, or else they would overlap")
            seed = int(np.random.default_rng().integers(2**63))
        index, count = map(int, shard)
        plan = Pass(self._lazy, int(size), seed if shuffle else None, drop_last, (index, count))
        left = max(plan.count - int(start), 0)
        return Batches(self._delivered(plan.batches(int(start)), request), left)

    def _delivered(
        self, parts: Generator[tuple[Array, RawTensor], None, None], request: Request
    ) -> Generator[tuple[Array, Any], None, None]:
        def labels_of(rows: Array) -> Labels:
            return parse_key(rows, self.shape).labels(self._labels)

        with closing(parts):
            for rows, part in parts:
                with located(self._lazy.name):
                    block = deliver(part, request)
                yield rows, labelled(block, partial(labels_of, rows))

    def __repr__(self) -> str:
        return self._headline()


def _read_into(source: Lazy, key: ParsedKey | None, out: Array, request: Request) -> Array:
    header = source.header
    if not header.layout.all_dense:
        raise ConversionError(f"out= is for a dense tensor, and this one is {header.layout.name}")
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        raise ConversionError("out= needs a writeable NumPy array")
    shape, dtype = (key or header).shape, request.value_type(header)
    if request.format is not None:
        raise OptionError("out= has a layout of its own, so it goes with no format=")
    if (out.shape, out.dtype) != (shape, dtype):
        raise ConversionError(
            f"out has shape {out.shape} and type {out.dtype}, but needs {shape} and {dtype}"
        )
    stored = out if key else out.transpose(header.layout.order)
    with source.in_file() as raw:
        if raw and not key and stored.flags.c_contiguous and not header.iso:
            read_levels(raw, Reader(_Into(np.asarray(stored).reshape(-1)), value_dtype=dtype))
        else:
            out[...] = cast(dense_array(index(source.select, key) if key else source.load()), dtype)
    return out
