"""Storing a checked tensor differently: another layout, value type or index type."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from binsparse.blocks.types import Array, cast, index_type, same_bits, value_type
from binsparse.errors import ConversionError
from binsparse.kernels import counting_sort
from binsparse.model.formats import NAMED, Layout, coordinate_layout, dense_layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Stack
from binsparse.ops.building import build
from binsparse.ops.loading import read
from binsparse.ops.structure import expand, fold, objection, symmetry_of
from binsparse.runtime.call import reserve


def reformat(stack: Stack, layout: Layout) -> Stack:
    """Every stored entry is kept, except that an all-dense tensor sheds those equal to its fill."""
    if stack.layout.stores_like(layout):
        return stack if stack.layout == layout else replace(stack, layout=layout)
    if stack.structure and not layout.ends_sparse:
        return expand(stack, layout)
    if stack.layout.all_dense:
        return _from_dense(stack, layout)
    if stack.layout.order != layout.order and _flips_quickly(stack):
        return reformat(_flip(stack), layout)
    return build(stack, layout, stack.shape, stack.coordinates(), stack.element)


def _flips_quickly(stack: Stack) -> bool:
    return stack.layout.ends_sparse and all(
        counting_sort.worthwhile(shape, stack.count) for shape in (stack.shape, stack.shape[::-1])
    )


def _flip(stack: Stack) -> Stack:
    own, other = ("CSR", "CSC") if stack.layout.order == (0, 1) else ("CSC", "CSR")
    # The kernels write wherever an index says, and users can change a tensor's arrays.
    stack = read(stack if stack.layout.is_coordinate else reformat(stack, NAMED[own]))
    iso = stack.element.iso
    first, second = with_index_type(stack, stack.common_index_type()).indices
    carried = np.zeros(stack.count, np.int8) if iso else stack.element.values
    kernel = counting_sort.regroup if stack.layout.is_coordinate else counting_sort.flip
    *flipped, carried = kernel(stack.stored_shape, first, second, carried)
    level = Stack.of(NAMED[other], stack.shape, flipped, stack.element if iso else carried).level
    return replace(stack, level=level, layout=NAMED[other])


def _from_dense(stack: Stack, layout: Layout) -> Stack:
    stored = dense_array(stack).transpose(layout.order)
    if layout.all_dense:
        values = stack.element if stack.element.iso else Element(stored.reshape(-1))
        return replace(stack, level=Stack.of(layout, stack.shape, [], values).level, layout=layout)
    kept = ~same_bits(stored, stack.fill_or_zero)
    dtype = stack.narrowest_signed_type()
    coordinates = layout.to_logical([axis.astype(dtype) for axis in kept.nonzero()])
    return build(stack, layout, stack.shape, coordinates, Element(stored[kept]))


def dense_array(stack: Stack) -> Array:
    """The whole tensor in logical axis order; a view, if it is stored dense."""
    # NumPy refuses even an empty array whose other extents overflow.
    nominal = math.prod(filter(None, stack.shape)) * stack.dtype.itemsize
    if nominal >= 2**63 or not stack.layout.all_dense:
        size = nominal if nominal >= 2**63 or all(stack.shape) else 0
        reserve(size, f"a dense array of shape {list(stack.shape)}")
    if stack.layout.all_dense:
        logical_axes = stack.layout.to_logical(range(stack.ndim))
        return stack.values().reshape(stack.stored_shape).transpose(logical_axes)
    stack = expand(stack)
    array = np.full(stack.shape, stack.fill_or_zero)
    array[tuple(stack.coordinates())] = stack.element.values
    return array


def from_dense_array(array: Array) -> Stack:
    """Column-major matrices stay so, to spare a copy."""
    by_column = array.ndim == 2 and array.flags.f_contiguous and not array.flags.c_contiguous
    layout = NAMED["DMATC"] if by_column else dense_layout(array.ndim)
    return Stack.of(layout, array.shape, [], array.ravel("F" if by_column else "C"))


def logical_entries(stack: Stack) -> Stack:
    """Both triangles and every stored element, as COO in logical axis order."""
    layout = coordinate_layout(stack.ndim)
    if stack.structure:
        return expand(stack, layout)
    if stack.layout.all_dense:
        return build(stack, layout, stack.shape, stack.coordinates(), stack.element)
    return reformat(stack, layout)


def transposed(stack: Stack) -> Stack:
    """A matrix with its axes swapped. No array changes, so it may still be in a file."""
    if stack.ndim != 2:
        raise ConversionError(f"transpose needs a matrix, not {stack.ndim} axes")
    layout = replace(stack.layout, transpose=stack.layout.order[::-1]).named()
    structure = stack.structure
    if structure:
        structure = symmetry_of(structure) + ("_upper" if structure.endswith("lower") else "_lower")
    return replace(stack, layout=layout, structure=structure)


def with_value_type(stack: Stack, dtype: DTypeLike) -> Stack:
    dtype = value_type(dtype)
    structure = stack.structure
    if dtype != stack.dtype and structure and symmetry_of(structure) != "symmetric":
        # The implied values must fit the new type too.
        whole = with_value_type(expand(stack), dtype)
        lost = objection(structure, stack.shape, dtype, stack.layout)
        return whole if lost else fold(whole, structure)
    if dtype != stack.dtype:
        reserve(stack.element.values.size * dtype.itemsize, f"the values as {dtype}")
        stack = stack.with_arrays(element=stack.element._with(cast(stack.element.values, dtype)))
    return stack if stack.fill is None else replace(stack, fill=cast(stack.fill, dtype))


def with_index_type(stack: Stack, request: DTypeLike) -> Stack:
    dtypes = [index_type(request, most, name) for name, most in stack.largest_items().items()]
    if dtypes == [array.dtype for array in stack.indices]:
        return stack
    return stack.with_arrays(
        [
            array.astype(dtype, copy=False)
            for array, dtype in zip(stack.indices, dtypes, strict=True)
        ]
    )


def with_iso(stack: Stack, iso: bool) -> Stack:
    if iso == stack.element.iso:
        return stack
    values = stack.values()
    if not iso:
        return stack.with_arrays(element=Element(values))
    first = values[:1] if values.size else np.ones(1, values.dtype)
    if not (agree := same_bits(values, first)).all():
        raise ConversionError(
            f"iso needs one value throughout, but there are {first[0]} and {values[agree.argmin()]}"
        )
    return stack.with_arrays(element=Element(first.copy(), count=values.size))
