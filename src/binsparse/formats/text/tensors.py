"""FROSTT's .tns and the Tensor Toolbox's `export_data`: one entry on each line."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from binsparse.errors import ConversionError, FormatError
from binsparse.formats.base import (
    Contents,
    Foreign,
    Output,
    Probe,
    first_index,
    require_zero_fill,
    sole,
)
from binsparse.formats.text import streams
from binsparse.formats.text.body import (
    Body,
    Grammar,
    asked_type,
    entry_bytes,
    grow_shape,
    listed_header,
    reaches_inexact,
    refuse_rounded_integers,
    require_exact_in_floats,
    sizes,
    sorted_entries,
)
from binsparse.formats.text.printing import in_axis_order, write_blocks
from binsparse.kernels.text import whole_number
from binsparse.lazy.stored import Parse, Parsed, Stored
from binsparse.lazy.stream import Stream
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, RawTensor
from binsparse.runtime import limits
from binsparse.runtime.memory import Array

SUFFIXES = streams.with_codecs(".tns")
HEADER_NOTE = b"# size header: axes and entries, then the size of each axis"

TOOLBOX_START = re.compile(
    rb"(?:[^\d\n].*\n){0,4}?((?:sp|k|t|sum|sym|symk)?tensor|matrix)\s*\n\s*\d+\s*\n", re.I
)


class Preamble(NamedTuple):
    #: An extent or the entry count is None if the file does not declare it.
    extents: tuple[int | None, ...]
    entries: int | None
    first_line: int


class _Reader:
    def __init__(self, probe: Probe, read_header: Callable[[streams.Lines], Preamble]) -> None:
        self.open_stream = partial(streams.decompressed, probe.opened)
        lines, options = streams.Lines(self.open_stream()), probe.text
        extents, count, start = read_header(lines)
        limits.check_rank(len(extents))
        grammar = Grammar(extents, asked_type(options), first_index(options))
        self.body = Body(self.open_stream, start, grammar, count, streams.known_size(probe.opened))
        self.attrs, self.may_round = lines.attrs(), options.field is not None
        self.shape = [extent or 0 for extent in extents]

    def _admit(self, coordinates: list[Array], values: Array) -> None:
        self.shape = grow_shape(self.shape, coordinates)
        if not self.may_round and reaches_inexact(values):
            refuse_rounded_integers(streams.Lines(self.open_stream()), self.body.first_line)
            self.may_round = True

    def read(self) -> RawTensor:
        *coordinates, values = self.body.read()
        self._admit(coordinates, values)
        describe = self.body.grammar.describe
        return sorted_entries(self.shape, coordinates, Element(values), describe, attrs=self.attrs)

    def parse(self) -> Parse:
        count, dtype = 0, self.body.grammar.dtype
        for *coordinates, values in self.body.batches():
            self._admit(coordinates, values)
            count += values.size
            yield Entries(coordinates, Element(values))
        return listed_header(self.shape, count, dtype, attrs=self.attrs)


def _listed_tensor(probe: Probe, read_header: Callable[[streams.Lines], Preamble]) -> Stored:
    reader = partial(_Reader, probe, read_header)
    return Parsed(
        lambda: reader().read(),
        parse=lambda: reader().parse(),
        nbytes=lambda: entry_bytes(probe.opened),
    )


def _has_size_header(lines: list[streams.Line], announced: bool) -> bool:
    """Detect a size header: a line with ndim and optionally nnz, then a line with the shape."""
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


def _read_frostt_header(lines: streams.Lines) -> Preamble:
    first = [line for _ in range(3) if (line := lines.next_record())]
    announced = HEADER_NOTE in lines.comments
    lines.comments = [comment for comment in lines.comments if comment != HEADER_NOTE]
    if _has_size_header(first, announced):
        start = first[2].number if first[2:] else lines.number + 1
        return Preamble(tuple(sizes(first[1])), [*sizes(first[0]), None][1], start)
    if first and len(first[0].fields) > 1:
        return Preamble((None,) * (len(first[0].fields) - 1), None, first[0].number)
    number = first[0].number if first else 1
    raise FormatError(f"line {number}: expected indices and a value, separated by blanks")


def _write_frostt(stream: Stream, output: Output) -> None:
    header = stream.header
    require_zero_fill(header, "FROSTT text")
    if header.ndim == 0 or header.dtype.kind == "c":
        raise ConversionError("FROSTT text cannot hold a scalar or complex values")
    implied, count = list(header.shape), header.count

    def head() -> bytes:
        """Return the comments, plus a size header only if needed, since not all tools read it."""
        text = streams.comment_lines(header.attrs.get("comment"), "#")
        if tuple(implied) == header.shape and count and (header.ndim, count) != (1, 2):
            return text
        extents = " ".join(map(str, header.shape))
        return text + HEADER_NOTE + f"\n{header.ndim} {count}\n{extents}\n".encode()

    def blocks() -> Iterator[tuple[list[Array], Array]]:
        implied[:] = [0] * header.ndim
        for coordinates, values in stream.entries():
            require_exact_in_floats(values, "FROSTT text")
            implied[:] = grow_shape(implied, coordinates)
            yield coordinates, values

    with streams.writing_with_header(head, output) as file:
        count = write_blocks(file, blocks(), count)


def _is_frostt(probe: Probe) -> bool:
    return probe.is_plain_file and probe.opened.place.has_suffix(*SUFFIXES)


def _frostt_contents(probe: Probe) -> Contents:
    return sole(_listed_tensor(probe, _read_frostt_header))


FROSTT = Foreign(
    "FROSTT",
    SUFFIXES,
    _is_frostt,
    _frostt_contents,
    write=_write_frostt,
    has_comments=True,
    streams_as=in_axis_order,
)


def _numbers(lines: streams.Lines, count: int, what: str) -> list[int]:
    line = lines.next_record()
    if line is None or len(line.fields) != count:
        raise FormatError(f"line {lines.number}: expected {what}")
    return sizes(line)


def _read_toolbox_header(lines: streams.Lines) -> Preamble:
    while (line := lines.next_record()) and [*map(bytes.lower, line.fields)] != [b"sptensor"]:
        pass
    (rank,) = _numbers(lines, 1, "the number of axes")
    shape = _numbers(lines, rank, f"the sizes of {rank} axes")
    (count,) = _numbers(lines, 1, "the number of entries")
    return Preamble(tuple(shape), count, lines.number + 1)


def _toolbox_kind(probe: Probe) -> str | None:
    found = None if probe.root else TOOLBOX_START.match(streams.first_records(probe.opened))
    return found[1].decode().lower() if found else None


def _toolbox_contents(probe: Probe) -> Contents:
    if (kind := _toolbox_kind(probe)) != "sptensor":
        raise FormatError(f"this is a Tensor Toolbox {kind}; only an sptensor is read")
    return sole(_listed_tensor(probe, _read_toolbox_header))


TENSOR_TOOLBOX = Foreign(
    "Tensor Toolbox", (), lambda probe: bool(_toolbox_kind(probe)), _toolbox_contents
)
