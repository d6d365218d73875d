"""The `sparse` package of PyData: COO, GCXS and DOK, with any fill value."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from binsparse.adapters import numpy as numpy_adapter
from binsparse.adapters.request import Request
from binsparse.blocks.types import INT64, DType
from binsparse.errors import require
from binsparse.model.layouts import NAMED, coordinate_layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.reshaping import dense_array, reformat


def _sparse() -> Any:
    return require("sparse", "to='sparse'")


def accepts(array: object) -> bool:
    return isinstance(array, getattr(_sparse(), "SparseArray", ()))


def to_raw(array: Any, dtype: DType | None) -> RawTensor:
    if array.ndim == 0:
        scalar = numpy_adapter.to_raw(array.todense(), dtype)
        return replace(scalar, fill=np.asarray(array.fill_value, scalar.dtype))
    if isinstance(array, _sparse().GCXS) and array.ndim == 2:
        layout = NAMED["CSR" if tuple(array.compressed_axes) == (0,) else "CSC"]
        indices = [array.indptr, array.indices]
    else:
        array = array.asformat("coo")
        layout, indices = coordinate_layout(array.ndim), list(array.coords)
    if not array.nnz:  # An empty array may have float index arrays.
        indices = [np.asarray(index, INT64) for index in indices]
    values = numpy_adapter.storable(array.data, dtype)
    fill = numpy_adapter.storable(np.asarray(array.fill_value, array.dtype), dtype)
    stated = fill if any(fill.tobytes()) else None
    return RawTensor.of(layout, array.shape, indices, values, fill=stated, sums_duplicates=True)


def from_raw(raw: RawTensor, request: Request) -> Any:
    sparse = _sparse()
    index_dtype = request.signed_index_type(raw, raw.common_index_type(), "pydata/sparse")
    raw = request.read(raw, index_dtype)
    fill = raw.fill_or_zero[()]
    if raw.ndim == 0:
        return sparse.COO.from_numpy(dense_array(raw), fill_value=fill)
    if raw.layout.is_compressed:
        parts = raw.values(), *raw.indices[::-1]
        return sparse.GCXS(parts, raw.shape, raw.layout.order[:1], fill_value=fill)
    raw = reformat(raw, coordinate_layout(raw.ndim))
    coordinates = np.stack(raw.coordinates(), dtype=index_dtype)
    checked = bool(request.check)
    return sparse.COO(
        coordinates,
        raw.values(),
        raw.shape,
        has_duplicates=not checked,
        sorted=checked,
        fill_value=fill,
    )
