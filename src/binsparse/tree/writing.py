"""Writing nodes into new groups, as Binsparse."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from binsparse.blocks.sources import Sink
from binsparse.blocks.types import DType, index_type, signed_type
from binsparse.containers.base import Group
from binsparse.containers.headers import KEY, encode_json
from binsparse.errors import ConversionError, note
from binsparse.formats.dialects.profiles import DEFAULT
from binsparse.lazy.base import Lazy
from binsparse.lazy.stream import Stream, TensorSink
from binsparse.model.descriptor import describe
from binsparse.model.header import Header
from binsparse.tree import literals
from binsparse.tree.nodes import ArrayNode, GroupNode, Node, ValueNode
from binsparse.tree.options import SaveOptions
from binsparse.tree.ordering import ordered, prepare, stays_in_memory
from binsparse.tree.tree_header import TreeHeader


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
        """That which is asked for, or else that which the source had."""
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
        self.group.guard_descriptor(text)
        return header


def tensor_writer(source: Lazy, options: SaveOptions) -> Callable[[Group], object]:
    """What is in memory is checked now, before anything is written."""
    if options.profile is not DEFAULT:
        asked = replace(options, profile=DEFAULT).layout(source.header)
        if asked.order != (written := options.layout(source.header)).order:
            note(
                f"compat: that reader mistakes the order of axes {list(asked.order)}, "
                f"so they are stored in the order {list(written.order)}"
            )
    if stays_in_memory(source, options):
        stream = Stream.of(prepare(source.load(shared=True), options))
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
        return literals.encode(node.value)
    if not isinstance(node, ArrayNode):
        write_contents(group.create_group(name), node, options)
        return {"member": name}
    group.create_plain(name, node.array())
    # Release 0.1.0 would hand over text under "strings" undecoded.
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
        header.note(key, write_member(group, name, member, options.for_members()))
    header.flush()
