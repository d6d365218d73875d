"""Reading a tensor into memory and checking it: whole, or only some of its rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from binsparse import kernels
from binsparse.blocks.reader import (
    HOST,
    NOWHERE,
    IndexCheck,
    PointerCheck,
    PointersBetween,
    Reader,
    pointers_between,
)
from binsparse.blocks.runs import Ranges, Runs, scaled, total
from binsparse.blocks.sources import Source, as_source, gather, is_plain
from binsparse.blocks.types import cast, check_cast, signed_type
from binsparse.errors import FormatError
from binsparse.kernels.counting_sort import rows_are_sorted, sort_rows
from binsparse.model.levels import Element, with_values
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.building import build, first_duplicate
from binsparse.ops.structure import check_triangle, keeps_to_triangle
from binsparse.runtime.call import current
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array, allowance, reserve


def size_problems(raw: RawTensor) -> Iterator[str]:
    """Yield a message for each mismatch in the arrays' shapes, types or lengths. Read no data."""
    arrays = raw.arrays

    def name(key: str) -> str:
        return repr(getattr(arrays[key], "name", key))

    for key, array in arrays.items():
        if isinstance(array, np.ndarray) and array.ndim != 1:
            yield f"array {key!r} has {array.ndim} axes, not 1"
        if key != "values" and array.dtype.kind not in "iu":
            yield f"array {name(key)} must hold integers, not {array.dtype}"
    positions, first = 1, None
    for is_sparse, axes, pointers, indices in raw.layout.stack:
        if not is_sparse:
            positions, first = positions * math.prod(raw.stored_shape[axes]), None
            continue
        count = arrays[first := indices[0]].size
        if pointers:
            size, dtype = arrays[pointers].size, arrays[pointers].dtype
            if size != positions + 1:
                yield f"array {name(pointers)} has {size} items, but {positions + 1} are needed"
            elif dtype.kind in "iu" and count >> 8 * dtype.itemsize - (dtype.kind == "i"):
                yield f"array {name(pointers)}: {dtype} pointers cannot reach {count}"
        for other in indices[1:]:
            if (size := arrays[other].size) != count:
                yield f"array {name(other)} has {size} items, but {name(first)} has {count}"
        positions = count
    if raw.count != positions:
        values = f"{name('values')} stands for {raw.count}"
        yield (
            f"array {name(first)} has {positions} items, but {values}"
            if first
            else f"array {values} values, but the layout has {positions}"
        )
    if raw.element.iso and (size := raw.element.values.size) != 1:
        yield f"array {name('values')} is iso, so it needs 1 value, but it has {size}"


def check_sizes(raw: RawTensor) -> None:
    if problem := next(size_problems(raw), None):
        raise FormatError(problem)


def read_levels(raw: RawTensor, reader: Reader) -> RawTensor:
    """Read the arrays into the reader's destination, without sorting the entries."""
    check_sizes(raw)
    if not raw.in_memory:
        current().progress.stage("reading", raw.nbytes)
    fill = None if raw.fill is None else cast(raw.fill, reader.value_dtype)
    sources = {name: as_source(array, name) for name, array in raw.arrays.items()}
    arrays, checks = list[Any](), list[IndexCheck]()
    for is_sparse, axes, pointer_name, index_names in raw.layout.stack:
        if not is_sparse:
            continue
        columns, between = [sources[name] for name in index_names], None
        if pointer_name:
            pointers, between = _read_pointers(reader, sources[pointer_name], columns[0].size)
            arrays.append(pointers)
        check = IndexCheck(columns, raw.stored_shape[axes], between) if reader.check else None
        arrays += reader.read(columns, reader.index_dtype, check, with_next=True)
        # Without valid pointers, there is no telling where each row starts.
        if check and (between or not pointer_name):
            checks.append(check)
    source, dtype = sources["values"], reader.value_dtype
    if dtype is None or dtype == source.dtype:
        (values,) = reader.read([source], None, None)
    else:
        (values,) = reader.read([source], dtype, lambda _, got: check_cast(got[0], dtype))
    for check in checks:  # Only now have the last indices been read; see `with_next`.
        if (position := check.first_disorder()) is not None:
            reader.unordered[check.sources[-1].name] = position
    return replace(raw, indices=arrays, element=with_values(raw.element, values), fill=fill)


def _read_pointers(
    reader: Reader, source: Source, count: int
) -> tuple[Any, PointersBetween | None]:
    """Return the pointers and, if they are valid, a way to look them up by value."""
    check, known_problems = PointerCheck(source, count), len(reader.problems or ())
    (pointers,) = reader.read([source], reader.index_dtype, check if reader.check else None)
    if len(reader.problems or ()) > known_problems or not reader.attempt(check.finish):
        return pointers, None
    if check.has_empty:
        reader.with_empty_parents.add(source.name)
    if isinstance(pointers, np.ndarray):
        return pointers, lambda low, high: iter([pointers_between(pointers, low, high)])
    return pointers, check.reread


def scan_is_ordered(raw: RawTensor) -> bool:
    """Validate every array in little memory. Return whether the indices strictly increase."""
    reader = Reader(NOWHERE)
    read_levels(raw, reader)
    return not reader.unordered


def read(raw: RawTensor, reader: Reader | None = None) -> RawTensor:
    """Read a tensor into host memory and sort it. Arrays already in memory are never modified."""
    if (loaded := _read_small(raw, reader)) is None:
        reader = reader or Reader()
        reserve(_new_bytes(raw, reader), "the tensor")
        loaded = read_levels(raw, reader)
        loaded = _sort(loaded) if reader.unordered else replace(loaded, sums_duplicates=False)
    if loaded.structure and (not reader or reader.check) and not keeps_to_triangle(loaded):
        check_triangle(loaded.structure, loaded.coordinates(), loaded.element.values)
    return loaded


def _read_small(raw: RawTensor, reader: Reader | None) -> RawTensor | None:
    """Read and validate a small tensor directly, since planning blocks would take longer.

    Return None unless it is valid and sorted, so that the block reader reports every error.
    """
    indices, element = raw.indices, raw.element
    if not kernels.native or (reader and (reader.mmap or reader.destination is not HOST)):
        return None
    if reader and reader.value_dtype is not None and reader.value_dtype != raw.dtype:
        return None
    most_items = SIZES.sort_items
    if not raw.in_memory:
        # Up to this size, the block reader would use one thread too.
        is_copy = not any(getattr(array, "is_encoded", False) for array in raw.arrays.values())
        most = SIZES.threaded_bytes if is_copy and not current().threads else SIZES.read_bytes // 4
        if (most_items := raw.nbytes) > min(most, allowance() // 8) or current().is_remote:
            return None
        *indices, values = map(_whole, raw.arrays.values())
        element = with_values(element, values)
    values, shape, positions, used = element.values, raw.stored_shape, 1, 0
    if values.size > most_items or not is_plain(values):
        return None
    for is_sparse, axes, pointers, names in raw.layout.stack:
        if is_sparse:
            arrays = indices[used : (used := used + len(names) + bool(pointers))]
            if not kernels.native.is_canonical(arrays, shape[axes], positions, most_items):
                return None
            positions = arrays[-1].size
        else:
            positions *= math.prod(shape[axes])
    if element.count != positions or values.shape != (1 if element.iso else positions,):
        return None
    if reader and reader.index_dtype is not None:
        indices = [array.astype(reader.index_dtype, copy=False) for array in indices]
    fill = None if raw.fill is None else cast(raw.fill, reader.value_dtype if reader else None)
    return RawTensor(raw.layout, raw.shape, indices, element, raw.structure, fill, raw.attrs)


def _whole(array: Any) -> Any:
    return array.for_pass().read(0, array.size) if isinstance(array, Source) else array


def _new_bytes(raw: RawTensor, reader: Reader) -> int:
    size = 0
    for name, array in raw.arrays.items():
        if isinstance(array, Source):
            dtype = reader.value_dtype if name == "values" else reader.index_dtype
            dtype = array.dtype if dtype is None else dtype
            if reader.view(array, dtype) is None:
                size += array.size * dtype.itemsize
    return size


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
        _refuse_duplicates(raw)
    # `build` widens narrow index types, so restore the types that the tensor came with.
    limits = ordered.largest_items().values()
    return ordered.with_arrays(
        [
            new.astype(old.dtype, copy=False) if limit <= np.iinfo(old.dtype).max + 1 else new
            for new, old, limit in zip(ordered.indices, raw.indices, limits, strict=True)
        ]
    )


def _refuse_duplicates(raw: RawTensor) -> None:
    for _, axes, pointers, names in raw.layout.stack:
        columns, shape = [raw.arrays[name] for name in names], raw.stored_shape[axes]
        if pointers:
            lengths = np.diff(raw.arrays[pointers]).astype(np.intp)
            columns.insert(0, np.repeat(np.arange(lengths.size), lengths))
            shape = (lengths.size, *shape)
        if names and (repeat := first_duplicate(columns, shape)):
            index = ", ".join(str(raw.arrays[name][repeat[0]]) for name in names)
            raise FormatError(
                f"array {names[-1]!r}: duplicate entry; the index ({index}) is repeated "
                f"at positions {repeat[0]} and {repeat[1]}"
            )


def take(raw: RawTensor, slots: Ranges) -> RawTensor:
    """Read ranges of the root level's slots: a dense root's rows, or a sparse root's entries.

    The result has no structure, and its indices are unchecked. In a file, the ranges must ascend.
    """
    layout, shape, arrays = raw.layout, list(raw.stored_shape), raw.indices
    if not layout.levels[0].sparse:
        shape[0] = total(slots)
    taken: list[Array] = []
    positions = slots
    for is_sparse, axes, pointer_name, index_names in layout.stack:
        if pointer_name:
            source, count = arrays[len(taken)], arrays[len(taken) + 1].size
            pointers, positions = _follow(source, positions, count, pointer_name)
            taken.append(pointers)
        for _ in index_names:
            taken.append(gather(arrays[len(taken)], positions))
        if not is_sparse and axes.stop > 1:
            positions = scaled(positions, math.prod(shape[axes.start or 1 : axes.stop]))
    element = take_values(raw.element, positions)
    return RawTensor(
        layout,
        layout.to_logical(shape),
        taken,
        element,
        None,
        raw.fill,
        raw.attrs,
        raw.sums_duplicates,
    )


def take_values(element: Element, positions: Ranges) -> Element:
    if element.iso:
        return Element(gather(element.values, range(1)), count=total(positions))
    return Element(gather(element.values, positions))


def _follow(source: Any, parents: Ranges, count: int, name: str) -> tuple[Array, Ranges]:
    """Return the pointers of `parents`, rebased to 0, and the child ranges that they point to."""
    if isinstance(parents, range):
        pointers = gather(source, range(parents.start, parents.stop + 1))
        first, last = pointers.item(0), pointers.item(-1)
        # The pointers in between are validated later, with the indices.
        if 0 <= first <= last <= count and (parents.start or not first):
            if parents.stop + 1 < source.size or last == count:
                return pointers - first, range(first, last)
    else:
        fenced = Runs(parents.starts, parents.stops + 1)
        pointers = gather(source, fenced).astype(np.int64)
        firsts = fenced.offsets
        lasts = firsts + parents.lengths
        below, steps = Runs(pointers[firsts], pointers[lasts]), np.diff(pointers)
        lengths = np.delete(steps, lasts[:-1])
        # A file is read in order, so its pointers must not decrease between the ranges either.
        if not pointers.size or not (
            (steps if isinstance(source, Source) else lengths).min(initial=0) < 0
            or pointers.min() < 0
            or pointers.max() > count
            or below.starts[parents.starts == 0].any()
            or (below.stops[parents.stops == source.size - 1] != count).any()
        ):
            rebased = np.zeros(lengths.size + 1, signed_type(below.total))
            np.cumsum(lengths, out=rebased[1:])
            return rebased, below.merged()
    name = getattr(source, "name", name)
    raise FormatError(f"array {name!r}: the pointers must be non-decreasing, from 0 to {count}")
