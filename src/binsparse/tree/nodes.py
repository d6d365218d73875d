"""The one tree: whatever is in a file or a nested object is a value, strings, a tensor or a group.

`stored` gives a file's nodes and `objects` a user's. Every verb is a walk over them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from binsparse.containers.base import Group
from binsparse.runtime.memory import Array
from binsparse.tree.options import SaveOptions
from binsparse.tree.tree_header import Key


class Node:
    @property
    def tensor(self) -> TensorNode | None:
        """The tensor that this is, or that it holds as its own."""
        return None


@dataclass
class ValueNode(Node):
    """A number, a string, a Boolean or None."""

    value: Any


class PlainNode(Node, ABC):
    """An array that is kept as the container keeps it, such as one of strings."""

    #: For our own arrays of strings, the NumPy type to give back.
    saved_type: object = None

    @abstractmethod
    def array(self) -> Array: ...


class TensorNode(Node, ABC):
    @property
    def tensor(self) -> TensorNode:
        return self

    @abstractmethod
    def write(self, group: Group, options: SaveOptions) -> None: ...


class GroupNode(Node):
    """A dict, a list, or a tensor with members beside it."""

    def __init__(
        self,
        members: Mapping[Key, Node] = MappingProxyType({}),
        kind: str = "group",
        attrs: Mapping[str, Any] = MappingProxyType({}),
        tensor: TensorNode | None = None,
    ) -> None:
        self.members, self.kind, self.attrs, self._tensor = members, kind, attrs, tensor

    @property
    def tensor(self) -> TensorNode | None:
        return self._tensor

    def keys(self) -> list[Key]:
        return list(self.members)

    def child(self, key: Key) -> Node:
        return self.members[key]
