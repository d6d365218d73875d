"""Writing Matrix Market text."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from binsparse.blocks.types import Array
from binsparse.errors import ConversionError
from binsparse.foreign.base import Output, require_zero_fill
from binsparse.foreign.text import streams
from binsparse.foreign.text.entries import in_blocks
from binsparse.foreign.text.numbers import FIELDS, print_columns, print_lines, printable
from binsparse.model.formats import NAMED
from binsparse.model.raw_tensor import Stack
from binsparse.ops.reshaping import dense_array
from binsparse.ops.structure import (
    SYMMETRIES,
    expand,
    is_mirror,
    mirror,
    objection,
    parse_structure,
    symmetry_of,
)


def write(stack: Stack, output: Output) -> None:
    if stack.ndim not in (1, 2):
        raise ConversionError(
            f"Matrix Market cannot hold {stack.ndim} axes; .tns and Binsparse can"
        )
    require_zero_fill(stack, "Matrix Market")
    sizes = list(stack.shape)
    blocks: Iterator[bytes]
    if stack.layout.all_dense:
        values, structure = _dense_values(printable(dense_array(stack)), output.dense_structure)
        form, field = "array", FIELDS[values.dtype.kind]
        blocks = (print_lines(values[part].reshape(-1, 1)) for part in in_blocks(values.size))
    else:
        stack = expand(stack) if _has_skew_diagonal(stack) else stack
        form, field, structure = "coordinate", _field(stack), stack.structure
        sizes.append(stack.count)
        blocks = _coordinate_blocks(stack, field)
    symmetry = symmetry_of(structure).replace("_", "-") if structure else "general"
    kind = "matrix" if stack.ndim == 2 else "vector"
    with streams.writing(output) as file:
        file.write(f"%%MatrixMarket {kind} {form} {field} {symmetry}\n".encode())
        file.write(streams.comment_lines(stack.attrs.get("comment"), "%"))
        file.write(f"{' '.join(map(str, sizes))}\n".encode())
        for block in blocks:
            file.write(block)


def _has_skew_diagonal(stack: Stack) -> bool:
    """Binsparse allows a diagonal under a skew structure, and Matrix Market does not."""
    if not stack.structure or symmetry_of(stack.structure) != "skew_symmetric":
        return False
    rows, columns = stack.coordinates()
    return bool(stack.values()[rows == columns].any())


def _field(stack: Stack) -> str:
    """A pattern is read back as float ones, so iso integers are written out to keep their type."""
    values = stack.element.values
    ones = stack.dtype.kind == "b" or (stack.element.iso and stack.dtype.kind == "f")
    skew = stack.structure and symmetry_of(stack.structure) == "skew_symmetric"
    if ones and not skew and (values == 1).all():
        return "pattern"
    return FIELDS[printable(values).dtype.kind]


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


def _coordinate_blocks(stack: Stack, field: str) -> Iterator[bytes]:
    import scipy.sparse

    coordinates, values = stack.coordinates(), printable(stack.values())
    if stack.structure and stack.structure.endswith("upper"):
        coordinates = coordinates[::-1]
        values = np.where(np.equal(*coordinates), values, mirror(stack.structure, values))
    for part in in_blocks(stack.count):
        indices = [axis[part] for axis in coordinates]
        if stack.ndim == 2:
            yield print_lines(scipy.sparse.coo_array((values[part], indices), stack.shape), field)
        else:
            columns = [indices[0].astype(np.int64) + 1, values[part]]
            yield print_columns(columns[: 1 if field == "pattern" else 2])
