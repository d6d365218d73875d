"""Parsing and printing lines of numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from binsparse import kernels
from binsparse.runtime.memory import Array

COMMENT = re.compile(rb"[%#][^\n]*")
ENTRY = re.compile(rb"^[^\S\n]*[^\s%#]", re.MULTILINE)
NUMBER = re.compile(rb"[-+]?((\d+(\.\d*)?|\.\d+)([ed][-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"ee")

PAIRS = rb"((?:\s+\d+:[^\s:]+)*+)\s*"
LINE = re.compile(rb"\s*(\S+)()" + PAIRS)
LINE_WITH_QUERY = re.compile(rb"\s*(\S+)\s+qid:(\S+)" + PAIRS, re.IGNORECASE)


def count_entries(text: bytes) -> tuple[int, int]:
    """Return the number of newlines, and of lines that are neither blank nor comments."""
    if kernels.native:
        counts: tuple[int, int] = kernels.native.count_entries(text)
        return counts
    return text.count(b"\n"), len(ENTRY.findall(text))


def parse_entries(
    text: bytes, indices: Sequence[Array], values: Array | None, extents: Sequence[int], base: int
) -> bool:
    """Parse text into the arrays. Return whether it held exactly enough entries, all valid.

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
    """Parse an integer exactly, or return None. 12, +12, 12.0 and 1.2e1 all give 12."""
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
    # No integer type holds 30 digits, and expanding 1e999999 would be slow.
    return int(number) if number.adjusted() < 30 else 10**30


class LibsvmRows(NamedTuple):
    targets: Array
    #: Empty if the lines have no `qid:` field.
    queries: Array
    #: For each line, the cumulative number of index:value pairs.
    ends: Array
    indices: Array
    values: Array


def parse_pairs(
    text: bytes, base: int, has_queries: bool, index_type: DTypeLike
) -> LibsvmRows | None:
    """Parse LIBSVM lines. Return None if one is invalid or overflows `index_type` (int32 or int64).

    With `has_queries`, each line's second field is `qid:` and an integer.
    """
    count, room = count_entries(text)[1], np.count_nonzero(np.frombuffer(text, "u1") == ord(":"))
    rows = LibsvmRows(
        np.empty(count),
        np.empty(count * has_queries, np.int64),
        np.empty(count, np.int64),
        np.empty(room, index_type),
        np.empty(room),
    )
    if not (
        kernels.native.parse_pairs(text, base, *rows) if kernels.native else _fill(text, base, rows)
    ):
        return None
    return _filled_part(rows)


def _filled_part(rows: LibsvmRows) -> LibsvmRows:
    used = rows.ends[-1] if rows.ends.size else 0
    return rows._replace(indices=rows.indices[:used], values=rows.values[:used])


def _fill(text: bytes, base: int, rows: LibsvmRows) -> bool:
    kernels.count_twin_work(len(text))
    pattern = LINE_WITH_QUERY if rows.queries.size else LINE
    lines = filter(bytes.strip, COMMENT.sub(b"", text).split(b"\n"))
    found = [match for match in map(pattern.fullmatch, lines) if match]
    if len(found) != rows.targets.size:
        return False
    targets, queries = (b"".join(match[group] + b"\n" for match in found) for group in (1, 2))
    np.cumsum([match[3].count(b":") for match in found], out=rows.ends)
    pairs = b"\n".join(b"".join(match[3] for match in found).split()).replace(b":", b" ") + b"\n"
    *_, indices, values = _filled_part(rows)
    return (
        parse_entries(targets, [], rows.targets, [], 0)
        and parse_entries(queries, [], rows.queries, [], 0)
        and parse_entries(pairs, [indices], values, [2**63 - 1], base)
    )


def print_entries(indices: Sequence[Array], values: Array | None, base: int) -> memoryview:
    """Format one line per entry, with the fewest digits that read back exactly.

    The arrays are contiguous, and of the types that `parse_entries` fills.
    """
    count = len(indices[0] if values is None else values)
    values = np.empty(0) if values is None else values
    parts = [values.real, values.imag] if values.dtype.kind == "c" else [values][: values.size]
    if kernels.native:
        out = np.empty(count * (len(indices) + len(parts)) * kernels.native.FIELD_BYTES, np.uint8)
        size = kernels.native.print_entries(
            out, list(indices), values, values.dtype.kind, count, base
        )
        return out.data[:size]
    kernels.count_twin_work(8 * count * (len(indices) + len(parts)))
    fields = [[str(index + base) for index in axis.tolist()] for axis in indices]
    fields += [[repr(number).removesuffix(".0") for number in part.tolist()] for part in parts]
    return memoryview("".join(" ".join(line) + "\n" for line in zip(*fields, strict=True)).encode())
