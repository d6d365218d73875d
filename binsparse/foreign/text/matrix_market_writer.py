"""Writing Matrix Market text."""

from __future__ import annotations

import numpy as np

from binsparse.blocks.types import Array
from binsparse.errors import ConversionError
from binsparse.foreign.base import Output, require_zero_fill
from binsparse.foreign.text import streams
from binsparse.foreign.text.printing import printable, printed_type, write_entries
from binsparse.model.formats import NAMED
from binsparse.model.raw_tensor import RawTensor
from binsparse.model.symmetry import SYMMETRIES, objection, parse_structure, symmetry_of
from binsparse.ops.reshaping import dense_array
from binsparse.ops.structure import expand, is_mirror, mirror

FIELDS = {"f": "real", "i": "integer", "u": "unsigned-integer", "c": "complex"}


def write(raw: RawTensor, output: Output) -> None:
    if raw.ndim not in (1, 2):
        raise ConversionError(f"Matrix Market cannot hold {raw.ndim} axes; .tns and Binsparse can")
    require_zero_fill(raw, "Matrix Market")
    sizes = list(raw.shape)
    coordinates: list[Array] = []
    if raw.layout.all_dense:
        values, structure = _dense_values(printable(dense_array(raw)), output.dense_structure)
        form, field = "array", FIELDS[values.dtype.kind]
    else:
        raw = expand(raw) if _has_skew_diagonal(raw) else raw
        form, field, structure = "coordinate", _field(raw), raw.structure
        sizes.append(raw.count)
        coordinates, values = _listed_entries(raw)
    symmetry = symmetry_of(structure).replace("_", "-") if structure else "general"
    kind = "matrix" if raw.ndim == 2 else "vector"
    with streams.writing(output) as file:
        file.write(f"%%MatrixMarket {kind} {form} {field} {symmetry}\n".encode())
        file.write(streams.comment_lines(raw.attrs.get("comment"), "%"))
        file.write(f"{' '.join(map(str, sizes))}\n".encode())
        write_entries(file, coordinates, None if field == "pattern" else values)


def _has_skew_diagonal(raw: RawTensor) -> bool:
    """Binsparse allows a diagonal under a skew structure, and Matrix Market does not."""
    if not raw.structure or symmetry_of(raw.structure) != "skew_symmetric":
        return False
    rows, columns = raw.coordinates()
    return bool(raw.values()[rows == columns].any())


def _field(raw: RawTensor) -> str:
    """A pattern is read back as float ones, so iso integers are written out to keep their type."""
    values = raw.element.values
    ones = raw.dtype.kind == "b" or (raw.element.iso and raw.dtype.kind == "f")
    skew = raw.structure and symmetry_of(raw.structure) == "skew_symmetric"
    if ones and not skew and (values == 1).all():
        return "pattern"
    return FIELDS[printed_type(values).kind]


def _dense_values(array: Array, request: str | None) -> tuple[Array, str | None]:
    if request:
        wanted = SYMMETRIES if request == "auto" else [symmetry_of(parse_structure(request))]
        for structure in (f"{symmetry}_lower" for symmetry in wanted):
            possible = not objection(structure, array.shape, array.dtype, NAMED["COOR"])
            if possible and is_mirror(structure, array, array.T):
                lower = np.triu_indices(len(array), int(structure.startswith("skew")))
                return array.T[lower], structure
        if request != "auto":
            raise ConversionError(f"structure {request}: the matrix is not exactly so")
    return array.ravel("F"), None


def _listed_entries(raw: RawTensor) -> tuple[list[Array], Array]:
    """Matrix Market lists the lower triangle."""
    coordinates, values = raw.coordinates(), np.broadcast_to(raw.element.values, raw.count)
    if raw.structure and raw.structure.endswith("upper"):
        coordinates, values = coordinates[::-1], printable(values)
        values = np.where(np.equal(*coordinates), values, mirror(raw.structure, values))
    return coordinates, values
