"""The interface of a tensor that is read a block at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import pairwise, tee
from typing import NamedTuple, TypeAlias

import numpy as np

from binsparse.blocks.types import signed_type
from binsparse.model.raw_tensor import Entries, Header, RawTensor
from binsparse.ops.keys import Pick
from binsparse.ops.labels import EVERY_AXIS, Labels
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array, working_memory
from binsparse.runtime.threads import ordered_map

#: The start and stop of a range of one axis.
Bounds: TypeAlias = tuple[int, int]

#: Reordering a tensor in memory takes up to this many times the size of its entries.
COPIES = 4


def has_room_for(size: int) -> bool:
    return COPIES * size <= working_memory()


def fits_in_memory(header: Header, entries: int | None = None) -> bool:
    """Return whether the tensor, or this many of its entries, can be sorted in working memory."""
    width = 4 * header.ndim + header.dtype.itemsize
    if entries is not None:
        return entries <= 2 * SIZES.block_entries or has_room_for(entries * width)
    size = max(header.nbytes, 0 if header.layout.all_dense else header.count * width)
    return has_room_for(size * (2 if header.structure else 1))


def entries_that_fit(header: Header) -> int:
    """Return how many entries can be sorted in working memory, assuming 64-bit indices."""
    return working_memory() // (COPIES * (8 * header.ndim + header.dtype.itemsize))


class Cuts(NamedTuple):
    """The boundaries that divide an axis into one or more blocks."""

    #: The boundaries, ascending from 0 to the size of the axis.
    positions: Array
    #: About how many entries lie before each position.
    before: Array

    @classmethod
    def even(cls, extent: int, count: int, entries: int) -> Cuts:
        """Return blocks of about `entries` each, assuming `count` entries spread evenly."""
        step = max(extent * entries // count if count else extent, 1)
        positions = np.array([*range(0, max(extent, 1), step), extent], np.int64)
        return cls(positions, (positions * (count / max(extent, 1))).round().astype(np.int64))

    @property
    def largest(self) -> int:
        return int(np.diff(self.before).max())

    def merged(self, entries: int, rows: int | None = None) -> Cuts:
        """Merge neighbouring blocks, as long as the result stays within `entries` and `rows`."""
        kept, (positions, before) = [0], self
        while (start := kept[-1]) < positions.size - 1:
            stop = before.searchsorted(int(before[start]) + entries, "right")
            if rows:
                stop = min(stop, positions.searchsorted(int(positions[start]) + rows, "right"))
            kept.append(max(int(stop) - 1, start + 1))
        return Cuts(positions[kept], before[kept])

    def bounds(self, most_rows: int | None = None) -> Iterator[Bounds]:
        """Yield each block's range, split to fit `most_rows`. An empty axis yields (0, 0)."""
        for start, stop in pairwise(self.positions.tolist()):
            step = most_rows or max(stop - start, 1)
            yield from ((n, min(n + step, stop)) for n in range(start, max(stop, 1), step))


class Lazy(ABC):
    """A tensor that is read on demand. The data it returns is validated and owned by the caller."""

    header: Header
    #: The tensor's name in error messages.
    name = "an array"
    #: Whether the tensor can be reopened in any process, whatever is written in the meantime.
    can_reopen = True
    #: The axes whose size is inferred from the largest index, because the file states none.
    open_axes: tuple[int, ...] = ()

    @abstractmethod
    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        """Return the labels of every axis. Axes not in `axes` may be left empty."""

    @abstractmethod
    def select(self, picks: Sequence[Pick]) -> RawTensor:
        """Read distinct, ascending picks, as `np.ix_` would. The result has no structure."""

    @abstractmethod
    def cuts(self, axis: int, entries: int) -> Cuts | None:
        """Split an axis into blocks of about `entries`. Return None if each costs a full read."""

    def entries(self) -> Iterator[Entries]:
        """Yield all entries (both triangles) in blocks, in any order. Callers sum duplicates."""
        axis, extent = self.best_axis, self.header.shape[self.best_axis]
        bounds, again = tee(self.any_cuts(axis, SIZES.block_entries).bounds())
        with closing(self.blocks(axis, bounds)) as blocks:
            for (start, _), block in zip(again, blocks, strict=True):
                entries = block.entries()
                moved = np.add(entries.coordinates[axis], start, dtype=signed_type(extent))
                entries.coordinates[axis] = moved
                yield entries

    def blocks(self, axis: int, bounds: Iterable[Bounds]) -> Generator[RawTensor, None, None]:
        """Yield a block for each range in `bounds`, which cover the axis, reading one ahead."""
        return ordered_map(lambda pair: self.block(axis, *pair), bounds, 1)

    def load(self, shared: bool = False) -> RawTensor:
        """Read the whole tensor, which may keep its structure. `shared` allows skipping a copy."""
        return self.select([range(size) for size in self.header.shape])

    def in_file(self) -> AbstractContextManager[RawTensor | None]:
        """Provide the unread arrays, if any, for reading directly into their destination."""
        return nullcontext()

    def in_use(self) -> AbstractContextManager[object]:
        """Return a context in which the file's options apply and errors name the file."""
        return nullcontext()

    def detached(self) -> Lazy:
        """Return the same tensor in a form that stays usable after its file's `with` block."""
        return self

    @property
    def in_memory(self) -> bool:
        return False

    @property
    def best_axis(self) -> int:
        """The axis along which blocks are cheapest to read."""
        return self.header.layout.order[0]

    def shortest_read(self) -> int:
        """Return the fewest consecutive entries that are worth one random read."""
        return SIZES.run_entries

    def block(self, axis: int, start: int, stop: int) -> RawTensor:
        picks = [range(size) for size in self.header.shape]
        return self.select([*picks[:axis], range(start, stop), *picks[axis + 1 :]])

    def any_cuts(self, axis: int, entries: int) -> Cuts:
        """Return `cuts`, or if that is None, as few blocks as the working memory allows."""
        if cuts := self.cuts(axis, entries):
            return cuts
        header, count = self.header, self.header.most_entries
        entries = count if fits_in_memory(header) else max(entries_that_fit(header), entries)
        return Cuts.even(header.shape[axis], count, entries)
