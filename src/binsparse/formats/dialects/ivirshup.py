"""The Python prototype of 2023: only a format, a shape and types."""

from __future__ import annotations

from binsparse.formats.dialects.draft import Dialect, Draft
from binsparse.model.descriptor import VERSION


def _recognises(draft: Draft) -> bool:
    return not draft.wrapped and "version" not in draft.descriptor


def _translate(draft: Draft) -> None:
    if "version" not in draft.descriptor:
        draft.departures.append("the descriptor has no version")
        draft.descriptor["version"] = VERSION
    draft.count_values()


DIALECT = Dialect("ivirshup", _recognises, _translate)
