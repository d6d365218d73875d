"""torch tensors: dense, COO with dense trailing axes, CSR and CSC, and block layouts on save."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from binsparse.adapters.gpu.channels import Channels, DeviceSource, Gpu
from binsparse.adapters.gpu.upload import OnDevice, device_memory, upload
from binsparse.adapters.request import Request
from binsparse.blocks.types import INT64, TYPES, DType, no_such_type
from binsparse.errors import TABLE_IDS_HINT, ConversionError, DeviceError, OptionError, require
from binsparse.model.layouts import (
    DENSE,
    NAMED,
    SPARSE,
    Layout,
    LevelKind,
    coordinate_layout,
    dense_layout,
)
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import read
from binsparse.ops.reshaping import from_dense_array, reformat, with_index_type
from binsparse.runtime.memory import Array

TYPE_NAMES = {f"torch.{dtype.name}" for dtype in TYPES.values()}


class TorchGpu(Gpu):
    """Calls CUDA through torch alone, so that `device="cuda"` needs no CuPy."""

    def __init__(self, torch: Any, device: Any) -> None:
        if not torch.cuda.is_available():
            cause = (
                "no CUDA device or driver" if torch.version.cuda else "it is a build without CUDA"
            )
            raise DeviceError(f"torch cannot use {device}: {cause}; load without device=")
        number = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(number, torch.cuda.device_count(), torch.cuda.OutOfMemoryError)
        self.torch, self.device = torch, torch.device("cuda", number)

    def _visit_device(self) -> Any:
        return self.torch.cuda.device(self.number)

    def _set_device(self) -> None:
        self.torch.cuda.set_device(self.number)

    def _new_stream(self) -> Any:
        return self.torch.cuda.Stream()

    def pinned(self, size: int) -> Array:
        tensor = self.torch.empty(size, dtype=self.torch.uint8, device="cpu", pin_memory=True)
        buffer: Array = tensor.numpy()
        return buffer

    def empty(self, size: int, dtype: DType, stream: Any = None) -> Any:
        # Inference mode is thread-local, and other threads could not write to its tensors.
        with self.torch.cuda.stream(stream), self.torch.inference_mode(False):
            return self.torch.empty(size, dtype=getattr(self.torch, dtype.name), device=self.device)

    def record(self) -> Any:
        return self.torch.cuda.current_stream().record_event()

    def follow(self, stream: Any) -> None:
        self.torch.cuda.current_stream().wait_event(stream.record_event())

    def enqueue(self, host: Array, stream: Any) -> Any:
        target = self.empty(host.size, host.dtype, stream)
        staged = self.torch.empty(host.size, dtype=target.dtype, device="cpu", pin_memory=True)
        staged.numpy()[:] = host
        with self.torch.cuda.stream(stream):
            return target.copy_(staged, non_blocking=True)

    def download(self, source: Any, host: Array, stream: Any) -> None:
        with self.torch.cuda.stream(stream):
            self.torch.from_numpy(host).copy_(source, non_blocking=True)

    def upload(self, host: Array, target: Any, stream: Any) -> None:
        with self.torch.cuda.stream(stream):
            raw = self.torch.from_numpy(host.view(np.uint8))
            target.view(self.torch.uint8).copy_(raw, non_blocking=True)

    def assign(self, source: Any, target: Any, stream: Any = None) -> None:
        drops_imaginary = source.is_complex() and not target.is_complex()
        if drops_imaginary and target.dtype != self.torch.bool:
            source = source.real
        with self.torch.cuda.stream(stream):
            target.copy_(source)


def _torch() -> Any:
    return require("torch", "a torch tensor or file")


def accepts(array: object) -> bool:
    return isinstance(array, _torch().Tensor)


def _host(tensor: Any) -> Array:
    if str(tensor.dtype) not in TYPE_NAMES:  # Half precision or less, so widening is exact.
        tensor = tensor.cfloat() if tensor.is_complex() else tensor.float()
    array: Array = tensor.numpy(force=True)
    return array


def _on_device(tensor: Any, kind: str) -> RawTensor | None:
    """Wrap a CUDA tensor for download in blocks. Return None if it needs converting first."""
    if str(tensor.dtype) not in TYPE_NAMES or not tensor.ndim:
        return None
    if kind == "strided" and tensor.is_contiguous():
        layout, parts = dense_layout(tensor.ndim), [tensor.reshape(-1)]
    elif kind == "sparse_coo" and tensor.is_coalesced() and not tensor.dense_dim():
        layout, parts = coordinate_layout(tensor.ndim), [*tensor.indices(), tensor.values()]
    elif kind == "sparse_csr" and tensor.ndim == 2:
        layout, parts = NAMED["CSR"], [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    elif kind == "sparse_csc" and tensor.ndim == 2:
        layout, parts = NAMED["CSC"], [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    else:
        return None
    with (gpu := TorchGpu(_torch(), _torch().device("cuda", tensor.get_device()))).current():
        parts = [part.resolve_conj().resolve_neg().contiguous() for part in parts]
        channels = Channels(gpu)
    *indices, values = (
        DeviceSource(part, name, np.dtype(str(part.dtype).removeprefix("torch.")), channels)
        for part, name in zip(parts, [*layout.index_arrays, "values"], strict=True)
    )
    return RawTensor.of(layout, tensor.shape, indices, values, sums_duplicates=True)


def to_raw(array: Any, dtype: DType | None) -> RawTensor:
    if array.is_nested or array.is_quantized or array.is_meta or array.is_mkldnn:
        raise ConversionError("nested, quantized, MKL-DNN and meta tensors are not supported")
    if str(array.dtype) not in TYPE_NAMES and dtype is None:
        raise no_such_type(str(array.dtype), "complex64" if array.is_complex() else "float32")
    array, kind = array.detach(), str(array.layout).removeprefix("torch.")
    if array.is_cuda and (on_device := _on_device(array, kind)):
        return on_device
    if kind == "strided" or (kind == "sparse_coo" and not array.sparse_dim()):
        return from_dense_array(_host(array.to_dense()))
    shape, trailing = tuple(array.shape), (DENSE,) * array.dense_dim()
    if kind == "sparse_coo":
        layout = Layout((LevelKind(True, array.sparse_dim()), *trailing)).named()
        indices, values = list(_host(array._indices())), _host(array._values())
        return RawTensor.of(layout, shape, indices, values.ravel(), sums_duplicates=True)
    by_row = kind in ("sparse_csr", "sparse_bsr")
    pointers = _host(array.crow_indices() if by_row else array.ccol_indices())
    minor = _host(array.col_indices() if by_row else array.row_indices())
    values = _host(array.values())
    if kind in ("sparse_csr", "sparse_csc") and pointers.ndim == 1:
        order = None if by_row else (1, 0, *range(2, len(shape)))
        layout = Layout((DENSE, SPARSE, *trailing), order).named()
        return RawTensor.of(layout, shape, [pointers, minor], values.ravel(), sums_duplicates=True)
    entries = _batched_blocks(shape, by_row, len(trailing), pointers, minor, values)
    return (
        reformat(read(entries), NAMED["CSR" if by_row else "CSC"]) if len(shape) == 2 else entries
    )


def _batched_blocks(
    shape: tuple[int, ...], by_row: bool, dense: int, pointers: Array, minor: Array, values: Array
) -> RawTensor:
    """Expand batched or block layouts to COO. `values` is (*batch, count, *block, *dense)."""
    batch = pointers.ndim - 1
    if values.ndim == batch + 1 + dense:
        values = np.expand_dims(values, (batch + 1, batch + 2))
    lengths = np.diff(pointers)
    if lengths.min(initial=0) < 0 or (lengths.sum(-1) != minor.shape[-1]).any():
        raise ConversionError(
            "the tensor's compressed indices must be non-decreasing and end at nnz"
        )
    majors = np.tile(np.arange(lengths.shape[-1]), math.prod(lengths.shape[:-1]))
    major = np.repeat(majors, lengths.ravel()).reshape(minor.shape)
    grid = np.indices(values.shape, sparse=True)
    inside = (..., *[np.newaxis] * (2 + dense))
    rows, columns = (major, minor) if by_row else (minor, major)
    coordinates = [
        *grid[:batch],
        rows[inside].astype(INT64) * values.shape[batch + 1] + grid[batch + 1],
        columns[inside].astype(INT64) * values.shape[batch + 2] + grid[batch + 2],
        *grid[batch + 3 :],
    ]
    flat = [np.broadcast_to(axis, values.shape).ravel() for axis in coordinates]
    return RawTensor.of(
        coordinate_layout(len(shape)), shape, flat, values.ravel(), sums_duplicates=True
    )


def _torch_layout(layout: Layout) -> Layout:
    """Return the nearest layout that torch supports."""
    if layout.all_dense or layout.is_compressed:
        return layout
    tail = itertools.takewhile(lambda level: not level.sparse, reversed(layout.levels))
    dense = sum(level.rank for level in tail)
    sparse = layout.ndim - dense
    if sorted(layout.order[sparse:]) != list(range(sparse, layout.ndim)):
        return coordinate_layout(layout.ndim)
    return Layout((LevelKind(True, sparse), *(DENSE,) * dense))


def from_raw(raw: RawTensor, request: Request) -> Any:
    torch = _torch()
    request.require_zero_fill(raw, "torch")
    try:
        device = torch.device("cpu" if request.device is None else request.device)
    except (RuntimeError, TypeError) as error:
        raise OptionError(f"device {request.device!r}: {error}") from None
    if math.prod(filter(None, raw.shape)) >= 2**63:
        raise ConversionError(
            f"torch cannot hold the shape {raw.shape}, which has 2^63 positions or more; "
            f"to='tensor' or to='scipy' can; {TABLE_IDS_HINT}"
        )
    layout = _torch_layout(request.layout(raw))
    index_dtype = request.signed_index_type(raw, raw.common_index_type(), "torch")
    if device.type == "cuda" and not layout.is_compressed:
        index_dtype = INT64
    if not layout.all_dense and not layout.is_compressed and not request.check:
        request = replace(request, check="structure")  # Cheaper than torch's own coalescing.
    if device.type != "cuda":
        raw = with_index_type(reformat(request.read(raw, index_dtype), layout), index_dtype)
        arrays = [np.require(array, requirements="W") for array in (*raw.indices, raw.values())]
        *indices, values = map(torch.from_numpy, arrays)
        parts = OnDevice(layout, indices, values, bool(request.check))
        return _assemble(torch, parts, raw.shape, layout).to(device)
    dtype = request.value_type(raw)
    # torch cannot reorder unsigned values over 8 bits, and dense trailing axes must arrive sorted.
    reorders = layout.ends_sparse and not (dtype.kind == "u" and dtype.itemsize > 1)
    with device_memory(TorchGpu(torch, device)) as destination:
        parts = upload(raw, request, destination, index_dtype, None if reorders else layout)
        return _assemble(torch, parts, raw.shape, layout)


def _assemble(torch: Any, parts: OnDevice, shape: tuple[int, ...], wanted: Layout) -> Any:
    layout = parts.layout
    if layout.all_dense:
        stored = parts.values.reshape(layout.to_stored(shape))
        return stored.permute(layout.to_logical(range(len(shape))))
    if wanted.stores_like(NAMED["CSC"]) and not layout.is_compressed:
        # torch's own conversion coalesces, which on a GPU turns -0.0 into 0.0.
        flipped = replace(parts, layout=replace(layout, transpose=layout.order[::-1]))
        by_row = _assemble(torch, flipped, shape[::-1], NAMED["CSR"])
        arrays = [by_row.crow_indices(), by_row.col_indices()]
        return _compressed(torch, wanted, arrays, by_row.values(), shape)
    if layout.is_compressed:
        tensor = _compressed(torch, layout, parts.indices, parts.values, shape)
    else:
        tensor = _coordinates(torch, parts, shape, wanted)
    if not wanted.is_compressed:
        if tensor.is_sparse or (tensor := tensor.to_sparse_coo()).is_coalesced():
            return tensor
        return _coalesced(torch, tensor._indices(), tensor._values(), shape, is_sorted=False)
    if layout.stores_like(wanted):
        return tensor
    if wanted.order == (0, 1):
        tensor = tensor.to_sparse_csr()
        indices = tensor.crow_indices(), tensor.col_indices()
    else:
        tensor = tensor.to_sparse_csc()
        indices = tensor.ccol_indices(), tensor.row_indices()
    # torch's conversions choose an index type of their own.
    narrowed = [index.to(parts.indices[0].dtype) for index in indices]
    return _compressed(torch, wanted, narrowed, tensor.values(), shape)


def _compressed(
    torch: Any, layout: Layout, indices: list[Any], values: Any, shape: tuple[int, ...]
) -> Any:
    make = torch.sparse_csr_tensor if layout.order == (0, 1) else torch.sparse_csc_tensor
    return make(*indices, values, size=shape, device=values.device, check_invariants=False)


def _coordinates(torch: Any, parts: OnDevice, shape: tuple[int, ...], wanted: Layout) -> Any:
    sparse = len(shape) if wanted.is_compressed else wanted.levels[0].rank
    trailing = shape[sparse:]
    indices = list(parts.indices)
    if len(indices) == len(shape):  # Even the dense trailing axes have coordinates.
        step = max(math.prod(trailing), 1)
        indices = [axis[::step] for axis in parts.layout.to_logical(indices)[:sparse]]
    values = parts.values.reshape(len(indices[0]), *trailing)
    canonical = parts.canonical and parts.layout.order == tuple(range(len(shape)))
    if values.device.type == "cpu":  # NumPy asks for huge pages, which fill three times as fast.
        stacked = torch.from_numpy(np.stack([axis.numpy() for axis in indices], dtype=INT64))
    else:
        stacked = torch.stack(indices).long()
    return _coalesced(torch, stacked, values, shape, canonical)


def _coalesced(
    torch: Any, indices: Any, values: Any, shape: tuple[int, ...], is_sorted: bool
) -> Any:
    """Build COO from unique entries, avoiding `coalesce`, which turns -0.0 into 0.0 on a GPU."""
    if not is_sorted:
        keys = indices[0]
        for axis, extent in zip(indices[1:], shape[1:], strict=False):
            keys = keys * extent + axis
        order = keys.argsort()
        indices, values = indices[:, order], values[order]
    return torch.sparse_coo_tensor(
        indices, values, shape, device=values.device, check_invariants=False, is_coalesced=True
    )
