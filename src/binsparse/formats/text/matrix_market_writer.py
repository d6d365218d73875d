"""Writing Matrix Market text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from binsparse.errors import ConversionError
from binsparse.formats.base import Output, require_zero_fill
from binsparse.formats.text import streams
from binsparse.formats.text.printing import (
    as_listed,
    printable,
    printed_type,
    write_blocks,
)
from binsparse.lazy.stream import Stream
from binsparse.model.layouts import (
    NAMED,
    SYMMETRIES,
    Layout,
    parse_structure,
    structure_problem,
    symmetry_of,
)
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Header
from binsparse.ops.reshaping import dense_array, from_dense_array
from binsparse.ops.structure import asymmetry, both_triangles, is_mirror, mirror
from binsparse.runtime.memory import Array

FIELDS = {"f": "real", "i": "integer", "u": "unsigned-integer", "c": "complex"}
#: SciPy and most others refuse the object `vector`, so one is written as a column with this mark.
VECTOR_COMMENT = b"%%Binsparse vector"

Blocks: TypeAlias = Iterable[tuple[Sequence[Array], Array | None]]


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
        field, blocks = FIELDS[values.dtype.kind], [([], values)]
    else:
        field, blocks = _field(stream, False), (([], values) for values in stream.values())
    symmetry = symmetry_of(structure).replace("_", "-") if structure else "general"
    write_text(header, f"{field} {symmetry}", blocks, output)


def write_text(header: Header, kind: str, blocks: Blocks, output: Output) -> None:
    """`kind` is the banner's field and symmetry."""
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

    with streams.writing_under(head, output) as file:
        count = write_blocks(file, blocks, count)


def _field(stream: Stream, can_be_pattern: bool) -> str:
    """A pattern is read back as float ones, so iso integers are written out to keep their type."""
    dtype = stream.header.dtype
    ones = dtype.kind == "b" or (stream.header.iso and dtype.kind == "f")
    if ones and can_be_pattern and all((values == 1).all() for values in stream.values()):
        return "pattern"
    if dtype == np.uint64 and any(printed_type(values) == np.uint64 for values in stream.values()):
        return FIELDS["u"]
    return FIELDS[printed_type(np.empty(0, dtype)).kind]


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
            raise ConversionError(f"structure {request}: the matrix is not exactly so; {cause}")
    return array.ravel("F"), None


def _listed(stream: Stream, expands: bool) -> Iterable[tuple[list[Array], Array]]:
    """Matrix Market lists the lower triangle, or else both."""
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
