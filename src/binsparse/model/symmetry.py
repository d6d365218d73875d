"""The names of the structures, and which tensors may have one."""

from __future__ import annotations

from collections.abc import Sequence

from binsparse.blocks.types import DType
from binsparse.errors import OptionError, brief
from binsparse.model.layouts import Layout

SYMMETRIES = ("symmetric", "hermitian", "skew_symmetric")
STRUCTURES = tuple(f"{symmetry}_{half}" for symmetry in SYMMETRIES for half in ("lower", "upper"))


def symmetry_of(structure: str) -> str:
    return structure.rpartition("_")[0]


def parse_structure(name: str) -> str:
    """A user's name for a structure. A bare symmetry means its lower triangle."""
    tidy = str(name).strip().lower().replace("-", "_")
    if tidy in SYMMETRIES:
        return f"{tidy}_lower"
    if tidy not in STRUCTURES:
        raise OptionError(f"unknown structure {name!r}; use 'auto' or {', '.join(STRUCTURES)}")
    return tidy


def objection(structure: object, shape: Sequence[int], dtype: DType, layout: Layout) -> str | None:
    """Why a tensor of this shape, type and layout cannot have the structure."""
    if not isinstance(structure, str) or structure not in STRUCTURES:
        return f"unknown structure {brief(structure)}"
    if len(shape) != 2 or shape[0] != shape[1]:
        return f"structure {structure} needs a square matrix, not shape {list(shape)}"
    if not layout.ends_sparse:
        return f"structure {structure} needs a sparse format; a dense level stores both triangles"
    if symmetry_of(structure) == "hermitian" and dtype.kind != "c":
        return f"structure {structure} needs complex values, not {dtype}"
    if symmetry_of(structure) == "skew_symmetric" and dtype.kind in "ub":
        return f"structure {structure} needs signed values, not {dtype}"
    return None
