"""Grouping a MATLAB file's variables into matrices, labels and side data, for any version."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from binsparse.errors import log_warning
from binsparse.formats import base
from binsparse.formats.base import Contents, main_of
from binsparse.lazy.stored import Stored
from binsparse.ops.labels import Labels
from binsparse.ops.loading import read
from binsparse.runtime.memory import Array

MAIN = "Problem.A"
AXIS_WORDS = ("row", "column")
#: The labels of `A` are text variables such as `A_row_names`; for `S.A`, `S_A_row_names`.
LABEL = re.compile(rf"(.+?)_({'|'.join(AXIS_WORDS)})_(\w+)")

Text = Callable[[], Array]


def contents(members: Iterable[tuple[str, base.ProblemPart | None]]) -> Contents:
    """Build `Contents` from (name, value) pairs. A value is None if neither matrix nor text."""
    found = dict(members)
    matrices = {name: part for name, part in found.items() if isinstance(part, Stored)}
    labels: dict[str, dict[str, Text]] = {}
    owners = {name.replace(".", "_"): name for name in matrices} | {name: name for name in matrices}
    for name, part in found.copy().items():
        if callable(part) and (words := LABEL.fullmatch(name)) and words[1] in owners:
            labels.setdefault(owners[words[1]], {})[name] = part
            del found[name]
    for name, texts in labels.items():
        matrices[name] = replace(
            matrices[name], read_labels=partial(_labels, matrices[name], texts)
        )
    fields: dict[str, base.ProblemPart] = {}
    if MAIN in matrices:
        inside = (name for name in found if name.startswith("Problem.") and name != MAIN)
        fields = {name: part for name in inside if (part := found[name])}
        matrices[MAIN] = _whole_problem(matrices[MAIN], fields)
    others = [name for name in found if name not in matrices and name not in fields]
    return Contents(matrices, main_of(matrices, MAIN), others.copy, carried=list(fields))


def _labels(matrix: Stored, texts: Mapping[str, Text]) -> Labels:
    shape = matrix.open().shape
    found: list[dict[str, Array]] = [{} for _ in shape]
    for name, text in texts.items():
        _, word, kind = LABEL.findall(name)[0]
        if (rows := text()).shape == shape[(axis := AXIS_WORDS.index(word)) :][:1]:
            found[axis][kind] = rows
        else:
            log_warning(f"{name} has {len(rows):,} items, which does not suit the shape {shape}")
    return found


def _whole_problem(matrix: Stored, fields: Mapping[str, base.ProblemPart]) -> Stored:
    """Attach a SuiteSparse problem's fields, named as in the collection's archives (`G_1`)."""
    parts: dict[str, base.ProblemPart] = {}
    for path, part in sorted(fields.items(), key=lambda item: item[0].startswith("Problem.aux.")):
        name = re.sub(r"\W+", "_", path.removeprefix("Problem.").removeprefix("aux.")).strip("_")
        while name in parts:
            name = f"aux_{name}"
        parts[name] = part
    about = {
        name: parts.pop(name)
        for name in base.PROBLEM_FIELDS
        if name in parts and isinstance(parts[name], Stored) == (name == "id")
    }

    def metadata(_: object) -> dict[str, object]:
        return {
            name: _number(part) if isinstance(part, Stored) else "\n".join(part())
            for name, part in about.items()
        }

    return base.whole_problem(matrix, parts, metadata)


def _number(matrix: Stored) -> object:
    values = read(matrix.open()).values().real.tolist()
    is_integer = len(values) == 1 and float(values[0]).is_integer()
    return int(values[0]) if is_integer else " ".join(map(str, values))
