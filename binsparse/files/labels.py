"""The names of a matrix's rows and columns, which lie beside it in the group `labels`."""

from __future__ import annotations

import re

LABELS = "labels"
AXIS_WORDS = ("row", "column")


def axis_of(key: str | int) -> int | None:
    """The axis that a member of `labels` follows."""
    found = re.match(r"(row|column)_", str(key))
    return AXIS_WORDS.index(found[1]) if found else None


def swapped(key: str | int) -> str | int:
    """The member's name once the matrix is transposed."""
    axis = axis_of(key)
    return key if axis is None else str(key).replace(AXIS_WORDS[axis], AXIS_WORDS[1 - axis], 1)
