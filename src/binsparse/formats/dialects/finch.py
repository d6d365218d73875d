"""Finch.jl, from its first draft in March 2023 on."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from binsparse.blocks.sources import CastSource, PrefixSource, item_at
from binsparse.containers.headers import KEY
from binsparse.errors import FormatError
from binsparse.formats.dialects.draft import Dialect, Draft
from binsparse.model.descriptor import VERSION, describe_levels, parse_layout, parse_shape
from binsparse.model.layouts import NAMED, Layout, is_count, parse_custom
from binsparse.runtime import limits
from binsparse.runtime.memory import reserve


def other_convention(order: Sequence[int]) -> tuple[int, ...]:
    """Convert Finch's axis order to the specification's `transpose`, or the reverse."""
    backwards = list(order)[::-1]
    return tuple(backwards.index(axis) for axis in reversed(range(len(backwards))))


def is_finch(draft: Draft) -> bool:
    """Detect Finch, the only writer that puts `attrs` in the descriptor and always sets `fill`."""
    descriptor = draft.descriptor
    return (
        "attrs" in descriptor
        and descriptor.get("fill") is True
        and descriptor.get("version", "0.1") == "0.1"
    )


def level_tree(node: Any, kind_key: str, child_key: str, depth: int = 0) -> Any:
    """Return the level tree with older key names replaced by the specification's."""
    limits.check_nesting(depth)
    if not isinstance(node, Mapping):
        return node
    child = level_tree(node.get(child_key), kind_key, child_key, depth + 1)
    return {"level_desc": node.get(kind_key), "rank": node.get("rank"), "level": child}


def finch_layout(draft: Draft) -> Layout:
    """Parse the levels as Finch's reader does, keeping Finch's axis order convention."""
    descriptor = draft.descriptor
    if isinstance(tensor := descriptor.pop("tensor", None), dict):
        draft.departures.append("the levels are under 'tensor' and use 'level_kind'")
        levels = level_tree(tensor.get("level"), "level_kind", "level")
        descriptor["custom"] = {**tensor, "level": levels}
    if "custom" not in descriptor:
        return parse_layout(descriptor)
    if "format" not in descriptor:
        draft.departures.append("the descriptor has no 'format'")
    return parse_custom(descriptor["custom"])


def finish(draft: Draft, layout: Layout) -> None:
    """Apply the steps common to all Finch dialects. The arrays must have their standard names."""
    descriptor = draft.descriptor
    if (order := other_convention(layout.order)) != layout.order:
        draft.departures.append(f"transpose {list(layout.order)} is Finch's form of {list(order)}")
        layout = replace(layout, transpose=order)
    layout = layout.named()
    descriptor["format"] = layout.name
    descriptor.pop("custom", None)
    if layout.name not in NAMED:
        descriptor["custom"] = {"level": describe_levels(layout), "transpose": layout.transpose}
    if "attrs" in descriptor:
        draft.remarks.append("users' data is inside the descriptor, under 'attrs'")
        attrs = descriptor.pop("attrs")
        usable = isinstance(attrs, dict) and KEY not in attrs
        draft.attrs = (attrs if usable else {"attrs": attrs}) | draft.attrs
    _trim(draft, layout)
    draft.count_values()


def _trim(draft: Draft, layout: Layout) -> None:
    """Trim the arrays, since Finch writes whole buffers, including unused space."""
    shape = parse_shape(draft.descriptor.get("shape"))
    if len(shape) != layout.ndim:
        raise FormatError(f"the levels have {layout.ndim} axes, but shape is {list(shape)}")
    extents = layout.to_stored(shape)

    def keep(name: str, size: int) -> None:
        source = draft.find(name)
        if source and 0 <= size < source.size:
            draft.departures.append(f"array {name!r} has {source.size - size} spare items")
            draft.sources[name] = PrefixSource(source, size)

    positions, count = 1, draft.descriptor.get("number_of_stored_values")
    for is_sparse, axes, name, indices in layout.stack:
        if not is_sparse:
            positions *= math.prod(extents[axes])
        elif name:
            keep(name, positions + 1)
            pointers = draft.find(name)
            if not pointers or pointers.size != positions + 1 or pointers.dtype.kind not in "iu":
                return
            positions = item_at(pointers, positions)
        elif (root := _root_count(draft, layout, extents, count)) is not None:
            positions = root
        else:
            return
        for name in indices:
            keep(name, positions)
    keep("values", positions * (2 if "complex" in str(draft.types.get("values")) else 1))


def _root_count(draft: Draft, layout: Layout, extents: Sequence[int], count: object) -> int | None:
    """Infer the root level's length from the number of values, since it has no pointers."""
    indices = draft.find("indices_0")
    if indices is None or not is_count(count):
        return indices.size if indices else None
    for _, axes, name, _ in reversed(layout.stack[1:]):
        if not name:
            if not (width := math.prod(extents[axes])):
                return indices.size
            count = -(-count // width)
        elif (pointers := draft.find(name)) and pointers.size:
            if pointers.dtype.kind not in "iu":
                return None
            if item_at(pointers, pointers.size - 1) == count:
                count = pointers.size - 1  # The usual case: no unused space.
                continue
            reserve(pointers.size * 8, f"array {pointers.name!r}")
            count = int((pointers.read(0, pointers.size) == count).argmax())
        else:
            return None
    return min(count, indices.size)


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
    """Detect Finch up to 0.6.27, which differs from 0.6.28 only in the order of index arrays.

    Up to 0.6.27, `data_types` lists a level's indices in ascending order.
    """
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
    # From release 0.6.28 of May 2024 on.
    Dialect("finch", is_finch, lambda draft: finish(draft, finch_layout(draft))),
]
