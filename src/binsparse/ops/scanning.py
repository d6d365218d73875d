"""Reading part of a stored tensor along its leading axis, or all of it a block at a time."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from binsparse.blocks.checks import check_bounds
from binsparse.blocks.reader import NOWHERE, Reader
from binsparse.blocks.runs import Runs
from binsparse.blocks.sources import item_at
from binsparse.blocks.types import Array, signed_type
from binsparse.errors import FormatError
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import check_sizes, read
from binsparse.ops.structure import both_triangles, check_triangle
from binsparse.runtime.caching import cached_property
from binsparse.runtime.call import current
from binsparse.runtime.memory import reserve
from binsparse.runtime.sizes import SIZES


class Scanner:
    """Addresses a tensor by its root's *slots*: a dense root's rows, or a sparse root's entries."""

    def __init__(self, raw: RawTensor) -> None:
        check_sizes(raw)
        self.raw, self.root, self._leading = raw, raw.root, raw.root._leading()
        self.extent = self.root.shape[0]
        self.slot_count, self._row_width = self.root._slots()

    @property
    def seekable(self) -> bool:
        """Whether a leading index can be found without a scan."""
        return not self._leading or self._fences is not None

    @cached_property
    def _fences(self) -> Array | None:
        """One pass over the leading indices, since a binary search cannot notice disorder."""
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
        seams = pairwise(edge for _, edge in sorted(edges.items()))
        return None if any(falls) or any(b[0] < a[1] for a, b in seams) else fences

    def _first_slots(self, indices: Array) -> Array:
        """The first slot whose leading index is not below each of these."""
        fences = self._fences
        assert self._leading and fences is not None
        if not fences.size or not indices.size:
            return np.zeros_like(indices)
        stretches = np.maximum(fences.searchsorted(indices) - 1, 0)
        needed, which = np.unique(stretches, return_inverse=True)
        starts = needed * SIZES.fence_items
        runs = Runs(starts, np.minimum(starts + SIZES.fence_items, self.slot_count))
        found = self._leading.gather(runs.merged()).astype(np.int64).searchsorted(indices)
        slots: Array = (starts - runs.offsets)[which] + found
        return slots

    def slots(self, rows: Runs) -> Runs:
        """The slots that hold ascending runs of the leading axis."""
        if not self._leading:
            return rows.merged()
        return Runs(*np.split(self._first_slots(np.concatenate(rows)), 2)).merged()

    def _values_before(self, slot: int) -> int:
        return self.root.level._values_before(slot * self._row_width)

    def _take(self, slots: Runs) -> RawTensor:
        level = self.root._take_slots(slots)
        try:
            return read(replace(self.raw, level=level, structure=None))
        except FormatError as error:
            raise FormatError(f"{error} (counting within the part that was read)") from None

    def rows(self, rows: Runs, slots: Runs | None = None) -> RawTensor:
        """Ascending runs of the leading axis, renumbered from 0. A structure is not expanded."""
        slots = self.slots(rows) if slots is None else slots
        if slots.starts.size:
            # The span bounds the runs' size. Only a span that is too large needs a closer look.
            span = self._values_before(int(slots.stops[-1])) - self._values_before(
                int(slots.starts[0])
            )
            share = slots.total / int(slots.stops[-1] - slots.starts[0])
            reserve(int(span * share * self.raw.nbytes / max(self.raw.count, 1)), "the slice")
        part = self._take(slots)
        return replace(part, level=part.root._renumbered(rows))

    def slot_cuts(self, entries: int) -> list[int]:
        """Cuts that leave at most `entries` values, or else one slot, between neighbours."""
        if not self.raw.count and self.slot_count > SIZES.block_entries**2:
            return [0, self.slot_count]  # A huge dense axis over an empty one has nothing to cut.
        cuts = [0]
        most_slots = max(max(entries, SIZES.block_entries) // max(self._row_width, 1), 1)
        while (start := cuts[-1]) < self.slot_count:
            ends = range(start + 1, min(start + most_slots, self.slot_count) + 1)
            fitting = bisect_right(
                ends, self._values_before(start) + entries, key=self._values_before
            )
            cuts.append(start + max(fitting, 1))
        return cuts

    @cached_property
    def block_cuts(self) -> list[int]:
        """Where it can, a block holds whole rows, so that no repeat hides across a seam."""
        if not self._leading or not self.seekable:
            return self.slot_cuts(SIZES.block_entries)
        slots: list[int] = self._first_slots(np.array(self.row_cuts())).tolist()
        return slots

    def row_cuts(self, blocks_merged: int = 1) -> list[int]:
        """Cuts of the leading axis, balanced by entries. There is always at least one block."""
        cuts = self.slot_cuts(SIZES.block_entries * blocks_merged)[1:-1]
        if not self.seekable:
            cuts = sorted({cut * self.extent // self.slot_count for cut in cuts} - {0})
        elif self._leading:
            cuts = sorted({item_at(self._leading, cut) for cut in cuts} - {0})
        return [0, *cuts, self.extent]

    def parts(self, slots: Runs | None = None) -> Iterator[tuple[Runs, RawTensor]]:
        """The given slots, or all, a bounded number of entries at a time."""
        slots = Runs.span(0, self.slot_count) if slots is None else slots
        progress = current().progress
        progress.stage("scanning", slots.total)
        for start, stop in pairwise(self.block_cuts):
            if (piece := slots.within(start, stop)).total:
                yield piece, self._take(piece)
                progress.advance(piece.total)

    def values_before(self, rows: Sequence[int]) -> list[int]:
        """How many values lie before each of these leading indices, if it is seekable."""
        slots = self._first_slots(np.array(rows)).tolist() if self._leading else rows
        return list(map(self._values_before, slots))

    def entries(self, slots: Runs | None = None) -> Iterator[tuple[list[Array], Element]]:
        """Blocks of logical entries, with those that a structure implies."""
        structure, axis = self.raw.structure, self.raw.layout.order[0]
        for piece, part in self.parts(slots):
            coordinates = part.coordinates()
            if not self._leading and piece.starts.size == 1:
                dtype = signed_type(self.extent)
                coordinates[axis] = np.add(coordinates[axis], int(piece.starts[0]), dtype=dtype)
            elif not self._leading and part.count:
                rows = piece.positions().astype(signed_type(self.extent))
                coordinates[axis] = rows[coordinates[axis]]
            if structure:
                check_triangle(structure, coordinates, part.element.values)
                yield both_triangles(structure, coordinates, part.element)
            else:
                yield coordinates, part.element
