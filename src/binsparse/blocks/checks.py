"""Checks of pointers and indices, made block by block from any thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from binsparse.blocks.sources import Source
from binsparse.errors import FormatError
from binsparse.kernels.arrays import NO_POINTERS, inspect_indices
from binsparse.runtime.caching import cached_property
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array

#: Gives the pointers whose values lie in a half-open range, perhaps in several pieces.
PointersBetween = Callable[[int, int], Iterator[Array]]


def _limit(indices: Array, extent: int) -> int:
    return min(extent, 1 << (8 * indices.itemsize - (indices.dtype.kind == "i")))


def check_bounds(indices: Array, extent: int, name: str, start: int | None = None) -> None:
    """`start` is the position of the first index in its array, where that is known."""
    if not indices.size:
        return
    # Seen as unsigned, a negative index is a huge one, so one pass finds both faults.
    unsigned = indices.view(f"u{indices.itemsize}")
    limit = _limit(indices, extent)
    if int(unsigned.max()) >= limit:
        offset = int(np.argmax(unsigned >= limit))
        where = "" if start is None else f" at position {start + offset}"
        cause = "negative" if indices[offset] < 0 else f"out of range for an axis of size {extent}"
        raise FormatError(f"array {name!r}: index {indices[offset]}{where} is {cause}")


def pointers_between(pointers: Array, low: int, high: int) -> Array:
    # A Python integer as the key would make NumPy widen the whole array first.
    first, last = pointers.searchsorted(np.array([low, high], pointers.dtype))
    return pointers[first:last]


class PointerCheck:
    """Pointers start at 0, never decrease, and end at the number of indices."""

    def __init__(self, source: Source, count: int) -> None:
        self.source, self.count = source, count
        self.edges: dict[int, tuple[int, int]] = {}
        self.has_empty = False
        self._posts: dict[int, Array] = {}

    def fault(self, cause: str) -> FormatError:
        return FormatError(f"array {self.source.name!r}: {cause}")

    def _fall(self, before: int, after: int, position: int) -> FormatError:
        return self.fault(f"pointers fall from {before} to {after} at position {position}")

    def __call__(self, start: int, blocks: Sequence[Array]) -> None:
        (block,) = blocks
        first, last = int(block[0]), int(block[-1])
        if start == 0 and first != 0:
            raise self.fault(f"the first pointer is {first}, not 0")
        if (block[1:] <= block[:-1]).any():
            self.has_empty = True
            if (falls := block[1:] < block[:-1]).any():
                offset = int(falls.argmax())
                raise self._fall(block[offset], block[offset + 1], start + offset + 1)
        if start + block.size == self.source.size and last != self.count:
            raise self.fault(f"the last pointer is {last}, but there are {self.count} indices")
        self.edges[start] = first, last
        self._posts[start] = block[:: SIZES.fence_items].copy()

    def finish(self) -> None:
        """Check the boundaries between blocks."""
        for previous, start in pairwise(sorted(self.edges)):
            before, after = self.edges[previous][1], self.edges[start][0]
            self.has_empty |= after == before
            if after < before:
                raise self._fall(before, after, start)

    @cached_property
    def _fences(self) -> tuple[list[int], Array]:
        """The positions, and values, of the pointers that were set aside."""
        starts = sorted(self._posts)
        ends = [*starts[1:], self.source.size]
        positions = [
            at for span in zip(starts, ends, strict=True) for at in range(*span, SIZES.fence_items)
        ]
        return [*positions, self.source.size], np.concatenate([self._posts[at] for at in starts])

    def reread(self, low: int, high: int) -> Iterator[Array]:
        """Find pointers in the source again, when no copy of them is kept on the host."""
        positions, values = self._fences
        after, last = values.searchsorted(np.array([low, high], values.dtype)).tolist()
        # A long run of empty parents can lie between two indices.
        for first in range(max(after - 1, 0), last, SIZES.fence_items):
            start, stop = positions[first], positions[min(first + SIZES.fence_items, last)]
            yield pointers_between(self.source.read(start, stop), low, high)


class _Edge(NamedTuple):
    first: tuple[int, ...]
    last: tuple[int, ...]
    opens_parent: bool


class IndexCheck:
    """Indices are in range. Disorder is only noted, since sorting repairs it."""

    def __init__(
        self, sources: Sequence[Source], shape: Sequence[int], pointers: PointersBetween | None
    ) -> None:
        self.sources, self.shape, self.pointers = sources, shape, pointers
        self.edges: dict[int, _Edge] = {}
        self.disorder: list[int] = []

    def __call__(self, start: int, blocks: Sequence[Array]) -> None:
        pieces = iter(self.pointers(start, start + blocks[0].size) if self.pointers else ())
        pointers = next(pieces, NO_POINTERS)
        for piece in pieces:  # Most of these are those of empty parents, and so repeat.
            pointers = np.union1d(pointers, piece)
        found = inspect_indices(blocks, pointers, start)
        for source, extent, block, largest in zip(
            self.sources, self.shape, blocks, found.largest, strict=True
        ):
            if largest >= _limit(block, extent):
                check_bounds(block, extent, source.name, start)
        if found.disorder:
            self.disorder.append(start + found.disorder)
        opens_parent = bool(pointers.size and pointers[0] == start)
        first, last = (tuple(int(block[end]) for block in blocks) for end in (0, -1))
        self.edges[start] = _Edge(first, last, opens_parent)

    def first_disorder(self) -> int | None:
        boundaries = [
            start
            for (_, before), (start, after) in pairwise(sorted(self.edges.items()))
            if not after.opens_parent and after.first <= before.last
        ]
        return min(self.disorder + boundaries, default=None)
