"""The nodes of a file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from binsparse.adapters.arrays import lazy_of
from binsparse.blocks.types import compact_text, is_text
from binsparse.containers.base import Dataset, Group, HeaderText, numpy_type, read_plain
from binsparse.containers.headers import CRC_KEYS, KEY, TREE_KEY, encode_json, plain_attrs
from binsparse.errors import (
    BinsparseError,
    FormatError,
    LimitError,
    decoding,
    listing,
    located,
    note,
)
from binsparse.formats import dialects
from binsparse.formats.base import Contents, dense_tensor
from binsparse.formats.dialects.draft import find_header, read_draft
from binsparse.formats.problem import axis_names
from binsparse.lazy.stored import Stored
from binsparse.lazy.views import Transposed
from binsparse.model.layouts import layout_for_entries
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.ops.columns import Column
from binsparse.ops.labels import (
    EVERY_AXIS,
    NAMES,
    Kinds,
    Labels,
    LazyKinds,
    LazyLabels,
    length_mismatch,
    per_axis,
)
from binsparse.ops.loading import read
from binsparse.ops.reshaping import dense_array
from binsparse.runtime import limits
from binsparse.runtime.caching import cached_property
from binsparse.runtime.memory import Array, reserve
from binsparse.tree.labels import ENCODING, LABELS, decode_column, parse_member
from binsparse.tree.nodes import ArrayNode, Node, ValueNode, decode_value
from binsparse.tree.open_file import NodePath, OpenFile
from binsparse.tree.options import SaveOptions
from binsparse.tree.tree_header import OWN_NAME, TENSOR_ARRAY, Key, TreeHeader, member_of
from binsparse.tree.writing import node_of, tensor_writer

# Links can make a few groups stand for astronomically many.
MOST_REVISITS = 100_000
OUR_ATTRIBUTES = (KEY, TREE_KEY, *CRC_KEYS)
#: The attribute of a member that follows the axes of the tensor beside it, as AnnData's layers do.
FOLLOWS_AXES = "follows_axes"


class InFile:
    """Something at a path in an open file."""

    #: Set once it is replaced or deleted in a file that is open for writing.
    is_stale = False

    def __init__(self, file: OpenFile, path: NodePath) -> None:
        self.file, self.path = file, path

    def at(self) -> AbstractContextManager[None]:
        """Within this, errors name the file and the group."""
        return located(self.file.name, "/".join(self.path))


class StoredTensor(InFile):
    """A tensor in a file. Nothing is read until its first use."""

    #: Set for one that goes beside a matrix, whose format, type and structure are not meant for it.
    is_side_data = False

    def __init__(
        self, file: OpenFile, path: NodePath, container: str, source: Stored | None
    ) -> None:
        """`container` names the kind of file, for users."""
        super().__init__(file, path)
        self.container, self._source = container, source

    @cached_property
    def lazy(self) -> Stored:
        """A copy of the source, so that what it parses or opens lasts no longer than this."""
        assert self._source
        where = located(self.file.name, "/".join(self.path))
        return replace(self._source, open=where(self._source.open))

    @property
    def raw(self) -> RawTensor:
        return self.lazy.raw

    @property
    def header(self) -> Header:
        with self.at():
            return self.lazy.header

    @property
    def has_own_labels(self) -> bool:
        """Whether it may have labels other than those in a member `labels` of its group."""
        return True

    def _read_labels(self) -> Labels:
        return self.lazy.read_labels()

    @cached_property
    def _listed_labels(self) -> Labels:
        return self._read_labels()

    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        """Each column is read, and checked against the shape, when it is asked for."""

        def read(axis: int, kinds: Kinds, kind: str) -> Column | None:
            with self.at():
                column: Column | None = kinds[kind]
                if column is not None and (
                    cause := length_mismatch(kind, column, axis, self.header.shape)
                ):
                    raise FormatError(cause)
                return column

        with self.at():
            # In a file that is open for writing, they may have changed.
            found = self._listed_labels if self.file.place else self._read_labels()
            return [
                LazyKinds({kind: partial(read, axis, kinds, kind) for kind in kinds})
                for axis, kinds in enumerate(per_axis(found, len(found), axes))
            ]

    def write(self, group: Group, options: SaveOptions) -> None:
        if self.is_side_data:
            options = SaveOptions(compression=options.compression)
        with self.at():
            source = Transposed(self.lazy) if options.transpose else self.lazy
            options = self._copy_options(source.header, options.suited_to(source.header))
            if source.header.structure and options.structure is None:
                options = replace(options, structure="general")
                note(
                    "both triangles are stored, which every reader takes; "
                    "structure='keep' (--structure keep) stores one",
                    is_loss=False,
                )
            tensor_writer(source, options)(group)
        for cached in ("lazy", "translated", "_listed_labels"):  # Each array may hold a file open.
            self.__dict__.pop(cached, None)

    def _copy_options(self, header: Header, options: SaveOptions) -> SaveOptions:
        """A list of entries becomes a compressed matrix, unless its pointers would dwarf it."""
        if options.format is not None or header.ndim != 2 or not header.layout.is_coordinate:
            return options
        return replace(options, format=layout_for_entries(header.shape, header.count))


class StoredNode(InFile, Node):
    @property
    def tensor(self) -> StoredTensor | None:
        return None

    def resolve(self) -> StoredNode:
        """Return the node that a copy stores for this one: its tensor's group, if it has one."""
        return self

    def attribute_names(self) -> list[str]:
        """Name the container's attributes on it, other than our own."""
        return []

    def native_attrs(self) -> dict[str, Any]:
        """Return those of them that a copy can keep."""
        return {}

    def passed_over(self, chosen: Node) -> list[Key]:
        """Name what it holds besides `chosen`, the node that a copy stores in its place."""
        return []


class StoredArray(StoredNode, ArrayNode):
    """A dataset without a descriptor. One of numbers can also be read as a tensor."""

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
        return [name for name in self.dataset.attribute_names() if name not in OUR_ATTRIBUTES]

    def at(self) -> AbstractContextManager[None]:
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
    """Of a member of the labels, if it has items to follow an axis with."""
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
        beside, ndim = StoredGroup(self.file, self.path, self.group), self.raw.ndim
        group = beside.child(LABELS) if beside.key_for(LABELS) else None
        if not isinstance(group, StoredGroup):
            return self._problem_labels(beside) if self.has_own_labels else ()
        members = {key: found for key in group.keys() if (found := parse_member(key, ndim))}

        def read_axis(axis: int) -> Kinds:
            readers = {}
            for key, kind in ((key, kind) for key, (n, kind) in members.items() if n == axis):
                length = column_length(node := group.child(key))
                # An array that is neither names nor as long as the axis is a user's own.
                if length is not None and (kind == NAMES or length == self.raw.shape[axis]):
                    readers[kind] = partial(_column, node)
            return LazyKinds(readers)

        return LazyLabels([partial(read_axis, axis) for axis in range(ndim)])

    @property
    def has_own_labels(self) -> bool:
        """Whether the C library wrote it as a SuiteSparse problem, whose texts name its axes."""
        return b'"role"' in self.text.data and self.translated.draft.is_problem

    def _problem_labels(self, beside: StoredGroup) -> Labels:
        def text(name: str) -> Array | None:
            node = beside.child(name) if beside.key_for(name) else None
            if not isinstance(node, StoredArray) or node.has_numbers or not node.dataset.shape:
                return None
            return np.strings.rstrip(_column(node))

        return axis_names(self.raw.shape, text)

    def _copy_options(self, header: Header, options: SaveOptions) -> SaveOptions:
        """The container's own attributes come along."""
        native = {k: v for k, v in native_attrs(self.group).items() if k not in header.attrs}
        return replace(options, attrs={**native, **(options.attrs or {})}) if native else options


def native_attrs(group: Group) -> dict[str, Any]:
    """The container's own attributes, as far as JSON can hold them."""
    attrs: dict[str, Any] = {}
    for name in group.attribute_names():
        with suppress(BinsparseError):
            if name not in (KEY, TREE_KEY):
                attrs |= plain_attrs({name: group.attribute(name)})
    return attrs


class FileGroup(StoredNode, ABC):
    """A group of any kind of file. The walks ask no more of one than this."""

    #: The kind of file, for users.
    container: str

    @property
    def is_ours(self) -> bool:
        """Whether it has a Binsparse descriptor or tree header."""
        return False

    @property
    def loads_as_dict(self) -> bool:
        """Whether `load`, if it has no tensor, gives all its members rather than an error."""
        return False

    @property
    def kind(self) -> str:
        """As `GroupNode.kind`."""
        return "group"

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes that belong in its tree header."""
        return {}

    @abstractmethod
    def keys(self) -> list[Key]: ...

    @abstractmethod
    def child(self, key: Key) -> Node: ...

    def key_for(self, key: Key) -> Key | None:
        """Return the group's own spelling of a key, or None if it has no such member."""
        return key if key in self.keys() else None

    def identity(self) -> Hashable:
        """Return a value that is equal for two links to one group."""
        return self

    def check_not_headless(self) -> None:
        """Refuse a tensor that has lost its descriptor, which would pass for a dict of arrays."""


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
        """A list to which another tool has added a member becomes a dict."""
        tree = self.tree
        return "dict" if tree.is_sequence and tree.count() != len(tree.listed) else tree.kind

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.tree.attrs

    def attribute_names(self) -> list[str]:
        return [name for name in self.group.attribute_names() if name not in OUR_ATTRIBUTES]

    def native_attrs(self) -> dict[str, Any]:
        return native_attrs(self.group)

    def passed_over(self, chosen: Node) -> list[Key]:
        if chosen is self or not isinstance(chosen, StoredNode):
            return []
        entries = self.tree.entries().items()
        siblings = [key for key, entry in entries if member_of(entry) != chosen.path[-1]]
        return [*siblings, *(f"@{name}" for name in self.native_attrs() | self.tree.attrs)]

    def identity(self) -> Hashable:
        return self.group.identity()

    def keys(self) -> list[Key]:
        with self.at():
            return list(self.tree.entries())

    def subgroup(self, key: Key) -> StoredGroup | None:
        """A group that can be found without parsing the header, which is slow if it is long."""
        if self.path in self.file.trees or self.group.names_are_files:
            return None
        if not isinstance(key, str) or not OWN_NAME.fullmatch(key):
            return None
        with self.at():
            header = self.group.header(TREE_KEY)
            if header and encode_json([key, {"member": key}]).encode() not in header.data:
                return None  # The key may be a plain value's, whatever another tool has added.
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

    def check_not_headless(self) -> None:
        names = () if self.tree.has_header else filter(TENSOR_ARRAY.fullmatch, self.group.names())
        arrays = [name for name in names if isinstance(self.group.get(name), Dataset)]
        if any(name.startswith(("indices", "pointers")) for name in arrays):
            raise FormatError(f"the arrays {listing(arrays)} have no descriptor")


class ForeignGroup(FileGroup):
    """A matrix of another format with its side data, or a dict within that side data."""

    def __init__(
        self,
        file: OpenFile,
        path: NodePath,
        container: str,
        read_members: Callable[[], Mapping[str, object]],
        tensor: StoredTensor | None = None,
        by_axis: Container[str] = (),
    ) -> None:
        """`by_axis` names the members that follow the tensor's axes."""
        super().__init__(file, path)
        self.container, self._read_members = container, read_members
        self._tensor, self._by_axis, self._attrs = tensor, by_axis, dict[str, Any]()

    @cached_property
    def _members(self) -> Mapping[str, object]:
        with self.at():
            return self._read_members()

    @property
    def tensor(self) -> StoredTensor | None:
        return self._tensor

    @property
    def kind(self) -> str:
        return "group" if self._tensor else "dict"

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self._attrs

    def keys(self) -> list[Key]:
        return [*self._members]

    def child(self, key: Key) -> Node:
        member, path = self._members[name := str(key)], (*self.path, str(key))
        if isinstance(member, np.ndarray) and not is_text(member):
            member = lazy_of(member)
        if isinstance(member, Stored):
            tensor = StoredTensor(self.file, path, self.container, member)
            tensor.is_side_data = True
            group = ForeignGroup(self.file, path, self.container, dict, tensor)
        elif isinstance(member, dict):
            group = ForeignGroup(self.file, path, self.container, member.copy)
        else:
            return node_of(member, SaveOptions())
        group._attrs = {FOLLOWS_AXES: True} if name in self._by_axis else {}
        return group


class ForeignRoot(FileGroup):
    """A file in another format: its matrices by name, and the main one as its tensor."""

    def __init__(self, file: OpenFile, container: str, contents: Contents) -> None:
        super().__init__(file, ())
        self.container, self.contents = container, contents

    def _tensor_of(self, name: str) -> StoredTensor:
        file, path = self.file, (name,) if name else ()
        source = self.contents.named(name)
        # The empty name keeps these apart from the container's own members.
        return file.tensor_at(("", name), lambda: StoredTensor(file, path, self.container, source))

    @property
    def tensor(self) -> StoredTensor | None:
        return None if (main := self.contents.main) is None else self._tensor_of(main)

    def resolve(self) -> StoredNode:
        if (main := (contents := self.contents).main) is None:
            return self
        beside = contents.beside or contents.named(main).beside
        return ForeignGroup(self.file, (), self.container, beside, self.tensor, contents.by_axis)

    def passed_over(self, chosen: Node) -> list[Key]:
        contents = self.contents
        taken = self.keys() if chosen is self else {contents.main, *contents.carried}
        with self.at():
            return [*(key for key in self.keys() if key not in taken), *contents.others()]

    def keys(self) -> list[Key]:
        return [name for name in self.contents.matrices if name]

    def key_for(self, key: Key) -> Key | None:
        """A dot and a slash are alike: MATLAB and old AnnData use one, and HDF5 the other."""
        wanted = str(key).strip("/")
        if wanted in self.contents.matrices or wanted in self.contents.unlisted:
            return wanted
        wanted = wanted.replace(".", "/")
        return next((name for name in self.keys() if str(name).replace(".", "/") == wanted), None)

    def child(self, key: Key) -> ForeignGroup:
        tensor, beside = self._tensor_of(str(key)), self.contents.named(str(key)).beside
        return ForeignGroup(self.file, tensor.path, self.container, beside, tensor)


class CycleGuard:
    """Guards a descent through a file's groups against cycles of links."""

    def __init__(self) -> None:
        self._ancestors: set[Hashable] = set()
        self.seen: dict[Hashable, NodePath] = {}
        self._revisits = 0

    @contextmanager
    def entering(self, node: FileGroup) -> Iterator[None]:
        with node.at():
            identity = node.identity()
            if identity in self._ancestors:
                raise FormatError("it links back to a group that holds it")
            self._revisits += identity in self.seen
            if self._revisits > MOST_REVISITS:
                raise LimitError(f"links repeat groups more than {MOST_REVISITS:,} times")
        self.seen.setdefault(identity, node.path)
        self._ancestors.add(identity)
        try:
            yield
        finally:
            self._ancestors.remove(identity)
