"""Reading a tensor whole: sizes first, then each level, then order and triangle."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from binsparse import kernels
from binsparse.blocks.reader import HOST, NOWHERE, Reader
from binsparse.blocks.sources import Source, as_source, is_plain
from binsparse.blocks.types import cast
from binsparse.errors import FormatError
from binsparse.kernels.counting_sort import rows_are_sorted, sort_rows
from binsparse.model.levels import Element, Level
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.building import build, first_repeat
from binsparse.ops.structure import check_triangle, keeps_to_triangle
from binsparse.runtime.call import current
from binsparse.runtime.memory import allowance, reserve
from binsparse.runtime.sizes import SIZES


def size_problems(raw: RawTensor, level: Level | None = None) -> list[str]:
    """`level` is the stack that a user made, which may have arrays that no layout has."""
    problems = []
    for name, array in raw.arrays.items():
        if array is None:
            continue
        if isinstance(array, np.ndarray) and array.ndim != 1:
            problems.append(f"array {name!r} has {array.ndim} axes, not 1")
        if name != "values" and array.dtype.kind not in "iu":
            label = as_source(array, name).name
            problems.append(f"array {label!r} must hold integers, not {array.dtype}")
    return problems + list((level or raw.level)._size_problems(1, 0))


def check_sizes(raw: RawTensor) -> None:
    if problems := size_problems(raw):
        raise FormatError(problems[0])


def read_levels(raw: RawTensor, reader: Reader) -> RawTensor:
    """Send the arrays to the reader's destination, in whatever order their entries have."""
    check_sizes(raw)
    if not raw.in_memory:
        current().progress.stage("reading", raw.nbytes)
    fill = None if raw.fill is None else cast(raw.fill, reader.value_dtype)
    level = raw.level._read(reader, 0)
    *indices, values = level._arrays(0).values()
    return replace(raw, indices=indices, element=raw.element._with(values), fill=fill)


def scan_is_ordered(raw: RawTensor) -> bool:
    """Check every array in little memory, and say whether the indices strictly rise."""
    reader = Reader(NOWHERE)
    read_levels(raw, reader)
    return not reader.unordered


def read(raw: RawTensor, reader: Reader | None = None) -> RawTensor:
    """The tensor in host memory, sorted. Arrays that are there already are never changed."""
    if (loaded := _read_small(raw, reader)) is None:
        reader = reader or Reader()
        reserve(_new_bytes(raw, reader), "the tensor")
        loaded = read_levels(raw, reader)
        loaded = _sort(loaded) if reader.unordered else replace(loaded, sums_duplicates=False)
    if loaded.structure and (not reader or reader.check) and not keeps_to_triangle(loaded):
        check_triangle(loaded.structure, loaded.coordinates(), loaded.element.values)
    return loaded


def _read_small(raw: RawTensor, reader: Reader | None) -> RawTensor | None:
    """Planning blocks and threads takes longer than reading a small tensor, and checking it.

    Returns None unless it is valid and sorted, and so leaves every verdict to the block reader.
    """
    indices, element = raw.indices, raw.element
    if not kernels.native or (reader and (reader.mmap or reader.destination is not HOST)):
        return None
    if reader and reader.value_dtype is not None and reader.value_dtype != raw.dtype:
        return None
    if not raw.in_memory:
        if not raw.nbytes <= min(SIZES.read_bytes // 4, allowance() // 8) or current().is_remote:
            return None
        *indices, values = map(_whole, raw.arrays.values())
        element = element._with(values)
    values, shape, positions, depth, used = element.values, raw.stored_shape, 1, 0, 0
    if values.size > SIZES.sort_items or not is_plain(values):
        return None
    for is_sparse, rank in raw.layout.levels:
        extents = shape[depth : depth + rank]
        if is_sparse:
            arrays = indices[used : (used := used + rank + bool(depth))]
            if not kernels.native.is_canonical(arrays, extents, positions, SIZES.sort_items):
                return None
            positions = arrays[-1].size
        else:
            positions *= math.prod(extents)
        depth += rank
    if element.count != positions or values.shape != (1 if element.iso else positions,):
        return None
    if reader and reader.index_dtype is not None:
        indices = [array.astype(reader.index_dtype, copy=False) for array in indices]
    fill = None if raw.fill is None else cast(raw.fill, reader.value_dtype if reader else None)
    return RawTensor(raw.layout, raw.shape, indices, element, raw.structure, fill, raw.attrs)


def _whole(array: Any) -> Any:
    return array.for_pass().read(0, array.size) if isinstance(array, Source) else array


def _new_bytes(raw: RawTensor, reader: Reader) -> int:
    total = 0
    for name, array in raw.arrays.items():
        if isinstance(array, Source):
            dtype = reader.value_dtype if name == "values" else reader.index_dtype
            dtype = array.dtype if dtype is None else dtype
            if reader.view(array, dtype) is None:
                total += array.size * dtype.itemsize
    return total


def _sort(raw: RawTensor) -> RawTensor:
    if raw.layout.is_compressed and raw.count >= SIZES.counting_sort_entries:
        (pointers, indices), element = raw.indices, raw.element
        indices, values = sort_rows(pointers, indices, None if element.iso else element.values)
        if rows_are_sorted(pointers, indices):
            element = element if element.iso else Element(values)
            return RawTensor.like(raw, raw.layout, raw.shape, [pointers.copy(), indices], element)
    ordered = build(raw, raw.layout, raw.shape, raw.coordinates(), raw.element)
    only_leaves_repeat = raw.layout.is_compressed or raw.layout.is_coordinate
    if not raw.sums_duplicates and (ordered.count != raw.count or not only_leaves_repeat):
        _refuse_repeats(raw)
    # Building widens narrow index types, and a tensor keeps the types that it came with.
    limits = ordered.largest_items().values()
    return ordered.with_arrays(
        [
            new.astype(old.dtype, copy=False) if limit <= np.iinfo(old.dtype).max + 1 else new
            for new, old, limit in zip(ordered.indices, raw.indices, limits, strict=True)
        ]
    )


def _refuse_repeats(raw: RawTensor) -> None:
    for name, columns, shape, rank in raw.level._sort_keys(0):
        if repeat := first_repeat(columns, shape):
            index = ", ".join(str(column[repeat[0]]) for column in columns[-rank:])
            raise FormatError(
                f"array {name!r}: duplicate entry; the index ({index}) is repeated "
                f"at positions {repeat[0]} and {repeat[1]}"
            )
