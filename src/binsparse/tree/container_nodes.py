"""The nodes of a container: its groups, its Binsparse tensors and its other arrays."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from binsparse.blocks.types import compact_text, is_text
from binsparse.containers.base import Dataset, Group, HeaderText, numpy_type, read_plain
from binsparse.containers.headers import CRC_KEYS, KEY, TREE_KEY, encode_json, plain_attrs
from binsparse.errors import BinsparseError, FormatError, decoding, listing, located
from binsparse.formats import dialects
from binsparse.formats.base import axis_names, dense_tensor
from binsparse.formats.dialects.draft import find_header, read_draft
from binsparse.lazy.stored import Stored
from binsparse.model.raw_tensor import Header
from binsparse.ops.labels import NAMES, AxisColumns, Labels, LazyColumns, LazyLabels
from binsparse.ops.loading import read
from binsparse.ops.reshaping import dense_array
from binsparse.runtime import limits
from binsparse.runtime.caching import cached_property
from binsparse.runtime.memory import Array, reserve
from binsparse.tree.labels import ENCODING, LABELS, decode_column, parse_member
from binsparse.tree.nodes import ArrayNode, Node, ValueNode, decode_value
from binsparse.tree.open_file import NodePath, OpenFile
from binsparse.tree.options import SaveOptions
from binsparse.tree.stored import FileGroup, ForeignGroup, StoredNode, StoredTensor
from binsparse.tree.tree_header import OWN_NAME, TENSOR_ARRAY, Key, TreeHeader, member_of

OUR_ATTRIBUTES = (KEY, TREE_KEY, *CRC_KEYS)


def _user_attribute_names(owner: Dataset | Group) -> list[str]:
    return [name for name in owner.attribute_names() if name not in OUR_ATTRIBUTES]


class StoredArray(StoredNode, ArrayNode):
    """A dataset without a descriptor. A numeric dataset can also be read as a dense tensor."""

    def __init__(
        self, file: OpenFile, path: NodePath, dataset: Dataset, saved_type: object
    ) -> None:
        super().__init__(file, path)
        self.dataset, self.dtype = dataset, numpy_type(dataset, file.options.complex_fields)
        self.has_numbers = self.dtype is not None and self.dtype.kind in "biufc"
        self.saved_type = None if self.has_numbers else saved_type

    @property
    def tensor(self) -> StoredTensor | None:
        if not self.has_numbers:
            return None
        file, path = self.file, self.path
        source = Stored(partial(dense_tensor, self.dataset, file.options.complex_fields))
        return file.tensor_at(path, lambda: StoredTensor(file, path, file.kind, source))

    def resolve(self) -> StoredNode:
        tensor = self.tensor
        return (
            ForeignGroup(self.file, self.path, tensor.container, dict, tensor) if tensor else self
        )

    def attribute_names(self) -> list[str]:
        return _user_attribute_names(self.dataset)

    def at(self) -> located:
        return self.file.at(self.path[:-1])

    def array(self) -> Array:
        with self.at():
            return self.dataset.read()

    def read(self) -> Array | str:
        with self.at():
            if self.saved_type is None:
                array = read_plain(self.dataset)
                return str(array) if array.dtype.kind == "U" and not array.ndim else array
            with decoding(f"array {self.dataset.name!r} is not what its header says"):
                dtype = np.dtype(str(self.saved_type))
                reserve(
                    dtype.itemsize * int(np.prod(self.dataset.shape, dtype=object)), "the strings"
                )
                if dtype.kind not in "OSUT":
                    raise TypeError(f"{dtype} is not a type of strings")
                return self.dataset.read().astype(dtype)


def column_length(node: Node) -> int | None:
    """Return the length of a label column, or None if the node is not a column."""
    if isinstance(node, StoredArray):
        return next(iter(node.dataset.shape), None)
    if isinstance(tensor := node.tensor, StoredTensor):
        return next(iter(tensor.header.shape), None) if tensor.header.layout.all_dense else None
    if not isinstance(node, StoredGroup):
        return None
    if node.tree.is_sequence:  # A list that a user saved.
        kinds = {type(getattr(node.child(key), "value", None)) for key in node.keys()}
        return len(node.keys()) if kinds in ({str}, {int}, {float}) else None
    length = node.child("length") if node.key_for(ENCODING) and node.key_for("length") else None
    return getattr(length, "value", None)


def _column(node: Node) -> Any:
    if isinstance(node, ValueNode):
        return node.value
    if isinstance(tensor := node.tensor, StoredTensor):
        with tensor.at():
            return dense_array(read(tensor.raw))
    if isinstance(node, StoredArray):
        array = node.array()
        return compact_text(array) if is_text(array) else np.asarray(node.read())
    assert isinstance(node, StoredGroup)
    members = {key: _column(node.child(key)) for key in node.keys()}
    if node.tree.is_sequence:
        return np.array([*members.values()])
    with node.at():
        return decode_column(members)


class BinsparseTensor(StoredTensor):
    def __init__(self, file: OpenFile, path: NodePath, group: Group, text: HeaderText) -> None:
        super().__init__(file, path, group.kind, None)
        self.group, self.text = group, text

    @cached_property
    def lazy(self) -> Stored:
        return Stored.of(self.translated.raw)

    @cached_property
    def translated(self) -> dialects.TranslatedTensor:
        with self.at():
            return dialects.translate(read_draft(self.group, self.text), self.file.options.dialect)

    def _read_labels(self) -> Labels:
        beside = StoredGroup(self.file, self.path, self.group)
        group = beside.child(LABELS) if beside.key_for(LABELS) else None
        if not isinstance(group, StoredGroup):
            return self._problem_labels(beside) if self.has_own_labels else ()
        ndim = self.raw.ndim
        members = {key: found for key in group.keys() if (found := parse_member(key, ndim))}

        def read_axis(axis: int) -> AxisColumns:
            readers = {}
            for key, kind in ((key, kind) for key, (n, kind) in members.items() if n == axis):
                length = column_length(node := group.child(key))
                # An array is user data, not a label, unless it holds names or matches the axis.
                if length is not None and (kind == NAMES or length == self.raw.shape[axis]):
                    readers[kind] = partial(_column, node)
            return LazyColumns(readers)

        return LazyLabels([partial(read_axis, axis) for axis in range(ndim)])

    @property
    def has_own_labels(self) -> bool:
        """Whether this is a SuiteSparse problem from the C library, with labels in its texts."""
        return b'"role"' in self.text.data and self.translated.draft.is_problem

    def _problem_labels(self, beside: StoredGroup) -> Labels:
        def text(name: str) -> Array | None:
            node = beside.child(name) if beside.key_for(name) else None
            if not isinstance(node, StoredArray) or node.has_numbers or not node.dataset.shape:
                return None
            return np.strings.rstrip(_column(node))

        return axis_names(self.raw.shape, text)

    def _copy_options(self, header: Header, options: SaveOptions) -> SaveOptions:
        """Add the group's native attributes to the `attrs` that the copy will store."""
        native = {k: v for k, v in native_attrs(self.group).items() if k not in header.attrs}
        return replace(options, attrs={**native, **(options.attrs or {})}) if native else options


def native_attrs(group: Group) -> dict[str, Any]:
    """Return the group's native (e.g. HDF5) attributes, skipping any that JSON cannot hold."""
    attrs: dict[str, Any] = {}
    for name in group.attribute_names():
        with suppress(BinsparseError):
            if name not in (KEY, TREE_KEY):
                attrs |= plain_attrs({name: group.attribute(name)})
    return attrs


class StoredGroup(FileGroup):
    """A group of a container."""

    def __init__(self, file: OpenFile, path: NodePath, group: Group) -> None:
        super().__init__(file, path)
        self.group, self.container = group, group.kind

    @property
    def tensor(self) -> StoredTensor | None:
        def find() -> StoredTensor | None:
            with self.at():
                header = find_header(self.group)
            return BinsparseTensor(self.file, self.path, self.group, header) if header else None

        return self.file.tensor_at(self.path, find)

    @property
    def tree(self) -> TreeHeader:
        if self.path not in self.file.trees:
            with self.at():
                self.file.trees[self.path] = TreeHeader(self.group, self.tensor is not None)
        return self.file.trees[self.path]

    @property
    def is_ours(self) -> bool:
        return self.tensor is not None or self.tree.has_header

    @property
    def loads_as_dict(self) -> bool:
        return self.is_ours or bool(self.keys())

    @property
    def kind(self) -> str:
        """The group's type. A list counts as a dict once another tool has added a member."""
        tree = self.tree
        return "dict" if tree.is_sequence and tree.count() != len(tree.listed) else tree.kind

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.tree.attrs

    def attribute_names(self) -> list[str]:
        return _user_attribute_names(self.group)

    def native_attrs(self) -> dict[str, Any]:
        return native_attrs(self.group)

    def passed_over(self, chosen: Node) -> list[Key]:
        if chosen is self or not isinstance(chosen, StoredNode):
            return []
        entries = self.tree.entries().items()
        siblings = [key for key, entry in entries if member_of(entry) != chosen.path[-1]]
        return [*siblings, *(f"@{name}" for name in self.all_attrs())]

    def identity(self) -> Hashable:
        return self.group.identity()

    def keys(self) -> list[Key]:
        with self.at():
            return list(self.tree.entries())

    def subgroup(self, key: Key) -> StoredGroup | None:
        """Return a subgroup if it can be found without the slow parse of a long tree header."""
        if self.path in self.file.trees or self.group.names_are_files:
            return None
        if not isinstance(key, str) or not OWN_NAME.fullmatch(key):
            return None
        with self.at():
            header = self.group.header(TREE_KEY)
            if header and encode_json([key, {"member": key}]).encode() not in header.data:
                return None  # The key may name a plain value, which hides a same-named group.
            found = self.group.get(key)
        limits.check_nesting(len(path := (*self.path, key)))
        return StoredGroup(self.file, path, found) if isinstance(found, Group) else None

    def key_for(self, key: Key) -> Key | None:
        with self.at():
            return self.tree.key_for(key)

    def child(self, key: Key) -> Node:
        with self.at():
            entry = self.tree.entry(key)
            if (name := member_of(entry)) is None:
                return ValueNode(decode_value(entry))
            return self.member(name, entry.get("text") or entry.get("strings"))

    def member(self, name: str, saved_type: object = None) -> Node:
        path, found = (*self.path, name), self.group.get(name)
        limits.check_nesting(len(path))
        if found is None and not saved_type:
            found = self.group.stand_in(name)
        if found is None:
            raise FormatError(f"member {name!r} is missing, or is a link to nothing")
        if isinstance(found, Group):
            return StoredGroup(self.file, path, found)
        return StoredArray(self.file, path, found, saved_type)

    def check_has_descriptor(self) -> None:
        names = () if self.tree.has_header else filter(TENSOR_ARRAY.fullmatch, self.group.names())
        arrays = [name for name in names if self.group.has_array(name)]
        if any(name.startswith(("indices", "pointers")) for name in arrays):
            raise FormatError(f"the arrays {listing(arrays)} have no descriptor")
