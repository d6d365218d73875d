"""What a name in a file can lead to: a tensor, a group, a plain array or a value."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from binsparse import dialects
from binsparse.blocks.types import Array
from binsparse.containers.base import Dataset, Group, HeaderText, numpy_type, read_plain
from binsparse.containers.headers import KEY, TREE_KEY, plain_attrs
from binsparse.dialects.draft import find_header
from binsparse.errors import (
    BinsparseError,
    FormatError,
    LimitError,
    NotFoundError,
    decoding,
    listing,
)
from binsparse.files import literals
from binsparse.files.tree_header import TENSOR_ARRAY, Key, Tree, member_of
from binsparse.foreign.base import NO_MAIN, Catalogue, Matrix, dense_tensor
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.scanning import Scanner
from binsparse.runtime import limits
from binsparse.runtime.caching import cached_property
from binsparse.runtime.memory import reserve

if TYPE_CHECKING:
    from binsparse.files.opening import Session

Path: TypeAlias = tuple[str, ...]

# Links can make a few groups stand for astronomically many.
MOST_REVISITS = 100_000


@dataclass
class ValueNode:
    value: Any


@dataclass
class PlainNode:
    """A dataset that is not numbers: strings, records, or a type that NumPy lacks."""

    session: Session
    path: Path
    dataset: Dataset
    #: For our own arrays of strings, the NumPy type that they were saved from.
    saved_type: object = None

    def read(self) -> Array | str:
        if self.saved_type is None:
            array = read_plain(self.dataset)
            return str(array) if array.dtype.kind == "U" and not array.ndim else array
        with decoding(f"array {self.dataset.name!r} is not what its header says"):
            dtype = np.dtype(str(self.saved_type))
            reserve(dtype.itemsize * int(np.prod(self.dataset.shape, dtype=object)), "the strings")
            if dtype.kind not in "OSUT":
                raise TypeError(f"{dtype} is not a type of strings")
            return self.dataset.read().astype(dtype)


class TensorNode:
    """Anything that loads as an array. Its header is parsed on first use."""

    #: Set once it is replaced or deleted in a file that is open for writing.
    is_stale = False

    def __init__(self, session: Session, path: Path, kind: str, matrix: Matrix) -> None:
        self.session, self.path, self.kind, self.matrix = session, path, kind, matrix

    @cached_property
    def raw(self) -> RawTensor:
        with self.session.at(self.path):
            return self.matrix.open()

    @cached_property
    def scanner(self) -> Scanner:
        return Scanner(self.raw)

    def release(self) -> None:
        """Let go of the arrays, each of which may hold a file open."""
        for cached in ("raw", "scanner", "understood"):
            self.__dict__.pop(cached, None)


class BinsparseNode(TensorNode):
    def __init__(self, session: Session, path: Path, group: Group, header: HeaderText) -> None:
        self.session, self.path, self.kind = session, path, group.kind
        self.group, self.header = group, header

    @cached_property
    def understood(self) -> dialects.Understood:
        with self.session.at(self.path):
            return dialects.open_tensor(self.group, self.header, self.session.options.dialect)

    @property
    def raw(self) -> RawTensor:
        return self.understood.raw


class DatasetNode(TensorNode):
    """A plain dataset of numbers."""

    def __init__(self, session: Session, path: Path, dataset: Dataset) -> None:
        fields = session.options.complex_fields
        super().__init__(session, path, session.kind, Matrix(lambda: dense_tensor(dataset, fields)))
        self.dataset = dataset


class GroupNode:
    is_stale = False

    def __init__(self, session: Session, path: Path, group: Group) -> None:
        self.session, self.path, self.group = session, path, group

    @property
    def tensor(self) -> TensorNode | None:
        def find() -> TensorNode | None:
            with self.session.at(self.path):
                header = find_header(self.group)
            return BinsparseNode(self.session, self.path, self.group, header) if header else None

        return self.session.tensor_at(self.path, find)

    @property
    def tree(self) -> Tree:
        if self.path not in self.session.trees:
            with self.session.at(self.path):
                self.session.trees[self.path] = Tree(self.group, self.tensor is not None)
        return self.session.trees[self.path]

    @property
    def is_ours(self) -> bool:
        return self.tensor is not None or self.tree.has_header

    def keys(self) -> list[Key]:
        with self.session.at(self.path):
            return list(self.tree.entries())

    def key_for(self, key: Key) -> Key | None:
        with self.session.at(self.path):
            return self.tree.key_for(key)

    def child(self, key: Key) -> Node:
        with self.session.at(self.path):
            entry = self.tree.entry(key)
            if (name := member_of(entry)) is None:
                return ValueNode(literals.decode(entry))
            return self.member(name, entry.get("text") or entry.get("strings"))

    def member(self, name: str, saved_type: object = None) -> Node:
        path, found = (*self.path, name), self.group.get(name)
        limits.check_nesting(len(path))
        if found is None and not saved_type:
            found = self.group.stand_in(name)
        if found is None:
            raise FormatError(f"member {name!r} is missing, or is a link to nothing")
        if isinstance(found, Group):
            return GroupNode(self.session, path, found)
        dtype = numpy_type(found, self.session.options.complex_fields)
        if dtype is None or dtype.kind not in "biufc":
            return PlainNode(self.session, path, found, saved_type)
        node = self.session.tensor_at(path, lambda: DatasetNode(self.session, path, found))
        assert node
        return node

    def native_attrs(self) -> dict[str, Any]:
        """The container's own attributes, as far as JSON can hold them."""
        attrs: dict[str, Any] = {}
        for name in self.group.attribute_names():
            with suppress(BinsparseError):
                if name not in (KEY, TREE_KEY):
                    attrs |= plain_attrs({name: self.group.attribute(name)})
        return attrs

    def check_not_headless(self) -> None:
        """A tensor that has lost its descriptor must not pass for a dict of arrays."""
        names = () if self.tree.has_header else filter(TENSOR_ARRAY.fullmatch, self.group.names())
        arrays = [name for name in names if isinstance(self.group.get(name), Dataset)]
        if any(name.startswith(("indices", "pointers")) for name in arrays):
            raise FormatError(f"the arrays {listing(arrays)} have no descriptor")


class CatalogueNode:
    """The matrices of a file in another format."""

    path: Path = ()

    def __init__(self, session: Session, kind: str, catalogue: Catalogue) -> None:
        self.session, self.kind, self.catalogue = session, kind, catalogue

    @property
    def tensor(self) -> TensorNode | None:
        matrices, main = self.catalogue.matrices, self.catalogue.main
        if main is not None and main in matrices:
            return self.child(main)
        return self.child(next(iter(matrices))) if len(matrices) == 1 and main != NO_MAIN else None

    def keys(self) -> list[Key]:
        return [name for name in self.catalogue.matrices if name]

    def key_for(self, key: Key) -> Key | None:
        """A dot and a slash are alike: MATLAB and old AnnData use one, and HDF5 the other."""
        wanted = str(key).strip("/")
        if wanted in self.catalogue.matrices:
            return wanted
        wanted = wanted.replace(".", "/")
        return next((name for name in self.keys() if str(name).replace(".", "/") == wanted), None)

    def child(self, key: Key) -> TensorNode:
        path, matrix = (str(key),), self.catalogue.matrices[str(key)]
        # The empty name keeps these apart from the container's own members.
        node = self.session.tensor_at(
            ("", *path), lambda: TensorNode(self.session, path, self.kind, matrix)
        )
        assert node
        return node


Branch: TypeAlias = GroupNode | CatalogueNode
Node: TypeAlias = GroupNode | CatalogueNode | TensorNode | PlainNode | ValueNode


def tensor_of(node: Node) -> TensorNode | None:
    if isinstance(node, Branch):
        return node.tensor
    return node if isinstance(node, TensorNode) else None


def sole_matrix(node: Node) -> Node | None:
    """Where a matrix is needed, a group that holds just one stands for it."""
    if not isinstance(node, GroupNode):
        return None
    members = filter(tensor_of, map(node.child, node.keys()))
    first = next(members, None)
    return None if next(members, None) else first


def descend(branch: Branch, key: Key, explain: bool = True) -> Node:
    """The member with exactly this key, or else the one at this path.

    To `explain` a miss is to list the group, which is too slow for a mere test of membership.
    """
    if (found := branch.key_for(key)) is not None:
        return branch.child(found)
    if isinstance(key, str):
        first, slash, rest = key.lstrip("/").partition("/")
        if key and first in ("", ".") and not rest:
            return branch
        if first != key:
            node = descend(branch, first, explain)
            if not (slash and rest.strip("/")):
                return node
            if isinstance(node, Branch):
                return descend(node, rest, explain)
            raise NotFoundError(f"{first!r} is not a group, so it has no {rest!r}")
    with branch.session.at(branch.path):
        others = f"; there is {listing(branch.keys())}" if explain else ""
        raise NotFoundError(f"there is no {key!r}{others}")


class Walk:
    """Guards a descent through a file's groups against cycles of links."""

    def __init__(self) -> None:
        self._ancestors: set[Hashable] = set()
        self.seen: dict[Hashable, Path] = {}
        self._revisits = 0

    @contextmanager
    def entering(self, node: GroupNode) -> Iterator[None]:
        with node.session.at(node.path):
            identity = node.group.identity()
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


FindTensor: TypeAlias = Callable[[], TensorNode | None]
