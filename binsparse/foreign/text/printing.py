"""Writing entries as lines of text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import IO

import numpy as np

from binsparse.blocks.types import INT32, INT64, Array, DType
from binsparse.foreign.text.turns import map_in_order
from binsparse.kernels.printing import print_entries
from binsparse.runtime.call import current

ENTRIES_AT_ONCE = 1 << 15


def printed_type(values: Array) -> DType:
    """The type that the text is read back as, in which the values come back the same."""
    huge = values.dtype == np.uint64 and values.max(initial=0) > np.iinfo(np.int64).max
    kind = "u" if huge else values.dtype.kind.replace("u", "i").replace("b", "i")
    return np.dtype("c16" if kind == "c" else f"{kind}8")


def printable(values: Array) -> Array:
    return values.astype(printed_type(values), copy=False)


def write_entries(file: IO[bytes], indices: Sequence[Array], values: Array | None) -> None:
    """A line for each entry: its indices, counted from 1, and its value if there are values."""
    count, progress = len(indices[0] if values is None else values), current().progress
    index_type = INT32 if all(axis.dtype == INT32 for axis in indices) else INT64

    def make(start: int) -> memoryview:
        part = slice(start, start + ENTRIES_AT_ONCE)
        axes = [np.require(axis[part], index_type, ["C", "A"]) for axis in indices]
        numbers = None if values is None else np.require(printable(values[part]), None, ["C", "A"])
        text = print_entries(axes, numbers, base=1)
        progress.advance(min(ENTRIES_AT_ONCE, count - start))
        return text

    progress.stage("writing", count)
    map_in_order(make, range(0, count, ENTRIES_AT_ONCE), file.write)
