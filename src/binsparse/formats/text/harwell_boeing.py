"""Harwell-Boeing and Rutherford-Boeing text: compressed columns, in fixed-width fields."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from binsparse.blocks.types import DType, signed_type
from binsparse.errors import FormatError
from binsparse.formats.base import Contents, Foreign, Probe, sole
from binsparse.formats.text import streams
from binsparse.formats.text.body import Grammar, into_lower, listed_header, ones, sizes
from binsparse.formats.text.fortran import Cards, FortranFormat, formats_in
from binsparse.lazy.stored import Parse, Parsed, Stored
from binsparse.model.layouts import NAMED
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, Header, RawTensor
from binsparse.ops.structure import check_triangle
from binsparse.runtime.memory import Array
from binsparse.storage.places import Opened

TYPES = {"r": "float64", "c": "complex128", "i": "int64", "p": None, "q": None}
SYMMETRIES = {"s": "symmetric", "h": "hermitian", "z": "skew_symmetric", "u": None, "r": None}
SUFFIXES = streams.with_codecs(".rb", ".hb", *(f".{t}{s}a" for t in "rc" for s in "usrz"), ".cha")
TYPE_LINE = re.compile(rb"\s*([rcipq][shzur][ae])((?:[ \t]+\d+){3,4})\s*", re.IGNORECASE)
START = re.compile(rb"\d\s*\n" + TYPE_LINE.pattern + rb"\(", re.IGNORECASE)
MOST_TITLE_LINES = 8


class _Reader:
    """Reads the header on construction, and stops at the first column pointer."""

    def __init__(self, opened: Opened) -> None:
        self.opened = opened
        self.cards = cards = Cards(streams.Lines(streams.decompressed(opened)))
        above: list[bytes] = []
        while not (found := TYPE_LINE.fullmatch(line := cards.next())) or not above:
            above.append(line.strip())
            if len(above) > MOST_TITLE_LINES:
                raise cards.fault("no line up to here has a type, such as RUA, and the sizes")
        kind, symmetry, storage = list(found[1].decode().lower())
        if storage == "e":
            raise cards.fault("a matrix of unassembled finite elements is not read")
        *shape, self.count = sizes(streams.Line(cards.number, found[2].split()[:3]))
        self.shape, self.dtype = tuple(shape), np.dtype(name) if (name := TYPES[kind]) else None
        self.symmetry = SYMMETRIES["s" if symmetry == "h" and kind != "c" else symmetry]
        if self.symmetry and shape[0] != shape[1]:
            raise cards.fault(f"a {self.symmetry} matrix must be square, not {self.shape}")
        line_counts = sizes(streams.Line(cards.number - 1, above.pop().split()))
        self.attrs = {"comment": "%" + above[-1].decode(errors="replace")} if above else {}
        self.has_upper = self.has_lower = False
        self.formats = [cards.format(field) for field in formats_in(cards.next())]
        has_sides = any(line_counts[4:5])
        if len(self.formats) < 2 + bool(self.dtype) + has_sides:
            raise cards.fault("expected a format, such as (16I5), for each part of the file")
        self.sides = (
            re.fullmatch(rb"\s*([fm])(.?)([a-z]?)\s+(\d+)\s*(\d*)\s*", cards.next().lower())
            if has_sides
            else None
        )
        if has_sides and not self.sides:
            raise cards.fault("expected F or M, and the number of right-hand sides")

    def _pointers(self, columns: int, count: int) -> Array:
        cards = self.cards
        pointers = cards.read(columns + 1, self.formats[0], Grammar((count + 1,), None), "pointer")
        wrong = np.diff(pointers, prepend=0) < 0
        wrong[0] = pointers[0] != 0
        wrong[-1] |= pointers[-1] != count
        if wrong.any():
            raise cards.fault(
                f"the pointers must be non-decreasing, from 1 to {count + 1}", int(wrong.argmax())
            )
        return pointers

    def _rows(self, count: int) -> Array:
        return self.cards.read(count, self.formats[1], Grammar(self.shape[:1], None), "row")

    def _skip_to_values(self) -> None:
        self.cards.skip(self.shape[1] + 1, self.formats[0])
        self.cards.skip(self.count, self.formats[1])

    def _columns(
        self, shape: tuple[int, ...], count: int, dtype: DType | None, format: FortranFormat
    ) -> RawTensor:
        arrays = [self._pointers(shape[1], count), self._rows(count)]
        arrays = [array.astype(signed_type(max(count + 1, *shape)), copy=False) for array in arrays]
        values = Element(self._values(count, dtype, format)) if dtype else ones(count)
        return RawTensor.of(NAMED["CSC"], shape, arrays, values, sums_duplicates=True)

    def _values(self, count: int, dtype: DType, format: FortranFormat) -> Array:
        part = np.empty(0, dtype).real.dtype
        count *= dtype.itemsize // part.itemsize
        return self.cards.read(count, format, Grammar((), part), "value").view(dtype)

    def matrix(self) -> RawTensor:
        raw = self._columns(self.shape, self.count, self.dtype, self.formats[:3][-1])
        if not self.sides:
            self.cards.expect_end()
        if not self.symmetry:
            return replace(raw, attrs=self.attrs)
        rows, columns = raw.coordinates()
        self._admit(rows, columns)
        structure = self.symmetry + ("_upper" if self.has_upper else "_lower")
        return replace(raw, structure=structure, attrs=self.attrs)

    def _admit(self, rows: Array, columns: Array) -> None:
        self.has_upper |= bool((rows < columns).any())
        self.has_lower |= bool((rows > columns).any())
        if self.has_upper and self.has_lower:
            raise FormatError(f"a {self.symmetry} matrix lists one triangle, but this has both")

    def parse(self) -> Parse:
        """Yield blocks of entries. Values follow all row indices, so a second reader reads them."""
        pointers, ahead = self._pointers(self.shape[1], self.count), _Reader(self.opened)
        ahead._skip_to_values()
        structure, format = self.header().structure, self.formats[:3][-1]
        dtype, start = self.dtype, 0
        part = np.empty(0, dtype).real.dtype
        width = np.dtype(dtype).itemsize // part.itemsize
        numbers, held = (
            ahead.cards.parts(self.count * width, format, Grammar((), part), "value"),
            np.empty(0, part),
        )
        for rows in self.cards.parts(
            self.count, self.formats[1], Grammar(self.shape[:1], None), "row"
        ):
            count = rows.size
            columns = pointers.searchsorted(np.arange(start, start := start + count), "right") - 1
            coordinates, element = [rows, columns], ones(count)
            if dtype:
                while held.size < count * width:
                    held = np.append(held, next(numbers))
                element, held = Element(held[: count * width].view(dtype)), held[count * width :]
            if structure:
                self._admit(*coordinates)
                upper = np.less(*coordinates)
                coordinates, element = into_lower(structure, coordinates, element, upper)
                check_triangle(structure, coordinates, np.broadcast_to(element.values, count))
            yield Entries(coordinates, element)
        if not self.sides:
            ahead.cards.expect_end()
        return self.header()

    def header(self) -> Header:
        structure = self.symmetry and f"{self.symmetry}_lower"
        header = listed_header(self.shape, self.count, self.dtype, structure=structure)
        return replace(header, layout=NAMED["CSC"], attrs=self.attrs)

    def beside(self) -> Iterator[tuple[str, object]]:
        """Yield the right-hand sides, starting guesses and solutions, each as matrix columns."""
        if not self.sides:
            return
        self._skip_to_values()
        if self.dtype:
            self.cards.skip(self.count * (1 + (self.dtype.kind == "c")), self.formats[2])
        storage, guess, solution, width, count = self.sides.groups()
        dtype = np.promote_types(self.dtype or float, float)
        format, height = self.formats[-1], self.shape[0]
        if storage == b"m":
            sparse = self._columns((height, int(width)), int(count or 0), dtype, format)
            yield "b", Stored(lambda: sparse)
        parts = {"b": storage == b"f", "guess": guess == b"g", "x": solution == b"x"}
        for name in filter(parts.get, parts):
            yield (
                name,
                self._values(height * int(width), dtype, format).reshape(int(width), height).T,
            )


def _recognises(probe: Probe) -> bool:
    if not probe.is_plain_file:
        return False
    is_named_so = probe.opened.place.has_suffix(*SUFFIXES)
    return is_named_so or bool(START.search(streams.first_records(probe.opened)))


def _contents(probe: Probe) -> Contents:
    def beside() -> Mapping[str, object]:
        return dict(_Reader(probe.opened).beside())

    return sole(
        Parsed(
            lambda: _Reader(probe.opened).matrix(),
            read_header=lambda: _Reader(probe.opened).header(),
            beside=beside,
            parse=lambda: _Reader(probe.opened).parse(),
            nbytes=lambda: 2 * _Reader(probe.opened).header().nbytes,
        )
    )


FORMAT = Foreign("Harwell-Boeing", SUFFIXES, _recognises, _contents)
