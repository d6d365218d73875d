"""Reading part of a stored tensor: some rows, a few columns, or all of it a block at a time."""

from __future__ import annotations

import math
import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from binsparse.blocks.reader import NOWHERE, Reader, check_bounds
from binsparse.blocks.runs import Ranges, Runs, as_runs, simplified
from binsparse.blocks.sources import Source, as_source, gather, item_at
from binsparse.blocks.types import signed_type
from binsparse.errors import FormatError
from binsparse.kernels.arrays import ColumnPicker, rows_of
from binsparse.lazy.base import Cuts, fits_in_memory
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, RawTensor
from binsparse.ops.loading import check_sizes, read, read_levels, scan_is_ordered, take, take_values
from binsparse.ops.structure import expanded
from binsparse.runtime.caching import cached_property
from binsparse.runtime.call import current
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array, allowance, reserve

# The limit for `pick_columns`, which holds a table of all columns, and all pointers, in memory.
MOST_COLUMNS = 1 << 27


class Scanner:
    """Reads a tensor by *slots*: the rows of a dense root level, or the entries of a sparse one."""

    def __init__(self, raw: RawTensor, memo: dict[str, Array | None] | None = None) -> None:
        """`memo` caches the scan of the leading indices, for reuse when the tensor is reopened."""
        check_sizes(raw)
        self._memo = {} if memo is None else memo
        (is_sparse, rank), shape = raw.layout.levels[0], raw.stored_shape
        self.raw, self.extent = raw, shape[0]
        #: The row of each slot, unless the slots are the rows.
        self._leading = as_source(raw.indices[0], "indices_0") if is_sparse else None
        self.slot_count = self._leading.size if self._leading else self.extent
        self._row_width = 1 if is_sparse else math.prod(shape[1:rank])

    @property
    def seekable(self) -> bool:
        """Whether a leading index can be found without a scan."""
        return not self._leading or self._fences is not None

    @property
    def _fences(self) -> Array | None:
        if "fences" not in self._memo:
            self._memo["fences"] = self._scan_leading()
        return self._memo["fences"]

    def _scan_leading(self) -> Array | None:
        """Return every `fence_items`-th leading index (the fences), or None if they are unsorted.

        All the indices are read, since a binary search cannot detect that they are unsorted.
        """
        leading = self._leading
        assert leading
        fences = np.empty(-(-self.slot_count // SIZES.fence_items), np.int64)
        edges: dict[int, tuple[int, int]] = {}
        falls = []

        def inspect(start: int, blocks: Sequence[Array]) -> None:
            (block,) = blocks
            check_bounds(block, self.extent, leading.name, start)
            falls.append((block[1:] < block[:-1]).any())
            edges[start] = int(block[0]), int(block[-1])
            first = -(-start // SIZES.fence_items)
            posts = block[first * SIZES.fence_items - start :: SIZES.fence_items]
            fences[first : first + posts.size] = posts

        Reader(NOWHERE).read([leading], None, inspect)
        boundaries = pairwise(edge for _, edge in sorted(edges.items()))
        return None if any(falls) or any(b[0] < a[1] for a, b in boundaries) else fences

    def _first_slots(self, indices: Array) -> Array:
        """Return, for each index, the first slot whose leading index is at least as large."""
        fences = self._fences
        assert self._leading and fences is not None
        if not fences.size or not indices.size:
            return np.zeros_like(indices)
        windows = np.maximum(fences.searchsorted(indices) - 1, 0)
        needed, which = np.unique(windows, return_inverse=True)
        starts = needed * SIZES.fence_items
        runs = Runs(starts, np.minimum(starts + SIZES.fence_items, self.slot_count))
        found = self._leading.gather(runs.merged()).astype(np.int64).searchsorted(indices)
        slots: Array = (starts - runs.offsets)[which] + found
        return slots

    def _values_before(self, slots: Array) -> Array:
        if not self.raw.count:  # The axes above an empty one may have a product that overflows.
            return np.zeros_like(slots)
        raw, positions = self.raw, slots * self._row_width
        for _, axes, name, indices in raw.layout.stack[1:]:
            if not name:
                positions = positions * math.prod(raw.stored_shape[axes])
                continue
            distinct, which = np.unique(positions, return_inverse=True)
            pointers = gather(raw.arrays[name], Runs.of(distinct)).astype(np.int64)
            # These unchecked pointers only size the blocks. Reading a block validates them.
            positions = np.maximum.accumulate(pointers.clip(0, raw.arrays[indices[0]].size))[which]
        return positions

    def _take(self, slots: Ranges) -> RawTensor:
        part = take(self.raw, slots)
        try:
            return read(part)
        except FormatError as error:
            raise FormatError(f"{error} (counting within the part that was read)") from None

    def rows(self, rows: Ranges) -> RawTensor:
        """Read ascending ranges of the leading axis, renumbered from 0, expanding no structure."""
        slots = rows
        if self._leading:
            rows = as_runs(rows)
            slots = simplified(Runs(*np.split(self._first_slots(np.concatenate(rows)), 2)).merged())
        if self.raw.nbytes > allowance() and (runs := as_runs(slots)).total:
            ends = np.array([runs.starts[0], runs.stops[-1]])
            values = np.ptp(self._values_before(ends)) * (runs.total / np.ptp(ends))
            reserve(int(values * self.raw.nbytes / max(self.raw.count, 1)), "the slice")
        part = self._take(slots)
        return _renumbered(part, as_runs(rows)) if self._leading else part

    def _slot_cuts(self, start: int, stop: int, entries: int) -> Cuts:
        """Split slots into blocks of up to `entries` values, or one slot. Reads few pointers."""
        slots = np.array([start, stop], np.int64)
        most_slots = max(max(entries, SIZES.block_entries) // max(self._row_width, 1), 1)
        if not self.raw.count and stop - start > SIZES.block_entries**2:
            return Cuts(slots, slots * 0)  # Do not split a huge axis that has no entries.
        while True:
            before, lengths = self._values_before(slots), np.diff(slots)
            # Find quarter-size blocks and merge them, so that the blocks come out nearly full.
            excess = np.maximum(4 * np.diff(before) / entries, lengths / most_slots)
            if not (large := np.flatnonzero((excess > 1) & (lengths > 1))).size:
                return Cuts(slots, before).merged(entries, most_slots)
            # A little finer than needed, since the entries are seldom quite even.
            steps = np.ceil(lengths[large] / (1.05 * excess[large] + 1)).astype(np.int64)
            slots = np.unique(
                np.concatenate([slots, *map(np.arange, slots[large], slots[large + 1], steps)])
            )

    def cuts(self, entries: int, start: int = 0, stop: int | None = None) -> Cuts:
        """Split a range of the leading axis into blocks. The tensor must be `seekable`."""
        stop = self.extent if stop is None else stop
        if not self._leading:
            return self._slot_cuts(start, stop, entries)
        first, last = self._first_slots(np.array([start, stop])).tolist()
        slots = self._slot_cuts(first, last, entries).positions[1:-1]
        rows = np.unique(self._leading.gather(Runs.of(slots))).astype(np.int64)
        rows = np.r_[start, rows[rows > start], stop]
        return Cuts(rows, self._values_before(self._first_slots(rows)))

    @cached_property
    def _blocks(self) -> Cuts:
        """Blocks of slots. They hold whole rows if possible, so duplicates share a block."""
        if not self._leading or not self.seekable:
            return self._slot_cuts(0, self.slot_count, SIZES.block_entries)
        rows, before = self.cuts(SIZES.block_entries)
        return Cuts(self._first_slots(rows), before)

    @property
    def finds_duplicates(self) -> bool:
        """Whether `entries` rejects or sums every duplicate."""
        return self.seekable and fits_in_memory(self.raw.header, self._blocks.largest)

    def entries(self) -> Iterator[Entries]:
        """Yield validated blocks of entries, including those that a structure implies."""
        raw, progress = self.raw, current().progress
        fits = fits_in_memory(raw.header, self._blocks.largest)
        if not fits:
            scan_is_ordered(raw)  # Part of a row cannot be checked alone.
        progress.stage("scanning", raw.count)
        for entries in self._whole_slots() if fits else self._from_values():
            yield expanded(raw.structure, entries)
            progress.advance(entries.element.count)

    def _whole_slots(self) -> Iterator[Entries]:
        axis, dtype = self.raw.layout.order[0], signed_type(self.extent)
        for start, stop in self._blocks.bounds():
            entries = self._take(range(start, stop)).entries()
            if not self._leading:
                entries.coordinates[axis] = np.add(entries.coordinates[axis], start, dtype=dtype)
            yield entries

    def _from_values(self) -> Iterator[Entries]:
        """Yield fixed-size blocks, however long the rows, by walking up from the last level."""
        raw = self.raw
        for first in range(0, raw.count, SIZES.block_entries):
            stop = min(first + SIZES.block_entries, raw.count)
            positions, columns = np.arange(first, stop), list[Array]()
            for is_sparse, axes, pointers, indices in reversed(raw.layout.stack):
                for extent in () if is_sparse else reversed(raw.stored_shape[axes]):
                    positions, column = np.divmod(positions, extent)
                    columns.append(column)
                for name in reversed(indices):
                    items, start = _between(raw.arrays[name], positions)
                    columns.append(items[positions - start].astype(np.int64))
                if pointers:
                    positions = _parents(raw.arrays[pointers], positions)
            element = take_values(raw.element, range(first, stop))
            yield Entries(list(raw.layout.to_logical(columns[::-1])), element)


def _renumbered(raw: RawTensor, rows: Runs) -> RawTensor:
    """Renumber the leading indices from 0, for a sparse root that holds only these rows."""
    (leading, *others), shape = raw.indices, (rows.total, *raw.stored_shape[1:])
    wide = leading.astype(np.int64)
    wide -= (rows.starts - rows.offsets)[rows.starts.searchsorted(wide, "right") - 1]
    indices = [wide.astype(leading.dtype), *others]
    return RawTensor.like(raw, raw.layout, raw.layout.to_logical(shape), indices, raw.element)


def _between(array: object, positions: Array) -> tuple[Array, int]:
    """Read an array from the first to the last of ascending positions. Also return the start."""
    start = int(positions[0])
    return as_source(array, "").read(start, int(positions[-1]) + 1), start


def _parents(pointers: Array, positions: Array) -> Array:
    every = range(pointers.size)
    ends = [bisect_right(every, n, key=partial(item_at, pointers)) - 1 for n in positions[[0, -1]]]
    items, start = _between(pointers, np.array(ends))
    parents: Array = items.astype(np.int64).searchsorted(positions, "right") + (start - 1)
    return parents


def can_pick(raw: RawTensor) -> bool:
    in_a_file = all(isinstance(array, Source) for array in raw.indices)
    is_plain = raw.layout.is_compressed and not raw.structure and not raw.element.iso
    return is_plain and in_a_file and raw.stored_shape[1] <= MOST_COLUMNS


def pick_columns(raw: RawTensor, columns: Array) -> Entries | None:
    """Read the entries of some CSR columns (CSC rows). Return None if unsorted or empty."""
    picker, (pointer_source, index_source) = ColumnPicker(columns, raw.stored_shape[1]), raw.indices
    reserve(pointer_source.size * pointer_source.dtype.itemsize, "the pointers")
    (pointers,) = Reader().read([pointer_source], None, None)
    found: dict[int, tuple[Array, Array, Array]] = {}
    entries: list[Array] = []
    sizes: list[int] = []

    def take_indices(start: int, block: Array) -> None:
        offsets = picker.positions(block)
        positions = offsets + start
        found[start] = positions, rows_of(pointers, positions), block[offsets]
        sizes.append(offsets.size)
        reserve(48 * sum(sizes), "the slice")

    def keep_values(start: int, block: Array) -> None:
        with joining:  # All the indices have been read by now.
            if not entries:
                entries.extend(
                    map(np.concatenate, zip(*map(found.get, sorted(found)), strict=True))
                )
                entries.append(np.empty(entries[0].size, raw.dtype))
        positions, *_, values = entries
        first, last = positions.searchsorted([start, start + block.size])
        values[first:last] = block[positions[first:last] - start]

    joining = threading.Lock()
    reader = Reader(NOWHERE, taps={index_source: take_indices, raw.element.values: keep_values})
    read_levels(raw.with_arrays([pointers, index_source]), reader)
    if reader.unordered or not entries:
        return None
    _, major, minor, values = entries
    return Entries(list(raw.layout.to_logical([major, minor])), Element(values))
