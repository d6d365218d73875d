"""The three kinds of level, and stacking them over named arrays."""

from __future__ import annotations

from collections.abc import Sequence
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
    kinds: Sequence[LevelKind], shape: Sequence[int], indices: Sequence[Any], element: Element
) -> Level:
    """Stack levels over `element`, from the stored shape and the pointer and index arrays."""
    level: Level = element
    depth, arrays = len(shape), list(indices)
    for kind in reversed(kinds):
        depth -= kind.rank
        extents = shape[depth : depth + kind.rank]
        if kind.sparse:
            columns = [arrays.pop() for _ in extents][::-1]
            level = sparse_level(level, extents, columns, arrays.pop() if depth else None)
        else:
            level = Dense(level, extents)
    return level
