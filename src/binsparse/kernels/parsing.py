"""Lines of indices and values, from text to arrays. Every text ends in a line feed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

import numpy as np

from binsparse import kernels
from binsparse.runtime.memory import Array

COMMENT = re.compile(rb"[%#][^\n]*")
ENTRY = re.compile(rb"^[^\S\n]*[^\s%#]", re.MULTILINE)
NUMBER = re.compile(rb"[-+]?((\d+(\.\d*)?|\.\d+)([ed][-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"ee")


def count_entries(text: bytes) -> tuple[int, int]:
    """The number of lines, and of those that are neither blank nor a comment."""
    if kernels.native:
        counts: tuple[int, int] = kernels.native.count_entries(text)
        return counts
    return text.count(b"\n"), len(ENTRY.findall(text))


def parse_entries(
    text: bytes, indices: Sequence[Array], values: Array | None, extents: Sequence[int], base: int
) -> bool:
    """Fill the arrays, and say whether the text held exactly that many sound entries.

    Indices count from `base` in the text, and from 0 in the arrays, which are all int32 or all
    int64. Values are int64, uint64, float64 or, as two fields, complex128.
    """
    count = len(indices[0] if values is None else values)
    values = np.empty(0) if values is None else values
    if kernels.native:
        arguments = list(indices), values, values.dtype.kind, count, extents, base
        return bool(kernels.native.parse_entries(text, *arguments))
    kernels.count_twin_work(len(text))
    text = COMMENT.sub(b"", text).translate(FORTRAN_EXPONENTS)
    lines = list(filter(None, map(bytes.split, text.split(b"\n"))))
    # Python would read 1_000 as a number.
    if len(lines) != count or b"_" in text:
        return False
    parts = [values.real, values.imag] if values.dtype.kind == "c" else [values][: values.size]
    if any(len(line) != len(indices) + len(parts) for line in lines):
        return False
    fields = list(zip(*lines, strict=True))
    try:
        for axis, tokens in zip(indices, fields, strict=False):
            axis[:] = [index - base for index in _integers(tokens)]
        for part, tokens in zip(parts, fields[len(indices) :], strict=False):
            part[:] = list(map(float, tokens)) if part.dtype.kind == "f" else _integers(tokens)
    except (ValueError, OverflowError):
        return False
    return all(
        ((axis >= 0) & (axis < min(extent, np.iinfo(axis.dtype).max))).all()
        for axis, extent in zip(indices, extents, strict=True)
    )


def _integers(tokens: Sequence[bytes]) -> list[int]:
    try:
        return list(map(int, tokens))
    except ValueError:
        numbers = [number for number in map(whole_number, tokens) if number is not None]
        if len(numbers) < len(tokens):
            raise
        return numbers


def whole_number(token: bytes) -> int | None:
    """Exactly, however it is spelled: 12, +12, 12.0 and 1.2e1 are all 12."""
    if not (spelling := NUMBER.fullmatch(token)) or not spelling[2]:
        return None
    if not spelling[2].strip(b".0"):
        return 0
    try:
        number = Decimal(token.translate(FORTRAN_EXPONENTS).decode())
    except InvalidOperation:
        return None
    if number != number.to_integral_value():
        return None
    # No type holds 30 digits, and spelling out 1e999999 would take long.
    return int(number) if number.adjusted() < 30 else 10**30
