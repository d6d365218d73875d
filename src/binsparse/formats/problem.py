"""A problem of the SuiteSparse Matrix Collection, which is the same from an archive or a .mat."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias

from binsparse.lazy.stored import Stored
from binsparse.ops.labels import Labels
from binsparse.runtime.memory import Array

#: The fields that become attributes.
METADATA = ("name", "title", "id", "date", "author", "ed", "kind", "notes")
#: For each axis, the auxiliary texts that name it, the better one first.
AXIS_NAMES = (("rowname", "nodename"), ("colname", "nodename"))
#: The group of labels has this name to itself.
RENAMED = {"labels": "aux_labels"}

#: A matrix, or a function that reads the rows of a text.
ProblemPart: TypeAlias = Stored | Callable[[], Array]
#: Gives the fields that become attributes, from those that the matrix has.
Metadata: TypeAlias = Callable[[Mapping[str, Any]], dict[str, object]]


def axis_names(shape: Sequence[int], text: Callable[[str], Array | None]) -> Labels:
    """`text` gives the rows of an auxiliary text, if the problem has it."""
    found = []
    for size, names in zip(shape, AXIS_NAMES, strict=False):
        # In a bipartite graph, `nodename` may cover just one side, or both.
        fitting = [rows for rows in map(text, names) if rows is not None and len(rows) == size]
        found.append({"names": fitting[0]} if fitting else {})
    return found


def whole(matrix: Stored, parts: Mapping[str, ProblemPart], metadata: Metadata) -> Stored:
    """The matrix with the rest of its problem: right-hand sides, solutions and auxiliary data."""
    texts = {name: cache(part) for name, part in parts.items() if not isinstance(part, Stored)}

    def described(tensor: Any) -> Any:
        return replace(tensor, attrs={**tensor.attrs, **metadata(tensor.attrs)})

    def labels() -> Labels:
        if not any(name in texts for names in AXIS_NAMES for name in names):
            return matrix.read_labels()
        shape = replace(matrix).header.shape
        return axis_names(shape, lambda name: texts[name]() if name in texts else None)

    def beside() -> dict[str, object]:
        return dict(matrix.beside()) | {
            RENAMED.get(name, name): texts[name]() if name in texts else part
            for name, part in parts.items()
        }

    return replace(matrix.altered(described), read_labels=labels, beside=beside)
