"""FROSTT's .tns text: the 1-based indices of an entry and its value on each line."""

from __future__ import annotations

from functools import partial

import numpy as np

from binsparse.blocks.types import Array
from binsparse.errors import ConversionError, FormatError, OptionError
from binsparse.foreign.base import (
    Catalogue,
    Foreign,
    Matrix,
    Output,
    Probe,
    TakeEntries,
    TextOptions,
    require_zero_fill,
)
from binsparse.foreign.text import streams
from binsparse.foreign.text.body import Body
from binsparse.foreign.text.entries import entry_bytes, outline_of, reach, sizes, sorted_entries
from binsparse.foreign.text.exactness import (
    reaches_inexact,
    refuse_rounded_integers,
    require_exact_in_floats,
)
from binsparse.foreign.text.printing import entry_blocks, in_axis_order, write_blocks
from binsparse.foreign.text.records import Grammar
from binsparse.kernels.parsing import whole_number
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime import limits
from binsparse.storage.places import Opened

SUFFIXES = streams.with_codecs(".tns")
FIELDS = {"real": "float64", "integer": "int64"}
HEADER_NOTE = b"# size header: axes and entries, then the size of each axis"


def _has_size_header(lines: list[streams.Line], announced: bool) -> bool:
    """A size header is the number of axes, and perhaps of entries; then each axis's size."""
    widths = [len(line.fields) for line in lines]
    if len(lines) < 2 or widths[0] > 2 or whole_number(lines[0].fields[0]) != widths[1]:
        return False
    if widths[:2] != [2, 2] or announced or widths[2:] == [3]:
        return True
    if len(lines) == 2 and whole_number(lines[0].fields[1]) == 0:
        raise FormatError(
            f"line {lines[0].number}: this could be a matrix's size header or a vector's entries"
        )
    return False


class _Reader:
    def __init__(self, opened: Opened, options: TextOptions) -> None:
        self.open_stream = partial(streams.decompressed, opened)
        lines = streams.Lines(self.open_stream())
        first = [line for _ in range(3) if (line := lines.next_record())]
        announced = HEADER_NOTE in lines.comments
        lines.comments = [comment for comment in lines.comments if comment != HEADER_NOTE]
        extents: tuple[int | None, ...]
        if _has_size_header(first, announced):
            count = [*sizes(first[0]), None][1]
            extents, first = tuple(sizes(first[1])), first[2:]
        elif first and len(first[0].fields) > 1:
            extents, count = (None,) * (len(first[0].fields) - 1), None
        else:
            number = first[0].number if first else 1
            raise FormatError(f"line {number}: expected indices and a value, separated by blanks")
        limits.check_rank(len(extents))
        start = first[0].number if first else lines.number + 1
        field = str(options.field or "real").lower()
        if field not in FIELDS:
            raise OptionError(f"field must be real or integer here, not {options.field!r}")
        grammar = Grammar(extents, np.dtype(FIELDS[field]), options.index_base)
        self.body = Body(self.open_stream, start, grammar, count, streams.known_size(opened))
        self.attrs, self.may_round = lines.attrs(), options.field is not None
        self.shape = [extent or 0 for extent in extents]

    def _admit(self, coordinates: list[Array], values: Array) -> None:
        self.shape = reach(self.shape, coordinates)
        if not self.may_round and reaches_inexact(values):
            refuse_rounded_integers(streams.Lines(self.open_stream()), self.body.first_line)
            self.may_round = True

    def read(self) -> RawTensor:
        *coordinates, values = self.body.read()
        self._admit(coordinates, values)
        return sorted_entries(self.shape, coordinates, Element(values), attrs=self.attrs)

    def stream(self, take: TakeEntries) -> RawTensor:
        count, dtype = 0, self.body.grammar.dtype
        for *coordinates, values in self.body.batches():
            self._admit(coordinates, values)
            count += values.size
            take(coordinates, Element(values))
        return outline_of(self.shape, count, dtype, attrs=self.attrs, sums_duplicates=True)


def write(raw: RawTensor, output: Output) -> None:
    require_zero_fill(raw, "FROSTT text")
    if raw.ndim == 0 or raw.dtype.kind == "c":
        raise ConversionError("FROSTT text cannot hold a scalar or complex values")
    require_exact_in_floats(raw, "FROSTT text")
    implied = [0] * raw.ndim
    for coordinates, _ in entry_blocks(raw):
        implied = reach(implied, coordinates)
    # Not every tool reads a size header, so it is written only where it is needed.
    needs_header = tuple(implied) != raw.shape or not raw.count or (raw.ndim, raw.count) == (1, 2)
    with streams.writing(output) as file:
        file.write(streams.comment_lines(raw.attrs.get("comment"), "#"))
        if needs_header:
            extents = " ".join(map(str, raw.shape))
            file.write(HEADER_NOTE + f"\n{raw.ndim} {raw.count}\n{extents}\n".encode())
        write_blocks(file, entry_blocks(raw), raw.count)


def _recognises(probe: Probe) -> bool:
    return not probe.root and bool(probe.opened.data) and probe.opened.place.has_suffix(*SUFFIXES)


def _catalogue(probe: Probe) -> Catalogue:
    reader = partial(_Reader, probe.opened, probe.text)
    return Catalogue.single(
        Matrix(
            lambda: reader().read(),
            stream=lambda take: reader().stream(take),
            nbytes=lambda: entry_bytes(probe.opened),
        )
    )


FORMAT = Foreign(
    "FROSTT", SUFFIXES, _recognises, _catalogue, write, has_comments=True, streams_as=in_axis_order
)
