"""Reading a tensor whole: sizes first, then each level, then order and triangle."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from binsparse.blocks.reader import NOWHERE, Reader
from binsparse.blocks.sources import Source, as_source
from binsparse.blocks.types import cast
from binsparse.errors import FormatError
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.building import build, first_repeat
from binsparse.ops.structure import check_triangle, keeps_to_triangle
from binsparse.runtime.call import current
from binsparse.runtime.memory import reserve


def size_problems(raw: RawTensor) -> list[str]:
    problems = []
    for name, array in raw.arrays.items():
        if array is None:
            continue
        if isinstance(array, np.ndarray) and array.ndim != 1:
            problems.append(f"array {name!r} has {array.ndim} axes, not 1")
        if name != "values" and array.dtype.kind not in "iu":
            label = as_source(array, name).name
            problems.append(f"array {label!r} must hold integers, not {array.dtype}")
    return problems + list(raw.level._size_problems(1, 0))


def check_sizes(raw: RawTensor) -> None:
    if problems := size_problems(raw):
        raise FormatError(problems[0])


def read_levels(raw: RawTensor, reader: Reader) -> RawTensor:
    """Send the arrays to the reader's destination, in whatever order their entries have."""
    check_sizes(raw)
    if not raw.in_memory:
        current().progress.stage("reading", raw.nbytes)
    fill = None if raw.fill is None else cast(raw.fill, reader.value_dtype)
    return replace(raw, level=raw.level._read(reader, 0), fill=fill)


def scan_is_ordered(raw: RawTensor) -> bool:
    """Check every array in little memory, and say whether the indices strictly rise."""
    reader = Reader(NOWHERE)
    read_levels(raw, reader)
    return not reader.unordered


def read(raw: RawTensor, reader: Reader | None = None) -> RawTensor:
    """The tensor in host memory, sorted. Arrays that are there already are never changed."""
    reader = reader or Reader()
    reserve(_new_bytes(raw, reader), "the tensor")
    loaded = read_levels(raw, reader)
    if reader.unordered:
        loaded = _sort(loaded)
    if loaded.structure and reader.check and not keeps_to_triangle(loaded):
        check_triangle(loaded.structure, loaded.coordinates(), loaded.element.values)
    return replace(loaded, sums_duplicates=False) if loaded.sums_duplicates else loaded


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
