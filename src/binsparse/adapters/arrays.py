"""Users' arrays as raw tensors, whichever library they belong to."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from binsparse import adapters
from binsparse.adapters.request import Blocks, Unsaved
from binsparse.blocks.types import unmasked, value_type
from binsparse.errors import ConversionError, FormatError
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import read
from binsparse.ops.reshaping import with_value_type
from binsparse.ops.stacking import stack
from binsparse.ops.views import View


def raw_of(array: object, dtype: DTypeLike | None = None) -> Unsaved | None:
    """Unchecked, and None if this is no array."""
    if (adapter := adapters.for_array(array)) is None:
        return None
    try:
        return adapter.to_raw(array, None if dtype is None else value_type(dtype))
    except FormatError as error:
        raise _unsound(error) from None


def unsupported(value: object) -> ConversionError:
    kind = type(value)
    return ConversionError(
        f"cannot save a {kind.__module__.partition('.')[0]}.{kind.__qualname__}; nothing is pickled"
    )


def _unsound(error: FormatError) -> ConversionError:
    return ConversionError(f"the array is not sound: {error}")


def checked(source: Unsaved) -> RawTensor:
    """In host memory, sorted, and in a type that the format has or can cast from."""
    if isinstance(source, Blocks):
        axis = source.sample.layout.order[0]
        return stack(source.sample, [checked(block) for block in source.make(axis)], axis)
    if isinstance(source, View):
        return source.whole()
    if not source.in_memory:
        return read(source)
    try:
        return read(source)
    except FormatError as error:
        raise _unsound(error) from None


def whole(array: object, dtype: DTypeLike | None = None) -> RawTensor:
    """Any array, or nested lists of numbers."""
    source = raw_of(array, dtype)
    if source is None and isinstance(array, list | tuple | int | float | complex):
        try:
            rows = [*map(unmasked, array)] if isinstance(array, list | tuple) else array
            array = np.asarray(rows)
        except ConversionError:
            raise
        except ValueError as error:
            raise ConversionError(f"these lists are not a dense array: {error}") from None
        source = raw_of(array, dtype)
    if source is None:
        raise unsupported(array)
    raw = checked(source)
    return with_value_type(raw, raw.dtype if dtype is None else dtype)
