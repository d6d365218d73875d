"""FROSTT's .tns text: the 1-based indices of an entry and its value on each line."""

from __future__ import annotations

from collections.abc import Iterator

from binsparse.errors import ConversionError, FormatError
from binsparse.formats.base import Contents, Foreign, Output, Probe, require_zero_fill, sole
from binsparse.formats.text import streams
from binsparse.formats.text.entries import reach, require_exact_in_floats, sizes
from binsparse.formats.text.listed_tensor import Preamble, matrix
from binsparse.formats.text.printing import in_axis_order, write_blocks
from binsparse.kernels.text import whole_number
from binsparse.lazy.stream import Stream
from binsparse.runtime.memory import Array

SUFFIXES = streams.with_codecs(".tns")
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


def _read_header(lines: streams.Lines) -> Preamble:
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


def write(stream: Stream, output: Output) -> None:
    header = stream.header
    require_zero_fill(header, "FROSTT text")
    if header.ndim == 0 or header.dtype.kind == "c":
        raise ConversionError("FROSTT text cannot hold a scalar or complex values")
    implied, count = list(header.shape), header.count

    def head() -> bytes:
        """Not every tool reads a size header, so it is written only where it is needed."""
        text = streams.comment_lines(header.attrs.get("comment"), "#")
        if tuple(implied) == header.shape and count and (header.ndim, count) != (1, 2):
            return text
        extents = " ".join(map(str, header.shape))
        return text + HEADER_NOTE + f"\n{header.ndim} {count}\n{extents}\n".encode()

    def blocks() -> Iterator[tuple[list[Array], Array]]:
        implied[:] = [0] * header.ndim
        for coordinates, values in stream.entries():
            require_exact_in_floats(values, "FROSTT text")
            implied[:] = reach(implied, coordinates)
            yield coordinates, values

    with streams.writing_under(head, output) as file:
        count = write_blocks(file, blocks(), count)


def _recognises(probe: Probe) -> bool:
    return probe.is_plain_file and probe.opened.place.has_suffix(*SUFFIXES)


def _contents(probe: Probe) -> Contents:
    return sole(matrix(probe, _read_header))


FORMAT = Foreign(
    "FROSTT",
    SUFFIXES,
    _recognises,
    _contents,
    write=write,
    has_comments=True,
    streams_as=in_axis_order,
)
