"""SciPy's sparse arrays and matrices."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

from binsparse.adapters.numpy import storable
from binsparse.adapters.request import Request
from binsparse.blocks.types import INT64, DType
from binsparse.errors import FormatError
from binsparse.model.layouts import NAMED, coordinate_layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.reshaping import dense_array


@cache
def _sparse() -> Any:
    import scipy.sparse  # Slow to import, and a dense tensor does not need it.

    return scipy.sparse


def accepts(array: object) -> bool:
    return bool(_sparse().issparse(array))


def to_raw(array: Any, dtype: DType | None) -> RawTensor:
    # The cached `has_canonical_format` may be stale, so the reader checks the order itself.
    if (format := array.format) not in ("csr", "csc", "coo"):
        return to_raw(array.tocsr() if array.ndim == 2 else array.tocoo(), dtype)
    values, shape = storable(array.data, dtype), array.shape
    if format == "coo":
        return RawTensor.of(
            coordinate_layout(len(shape)), shape, array.coords, values, sums_duplicates=True
        )
    pointers, indices, layout = array.indptr, array.indices, NAMED[format.upper()]
    if (count := pointers.item(-1)) != indices.size or count != values.size:
        indices, values = indices[: max(count, 0)], values[: max(count, 0)]  # Drop unused capacity.
    layout, arrays = (
        (layout, [pointers, indices]) if len(shape) == 2 else (NAMED["CVEC"], [indices])
    )
    return RawTensor(layout, shape, arrays, Element(values), sums_duplicates=True)


@lru_cache(64)
def _template(format: str, shape: tuple[int, ...]) -> Any:
    template = getattr(_sparse(), f"{format}_array")(shape)
    template.data = None
    if format != "coo":
        template.indptr = None
    return template


def _unfilled(format: str, shape: tuple[int, ...]) -> Any:
    """Return an array to fill in, skipping the constructor, which is as slow as reading a row."""
    template = _template(format, shape)
    array = object.__new__(type(template))
    vars(array).update(vars(template))
    return array


def from_raw(raw: RawTensor, request: Request) -> Any:
    request.require_zero_fill(raw, "SciPy")
    if request.layout(raw).all_dense:
        return dense_array(request.read(raw))
    default = INT64 if raw.ndim > 2 else raw.common_index_type()
    index_dtype = request.signed_index_type(raw, default, "SciPy")
    raw = request.read(raw, index_dtype)
    layout = raw.layout
    if layout.is_compressed:
        array = _unfilled("csc" if layout.order[0] else "csr", raw.shape)
        array.indptr, array.indices = raw.indices
        if request.check:
            array.has_canonical_format = True
        elif array.indptr[0] or array.indptr[-1] > array.indices.size:  # SciPy checks this too.
            raise FormatError("array 'pointers_to_1' must run from 0 to the number of indices")
    else:
        array = _unfilled("coo", raw.shape)
        axes = layout.to_logical(raw.indices) if layout.is_coordinate else raw.coordinates()
        array.coords = tuple([axis.astype(index_dtype, copy=False) for axis in axes])
        array.has_canonical_format = bool(request.check) and layout.order == tuple(range(raw.ndim))
    array.data = raw.values()
    return array
