"""The three kinds of level, and stacking them over named arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from binsparse.model.layouts import LevelKind
from binsparse.model.levels.base import Dense, Element, Level, Parent
from binsparse.model.levels.sparse import Sparse, SparseCOO, SparseList, sparse_level

__all__ = [
    "Dense",
    "Element",
    "Level",
    "Parent",
    "Sparse",
    "SparseCOO",
    "SparseList",
]


def assemble(
    kinds: Sequence[LevelKind], shape: Sequence[int], arrays: Mapping[str, Any], element: Element
) -> Level:
    """Stack levels over `element`, from the stored shape and the named index arrays."""
    level: Level = element
    depth = len(shape)
    for kind in reversed(kinds):
        depth -= kind.rank
        extents = shape[depth : depth + kind.rank]
        if kind.sparse:
            columns = [arrays[f"indices_{depth + k}"] for k in range(kind.rank)]
            level = sparse_level(level, extents, columns, arrays.get(f"pointers_to_{depth}"))
        else:
            level = Dense(level, extents)
    return level
