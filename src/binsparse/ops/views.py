"""A tensor that is read in parts, whether it lies in one place or is joined from many."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from binsparse.blocks.sources import Unread
from binsparse.blocks.types import Array, same_bits
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.indexing import Key, Pick, index, select_ascending
from binsparse.ops.labels import EVERY_AXIS, Labels, per_axis
from binsparse.ops.listing import listed
from binsparse.ops.loading import read, scan_is_ordered
from binsparse.ops.reshaping import dense_array, from_dense_array, transposed
from binsparse.ops.scanning import Scanner
from binsparse.ops.structure import both_triangles, check_triangle, expand, select
from binsparse.runtime.caching import cached_property
from binsparse.runtime.call import current
from binsparse.runtime.memory import working_memory
from binsparse.runtime.sizes import SIZES

#: Is given entries in any order: in-range indices for each axis, and their values. It may keep the
#: arrays, but not change them.
TakeEntries: TypeAlias = Callable[[Sequence[Array], Element], None]

#: Reordering a tensor in memory takes up to this many times its entries.
COPIES = 4
#: The chunks that a shuffle reads at a time, since those at its ends are decoded only for a part.
RUN_CHUNKS = 2


class Stretch(NamedTuple):
    """A span of one axis."""

    start: int
    stop: int
    #: About how many entries it holds.
    entries: int


def has_room_for(size: int) -> bool:
    return COPIES * size <= working_memory()


def fits_in_memory(outline: RawTensor, entries: int | None = None) -> bool:
    """Whether the tensor, or this many of its entries, can be reordered in the working memory."""
    width = 4 * outline.ndim + outline.dtype.itemsize
    if entries is not None:
        return entries <= 2 * SIZES.block_entries or has_room_for(entries * width)
    size = max(outline.nbytes, 0 if outline.layout.all_dense else outline.count * width)
    return has_room_for(size * (2 if outline.structure else 1))


def copied(raw: RawTensor) -> RawTensor:
    values = raw.element._with(raw.element.values.copy())
    return raw.with_arrays([array.copy() for array in raw.indices], values)


def without_arrays(raw: RawTensor) -> RawTensor:
    """An outline that holds no file open, and can be pickled."""
    *indices, values = (Unread(name, array.dtype, array.size) for name, array in raw.arrays.items())
    return raw.with_arrays(indices, raw.element._with(values))


def even_stretches(extent: int, count: int, entries: int) -> list[Stretch]:
    step = max(extent * entries // count if count else extent, 1)
    starts = range(0, max(extent, 1), step)
    return [Stretch(start, min(start + step, extent), min(entries, count)) for start in starts]


class View(ABC):
    #: Its shape, type, layout and header. Its count is the most that reading can give, in one
    #: triangle if it has a structure.
    outline: RawTensor
    #: What errors call it.
    name = "an array"
    #: Whether it can be opened again, in any process and whatever is written meanwhile.
    can_reopen = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.outline.shape

    def opened(self) -> AbstractContextManager[View]:
        """The view that does the reading. Its file stays open, and errors name it."""
        return nullcontext(self)

    def detached(self) -> View:
        """The same, but holding no file open, where that is possible."""
        return self

    @property
    def known_count(self) -> int | None:
        """The entries that reading gives, unless there are repeats to sum."""
        raw = self.outline
        return None if raw.structure or raw.layout.all_dense else raw.count

    @abstractmethod
    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        """With an item for every axis, though those of other `axes` may be empty."""

    @abstractmethod
    def transposed(self) -> View: ...

    @abstractmethod
    def select(self, wanted: Sequence[Pick]) -> RawTensor:
        """Every combination of the axes' distinct, ascending indices, with no structure."""

    @abstractmethod
    def index(self, key: Key) -> RawTensor: ...

    @abstractmethod
    def stretches(self, axis: int, blocks_merged: int = 1) -> list[Stretch]:
        """The axis in one or more parts that are good to read."""

    @abstractmethod
    def streams_along(self, axis: int) -> bool:
        """Whether the `stretches` fit in memory, and together cost one reading."""

    @abstractmethod
    def runs(self, longest: int) -> Array:
        """Cuts of axis 0, as close as reading allows, and no further apart than it needs."""

    @abstractmethod
    def feed(self, take: TakeEntries, expands: bool = True, sheds: Array | None = None) -> bool:
        """Hand over every entry, a block at a time, and say whether any repeats are to be summed.

        `expands` adds the entries that a structure implies. A dense tensor drops those of `sheds`.
        """

    def span(self, axis: int, start: int, stop: int) -> RawTensor:
        shape = self.outline.shape
        return self.select(
            [range(start, stop) if n == axis else range(size) for n, size in enumerate(shape)]
        )

    def whole(self) -> RawTensor:
        return self.select([range(size) for size in self.outline.shape])


class SingleView(View):
    """One tensor, whose arrays are in memory or in an open file."""

    def __init__(self, raw: RawTensor, labels: Labels = (), name: str = View.name) -> None:
        self.outline, self._labels, self.name = raw, labels, name

    @property
    def raw(self) -> RawTensor:
        return self.outline

    @cached_property
    def scanner(self) -> Scanner:
        return Scanner(self.raw)

    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        return per_axis(self._labels, self.outline.ndim, axes)

    def transposed(self) -> SingleView:
        return SingleView(transposed(self.raw), self.labels()[::-1], self.name)

    def _own(self, part: RawTensor) -> RawTensor:
        """Arrays that are in memory already must not be handed out twice."""
        return copied(part) if self.raw.in_memory else part

    def whole(self) -> RawTensor:
        return self._own(read(self.raw))

    def select(self, wanted: Sequence[Pick]) -> RawTensor:
        if all(len(pick) == size for pick, size in zip(wanted, self.raw.shape, strict=True)):
            return expand(self.whole())
        return self._own(replace(select_ascending(self.scanner, wanted), sums_duplicates=False))

    def index(self, key: Key) -> RawTensor:
        if not self.raw.ndim:
            return from_dense_array(dense_array(self.whole()).reshape(key.shape))
        return self._own(index(self.scanner, key))

    def seeks(self, axis: int) -> bool:
        raw = self.raw
        return raw.layout.order[0] == axis and not raw.structure and self.scanner.seekable

    def stretches(self, axis: int, blocks_merged: int = 1) -> list[Stretch]:
        if not self.seeks(axis):
            return unsought_stretches(self.outline, axis, blocks_merged)
        return self._balanced(blocks_merged)

    def _balanced(self, blocks_merged: int) -> list[Stretch]:
        cuts = self.scanner.row_cuts(blocks_merged)
        counts = np.diff(self.scanner.values_before(cuts)).tolist()
        return [Stretch(*span, count) for span, count in zip(pairwise(cuts), counts, strict=True)]

    @cached_property
    def _has_bounded_rows(self) -> bool:
        if not self.scanner.seekable:
            counts = np.diff([self.scanner._values_before(n) for n in self.scanner.block_cuts])
            return fits_in_memory(self.raw, int(counts.max(initial=0)))
        return fits_in_memory(self.raw, max(part.entries for part in self._balanced(1)))

    def streams_along(self, axis: int) -> bool:
        return self._has_bounded_rows if self.seeks(axis) else fits_in_memory(self.outline)

    def runs(self, longest: int, entries: int = 0) -> Array:
        arrays: list[Any] = list(self.outline.arrays.values())
        rows = self.outline.shape[0]
        if not self.seeks(0) or any(getattr(array, "sequential", False) for array in arrays):
            return spaced(rows, longest)
        # Without filters, a chunk is no more than a place in the file.
        chunk = max(getattr(array, "gap", 0) + 1 for array in arrays)
        entries = max(entries, SIZES.run_entries, RUN_CHUNKS * chunk)
        return spaced(rows, min(max(rows * entries // max(self.raw.count, 1), 1), longest))

    def _stored_blocks(self, take: TakeEntries) -> bool:
        raw, progress = self.raw, current().progress
        # A repeat within whole rows is found as they are read. Any other needs the sort.
        is_sound = self._has_bounded_rows and self.scanner.seekable
        may_sum = is_sound or scan_is_ordered(raw) or raw.sums_duplicates
        blocks: Iterable[tuple[list[Array], Element]] = (
            Scanner(replace(raw, structure=None)).entries()
            if raw.structure
            else self.scanner.entries()
        )
        if not self._has_bounded_rows:
            blocks = listed(raw, SIZES.block_entries)
            progress.stage("scanning", None)
        for coordinates, element in blocks:
            take(coordinates, element)
        return may_sum

    def feed(self, take: TakeEntries, expands: bool = True, sheds: Array | None = None) -> bool:
        structure, is_dense = self.outline.structure, self.outline.layout.all_dense

        def pass_on(coordinates: Sequence[Array], element: Element) -> None:
            if structure:
                check_triangle(structure, coordinates, element.values)
                if expands:
                    coordinates, element = both_triangles(structure, coordinates, element)
            if is_dense and sheds is not None:
                values = np.broadcast_to(element.values, element.count)
                kept = ~same_bits(values.astype(sheds.dtype, copy=False), sheds)
                coordinates, element = [axis[kept] for axis in coordinates], select(element, kept)
            take(coordinates, element)

        return self._stored_blocks(pass_on)


class ParsedView(SingleView):
    """Text, which is parsed whole when a part of it is needed, but can be fed as it is parsed."""

    def __init__(
        self,
        outline: RawTensor,
        parse: Callable[[], RawTensor],
        stream: Callable[[TakeEntries], RawTensor],
    ) -> None:
        super().__init__(outline)
        self._parse, self._stream = parse, stream

    @property
    def raw(self) -> RawTensor:
        return self._parse()

    def seeks(self, axis: int) -> bool:
        return False

    def transposed(self) -> SingleView:
        def stream(take: TakeEntries) -> RawTensor:
            return self._stream(lambda coordinates, element: take(coordinates[::-1], element))

        return ParsedView(transposed(self.outline), lambda: transposed(self.raw), stream)

    def _stored_blocks(self, take: TakeEntries) -> bool:
        return self._stream(take).sums_duplicates


def unsought_stretches(outline: RawTensor, axis: int, blocks_merged: int) -> list[Stretch]:
    """Where any part costs a reading of all, there are as few as memory allows."""
    extent, count = outline.shape[axis], outline.count
    if fits_in_memory(outline):
        return [Stretch(0, extent, count)]
    width = COPIES * (8 * outline.ndim + outline.dtype.itemsize)
    entries = max(working_memory() // width, blocks_merged * SIZES.block_entries)
    return even_stretches(extent, count * (2 if outline.structure else 1), entries)


def cuts_of(stretches: Sequence[Stretch]) -> Array:
    return np.array([0, *(stretch.stop for stretch in stretches)], np.int64)


def spaced(extent: int, step: int) -> Array:
    return np.append(np.arange(0, extent, step), extent)
