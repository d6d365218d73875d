"""Finding a node by group name, or by an address that another process can reopen."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice

from binsparse import formats
from binsparse.containers.base import Group, split_path
from binsparse.containers.headers import KEY, TREE_KEY
from binsparse.errors import BinsparseError, ConversionError, FormatError, NotFoundError, listing
from binsparse.ops.labels import Labels, read_all
from binsparse.storage.places import Place
from binsparse.tree.container_nodes import StoredArray, StoredGroup
from binsparse.tree.labels import LABELS, as_members
from binsparse.tree.nodes import Node
from binsparse.tree.open_file import NodePath, OpenFile, replaced
from binsparse.tree.options import ReadOptions
from binsparse.tree.stored import CycleGuard, FileGroup, ForeignRoot, StoredNode, StoredTensor
from binsparse.tree.tree_header import DICT_START, Key

#: The member names of a categorical or masked annotation, in Binsparse and in AnnData.
CODED = (("codes", "categories"), ("values", "mask"))


def container_root(file: OpenFile) -> StoredGroup | None:
    return StoredGroup(file, (), file.root) if file.root else None


def foreign_root(file: OpenFile) -> ForeignRoot | None:
    return ForeignRoot(file, *file.foreign) if file.foreign else None


def _is_saved_object(root: StoredGroup) -> bool:
    with root.at():
        header = root.group.header(TREE_KEY)
    # We write the type before the items, so a prefix test avoids parsing a long header.
    return bool(header and (header.data.startswith(DICT_START) or root.tree.kind != "group"))


def root_of(file: OpenFile) -> FileGroup:
    root = container_root(file)
    # A plain value added to another tool's file does not make it a Binsparse file.
    if root and (root.tensor or _is_saved_object(root)):
        return root
    if found := foreign_root(file) or root:
        return found
    with file.at(()):
        raise FormatError(
            f"not a kind of file that we read (Binsparse, {', '.join(formats.names())})"
            if file.opened.data
            else "the folder is not Zarr, .bspnpy or 10x output; name the files in it, or read "
            "them as one table with open_table (--one-table)"
        )


def find(file: OpenFile, group: str | None) -> Node:
    if not (path := "/".join(split_path(group))):
        return root_of(file)
    container = container_root(file)
    with file.at(()):
        # Detecting the file's format may list the root group, so look for a descriptor first.
        member = container.group.find(path) if container else None
        if container and isinstance(member, Group) and member.header(KEY):
            return descend(container, path)
        root = root_of(file)
        # Another tool's file may also hold groups that are not matrices in that tool's format.
        if isinstance(root, ForeignRoot) and root.key_for(path) is None:
            if container and member and path not in root.contents.absent:
                return descend(container, path)
            others = listing(root.keys()) if root.keys() else "just one matrix, without a name"
            raise NotFoundError(f"there is no {path!r}; there is {others}")
        return descend(root, path)


def descend(branch: FileGroup, key: Key, explain: bool = True) -> Node:
    """Return the member with exactly this key, or else the member at this path.

    With `explain`, the error for a missing key lists the group, which is too slow for `in` tests.
    """
    if isinstance(branch, StoredGroup) and (group := branch.subgroup(key)):
        return group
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
            if isinstance(node, FileGroup):
                return descend(node, rest, explain)
            raise NotFoundError(f"{first!r} is not a group, so it has no {rest!r}")
    with branch.at():
        others = f"; there is {listing(branch.keys())}" if explain else ""
        raise NotFoundError(f"there is no {key!r}{others}")


def no_single_matrix(branch: FileGroup) -> BinsparseError:
    if names := branch.keys():
        from binsparse.formats import unsupported  # Deferred: it imports the text readers.

        choice = f"it holds {listing(names)}; choose one with group= (--group)"
        known = (
            unsupported.explain_layout(branch.group) if isinstance(branch, StoredGroup) else None
        )
        return FormatError(f"{known}. Otherwise, {choice}" if known else choice)
    if others := branch.passed_over(branch):
        return FormatError(f"it holds no matrix; there is {listing(others)}")
    return FormatError("it holds nothing: no Binsparse descriptor, and no arrays")


def choose(node: Node, needs_matrix: bool) -> Node:
    """Return the node to read: a Binsparse group (unless `needs_matrix`), or a single matrix."""
    if not isinstance(node, StoredNode):
        if needs_matrix:
            raise ConversionError("the source is a plain value, not a matrix")
        return node
    with node.at():
        if node.tensor or (not needs_matrix and _holds_binsparse(node, CycleGuard())):
            return node.resolve()
        if isinstance(node, StoredGroup) and any(
            all(map(node.group.has, parts)) for parts in CODED
        ):
            raise ConversionError(
                "this is a categorical or masked annotation, not a matrix; "
                "read it from the matrix, with .annotations"
            )
        if isinstance(node, StoredGroup):  # If the group holds exactly one matrix, use that.
            matrices = [*islice((m for m in map(node.child, node.keys()) if m.tensor), 2)]
            if len(matrices) == 1:
                return choose(matrices[0], needs_matrix)
        if isinstance(node, FileGroup):
            raise no_single_matrix(node)
        raise ConversionError("this is not an array of numbers")


def _holds_binsparse(node: Node, guard: CycleGuard) -> bool:
    if not isinstance(node, StoredGroup):
        return isinstance(node, StoredArray) and node.saved_type is not None
    if node.is_ours:
        return True
    with guard.entering(node):
        node.check_has_descriptor()
        return any(_holds_binsparse(node.child(key), guard) for key in node.keys())


@dataclass(frozen=True)
class Address:
    """A picklable location of a tensor, from which another process can reopen it."""

    place: Place
    stamp: Hashable
    options: ReadOptions
    path: NodePath
    is_foreign: bool

    @classmethod
    def of(cls, node: StoredTensor) -> Address | None:
        file = node.file
        if file.place is None:
            return None
        return cls(file.place, file.stamp, file.options, node.path, node.container != file.kind)

    def open(self) -> StoredTensor:
        """Open the file and return the tensor's node. The caller must close `node.file`."""
        file = OpenFile.open(self.place, self.options)
        with ExitStack() as on_failure, file.at(()):
            on_failure.callback(file.close)
            if file.stamp != self.stamp:
                raise replaced(file.name)
            node: Node | None = foreign_root(file) if self.is_foreign else container_root(file)
            for name in self.path:
                assert isinstance(node, FileGroup)
                node = node.member(name) if isinstance(node, StoredGroup) else node.child(name)
            tensor = node and node.tensor
            assert isinstance(tensor, StoredTensor)
            on_failure.pop_all()
        return tensor


def labels_and_beside(
    node: FileGroup, has_labels: bool, reads: bool = False
) -> tuple[Labels, list[Key]]:
    """Return the labels to write with a group's tensor, and the names of everything else there."""
    tensor = node.tensor
    assert tensor
    labels: Labels | None = None
    try:
        labels = tensor.labels()
        labels = read_all(labels) if reads else labels
    except BinsparseError:  # Corrupt labels must not stop a conversion that does not use them.
        if has_labels and not node.is_ours:
            raise
    taken = labels if labels and has_labels else ()
    beside = [*node.keys(), *(f"@{name}" for name in node.all_attrs())]
    if LABELS not in beside:
        loses_labels = labels is None or (any(labels) and not has_labels)
        return taken, [LABELS, *beside] if loses_labels else beside
    if any(taken) and isinstance(group := node.child(LABELS), FileGroup):
        beside.remove(LABELS)
        kept = as_members([dict.fromkeys(kinds) for kinds in taken], tensor.header.ndim)
        beside += [f"{LABELS}/{key}" for key in group.keys() if key not in kept]
    return taken, beside
