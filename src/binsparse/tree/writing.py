"""Building validated nodes from a user's object, and writing nodes into new groups."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from binsparse.adapters.arrays import lazy_of, unsupported
from binsparse.adapters.tensor import labels_of
from binsparse.blocks.sources import Sink
from binsparse.blocks.types import DType, ascii_bytes, index_type, is_text, signed_type
from binsparse.containers.base import Group
from binsparse.containers.headers import KEY, encode_json, plain_attrs
from binsparse.errors import BinsparseError, ConversionError, brief, log_warning
from binsparse.formats.dialects.profiles import DEFAULT
from binsparse.lazy.base import Lazy
from binsparse.lazy.stream import TensorSink
from binsparse.model.descriptor import describe
from binsparse.model.raw_tensor import Header
from binsparse.ops.labels import Labels, read_all
from binsparse.runtime import limits
from binsparse.tree.labels import LABELS, as_members, encode_column
from binsparse.tree.nodes import ArrayNode, GroupNode, Node, ValueNode, encode_value, is_literal
from binsparse.tree.options import SaveOptions
from binsparse.tree.ordering import in_one_piece, ordered, stays_in_memory
from binsparse.tree.tree_header import Key, TreeHeader


class BinsparseSink(TensorSink):
    def __init__(self, group: Group, options: SaveOptions) -> None:
        super().__init__()
        self.group, self.options = group, options
        self.wants_sizes = not options.compression

    def create(self, name: str, dtype: DType, size: int | None) -> Sink:
        is_iso = name == "values" and self.header.iso and size == 1
        return self.group.create_array(
            name, dtype, size, None if is_iso else self.options.compression
        )

    def remove(self, name: str) -> None:
        self.group.remove_array(name)

    def index_type(self, name: str, largest: int) -> DType:
        """Return the requested index type, or else the source's, or else one that fits."""
        own = self.header.indices.get(name)
        if self.options.index_dtype is not None:
            dtype = index_type(self.options.index_dtype, largest, name)
        else:
            dtype = own.dtype.newbyteorder("=") if own else signed_type(largest)
        return self.options.profile.index_type(dtype, largest)

    def finish(self, shape: tuple[int, ...]) -> Header:
        header, profile = super().finish(shape), self.options.profile
        if header.fill is not None:
            sink = self.group.create_array("fill_value", header.dtype, 1, None)
            sink.append(np.ascontiguousarray(header.fill, header.dtype))
            sink.close()
        descriptor = describe(header, profile.version, profile.states_order)
        text = encode_json({KEY: descriptor, **header.attrs})
        self.group.set_header(KEY, text)
        self.group.write_descriptor_checksum(text)
        return header


def tensor_writer(source: Lazy, options: SaveOptions) -> Callable[[Group], object]:
    """Return a function that writes the tensor to a group. Validate in-memory tensors now."""
    if options.profile is not DEFAULT:
        asked = replace(options, profile=DEFAULT).layout(source.header)
        if asked.order != (written := options.layout(source.header)).order:
            log_warning(
                f"compat: Finch misreads the order of axes {list(asked.order)}, "
                f"so they are stored in the order {list(written.order)}"
            )
    if stays_in_memory(source, options):
        stream = in_one_piece(source, options)
        return lambda group: BinsparseSink(group, options).write(stream)
    return partial(_write, source, options)


def _write(source: Lazy, options: SaveOptions, group: Group) -> None:
    with ordered(source, options) as stream:
        BinsparseSink(group, options).write(stream)


def as_group(node: Node) -> GroupNode:
    if not isinstance(node, GroupNode):
        raise ConversionError("only an array of numbers, a dict or a list can be a whole file")
    return node


def write_member(group: Group, name: str, node: Node, options: SaveOptions) -> Any:
    """Create the member, if the node needs one, and return its entry for the group's header."""
    if isinstance(node, ValueNode):
        return encode_value(node.value)
    if not isinstance(node, ArrayNode):
        write_contents(group.create_group(name), node, options)
        return {"member": name}
    group.create_plain(name, node.array())
    # Text gets its own key, because release 0.1.0 would return it undecoded under "strings".
    key = "strings" if "S" in str(node.saved_type) else "text"
    return {"member": name} | ({key: node.saved_type} if node.saved_type else {})


def write_contents(group: Group, node: Node, options: SaveOptions) -> None:
    node = as_group(node)
    if node.tensor:
        node.tensor.write(group, options)
    if node.members or node.attrs or node.kind != "group":
        write_members(group, node, options, holds_tensor=bool(node.tensor))


def write_members(group: Group, node: GroupNode, options: SaveOptions, holds_tensor: bool) -> None:
    header = TreeHeader(group, holds_tensor, node.kind)
    header.attrs = dict(node.attrs)
    for key, member in node.members.items():
        header.check_key(key)
        name = "" if isinstance(member, ValueNode) else header.free_name(key)
        header.record(key, write_member(group, name, member, options.for_members()))
    header.flush()


class OpenGroup:
    """A marker base class for the groups that `binsparse.open` returns."""


class _UsersTensor(NamedTuple):
    """A user's tensor. `write` ignores `options`, which were fixed when it was validated."""

    writer: Callable[[Group], object]

    def write(self, group: Group, options: SaveOptions) -> None:
        self.writer(group)


def label_nodes(labels: Labels, ndim: int) -> dict[Key, Node]:
    """Return the `labels` member to store next to a tensor, or {} if there are no labels."""
    members = {key: encode_column(one) for key, one in as_members(read_all(labels), ndim).items()}
    return {LABELS: node_of(members, SaveOptions())} if members else {}


def array_node(
    array: object, options: SaveOptions, labels: Any = None, annotations: Any = None
) -> Node:
    """Return the node for an array of any library. An in-memory array is validated now."""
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
    """Return whether `value` is a mapping, list or tuple, but not a SciPy DOK array (a dict)."""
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
    """Convert an object to a node tree. `options.attrs` go on the outermost tensor or group."""
    node = _node(value, options, [], {})
    if isinstance(node, GroupNode) and not node.tensor and options.attrs is not None:
        node.attrs = plain_attrs(options.attrs)
    elif options.attrs and not node.tensor:
        raise ConversionError("only a tensor, a dict or a list can have attrs")
    return node


def _node(value: object, options: SaveOptions, path: list[Key], ancestors: dict[int, None]) -> Node:
    try:
        limits.check_nesting(len(path))
        if is_literal(value):
            entry = encode_value(value)
            if isinstance(entry, str | int):
                encode_json(entry)
            return ValueNode(value)
        if not is_nested(value):
            return _strings(value) or array_node(value, options)
        if isinstance(value, OpenGroup):
            raise ConversionError(
                "an open group cannot be saved; copy it with binsparse.convert, or load it"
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
