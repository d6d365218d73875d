"""What a line of entries holds, and the careful parser that says what is wrong with one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

import numpy as np

from binsparse.blocks.types import Array, DType, signed_type
from binsparse.errors import FormatError, brief
from binsparse.foreign.text.streams import COMMENT
from binsparse.runtime import limits

NUMBER = re.compile(rb"[-+]?((\d+\.?\d*|\.\d+)([ed][-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"ee")


@dataclass(frozen=True)
class Grammar:
    #: The size of each axis that a line indexes. None stands for one that is still unknown.
    extents: tuple[int | None, ...]
    #: None for a pattern, whose lines have no value.
    dtype: DType | None
    base: int = 1

    @property
    def value_fields(self) -> int:
        return 0 if self.dtype is None else 2 if self.dtype.kind == "c" else 1

    @property
    def width(self) -> int:
        return len(self.extents) + self.value_fields

    @property
    def kind(self) -> str:
        return "u" if self.dtype is None else self.dtype.kind.replace("c", "f")

    @property
    def limits(self) -> list[int]:
        return [limits.EXTENT if extent is None else extent for extent in self.extents]

    @property
    def index_type(self) -> DType:
        return signed_type(max(self.limits, default=0))

    def holds(self, indices: Sequence[Array]) -> bool:
        """Whether indices, as the file counts them, are in range."""
        return all(
            not axis.size or (axis.min() >= self.base and int(axis.max()) - self.base < limit)
            for axis, limit in zip(indices, self.limits, strict=True)
        )

    def values_from(self, fields: Sequence[Array]) -> list[Array]:
        return [np.stack(fields, 1).view("c16").ravel()] if len(fields) == 2 else list(fields)


class Parsed(NamedTuple):
    #: An array of 0-based indices for each axis, then the values if there are any.
    columns: list[Array]
    #: The line of each entry, counting from 0 within the piece.
    offsets: Array


def whole_number(token: bytes) -> int | None:
    """Exactly, however it is spelled: 12, +12, 12.0 and 1.2e1 are all 12."""
    if not NUMBER.fullmatch(token):
        return None
    try:
        number = Decimal(token.translate(FORTRAN_EXPONENTS).decode())
    except InvalidOperation:
        return None
    if not number.is_finite() or number != number.to_integral_value():
        return None
    # No type holds 30 digits, and spelling out 1e999999 would take long.
    return int(number) if not number or number.adjusted() < 30 else 10**30


def _integers(tokens: Sequence[bytes], dtype: DType) -> Array:
    try:
        numbers: list[int | None] = list(map(int, tokens))
    except ValueError:
        spellings = {token: whole_number(token) for token in set(tokens)}
        numbers = list(map(spellings.__getitem__, tokens))
    return np.array(numbers, dtype)


def parse_carefully(piece: bytes, grammar: Grammar, first_line: int) -> Parsed:
    """Takes comments, blank lines and every spelling of a number, and names a faulty line."""
    text = COMMENT.sub(b"", piece)
    lines = list(map(bytes.split, text.translate(FORTRAN_EXPONENTS).split(b"\n")))
    widths = np.fromiter(map(len, lines), np.int64, len(lines))
    offsets, rank = np.flatnonzero(widths), len(grammar.extents)
    # Python would read 1_000 as a number.
    if (widths[offsets] == grammar.width).all() and b"_" not in text:
        fields = list(zip(*filter(None, lines), strict=True)) or [()] * grammar.width
        try:
            indices = [_integers(tokens, np.dtype(np.int64)) for tokens in fields[:rank]]
            values = [
                np.array(list(map(float, tokens)), np.float64)
                if grammar.kind == "f"
                else _integers(tokens, np.dtype(grammar.dtype))
                for tokens in fields[rank:]
            ]
        except (ValueError, TypeError, OverflowError):
            pass
        else:
            if grammar.holds(indices):
                indices = [(axis - grammar.base).astype(grammar.index_type) for axis in indices]
                return Parsed([*indices, *grammar.values_from(values)], offsets)
    for number, line in enumerate(text.split(b"\n"), first_line):
        if (tokens := line.split()) and (fault := _fault(tokens, grammar)):
            raise FormatError(f"line {number}: {fault}")
    raise FormatError(f"line {first_line} or one soon after it is not a line of numbers")


def shown(token: bytes) -> str:
    return brief(token.decode(errors="replace"), 40)


def _fault(tokens: Sequence[bytes], grammar: Grammar) -> str | None:
    rank = len(grammar.extents)
    for token in tokens:
        if not NUMBER.fullmatch(token):
            hint = "; separate fields with blanks, and write a decimal point as '.'"
            return f"{shown(token)} is not a number{hint if re.search(rb'[,;]', token) else ''}"
    if len(tokens) != grammar.width:
        missing = "no value; " if len(tokens) == rank else ""
        return f"{missing}it has {len(tokens)} fields where {grammar.width} are expected"
    for axis, (token, limit) in enumerate(zip(tokens, grammar.limits, strict=False)):
        noun = ("row", "column")[axis] if rank == 2 else f"axis {axis + 1} index"
        if (index := whole_number(token)) is None:
            return f"{noun} {shown(token)} is not a whole number"
        if index < grammar.base:
            hint = "; if the file counts from 0, pass index_base=0 (--index-base 0)"
            return f"index {index}, but indices start at {grammar.base}{hint if index == 0 else ''}"
        if index - grammar.base >= limit or index > limits.EXTENT:
            size = f"the {limit} {noun}s" if rank == 2 else f"the axis's size, {limit}"
            return f"{noun} {token[:40].decode()} is past {size}"
    if grammar.dtype is not None and grammar.kind != "f":
        bounds, hint = np.iinfo(grammar.dtype), "pass field='real' (--field real) to read floats"
        if (value := whole_number(tokens[-1])) is None:
            return (
                f"the value {shown(tokens[-1])} is fractional, but the header says integer; {hint}"
            )
        if not bounds.min <= value <= bounds.max:
            return f"the value {shown(tokens[-1])} does not fit in {grammar.dtype}; {hint}"
    return None
