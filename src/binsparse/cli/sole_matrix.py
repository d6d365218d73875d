"""Finding the one matrix that a command is about."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import binsparse
from binsparse.cli.display import file_name


def matrix_in(opened: Mapping[Any, Any], file: str, group: str | None) -> Any:
    """The lazy tensor at `group`, or the only one in it."""
    found = opened[group or "/"]
    members = found if isinstance(found, Mapping) else {group: found}
    matrices = [key for key in members if hasattr(members[key], "blocks")]
    if len(matrices) == 1:
        return members[matrices[0]]
    names = ", ".join(map(repr, [*(matrices or members)][:20])) or "nothing"
    raise binsparse.ConversionError(
        f"{file_name(file)}: it holds {names}; choose a matrix with --group"
    )
