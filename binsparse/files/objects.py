"""A nested object as a plan, checked throughout before any of it is written."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from binsparse.adapters.request import Blocks
from binsparse.blocks.types import Array
from binsparse.containers.base import Group
from binsparse.containers.headers import encode_json, plain_attrs
from binsparse.errors import BinsparseError, ConversionError, brief
from binsparse.files import literals
from binsparse.files.arrays import HoldsRaw, raw_of, unsupported
from binsparse.files.tensor_writing import SaveOptions, plan_staged_tensor, plan_tensor
from binsparse.files.tree_header import Key, Tree
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime import limits


class OpenGroup:
    """Marks the mappings that `binsparse.open` gives."""


@dataclass
class LiteralPlan:
    entry: Any


@dataclass
class PlainPlan:
    read: Callable[[], Array]
    #: For an array of strings, the NumPy type to give back.
    saved_type: object = None


@dataclass
class GroupPlan:
    """A tensor, the members of a dict or list, or a tensor with members beside it."""

    write_tensor: Callable[[Group], None] | None = None
    kind: str = "group"
    members: Iterable[tuple[Key, Plan]] = ()
    attrs: dict[str, Any] = field(default_factory=dict)
    #: Then labels that the target has already are for the other axes.
    is_transposed: bool = False


Plan: TypeAlias = LiteralPlan | PlainPlan | GroupPlan


def plain_key(key: object) -> Key:
    if isinstance(key, str):
        encode_json(key)
        return str.__str__(key)
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return int(key)
    raise ConversionError(f"a key must be a string or an integer, not {brief(key)}")


def is_nested(value: object) -> TypeGuard[Mapping[Any, Any] | Sequence[Any]]:
    """SciPy's DOK arrays are dicts too, but they have a shape."""
    return isinstance(value, Mapping | list | tuple) and not hasattr(value, "shape")


def _strings(value: object) -> PlainPlan | None:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "OSUT":
        return None
    if hasattr(value, "mask"):
        raise ConversionError("a masked array would lose its mask; save array.filled(...) instead")
    if not value.dtype.isnative:
        value = value.astype(value.dtype.newbyteorder("="))
    if value.dtype.kind == "S":
        return PlainPlan(lambda: value, value.dtype.str)
    try:
        text = "".join(value.ravel().tolist())
        text.encode()
    except TypeError:
        return None
    except UnicodeError as error:
        raise ConversionError(f"the strings are not valid Unicode: {error}") from None
    if "\0" in text:
        raise ConversionError("an array of strings cannot hold a NUL character; a list can")
    return PlainPlan(lambda: value, "T" if value.dtype.kind == "T" else value.dtype.str)


def plan_array(
    value: object, options: SaveOptions, is_leaf: bool, is_staged: bool = False
) -> GroupPlan:
    source = raw_of(value, options.dtype)
    if source is None:
        raise unsupported(value)
    sample = source.sample if isinstance(source, Blocks) else source
    planner = plan_staged_tensor if is_staged else plan_tensor
    write = planner(source, options.for_leaf(sample.layout) if is_leaf else options)
    # A lazy tensor is read while it is written, and errors in that are about its own file.
    if isinstance(value, HoldsRaw) and not (isinstance(source, RawTensor) and source.in_memory):
        write = value._reading()(write)
    return GroupPlan(write)


def plan(value: object, options: SaveOptions, is_leaf: bool = False) -> Plan:
    """`options.attrs` go to the outermost tensor or group."""
    planned = _plan(value, options, is_leaf, [], {})
    if options.attrs and not isinstance(planned, GroupPlan):
        raise ConversionError("only a tensor, a dict or a list can have attrs")
    if options.attrs is not None and isinstance(planned, GroupPlan) and not planned.write_tensor:
        planned.attrs = plain_attrs(options.attrs)
    return planned


def _plan(
    value: object, options: SaveOptions, is_leaf: bool, path: list[Key], ancestors: dict[int, None]
) -> Plan:
    try:
        limits.check_nesting(len(path))
        if literals.is_literal(value):
            entry = literals.encode(value)
            if isinstance(entry, str | int):
                encode_json(entry)
            return LiteralPlan(entry)
        if not is_nested(value):
            return _strings(value) or plan_array(value, options, is_leaf)
        if isinstance(value, OpenGroup):
            raise ConversionError(
                "an open group is more than its items; copy it with binsparse.convert, or load it"
            )
        if id(value) in ancestors:
            raise ConversionError("it contains itself")
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        keyed = [(plain_key(key), item) for key, item in items]
    except BinsparseError as error:
        if path and not error._located:
            error.args = (f"obj{''.join(f'[{brief(key)}]' for key in path)}: {error}",)
        raise
    inside = ancestors | {id(value): None}
    members = [(key, _plan(item, options, True, [*path, key], inside)) for key, item in keyed]
    kind = "dict" if isinstance(value, Mapping) else "list" if isinstance(value, list) else "tuple"
    return GroupPlan(None, kind, members)


def write_member(group: Group, name: str, planned: Plan) -> Any:
    """Create the member, if the plan needs one, and return its entry for the tree."""
    if isinstance(planned, LiteralPlan):
        return planned.entry
    if isinstance(planned, GroupPlan):
        fill_group(group.create_group(name), planned)
        return {"member": name}
    group.create_plain(name, planned.read())
    if not planned.saved_type:
        return {"member": name}
    # Release 0.1.0 would hand over text under "strings" undecoded.
    return {
        "member": name,
        "strings" if "S" in str(planned.saved_type) else "text": planned.saved_type,
    }


def fill_group(group: Group, planned: GroupPlan) -> None:
    if planned.write_tensor:
        planned.write_tensor(group)
    tree = Tree(group, holds_tensor=bool(planned.write_tensor), kind=planned.kind)
    tree.attrs = planned.attrs
    for key, member in planned.members:
        tree.check_key(key)
        name = "" if isinstance(member, LiteralPlan) else tree.free_name(key)
        tree.note(key, write_member(group, name, member))
    tree.flush()
