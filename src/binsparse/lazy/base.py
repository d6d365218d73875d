"""The interface of a tensor that is read in parts."""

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

#: Reordering a tensor in memory takes up to this many times its entries.
COPIES = 4


def has_room_for(size: int) -> bool:
    return COPIES * size <= working_memory()


def fits_in_memory(header: Header, entries: int | None = None) -> bool:
    """Whether the tensor, or this many of its entries, can be reordered in the working memory."""
    width = 4 * header.ndim + header.dtype.itemsize
    if entries is not None:
        return entries <= 2 * SIZES.block_entries or has_room_for(entries * width)
    size = max(header.nbytes, 0 if header.layout.all_dense else header.count * width)
    return has_room_for(size * (2 if header.structure else 1))


def entries_that_fit(header: Header) -> int:
    """How many can be reordered in the working memory, with the widest indices."""
    return working_memory() // (COPIES * (8 * header.ndim + header.dtype.itemsize))


class Cuts(NamedTuple):
    """An axis divided into one or more blocks."""

    #: From 0 to the size of the axis.
    positions: Array
    #: About how many entries lie before each position.
    before: Array

    @classmethod
    def even(cls, extent: int, count: int, entries: int) -> Cuts:
        """For `count` entries that are taken to be spread evenly."""
        step = max(extent * entries // count if count else extent, 1)
        positions = np.array([*range(0, max(extent, 1), step), extent], np.int64)
        return cls(positions, (positions * (count / max(extent, 1))).round().astype(np.int64))

    @property
    def largest(self) -> int:
        return int(np.diff(self.before).max())

    def merged(self, entries: int, rows: int | None = None) -> Cuts:
        """Neighbouring blocks joined, as long as they stay within these limits."""
        kept, (positions, before) = [0], self
        while (start := kept[-1]) < positions.size - 1:
            stop = before.searchsorted(int(before[start]) + entries, "right")
            if rows:
                stop = min(stop, positions.searchsorted(int(positions[start]) + rows, "right"))
            kept.append(max(int(stop) - 1, start + 1))
        return Cuts(positions[kept], before[kept])

    def bounds(self, most_rows: int | None = None) -> Iterator[Bounds]:
        """Each block, divided further if it has too many rows. An empty axis has one."""
        for start, stop in pairwise(self.positions.tolist()):
            step = most_rows or max(stop - start, 1)
            yield from ((n, min(n + step, stop)) for n in range(start, max(stop, 1), step))


class Lazy(ABC):
    """Whatever it gives is checked, and belongs to the caller."""

    header: Header
    #: What errors call it.
    name = "an array"
    #: Whether it can be opened again, in any process and whatever is written meanwhile.
    can_reopen = True
    #: The axes that end at the last entry only because its file states no size for them.
    open_axes: tuple[int, ...] = ()

    @abstractmethod
    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        """With an item for every axis, though those of other `axes` may be empty."""

    @abstractmethod
    def select(self, picks: Sequence[Pick]) -> RawTensor:
        """Every combination of the axes' distinct, ascending indices, with no structure."""

    @abstractmethod
    def cuts(self, axis: int, entries: int) -> Cuts | None:
        """Blocks of about `entries` each. None if a block would cost as much to read as all."""

    def entries(self) -> Iterator[Entries]:
        """Every entry of both triangles, a block at a time, in any order. Duplicates add up."""
        axis, extent = self.best_axis, self.header.shape[self.best_axis]
        bounds, again = tee(self.any_cuts(axis, SIZES.block_entries).bounds())
        with closing(self.blocks(axis, bounds)) as blocks:
            for (start, _), block in zip(again, blocks, strict=True):
                entries = block.entries()
                moved = np.add(entries.coordinates[axis], start, dtype=signed_type(extent))
                entries.coordinates[axis] = moved
                yield entries

    def blocks(self, axis: int, bounds: Iterable[Bounds]) -> Generator[RawTensor, None, None]:
        """Ranges that together cover an axis. Each is read while the last is in use."""
        return ordered_map(lambda pair: self.block(axis, *pair), bounds, 1)

    def load(self, shared: bool = False) -> RawTensor:
        """The whole tensor, which may keep its structure. `shared` spares a copy of its arrays."""
        return self.select([range(size) for size in self.header.shape])

    def in_file(self) -> AbstractContextManager[RawTensor | None]:
        """Its unread arrays, if it has such, for reading them straight into their destination."""
        return nullcontext()

    def in_use(self) -> AbstractContextManager[object]:
        """Within this, the options of its file hold, and errors name the file."""
        return nullcontext()

    def detached(self) -> Lazy:
        """The same tensor, which outlives the `with` block of any file that it came from."""
        return self

    @property
    def in_memory(self) -> bool:
        return False

    @property
    def best_axis(self) -> int:
        """The one along which it is cheapest to cut."""
        return self.header.layout.order[0]

    def shortest_read(self) -> int:
        """The fewest neighbouring entries that are worth reading at a random place."""
        return SIZES.run_entries

    def block(self, axis: int, start: int, stop: int) -> RawTensor:
        picks = [range(size) for size in self.header.shape]
        return self.select([*picks[:axis], range(start, stop), *picks[axis + 1 :]])

    def any_cuts(self, axis: int, entries: int) -> Cuts:
        """`cuts`, or else as few blocks as the working memory allows."""
        if cuts := self.cuts(axis, entries):
            return cuts
        header, count = self.header, self.header.most_entries
        entries = count if fits_in_memory(header) else max(entries_that_fit(header), entries)
        return Cuts.even(header.shape[axis], count, entries)
