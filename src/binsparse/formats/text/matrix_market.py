"""Matrix Market text."""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, TypeAlias

import numpy as np

from binsparse.blocks.runs import group_starts
from binsparse.blocks.types import DType
from binsparse.errors import ConversionError, FormatError, OptionError
from binsparse.formats.base import (
    Contents,
    Foreign,
    Output,
    Probe,
    TextOptions,
    first_index,
    require_zero_fill,
    sole,
)
from binsparse.formats.text import streams
from binsparse.formats.text.body import (
    Body,
    Grammar,
    into_lower,
    listed_header,
    ones,
    shown,
    sizes,
    sorted_entries,
)
from binsparse.formats.text.printing import (
    as_listed,
    printable,
    printed_type,
    write_blocks,
)
from binsparse.kernels.text import COMMENT
from binsparse.lazy.spilling import without_duplicates
from binsparse.lazy.stored import Parse, Parsed
from binsparse.lazy.stream import Stream
from binsparse.model.layouts import (
    NAMED,
    SYMMETRIES,
    Layout,
    coordinate_layout,
    parse_structure,
    structure_problem,
    symmetry_of,
)
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, Header, RawTensor
from binsparse.ops.building import sort_order
from binsparse.ops.reshaping import dense_array, from_dense_array
from binsparse.ops.structure import asymmetry, both_triangles, check_triangle, is_mirror, mirror
from binsparse.runtime.memory import Array

BANNER = re.compile(rb"\s*%%?\s*matrixmarket\b", re.IGNORECASE)
SUFFIXES = streams.with_codecs(".mtx", ".mm")
FIELDS: dict[str, DType | None] = {
    **dict.fromkeys(("real", "double", "float"), np.dtype("float64")),
    "integer": np.dtype("int64"),
    "unsigned-integer": np.dtype("uint64"),
    "complex": np.dtype("complex128"),
    "pattern": None,
}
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
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}

WRITTEN_FIELDS = {"f": "real", "i": "integer", "u": "unsigned-integer", "c": "complex"}
#: SciPy and most readers reject the object `vector`, so we write one column plus this comment.
VECTOR_COMMENT = b"%%Binsparse vector"

Blocks: TypeAlias = Iterable[tuple[Sequence[Array], Array | None]]


@dataclass
class Banner:
    shape: tuple[int, ...]
    #: The number of entry lines.
    count: int
    is_dense: bool
    dtype: DType | None
    structure: str | None
    #: Whether the file holds a vector written as a one-column matrix.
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
    """Remove any GraphBLAS type comment. Return its type if it suits the banner, else `dtype`."""
    for comment in lines.comments:
        found = TYPE_COMMENT.fullmatch(comment)
        if found and (name := C_TYPES.get(found[1].decode(errors="replace").lower())):
            lines.comments.remove(comment)
            is_alike = dtype and (np.dtype(name).kind + dtype.kind) in ("bi", "ui", dtype.kind * 2)
            return np.dtype(name) if is_alike else dtype
    return dtype


def read_header(lines: streams.Lines, options: TextOptions) -> Banner:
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
            return Banner(shape[:1], count, is_dense, dtype, None, is_column=True)
        return Banner(shape, count, is_dense, dtype, None)
    if shape != (shape[0], shape[0]):
        raise FormatError(f"line {line.number}: a {symmetry} matrix must be square, not {shape}")
    if is_dense:
        count = shape[0] * (shape[0] + (-1 if symmetry == "skew-symmetric" else 1)) // 2
    if symmetry == "hermitian" and (dtype is None or dtype.kind != "c"):
        symmetry = "symmetric"
    return Banner(shape, count, is_dense, dtype, f"{symmetry.replace('-', '_')}_lower")


def _start(
    open_stream: Callable[[], IO[bytes]], options: TextOptions
) -> tuple[Banner, Body, dict[str, str]]:
    lines = streams.Lines(open_stream())
    banner = read_header(lines, options)
    extents = () if banner.is_dense else banner.shape + (1,) * banner.is_column
    grammar = Grammar(extents, banner.dtype, first_index(options))
    return banner, Body(open_stream, lines.number + 1, grammar, banner.count), lines.attrs()


def _entries(banner: Banner, columns: list[Array]) -> tuple[list[Array], Element]:
    element = Element(columns[-1]) if banner.dtype else ones(columns[0].size)
    return columns[: len(banner.shape)], element


def read(open_stream: Callable[[], IO[bytes]], options: TextOptions) -> RawTensor:
    banner, body, attrs = _start(open_stream, options)
    columns = body.read()
    if banner.is_dense:
        values = _unfold(banner, columns[0])
        return RawTensor.of(banner.layout, banner.shape, [], values, attrs=attrs)
    coordinates, element = _entries(banner, columns)
    if banner.structure:
        _refuse_skew_diagonal(banner.structure, coordinates, element, body, 0)
        if (upper := np.less(*coordinates)).any():
            coordinates, element = into_lower(banner.structure, coordinates, element, upper)
            _refuse_mirrors(coordinates, upper, body)
    header: dict[str, Any] = {"structure": banner.structure, "attrs": attrs}
    return sorted_entries(banner.shape, coordinates, element, body.grammar.describe, **header)


def _header(open_stream: Callable[[], IO[bytes]], options: TextOptions) -> Header:
    banner, _, attrs = _start(open_stream, options)
    header = listed_header(banner.shape, banner.count, banner.dtype, attrs=attrs)
    if banner.is_dense:
        return replace(header, layout=banner.layout, count=math.prod(banner.shape))
    return replace(header, structure=banner.structure)


def _parse(open_stream: Callable[[], IO[bytes]], options: TextOptions) -> Parse:
    banner, body, _ = _start(open_stream, options)
    header, done, has_upper, has_lower = _header(open_stream, options), 0, False, False
    if banner.is_dense and banner.structure:
        yield read(open_stream, options).entries()
        return header
    for columns in body.batches():
        coordinates, element = _entries(banner, columns)
        if banner.is_dense:
            positions = np.arange(done, done + element.count)
            coordinates = list(np.unravel_index(positions, banner.shape, "F"))
        if banner.structure:
            _refuse_skew_diagonal(banner.structure, coordinates, element, body, done)
            upper = np.less(*coordinates)
            has_upper |= bool(upper.any())
            has_lower |= bool(np.greater(*coordinates).any())
            coordinates, element = into_lower(banner.structure, coordinates, element, upper)
        done += element.count
        yield Entries(coordinates, element)
    if has_upper and has_lower:
        # After summing duplicates within each triangle, any left are an entry and its mirror.
        listed = (Entries(*_entries(banner, columns)) for columns in body.batches())
        summed = without_duplicates(header, listed, sums=True)
        folded = (Entries([np.maximum(*axes), np.minimum(*axes)], one) for axes, one in summed)
        deque(without_duplicates(header, folded, sums=False), 0)
    return header


def _unfold(banner: Banner, values: Array) -> Array:
    if not banner.structure:
        return values
    size = banner.shape[0]
    columns, rows = np.triu_indices(size, int(banner.structure.startswith("skew")))
    check_triangle(banner.structure, [rows, columns], values)
    by_column = np.zeros((size, size), values.dtype)
    by_column[rows, columns] = mirror(banner.structure, values)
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


def matrix(open_stream: Callable[[], IO[bytes]], options: TextOptions) -> Parsed:
    def dense_symmetry() -> str | None:
        banner, _, _ = _start(open_stream, options)
        return banner.structure if banner.is_dense else None

    return Parsed(
        partial(read, open_stream, options),
        dense_symmetry=dense_symmetry,
        parse=partial(_parse, open_stream, options),
        nbytes=lambda: _header(open_stream, options).nbytes,
        read_header=partial(_header, open_stream, options),
    )


def _recognises(probe: Probe) -> bool:
    if not probe.is_plain_file:
        return False
    head = streams.decompressed_head(probe.opened).removeprefix(b"\xef\xbb\xbf")
    return bool(BANNER.match(head)) or probe.opened.place.has_suffix(*SUFFIXES)


def _contents(probe: Probe) -> Contents:
    return sole(matrix(lambda: streams.decompressed(probe.opened), probe.text))


def layout_for(own: Layout) -> Layout:
    return NAMED["DMATC"] if own.all_dense and own.ndim == 2 else as_listed(own)


def write(stream: Stream, output: Output) -> None:
    header, structure = stream.header, stream.header.structure
    if header.ndim not in (1, 2):
        raise ConversionError(
            f"Matrix Market cannot hold {header.ndim} axes; .tns and Binsparse can"
        )
    require_zero_fill(header, "Matrix Market")
    blocks: Blocks
    if not header.layout.all_dense:
        # Binsparse allows a diagonal under a skew structure, and Matrix Market does not.
        is_skew = str(structure).startswith("skew")
        if is_skew and any(values[np.equal(*axes)].any() for axes, values in stream.entries()):
            structure = None
        field = _field(stream, can_be_pattern=not is_skew)
        listed = _listed(stream, expands=not structure)
        blocks = ((axes, None if field == "pattern" else values) for axes, values in listed)
    elif output.dense_structure:
        array = printable(dense_array(stream.whole))
        values, structure = _dense_values(array, output.dense_structure)
        field, blocks = WRITTEN_FIELDS[values.dtype.kind], [([], values)]
    else:
        field, blocks = _field(stream, False), (([], values) for values in stream.values())
    symmetry = symmetry_of(structure).replace("_", "-") if structure else "general"
    write_text(header, f"{field} {symmetry}", blocks, output)


def write_text(header: Header, kind: str, blocks: Blocks, output: Output) -> None:
    """Write the banner, sizes and entries. `kind` is the banner's field and symmetry."""
    count, is_dense = header.count, header.layout.all_dense

    def head() -> bytes:
        banner = f"%%MatrixMarket matrix {'array' if is_dense else 'coordinate'} {kind}\n"
        sizes = [*header.shape, 1][:2] + ([] if is_dense else [count])
        return (
            banner.encode()
            + (VECTOR_COMMENT + b"\n") * (header.ndim == 1)
            + streams.comment_lines(header.attrs.get("comment"), "%")
            + f"{' '.join(map(str, sizes))}\n".encode()
        )

    with streams.writing_with_header(head, output) as file:
        count = write_blocks(file, blocks, count)


def _field(stream: Stream, can_be_pattern: bool) -> str:
    """Return the banner's field. Iso integers are never "pattern", which reads back as floats."""
    dtype = stream.header.dtype
    ones = dtype.kind == "b" or (stream.header.iso and dtype.kind == "f")
    if ones and can_be_pattern and all((values == 1).all() for values in stream.values()):
        return "pattern"
    if dtype == np.uint64 and any(printed_type(values) == np.uint64 for values in stream.values()):
        return WRITTEN_FIELDS["u"]
    return WRITTEN_FIELDS[printed_type(np.empty(0, dtype)).kind]


def _dense_values(array: Array, request: str | None) -> tuple[Array, str | None]:
    if request:
        wanted = SYMMETRIES if request == "auto" else [symmetry_of(parse_structure(request))]
        for structure in (f"{symmetry}_lower" for symmetry in wanted):
            possible = not structure_problem(structure, array.shape, array.dtype, NAMED["COOR"])
            if possible and is_mirror(structure, array, array.T):
                lower = np.triu_indices(len(array), int(structure.startswith("skew")))
                return array.T[lower], structure
        if request != "auto":
            cause = structure_problem(structure, array.shape, array.dtype, NAMED["COOR"])
            cause = cause or asymmetry(from_dense_array(array), structure)
            raise ConversionError(f"structure {request}: the matrix does not have it; {cause}")
    return array.ravel("F"), None


def _listed(stream: Stream, expands: bool) -> Iterable[tuple[list[Array], Array]]:
    """Yield the entries as Matrix Market lists them: the lower triangle, or all if `expands`."""
    structure = stream.header.structure
    for coordinates, values in stream.entries():
        if structure and expands:
            coordinates, element = both_triangles(structure, coordinates, Element(values))
            values = element.values
        elif structure and structure.endswith("upper"):
            coordinates, values = coordinates[::-1], printable(values)
            values = np.where(np.equal(*coordinates), values, mirror(structure, values))
        yield (
            coordinates if len(coordinates) == 2 else [*coordinates, np.zeros_like(coordinates[0])],
            values,
        )


FORMAT = Foreign(
    "Matrix Market",
    SUFFIXES,
    _recognises,
    _contents,
    write=write,
    has_comments=True,
    streams_as=layout_for,
    has_structure=True,
)
