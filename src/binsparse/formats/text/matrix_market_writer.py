"""Writing Matrix Market text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from binsparse.blocks.types import Array
from binsparse.errors import ConversionError
from binsparse.formats.base import Output, require_zero_fill
from binsparse.formats.text import streams
from binsparse.formats.text.printing import (
    entry_blocks,
    printable,
    printed_type,
    value_blocks,
    write_blocks,
)
from binsparse.model.layouts import NAMED
from binsparse.model.raw_tensor import RawTensor
from binsparse.model.symmetry import SYMMETRIES, objection, parse_structure, symmetry_of
from binsparse.ops.loading import read
from binsparse.ops.reshaping import dense_array, from_dense_array
from binsparse.ops.structure import asymmetry, expand, is_mirror, mirror

FIELDS = {"f": "real", "i": "integer", "u": "unsigned-integer", "c": "complex"}
#: SciPy and most others refuse the object `vector`, so one is written as a column with this mark.
VECTOR_COMMENT = b"%%Binsparse vector"


def write(raw: RawTensor, output: Output) -> None:
    if raw.ndim not in (1, 2):
        raise ConversionError(f"Matrix Market cannot hold {raw.ndim} axes; .tns and Binsparse can")
    require_zero_fill(raw, "Matrix Market")
    sizes = [*raw.shape, 1][:2]
    blocks: Iterable[tuple[Sequence[Array], Array | None]]
    if raw.layout.all_dense:
        array = printable(dense_array(read(raw)))
        values, structure = _dense_values(array, output.dense_structure)
        form, field, count = "array", FIELDS[values.dtype.kind], values.size
        blocks = [([], values)]
    else:
        raw = expand(read(raw)) if _has_skew_diagonal(raw) else raw
        form, field, structure, count = "coordinate", _field(raw), raw.structure, raw.count
        sizes.append(count)
        blocks = ((axes, None if field == "pattern" else values) for axes, values in _listed(raw))
    symmetry = symmetry_of(structure).replace("_", "-") if structure else "general"
    with streams.writing(output) as file:
        file.write(f"%%MatrixMarket matrix {form} {field} {symmetry}\n".encode())
        if raw.ndim == 1:
            file.write(VECTOR_COMMENT + b"\n")
        file.write(streams.comment_lines(raw.attrs.get("comment"), "%"))
        file.write(f"{' '.join(map(str, sizes))}\n".encode())
        write_blocks(file, blocks, count)


def _has_skew_diagonal(raw: RawTensor) -> bool:
    """Binsparse allows a diagonal under a skew structure, and Matrix Market does not."""
    if not raw.structure or symmetry_of(raw.structure) != "skew_symmetric":
        return False
    return any(values[np.equal(*axes)].any() for axes, values in _listed(raw))


def _field(raw: RawTensor) -> str:
    """A pattern is read back as float ones, so iso integers are written out to keep their type."""
    blocks = value_blocks(raw)
    ones = raw.dtype.kind == "b" or (raw.element.iso and raw.dtype.kind == "f")
    skew = raw.structure and symmetry_of(raw.structure) == "skew_symmetric"
    if ones and not skew and all((values == 1).all() for values in blocks):
        return "pattern"
    if raw.dtype == np.uint64 and any(printed_type(values) == np.uint64 for values in blocks):
        return FIELDS["u"]
    return FIELDS[printed_type(np.empty(0, raw.dtype)).kind]


def _dense_values(array: Array, request: str | None) -> tuple[Array, str | None]:
    if request:
        wanted = SYMMETRIES if request == "auto" else [symmetry_of(parse_structure(request))]
        for structure in (f"{symmetry}_lower" for symmetry in wanted):
            possible = not objection(structure, array.shape, array.dtype, NAMED["COOR"])
            if possible and is_mirror(structure, array, array.T):
                lower = np.triu_indices(len(array), int(structure.startswith("skew")))
                return array.T[lower], structure
        if request != "auto":
            cause = objection(structure, array.shape, array.dtype, NAMED["COOR"])
            cause = cause or asymmetry(from_dense_array(array), structure)
            raise ConversionError(f"structure {request}: the matrix is not exactly so; {cause}")
    return array.ravel("F"), None


def _listed(raw: RawTensor) -> Iterable[tuple[list[Array], Array]]:
    """Matrix Market lists the lower triangle."""
    for coordinates, values in entry_blocks(replace(raw, structure=None)):
        if raw.structure and raw.structure.endswith("upper"):
            coordinates, values = coordinates[::-1], printable(values)
            values = np.where(np.equal(*coordinates), values, mirror(raw.structure, values))
        yield (
            coordinates if raw.ndim == 2 else [*coordinates, np.zeros_like(coordinates[0])],
            values,
        )
