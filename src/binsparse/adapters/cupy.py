"""CuPy arrays and `cupyx.scipy.sparse`."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from binsparse.adapters.gpu.channels import Channels, DeviceSource, Gpu
from binsparse.adapters.gpu.upload import OnDevice, device_memory, upload, upload_stored
from binsparse.adapters.request import Request
from binsparse.blocks.types import DType, is_storable, value_type
from binsparse.errors import (
    ConversionError,
    DeviceError,
    LimitError,
    MissingPackageError,
    OptionError,
    require,
)
from binsparse.lazy.scanning import Scanner
from binsparse.model.layouts import NAMED, Layout, coordinate_layout, dense_layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime.call import current
from binsparse.runtime.memory import Array

PACKAGES = "'cupy-cuda12x[ctk]>=14.2' (for CUDA 13, 'cupy-cuda13x[ctk]>=14.2')"


def _module(name: str) -> Any:
    return require(name, "to='cupy'", PACKAGES)


class CupyGpu(Gpu):
    def __init__(self, device: Any = None) -> None:
        self.cupy, self.cupyx = _module("cupy"), _module("cupyx")
        try:
            count = self.cupy.cuda.runtime.getDeviceCount()
        except self.cupy.cuda.runtime.CUDARuntimeError as error:
            raise DeviceError(
                f"CuPy is installed, but there is no CUDA device or driver ({error}); "
                "install NVIDIA's driver, or load with to='scipy'"
            ) from None
        number = self._number(getattr(device, "id", device))
        super().__init__(number, count, self.cupy.cuda.memory.OutOfMemoryError)

    def _number(self, device: Any) -> int:
        text = "" if device is None else str(device).removeprefix("cuda").removeprefix(":")
        if text and not text.isdecimal():
            raise OptionError(f"device must be a number, 'cuda:N' or a Device, not {device!r}")
        return int(text) if text else int(self.cupy.cuda.runtime.getDevice())

    def _visit_device(self) -> Any:
        return self.cupy.cuda.Device(self.number)

    def _set_device(self) -> None:
        self.cupy.cuda.runtime.setDevice(self.number)

    def _new_stream(self) -> Any:
        return self.cupy.cuda.Stream(non_blocking=True)

    def pinned(self, size: int) -> Array:
        buffer: Array = self.cupyx.empty_pinned(size, np.uint8)
        return buffer

    @contextmanager
    def _using(self, stream: Any) -> Iterator[None]:
        """Switch streams. In CuPy 14.2, leaving `with stream` forgets a stream set by `use()`."""
        previous = self.cupy.cuda.get_current_stream()
        try:
            (stream or previous).use()
            yield
        finally:
            previous.use()

    def empty(self, size: int, dtype: DType, stream: Any = None) -> Any:
        with self._using(stream):
            return self.cupy.empty(size, dtype)

    def record(self) -> Any:
        return self.cupy.cuda.get_current_stream().record()

    def follow(self, stream: Any) -> None:
        self.cupy.cuda.get_current_stream().wait_event(stream.record())

    def enqueue(self, host: Array, stream: Any) -> Any:
        with self._using(stream):
            return self.cupy.asarray(host)

    def upload(self, host: Array, target: Any, stream: Any) -> None:
        target.data.copy_from_host_async(host.ctypes.data, host.nbytes, stream)

    def assign(self, source: Any, target: Any, stream: Any = None) -> None:
        drops_imaginary = source.dtype.kind == "c" and target.dtype.kind in "iuf"
        with self._using(stream):
            self.cupy.copyto(target, source.real if drops_imaginary else source, casting="unsafe")

    def download(self, source: Any, host: Array, stream: Any) -> None:
        source.data.copy_to_host_async(host.ctypes.data, host.nbytes, stream)


def accepts(array: object) -> bool:
    sparse = sys.modules.get("cupyx.scipy.sparse")
    return isinstance(array, _module("cupy").ndarray) or bool(sparse and sparse.issparse(array))


def to_raw(array: Any, dtype: DType | None) -> RawTensor:
    is_dense = isinstance(array, _module("cupy").ndarray)
    gpu = CupyGpu((array if is_dense else array.data).device)
    try:
        with gpu.current():
            return (_dense_tensor if is_dense else _summed_tensor)(gpu, array, dtype)
    except gpu.out_of_memory as error:
        raise LimitError(
            f"the GPU is out of memory for a sorted or contiguous copy ({error}); "
            "save the array's .get() instead"
        ) from None


def _dense_tensor(gpu: CupyGpu, array: Any, dtype: DType | None) -> RawTensor:
    by_column = array.ndim == 2 and array.flags.f_contiguous and not array.flags.c_contiguous
    layout = NAMED["DMATC"] if by_column else dense_layout(array.ndim)
    return _over(gpu, layout, array.shape, [], array.ravel("F" if by_column else "C"), dtype)


def _summed_tensor(gpu: CupyGpu, array: Any, dtype: DType | None) -> RawTensor:
    if array.format not in ("csr", "csc", "coo"):
        array = array.tocsr()
    raw = _sparse_tensor(gpu, array, dtype)
    if array.format != "coo" or Scanner(raw).seekable:
        return raw
    array = array.copy()  # Summing duplicates works in place.
    array.has_canonical_format = False
    array.sum_duplicates()
    return _sparse_tensor(gpu, array, dtype)


def _sparse_tensor(gpu: CupyGpu, array: Any, dtype: DType | None) -> RawTensor:
    layout = coordinate_layout(len(array.shape))
    if array.format == "coo":
        indices = [array.row, array.col]
    else:
        indices = [array.indptr, array.indices]
        layout = NAMED[array.format.upper()] if layout.ndim == 2 else layout
    return _over(gpu, layout, array.shape, indices[-layout.ndim :], array.data, dtype)


def _over(
    gpu: CupyGpu, layout: Layout, shape: Any, indices: list[Any], values: Any, dtype: DType | None
) -> RawTensor:
    if not is_storable(values.dtype):
        value_type(values.dtype if dtype is None else dtype)
        values = values.astype(np.float32)  # Exact for float16, CuPy's only unstorable type.
    arrays = [gpu.cupy.ascontiguousarray(array) for array in (*indices, values)]
    channels = Channels(gpu)
    *sources, last = (
        DeviceSource(array, name, array.dtype, channels)
        for array, name in zip(arrays, [*layout.index_arrays, "values"], strict=True)
    )
    return RawTensor.of(layout, shape, sources, last, sums_duplicates=True)


def from_raw(raw: RawTensor, request: Request) -> Any:
    layout, dtype = request.layout(raw), request.value_type(raw)
    _module("cupy")
    if not layout.all_dense:
        request.require_zero_fill(raw, "CuPy")
        if raw.ndim > 2:
            raise ConversionError(
                f"CuPy has no sparse array of {raw.ndim} axes; to='torch' with device='cuda' has"
            )
        if dtype.kind in "iu":
            exact = "float32" if dtype.itemsize <= 2 else "float64"
            raise ConversionError(
                f"CuPy's sparse arrays cannot hold {dtype} values; cast them with dtype={exact!r}"
            )
    gpu = CupyGpu(request.device)
    sparse = None if layout.all_dense else _module("cupyx.scipy.sparse")
    if sparse and not hasattr(sparse, "csr_array"):
        raise MissingPackageError(f"to='cupy' needs CuPy 14.2 or later: pip install {PACKAGES}")
    # Some of CuPy's solvers refuse 64-bit indices.
    index_dtype = request.signed_index_type(raw, raw.narrowest_signed_type(), "CuPy")
    with device_memory(gpu) as destination:
        parts = None
        if layout.ends_sparse and not current().is_remote:
            parts = upload_stored(gpu.cupy, raw, destination, index_dtype, dtype)
        if parts is None:
            destination.release()
            parts = upload(raw, request, destination, index_dtype)
        return _assemble(sparse, parts, raw, layout)


@lru_cache(64)
def _template(kind: Any, shape: tuple[int, ...]) -> Any:
    """Return an array to copy: the constructor synchronises the stream, which stalls training."""
    template = kind(shape)
    template.data = template.indices = template.indptr = None
    return template


def _assemble(sparse: Any, parts: OnDevice, raw: RawTensor, wanted: Layout) -> Any:
    layout, shape = parts.layout, raw.shape
    if layout.all_dense:
        stored = parts.values.reshape(layout.to_stored(shape))
        return stored.transpose(layout.to_logical(range(len(shape))))
    # Column-major results are made row-major and transposed, which is free. CuPy sorts COO only
    # by row, and in 14.2 its conversion from COO to CSC leaves bool values unsorted.
    shape, in_order = wanted.to_stored(shape), layout.order == wanted.order
    if layout.is_compressed:
        array = copy.copy(_template(sparse.csr_array if in_order else sparse.csc_array, shape))
        array.data, (array.indptr, array.indices) = parts.values, parts.indices
    else:
        coordinates = wanted.to_stored(layout.to_logical(parts.indices))
        array = sparse.coo_array((parts.values, coordinates), shape=shape)
    # On COO the flag means row-major order.
    array.has_canonical_format = parts.canonical and (in_order or layout.is_compressed)
    if wanted.is_compressed:
        array = array.tocsr()
    else:
        array = array.tocoo()
        array.has_canonical_format = parts.canonical and in_order
        array.sum_duplicates()
    return array.T if wanted.order == (1, 0) else array
