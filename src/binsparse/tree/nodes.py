"""The node types that represent a file or a nested object: values, arrays, tensors and groups.

`stored` and `container_nodes` build nodes from files, and `writing` from Python objects.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Protocol

import numpy as np

from binsparse.blocks.types import is_storable, value_type
from binsparse.containers.base import Group
from binsparse.errors import brief, decoding
from binsparse.runtime.memory import Array
from binsparse.tree.options import SaveOptions
from binsparse.tree.tree_header import Key


class Node:
    @property
    def tensor(self) -> TensorNode | None:
        """The tensor stored directly at this node, if any."""
        return None


@dataclass
class ValueNode(Node):
    """A number, a string, a Boolean or None."""

    value: Any


@dataclass
class ArrayNode(Node):
    """An array that is stored without a descriptor, such as one of strings."""

    array: Callable[[], Array]
    #: For a string array that this library saves, the NumPy dtype to restore on loading.
    saved_type: object = None

    def read(self) -> Array | str:
        """Return the array as `load` returns it."""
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


def is_literal(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.kind in "biufcUS"
    return value is None or isinstance(value, bool | int | float | complex | str | bytes)


def encode_value(value: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind not in "US":
        if not is_storable(value.dtype) and value.dtype != np.float16:
            value_type(value.dtype)  # Raises for long double, which differs between platforms.
        stored = np.asarray(value, value.dtype.newbyteorder("<"))
        return {"numpy": stored.dtype.str, "hex": stored.tobytes().hex()}
    if isinstance(value, complex):
        return {"complex": [value.real.hex(), value.imag.hex()]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": value.hex()}
    return value


def decode_value(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    with decoding(f"the stored value {brief(entry)} cannot be decoded"):
        if "numpy" in entry:
            dtype = np.dtype(entry["numpy"])
            if dtype.kind not in "biufc":
                raise ValueError("it is not a number")
            (number,) = np.frombuffer(bytes.fromhex(entry["hex"]), dtype)
            return number
        if "complex" in entry:
            return complex(*map(float.fromhex, entry["complex"]))
        return bytes.fromhex(entry["bytes"]) if "bytes" in entry else float.fromhex(entry["float"])
