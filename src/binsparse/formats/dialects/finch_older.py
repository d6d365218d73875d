"""Finch.jl from its first draft (March 2023) to 0.6.27 (May 2024)."""

from __future__ import annotations

import re
from typing import Any

from binsparse.blocks.sources import CastSource, item_at
from binsparse.errors import FormatError
from binsparse.formats.dialects.draft import Dialect, Draft
from binsparse.formats.dialects.finch import finch_layout, finish, is_finch, level_tree
from binsparse.model.descriptor import VERSION
from binsparse.model.layouts import Layout, is_count, parse_custom


def _unsuffix_types(draft: Draft) -> None:
    if any(name.endswith("_type") for name in draft.types):
        draft.departures.append("the keys of data_types end in '_type'")
        types = {name.removesuffix("_type"): label for name, label in draft.types.items()}
        draft.descriptor["data_types"] = types


def _subformat_layout(draft: Draft, root: Any, swizzle: Any) -> Layout:
    draft.departures.append("the levels are given as 'subformat' and 'swizzle'")
    # Releases 0.6.0 and 0.6.1 count the swizzle from 1.
    if isinstance(swizzle, list) and all(map(is_count, swizzle)) and 0 not in swizzle:
        swizzle = [axis - 1 for axis in swizzle]
    return parse_custom({"level": level_tree(root, "level", "subformat"), "transpose": swizzle})


def _finish_older(draft: Draft, layout: Layout) -> None:
    for *_, names in layout.stack:
        if len(names) > 1:
            draft.departures.append(f"the arrays {', '.join(names)} are in reverse order")
            draft.rename(dict(zip(names, names[::-1], strict=True)))
    if "version" not in draft.descriptor:
        draft.departures.append("the descriptor has no version")
        draft.descriptor["version"] = VERSION
    finish(draft, layout)


def _is_first_draft(draft: Draft) -> bool:
    format = draft.descriptor.get("format")
    return isinstance(format, dict) and "level" in format and "attrs" in draft.descriptor


def _translate_first_draft(draft: Draft) -> None:
    descriptor = draft.descriptor
    layout = _subformat_layout(draft, descriptor.get("format"), descriptor.pop("swizzle", None))
    _unsuffix_types(draft)
    draft.departures.append("pointers and indices count from 1, and pointers have other names")
    found = [re.fullmatch(r"pointers_(-1|\d\d?)", name) for name in draft.types]
    draft.rename({match[0]: f"pointers_to_{int(match[1]) + 1}" for match in found if match})
    for name in draft.types:
        if name.startswith(("pointers", "indices")) and (source := draft.find(name)):
            draft.sources[name] = (
                CastSource(source, source.dtype, offset=1) if source.dtype.kind in "iu" else source
            )
    if draft.types.pop("pointers_to_0", None) and (root := draft.find("pointers_to_0")):
        if root.size < 2 or root.dtype.kind not in "iu" or item_at(root, 0) != 0:
            raise FormatError("array 'pointers_-1' is not a pair of pointers that starts at 1")
        if layout.is_coordinate:
            descriptor["number_of_stored_values"] = item_at(root, 1)
    _finish_older(draft, layout)


def _is_reversed(draft: Draft) -> bool:
    """Up to 0.6.27, which differs from 0.6.28 only in listing a level's indices rising."""
    descriptor = draft.descriptor
    if not is_finch(draft) or "custom" in descriptor:
        return False
    tensor = descriptor.get("tensor")
    if not isinstance(tensor, dict):
        return "number_of_stored_values" not in descriptor
    listed, levels = list(draft.types), level_tree(tensor.get("level"), "level_kind", "level")
    for *_, names in parse_custom({"level": levels}).stack:
        if len(names) > 1 and set(names[:2]) <= set(listed):
            return listed.index(names[0]) < listed.index(names[1])
    return False


def _translate_reversed(draft: Draft) -> None:
    descriptor, format = draft.descriptor, draft.descriptor.get("format")
    _unsuffix_types(draft)
    if isinstance(format, dict):
        layout = _subformat_layout(draft, format.get("subformat"), format.get("swizzle"))
    else:
        if format == "VEC":
            draft.departures.append("CVEC is called VEC")
            descriptor["format"] = "CVEC"
        layout = finch_layout(draft)
    _finish_older(draft, layout)


DIALECTS = [
    Dialect("finch-2023", _is_first_draft, _translate_first_draft),
    Dialect("finch-0.6", _is_reversed, _translate_reversed),
]
