"""What the text formats share: sizes, headers, duplicates, and integers that floats round."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from binsparse.blocks.types import DType, signed_type
from binsparse.errors import ConversionError, FormatError, OptionError
from binsparse.formats.base import TextOptions
from binsparse.formats.text import streams
from binsparse.formats.text.streams import Line, likely_size
from binsparse.kernels.text import COMMENT, whole_number
from binsparse.model.layouts import Layout, coordinate_layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.ops.building import build, first_wrapped
from binsparse.ops.structure import mirror
from binsparse.runtime import limits
from binsparse.runtime.memory import Array
from binsparse.storage.places import Opened

FIELDS = {"real": "float64", "integer": "int64"}
EXACT_IN_FLOAT = 2**53
LONG_INTEGER = re.compile(rb"[ \t]([-+]?\d{16,40})[ \t]*\n")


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
    layout: Layout | None = None,
    **header: Any,
) -> RawTensor:
    """Parsed entries, by default as COO, with duplicates summed. A message counts from `base`."""
    coordinates = [axis.astype(signed_type(max(shape)), copy=False) for axis in coordinates]
    listed = RawTensor.of(coordinate_layout(len(shape)), shape, coordinates, values, **header)
    raw = build(listed, layout or listed.layout, shape, coordinates, values)
    if raw.count < values.count and (position := first_wrapped(listed, raw)) is not None:
        where = tuple(int(axis[position]) + base for axis in raw.coordinates())
        raise FormatError(f"the repeated entries at {where} add up to more than {raw.dtype} holds")
    return raw


def asked_type(options: TextOptions) -> DType:
    if (field := str(options.field or "real").lower()) not in FIELDS:
        raise OptionError(f"field must be real or integer for this file, not {options.field!r}")
    return np.dtype(FIELDS[field])


def rounding_fault(token: bytes) -> str | None:
    if not re.fullmatch(rb"[-+]?\d{16,40}", token) or float(token) == int(token):
        return None
    return (
        f"a float64 would round {token.decode()}; pass field='integer' (--field integer) to "
        "keep it, or field='real' to round it"
    )


def reaches_inexact(values: Array) -> bool:
    """Whether a value is so large that a float64 skips integers there. NaN is passed over."""
    low, high = np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0)
    return bool(max(-low.item(), high.item()) >= EXACT_IN_FLOAT)


def refuse_rounded_integers(lines: streams.Lines, line: int) -> None:
    for piece in lines.pieces_from(line):
        piece = COMMENT.sub(b"", piece)
        for found in LONG_INTEGER.finditer(piece):
            if fault := rounding_fault(found[1]):
                number = line + piece.count(b"\n", 0, found.start())
                raise FormatError(f"line {number}: {fault}")
        line += piece.count(b"\n")


def require_exact_in_floats(values: Array, kind: str) -> None:
    if values.dtype.kind in "iu" and reaches_inexact(values):
        raise ConversionError(
            f"{kind} is read as float64, which would round these integers; "
            "dtype='float64' accepts that"
        )
