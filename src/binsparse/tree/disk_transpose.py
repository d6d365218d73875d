"""Turning the rows of a matrix that outgrows memory into columns, with no sorting.

Each stretch of rows is transposed in memory and set aside. A column is then its pieces from each
stretch, end to end.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from binsparse.blocks.runs import Runs
from binsparse.blocks.types import Array, signed_type
from binsparse.kernels.moving import copy_runs
from binsparse.model.layouts import NAMED
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.reshaping import reformat
from binsparse.ops.views import View
from binsparse.runtime.call import silently
from binsparse.runtime.memory import aligned_empty, working_memory
from binsparse.runtime.threads import ordered_map, thread_count
from binsparse.storage.scratch import ScratchFile
from binsparse.tree.disk_sort import MOST_SORTING_THREADS, Entries, groups_of

#: More at a time would leave the cache, so stretches grow only to keep their number down.
USUAL_ENTRIES, USUAL_STRETCHES = 1 << 22, 128


class DiskTransposer:
    def __init__(self, view: View, axis: int) -> None:
        """`axis` is to lead. It is called the columns here, and the other one the rows."""
        self.view, self.axis, outline = view, axis, view.outline
        self.columns, self.threads = outline.shape[axis], min(thread_count(), MOST_SORTING_THREADS)
        self.index_type = signed_type(max(outline.shape[1 - axis], self.columns))
        # Each thread holds a stretch in both orders, and reading and writing hold three more.
        # Each thread's heap also keeps about one that has been freed.
        width = (3 * self.threads + 5) * (self.index_type.itemsize + outline.dtype.itemsize)
        usual = max(USUAL_ENTRIES, 8 * self.columns, outline.count // USUAL_STRETCHES)
        self.most = max(min(working_memory() // width, usual), 1)
        self.count = 0
        self._file = ScratchFile()
        #: For each stretch, the offsets of its pointers, indices and values.
        self._spills: list[list[int]] = []

    @property
    def pays_off(self) -> bool:
        """Each stretch has a pointer for every column."""
        return 4 * self.columns <= self.most and self.view.streams_along(1 - self.axis)

    def close(self) -> None:
        self._file.close()

    def _spans(self) -> Iterator[tuple[int, int]]:
        first = load = 0
        for start, stop, entries in self.view.stretches(1 - self.axis):
            if load and load + max(entries, stop - start) > self.most:
                yield first, start
                first, load = start, 0
            load += max(entries, stop - start)
        yield first, self.view.outline.shape[1 - self.axis]

    def _flip(self, stretch: tuple[int, RawTensor]) -> list[Array]:
        flipped = reformat(stretch[1], NAMED["CSC" if self.axis else "CSR"])
        pointers, rows = flipped.indices
        rows = rows.astype(self.index_type, copy=False)
        rows += stretch[0]
        return [pointers.astype(np.int64), rows, flipped.values()]

    def read_source(self) -> None:
        def read(span: tuple[int, int]) -> tuple[int, RawTensor]:
            return span[0], self.view.span(1 - self.axis, *span)

        self._totals = np.zeros(self.columns + 1, np.int64)
        # One thread reads, and in order, which is what verifies the checksums.
        with (
            silently() as progress,
            closing(ordered_map(read, list(self._spans()), 1)) as stretches,
        ):
            progress.stage("reading", self.view.outline.count)
            with closing(ordered_map(self._flip, stretches, self.threads)) as flipped:
                for arrays in flipped:
                    self._spills.append(list(map(self._file.append, arrays)))
                    self._totals += arrays[0]
                    progress.advance(arrays[1].size)
        self.count = int(self._totals[-1])

    def _merged(self, task: tuple[int, int, Array]) -> Entries:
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
        for field, dtype in ((1, self.index_type), (2, self.view.outline.dtype)):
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

    def sorted(self) -> Generator[Entries, None, None]:
        """Blocks that follow each other, none of them empty."""
        with closing(ordered_map(self._merged, self._tasks(), self.threads)) as blocks:
            yield from (entries for entries in blocks if entries[0].size)
