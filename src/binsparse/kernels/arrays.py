"""Kernels that check indices, partition and gather items, and shuffle bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from binsparse import kernels
from binsparse.errors import FormatError
from binsparse.runtime.memory import Array, aligned_empty, scratch

NO_POINTERS = np.empty(0, np.int64)


class Findings(NamedTuple):
    #: Each column's maximum, read as unsigned so that a negative index appears huge.
    largest: Sequence[int]
    #: The position of the first index tuple not greater than its predecessor, or 0 if none.
    disorder: int


def inspect_indices(
    columns: Sequence[Array],
    pointers: Array = NO_POINTERS,
    start: int = 0,
) -> Findings:
    """Find the maxima and the first unsorted or duplicate entry of a non-empty block at `start`.

    The order restarts at each of the non-decreasing `pointers`, which lie within the block.
    """
    *columns, pointers = [
        array if array.flags.c_contiguous and array.flags.aligned else array.copy()
        for array in (*columns, pointers)
    ]
    if kernels.native:
        return Findings(*kernels.native.inspect_indices(columns, pointers, start))
    kernels.count_twin_work(columns[0].size // 64)  # NumPy is only a few times slower.
    words = [column.view(f"u{column.itemsize}") for column in columns]
    faults = np.zeros(words[0].size, bool)
    np.less_equal(words[-1][1:], words[-1][:-1], out=faults[1:])
    for column in reversed(words[:-1]):
        faults[1:] &= column[1:] == column[:-1]
        faults[1:] |= column[1:] < column[:-1]
    faults[pointers.astype(np.intp) - start] = False
    largest = [int(column.max()) for column in words]
    return Findings(largest, int(faults.argmax()))


def _check(fitted: bool) -> None:
    if not fitted:
        raise FormatError("an index is out of range, or changed while it was in use")


def partition(
    batches: Sequence[Sequence[Array]], key: int, low: int, shift: int, count: int
) -> tuple[Array, list[Array]]:
    """Concatenate batches of columns, stably sorted into buckets `(batch[key] - low) >> shift`.

    Return the `count + 1` bucket boundaries and the columns.
    """
    bounds, native = np.zeros(count + 1, np.int64), kernels.native
    if not native:
        joined = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
        buckets = ((joined[key].astype(np.int64) - low) >> shift).astype(np.uint16)
        np.cumsum(np.bincount(buckets, minlength=count), out=bounds[1:])
        order = np.argsort(buckets, kind="stable")
        return bounds, [column[order] for column in joined]
    found = [np.empty(batch[key].size, np.uint16) for batch in batches]
    for batch, buckets in zip(batches, found, strict=True):
        _check(
            native.find_buckets(
                np.require(batch[key], None, ["C", "A"]), low, shift, buckets, bounds[1:]
            )
        )
    np.cumsum(bounds, out=bounds)
    columns = []
    for parts in zip(*batches, strict=True):
        dtype, cursors = np.result_type(*{part.dtype for part in parts}), bounds[:-1].copy()
        columns.append(column := aligned_empty(int(bounds[-1]), dtype))
        for part, buckets in zip(parts, found, strict=True):
            _check(native.distribute(buckets, cursors, np.require(part, dtype, "C"), column))
    return bounds, columns


def copy_runs(source: Array, starts: Array, stops: Array, out: Array) -> None:
    """Concatenate ranges of `source`, which may come in any order, into the contiguous `out`."""
    if kernels.native and source.flags.c_contiguous:
        bounds = np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(stops, np.int64)
        _check(kernels.native.copy_runs(source, *bounds, out))
        return
    lengths = stops - starts
    positions = np.repeat(stops - np.cumsum(lengths), lengths)
    positions += np.arange(positions.size)
    np.take(source, positions, out=out)


def read_runs(descriptor: int, offsets: Array, sizes: Array, out: Array) -> bool:
    """Read byte ranges into the contiguous `out`. On False, the caller must read them singly."""
    offsets, sizes = np.ascontiguousarray(offsets, np.int64), np.ascontiguousarray(sizes, np.int64)
    return bool(kernels.native and kernels.native.read_runs(descriptor, offsets, sizes, out))


class ColumnPicker:
    def __init__(self, columns: Array, extent: int) -> None:
        self.is_chosen = np.zeros(extent, bool)
        self.is_chosen[columns] = True
        self.bits = np.packbits(self.is_chosen, bitorder="little")
        if kernels.native:
            self.sieve = np.zeros(kernels.native.SIEVE_BYTES, bool)
            self.sieve[columns.astype(np.int64) % self.sieve.size] = True

    def positions(self, indices: Array) -> Array:
        """Return the positions of the chosen columns in `indices` (contiguous and in range)."""
        if not kernels.native:
            return np.flatnonzero(self.is_chosen[indices])
        found = scratch("positions", indices.size, np.int64)
        return found[: kernels.native.pick(indices, self.bits, self.sieve, found)].copy()


def rows_of(pointers: Array, positions: Array) -> Array:
    """Return the row of each position, given sorted int64 positions and validated pointers."""
    if not kernels.native:
        return pointers.searchsorted(positions.astype(pointers.dtype), "right") - 1
    kernels.native.find_rows(pointers, positions, rows := np.empty_like(positions))
    return rows


def shuffle(items: Array, planes: Array) -> list[int | None]:
    """Copy byte `k` of each item to `planes[k]`. Return each plane's value if constant, or None."""
    words = np.require(items, requirements=["C", "A"]).view(f"u{items.itemsize}")
    if kernels.native:
        bits = kernels.native.shuffle(words, planes)
    else:
        planes[:] = words.view(np.uint8).reshape(-1, words.itemsize).T
        bits = np.bitwise_or.reduce(words), np.bitwise_and.reduce(words)
    ever, always = np.array(bits, words.dtype).view(np.uint8).reshape(2, -1).tolist()
    return [one if one == other else None for one, other in zip(ever, always, strict=True)]


def unshuffle(planes: Array, out: Array) -> None:
    """Fill the contiguous `out` with the first items of a shuffled chunk, given as flat bytes."""
    if kernels.native:
        kernels.native.unshuffle(planes, out)
        return
    items = out.view(np.uint8).reshape(out.size, out.itemsize)
    for byte, plane in enumerate(planes.reshape(out.itemsize, -1)):
        items[:, byte] = plane[: out.size]
