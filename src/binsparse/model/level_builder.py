"""Turning sorted entries, or blocks of rows, into the arrays of any layout."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from binsparse.blocks.runs import group_starts
from binsparse.blocks.types import INT64, DType, signed_type
from binsparse.model.layouts import Layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime.memory import Array, reserve

#: The next items to append to some of a tensor's arrays, by array name. A sparse last level's
#: indices are in the same piece as their values. An iso value is broadcast, not copied.
Piece: TypeAlias = dict[str, Array]


def leaf_arrays(layout: Layout) -> list[str]:
    """Return the names of the arrays that have one item per stored value."""
    return [*(layout.stack[-1].indices if layout.stack else ()), "values"]


class LevelBuilder:
    """Builds a layout's arrays from consecutive batches of either rows or entries.

    Pointers and padded dense values come `step` items at a time, or whole if `step` is None.
    """

    def __init__(
        self, layout: Layout, stored_shape: Sequence[int], fill: Array, step: int | None = None
    ) -> None:
        self.layout, self.shape, self.fill, self.step = layout, list(stored_shape), fill, step
        self.counts = dict.fromkeys([*layout.index_arrays, "values"], 0)
        self.rows = 0
        self._leaves = leaf_arrays(layout)
        self._last: list[int] = []

    def _counted(self, piece: Piece) -> Piece:
        for name, items in piece.items():
            self.counts[name] += items.size
        return piece

    def add_rows(self, block: RawTensor) -> Piece:
        """Return the piece for the next block of rows, which must be valid and in this layout."""
        piece = dict(block.arrays)
        for name, items in piece.items():
            if name.startswith("pointers"):
                before = self.counts[name.replace("pointers_to", "indices")]
                own = items[bool(self.counts[name]) :]
                piece[name] = np.add(own, before, dtype=INT64, casting="unsafe")
            elif name == "indices_0" and self.rows:
                dtype = signed_type(self.rows + block.stored_shape[0])
                piece[name] = np.add(items, self.rows, dtype=dtype, casting="unsafe")
            elif name not in self._leaves:
                piece[name] = items.copy()  # A sink may hold it until the write ends.
        if block.element.iso:
            piece["values"] = np.broadcast_to(piece["values"], block.count)
        self.rows += block.stored_shape[0]
        return self._counted(piece)

    def add_entries(
        self, columns: Sequence[Array], values: Array, is_last: bool = False
    ) -> Iterator[Piece]:
        """Yield the pieces for a batch of sorted entries without duplicates.

        `columns` has an index array per stored axis. Only the last batch may be empty.
        """
        owners: Array | None = None  # Each entry's position in the levels so far.
        positions, depth = 1, 0  # How many positions those levels have so far.
        for kind in self.layout.levels:
            axes = range(depth, depth := depth + kind.rank)
            if not kind.sparse:
                shape = self.shape[axes.start : axes.stop]
                positions *= math.prod(shape)
                if values.size and not self.step:
                    reserve(positions, f"a dense level of shape {shape}", is_by_shape=True)
                for axis in axes:
                    above = None if owners is None else owners.astype(INT64) * self.shape[axis]
                    owners = columns[axis] if above is None else above + columns[axis]
                continue
            piece = {f"indices_{axis}": columns[axis] for axis in axes}
            before, parents, owners = self.counts[f"indices_{axes.start}"], owners, None
            if depth < len(self.shape):  # Entries with the same index prefix share a position.
                starts = group_starts(columns[:depth])
                starts[:1] = self._last[:depth] != [int(n) for c in columns[:depth] for n in c[:1]]
                heads = np.flatnonzero(starts)
                piece = {name: column[heads] for name, column in piece.items()}
                parents = None if parents is None else parents[heads]
                owners = np.cumsum(starts, dtype=signed_type(before + values.size)) + (before - 1)
            else:
                piece["values"] = values
            if parents is not None and (is_last or parents.size):
                stop = positions + 1 if is_last else int(parents[-1]) + 1
                yield from self._pointers(axes.start, parents, stop, columns[axes.start].dtype)
            yield self._counted(piece)
            positions = self.counts[f"indices_{axes.start}"]
        self._last = [int(index) for column in columns for index in column[-1:]]
        if not self.layout.ends_sparse:
            owners = np.zeros(values.size, INT64) if owners is None else owners
            yield from self._padded(owners, values, positions if is_last else int(owners[-1]) + 1)

    def finish(self) -> Iterator[Piece]:
        """Complete the arrays after `add_entries`."""
        nothing = [np.empty(0, INT64)] * len(self.shape)
        return self.add_entries(nothing, np.empty(0, self.fill.dtype), is_last=True)

    def _ranges(self, name: str, owners: Array, stop: int) -> Iterator[tuple[int, int, slice]]:
        """Split the rest of an array, up to `stop`, into ranges. Yield each with its entries."""
        start = self.counts[name]
        step = self.step or max(stop - start, 1)
        for first in range(start, stop, step):
            last = min(first + step, stop)
            # A key of a wider type would make NumPy widen the whole array first.
            keys = np.array([first, last], np.promote_types(owners.dtype, signed_type(last)))
            yield first, last, slice(*owners.searchsorted(keys).tolist())

    def _pointers(self, depth: int, owners: Array, stop: int, dtype: DType) -> Iterator[Piece]:
        name, before = f"pointers_to_{depth}", self.counts[f"indices_{depth}"]
        dtype = np.promote_types(dtype, signed_type(before + owners.size))
        reserve(
            min(stop, self.step or stop) * (dtype.itemsize + 16),
            f"pointers for {stop - 1:,} rows (COO, DCSR and CSF need none)",
            is_by_shape=True,
        )
        for first, last, part in self._ranges(name, owners, stop):
            own = owners[part].astype(INT64) - first if first else owners[part]
            pointers = _first_entries(own, last - first, dtype)
            if before + part.start:
                pointers += before + part.start
            yield self._counted({name: pointers})

    def _padded(self, owners: Array, values: Array, stop: int) -> Iterator[Piece]:
        """Yield a dense last level's values, with the fill value wherever there is no entry."""
        if self.counts["values"] + values.size == stop:
            yield self._counted({"values": values})
            return
        size = min(stop, self.step or stop) * self.fill.itemsize
        reserve(size, f"a dense array of shape {self.shape}", is_by_shape=True)
        for first, last, part in self._ranges("values", owners, stop):
            padded = np.full(last - first, self.fill)
            padded[owners[part].astype(INT64, copy=False) - first] = values[part]
            yield self._counted({"values": padded})


def _first_entries(owners: Array, positions: int, dtype: DType) -> Array:
    """Return, for each position, how many of the ascending `owners` are less than it."""
    if 8 * owners.size < positions:  # Searching for each position would take far longer.
        lengths: Array = np.diff(owners.astype(np.intp), prepend=-1, append=positions - 1)
        return np.repeat(np.arange(owners.size + 1, dtype=dtype), lengths)
    if owners.size < 8 * positions:  # Counting beats searching, unless the rows are long.
        pointers = np.zeros(positions, dtype)
        np.cumsum(np.bincount(owners.astype(np.intp), minlength=positions)[:-1], out=pointers[1:])
        return pointers
    keys = np.arange(positions, dtype=np.promote_types(owners.dtype, signed_type(positions)))
    return owners.searchsorted(keys).astype(dtype, copy=False)
