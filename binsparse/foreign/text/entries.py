"""What the text formats share: sizes, and summing repeated entries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from binsparse.blocks.types import Array
from binsparse.errors import FormatError
from binsparse.foreign.text.streams import Line
from binsparse.kernels.parsing import whole_number
from binsparse.model.formats import coordinate_layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.building import build
from binsparse.ops.sorting import sort_plainly
from binsparse.runtime import limits


def sizes(line: Line) -> list[int]:
    numbers = [whole_number(token) for token in line.fields]
    counts = [number for number in numbers if number is not None and 0 <= number <= limits.EXTENT]
    if len(counts) != len(numbers):
        raise FormatError(f"line {line.number}: sizes must be whole numbers from 0 to 2^63 - 1")
    return counts


def sorted_entries(
    shape: Sequence[int], coordinates: Sequence[Array], values: Element, **header: Any
) -> RawTensor:
    """A COO tensor of parsed entries, with repeats summed."""
    layout = coordinate_layout(len(shape))
    listed = RawTensor.of(layout, shape, coordinates, values, **header)
    raw = build(listed, layout, shape, coordinates, values)
    if raw.count < values.count and raw.dtype.kind in "iu":
        _, rough = sort_plainly(coordinates, values.values.astype(np.float64), shape)
        # A sum that wrapped around is off by a multiple of 2^64.
        if (wrapped := np.abs(rough - raw.values()) > 2.0**63).any():
            where = tuple(int(axis[wrapped.argmax()]) + 1 for axis in raw.coordinates())
            raise FormatError(
                f"the repeated entries at {where} add up to more than {raw.dtype} holds"
            )
    return raw
