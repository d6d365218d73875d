"""The entries of a checked tensor a stretch of values at a time, however few its rows."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial

import numpy as np

from binsparse.blocks.runs import Runs
from binsparse.blocks.sources import as_source, item_at
from binsparse.blocks.types import Array
from binsparse.model.levels import Element, Sparse
from binsparse.model.raw_tensor import RawTensor


def _between(array: object, positions: Array) -> tuple[Array, int]:
    """The stretch of an array that rising positions span, and its start."""
    start = int(positions[0])
    return as_source(array, "").read(start, int(positions[-1]) + 1), start


def _parents(pointers: Array, positions: Array) -> Array:
    every = range(pointers.size)
    ends = [bisect_right(every, n, key=partial(item_at, pointers)) - 1 for n in positions[[0, -1]]]
    stretch, start = _between(pointers, np.array(ends))
    parents: Array = stretch.astype(np.int64).searchsorted(positions, "right") + (start - 1)
    return parents


def listed(raw: RawTensor, step: int) -> Iterator[tuple[list[Array], Element]]:
    """The stored entries, found from the values upwards."""
    *levels, _ = raw.level._chain()
    for first in range(0, raw.count, step):
        stop = min(first + step, raw.count)
        positions, columns = np.arange(first, stop), list[Array]()
        for level in reversed(levels):
            if not isinstance(level, Sparse):
                for extent in reversed(level.shape):
                    positions, column = np.divmod(positions, extent)
                    columns.append(column)
                continue
            for indices in reversed(level._columns):
                stretch, start = _between(indices, positions)
                columns.append(stretch[positions - start].astype(np.int64))
            if level.pointers is not None:
                positions = _parents(level.pointers, positions)
        element = raw.element._take(Runs.span(first, stop), 0)
        assert isinstance(element, Element)
        yield list(raw.layout.to_logical(columns[::-1])), element
