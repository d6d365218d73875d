"""SciPy's sparse arrays and matrices."""

from __future__ import annotations

from typing import Any

from binsparse.adapters.numpy import storable
from binsparse.adapters.request import Request
from binsparse.blocks.types import INT64, DType
from binsparse.model.layouts import NAMED, coordinate_layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.reshaping import dense_array


def _sparse() -> Any:
    import scipy.sparse  # Slow to import, and a dense tensor does not need it.

    return scipy.sparse


def accepts(array: object) -> bool:
    return bool(_sparse().issparse(array))


def to_raw(array: Any, dtype: DType | None) -> RawTensor:
    # The cached `has_canonical_format` may be stale, so the reader looks for itself.
    if array.format not in ("csr", "csc", "coo"):
        array = array.tocsr() if array.ndim == 2 else array.tocoo()
    values = storable(array.data, dtype)
    if array.format == "coo":
        layout, indices = coordinate_layout(array.ndim), list(array.coords)
    else:
        count = max(int(array.indptr[-1]), 0)  # SciPy allows spare room after the last entry.
        layout, indices = NAMED[array.format.upper()], [array.indptr, array.indices[:count]]
        values = values[:count]
        if array.ndim == 1:
            layout, indices = NAMED["CVEC"], indices[1:]
    return RawTensor.of(layout, array.shape, indices, values, sums_duplicates=True)


def from_raw(raw: RawTensor, request: Request) -> Any:
    request.require_zero_fill(raw, "SciPy")
    if request.layout(raw).all_dense:
        return dense_array(request.read(raw))
    default = INT64 if raw.ndim > 2 else raw.common_index_type()
    index_dtype = request.signed_index_type(raw, default, "SciPy")
    raw = request.read(raw, index_dtype)
    by_row = raw.layout.order == tuple(range(raw.ndim))
    if raw.layout.is_compressed:
        pointers, indices = raw.indices
        kind = _sparse().csr_array if by_row else _sparse().csc_array
        array = kind((raw.values(), indices, pointers), shape=raw.shape)
    else:
        # The constructor would check every index's range a second time.
        array = _sparse().coo_array(raw.shape, dtype=raw.dtype)
        array.coords = tuple(axis.astype(index_dtype, copy=False) for axis in raw.coordinates())
        array.data, array.has_canonical_format = raw.values(), False
    if request.check and (by_row or raw.layout.is_compressed):
        array.has_canonical_format = True
    return array
