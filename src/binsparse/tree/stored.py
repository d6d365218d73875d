"""Base classes for the nodes of a file, and the nodes of non-Binsparse formats."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from binsparse.adapters.arrays import lazy_of
from binsparse.blocks.types import is_text
from binsparse.containers.base import Group
from binsparse.errors import FormatError, LimitError, located, log_info
from binsparse.formats.base import Contents
from binsparse.lazy.stored import Stored
from binsparse.lazy.views import Transposed
from binsparse.model.layouts import layout_for_entries
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.ops.columns import Column
from binsparse.ops.labels import (
    EVERY_AXIS,
    AxisColumns,
    Labels,
    LazyColumns,
    length_mismatch,
    per_axis,
)
from binsparse.runtime.caching import cached_property
from binsparse.tree.nodes import GroupNode, Node
from binsparse.tree.open_file import NodePath, OpenFile
from binsparse.tree.options import SaveOptions
from binsparse.tree.tree_header import Key
from binsparse.tree.writing import node_of, tensor_writer

# Links can make a traversal of a few groups take exponential time.
MOST_REVISITS = 100_000
#: The attribute that marks a member as aligned to its tensor's axes, like an AnnData layer.
FOLLOWS_AXES = "follows_axes"


class InFile:
    """An object at a path in an open file."""

    #: Set when the object is replaced or deleted in a file that is open for writing.
    is_stale = False

    def __init__(self, file: OpenFile, path: NodePath) -> None:
        self.file, self.path = file, path

    def at(self) -> located:
        """Return a context that prefixes errors with the file and group names."""
        return self.file.at(self.path)


class StoredTensor(InFile):
    """A tensor in a file. Nothing is read until its first use."""

    #: Set for side data, which ignores the format, dtype and structure given for the main matrix.
    is_side_data = False

    def __init__(
        self, file: OpenFile, path: NodePath, container: str, source: Stored | None
    ) -> None:
        """`container` is the file type, as shown to users."""
        super().__init__(file, path)
        self.container, self._source = container, source

    @cached_property
    def lazy(self) -> Stored:
        """A copy of the source, so that whatever it parses or opens is freed with this node."""
        assert self._source
        return replace(self._source, open=self.at()(self._source.open))

    @property
    def raw(self) -> RawTensor:
        return self.lazy.raw

    @property
    def header(self) -> Header:
        with self.at():
            return self.lazy.header

    @property
    def has_own_labels(self) -> bool:
        """Whether the tensor may have labels that are stored outside a `labels` group."""
        return True

    def _read_labels(self) -> Labels:
        return self.lazy.read_labels()

    @cached_property
    def _listed_labels(self) -> Labels:
        return self._read_labels()

    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        """Return lazy labels. Each column is read, and checked against the shape, on access."""

        def read(axis: int, kinds: AxisColumns, kind: str) -> Column | None:
            with self.at():
                column: Column | None = kinds[kind]
                if column is not None and (
                    cause := length_mismatch(kind, column, axis, self.header.shape)
                ):
                    raise FormatError(cause)
                return column

        with self.at():
            # Bypass the cache if the file may be open for writing, since labels can change.
            found = self._listed_labels if self.file.place else self._read_labels()
            return [
                LazyColumns({kind: partial(read, axis, kinds, kind) for kind in kinds})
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
                log_info(
                    "both triangles are stored, which every reader takes; "
                    "structure='keep' (--structure keep) stores one"
                )
            tensor_writer(source, options)(group)
        for cached in ("lazy", "translated", "_listed_labels"):  # Each array may hold a file open.
            self.__dict__.pop(cached, None)

    def _copy_options(self, header: Header, options: SaveOptions) -> SaveOptions:
        """Default to CSR or CSC for a COO matrix, unless the pointers would dwarf the entries."""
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
        """Return the names of the node's native (e.g. HDF5) attributes, excluding ours."""
        return []

    def native_attrs(self) -> dict[str, Any]:
        """Return the native attributes that a copy can keep."""
        return {}

    def passed_over(self, chosen: Node) -> list[Key]:
        """Return the names of what is left out if only `chosen` is copied from this node."""
        return []


class FileGroup(StoredNode, ABC):
    """The interface of a group in any file format."""

    #: The file type, as shown to users.
    container: str

    @property
    def is_ours(self) -> bool:
        """Whether it has a Binsparse descriptor or tree header."""
        return False

    @property
    def loads_as_dict(self) -> bool:
        """Whether `load` returns the members, rather than raising, if the group has no tensor."""
        return False

    @property
    def kind(self) -> str:
        """One of "group", "dict", "list" and "tuple"."""
        return "group"

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes that belong in its tree header."""
        return {}

    def all_attrs(self) -> dict[str, Any]:
        """Return the native attributes, overridden by `attrs`."""
        return {**self.native_attrs(), **self.attrs}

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

    def check_has_descriptor(self) -> None:
        """Raise if this is a tensor that lost its descriptor, and would load as a dict."""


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
        """`by_axis` names the members that are aligned to the tensor's axes."""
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
        # The "" prefix keeps these cache keys distinct from the paths of container members.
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
        """Look up a key, treating "." (MATLAB, old AnnData) and "/" (HDF5) as equivalent."""
        wanted = str(key).strip("/")
        if wanted in self.contents.matrices or wanted in self.contents.unlisted:
            return wanted
        spellings = wanted.replace(".", "/"), wanted.replace("/", ".")
        return next((name for name in spellings if name and name in self.contents.matrices), None)

    def child(self, key: Key) -> ForeignGroup:
        tensor, beside = self._tensor_of(str(key)), self.contents.named(str(key)).beside
        return ForeignGroup(self.file, tensor.path, self.container, beside, tensor)


def follows_axes(node: Node) -> bool:
    return isinstance(node, GroupNode | FileGroup) and node.attrs.get(FOLLOWS_AXES) is True


class CycleGuard:
    """Detects link cycles while traversing a file's groups."""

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
