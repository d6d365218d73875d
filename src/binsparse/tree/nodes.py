"""The one tree: a file or a nested object is made of values, plain arrays, tensors and groups.

`stored` gives a file's nodes and `objects` a user's. Every verb is a walk over them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Protocol

from binsparse.containers.base import Group
from binsparse.runtime.memory import Array
from binsparse.tree.options import SaveOptions
from binsparse.tree.tree_header import Key


class Node:
    @property
    def tensor(self) -> TensorNode | None:
        """The tensor that this node holds as its own, if any."""
        return None


@dataclass
class ValueNode(Node):
    """A number, a string, a Boolean or None."""

    value: Any


@dataclass
class ArrayNode(Node):
    """An array that is stored without a descriptor, such as one of strings."""

    array: Callable[[], Array]
    #: For our own arrays of strings, the NumPy type to give back.
    saved_type: object = None

    def read(self) -> Array | str:
        """Return the array in the form that users get."""
        return self.array()


class TensorNode(Protocol):
    def write(self, group: Group, options: SaveOptions) -> None: ...


class GroupNode(Node):
    """A dict, a list, or a tensor with any members beside it."""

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
