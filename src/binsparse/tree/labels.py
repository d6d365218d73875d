"""The labels of a tensor's axes as they are stored: beside it, in the group `labels`."""

from __future__ import annotations

import re

from binsparse.blocks.types import Array
from binsparse.ops.labels import Labels, axis_word

LABELS = "labels"
NAMES_MEMBER = re.compile(r"(row|column|axis_\d+)_names")


def axis_of(key: str | int) -> int | None:
    """The axis that a member of the group follows, in a tensor of any rank."""
    if found := re.match(r"(row|column|axis_(\d{1,2}))_", str(key)):
        return int(found[2] or found[1] == "column")
    return None


def parse_member(key: str | int, ndim: int) -> tuple[int, str] | None:
    """Its axis and its kind, if it belongs to a tensor of this rank."""
    if (axis := axis_of(key)) is None or axis >= ndim:
        return None
    word, _, kind = str(key).partition(f"{axis_word(axis, ndim)}_")
    return None if word else (axis, kind)


def reversed_member(key: str | int, ndim: int) -> str | int:
    """The member's name once the tensor is transposed."""
    found = parse_member(key, ndim)
    return f"{axis_word(ndim - 1 - found[0], ndim)}_{found[1]}" if found else key


def as_members(labels: Labels, ndim: int) -> dict[str, Array]:
    return {
        f"{axis_word(axis, ndim)}_{kind}": items
        for axis, kinds in enumerate(labels)
        for kind, items in kinds.items()
    }
