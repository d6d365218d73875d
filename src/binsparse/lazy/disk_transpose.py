"""Turning the rows of a matrix that outgrows memory into columns, with no sorting.

Each block of rows is transposed in memory and set aside. A column is then its pieces from each
block, end to end.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from binsparse.blocks.runs import Runs
from binsparse.blocks.types import signed_type
from binsparse.kernels.moving import copy_runs
from binsparse.lazy.base import Cuts, Lazy, fits_in_memory
from binsparse.lazy.disk_sort import MOST_SORTING_THREADS, Columns, groups_of
from binsparse.model.layouts import NAMED
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.reshaping import reformat
from binsparse.runtime.call import silently
from binsparse.runtime.memory import Array, aligned_empty, working_memory
from binsparse.runtime.sizes import SIZES
from binsparse.runtime.threads import ordered_map, thread_count
from binsparse.storage.scratch import ScratchFile

#: More at a time would leave the cache, so blocks grow only to keep their number down.
USUAL_ENTRIES, USUAL_BLOCKS = 1 << 22, 128


class DiskTransposer:
    def __init__(self, source: Lazy, axis: int) -> None:
        """`axis` is to lead. It is called the columns here, and the other one the rows."""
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
        """The blocks of rows, unless their pointers, one for every column, would outweigh them."""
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
        step = max(most // 8 // len(spills), 1)  # Which bounds the table of their pointers.
        for first, stop in groups_of(self._totals, most):
            if self._totals[stop] - self._totals[first] > most:  # One long column.
                yield from ((first, stop, spill) for spill in spills[:, np.newaxis])
            else:
                yield from ((n, min(n + step, stop), spills) for n in range(first, stop, step))

    def sorted(self) -> Generator[Columns, None, None]:
        """Blocks that follow each other, none of them empty."""
        with closing(ordered_map(self._merged, self._tasks(), self.threads)) as blocks:
            yield from (entries for entries in blocks if entries[0].size)
