"""Users' arrays as lazy tensors, whichever library they belong to."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from binsparse import adapters
from binsparse.blocks.types import NATIVE_TYPES, unmasked, value_type
from binsparse.errors import ConversionError, FormatError
from binsparse.lazy.base import Lazy
from binsparse.lazy.stored import Stored
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import read
from binsparse.ops.reshaping import with_value_type


class _Array(Stored):
    """A user's array. Invalid data raises `ConversionError`, since no file is at fault."""

    def load(self, shared: bool = False) -> RawTensor:
        return checked(self.raw) if shared and self.in_memory else super().load()


def _adapted(array: object, dtype: DTypeLike | None) -> RawTensor | Lazy | None:
    if (adapter := adapters.for_array(array)) is None:
        return None
    try:
        return adapter.to_raw(array, None if dtype is None else value_type(dtype))
    except FormatError as error:
        raise _invalid(error) from None


def lazy_of(array: object, dtype: DTypeLike | None = None) -> Lazy | None:
    """Wrap an array as a lazy tensor without validating it. Return None for a non-array."""
    found = _adapted(array, dtype)
    return _Array.of(found) if isinstance(found, RawTensor) else found


def unsupported(value: object) -> ConversionError:
    kind = type(value)
    return ConversionError(
        f"cannot save a {kind.__module__.partition('.')[0]}.{kind.__qualname__}; nothing is pickled"
    )


def _invalid(error: FormatError) -> ConversionError:
    return ConversionError(f"the array is not valid: {error}")


def checked(raw: RawTensor) -> RawTensor:
    """Validate and sort a user's in-memory arrays."""
    try:
        return read(raw)
    except FormatError as error:
        raise _invalid(error) from None


def whole(array: object, dtype: DTypeLike | None = None) -> RawTensor:
    """Load any array, or nested lists of numbers, as a validated in-memory tensor."""
    source = _adapted(array, dtype)
    if source is None and isinstance(array, list | tuple | int | float | complex):
        try:
            rows = [*map(unmasked, array)] if isinstance(array, list | tuple) else array
            array = np.asarray(rows)
        except ConversionError:
            raise
        except ValueError as error:
            raise ConversionError(f"these lists are not a dense array: {error}") from None
        source = _adapted(array, dtype)
    if source is None:
        raise unsupported(array)
    if isinstance(source, RawTensor):
        raw = checked(source) if source.in_memory else read(source)
    else:
        raw = source.load(shared=True)
    if dtype is None and raw.fill is None and raw.dtype in NATIVE_TYPES:
        return raw
    return with_value_type(raw, raw.dtype if dtype is None else dtype)
