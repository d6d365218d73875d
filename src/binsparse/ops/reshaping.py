"""Converting validated tensors to another layout or type, and concatenating them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from binsparse.blocks.types import DType, cast, index_type, same_bits, signed_type, value_type
from binsparse.errors import ConversionError
from binsparse.kernels import counting_sort
from binsparse.model.layouts import (
    NAMED,
    Layout,
    coordinate_layout,
    dense_layout,
    structure_problem,
    symmetry_of,
)
from binsparse.model.levels import Element, with_values
from binsparse.model.raw_tensor import Entries, Header, RawTensor
from binsparse.ops.building import build
from binsparse.ops.loading import read
from binsparse.ops.structure import expand, fold
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array, aligned_empty, reserve
from binsparse.runtime.threads import parallel_map, thread_count

TensorOrHeader = TypeVar("TensorOrHeader", RawTensor, Header)


def reformat(raw: RawTensor, layout: Layout) -> RawTensor:
    """Convert to a layout, keeping all stored entries. All-dense to sparse drops fill values."""
    if raw.layout is layout:
        return raw
    if raw.layout.stores_like(layout):
        return raw if raw.layout == layout else replace(raw, layout=layout)
    if raw.structure and not layout.ends_sparse:
        return expand(raw, layout)
    if raw.layout.all_dense:
        return _from_dense(raw, layout)
    if raw.layout.order != layout.order and _flips_quickly(raw):
        return reformat(_flip(raw), layout)
    return build(raw, layout, raw.shape, raw.coordinates(), raw.element)


def _flips_quickly(raw: RawTensor) -> bool:
    return raw.layout.ends_sparse and all(
        counting_sort.pays_off(shape, raw.count) for shape in (raw.shape, raw.shape[::-1])
    )


def _flip(raw: RawTensor) -> RawTensor:
    own, other = ("CSR", "CSC") if raw.layout.order == (0, 1) else ("CSC", "CSR")
    # Validate again: the kernels check no bounds, and users can modify a tensor's arrays.
    raw = read(raw if raw.layout.is_coordinate else reformat(raw, NAMED[own]))
    iso = raw.element.iso
    first, second = with_index_type(raw, raw.common_index_type()).indices
    carried = None if iso else raw.element.values
    kernel = counting_sort.coo_to_csc if raw.layout.is_coordinate else counting_sort.csr_to_csc
    *flipped, carried = kernel(raw.stored_shape, first, second, carried)
    return RawTensor.like(
        raw, NAMED[other], raw.shape, flipped, raw.element if iso else Element(carried)
    )


def _from_dense(raw: RawTensor, layout: Layout) -> RawTensor:
    stored = dense_array(raw).transpose(layout.order)
    if layout.all_dense:
        values = raw.element if raw.element.iso else Element(stored.reshape(-1))
        return RawTensor.like(raw, layout, raw.shape, [], values)
    kept = ~same_bits(stored, raw.fill_or_zero)
    dtype = raw.narrowest_signed_type()
    coordinates = layout.to_logical([axis.astype(dtype) for axis in kept.nonzero()])
    return build(raw, layout, raw.shape, coordinates, Element(stored[kept]))


def dense_array(raw: RawTensor) -> Array:
    """Return the tensor as a dense array in logical axis order; a view, if it is stored dense."""
    # NumPy refuses even an empty array whose other extents overflow.
    nominal = math.prod(filter(None, raw.shape)) * raw.dtype.itemsize
    if nominal >= 2**63 or not raw.layout.all_dense:
        size = nominal if nominal >= 2**63 or all(raw.shape) else 0
        reserve(size, f"a dense array of shape {list(raw.shape)}", is_by_shape=True)
    if raw.layout.all_dense:
        logical_axes = raw.layout.to_logical(range(raw.ndim))
        return raw.values().reshape(raw.stored_shape).transpose(logical_axes)
    raw = expand(raw)
    array = np.full(raw.shape, raw.fill_or_zero)
    array[tuple(raw.coordinates())] = raw.element.values
    return array


def from_dense_array(array: Array) -> RawTensor:
    """Wrap an array as a dense tensor. A column-major matrix keeps its order, to avoid a copy."""
    by_column = array.ndim == 2 and array.flags.f_contiguous and not array.flags.c_contiguous
    layout = NAMED["DMATC"] if by_column else dense_layout(array.ndim)
    return RawTensor.of(layout, array.shape, [], array.ravel("F" if by_column else "C"))


def logical_entries(raw: RawTensor) -> RawTensor:
    """Return every stored entry, and any implied triangle, as COO in logical axis order."""
    layout = coordinate_layout(raw.ndim)
    if raw.structure:
        return expand(raw, layout)
    if raw.layout.all_dense:
        return build(raw, layout, raw.shape, raw.coordinates(), raw.element)
    return reformat(raw, layout)


def transposed(tensor: TensorOrHeader) -> TensorOrHeader:
    """Reverse the axes. No array changes, so the tensor may still be in a file."""
    order = tuple(tensor.ndim - 1 - axis for axis in tensor.layout.order)
    changes: dict[str, Any] = {"layout": replace(tensor.layout, transpose=order).named()}
    if structure := tensor.structure:
        half = "upper" if structure.endswith("lower") else "lower"
        changes["structure"] = f"{symmetry_of(structure)}_{half}"
    return replace(tensor, shape=tensor.shape[::-1], **changes)


def copied(raw: RawTensor) -> RawTensor:
    values = with_values(raw.element, raw.element.values.copy())
    return raw.with_arrays([array.copy() for array in raw.indices], values)


def without_fill(entries: Entries, fill: Array) -> Entries:
    """Drop the entries that equal the fill value, as when a dense tensor becomes sparse."""
    return entries.take(~same_bits(entries.values.astype(fill.dtype, copy=False), fill))


def with_value_type(raw: RawTensor, dtype: DTypeLike) -> RawTensor:
    dtype = value_type(dtype)
    structure = raw.structure
    if dtype != raw.dtype and structure and symmetry_of(structure) != "symmetric":
        # The implied values must fit the new type too.
        whole = with_value_type(expand(raw), dtype)
        lost = structure_problem(structure, raw.shape, dtype, raw.layout)
        return whole if lost else fold(whole, structure)
    if dtype != raw.dtype:
        reserve(raw.element.values.size * dtype.itemsize, f"the values as {dtype}")
        raw = raw.with_values(cast(raw.element.values, dtype))
    return raw if raw.fill is None else replace(raw, fill=cast(raw.fill, dtype))


def with_index_type(raw: RawTensor, request: DTypeLike) -> RawTensor:
    dtypes = [index_type(request, most, name) for name, most in raw.largest_items().items()]
    if dtypes == [array.dtype for array in raw.indices]:
        return raw
    return raw.with_arrays(
        [array.astype(dtype, copy=False) for array, dtype in zip(raw.indices, dtypes, strict=True)]
    )


def require_iso(values: Array, first: Array) -> None:
    if not (agree := same_bits(values, first)).all():
        raise ConversionError(
            f"iso needs one value throughout, but there are {first[0]} and {values[agree.argmin()]}"
        )


def with_iso(raw: RawTensor, iso: bool) -> RawTensor:
    if iso == raw.element.iso:
        return raw
    values = raw.values()
    if not iso:
        return raw.with_arrays(element=Element(values))
    first = values[:1] if values.size else np.ones(1, values.dtype)
    require_iso(values, first)
    return raw.with_arrays(element=Element(first.copy(), count=values.size))


def _end_to_end(arrays: Sequence[Array], dtype: DType) -> Array:
    out = aligned_empty(sum(map(len, arrays)), dtype)
    step = -(-len(arrays) // (thread_count() if out.nbytes > SIZES.threaded_bytes else 1))
    groups = [arrays[first : first + step] for first in range(0, len(arrays), step)]
    bounds = pairwise(accumulate((sum(map(len, group)) for group in groups), initial=0))
    jobs = [(group, out[slice(*own)]) for group, own in zip(groups, bounds, strict=True)]
    parallel_map(lambda job: np.concatenate(job[0], out=job[1], casting="unsafe"), jobs)
    return out


def stack(like: RawTensor | Header, parts: Sequence[RawTensor], axis: int) -> RawTensor:
    """Concatenate one or more tensors without a structure, in the layout and header of `like`."""
    layout, shape = like.layout, list(parts[0].shape)
    if len(parts) == 1:
        part = reformat(parts[0], layout)
        return RawTensor.like(like, layout, shape, part.indices, part.element)
    reserve(2 * sum(part.nbytes for part in parts), "the joined tensor")
    if layout.all_dense:
        joined = from_dense_array(np.concatenate([dense_array(part) for part in parts], axis))
        return stack(like, [joined], axis)
    heights = [part.shape[axis] for part in parts]
    *starts, shape[axis] = accumulate(heights, initial=0)
    is_in_order = layout.is_compressed and layout.order[0] == axis
    parts = [
        reformat(part, layout) if is_in_order or part.layout.all_dense else part for part in parts
    ]
    each = [part.values() for part in parts]
    values = _end_to_end(each, np.result_type(*{own.dtype for own in each}))
    dtype = signed_type(max(values.size, *shape))
    if is_in_order:
        ends = [np.zeros(1, dtype), *(part.indices[0][1:] for part in parts)]
        pointers, before = (
            _end_to_end(ends, dtype),
            np.cumsum([0, *map(len, each[:-1])], dtype=dtype),
        )
        pointers[1:] += before.repeat(heights)
        indices = _end_to_end([part.indices[1] for part in parts], dtype)
        return RawTensor.like(like, layout, shape, [pointers, indices], Element(values))
    listed = [part.coordinates() for part in parts]
    for coordinates, start in zip(listed, starts, strict=True):
        coordinates[axis] = coordinates[axis].astype(dtype) + start
    columns = [np.concatenate(column, dtype=dtype) for column in zip(*listed, strict=True)]
    return build(like, layout, shape, columns, Element(values))


def require_alike(block: RawTensor, header: Header) -> None:
    """Raise if a block's dtype or fill value differs from the header's."""
    if block.dtype != header.dtype:
        raise ConversionError(f"a block holds {block.dtype}, not {header.dtype}")
    if block.fill is header.fill:
        return
    fills = block.fill_or_zero, header.fill_or_zero
    if not block.layout.all_dense and not (fills[0] == fills[1] or same_bits(*fills)):
        raise ConversionError(f"a block has the fill value {fills[0]}, not {fills[1]}")
