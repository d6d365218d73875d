"""Checking, expanding and folding a matrix of which one triangle is stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from binsparse.blocks.types import DType, same_bits
from binsparse.errors import ConversionError, FormatError
from binsparse.model.layouts import (
    NAMED,
    SYMMETRIES,
    Layout,
    parse_structure,
    structure_problem,
    symmetry_of,
)
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, RawTensor
from binsparse.ops.building import build
from binsparse.runtime.memory import Array


def _unnegatable(structure: str, values: Array) -> bool:
    return (
        symmetry_of(structure) == "skew_symmetric"
        and values.dtype.kind == "i"
        and bool(values.min(initial=0) == np.iinfo(values.dtype).min)
    )


def keeps_to_triangle(raw: RawTensor) -> bool:
    """Check a sorted CSR or CSC matrix's triangle from its row ends. False is inconclusive."""
    if not raw.layout.is_compressed or _unnegatable(str(raw.structure), raw.element.values):
        return False
    pointers, indices = raw.indices
    rows = np.flatnonzero(pointers[1:] != pointers[:-1])
    if _stores_lower(raw):
        return bool((indices[pointers[rows + 1] - 1] <= rows).all())
    return bool((indices[pointers[rows]] >= rows).all())


def check_triangle(structure: str, coordinates: Sequence[Array], values: Array) -> None:
    rows, columns = coordinates
    outside = rows < columns if structure.endswith("lower") else rows > columns
    if outside.any():
        position = outside.argmax()
        raise FormatError(
            f"array 'indices_1': entry ({rows[position]}, {columns[position]}) is in the "
            f"wrong triangle for structure {structure}"
        )
    if _unnegatable(structure, values):
        raise FormatError(
            f"array 'values': {values.min()} has no negative in {values.dtype}, "
            f"which structure {structure} needs"
        )


def declared_structure(name: str, shape: Sequence[int], dtype: DType, layout: Layout) -> str:
    """Parse a user's structure name, and raise if such a tensor cannot have that structure."""
    if reason := structure_problem(structure := parse_structure(name), shape, dtype, layout):
        raise ConversionError(reason)
    return structure


def require_triangle(structure: str, coordinates: Sequence[Array], values: Array) -> None:
    """Check a user's entries as `check_triangle` does, and check their diagonal too."""
    try:
        check_triangle(structure, coordinates, values)
    except FormatError as error:
        cause = str(error).partition(": ")[2]
        raise ConversionError(
            f"{cause}; give one triangle; for the upper one, end the name in _upper"
        ) from None
    if symmetry_of(structure) != "symmetric":
        rows, columns = coordinates
        diagonal = np.broadcast_to(values, rows.shape)[rows == columns]
        if not (agree := _agree(structure, diagonal, diagonal)).all():
            raise ConversionError(
                f"structure {structure} cannot have {diagonal[agree.argmin()]} on its diagonal"
            )


def mirror(structure: str, values: Array) -> Array:
    if symmetry_of(structure) == "symmetric":
        return values
    return np.conj(values) if symmetry_of(structure) == "hermitian" else -values


def both_triangles(
    structure: str, coordinates: Sequence[Array], values: Element, implied_first: bool = False
) -> Entries:
    rows, columns = coordinates
    off_diagonal = rows != columns

    def join(stored: Array, implied: Array) -> Array:
        return np.concatenate([implied, stored] if implied_first else [stored, implied])

    joined = [join(rows, columns[off_diagonal]), join(columns, rows[off_diagonal])]
    if values.iso and symmetry_of(structure) == "symmetric":
        return Entries(joined, Element(values.values, count=joined[0].size))
    stored = np.broadcast_to(values.values, values.count)
    return Entries(joined, Element(join(stored, mirror(structure, stored[off_diagonal]))))


def expanded(structure: str | None, entries: Entries) -> Entries:
    """Check stored entries against a structure, and add the entries that it implies."""
    if not structure:
        return entries
    check_triangle(structure, entries.coordinates, entries.element.values)
    return both_triangles(structure, *entries)


def expand(raw: RawTensor, layout: Layout | None = None) -> RawTensor:
    """Return the matrix with both triangles stored, and no structure."""
    if raw.structure is None:
        return raw
    layout = layout or raw.layout
    # In this order a counting sort on the leading axis leaves each row sorted already.
    implied_first = raw.structure.endswith("lower") != (layout.order == (0, 1))
    entries = both_triangles(raw.structure, raw.coordinates(), raw.element, implied_first)
    return build(replace(raw, structure=None), layout, raw.shape, *entries)


def _stores_lower(raw: RawTensor) -> bool:
    """Return whether the triangle is the lower one, taking the leading stored axis as the rows."""
    return str(raw.structure).endswith("lower") == (raw.layout.order == (0, 1))


def _agree(structure: str, values: Array, opposite: Array) -> Array:
    implied = mirror(structure, values)
    agree = same_bits(implied, opposite)
    if symmetry_of(structure) != "symmetric":
        agree |= implied == opposite  # Negation turns 0.0 into -0.0, which is no real difference.
    return agree


def is_mirror(structure: str, values: Array, opposite: Array) -> bool:
    """Return whether `opposite`, the values across the diagonal, match the structure."""
    return not _unnegatable(structure, values) and bool(_agree(structure, values, opposite).all())


def asymmetry(raw: RawTensor, structure: str) -> str:
    """Describe the first entry that contradicts a structure."""
    by_row, by_column = _in_both_orders(raw)
    (rows, columns), (others, other_rows) = by_row.indices, by_column.indices
    if (unpaired := (rows != others) | (columns != other_rows)).any():
        at = unpaired.argmax()
        own, mirrored = (int(rows[at]), int(columns[at])), (int(others[at]), int(other_rows[at]))
        entry = own if own < mirrored else mirrored[::-1]
        return f"entry {entry} is stored, and {entry[::-1]} is not"
    values, opposite = by_row.values(), by_column.values()
    if _unnegatable(structure, values):
        return f"{values.min()} has no negative in {values.dtype}"
    at = _agree(structure, values, opposite).argmin()
    entry, implied = (int(rows[at]), int(columns[at])), mirror(structure, values[at : at + 1])
    return (
        f"entry {entry} is {values[at]}, and {entry[::-1]} is {opposite[at]}, "
        f"which is off by {abs(opposite[at].item() - implied.item()):.3g}"
    )


def fold(raw: RawTensor, request: str) -> RawTensor:
    """Keep one triangle, after verifying that it implies the other. "auto" keeps both if not."""
    if request == "auto" and raw.structure:
        return raw
    raw = expand(raw)
    candidates = [f"{symmetry}_lower" for symmetry in SYMMETRIES]
    if request != "auto":
        candidates = [parse_structure(request)]
        if reason := structure_problem(candidates[0], raw.shape, raw.dtype, raw.layout):
            raise ConversionError(reason)
    candidates = [
        c for c in candidates if not structure_problem(c, raw.shape, raw.dtype, raw.layout)
    ]
    structure = _first_that_holds(raw, candidates) if candidates else None
    if structure is None:
        if request == "auto":
            return raw
        symmetry = symmetry_of(candidates[0]).replace("_", "-")
        raise ConversionError(
            f"structure {candidates[0]}: the matrix is not exactly {symmetry}; "
            f"{asymmetry(raw, candidates[0])}"
        )
    rows, columns = raw.coordinates()
    kept = rows >= columns if structure.endswith("lower") else rows <= columns
    like = replace(raw, structure=structure)
    return build(like, raw.layout, raw.shape, *Entries([rows, columns], raw.element).take(kept))


def _in_both_orders(raw: RawTensor) -> list[RawTensor]:
    entries = raw.coordinates(), raw.element
    return [build(raw, NAMED[name], raw.shape, *entries) for name in ("COOR", "COOC")]


def _first_that_holds(raw: RawTensor, candidates: Sequence[str]) -> str | None:
    by_row, by_column = _in_both_orders(raw)
    if not all(map(np.array_equal, by_row.indices, by_column.indices)):
        return None
    values, opposite = by_row.values(), by_column.values()
    return next((c for c in candidates if is_mirror(c, values, opposite)), None)
