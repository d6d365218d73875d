"""A tensor that stays in its file until part of it is asked for."""

from __future__ import annotations

import operator
import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import pairwise
from types import MappingProxyType
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from binsparse.adapters import deliver, request_for
from binsparse.adapters.request import Request
from binsparse.adapters.tensor import Described
from binsparse.api.choices import Library
from binsparse.api.tensor import Tensor
from binsparse.blocks.reader import HOST, Lane, Reader
from binsparse.blocks.types import Array, DType, cast
from binsparse.errors import ConversionError, OptionError
from binsparse.files.finding import Address
from binsparse.files.loading import read_tensor
from binsparse.files.stored import StoredTensor
from binsparse.model.formats import FormatLike
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops import arithmetic
from binsparse.ops.indexing import index, parse_key
from binsparse.ops.loading import read, read_levels
from binsparse.ops.reshaping import dense_array, from_dense_array
from binsparse.storage.places import LocalPlace


class _Into:
    """Makes the block reader fill the caller's buffer."""

    def __init__(self, buffer: Array) -> None:
        self.buffer = buffer

    def allocate(self, size: int, dtype: DType) -> Array:
        return self.buffer

    def lane(self, target: Any, stored: DType, block: int) -> AbstractContextManager[Lane]:
        return HOST.lane(target, stored, block)


class LazyTensor(Described):
    """A tensor in a file that `binsparse.open` opened. Index it as you would a NumPy array.

    It can be pickled, and then opens the file again by itself.
    """

    def __init__(
        self, node: StoredTensor | Address, request: Request, owner: object = None
    ) -> None:
        self._open_node = node if isinstance(node, StoredTensor) else None
        self._address = node if isinstance(node, Address) else Address.of(node)
        self._request = request
        # Keeps the file open for as long as this is in use, if nobody closes it.
        self._owner = owner

    def __reduce__(self) -> tuple[Any, ...]:
        if self._address is None:
            raise ConversionError(
                "only a tensor that was opened for reading by path or URL can be pickled"
            )
        return LazyTensor, (self._address, self._request)

    @property
    def _node(self) -> StoredTensor:
        node, address = self._open_node, self._address
        if node and address and node.file.process != os.getpid():
            # A descriptor survives a fork, but a connection or a library's thread does not.
            if node.file.is_closed or not isinstance(address.place, LocalPlace):
                node, address = None, replace(address, place=address.place.reconnected())
        if node is None:
            assert address
            with address.options.call():
                node = self._open_node = address.open()
                _ = node.raw
            weakref.finalize(self, node.file.close)
        return node

    @property
    def _raw(self) -> RawTensor:  # type: ignore[override]
        return self._node.raw

    @contextmanager
    def _reading(self) -> Iterator[StoredTensor]:
        node = self._node
        file = node.file
        file.check_open()
        with file.options.call(), node.at():
            if node.is_stale:
                raise OptionError("this tensor has been replaced or deleted")
            try:
                yield node
            finally:
                file.check_unchanged()

    def _as_raw(self) -> RawTensor:
        with self._reading() as node:
            # In a file that is being written, the assignment may remove this very tensor.
            return node.raw if self._address else read(node.raw)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """Users' JSON data."""
        return MappingProxyType(self._raw.attrs)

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
        """NumPy's way into `array @ self`. Any other operation reads the tensor as dense."""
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
        """The product with a dense vector or matrix, a block at a time."""
        return self._product(other, axis=1)

    def __rmatmul__(self, other: Any) -> Any:
        return self._product(other, axis=0)

    def _product(self, other: Any, axis: int) -> Any:
        if hasattr(other, "nnz"):
            return NotImplemented  # A sparse array has its own way.
        other = np.asarray(other)
        if self.ndim != 2 or other.ndim not in (1, 2) or other.dtype.kind not in "biufc":
            return np.asarray(self) @ other if axis else other @ np.asarray(self)
        operand = other[:, np.newaxis] if other.ndim == 1 else other if axis else other.T
        if len(operand) != self.shape[axis]:
            shapes = (self.shape, other.shape) if axis else (other.shape, self.shape)
            raise OptionError(f"the shapes {shapes[0]} and {shapes[1]} do not fit in a product")
        with self._reading() as node:
            result = arithmetic.product(node.scanner, operand, axis)
        return result[:, 0] if other.ndim == 1 else result if axis else result.T

    def sum(
        self,
        axis: int | tuple[int, ...] | None = None,
        dtype: DTypeLike | None = None,
        out: Any = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Any:
        """NumPy's `sum`, a block at a time. With `where=` or `initial=`, it reads all as dense."""
        if options or not self.ndim:
            return np.asarray(self).sum(axis, dtype, out, keepdims=keepdims, **options)
        with self._reading() as node:
            sums = arithmetic.total(node.scanner, axis, dtype)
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
            key: Integers, slices, index lists and masks.
            to: By default, what `open` was given.
            format: Convert to this format.
            dtype: Cast the values.
            device: The GPU, for `to="cupy"` and `to="torch"`.
            out: For a dense tensor, a NumPy array of the result's shape and type to fill.
        """
        if out is not None and (to not in (None, "numpy", "scipy") or device is not None):
            raise OptionError("out= is a NumPy array, so it goes with no other to= or device=")
        if to is None and device is None:
            device = self._request.device
        request = request_for(
            self._request.to if to is None else to,
            device,
            format=format,
            dtype=dtype,
            check=self._request.check,
        )
        with self._reading() as node:
            if out is not None:
                return _read_into(node, key, out, request)
            if key is ...:
                # A text file's arrays are in memory already, and must not be handed out twice.
                return (
                    read_tensor(node, request)
                    if not node.raw.in_memory
                    else deliver(_copied(node.raw), request)
                )
            parsed = parse_key(key, node.raw.shape)
            part = _part(node, key)
            arrays = sum(np.ndim(pick) > 0 for pick in parsed.picks if not isinstance(pick, range))
            # SciPy gives a number for one position, and a dense vector for a list of positions.
            pointwise = arrays == node.raw.ndim > 1 and part.ndim == 1 and format is None
            if request.to in ("scipy", "numpy") and (pointwise or not part.ndim):
                return dense_array(request.read(part))[()]
            return deliver(part, replace(request, is_checked=True))

    def blocks(
        self, size: int | None = None, *, to: Library | None = None, device: Any = None
    ) -> Iterator[Any]:
        """Iterate along the leading stored axis: blocks of rows, or of columns for CSC.

        Args:
            size: The rows in a block. By default, blocks have about a million entries.
            to: As for `read`.
            device: As for `read`.
        """
        if not self.ndim or (size is not None and operator.index(size) < 1):
            raise OptionError("blocks need a tensor with an axis, and a size of 1 or more")
        with self._reading() as node:
            axis, extent = node.raw.layout.order[0], node.scanner.extent
            cuts = node.scanner.row_cuts() if size is None else None
        spans = (
            pairwise(cuts) if cuts else ((n, n + (size or 1)) for n in range(0, extent, size or 1))
        )
        before = (slice(None),) * axis
        return (self.read((*before, slice(a, b)), to=to, device=device) for a, b in spans if a < b)

    def __repr__(self) -> str:
        return self._headline()


def _copied(raw: RawTensor) -> RawTensor:
    values = raw.element._with(raw.element.values.copy())
    return raw.with_arrays([array.copy() for array in raw.indices], values)


def _part(node: StoredTensor, key: Any) -> RawTensor:
    raw = node.raw
    parsed = parse_key(key, raw.shape)
    if not raw.ndim:
        return _copied(from_dense_array(dense_array(read(raw)).reshape(parsed.shape)))
    part = index(node.scanner, parsed)
    return _copied(part) if raw.in_memory else part


def _read_into(node: StoredTensor, key: Any, out: Array, request: Request) -> Array:
    raw = node.raw
    if not raw.layout.all_dense:
        raise ConversionError(f"out= is for a dense tensor, and this one is {raw.layout.name}")
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        raise ConversionError("out= needs a writeable NumPy array")
    shape, dtype = parse_key(key, raw.shape).shape, request.value_type(raw)
    if request.format is not None:
        raise OptionError("out= has a layout of its own, so it goes with no format=")
    if (out.shape, out.dtype) != (shape, dtype):
        raise ConversionError(
            f"out has shape {out.shape} and type {out.dtype}, but needs {shape} and {dtype}"
        )
    stored = out.transpose(raw.layout.order) if key is ... else out
    if key is ... and stored.flags.c_contiguous and not raw.element.iso:
        read_levels(raw, Reader(_Into(np.asarray(stored).reshape(-1)), value_dtype=dtype))
    else:
        out[...] = cast(dense_array(read(raw) if key is ... else _part(node, key)), dtype)
    return out
