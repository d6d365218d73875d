"""An open source: which kind of file it is, and the way to each of its nodes."""

from __future__ import annotations

import errno
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from binsparse import containers, dialects, foreign
from binsparse.containers.base import Group, split_path
from binsparse.containers.headers import KEY
from binsparse.errors import (
    BinsparseError,
    FormatError,
    NotFoundError,
    OptionError,
    listing,
    located,
)
from binsparse.files.nodes import (
    Branch,
    CatalogueNode,
    FindTensor,
    GroupNode,
    Node,
    Path,
    TensorNode,
    descend,
    tensor_of,
)
from binsparse.files.tree_header import Tree
from binsparse.foreign.base import Probe, TextOptions
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime.caching import cached_property
from binsparse.storage.locating import place_of
from binsparse.storage.places import FileObjectPlace, LocalPlace, Opened, Place

# Enough that a loop over `f["X"][i]` parses no header twice; few enough to spare descriptors.
TENSORS_KEPT = 64


@dataclass(frozen=True)
class ReadOptions:
    dialect: str | None = None
    text: TextOptions = field(default_factory=TextOptions)
    complex_fields: Sequence[str] | None = None
    storage_options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.dialect is not None:
            dialects.named(self.dialect)
        names = self.complex_fields
        if names is not None and (isinstance(names, str) or len(names) != 2):
            raise OptionError("complex_fields names the real and the imaginary field, as a pair")


class ReplacedError(OSError):
    """Another program replaced the source while it was being read."""


class Session:
    def __init__(
        self,
        opened: Opened,
        name: str,
        root: Group | None,
        options: ReadOptions,
        closing: ExitStack,
    ) -> None:
        self.opened, self.name, self.options, self._root = opened, name, options, root
        self.kind = root.kind if root else ""
        self.closing, self.is_closed, self.process = closing, False, os.getpid()
        #: Where the file can be opened again, and how it looked when it was opened.
        self.place: Place | None = None
        self.stamp: Hashable = None
        self.trees: dict[Path, Tree] = {}
        self._recent: OrderedDict[Path, TensorNode | None] = OrderedDict()
        self._in_use: weakref.WeakSet[TensorNode | GroupNode] = weakref.WeakSet()
        self._lock = threading.Lock()

    @classmethod
    def of_group(cls, root: Group, name: str, options: ReadOptions) -> Session:
        return cls(Opened(LocalPlace(os.curdir), None), name, root, options, ExitStack())

    @classmethod
    def open(cls, source: Any, options: ReadOptions) -> Session:
        if adopted := containers.adopt(source):
            return cls.of_group(*adopted[:2], options)
        place = place_of(source, options.storage_options)
        with ExitStack() as closing, located(place.name):
            stamp = place.stamp()
            opened = place.open()
            closing.callback(opened.close)
            foreign.refuse_impostor(opened)
            container = containers.recognise(opened)
            root = container.open(opened, closing) if container else None
            session = cls(opened, place.name, root, options, closing.pop_all())
        if not isinstance(place, FileObjectPlace):
            session.place, session.stamp = place, stamp
        return session

    def close(self) -> None:
        self.is_closed = True
        # Nodes refer back to the session, and the cycle would keep their arrays alive.
        self._recent.clear()
        self.trees.clear()
        self.__dict__.pop("catalogue", None)
        self.closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if not self.is_closed and isinstance(error, BinsparseError | OSError | None):
                self.check_unchanged()
        finally:
            self.close()

    def flush(self) -> None:
        for path, tree in self.trees.items():
            with self.at(path):
                tree.flush()

    def at(self, path: Path) -> AbstractContextManager[None]:
        return located(self.name, "/".join(path))

    def check_open(self) -> None:
        if self.is_closed:
            raise OptionError(f"{self.name} is closed")

    def check_unchanged(self) -> None:
        """An open local file stays the old one, but a folder or a URL is read by name."""
        place = self.place
        by_name = not (isinstance(place, LocalPlace) and self.opened.data)
        if place and by_name and place.stamp() != self.stamp:
            raise replaced(self.name)

    def tensor_at(self, path: Path, find: FindTensor) -> TensorNode | None:
        with self._lock:
            if path in self._recent:
                self._recent.move_to_end(path)
                return self._recent[path]
        node = find()
        with self._lock:
            self._recent[path] = node
            if node:
                self._in_use.add(node)
            if len(self._recent) > TENSORS_KEPT:
                self._recent.popitem(last=False)
        return node

    def shared(self, branch: Branch) -> Branch:
        """Note that a user holds this group, so that it can be marked if it is replaced."""
        if isinstance(branch, GroupNode):
            with self._lock:
                self._in_use.add(branch)
        return branch

    def forget(self, path: Path, below: bool = True, keeps_group: bool = False) -> None:
        """Drop what is known of a member that is being replaced."""

        def affected(other: Path) -> bool:
            return other[: len(path)] == path if below else other == path

        for node in self._in_use:
            # A group outlives a change of its own contents.
            survives = isinstance(node, GroupNode) and node.path == path and keeps_group
            node.is_stale |= affected(node.path) and not survives
        for known in [*filter(affected, self._recent)]:
            del self._recent[known]
        # A tree is known only if its parent's is, which spares most replacements this search.
        if below and path in self.trees:
            self.trees = {known: tree for known, tree in self.trees.items() if not affected(known)}

    @property
    def container_root(self) -> GroupNode | None:
        return GroupNode(self, (), self._root) if self._root else None

    @cached_property
    def catalogue(self) -> CatalogueNode | None:
        probe = Probe(self.opened, self._root, self.closing, self.options.text)
        with self.at(()):
            format = foreign.recognise(probe)
            return CatalogueNode(self, format.name, format.catalogue(probe)) if format else None

    @property
    def root(self) -> Branch:
        root = self.container_root
        # A value that was added to another tool's file does not make it ours.
        is_ours = root and (root.tensor or root.tree.kind != "group")
        if is_ours or not self.catalogue:
            if root is None:
                with self.at(()):
                    raise FormatError(
                        "not a kind of file that we read (Binsparse, Matrix Market, FROSTT .tns, "
                        "SciPy, NumPy, MATLAB saved with -v6 or later, 10x, AnnData or torch)"
                        if self.opened.data
                        else "the folder is not Zarr, .bspnpy or 10x output; name the files in it"
                    )
            return root
        return self.catalogue

    def find(self, group: str | None) -> Node:
        if not (path := "/".join(split_path(group))):
            return self.root
        container = self.container_root
        with self.at(()):
            # Telling whose file this is may list the root, which a tensor of ours does not need.
            member = container.group.find(path) if container else None
            if container and isinstance(member, Group) and member.header(KEY):
                return descend(container, path)
            root = self.root
            # A file of another tool may also hold groups that its catalogue does not list.
            if isinstance(root, CatalogueNode) and root.key_for(path) is None:
                if container and member and path not in root.catalogue.absent:
                    return descend(container, path)
                others = listing(root.keys()) if root.keys() else "just one matrix, without a name"
                raise NotFoundError(f"there is no {path!r}; there is {others}")
            return descend(root, path)


def replaced(name: str) -> OSError:
    return ReplacedError(errno.ESTALE, "Replaced since it was opened; open it again", name)


def no_single_matrix(branch: Branch) -> BinsparseError:
    if names := branch.keys():
        return FormatError(f"it holds {listing(names)}; choose one with group= (--group)")
    if isinstance(branch, CatalogueNode):
        return FormatError(f"it holds no matrix, but {listing(branch.catalogue.others())}")
    return FormatError("it holds nothing: no Binsparse descriptor, and no arrays")


@dataclass(frozen=True)
class Address:
    """Where a tensor is, in a form that can travel to another process."""

    place: Place
    stamp: Hashable
    options: ReadOptions
    path: Path
    is_foreign: bool

    @classmethod
    def of(cls, node: TensorNode) -> Address | None:
        session = node.session
        if session.place is None:
            return None
        return cls(
            session.place, session.stamp, session.options, node.path, type(node) is TensorNode
        )

    def open(self) -> TensorNode:
        """The caller closes the node's session."""
        session = Session.open(self.place, self.options)
        with ExitStack() as on_failure, session.at(()):
            on_failure.callback(session.close)
            if session.stamp != self.stamp:
                raise replaced(session.name)
            node: Node | None = session.catalogue if self.is_foreign else session.container_root
            for name in self.path:
                assert isinstance(node, Branch)
                node = node.member(name) if isinstance(node, GroupNode) else node.child(name)
            tensor = node and tensor_of(node)
            assert tensor
            on_failure.pop_all()
        return tensor

    @contextmanager
    def raw(self) -> Iterator[RawTensor]:
        node = self.open()
        with node.session, node.session.at(self.path):
            yield node.raw
