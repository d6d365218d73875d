"""Reading Matrix Market text."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np

from binsparse.blocks.sources import Unread
from binsparse.blocks.types import Array, DType
from binsparse.errors import FormatError, OptionError
from binsparse.foreign.base import Catalogue, Foreign, Matrix, Probe, TextOptions
from binsparse.foreign.text import streams
from binsparse.foreign.text.body import Body
from binsparse.foreign.text.entries import sizes, sorted_entries
from binsparse.foreign.text.matrix_market_writer import write
from binsparse.foreign.text.records import Grammar, shown
from binsparse.kernels.parsing import COMMENT
from binsparse.model.formats import NAMED, Layout, coordinate_layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.sorting import group_starts, sort_order
from binsparse.ops.structure import check_triangle, mirror

BANNER = re.compile(rb"\s*%%?\s*matrixmarket\b", re.IGNORECASE)
SUFFIXES = streams.with_codecs(".mtx", ".mm")
FIELDS: dict[str, DType | None] = {
    **dict.fromkeys(("real", "double", "float"), np.dtype("float64")),
    "integer": np.dtype("int64"),
    "unsigned-integer": np.dtype("uint64"),
    "complex": np.dtype("complex128"),
    "pattern": None,
}
SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")
BANNER_WORDS = {
    "object": ("matrix", "vector"),
    "format": ("coordinate", "array"),
    "field": tuple(FIELDS),
    "symmetry": SYMMETRIES,
}


@dataclass
class Header:
    shape: tuple[int, ...]
    #: The number of lines of entries.
    count: int
    is_dense: bool
    dtype: DType | None
    structure: str | None

    @property
    def layout(self) -> Layout:
        if self.is_dense:
            return NAMED["DMATC" if len(self.shape) == 2 else "DVEC"]
        return coordinate_layout(len(self.shape))


def _read_banner(lines: streams.Lines, options: TextOptions) -> dict[str, str]:
    while (line := lines.next_line()) is not None and not BANNER.match(line):
        if line and not line.startswith(streams.COMMENT_MARKS):
            break
    if line is None or not (banner := BANNER.match(line)):
        raise FormatError(
            "line 1: no Matrix Market banner, "
            "such as '%%MatrixMarket matrix coordinate real general'"
        )
    tokens = COMMENT.sub(b"", line[banner.end() :]).lower().replace(b"_", b"-").split()
    if len(tokens) != len(BANNER_WORDS):
        raise FormatError(
            f"line {lines.number}: the banner must name the {', '.join(BANNER_WORDS)}, "
            f"not {shown(line[banner.end() :])}"
        )
    words = {}
    for (part, allowed), token in zip(BANNER_WORDS.items(), tokens, strict=True):
        if (given := getattr(options, part, None)) is not None:
            words[part] = str(given).lower().replace("_", "-")
            if words[part] not in allowed:
                raise OptionError(f"{part} must be one of {', '.join(allowed)}, not {given!r}")
        elif (word := token.decode(errors="replace")) in allowed:
            words[part] = word
        else:
            raise FormatError(
                f"line {lines.number}: unknown {part} {shown(token)}; expected {', '.join(allowed)}"
            )
    return words


def read_header(lines: streams.Lines, options: TextOptions) -> Header:
    words = _read_banner(lines, options)
    dtype, symmetry, is_dense = (
        FIELDS[words["field"]],
        words["symmetry"],
        words["format"] == "array",
    )
    if (is_dense and dtype is None) or (symmetry == "skew-symmetric" and dtype == np.uint64):
        raise FormatError(f"line {lines.number}: no matrix is {' '.join([*words.values()][1:])}")
    needed = ["rows", "columns"] if words["object"] == "matrix" else ["length"]
    rank, line = len(needed), lines.next_record()
    needed += [] if is_dense else ["entry count"]
    if line is None or len(line.fields) != len(needed):
        raise FormatError(f"line {lines.number}: the size line needs {', '.join(needed)}")
    numbers = sizes(line)
    shape = tuple(numbers[:rank])
    count = math.prod(shape) if is_dense else numbers[-1]
    if symmetry == "general":
        return Header(shape, count, is_dense, dtype, None)
    if shape != (shape[0], shape[0]):
        raise FormatError(f"line {line.number}: a {symmetry} matrix must be square, not {shape}")
    if is_dense:
        count = shape[0] * (shape[0] + (-1 if symmetry == "skew-symmetric" else 1)) // 2
    if symmetry == "hermitian" and dtype != np.complex128:
        symmetry = "symmetric"
    return Header(shape, count, is_dense, dtype, f"{symmetry.replace('-', '_')}_lower")


def read(open_stream: Callable[[], IO[bytes]], options: TextOptions) -> RawTensor:
    lines = streams.Lines(open_stream())
    header = read_header(lines, options)
    grammar = Grammar(() if header.is_dense else header.shape, header.dtype, options.index_base)
    body = Body(open_stream, lines.number + 1, grammar, header.count)
    columns = body.read()
    if header.is_dense:
        values = _unfold(header, columns[0])
        return RawTensor.of(header.layout, header.shape, [], values, attrs=lines.attrs())
    coordinates = columns[: len(header.shape)]
    element = Element(columns[-1]) if header.dtype else Element(np.ones(1), count=header.count)
    if header.structure:
        coordinates, element = _into_lower_triangle(header.structure, coordinates, element, body)
    return sorted_entries(
        header.shape, coordinates, element, structure=header.structure, attrs=lines.attrs()
    )


def _unfold(header: Header, values: Array) -> Array:
    if not header.structure:
        return values
    size = header.shape[0]
    columns, rows = np.triu_indices(size, int(header.structure.startswith("skew")))
    check_triangle(header.structure, [rows, columns], values)
    by_column = np.zeros((size, size), values.dtype)
    by_column[rows, columns] = mirror(header.structure, values)
    by_column[columns, rows] = values
    return by_column.ravel()


def _into_lower_triangle(
    structure: str, coordinates: list[Array], element: Element, body: Body
) -> tuple[list[Array], Element]:
    """The standard wants the lower triangle, but either half of a pair has one meaning."""
    rows, columns = coordinates
    values = np.broadcast_to(element.values, element.count)
    if structure.startswith("skew") and (nonzero := (rows == columns) & (values != 0)).any():
        raise FormatError(
            f"line {body.line_of(int(nonzero.argmax()))}: a skew-symmetric matrix has only zeros "
            "on its diagonal"
        )
    upper = rows < columns
    if not upper.any():
        return coordinates, element
    lower = [np.maximum(rows, columns), np.minimum(rows, columns)]
    order = sort_order(lower, body.grammar.limits)
    mirrored = ~group_starts([axis[order] for axis in lower])[1:] & np.diff(upper[order])
    if mirrored.any():
        first, second = (int(entry) for entry in order[mirrored.argmax() :][:2])
        raise FormatError(
            f"line {body.line_of(second)}: a symmetric file lists both an entry and its mirror on "
            f"line {body.line_of(first)}; if it lists both triangles throughout, pass "
            "symmetry='general' (--symmetry general)"
        )
    if not structure.startswith("symmetric"):
        element = Element(np.where(upper, mirror(structure, values), values))
    return lower, element


def matrix(open_stream: Callable[[], IO[bytes]], options: TextOptions) -> Matrix:
    def outline() -> RawTensor:
        lines = streams.Lines(open_stream())
        header = read_header(lines, options)
        count = math.prod(header.shape) if header.is_dense else header.count
        index_type = Grammar(header.shape, None).index_type
        indices = [Unread(name, index_type, count) for name in header.layout.index_arrays()]
        values = Element(np.ones(1), count=count)
        if header.dtype:
            values = Element(Unread("values", header.dtype, count))
        structure = None if header.is_dense else header.structure
        return RawTensor.of(
            header.layout, header.shape, indices, values, structure=structure, attrs=lines.attrs()
        )

    def dense_symmetry() -> str | None:
        header = read_header(streams.Lines(open_stream()), options)
        return header.structure if header.is_dense else None

    return Matrix(
        lambda: read(open_stream, options), outline=outline, dense_symmetry=dense_symmetry
    )


def _recognises(probe: Probe) -> bool:
    if probe.root or not probe.opened.data:
        return False
    head = streams.decompressed_head(probe.opened).removeprefix(b"\xef\xbb\xbf")
    return bool(BANNER.match(head)) or probe.opened.place.has_suffix(*SUFFIXES)


def _catalogue(probe: Probe) -> Catalogue:
    return Catalogue.single(matrix(lambda: streams.decompressed(probe.opened), probe.text))


FORMAT = Foreign("Matrix Market", SUFFIXES, _recognises, _catalogue, write, has_comments=True)
