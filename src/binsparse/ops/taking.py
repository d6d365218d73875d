"""Taking some *slots* of a tensor: the rows of a dense root, or the entries of a sparse one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from binsparse.blocks.runs import Ranges, Runs, scaled, total
from binsparse.blocks.sources import Source, gather
from binsparse.blocks.types import signed_type
from binsparse.errors import FormatError
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime.memory import Array


def take(raw: RawTensor, slots: Ranges) -> RawTensor:
    """The slots in memory, with no structure. Their indices are unchecked.

    Slots in a file must ascend.
    """
    layout, shape, arrays = raw.layout, list(raw.stored_shape), raw.indices
    if not layout.levels[0].sparse:
        shape[0] = total(slots)
    taken: list[Array] = []
    positions = slots
    for is_sparse, axes, pointer_name, index_names in layout.stack:
        if pointer_name:
            source, count = arrays[len(taken)], arrays[len(taken) + 1].size
            pointers, positions = _follow(source, positions, count, pointer_name)
            taken.append(pointers)
        for _ in index_names:
            taken.append(gather(arrays[len(taken)], positions))
        if not is_sparse and axes.stop > 1:
            positions = scaled(positions, math.prod(shape[axes.start or 1 : axes.stop]))
    element = take_values(raw.element, positions)
    return RawTensor(
        layout,
        layout.to_logical(shape),
        taken,
        element,
        None,
        raw.fill,
        raw.attrs,
        raw.sums_duplicates,
    )


def take_values(element: Element, positions: Ranges) -> Element:
    if element.iso:
        return Element(gather(element.values, range(1)), count=total(positions))
    return Element(gather(element.values, positions))


def _follow(source: Any, parents: Ranges, count: int, name: str) -> tuple[Array, Ranges]:
    """The parents' pointers, counted from 0, and the positions to which they point."""
    if isinstance(parents, range):
        pointers = gather(source, range(parents.start, parents.stop + 1))
        first, last = pointers.item(0), pointers.item(-1)
        # Those between are checked with the indices.
        if 0 <= first <= last <= count and (parents.start or not first):
            if parents.stop + 1 < source.size or last == count:
                return pointers - first, range(first, last)
    else:
        fenced = Runs(parents.starts, parents.stops + 1)
        pointers = gather(source, fenced).astype(np.int64)
        firsts = fenced.offsets
        lasts = firsts + parents.lengths
        below, steps = Runs(pointers[firsts], pointers[lasts]), np.diff(pointers)
        lengths = np.delete(steps, lasts[:-1])
        # A file is read in ascending runs, so there even the skipped ranges must not fall.
        if not pointers.size or not (
            (steps if isinstance(source, Source) else lengths).min(initial=0) < 0
            or pointers.min() < 0
            or pointers.max() > count
            or below.starts[parents.starts == 0].any()
            or (below.stops[parents.stops == source.size - 1] != count).any()
        ):
            rebased = np.zeros(lengths.size + 1, signed_type(below.total))
            np.cumsum(lengths, out=rebased[1:])
            return rebased, below.merged()
    name = getattr(source, "name", name)
    raise FormatError(f"array {name!r}: the pointers do not rise from 0 to {count}")
