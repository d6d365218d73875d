"""The walk that writes nodes into new groups."""

from __future__ import annotations

from typing import Any

from binsparse.containers.base import Group
from binsparse.errors import ConversionError
from binsparse.tree import literals
from binsparse.tree.nodes import GroupNode, Node, PlainNode, ValueNode
from binsparse.tree.options import SaveOptions
from binsparse.tree.tree_header import TreeHeader


def as_group(node: Node) -> GroupNode:
    if isinstance(node, GroupNode):
        return node
    if not node.tensor:
        raise ConversionError("only an array of numbers, a dict or a list can be a whole file")
    return GroupNode(tensor=node.tensor)


def write_member(group: Group, name: str, node: Node, options: SaveOptions) -> Any:
    """Create the member, if the node needs one, and return its entry for the group's header."""
    if isinstance(node, ValueNode):
        return literals.encode(node.value)
    if not isinstance(node, PlainNode):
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
    write_members(group, node, options, holds_tensor=bool(node.tensor))


def write_members(group: Group, node: GroupNode, options: SaveOptions, holds_tensor: bool) -> None:
    header = TreeHeader(group, holds_tensor, node.kind)
    header.attrs = dict(node.attrs)
    for key, member in node.members.items():
        header.check_key(key)
        name = "" if isinstance(member, ValueNode) else header.free_name(key)
        header.note(key, write_member(group, name, member, options.for_members()))
    header.flush()
