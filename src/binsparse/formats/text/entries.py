"""What the text formats share: sizes, headers, and summing repeated entries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from binsparse.blocks.types import Array, DType, signed_type
from binsparse.errors import FormatError
from binsparse.formats.text.streams import Line, likely_size
from binsparse.kernels.parsing import whole_number
from binsparse.model.header import Header
from binsparse.model.layouts import coordinate_layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.building import build, first_wrapped
from binsparse.ops.structure import mirror
from binsparse.runtime import limits
from binsparse.storage.places import Opened


def sizes(line: Line) -> list[int]:
    numbers = [whole_number(token) for token in line.fields]
    counts = [number for number in numbers if number is not None and 0 <= number <= limits.EXTENT]
    if len(counts) != len(numbers):
        raise FormatError(f"line {line.number}: sizes must be whole numbers from 0 to 2^63 - 1")
    return counts


def entry_bytes(opened: Opened) -> int:
    """A generous guess. A field of 8 bytes seldom takes fewer than 4 in a large text."""
    return 2 * likely_size(opened)


def listed_header(shape: Sequence[int], count: int, dtype: DType | None, **others: Any) -> Header:
    """Of a COO tensor. Without a `dtype`, it is a pattern."""
    layout, iso = coordinate_layout(len(shape)), dtype is None
    return Header(tuple(shape), np.dtype(dtype), layout, count, iso, **others)


def ones(count: int) -> Element:
    return Element(np.ones(1), count=count)


def reach(shape: Sequence[int], coordinates: Sequence[Array]) -> list[int]:
    """The shape, grown to hold these entries."""
    return [
        max(extent, int(axis.max(initial=-1)) + 1)
        for extent, axis in zip(shape, coordinates, strict=True)
    ]


def into_lower(
    structure: str, coordinates: list[Array], element: Element, upper: Array
) -> tuple[list[Array], Element]:
    """The standards want the lower triangle, but either half of a pair has one meaning."""
    if not structure.startswith("symmetric"):
        element = Element(np.where(upper, mirror(structure, element.values), element.values))
    return [np.maximum(*coordinates), np.minimum(*coordinates)], element


def sorted_entries(
    shape: Sequence[int],
    coordinates: Sequence[Array],
    values: Element,
    base: int = 1,
    **header: Any,
) -> RawTensor:
    """A COO tensor of parsed entries, with repeats summed. A message counts from `base`."""
    layout = coordinate_layout(len(shape))
    coordinates = [axis.astype(signed_type(max(shape)), copy=False) for axis in coordinates]
    listed = RawTensor.of(layout, shape, coordinates, values, **header)
    raw = build(listed, layout, shape, coordinates, values)
    if raw.count < values.count and (position := first_wrapped(listed, raw)) is not None:
        where = tuple(int(axis[position]) + base for axis in raw.coordinates())
        raise FormatError(f"the repeated entries at {where} add up to more than {raw.dtype} holds")
    return raw
