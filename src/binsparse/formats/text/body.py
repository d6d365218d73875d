"""Parallel parsing of a text file's entries, and helpers that the text formats share."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from binsparse.blocks.types import INT32, DType, signed_type
from binsparse.errors import ConversionError, FormatError, LimitError, OptionError, brief
from binsparse.formats.base import TextOptions
from binsparse.formats.text import streams
from binsparse.formats.text.streams import Line, Lines, likely_size
from binsparse.kernels.text import (
    COMMENT,
    FORTRAN_EXPONENTS,
    NUMBER,
    count_entries,
    parse_entries,
    whole_number,
)
from binsparse.model.layouts import Layout, coordinate_layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.ops.building import build, first_overflow
from binsparse.ops.structure import mirror
from binsparse.runtime import limits
from binsparse.runtime.call import Progress, current
from binsparse.runtime.memory import Array, reserve
from binsparse.runtime.threads import ordered_map
from binsparse.storage.places import Opened

FIELDS = {"real": "float64", "integer": "int64"}
EXACT_IN_FLOAT = 2**53
LONG_INTEGER = re.compile(rb"[ \t]([-+]?\d{16,40})[ \t]*\n")


@dataclass(frozen=True)
class Grammar:
    #: The size of each axis that has an index on the line; None if not yet known.
    extents: tuple[int | None, ...]
    #: None for a pattern, whose lines have no value.
    dtype: DType | None
    base: int = 1

    @property
    def value_fields(self) -> int:
        return 0 if self.dtype is None else 2 if self.dtype.kind == "c" else 1

    def describe(self, index: Sequence[int]) -> str:
        """Spell a 0-based index as the file does."""
        return ", ".join(str(n + self.base) for n in index)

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
    """Yield the lines that are neither blank nor a comment."""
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


class _Piece(NamedTuple):
    text: bytes
    first_line: int
    lines: int
    #: The block holds the file's entries from `start` up to, but not including, `stop`.
    start: int
    stop: int

    def line_of(self, entry: int) -> int:
        return list(records(self.text, self.first_line))[entry - self.start].number


def _parse_into(text: bytes, indices: list[Array], values: Array | None, grammar: Grammar) -> bool:
    """Parse into the arrays and return whether the text is valid and fits their types.

    The kernel writes only the widest type of each kind, so narrower values go through a buffer.
    """
    wide = values
    if values is not None and values.real.itemsize < 8:
        wide = np.empty(values.size, {"f": "f8", "c": "c16"}.get(values.dtype.kind, "i8"))
    is_valid = parse_entries(text, indices, wide, grammar.limits, grammar.base)
    if values is None or wide is None or wide is values or not is_valid:
        return is_valid
    with np.errstate(over="ignore"):
        values[:] = wide
    return bool(
        (values == wide if wide.dtype.kind == "i" else np.isinf(values) == np.isinf(wide)).all()
    )


class Body:
    """The entries from `first_line` on. Each call of `open_stream` must start at the file's top.

    Without a `declared` count, passing the text's size as `most_bytes` saves a counting pass.
    """

    def __init__(
        self,
        open_stream: Callable[[], IO[bytes]],
        first_line: int,
        grammar: Grammar,
        declared: int | None,
        most_bytes: int | None = None,
    ) -> None:
        self.open_stream, self.first_line = open_stream, first_line
        self.grammar, self.declared, self.most_bytes = grammar, declared, most_bytes

    def _pieces(self) -> Iterator[_Piece]:
        line, start = self.first_line, 0
        source = Lines(self.open_stream())
        for text in source.pieces_from(line):
            if not text:
                raise source.too_long(line)
            lines, entries = count_entries(text)
            yield _Piece(text, line, lines, start, start + entries)
            line, start = line + lines, start + entries

    def line_of(self, entry: int) -> int:
        return next(piece for piece in self._pieces() if entry < piece.stop).line_of(entry)

    def read(self) -> list[Array]:
        """Return an array of 0-based indices for each axis, then the values if there are any."""
        if None in self.grammar.extents:
            with suppress(OverflowError):
                return self._parse(INT32)
        return self._parse(self.grammar.index_type)

    def _allocate(self, room: int, index_type: DType) -> list[Array]:
        """Allocate arrays for `room` entries. Pages use no memory until they are written."""
        types = [index_type] * len(self.grammar.extents)
        types += [] if self.grammar.dtype is None else [self.grammar.dtype]
        reserve(room * sum(dtype.itemsize for dtype in types), "the entries")
        return [np.empty(room, dtype) for dtype in types]

    def _room(self, index_type: DType) -> list[Array]:
        most = self.declared
        if most is None and self.most_bytes is not None:
            most = (self.most_bytes + 1) // (2 * self.grammar.width)
        if most is not None:
            # A bound too large to allocate may be wrong, so fall back to counting the entries.
            with suppress(LimitError, MemoryError):
                return self._allocate(most, index_type)
        count = 0
        for piece in self._pieces():
            count = piece.stop
            reserve(count * 4 * self.grammar.width, "the entries")
        return self._allocate(count, index_type)

    def _parse(self, index_type: DType) -> list[Array]:
        columns, found, progress = self._room(index_type), 0, current().progress

        def pieces() -> Iterator[_Piece]:
            nonlocal found
            for piece in self._declared_pieces(progress):
                if (found := piece.stop) > columns[0].size:
                    check_lines(piece.text, piece.first_line, self.grammar)
                    raise FormatError("the file grew while it was being read")
                yield piece

        for _ in ordered_map(self._parser(columns, 0), pieces(), backlog=2):
            pass
        for column in columns:
            column.resize(found, refcheck=False)  # In place; the threads' views are gone.
        return columns

    def batches(self) -> Iterator[list[Array]]:
        """Yield the same arrays as `read`, one block of text at a time."""

        def parse(piece: _Piece) -> list[Array]:
            columns = self._allocate(piece.stop - piece.start, self.grammar.index_type)
            self._parser(columns, piece.start)(piece)
            return columns

        pieces = self._declared_pieces(current().progress)
        return (columns for columns in ordered_map(parse, pieces, backlog=2) if columns[0].size)

    def _parser(self, columns: list[Array], first_entry: int) -> Callable[[_Piece], None]:
        """Return a block parser. It raises OverflowError if a valid index overflows its dtype."""
        grammar, rank = self.grammar, len(self.grammar.extents)

        def parse(piece: _Piece) -> None:
            span = slice(piece.start - first_entry, piece.stop - first_entry)
            parts = [column[span] for column in columns]
            values = None if grammar.dtype is None else parts[rank]
            if not _parse_into(piece.text, parts[:rank], values, grammar):
                check_lines(piece.text, piece.first_line, grammar)
                raise OverflowError

        return parse

    def _declared_pieces(self, progress: Progress) -> Iterator[_Piece]:
        declared, last_line, found = self.declared, self.first_line - 1, 0
        progress.stage("parsing", declared)
        for piece in self._pieces():
            last_line, found = last_line + piece.lines, piece.stop
            if declared is not None and found > declared:
                check_lines(piece.text, piece.first_line, self.grammar)
                line = piece.line_of(declared)
                raise FormatError(f"line {line}: more entries than the {declared} declared")
            progress.advance(piece.stop - piece.start)
            yield piece
        if declared is not None and found < declared:
            raise FormatError(
                f"line {last_line}: the file ends early; "
                f"{declared} entries are declared, but {found} were found"
            )


def sizes(line: Line) -> list[int]:
    numbers = [whole_number(token) for token in line.fields]
    counts = [number for number in numbers if number is not None and 0 <= number <= limits.EXTENT]
    if len(counts) != len(numbers):
        raise FormatError(f"line {line.number}: sizes must be whole numbers from 0 to 2^63 - 1")
    return counts


def entry_bytes(opened: Opened) -> int:
    """Return a generous estimate of the entries' size in memory.

    In a large file, a field that parses to 8 bytes seldom takes fewer than 4 characters.
    """
    return 2 * likely_size(opened)


def listed_header(shape: Sequence[int], count: int, dtype: DType | None, **others: Any) -> Header:
    """Return the header of a COO tensor, which is a pattern if `dtype` is None."""
    layout, iso = coordinate_layout(len(shape)), dtype is None
    return Header(tuple(shape), np.dtype(dtype), layout, count, iso, **others)


def ones(count: int) -> Element:
    return Element(np.ones(1), count=count)


def grow_shape(shape: Sequence[int], coordinates: Sequence[Array]) -> list[int]:
    """Return `shape`, enlarged to include these coordinates."""
    return [
        max(extent, int(axis.max(initial=-1)) + 1)
        for extent, axis in zip(shape, coordinates, strict=True)
    ]


def into_lower(
    structure: str, coordinates: list[Array], element: Element, upper: Array
) -> tuple[list[Array], Element]:
    """Replace `upper` entries with their lower-triangle equivalents, as the standards require."""
    if not structure.startswith("symmetric"):
        element = Element(np.where(upper, mirror(structure, element.values), element.values))
    return [np.maximum(*coordinates), np.minimum(*coordinates)], element


def sorted_entries(
    shape: Sequence[int],
    coordinates: Sequence[Array],
    values: Element,
    describe: Callable[[Sequence[int]], str],
    layout: Layout | None = None,
    **header: Any,
) -> RawTensor:
    """Build a tensor (COO by default), summing duplicates. `describe` spells an index."""
    coordinates = [axis.astype(signed_type(max(shape)), copy=False) for axis in coordinates]
    listed = RawTensor.of(coordinate_layout(len(shape)), shape, coordinates, values, **header)
    raw = build(listed, layout or listed.layout, shape, coordinates, values)
    if raw.count < values.count and (position := first_overflow(listed, raw)) is not None:
        where = describe([int(axis[position]) for axis in raw.coordinates()])
        raise FormatError(
            f"the duplicate entries at ({where}) add up to more than {raw.dtype} holds"
        )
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
    """Return whether any magnitude reaches 2**53, where float64 skips integers. Ignore NaN."""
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
