"""NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from binsparse.adapters.request import Request
from binsparse.blocks.types import DType, cast, is_storable
from binsparse.errors import ConversionError
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.reshaping import dense_array, from_dense_array
from binsparse.runtime.limits import check_rank
from binsparse.runtime.memory import Array


def storable(values: Array, dtype: DType | None) -> Array:
    """Return storable values, casting to `dtype` only if Binsparse lacks their own type."""
    return cast(values, None if is_storable(values.dtype) else dtype)


def accepts(array: object) -> bool:
    return isinstance(array, np.ndarray | np.generic)


def to_raw(array: Any, dtype: DType | None) -> RawTensor:
    if type(array) is not np.ndarray and hasattr(array, "mask") and np.any(array.mask):
        raise ConversionError("a masked array would lose its mask; save array.filled(...) instead")
    check_rank(array.ndim)
    return from_dense_array(storable(np.asarray(array), dtype))


def from_raw(raw: RawTensor, request: Request) -> Array:
    return dense_array(request.read(raw))
