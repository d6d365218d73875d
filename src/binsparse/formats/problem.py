"""A problem of the SuiteSparse Matrix Collection, which is the same from an archive or a .mat."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias

from binsparse.blocks.types import Array
from binsparse.formats.base import Labels, Matrix
from binsparse.model.raw_tensor import RawTensor

#: The fields that become attributes.
METADATA = ("name", "title", "id", "date", "author", "ed", "kind", "notes")
#: For each axis, the auxiliary texts that name it, the better one first.
AXIS_NAMES = (("rowname", "nodename"), ("colname", "nodename"))
#: The group of labels has this name to itself.
RENAMED = {"labels": "aux_labels"}

#: A matrix, or a function that reads the rows of a text.
Part: TypeAlias = Matrix | Callable[[], Array]


def axis_names(shape: Sequence[int], text: Callable[[str], Array | None]) -> Labels:
    """`text` gives the rows of an auxiliary text, if the problem has it."""
    found = []
    for size, names in zip(shape, AXIS_NAMES, strict=False):
        # In a bipartite graph, `nodename` may cover just one side, or both.
        fitting = [rows for rows in map(text, names) if rows is not None and len(rows) == size]
        found.append({"names": fitting[0]} if fitting else {})
    return found


def whole(
    matrix: Matrix, parts: Mapping[str, Part], metadata: Callable[[RawTensor], dict[str, object]]
) -> Matrix:
    """The matrix with the rest of its problem: right-hand sides, solutions and auxiliary data."""
    texts = {name: cache(part) for name, part in parts.items() if not isinstance(part, Matrix)}

    def described(raw: RawTensor) -> RawTensor:
        return replace(raw, attrs={**raw.attrs, **metadata(raw)})

    def labels() -> Labels:
        if not any(name in texts for names in AXIS_NAMES for name in names):
            return matrix.labels()
        shape = (outline or matrix.open)().shape
        return axis_names(shape, lambda name: texts[name]() if name in texts else None)

    def beside() -> dict[str, object]:
        return dict(matrix.beside()) | {
            RENAMED.get(name, name): texts[name]() if name in texts else part
            for name, part in parts.items()
        }

    outline, stream = matrix.outline, matrix.stream
    return replace(
        matrix,
        open=lambda: described(matrix.open()),
        outline=outline and (lambda: described(outline())),
        stream=stream and (lambda take: described(stream(take))),
        labels=labels,
        beside=beside,
    )
