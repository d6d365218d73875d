"""Where text does not declare a type, its values are float64, which rounds long integers."""

from __future__ import annotations

import re

import numpy as np

from binsparse.blocks.types import Array, DType
from binsparse.errors import ConversionError, FormatError, OptionError
from binsparse.formats.base import TextOptions
from binsparse.formats.text import streams
from binsparse.kernels.parsing import COMMENT

FIELDS = {"real": "float64", "integer": "int64"}
EXACT_IN_FLOAT = 2**53
LONG_INTEGER = re.compile(rb"[ \t]([-+]?\d{16,40})[ \t]*\n")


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
