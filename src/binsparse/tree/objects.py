"""The nodes of a user's object, checked throughout before any of it is written."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from binsparse.adapters.arrays import lazy_of, unsupported
from binsparse.adapters.tensor import labels_of
from binsparse.blocks.text import ascii_bytes, is_text
from binsparse.containers.base import Group
from binsparse.containers.headers import encode_json, plain_attrs
from binsparse.errors import BinsparseError, ConversionError, brief
from binsparse.ops.labels import Labels, read_all
from binsparse.runtime import limits
from binsparse.tree import literals
from binsparse.tree.labels import LABELS, as_members, encode_column
from binsparse.tree.nodes import ArrayNode, GroupNode, Node, ValueNode
from binsparse.tree.options import SaveOptions
from binsparse.tree.tree_header import Key
from binsparse.tree.writing import tensor_writer


class OpenGroup:
    """Marks the mappings that `binsparse.open` gives."""


class _UsersTensor(NamedTuple):
    """Its options were settled when it was checked."""

    writer: Callable[[Group], object]

    def write(self, group: Group, options: SaveOptions) -> None:
        self.writer(group)


def label_nodes(labels: Labels, ndim: int) -> dict[Key, Node]:
    """What goes beside a tensor for them."""
    members = {key: encode_column(one) for key, one in as_members(read_all(labels), ndim).items()}
    return {LABELS: node_of(members, SaveOptions())} if members else {}


def array_node(
    array: object, options: SaveOptions, labels: Any = None, annotations: Any = None
) -> Node:
    """An array of any library. What is in memory is checked now, before anything is written."""
    if (source := lazy_of(array, options.dtype)) is None:
        raise unsupported(array)
    beside = label_nodes(
        labels_of(array, source.header.shape, labels, annotations), source.header.ndim
    )
    tensor = _UsersTensor(tensor_writer(source, options.suited_to(source.header)))
    return GroupNode(beside, tensor=tensor)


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


def _strings(value: object) -> ArrayNode | None:
    if not isinstance(value, np.ndarray) or not is_text(value):
        return None
    if hasattr(value, "mask"):
        raise ConversionError("a masked array would lose its mask; save array.filled(...) instead")
    if not value.dtype.isnative:
        value = value.astype(value.dtype.newbyteorder("="))
    node = ArrayNode(lambda: value, "T" if value.dtype.kind == "T" else value.dtype.str)
    if value.dtype.kind == "S" or ascii_bytes(value) is not None:
        return node
    try:
        text = "".join(value.ravel().tolist())
        text.encode()
    except TypeError:
        if any(isinstance(item, str) for item in value.flat):
            raise ConversionError(
                "an object array of strings cannot hold None or a number; an annotation "
                "(annotations=) can have missing strings, and a list can hold anything"
            ) from None
        return None
    except UnicodeError as error:
        raise ConversionError(f"the strings are not valid Unicode: {error}") from None
    if "\0" in text:
        raise ConversionError("an array of strings cannot hold a NUL character; a list can")
    return node


def node_of(value: object, options: SaveOptions) -> Node:
    """`options.attrs` go to the outermost tensor or group."""
    node = _node(value, options, [], {})
    if isinstance(node, GroupNode) and not node.tensor and options.attrs is not None:
        node.attrs = plain_attrs(options.attrs)
    elif options.attrs and not node.tensor:
        raise ConversionError("only a tensor, a dict or a list can have attrs")
    return node


def _node(value: object, options: SaveOptions, path: list[Key], ancestors: dict[int, None]) -> Node:
    try:
        limits.check_nesting(len(path))
        if literals.is_literal(value):
            entry = literals.encode(value)
            if isinstance(entry, str | int):
                encode_json(entry)
            return ValueNode(value)
        if not is_nested(value):
            return _strings(value) or array_node(value, options)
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
    members = {key: _node(item, options.for_members(), [*path, key], inside) for key, item in keyed}
    kind = "dict" if isinstance(value, Mapping) else "list" if isinstance(value, list) else "tuple"
    return GroupNode(members, kind)
