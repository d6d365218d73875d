"""Reordering more entries than memory holds: by a sort on disk, or by a transposition on disk."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from binsparse.blocks.runs import Runs
from binsparse.blocks.types import DType, signed_type
from binsparse.errors import FormatError
from binsparse.kernels.arrays import copy_runs, partition
from binsparse.lazy.base import Cuts, Lazy, fits_in_memory
from binsparse.model.layouts import NAMED
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, Header, RawTensor
from binsparse.ops.building import sort_and_sum
from binsparse.ops.reshaping import reformat
from binsparse.runtime.call import silently
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array, aligned_empty, working_memory
from binsparse.runtime.threads import Future, Workers, ordered_map, thread_count
from binsparse.storage.file_bytes import ScratchFile

# A larger buffer would only waste memory. A larger group of buckets would not fit the CPU cache.
MOST_BUFFERED, GROUP_ENTRIES = 1 << 24, 1 << 20
#: A buffer gets a tenth of the memory: one fills while another is copied into buckets, and two
#: more may stay in memory. Sorting gets a separate half, since `malloc` keeps what one thread
#: frees, and other threads cannot count on reusing it.
BUFFERS = 10
#: Sorting a group takes this many times its size.
SORTING_COPIES = 4
MOST_SORTING_THREADS = 4

#: An array for each axis, then the values.
Columns = list[Array]
#: Called with the coordinates of a duplicate entry, and must raise.
Refusal = Callable[[tuple[int, ...]], None]

#: Larger blocks would not fit the CPU cache, so they grow only to keep their number down.
USUAL_ENTRIES, USUAL_BLOCKS = 1 << 22, 128


@dataclass
class _Spill:
    """One buffer of entries in buckets. Its columns are in memory or in the scratch file."""

    bounds: Array
    shift: int
    columns: Sequence[Array] = ()
    offsets: Sequence[int] = ()
    stored_types: Sequence[DType] = ()

    def bounds_at(self, shift: int) -> Array:
        """Return the bucket boundaries for the wider buckets that later, larger indices need."""
        count = 1 << SIZES.bucket_bits
        steps = np.arange(count + 1) << min(shift - self.shift, SIZES.bucket_bits)
        bounds: Array = self.bounds[np.minimum(steps, count)]
        return bounds


class DiskSorter:
    """Sorts entries that come in any order.

    Each full buffer is spilled, in buckets by the high bits of the first index. Neighbouring
    buckets are then read back as a group and sorted in memory. A bucket that is too large for that
    is split in the same way, by its next bits or its next index.
    """

    def __init__(self, ndim: int, dtype: DType, axis: int = 0, low: int = 0) -> None:
        """All entries must be equal on the axes before `axis`, and at least `low` on `axis`."""
        self.dtype, self.axis, self.low = dtype, axis, low
        self.memory = working_memory()
        self.count, self.largest = 0, [0] * ndim
        self._pending: list[Columns] = []
        self._short: list[Columns] = []
        self._short_count = self._buffered = self._kept_bytes = 0
        self._spills: list[_Spill] = []
        self._file, self._spiller = ScratchFile(), Workers()
        self._spilling: Future[None] | None = None

    def close(self) -> None:
        self._spiller.close()
        self._pending, self._spills = [], []
        self._file.close()

    def _entries_in(self, size: int) -> int:
        width = sum(signed_type(most).itemsize for most in self.largest) + self.dtype.itemsize
        return max(size // width, 2)

    def add(self, columns: Sequence[Array], values: Array) -> None:
        """Add entries, taking ownership of the arrays. The indices must not be negative."""
        self.count += values.size
        self._short.append([*columns, values])
        # Each batch costs hundreds of bytes, whatever it holds.
        self._short_count += values.size + 4
        if self._short_count > SIZES.counting_sort_entries:
            self.flush()

    def flush(self) -> None:
        """Move the latest entries into the buffer, so that `largest` includes them."""
        batches, self._short, self._short_count = self._short, [], 0
        if len(batches) > 1:
            batches = [[*map(np.concatenate, zip(*batches, strict=True))]]
        if batches and batches[0][-1].size:
            self._take(*batches[0])

    def _take(self, *batch: Array) -> None:
        *columns, values = batch
        self.largest = [
            max(n, int(axis.max())) for n, axis in zip(self.largest, columns, strict=True)
        ]
        narrow = [
            axis.astype(signed_type(n), copy=False)
            for n, axis in zip(self.largest, columns, strict=True)
        ]
        entries, room = (
            [*narrow, values],
            min(self._entries_in(self.memory // BUFFERS), MOST_BUFFERED),
        )
        while entries[-1].size:
            taken = min(entries[-1].size, max(room - self._buffered, 1))
            self._pending.append([column[:taken] for column in entries])
            entries, self._buffered = [column[taken:] for column in entries], self._buffered + taken
            if self._buffered >= room:
                self._set_aside()

    def _wait(self) -> None:
        if self._spilling:
            self._spilling.result()

    def _set_aside(self) -> None:
        self._wait()
        batches, self._pending, self._buffered = self._pending, [], 0
        self._spilling = self._spiller.submit(partial(self._spill, batches, self._shift))

    @property
    def _shift(self) -> int:
        return max((self.largest[self.axis] - self.low).bit_length() - SIZES.bucket_bits, 0)

    def _spill(self, batches: list[Columns], shift: int) -> None:
        bounds, columns = partition(batches, self.axis, self.low, shift, 1 << SIZES.bucket_bits)
        batches.clear()
        self._kept_bytes += sum(column.nbytes for column in columns)
        if self._kept_bytes <= 2 * self.memory // BUFFERS:
            self._spills.append(_Spill(bounds, shift, columns))
        else:
            offsets, dtypes = list(map(self._file.append, columns)), [c.dtype for c in columns]
            self._spills.append(_Spill(bounds, shift, offsets=offsets, stored_types=dtypes))

    def _fetch(self, slices: Sequence[tuple[_Spill, int, int]]) -> Columns:
        size = sum(stop - start for _, start, stop in slices)
        entries = [aligned_empty(size, t) for t in (*map(signed_type, self.largest), self.dtype)]
        filled = 0
        for dtypes, alike in groupby(slices, lambda part: part[0].stored_types):
            spills, starts, stops = zip(*alike, strict=True)
            firsts, counts = np.array(starts), np.subtract(stops, starts)
            part = slice(filled, filled := filled + int(counts.sum()))
            for number, joined in enumerate(entries):
                out = joined[part]
                if not dtypes:
                    columns = [spill.columns[number] for spill in spills]
                    spans = zip(columns, starts, stops, strict=True)
                    np.concatenate([column[start:stop] for column, start, stop in spans], out=out)
                    continue
                stored = out if dtypes[number] == out.dtype else np.empty(out.size, dtypes[number])
                offsets = [spill.offsets[number] for spill in spills]
                self._file.gather_into(firsts * stored.itemsize + offsets, counts, stored)
                if stored is not out:
                    out[:] = stored
        return entries

    def sorted(self, refuse: Refusal | None = None) -> Generator[Columns, None, None]:
        """Yield non-empty blocks in sorted order. Duplicates are summed, or passed to `refuse`."""
        self.flush()
        if self._pending:
            self._set_aside()
        self._wait()
        self._spiller.close()  # The sorting threads can then reuse the memory that it freed.
        if not self.count:
            return
        shift, threads = self._shift, min(thread_count(), MOST_SORTING_THREADS)
        tables = np.array([spill.bounds_at(shift) for spill in self._spills])
        totals = tables.sum(0)
        most = self._entries_in(self.memory // 2 // (SORTING_COPIES * threads + 2))
        # More spills make each read shorter, so grow the groups to compensate.
        usual = min(most, max(GROUP_ENTRIES, len(tables) * GROUP_ENTRIES // 64))

        def slices(group: tuple[int, int]) -> list[tuple[_Spill, int, int]]:
            spans = zip(self._spills, tables[:, group].tolist(), strict=True)
            return [(spill, start, stop) for spill, (start, stop) in spans if start < stop]

        def sort(group: tuple[int, int]) -> Columns:
            *columns, values = self._fetch(slices(group))
            return sort_and_sum(columns, values, refuse)

        for fits, groups in groupby(
            groups_of(totals, usual), lambda g: np.ptp(totals[[*g]]) <= most
        ):
            if fits:
                yield from ordered_map(sort, groups, threads)
                continue
            for group in groups:
                yield from self._split(slices(group), group[0], shift, most, refuse)

    def _split(
        self,
        slices: Sequence[tuple[_Spill, int, int]],
        bucket: int,
        shift: int,
        most: int,
        refuse: Refusal | None,
    ) -> Iterator[Columns]:
        pieces = (
            self._fetch([(spill, first, min(first + most, stop))])
            for spill, start, stop in slices
            for first in range(start, stop, most)
        )
        axis, low = (self.axis, self.low + (bucket << shift)) if shift else (self.axis + 1, 0)
        if axis == len(self.largest):  # All the entries have the same coordinates.
            total = self._fetch([])
            for piece in pieces:
                *columns, values = map(np.concatenate, zip(total, piece, strict=True))
                total = sort_and_sum(columns, values, refuse)
            yield total
            return
        with closing(DiskSorter(len(self.largest), self.dtype, axis, low)) as inner:
            inner._kept_bytes = self._kept_bytes
            for *columns, values in pieces:
                inner.add(columns, values)
            yield from inner.sorted(refuse)


def groups_of(totals: Array, most: int) -> Iterator[tuple[int, int]]:
    """Yield non-empty ranges of buckets, each with at most `most` entries or just one bucket."""
    done = 0
    while done < totals[-1]:
        first = int(totals.searchsorted(done, "right")) - 1
        stop = max(int(totals.searchsorted(done + most, "right")) - 1, first + 1)
        yield first, stop
        done = int(totals[stop])


def without_duplicates(header: Header, blocks: Iterable[Entries], sums: bool) -> Iterator[Entries]:
    """Sum or reject duplicates. This sorts on disk, since they may be in different blocks."""

    def refuse(index: tuple[int, ...]) -> None:
        raise FormatError(f"duplicate entry; the index {index} is repeated")

    with closing(DiskSorter(header.ndim, header.dtype)) as sorter:
        for entries in blocks:
            sorter.add(entries.coordinates, entries.values)
        for *coordinates, values in sorter.sorted(None if sums else refuse):
            yield Entries(coordinates, Element(values))


class DiskTransposer:
    """Turns the rows of a matrix into columns, with no sorting.

    Each block of rows is transposed in memory and spilled. A column is then the concatenation of
    its parts from each block.
    """

    def __init__(self, source: Lazy, axis: int) -> None:
        """`axis` becomes the leading axis. Here it is called the columns, and the other, rows."""
        self.source, self.axis, header = source, axis, source.header
        self.columns, self.threads = header.shape[axis], min(thread_count(), MOST_SORTING_THREADS)
        self.index_type = signed_type(max(header.shape[1 - axis], self.columns))
        # Each thread holds a block in both orders, and reading and writing hold three more.
        # Each thread's heap also keeps about one that has been freed.
        width = (3 * self.threads + 5) * (self.index_type.itemsize + header.dtype.itemsize)
        usual = max(USUAL_ENTRIES, 8 * self.columns, header.count // USUAL_BLOCKS)
        self.most = max(min(working_memory() // width, usual), 1)
        self.count = 0
        self._file = ScratchFile()
        #: For each block, the offsets of its pointers, indices and values.
        self._spills: list[list[int]] = []

    def plan(self) -> Cuts | None:
        """Return the row blocks, or None if they or their column pointers would be too large."""
        if 4 * self.columns > self.most:
            return None
        cuts = self.source.cuts(1 - self.axis, min(self.most, SIZES.block_entries))
        if not cuts or not fits_in_memory(self.source.header, cuts.largest):
            return None
        return cuts.merged(self.most, self.most)

    def close(self) -> None:
        self._file.close()

    def _flip(self, block: tuple[int, RawTensor]) -> list[Array]:
        flipped = reformat(block[1], NAMED["CSC" if self.axis else "CSR"])
        pointers, rows = flipped.indices
        rows = rows.astype(self.index_type, copy=False)
        rows += block[0]
        return [pointers.astype(np.int64), rows, flipped.values()]

    def read_source(self, cuts: Cuts) -> None:
        self._totals, bounds = np.zeros(self.columns + 1, np.int64), list(cuts.bounds())
        with silently() as progress, closing(self.source.blocks(1 - self.axis, bounds)) as read:
            progress.stage("reading", self.source.header.count)
            blocks = zip(cuts.positions.tolist(), read, strict=False)
            with closing(ordered_map(self._flip, blocks, self.threads)) as flipped:
                for arrays in flipped:
                    self._spills.append(list(map(self._file.append, arrays)))
                    self._totals += arrays[0]
                    progress.advance(arrays[1].size)
        self.count = int(self._totals[-1])

    def _merged(self, task: tuple[int, int, Array]) -> Columns:
        first, stop, spills = task
        pointers = np.empty((len(spills), stop - first + 1), np.int64)
        self._file.gather_into(
            spills[:, 0] + first * pointers.itemsize,
            np.full(len(spills), pointers.shape[1]),
            pointers.reshape(-1),
        )
        slices, lengths = Runs(pointers[:, 0], pointers[:, -1]), np.diff(pointers)
        staged = (pointers + (slices.offsets - slices.starts)[:, np.newaxis]).T
        pieces = staged[:-1].ravel(), staged[1:].ravel()
        entries = [np.repeat(np.arange(first, stop, dtype=self.index_type), lengths.sum(0))]
        for field, dtype in ((1, self.index_type), (2, self.source.header.dtype)):
            staging = aligned_empty(slices.total, dtype)
            offsets = spills[:, field] + slices.starts * dtype.itemsize
            self._file.gather_into(offsets, slices.lengths, staging)
            entries.append(aligned_empty(staging.size, dtype))
            copy_runs(staging, *pieces, entries[-1])
        return entries

    def _tasks(self) -> Iterator[tuple[int, int, Array]]:
        most, spills = max(self.most // 2, 1), np.array(self._spills, np.int64)
        step = max(most // 8 // len(spills), 1)  # Limits the size of the table of pointers.
        for first, stop in groups_of(self._totals, most):
            if self._totals[stop] - self._totals[first] > most:  # One long column.
                yield from ((first, stop, spill) for spill in spills[:, np.newaxis])
            else:
                yield from ((n, min(n + step, stop), spills) for n in range(first, stop, step))

    def sorted(self) -> Generator[Columns, None, None]:
        """Yield non-empty blocks in sorted order."""
        with closing(ordered_map(self._merged, self._tasks(), self.threads)) as blocks:
            yield from (entries for entries in blocks if entries[0].size)
