"""Joining checked tensors in memory along an axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from binsparse.blocks.types import same_bits, signed_type
from binsparse.errors import ConversionError
from binsparse.model.header import Header
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.building import build
from binsparse.ops.reshaping import dense_array, from_dense_array, reformat
from binsparse.runtime.memory import reserve


def stack(like: RawTensor | Header, parts: Sequence[RawTensor], axis: int) -> RawTensor:
    """One or more parts without a structure, with the layout and header of `like`."""
    layout, shape = like.layout, list(parts[0].shape)
    if len(parts) == 1:
        return RawTensor.like(like, reformat(parts[0], layout).level, layout)
    reserve(2 * sum(part.nbytes for part in parts), "the joined tensor")
    if layout.all_dense:
        joined = from_dense_array(np.concatenate([dense_array(part) for part in parts], axis))
        return stack(like, [joined], axis)
    starts = np.cumsum([0, *(part.shape[axis] for part in parts)]).tolist()
    shape[axis] = starts.pop()
    is_in_order = layout.is_compressed and layout.order[0] == axis
    parts = [
        reformat(part, layout) if is_in_order or part.layout.all_dense else part for part in parts
    ]
    values = np.concatenate([part.values() for part in parts])
    dtype = signed_type(max(values.size, *shape))
    if is_in_order:
        pointers, before = np.zeros(shape[axis] + 1, dtype), 0
        for part, start in zip(parts, starts, strict=True):
            own = pointers[start + 1 : start + 1 + part.shape[axis]]
            own[:] = part.indices[0][1:]
            own += before
            before += part.count
        indices = np.concatenate([part.indices[1] for part in parts], dtype=dtype, casting="unsafe")
        return stack(like, [RawTensor.of(layout, shape, [pointers, indices], values)], axis)
    listed = [part.coordinates() for part in parts]
    for coordinates, start in zip(listed, starts, strict=True):
        coordinates[axis] = coordinates[axis].astype(dtype) + start
    columns = [np.concatenate(column, dtype=dtype) for column in zip(*listed, strict=True)]
    return build(like, layout, shape, columns, Element(values))


def require_alike(block: RawTensor, header: Header) -> None:
    """Refuse a block of another value type or fill value."""
    if block.dtype != header.dtype:
        raise ConversionError(f"a block holds {block.dtype}, not {header.dtype}")
    fills = block.fill_or_zero, header.fill_or_zero
    if not block.layout.all_dense and not (fills[0] == fills[1] or same_bits(*fills)):
        raise ConversionError(f"a block has the fill value {fills[0]}, not {fills[1]}")
