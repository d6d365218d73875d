"""Reading Matrix Market text."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np

from binsparse.blocks.sources import Unread
from binsparse.blocks.types import Array, DType
from binsparse.errors import FormatError, OptionError
from binsparse.formats.base import Catalogue, Foreign, Matrix, Probe, TakeEntries, TextOptions
from binsparse.formats.text import streams
from binsparse.formats.text.body import Body
from binsparse.formats.text.entries import into_lower, ones, outline_of, sizes, sorted_entries
from binsparse.formats.text.matrix_market_writer import VECTOR_COMMENT, write
from binsparse.formats.text.records import Grammar, shown
from binsparse.kernels.parsing import COMMENT
from binsparse.model.layouts import NAMED, Layout, coordinate_layout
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
#: SuiteSparse:GraphBLAS and LAGraph give the exact type of the values in a comment.
TYPE_COMMENT = re.compile(rb"%%GraphBLAS\s+(?:type\s+|G[rx]B_)(.+?)(?:_t)?", re.IGNORECASE)
C_TYPES = {
    **{
        name: name for name in ("bool", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))
    },
    **dict.fromkeys(("float", "fp32"), "float32"),
    **dict.fromkeys(("double", "fp64"), "float64"),
    **dict.fromkeys(("float complex", "fc32"), "complex64"),
    **dict.fromkeys(("double complex", "fc64"), "complex128"),
}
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
    #: Whether it is a vector that is written as a matrix of one column.
    is_column: bool = False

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


def _commented_type(lines: streams.Lines, dtype: DType | None) -> DType | None:
    """The type that a comment gives, if it agrees with the banner. That comment is not kept."""
    for comment in lines.comments:
        found = TYPE_COMMENT.fullmatch(comment)
        if found and (name := C_TYPES.get(found[1].decode(errors="replace").lower())):
            lines.comments.remove(comment)
            is_alike = dtype and (np.dtype(name).kind + dtype.kind) in ("bi", "ui", dtype.kind * 2)
            return np.dtype(name) if is_alike else dtype
    return dtype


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
    numbers, commented = sizes(line), _commented_type(lines, dtype)
    if options.field is None and symmetry != "skew-symmetric":
        dtype = commented
    shape = tuple(numbers[:rank])
    count = math.prod(shape) if is_dense else numbers[-1]
    if symmetry == "general":
        marks = [
            line
            for line in lines.comments
            if line.lower().split() == VECTOR_COMMENT.lower().split()
        ]
        if marks and shape[1:] == (1,):
            lines.comments.remove(marks[0])
            return Header(shape[:1], count, is_dense, dtype, None, is_column=True)
        return Header(shape, count, is_dense, dtype, None)
    if shape != (shape[0], shape[0]):
        raise FormatError(f"line {line.number}: a {symmetry} matrix must be square, not {shape}")
    if is_dense:
        count = shape[0] * (shape[0] + (-1 if symmetry == "skew-symmetric" else 1)) // 2
    if symmetry == "hermitian" and (dtype is None or dtype.kind != "c"):
        symmetry = "symmetric"
    return Header(shape, count, is_dense, dtype, f"{symmetry.replace('-', '_')}_lower")


def _start(
    open_stream: Callable[[], IO[bytes]], options: TextOptions
) -> tuple[Header, Body, dict[str, str]]:
    lines = streams.Lines(open_stream())
    header = read_header(lines, options)
    extents = () if header.is_dense else header.shape + (1,) * header.is_column
    grammar = Grammar(extents, header.dtype, options.index_base)
    return header, Body(open_stream, lines.number + 1, grammar, header.count), lines.attrs()


def _entries(header: Header, columns: list[Array]) -> tuple[list[Array], Element]:
    element = Element(columns[-1]) if header.dtype else ones(columns[0].size)
    return columns[: len(header.shape)], element


def read(open_stream: Callable[[], IO[bytes]], options: TextOptions) -> RawTensor:
    header, body, attrs = _start(open_stream, options)
    columns = body.read()
    if header.is_dense:
        values = _unfold(header, columns[0])
        return RawTensor.of(header.layout, header.shape, [], values, attrs=attrs)
    coordinates, element = _entries(header, columns)
    if header.structure:
        _refuse_skew_diagonal(header.structure, coordinates, element, body, 0)
        if (upper := np.less(*coordinates)).any():
            coordinates, element = into_lower(header.structure, coordinates, element, upper)
            _refuse_mirrors(coordinates, upper, body)
    return sorted_entries(
        header.shape, coordinates, element, structure=header.structure, attrs=attrs
    )


def _stream(
    open_stream: Callable[[], IO[bytes]], options: TextOptions, take: TakeEntries
) -> RawTensor:
    header, body, attrs = _start(open_stream, options)
    if header.is_dense:
        raw = read(open_stream, options)
        take(raw.coordinates(), raw.element)
        return outline_of(header.shape, raw.count, raw.dtype, attrs=attrs)
    done, has_upper, has_lower = 0, False, False
    for columns in body.batches():
        coordinates, element = _entries(header, columns)
        if header.structure:
            _refuse_skew_diagonal(header.structure, coordinates, element, body, done)
            upper = np.less(*coordinates)
            has_upper |= bool(upper.any())
            has_lower |= bool(np.greater(*coordinates).any())
            coordinates, element = into_lower(header.structure, coordinates, element, upper)
        done += element.count
        take(coordinates, element)
    is_signed_pattern = not header.dtype and str(header.structure).startswith("skew")
    return outline_of(
        header.shape,
        done,
        FIELDS["real"] if is_signed_pattern else header.dtype,
        structure=header.structure,
        attrs=attrs,
        # Where the triangles mix, a repeat may be an entry and its mirror, which is in doubt.
        sums_duplicates=not (has_upper and has_lower),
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


def _refuse_skew_diagonal(
    structure: str, coordinates: list[Array], element: Element, body: Body, first_entry: int
) -> None:
    if not structure.startswith("skew"):
        return
    if (nonzero := np.equal(*coordinates) & (element.values != 0)).any():
        line = body.line_of(first_entry + int(nonzero.argmax()))
        raise FormatError(f"line {line}: a skew-symmetric matrix has only zeros on its diagonal")


def _refuse_mirrors(lower: list[Array], was_upper: Array, body: Body) -> None:
    order = sort_order(lower, body.grammar.limits)
    mirrored = ~group_starts([axis[order] for axis in lower])[1:] & np.diff(was_upper[order])
    if mirrored.any():
        first, second = (int(entry) for entry in order[mirrored.argmax() :][:2])
        raise FormatError(
            f"line {body.line_of(second)}: a symmetric file lists both an entry and its mirror on "
            f"line {body.line_of(first)}; if it lists both triangles throughout, pass "
            "symmetry='general' (--symmetry general)"
        )


def matrix(open_stream: Callable[[], IO[bytes]], options: TextOptions) -> Matrix:
    def outline() -> RawTensor:
        header, _, attrs = _start(open_stream, options)
        if header.is_dense:
            assert header.dtype
            values = Unread("values", header.dtype, math.prod(header.shape))
            return RawTensor.of(header.layout, header.shape, [], values, attrs=attrs)
        return outline_of(
            header.shape, header.count, header.dtype, structure=header.structure, attrs=attrs
        )

    def dense_symmetry() -> str | None:
        header, _, _ = _start(open_stream, options)
        return header.structure if header.is_dense else None

    def nbytes() -> int:
        """Zero for a dense array, which is best read whole."""
        raw = outline()
        return 0 if raw.layout.all_dense else raw.nbytes

    return Matrix(
        partial(read, open_stream, options),
        outline=outline,
        dense_symmetry=dense_symmetry,
        stream=partial(_stream, open_stream, options),
        nbytes=nbytes,
    )


def _recognises(probe: Probe) -> bool:
    if probe.root or not probe.opened.data:
        return False
    head = streams.decompressed_head(probe.opened).removeprefix(b"\xef\xbb\xbf")
    return bool(BANNER.match(head)) or probe.opened.place.has_suffix(*SUFFIXES)


def _catalogue(probe: Probe) -> Catalogue:
    return Catalogue.single(matrix(lambda: streams.decompressed(probe.opened), probe.text))


FORMAT = Foreign(
    "Matrix Market",
    SUFFIXES,
    _recognises,
    _catalogue,
    write,
    has_comments=True,
    streams_as=lambda layout: layout,
    has_structure=True,
)
