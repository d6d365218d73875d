"""What the text formats share: summing repeated entries, and printing numbers."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from binsparse.errors import FormatError
from binsparse.foreign.body import FIELDS
from binsparse.foreign.records import whole_number
from binsparse.foreign.text import Line
from binsparse.model import limits
from binsparse.model.building import build
from binsparse.model.formats import coordinate_layout
from binsparse.model.levels import Element
from binsparse.model.sorting import sort_plainly
from binsparse.model.stack import Stack
from binsparse.model.types import Array
from binsparse.model.work import current

ENTRIES_AT_ONCE = 1 << 19


def sizes(line: Line) -> list[int]:
    numbers = [whole_number(token) for token in line.fields]
    counts = [number for number in numbers if number is not None and 0 <= number <= limits.EXTENT]
    if len(counts) != len(numbers):
        raise FormatError(f"line {line.number}: sizes must be whole numbers from 0 to 2^63 - 1")
    return counts


def sorted_entries(
    shape: Sequence[int], coordinates: Sequence[Array], values: Element, **header: Any
) -> Stack:
    """A COO tensor of parsed entries, with repeats summed."""
    layout = coordinate_layout(len(shape))
    listed = Stack.of(layout, shape, coordinates, values, **header)
    stack = build(listed, layout, shape, coordinates, values)
    if stack.count < values.count and stack.dtype.kind in "iu":
        _, rough = sort_plainly(coordinates, values.values.astype(np.float64), shape)
        # A sum that wrapped around is off by a multiple of 2^64.
        if (wrapped := np.abs(rough - stack.values()) > 2.0**63).any():
            where = tuple(int(axis[wrapped.argmax()]) + 1 for axis in stack.coordinates())
            raise FormatError(
                f"the repeated entries at {where} add up to more than {stack.dtype} holds"
            )
    return stack


def printable(values: Array) -> Array:
    """Values in the type that the text is read back as, so that they come back the same."""
    huge = values.dtype == np.uint64 and values.max(initial=0) > np.iinfo(np.int64).max
    kind = "u" if huge else values.dtype.kind.replace("u", "i").replace("b", "i")
    return values.astype("c16" if kind == "c" else f"{kind}8", copy=False)


def print_lines(array: Any, field: str | None = None) -> bytes:
    """SciPy's shortest exact spelling of a column or a COO matrix, an entry a line."""
    import scipy.io

    text = io.BytesIO()
    scipy.io.mmwrite(text, array, field=field or FIELDS[array.dtype.kind], symmetry="general")
    text.seek(0)
    while text.readline().startswith(b"%"):
        pass
    return text.read()


def print_columns(columns: Sequence[Array]) -> bytes:
    fields = [print_lines(column.reshape(-1, 1)).splitlines() for column in columns]
    return b"\n".join([*map(b" ".join, zip(*fields, strict=True)), b""])


def in_blocks(count: int) -> Iterator[slice]:
    progress = current().progress
    progress.stage("writing", count)
    for start in range(0, count, ENTRIES_AT_ONCE):
        yield slice(start, start + ENTRIES_AT_ONCE)
        progress.advance(min(ENTRIES_AT_ONCE, count - start))
