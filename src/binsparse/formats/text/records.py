"""What a line of entries holds, and what is wrong with one that the parser refuses."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from binsparse.blocks.types import DType, signed_type
from binsparse.errors import FormatError, brief
from binsparse.formats.text.streams import Line
from binsparse.kernels.parsing import COMMENT, FORTRAN_EXPONENTS, NUMBER, whole_number
from binsparse.runtime import limits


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
    def limits(self) -> list[int]:
        return [limits.EXTENT if extent is None else extent for extent in self.extents]

    @property
    def index_type(self) -> DType:
        return signed_type(max(self.limits, default=0))


def records(text: bytes, first_line: int) -> Iterator[Line]:
    """The lines that are neither blank nor a comment."""
    for number, line in enumerate(COMMENT.sub(b"", text).split(b"\n"), first_line):
        if fields := line.split():
            yield Line(number, fields)


def check_lines(text: bytes, first_line: int, grammar: Grammar) -> None:
    for line in records(text, first_line):
        if fault := line_fault(line.fields, grammar):
            raise FormatError(f"line {line.number}: {fault}")


def shown(token: bytes) -> str:
    return brief(token.decode(errors="replace"), 40)


def line_fault(tokens: Sequence[bytes], grammar: Grammar) -> str | None:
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
    return None if grammar.dtype is None else _value_fault(tokens[rank:], grammar.dtype)


def _value_fault(tokens: Sequence[bytes], dtype: DType) -> str | None:
    hint = "pass field='real' (--field real) to read floats"
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if (value := whole_number(tokens[0])) is None:
            return f"the value {shown(tokens[0])} is fractional, but the type is integer; {hint}"
        if not low <= value <= high:
            return f"the value {shown(tokens[0])} does not fit in {dtype}; {hint}"
    elif dtype in (np.float32, np.complex64):
        for token in tokens:
            with np.errstate(over="ignore"):
                number = float(token.translate(FORTRAN_EXPONENTS))
                if np.isinf(np.float32(number)) != np.isinf(number):
                    return f"the value {shown(token)} does not fit in {dtype}"
    return None
