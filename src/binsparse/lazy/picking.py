"""A few columns of a stored CSR matrix (or rows of CSC), in one checked pass over its arrays."""

from __future__ import annotations

import threading

import numpy as np

from binsparse.blocks.reader import NOWHERE, Reader
from binsparse.blocks.sources import Source
from binsparse.blocks.types import Array
from binsparse.kernels.picking import ColumnPicker, rows_of
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, RawTensor
from binsparse.ops.loading import read_levels
from binsparse.runtime.memory import reserve

# The picker has a table of the columns, and the pointers are held whole.
MOST_COLUMNS = 1 << 27


def can_pick(raw: RawTensor) -> bool:
    in_a_file = all(isinstance(array, Source) for array in raw.indices)
    is_plain = raw.layout.is_compressed and not raw.structure and not raw.element.iso
    return is_plain and in_a_file and raw.stored_shape[1] <= MOST_COLUMNS


def pick(raw: RawTensor, columns: Array) -> Entries | None:
    """The entries with these indices on the second stored axis. None if the file needs sorting."""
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

    def take_values(start: int, block: Array) -> None:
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
    reader = Reader(NOWHERE, taps={index_source: take_indices, raw.element.values: take_values})
    read_levels(raw.with_arrays([pointers, index_source]), reader)
    if reader.unordered or not entries:
        return None
    _, major, minor, values = entries
    return Entries(list(raw.layout.to_logical([major, minor])), Element(values))
